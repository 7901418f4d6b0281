"""The dashboard's queue of analyses. They run in another process, so the window stays quick and can cancel them."""

import hashlib
import sys
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from fleeting.analysis.spotter import MODEL_SETTINGS
from fleeting.app import messages
from fleeting.app.engine import Engine
from fleeting.app.job import AnalysisJob
from fleeting.app.workers import Task, WorkerCrashError, WorkerPool, report_progress
from fleeting.camera.chunk import FaceSelection
from fleeting.camera.files.inputs import input_name, open_input
from fleeting.camera.files.options import InputOptions
from fleeting.camera.files.recording import is_recording
from fleeting.errors import FleetingError
from fleeting.storage.files import numbered_paths
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.run_info import EVENTS, RunInfo, check_run, read_unchecked_run


class Stage(StrEnum):
    """How far a queued analysis has got, in the words that the window shows."""

    WAITING = "Waiting"
    RUNNING = "Analysing"
    DONE = "Ready"
    FAILED = "Failed"
    CANCELLED = "Cancelled"


@dataclass(eq=False)
class QueuedAnalysis:
    """One analysis in the queue: what to do, and how far it has got."""

    video: Path | None  # None makes the demo, in a new folder under `folder`
    folder: Path
    options: InputOptions = field(default_factory=InputOptions)
    settings: dict[str, Any] = field(default_factory=dict)
    face_selections: list[FaceSelection] | None = None
    model: Path | None = None
    pictures: bool = True
    stage: Stage = Stage.WAITING
    progress: float = 0.0  # the fraction that is done
    message: str = ""  # a message to show beside it


class _Finished(NamedTuple):
    """What the worker returns."""

    folder: Path
    message: str  # warnings about the input, if there are any


class _Running(NamedTuple):
    """The analysis that is under way, and the pool's task for it."""

    analysis: QueuedAnalysis
    call: Task[QueuedAnalysis, _Finished]


class AnalysisQueue:
    """Runs analyses one at a time in a worker process. Call `poll` regularly, to start them and to update them."""

    def __init__(self) -> None:
        self.tasks: list[QueuedAnalysis] = []
        self.model: Path | None = None  # in place of the default, and of the one that earlier results were made with
        self._pool = WorkerPool(1, tries=1)
        self._running: _Running | None = None

    @property
    def unfinished(self) -> list[QueuedAnalysis]:
        """The analyses that are waiting or running."""
        return [task for task in self.tasks if task.stage in (Stage.WAITING, Stage.RUNNING)]

    def find_or_add(self, video: Path, out: Path, fps: float | None = None) -> QueuedAnalysis:
        """Return the analysis of a video, and queue it unless it is queued already or has results under `out`.

        A folder that holds the results of another video, rate or model is skipped for the next numbered one.
        """
        video = video.resolve()
        for folder in numbered_paths(out, input_name(video)):
            queued = next((task for task in self.unfinished if task.folder == folder), None)
            if queued:
                if queued.video == video:
                    return queued
            elif not (folder / EVENTS).exists() and not is_recording(folder):
                return self.add(QueuedAnalysis(video, folder, InputOptions(fps), model=self.model))
            elif _holds_results_of(folder, video, fps, self.model):
                return self.add(QueuedAnalysis(video, folder, stage=Stage.DONE, progress=1))
        raise AssertionError("numbered_paths never ends")

    def plan_repeat(
        self, results: ResultsFolder, out: Path, settings: dict[str, Any], face_selections: list[FaceSelection] | None
    ) -> QueuedAnalysis:
        """Return an analysis that repeats an earlier one with other settings or another face. It is not yet queued.

        It replaces the earlier results, unless they are a live session's, another person's or another model's. Then it
        goes to a new folder under `out`.
        """
        run = results.run
        video = results.video
        if video is None:
            raise FleetingError("Analysing again needs the video. Use Locate video.")
        is_other_model = self.model is not None and not _was_made_with(run, self.model)

        folder = results.folder
        if face_selections or is_other_model or is_recording(folder):
            taken = {task.folder for task in self.unfinished}
            folder = next(
                path for path in numbered_paths(out, input_name(video)) if not path.exists() and path not in taken
            )

        earlier_settings = asdict(run.settings)
        if is_other_model:
            # The settings that one model fixed, such as its smoothing, were not the user's choice.
            earlier_settings = {name: value for name, value in earlier_settings.items() if name not in MODEL_SETTINGS}
        earlier_model = Path(run.model_file) if run.model_file else None
        return QueuedAnalysis(
            video,
            folder,
            options=replace(run.options, face="largest") if face_selections else run.options,
            settings=earlier_settings | settings,
            face_selections=face_selections or run.face_selections,
            model=self.model or earlier_model,
            pictures=run.pictures,
        )

    def add(self, task: QueuedAnalysis) -> QueuedAnalysis:
        """Queue an analysis, in place of any finished one with the same folder, and return it."""
        unfinished = self.unfinished
        self.tasks = [old for old in self.tasks if old.folder != task.folder or old in unfinished]
        self.tasks.append(task)
        return task

    def cancel(self, task: QueuedAnalysis) -> None:
        """Stop an analysis that is waiting or running."""
        if self._running and self._running.analysis is task:
            self._pool.cancel(self._running.call)
            self._running = None
        if task in self.unfinished:
            task.stage = Stage.CANCELLED
            task.message = ""

    def pause(self, paused: bool) -> None:
        """Pause or resume the work. A live session needs the cores."""
        self._pool.paused = paused

    def poll(self) -> None:
        """Update the running analysis, or start the next. With nothing to start, end the worker to free its memory."""
        if self._running:
            self._pool.poll()
            _update(self._running.analysis, self._running.call)
            if self._running.call.done:
                self._running = None
        elif self.unfinished and not self._pool.paused:
            self._start(self.unfinished[0])
        else:
            self._pool.close()

    def close(self) -> None:
        """Cancel every analysis, and end the worker."""
        for task in self.unfinished:
            self.cancel(task)
        self._pool.close()

    def _start(self, task: QueuedAnalysis) -> None:
        task.stage = Stage.RUNNING
        task.message = "A first run compiles its kernels."
        self._running = _Running(task, self._pool.submit(_analyze, task))
        self._pool.poll()


def _analyze(task: QueuedAnalysis) -> _Finished:
    """Run an analysis, in the worker."""
    engine = Engine(model=task.model, settings=task.settings)
    folder = task.folder
    video = task.video
    if video is None:
        from fleeting.app import demo  # slow to import

        folder = demo.new_folder(task.folder)
        video = demo.render_demo_video(engine, folder, lambda frames: report_progress(frames / demo.FRAMES))

    with open_input(video, task.options.fps, task.options.rotate) as source:
        expected = source.frames_expected
        job = AnalysisJob(engine, source, task.face_selections, task.options)
        run = job.write(folder, lambda frames: report_progress(frames / expected if expected else 0), task.pictures)
    notes = [messages.explain_no_face(run), *messages.list_warnings(run)]
    return _Finished(folder, " ".join(note for note in notes if note))


def _update(task: QueuedAnalysis, call: Task[QueuedAnalysis, _Finished]) -> None:
    """Copy the progress or the outcome of the worker's call to its analysis."""
    if call.error is not None:
        task.stage = Stage.FAILED
        task.message = _explain(call.error)
    elif call.done:
        task.stage = Stage.DONE
        task.progress = 1
        task.folder = call.result().folder
        task.message = call.result().message
    elif call.has_reported:
        task.progress = call.progress
        task.message = ""


def _explain(error: Exception) -> str:
    """Return the message for a failed analysis. A bug is also reported as uncaught, which shows its traceback."""
    if isinstance(error, WorkerCrashError):
        return "The analysis crashed. Memory may have run out."
    if isinstance(error, FleetingError | OSError):
        return str(error) or repr(error)
    sys.excepthook(type(error), error, error.__traceback__)
    return f"Something went wrong in fleeting itself: {error!r}"


def _was_made_with(run: RunInfo, model: Path) -> bool:
    return run.model_sha256 == hashlib.sha256(model.read_bytes()).hexdigest()


def _holds_results_of(folder: Path, video: Path, fps: float | None, model: Path | None) -> bool:
    """Return whether `folder` has complete results of `video`, at `fps` and with `model` where those are given."""
    try:
        run = check_run(read_unchecked_run(folder), folder)
        is_same_model = model is None or _was_made_with(run, model)
    except (FleetingError, OSError):
        return False
    return run.complete and is_same_model and fps in (None, run.fps) and run.is_input(video)
