"""The files that hold coders' reviews."""

import json

import pytest

from fleeting.analysis.coding import CodedEvent
from fleeting.storage.files import StorageError
from fleeting.storage.reviews import Review, list_coders
from tests.analysis.test_coding import TIMEBASE, detection


def test_a_review_survives_a_torn_line_and_two_windows(tmp_path):
    one = Review(tmp_path, "../Zoë  K")
    other = Review(tmp_path, "../zoË k")
    one.put(detection(1).accepted(TIMEBASE))
    with one.path.open("a") as file:
        file.write('{"at": "20')
    assert len(Review(tmp_path, "../Zoë K").events) == 1

    added = CodedEvent.create_at(900, TIMEBASE)
    other.put(added)
    assert [event.key for event in Review(tmp_path, "../Zoë K").events] == [detection(1).key, added.key]
    assert list_coders(tmp_path) == ["../Zoë K"]
    assert one.path.parent == tmp_path / "reviews"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format_version": 2}\n', "Upgrade"),
        ("", "damaged"),
        ('{"format_version": 1}\n[]\n', "damaged"),
        pytest.param("[" * 100_000 + "\n", "damaged", id="deeply nested"),
    ],
)
def test_a_review_that_cannot_be_read_is_named_and_left_alone(tmp_path, text, message):
    path = Review(tmp_path, "a").path
    path.parent.mkdir()
    path.write_text(text)
    with pytest.raises(StorageError, match=message):
        Review(tmp_path, "a")
    assert path.read_text() == text


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: stored.update(moments=[0, 1, 2, 10**400]),
        lambda stored: stored.update(spans=[0, 0, 0, 1e300]),
        lambda stored: stored["detected"].update(onset_s="soon"),
        lambda stored: stored["detected"].update(onset_frame=10**30),
        lambda stored: stored["detected"].update(kind=[]),
    ],
)
def test_a_wrong_value_in_an_event_is_refused_on_reading(tmp_path, damage):
    review = Review(tmp_path, "a")
    review.put(detection(1).accepted(TIMEBASE))
    header, line = review.path.read_text().splitlines()
    edit = json.loads(line)
    damage(edit["entries"][detection(1).key])
    review.path.write_text(f"{header}\n{json.dumps(edit)}\n")
    with pytest.raises(StorageError, match="damaged"):
        Review(tmp_path, "a")
