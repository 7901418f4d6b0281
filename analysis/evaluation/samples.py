"""Which stretches of a video are learnt from, and their steadied pixels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.evaluation.corpus import NONE, UNSURE, Annotation, LabelledVideo, boundaries_from_apex
from fleeting.analysis.tracking.segment import AlignedFace, Measurements
from fleeting.arrays import Float64Array

FeatureArrays: TypeAlias = dict[str, NDArray[Any]]
FALLBACK = "makeshift"  # the kind of a negative from the start of a clip that holds nothing but its expression
FALLBACK_FRACTION = 0.2  # of the rise, in which the skin has moved about a tenth of its way
LONGEST_S = 3.0
DEFAULT_S = 0.3  # the length of a negative that has no positive to match
CLEAR_S = 0.1  # between a negative and any micro-expression
CONTEXT_S = 0.15  # is kept on each side of a stretch
WHOLE_ENOUGH = 0.8  # the share of a stretch that one segment must cover


@dataclass(frozen=True)
class Sample:
    video: LabelledVideo
    mark: Annotation
    features: FeatureArrays
    called_micro: bool  # as `positive`, unless the labels were shuffled

    @property
    def positive(self) -> bool:
        return self.mark.kind == "micro"

    @property
    def person(self) -> str:
        return self.video.person

    @property
    def fps(self) -> float:
        """As it was analysed."""
        return float(self.features["fps"])


@dataclass(frozen=True)
class ExtractedClip:
    times_s: Float64Array
    aligned_face: AlignedFace
    within: slice  # the stretch itself, without its context


def training_clips(video: LabelledVideo) -> list[Annotation]:
    """Each micro-expression, and a negative as long as each. Only times decide them, so labels may change.

    Where the video has other movements, such as blinks, half of the negatives are put on those.
    """
    seconds = video.footage.seconds
    micros = video.micros
    rng = np.random.default_rng([round(1e4 * time) for mark in video.marks for time in mark.boundaries_s])
    barred = np.array([(m.onset_s, m.offset_s) for m in video.marks if m.kind in ("micro", UNSURE)]).reshape(-1, 2)
    others = [(m.onset_s + m.boundaries_s[2]) / 2 for m in video.marks if m.kind not in ("micro", UNSURE, NONE)]

    def negative(length_s: float, low_s: float, high_s: float) -> list[Annotation]:
        starts = rng.uniform(low_s, max(high_s - length_s, low_s), 200)
        if others and rng.random() < 0.5:
            starts[:20] = rng.choice(others, 20) - length_s * rng.uniform(0.2, 0.7, 20)
        clear = (starts[:, None] > barred[:, 1] + CLEAR_S) | (starts[:, None] + length_s < barred[:, 0] - CLEAR_S)
        fitting = starts[clear.all(1) & (starts >= low_s) & (starts + length_s <= high_s)]
        return [Annotation(NONE, boundaries_from_apex(start, None, start + length_s)) for start in fitting[:1].tolist()]

    chosen = list(micros)
    for mark in micros:
        rise_s = FALLBACK_FRACTION * (mark.boundaries_s[1] - mark.onset_s)
        start = Annotation(
            FALLBACK, boundaries_from_apex(mark.onset_s, None, mark.onset_s + max(rise_s, 1.5 / video.footage.fps))
        )
        chosen += negative(mark.offset_s - mark.onset_s, video.footage.take.start, seconds) or [start]
    for mark in (mark for mark in video.marks if mark.kind == NONE):
        chosen += [mark] if mark.offset_s - mark.onset_s < 1 else negative(DEFAULT_S, mark.onset_s, mark.offset_s)
    return chosen or negative(min(DEFAULT_S, seconds), 0, seconds)


def balance_samples(samples: list[Sample]) -> list[Sample]:
    """No more negatives than positives, and makeshift ones only where real ones are scarce."""
    positives = sum(sample.positive for sample in samples)
    real = [index for index, sample in enumerate(samples) if sample.mark.kind == NONE]
    makeshift = [index for index, sample in enumerate(samples) if sample.mark.kind == FALLBACK]
    rng = np.random.default_rng(0)
    kept = {*[*rng.permutation(real), *rng.permutation(makeshift if len(real) < positives / 2 else [])][:positives]}
    return [sample for index, sample in enumerate(samples) if sample.positive or index in kept]


class ClipExtractor:
    """Gives each mark's index and pixels as soon as they have passed. One whose face was not measured never comes."""

    def __init__(self, marks: list[Annotation], xp: Any) -> None:
        self._marks = marks
        self._xp = xp
        self._waiting = {i: list[Measurements]() for i, m in enumerate(marks) if m.offset_s - m.onset_s <= LONGEST_S}

    def push(self, measured: Measurements) -> Iterator[tuple[int, ExtractedClip]]:
        assert measured.aligned_face
        times_s = measured.times_s
        for index, parts in list(self._waiting.items()):
            start_s = self._marks[index].onset_s - CONTEXT_S
            stop_s = self._marks[index].offset_s + CONTEXT_S
            if start_s <= times_s[-1] and stop_s > times_s[0]:
                part = slice(*np.searchsorted(times_s, (start_s, stop_s)))
                aligned_face = replace(measured.aligned_face, patches=measured.aligned_face.patches[part].copy())
                parts.append(replace(measured, times_s=times_s[part], aligned_face=aligned_face))
            if stop_s <= times_s[-1]:
                yield from self._close(index)

    def end_segment(self) -> Iterator[tuple[int, ExtractedClip]]:
        for index in list(self._waiting):
            yield from self._close(index)

    def _close(self, index: int) -> Iterator[tuple[int, ExtractedClip]]:
        parts = self._waiting[index]
        self._waiting[index] = []
        if parts and (cut := _joined(self._marks[index], parts, self._xp)):
            del self._waiting[index]
            yield index, cut


def _joined(mark: Annotation, parts: list[Measurements], xp: Any) -> ExtractedClip | None:
    times = np.concatenate([part.times_s for part in parts])
    aligned_face = [p.aligned_face for p in parts if p.aligned_face]
    period_s = 1 / aligned_face[0].conditions.fps
    within = slice(*np.searchsorted(times, (mark.onset_s - period_s / 2, mark.offset_s + period_s / 2)).tolist())
    count = within.stop - within.start
    if count < 2 or np.ptp(times[within]) + 1.5 * period_s < WHOLE_ENOUGH * (mark.offset_s - mark.onset_s):
        return None
    return ExtractedClip(
        times, replace(aligned_face[0], patches=xp.concatenate([part.patches for part in aligned_face])), within
    )
