"""The files that hold coders' reviews."""

import pytest

from fleeting.analysis.coding import CodedEvent
from fleeting.storage.reviews import Review, list_coders
from tests.analysis.test_coding import TIMEBASE, detection


def test_a_review_survives_a_torn_line_and_two_windows(tmp_path):
    one = Review(tmp_path, "../Zoë  K")
    other = Review(tmp_path, "../zoË k")
    one.put(detection(1).accepted(TIMEBASE))
    with one.path.open("a") as file:
        file.write('{"at": "20')
    assert len(Review(tmp_path, "../Zoë K").entries) == 1

    added = CodedEvent.added(900, TIMEBASE)
    other.put(added)
    assert [event.key for event in Review(tmp_path, "../Zoë K").entries] == [detection(1).key, added.key]
    assert list_coders(tmp_path) == ["../Zoë K"]
    assert one.path.parent == tmp_path / "reviews"


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"format_version": 2}\n', "Upgrade"), ("", "damaged"), ('{"format_version": 1}\n[]\n', "damaged")],
)
def test_a_review_that_cannot_be_read_is_named_and_left_alone(tmp_path, text, message):
    path = Review(tmp_path, "a").path
    path.parent.mkdir()
    path.write_text(text)
    with pytest.raises(ValueError, match=message):
        Review(tmp_path, "a")
    assert path.read_text() == text
