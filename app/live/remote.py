"""Runs sessions in a process of their own, so that painting a window never holds up a frame.

The window sends commands, and is sent reports. If it stops reading them, only the reports are dropped. If it dies, the
session is ended in order.
"""

import gc
import multiprocessing
import signal
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.pipeline import Update
from fleeting.analysis.settings import Status
from fleeting.analysis.tracking.image_quality import QualityCheck, check_image_quality
from fleeting.app import messages
from fleeting.app.live.config import SessionConfig
from fleeting.app.live.controller import Health, SessionController
from fleeting.app.live.threads import SessionError
from fleeting.camera.chunk import to_8_bit
from fleeting.camera.interface import CameraSettings
from fleeting.storage.tables import Marker

MAX_UPDATES = 1000  # that wait for a window, which is about 25 s
ADVICE_EVERY_S = 0.5
FLICKER_FRAMES = 40


class SessionPhase(StrEnum):
    STARTING = "Starting"
    WATCHING = "Not recording"
    RECORDING = "Recording"
    STORING = "Storing"
    ENDED = "Ended"


@dataclass
class SessionReport:
    run: int  # counts the starts, so that a late report of an earlier one is known
    phase: SessionPhase
    updates: list[Update] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)  # what the operator must acknowledge
    markers: list[Marker] = field(default_factory=list)
    progress: str = ""
    setup: CameraSettings | None = None
    backend: str = ""
    folder: Path | None = None
    health: Health | None = None
    picture: tuple[int, NDArray[np.uint8]] | None = None  # the newest frame that was analysed, and its number
    advice: list[QualityCheck] | None = None


class _Host:
    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._news = threading.Event()
        self._closing = False
        self._state: tuple[int, SessionController | None, bool] = (
            0,
            None,
            True,
        )  # the run, its conductor, and if it is starting
        self._updates: deque[tuple[int, Update]] = deque(maxlen=MAX_UPDATES)
        self._notices: deque[str] = deque()
        self._markers: deque[Marker] = deque()
        self._progress = ""
        self._advised_at = 0.0

    def serve(self) -> None:
        reporter = threading.Thread(target=self._report, daemon=True)
        reporter.start()
        try:
            with suppress(EOFError, OSError):
                while command := self._pipe.recv():
                    try:
                        getattr(self, command[0])(*command[1:])
                    except (ValueError, OSError, SessionError) as error:
                        self._notices.append(str(error))
                    except Exception as error:
                        self._notices.append(f"Something went wrong in fleeting itself: {error!r}")
        finally:
            self._end()
            self._closing = True
            reporter.join(1)

    def start(self, run: int, plan: SessionConfig) -> None:
        self._end()
        self._state = (run, None, True)
        self._progress = "Opening the camera."
        controller = None

        def on_update(update: Update) -> None:
            self._updates.append((run, update))
            self._news.set()

        try:
            controller = SessionController(plan, self._say, self._notices.append, on_update, self._markers.append)
        finally:
            self._state = (run, controller, False)
            self._progress = ""

    def stop(self) -> None:
        if controller := self._state[1]:
            controller.stop()

    def mark(self, text: str, host_s: float) -> None:
        if controller := self._state[1]:
            controller.mark(text, "dashboard", host_s)

    def follow(self, x: float, y: float) -> None:
        if controller := self._state[1]:
            controller.follow(x, y)

    def _say(self, text: str) -> None:
        self._progress = text

    def _end(self) -> None:
        if controller := self._state[1]:
            controller.stop()
            controller.finished.wait()
            self._state = self._state[0], None, True  # and its ring is freed before another is made
            gc.collect()

    def _report(self) -> None:
        with suppress(OSError):
            while not self._closing:
                self._news.wait(0.1)
                self._news.clear()
                self._pipe.send(self._gather())

    def _gather(self) -> SessionReport:
        run, controller, starting = self._state
        report = SessionReport(run, SessionPhase.STARTING if starting else SessionPhase.ENDED, progress=self._progress)
        if controller:
            running = SessionPhase.RECORDING if controller.archive else SessionPhase.WATCHING
            ending = SessionPhase.ENDED if controller.finished.is_set() else SessionPhase.STORING
            report.phase = running if controller.capturing else ending
            report.health = controller.health()
            report.setup = controller.setup
            report.backend = controller.engine.backend.name
            report.folder = controller.archive.folder if controller.archive else None
            report.updates = [update for of, update in _drained(self._updates) if of == run]
            report.markers = _drained(self._markers)
            if rows := [rows for update in report.updates for rows in update.rows]:
                self._show(report, controller, rows[-1][-1])
            if report.phase is SessionPhase.ENDED and controller.run:
                report.progress = messages.no_face(controller.run) or messages.findings(controller.run)
        report.notices = _drained(self._notices)
        return report

    def _show(self, report: SessionReport, controller: SessionController, row: Any) -> None:
        frame = int(row["frame"])
        depth = controller.setup.bit_depth
        if (picture := controller.picture(frame)) is None:
            return
        report.picture = frame, to_8_bit(picture, depth)
        if report.phase is SessionPhase.WATCHING and time.perf_counter() > self._advised_at + ADVICE_EVERY_S:
            recent = range(max(0, frame - FLICKER_FRAMES), frame + 1)
            levels = np.array([controller.ring.slot(n)[::8, ::8].mean() for n in recent])
            report.advice = check_image_quality(picture, depth, Status(int(row["status"])), row["head"], levels)
            self._advised_at = time.perf_counter()


def _drained(queue: deque[Any]) -> list[Any]:
    return [queue.popleft() for _ in range(len(queue))]


def _serve(pipe: Connection) -> None:
    # These reach the window too, which ends the session in order.
    for name in "SIGINT", "SIGTERM", "SIGHUP", "SIGTSTP", "SIGBREAK":
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    gc.freeze()
    _Host(pipe).serve()


class RemoteSession:
    """The window's end. No call waits for the session."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=[theirs], name="fleeting session")
        self._process.start()
        theirs.close()
        self.run = 0
        self._closing = False
        self._reports: deque[SessionReport] = deque()
        self._reader = threading.Thread(target=self._read, name="reports", daemon=True)
        self._reader.start()

    @property
    def gone(self) -> bool:
        return not self._reader.is_alive() and not self._reports

    def start(self, plan: SessionConfig) -> None:
        self.run += 1
        self._send("start", self.run, plan)

    def stop(self) -> None:
        self._send("stop")

    def mark(self, text: str) -> None:
        self._send("mark", text, time.perf_counter())

    def follow(self, x: float, y: float) -> None:
        self._send("follow", x, y)

    def reports(self) -> list[SessionReport]:
        return _drained(self._reports)

    def close(self) -> None:
        """The process ends once all is stored."""
        self._closing = True
        self._send()

    def wait(self) -> None:
        self._reader.join()
        self._process.join()

    def _send(self, *command: Any) -> None:
        with suppress(OSError):  # its death is reported by the reader
            self._pipe.send(command)

    def _read(self) -> None:
        with suppress(EOFError, OSError), self._pipe:
            while True:
                report = self._pipe.recv()
                if len(self._reports) > MAX_UPDATES // 10:  # nobody is looking
                    report.updates = []
                    report.picture = None
                self._reports.append(report)
        if not self._closing:
            words = "The session's process died. What it had stored opens as it is. Apply or Record starts another."
            self._reports.append(SessionReport(self.run, SessionPhase.ENDED, notices=[words]))
