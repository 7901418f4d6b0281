"""Decodes brief movements, which are micro-expressions and blinks, from peaks in the network's output.

Soon after an apex, the PEAKED output raises an alert, which is a provisional event. Soon after the offset, a peak in
the ENDED output makes a final event, which takes over the alert's id. An alert that no event takes over is withdrawn.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fleeting.analysis.action_units import EYELIDS, LOWER_FACE, UPPER_FACE, format_units
from fleeting.analysis.events import Event, EventState, overlap
from fleeting.analysis.methods.window import outputs as out
from fleeting.analysis.methods.window.decoding import (
    HALVES,
    MAX_LOGIT,
    OTHER_HALF,
    DecodingContext,
    NetworkOutput,
    name_units,
    scalar_sigmoid,
)
from fleeting.analysis.timing import make_event
from fleeting.arrays import Float64Array

SMOOTHING_STEPS = 3  # a score is the mean logit of this many time steps
PEAK_STEPS = 2  # a peak has no higher score within this many time steps on either side
# The standard deviations of the network's guesses at the four boundaries, tuned on the calibration people.
SPREAD_S = np.array([0.012, 0.016, 0.016, 0.014])
TOGETHER_S = 0.04  # the two halves of the face make one event if their onsets and offsets agree this well
MAX_OVERLAP = 0.15  # an event that overlaps the part's previous one by more than this is an echo of it

ALERT_MARGIN = 0.15  # an alert needs this much more confidence than an event
MAX_ALERT_THRESHOLD = 0.97
ALERT_QUIET_S = 0.2  # a half's output must have been low for this long before it raises another alert
ALERT_LIFE_S = 0.65  # an alert is withdrawn after this long
UNFINISHED_S = 0.25  # an alert that was raised this close to the segment's end becomes a cut event


class _Alert(NamedTuple):
    raised_s: float
    event: Event


class PeakDecoder:
    """Finds the brief movements of one segment, in each part of the face separately."""

    def __init__(self, context: DecodingContext, calibration: tuple[float, float]) -> None:
        """`calibration` is the slope and offset from an expression's score to the logit of its confidence."""
        self.last_events: dict[int, Event] = {}  # by part
        self._context = context
        self._calibrations = {UPPER_FACE: calibration, LOWER_FACE: calibration, EYELIDS: (1.0, 0.0)}
        self._outputs: deque[NetworkOutput] = deque(maxlen=SMOOTHING_STEPS + PEAK_STEPS)
        score_count = 2 * PEAK_STEPS + 1
        self._scores = [deque([-MAX_LOGIT] * score_count, maxlen=score_count) for _ in self._calibrations]  # by part
        self._alerts: dict[int, _Alert] = {}  # the open ones, by half
        self._last_high_s = dict.fromkeys(HALVES, -np.inf)  # when PEAKED was last high enough for an alert

    def step(self, now: NetworkOutput) -> Iterator[Event]:
        """Yield the events that the next time step raises, finalizes or withdraws."""
        self._outputs.append(now)
        if len(self._outputs) < SMOOTHING_STEPS + PEAK_STEPS:
            return
        recent_logits = [self._outputs[k].logits[out.ENDED : out.PEAKED] for k in range(-SMOOTHING_STEPS, 0)]
        for part, logits in enumerate(zip(*recent_logits, strict=True)):
            scores = self._scores[part]
            scores.append(sum(logits) / SMOOTHING_STEPS)
            middle = scores[PEAK_STEPS]
            is_peak = scores[PEAK_STEPS - 1] < middle and scores.index(max(scores)) == PEAK_STEPS
            if is_peak:
                slope, offset = self._calibrations[part]
                confidence = scalar_sigmoid(slope * middle + offset)
                if confidence >= self._context.threshold:
                    yield from self._finalize(part, confidence, now)
        if self._alerts or max(now.probabilities[out.PEAKED : out.HELD]) > self._context.threshold:
            for half in HALVES:
                yield from self._update_alert(half, now)

    def finish(self) -> Iterator[Event]:
        """Close the open alerts. A movement that was under way at the end may have been anything, but it is kept."""
        end_s = self._context.end_s
        for raised_s, alert in self._alerts.values():
            if end_s - UNFINISHED_S < raised_s <= end_s:
                event = make_event(
                    self._context.history,
                    alert.id,
                    alert.kind,
                    onset_s=alert.onset_s,
                    apex_s=alert.apex_s,
                    offset_s=end_s,
                )
                yield replace(event, aus=alert.aus, confidence=alert.confidence, cut=True)
            else:
                yield _withdraw(alert)

    def _finalize(self, part: int, confidence: float, now: NetworkOutput) -> Iterator[Event]:
        """Yield the event behind a peak in one part's score, and withdraw any alert that it makes redundant."""
        at_peak = list(self._outputs)[:SMOOTHING_STEPS]
        guess_s = np.mean([output.boundaries_s(part) for output in at_peak], axis=0)
        parts = HALVES if part in HALVES and self._other_half_agrees(part, guess_s) else (part,)
        event = self._context.fit(
            now,
            parts,
            guess_s=guess_s,
            spread_s=SPREAD_S,
            unit_probabilities=np.mean([output.unit_probabilities for output in at_peak], axis=0),
            covered=at_peak[0].covered,
        )
        if event is None:
            return
        if part in self.last_events and overlap(event, self.last_events[part]) > MAX_OVERLAP:
            return

        alerts = []
        for moved in parts:
            if moved in self._alerts and self._alerts[moved].event.onset_s < event.apex_s:
                alerts.append(self._alerts.pop(moved).event)
        event_id = alerts[0].id if alerts else next(self._context.event_ids)
        event = replace(event, id=event_id, confidence=round(confidence, 3))
        for moved in parts:
            self.last_events[moved] = event
        yield event
        for alert in alerts[1:]:
            yield _withdraw(alert)

    def _other_half_agrees(self, half: int, guess_s: Float64Array) -> bool:
        """Return whether the other half of the face has just ended a movement with the same onset and offset."""
        other = OTHER_HALF[half]
        strongest = max(self._outputs, key=lambda output: output.logits[out.ENDED + other])
        differences_s = np.abs(strongest.boundaries_s(other) - guess_s)
        has_ended = strongest.probabilities[out.ENDED + other] > 0.5
        return has_ended and bool(max(differences_s[0], differences_s[-1]) < TOGETHER_S)

    def _update_alert(self, half: int, now: NetworkOutput) -> Iterator[Event]:
        """Withdraw one half's alert if it has expired, and raise one if the half has just peaked."""
        if half in self._alerts and now.time_s - self._alerts[half].raised_s > ALERT_LIFE_S:
            yield _withdraw(self._alerts.pop(half).event)
        confidence = now.probabilities[out.PEAKED + half]
        threshold = min(self._context.threshold + ALERT_MARGIN, MAX_ALERT_THRESHOLD)
        if confidence < threshold or now.time_s > self._context.end_s:
            return
        was_quiet = now.time_s - self._last_high_s[half] > ALERT_QUIET_S
        self._last_high_s[half] = now.time_s
        if was_quiet and half not in self._alerts:
            alert = self._make_alert(half, confidence, now)
            self._alerts[half] = _Alert(now.time_s, alert)
            yield alert

    def _make_alert(self, half: int, confidence: float, now: NetworkOutput) -> Event:
        context = self._context
        apex_s = max(now.time_s - out.PEAKED_S[0], context.start_s)
        onset_s = min(max(float(now.boundaries_s(half)[0]), context.start_s), apex_s)
        event_id = next(context.event_ids)
        event = make_event(context.history, event_id, "micro", onset_s=onset_s, apex_s=apex_s, offset_s=now.time_s)
        return replace(
            event,
            state=EventState.PROVISIONAL,
            aus=format_units(name_units(now.unit_probabilities, (half,))),
            confidence=round(confidence, 3),
        )


def _withdraw(alert: Event) -> Event:
    return replace(alert, state=EventState.WITHDRAWN)
