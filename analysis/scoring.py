"""Matches found events to true ones, as the field does: one to one, at an overlap of at least a half."""

from collections.abc import Sequence
from typing import Protocol

HIT = 0.5


class Interval(Protocol):
    @property
    def onset_s(self) -> float: ...

    @property
    def offset_s(self) -> float: ...


def overlap(a: Interval, b: Interval) -> float:
    """Intersection over union."""
    shared = min(a.offset_s, b.offset_s) - max(a.onset_s, b.onset_s)
    return shared / (max(a.offset_s, b.offset_s) - min(a.onset_s, b.onset_s)) if shared > 0 else 0.0


def match(truth: Sequence[Interval], found: Sequence[Interval]) -> dict[int, int]:
    """For each true event that was found, the index of what found it. The best overlaps are paired first."""
    pairs: dict[int, int] = {}
    overlaps = [(overlap(true, event), i, j) for i, true in enumerate(truth) for j, event in enumerate(found)]
    for _, i, j in sorted((entry for entry in overlaps if entry[0] >= HIT), reverse=True):
        if i not in pairs and j not in pairs.values():
            pairs[i] = j
    return pairs
