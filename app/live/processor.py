"""The analysis thread of a live session.

It takes frames from the ring buffer as they come. When it falls behind it skips ahead, so it never holds up the
recorder. When the GPU fails, it goes on with the CPU. Either way, every frame gets exactly one row, in order.
"""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import skimage.data
from numpy.typing import NDArray

from fleeting.analysis.events import Event, EventState
from fleeting.analysis.pipeline import Update, skipped_rows
from fleeting.analysis.time_course import fit_time_course
from fleeting.app.engine import Engine
from fleeting.camera.chunk import FaceSelection, without_pixels
from fleeting.camera.files.recording import FRAME_RECORD, BackendChange, chunk_from_camera, to_frame_records
from fleeting.camera.interface import CameraSettings
from fleeting.camera.ring_buffer import RingBuffer
from fleeting.camera.timestamps import FrameMetadata
from fleeting.kernels.backends.factory import open_cpu
from fleeting.kernels.params import BackendError

MAX_BACKLOG = 0.5  # as a fraction of the ring buffer. Beyond this, every waiting frame is skipped
MAX_FRAMES_PER_PUSH = 16  # when catching up
MIN_WARM_UP_FRAMES = 12
WARM_UP_S = 0.2  # several steps of the signals, which use some kernels only from the second step on


class LatencyHistogram:
    """Counts latencies in bins that are 2% wide, so that an hour takes no more memory than a second."""

    _MIN_S = 1e-6
    _BIN_RATIO = 1.02
    _BINS = 1000

    def __init__(self) -> None:
        self.latest_ms = 0.0
        self._counts = np.zeros(self._BINS, int)

    def add(self, latency_s: float) -> None:
        """Count one frame's latency."""
        self.latest_ms = 1000 * latency_s
        index = math.ceil(math.log(max(latency_s, self._MIN_S) / self._MIN_S, self._BIN_RATIO))
        self._counts[min(index, self._BINS - 1)] += 1

    def to_dict(self) -> dict[str, float]:
        """Return the median, the 99th percentile and the maximum, under their keys in run.json."""
        return {
            "latency_median_ms": self._quantile_ms(0.5),
            "latency_p99_ms": self._quantile_ms(0.99),
            "latency_most_ms": self._quantile_ms(1),
        }

    def _quantile_ms(self, fraction: float) -> float:
        cumulative = self._counts.cumsum()
        index = int(np.searchsorted(cumulative, fraction * cumulative[-1]))
        return round(1000 * self._MIN_S * self._BIN_RATIO**index, 2)


def warm_up(engine: Engine, camera_settings: CameraSettings) -> None:
    """Compile or load every kernel by analyzing a still face, so that none is compiled while frames are coming."""
    portrait = skimage.data.astronaut()[:256, 96:352, 1]
    portrait = portrait.astype(camera_settings.dtype) << (camera_settings.bit_depth - 8)
    count = max(MIN_WARM_UP_FRAMES, math.ceil(WARM_UP_S * camera_settings.fps))
    records = np.zeros(count, FRAME_RECORD)
    records["time_s"] = np.arange(count) / camera_settings.fps
    lenient_settings = replace(engine.settings, min_eye_px=20, max_turn_deg=60)  # so that this face is measured
    pipeline = engine.with_settings(lenient_settings).make_pipeline(camera_settings.fps)
    try:
        pipeline.push(chunk_from_camera(camera_settings, 0, np.array([portrait] * count), records))
        pipeline.finish()
    except BackendError:
        pipeline.abandon()
        raise
    # A still face has no event, so the curve fit is run by itself.
    boundaries_s = np.linspace(0.2, 0.8, 4)
    fit_time_course(np.linspace(0, 1, 9), np.hanning(9), boundaries_s, boundaries_s)


class LiveProcessor:
    """Gives the frames of a ring buffer to a pipeline, and passes each `Update` to `on_update`.

    `on_selection` and `on_backend_change` are told what a later analysis of the recording needs in order to repeat this
    one. `notify` is called with messages for the operator. All of them are called in the thread that calls `run`.
    """

    def __init__(
        self,
        engine: Engine,
        ring: RingBuffer,
        camera_settings: CameraSettings,
        rotate: int,
        on_update: Callable[[Update], None],
        on_selection: Callable[[FaceSelection], None],
        *,
        on_backend_change: Callable[[BackendChange], None] = lambda _: None,
        notify: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.backend = engine.backend  # the one in use
        self.latencies = LatencyHistogram()
        self.frames = 0  # taken from the ring buffer so far
        self.skipped = 0  # of those, the ones that were not analyzed
        self._ring = ring
        self._camera_settings = camera_settings
        self._rotate = rotate
        self._on_update = on_update
        self._on_selection = on_selection
        self._on_backend_change = on_backend_change
        self._notify = notify
        self._pipeline = engine.make_pipeline(camera_settings.fps)
        self._staging = engine.backend.host_array((MAX_FRAMES_PER_PUSH, *camera_settings.shape), camera_settings.dtype)
        self._points_to_follow: deque[tuple[float, float]] = deque()

        # What a pipeline that fails leaves unfinished.
        self._unanswered_s: deque[float] = deque()  # the times of the frames that were taken and have no row yet
        self._open_alerts: dict[int, Event] = {}  # by id
        self._gpu_failure: str | None = None  # the reason, for as long as the failed pipeline has not been replaced

    def follow(self, x: float, y: float) -> None:
        """From the next frame on, follow the face at this pixel of the upright image. Any thread may call this."""
        self._points_to_follow.append((x, y))

    def run(self) -> None:
        """Analyze frames until the ring buffer is closed."""
        queue = self._ring.to_analysis
        waiting: list[FrameMetadata] = []
        is_open = True
        while is_open or waiting:
            # Collect every frame that has come, and block only if there is none.
            while is_open and (not waiting or not queue.empty()):
                metadata = queue.get()
                if metadata is None:
                    is_open = False
                else:
                    waiting.append(metadata)
            if waiting:
                taken = self._process(waiting)
                del waiting[:taken]
        self._finish()

    def _process(self, waiting: list[FrameMetadata]) -> int:
        """Analyze the first few of the waiting frames, or skip them all. Return how many were taken."""
        pixels = self._copy_pixels(len(waiting))
        taken = waiting[: len(pixels)]
        # The CPU starts at a frame that it really analyzes, so that a replay's new segment can start at the same one.
        if self._gpu_failure is not None and pixels.size:
            self._replace_pipeline(self._gpu_failure)
        self._unanswered_s.extend(metadata.time_s for metadata in taken)
        first_frame = self.frames
        self.frames += len(taken)

        if self._gpu_failure is not None:
            self._skip_unanswered()
            return len(taken)
        self._apply_selections(first_frame)
        chunk = chunk_from_camera(self._camera_settings, self._rotate, pixels, to_frame_records(taken))
        try:
            update = self._pipeline.push(chunk)
        except BackendError as error:
            self._leave_gpu(error)
            return len(taken)
        self._deliver(update)

        if pixels.size:
            now_s = time.perf_counter()
            for metadata in taken:
                self.latencies.add(now_s - metadata.host_s)
        else:
            self.skipped += len(taken)
        return len(taken)

    def _copy_pixels(self, waiting_count: int) -> NDArray[Any]:
        """Copy the next few frames out of the ring buffer. If it is too late, return all of them without pixels."""
        pixels = self._staging[:waiting_count]
        is_far_behind = waiting_count > MAX_BACKLOG * len(self._ring.slots)
        if is_far_behind or not self._ring.copy(self.frames, pixels):
            return without_pixels(waiting_count)
        return pixels

    def _apply_selections(self, frame: int) -> None:
        while self._points_to_follow:
            selection = FaceSelection(frame, *self._points_to_follow.popleft())
            self._pipeline.choices.append(selection)
            self._on_selection(selection)

    def _finish(self) -> None:
        """Deliver the last rows and events."""
        if self._gpu_failure is None:
            try:
                self._deliver(self._pipeline.finish())
            except BackendError as error:
                self._leave_gpu(error)
        if self._gpu_failure is not None:  # no frame was left for the CPU, but the failure still goes on record
            self._on_backend_change(BackendChange(self.frames, self.backend.name, self._gpu_failure))

    def _deliver(self, update: Update) -> None:
        """Pass an update on, and note which frames and alerts it settles."""
        for _ in range(sum(len(rows) for rows in update.rows)):
            self._unanswered_s.popleft()
        for event in update.events:
            if event.state is EventState.PROVISIONAL:
                self._open_alerts[event.id] = event
            else:
                self._open_alerts.pop(event.id, None)
        self._on_update(update)

    def _leave_gpu(self, error: BackendError) -> None:
        """Give up the failed pipeline, settle what it left open, and open the CPU backend."""
        if self.backend.name == "cpu":
            raise error  # there is nothing to fall back on
        self._gpu_failure = str(error)
        self._notify(
            f"The GPU failed, so the analysis goes on with the CPU. The recording is not affected. The cause: {error}"
        )
        self._pipeline.abandon()
        withdrawals = [replace(alert, state=EventState.WITHDRAWN) for alert in self._open_alerts.values()]
        self._deliver(Update(events=withdrawals))
        self._skip_unanswered()
        self.backend = open_cpu()
        self._staging = np.empty_like(self._staging)  # the old buffer is pinned memory, which the GPU's driver owns

    def _skip_unanswered(self) -> None:
        """Give a skipped row to every frame that was taken and has no row yet."""
        times_s = np.array(self._unanswered_s)
        self.skipped += len(times_s)
        self._deliver(Update(rows=list(skipped_rows(self.frames - len(times_s), times_s))))

    def _replace_pipeline(self, reason: str) -> None:
        """Start a pipeline on the new backend, at the next frame."""
        self._pipeline = self._pipeline.continue_on(self.backend, first_frame=self.frames)
        self._gpu_failure = None
        self._on_backend_change(BackendChange(self.frames, self.backend.name, reason))
