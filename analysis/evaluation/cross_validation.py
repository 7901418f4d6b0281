"""Cross-validation by subject: the folds, what a method is trained on and gives back, and the tables of its scores.

A method makes each of its choices on inner folds, which hold none of the outer fold's test people.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fleeting.analysis.action_units import format_units
from fleeting.analysis.evaluation.corpus import DETECTION_CLASSES, CorpusError, LabelledVideo
from fleeting.analysis.evaluation.metrics import VideoDetections, confusion_table, recognition_scores, spotting_scores
from fleeting.analysis.evaluation.samples import FeatureArrays, Sample
from fleeting.analysis.spotter import TrainedModel
from fleeting.kernels.backends.base import Backend

Indices: TypeAlias = NDArray[np.intp]
People: TypeAlias = frozenset[str]
ProgressCallback: TypeAlias = Callable[[float], None]  # takes the fraction of the work that is done

INNER_GROUPS = 4  # people are divided into this many groups to make the inner folds
MIN_PEOPLE = 3  # one to test, and two to choose between classifiers with
DETECTION_THRESHOLD = 0.5  # the score at which a clip counts as detected
NO_ANSWER = "(none)"  # the predicted class of a clip that was given none


@dataclass(frozen=True)
class Fold:
    """Who is trained on and who is tested. The inner folds divide the training people again."""

    train: People
    test: People
    inner: tuple["Fold", ...] = ()


def _divide_into_groups(people: People) -> list[People]:
    ordered = sorted(people)
    return [frozenset(ordered[k::INNER_GROUPS]) for k in range(min(INNER_GROUPS, len(ordered)))]


def _leave_each_group_out(groups: list[People]) -> tuple[Fold, ...]:
    everyone: People = frozenset().union(*groups)
    return tuple(Fold(everyone - group, group) for group in groups)


def _require_people(people: People, minimum: int) -> None:
    if len(people) < minimum:
        raise CorpusError(
            f"There are {len(people)} subjects with clips that can be used, and it takes {minimum}: choices are made, "
            "and scores are measured, on people who were not trained on."
        )


def leave_one_out(people: Iterable[str]) -> list[Fold]:
    """Return one fold for each person, which tests that person and trains on all the others.

    Its inner folds use only the groups that the person is not in, so that outer folds can share their inner fits.
    """
    everyone = frozenset(people)
    _require_people(everyone, MIN_PEOPLE)
    groups = _divide_into_groups(everyone)
    folds = []
    for person in sorted(everyone):
        other_groups = [group for group in groups if person not in group]
        folds.append(Fold(everyone - {person}, frozenset([person]), _leave_each_group_out(other_groups)))
    return folds


def one_fold(train: Iterable[str], test: Iterable[str] = ()) -> Fold:
    """Return the fold that trains on these people and tests those. Nobody may be in both."""
    train_people = frozenset(train)
    test_people = frozenset(test)
    _require_people(train_people, MIN_PEOPLE - 1)
    if in_both := train_people & test_people:
        raise CorpusError(f"{min(in_both)} is in the training corpus and in the test corpus.")
    return Fold(train_people, test_people, _leave_each_group_out(_divide_into_groups(train_people)))


def indices_of(people: Sequence[str], chosen: People) -> Indices:
    """Return the positions in `people` that hold one of the chosen people."""
    return np.flatnonzero([person in chosen for person in people])


@dataclass(frozen=True)
class TrainingData:
    """Everything that a method may train from, apart from the folds."""

    samples: list[Sample]
    video_features: list[tuple[LabelledVideo, dict[int, FeatureArrays]]]  # all that was collected from each video
    classes_are_units: bool  # whether each class is a set of action units, and not a label of the corpus's own
    backend: Backend
    default_model: TrainedModel  # the one that ships with fleeting


class Prediction(NamedTuple):
    """A model's answer for one clip of a person who was left out of its training."""

    sample: int  # the index among the samples
    score: float  # that the clip holds a micro-expression, from 0 to 1
    label: str  # its class, given that it does
    aus: str = ""


@dataclass(frozen=True)
class CrossValidationResult:
    """What training one method on a list of folds gives."""

    model: Callable[[int], TrainedModel]  # returns a fold's model, given the fold's index
    choices: list[dict[str, Any]]  # what each fold chose, such as a setting or a classifier
    predictions: list[Prediction]
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # those that only this method has, by name


def typical_labels(findings: Sequence[str], labels: Sequence[str]) -> dict[str, str]:
    """Map each finding, such as an action unit, to the class that it is most typical of.

    The two sequences run over the same clips. Rare classes count as much as common ones.
    """
    class_sizes = Counter(labels)
    counts = Counter((finding, label) for finding, label in zip(findings, labels, strict=True) if finding and label)
    ranked = sorted((count / class_sizes[label], finding, label) for (finding, label), count in counts.items())
    return {finding: label for _, finding, label in ranked}  # the last of a finding's pairs is its most typical


@dataclass(frozen=True)
class Evaluation:
    """One method's results on people whom it was not trained on. `tables` always has one called "scores"."""

    method: str
    tables: dict[str, pd.DataFrame]
    detections: list[VideoDetections] = field(default_factory=list)

    def score(self, task: str, measure: str) -> float | None:
        """Return one value of the scores table, to three decimals, or None if it was not measured."""
        scores = self.tables["scores"]
        values = scores.loc[(scores["task"] == task) & (scores["measure"] == measure), "value"].dropna()
        return round(float(values.iloc[0]), 3) if len(values) else None


def _predictions_table(samples: list[Sample], predictions: list[Prediction]) -> pd.DataFrame:
    rows = []
    for prediction in predictions:
        sample = samples[prediction.sample]
        row = {
            "subject": sample.person,
            "video": sample.video.name,
            "onset_s": sample.annotation.onset_s,
            "offset_s": sample.annotation.offset_s,
            "kind": sample.annotation.kind,
            "is_micro": sample.labelled_micro,
            "micro_score": prediction.score,
            "label": sample.annotation.label,
            "predicted_label": prediction.label,
            "aus": format_units(sample.annotation.actions),
            "predicted_aus": prediction.aus,
        }
        rows.append(row)
    return pd.DataFrame(rows)


def _folds_table(folds: list[Fold], choices: list[dict[str, Any]]) -> pd.DataFrame:
    rows = [
        {"test": "; ".join(sorted(fold.test)), **chosen, "train": "; ".join(sorted(fold.train))}
        for fold, chosen in zip(folds, choices, strict=True)
        if fold.test
    ]
    return pd.DataFrame(rows)


def _detection_scores(predictions: pd.DataFrame) -> pd.DataFrame:
    class_names = dict(enumerate(DETECTION_CLASSES))
    true = predictions["is_micro"].astype(int).map(class_names)
    predicted = (predictions["micro_score"] >= DETECTION_THRESHOLD).astype(int).map(class_names)
    return recognition_scores(predictions.assign(true=true, predicted=predicted)).assign(task="detection")


def build_evaluation(
    method: str,
    samples: list[Sample],
    folds: list[Fold],
    result: CrossValidationResult,
    detections: list[VideoDetections],
) -> Evaluation:
    """Score a method's predictions for the clips, and the events that it found in whole videos, if any."""
    predictions = _predictions_table(samples, result.predictions)
    tables = {"predictions": predictions, "folds": _folds_table(folds, result.choices), **result.tables}
    scores = []
    if predictions["is_micro"].nunique() > 1:
        scores.append(_detection_scores(predictions))
    labelled = predictions[(predictions["kind"] == "micro") & (predictions["label"] != "")]
    if len(labelled):
        answers = labelled.assign(true=labelled["label"], predicted=labelled["predicted_label"].replace("", NO_ANSWER))
        scores.append(recognition_scores(answers).assign(task="class"))
        tables["confusion"] = confusion_table(answers)
    if "voting" in tables:
        voting = tables.pop("voting").rename(columns={"level": "measure"})
        scores.append(voting.assign(task="rate after voting", measure="by " + voting["measure"]))
    if detections:
        scores.append(spotting_scores(detections))
    table = pd.concat(scores, ignore_index=True)
    task_first = table[["task", *table.columns.drop("task")]]
    return Evaluation(method, {"scores": task_first, **tables}, detections)
