"""What the export formats share: the events as a coder left them, and their layout for a coding tool."""

import hashlib
from collections.abc import Iterable
from typing import Generic, NamedTuple, TypeVar

from fleeting.analysis.coding import ReviewStatus
from fleeting.analysis.events import Event
from fleeting.storage.results_reader import ResultsFolder

T = TypeVar("T")


class Interval(NamedTuple, Generic[T]):
    """A span of time in whole milliseconds, and what happened in it."""

    start_ms: int
    end_ms: int
    content: T


class ReviewedEvent(NamedTuple):
    """An event, and what the coder decided about it."""

    event: Event
    status: ReviewStatus


class ReviewedEvents:
    """The events of one results folder as a coder left them, without those that were rejected."""

    def __init__(self, results: ResultsFolder, coder: str | None) -> None:
        self.results = results
        coded_events, _ = results.reviewed_events(coder)
        self._reviewed = [
            ReviewedEvent(coded.to_event(results.timebase), coded.verdict)
            for coded in coded_events
            if coded.verdict is not ReviewStatus.REJECTED
        ]
        self.events = [reviewed.event for reviewed in self._reviewed]

    def lanes(self, kind: str) -> dict[str, list[Interval[ReviewedEvent]]]:
        """Return the events of one kind, in lanes that are named after it."""
        intervals = [
            make_interval(reviewed.event.onset_s, reviewed.event.offset_s, reviewed)
            for reviewed in self._reviewed
            if reviewed.event.kind == kind
        ]
        return split_into_lanes(kind, intervals)


def make_interval(start_s: float, end_s: float, content: T) -> Interval[T]:
    """Round a span to whole milliseconds, and to at least one: coding tools keep no finer time and no empty span."""
    start_ms = max(0, round(1000 * start_s))
    end_ms = max(start_ms + 1, round(1000 * end_s))
    return Interval(start_ms, end_ms, content)


def split_into_lanes(name: str, intervals: Iterable[Interval[T]]) -> dict[str, list[Interval[T]]]:
    """Sort intervals into lanes called `name`, `name 2` and so on, so that no two in one lane overlap or touch.

    The first lane is there even if it is empty.
    """
    lanes: dict[str, list[Interval[T]]] = {name: []}
    for interval in sorted(intervals, key=lambda interval: (interval.start_ms, interval.end_ms)):
        for lane in lanes.values():
            if not lane or lane[-1].end_ms < interval.start_ms:
                lane.append(interval)
                break
        else:
            lanes[f"{name} {len(lanes) + 1}"] = [interval]
    return lanes


def timeline_id(results: ResultsFolder) -> str:
    """Return a digest that two analyses share only if they have the same video, frame times and rotation."""
    run = results.run
    source = f"{run.input_digest} {run.started} {run.options.rotate}"
    return hashlib.sha256(source.encode() + results.timebase.times_s.tobytes()).hexdigest()[:32]
