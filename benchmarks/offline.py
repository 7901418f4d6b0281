"""Times each reader and exporter, through the command and the API: python -m benchmarks.offline [PART...]"""

import argparse
import shutil
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import av
import cv2
import numpy as np
import pims
import psutil
import tifffile

import fleeting
from benchmarks.formats import FORMS, Form
from benchmarks.speed import command
from fleeting.analysis.simulation.render import Scene
from fleeting.analysis.simulation.rig import Rig
from fleeting.app.demo import SCRIPT, astronaut
from fleeting.app.engine import Engine
from fleeting.app.exports.export import FORMATS, export
from fleeting.camera.files.images import numbered_images
from fleeting.camera.files.inputs import open_input
from fleeting.camera.files.video_writer import write_video

FPS = 200
SIZES = {"small": ((320, 240), 64, 1), "large": ((640, 480), 112, 10), "wide": ((2040, 1088), 300, 1)}
LOSSLESS = Form("lossless.avi", write_video)
READERS = {
    "lossless AVI": LOSSLESS,
    **{name: FORMS[name] for name in ("H.264", "HEVC", "rotated MOV", "unpadded PNG", "JPEG")},
    **{name: FORMS[name] for name in ("TIFF, 10 bits packed", "TIFF, 16 bits", "Phantom", "Photron", "StreamPix")},
    "NumPy": Form("a.npy", lambda path, frames, _: np.save(path, frames), needs_fps=True),
}


def face_frames(size, eye_px, seconds):
    rig = Rig(FPS, eye_px, size, noise=3)
    return np.array(
        list(Scene(np.random.default_rng(0), astronaut(Engine("cpu").landmarker), SCRIPT, rig, seconds).frames())
    )


def repeat(path, longer, times):
    """Without encoding again."""
    if path.is_dir():
        longer.mkdir()
        for number, image in enumerate(list(numbered_images(path).values()) * times):
            (longer / f"{number}{image.suffix}").hardlink_to(image)
        return
    with av.open(str(longer), "w") as out:
        for turn in range(times):
            with av.open(str(path)) as video:
                old = video.streams.video[0]
                new = out.streams[0] if turn else out.add_stream_from_template(old)
                for packet in filter(lambda packet: packet.size, video.demux(old)):
                    packet.pts = packet.pts + turn * old.duration
                    packet.dts = packet.dts + turn * old.duration
                    packet.stream = new
                    out.mux(packet)


def seconds_of(work, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def read(path, fps):
    with open_input(path, fps) as source:
        for chunk in source.chunks():
            chunk.upright()


def read_plainly(path):
    """With the format's own library, on one thread, and keeping nothing."""
    if path.is_dir():
        for image in numbered_images(path).values():
            cv2.imread(str(image), cv2.IMREAD_GRAYSCALE)
    elif path.suffix == ".tif":
        with tifffile.TiffFile(path) as stack:
            for page in stack.pages:
                page.asarray()
    elif path.suffix in (".cine", ".seq"):
        with {".cine": pims.Cine, ".seq": pims.NorpixSeq}[path.suffix](str(path)) as frames:
            for _ in frames:
                pass
    elif path.suffix in (".npy", ".mraw"):
        with path.open("rb") as file:
            while file.read(1 << 20):
                pass
    else:
        with av.open(str(path)) as video:
            video.streams.video[0].codec_context.thread_count = 1
            for _ in video.decode(video=0):
                pass


def readers(folder, given):
    for size in given.sizes:
        frames = face_frames(*SIZES[size])
        print(f"Readers, {len(frames)} frames of {frames.shape[2]}x{frames.shape[1]}, in seconds")
        print(f"  {'':24}{'library':>9}{'reading':>9}{'ratio':>7}{'API':>8}{'command':>9}")
        for name, form in READERS.items():
            form.save(path := folder / form.file, frames, FPS)
            fps = FPS if form.needs_fps else None
            options = "--out", folder / "out", "--overwrite", *("--fps", FPS) * form.needs_fps
            works = partial(read_plainly, path), partial(read, path, fps), partial(fleeting.analyze, path, fps)
            works += (partial(command, "analyze", path, *options),)
            plain_s, read_s, api_s, command_s = (seconds_of(work, given.repeats) for work in works)
            print(
                f"  {name:24}{plain_s:9.2f}{read_s:9.2f}{read_s / plain_s:7.2f}{api_s:8.2f}{command_s:9.2f}", flush=True
            )
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def exporters(folder, given):
    for size in given.sizes:
        frames = face_frames(*SIZES[size])
        LOSSLESS.save(path := folder / LOSSLESS.file, frames, FPS)
        events = len(fleeting.analyze(path, out=folder, overwrite=True).events)
        print(f"Exporters, {len(frames)} frames of {frames.shape[2]}x{frames.shape[1]}, {events} events, in seconds")
        print(f"  {'':24}{'API':>8}{'command':>9}")
        results = folder / path.stem

        def afresh(work, results=results):
            shutil.rmtree(results / "exports", ignore_errors=True)
            work()

        for name in FORMATS:
            works = partial(export, results, name), partial(command, "export", results, "--to", name)
            api_s, command_s = (seconds_of(partial(afresh, work), given.repeats) for work in works)
            print(f"  {name:24}{api_s:8.2f}{command_s:9.2f}", flush=True)


def growth(folder, _):
    frames = face_frames((640, 480), 112, 3)
    print("Ten times as long, 640x480, through the command")
    for name, turns in ("lossless AVI", (1, 10)), ("H.264", (1, 10, 100)), ("JPEG", (1, 10)):
        form = READERS[name]
        before = None
        form.save(short := folder / form.file, [*frames, *frames[::-1]], FPS)  # so that it loops with no jump
        options = "--out", folder / "out", "--overwrite", *("--fps", FPS) * form.needs_fps
        command("analyze", short, *options)
        for times in turns:
            repeat(short, path := folder / f"{times}-{form.file}", times)
            start = time.perf_counter()
            peak = command("analyze", path, *options)
            now = np.array([time.perf_counter() - start, peak])
            ratios = "" if before is None else "{:.2f} times the time, {:.2f} times the memory".format(*now / before)
            print(f"  {name:14}{6 * times:4} s{now[0]:8.1f} s{now[1]:6.0f} MB   {ratios}", flush=True)
            before = now
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def study(folder, _):
    (videos := folder / "videos").mkdir()
    FORMS["H.264"].save(videos / "0.mp4", face_frames((640, 480), 112, 5), FPS)
    for number in range(1, 20):
        shutil.copyfile(videos / "0.mp4", videos / f"{number}.mp4")
    print("A study of twenty H.264 videos of 5 s, 640x480")
    for name, options in (
        ("one at a time", ("--overwrite", "--jobs", 1)),
        ("as usual", ["--overwrite"]),
        ("resumed", ()),
    ):
        took_s = seconds_of(partial(command, "analyze", videos, "--out", folder / "study", *options), 1)
        print(f"  {name:24}{took_s:8.2f} s", flush=True)


def main():
    parts = {part.__name__: part for part in (readers, exporters, growth, study)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--repeats", type=int, default=2, help="the quickest counts")
    given = parser.parse_args()
    print(f"{psutil.cpu_count()} cores. The face's motion is simulated. Files are in the page cache.")
    for name in given.parts or parts:
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            parts[name](Path(folder), given)


if __name__ == "__main__":
    main()
