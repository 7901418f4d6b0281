"""Micro-expressions and blinks: an alert soon after the apex, and a timed event soon after the offset."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fleeting.analysis.action_units import LOWER_FACE, UPPER_FACE, format_units
from fleeting.analysis.events import Event, EventState, overlap
from fleeting.analysis.methods.window import outputs as out
from fleeting.analysis.methods.window.decoding import DecodingContext, NetworkOutput, name_units, scalar_sigmoid
from fleeting.analysis.timing import make_event

SMOOTHING = 3  # ticks that are averaged into a score
SETTLING = 2  # ticks that must pass with no higher score
SPREAD_S = np.array([0.012, 0.016, 0.016, 0.014])  # of the classifier's own timing; tuned on the calibration people
TOGETHER_S = 0.04  # the two halves of the face make one event when both ends agree this well
SAME = 0.15  # an overlap with the part's last event that makes a peak its echo
ALERT_MARGIN = 0.15  # an alert needs this much more confidence than an event
ALERT_LIFE_S = 0.65
HALVES = (UPPER_FACE, LOWER_FACE)


class PeakDecoder:
    def __init__(self, context: DecodingContext, calibration: tuple[float, float]) -> None:
        self._context = context
        self._calibrations = calibration, calibration, (1.0, 0.0)  # blinks need none
        self._readings: deque[NetworkOutput] = deque(maxlen=SMOOTHING + SETTLING)
        self._scores = [deque([-30.0] * (2 * SETTLING + 1), maxlen=2 * SETTLING + 1) for _ in self._calibrations]
        self._alerts: dict[int, tuple[float, Event]] = {}
        self._alerted_s = dict.fromkeys(HALVES, -np.inf)
        self.last: dict[int, Event] = {}  # by part

    def step(self, now: NetworkOutput) -> Iterator[Event]:
        self._readings.append(now)
        if len(self._readings) < SMOOTHING + SETTLING:
            return
        ended = [self._readings[k].logits[out.ENDED : out.PEAKED] for k in range(-SMOOTHING, 0)]
        for part, logits in enumerate(zip(*ended, strict=True)):
            (scores := self._scores[part]).append(sum(logits) / SMOOTHING)
            if scores[SETTLING - 1] < scores[SETTLING] and scores.index(max(scores)) == SETTLING:
                slope, offset = self._calibrations[part]
                if (confidence := scalar_sigmoid(slope * scores[SETTLING] + offset)) >= self._context.threshold:
                    yield from self._settle(part, confidence, now)
        if self._alerts or max(now.chances[out.PEAKED : out.HELD]) > self._context.threshold:
            for half in HALVES:
                yield from self._alert(half, now)

    def finish(self) -> Iterator[Event]:
        """A movement that was under way at the end may have been anything, but it is not dropped in silence."""
        for raised_s, alert in self._alerts.values():
            unfinished = self._context.end_s - 0.25 < raised_s <= self._context.end_s
            ending = make_event(
                self._context.history, alert.id, alert.kind, alert.onset_s, alert.apex_s, self._context.end_s
            )
            yield (
                replace(ending, aus=alert.aus, confidence=alert.confidence, cut=True)
                if unfinished
                else replace(alert, state=EventState.WITHDRAWN)
            )

    def _settle(self, part: int, confidence: float, now: NetworkOutput) -> Iterator[Event]:
        peak = list(self._readings)[:SMOOTHING]
        guess_s = np.mean([reading.boundaries_s(part) for reading in peak], axis=0)
        parts: tuple[int, ...] = (part,)
        if part in HALVES:
            other = max(self._readings, key=lambda reading: reading.logits[out.ENDED + 1 - part])
            apart_s = np.abs(other.boundaries_s(1 - part) - guess_s)[[0, 3]].max()
            parts = HALVES if other.chances[out.ENDED + 1 - part] > 0.5 and apart_s < TOGETHER_S else parts
        units = np.mean([reading.units for reading in peak], axis=0)
        event = self._context.timed(now, parts, guess_s, SPREAD_S, units, peak[0].covered)
        if event is None or (part in self.last and overlap(event, self.last[part]) > SAME):
            return
        alerts = [
            self._alerts.pop(p)[1] for p in parts if p in self._alerts and self._alerts[p][1].onset_s < event.apex_s
        ]
        event = replace(
            event, id=alerts[0].id if alerts else next(self._context.numbers), confidence=round(confidence, 3)
        )
        self.last |= dict.fromkeys(parts, event)
        yield event
        yield from (replace(alert, state=EventState.WITHDRAWN) for alert in alerts[1:])

    def _alert(self, half: int, now: NetworkOutput) -> Iterator[Event]:
        if half in self._alerts and now.time_s - self._alerts[half][0] > ALERT_LIFE_S:
            yield replace(self._alerts.pop(half)[1], state=EventState.WITHDRAWN)
        confidence = float(now.chances[out.PEAKED + half])
        if confidence < min(self._context.threshold + ALERT_MARGIN, 0.97) or now.time_s > self._context.end_s:
            return
        fresh = now.time_s - self._alerted_s[half] > 0.2
        self._alerted_s[half] = now.time_s
        if fresh and half not in self._alerts:
            apex_s = max(now.time_s - out.PEAKED_S[0], self._context.start_s)
            onset_s = min(max(float(now.boundaries_s(half)[0]), self._context.start_s), apex_s)
            alert = make_event(self._context.history, next(self._context.numbers), "micro", onset_s, apex_s, now.time_s)
            alert = replace(
                alert,
                state=EventState.PROVISIONAL,
                aus=format_units(name_units(now.units, (half,))),
                confidence=round(confidence, 3),
            )
            self._alerts[half] = now.time_s, alert
            yield alert
