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
from benchmarks.speed import run_command
from fleeting.analysis.simulation.render import Scene
from fleeting.analysis.simulation.rig import Rig
from fleeting.app.demo import SCRIPT, astronaut
from fleeting.app.engine import Engine
from fleeting.app.exports.export import FORMATS, export
from fleeting.camera.files.images import find_numbered_images
from fleeting.camera.files.inputs import open_input
from fleeting.camera.files.video_writer import write_video

FPS = 200
# The frame's width and height, the pixels between the eyes, and the length in seconds.
SIZES = {"small": ((320, 240), 64, 1), "large": ((640, 480), 112, 10), "wide": ((2040, 1088), 300, 1)}
LOSSLESS = Form("lossless.avi", write_video)
READERS = {
    "lossless AVI": LOSSLESS,
    **{name: FORMS[name] for name in ("H.264", "HEVC", "rotated MOV", "unpadded PNG", "JPEG")},
    **{name: FORMS[name] for name in ("TIFF, 10 bits packed", "TIFF, 16 bits", "Phantom", "Photron", "StreamPix")},
    "NumPy": Form("a.npy", lambda path, frames, _: np.save(path, frames), needs_fps=True),
}


def face_frames(size, eye_px, seconds):
    """Return (T, H, W) frames of the demo's movements, on its portrait."""
    rig = Rig(FPS, eye_px, size, noise=3)
    portrait = astronaut(Engine("cpu").landmarker)
    scene = Scene(np.random.default_rng(0), portrait, SCRIPT, rig, seconds)
    return np.array(list(scene.frames()))


def repeat_video(path, longer, times):
    """Write a video or a folder of images `times` over to `longer`, without encoding it again."""
    if path.is_dir():
        longer.mkdir()
        for number, image in enumerate(list(find_numbered_images(path).values()) * times):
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


def remove(path):
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


def best_seconds(work, repeats):
    """Return the time of the quickest of `repeats` calls."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def analyze_options(folder, form):
    """Return the options that `fleeting analyze` needs for a file of this form."""
    options = ["--out", folder / "out", "--overwrite"]
    if form.needs_fps:
        options += ["--fps", FPS]
    return options


def read(path, fps):
    """Read every frame with fleeting's reader."""
    with open_input(path, fps) as source:
        for chunk in source.chunks():
            chunk.upright()


def read_with_library(path):
    """Read every frame with the format's own library, on one thread, and keep nothing."""
    if path.is_dir():
        for image in find_numbered_images(path).values():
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


def time_readers(folder, arguments):
    """Time each format: read by its library, read by fleeting, and analyzed from Python and by the command."""
    for size in arguments.sizes:
        frames = face_frames(*SIZES[size])
        print(f"Readers, {len(frames)} frames of {frames.shape[2]}x{frames.shape[1]}, in seconds")
        print(f"  {'':24}{'library':>9}{'reading':>9}{'ratio':>7}{'API':>8}{'command':>9}")
        for name, form in READERS.items():
            path = folder / form.file
            form.save(path, frames, FPS)
            fps = FPS if form.needs_fps else None
            options = analyze_options(folder, form)
            library_s = best_seconds(partial(read_with_library, path), arguments.repeats)
            read_s = best_seconds(partial(read, path, fps), arguments.repeats)
            api_s = best_seconds(partial(fleeting.analyze, path, fps), arguments.repeats)
            command_s = best_seconds(partial(run_command, "analyze", path, *options), arguments.repeats)
            ratio = read_s / library_s
            print(f"  {name:24}{library_s:9.2f}{read_s:9.2f}{ratio:7.2f}{api_s:8.2f}{command_s:9.2f}", flush=True)
            remove(path)


def export_afresh(results, work):
    shutil.rmtree(results / "exports", ignore_errors=True)
    work()


def time_exporters(folder, arguments):
    """Time each export format, from Python and by the command."""
    for size in arguments.sizes:
        frames = face_frames(*SIZES[size])
        path = folder / LOSSLESS.file
        LOSSLESS.save(path, frames, FPS)
        events = len(fleeting.analyze(path, out=folder, overwrite=True).events)
        print(f"Exporters, {len(frames)} frames of {frames.shape[2]}x{frames.shape[1]}, {events} events, in seconds")
        print(f"  {'':24}{'API':>8}{'command':>9}")
        results = folder / path.stem
        for name in FORMATS:
            from_python = partial(export, results, name)
            by_command = partial(run_command, "export", results, "--to", name)
            api_s = best_seconds(partial(export_afresh, results, from_python), arguments.repeats)
            command_s = best_seconds(partial(export_afresh, results, by_command), arguments.repeats)
            print(f"  {name:24}{api_s:8.2f}{command_s:9.2f}", flush=True)


def time_growth(folder, _):
    """Show how the command's time and peak memory grow with a video's length."""
    seconds = 3
    frames = face_frames((640, 480), 112, seconds)
    print("Ten times as long, 640x480, through the command")
    for name, lengths in ("lossless AVI", (1, 10)), ("H.264", (1, 10, 100)), ("JPEG", (1, 10)):
        form = READERS[name]
        short = folder / form.file
        form.save(short, [*frames, *frames[::-1]], FPS)  # forward and back, so that it loops with no jump
        options = analyze_options(folder, form)
        run_command("analyze", short, *options)
        previous = None
        for times in lengths:
            path = folder / f"{times}-{form.file}"
            repeat_video(short, path, times)
            start = time.perf_counter()
            peak_mb = run_command("analyze", path, *options)
            took_s = time.perf_counter() - start
            ratios = ""
            if previous:
                previous_s, previous_mb = previous
                ratios = f"{took_s / previous_s:.2f} times the time, {peak_mb / previous_mb:.2f} times the memory"
            print(f"  {name:14}{2 * seconds * times:4} s{took_s:8.1f} s{peak_mb:6.0f} MB   {ratios}", flush=True)
            previous = took_s, peak_mb
            remove(path)


def time_study(folder, _):
    """Time a study with one job, with the default number, and with nothing left to do."""
    videos = folder / "videos"
    videos.mkdir()
    FORMS["H.264"].save(videos / "0.mp4", face_frames((640, 480), 112, 5), FPS)
    for number in range(1, 20):
        shutil.copyfile(videos / "0.mp4", videos / f"{number}.mp4")
    print("A study of twenty H.264 videos of 5 s, 640x480")
    runs = {"one at a time": ["--overwrite", "--jobs", 1], "as usual": ["--overwrite"], "resumed": []}
    for name, options in runs.items():
        took_s = best_seconds(partial(run_command, "analyze", videos, "--out", folder / "study", *options), 1)
        print(f"  {name:24}{took_s:8.2f} s", flush=True)


def main():
    parts = {"readers": time_readers, "exporters": time_exporters, "growth": time_growth, "study": time_study}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--repeats", type=int, default=2, help="the quickest counts")
    arguments = parser.parse_args()
    print(f"{psutil.cpu_count()} cores. The face's motion is simulated. Files are in the page cache.")
    for name in arguments.parts or parts:
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            parts[name](Path(folder), arguments)


if __name__ == "__main__":
    main()
