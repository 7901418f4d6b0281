"""Recognition and spotting scores, and their intervals."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, recall_score

from fleeting.analysis.evaluation.metrics import VideoDetections, recognition_scores, spotting_scores
from fleeting.analysis.events import Event, EventState
from tests.analysis.evaluation.videos import make_video


def event(onset_s, offset_s):
    return Event(0, EventState.FINAL, "micro", onset_s, onset_s, offset_s, 0, 0, 0)


@given(st.integers(0, 999))
def test_uf1_and_uar_are_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    true = rng.choice(list("abc"), 60, p=[0.6, 0.3, 0.1])
    guessed = rng.choice(list("abcz"), 60)
    rows = pd.DataFrame(
        {"subject": np.arange(60) % 6, "true": true, "predicted": np.where(rng.random(60) < 0.5, true, guessed)}
    )
    scores = recognition_scores(rows).set_index("measure")
    options = {"labels": np.unique(true), "average": "macro"}
    assert scores.value["UF1"] == pytest.approx(f1_score(true, rows.predicted, **options))
    assert scores.value["UAR"] == pytest.approx(recall_score(true, rows.predicted, **options))
    assert (scores.low < scores.value).all() and (scores.value < scores.high).all()


def test_the_interval_is_over_people_not_clips():
    rows = pd.DataFrame({"subject": np.arange(4000) % 4, "true": "a"})
    accuracy = recognition_scores(rows.assign(predicted=np.where(rows.subject < 2, "a", "b"))).iloc[0]
    assert (accuracy.low, accuracy.value, accuracy.high) == (0, 0.5, 1)


def test_spotting_is_one_to_one_inclusive_and_counts_empty_videos():
    found = [
        VideoDetections(
            make_video("a", 60, (1, 1.09), (5, 5.3)), [event(1, 1.04), event(5, 5.3), event(5.01, 5.3)], 60
        ),
        VideoDetections(make_video("b", 60), [event(9, 9.2)], 30),
        VideoDetections(make_video("c", 60, (3, 3.2), kind="unsure"), [event(3, 3.2)], 30),
    ]
    scores = spotting_scores(found).set_index("measure")
    assert scores.value.tolist() == pytest.approx([2 / 3, 0.5, 1, 1])
    assert scores.chance["F1"] < 0.05
