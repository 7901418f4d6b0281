"""Scores and times the three methods on a corpus, and runs each model live: python -m benchmarks.learning CORPUS"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import pandas as pd

import fleeting
from benchmarks.speed import FPS, print_row, render_face_frames
from fleeting.app.cli.train import PRINTED_MEASURES
from fleeting.app.report.evaluation import format_score
from fleeting.camera.files.video_writer import write_video

METHODS = "window", "polikovsky", "pfister"


def time_command(*arguments):
    """Run a fleeting command, and return how long it took, as text."""
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "fleeting", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return f"{time.perf_counter() - start:.0f} s"


def print_scores(folder):
    for score in pd.read_csv(folder / "scores.csv").to_dict("records"):
        if score["measure"] in (*PRINTED_MEASURES, "by region"):
            print(f"    {score['task']}, {score['measure']}: {format_score(score)}", flush=True)


def time_model(model, folder, seconds):
    """Print a model's speed on frames in memory, and whether it keeps up with a live session of this length."""
    frames = render_face_frames((640, 480), 112, 5)
    fleeting.analyze(frames[:200], FPS, model=model)  # compiles the kernels
    rate = fleeting.analyze(frames, FPS, model=model).run["timings"]["frames_a_second"]
    print_row("API, 640x480 from memory", f"{rate:,.0f} fps")
    video = folder / "replayed.avi"
    if not video.exists():
        write_video(video, islice(cycle(frames), seconds * FPS), FPS)
    time_command("live", "--camera", f"replay:{video}", "--model", model, "--headless", "--out", folder / model.stem)
    run = json.loads(next((folder / model.stem).glob("*/run.json")).read_text())
    losses = f"{run['frames_lost']} lost, {run['frames_by_status']['skipped']} skipped"
    print_row(f"live, {run['frames']} frames at {run['fps']:.0f} fps", losses, json.dumps(run["timings"]))


def benchmark_method(method, corpus, folder, live_seconds):
    """Print a method's training times and scores, those of a shuffled control, and its model's speed."""
    model = folder / f"{method}.npz"
    common = corpus, "--method", method, "--cache", folder / "cache"
    print(method)
    print_row("train and evaluate, nothing cached", time_command("train", *common, "--out", model))
    print_scores(folder / f"{method}-evaluation")
    print_row("train alone, cached", time_command("train", *common, "--out", model, "--no-score", "--overwrite"))
    control = folder / "control"
    print_row("shuffled, cached", time_command("evaluate", *common, "--shuffle", "--no-spotting", "--out", control))
    print_scores(control)
    time_model(model, folder, live_seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--method", action="append", choices=METHODS)
    parser.add_argument("--seconds", type=int, default=30, help="of each live session")
    options = parser.parse_args()
    for method in options.method or METHODS:
        with tempfile.TemporaryDirectory() as folder:
            benchmark_method(method, options.corpus, Path(folder), options.seconds)


if __name__ == "__main__":
    main()
