"""The sliding-window spotter: each tick's features to the network's outputs, and those to events.

The default method: a small network over a sliding window.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.action_units import LOWER_FACE, UPPER_FACE, format_without_sides, parse_units
from fleeting.analysis.events import Event
from fleeting.analysis.face.regions import REGIONS
from fleeting.analysis.methods.window import outputs as out
from fleeting.analysis.methods.window.decoding import DecodingContext, NetworkOutput, scalar_sigmoid
from fleeting.analysis.methods.window.features import NetworkInputs
from fleeting.analysis.methods.window.intervals import HEAD_WINDOW_S, IntervalDecoder, MacroDecoder
from fleeting.analysis.methods.window.network import Network, Weights
from fleeting.analysis.methods.window.peaks import SETTLING, SMOOTHING, PeakDecoder
from fleeting.analysis.methods.window.resampling import HEAD_AT, HEAD_SIZE, STEP_HZ, STEP_SIZE, Resampler, step_times
from fleeting.analysis.settings import Settings
from fleeting.analysis.spotter import Spotter, SpotterOutput
from fleeting.analysis.timing import MotionHistory
from fleeting.analysis.tracking.segment import Measurements
from fleeting.arrays import DeviceArray, Float32Array
from fleeting.kernels.backends.base import Backend
from fleeting.kernels.backends.cpu_compiler import kernel

COVERED, UNCOVERED = 0.85, 0.4  # the chances at which a region changes state


@kernel
def _interpret(
    chances: DeviceArray,
    scores: DeviceArray,
    covered: DeviceArray,
    speeds: DeviceArray,
    logits: DeviceArray,
    ticks: DeviceArray,
    out_of_view: DeviceArray,
    heads: DeviceArray,
    first: int,
) -> None:
    """`scores` and `covered` begin with a row for the tick before. `heads` is a ring of the head's last positions."""
    for t in range(len(logits)):
        for k in range(out.OUTPUTS):
            chances[t, k] = scalar_sigmoid(logits[t, k])
        scores[t + 1] = max(chances[t, out.PEAKED + UPPER_FACE], chances[t, out.PEAKED + LOWER_FACE])
        for region in range(covered.shape[1]):
            hidden = chances[t, out.COVERED + region] > (UNCOVERED if covered[t, region] else COVERED)
            covered[t + 1, region] = hidden or out_of_view[t, region]
        now = heads[(first + t) % len(heads)]
        then = heads[max(first + t + 1 - len(heads), 0) % len(heads)]
        squares = 0.0
        for k in range(HEAD_SIZE):
            now[k] = ticks[t, HEAD_AT + k]
            squares += (now[k] - then[k]) ** 2
        speeds[t] = math.sqrt(squares) / HEAD_WINDOW_S


class WindowSpotter:
    delay_s = out.ENDED_S[1] + (SMOOTHING + SETTLING) / STEP_HZ

    def __init__(
        self, model: Weights, settings: Settings, fps: float, first: Measurements, numbers: Iterator[int]
    ) -> None:
        self._resampler = Resampler()
        self._inputs = NetworkInputs(fps)
        self._network = Network(model)
        self._context = context = DecodingContext(
            MotionHistory(first.first_frame), float(first.times_s[0]), 1 - settings.sensitivity, numbers
        )
        self._brief = PeakDecoder(context, model.calibration)
        self._lasting = (
            MacroDecoder(context, self._brief.last),
            IntervalDecoder(context, "speech"),
            IntervalDecoder(context, "head"),
        )
        self._watchers = self._brief, *self._lasting
        self._heads = np.zeros((round(HEAD_WINDOW_S * STEP_HZ) + 1, HEAD_SIZE))
        self._ticks = 0
        self._last_tick = np.empty((0, STEP_SIZE), np.float32)
        nothing = [0.0] * out.OUTPUTS
        self._now = NetworkOutput(context.start_s, nothing, nothing, np.zeros(len(REGIONS), bool), 0.0)

    def push(self, measured: Measurements) -> SpotterOutput:
        self._context.history.add(measured)
        ticks, done = self._resampler.push(measured)
        completing_frames = done.searchsorted(np.arange(len(ticks)), side="right")
        scores, covered, events = self._read(ticks, ~measured.in_view[completing_frames])
        return SpotterOutput(scores[done], covered[done], events)

    def finish(self) -> list[Event]:
        """The face is held still for as long as it takes to judge what it did last."""
        self._context.end_s = self._context.history.last_s
        still = self._last_tick.repeat(round(self.delay_s * STEP_HZ), axis=0)
        *_, events = self._read(still, np.tile(self._now.covered, (len(still), 1)))
        events += self._brief.finish()
        for watcher in self._lasting:
            events += watcher.finish(self._now)
        return events

    def _read(
        self, ticks: Float32Array, out_of_view: NDArray[np.bool_]
    ) -> tuple[Float32Array, NDArray[np.bool_], list[Event]]:
        """Each tick's score and covered regions, after those that stood before, and the events that they settle."""
        count = len(ticks)
        events = list[Event]()
        scores = np.empty(count + 1, np.float32)
        covered = np.empty((count + 1, len(REGIONS)), bool)
        scores[0] = max(self._now.chances[out.PEAKED : out.HELD])
        covered[0] = self._now.covered
        if not count:
            return scores, covered, events
        logits = self._network(self._inputs(ticks))
        chances = np.empty((count, out.OUTPUTS))
        speeds = np.empty(count)
        _interpret(chances, scores, covered, speeds, logits, ticks, out_of_view, self._heads, self._ticks)
        times = self._context.start_s + step_times(self._ticks, count)
        self._ticks = self._ticks + count
        self._last_tick = ticks[-1:]
        for now in map(NetworkOutput, times.tolist(), logits.tolist(), chances.tolist(), covered[1:], speeds.tolist()):
            for watcher in self._watchers:
                events += watcher.step(now)
        self._now = now
        return scores, covered, events


@dataclass(frozen=True)
class WindowClassifier:
    method: ClassVar[str] = "window"
    network: Weights
    labels: dict[str, str] = field(default_factory=dict)  # the class that each set of units stands for

    def spotter(
        self, backend: Backend, settings: Settings, fps: float, first: Measurements, numbers: Iterator[int]
    ) -> Spotter:
        spotter = WindowSpotter(self.network, settings, fps, first, numbers)
        return _Labelling(spotter, self.labels) if self.labels else spotter


class _Labelling:
    def __init__(self, spotter: Spotter, labels: dict[str, str]) -> None:
        self._spotter = spotter
        self._labels = labels
        self.delay_s = spotter.delay_s

    def push(self, measured: Measurements) -> SpotterOutput:
        spotted = self._spotter.push(measured)
        return replace(spotted, events=list(map(self._labelled, spotted.events)))

    def finish(self) -> list[Event]:
        return list(map(self._labelled, self._spotter.finish()))

    def _labelled(self, event: Event) -> Event:
        label = self._labels.get(format_without_sides(parse_units(event.aus)), "")
        return replace(event, label=label) if event.kind == "micro" else event
