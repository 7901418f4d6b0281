"""Gives each grabbed frame its capture time, and counts the frames that were lost.

There are three clocks. The device clock is the camera's own, if it has one. The host clock is `time.perf_counter`.
Capture time starts at 0 with the first frame, always rises, and follows the device clock wherever that can be trusted.
"""

import math
from typing import NamedTuple

from fleeting.camera.chunk import GAP_FRAMES, UNEVEN_FRAMES
from fleeting.camera.interface import SDK_BUFFER_S, GrabResult

# The causes of a lost frame.
TRANSPORT = "transport"  # it never reached the host
FAILED_GRAB = "failed_grab"  # it arrived broken
RING = "ring"  # the ring buffer was full
DISK = "disk"  # it could not be written
CAUSES = TRANSPORT, FAILED_GRAB, RING, DISK

MAX_DRIFT = 500e-6  # between the device clock and the host clock; crystals are within 100e-6
MAX_EARLY_S = 0.5  # a frame that claims to be from this far in the future shows that the device clock has jumped
MAX_LATE_S = 1.5 * SDK_BUFFER_S  # a frame that is later than this cannot just have waited in the SDK's buffer
MIN_STEP_S = 1e-5  # between the capture times of two frames

# With no device clock, each capture time is pulled toward the host clock by this fraction of the difference, and by
# at most this fraction of a frame period.
PULL = 0.02
MAX_PULL = 0.25


class FrameMetadata(NamedTuple):
    """What is known of one live frame, apart from its pixels."""

    time_s: float  # capture time
    device_id: int  # the camera's own frame count, or -1 if it has none
    device_s: float  # the device clock, or NaN if there is none
    host_s: float  # when the frame arrived, on the host clock
    capture_host_s: float  # `time_s` on the host clock
    lines: int  # the state of the input lines, one bit each, or -1 if the camera does not give it
    connection: int  # the number of reconnections so far
    gap: bool  # whether it does not follow on from the frame before
    lost: dict[str, int]  # the frames lost just before this one, by cause


class FrameClock:
    """Works out capture times and losses from the frames' ids, the device clock and the host clock.

    Call `add_frame` for each frame that arrives, and then `keep` or `drop`.

    `lag_s` is the host clock minus capture time. A frame can arrive late but never early, so the lag is the lowest
    that recent frames have shown. It may creep up by `MAX_DRIFT`, and so follows a drifting clock.
    """

    def __init__(self, fps: float, triggered: bool = False) -> None:
        self.time_s = 0.0  # capture time of the latest frame
        self.lag_s = math.nan
        self.lost = dict.fromkeys(CAUSES, 0)
        self.gaps = 0
        self.uneven_intervals = 0
        self.connection = 0
        self._period_s = 1 / fps
        self._triggered = triggered
        self._device_origin_s = 0.0  # the device clock at capture time 0
        self._host_origin_s = 0.0  # the host clock when the first frame arrived

        # The latest frame to arrive, and what has happened since.
        self._last_grab: GrabResult | None = None
        self._last_host_s = math.nan
        self._failed_grabs = 0
        self._disconnected = False

        # What the next frame that is kept will report.
        self._pending_losses: dict[str, int] = {}
        self._pending_gap = False

    def count_failed_grab(self) -> None:
        """Count a frame that arrived broken."""
        self._failed_grabs += 1
        self._count_lost(FAILED_GRAB, 1)

    def mark_disconnected(self) -> None:
        """Note that the camera is gone, so that its ids and its clock are not trusted to go on where they were."""
        self._disconnected = True

    def add_frame(self, grab: GrabResult, host_s: float) -> None:
        """Advance the clock to a frame that arrived at `host_s`. Follow this with `keep` or `drop`."""
        previous_time_s = self.time_s
        if self._last_grab is None:
            self.lag_s = host_s
            self._host_origin_s = host_s
            self._device_origin_s = grab.device_s or 0.0
        else:
            # Capture times that follow the host clock cannot drift from it.
            lag_s = self._host_origin_s if grab.device_s is None else self.lag_s
            self._advance(self._last_grab, grab, waited_s=host_s - lag_s - self.time_s)
        creep_rate = MAX_PULL if grab.device_s is None else MAX_DRIFT
        creep_s = creep_rate * (self.time_s - previous_time_s)
        self.lag_s = min(self.lag_s + creep_s, host_s - grab.age_s - self.time_s)
        self._last_grab = grab._replace(pixels=None)
        self._last_host_s = host_s
        self._failed_grabs = 0
        self._disconnected = False

    def keep(self) -> FrameMetadata:
        """Return the latest frame's metadata, with whatever was lost since the previous frame that was kept."""
        grab = self._last_grab
        assert grab is not None
        lost = self._pending_losses
        gap = self._pending_gap or bool(lost)
        self._pending_losses = {}
        self._pending_gap = False
        if gap:
            self.gaps += 1
        return FrameMetadata(
            time_s=self.time_s,
            device_id=-1 if grab.id is None else grab.id % 2**63,  # it is stored as int64
            device_s=math.nan if grab.device_s is None else grab.device_s,
            host_s=self._last_host_s,
            capture_host_s=self.time_s + self.lag_s,
            lines=-1 if grab.lines is None else grab.lines,
            connection=self.connection,
            gap=gap,
            lost=lost,
        )

    def drop(self) -> None:
        """Count the latest frame as lost because the ring buffer was full."""
        self._count_lost(RING, 1)

    def close(self, end_s: float) -> None:
        """Count the frames that a camera that is still disconnected has lost by the capture time `end_s`."""
        if self._disconnected and self._last_grab:
            periods = round((end_s - self.time_s) / self._period_s)
            self._count_lost(TRANSPORT, periods - 1 - self._failed_grabs)

    def _count_lost(self, cause: str, frames: int) -> None:
        if frames > 0:
            self.lost[cause] += frames
            self._pending_losses[cause] = self._pending_losses.get(cause, 0) + frames

    def _advance(self, last: GrabResult, grab: GrabResult, waited_s: float) -> None:
        """Set the capture time of `grab`, and count the frames that were lost since `last`.

        `waited_s` is the time since the capture of `last` by the host clock, which errs on the long side.
        """
        has_clock = grab.device_s is not None and last.device_s is not None
        if self._disconnected:
            step_s = None
            id_step = None
            self.connection += 1
        else:
            step_s = _device_step_s(last, grab, waited_s)
            id_step = self._id_step(last.id, grab.id, step_s, waited_s)
        clock_jumped = has_clock and step_s is None
        ids_restarted = grab.id is not None and id_step is None
        if self._disconnected or clock_jumped or ids_restarted:
            self._pending_gap = True

        if step_s is not None and grab.device_s is not None:
            time_s = grab.device_s - self._device_origin_s
        else:
            step_s = self._estimate_step_s(id_step, waited_s, has_clock)
            time_s = self.time_s + step_s
            self._device_origin_s = (grab.device_s or 0.0) - time_s
        self.time_s = max(round(time_s, 9), self.time_s + MIN_STEP_S)

        paused = step_s > GAP_FRAMES * self._period_s
        if id_step is None:
            frames_apart = round(step_s / self._period_s) if paused or ids_restarted else 1
        elif paused and has_clock and not self._triggered:
            # A camera that is held up numbers only the frames that it sends.
            frames_apart = max(id_step, round(min(step_s, waited_s) / self._period_s))
        else:
            frames_apart = id_step
        self._count_lost(TRANSPORT, frames_apart - 1 - self._failed_grabs)
        if paused:
            self._pending_gap = True
        elif frames_apart == 1 and step_s > UNEVEN_FRAMES * self._period_s:
            self.uneven_intervals += 1

    def _estimate_step_s(self, id_step: int | None, waited_s: float, has_clock: bool) -> float:
        """Estimate the time between two frames where the device clock is missing or has jumped."""
        if id_step is None or self._triggered:
            return waited_s
        nominal_s = id_step * self._period_s
        late_s = waited_s - nominal_s
        if late_s > MAX_LATE_S:
            return waited_s
        if has_clock:
            return nominal_s
        max_pull_s = MAX_PULL * self._period_s
        return nominal_s + min(max(PULL * late_s, -max_pull_s), max_pull_s)

    def _id_step(self, last_id: int | None, new_id: int | None, step_s: float | None, waited_s: float) -> int | None:
        """Return how many frames apart two ids are, or None if the camera has no ids or has restarted them."""
        if last_id is None or new_id is None:
            return None
        apart = new_id - last_id
        if apart <= 0:  # the counter has wrapped
            apart += next(2**bits for bits in (16, 32, 64) if last_id < 2**bits)
            # GigE Vision wraps to 1, and the others to 0. Only the device clock can tell that from a lost frame.
            skipped_zero = new_id > 0 and (step_s is None or step_s / self._period_s < apart - 0.5)
            if skipped_zero:
                apart -= 1
        is_plausible = (apart - 1) * self._period_s < 2 * (waited_s + MAX_EARLY_S)
        return apart if is_plausible else None


def _device_step_s(last: GrabResult, grab: GrabResult, waited_s: float) -> float | None:
    """Return the time between two frames by the device clock, or None if there is no such clock or it has jumped."""
    if grab.device_s is None or last.device_s is None:
        return None
    step_s = grab.device_s - last.device_s
    return step_s if 0 < step_s < waited_s + MAX_EARLY_S else None
