"""The events that fleeting reports, and how detected events are matched to true ones."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from typing import NamedTuple, Protocol

MIN_OVERLAP = 0.5  # the intersection over union at which the field counts a detection as correct


class Phase(IntEnum):
    """The stage of a movement that a region is in."""

    NEUTRAL = 0
    ONSET = 1
    APEX = 2
    OFFSET = 3


class EventState(StrEnum):
    """Whether an event is an early alert, a final result, or an alert that was taken back."""

    PROVISIONAL = "provisional"  # raised soon after an apex; the same id comes again in one of the other states
    FINAL = "final"
    WITHDRAWN = "withdrawn"


@dataclass(frozen=True)
class Event:
    """One movement of the face or the head.

    Apart from `id` and `state`, the attributes are the columns of ``events.csv``. A number that was not measured is
    NaN, and text that does not apply is empty.

    Attributes
    ----------
    id : int
        The event's number within its video or session. An alert and the event that settles it have the same id.
    state : {"provisional", "final", "withdrawn"}
        A provisional event is an alert, raised soon after a micro-expression's apex. It comes again later, either
        as final or as withdrawn. A final event need not have had an alert. Only final events are stored.
    kind : {"micro", "macro", "blink", "speech", "head"}
        A micro-expression lasts at most 0.5 s, and a macro-expression is longer. ``"speech"`` means that the mouth
        moved as in speech: no sound is used.
    onset_s : float
        When the movement began, in seconds, on the same clock as the frames' ``time_s``. An expression's times are
        fitted, so they fall between frames.
    apex_s : float
        The middle of the hold, in seconds. For speech it is the time of the highest score, and for the head the time
        of the fastest motion.
    offset_s : float
        When the movement ended, in seconds. For an alert, it is when the alert was raised.
    onset_frame, apex_frame, offset_frame : int
        The frames nearest to those three times, counted from 0.
    onset_phase_ms, apex_phase_ms, offset_phase_ms : float
        The lengths of the rise, the hold and the fall, in milliseconds.
    aus : str
        The action units of the Facial Action Coding System, such as ``"4"``, ``"L12"`` or ``"1+2"``. L and R are the
        subject's left and right. A blink is ``"45"``.
    label : str
        The class that a trained model gave the event. The default model has no classes.
    regions : str
        The region that moved most, then those that moved at least half as far, joined by ``+``.
    amplitude_px : float
        How far the most-moved patch of skin went, in pixels. A patch is about 10 mm wide, so this is roughly two
        thirds of the peak displacement, and less on smooth skin.
    peak_speed_px_s : float
        That patch's greatest speed on the fitted time course, in pixels per second.
    peak_acceleration_px_s2 : float
        Its greatest acceleration, in pixels per second squared.
    confidence : float
        From 0 to 1. With the default model, it is the calibrated probability that a final micro-expression is real,
        and the classifier's raw score for anything else. Head motion is measured, not classified, and has 1.
    cut : bool
        True if the movement ran into the start or end of the video, a gap or a lost face, or was held for over 8 s.
        Its length, and so its kind, is then uncertain.
    """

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
    cut: bool = False

    @property
    def boundaries_s(self) -> tuple[float, ...]:
        """The onset, the start and end of the apex, and the offset, in seconds and in ascending order.

        If the phases were not measured, the apex starts and ends at `apex_s`.
        """
        apex_start_s = self.onset_s + self.onset_phase_ms / 1000
        apex_end_s = self.offset_s - self.offset_phase_ms / 1000
        if math.isnan(apex_start_s):
            apex_start_s = self.apex_s
            apex_end_s = self.apex_s
        return tuple(sorted((self.onset_s, apex_start_s, apex_end_s, self.offset_s)))


class Interval(Protocol):
    """Anything that has an onset and an offset, such as an event or an annotation."""

    @property
    def onset_s(self) -> float:
        """When it begins."""

    @property
    def offset_s(self) -> float:
        """When it ends."""


class Span(NamedTuple):
    """A bare `Interval`. Overlap is a ratio, so its ends may be in frames as well as in seconds."""

    onset_s: float
    offset_s: float


def overlap(a: Interval, b: Interval) -> float:
    """Return the intersection over union of two intervals, from 0 to 1."""
    intersection = min(a.offset_s, b.offset_s) - max(a.onset_s, b.onset_s)
    if intersection > 0:
        return intersection / (max(a.offset_s, b.offset_s) - min(a.onset_s, b.onset_s))
    return 0.0


def match_by_overlap(truth: Sequence[Interval], found: Sequence[Interval]) -> dict[int, int]:
    """Match true events to found ones, and return a mapping from indices in `truth` to indices in `found`.

    Matching is one to one, and needs an overlap of at least MIN_OVERLAP. The best overlaps are paired first.
    """
    by_onset = sorted(range(len(found)), key=lambda index: found[index].onset_s)
    onsets = [found[index].onset_s for index in by_onset]
    candidates = []
    for true_index, true in enumerate(truth):
        # An event that starts earlier than this cannot overlap enough.
        earliest = true.onset_s - (true.offset_s - true.onset_s) / MIN_OVERLAP
        for found_index in by_onset[bisect_left(onsets, earliest) : bisect_right(onsets, true.offset_s)]:
            amount = overlap(true, found[found_index])
            if amount >= MIN_OVERLAP:
                candidates.append((amount, true_index, found_index))

    matches: dict[int, int] = {}
    taken = set()
    for _, true_index, found_index in sorted(candidates, reverse=True):
        if true_index not in matches and found_index not in taken:
            matches[true_index] = found_index
            taken.add(found_index)
    return matches
