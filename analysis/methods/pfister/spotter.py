"""Pfister et al. 2011 as a sliding window: phase 1 says whether it holds a micro-expression, and phase 2 which."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.evaluation.corpus import boundaries_from_apex
from fleeting.analysis.evaluation.cross_validation import DETECTION
from fleeting.analysis.events import Event, EventState
from fleeting.analysis.face.masks import PATCH
from fleeting.analysis.face.regions import FLOW_POINTS
from fleeting.analysis.methods.pfister.classifiers import MAX_CLASSES, Forest, Svm, kernels, squares
from fleeting.analysis.methods.pfister.features import (
    GRIDS,
    SHAPE,
    SIDES,
    TIM_LENGTHS,
    count_textures,
    crop_map,
    histograms,
)
from fleeting.analysis.settings import Settings
from fleeting.analysis.spotter import Spotter, SpotterOutput
from fleeting.analysis.timing import MotionHistory, fit_event, make_event
from fleeting.analysis.tracking.segment import Measurements
from fleeting.arrays import DeviceArray, Float64Array
from fleeting.errors import FleetingError
from fleeting.kernels.backends.base import Backend

STEP_S = 0.05
WINDOW_S = 0.1, 0.6  # the shortest and the longest
RUN_WINDOWS = 3  # an event's confidence is the mean score of its best windows, so one stray window makes none
LONGEST_RUN_S = 1.5
AT_ONCE = 128  # frames whose windows are judged together
SPREAD_S = np.full(4, 0.06)  # a window places its event only loosely


@dataclass(frozen=True)
class Stage:
    """One phase. A forest sees the first grid alone, as in the paper."""

    length: int  # of TIM
    classes: tuple[str, ...]
    machine: Svm | Forest
    support: NDArray[Any]  # the support vectors' counts

    def __post_init__(self) -> None:
        if self.length not in TIM_LENGTHS or not 2 <= len(self.classes) <= MAX_CLASSES:
            raise FleetingError("its TIM length or its classes are wrong")
        if isinstance(self.machine, Forest):
            self.machine.check(len(self.classes), SIDES[0] ** 2 * SHAPE[2] * SHAPE[3])
        elif self.support.shape[1:] != SHAPE or self.support.dtype.kind != "u" or not self.support.any(-1).all():
            raise FleetingError("its support vectors are damaged")
        else:
            self.machine.check(len(self.classes), len(self.support), len(GRIDS))


class _Judge:
    """A stage whose support vectors are in a backend's memory."""

    def __init__(self, backend: Backend, stage: Stage) -> None:
        self._backend = backend
        self.stage = stage
        used = np.flatnonzero(stage.machine.weights.any(1)).tolist() if isinstance(stage.machine, Svm) else ()
        support = {grid: backend.xp.asarray(histograms(stage.support, grid)) for grid in used}
        self._support = {grid: (rows, squares(backend, rows)) for grid, rows in support.items()}

    def __call__(self, patches: DeviceArray, windows: list[NDArray[np.intp]], places: DeviceArray) -> Float64Array:
        """(windows, classes). Several at once share one read of the support vectors, which is most of the cost."""
        backend = self._backend
        machine = self.stage.machine
        counts = backend.xp.stack([count_textures(backend, patches, w, places, self.stage.length) for w in windows])
        if isinstance(machine, Forest):
            return machine.scores(backend.to_host(histograms(counts, 0)))
        parts = [
            np.einsum("k,krs->rs", machine.weights[grid], kernels(backend, histograms(counts, grid), *support))
            for grid, support in self._support.items()
        ]
        return machine.scores(np.sum(parts, axis=0), len(self.stage.classes))


@dataclass(frozen=True)
class PfisterClassifier:
    method: ClassVar[str] = "pfister"
    window_s: float
    stages: tuple[Stage, ...]  # phase 2 is left out where the corpus had no classes
    classes_are_units: bool = False
    _judges: dict[str, list[_Judge]] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not WINDOW_S[0] <= self.window_s <= WINDOW_S[1] or [s.classes for s in self.stages[:1]] != [DETECTION]:
            raise FleetingError("its window or its first phase is wrong")

    def spotter(
        self, backend: Backend, settings: Settings, fps: float, first: Measurements, numbers: Iterator[int]
    ) -> Spotter:
        if backend.name not in self._judges:
            self._judges[backend.name] = judges = [_Judge(backend, stage) for stage in self.stages[:2]]
            for judge in judges:  # compiles every kernel now
                judge(
                    backend.xp.zeros((2, *PATCH), np.float32),
                    [np.arange(2)],
                    backend.xp.asarray(crop_map(np.eye(468, 3))),
                )
        return _Spotter(self, self._judges[backend.name], backend, settings, fps, first, numbers)


@dataclass
class _Run:
    """Consecutive windows that phase 1 accepted."""

    scores: list[float] = field(default_factory=list)
    best: Event | None = None  # the best window, with its class
    alert: Event | None = None

    @property
    def confidence(self) -> float:
        return round(sum(sorted(self.scores)[-RUN_WINDOWS:]) / RUN_WINDOWS, 3)


class _Spotter:
    def __init__(
        self,
        model: PfisterClassifier,
        judges: list[_Judge],
        backend: Backend,
        settings: Settings,
        fps: float,
        first: Measurements,
        numbers: Iterator[int],
    ) -> None:
        self._model = model
        self._judges = judges
        self._xp = backend.xp
        self._numbers = numbers
        self._threshold = 1 - settings.sensitivity
        self.delay_s = model.window_s
        self._size = round(model.window_s * fps) + 1
        self._step = max(1, round(STEP_S * fps))
        self._ends = range(self._size, sys.maxsize, self._step)
        self._longest = LONGEST_RUN_S * fps / self._step
        ring = self._size + AT_ONCE
        self._patches = backend.xp.empty((ring, *PATCH), np.float32)
        self._times = np.empty(ring)
        self._history = MotionHistory(first.first_frame)
        self._start_s = float(first.times_s[0])
        self._shape: Float64Array = np.empty(0)
        self._places: DeviceArray = None
        self._frames = 0
        self._score = 0.0
        self._run = _Run()

    def push(self, measured: Measurements) -> SpotterOutput:
        assert measured.aligned_face
        self._history.add(measured)
        if not np.array_equal(measured.aligned_face.shape, self._shape):
            self._shape = measured.aligned_face.shape
            self._places = self._xp.asarray(crop_map(self._shape))
        scores = np.empty(len(measured.times_s), np.float32)
        events = list[Event]()
        at = 0
        while at < len(scores):
            slot = self._frames % len(self._times)
            count = min(len(scores) - at, len(self._times) - slot, AT_ONCE)
            self._patches[slot : slot + count] = measured.aligned_face.patches[at : at + count]
            self._times[slot : slot + count] = measured.times_s[at : at + count]
            first = self._frames
            self._frames = self._frames + count
            scores[at:] = self._score
            ends = [end for end in range(first + 1, self._frames + 1) if end in self._ends]
            for end, score in zip(ends, self._detect(ends), strict=True):
                events += self._judge(end, score, 1)
                scores[at + end - first - 1 :] = score
            at += count
        return SpotterOutput(scores, ~measured.in_view, events)

    def finish(self) -> list[Event]:
        """A segment that is too short for a run of windows, such as a corpus's clip, is judged on those it has."""
        windows = max(0, (self._frames - self._size) // self._step + 1)
        end = self._frames
        missing = (RUN_WINDOWS - windows) * (end > self._size / 2)
        return [*(self._judge(end, self._detect([end])[0], missing) if missing > 0 else ()), *self._close(end)]

    def _window(self, end: int) -> NDArray[np.intp]:
        return np.arange(max(0, end - self._size), end) % len(self._times)

    def _detect(self, ends: list[int]) -> list[float]:
        windows = list(map(self._window, ends))
        return self._judges[0](self._patches, windows, self._places)[:, 1].tolist() if windows else []

    def _judge(self, end: int, score: float, weight: int) -> Iterator[Event]:
        self._score, slots, run = score, self._window(end), self._run
        if self._score < self._threshold or len(run.scores) > self._longest:
            yield from self._close(end)
            return
        if self._score > max(run.scores, default=0):
            onset_s, offset_s = self._times[slots[[0, -1]]].tolist()
            run.best = make_event(self._history, -1, "micro", onset_s, (onset_s + offset_s) / 2, offset_s)
            for judge in self._judges[1:]:
                label = judge.stage.classes[judge(self._patches, [slots], self._places).argmax()]
                run.best = replace(run.best, label=label, aus=label * self._model.classes_are_units)
        run.scores += [self._score] * weight
        if run.best and not run.alert and run.confidence >= self._threshold:
            run.alert = replace(
                run.best, id=next(self._numbers), state=EventState.PROVISIONAL, confidence=run.confidence
            )
            yield run.alert

    def _close(self, end: int) -> Iterator[Event]:
        run = self._run
        self._run = _Run()
        if not (run.best and run.alert):
            return
        span_s = self._start_s, float(self._times[(end - 1) % len(self._times)])
        guess_s = np.array(boundaries_from_apex(run.best.onset_s, None, run.best.offset_s))
        event = fit_event(self._history, span_s, guess_s, SPREAD_S, np.ones(len(FLOW_POINTS), bool)) or run.best
        yield replace(event, id=run.alert.id, aus=run.best.aus, label=run.best.label, confidence=run.confidence)
