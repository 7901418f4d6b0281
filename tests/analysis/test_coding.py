import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleeting.analysis.action_units import normalize_facs_code
from fleeting.analysis.agreement import inter_rater_agreement, pair_events
from fleeting.analysis.coding import CodedEvent, ReviewStatus, Timebase, merge_with_detections
from fleeting.analysis.events import MIN_OVERLAP, Event, EventState, Span, match_by_overlap, overlap
from fleeting.analysis.face.regions import DEFAULT_REGIONS
from fleeting.analysis.settings import Status
from fleeting.analysis.tracking.image_quality import check_image_quality
from fleeting.app.traces import Series
from fleeting.storage.config import load_regions, save_regions
from fleeting.storage.reviews import Review, list_coders

CLOCK = Timebase(np.arange(2000) / 200)


def detection(onset_s, aus="4", clock=CLOCK, slower=1):
    times = [slower * (onset_s + after) for after in (0, 0.125, 0.3)]
    frames = map(round, clock.frames(times))
    return CodedEvent.of(
        Event(0, EventState.FINAL, "micro", *times, *frames, 100 * slower, 50 * slower, 150 * slower, aus), clock
    )


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 1999)), max_size=8))
def test_boundaries_stay_in_order_and_the_kind_follows_the_length(moves):
    entry = detection(1)
    for boundary, frame in moves:
        entry = entry.moved(boundary, frame, CLOCK)
        event = entry.event(CLOCK)
        assert (entry.moments[boundary], list(entry.moments)) == (frame, sorted(entry.moments))
        assert event.boundaries_s == pytest.approx(np.array(entry.moments) / 200, abs=2e-4)
        assert (event.kind == "micro") == (entry.moments[3] - entry.moments[0] <= 100)


def test_an_edit_that_is_taken_back_by_hand_is_an_acceptance():
    assert detection(1).moved(0, 190, CLOCK).moved(0, 200, CLOCK).verdict is ReviewStatus.ACCEPTED


def test_a_review_holds_when_the_video_is_analysed_at_another_rate():
    slow = Timebase(np.arange(2000) / 25)
    coded = [
        detection(1, clock=slow, slower=8).accepted(slow),
        replace(detection(3, clock=slow, slower=8), verdict=ReviewStatus.REJECTED),
    ]
    entries = merge_with_detections([detection(1.01), detection(3.01), detection(5)], coded)
    assert [(e.verdict, e.event(CLOCK).onset_s) for e in entries] == [
        ("accepted", 1),
        ("rejected", 3),
        ("unreviewed", 5),
    ]


def test_events_of_both_halves_of_the_face_at_once_are_paired_by_their_units():
    first = [detection(1, "4").accepted(CLOCK), detection(1.02, "12").accepted(CLOCK)]
    second = [detection(1.02, "4").accepted(CLOCK), detection(1, "12").accepted(CLOCK), detection(4)]
    assert inter_rater_agreement(pair_events(first, second), CLOCK) == {
        "events": 1,
        "kinds": 1,
        "aus": 1,
        "onset_ms": 20,
        "offset_ms": 20,
    }


@given(*[st.lists(st.tuples(st.floats(0, 9), st.floats(0.1, 3)), max_size=12)] * 2)
def test_matching_leaves_no_pair_that_overlaps_enough(a, b):
    truth, found = ([Span(start, start + length) for start, length in spans] for spans in (a, b))
    pairs = match_by_overlap(truth, found)
    assert len(set(pairs.values())) == len(pairs)
    for i, j in np.ndindex(len(truth), len(found)):
        assert overlap(truth[i], found[j]) >= MIN_OVERLAP if pairs.get(i) == j else True
        assert overlap(truth[i], found[j]) < MIN_OVERLAP or i in pairs or j in pairs.values()


@pytest.mark.parametrize(("typed", "meant"), [("", ""), ("AU2, au1", "1+2"), (" r12c+4+4 ", "4+R12C")])
def test_action_units_are_read_as_people_type_them(typed, meant):
    assert normalize_facs_code(typed) == meant


def test_a_review_survives_a_torn_line_and_two_windows(tmp_path):
    one = Review(tmp_path, "../Zoë  K")
    other = Review(tmp_path, "../zoË k")
    one.put(detection(1).accepted(CLOCK))
    with one.path.open("a") as file:
        file.write('{"at": "20')
    assert len(Review(tmp_path, "../Zoë K").entries) == 1
    other.put(added := CodedEvent.added(900, CLOCK))
    assert [entry.key for entry in Review(tmp_path, "../Zoë K").entries] == [detection(1).key, added.key]
    assert (list_coders(tmp_path), one.path.parent) == (["../Zoë K"], tmp_path / "reviews")


@pytest.mark.parametrize(
    ("text", "words"),
    [('{"format_version": 2}\n', "Upgrade"), ("", "damaged"), ('{"format_version": 1}\n[]\n', "damaged")],
)
def test_a_review_that_cannot_be_read_is_named_and_left_alone(tmp_path, text, words):
    (path := Review(tmp_path, "a").path).parent.mkdir()
    path.write_text(text)
    with pytest.raises(ValueError, match=words):
        Review(tmp_path, "a")
    assert path.read_text() == text


def test_a_regions_file_is_checked(tmp_path):
    save_regions(path := tmp_path / "regions.json", DEFAULT_REGIONS)
    content = json.loads(path.read_text())
    path.write_text(json.dumps(content), "utf-16")
    assert load_regions(path) == DEFAULT_REGIONS
    content["regions"]["chin"]["half_width"] = 40
    path.write_text(json.dumps(content))
    with pytest.raises(ValueError, match=r"half sizes from 0\.05"):
        load_regions(path)


@given(st.integers(1, 5000), st.data())
def test_thinning_keeps_every_peak(length, data):
    values = np.random.default_rng(length).normal(size=(2, length)).astype(np.float32)
    values[1, ::3] = np.nan
    start = data.draw(st.integers(0, length - 1))
    stop = data.draw(st.integers(start + 1, length))
    firsts, lows, highs = Series(values).window(start, stop, 50)
    assert len(firsts) <= 52 and firsts[0] <= start
    assert lows[0].min() <= values[0, start:stop].min() and highs[0].max() >= values[0, start:stop].max()
    assert np.fmax.reduce(highs[1], initial=-9) >= np.fmax.reduce(values[1, start:stop], initial=-9)


@pytest.mark.parametrize(
    ("spoil", "topic"),
    [(None, None), ("blur", "Focus"), ("dim", "Exposure"), ("glare", "Exposure"), ("lamp", "Flicker"), ("far", "Face")],
)
def test_set_up_advice_names_what_is_wrong(portrait, spoil, topic):
    picture = portrait.picture.astype(np.float32)
    head = np.array([*portrait.pose[:, 2], np.linalg.norm(portrait.pose[:, 0])])
    scale = (60 if spoil == "far" else 100) / head[2]
    picture = cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    y = round(head[1] * scale)
    picture[y - 20 : y + 100 : 30] = picture[y - 19 : y + 101 : 30] = 20  # the portrait is too small to be sharp
    picture = {"blur": cv2.GaussianBlur(picture, (0, 0), 3), "dim": picture / 6, "glare": picture * 1.5}.get(
        spoil, picture
    )
    levels = 100 + np.arange(40) / 10 + 3 * (spoil == "lamp") * np.cos(np.pi * np.arange(40))
    advice = check_image_quality(picture.clip(0, 255).astype(np.uint8), 8, Status.OK, head * scale, levels)
    assert [one.topic for one in advice if not one.good] == [topic] * bool(topic)
