"""Movements that go on for as long as they like: macro-expressions, speech, and the head's own motion."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from fleeting.analysis.action_units import LOWER_FACE, UPPER_FACE
from fleeting.analysis.events import Event, overlap
from fleeting.analysis.methods.window import outputs as out
from fleeting.analysis.methods.window.decoding import DecodingContext, NetworkOutput
from fleeting.analysis.timing import make_event
from fleeting.arrays import Float64Array

BRIDGE_S = 0.2  # a score may dip for this long without ending its run
PAUSE_S = 0.6  # and speech for this long
SHORTEST_SPEECH_S = 0.5  # less is a single syllable at most, which any movement of the jaw can pass for
SURE_TICKS = 6  # a run's confidence is the mean of its best ticks, so a blip has little
GUESS_TICKS = 20  # the classifier places the onset and names the units in a run's first ticks
LONGEST_S = 8.0  # an expression held for longer has become the face at rest
MIN_PX = 0.6  # on the calibration people, most smaller macro-expressions were drift
SPREAD_S = np.array([0.08, 0.1, 0.2, 0.1])  # of the guesses at the four moments
ALREADY_TOLD = 0.4  # the overlap with a brief event that makes them the same
TOGETHER_S = 0.5  # the halves make one event if they end within this, and began within half of it
MOVING = 0.25  # eye distances a second: about 16 mm, or 14 degrees of turn
HEAD_WINDOW_S = 0.2


@dataclass
class Run:
    """Ticks at which a score was high."""

    first: list[NetworkOutput] = field(default_factory=list)
    best: list[float] = field(default_factory=list)
    last_s: float = 0.0

    def add(self, now: NetworkOutput, score: float) -> None:
        self.first = [*self.first, now][:GUESS_TICKS]
        self.last_s = now.time_s
        self.best = sorted([*self.best, score])[-SURE_TICKS:]

    @property
    def confidence(self) -> float:
        return sum(self.best) / SURE_TICKS

    def guess_s(self, part: int) -> Float64Array:
        return np.asarray(np.median([reading.boundaries_s(part) for reading in self.first], axis=0))


class MacroDecoder:
    def __init__(self, context: DecodingContext, brief: dict[int, Event]) -> None:
        """`brief` is each half's last brief event, which may be the same movement."""
        self._context = context
        self._brief = brief
        self._runs: dict[int, Run] = {}
        self._spent = [False, False]  # by half: its expression outlasted LONGEST_S, and has not let go since

    def step(self, now: NetworkOutput) -> Iterator[Event]:
        for half in UPPER_FACE, LOWER_FACE:
            score = now.chances[out.HELD + half]
            high = score > self._context.threshold * (0.6 if half in self._runs or self._spent[half] else 1)
            self._spent[half] &= high
            if high and not self._spent[half] and now.time_s <= self._context.end_s + out.LETS_GO_S:
                self._runs.setdefault(half, Run()).add(now, score)
        for half in UPPER_FACE, LOWER_FACE:
            run = self._runs.get(half)
            twin = self._runs.get(1 - half)
            if run is None or not self._over(run, now):
                continue
            self._spent[half] = run.last_s - run.first[0].time_s >= LONGEST_S - BRIDGE_S
            if twin is None or abs(twin.guess_s(1 - half)[0] - run.guess_s(half)[0]) > TOGETHER_S / 2:
                yield from self._close((half,), now)
            elif self._over(twin, now):
                yield from self._close((UPPER_FACE, LOWER_FACE), now)
            elif now.time_s - run.last_s > BRIDGE_S + TOGETHER_S:
                yield from self._close((half,), now)

    def finish(self, now: NetworkOutput) -> Iterator[Event]:
        yield from self.step(replace(now, time_s=now.time_s + 2 * (BRIDGE_S + TOGETHER_S)))

    @staticmethod
    def _over(run: Run, now: NetworkOutput) -> bool:
        return now.time_s - run.last_s > BRIDGE_S or now.time_s - run.first[0].time_s > LONGEST_S

    def _close(self, halves: tuple[int, ...], now: NetworkOutput) -> Iterator[Event]:
        runs = {half: self._runs.pop(half) for half in halves}
        runs = {half: run for half, run in runs.items() if run.confidence >= self._context.threshold}
        if not runs:
            return
        lead = max(runs, key=lambda half: runs[half].confidence)
        run = runs[lead]
        onset, start = run.guess_s(lead)[:2]
        offset = max(max(each.last_s for each in runs.values()) - out.LETS_GO_S, start + 0.2)
        guess_s = np.array([onset, start, max(start, offset - 0.45), offset])
        units = np.mean([reading.units for reading in run.first], axis=0)
        event = self._context.timed(now, tuple(runs), guess_s, SPREAD_S, units, run.first[0].covered)
        if event is None or event.kind != "macro" or event.amplitude_px < MIN_PX:
            return
        if not any(half in self._brief and overlap(event, self._brief[half]) > ALREADY_TOLD for half in runs):
            cut = event.cut or self._spent[lead] or run.last_s >= self._context.end_s
            yield replace(event, id=next(self._context.numbers), confidence=round(run.confidence, 3), cut=cut)


class IntervalDecoder:
    """Speech or head motion. A spell may outlast the history, so its onset and apex are fixed as they pass."""

    def __init__(self, context: DecodingContext, kind: str) -> None:
        self._context = context
        self._kind = kind
        self._run: Run | None = None
        self._event: Event | None = None
        self._apex = (0.0, 0)
        self._last_s = 0.0

    def step(self, now: NetworkOutput) -> Iterator[Event]:
        context = self._context
        speech = self._kind == "speech"
        score = float(now.chances[out.SPEAKING]) if speech else now.head_speed / (now.head_speed + MOVING)
        lag_s = out.LETS_GO_S if speech else HEAD_WINDOW_S / 2
        if score > (0.3 if self._run else 0.5) and now.time_s <= context.end_s + lag_s:
            self._last_s = at_s = min(max(now.time_s - lag_s, context.start_s), context.end_s)
            if self._run is None:
                onset_s = float(now.boundaries_s(LOWER_FACE)[0]) if speech else now.time_s - HEAD_WINDOW_S
                onset_s = min(max(onset_s, context.start_s), at_s)
                self._run = Run()
                self._event = make_event(context.history, -1, self._kind, onset_s, at_s, at_s)
            if score > max(self._run.best, default=0):
                self._apex = round(at_s, 4), context.history.frame_at(at_s)
            self._run.add(now, score)
        elif self._run and now.time_s - self._run.last_s > (PAUSE_S if speech else BRIDGE_S):
            yield from self.finish(now)

    def finish(self, now: NetworkOutput) -> Iterator[Event]:
        run = self._run
        event = self._event
        self._run = None
        self._event = None
        shortest_s = SHORTEST_SPEECH_S if self._kind == "speech" else 0
        if run and event and run.confidence >= 0.5 and round(self._last_s, 4) - event.onset_s > shortest_s:
            (apex_s, apex) = self._apex
            offset = self._context.history.frame_at(self._last_s)
            event = replace(event, apex_s=apex_s, apex_frame=apex, offset_s=round(self._last_s, 4), offset_frame=offset)
            cut = run.last_s >= self._context.end_s or event.onset_s <= self._context.start_s
            confidence, regions = (round(run.confidence, 3), "mouth") if self._kind == "speech" else (1.0, "")
            yield replace(event, id=next(self._context.numbers), confidence=confidence, regions=regions, cut=cut)
