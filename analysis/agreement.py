"""How far two coders agree, and one review made from theirs."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fleeting.analysis.coding import CodedEvent, ReviewStatus, Timebase
from fleeting.analysis.events import match_by_overlap


@dataclass(frozen=True)
class EventPair:
    """One event, as each coder has it. None is a coder who rejected it, or never vouched for it."""

    first: CodedEvent | None
    second: CodedEvent | None

    @property
    def either(self) -> CodedEvent:
        entry = self.first or self.second
        assert entry
        return entry

    @property
    def agreed(self) -> bool:
        a = self.first
        b = self.second
        return a is not None and b is not None and (a.kind, a.aus, a.label) == (b.kind, b.aus, b.label)

    def mean(self, clock: Timebase) -> CodedEvent:
        """The first coder's labels, at the mean of both coders' boundaries."""
        assert self.first and self.second
        moments, spans = (
            tuple(np.mean([getattr(self.first, name), getattr(self.second, name)], axis=0).round(3).tolist())
            for name in ("moments", "spans")
        )
        base = self.second if self.first.detected is None and self.second.detected else self.first
        return replace(base, moments=moments, spans=spans).accepted(clock)


def pair_events(first: list[CodedEvent], second: list[CodedEvent]) -> list[EventPair]:
    """Events are the same when they overlap by half. Those with the same labels are paired first."""
    a, b = ([entry for entry in entries if entry.vouched_for] for entries in (first, second))
    pairs: list[EventPair] = []
    for labels in [*sorted({(entry.kind, entry.aus) for entry in a}), None]:
        ours, theirs = ([e for e in entries if labels in (None, (e.kind, e.aus))] for entries in (a, b))
        new = [
            EventPair(ours[i], theirs[j])
            for i, j in match_by_overlap([e.span for e in ours], [e.span for e in theirs]).items()
        ]
        taken_a = {id(pair.first) for pair in new}
        taken_b = {id(pair.second) for pair in new}
        a = [e for e in a if id(e) not in taken_a]
        b = [e for e in b if id(e) not in taken_b]
        pairs += new
    pairs += [*(EventPair(entry, None) for entry in a), *(EventPair(None, entry) for entry in b)]
    return sorted(pairs, key=lambda pair: pair.either.moments)


def inter_rater_agreement(pairs: list[EventPair], clock: Timebase) -> dict[str, float]:
    """Each share is twice what both coded over what each coded, as in the FACS manual. NaN where there is nothing."""
    both = [(pair.first, pair.second) for pair in pairs if pair.first and pair.second]
    units = [[set(filter(None, entry.aus.split("+"))) for entry in entries] for entries in both]
    apart_ms = [1000 * np.abs(np.subtract(clock.seconds(a.span), clock.seconds(b.span))) for a, b in both]
    onset_ms, offset_ms = np.median(apart_ms, axis=0).round(1).tolist() if both else (math.nan, math.nan)

    def share(part: int, whole: int) -> float:
        return part / whole if whole else math.nan

    return {
        "events": share(2 * len(both), len(pairs) + len(both)),
        "kinds": share(sum(a.kind == b.kind for a, b in both), len(both)),
        "aus": share(sum(2 * len(a & b) for a, b in units), sum(len(a) + len(b) for a, b in units)),
        "onset_ms": onset_ms,
        "offset_ms": offset_ms,
    }


def adjudicate(first: list[CodedEvent], second: list[CodedEvent], chosen: list[CodedEvent]) -> list[CodedEvent]:
    """What was chosen, and a rejection of every other detection that either coder judged."""
    judged = (replace(entry, verdict=ReviewStatus.REJECTED) for entry in (*second, *first) if entry.detected)
    entries = {entry.key: entry for entry in judged}
    for entry in chosen:  # both coders' versions of one detection may be kept, if they moved it apart
        twin = entry.key in entries and entries[entry.key].vouched_for
        entries[entry.key + "'" * twin] = replace(entry, key=entry.key + "'" * twin)
    return list(entries.values())
