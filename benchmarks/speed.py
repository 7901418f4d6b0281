"""Prints the speed of `analyze` on the CPU beside its baselines: python -m benchmarks.speed"""

import argparse
import platform
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import av
import psutil

import fleeting
from benchmarks import flow_spotter
from benchmarks.harness import FPS, best_s, face_frames, row, updates
from fleeting.app.engine import Engine
from fleeting.camera.files.video_writer import LOSSLESS, Codec, write_video

H264 = Codec("libx264", "yuv420p", {"crf": "18", "preset": "veryfast"})


def decode(path):
    with av.open(str(path)) as video:
        video.streams.video[0].thread_count = 1
        for _ in video.decode(video=0):
            pass


def command(*arguments):
    """Runs fleeting in a new process. Returns its peak memory in MB."""
    process = psutil.Popen([sys.executable, "-m", "fleeting", *map(str, arguments)], stdout=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        try:
            peak = max(peak, process.memory_info().rss)
        except psutil.NoSuchProcess:
            break
        time.sleep(0.02)
    if process.wait():
        raise SystemExit(f"fleeting {arguments} failed")
    return peak / 1e6


def whole_pipeline(frames, seconds, folder):
    print(f"analyze, 640x480 at {FPS} fps, on the CPU")
    for name, codec, length_s in (
        ("lossless.avi", LOSSLESS, seconds),
        ("h264.mp4", H264, seconds),
        ("short.avi", LOSSLESS, 1),
    ):
        path = folder / name
        peaks = []
        write_video(path, islice(cycle(frames), length_s * FPS), FPS, codec)
        options = "--out", folder, "--overwrite", "--backend", "cpu"
        wall_s = best_s(
            lambda path=path, peaks=peaks, options=options: peaks.append(command("analyze", path, *options)), 2
        )
        decoding_s = best_s(lambda path=path: decode(path), 1)
        beside = f"{length_s / wall_s:.1f}x real time, {peaks[-1]:.0f} MB; {wall_s / decoding_s:.2f}x only decoding it"
        row(f"command, {length_s} s of {path.stem}", f"{wall_s:.2f} s", beside)
        path.unlink()
    row("fleeting --help", f"{best_s(lambda: command('--help')):.2f} s")


def from_memory(frames):
    print("fleeting.analyze, from memory, on the CPU")
    landmarker = Engine("cpu").landmarker
    rate = len(frames) / best_s(lambda: fleeting.analyze(frames, FPS, backend="cpu"), 5)
    row("640x480, 10 s", f"{rate:,.0f} fps", f"{rate / FPS:.1f}x real time")
    flow_rate = 500 / best_s(lambda: flow_spotter.traces(frames[::4], flow_spotter.MAX_FPS, landmarker), 2)
    row("  the optical-flow spotter", f"{flow_rate:,.0f} fps", f"ours is {rate / flow_rate:.1f}x, a frame analysed")
    for size, eye_px, seconds in ((320, 240), 60, 1), ((640, 480), 112, 1), ((2040, 1088), 300, 2):
        clip = face_frames(size, eye_px, seconds)
        rate = len(clip) / best_s(lambda clip=clip: fleeting.analyze(clip, FPS, backend="cpu"))
        row(f"{size[0]}x{size[1]}, {seconds} s", f"{rate:,.0f} fps", f"{rate / FPS:.1f}x real time")
    print("The pipeline alone, on frames that loop")
    for name, loop, minutes in ("640x480", frames, 10), ("2040x1088", clip, 1):
        start = time.perf_counter()
        count = sum(len(rows) for update in updates(Engine("cpu"), loop, 60 * minutes * FPS) for rows in update.rows)
        rate = count / (time.perf_counter() - start)
        row(f"{name}, {minutes} min", f"{rate:,.0f} fps", f"{rate / FPS:.1f}x real time")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seconds", type=int, default=60, help="of the long videos; a lossless one takes 40 MB a second"
    )
    seconds = parser.parse_args().seconds
    print(f"{platform.platform()}, {psutil.cpu_count()} cores. The face's motion is simulated.")
    frames = face_frames((640, 480), 112, 10)
    from_memory(frames)
    with tempfile.TemporaryDirectory() as folder:
        whole_pipeline(frames, seconds, Path(folder))


if __name__ == "__main__":
    main()
