"""Recognition and spotting scores, each with a confidence interval and its chance level.

An interval comes from a bootstrap over subjects: they are drawn again with replacement, each with all their clips.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from fleeting.analysis.evaluation.corpus import UNSURE, LabelledVideo
from fleeting.analysis.events import Event, Span, match_by_overlap, overlap
from fleeting.arrays import Float64Array

BOOTSTRAP_DRAWS = 2000
CONFIDENCE_LEVEL = 0.95
SCORE_COLUMNS = ["value", "low", "high", "chance", "n"]

Statistic: TypeAlias = Callable[[Float64Array], Float64Array]  # from (draws, ...) counts to (draws,) values


class Estimate(NamedTuple):
    """A value and the ends of its confidence interval."""

    value: float
    low: float
    high: float


def bootstrap(counts: Float64Array, statistic: Statistic) -> Estimate:
    """Estimate a statistic of the sum of (subjects, ...) counts. With one subject, the interval is NaN."""
    subjects = len(counts)
    times_drawn = np.random.default_rng(0).multinomial(subjects, np.full(subjects, 1 / subjects), BOOTSTRAP_DRAWS)
    with np.errstate(invalid="ignore", divide="ignore"):
        value = float(statistic(counts.sum(0)[None])[0])
        resampled = statistic(np.tensordot(times_drawn.astype(float), counts, 1))
    resampled = resampled[np.isfinite(resampled)]
    if subjects < 2 or len(resampled) == 0:
        return Estimate(value, np.nan, np.nan)
    low, high = np.quantile(resampled, [0.5 - CONFIDENCE_LEVEL / 2, 0.5 + CONFIDENCE_LEVEL / 2])
    return Estimate(value, float(low), float(high))


def mean_by_group(rows: pd.DataFrame, by: Sequence[str], column: str = "right") -> pd.DataFrame:
    """Estimate the mean of a column within each group of `by`. `rows` must also have `subject` and `chance`."""
    sums = rows.groupby([*by, "subject"], observed=True).agg(
        total=(column, "sum"), n=(column, "size"), chance=("chance", "sum")
    )
    table: list[tuple[Any, ...]] = []
    for key, group in sums.groupby(list(by), observed=True):
        mean = bootstrap(group[["total", "n"]].to_numpy(float), lambda counts: counts[:, 0] / counts[:, 1])
        size = group["n"].sum()
        chance_level = group["chance"].sum(min_count=1) / size
        table.append((*key, *mean, chance_level, size))
    return pd.DataFrame(table, columns=[*by, *SCORE_COLUMNS])


def add_chance_level(rows: pd.DataFrame, by: Sequence[str] = ()) -> pd.DataFrame:
    """Add the columns `right` and `chance` to rows that have `true` and `predicted`.

    `chance` is the probability that a row would be right if the predictions of its group of `by` were shuffled.
    """
    counts = rows.groupby([*by, "predicted"], observed=True).size()
    levels = counts.rename("chance").reset_index().rename(columns={"predicted": "true"})
    group_sizes = levels.groupby(list(by))["chance"].transform("sum") if by else len(rows)
    levels["chance"] = levels["chance"] / group_sizes
    merged = rows.merge(levels, how="left", on=[*by, "true"])
    return merged.assign(right=merged["true"] == merged["predicted"], chance=merged["chance"].fillna(0))


def confusion_table(rows: pd.DataFrame, by: Sequence[str] = ()) -> pd.DataFrame:
    """Count each pair of `true` and `predicted`. The column `share` is the pair's fraction of its true class."""
    counts = rows.groupby([*by, "true", "predicted"], observed=True).size().rename("n").reset_index()
    class_sizes = counts.groupby([*by, "true"], observed=True)["n"].transform("sum")
    return counts.assign(share=counts["n"] / class_sizes)


# Each recognition measure takes (draws, classes, classes + 1) confusion matrices. A row is a true class, and the last
# column counts the answers that are none of the classes.


def _mean_over_classes(by_class: Float64Array, confusion: Float64Array) -> Float64Array:
    """Average (draws, classes) values over the classes that each draw holds."""
    present = confusion.sum(2) > 0
    return np.asarray(np.where(present, by_class, 0).sum(1) / present.sum(1))


def _accuracy(confusion: Float64Array) -> Float64Array:
    return np.asarray(np.einsum("dkk->d", confusion[..., :-1]) / confusion.sum((1, 2)))


def _unweighted_f1(confusion: Float64Array) -> Float64Array:
    right = np.einsum("dkk->dk", confusion[..., :-1])
    true = confusion.sum(2)
    predicted = confusion.sum(1)[:, :-1]
    return _mean_over_classes(2 * right / (true + predicted), confusion)


def _unweighted_average_recall(confusion: Float64Array) -> Float64Array:
    right = np.einsum("dkk->dk", confusion[..., :-1])
    return _mean_over_classes(right / confusion.sum(2), confusion)


RECOGNITION_MEASURES: dict[str, Statistic] = {
    "accuracy": _accuracy,
    "UF1": _unweighted_f1,
    "UAR": _unweighted_average_recall,
}


def recognition_scores(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the accuracy, UF1 and UAR of the pooled folds, from the columns `subject`, `true` and `predicted`."""
    subject_indices, subjects = pd.factorize(rows["subject"])
    true_indices, classes = pd.factorize(rows["true"])
    predicted_indices = classes.get_indexer(pd.Index(rows["predicted"]))  # -1, the last column, for any other answer
    confusion = np.zeros((len(subjects), len(classes), len(classes) + 1))
    np.add.at(confusion, (subject_indices, true_indices, predicted_indices), 1)
    chance_confusion = np.outer(confusion.sum((0, 2)), confusion.sum((0, 1)))[None] / len(rows)
    table = [
        (name, *bootstrap(confusion, measure), measure(chance_confusion)[0], len(rows))
        for name, measure in RECOGNITION_MEASURES.items()
    ]
    return pd.DataFrame(table, columns=["measure", *SCORE_COLUMNS])


# Each spotting measure takes (draws, 4) counts with these columns.
HITS, DETECTED, ANNOTATED, MINUTES = range(4)
SPOTTING_MEASURES: dict[str, Statistic] = {
    "F1": lambda counts: 2 * counts[:, HITS] / (counts[:, DETECTED] + counts[:, ANNOTATED]),
    "precision": lambda counts: counts[:, HITS] / counts[:, DETECTED],
    "recall": lambda counts: counts[:, HITS] / counts[:, ANNOTATED],
    "false alarms a minute": lambda counts: (counts[:, DETECTED] - counts[:, HITS]) / counts[:, MINUTES],
}
CHANCE_SHIFTS = 20  # for the chance level, the events are shifted circularly in time by this many different amounts


@dataclass(frozen=True)
class VideoDetections:
    """The events that were found in one labelled video."""

    video: LabelledVideo
    events: list[Event]
    measured_s: float  # for how long a face was measured

    @classmethod
    def from_run(cls, video: LabelledVideo, events: list[Event], run: dict[str, Any]) -> "VideoDetections":
        """Build one from the metadata of the run that found the events, as run.json has it."""
        return cls(video, events, run["measured_share"] * run["duration_s"])


def _spotting_counts(detections: VideoDetections, kind: str, shift: float) -> Float64Array:
    """Return one video's four counts for a kind of event, with the events moved by the fraction `shift` of the video.

    A false alarm that overlaps an UNSURE annotation is not counted.
    """
    info = detections.video.info
    annotations = detections.video.annotations
    frame_s = 1 / info.fps  # an interval includes its last frame, so it lasts this much beyond its offset
    annotated = [Span(one.onset_s, one.offset_s + frame_s) for one in annotations if one.kind == kind]
    detected = []
    for event in detections.events:
        if event.kind != kind:
            continue
        length_s = event.offset_s - event.onset_s
        onset_s = event.onset_s
        if shift:
            latest_onset_s = max(info.duration_s - length_s, 1e-9)
            onset_s = (onset_s + shift * latest_onset_s) % latest_onset_s
        detected.append(Span(onset_s, onset_s + length_s + frame_s))
    hits = set(match_by_overlap(annotated, detected).values())
    unsure = [annotation for annotation in annotations if annotation.kind == UNSURE]
    counted = 0
    for index, span in enumerate(detected):
        if index in hits or not any(overlap(span, annotation) for annotation in unsure):
            counted += 1
    return np.array([len(hits), counted, len(annotated), detections.measured_s / 60])


def spotting_scores(videos: Sequence[VideoDetections]) -> pd.DataFrame:
    """Score the events in whole videos as the MEGC challenges do, with hits and misses pooled over the corpus.

    Micro-expressions are always scored, and macro-expressions where any are annotated.
    """
    subject_indices, subjects = pd.factorize(pd.Index([detections.video.person for detections in videos]))
    shifts = [step / (CHANCE_SHIFTS + 1) for step in range(CHANCE_SHIFTS + 1)]  # the first is no shift
    table = []
    for kind in "micro", "macro":
        counts = np.zeros((len(shifts), len(subjects), 4))
        for subject, detections in zip(subject_indices, videos, strict=True):
            counts[:, subject] += [_spotting_counts(detections, kind, shift) for shift in shifts]
        annotated = int(counts[0, :, ANNOTATED].sum())
        if kind == "macro" and annotated == 0:
            continue
        chance_counts = counts[1:].sum((0, 1))[None]
        for name, measure in SPOTTING_MEASURES.items():
            chance_level = bootstrap(chance_counts, measure).value
            table.append((f"spotting {kind}", name, *bootstrap(counts[0], measure), chance_level, annotated))
    return pd.DataFrame(table, columns=["task", "measure", *SCORE_COLUMNS])
