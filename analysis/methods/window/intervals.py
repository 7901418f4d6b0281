"""Decodes movements of any length: macro-expressions, speech, and the motion of the head.

Each is a run of time steps at which a score is high. The thresholds have hysteresis: a run needs a higher score to
start than to go on.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from fleeting.analysis.action_units import LOWER_FACE
from fleeting.analysis.events import Event, overlap
from fleeting.analysis.methods.window import outputs as out
from fleeting.analysis.methods.window.decoding import HALVES, OTHER_HALF, DecodingContext, NetworkOutput
from fleeting.analysis.timing import UNNUMBERED, make_event
from fleeting.arrays import Float64Array

MAX_DIP_S = 0.2  # a score may dip for this long without ending its run
CONFIDENCE_STEPS = 6  # a run's confidence is the mean of this many of its best scores, so a blip has little
GUESS_STEPS = 20  # the network places the onset and names the action units in this many of a run's first steps

# Macro-expressions.
HYSTERESIS = 0.6  # a run goes on while its score is over this fraction of the threshold
MAX_MACRO_S = 8.0  # an expression that is held for longer has become the face at rest
MIN_AMPLITUDE_PX = 0.6  # on the calibration people, most smaller macro-expressions were drift
SPREAD_S = np.array([0.08, 0.1, 0.2, 0.1])  # the standard deviations of the guesses at the four boundaries
GUESSED_FALL_S = 0.45
MIN_GUESSED_FALL_S = 0.2
MAX_OVERLAP = 0.4  # an expression that overlaps a brief event by more than this has already been reported
TOGETHER_S = 0.5  # the halves of the face make one event if they end within this time, and began within half of it

# Speech and head motion.
START_SCORE = 0.5
CONTINUE_SCORE = 0.3
MIN_CONFIDENCE = 0.5
MOVING_SPEED = 0.25  # the head's speed that scores 0.5, in eye distances per second: about 16 mm, or 14 degrees of turn
HEAD_WINDOW_S = 0.2  # over which that speed is measured


@dataclass
class Run:
    """A run of time steps at which a score was high."""

    first_outputs: list[NetworkOutput] = field(default_factory=list)
    best_scores: list[float] = field(default_factory=list)
    last_s: float = 0.0

    def add(self, now: NetworkOutput, score: float) -> None:
        if len(self.first_outputs) < GUESS_STEPS:
            self.first_outputs.append(now)
        self.best_scores = sorted([*self.best_scores, score])[-CONFIDENCE_STEPS:]
        self.last_s = now.time_s

    @property
    def first_s(self) -> float:
        return self.first_outputs[0].time_s

    @property
    def confidence(self) -> float:
        return sum(self.best_scores) / CONFIDENCE_STEPS

    def guess_s(self, part: int) -> Float64Array:
        """Return the median of the network's early guesses at the four boundaries."""
        return np.asarray(np.median([output.boundaries_s(part) for output in self.first_outputs], axis=0))


class MacroDecoder:
    """Finds the macro-expressions of one segment, in each half of the face or in both together."""

    def __init__(self, context: DecodingContext, brief_events: dict[int, Event]) -> None:
        """The peak decoder keeps each part's last event in `brief_events`, since it may be the same movement."""
        self._context = context
        self._brief_events = brief_events
        self._runs: dict[int, Run] = {}  # the open ones, by half
        # Whether a half's expression outlasted MAX_MACRO_S. It starts no new run until its score has fallen.
        self._overlong = dict.fromkeys(HALVES, False)

    def step(self, now: NetworkOutput) -> Iterator[Event]:
        """Yield the events that end at the next time step."""
        for half in HALVES:
            self._extend_run(half, now)
        for half in HALVES:
            if half in self._runs and _has_ended(self._runs[half], now):
                yield from self._end_run(half, now)

    def finish(self, now: NetworkOutput) -> Iterator[Event]:
        """Close the open runs, by taking one more step long after the last."""
        yield from self.step(replace(now, time_s=now.time_s + 2 * (MAX_DIP_S + TOGETHER_S)))

    def _extend_run(self, half: int, now: NetworkOutput) -> None:
        score = now.probabilities[out.HELD + half]
        threshold = self._context.threshold
        if half in self._runs or self._overlong[half]:
            threshold *= HYSTERESIS
        if score <= threshold:
            self._overlong[half] = False
        elif not self._overlong[half] and now.time_s <= self._context.end_s + out.RELEASE_DELAY_S:
            self._runs.setdefault(half, Run()).add(now, score)

    def _end_run(self, half: int, now: NetworkOutput) -> Iterator[Event]:
        """Close a run that has ended. If the other half began with it, wait up to TOGETHER_S for that to end too."""
        run = self._runs[half]
        self._overlong[half] = run.last_s - run.first_s >= MAX_MACRO_S - MAX_DIP_S
        other = OTHER_HALF[half]
        other_run = self._runs.get(other)
        if other_run is None or abs(other_run.guess_s(other)[0] - run.guess_s(half)[0]) > TOGETHER_S / 2:
            yield from self._close((half,), now)
        elif _has_ended(other_run, now):
            yield from self._close(HALVES, now)
        elif now.time_s - run.last_s > MAX_DIP_S + TOGETHER_S:
            yield from self._close((half,), now)

    def _close(self, halves: tuple[int, ...], now: NetworkOutput) -> Iterator[Event]:
        """Remove these halves' runs, and yield one event for them if it is confident, large and new."""
        closed = {half: self._runs.pop(half) for half in halves}
        runs = {half: run for half, run in closed.items() if run.confidence >= self._context.threshold}
        if not runs:
            return
        leading_half = max(runs, key=lambda half: runs[half].confidence)
        leading_run = runs[leading_half]
        onset_s, apex_start_s = leading_run.guess_s(leading_half)[:2]
        last_s = max(run.last_s for run in runs.values())
        offset_s = max(last_s - out.RELEASE_DELAY_S, apex_start_s + MIN_GUESSED_FALL_S)
        apex_end_s = max(apex_start_s, offset_s - GUESSED_FALL_S)
        event = self._context.fit(
            now,
            tuple(runs),
            guess_s=np.array([onset_s, apex_start_s, apex_end_s, offset_s]),
            spread_s=SPREAD_S,
            unit_probabilities=np.mean([output.unit_probabilities for output in leading_run.first_outputs], axis=0),
            covered=leading_run.first_outputs[0].covered,
        )
        if event is None or event.kind != "macro" or event.amplitude_px < MIN_AMPLITUDE_PX:
            return
        brief_events = [self._brief_events[half] for half in runs if half in self._brief_events]
        if any(overlap(event, brief) > MAX_OVERLAP for brief in brief_events):
            return
        cut = event.cut or self._overlong[leading_half] or leading_run.last_s >= self._context.end_s
        yield replace(event, id=next(self._context.event_ids), confidence=round(leading_run.confidence, 3), cut=cut)


def _has_ended(run: Run, now: NetworkOutput) -> bool:
    return now.time_s - run.last_s > MAX_DIP_S or now.time_s - run.first_s > MAX_MACRO_S


class IntervalDecoder(ABC):
    """Finds events that have only times, and no fitted time course.

    Such an event may outlast the motion history, so its onset and apex are given their frames as they pass.
    """

    kind: str
    regions: str
    lag_s: float  # by which the score follows the movement
    max_dip_s: float
    min_length_s: float

    def __init__(self, context: DecodingContext) -> None:
        self._context = context
        self._run: Run | None = None
        self._event: Event | None = None  # the open run's, with its onset and its apex so far
        self._offset_s = 0.0

    @abstractmethod
    def _score(self, now: NetworkOutput) -> float:
        """Return the evidence for the movement, from 0 to 1."""

    @abstractmethod
    def _guess_onset_s(self, now: NetworkOutput) -> float:
        """Return when the movement began, given the first time step of its run."""

    @abstractmethod
    def _confidence(self, run: Run) -> float:
        """Return the confidence to report."""

    @property
    def is_under_way(self) -> bool:
        """Whether a run is open that is already long enough to be reported."""
        return self._event is not None and self._offset_s - self._event.onset_s > self.min_length_s

    def step(self, now: NetworkOutput) -> Iterator[Event]:
        """Yield the event that ends at the next time step, if one does."""
        score = self._score(now)
        threshold = CONTINUE_SCORE if self._run else START_SCORE
        if score > threshold and now.time_s <= self._context.end_s + self.lag_s:
            self._extend_run(now, score)
        elif self._run and now.time_s - self._run.last_s > self.max_dip_s:
            yield from self.finish()

    def finish(self) -> Iterator[Event]:
        """Close the open run, and yield its event if it was confident and long enough."""
        run = self._run
        event = self._event
        self._run = None
        self._event = None
        if run is None or event is None:
            return
        offset_s = round(self._offset_s, 4)
        if run.confidence < MIN_CONFIDENCE or offset_s - event.onset_s <= self.min_length_s:
            return
        context = self._context
        yield replace(
            event,
            id=next(context.event_ids),
            offset_s=offset_s,
            offset_frame=context.history.frame_at(self._offset_s),
            confidence=self._confidence(run),
            regions=self.regions,
            cut=run.last_s >= context.end_s or event.onset_s <= context.start_s,
        )

    def _extend_run(self, now: NetworkOutput, score: float) -> None:
        context = self._context
        time_s = min(max(now.time_s - self.lag_s, context.start_s), context.end_s)
        if self._run is None or self._event is None:
            onset_s = min(max(self._guess_onset_s(now), context.start_s), time_s)
            self._run = Run()
            self._event = make_event(
                context.history, UNNUMBERED, self.kind, onset_s=onset_s, apex_s=time_s, offset_s=time_s
            )
        elif score > max(self._run.best_scores):
            self._event = replace(self._event, apex_s=round(time_s, 4), apex_frame=context.history.frame_at(time_s))
        self._run.add(now, score)
        self._offset_s = time_s


class SpeechDecoder(IntervalDecoder):
    """Finds where the mouth moves as in speech."""

    kind = "speech"
    regions = "mouth"
    lag_s = out.RELEASE_DELAY_S
    max_dip_s = 0.6
    min_length_s = 0.5  # less is a single syllable at most, which any movement of the jaw can pass for

    def _score(self, now: NetworkOutput) -> float:
        return now.probabilities[out.SPEAKING]

    def _guess_onset_s(self, now: NetworkOutput) -> float:
        return float(now.boundaries_s(LOWER_FACE)[0])

    def _confidence(self, run: Run) -> float:
        return round(run.confidence, 3)


class HeadMotionDecoder(IntervalDecoder):
    """Finds where the head moves. That is measured, not classified, so the confidence is always 1."""

    kind = "head"
    regions = ""
    lag_s = HEAD_WINDOW_S / 2
    max_dip_s = MAX_DIP_S
    min_length_s = 0.0

    def _score(self, now: NetworkOutput) -> float:
        return now.head_speed / (now.head_speed + MOVING_SPEED)

    def _guess_onset_s(self, now: NetworkOutput) -> float:
        return now.time_s - HEAD_WINDOW_S

    def _confidence(self, run: Run) -> float:
        return 1.0
