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
from benchmarks.speed import FPS, face_frames, row
from fleeting.app.report.evaluation import format_score
from fleeting.app.training.run import HEADLINES
from fleeting.camera.files.video_writer import write_video

METHODS = "window", "polikovsky", "pfister"


def command(*arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "fleeting", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return f"{time.perf_counter() - start:.0f} s"


def scores(folder):
    for score in pd.read_csv(folder / "scores.csv").to_dict("records"):
        if score["measure"] in (*HEADLINES, "by region"):
            print(f"    {score['task']}, {score['measure']}: {format_score(score)}", flush=True)


def running(model, folder, seconds):
    frames = face_frames((640, 480), 112, 5)
    fleeting.analyze(frames[:200], FPS, model=model)
    rate = fleeting.analyze(frames, FPS, model=model).run["timings"]["frames_a_second"]
    row("API, 640x480 from memory", f"{rate:,.0f} fps")
    if not (video := folder / "replayed.avi").exists():
        write_video(video, islice(cycle(frames), seconds * FPS), FPS)
    command("live", "--camera", f"replay:{video}", "--model", model, "--headless", "--out", folder / model.stem)
    run = json.loads(next((folder / model.stem).glob("*/run.json")).read_text())
    kept = f"{run['frames_lost']} lost, {run['frames_by_status']['skipped']} skipped"
    row(f"live, {run['frames']} frames at {run['fps']:.0f} fps", kept, json.dumps(run["timings"]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--method", action="append", choices=METHODS)
    parser.add_argument("--seconds", type=int, default=30, help="of each live session")
    options = parser.parse_args()
    for method in options.method or METHODS:
        with tempfile.TemporaryDirectory() as place:
            folder = Path(place)
            model = Path(place, f"{method}.npz")
            common = options.corpus, "--method", method, "--cache", folder / "cache"
            print(method)
            row("train and evaluate, nothing cached", command("train", *common, "--out", model))
            scores(folder / f"{method}-evaluation")
            row("train alone, cached", command("train", *common, "--out", model, "--no-score", "--overwrite"))
            row(
                "shuffled, cached",
                command("evaluate", *common, "--shuffle", "--no-spotting", "--out", folder / "control"),
            )
            scores(folder / "control")
            running(model, folder, options.seconds)


if __name__ == "__main__":
    main()
