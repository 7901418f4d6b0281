"""Rebuilds the default classifier: python -m fleeting.app.cli.pretrain PORTRAITS --cache DIR"""

import os
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import Annotated

import cv2
import typer

from fleeting.analysis.face.landmarks import FaceLandmarker
from fleeting.analysis.methods.window.examples import Example, draw_clip
from fleeting.analysis.methods.window.spotter import WindowClassifier
from fleeting.analysis.simulation.portrait import Portrait
from fleeting.analysis.spotter import TrainedModel
from fleeting.app.cli.terminal import progress, say
from fleeting.storage import face_models
from fleeting.storage.caches import load_clip, save_clip
from fleeting.storage.corpora.portraits import read_portraits
from fleeting.storage.model_file import DEFAULT_MODEL, save_model

TEST_PEOPLE = 16  # the first in the folder, whom the model never sees
CALIBRATION_PEOPLE = 6  # the last
CALIBRATION_SHARE = 16  # one clip in this many is of them
MEASURED_ON = f"simulated motion on {CALIBRATION_PEOPLE} portraits, with varied cameras; real faces give more"


@cache
def _cast(folder: Path) -> tuple[FaceLandmarker, list[Portrait]]:
    cv2.setNumThreads(1)
    landmarker = FaceLandmarker(*face_models.load())
    return landmarker, read_portraits(folder, landmarker, slice(TEST_PEOPLE, None))


def _clip_file(portraits: Path, cache_folder: Path, seed: int, number: int) -> Path:
    path = cache_folder / f"{seed}-{number}.npz"
    if not path.exists():
        landmarker, people = _cast(portraits)
        chosen = people[:-CALIBRATION_PEOPLE] if number % CALIBRATION_SHARE else people[-CALIBRATION_PEOPLE:]
        save_clip(path, draw_clip(seed, number, landmarker, chosen))
    return path


def rebuild(
    portraits: Path,
    cache_folder: Annotated[
        Path, typer.Option("--cache", help="Clips are kept here. Empty it after changing the simulator.")
    ],
    out: Path = DEFAULT_MODEL,
    clips: int = 3200,
    steps: int = 10000,
    seed: int = 0,
) -> None:
    if len(_cast(portraits)[1]) <= CALIBRATION_PEOPLE:
        raise typer.BadParameter(f"{portraits} must hold more than {TEST_PEOPLE + CALIBRATION_PEOPLE} people.")
    cache_folder.mkdir(parents=True, exist_ok=True)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the workers already fill the cores
    files = []
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool, progress("simulating", clips) as show:
        for path in pool.map(partial(_clip_file, portraits, cache_folder, seed), range(clips)):
            files.append(path)
            show(len(files))

    from fleeting.analysis.methods.window.calibrate import calibrate, false_alarms_per_minute
    from fleeting.analysis.methods.window.pretrain import pretrain

    lessons = [Example.of(load_clip(path)) for number, path in enumerate(files) if number % CALIBRATION_SHARE]
    shapes = [portrait.shape for portrait in _cast(portraits)[1][:-CALIBRATION_PEOPLE]]
    with progress("training", steps) as show:
        model = pretrain(lessons, shapes, steps, seed, lambda step, _: show(step))
    model = calibrate(model, map(load_clip, files[::CALIBRATION_SHARE]))
    rate = false_alarms_per_minute(model, map(load_clip, files[::CALIBRATION_SHARE]))
    training = {"people": len(shapes), "clips": clips, "steps": steps, "seed": seed}
    save_model(out, TrainedModel(WindowClassifier(model), {}, training, rate, MEASURED_ON))
    say(f"Saved {out}")


if __name__ == "__main__":
    typer.run(rebuild)
