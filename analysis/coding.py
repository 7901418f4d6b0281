"""A coder's view of the events: what they accepted, rejected, changed and added.

How many events of each kind there are, with what a person has checked kept apart from what nobody has.
"""

import math
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fleeting.analysis.action_units import MAX_MICRO_S, normalize_facs_code
from fleeting.analysis.events import Event, EventState, Span, match_by_overlap
from fleeting.arrays import Float64Array
from fleeting.errors import FleetingError

KINDS = "micro", "macro", "blink", "speech", "head"
BOUNDARIES = "onset", "apex_start", "apex_end", "offset"
NO_SPANS = (0.0,) * len(BOUNDARIES)
NEW_EVENT_S = 0.0, 0.1, 0.15, 0.3


class ReviewStatus(StrEnum):
    UNREVIEWED = "unreviewed"
    ACCEPTED = "accepted"
    EDITED = "edited"
    ADDED = "added"
    REJECTED = "rejected"


class Timebase:
    """Between seconds and frames, which may be fractions."""

    def __init__(self, times_s: Float64Array) -> None:
        self.times_s = np.array(times_s if len(times_s) else [0.0])  # np.interp would copy a read-only one at each call
        self._frames = np.arange(len(self.times_s), dtype=float)

    def frames(self, times_s: Iterable[float]) -> tuple[float, ...]:
        return tuple(np.interp(list(times_s), self.times_s, self._frames).round(3).tolist())

    def seconds(self, frames: Iterable[float]) -> tuple[float, ...]:
        return tuple(np.interp(list(frames), self._frames, self.times_s).tolist())


@dataclass(frozen=True)
class CodedEvent:
    """Times are in frames, which stay true if the video is analysed again at another rate."""

    key: str
    verdict: ReviewStatus
    kind: str
    aus: str
    label: str
    moments: tuple[float, ...]  # of `BOUNDARIES`
    spans: tuple[float, ...] = NO_SPANS  # the width of the doubt about each, which is the paper's transition tag
    detected: Event | None = None  # as the coder saw it

    @classmethod
    def of(cls, event: Event, clock: Timebase) -> "CodedEvent":
        key = f"{event.kind} {event.onset_frame}-{event.offset_frame} {event.aus}".strip()
        moments = clock.frames(event.boundaries_s)
        return cls(key, ReviewStatus.UNREVIEWED, event.kind, event.aus, event.label, moments, detected=event)

    @classmethod
    def added(cls, frame: int, clock: Timebase) -> "CodedEvent":
        moments = tuple(map(float, map(round, clock.frames(clock.times_s[frame] + np.array(NEW_EVENT_S)))))
        return cls(uuid.uuid4().hex, ReviewStatus.ADDED, "micro", "", "", moments)

    @property
    def span(self) -> Span:
        return Span(self.moments[0], self.moments[-1])

    @property
    def vouched_for(self) -> bool:
        return self.verdict not in (ReviewStatus.UNREVIEWED, ReviewStatus.REJECTED)

    def accepted(self, clock: Timebase) -> "CodedEvent":
        """Kept as it stands, with the verdict that says how that differs from what was detected."""
        if self.detected is None:
            return replace(self, verdict=ReviewStatus.ADDED)
        same = replace(CodedEvent.of(self.detected, clock), key=self.key, verdict=self.verdict) == self
        return replace(self, verdict=ReviewStatus.ACCEPTED if same else ReviewStatus.EDITED)

    def relabelled(self, kind: str, aus: str, label: str, clock: Timebase) -> "CodedEvent":
        if kind == "micro" and self.length_s(clock) > MAX_MICRO_S:
            raise FleetingError(
                f"A micro-expression lasts at most {MAX_MICRO_S} s. Move this event's boundaries first."
            )
        return replace(self, kind=kind, aus=normalize_facs_code(aus), label=label.strip()).accepted(clock)

    def moved(self, boundary: int, frame: float, clock: Timebase, span: float = 0.0) -> "CodedEvent":
        """The other boundaries give way. An expression becomes micro or macro by its new length."""
        moments = (
            min(m, frame) if k < boundary else max(m, frame) if k > boundary else frame
            for k, m in enumerate(self.moments)
        )
        spans = (span if k == boundary else old for k, old in enumerate(self.spans))
        entry = replace(self, moments=tuple(map(float, moments)), spans=tuple(map(float, spans)))
        if self.kind in KINDS[:2]:
            entry = replace(entry, kind=KINDS[entry.length_s(clock) > MAX_MICRO_S])
        return entry.accepted(clock)

    def length_s(self, clock: Timebase) -> float:
        onset_s, offset_s = clock.seconds(self.span)
        return round(offset_s - onset_s, 4)

    def spans_ms(self, clock: Timebase) -> list[float]:
        ends = (
            clock.seconds((at - span / 2, at + span / 2)) for at, span in zip(self.moments, self.spans, strict=True)
        )
        return [round(1000 * (end - start), 1) for start, end in ends]

    def event(self, clock: Timebase) -> Event:
        if self.detected and CodedEvent.of(self.detected, clock).moments == self.moments:
            return replace(self.detected, kind=self.kind, aus=self.aus, label=self.label)
        onset, start, end, offset = self.moments
        three = (onset, (start + end) / 2, offset)
        phases = pairwise(clock.seconds(self.moments))
        onset_s, apex_s, offset_s = (round(time_s, 4) for time_s in clock.seconds(three))
        onset_frame, apex_frame, offset_frame = map(round, three)
        rise_ms, hold_ms, fall_ms = (round(1000 * (after - before), 1) for before, after in phases)
        event = Event(
            0,
            EventState.FINAL,
            self.kind,
            onset_s,
            apex_s,
            offset_s,
            onset_frame,
            apex_frame,
            offset_frame,
            rise_ms,
            hold_ms,
            fall_ms,
            self.aus,
            self.label,
        )
        if was := self.detected:  # its speed and acceleration came from the times that have been replaced
            return replace(
                event, regions=was.regions, amplitude_px=was.amplitude_px, confidence=was.confidence, cut=was.cut
            )
        return event


def merge_with_detections(detections: list[CodedEvent], coded: list[CodedEvent]) -> list[CodedEvent]:
    """What was coded, and the detections that it does not already speak for, in order of onset.

    A detection that another analysis has moved is known by its kind and overlap, and the coder's word stands.
    """
    keys = {entry.key for entry in coded}
    detected_keys = {entry.key for entry in detections}
    rest = [entry for entry in detections if entry.key not in keys]
    strays = [entry for entry in coded if entry.key not in detected_keys]

    def known_by(entry: CodedEvent) -> tuple[str, Span]:
        was = entry.detected
        return (was.kind, Span(was.onset_frame, was.offset_frame)) if was else (f"{entry.kind} {entry.aus}", entry.span)

    for name in {known_by(entry)[0] for entry in strays}:
        ours = [span for entry in strays for by, span in [known_by(entry)] if by == name]
        theirs = [entry for entry in rest if name in (entry.kind, f"{entry.kind} {entry.aus}")]
        spoken_for = {theirs[j].key for j in match_by_overlap(ours, [entry.span for entry in theirs]).values()}
        rest = [entry for entry in rest if entry.key not in spoken_for]
    return sorted([*coded, *rest], key=lambda entry: entry.moments)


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
