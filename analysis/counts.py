"""How many events of each kind there are, with what a person has checked kept apart from what nobody has."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from fleeting.analysis.coding import KINDS, CodedEvent, ReviewStatus


class EventCounts(NamedTuple):
    reviewed: int = 0  # accepted, edited or added
    unreviewed: int = 0
    rejected: int = 0

    def rates(self, measured_s: float) -> tuple[float, float]:
        """The reviewed and the unreviewed, a minute. NaN where nothing was measured, which is not a rate of 0."""
        a_minute = 60 / measured_s if measured_s else math.nan
        return round(self.reviewed * a_minute, 3), round(self.unreviewed * a_minute, 3)


def count_events(entries: Iterable[CodedEvent]) -> dict[str, EventCounts]:
    totals = {kind: [0, 0, 0] for kind in KINDS}
    for entry in entries:
        totals[entry.kind][{ReviewStatus.UNREVIEWED: 1, ReviewStatus.REJECTED: 2}.get(entry.verdict, 0)] += 1
    return {kind: EventCounts(*three) for kind, three in totals.items()}
