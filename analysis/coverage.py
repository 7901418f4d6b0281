"""Counts how much of a video was measured, and what was found in it."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.events import Event
from fleeting.analysis.face.regions import REGION_NAMES
from fleeting.analysis.pipeline import Update
from fleeting.analysis.settings import Status
from fleeting.arrays import Float64Array
from fleeting.camera.chunk import is_gap

EYES_CLOSED_AU = "43"
SLOW_CLOSURE_MS = 200  # a blink shuts the eye in under 100 ms, and a phone's slow motion takes 4 or 8 times as long


class RunStatistics:
    """Running totals of the frames and events of one analysis.

    Frames before `from_s`, in seconds, are counted but left out of the measured fractions.
    """

    def __init__(self, fps: float, from_s: float = 0.0) -> None:
        self._fps = fps
        self._from_s = from_s
        self._end_s = 0.0
        self._frames_before_start = 0
        self._frames_by_status = np.zeros(len(Status), int)
        self._unmeasured_by_region = np.zeros(len(REGION_NAMES), int)
        self._events_by_kind: Counter[str] = Counter()
        self._slow_closures = 0  # in a row, with no ordinary blink between them
        self._max_slow_closures = 0

    @property
    def frames(self) -> int:
        """The number of frames so far, measured or not."""
        return int(self._frames_by_status.sum())

    def count(self, update: Update) -> Update:
        """Add an update's frames and final events to the totals, and return the update."""
        for rows in update.rows:
            self._count_frames(rows)
        for event in update.final:
            self._count_event(event)
        return update

    def _count_frames(self, rows: NDArray[Any]) -> None:
        self._frames_by_status += np.bincount(rows["status"], minlength=len(Status))
        self._unmeasured_by_region += np.isnan(rows["displacement_px"][..., 0]).sum(0)
        if self._end_s <= self._from_s + 1:  # later rows cannot come before the start
            self._frames_before_start += int((rows["time_s"] < self._from_s).sum())
        self._end_s = float(rows["time_s"][-1]) + 1 / self._fps

    def _count_event(self, event: Event) -> None:
        self._events_by_kind[event.kind] += 1
        if event.kind == "blink":
            self._slow_closures = 0
        elif event.kind == "macro" and event.aus == EYES_CLOSED_AU and event.onset_phase_ms > SLOW_CLOSURE_MS:
            self._slow_closures += 1
            self._max_slow_closures = max(self._max_slow_closures, self._slow_closures)

    @property
    def blinks_slowed(self) -> bool:
        """Whether the eyes repeatedly shut as slowly as a blink does in slow motion."""
        needed = 3 if self._events_by_kind["blink"] else 2
        return self._max_slow_closures >= needed

    def to_dict(self) -> dict[str, Any]:
        """Return the totals under their keys in run.json."""
        frames_from_start = max(self.frames - self._frames_before_start, 1)
        measured_by_region = self.frames - self._unmeasured_by_region
        region_fractions = (measured_by_region / frames_from_start).round(4).tolist()
        return {
            "frames": self.frames,
            "duration_s": round(self._end_s, 6),
            "measured_share": int(self._frames_by_status[Status.OK]) / frames_from_start,
            "frames_by_status": {status.label: int(self._frames_by_status[status]) for status in Status},
            "measured_share_by_region": dict(zip(REGION_NAMES, region_fractions, strict=True)),
            "events_by_kind": dict(sorted(self._events_by_kind.items())),
        }


class Coverage:
    """The time that was measured, from each frame's time and status.

    A frame lasts until the next one. Before a gap, it lasts one frame period.
    """

    def __init__(self, times_s: Float64Array, statuses: NDArray[Any], fps: float) -> None:
        period_s = 1 / fps
        intervals_s = np.diff(times_s, append=times_s[-1:] + period_s)
        previous_s = np.append(0, intervals_s[:-1])
        next_s = np.append(intervals_s[1:], 0)
        durations_s = np.where(is_gap(previous_s, intervals_s, next_s, period_s), period_s, intervals_s)
        self._times_s = times_s
        self._measured_s = durations_s * (statuses == Status.OK)

    def seconds(self, start_s: float = 0.0, end_s: float = np.inf) -> float:
        """Return how many of the seconds from `start_s` to `end_s` were measured."""
        first, stop = np.searchsorted(self._times_s, (start_s, end_s))
        frames = slice(max(0, first - 1), stop)  # the frame before the start may last into the span
        starts_s = self._times_s[frames]
        ends_s = starts_s + self._measured_s[frames]
        overlaps_s = np.minimum(ends_s, end_s) - np.maximum(starts_s, start_s)
        return float(overlaps_s.clip(0).sum())
