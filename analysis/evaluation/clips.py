"""Cuts the training clips out of a video as it is analyzed, and collects a method's features of them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from fleeting.analysis.evaluation.corpus import Annotation
from fleeting.analysis.evaluation.samples import MAX_CLIP_S, FeatureArrays
from fleeting.analysis.events import Event
from fleeting.analysis.settings import Settings
from fleeting.analysis.spotter import Classifier, Spotter, SpotterOutput
from fleeting.analysis.tracking.measurements import AlignedFace, Measurements
from fleeting.arrays import Float64Array
from fleeting.kernels.backends.base import Backend

CONTEXT_S = 0.15  # kept on each side of a clip
MIN_COVERAGE = 0.8  # the fraction of a clip that one segment must cover


class FeatureCollector(Classifier, Protocol):
    """Takes a classifier's place in the pipeline and keeps features, so that training sees what a spotter will."""

    features: dict[int, FeatureArrays]


@dataclass(frozen=True)
class ExtractedClip:
    """The stabilized frames of one clip, with up to CONTEXT_S before and after it."""

    times_s: Float64Array
    aligned_face: AlignedFace
    within: slice  # the frames of the clip itself


class _Piece(NamedTuple):
    """The frames of a clip that came in one chunk."""

    times_s: Float64Array
    aligned_face: AlignedFace


class ClipExtractor:
    """Yields each annotation's index and frames as soon as they have passed.

    An annotation that is too long, or through which no face was measured, is never yielded.
    """

    def __init__(self, annotations: list[Annotation], xp: Any) -> None:
        self._annotations = annotations
        self._xp = xp
        # The pieces so far of each clip that is still awaited, by its index.
        self._pending: dict[int, list[_Piece]] = {
            index: [] for index, annotation in enumerate(annotations) if annotation.duration_s <= MAX_CLIP_S
        }

    def push(self, measured: Measurements) -> Iterator[tuple[int, ExtractedClip]]:
        """Take the next frames of the segment, and yield the clips that they complete."""
        face = measured.aligned_face
        assert face
        times_s = measured.times_s
        for index, pieces in list(self._pending.items()):
            start_s = self._annotations[index].onset_s - CONTEXT_S
            stop_s = self._annotations[index].offset_s + CONTEXT_S
            if start_s <= times_s[-1] and stop_s > times_s[0]:
                frames = slice(*np.searchsorted(times_s, (start_s, stop_s)))
                copied_face = replace(face, patches=face.patches[frames].copy())
                pieces.append(_Piece(times_s[frames], copied_face))
            if stop_s <= times_s[-1]:
                yield from self._close(index)

    def end_segment(self) -> Iterator[tuple[int, ExtractedClip]]:
        """Yield the unfinished clips that the segment covered well enough. The others wait for a later segment."""
        for index in list(self._pending):
            yield from self._close(index)

    def _close(self, index: int) -> Iterator[tuple[int, ExtractedClip]]:
        pieces = self._pending[index]
        self._pending[index] = []
        clip = self._join(self._annotations[index], pieces)
        if clip is not None:
            del self._pending[index]
            yield index, clip

    def _join(self, annotation: Annotation, pieces: list[_Piece]) -> ExtractedClip | None:
        """Join the pieces of a clip. Return None if they cover too little of it."""
        if not pieces:
            return None
        times_s = np.concatenate([piece.times_s for piece in pieces])
        first_face = pieces[0].aligned_face
        period_s = 1 / first_face.conditions.fps
        limits_s = (annotation.onset_s - period_s / 2, annotation.offset_s + period_s / 2)
        start, stop = np.searchsorted(times_s, limits_s).tolist()
        if stop - start < 2:
            return None
        covered_s = np.ptp(times_s[start:stop]) + 1.5 * period_s
        if covered_s < MIN_COVERAGE * annotation.duration_s:
            return None
        patches = self._xp.concatenate([piece.aligned_face.patches for piece in pieces])
        return ExtractedClip(times_s, replace(first_face, patches=patches), slice(start, stop))


ClipFeatureFunction: TypeAlias = Callable[[Backend, Settings, ExtractedClip], FeatureArrays]


class ClipCollector:
    """A `FeatureCollector` that applies a function to each clip of one video. It is its own spotter.

    `features` has an entry for each annotation that could be measured, by the annotation's index.
    """

    method = "collector"
    delay_s = 0.0

    def __init__(self, extract: ClipFeatureFunction, backend: Backend, annotations: list[Annotation]) -> None:
        self.features: dict[int, FeatureArrays] = {}
        self._extract = extract
        self._backend = backend
        self._extractor = ClipExtractor(annotations, backend.xp)

    def spotter(
        self, backend: Backend, settings: Settings, fps: float, first: Measurements, event_ids: Iterator[int]
    ) -> Spotter:
        self._settings = settings
        self._fps = np.array(float(fps))
        return self

    def push(self, measured: Measurements) -> SpotterOutput:
        self._keep(self._extractor.push(measured))
        return SpotterOutput(np.zeros(len(measured.times_s), np.float32), ~measured.in_view, [])

    def finish(self) -> list[Event]:
        self._keep(self._extractor.end_segment())
        return []

    def _keep(self, clips: Iterable[tuple[int, ExtractedClip]]) -> None:
        for index, clip in clips:
            self.features[index] = self._extract(self._backend, self._settings, clip) | {"fps": self._fps}
