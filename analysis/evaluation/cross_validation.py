"""One method's results on people whom it was not trained on, as tables.

Who is trained on, and who is tested. A choice is made on inner folds, which hold none of a fold's test people.

What training a method on some folds gives.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fleeting.analysis.action_units import format_units
from fleeting.analysis.evaluation.corpus import CorpusError
from fleeting.analysis.evaluation.metrics import VideoDetections, confusion, recognition, spotting_scores
from fleeting.analysis.evaluation.samples import Sample
from fleeting.analysis.spotter import TrainedModel

DETECTION = ("absent", "present")

Indices: TypeAlias = NDArray[np.intp]
People: TypeAlias = frozenset[str]
GROUPS = 4
MIN_PEOPLE = 3  # one to test, and two to choose between classifiers with


@dataclass(frozen=True)
class Fold:
    train: People
    test: People
    inner: tuple["Fold", ...] = ()


def _groups(people: Iterable[str]) -> list[People]:
    ordered = sorted(set(people))
    return [frozenset(ordered[k::GROUPS]) for k in range(min(GROUPS, len(ordered)))]


def _by_turns(groups: list[People]) -> tuple[Fold, ...]:
    return tuple(Fold(frozenset().union(*groups) - group, group) for group in groups)


def _enough(people: People, fewest: int) -> People:
    if len(people) < fewest:
        raise CorpusError(
            f"There are {len(people)} subjects with clips that can be used, and it takes {fewest}: choices are made, "
            "and scores are measured, on people who were not trained on."
        )
    return people


def leave_one_out(people: Iterable[str]) -> list[Fold]:
    """A fold chooses on the groups that its person is not in, so that folds share their inner fits."""
    everyone = _enough(frozenset(people), MIN_PEOPLE)
    groups = _groups(everyone)
    return [
        Fold(everyone - {person}, frozenset([person]), _by_turns([group for group in groups if person not in group]))
        for person in sorted(everyone)
    ]


def one_fold(train: Iterable[str], test: Iterable[str] = ()) -> Fold:
    trained = _enough(frozenset(train), MIN_PEOPLE - 1)
    tested = frozenset(test)
    if both := trained & tested:
        raise CorpusError(f"{min(both)} is in the training corpus and in the test corpus.")
    return Fold(trained, tested, _by_turns(_groups(trained)))


def among(people: Sequence[str], chosen: People) -> Indices:
    return np.flatnonzero([person in chosen for person in people])


class Prediction(NamedTuple):
    """For one stretch of a person who was left out."""

    sample: int
    score: float  # that it holds a micro-expression, from 0 to 1
    label: str  # its class, given that it does
    aus: str = ""


@dataclass(frozen=True)
class CrossValidationResult:
    model: Callable[[int], TrainedModel]  # a fold's, by its index
    choices: list[dict[str, Any]]  # what each fold chose
    predictions: list[Prediction]
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # the method's own


def label_table(found: Sequence[str], labels: Sequence[str]) -> dict[str, str]:
    """The class that each finding, such as a unit, is most typical of. Rare classes count as much as common ones."""
    sizes = Counter(labels)
    pairs = Counter(pair for pair in zip(found, labels, strict=True) if all(pair))
    return dict(sorted(pairs, key=lambda pair: (pairs[pair] / sizes[pair[1]], pair)))


NO_ANSWER = "(none)"


@dataclass(frozen=True)
class Evaluation:
    """`tables` always has `scores`."""

    method: str
    tables: dict[str, pd.DataFrame]
    found: list[VideoDetections] = field(default_factory=list)

    def score(self, task: str, measure: str) -> float | None:
        scores = self.tables["scores"]
        values = scores.loc[(scores["task"] == task) & (scores["measure"] == measure), "value"].dropna()
        return round(float(values.iloc[0]), 3) if len(values) else None


def _predictions(samples: list[Sample], learned: CrossValidationResult) -> pd.DataFrame:
    return pd.DataFrame([
        {
            "subject": sample.person, "video": sample.video.name, "onset_s": sample.mark.onset_s,
            "offset_s": sample.mark.offset_s, "kind": sample.mark.kind, "is_micro": sample.called_micro,
            "micro_score": answer.score, "label": sample.mark.label, "predicted_label": answer.label,
            "aus": format_units(sample.mark.actions), "predicted_aus": answer.aus,
        }
        for answer in learned.predictions
        for sample in [samples[answer.sample]]
    ])  # fmt: skip


def _folds(folds: list[Fold], learned: CrossValidationResult) -> pd.DataFrame:
    def names(people: frozenset[str]) -> str:
        return "; ".join(sorted(people))

    return pd.DataFrame([
        {"test": names(fold.test), **chosen, "train": names(fold.train)}
        for fold, chosen in zip(folds, learned.choices, strict=True)
        if fold.test
    ])  # fmt: skip


def build_evaluation(
    method: str, samples: list[Sample], folds: list[Fold], learned: CrossValidationResult, found: list[VideoDetections]
) -> Evaluation:
    rows = _predictions(samples, learned)
    scores = []
    tables = {"predictions": rows, "folds": _folds(folds, learned), **learned.tables}
    if rows["is_micro"].nunique() > 1:
        words = dict(enumerate(DETECTION))
        detected = (rows["micro_score"] >= 0.5).astype(int).map(words)
        judged = rows.assign(true=rows["is_micro"].astype(int).map(words), predicted=detected)
        scores.append(recognition(judged).assign(task="detection"))
    if len(classed := rows[(rows["kind"] == "micro") & (rows["label"] != "")]):
        judged = classed.assign(true=classed["label"], predicted=classed["predicted_label"].replace("", NO_ANSWER))
        scores.append(recognition(judged).assign(task="class"))
        tables["confusion"] = confusion(judged)
    if "voting" in tables:
        voting = tables.pop("voting").rename(columns={"level": "measure"})
        scores.append(voting.assign(task="rate after voting", measure="by " + voting["measure"]))
    table = pd.concat([*scores, *([spotting_scores(found)] if found else [])], ignore_index=True)
    return Evaluation(method, {"scores": table[["task", *table.columns.drop("task")]], **tables}, found)
