"""Runs live sessions in a process of their own, so that painting a window never holds up a frame.

The window holds a `RemoteSession`, which sends commands down a pipe to a `_SessionHost` and gets `SessionReport`s back.
If the window stops reading, only reports are dropped. If it dies, the session is ended in order.
"""

import gc
import logging
import multiprocessing
import signal
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.pipeline import Update
from fleeting.analysis.settings import Status
from fleeting.analysis.tracking.image_quality import QualityCheck, check_image_quality
from fleeting.app import messages
from fleeting.app.live.config import SessionConfig
from fleeting.app.live.controller import Health, SessionController
from fleeting.app.live.threads import SessionError, log_traceback
from fleeting.app.workers import Reply
from fleeting.camera.chunk import to_8_bit
from fleeting.camera.interface import CameraSettings
from fleeting.errors import FleetingError
from fleeting.storage.tables import Marker

MAX_UNSENT_UPDATES = 1000  # about 25 s of them
MAX_UNREAD_REPORTS = 100  # beyond this, a new report is kept without its updates and its frame
MAX_REPORT_INTERVAL_S = 0.1
QUALITY_CHECK_EVERY_S = 0.5
FLICKER_FRAMES = 40  # flicker is judged from the brightness of this many frames,
FLICKER_STRIDE = 8  # which is sampled at every nth pixel of every nth row
# These reach the window too, which then ends the session in order.
IGNORED_SIGNALS = "SIGINT", "SIGTERM", "SIGHUP", "SIGTSTP", "SIGBREAK"

Item = TypeVar("Item")


class SessionPhase(StrEnum):
    """What a session is doing, in the words that the window shows."""

    STARTING = "Starting"
    WATCHING = "Not recording"
    RECORDING = "Recording"
    STORING = "Storing"
    ENDED = "Ended"


@dataclass
class SessionReport:
    """A session's state, and what has happened since the previous report."""

    run: int  # counts the starts, so that a late report of an earlier session can be recognized
    phase: SessionPhase
    updates: list[Update] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)  # messages that the operator must acknowledge
    bugs: list[Reply] = field(default_factory=list)  # unexpected errors, each with its traceback
    markers: list[Marker] = field(default_factory=list)
    progress: str = ""  # the present step of the start, or at the end a summary
    camera_settings: CameraSettings | None = None
    backend: str = ""
    folder: Path | None = None
    health: Health | None = None
    frame: tuple[int, NDArray[np.uint8]] | None = None  # the number and the pixels of the last analyzed frame
    quality_checks: list[QualityCheck] | None = None  # on the image's quality; given only while nothing is stored


class RemoteSession:
    """The window's handle on the session's process, which can run one session after another.

    Only `wait` blocks. A start has no time limit, since a first GPU self-test can take minutes: reports keep coming,
    and their `progress` names the step.
    """

    def __init__(self) -> None:
        self.run = 0  # the number of the latest session
        self._is_closing = False
        self._reports: deque[SessionReport] = deque()
        context = multiprocessing.get_context("spawn")
        self._pipe, host_pipe = context.Pipe()
        self._process = context.Process(target=_run_host, args=[host_pipe], name="fleeting session")
        self._process.start()
        host_pipe.close()
        self._reader = threading.Thread(target=self._read_reports, name="reports", daemon=True)
        self._reader.start()

    @property
    def is_gone(self) -> bool:
        """Whether the process has ended, and all of its reports have been taken."""
        return not self._reader.is_alive() and not self._reports

    def start(self, config: SessionConfig) -> None:
        """Start a session, after ending any that is running."""
        self.run += 1
        self._send("start", self.run, config)

    def stop(self) -> None:
        """End the capture."""
        self._send("stop")

    def mark(self, text: str) -> None:
        """Store a marker at the present moment."""
        self._send("mark", text, time.perf_counter())

    def follow(self, x: float, y: float) -> None:
        """Follow the face at this pixel of the upright image."""
        self._send("follow", x, y)

    def take_reports(self) -> list[SessionReport]:
        """Remove and return the reports that have arrived."""
        return _drain(self._reports)

    def close(self) -> None:
        """Tell the process to exit once everything is stored."""
        self._is_closing = True
        self._send()

    def wait(self) -> None:
        """Wait until the process has exited."""
        self._reader.join()
        self._process.join()

    def _send(self, *command: Any) -> None:
        """Send the name of a method of `_SessionHost`, and its arguments. An empty command ends the host."""
        with suppress(OSError):  # the process has died, which the reader reports
            self._pipe.send(command)

    def _read_reports(self) -> None:
        with suppress(EOFError, OSError), self._pipe:
            while True:
                report = self._pipe.recv()
                if len(self._reports) > MAX_UNREAD_REPORTS:
                    report.updates = []
                    report.frame = None
                self._reports.append(report)
        if not self._is_closing:
            notice = "The session's process died. What it had stored opens as it is. Apply or Record starts another."
            self._reports.append(SessionReport(self.run, SessionPhase.ENDED, notices=[notice]))


def _run_host(pipe: Connection) -> None:
    """Serve a window until it closes. This is the main function of the session's process."""
    for name in IGNORED_SIGNALS:
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    gc.freeze()  # or a full collection would stop every thread for tens of milliseconds
    host = _SessionHost(pipe)
    logger = logging.getLogger("fleeting")
    logger.setLevel(logging.INFO)
    logger.addHandler(_WindowLogHandler(host.set_progress, host.notify, host.report_bug))
    host.serve()


class _WindowLogHandler(logging.Handler):
    """Shows log messages in the window: information as progress, warnings as notices, and exceptions as bugs.

    An exception's traceback is also written to standard error at once, since the window may be gone.
    """

    def __init__(
        self,
        set_progress: Callable[[str], None],
        notify: Callable[[str], None],
        report_bug: Callable[[Exception], None],
    ) -> None:
        super().__init__()
        self._set_progress = set_progress
        self._notify = notify
        self._report_bug = report_bug
        self._stderr = logging.StreamHandler()

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and isinstance(record.exc_info[1], Exception):
            self._stderr.emit(record)
            self._report_bug(record.exc_info[1])
        elif record.levelno >= logging.WARNING:
            self._notify(record.getMessage())
        else:
            self._set_progress(record.getMessage())


class _HostState(NamedTuple):
    """The host's current session. It is replaced as a whole, so that the reporting thread never sees half a change."""

    run: int
    controller: SessionController | None
    is_starting: bool


class _SessionHost:
    """Carries out the window's commands in the main thread, and sends it reports from another."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._state = _HostState(run=0, controller=None, is_starting=True)
        self._has_update = threading.Event()
        self._is_closing = False
        self._updates: deque[tuple[int, Update]] = deque(maxlen=MAX_UNSENT_UPDATES)  # each with the number of its run
        self._notices: deque[str] = deque()
        self._bugs: deque[Reply] = deque()
        self._markers: deque[Marker] = deque()
        self._progress = ""
        self._quality_checked_s = 0.0

    def serve(self) -> None:
        """Carry out commands until the window closes or dies, and then end the session."""
        reporter = threading.Thread(target=self._send_reports, daemon=True)
        reporter.start()
        try:
            with suppress(EOFError, OSError):
                while command := self._pipe.recv():
                    self._execute(*command)
        finally:
            self._end_session()
            self._is_closing = True
            reporter.join(1)

    def start(self, run: int, config: SessionConfig) -> None:
        """Start session number `run`, after ending any that is running."""
        self._end_session()
        self._state = _HostState(run, controller=None, is_starting=True)
        self._progress = "Opening the camera."

        def on_update(update: Update) -> None:
            self._updates.append((run, update))
            self._has_update.set()

        controller = None
        try:
            controller = SessionController(config, self.notify, on_update=on_update, on_marker=self._markers.append)
        finally:
            self._state = _HostState(run, controller, is_starting=False)
            self._progress = ""

    def stop(self) -> None:
        if self._state.controller:
            self._state.controller.stop()

    def mark(self, text: str, host_s: float) -> None:
        if self._state.controller:
            self._state.controller.mark(text, "dashboard", host_s)

    def follow(self, x: float, y: float) -> None:
        if self._state.controller:
            self._state.controller.follow(x, y)

    def set_progress(self, message: str) -> None:
        self._progress = message

    def notify(self, message: str) -> None:
        self._notices.append(message)

    def report_bug(self, error: Exception) -> None:
        self._bugs.append(Reply.from_error(error))

    def _execute(self, method: str, *arguments: Any) -> None:
        """Carry out one command. No error may escape, since that would end a session that is recording."""
        try:
            getattr(self, method)(*arguments)
        except (FleetingError, OSError, SessionError) as error:
            self.notify(str(error))
        except Exception as error:
            log_traceback(error)

    def _end_session(self) -> None:
        """End any session, wait until it is stored, and free its ring buffer before another is made."""
        run, controller, _ = self._state
        if controller is None:
            return
        controller.stop()
        controller.finished.wait()
        self._state = _HostState(run, controller=None, is_starting=True)
        del controller
        gc.collect()

    def _send_reports(self) -> None:
        with suppress(OSError):
            while not self._is_closing:
                self._has_update.wait(MAX_REPORT_INTERVAL_S)
                self._has_update.clear()
                self._pipe.send(self._make_report())

    def _make_report(self) -> SessionReport:
        state = self._state
        report = SessionReport(state.run, _phase_of(state), progress=self._progress)
        if state.controller:
            self._describe_session(report, state.controller)
        report.notices = _drain(self._notices)
        report.bugs = _drain(self._bugs)
        return report

    def _describe_session(self, report: SessionReport, controller: SessionController) -> None:
        """Add a started session's state and its new results to a report."""
        report.health = controller.health()
        report.camera_settings = controller.camera_settings
        report.backend = controller.backend_name
        report.folder = controller.writer.folder if controller.writer else None
        report.updates = [update for run, update in _drain(self._updates) if run == report.run]
        report.markers = _drain(self._markers)
        row_arrays = [rows for update in report.updates for rows in update.rows]
        if row_arrays:
            self._add_frame(report, controller, row_arrays[-1][-1])
        if report.phase is SessionPhase.ENDED and controller.run:
            no_face = messages.explain_no_face(controller.run)
            report.progress = messages.describe_findings(controller.run) if no_face is None else no_face

    def _add_frame(self, report: SessionReport, controller: SessionController, row: Any) -> None:
        """Add the frame of a row of results to a report, and from time to time a check of its quality."""
        frame = int(row["frame"])
        bit_depth = controller.camera_settings.bit_depth
        pixels = controller.read_frame(frame)
        if pixels is None:
            return
        report.frame = frame, to_8_bit(pixels, bit_depth)

        is_check_due = time.perf_counter() > self._quality_checked_s + QUALITY_CHECK_EVERY_S
        if report.phase is SessionPhase.WATCHING and is_check_due:
            recent = range(max(0, frame - FLICKER_FRAMES), frame + 1)
            levels = np.array([controller.ring.slot(n)[::FLICKER_STRIDE, ::FLICKER_STRIDE].mean() for n in recent])
            report.quality_checks = check_image_quality(
                pixels, bit_depth, Status(int(row["status"])), row["head"], levels
            )
            self._quality_checked_s = time.perf_counter()


def _phase_of(state: _HostState) -> SessionPhase:
    controller = state.controller
    if controller is None:
        return SessionPhase.STARTING if state.is_starting else SessionPhase.ENDED
    if controller.is_capturing:
        return SessionPhase.RECORDING if controller.writer else SessionPhase.WATCHING
    return SessionPhase.ENDED if controller.finished.is_set() else SessionPhase.STORING


def _drain(queue: deque[Item]) -> list[Item]:
    """Remove and return the items of a queue, to which another thread may be appending."""
    return [queue.popleft() for _ in range(len(queue))]
