"""Events, and what it takes to be a spotter of them.

Matches found events to true ones, as the field does: one to one, at an overlap of at least a half.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from typing import NamedTuple, Protocol


class Phase(IntEnum):
    NEUTRAL = 0
    ONSET = 1
    APEX = 2
    OFFSET = 3


class EventState(StrEnum):
    PROVISIONAL = "provisional"  # raised soon after an apex; the same id comes again as one of the others
    FINAL = "final"
    WITHDRAWN = "withdrawn"


@dataclass(frozen=True)
class Event:
    """Apart from `id` and `state`, the fields are the columns of events.csv. NaN is a value that was not measured."""

    id: int
    state: EventState
    kind: str
    onset_s: float
    apex_s: float
    offset_s: float
    onset_frame: int
    apex_frame: int
    offset_frame: int
    onset_phase_ms: float = math.nan
    apex_phase_ms: float = math.nan
    offset_phase_ms: float = math.nan
    aus: str = ""
    label: str = ""
    regions: str = ""
    amplitude_px: float = math.nan
    peak_speed_px_s: float = math.nan
    peak_acceleration_px_s2: float = math.nan
    confidence: float = math.nan
    cut: bool = False  # it had begun before, or had not ended when, the face could be measured

    @property
    def boundaries_s(self) -> tuple[float, ...]:
        """The onset, the start and end of the apex, and the offset."""
        start_s = self.onset_s + self.onset_phase_ms / 1000
        end_s = self.offset_s - self.offset_phase_ms / 1000
        apex = (self.apex_s, self.apex_s) if math.isnan(start_s) else (start_s, end_s)
        return tuple(sorted((self.onset_s, *apex, self.offset_s)))


MIN_OVERLAP = 0.5


class Interval(Protocol):
    @property
    def onset_s(self) -> float: ...

    @property
    def offset_s(self) -> float: ...


class Span(NamedTuple):
    """In any unit of time."""

    onset_s: float
    offset_s: float


def overlap(a: Interval, b: Interval) -> float:
    """Intersection over union."""
    shared = min(a.offset_s, b.offset_s) - max(a.onset_s, b.onset_s)
    return shared / (max(a.offset_s, b.offset_s) - min(a.onset_s, b.onset_s)) if shared > 0 else 0.0


def match_by_overlap(truth: Sequence[Interval], found: Sequence[Interval]) -> dict[int, int]:
    """For each true event that was found, the index of what found it. The best overlaps are paired first."""
    order = sorted(range(len(found)), key=lambda j: found[j].onset_s)
    onsets = [found[j].onset_s for j in order]
    overlaps = []
    for i, true in enumerate(truth):
        reach = (true.offset_s - true.onset_s) / MIN_OVERLAP  # what starts further off cannot overlap enough
        near = order[bisect_left(onsets, true.onset_s - reach) : bisect_right(onsets, true.offset_s)]
        overlaps += [(overlap(true, found[j]), i, j) for j in near]
    pairs: dict[int, int] = {}
    taken = set()
    for _, i, j in sorted((entry for entry in overlaps if entry[0] >= MIN_OVERLAP), reverse=True):
        if i not in pairs and j not in taken:
            pairs[i] = j
            taken.add(j)
    return pairs
