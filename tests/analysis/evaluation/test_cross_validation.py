"""The folds keep test people out of training."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleeting.analysis.evaluation.corpus import CorpusError
from fleeting.analysis.evaluation.cross_validation import leave_one_out, one_fold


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
