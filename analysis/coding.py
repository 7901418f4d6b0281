"""Manual coding: the events that a coder has accepted, rejected, edited or added, and their counts.

`agreement.py` compares two coders, and `storage/reviews.py` saves their work.
"""

import math
import uuid
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from fleeting.analysis.action_units import MAX_MICRO_S, normalize_facs_code
from fleeting.analysis.events import Event, EventState, Span, match_by_overlap
from fleeting.arrays import Float64Array
from fleeting.errors import FleetingError

KINDS = "micro", "macro", "blink", "speech", "head"
BOUNDARIES = "onset", "apex_start", "apex_end", "offset"
NO_SPANS = (0.0,) * len(BOUNDARIES)
NEW_EVENT_S = 0.0, 0.1, 0.15, 0.3  # the boundaries that an added event starts with, from its onset


class ReviewStatus(StrEnum):
    """What a coder has decided about an event."""

    UNREVIEWED = "unreviewed"
    ACCEPTED = "accepted"
    EDITED = "edited"
    ADDED = "added"
    REJECTED = "rejected"


class Timebase:
    """Converts between times in seconds and fractional frame numbers, given the time of every frame."""

    def __init__(self, times_s: Float64Array) -> None:
        # The times are copied once here, since np.interp would copy a read-only array at every call.
        self.times_s = np.array(times_s if len(times_s) else [0.0])
        self._frames = np.arange(len(self.times_s), dtype=float)

    def frames(self, times_s: Iterable[float]) -> tuple[float, ...]:
        """Return the frame number at each time, to three decimals."""
        return tuple(np.interp(list(times_s), self.times_s, self._frames).round(3).tolist())

    def seconds(self, frames: Iterable[float]) -> tuple[float, ...]:
        """Return the time of each frame number."""
        return tuple(np.interp(list(frames), self._frames, self.times_s).tolist())


@dataclass(frozen=True)
class CodedEvent:
    """An event as a coder sees it: its labels, its boundaries and its review status.

    Boundaries are frame numbers, which stay correct if the video is analyzed again at another frame rate. The field
    names are the keys of the review files, so they cannot change.
    """

    key: str  # identifies the event through all its edits
    verdict: ReviewStatus
    kind: str
    aus: str
    label: str
    moments: tuple[float, ...]  # the frame of each of the `BOUNDARIES`
    # How uncertain each boundary is, as a width in frames. Polikovsky et al. 2013 tag such frames as transitions.
    spans: tuple[float, ...] = NO_SPANS
    detected: Event | None = None  # the detection as the coder saw it, or None if they added the event

    @classmethod
    def from_detection(cls, event: Event, timebase: Timebase) -> "CodedEvent":
        """Wrap a detection that nobody has reviewed."""
        return cls(
            key=f"{event.kind} {event.onset_frame}-{event.offset_frame} {event.aus}".strip(),
            verdict=ReviewStatus.UNREVIEWED,
            kind=event.kind,
            aus=event.aus,
            label=event.label,
            moments=timebase.frames(event.boundaries_s),
            detected=event,
        )

    @classmethod
    def create_at(cls, frame: int, timebase: Timebase) -> "CodedEvent":
        """Create an unlabelled micro-expression of a typical length, with its onset at `frame`."""
        boundaries = timebase.frames(timebase.times_s[frame] + np.array(NEW_EVENT_S))
        return cls(
            key=uuid.uuid4().hex,
            verdict=ReviewStatus.ADDED,
            kind="micro",
            aus="",
            label="",
            moments=tuple(float(round(boundary)) for boundary in boundaries),
        )

    @property
    def span(self) -> Span:
        """The onset and the offset, in frames."""
        return Span(self.moments[0], self.moments[-1])

    @property
    def is_confirmed(self) -> bool:
        """Whether the coder has accepted, edited or added this event."""
        return self.verdict not in (ReviewStatus.UNREVIEWED, ReviewStatus.REJECTED)

    def length_s(self, timebase: Timebase) -> float:
        """Return the time from the onset to the offset."""
        onset_s, offset_s = timebase.seconds(self.span)
        return round(offset_s - onset_s, 4)

    def spans_ms(self, timebase: Timebase) -> list[float]:
        """Return the width of each boundary's uncertainty, in milliseconds."""
        widths_ms = []
        for frame, width in zip(self.moments, self.spans, strict=True):
            start_s, end_s = timebase.seconds((frame - width / 2, frame + width / 2))
            widths_ms.append(_elapsed_ms(start_s, end_s))
        return widths_ms

    def accepted(self, timebase: Timebase) -> "CodedEvent":
        """Return this event confirmed as it stands, with the status that says whether it differs from the detection."""
        if self.detected is None:
            return replace(self, verdict=ReviewStatus.ADDED)
        as_detected = replace(CodedEvent.from_detection(self.detected, timebase), key=self.key, verdict=self.verdict)
        return replace(self, verdict=ReviewStatus.ACCEPTED if self == as_detected else ReviewStatus.EDITED)

    def relabelled(self, kind: str, aus: str, label: str, timebase: Timebase) -> "CodedEvent":
        """Return this event confirmed with new labels. Raise FleetingError if they are not valid for it."""
        if kind == "micro" and self.length_s(timebase) > MAX_MICRO_S:
            raise FleetingError(
                f"A micro-expression lasts at most {MAX_MICRO_S} s. Move this event's boundaries first."
            )
        return replace(self, kind=kind, aus=normalize_facs_code(aus), label=label.strip()).accepted(timebase)

    def moved(self, boundary: int, frame: float, timebase: Timebase, span: float = 0.0) -> "CodedEvent":
        """Return this event confirmed with one of its `BOUNDARIES` at `frame`, and uncertain over `span` frames.

        The other boundaries are pushed along to stay in order. An expression becomes micro or macro by its new length.
        """
        earlier = [min(other, frame) for other in self.moments[:boundary]]
        later = [max(other, frame) for other in self.moments[boundary + 1 :]]
        boundaries = [*earlier, frame, *later]
        spans = list(self.spans)
        spans[boundary] = span
        moved = replace(self, moments=tuple(map(float, boundaries)), spans=tuple(map(float, spans)))
        if self.kind in ("micro", "macro"):
            moved = replace(moved, kind="macro" if moved.length_s(timebase) > MAX_MICRO_S else "micro")
        return moved.accepted(timebase)

    def to_event(self, timebase: Timebase) -> Event:
        """Convert to an `Event`, keeping those of the detection's measurements that still hold."""
        detected = self.detected
        if detected is None:
            return self._event_from_boundaries(timebase)
        if CodedEvent.from_detection(detected, timebase).moments == self.moments:
            return replace(detected, kind=self.kind, aus=self.aus, label=self.label)
        # Peak speed and acceleration are dropped, since they came from the boundaries that the coder has replaced.
        return replace(
            self._event_from_boundaries(timebase),
            regions=detected.regions,
            amplitude_px=detected.amplitude_px,
            confidence=detected.confidence,
            cut=detected.cut,
        )

    def _event_from_boundaries(self, timebase: Timebase) -> Event:
        onset, apex_start, apex_end, offset = self.moments
        onset_s, apex_start_s, apex_end_s, offset_s = timebase.seconds(self.moments)
        apex = (apex_start + apex_end) / 2
        apex_s = timebase.seconds([apex])[0]
        return Event(
            id=0,
            state=EventState.FINAL,
            kind=self.kind,
            onset_s=round(onset_s, 4),
            apex_s=round(apex_s, 4),
            offset_s=round(offset_s, 4),
            onset_frame=round(onset),
            apex_frame=round(apex),
            offset_frame=round(offset),
            onset_phase_ms=_elapsed_ms(onset_s, apex_start_s),
            apex_phase_ms=_elapsed_ms(apex_start_s, apex_end_s),
            offset_phase_ms=_elapsed_ms(apex_end_s, offset_s),
            aus=self.aus,
            label=self.label,
        )


def _elapsed_ms(start_s: float, end_s: float) -> float:
    return round(1000 * (end_s - start_s), 1)


def merge_with_detections(detections: list[CodedEvent], coded: list[CodedEvent]) -> list[CodedEvent]:
    """Return the coded events together with the detections that none of them stands for, in order of onset.

    A coded event normally has the key of its detection. If another analysis has moved the detection, or the coder
    added the event, the two are matched by kind and overlap instead, and the coder's version is kept.
    """
    coded_keys = {event.key for event in coded}
    detection_keys = {detection.key for detection in detections}
    uncoded = [detection for detection in detections if detection.key not in coded_keys]

    # The spans of the coded events whose keys match no detection, by kind and action units. One that was detected is
    # looked for where it was detected, with any units. One that was added matches only a detection of the same units.
    unmatched: dict[tuple[str, str | None], list[Span]] = {}
    for event in coded:
        if event.key in detection_keys:
            continue
        if event.detected:
            detected_span = Span(event.detected.onset_frame, event.detected.offset_frame)
            unmatched.setdefault((event.detected.kind, None), []).append(detected_span)
        else:
            unmatched.setdefault((event.kind, event.aus), []).append(event.span)

    for (kind, aus), spans in unmatched.items():
        candidates = [detection for detection in uncoded if detection.kind == kind and aus in (None, detection.aus)]
        matches = match_by_overlap(spans, [candidate.span for candidate in candidates])
        matched_keys = {candidates[index].key for index in matches.values()}
        uncoded = [detection for detection in uncoded if detection.key not in matched_keys]
    return sorted([*coded, *uncoded], key=lambda event: event.moments)


class EventCounts(NamedTuple):
    """The number of events of one kind. Those that a person has checked are kept apart from the rest."""

    reviewed: int = 0  # accepted, edited or added
    unreviewed: int = 0
    rejected: int = 0

    def per_minute(self, measured_s: float) -> tuple[float, float]:
        """Return the reviewed and the unreviewed events per minute. Both are NaN, not 0, if nothing was measured."""
        per_minute = 60 / measured_s if measured_s else math.nan
        return round(self.reviewed * per_minute, 3), round(self.unreviewed * per_minute, 3)


def count_events(events: Iterable[CodedEvent]) -> dict[str, EventCounts]:
    """Count the events of each of the `KINDS` by their review status."""
    statuses: dict[str, Counter[ReviewStatus]] = {kind: Counter() for kind in KINDS}
    for event in events:
        statuses[event.kind][event.verdict] += 1
    return {
        kind: EventCounts(
            reviewed=counts[ReviewStatus.ACCEPTED] + counts[ReviewStatus.EDITED] + counts[ReviewStatus.ADDED],
            unreviewed=counts[ReviewStatus.UNREVIEWED],
            rejected=counts[ReviewStatus.REJECTED],
        )
        for kind, counts in statuses.items()
    }
