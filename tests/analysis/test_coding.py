"""A coder's edits to events, and how they are merged with the detections."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleeting.analysis.coding import CodedEvent, ReviewStatus, Timebase, merge_with_detections
from fleeting.analysis.events import Event, EventState

TIMEBASE = Timebase(np.arange(2000) / 200)


def detection(onset_s, aus="4", timebase=TIMEBASE, slowdown=1):
    """Return an unreviewed micro-expression of 0.3 s, with all its times multiplied by `slowdown`."""
    times_s = [slowdown * (onset_s + delay_s) for delay_s in (0, 0.125, 0.3)]
    frames = [round(frame) for frame in timebase.frames(times_s)]
    phases_ms = [slowdown * phase_ms for phase_ms in (100, 50, 150)]
    event = Event(0, EventState.FINAL, "micro", *times_s, *frames, *phases_ms, aus=aus)
    return CodedEvent.from_detection(event, timebase)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 1999)), max_size=8))
def test_boundaries_stay_in_order_and_the_kind_follows_the_length(moves):
    coded = detection(1)
    for boundary, frame in moves:
        coded = coded.moved(boundary, frame, TIMEBASE)
        event = coded.to_event(TIMEBASE)
        assert coded.moments[boundary] == frame
        assert list(coded.moments) == sorted(coded.moments)
        assert event.boundaries_s == pytest.approx(np.array(coded.moments) / 200, abs=2e-4)
        assert (event.kind == "micro") == (coded.moments[3] - coded.moments[0] <= 100)


def test_an_edit_that_is_taken_back_by_hand_is_an_acceptance():
    assert detection(1).moved(0, 190, TIMEBASE).moved(0, 200, TIMEBASE).verdict is ReviewStatus.ACCEPTED


def test_a_review_holds_when_the_video_is_analyzed_at_another_rate():
    slow = Timebase(np.arange(2000) / 25)
    coded = [
        detection(1, timebase=slow, slowdown=8).accepted(slow),
        replace(detection(3, timebase=slow, slowdown=8), verdict=ReviewStatus.REJECTED),
    ]
    merged = merge_with_detections([detection(1.01), detection(3.01), detection(5)], coded)
    assert [event.verdict for event in merged] == ["accepted", "rejected", "unreviewed"]
    assert [event.to_event(TIMEBASE).onset_s for event in merged] == [1, 3, 5]
