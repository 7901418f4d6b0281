"""Runs Pfister et al. 2011 as a sliding window.

The first stage says whether a window holds a micro-expression, and the second says of which class. The paper calls
them phases 1 and 2. A run of consecutive windows that the first stage accepts makes one event.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.evaluation.corpus import DETECTION_CLASSES, boundaries_from_apex
from fleeting.analysis.events import Event, EventState
from fleeting.analysis.face.masks import PATCH_SHAPE
from fleeting.analysis.face.regions import FLOW_POINTS
from fleeting.analysis.methods.pfister.classifiers import MAX_CLASSES, Forest, Svm, compute_kernels, squared_norms
from fleeting.analysis.methods.pfister.features import (
    COUNTS_SHAPE,
    FIRST_GRID_SIZE,
    GRIDS,
    TIM_LENGTHS,
    count_textures,
    grid_histograms,
)
from fleeting.analysis.methods.pfister.model_face import MESH_POINTS, crop_map
from fleeting.analysis.settings import Settings
from fleeting.analysis.spotter import Spotter, SpotterOutput
from fleeting.analysis.timing import MotionHistory, fit_event, make_event
from fleeting.analysis.tracking.measurements import Measurements
from fleeting.arrays import DeviceArray, Float64Array
from fleeting.errors import FleetingError
from fleeting.kernels.backends.base import Backend

STRIDE_S = 0.05  # from one window to the next
MIN_WINDOW_S = 0.1
MAX_WINDOW_S = 0.6
BEST_WINDOWS = 3  # an event's confidence is the mean score of this many, so that one stray window makes no event
MAX_RUN_S = 1.5
BATCH_FRAMES = 128  # the windows that end within this many frames are scored together
BOUNDARY_SPREAD_S = np.full(4, 0.06)  # how far the curve fit may move each boundary: a window places it only loosely


@dataclass(frozen=True)
class Stage:
    """One of the two trained classifiers. A forest sees only the first grid, as in the paper."""

    tim_length: int
    classes: tuple[str, ...]
    machine: Svm | Forest
    support: NDArray[Any]  # (support vectors, *COUNTS_SHAPE) counts. A forest has none.

    def __post_init__(self) -> None:
        if self.tim_length not in TIM_LENGTHS or not 2 <= len(self.classes) <= MAX_CLASSES:
            raise FleetingError("its TIM length or its classes are wrong")
        if isinstance(self.machine, Forest):
            self.machine.check(len(self.classes), FIRST_GRID_SIZE)
            return
        support = self.support
        if support.shape[1:] != COUNTS_SHAPE or support.dtype.kind != "u" or not support.any(-1).all():
            raise FleetingError("its support vectors are damaged")
        self.machine.check(len(self.classes), len(support), len(GRIDS))


class _StageScorer:
    """Scores windows with one stage, whose support vectors it keeps in a backend's memory."""

    def __init__(self, backend: Backend, stage: Stage) -> None:
        self.stage = stage
        self._backend = backend
        # The support vectors' histograms and squared norms, for each grid that has any weight.
        self._support: dict[int, tuple[DeviceArray, Float64Array]] = {}
        if isinstance(stage.machine, Svm):
            for grid in np.flatnonzero(stage.machine.weights.any(1)).tolist():
                histograms = backend.xp.asarray(grid_histograms(stage.support, grid))
                self._support[grid] = histograms, squared_norms(backend, histograms)

    def score(self, patches: DeviceArray, windows: list[NDArray[np.intp]], crop: DeviceArray) -> Float64Array:
        """Return (windows, classes) scores. Each window is a list of indices into `patches`.

        Most of the cost is reading the support vectors, which is done once for all the windows.
        """
        backend = self._backend
        machine = self.stage.machine
        tim_length = self.stage.tim_length
        counts = backend.xp.stack(
            [count_textures(backend, patches, window, crop=crop, tim_length=tim_length) for window in windows]
        )
        if isinstance(machine, Forest):
            return machine.scores(backend.to_host(grid_histograms(counts, 0)))
        by_grid = []
        for grid, (support, support_norms) in self._support.items():
            kernels = compute_kernels(backend, grid_histograms(counts, grid), support, support_norms)
            by_grid.append(np.einsum("k,krs->rs", machine.weights[grid], kernels))
        return machine.scores(np.sum(by_grid, axis=0), len(self.stage.classes))

    def warm_up(self) -> None:
        """Score one blank window, so that every kernel is compiled before the frames arrive."""
        xp = self._backend.xp
        crop = xp.asarray(crop_map(np.eye(MESH_POINTS, 3)))
        self.score(xp.zeros((2, *PATCH_SHAPE), np.float32), [np.arange(2)], crop)


@dataclass(frozen=True)
class PfisterClassifier:
    """The trained stages, and the length of the window that they are run on."""

    method: ClassVar[str] = "pfister"
    window_s: float
    stages: tuple[Stage, ...]  # the second is left out where the corpus had no classes
    classes_are_units: bool = False
    # By the backend's name. They are made on first use, and shared by all segments.
    _scorers: dict[str, list[_StageScorer]] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        starts_with_detection = len(self.stages) > 0 and self.stages[0].classes == DETECTION_CLASSES
        if not MIN_WINDOW_S <= self.window_s <= MAX_WINDOW_S or not starts_with_detection:
            raise FleetingError("its window or its first phase is wrong")

    def spotter(
        self, backend: Backend, settings: Settings, fps: float, first: Measurements, event_ids: Iterator[int]
    ) -> Spotter:
        """Return a spotter for the segment that begins with `first`."""
        if backend.name not in self._scorers:
            self._scorers[backend.name] = [_StageScorer(backend, stage) for stage in self.stages[:2]]
            for scorer in self._scorers[backend.name]:
                scorer.warm_up()
        return _PfisterSpotter(
            self,
            scorers=self._scorers[backend.name],
            backend=backend,
            settings=settings,
            fps=fps,
            first=first,
            event_ids=event_ids,
        )


@dataclass
class _WindowRun:
    """Consecutive windows that the first stage accepted."""

    scores: list[float] = field(default_factory=list)
    best: Event | None = None  # the window with the highest score, and its class
    provisional: Event | None = None  # the event that was raised for this run

    @property
    def confidence(self) -> float:
        return round(sum(sorted(self.scores)[-BEST_WINDOWS:]) / BEST_WINDOWS, 3)


class _PfisterSpotter:
    """Finds the events of one segment. A window is named by its `end`: the count of frames up to and with its last."""

    def __init__(
        self,
        classifier: PfisterClassifier,
        *,
        scorers: list[_StageScorer],
        backend: Backend,
        settings: Settings,
        fps: float,
        first: Measurements,
        event_ids: Iterator[int],
    ) -> None:
        self.delay_s = classifier.window_s
        self._classes_are_units = classifier.classes_are_units
        self._detector = scorers[0]
        self._recognizer = scorers[1] if len(scorers) > 1 else None
        self._xp = backend.xp
        self._event_ids = event_ids
        self._threshold = 1 - settings.sensitivity
        self._window_frames = round(classifier.window_s * fps) + 1
        self._stride = max(1, round(STRIDE_S * fps))
        self._max_run_windows = MAX_RUN_S * fps / self._stride
        self._history = MotionHistory(first.first_frame)
        self._start_s = float(first.times_s[0])

        # Ring buffers of the latest frames.
        self._capacity = self._window_frames + BATCH_FRAMES
        self._patches = backend.xp.empty((self._capacity, *PATCH_SHAPE), np.float32)
        self._times_s = np.empty(self._capacity)
        self._frame_count = 0

        self._face_shape: Float64Array = np.empty(0)
        self._crop: DeviceArray = None  # the crop map for that shape
        self._last_score = 0.0
        self._run = _WindowRun()

    def push(self, measured: Measurements) -> SpotterOutput:
        """Judge each window that ends in these frames. A frame's score is that of the last window to have ended."""
        face = measured.aligned_face
        assert face
        self._history.add(measured)
        if not np.array_equal(face.shape, self._face_shape):
            self._face_shape = face.shape
            self._crop = self._xp.asarray(crop_map(face.shape))
        scores = np.empty(len(measured.times_s), np.float32)
        events: list[Event] = []
        frames_before = self._frame_count
        done = 0
        while done < len(scores):
            ends = self._store_batch(face.patches[done:], measured.times_s[done:])
            scores[done:] = self._last_score
            for end, score in zip(ends, self._detect(ends), strict=True):
                events += self._add_window(end, score)
                scores[end - 1 - frames_before :] = score
                self._last_score = score
            done = self._frame_count - frames_before
        return SpotterOutput(scores, ~measured.in_view, events)

    def finish(self) -> list[Event]:
        """Close the open run.

        A segment that is too short for BEST_WINDOWS windows, such as a corpus's clip, makes up the number with the
        window that ends at its last frame, provided that it fills over half of that window.
        """
        end = self._frame_count
        windows = max(0, (end - self._window_frames) // self._stride + 1)
        events: list[Event] = []
        if windows < BEST_WINDOWS and end > self._window_frames / 2:
            (score,) = self._detect([end])
            events += self._add_window(end, score, repeats=BEST_WINDOWS - windows)
        events += self._close_run(end)
        return events

    def _store_batch(self, patches: DeviceArray, times_s: Float64Array) -> list[int]:
        """Copy the first of these frames, up to a batch, into the ring. Return the windows that they complete."""
        slot = self._frame_count % self._capacity
        count = min(len(times_s), self._capacity - slot, BATCH_FRAMES)
        self._patches[slot : slot + count] = patches[:count]
        self._times_s[slot : slot + count] = times_s[:count]
        earliest_end = max(self._frame_count + 1, self._window_frames)
        self._frame_count += count
        ends = range(earliest_end, self._frame_count + 1)
        return [end for end in ends if (end - self._window_frames) % self._stride == 0]

    def _slots(self, end: int) -> NDArray[np.intp]:
        """Return where in the ring each frame of a window is."""
        return np.arange(max(0, end - self._window_frames), end) % self._capacity

    def _detect(self, ends: list[int]) -> list[float]:
        """Return each window's score for holding a micro-expression."""
        if not ends:
            return []
        scores = self._detector.score(self._patches, [self._slots(end) for end in ends], self._crop)
        return [float(present) for _, present in scores]

    def _add_window(self, end: int, score: float, repeats: int = 1) -> Iterator[Event]:
        """Extend the run with a window, or close the run. Yield the provisional or final event that this causes."""
        run = self._run
        if score < self._threshold or len(run.scores) > self._max_run_windows:
            yield from self._close_run(end)
            return
        if score > max(run.scores, default=0):
            run.best = self._describe_window(end)
        run.scores += [score] * repeats
        if run.best and not run.provisional and run.confidence >= self._threshold:
            run.provisional = replace(
                run.best, id=next(self._event_ids), state=EventState.PROVISIONAL, confidence=run.confidence
            )
            yield run.provisional

    def _describe_window(self, end: int) -> Event:
        """Return an event that spans a window, with the class that the second stage gives it."""
        slots = self._slots(end)
        onset_s, offset_s = self._times_s[slots[[0, -1]]].tolist()
        event = make_event(self._history, -1, "micro", onset_s, (onset_s + offset_s) / 2, offset_s)
        if self._recognizer is None:
            return event
        scores = self._recognizer.score(self._patches, [slots], self._crop)
        label = self._recognizer.stage.classes[scores.argmax()]
        return replace(event, label=label, aus=label if self._classes_are_units else "")

    def _close_run(self, end: int) -> Iterator[Event]:
        """Start a new run. If the old one raised an event, time that event by a curve fit and yield it as final."""
        run = self._run
        self._run = _WindowRun()
        if run.best is None or run.provisional is None:
            return
        span_s = (self._start_s, float(self._times_s[(end - 1) % self._capacity]))
        guess_s = np.array(boundaries_from_apex(run.best.onset_s, None, run.best.offset_s))
        all_flow_points = np.ones(len(FLOW_POINTS), bool)
        event = fit_event(self._history, span_s, guess_s, BOUNDARY_SPREAD_S, all_flow_points)
        if event is None:
            event = run.best
        yield replace(event, id=run.provisional.id, aus=run.best.aus, label=run.best.label, confidence=run.confidence)
