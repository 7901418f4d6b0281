"""A long session on Basler's emulator, then a check of what it stored: python -m benchmarks.live [--minutes 10]

The emulator loops 10 s of a face whose motion is simulated. Ten minutes take 26 GB in --out, which is emptied again.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import psutil

import fleeting
from benchmarks.harness import face_frames, row
from fleeting.camera.files.recording import Recording

ASKED_FPS = 225  # the emulator sleeps between frames, and so gives 5 to 10% fewer than it is asked for


def emulated(folder, frames):
    """The features that make the emulator loop these frames."""
    os.environ["PYLON_CAMEMU"] = "1"
    (folder / "pictures").mkdir()
    for n, frame in enumerate(frames):
        cv2.imwrite(str(folder / "pictures" / f"{n:05}.bmp"), frame)
    return {"TestImageSelector": "Off", "ImageFileMode": "On", "ImageFilename": str(folder / "pictures")}


def record(folder, frames, seconds):
    """Returns the session's memory in MB, its threads and its share of a core, sampled each second."""
    command = [
        sys.executable,
        "-m",
        "fleeting",
        "live",
        "--camera",
        "basler",
        "--fps",
        str(ASKED_FPS),
        "--backend",
        "cpu",
    ]
    command += ["--region", "0,0,640,480", "--seconds", str(seconds), "--out", str(folder / "sessions"), "--headless"]
    process = psutil.Popen(
        command + [f"--feature={name}={value}" for name, value in emulated(folder, frames).items()],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
    )
    samples = []
    while process.poll() is None:
        samples.append((process.memory_info().rss / 1e6, process.num_threads(), process.cpu_percent()))
        time.sleep(1)
    if process.wait():
        raise SystemExit("The session failed.")
    return np.array(samples)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    frames = face_frames((640, 480), 112, 10)
    with tempfile.TemporaryDirectory(dir=arguments.out) as place:
        samples = record(Path(place), frames, 60 * arguments.minutes)
        (session,) = Path(place, "sessions").iterdir()
        live = fleeting.load(session)
        run = live.run
        timings = live.run["timings"]
        row("frames", f"{run['frames']:,}", f"at {run['frames'] / run['duration_s']:.1f} fps")
        row("lost; skipped", f"{run['frames_lost']}; {run['frames_by_status']['skipped']}")
        latencies = (timings[f"latency_{name}_ms"] for name in ("median", "p99", "most"))
        row("latency: median, p99, most (ms)", ", ".join(map(str, latencies)))
        tenths = np.array([np.median(part, axis=0) for part in np.array_split(samples, 10)])[1:]
        row("memory in the 2nd, 5th and last tenth (MB)", ", ".join(f"{mb:.0f}" for mb in tenths[[0, 3, -1], 0]))
        row("threads, likewise", ", ".join(f"{threads:.0f}" for threads in tenths[[0, 3, -1], 1]))
        row("cores used", f"{np.median(samples[:, 2]) / 100:.2f}")

        started = time.perf_counter()
        again = fleeting.analyze(session, out=Path(place, "again"), backend="cpu")
        speed = f"{run['duration_s'] / (time.perf_counter() - started):.1f}x real time"
        row(f"analyze repeats the {len(live.events)} events", str(again.events.equals(live.events)), speed)
        recording = Recording(session)
        first = next(recording.pictures())[1]
        start = next(n for n, frame in enumerate(frames) if np.array_equal(frame, first))
        same = sum(np.array_equal(pixels, frames[(start + n) % len(frames)]) for n, pixels in recording.pictures())
        row("recorded frames that equal the source's", f"{same:,}")


if __name__ == "__main__":
    main()
