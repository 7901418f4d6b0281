"""The analysis of one input of a study, wherever it runs."""

import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from fleeting.analysis.settings import Settings
from fleeting.analysis.spotter import TrainedModel
from fleeting.app.engine import Engine
from fleeting.app.job import AnalysisJob
from fleeting.app.messages import error_message
from fleeting.app.study.inputs import AnalysisTask
from fleeting.camera.chunk import FaceSelection
from fleeting.camera.files.inputs import open_input
from fleeting.camera.files.recording import Recording, is_recording
from fleeting.storage.files import StorageError
from fleeting.storage.model_file import DEFAULT_MODEL, load_model
from fleeting.storage.results_writer import check_free
from fleeting.storage.run_info import EVENTS, FRAMES, REPORT, RunInfo, check_run, read_unchecked_run

Progress = Callable[[int, int | None], None]  # frames done, and expected
_here = threading.local()  # one set of tools cannot serve two videos at once


@dataclass
class AnalysisConfig:
    """What all the inputs of one command share."""

    out: Path
    backend: str = "auto"
    model: Path | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    pictures: bool = True
    choices: list[FaceSelection] | None = None

    @cached_property
    def loaded(self) -> tuple[TrainedModel, str]:
        return load_model(self.model or DEFAULT_MODEL)

    def engine(self, say: Callable[[str], None] = lambda _: None) -> Engine:
        return Engine(self.backend, self.model, self.settings, say)


class TaskResult(NamedTuple):
    run: RunInfo | None
    failure: str = ""


def find_earlier_run(order: AnalysisTask, recipe: AnalysisConfig) -> RunInfo | None:
    """The run that has done this very work already, if any. Refuses a folder that holds other results."""
    folder = recipe.out / order.name
    check_free(folder, overwrite=True)
    try:
        content = read_unchecked_run(folder)
    except StorageError:
        check_free(folder, overwrite=False)
        return None
    if not content.get("complete"):
        return None
    run = check_run(content, folder, cure="Add --overwrite.")
    if not run.is_input(order.path):
        raise StorageError(f"{folder} holds the results of another video. Choose another --out, or add --overwrite.")
    model, digest = recipe.loaded
    own = Recording(order.path).about["settings"] if is_recording(order.path) else {}
    settings = asdict(model.adopt(Settings(**own | recipe.settings)))
    wanted = settings | asdict(order.take) | {"model": digest, "pictures": recipe.pictures}
    had = asdict(run.settings) | asdict(run.options) | {"model": run.model_sha256, "pictures": run.pictures}
    if other := [name for name, value in wanted.items() if had.get(name) != value]:
        raise StorageError(
            f"{folder} holds results that differ in {', '.join(other)}. Choose another --out, or add --overwrite."
        )
    return run if all((folder / name).exists() for name in (EVENTS, FRAMES, REPORT)) else None


def analyze_task(
    order: AnalysisTask, recipe: AnalysisConfig, engine: Callable[[], Engine], on_progress: Progress
) -> RunInfo:
    """It may be run twice with no harm, as when a cluster's worker dies."""
    with open_input(order.path, order.take.fps, order.take.rotate) as source:
        job = AnalysisJob(engine(), source, recipe.choices, order.take)
        expected = source.frames_expected
        expected = min(expected or 0, round(order.take.end * source.fps)) or None if order.take.end else expected
        return job.write(recipe.out / order.name, lambda frames: on_progress(frames, expected), recipe.pictures)


def try_task(order: AnalysisTask, recipe: AnalysisConfig, on_progress: Progress = lambda *_: None) -> TaskResult:
    """In a worker, which keeps its tools for the next input, and which no input may stop."""

    def engine() -> Engine:
        key = recipe.backend, recipe.model, recipe.settings, recipe.loaded[1]
        if getattr(_here, "key", None) != key:
            _here.engine = recipe.engine()
            _here.key = key
        return _here.engine  # type: ignore[no-any-return]

    try:
        return TaskResult(analyze_task(order, recipe, engine, on_progress))
    except (ValueError, OSError) as error:
        return TaskResult(None, error_message(error))
    except Exception as error:
        return TaskResult(None, f"{order.path}: something went wrong in fleeting itself ({error!r}).")
