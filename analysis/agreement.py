"""Inter-rater agreement between two coders, and the adjudication of their reviews into one."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fleeting.analysis.coding import CodedEvent, ReviewStatus, Timebase
from fleeting.analysis.events import match_by_overlap


@dataclass(frozen=True)
class EventPair:
    """One event as each of two coders has it. None stands for a coder who rejected it or never confirmed it."""

    first: CodedEvent | None
    second: CodedEvent | None

    @property
    def either(self) -> CodedEvent:
        """The first coder's event, or the second's if only they have it."""
        event = self.second if self.first is None else self.first
        assert event is not None
        return event

    @property
    def agreed(self) -> bool:
        """Whether both coders have the event, with the same kind, action units and label."""
        if self.first is None or self.second is None:
            return False
        return _kind_and_units(self.first) == _kind_and_units(self.second) and self.first.label == self.second.label

    def mean(self, timebase: Timebase) -> CodedEvent:
        """Return an event that both coders agreed on, at the mean of their boundaries."""
        assert self.first is not None and self.second is not None
        base = self.first
        if self.first.detected is None and self.second.detected is not None:
            base = self.second  # keeps the link to the detection
        boundaries = _mean_frames(self.first.moments, self.second.moments)
        spans = _mean_frames(self.first.spans, self.second.spans)
        return replace(base, moments=boundaries, spans=spans).accepted(timebase)


def pair_events(first: list[CodedEvent], second: list[CodedEvent]) -> list[EventPair]:
    """Pair the events that two coders confirmed, and return the pairs in order of onset.

    Two events are the same if they overlap by half. Those of the same kind and action units are paired first, so that
    movements of the upper and the lower face at the same time are not confused.
    """
    first = [event for event in first if event.is_confirmed]
    second = [event for event in second if event.is_confirmed]

    pairs: list[EventPair] = []
    for labels in sorted({_kind_and_units(event) for event in first}):
        first_alike = [event for event in first if _kind_and_units(event) == labels]
        second_alike = [event for event in second if _kind_and_units(event) == labels]
        pairs += _pair_by_overlap(first_alike, second_alike)
    pairs += _pair_by_overlap(*_find_unpaired(first, second, pairs))

    only_first, only_second = _find_unpaired(first, second, pairs)
    pairs += [EventPair(event, None) for event in only_first]
    pairs += [EventPair(None, event) for event in only_second]
    return sorted(pairs, key=lambda pair: pair.either.moments)


def inter_rater_agreement(pairs: list[EventPair], timebase: Timebase) -> dict[str, float]:
    """Measure how far two coders agree. A measure is NaN where there is nothing to compare.

    `events` and `aus` are the FACS manual's agreement index: twice what both coded, over the sum of what each coded.
    `kinds` is the fraction of shared events that are of the same kind. `onset_ms` and `offset_ms` are the median
    absolute differences between the coders. All but `events` count only the events that both coders have.
    """
    shared = [(pair.first, pair.second) for pair in pairs if pair.first and pair.second]
    same_kinds = sum(first.kind == second.kind for first, second in shared)
    shared_units = 0
    all_units = 0
    differences_ms = []
    for first, second in shared:
        first_units = _unit_set(first)
        second_units = _unit_set(second)
        shared_units += len(first_units & second_units)
        all_units += len(first_units) + len(second_units)
        differences_s = np.subtract(timebase.seconds(first.span), timebase.seconds(second.span))
        differences_ms.append(1000 * np.abs(differences_s))

    onset_ms = math.nan
    offset_ms = math.nan
    if shared:
        onset_ms, offset_ms = np.median(differences_ms, axis=0).round(1).tolist()
    return {
        "events": _fraction(2 * len(shared), len(pairs) + len(shared)),
        "kinds": _fraction(same_kinds, len(shared)),
        "aus": _fraction(2 * shared_units, all_units),
        "onset_ms": onset_ms,
        "offset_ms": offset_ms,
    }


def adjudicate(first: list[CodedEvent], second: list[CodedEvent], chosen: list[CodedEvent]) -> list[CodedEvent]:
    """Return one review: the `chosen` events, and a rejection of every other detection that either coder judged."""
    review = {}
    for event in (*second, *first):
        if event.detected:
            review[event.key] = replace(event, verdict=ReviewStatus.REJECTED)
    for event in chosen:
        key = event.key
        if key in review and review[key].is_confirmed:
            key += "'"  # the coders moved one detection apart, and both of their versions were chosen
        review[key] = replace(event, key=key)
    return list(review.values())


def _pair_by_overlap(first: list[CodedEvent], second: list[CodedEvent]) -> list[EventPair]:
    matches = match_by_overlap([event.span for event in first], [event.span for event in second])
    return [EventPair(first[i], second[j]) for i, j in matches.items()]


def _find_unpaired(
    first: list[CodedEvent], second: list[CodedEvent], pairs: list[EventPair]
) -> tuple[list[CodedEvent], list[CodedEvent]]:
    """Return each coder's events that are in none of the pairs."""
    paired_first = {id(pair.first) for pair in pairs}
    paired_second = {id(pair.second) for pair in pairs}
    return (
        [event for event in first if id(event) not in paired_first],
        [event for event in second if id(event) not in paired_second],
    )


def _kind_and_units(event: CodedEvent) -> tuple[str, str]:
    return event.kind, event.aus


def _unit_set(event: CodedEvent) -> set[str]:
    return {unit for unit in event.aus.split("+") if unit}


def _mean_frames(first: tuple[float, ...], second: tuple[float, ...]) -> tuple[float, ...]:
    return tuple(np.mean([first, second], axis=0).round(3).tolist())


def _fraction(part: int, whole: int) -> float:
    return part / whole if whole else math.nan
