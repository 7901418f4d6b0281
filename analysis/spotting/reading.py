"""One tick's outputs, and what every watcher of them shares."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.events import Event
from fleeting.analysis.face.geometry import Float64Array
from fleeting.analysis.spotting import outputs as out
from fleeting.analysis.spotting.describe import timed_event
from fleeting.analysis.spotting.history import MotionHistory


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
