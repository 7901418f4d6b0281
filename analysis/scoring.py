"""Matches found events to true ones, as the field does: one to one, at an overlap of at least a half."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple, Protocol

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
    onsets, overlaps = [found[j].onset_s for j in order], []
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
