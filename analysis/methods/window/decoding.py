"""One tick's outputs, and what every watcher of them shares."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.action_units import (
    ACTION_UNITS,
    BLINK,
    BOTH_SIDES,
    EYELIDS,
    LOWER_UNITS,
    UPPER_UNITS,
    Action,
    format_units,
)
from fleeting.analysis.events import Event
from fleeting.analysis.methods.window import outputs as out
from fleeting.analysis.methods.window.outputs import SIDES, UNITS
from fleeting.analysis.timing import MotionHistory, fit_event, select_flow_points
from fleeting.arrays import Float64Array

SECOND_UNIT = 0.6  # the chance at which a unit is named beside the likeliest


def name_units(chances: Float64Array, parts: Iterable[int]) -> list[Action]:
    """From the UNITS and SIDES outputs: the likeliest unit of each half of the face, and any that are likely too."""
    actions: list[Action] = []
    for half in (part for part in parts if part != EYELIDS):
        units = {unit: chances[ACTION_UNITS.index(unit)] for unit in (UPPER_UNITS, LOWER_UNITS)[half]}
        alone = chances[SIDES - UNITS + 2 * half :][:2]
        sides = (int(alone.argmax()),) if alone.max() > 0.5 else BOTH_SIDES
        actions += [(unit, sides) for unit, chance in units.items() if chance >= min(max(units.values()), SECOND_UNIT)]
    return actions


def timed_event(
    history: MotionHistory,
    span_s: tuple[float, float],
    parts: tuple[int, ...],
    guess_s: Float64Array,
    spread_s: Float64Array,
    chances: Float64Array,
    covered: NDArray[np.bool_],
) -> Event | None:
    """An expression or a blink, fitted within `span_s`: from the segment's start to now. None if it is hidden."""
    actions = name_units(chances, parts)
    event = fit_event(
        history, span_s, guess_s, spread_s, select_flow_points(parts, {unit for unit, _ in actions}, covered)
    )
    if event and parts == (EYELIDS,):
        return replace(event, kind="blink", aus=str(BLINK))
    return event and replace(event, aus=format_units(actions))


def sigmoid(logits: Float64Array) -> Float64Array:
    return np.asarray(1 / (1 + np.exp(-np.clip(logits, -30, 30))))


def scalar_sigmoid(logit: float) -> float:
    return 1 / (1 + math.exp(-min(max(logit, -30.0), 30.0)))


@dataclass(slots=True)
class NetworkOutput:
    """What every tick is asked is in lists, since NumPy takes ten times as long over a single number."""

    time_s: float
    logits: list[float]
    chances: list[float]
    covered: NDArray[np.bool_]
    head_speed: float  # eye distances a second

    def boundaries_s(self, part: int) -> Float64Array:
        """The classifier's own guess at the onset, the apex's start and end, and the offset."""
        logs = self.logits[out.AGES + 4 * part :][:4]
        return np.array([self.time_s - max(math.exp(min(log, 1.5)) - out.AGE_FLOOR_S, 0) for log in logs])

    @property
    def units(self) -> Float64Array:
        return np.array(self.chances[out.UNITS : out.AGES])


@dataclass
class DecodingContext:
    history: MotionHistory
    start_s: float
    threshold: float  # the least confidence that is reported
    numbers: Iterator[int]
    end_s: float = np.inf  # set once the segment has ended; the ticks after it are made up

    def until_s(self, reading: NetworkOutput) -> float:
        return min(reading.time_s, self.end_s)

    def timed(
        self,
        now: NetworkOutput,
        parts: tuple[int, ...],
        guess_s: Float64Array,
        spread_s: Float64Array,
        units: Float64Array,
        covered: NDArray[np.bool_],
    ) -> Event | None:
        return timed_event(self.history, (self.start_s, self.until_s(now)), parts, guess_s, spread_s, units, covered)
