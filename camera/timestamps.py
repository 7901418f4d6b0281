"""Gives each grabbed frame its capture time, and accounts for the frames that did not come."""

import math
from typing import NamedTuple

from fleeting.camera.chunk import GAP_FRAMES
from fleeting.camera.interface import SDK_BUFFER_S, GrabResult

CAUSES = TRANSPORT, FAILED_GRAB, RING, DISK = "transport", "failed_grab", "ring", "disk"
MAX_DRIFT = 500e-6  # between a camera's clock and the host's; crystals are within 100e-6
EARLY_S = 0.5  # a frame that claims to be from this far in the future shows that the camera's clock has jumped
PULL, MAX_PULL = 0.02, 0.25  # a clockless camera's times follow the host by this share, and by at most this of a frame
SHORTEST_STEP_S = 1e-5


class FrameMetadata(NamedTuple):
    time_s: float
    device_id: int  # -1 where the camera has none
    device_s: float  # NaN likewise
    host_s: float  # when it arrived, by time.perf_counter
    capture_host_s: float  # `time_s` on that clock
    lines: int  # -1 where they are not stamped
    connection: int  # counts reconnections
    gap: bool
    lost: dict[str, int]  # just before this frame, by cause


class FrameClock:
    """`lag_s` is the host's clock less capture time.

    A frame can arrive late but never early, so the lag is the lowest that frames have shown of late. It may creep up by
    `MAX_DRIFT`, and so follows a drifting clock.
    """

    def __init__(self, fps: float, triggered: bool = False) -> None:
        self._period = 1 / fps
        self._triggered = triggered
        self.lost = dict.fromkeys(CAUSES, 0)
        self.gaps = self.uneven_intervals = self.connection = 0
        self.time_s = 0.0
        self.lag_s = math.nan
        self._last: GrabResult | None = None
        self._pending: dict[str, int] = {}
        self._origin_s = 0.0
        self._started_s = 0.0
        self._failed = 0
        self._gap = self._away = False

    def failed(self) -> None:
        self._failed += 1
        self._lose(FAILED_GRAB, 1)

    def disconnected(self) -> None:
        self._away = True

    def arrived(self, grab: GrabResult, host_s: float) -> None:
        """Follow this with `keep` or `drop`."""
        before_s = self.time_s
        if self._last is None:
            self.lag_s = host_s
            self._started_s = host_s
            self._origin_s = grab.device_s or 0.0
        else:
            lag_s = self._started_s if grab.device_s is None else self.lag_s  # times that follow the host cannot drift
            self._advance(self._last, grab, host_s - lag_s - self.time_s)
        creep_s = (MAX_PULL if grab.device_s is None else MAX_DRIFT) * (self.time_s - before_s)
        self.lag_s = min(self.lag_s + creep_s, host_s - grab.age_s - self.time_s)
        self._last = grab._replace(pixels=None)
        self._host_s = host_s
        self._failed = 0
        self._away = False

    def keep(self) -> FrameMetadata:
        assert self._last is not None
        _, number, device_s, lines, _ = self._last
        lost = self._pending
        gap = self._gap or bool(self._pending)
        self._pending = {}
        self._gap = False
        self.gaps = self.gaps + gap
        return FrameMetadata(
            self.time_s,
            -1 if number is None else number % 2**63,
            math.nan if device_s is None else device_s,
            self._host_s,
            self.time_s + self.lag_s,
            -1 if lines is None else lines,
            self.connection,
            gap,
            lost,
        )

    def drop(self) -> None:
        self._lose(RING, 1)

    def close(self, end_s: float) -> None:
        """Counts what a camera that is still away has lost by this capture time."""
        if self._away and self._last:
            self._lose(TRANSPORT, round((end_s - self.time_s) / self._period) - 1 - self._failed)

    def _lose(self, cause: str, frames: int) -> None:
        if frames > 0:
            self.lost[cause] += frames
            self._pending[cause] = self._pending.get(cause, 0) + frames

    def _advance(self, last: GrabResult, grab: GrabResult, waited_s: float) -> None:
        """`waited_s` is the host's word on the time since the last frame's capture. It errs on the long side."""
        period = self._period
        step_s = None
        counted = None
        clocked = grab.device_s is not None and last.device_s is not None
        if not self._away:
            if grab.device_s is not None and last.device_s is not None:
                step_s = grab.device_s - last.device_s
                step_s = step_s if 0 < step_s < waited_s + EARLY_S else None
            counted = self._ids_apart(last.id, grab.id, step_s, waited_s)
        self._gap |= self._away or (clocked and step_s is None) or (grab.id is not None and counted is None)
        self.connection += self._away

        if step_s is not None and grab.device_s is not None:
            time_s = grab.device_s - self._origin_s
        else:
            late_s = waited_s - (counted or 0) * period
            if counted is None or self._triggered or late_s > 1.5 * SDK_BUFFER_S:
                step_s = waited_s
            else:
                pull_s = 0 if clocked else min(max(PULL * late_s, -MAX_PULL * period), MAX_PULL * period)
                step_s = counted * period + pull_s
            time_s = self.time_s + step_s
            self._origin_s = (grab.device_s or 0.0) - time_s
        self.time_s = max(round(time_s, 9), self.time_s + SHORTEST_STEP_S)

        paused = step_s > GAP_FRAMES * period
        if counted is None:
            counted = round(step_s / period) if paused or grab.id is not None else 1
        elif paused and clocked and not self._triggered:  # a camera that is held up numbers only what it sends
            counted = max(counted, round(min(step_s, waited_s) / period))
        self._lose(TRANSPORT, counted - 1 - self._failed)
        self._gap |= paused
        self.uneven_intervals += counted == 1 and not paused and step_s > 1.5 * period

    def _ids_apart(self, last: int | None, new: int | None, step_s: float | None, waited_s: float) -> int | None:
        """None if the camera has no ids, or has started them afresh."""
        if last is None or new is None:
            return None
        apart = new - last
        if apart <= 0:
            apart += next(2**bits for bits in (16, 32, 64) if last < 2**bits)
            # GigE Vision wraps to 1, and the others to 0. Only the camera's clock can tell that from a lost frame.
            apart -= new > 0 and (step_s is None or step_s / self._period < apart - 0.5)
        return apart if (apart - 1) * self._period < 2 * (waited_s + EARLY_S) else None
