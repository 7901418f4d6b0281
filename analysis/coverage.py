"""How much of a video was measured, and what was found in it."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.face.regions import REGION_NAMES
from fleeting.analysis.pipeline import Update
from fleeting.analysis.settings import Status
from fleeting.arrays import Float64Array
from fleeting.camera.chunk import is_gap

SLOW_LID_MS = 200  # a blink shuts the eye in under 100 ms, and phones slow that 4 or 8 times


class RunStatistics:
    def __init__(self, fps: float, from_s: float = 0.0) -> None:
        """Shares are of the frames from `from_s` on."""
        self._fps = fps
        self._from_s = from_s
        self._end_s = 0.0
        self._before = 0
        self._statuses = np.zeros(len(Status), int)
        self._hidden = np.zeros(len(REGION_NAMES), int)
        self.kinds: Counter[str] = Counter()
        self._slow_lids = self._most_slow_lids = 0  # in a row, with no ordinary blink between

    @property
    def frames(self) -> int:
        return int(self._statuses.sum())

    def count(self, update: Update) -> Update:
        for rows in update.rows:
            self._statuses += np.bincount(rows["status"], minlength=len(Status))
            self._hidden += np.isnan(rows["displacement_px"][..., 0]).sum(0)
            self._before += int((rows["time_s"] < self._from_s).sum()) if self._end_s <= self._from_s + 1 else 0
            self._end_s = float(rows["time_s"][-1]) + 1 / self._fps
        self.kinds.update(event.kind for event in update.final)
        for event in update.final:
            slow = event.kind == "macro" and event.aus == "43" and event.onset_phase_ms > SLOW_LID_MS
            self._slow_lids = 0 if event.kind == "blink" else self._slow_lids + slow
            self._most_slow_lids = max(self._most_slow_lids, self._slow_lids)
        return update

    @property
    def blinks_slowed(self) -> bool:
        """Whether the eyes shut as a blink does in slow motion, again and again."""
        return self._most_slow_lids >= (3 if self.kinds["blink"] else 2)

    def figures(self) -> dict[str, Any]:
        """As run.json has them."""
        frames = max(self.frames - self._before, 1)
        by_region = ((self.frames - self._hidden) / frames).round(4).tolist()
        return {
            "frames": self.frames,
            "duration_s": round(self._end_s, 6),
            "measured_share": int(self._statuses[Status.OK]) / frames,
            "frames_by_status": {status.label: int(self._statuses[status]) for status in Status},
            "measured_share_by_region": dict(zip(REGION_NAMES, by_region, strict=True)),
            "events_by_kind": dict(sorted(self.kinds.items())),
        }


class Coverage:
    """The seconds that were measured. A frame lasts until the next, unless a gap comes between."""

    def __init__(self, times_s: Float64Array, statuses: NDArray[Any], fps: float) -> None:
        steps = np.diff(times_s, append=times_s[-1:] + 1 / fps)
        lengths = np.where(is_gap(np.append(0, steps[:-1]), steps, np.append(steps[1:], 0), 1 / fps), 1 / fps, steps)
        self._times_s = times_s
        self._measured_s = lengths * (statuses == Status.OK)

    def seconds(self, start_s: float = 0.0, end_s: float = np.inf) -> float:
        first, stop = np.searchsorted(self._times_s, (start_s, end_s))
        part = slice(max(0, first - 1), stop)
        begins = self._times_s[part]
        return float((np.minimum(begins + self._measured_s[part], end_s) - np.maximum(begins, start_s)).clip(0).sum())
