"""A classifier, with the settings that it was made for and the account of its training.

Runs several classifiers on one pass through a video.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.events import Event
from fleeting.analysis.settings import Settings
from fleeting.analysis.tracking.segment import Measurements
from fleeting.arrays import Float32Array
from fleeting.errors import FleetingError
from fleeting.kernels.backends.base import Backend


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


# Those that change what a classifier sees.
MODEL_SETTINGS = ("sigma_ms", "sigma_eyes", "vote_threshold", "no_change_deg", "regions")


@dataclass(frozen=True)
class TrainedModel:
    classifier: Classifier
    settings: dict[str, Any] = field(default_factory=dict)  # of BINDING; the default model holds none
    training: dict[str, Any] = field(default_factory=dict)
    false_alarms_a_minute: float | None = None
    measured_on: str = ""

    def __post_init__(self) -> None:
        if not set(self.settings) <= set(MODEL_SETTINGS):
            raise FleetingError(f"it sets {', '.join(sorted(set(self.settings) - set(MODEL_SETTINGS)))}")
        Settings(**self.settings)
        if not isinstance(self.measured_on, str) or not 0 <= (self.false_alarms_a_minute or 0) < 1e6:
            raise FleetingError("its false-alarm rate is damaged")

    def adopt(self, settings: Settings) -> Settings:
        """The model's own settings in place of the defaults. One that the user changed must agree with it."""
        adopted = replace(settings, **self.settings)
        usual = Settings()
        for name in self.settings:
            if getattr(settings, name) not in (getattr(adopted, name), getattr(usual, name)):
                made_for = "other regions" if name == "regions" else f"{name} = {self.settings[name]:g}"
                raise FleetingError(f"The model was made for {made_for}. Leave {name} unset, or train with it.")
        return adopted

    def account(self) -> dict[str, Any]:
        """As run.json has it."""
        return {
            "method": self.classifier.method,
            "false_alarms_a_minute": self.false_alarms_a_minute,
            "measured_on": self.measured_on,
        }


class MultiClassifier:
    """For one video. Each classifier's events take ids that leave their own remainder, by which they are told apart."""

    method = "several"
    delay_s = 0.0

    def __init__(self, classifiers: Sequence[Classifier]) -> None:
        self._numbered = [(classifier, count(k, len(classifiers))) for k, classifier in enumerate(classifiers)]

    def spotter(
        self, backend: Backend, settings: Settings, fps: float, first: Measurements, numbers: Iterator[int]
    ) -> Spotter:
        self._spotters = [one.spotter(backend, settings, fps, first, own) for one, own in self._numbered]
        return self

    def push(self, measured: Measurements) -> SpotterOutput:
        events = [event for spotter in self._spotters for event in spotter.push(measured).events]
        return SpotterOutput(np.zeros(len(measured.times_s), np.float32), ~measured.in_view, events)

    def finish(self) -> list[Event]:
        return [event for spotter in self._spotters for event in spotter.finish()]

    def apart(self, events: list[Event]) -> list[list[Event]]:
        """As each would have given them alone."""
        size = len(self._numbered)
        return [[replace(e, id=e.id // size) for e in events if e.id % size == k] for k in range(size)]


def check_arrays(sound: bool, *arrays: NDArray[Any]) -> None:
    if not sound or not all(np.isfinite(array).all() for array in arrays):
        raise FleetingError("its arrays are damaged")
