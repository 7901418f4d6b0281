"""Events, and what it takes to be a spotter of them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.segment import Measurements
from fleeting.analysis.settings import Settings
from fleeting.kernels.backend import Backend
from fleeting.kernels.spec import Float32Array


class Phase(IntEnum):
    NEUTRAL = 0
    ONSET = 1
    APEX = 2
    OFFSET = 3


class EventState(StrEnum):
    PROVISIONAL = "provisional"  # raised soon after an apex; the same id comes again as one of the others
    FINAL = "final"
    WITHDRAWN = "withdrawn"


@dataclass(frozen=True)
class Event:
    """Apart from `id` and `state`, the fields are the columns of events.csv. NaN is a value that was not measured."""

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
    cut: bool = False  # it had begun before, or had not ended when, the face could be measured

    @property
    def boundaries_s(self) -> tuple[float, ...]:
        """The onset, the start and end of the apex, and the offset."""
        start_s, end_s = self.onset_s + self.onset_phase_ms / 1000, self.offset_s - self.offset_phase_ms / 1000
        apex = (self.apex_s, self.apex_s) if math.isnan(start_s) else (start_s, end_s)
        return tuple(sorted((self.onset_s, *apex, self.offset_s)))


@dataclass(frozen=True)
class SpotterOutput:
    scores: Float32Array  # (frames,), from 0 to 1
    covered: NDArray[np.bool_]  # (frames, regions)
    events: list[Event]
    phases: NDArray[np.intp] | None = None  # (frames, regions), of `Phase`


class Spotter(Protocol):
    """Made anew for each segment."""

    delay_s: float  # from a brief movement's offset to its final event

    def push(self, measured: Measurements) -> SpotterOutput: ...

    def finish(self) -> list[Event]:
        """Settle every event that is still open."""


class Classifier(Protocol):
    """What a model file holds."""

    @property
    def method(self) -> str: ...

    def spotter(
        self, backend: Backend, settings: Settings, fps: float, first: Measurements, numbers: Iterator[int]
    ) -> Spotter:
        """For the segment that begins with `first`. Events take their ids from `numbers`."""
