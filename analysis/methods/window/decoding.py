"""What the decoders share. A decoder reads the network's output at each time step, and turns it into events."""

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
    LOWER_FACE,
    LOWER_UNITS,
    UPPER_FACE,
    UPPER_UNITS,
    Action,
    format_units,
)
from fleeting.analysis.events import Event
from fleeting.analysis.methods.window import outputs as out
from fleeting.analysis.timing import MotionHistory, fit_event, select_flow_points
from fleeting.arrays import Float64Array

HALVES = (UPPER_FACE, LOWER_FACE)
OTHER_HALF = {UPPER_FACE: LOWER_FACE, LOWER_FACE: UPPER_FACE}
EXTRA_UNIT_PROBABILITY = 0.6  # at which an action unit is named beside the most probable one
MAX_LOGIT = 30.0
MAX_LOG_AGE = 1.5  # the network's guess at a boundary reaches back about 4.3 s at most

_UNITS_BY_HALF = {UPPER_FACE: UPPER_UNITS, LOWER_FACE: LOWER_UNITS}


@dataclass(slots=True)
class NetworkOutput:
    """The network's output at one time step, laid out as in `outputs`.

    It is held in lists, because NumPy takes ten times as long to read a single number.
    """

    time_s: float
    logits: list[float]
    probabilities: list[float]
    covered: NDArray[np.bool_]  # (regions,)
    head_speed: float  # in eye distances per second

    def boundaries_s(self, part: int) -> Float64Array:
        """Return the network's guess at the onset, the start and end of the apex, and the offset, for one part."""
        first = out.AGES + 4 * part
        log_ages = self.logits[first : first + 4]
        ages_s = [max(math.exp(min(log_age, MAX_LOG_AGE)) - out.AGE_FLOOR_S, 0) for log_age in log_ages]
        return np.array([self.time_s - age_s for age_s in ages_s])

    @property
    def unit_probabilities(self) -> Float64Array:
        """The UNITS and SIDES outputs, as `name_units` takes them."""
        return np.array(self.probabilities[out.UNITS : out.AGES])


@dataclass
class DecodingContext:
    """The segment that the decoders work on."""

    history: MotionHistory
    start_s: float
    threshold: float  # the least confidence that is reported
    event_ids: Iterator[int]
    end_s: float = np.inf  # set once the segment has ended. The time steps after it are padding

    def fit(
        self,
        now: NetworkOutput,
        parts: tuple[int, ...],
        *,
        guess_s: Float64Array,
        spread_s: Float64Array,
        unit_probabilities: Float64Array,
        covered: NDArray[np.bool_],
    ) -> Event | None:
        """Return an expression or a blink in these parts of the face, with its action units and fitted times.

        The result is None if the movement is hidden. The caller gives the event its id and confidence.
        """
        actions = name_units(unit_probabilities, parts)
        points = select_flow_points(parts, {unit for unit, _ in actions}, covered)
        span_s = (self.start_s, min(now.time_s, self.end_s))
        event = fit_event(self.history, span_s, guess_s=guess_s, spread_s=spread_s, points=points)
        if event is None:
            return None
        if parts == (EYELIDS,):
            return replace(event, kind="blink", aus=str(BLINK))
        return replace(event, aus=format_units(actions))


def name_units(probabilities: Float64Array, parts: Iterable[int]) -> list[Action]:
    """Return the most probable action unit of each half of the face in `parts`, and any others that are probable too.

    `probabilities` has the UNITS outputs, followed by the SIDES outputs.
    """
    actions: list[Action] = []
    for part in parts:
        if part == EYELIDS:
            continue
        first_side = out.SIDES - out.UNITS + 2 * part
        one_sided = probabilities[first_side : first_side + 2]
        sides = (int(one_sided.argmax()),) if one_sided.max() > 0.5 else BOTH_SIDES
        by_unit = {unit: probabilities[ACTION_UNITS.index(unit)] for unit in _UNITS_BY_HALF[part]}
        threshold = min(max(by_unit.values()), EXTRA_UNIT_PROBABILITY)
        actions += [(unit, sides) for unit, probability in by_unit.items() if probability >= threshold]
    return actions


def sigmoid(logits: Float64Array) -> Float64Array:
    """Return the probabilities of an array of logits."""
    return np.asarray(1 / (1 + np.exp(-np.clip(logits, -MAX_LOGIT, MAX_LOGIT))))


def scalar_sigmoid(logit: float) -> float:
    """Return the probability of one logit. Kernels can call this."""
    return 1 / (1 + math.exp(-min(max(logit, -MAX_LOGIT), MAX_LOGIT)))
