"""Starts the threads of a live session, watches over them, and ends them in order.

    camera -> ring buffer -+-> recording -> video, times and losses
                           +-> analysis -+-> events, at once
                                         +-> queue -> signals, to a program and to LSL
                                         +-> queue -> writing of results

Only the recording and the writing of results store anything per frame, so a slow disk holds up nothing else.
"""

import logging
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
from fleeting.app.live.config import SessionConfig, check_writable, reopen_camera, set_up_camera
from fleeting.app.live.markers import Lsl, MarkerPort, MarkerRecorder
from fleeting.app.live.processor import LiveProcessor, warm_up
from fleeting.app.live.signals import SignalFeed, SignalReceiver
from fleeting.app.live.threads import ThreadSupervisor
from fleeting.app.live.writer import SessionWriter
from fleeting.app.report.results import write_report
from fleeting.arrays import Float32Array
from fleeting.camera.acquisition import Acquisition
from fleeting.camera.chunk import FaceSelection
from fleeting.camera.drivers.connect import open_camera
from fleeting.camera.files.recording import FRAME_RECORD, BackendChange, chunk_from_camera
from fleeting.camera.ring_buffer import RingBuffer, count_slots
from fleeting.camera.timestamps import DISK
from fleeting.kernels.params import BackendError
from fleeting.storage.files import StorageError
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.run_info import RunInfo
from fleeting.storage.tables import Marker

POLL_S = 0.05
POLLS_PER_REPORT = 20  # new losses are told, and the clock is sent to LSL, once a second
FPS_WINDOW_S = 2.0  # the frame rate is measured over this long
SYNC_S = 2.0  # files are forced to the disk this often
LOW_DISK_S = 300.0  # the operator is warned when the disk has space for less than this
STUCK_S = 15.0  # how long the end of a session waits for its analysis

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Health:
    """The state of a live session at one instant.

    Attributes
    ----------
    time_s : float
        The capture time of the newest frame, in seconds.
    frames : int
        How many frames have reached the ring buffer.
    fps : float
        Their rate over the last 2 s.
    lost : dict of str to int
        How many frames were lost, by cause.
    skipped : int
        How many frames the analysis skipped. They are still recorded.
    latency_ms : float
        The time from the arrival of the last analyzed frame to its result, in milliseconds.
    ring_fill : float
        The fraction of the ring buffer that is waiting for the recorder. At 1, frames are lost.
    disk_minutes : float
        How much longer the disk can take the session. It is infinite if nothing is stored.
    face : str
        The status of the last analyzed frame, such as ``"ok"`` or ``"no_face"``.
    camera_away : bool
        Whether the camera is disconnected.
    """

    time_s: float
    frames: int
    fps: float
    lost: dict[str, int]
    skipped: int
    latency_ms: float
    ring_fill: float
    disk_minutes: float
    face: str
    camera_away: bool


class SessionController:
    """One live session, which is running by the time that the constructor returns.

    The start has no time limit, since a first GPU self-test or compilation can take minutes. Its steps are logged.

    `notify` is called with anything that the operator must know. The callbacks run in the session's threads, so
    they must not block.
    """

    def __init__(
        self,
        config: SessionConfig,
        notify: Callable[[str], None],
        *,
        on_update: Callable[[Update], None] = lambda _: None,
        on_marker: Callable[[Marker], None] = lambda _: None,
        on_signals: SignalReceiver | None = None,
    ) -> None:
        self.config = config
        self.threads = ThreadSupervisor(notify)
        self.writer: SessionWriter | None = None  # None if nothing is stored
        self.finished = threading.Event()  # set once everything is stored
        self.run: RunInfo | None = None  # set once the results are stored
        self._notify = notify
        self._on_update = on_update
        self._on_marker = on_marker

        self._markers = MarkerRecorder()
        self._marker_port: MarkerPort | None = None
        self._lsl: Lsl | None = None
        self._events: SimpleQueue[Event] = SimpleQueue()
        self._unwritten_updates: deque[Update] = deque()
        self._analysis_ended = threading.Event()  # also set if it was given up as stuck
        self._all_updates_written = False
        self._face_status = Status.NO_FACE
        self._disk_left_s = math.inf
        self._warned_of_low_disk = False

        # If the start fails, both stacks close what they hold. Otherwise the session's threads take that over.
        with ExitStack() as marker_sources, ExitStack() as camera_cleanup:
            if config.out:
                check_writable(config.out)
            self._open_marker_sources(marker_sources)
            camera = camera_cleanup.enter_context(closing(open_camera(config.camera)))
            self.device_info = camera.device_info
            self.camera_settings, bytes_per_frame = set_up_camera(config, camera)
            self._prepare(self._load_engine(), bytes_per_frame)
            self._signal_feed = self._make_signal_feed(on_signals)
            self._start_threads()
            self._acquisition.start(camera)
            supervise = partial(self._supervise, marker_sources.pop_all())
            self.threads.spawn("session", supervise, end_session=self.stop, on_exit=self.finished.set)
            camera_cleanup.pop_all()

    @property
    def is_capturing(self) -> bool:
        """Whether frames are still being taken from the camera."""
        return not self._acquisition.ended.is_set()

    @property
    def backend_name(self) -> str:
        """The backend that is in use, which becomes "cpu" if the GPU fails."""
        return self._processor.backend.name

    def poll_events(self) -> Iterator[Event | None]:
        """Yield events in every state until all is stored. While there are none, yield None a few times a second."""
        while not (self.finished.is_set() and self._events.empty()):
            try:
                yield self._events.get(timeout=2 * POLL_S)
            except Empty:
                yield None

    def mark(self, text: str, source: str, host_s: float | None = None) -> None:
        """Store a marker at this time of the host's clock, which is the present by default."""
        self._markers.mark(text, source, host_s)

    def follow(self, x: float, y: float) -> None:
        """From the next frame on, follow the face at this pixel of the upright image."""
        self._processor.follow(x, y)

    def stop(self) -> None:
        """End the capture, and return at once. `finished` is set when everything is stored."""
        self._acquisition.stop()

    def health(self) -> Health:
        """Return the session's present state."""
        frame_clock = self._acquisition.frame_clock
        earlier_s, earlier_frames = self._frame_counts[0]
        latest_s, latest_frames = self._frame_counts[-1]
        unwritten = self.writer.recorder.unwritten if self.writer else 0
        return Health(
            time_s=frame_clock.time_s,
            frames=self.ring.published,
            fps=(latest_frames - earlier_frames) / max(latest_s - earlier_s, POLL_S),
            lost=frame_clock.lost | {DISK: unwritten},
            skipped=self._processor.skipped,
            latency_ms=self._processor.latencies.latest_ms,
            ring_fill=self.ring.fill_fraction,
            disk_minutes=self._disk_left_s / 60,
            face=self._face_status.label,
            camera_away=self._acquisition.is_disconnected,
        )

    def read_frame(self, frame: int) -> NDArray[Any] | None:
        """Return a copy of a frame, grey and upright, or None if it has left the ring buffer."""
        pixels = np.empty_like(self.ring.slots[:1])
        if not self.ring.copy(frame, pixels):
            return None
        chunk = chunk_from_camera(self.camera_settings, self.config.request.rotate, pixels, np.zeros(1, FRAME_RECORD))
        upright: NDArray[Any] = chunk.upright()[0]
        return upright

    # The start, in the caller's thread.

    def _open_marker_sources(self, stack: ExitStack) -> None:
        if self.config.marker_port is not None:
            port = MarkerPort(self.config.marker_port, lambda text: self.mark(text, "port"))
            self._marker_port = stack.enter_context(port)
        if self.config.lsl:
            self._lsl = stack.enter_context(closing(Lsl(self._markers.mark, self._notify)))

    def _load_engine(self) -> Engine:
        """Load the models and the kernels. On a GPU, load the CPU's kernels too, so that a fallback is quick."""
        engine = Engine(self.config.backend, self.config.model, self.config.settings)
        log.info("Preparing the kernels. A first run compiles them, which takes about half a minute.")
        if engine.backend.name == "cpu":
            warm_up(engine, self.camera_settings)
            return engine
        warm_up(engine.on_cpu("as a fallback"), self.camera_settings)
        try:
            warm_up(engine, self.camera_settings)
        except BackendError as error:
            if self.config.backend != "auto":
                raise
            self._notify(f"The GPU failed, so this session uses the CPU. The cause: {error}")
            return engine.on_cpu(str(error))
        return engine

    def _prepare(self, engine: Engine, bytes_per_frame: float) -> None:
        """Make the ring buffer, its writer and its readers. The session's folder is made last."""
        config = self.config
        settings = self.camera_settings
        slots = count_slots(settings.fps, settings.frame_bytes)
        self.ring = RingBuffer(np.empty((slots, *settings.shape), settings.dtype))
        self._processor = LiveProcessor(
            engine,
            self.ring,
            settings,
            rotate=config.request.rotate,
            on_update=self._publish,
            on_selection=self._store_selection,
            on_backend_change=self._store_backend_change,
            notify=self._notify,
        )
        if config.face:
            self._processor.follow(*config.face)
        self._acquisition = Acquisition(
            self.ring,
            settings,
            partial(reopen_camera, self.device_info.address, config.request, settings),
            config.seconds,
            notify=self._notify,
            spawn=partial(self.threads.spawn, end_session=self.stop),
        )
        if config.out:
            self.writer = SessionWriter(
                config.out,
                config,
                engine=engine,
                device_info=self.device_info,
                camera_settings=settings,
                bytes_per_frame=bytes_per_frame,
                notify=self._notify,
            )
            self._disk_left_s = self.writer.seconds_left()
        # Pairs of the host's clock and the number of frames by then.
        self._frame_counts = deque([(time.perf_counter(), 0)], maxlen=round(FPS_WINDOW_S / POLL_S))
        self._last_reported = self.health()

    def _make_signal_feed(self, on_signals: SignalReceiver | None) -> SignalFeed | None:
        """Return the feed of live signals, or None if nothing would receive them."""
        receivers = [on_signals] if on_signals else []
        if self._lsl:
            self._lsl.open_signal_stream(self.camera_settings.fps)
            receivers.append(partial(self._send_signals, self._lsl))
        return SignalFeed(self.config.assumed_eye_distance_mm, receivers) if receivers else None

    def _start_threads(self) -> None:
        """Start every thread that must be ready for the first frame."""
        spawn = self.threads.spawn
        record = partial(self.writer.recorder.run, self.ring) if self.writer else self.ring.drain
        self._recording_thread = spawn("recording", record, end_session=self.stop)
        self._results_thread = spawn("writing of results", self._write_results)
        self._analysis_thread = spawn("analysis", self._processor.run)
        self._other_threads = [spawn("storing of markers", self._store_markers)]
        if self._signal_feed:
            self._other_threads.append(spawn("feed of signals", partial(self._signal_feed.run, self._analysis_ended)))
        if self.writer:
            self._other_threads.append(spawn("flushing to disk", partial(self._sync_periodically, self.writer)))
        if self._lsl:
            self._other_threads.append(spawn("LSL", partial(self._lsl.listen, self._acquisition.ended, spawn)))
        if self._marker_port:
            self._marker_port.server_activate()
            spawn("marker port", partial(self._marker_port.serve_forever, POLL_S))

    # Called in the analysis thread.

    def _publish(self, update: Update) -> None:
        """Send an update's events out at once, and queue it to be written and for its signals to be sent."""
        if self._analysis_ended.is_set():  # the analysis was given up as stuck, and has woken too late
            return
        for event in update.events:
            self._events.put(event)
            if self._lsl:
                self._lsl.send_event(event, self._acquisition.frame_clock.lag_s)
        if self._signal_feed:
            self._signal_feed.add(update)
        if self._results_thread.is_alive():
            self._unwritten_updates.append(update)

    def _store_selection(self, selection: FaceSelection) -> None:
        if self.writer:
            self.writer.recorder.face_selections.add(selection)

    def _store_backend_change(self, change: BackendChange) -> None:
        if self.writer and not self._analysis_ended.is_set():
            self.writer.recorder.log_backend_change(change)

    # The threads that write.

    def _write_results(self) -> None:
        queue = self._unwritten_updates
        while not self._all_updates_written:
            is_last = self._analysis_ended.wait(POLL_S / 2)
            update = Update.join([queue.popleft() for _ in range(len(queue))])
            if self.writer:
                self.writer.append(update)
            if update.rows:
                self._face_status = Status(update.rows[-1]["status"][-1])
            self._on_update(update)
            self._all_updates_written = is_last

    def _send_signals(self, lsl: Lsl, rows: NDArray[Any], signals: Float32Array) -> None:
        lsl.send_signals(rows["time_s"], signals, self._acquisition.frame_clock.lag_s)

    def _store_markers(self) -> None:
        self._markers.run(
            store=self._store_marker,
            get_lag_s=lambda: self._acquisition.frame_clock.lag_s,
            wait_for_end=partial(self._analysis_ended.wait, POLL_S),
        )

    def _store_marker(self, marker: Marker) -> None:
        if self.writer:
            self.writer.markers.add(marker)
        self._on_marker(marker)

    def _sync_periodically(self, writer: SessionWriter) -> None:
        while not self._acquisition.ended.wait(SYNC_S):
            writer.sync()

    # The supervising thread.

    def _supervise(self, marker_sources: ExitStack) -> None:
        with marker_sources:
            try:
                self._watch()
            finally:
                self._finish()

    def _watch(self) -> None:
        """Keep the session's health up to date, and report on it, until the capture ends."""
        frame_clock = self._acquisition.frame_clock
        polls = 0
        while not self._acquisition.ended.wait(POLL_S):
            self._frame_counts.append((time.perf_counter(), self.ring.published))
            if not self._analysis_thread.is_alive():
                self._face_status = Status.SKIPPED
                self.ring.to_analysis = SimpleQueue()  # nobody reads it, so the frames' metadata would pile up
            if self.writer:
                self._check_disk(self.writer)
            polls += 1
            if polls % POLLS_PER_REPORT == 0:
                self._report_new_losses()
                if self._lsl and self.ring.published:
                    self._lsl.send_clock(frame_clock.time_s, frame_clock.lag_s)

    def _check_disk(self, writer: SessionWriter) -> None:
        """Warn once if the disk will fill before the session's end, and end the session just before it does."""
        self._disk_left_s = writer.seconds_left()
        planned_s = math.inf if self.config.seconds is None else self.config.seconds
        session_left_s = planned_s - self._acquisition.frame_clock.time_s
        if self._disk_left_s <= 0:
            self.stop()
            self.threads.report_failure(
                "The disk is all but full, so the session was ended. What it recorded is whole."
            )
        elif self._disk_left_s < min(LOW_DISK_S, session_left_s) and not self._warned_of_low_disk:
            self._notify(f"The disk has room for {self._disk_left_s / 60:.1f} more minutes.")
            self._warned_of_low_disk = True

    def _report_new_losses(self) -> None:
        """Tell the operator of the frames that were lost or skipped since the last report."""
        before = self._last_reported
        now = self.health()
        self._last_reported = now
        lost = messages.describe_loss_causes({cause: frames - before.lost[cause] for cause, frames in now.lost.items()})
        if lost:
            self._notify(f"Frames lost by {now.time_s:.1f} s: {lost}.")
        skipped = now.skipped - before.skipped
        if skipped:
            message = f"The analysis fell behind and skipped {skipped} frames."
            if self.writer and self.config.record:
                message += " They are recorded, and `fleeting analyze` will fill them in."
            self._notify(message)

    def _finish(self) -> None:
        """End the session. The recording is made safe first, then the results, and the report comes last."""
        self.stop()
        if self._marker_port:
            self._marker_port.shutdown()
        self._recording_thread.join()
        if self.writer is None:
            self._join_threads()
        else:
            with closing(self.writer):
                self.writer.log_final_losses(self.ring, self._acquisition.frame_clock.lost)
                self._join_threads()
                if self._all_updates_written:
                    self.writer.sync()
                    self.run = self.writer.complete(self._processor.latencies.to_dict())
                    for warning in messages.list_neutral_warnings(self.run):
                        self._notify(warning)
        self._acquisition.wait_for_camera()
        if self.writer and self.run and self.run.frames:
            with suppress(StorageError, OSError):  # a full disk; `fleeting export` can make the report later
                write_report(ResultsFolder.open(self.writer.folder))

    def _join_threads(self) -> None:
        """Wait for the analysis, but only for `STUCK_S`, and then for the threads that store what it found."""
        self._analysis_thread.join(STUCK_S)
        if self._analysis_thread.is_alive():
            self.threads.report_failure("The analysis is stuck, and was given up. The recording is whole.")
        self._analysis_ended.set()
        for thread in self._results_thread, *self._other_threads:
            thread.join()
        self._report_new_losses()
