"""How much of a video was measured, and what was found in it."""

from collections import Counter
from typing import Any

import numpy as np

from fleeting.analysis.face.template import REGION_NAMES
from fleeting.analysis.pipeline import Update
from fleeting.analysis.status import Status


class Tally:
    def __init__(self, fps: float) -> None:
        self._fps, self._end_s = fps, 0.0
        self._statuses, self._hidden = np.zeros(len(Status), int), np.zeros(len(REGION_NAMES), int)
        self.kinds: Counter[str] = Counter()

    @property
    def frames(self) -> int:
        return int(self._statuses.sum())

    def count(self, update: Update) -> Update:
        for rows in update.rows:
            self._statuses += np.bincount(rows["status"], minlength=len(Status))
            self._hidden += np.isnan(rows["displacement_px"][..., 0]).sum(0)
            self._end_s = float(rows["time_s"][-1]) + 1 / self._fps
        self.kinds.update(event.kind for event in update.final)
        return update

    def figures(self) -> dict[str, Any]:
        """As run.json has them."""
        frames = max(self.frames, 1)
        by_region = ((self.frames - self._hidden) / frames).round(4).tolist()
        return {
            "frames": self.frames,
            "duration_s": round(self._end_s, 6),
            "measured_share": int(self._statuses[Status.OK]) / frames,
            "frames_by_status": {status.label: int(self._statuses[status]) for status in Status},
            "measured_share_by_region": dict(zip(REGION_NAMES, by_region, strict=True)),
            "events_by_kind": dict(sorted(self.kinds.items())),
        }
