"""The default method, `window`: a small network that looks back over a sliding window of time steps.

Measurements are resampled to time steps (`resampling`), which become the network's inputs (`features`). Decoders turn
the network's outputs into brief events (`peaks`) and long ones (`intervals`).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.action_units import LOWER_FACE, UPPER_FACE, format_without_sides, parse_annotation
from fleeting.analysis.events import Event
from fleeting.analysis.face.regions import REGIONS
from fleeting.analysis.methods.window import outputs as out
from fleeting.analysis.methods.window.decoding import DecodingContext, NetworkOutput, scalar_sigmoid
from fleeting.analysis.methods.window.features import NetworkInputs
from fleeting.analysis.methods.window.intervals import HEAD_WINDOW_S, HeadMotionDecoder, MacroDecoder, SpeechDecoder
from fleeting.analysis.methods.window.network import Network, Weights
from fleeting.analysis.methods.window.peaks import PEAK_STEPS, SMOOTHING_STEPS, PeakDecoder
from fleeting.analysis.methods.window.resampling import HEAD_AT, HEAD_SIZE, STEP_HZ, STEP_SIZE, Resampler, step_times
from fleeting.analysis.settings import Settings
from fleeting.analysis.spotter import Spotter, SpotterOutput
from fleeting.analysis.timing import MotionHistory
from fleeting.analysis.tracking.measurements import Measurements
from fleeting.arrays import Float32Array, Float64Array
from fleeting.kernels.backends.base import Backend
from fleeting.kernels.backends.cpu_compiler import kernel

# A region becomes covered above the first probability, and stays so until it falls to the second.
COVERED_PROBABILITY = 0.85
UNCOVERED_PROBABILITY = 0.4


@dataclass(frozen=True)
class WindowClassifier:
    """The window method's `Classifier`."""

    method: ClassVar[str] = "window"
    network: Weights
    labels: dict[str, str] = field(default_factory=dict)  # the class that each set of action units stands for

    def spotter(
        self, backend: Backend, settings: Settings, fps: float, first: Measurements, event_ids: Iterator[int]
    ) -> Spotter:
        spotter = WindowSpotter(self.network, settings, fps, first=first, event_ids=event_ids)
        return _LabellingSpotter(spotter, self.labels) if self.labels else spotter


class WindowSpotter:
    """The window method's `Spotter`, for the segment that begins with `first`."""

    delay_s = out.ENDED_S[1] + (SMOOTHING_STEPS + PEAK_STEPS) / STEP_HZ

    def __init__(
        self, model: Weights, settings: Settings, fps: float, first: Measurements, event_ids: Iterator[int]
    ) -> None:
        self._resampler = Resampler()
        self._inputs = NetworkInputs(fps)
        self._network = Network(model)
        self._context = DecodingContext(
            history=MotionHistory(first.first_frame),
            start_s=float(first.times_s[0]),
            threshold=1 - settings.sensitivity,
            event_ids=event_ids,
        )
        self._peaks = PeakDecoder(self._context, model.calibration)
        self._macros = MacroDecoder(self._context, self._peaks.last_events)
        self._speech = SpeechDecoder(self._context)
        self._head_motion = HeadMotionDecoder(self._context)

        self._recent_heads = np.zeros((round(HEAD_WINDOW_S * STEP_HZ) + 1, HEAD_SIZE))  # a ring buffer
        self._step_count = 0
        self._last_step = np.empty((0, STEP_SIZE), np.float32)  # has one row once there has been a step
        self._last_output = NetworkOutput(
            time_s=self._context.start_s,
            logits=[0.0] * out.OUTPUTS,
            probabilities=[0.0] * out.OUTPUTS,
            covered=np.zeros(len(REGIONS), bool),
            head_speed=0.0,
        )

    def push(self, measured: Measurements) -> SpotterOutput:
        """Spot in the next frames. Each frame gets the score of the last time step that was complete by then."""
        self._context.history.add(measured)
        steps, completed = self._resampler.push(measured)
        completing_frames = completed.searchsorted(np.arange(len(steps)), side="right")
        by_step = self._process(steps, ~measured.in_view[completing_frames])
        assert by_step.speaking is not None
        return SpotterOutput(
            by_step.scores[completed], by_step.covered[completed], by_step.events, speaking=by_step.speaking[completed]
        )

    def finish(self) -> list[Event]:
        """Close every event. The last time step is repeated for as long as it takes to judge the last movement."""
        self._context.end_s = self._context.history.last_s
        padding = self._last_step.repeat(round(self.delay_s * STEP_HZ), axis=0)
        events = self._process(padding, np.tile(self._last_output.covered, (len(padding), 1))).events
        events += self._peaks.finish()
        events += self._macros.finish(self._last_output)
        events += self._speech.finish()
        events += self._head_motion.finish()
        return events

    def _process(self, steps: Float32Array, out_of_view: NDArray[np.bool_]) -> SpotterOutput:
        """Run the network and the decoders, and return their output for each time step.

        `out_of_view` is (steps, regions). The arrays that are returned begin with a row for the step before these.
        """
        count = len(steps)
        scores = np.empty(count + 1, np.float32)
        covered = np.empty((count + 1, len(REGIONS)), bool)
        scores[0] = max(self._last_output.probabilities[out.PEAKED : out.HELD])
        covered[0] = self._last_output.covered
        speaking = [self._speech.is_under_way]
        if not count:
            return SpotterOutput(scores, covered, [], speaking=np.array(speaking))

        logits = self._network(self._inputs(steps))
        probabilities = np.empty((count, out.OUTPUTS))
        head_speeds = np.empty(count)
        _interpret_logits(probabilities, scores, covered, logits, out_of_view)
        _measure_head_speeds(head_speeds, steps, self._recent_heads, self._step_count)
        times_s = self._context.start_s + step_times(self._step_count, count)
        self._step_count += count
        self._last_step = steps[-1:]

        events: list[Event] = []
        columns = (times_s.tolist(), logits.tolist(), probabilities.tolist(), covered[1:], head_speeds.tolist())
        for output in map(NetworkOutput, *columns):
            for decoder in (self._peaks, self._macros, self._speech, self._head_motion):
                events += decoder.step(output)
            speaking.append(self._speech.is_under_way)
            self._last_output = output
        return SpotterOutput(scores, covered, events, speaking=np.array(speaking))


@kernel
def _interpret_logits(
    probabilities: Float64Array,
    scores: Float32Array,
    covered: NDArray[np.bool_],
    logits: Float32Array,
    out_of_view: NDArray[np.bool_],
) -> None:
    """Fill the first three arrays. `scores` and `covered` begin with a row for the time step before."""
    for t in range(len(logits)):
        for k in range(out.OUTPUTS):
            probabilities[t, k] = scalar_sigmoid(logits[t, k])
        scores[t + 1] = max(probabilities[t, out.PEAKED + UPPER_FACE], probabilities[t, out.PEAKED + LOWER_FACE])
        for region in range(covered.shape[1]):
            threshold = UNCOVERED_PROBABILITY if covered[t, region] else COVERED_PROBABILITY
            covered[t + 1, region] = probabilities[t, out.COVERED + region] > threshold or out_of_view[t, region]


@kernel
def _measure_head_speeds(
    speeds: Float64Array, steps: Float32Array, recent_heads: Float64Array, steps_before: int
) -> None:
    """Fill `speeds` with the head's mean velocity over the last HEAD_WINDOW_S, as the length of all six components."""
    size = len(recent_heads)
    for t in range(len(steps)):
        newest = recent_heads[(steps_before + t) % size]
        oldest = recent_heads[max(steps_before + t + 1 - size, 0) % size]
        squares = 0.0
        for k in range(HEAD_SIZE):
            newest[k] = steps[t, HEAD_AT + k]
            squares += (newest[k] - oldest[k]) ** 2
        speeds[t] = math.sqrt(squares) / HEAD_WINDOW_S


class _LabellingSpotter:
    """Wraps a spotter, and gives each micro-expression the class that its action units stand for."""

    def __init__(self, spotter: Spotter, labels: dict[str, str]) -> None:
        self.delay_s = spotter.delay_s
        self._spotter = spotter
        self._labels = labels

    def push(self, measured: Measurements) -> SpotterOutput:
        output = self._spotter.push(measured)
        return replace(output, events=[self._label(event) for event in output.events])

    def finish(self) -> list[Event]:
        return [self._label(event) for event in self._spotter.finish()]

    def _label(self, event: Event) -> Event:
        if event.kind != "micro":
            return event
        units = format_without_sides(parse_annotation(event.aus))
        return replace(event, label=self._labels.get(units, ""))
