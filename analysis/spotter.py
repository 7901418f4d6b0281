"""The interface between the pipeline and the methods that spot events.

Each method has a `Classifier`, which holds what was learned, and makes a `Spotter` for each segment of a video. A
`TrainedModel` is a classifier together with its metadata.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.events import Event
from fleeting.analysis.settings import Settings
from fleeting.analysis.tracking.measurements import Measurements
from fleeting.arrays import Float32Array
from fleeting.errors import FleetingError
from fleeting.kernels.backends.base import Backend

# The settings that change what a classifier sees. A model must be run with those that it was trained with.
MODEL_SETTINGS = ("sigma_ms", "sigma_eyes", "vote_threshold", "no_change_deg", "regions")
_MAX_FALSE_ALARMS_PER_MINUTE = 1e6  # a model file that claims more is damaged


@dataclass(frozen=True)
class SpotterOutput:
    """What a spotter made of some consecutive frames."""

    scores: Float32Array  # (frames,): the evidence for a micro-expression, from 0 to 1
    covered: NDArray[np.bool_]  # (frames, regions): whether something hides the region
    events: list[Event]
    phases: NDArray[np.intp] | None = None  # (frames, regions) of `Phase`, if the method gives phases
    speaking: NDArray[np.bool_] | None = None  # (frames,), if the method finds speech


class Spotter(Protocol):
    """Finds the events of one segment as its frames arrive."""

    delay_s: float  # from a brief movement's offset to its final event

    def push(self, measured: Measurements) -> SpotterOutput:
        """Return the scores of the next frames, and any events that they raise, finalize or withdraw."""

    def finish(self) -> list[Event]:
        """Close every event that is still open at the end of the segment."""


class Classifier(Protocol):
    """What a method has learned, as a model file holds it."""

    @property
    def method(self) -> str: ...

    def spotter(
        self, backend: Backend, settings: Settings, fps: float, first: Measurements, event_ids: Iterator[int]
    ) -> Spotter:
        """Make a spotter for the segment that begins with `first`. Its events take their ids from the iterator."""


@dataclass(frozen=True)
class TrainedModel:
    """A classifier, with the settings that it was trained for and a record of its training.

    Its checks raise errors whose messages complete a sentence about the model's file.
    """

    classifier: Classifier
    settings: dict[str, Any] = field(default_factory=dict)  # any of MODEL_SETTINGS; the default model has none
    training: dict[str, Any] = field(default_factory=dict)
    false_alarms_per_minute: float | None = None
    measured_on: str = ""  # the videos on which that rate was measured

    def __post_init__(self) -> None:
        unexpected = set(self.settings) - set(MODEL_SETTINGS)
        if unexpected:
            raise FleetingError(f"it sets {', '.join(sorted(unexpected))}")
        Settings(**self.settings)  # checks their values
        rate = self.false_alarms_per_minute
        rate_is_valid = not rate or 0 <= rate < _MAX_FALSE_ALARMS_PER_MINUTE
        if not rate_is_valid or not isinstance(self.measured_on, str):
            raise FleetingError("its false-alarm rate is damaged")

    def adapt_settings(self, settings: Settings) -> Settings:
        """Return `settings` with the model's own in place of the defaults.

        A setting that the user changed must agree with the model's.
        """
        adopted = replace(settings, **self.settings)
        defaults = Settings()
        for name in self.settings:
            if getattr(settings, name) not in (getattr(adopted, name), getattr(defaults, name)):
                made_for = "other regions" if name == "regions" else f"{name} = {self.settings[name]:g}"
                raise FleetingError(f"The model was made for {made_for}. Leave {name} unset, or train with it.")
        return adopted

    def metadata(self) -> dict[str, Any]:
        """Return the model's entry in run.json."""
        return {
            "method": self.classifier.method,
            "false_alarms_a_minute": self.false_alarms_per_minute,
            "measured_on": self.measured_on,
        }


class MultiClassifier:
    """Runs several classifiers on one pass through one video, and acts as its own spotter.

    Of n classifiers, number k gives its events the ids k, k + n, k + 2n and so on, which is how they are told apart.
    """

    method = "several"
    delay_s = 0.0

    def __init__(self, classifiers: Sequence[Classifier]) -> None:
        self._classifiers = list(classifiers)
        self._event_ids = [count(k, len(classifiers)) for k in range(len(classifiers))]
        self._spotters: list[Spotter] = []

    def spotter(
        self, backend: Backend, settings: Settings, fps: float, first: Measurements, event_ids: Iterator[int]
    ) -> Spotter:
        self._spotters = [
            classifier.spotter(backend, settings, fps, first=first, event_ids=own_ids)
            for classifier, own_ids in zip(self._classifiers, self._event_ids, strict=True)
        ]
        return self

    def push(self, measured: Measurements) -> SpotterOutput:
        events = [event for spotter in self._spotters for event in spotter.push(measured).events]
        return SpotterOutput(np.zeros(len(measured.times_s), np.float32), ~measured.in_view, events)

    def finish(self) -> list[Event]:
        return [event for spotter in self._spotters for event in spotter.finish()]

    def split_events(self, events: list[Event]) -> list[list[Event]]:
        """Return each classifier's events, with the ids that it would have given them alone."""
        by_classifier: list[list[Event]] = [[] for _ in self._classifiers]
        for event in events:
            own_id, k = divmod(event.id, len(self._classifiers))
            by_classifier[k].append(replace(event, id=own_id))
        return by_classifier


def check_arrays(is_valid: bool, *arrays: NDArray[Any]) -> None:
    """Refuse a model's arrays unless the caller found them valid and all of their values are finite."""
    if not is_valid or not all(np.isfinite(array).all() for array in arrays):
        raise FleetingError("its arrays are damaged")
