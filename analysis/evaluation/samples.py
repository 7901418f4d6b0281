"""Chooses the clips of a video that a method is trained on: each micro-expression, and negatives to match."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.evaluation.corpus import NONE, UNSURE, Annotation, LabelledVideo, boundaries_from_apex

FeatureArrays: TypeAlias = dict[str, NDArray[Any]]  # what a method keeps of one clip or segment, by name

# Where a video holds nothing but its expression, the start of the rise serves as the negative. This is its kind.
FALLBACK = "makeshift"
FALLBACK_FRACTION = 0.2  # of the rise. By then the skin has moved about a tenth of its way.
MIN_FALLBACK_FRAMES = 1.5

MAX_CLIP_S = 3.0  # a longer clip is not trained on
DEFAULT_NEGATIVE_S = 0.3  # the length of a negative that has no positive to match
MAX_WHOLE_NEGATIVE_S = 1.0  # a NONE annotation this long or longer has a negative drawn from it
CLEARANCE_S = 0.1  # between a negative and any micro-expression
PLACEMENT_TRIES = 200  # start times that are drawn for a negative. The first that fits is used.
DISTRACTOR_TRIES = 20  # of those, how many may be put on another movement, such as a blink


@dataclass(frozen=True)
class Sample:
    """One positive or negative clip, with a method's features of it."""

    video: LabelledVideo
    annotation: Annotation
    features: FeatureArrays
    labelled_micro: bool  # the label for detection. It equals `positive`, unless the labels were shuffled.

    @property
    def positive(self) -> bool:
        return self.annotation.kind == "micro"

    @property
    def person(self) -> str:
        return self.video.person

    @property
    def fps(self) -> float:
        """The frame rate at which the clip was analyzed."""
        return float(self.features["fps"])


class _NegativeSampler:
    """Draws clips of one video that hold no micro-expression.

    The draws are seeded by the annotations' times alone, so cached features stay valid when labels change.
    """

    def __init__(self, annotations: tuple[Annotation, ...]) -> None:
        seed = [round(1e4 * time_s) for annotation in annotations for time_s in annotation.boundaries_s]
        self._rng = np.random.default_rng(seed)
        barred = []
        self._distractors_s = []  # a time within each other movement
        for annotation in annotations:
            if annotation.kind in ("micro", UNSURE):
                barred.append((annotation.onset_s, annotation.offset_s))
            elif annotation.kind != NONE:
                self._distractors_s.append((annotation.onset_s + annotation.boundaries_s[2]) / 2)
        self._barred_onsets_s, self._barred_offsets_s = np.array(barred).reshape(-1, 2).T

    def draw(self, length_s: float, earliest_s: float, latest_s: float) -> Annotation | None:
        """Return a negative of this length that lies between two times, or None if none was found to fit."""
        rng = self._rng
        starts = rng.uniform(earliest_s, max(latest_s - length_s, earliest_s), PLACEMENT_TRIES)
        if self._distractors_s and rng.random() < 0.5:
            distractors_s = rng.choice(self._distractors_s, DISTRACTOR_TRIES)
            starts[:DISTRACTOR_TRIES] = distractors_s - length_s * rng.uniform(0.2, 0.7, DISTRACTOR_TRIES)
        stops = starts + length_s
        after = starts[:, None] > self._barred_offsets_s + CLEARANCE_S
        before = stops[:, None] < self._barred_onsets_s - CLEARANCE_S
        fitting = starts[(after | before).all(1) & (starts >= earliest_s) & (stops <= latest_s)]
        if len(fitting) == 0:
            return None
        start_s = float(fitting[0])
        return Annotation(NONE, boundaries_from_apex(start_s, None, start_s + length_s))


def _fallback_negative(micro: Annotation, fps: float) -> Annotation:
    """Return the first frames of a micro-expression, in which the face has hardly moved."""
    rise_s = micro.boundaries_s[1] - micro.onset_s
    length_s = max(FALLBACK_FRACTION * rise_s, MIN_FALLBACK_FRAMES / fps)
    return Annotation(FALLBACK, boundaries_from_apex(micro.onset_s, None, micro.onset_s + length_s))


def choose_training_clips(video: LabelledVideo) -> list[Annotation]:
    """Return each micro-expression of a video, then a negative as long as each, then those that a coder marked.

    Where the video has other movements, such as blinks, half of the negatives are put on those. A video that would
    give no clip at all gives one negative.
    """
    info = video.info
    sampler = _NegativeSampler(video.annotations)
    clips = list(video.micros)
    for micro in video.micros:
        negative = sampler.draw(micro.duration_s, info.options.start, info.duration_s)
        if negative is None:
            negative = _fallback_negative(micro, info.fps)
        clips.append(negative)
    for annotation in video.annotations:
        if annotation.kind != NONE:
            continue
        if annotation.duration_s < MAX_WHOLE_NEGATIVE_S:
            clips.append(annotation)
        elif negative := sampler.draw(DEFAULT_NEGATIVE_S, annotation.onset_s, annotation.offset_s):
            clips.append(negative)
    if clips:
        return clips
    negative = sampler.draw(min(DEFAULT_NEGATIVE_S, info.duration_s), 0, info.duration_s)
    return [] if negative is None else [negative]


def balance_samples(samples: list[Sample]) -> list[Sample]:
    """Keep every positive, and at most as many negatives. Fallback negatives are kept only if real ones are scarce."""
    positives = sum(sample.positive for sample in samples)
    real = [index for index, sample in enumerate(samples) if sample.annotation.kind == NONE]
    rng = np.random.default_rng(0)
    negatives = list(rng.permutation(real))
    if len(real) < positives / 2:
        fallbacks = [index for index, sample in enumerate(samples) if sample.annotation.kind == FALLBACK]
        negatives.extend(rng.permutation(fallbacks))
    kept = set(negatives[:positives])
    return [sample for index, sample in enumerate(samples) if sample.positive or index in kept]
