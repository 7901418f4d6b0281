"""Analyses that wait their turn. They run in another process, so the window stays quick and can cancel them."""

import hashlib
import multiprocessing
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from fleeting.analysis.spotter import MODEL_SETTINGS
from fleeting.app import messages
from fleeting.app.engine import Engine
from fleeting.app.job import AnalysisJob
from fleeting.camera.chunk import FaceSelection
from fleeting.camera.files.inputs import open_input, stem
from fleeting.camera.files.options import InputOptions
from fleeting.camera.files.recording import is_recording
from fleeting.errors import FleetingError
from fleeting.storage.files import numbered_paths
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.run_info import EVENTS, RunInfo, check_run, read_unchecked_run


class Stage(StrEnum):
    WAITING = "Waiting"
    RUNNING = "Analysing"
    DONE = "Ready"
    FAILED = "Failed"
    CANCELLED = "Cancelled"


@dataclass(eq=False)
class QueuedAnalysis:
    video: Path | None  # None makes the demo, in a new folder under `folder`
    folder: Path
    take: InputOptions = field(default_factory=InputOptions)
    settings: dict[str, Any] = field(default_factory=dict)
    choices: list[FaceSelection] | None = None
    model: Path | None = None
    pictures: bool = True
    stage: Stage = Stage.WAITING
    share: float = 0.0
    words: str = ""


def _work(pipe: Connection, paused: Any) -> None:
    """Takes tasks until it is killed, or the window is gone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def show(share: float) -> None:
        pipe.send({"share": share, "words": ""})
        while paused.value and not pipe.poll(0.2):  # nothing comes during a task but the end of the pipe
            pass

    with suppress(EOFError, OSError):
        while task := pipe.recv():
            try:
                pipe.send(_analyse(task, show))
            except Exception as error:
                pipe.send({"stage": Stage.FAILED, "words": str(error) or repr(error)})


def _analyse(task: QueuedAnalysis, show: Callable[[float], None]) -> dict[str, Any]:
    from fleeting.app import demo  # which only the worker should wait for

    engine = Engine(model=task.model, settings=task.settings)
    folder = task.folder if task.video else demo.new_folder(task.folder)
    video = task.video or demo.render_demo_video(engine, folder, lambda frames: show(frames / demo.FRAMES))
    with open_input(video, task.take.fps, task.take.rotate) as source:
        total = source.frames_expected
        job = AnalysisJob(engine, source, task.choices, task.take)
        run = job.write(folder, lambda frames: show(frames / total if total else 0), task.pictures)
    words = " ".join(filter(None, [messages.no_face(run), *messages.warnings(run)]))
    return {"stage": Stage.DONE, "folder": folder, "share": 1, "words": words}


class AnalysisQueue:
    def __init__(self) -> None:
        self.tasks: list[QueuedAnalysis] = []
        self.model: Path | None = None  # in place of the default, and of the one that earlier results were made with
        self._context = multiprocessing.get_context("spawn")
        self._paused = self._context.RawValue("b")  # with no lock, which a killed worker might hold
        self._worker: tuple[Any, Any] | None = None  # its process and its pipe

    @property
    def unfinished(self) -> list[QueuedAnalysis]:
        return [task for task in self.tasks if task.stage in (Stage.WAITING, Stage.RUNNING)]

    def task_for(self, video: Path, out: Path, fps: float | None = None) -> QueuedAnalysis:
        """Queues a video, unless it is queued or has results. Another video's, or another model's, are passed over."""
        video = video.resolve()
        for folder in numbered_paths(out, stem(video)):
            if queued := next((task for task in self.unfinished if task.folder == folder), None):
                if queued.video == video:
                    return queued
            elif not (folder / EVENTS).exists() and not is_recording(folder):
                return self.add(QueuedAnalysis(video, folder, InputOptions(fps), model=self.model))
            elif _holds(folder, video, fps, self.model):
                return self.add(QueuedAnalysis(video, folder, stage=Stage.DONE, share=1))
        raise AssertionError

    def again(
        self, opened: ResultsFolder, out: Path, settings: dict[str, Any], choices: list[FaceSelection] | None
    ) -> QueuedAnalysis:
        """The same analysis with these changes. A session's, another person's and another model's results are kept."""
        run = opened.run
        folder = opened.folder
        if opened.video is None:
            raise FleetingError("Analysing again needs the video. Use Locate video.")
        other_model = self.model is not None and not _made_by(run, self.model)
        if choices or other_model or is_recording(folder):
            taken = {task.folder for task in self.unfinished}
            folder = next(
                path for path in numbered_paths(out, stem(opened.video)) if not path.exists() and path not in taken
            )
        take = replace(opened.run.options, face="largest") if choices else opened.run.options
        # What one model bound, such as its smoothing, is not the user's choice for another.
        before = {
            name: value for name, value in asdict(run.settings).items() if not (other_model and name in MODEL_SETTINGS)
        }
        return QueuedAnalysis(
            opened.video,
            folder,
            take,
            before | settings,
            choices or run.face_selections,
            self.model or (Path(run.model_file) if run.model_file else None),
            run.pictures,
        )

    def add(self, task: QueuedAnalysis) -> QueuedAnalysis:
        self.tasks = [old for old in self.tasks if old.folder != task.folder or old in self.unfinished] + [task]
        return task

    def cancel(self, task: QueuedAnalysis) -> None:
        if task.stage is Stage.RUNNING:
            self._end()
        if task in self.unfinished:
            task.stage = Stage.CANCELLED
            task.words = ""

    def pause(self, paused: bool) -> None:
        """A live session needs the cores."""
        self._paused.value = paused

    def poll(self) -> None:
        task = next((task for task in self.tasks if task.stage is Stage.RUNNING), None)
        if task and self._worker:
            try:
                while task.stage is Stage.RUNNING and self._worker[1].poll():
                    vars(task).update(self._worker[1].recv())
            except (EOFError, OSError):
                task.stage = Stage.FAILED
                task.words = "The analysis crashed. Memory may have run out."
                self._end()
        elif self.unfinished and not self._paused.value:
            if self._worker is None:
                ours, theirs = self._context.Pipe()
                self._worker = self._context.Process(target=_work, args=(theirs, self._paused), daemon=True), ours
                self._worker[0].start()
                theirs.close()
            task = self.unfinished[0]
            task.stage = Stage.RUNNING
            task.words = "A first run compiles its kernels."
            self._worker[1].send(task)
        else:
            self._end()

    def close(self) -> None:
        for task in self.unfinished:
            self.cancel(task)
        self._end()

    def _end(self) -> None:
        if self._worker:
            (process, pipe) = self._worker
            self._worker = None
            process.kill()
            process.join()
            pipe.close()


def _made_by(run: RunInfo, model: Path) -> bool:
    return run.model_sha256 == hashlib.sha256(model.read_bytes()).hexdigest()


def _holds(folder: Path, video: Path, fps: float | None, model: Path | None) -> bool:
    try:
        run = check_run(read_unchecked_run(folder), folder)
        same_model = model is None or _made_by(run, model)
    except (FleetingError, OSError):
        return False
    return run.complete and same_model and fps in (None, run.fps) and run.is_input(video)
