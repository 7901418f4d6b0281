"""Wires a session's threads together, watches over them, and ends them in order.

    camera -> ring -+-> recorder -> video, times, losses
                    +-> analysis -> events at once; rows by a queue -> results

Only the recorder and the results' own thread write frames to the disk, so a slow disk holds up nothing else.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.events import Event
from fleeting.analysis.pipeline import Update
from fleeting.analysis.settings import Status
from fleeting.app import messages
from fleeting.app.engine import Engine
from fleeting.app.live import config
from fleeting.app.live.config import SessionConfig, reopener, try_camera
from fleeting.app.live.markers import Lsl, MarkerPort, MarkerRecorder
from fleeting.app.live.processor import LiveProcessor, warm_up
from fleeting.app.live.threads import ThreadSupervisor
from fleeting.app.live.writer import SessionWriter
from fleeting.app.report.results import write_report
from fleeting.camera.acquisition import Acquisition
from fleeting.camera.chunk import FaceSelection
from fleeting.camera.drivers.connect import open_camera
from fleeting.camera.files.recording import FRAME_RECORD, chunk_from_camera
from fleeting.camera.ring_buffer import RingBuffer, slots_for
from fleeting.camera.timestamps import DISK
from fleeting.storage.files import StorageError
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.run_info import RunInfo
from fleeting.storage.tables import Marker

BEAT_S = 0.05
SYNC_S = 2.0
LOW_DISK_S = 300.0
STUCK_S = 15.0  # that the end of a session waits for its analysis


@dataclass(frozen=True)
class Health:
    time_s: float
    frames: int
    fps: float  # of late
    lost: dict[str, int]  # by cause
    skipped: int  # by the analysis; they are recorded
    latency_ms: float
    ring_fill: float
    disk_minutes: float
    face: str  # the newest frame's status
    camera_away: bool


class SessionController:
    """`say` hears of progress, and `tell` of anything that the operator must know. Neither may block."""

    def __init__(
        self,
        plan: SessionConfig,
        say: Callable[[str], None],
        tell: Callable[[str], None],
        on_update: Callable[[Update], None] = lambda _: None,
        on_marker: Callable[[Marker], None] = lambda _: None,
    ) -> None:
        self._on_marker = on_marker
        self.plan = plan
        self._tell = tell
        self._on_update = on_update
        self.crew = ThreadSupervisor(tell)
        self._events: SimpleQueue[Event] = SimpleQueue()
        self.finished = threading.Event()
        self.run: RunInfo | None = None  # set once the results are stored
        self._updates: deque[Update] = deque()
        self._face = Status.NO_FACE
        self._room_s = math.inf
        marking = MarkerRecorder()
        self._marking = marking
        self.mark = marking.mark
        with ExitStack() as links, ExitStack() as unstarted:
            if plan.out:
                config.check_writable(plan.out)
            self._port = (
                None if plan.marker_port is None else MarkerPort(plan.marker_port, lambda text: self.mark(text, "port"))
            )
            links.enter_context(self._port or ExitStack())
            self._lsl = links.enter_context(closing(Lsl(self.mark, tell))) if plan.lsl else None
            camera = unstarted.enter_context(closing(open_camera(plan.camera)))
            self.camera = camera.listed
            (self.setup, picture_bytes) = try_camera(plan, camera)
            setup = self.setup
            self.engine = Engine(plan.backend, plan.model, plan.settings, say)
            say("Preparing the kernels. A first run compiles them, which takes about half a minute.")
            warm_up(self.engine, setup)
            slots = slots_for(setup.fps, setup.frame_bytes)
            self.ring = RingBuffer(self.engine.backend.host_array((slots, *setup.shape), setup.dtype))
            self._processor = LiveProcessor(
                self.engine, self.ring, setup, plan.request.rotate, self._deliver, self._keep_choice
            )
            self._processor.faces.extend(filter(None, [plan.face]))
            reopen = reopener(self.camera.address, plan.request, setup)
            self._grabber = Acquisition(
                self.ring, setup, reopen, plan.seconds, tell, partial(self.crew.spawn, end=self.stop)
            )
            self.archive = plan.out and SessionWriter(
                plan.out, plan, self.engine, self.camera, setup, picture_bytes, tell
            )
            self._start()
            self._told, self._room_s = self.health(), self._seconds_left()
            self._grabber.start(camera)
            self.crew.spawn("session", partial(self._supervise, links.pop_all()), self.stop, self.finished.set)
            unstarted.pop_all()

    @property
    def capturing(self) -> bool:
        return not self._grabber.ended.is_set()

    def each_event(self) -> Iterator[Event | None]:
        """In every state, until all is stored. None comes between them a few times a second."""
        while not (self.finished.is_set() and self._events.empty()):
            try:
                yield self._events.get(timeout=2 * BEAT_S)
            except Empty:
                yield None

    def stop(self) -> None:
        """Returns at once. `finished` is set when all is stored."""
        self._grabber.stop()

    def health(self) -> Health:
        frame_clock = self._grabber.frame_clock
        (then, before) = self._counts[0]
        (now, frames) = self._counts[-1]
        lost = frame_clock.lost | {DISK: self.archive.recorder.unwritten if self.archive else 0}
        return Health(
            frame_clock.time_s,
            self.ring.published,
            (frames - before) / max(now - then, BEAT_S),
            lost,
            self._processor.skipped,
            self._processor.latencies.latest_ms,
            self.ring.fill,
            self._room_s / 60,
            self._face.label,
            self._grabber.away,
        )

    def follow(self, x: float, y: float) -> None:
        self._processor.faces.append((x, y))

    def picture(self, frame: int) -> NDArray[Any] | None:
        """Upright and grey, if the ring still has it."""
        pixels = np.empty_like(self.ring.slots[:1])
        if not self.ring.copy(frame, pixels):
            return None
        upright: NDArray[Any] = chunk_from_camera(
            self.setup, self.plan.request.rotate, pixels, np.zeros(1, FRAME_RECORD)
        ).upright()[0]
        return upright

    def _keep_choice(self, choice: FaceSelection) -> None:
        if self.archive:
            self.archive.recorder.choices.add(choice)

    def _keep_marker(self, marker: Marker) -> None:
        if self.archive:
            self.archive.markers.add(marker)
        self._on_marker(marker)

    def _start(self) -> None:
        spawn = self.crew.spawn
        archive = self.archive
        ended = self._grabber.ended
        self._counts = deque([(time.perf_counter(), 0)], maxlen=round(2 / BEAT_S))
        self._recording = spawn(
            "recording", partial(archive.recorder.run if archive else RingBuffer.drain, self.ring), self.stop
        )
        self._analysis = spawn("analysis", self._processor.run)
        self._analysed = threading.Event()
        self._results_whole = False
        self._helpers = [spawn("writing of results", self._keep_results)]
        frame_clock = self._grabber.frame_clock
        stored = partial(self._analysed.wait, BEAT_S)
        self._helpers.append(
            spawn(
                "storing of markers", partial(self._marking.run, self._keep_marker, lambda: frame_clock.lag_s, stored)
            )
        )
        if archive:
            self._helpers.append(spawn("flushing to disk", partial(self._keep_synced, archive)))
        if self._lsl:
            self._helpers.append(spawn("LSL", partial(self._lsl.listen, ended, spawn)))
        if self._port:
            self._port.server_activate()
            spawn("marker port", partial(self._port.serve_forever, BEAT_S))

    def _deliver(self, update: Update) -> None:
        if self._analysed.is_set():  # it was given up for stuck
            return
        for event in update.events:
            self._events.put(event)
            if self._lsl:
                self._lsl.send_event(event, self._grabber.frame_clock.lag_s)
        if self._helpers[0].is_alive():
            self._updates.append(update)

    def _keep_results(self) -> None:
        while not self._results_whole:
            last = self._analysed.wait(BEAT_S / 2)
            update = Update.joined([self._updates.popleft() for _ in range(len(self._updates))])
            if self.archive:
                self.archive.append(update)
            if update.rows:
                self._face = Status(update.rows[-1]["status"][-1])
            self._on_update(update)
            self._results_whole = last

    def _keep_synced(self, archive: SessionWriter) -> None:
        while not self._grabber.ended.wait(SYNC_S):
            archive.sync()

    def _supervise(self, links: ExitStack) -> None:
        with links:
            try:
                self._watch()
            finally:
                self._finish()

    def _watch(self) -> None:
        frame_clock = self._grabber.frame_clock
        warned_of_disk = False
        beats = 0
        while not self._grabber.ended.wait(BEAT_S):
            self._counts.append((time.perf_counter(), self.ring.published))
            if not self._analysis.is_alive():
                self._face, self.ring.to_analysis = Status.SKIPPED, SimpleQueue()  # or its stamps would pile up
            self._room_s = self._seconds_left()
            if self._room_s <= 0:
                self.stop()
                self.crew.fail("The disk is all but full, so the session was ended. What it recorded is whole.")
            elif (
                self._room_s < min(LOW_DISK_S, (self.plan.seconds or math.inf) - frame_clock.time_s)
                and not warned_of_disk
            ):
                self._tell(f"The disk has room for {self._room_s / 60:.1f} more minutes.")
                warned_of_disk = True
            if (beats := beats + 1) % round(1 / BEAT_S) == 0:
                self._tell_losses()
                if self._lsl and self.ring.published:
                    self._lsl.send_clock(frame_clock.time_s, frame_clock.lag_s)

    def _seconds_left(self) -> float:
        return self.archive.seconds_left() if self.archive else math.inf

    def _tell_losses(self) -> None:
        told = self._told
        now = self.health()
        if lost := messages.causes({cause: frames - told.lost[cause] for cause, frames in now.lost.items()}):
            self._tell(f"Frames lost by {now.time_s:.1f} s: {lost}.")
        if skipped := now.skipped - told.skipped:
            cure = " They are recorded, and `fleeting analyze` will fill them in." * bool(
                self.archive and self.plan.record
            )
            self._tell(f"The analysis fell behind and skipped {skipped} frames.{cure}")
        self._told = now

    def _finish(self) -> None:
        self.stop()
        if self._port:
            self._port.shutdown()
        self._recording.join()
        with closing(self.archive) if self.archive else ExitStack():
            if self.archive:
                self.archive.settle(self.ring, self._grabber.frame_clock.lost)
            self._analysis.join(STUCK_S)
            if self._analysis.is_alive():
                self.crew.fail("The analysis is stuck, and was given up. The recording is whole.")
            self._analysed.set()
            for helper in self._helpers:
                helper.join()
            self._tell_losses()
            if self.archive and self._results_whole:
                self.archive.sync()
                self.run = self.archive.complete(self._processor.latencies.figures())
        self._grabber.wait_for_camera()
        if self.archive and self._results_whole and self._processor.frames:
            with suppress(StorageError, OSError):  # a full disk; `fleeting export` can make the report later
                write_report(ResultsFolder.open(self.archive.folder))
