"""The analysis of one input of a study, in whichever process it runs."""

import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from fleeting.analysis.settings import Settings
from fleeting.analysis.signals.columns import DEFAULT_EYE_DISTANCE_MM
from fleeting.analysis.spotter import TrainedModel
from fleeting.app.engine import ChosenBackend, Engine
from fleeting.app.job import AnalysisJob
from fleeting.app.study.inputs import AnalysisTask
from fleeting.app.workers import report_progress
from fleeting.camera.chunk import FaceSelection
from fleeting.camera.files.inputs import open_input
from fleeting.camera.files.options import RESTING_NEUTRAL, InputOptions
from fleeting.camera.files.recording import Recording, is_recording
from fleeting.storage.files import StorageError
from fleeting.storage.model_file import DEFAULT_MODEL, load_model
from fleeting.storage.results_writer import check_free
from fleeting.storage.run_info import EVENTS, FRAMES, REPORT, RunInfo, check_run, read_unchecked_run

FrameProgress = Callable[[int, int | None], None]  # frames done, and frames expected if that is known

_engine_cache = threading.local()  # a Dask worker may have several threads, and an engine serves one video at a time


@dataclass
class AnalysisConfig:
    """The options that all the inputs of one command share."""

    out: Path
    backend: str | ChosenBackend = "auto"
    model: Path | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # only those that the user set
    pictures: bool = True
    face_selections: list[FaceSelection] | None = None

    @cached_property
    def _model_and_digest(self) -> tuple[TrainedModel, str]:
        return load_model(self.model or DEFAULT_MODEL)

    @property
    def model_sha256(self) -> str:
        """The digest of the model file."""
        return self._model_and_digest[1]

    def full_settings(self, recorded: dict[str, Any] | None = None) -> Settings:
        """Return the settings to run with: the user's, over a session's `recorded` ones, adapted to the model."""
        model = self._model_and_digest[0]
        return model.adapt_settings(Settings(**(recorded or {}) | self.settings))

    def make_engine(self) -> Engine:
        """Open the backend and load the models."""
        return Engine(self.backend, self.model, self.settings)


def find_earlier_run(task: AnalysisTask, config: AnalysisConfig) -> RunInfo | None:
    """Return the run that has already done exactly this analysis, if there is one.

    Raise `StorageError` if the task's folder holds any other results.
    """
    folder = config.out / task.name
    check_free(folder, overwrite=True)
    try:
        content = read_unchecked_run(folder)
    except StorageError:
        check_free(folder, overwrite=False)
        return None
    if not content.get("complete"):
        return None

    run = check_run(content, folder, cure="Add --overwrite.")
    cure = "Choose another --out, or add --overwrite."
    if not run.is_input(task.path):
        raise StorageError(f"{folder} holds the results of another video. {cure}")
    if differences := _differing_options(run, task, config):
        raise StorageError(f"{folder} holds results that differ in {', '.join(differences)}. {cure}")
    if not all((folder / name).exists() for name in (EVENTS, FRAMES, REPORT)):
        return None
    return run


def _differing_options(run: RunInfo, task: AnalysisTask, config: AnalysisConfig) -> list[str]:
    """Return the names of the settings and options in which an earlier run differs from what is asked for."""
    recorded_settings = {}
    options = task.options
    if is_recording(task.path):
        metadata = Recording(task.path).metadata
        recorded_settings = metadata["settings"]
        options = options.for_recording(metadata)
    wanted = asdict(config.full_settings(recorded_settings)) | _spell_out_defaults(options)
    wanted |= {"model": config.model_sha256, "pictures": config.pictures}
    earlier = asdict(run.settings) | _spell_out_defaults(run.options)
    earlier |= {"model": run.model_sha256, "pictures": run.pictures}
    return [name for name, value in wanted.items() if earlier.get(name) != value]


def _spell_out_defaults(options: InputOptions) -> dict[str, Any]:
    """Return the options by name, such that leaving one out equals giving its default."""
    return asdict(options) | {
        "neutral": options.neutral or RESTING_NEUTRAL,
        "eye_distance_mm": options.eye_distance_mm or DEFAULT_EYE_DISTANCE_MM,
    }


def analyze_task(
    task: AnalysisTask, config: AnalysisConfig, get_engine: Callable[[], Engine], on_progress: FrameProgress
) -> RunInfo:
    """Analyze one input into its results folder. It is safe to do so twice, as happens when a worker dies.

    `get_engine` is called only once the input has opened, so a bad path fails before anything is loaded.
    """
    options = task.options
    with open_input(task.path, options.fps, options.rotate) as source:
        job = AnalysisJob(get_engine(), source, config.face_selections, options)
        expected = source.frames_expected
        if expected and options.end:
            expected = min(expected, round(options.end * source.fps))
        return job.write(config.out / task.name, lambda frames: on_progress(frames, expected or None), config.pictures)


def analyze_in_worker(config: AnalysisConfig, task: AnalysisTask) -> RunInfo:
    """Analyze one input as a task of a pool, and keep the engine for the next."""

    def on_progress(frames: int, expected: int | None) -> None:
        report_progress(frames / expected if expected else 0.0)

    return analyze_task(task, config, lambda: _cached_engine(config), on_progress)


def _cached_engine(config: AnalysisConfig) -> Engine:
    """Return this thread's engine. A cluster's worker outlives a study, so it is remade if the options differ."""
    key = config.backend, config.model, config.settings, config.model_sha256
    if getattr(_engine_cache, "key", None) != key:
        _engine_cache.engine = config.make_engine()
        _engine_cache.key = key
    engine: Engine = _engine_cache.engine
    return engine
