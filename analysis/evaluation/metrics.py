"""Scores with their uncertainty. Each interval is from drawing the subjects again, with replacement.

Scores events in whole videos as the MEGC challenges do: hits and misses are pooled over the corpus.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fleeting.analysis.evaluation.corpus import UNSURE, LabelledVideo
from fleeting.analysis.events import Event, Span, match_by_overlap, overlap
from fleeting.arrays import Float64Array

DRAWS = 2000
LEVEL = 0.95
COLUMNS = ["value", "low", "high", "chance", "n"]
Statistic = Callable[[Float64Array], Float64Array]  # of counts, over their leading axis


def estimate(counts: Float64Array, statistic: Statistic) -> tuple[float, float, float]:
    """The statistic of the sum of (subjects, ...) counts, and its interval. One subject gives none."""
    draws = np.random.default_rng(0).multinomial(len(counts), np.full(len(counts), 1 / len(counts)), DRAWS)
    with np.errstate(invalid="ignore", divide="ignore"):
        value = statistic(counts.sum(0)[None])[0]
        spread = statistic(np.tensordot(draws.astype(float), counts, 1))
    spread = spread[np.isfinite(spread)]
    low, high = (
        np.quantile(spread, [0.5 - LEVEL / 2, 0.5 + LEVEL / 2]) if len(counts) > 1 and len(spread) else (np.nan,) * 2
    )
    return float(value), float(low), float(high)


def rates(rows: pd.DataFrame, by: Sequence[str], value: str = "right") -> pd.DataFrame:
    """The mean of a column for each `by`. `rows` also has `subject`, and the `chance` of each row."""
    sums = rows.groupby([*by, "subject"], observed=True).agg(
        total=(value, "sum"), n=(value, "size"), chance=("chance", "sum")
    )
    table: list[tuple[Any, ...]] = []
    for key, part in sums.groupby(list(by), observed=True):
        share = estimate(part[["total", "n"]].to_numpy(float), lambda counts: counts[:, 0] / counts[:, 1])
        table.append((*key, *share, part["chance"].sum(min_count=1) / part["n"].sum(), part["n"].sum()))
    return pd.DataFrame(table, columns=[*by, *COLUMNS])


def with_chance(rows: pd.DataFrame, by: Sequence[str] = ()) -> pd.DataFrame:
    """Adds `right`, and the `chance` of it if the `predicted` of each `by` were dealt out to the `true` at random."""
    keys = [*by, "predicted"]
    shares = (
        rows.groupby(keys, observed=True).size().rename("chance").reset_index().rename(columns={"predicted": "true"})
    )
    shares["chance"] = shares["chance"] / (shares.groupby(list(by))["chance"].transform("sum") if by else len(rows))
    merged = rows.merge(shares, "left", [*by, "true"])
    return merged.assign(right=merged["true"] == merged["predicted"], chance=merged["chance"].fillna(0))


def _recalls(confusion: Float64Array) -> Float64Array:
    return np.asarray(np.einsum("dkk->dk", confusion[..., :-1]) / confusion.sum(2))


def _mean(by_class: Float64Array, confusion: Float64Array) -> Float64Array:
    """Over the classes that were drawn."""
    present = confusion.sum(2) > 0
    return np.asarray(np.where(present, by_class, 0).sum(1) / present.sum(1))


def _f1s(confusion: Float64Array) -> Float64Array:
    return np.asarray(2 * np.einsum("dkk->dk", confusion[..., :-1]) / (confusion.sum(2) + confusion.sum(1)[:, :-1]))


RECOGNITION: dict[str, Statistic] = {
    "accuracy": lambda confusion: np.einsum("dkk->d", confusion[..., :-1]) / confusion.sum((1, 2)),
    "UF1": lambda confusion: _mean(_f1s(confusion), confusion),
    "UAR": lambda confusion: _mean(_recalls(confusion), confusion),
}


def recognition(rows: pd.DataFrame) -> pd.DataFrame:
    """Accuracy, UF1 and UAR of the pooled folds, from `subject`, `true` and `predicted`."""
    (people, subjects) = pd.factorize(rows["subject"])
    (true, classes) = pd.factorize(rows["true"])
    confusion = np.zeros((len(subjects), len(classes), len(classes) + 1))  # the last column is any other answer
    np.add.at(confusion, (people, true, classes.get_indexer(pd.Index(rows["predicted"]))), 1)
    by_chance = np.outer(confusion.sum((0, 2)), confusion.sum((0, 1)))[None] / len(rows)
    table = [(name, *estimate(confusion, how), how(by_chance)[0], len(rows)) for name, how in RECOGNITION.items()]
    return pd.DataFrame(table, columns=["measure", *COLUMNS])


def confusion(rows: pd.DataFrame, by: Sequence[str] = ()) -> pd.DataFrame:
    counts = rows.groupby([*by, "true", "predicted"], observed=True).size().rename("n").reset_index()
    return counts.assign(share=counts["n"] / counts.groupby([*by, "true"], observed=True)["n"].transform("sum"))


HITS, FOUND, TRUE, MINUTES = range(4)
SHIFTS = 20  # for the chance level, the events are moved round the video by this many amounts
MEASURES: dict[str, Statistic] = {
    "F1": lambda counts: 2 * counts[:, HITS] / (counts[:, FOUND] + counts[:, TRUE]),
    "precision": lambda counts: counts[:, HITS] / counts[:, FOUND],
    "recall": lambda counts: counts[:, HITS] / counts[:, TRUE],
    "false alarms a minute": lambda counts: (counts[:, FOUND] - counts[:, HITS]) / counts[:, MINUTES],
}


@dataclass(frozen=True)
class VideoDetections:
    video: LabelledVideo
    events: list[Event]
    measured_s: float

    @classmethod
    def of(cls, video: LabelledVideo, events: list[Event], run: dict[str, Any]) -> "VideoDetections":
        return cls(video, events, run["measured_share"] * run["duration_s"])


def _counts(found: VideoDetections, kind: str, shift: float) -> Float64Array:
    """Frames count inclusively, so each interval is a frame longer than from its onset to its offset."""
    footage = found.video.footage
    marks = found.video.marks
    truth = [Span(m.onset_s, m.offset_s + 1 / footage.fps) for m in marks if m.kind == kind]
    spans = []
    for event in (event for event in found.events if event.kind == kind):
        length_s = event.offset_s - event.onset_s
        room_s = max(footage.seconds - length_s, 1e-9)
        onset_s = (event.onset_s + shift * room_s) % room_s if shift else event.onset_s
        spans.append(Span(onset_s, onset_s + length_s + 1 / footage.fps))
    hits = set(match_by_overlap(truth, spans).values())
    unsure = [mark for mark in marks if mark.kind == UNSURE]
    counted = sum(k in hits or not any(overlap(span, mark) for mark in unsure) for k, span in enumerate(spans))
    return np.array([len(hits), counted, len(truth), found.measured_s / 60])


def spotting_scores(videos: Sequence[VideoDetections]) -> pd.DataFrame:
    """For micro-expressions, and for macro-expressions where any are marked."""
    people, subjects = pd.factorize(pd.Index([found.video.person for found in videos]))
    table = []
    for kind in "micro", "macro":
        counts = np.zeros((SHIFTS + 1, len(subjects), 4))
        for person, found in zip(people, videos, strict=True):
            counts[:, person] += [_counts(found, kind, shift / (SHIFTS + 1)) for shift in range(SHIFTS + 1)]
        if (marked := int(counts[0, :, TRUE].sum())) or kind == "micro":
            for name, how in MEASURES.items():
                by_chance = estimate(counts[1:].sum((0, 1))[None], how)[0]
                table.append((f"spotting {kind}", name, *estimate(counts[0], how), by_chance, marked))
    return pd.DataFrame(table, columns=["task", "measure", *COLUMNS])
