"""Prints the speed of `analyze` on the CPU beside its baselines: python -m benchmarks.speed"""

import argparse
import platform
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import av
import psutil

import fleeting
from benchmarks import flow_spotter
from benchmarks.harness import FPS, best_time_s, print_row, render_face_frames, run_pipeline
from fleeting.app.engine import Engine
from fleeting.camera.files.video_writer import LOSSLESS, Codec, write_video

H264 = Codec("libx264", "yuv420p", {"crf": "18", "preset": "veryfast"})


def decode(path):
    """Decode a video on one thread, and do nothing with its frames."""
    with av.open(str(path)) as video:
        video.streams.video[0].thread_count = 1
        for _ in video.decode(video=0):
            pass


def run_command(*arguments):
    """Run fleeting in a new process, and return its peak memory in MB."""
    process = psutil.Popen([sys.executable, "-m", "fleeting", *map(str, arguments)], stdout=subprocess.DEVNULL)
    peak_bytes = 0
    while process.poll() is None:
        try:
            peak_bytes = max(peak_bytes, process.memory_info().rss)
        except psutil.NoSuchProcess:
            break
        time.sleep(0.02)
    if process.wait():
        raise SystemExit(f"fleeting {arguments} failed")
    return peak_bytes / 1e6


def print_rate(name, fps):
    print_row(name, f"{fps:,.0f} fps", f"{fps / FPS:.1f}x real time")


def measure_analyze_fps(frames, repeats=3):
    return len(frames) / best_time_s(partial(fleeting.analyze, frames, FPS, backend="cpu"), repeats)


def time_python_api(frames, large_frames):
    """Time `fleeting.analyze` on frames in memory, at several sizes and beside the optical-flow spotter."""
    print("fleeting.analyze, from memory, on the CPU")
    our_fps = measure_analyze_fps(frames, repeats=5)
    print_rate("640x480, 10 s", our_fps)

    thinned = frames[:: FPS // flow_spotter.MAX_FPS]
    landmarker = Engine("cpu").landmarker
    flow_s = best_time_s(partial(flow_spotter.measure_displacements, thinned, flow_spotter.MAX_FPS, landmarker), 2)
    flow_fps = len(thinned) / flow_s
    print_row(
        "  the optical-flow spotter", f"{flow_fps:,.0f} fps", f"ours is {our_fps / flow_fps:.1f}x, a frame analysed"
    )

    print_rate("320x240, 1 s", measure_analyze_fps(render_face_frames((320, 240), eye_px=60, seconds=1)))
    print_rate("640x480, 1 s", measure_analyze_fps(render_face_frames((640, 480), eye_px=112, seconds=1)))
    print_rate("2040x1088, 2 s", measure_analyze_fps(large_frames))


def time_pipeline(name, frames, minutes):
    """Time the pipeline alone, over `minutes` of frames that loop."""
    start = time.perf_counter()
    all_updates = run_pipeline(Engine("cpu"), frames, 60 * minutes * FPS)
    frame_count = sum(len(rows) for update in all_updates for rows in update.rows)
    print_rate(f"{name}, {minutes} min", frame_count / (time.perf_counter() - start))


def time_command(path, frames, codec, length_s):
    """Write a video of frames that loop, and time `fleeting analyze` on it beside the time to decode it."""
    write_video(path, islice(cycle(frames), length_s * FPS), FPS, codec)
    peaks_mb = []

    def analyze():
        peaks_mb.append(run_command("analyze", path, "--out", path.parent, "--overwrite", "--backend", "cpu"))

    wall_s = best_time_s(analyze, 2)
    decoding_s = best_time_s(partial(decode, path), 1)
    note = f"{length_s / wall_s:.1f}x real time, {peaks_mb[-1]:.0f} MB; {wall_s / decoding_s:.2f}x only decoding it"
    print_row(f"command, {length_s} s of {path.stem}", f"{wall_s:.2f} s", note)
    path.unlink()


def time_from_memory(frames):
    large_frames = render_face_frames((2040, 1088), eye_px=300, seconds=2)
    time_python_api(frames, large_frames)
    print("The pipeline alone, on frames that loop")
    time_pipeline("640x480", frames, minutes=10)
    time_pipeline("2040x1088", large_frames, minutes=1)


def time_from_files(frames, seconds, folder):
    print(f"analyze, 640x480 at {FPS} fps, on the CPU")
    time_command(folder / "lossless.avi", frames, LOSSLESS, seconds)
    time_command(folder / "h264.mp4", frames, H264, seconds)
    time_command(folder / "short.avi", frames, LOSSLESS, 1)
    print_row("fleeting --help", f"{best_time_s(partial(run_command, '--help')):.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seconds", type=int, default=60, help="the length of the long videos; a lossless one takes 40 MB a second"
    )
    seconds = parser.parse_args().seconds
    print(f"{platform.platform()}, {psutil.cpu_count()} cores. The face's motion is simulated.")
    frames = render_face_frames((640, 480), eye_px=112, seconds=10)
    time_from_memory(frames)
    with tempfile.TemporaryDirectory() as folder:
        time_from_files(frames, seconds, Path(folder))


if __name__ == "__main__":
    main()
