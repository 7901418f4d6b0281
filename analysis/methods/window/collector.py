"""Collects what the default method is fine-tuned on: the time steps of each whole segment of a video."""

from collections.abc import Iterator

import numpy as np

from fleeting.analysis.evaluation.samples import FeatureArrays
from fleeting.analysis.events import Event
from fleeting.analysis.methods.window.resampling import Resampler
from fleeting.analysis.settings import Settings
from fleeting.analysis.spotter import Spotter, SpotterOutput
from fleeting.analysis.tracking.measurements import Measurements
from fleeting.arrays import Float32Array
from fleeting.kernels.backends.base import Backend


class SegmentCollector:
    """A `FeatureCollector` for one video. It is its own spotter.

    `features` has an entry for each segment that holds a time step, numbered from 0. An entry has the segment's
    "start_s", its "fps", and under "ticks" its (steps, STEP_SIZE) time steps.
    """

    method = "collector"
    delay_s = 0.0

    def __init__(self) -> None:
        self.features: dict[int, FeatureArrays] = {}

    def spotter(
        self, backend: Backend, settings: Settings, fps: float, first: Measurements, event_ids: Iterator[int]
    ) -> Spotter:
        self._fps = float(fps)
        self._start_s = first.times_s[0]
        self._resampler = Resampler()
        self._batches: list[Float32Array] = []
        return self

    def push(self, measured: Measurements) -> SpotterOutput:
        self._batches.append(self._resampler.push(measured).steps)
        return SpotterOutput(np.zeros(len(measured.times_s), np.float32), ~measured.in_view, [])

    def finish(self) -> list[Event]:
        if any(len(batch) for batch in self._batches):
            self.features[len(self.features)] = {
                "start_s": np.array(self._start_s),
                "ticks": np.concatenate(self._batches),
                "fps": np.array(self._fps),
            }
        return []
