"""The choice of negative clips."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleeting.analysis.evaluation.corpus import NONE
from fleeting.analysis.evaluation.samples import FALLBACK, choose_training_clips
from tests.analysis.evaluation.videos import make_video


@given(st.lists(st.floats(0, 9), min_size=1, max_size=6), st.floats(0.1, 0.5))
def test_negatives_keep_clear_of_every_expression(onsets, length):
    video = make_video("a", 10, *((onset, onset + length) for onset in onsets))
    negatives = [clip for clip in choose_training_clips(video) if clip.kind == NONE]
    assert len(negatives) == len(onsets)
    for clip in negatives:
        assert clip.offset_s - clip.onset_s == pytest.approx(length)
        assert all(clip.offset_s < micro.onset_s or clip.onset_s > micro.offset_s for micro in video.annotations)


def test_a_video_that_is_all_expression_gives_a_fallback_negative():
    assert [clip.kind for clip in choose_training_clips(make_video("a", 0.3, (0, 0.3)))] == ["micro", FALLBACK]
