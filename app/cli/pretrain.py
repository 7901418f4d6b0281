"""Rebuilds the default classifier: python -m fleeting.app.cli.pretrain PORTRAITS --cache DIR

The portraits are taken in the order of their names. The first few are kept for testing, the last few calibrate the
network's outputs, and it is trained on the rest.
"""

from functools import cache, partial
from pathlib import Path
from typing import Annotated

import typer

from fleeting.analysis.face.landmarks import FaceLandmarker
from fleeting.analysis.methods.window.examples import Example, draw_clip
from fleeting.analysis.methods.window.spotter import WindowClassifier
from fleeting.analysis.simulation.portrait import Portrait
from fleeting.analysis.spotter import TrainedModel
from fleeting.app.cli.options import failures_in_one_line
from fleeting.app.cli.terminal import print_info, progress, show_log
from fleeting.app.workers import WorkerPool, usable_cores
from fleeting.storage import face_models
from fleeting.storage.caches import load_clip, save_clip
from fleeting.storage.corpora.portraits import read_portraits
from fleeting.storage.model_file import DEFAULT_MODEL, save_model

TEST_PEOPLE = 16  # the first in the folder, whom the model never sees
CALIBRATION_PEOPLE = 6  # the last in the folder
CALIBRATION_PERIOD = 16  # one clip in this many is of the calibration people
MEASURED_ON = f"simulated motion on {CALIBRATION_PEOPLE} portraits, with varied cameras; real faces give more"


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
    """Simulate clips of the portraits, train the default classifier on them, and save it."""
    with show_log(), failures_in_one_line():
        _, people = _load_portraits(portraits)
        if len(people) <= CALIBRATION_PEOPLE:
            raise typer.BadParameter(f"{portraits} must hold more than {TEST_PEOPLE + CALIBRATION_PEOPLE} people.")
        cache_folder.mkdir(parents=True, exist_ok=True)
        simulate = partial(_simulate_clip, portraits=portraits, cache_folder=cache_folder, seed=seed)
        with WorkerPool(usable_cores()) as pool, progress("simulating", clips) as on_progress:
            clip_files = pool.map(simulate, range(clips), on_progress)
        save_model(out, _train_model(clip_files, people[:-CALIBRATION_PEOPLE], steps, seed))
        print_info(f"Saved {out}")


@cache
def _load_portraits(folder: Path) -> tuple[FaceLandmarker, list[Portrait]]:
    """Return the landmarker and everybody but the test people. Each process loads them once."""
    landmarker = FaceLandmarker(*face_models.load())
    return landmarker, read_portraits(folder, landmarker, slice(TEST_PEOPLE, None))


def _is_for_calibration(clip_number: int) -> bool:
    return clip_number % CALIBRATION_PERIOD == 0


def _simulate_clip(number: int, *, portraits: Path, cache_folder: Path, seed: int) -> Path:
    """Simulate and measure the clip with this number, unless it is cached, and return its file."""
    path = cache_folder / f"{seed}-{number}.npz"
    if not path.exists():
        landmarker, people = _load_portraits(portraits)
        chosen = people[-CALIBRATION_PEOPLE:] if _is_for_calibration(number) else people[:-CALIBRATION_PEOPLE]
        save_clip(path, draw_clip(seed, number, landmarker, chosen))
    return path


def _train_model(clip_files: list[Path], training_people: list[Portrait], steps: int, seed: int) -> TrainedModel:
    """Train the network on the training clips. Calibrate it, and count its false alarms, on the other clips."""
    # Imported here, so that the workers do not load PyTorch.
    from fleeting.analysis.methods.window.calibrate import calibrate, false_alarms_per_minute
    from fleeting.analysis.methods.window.pretrain import pretrain

    training_files = [path for number, path in enumerate(clip_files) if not _is_for_calibration(number)]
    calibration_files = [path for number, path in enumerate(clip_files) if _is_for_calibration(number)]
    examples = [Example.from_clip(load_clip(path)) for path in training_files]
    shapes = [portrait.shape for portrait in training_people]
    with progress("training", steps) as on_progress:
        weights = pretrain(examples, shapes, steps=steps, seed=seed, on_step=lambda step, _: on_progress(step))
    weights = calibrate(weights, map(load_clip, calibration_files))
    false_alarms = false_alarms_per_minute(weights, map(load_clip, calibration_files))
    return TrainedModel(
        WindowClassifier(weights),
        settings={},
        training={"people": len(shapes), "clips": len(clip_files), "steps": steps, "seed": seed},
        false_alarms_per_minute=false_alarms,
        measured_on=MEASURED_ON,
    )


if __name__ == "__main__":
    typer.run(rebuild)
