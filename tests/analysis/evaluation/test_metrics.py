from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, recall_score

from fleeting.analysis.evaluation.corpus import (
    NONE,
    Annotation,
    CorpusError,
    LabelledVideo,
    VideoInfo,
    boundaries_from_apex,
)
from fleeting.analysis.evaluation.cross_validation import leave_one_out, one_fold
from fleeting.analysis.evaluation.metrics import VideoDetections, recognition, spotting_scores
from fleeting.analysis.evaluation.samples import FALLBACK, training_clips
from fleeting.analysis.events import Event, EventState


def video(subject, seconds, *spans, kind="micro"):
    marks = tuple(Annotation(kind, boundaries_from_apex(onset, None, offset)) for onset, offset in spans)
    return LabelledVideo("v", subject, VideoInfo(Path("v"), 100, seconds), marks)


def event(onset_s, offset_s):
    return Event(0, EventState.FINAL, "micro", onset_s, onset_s, offset_s, 0, 0, 0)


@given(st.sets(st.text(min_size=1, max_size=2), min_size=3, max_size=20))
def test_no_fold_trains_or_chooses_on_its_test_person(people):
    folds = leave_one_out(people)
    assert sorted(person for fold in folds for person in fold.test) == sorted(people)
    for fold in folds:
        assert fold.train == people - fold.test and fold.inner
        for inner in fold.inner:
            assert inner.train and inner.test and not inner.train & inner.test
            assert inner.train | inner.test <= fold.train


def test_too_few_people_and_shared_people_are_refused():
    with pytest.raises(CorpusError, match="2 subjects"):
        leave_one_out("ab")
    with pytest.raises(CorpusError, match="c is in the training corpus and in the test"):
        one_fold("abc", "cd")


@given(st.integers(0, 999))
def test_uf1_and_uar_are_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    true = rng.choice(list("abc"), 60, p=[0.6, 0.3, 0.1])
    guessed = rng.choice(list("abcz"), 60)
    rows = pd.DataFrame(
        {"subject": np.arange(60) % 6, "true": true, "predicted": np.where(rng.random(60) < 0.5, true, guessed)}
    )
    scores = recognition(rows).set_index("measure")
    how = {"labels": np.unique(true), "average": "macro"}
    assert scores.value["UF1"] == pytest.approx(f1_score(true, rows.predicted, **how))
    assert scores.value["UAR"] == pytest.approx(recall_score(true, rows.predicted, **how))
    assert (scores.low < scores.value).all() and (scores.value < scores.high).all()


def test_the_interval_is_over_people_not_clips():
    rows = pd.DataFrame({"subject": np.arange(4000) % 4, "true": "a"})
    accuracy = recognition(rows.assign(predicted=np.where(rows.subject < 2, "a", "b"))).iloc[0]
    assert (accuracy.low, accuracy.value, accuracy.high) == (0, 0.5, 1)


def test_spotting_is_one_to_one_inclusive_and_counts_empty_videos():
    found = [
        VideoDetections(video("a", 60, (1, 1.09), (5, 5.3)), [event(1, 1.04), event(5, 5.3), event(5.01, 5.3)], 60),
        VideoDetections(video("b", 60), [event(9, 9.2)], 30),
        VideoDetections(video("c", 60, (3, 3.2), kind="unsure"), [event(3, 3.2)], 30),
    ]
    scores = spotting_scores(found).set_index("measure")
    assert scores.value.tolist() == pytest.approx([2 / 3, 0.5, 1, 1])
    assert scores.chance["F1"] < 0.05


@given(st.lists(st.floats(0, 9), min_size=1, max_size=6), st.floats(0.1, 0.5))
def test_negatives_keep_clear_of_every_expression(onsets, length):
    clip = video("a", 10, *((onset, onset + length) for onset in onsets))
    negatives = [mark for mark in training_clips(clip) if mark.kind == NONE]
    assert len(negatives) == len(onsets)
    for mark in negatives:
        assert mark.offset_s - mark.onset_s == pytest.approx(length)
        assert all(mark.offset_s < m.onset_s or mark.onset_s > m.offset_s for m in clip.marks)


def test_a_clip_with_no_room_gives_a_makeshift_negative():
    assert [mark.kind for mark in training_clips(video("a", 0.3, (0, 0.3)))] == ["micro", FALLBACK]
