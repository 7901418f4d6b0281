"""Tests `analyze` on videos of real people."""

import av
import pytest

import fleeting

pytestmark = pytest.mark.usefixtures("engine")


def analyze(path):
    """Analyze a video, and check that each of its frames has a row."""
    result = fleeting.analyze(path)
    with av.open(str(path)) as video:
        assert len(result.frames) == sum(1 for _ in video.decode(video=0))
    return result


def test_a_smile_is_one_macro_event_at_the_corners(samples):
    result = analyze(samples / "faces" / "smile.mp4")
    (smile,) = result.events.query("kind == 'macro'").itertuples()
    assert "12" in smile.aus.split("+")
    assert "mouth_corner" in smile.regions
    assert result.run["measured_share"] >= 0.95


def test_a_still_face_is_quiet_but_for_its_three_brief_movements(samples):
    """Dense optical flow shows them too: the jaw drops, the brows rise, and the left outer brow rises."""
    result = analyze(samples / "faces" / "still.mp4")
    assert set(result.events.query("kind == 'micro'").onset_s.round(1)) <= {2.6, 18.1, 24.2}
    assert result.run["measured_share"] >= 0.95


def test_talking_is_speech(samples):
    results = [analyze(path) for path in (samples / "faces").glob("talking_*")]
    assert len(results) == 6
    for result in results:
        assert "speech" in set(result.events.kind)
        assert result.run["measured_share"] >= 0.95
    assert sum((result.events.kind == "micro").sum() for result in results) <= 3


def test_a_cut_to_a_cartoon_ends_the_measuring(samples):
    result = analyze(samples / "faces" / "face_then_cartoon_vfr.mov")
    assert result.frames.status.tolist() == ["ok"] * 72 + ["no_face"] * 97
    assert result.events.offset_frame.max() < 72


def test_a_tiny_face_is_refused_and_a_printed_skull_ignored(samples):
    with pytest.raises(fleeting.NoFaceError, match="too small") as caught:
        fleeting.analyze(samples / "faces" / "tiny_face.mkv")
    assert len(caught.value.result.frames) == 65
    assert len(caught.value.result.events) == 0
