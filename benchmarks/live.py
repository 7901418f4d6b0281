"""Runs a long session on Basler's emulator, and checks what it stored: python -m benchmarks.live [--minutes 10]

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
from benchmarks.harness import print_row, render_face_frames
from fleeting.camera.files.recording import Recording

ASKED_FPS = 225  # the emulator sleeps between frames, and so gives 5 to 10% fewer than it is asked for


def set_up_emulator(folder, frames):
    """Save frames in `folder`, turn the emulator on, and return the camera features that make it loop them."""
    os.environ["PYLON_CAMEMU"] = "1"
    images = folder / "images"
    images.mkdir()
    for number, frame in enumerate(frames):
        cv2.imwrite(str(images / f"{number:05}.bmp"), frame)
    return {"TestImageSelector": "Off", "ImageFileMode": "On", "ImageFilename": str(images)}


def record(folder, frames, seconds):
    """Run a session, and return a row for each second: its memory in MB, its threads, and its percentage of a core."""
    command = [sys.executable, "-m", "fleeting", "live", "--headless", "--backend", "cpu"]
    command += ["--camera", "basler", "--fps", str(ASKED_FPS), "--region", "0,0,640,480"]
    command += ["--seconds", str(seconds), "--out", str(folder / "sessions")]
    command += [f"--feature={name}={value}" for name, value in set_up_emulator(folder, frames).items()]
    process = psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    samples = []
    while process.poll() is None:
        samples.append((process.memory_info().rss / 1e6, process.num_threads(), process.cpu_percent()))
        time.sleep(1)
    if process.wait():
        raise SystemExit("The session failed.")
    return np.array(samples)


def report_session(run, samples):
    """Print the session's rate, losses, latency and use of the computer."""
    print_row("frames", f"{run['frames']:,}", f"at {run['frames'] / run['duration_s']:.1f} fps")
    print_row("lost; skipped", f"{run['frames_lost']}; {run['frames_by_status']['skipped']}")
    latencies_ms = [run["timings"][f"latency_{name}_ms"] for name in ("median", "p99", "most")]
    print_row("latency: median, p99, most (ms)", ", ".join(map(str, latencies_ms)))
    tenths = np.array([np.median(part, axis=0) for part in np.array_split(samples, 10)])
    memory_mb, threads, _ = tenths[[1, 4, -1]].T
    print_row("memory in the 2nd, 5th and last tenth (MB)", ", ".join(f"{mb:.0f}" for mb in memory_mb))
    print_row("threads, likewise", ", ".join(f"{count:.0f}" for count in threads))
    print_row("cores used", f"{np.median(samples[:, 2]) / 100:.2f}")


def check_replay(session, live, out):
    """Print whether analyzing the recording gives the session's events and signals again, and how fast."""
    started = time.perf_counter()
    again = fleeting.analyze(session, out=out, backend="cpu")
    speed = f"{live.run['duration_s'] / (time.perf_counter() - started):.1f}x real time"
    print_row(f"analyze repeats the {len(live.events)} events", str(again.events.equals(live.events)), speed)
    print_row("and the signals", str(again.signals.equals(live.signals)))


def check_recording(session, frames):
    """Print how many recorded frames equal the looped ones. The recording may start anywhere in the loop."""
    recording = Recording(session)
    _, first = next(recording.read_frames())
    start = next(n for n, frame in enumerate(frames) if np.array_equal(frame, first))
    same = sum(np.array_equal(pixels, frames[(start + n) % len(frames)]) for n, pixels in recording.read_frames())
    print_row("recorded frames that equal the source's", f"{same:,}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    frames = render_face_frames((640, 480), 112, 10)
    with tempfile.TemporaryDirectory(dir=arguments.out) as name:
        folder = Path(name)
        samples = record(folder, frames, 60 * arguments.minutes)
        (session,) = (folder / "sessions").iterdir()
        live = fleeting.load(session)
        report_session(live.run, samples)
        check_replay(session, live, folder / "again")
        check_recording(session, frames)


if __name__ == "__main__":
    main()
