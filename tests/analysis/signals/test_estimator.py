"""The signals of simulated faces, from the pixels to the columns that users see."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fleeting.analysis.action_units import BOTH_SIDES
from fleeting.analysis.face.geometry import LEFT, RIGHT
from fleeting.analysis.face.regions import REGION_NAMES
from fleeting.analysis.settings import Status
from fleeting.analysis.signals.columns import (
    DEFAULT_EYE_DISTANCE_MM,
    GAZE_COLUMNS,
    OPENNESS_COLUMNS,
    SIGNAL_COLUMNS,
    UNIT_COLUMNS,
    UNITS,
)
from fleeting.analysis.signals.neutral import SignalSummary, subtract_neutral
from fleeting.analysis.simulation.occluders import draw_hand
from fleeting.analysis.simulation.render import Scene
from fleeting.analysis.simulation.rig import Rig
from fleeting.analysis.simulation.script import Movement, ramp
from tests.acts import blink, run

FPS = 30
RIG = Rig(fps=FPS, eye_px=80)
UNIT_NAMES = list(UNIT_COLUMNS)
MAX_DRIFT_MM = 0.2
MIN_HELD_FRACTION = 0.9
MAX_GAIN_ERROR = 0.25


def held(unit, size_mm, start_s, end_s, sides=BOTH_SIDES):
    """Return a movement that is at its apex between two times, and takes 0.3 s to come and to go."""
    amplitude = size_mm / DEFAULT_EYE_DISTANCE_MM
    return Movement("macro", ((unit, sides),), amplitude, start_s - 0.3, start_s, end_s, end_s + 0.3)


def render(scene):
    return np.array(list(scene.frames()))


def to_signals(rows):
    """Return the signals from the resting level, indexed by time."""
    summary = SignalSummary()
    summary.add(rows["time_s"], rows["signals"])
    signals = subtract_neutral(rows["signals"], summary.resting_neutral())
    return pd.DataFrame(signals, rows["time_s"], list(SIGNAL_COLUMNS))


def level(signals, start_s, end_s):
    """Return the mean between two times, which is NaN if any value is."""
    return signals.loc[start_s:end_s].mean(skipna=False)


def assert_same_units(actual, expected):
    np.testing.assert_allclose(actual[UNIT_NAMES], expected[UNIT_NAMES], atol=MAX_DRIFT_MM, equal_nan=False)


@pytest.fixture(scope="module")
def stage(portrait):
    def make_scene(script, seconds, **rig):
        return Scene(np.random.default_rng(0), portrait, script, replace(RIG, **rig), seconds)

    return make_scene


@pytest.fixture(scope="module")
def measure(engine):
    return lambda pixels: to_signals(run(engine, pixels, fps=FPS)[0])


@pytest.fixture(scope="module")
def long_smile(stage):
    """A smile of 4 mm is held from 2 to 8 s."""
    return render(stage([held(12, 4, 2, 8)], 10))


@pytest.fixture(scope="module")
def long_smile_signals(measure, long_smile):
    return measure(long_smile)


@pytest.fixture(scope="module")
def covered_mouth(stage):
    """A hand comes up from below, covers the mouth from 2 to 3.5 s, and is gone by 4 s."""
    scene = stage([], 6)
    skin = scene._make_grid(1)
    hand = draw_hand(np.random.default_rng(0), skin, scene.times_s, skin_level=150)
    opacity = np.clip(np.minimum(skin.v - 0.7, 0.75 - np.abs(skin.u)) / 0.03, 0, 1)
    away = 1 - ramp((scene.times_s - 1.5) / 0.5) + ramp((scene.times_s - 3.5) / 0.5)
    scene._occluders = [replace(hand, opacity=opacity, path=np.outer(away, (0, 2)))]
    assert scene.covered()[3 * FPS, REGION_NAMES.index("mouth")] > 0.99
    return render(scene)


def test_a_held_expression_does_not_fade(long_smile_signals):
    smile = long_smile_signals.au12_mm
    assert level(smile, 2, 2.5) == pytest.approx(4, rel=MAX_GAIN_ERROR)
    assert level(smile, 7.5, 8) == pytest.approx(level(smile, 2, 2.5), rel=1 - MIN_HELD_FRACTION)


def test_every_unit_returns_to_zero_after_an_expression(long_smile_signals):
    for rest in level(long_smile_signals, 0.5, 1.5), level(long_smile_signals, 8.5, 10):
        np.testing.assert_allclose(rest[UNIT_NAMES], 0, atol=MAX_DRIFT_MM)


@pytest.mark.parametrize("unit", [4, 12])
def test_signals_are_signed_and_linear_in_size(stage, measure, unit):
    responses = {}
    for size_mm in -1, 0.5, 1, 3:  # with one seed, every video has the same field
        signal = measure(render(stage([held(unit, size_mm, 1, 1.5)], 1.6)))[f"au{unit:02d}_mm"]
        responses[size_mm] = level(signal, 1, 1.5) - level(signal, 0.2, 0.7)
    gains = np.array([response / size_mm for size_mm, response in responses.items()])
    np.testing.assert_allclose(gains, 1, atol=MAX_GAIN_ERROR)
    assert np.corrcoef(list(responses), list(responses.values()))[0, 1] >= 0.97


@pytest.mark.parametrize("unit", [2, 12])
@pytest.mark.parametrize(("side", "moved", "still"), [(RIGHT, "right", "left"), (LEFT, "left", "right")])
def test_a_one_sided_unit_reads_on_the_persons_own_side(stage, measure, unit, side, moved, still):
    pixels = render(stage([held(unit, 3, 1, 1.5, (side,))], 1.6))
    at_rest = render(stage([held(unit, 0, 1, 1.5, (side,))], 1.6))
    change_by_column = ((pixels[-8].astype(float) - at_rest[-8]) ** 2).sum(0)
    is_on_images_left = change_by_column.argmax() < len(change_by_column) / 2
    assert is_on_images_left == (moved == "right")  # the person faces the camera

    signals = measure(pixels)
    response = level(signals, 1, 1.5) - level(signals, 0.2, 0.7)
    assert response[f"au{unit:02d}_{moved}_mm"] > 1.5
    assert abs(response[f"au{unit:02d}_{still}_mm"]) < response[f"au{unit:02d}_{moved}_mm"] / 3


@pytest.mark.parametrize("change", ["dimmer", "from the side"])
def test_the_level_survives_a_change_of_light(measure, long_smile, long_smile_signals, change):
    gain = 0.5 if change == "dimmer" else np.linspace(0.35, 1, long_smile.shape[2])
    pixels = long_smile.copy()
    pixels[5 * FPS :] = np.rint(pixels[5 * FPS :] * gain)
    signals = measure(pixels)
    assert_same_units(level(signals, 6, 8), level(long_smile_signals, 6, 8))
    assert_same_units(level(signals, 8.5, 10), level(long_smile_signals, 8.5, 10))


@pytest.mark.parametrize(("lost_s", "found_s"), [(4, 5), (1, 3)], ids=["during the smile", "while the smile begins"])
def test_the_level_survives_losing_the_face(engine, long_smile, long_smile_signals, lost_s, found_s):
    pixels = long_smile.copy()
    lost = slice(lost_s * FPS, found_s * FPS)
    pixels[lost] = 0
    pixels[lost.stop :] = np.roll(pixels[lost.stop :], (5, -9), axis=(1, 2))  # it comes back in another place
    rows, _ = run(engine, pixels, fps=FPS)
    signals = to_signals(rows)
    assert (rows["status"][lost] != Status.OK).all()
    assert signals.iloc[lost].isna().all(axis=None)
    assert_same_units(level(signals, 6, 8), level(long_smile_signals, 6, 8))
    assert_same_units(level(signals, 8.5, 10), level(long_smile_signals, 8.5, 10))


def test_a_video_that_begins_with_a_smile_is_read_rightly(measure, long_smile):
    signals = measure(long_smile[4 * FPS :])  # the smile fills two thirds of this
    assert level(signals.au12_mm, 0, 4) == pytest.approx(4, rel=MAX_GAIN_ERROR)
    np.testing.assert_allclose(level(signals, 4.5, 6)[UNIT_NAMES], 0, atol=MAX_DRIFT_MM)


def test_a_hand_over_the_mouth_hides_only_the_mouths_units(measure, covered_mouth):
    signals = measure(covered_mouth)
    mouth = [f"au{unit}_mm" for unit in (10, 12, 14, 15, 17, 18, 20, 24, 25, 26)]
    assert signals.loc[2:3.5, mouth].isna().all(axis=None)
    assert signals.loc[0.1:, ["au01_mm", "au02_mm", "au04_mm"]].notna().all(axis=None)


def test_the_level_comes_back_when_the_hand_has_gone(measure, covered_mouth):
    signals = measure(covered_mouth)
    assert_same_units(level(signals, 4.5, 6), level(signals, 0.5, 1.5))


def test_a_blink_lowers_the_eyes_openness_and_leaves_the_level(stage, measure):
    signals = measure(render(stage([blink(1)], 2.5)))
    before = level(signals, 0.3, 0.9)
    after = level(signals, 1.6, 2.5)
    for column in OPENNESS_COLUMNS:
        assert 6 < before[column] < 14  # as in any adult
        assert signals.loc[1:1.3, column].min() < before[column] / 2
        assert after[column] == pytest.approx(before[column], abs=1)
    assert_same_units(after, before)


@pytest.mark.parametrize(
    ("right", "down", "column", "sign"),
    [
        (1, 0, "gaze_yaw_deg", 1),
        (-1, 0, "gaze_yaw_deg", -1),
        (0, -1, "gaze_pitch_deg", 1),
        (0, 1, "gaze_pitch_deg", -1),
    ],
)
def test_gaze_is_positive_towards_the_images_right_and_up(stage, measure, right, down, column, sign):
    scene = stage([], 1.2, gaze=0)
    scene._gaze[scene.times_s > 0.6] = 0.03 * np.array([right, down])  # 9 degrees, for an eyeball of 12 mm
    signals = measure(render(scene))[list(GAZE_COLUMNS)]
    turn_deg = level(signals, 0.8, 1.2) - level(signals, 0.2, 0.6)
    assert sign * turn_deg[column] > 3
    assert turn_deg.abs().idxmax() == column


@pytest.mark.parametrize("size", [1, 7])
def test_chunk_size_changes_no_bit_of_the_raw_signals(engine, covered_mouth, size):
    pixels = covered_mouth.copy()
    pixels[140:146] = 0
    expected, _ = run(engine, pixels, fps=FPS, size=len(pixels), gaps=(20,))
    rows, _ = run(engine, pixels, fps=FPS, size=size, gaps=(20,))
    assert 0.5 < np.isfinite(expected["signals"][:, UNITS]).mean() < 0.95
    assert rows["signals"].tobytes() == expected["signals"].tobytes()
