"""One method's results on people whom it was not trained on, as tables."""

from dataclasses import dataclass, field

import pandas as pd

from fleeting.analysis.action_units import format_units
from fleeting.analysis.learning.folds import Fold
from fleeting.analysis.learning.intervals import confusion, recognition
from fleeting.analysis.learning.learned import CrossValidationResult
from fleeting.analysis.learning.samples import Sample
from fleeting.analysis.learning.spotting_score import VideoDetections, spotting_scores
from fleeting.analysis.methods.pfister import DETECTION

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
    rows, scores = _predictions(samples, learned), []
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
