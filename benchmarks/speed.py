"""Prints fleeting's speed beside its baselines: python -m benchmarks.speed"""

import argparse
import multiprocessing
import os
import platform
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from unittest.mock import patch

import av
import cv2
import numba
import numpy as np
import psutil
from scipy import ndimage

import fleeting
from benchmarks import composed, flow_spotter
from fleeting.analysis.simulation.rig import Rig
from fleeting.analysis.simulation.scene import Scene
from fleeting.app.demo import SCRIPT, astronaut
from fleeting.app.tools import Tools
from fleeting.camera.writer import LOSSLESS, Codec, write_video
from fleeting.kernels.backend import choose

FPS = 200
H264 = Codec("libx264", "yuv420p", {"crf": "18", "preset": "veryfast"})


def best_s(work, repeats=3):
    """The first call warms caches and compiles, and is not counted."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def row(what, value, beside=""):
    print(f"  {what:46}{value:>16}  {beside}", flush=True)


def face_frames(size, eye_px, seconds):
    """Forwards and then backwards, so that they loop with no jump."""
    rig = Rig(FPS, eye_px, size, noise=3)
    frames = list(Scene(np.random.default_rng(0), astronaut(Tools("cpu").finder), SCRIPT, rig, seconds / 2).frames())
    return np.array(frames + frames[::-1])


def descriptor_on_one_core(frames):
    cv2.setNumThreads(1)
    numba.config.NUMBA_NUM_THREADS = 1
    ours = fleeting.hog3d(frames)
    paths = {
        "fleeting.hog3d": (fleeting.hog3d, len(frames)),
        "OpenCV + NumPy": (composed.opencv_hog3d, len(frames)),
        "SciPy + NumPy": (lambda cube: composed.ndimage_hog3d(cube, np, ndimage), 12),
    }
    rates = {name: n / best_s(lambda work=work, n=n: work(frames[:n]), 5) for name, (work, n) in paths.items()}
    for name, (work, n) in paths.items():
        error = np.linalg.norm(work(frames[:n])[:8] - ours[:8]) / np.linalg.norm(ours[:8])
        row(
            name,
            f"{rates[name]:,.0f} fps",
            f"ours is {rates['fleeting.hog3d'] / rates[name]:.1f}x; differs by {error:.0e}",
        )


def descriptor_on_gpu(frames):
    backend, reason = choose("auto")
    if backend.name != "cuda":
        print(f"hog3d on CUDA: not measured ({reason})")
        return
    import cupy
    from cupyx.scipy import ndimage as gpu_ndimage

    print(f"hog3d on CUDA ({backend.device_name}), frames already there")
    cube, want = cupy.asarray(frames), fleeting.hog3d(frames)
    paths = {
        "fleeting.hog3d": fleeting.hog3d,
        "cupyx.scipy.ndimage": lambda c: composed.ndimage_hog3d(c, cupy, gpu_ndimage),
    }
    for name, work in paths.items():
        error = np.linalg.norm(work(cube).get() - want) / np.linalg.norm(want)
        row(
            name,
            f"{len(cube) / best_s(lambda work=work: work(cube).get()):,.0f} fps",
            f"differs from the CPU by {error:.0e}",
        )


def decode(path):
    with av.open(str(path)) as video:
        video.streams.video[0].thread_count = 1
        for _ in video.decode(video=0):
            pass


def command(*arguments):
    """Runs fleeting in a new process. Returns its peak memory in MB."""
    process, peak = psutil.Popen([sys.executable, "-m", "fleeting", *map(str, arguments)], stdout=subprocess.DEVNULL), 0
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
        path, peaks = folder / name, []
        write_video(path, islice(cycle(frames), length_s * FPS), FPS, codec)
        options = "--out", folder, "--overwrite", "--backend", "cpu"
        wall_s = best_s(
            lambda path=path, peaks=peaks, options=options: peaks.append(command("analyze", path, *options)), 2
        )
        decoding_s = best_s(lambda path=path: decode(path), 1)
        beside = f"{length_s / wall_s:.1f}x real time, {peaks[-1]:.0f} MB; decoding alone takes {decoding_s:.2f} s"
        row(f"command, {length_s} s of {path.stem}", f"{wall_s:.2f} s", beside)
        path.unlink()
    row("fleeting --help", f"{best_s(lambda: command('--help')):.2f} s")
    rate = len(frames) / best_s(lambda: fleeting.analyze(frames, FPS, backend="cpu"))
    row("API, from memory", f"{rate:,.0f} fps", f"{rate / FPS:.1f}x real time")
    finder = Tools("cpu").finder
    flow_rate = 200 / best_s(lambda: flow_spotter.traces(frames[:800:4], flow_spotter.MOST_FPS, finder), 1)
    row("optical-flow spotter, from memory", f"{flow_rate:,.0f} fps", f"ours is {rate / flow_rate:.1f}x")
    large = face_frames((2040, 1088), 300, 2)
    rate = len(large) / best_s(lambda: fleeting.analyze(large, FPS, backend="cpu"))
    row("API, from memory, 2040x1088", f"{rate:,.0f} fps", f"{rate / FPS:.1f}x real time")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seconds", type=int, default=60, help="of the long videos; a lossless one takes 40 MB a second"
    )
    seconds = parser.parse_args().seconds
    print(f"{platform.platform()}, {psutil.cpu_count()} cores. The face's motion is simulated.")
    frames = face_frames((640, 480), 112, 10)
    print("hog3d, 640x480, one core")
    # Or glibc may give each of the baselines' temporaries fresh pages, which makes them up to three times slower.
    keep_pages = {"MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_THRESHOLD_": str(1 << 25)}
    with patch.dict(os.environ, keep_pages), ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as alone:
        alone.submit(descriptor_on_one_core, frames[:200]).result()
    descriptor_on_gpu(frames[:500])
    with tempfile.TemporaryDirectory() as folder:
        whole_pipeline(frames, seconds, Path(folder))


if __name__ == "__main__":
    main()
