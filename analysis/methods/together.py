"""Runs several classifiers on one pass through a video."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from fleeting.analysis.events import Classifier, Event, Spotter, SpotterOutput
from fleeting.analysis.segment import Measurements
from fleeting.analysis.settings import Settings
from fleeting.kernels.backend import Backend


class MultiClassifier:
    """For one video. Each classifier's events take ids that leave their own remainder, by which they are told apart."""

    method, delay_s = "several", 0.0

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
