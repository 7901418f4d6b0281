"""The simulator's scripts, muscles and renderer."""

import numpy as np
import pytest
import skimage.data
from hypothesis import given
from hypothesis import strategies as st

from fleeting.analysis.action_units import ACTION_UNITS, BOTH_SIDES, MAX_MICRO_S
from fleeting.analysis.face.geometry import LEFT, RIGHT, landmark_position
from fleeting.analysis.simulation.muscles import Skin, skin_field
from fleeting.analysis.simulation.render import Scene
from fleeting.analysis.simulation.rig import Rig
from fleeting.analysis.simulation.script import LOWER_FREQUENCIES, UPPER_FREQUENCIES, draw_script
from fleeting.camera.files.video_writer import round_trip


@given(seed=st.integers(0, 10_000))
def test_a_script_is_labelled_by_its_own_times(seed):
    script = draw_script(np.random.default_rng(seed), seconds=30, eye_px=100)
    assert script
    for movement in script:
        assert movement.onset_s < movement.apex_start_s <= movement.apex_end_s < movement.offset_s
        assert movement.levels(np.array([movement.onset_s, movement.apex_start_s])) == pytest.approx((0, 1))
        if movement.kind in ("micro", "macro"):
            assert (movement.kind == "micro") == (movement.offset_s - movement.onset_s <= MAX_MICRO_S)


def test_every_unit_is_drawn():
    assert {unit for units in UPPER_FREQUENCIES | LOWER_FREQUENCIES for unit in units} == set(ACTION_UNITS)


def assert_points_along(displacement, direction):
    assert displacement @ direction > 0.85 * np.linalg.norm(displacement) * np.linalg.norm(direction)


@pytest.mark.parametrize(
    ("unit", "landmark", "out", "down"),
    [
        (1, "inner_brow", 0, -1),
        (4, "inner_brow", -1, 1),
        (12, "corner", 1, -1),
        (15, "corner", 0, 1),
        (26, "chin", 0, 1),
    ],
)
def test_muscles_pull_the_way_they_lie(portrait, unit, landmark, out, down):
    points = np.array([landmark_position(portrait.shape, landmark, side) for side in (RIGHT, LEFT)], np.float32)
    skin = Skin(u=points[:, :1], v=points[:, 1:2], shape=portrait.shape)
    rng = np.random.default_rng(0)

    right, left = skin_field(rng, skin, ((unit, BOTH_SIDES),), lips_part=True)[:, 0, :2]
    assert_points_along(right, (-out, down))
    assert_points_along(left, (out, down))

    right, left = skin_field(rng, skin, ((unit, (LEFT,)),), lips_part=True)[:, 0, :2]
    assert np.linalg.norm(left) > np.linalg.norm(right)


@pytest.mark.parametrize("seed", range(6))
def test_any_rig_renders_every_frame_and_repeats_exactly(portrait, seed):
    def render():
        rng = np.random.default_rng(seed)
        rig = Rig.draw(rng, fps=30, eye_px=50)
        script = draw_script(rng, seconds=2, eye_px=rig.eye_px)
        return np.array(list(Scene(rng, portrait, script, rig, seconds=2).frames()))

    frames = render()
    assert len(frames) == 60
    assert frames.std() > 10
    np.testing.assert_array_equal(render(), frames)


@pytest.mark.parametrize(("height", "width"), [(176, 208), (144, 112)])  # x264's output varies at only some sizes
def test_h264_gives_the_same_frames_every_time(height, width):
    rng = np.random.default_rng(0)
    codecs = [Rig.draw(rng, fps=30, eye_px=50).codec for _ in range(20)]
    codec = next(codec for codec in codecs if codec and codec.options.get("preset") == "veryfast")
    image = skimage.data.astronaut()[..., 1]
    clip = np.array([image[top : top + height, 100 : 100 + width] for top in range(30)])
    clip = np.clip(clip + rng.normal(0, 3, clip.shape), 0, 255).astype(np.uint8)
    first = list(round_trip(clip, codec))
    for _ in range(5):
        np.testing.assert_array_equal(list(round_trip(clip, codec)), first)
