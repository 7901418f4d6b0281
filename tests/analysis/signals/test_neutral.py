"""Finding the neutral face, on made-up raw signals whose resting level and noise are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleeting.analysis.signals.columns import (
    DEFAULT_EYE_DISTANCE_MM,
    EXPRESSIVENESS,
    GAZE,
    LENGTHS,
    MOVEMENTS,
    RAW_SIZE,
    REFERENCE,
    SIGNAL_COLUMNS,
    UNIT_COLUMNS,
)
from fleeting.analysis.signals.neutral import RunningNeutral, SignalSummary, subtract_neutral
from fleeting.errors import FleetingError

FPS = 50
NOISE_MM = 0.05
SMILE = SIGNAL_COLUMNS.index("au12_mm")
seeds = st.integers(0, 2**32 - 1)


def resting_face(seed, seconds=6, reference=0, noise_mm=NOISE_MM):
    """Return the times and the raw signals of a face at rest, and its true level."""
    rng = np.random.default_rng(seed)
    level = rng.normal(0, 2, RAW_SIZE)
    raw = (level + rng.normal(0, noise_mm, (seconds * FPS, RAW_SIZE))).astype(np.float32)
    raw[:, EXPRESSIVENESS] = 1
    raw[:, REFERENCE] = reference
    return (np.arange(len(raw)) + 0.5) / FPS, raw, level[MOVEMENTS]


def summarize(times_s, raw):
    summary = SignalSummary()
    summary.add(times_s, raw)
    return summary


def assert_level(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=NOISE_MM)


@given(seeds, st.lists(st.integers(0, 6 * FPS), max_size=12))
def test_chunks_change_nothing(seed, cuts):
    times_s, raw, _ = resting_face(seed)
    raw[20:40, SMILE] += 3
    raw[70:83] = np.nan
    raw[90:120, SMILE] = np.nan
    raw[173:, REFERENCE] = 173
    summary = SignalSummary()
    running = RunningNeutral()
    live = []
    for part in np.split(np.arange(len(raw)), sorted(cuts)):
        summary.add(times_s[part], raw[part])
        summary.resting_neutral()  # asking must change nothing either
        live.append(running.push(times_s[part], raw[part]))
    whole = summarize(times_s, raw)
    np.testing.assert_equal(summary.resting_neutral(), whole.resting_neutral())
    assert summary.noise_mm() == whole.noise_mm()
    np.testing.assert_array_equal(np.concatenate(live), RunningNeutral().push(times_s, raw))


@given(seeds, st.floats(0, 0.7), st.floats(3, 12))
def test_a_smile_at_the_start_is_not_the_resting_level_even_if_it_fills_most_of_the_time(seed, fraction, size_mm):
    times_s, raw, level = resting_face(seed)
    raw[: int(fraction * len(raw)), SMILE] += size_mm
    assert_level(summarize(times_s, raw).resting_neutral()[0], level)


@given(seeds, st.integers(0, 4 * FPS), st.sets(st.integers(0, MOVEMENTS.stop - 1)))
def test_missing_values_stay_missing_and_spoil_no_others(seed, start, columns):
    times_s, raw, level = resting_face(seed)
    raw[start : start + 2 * FPS, sorted(columns)] = np.nan
    raw[10:25] = np.nan
    neutral = summarize(times_s, raw).resting_neutral()
    assert_level(neutral[0], level)
    np.testing.assert_array_equal(np.isnan(subtract_neutral(raw, neutral)), np.isnan(raw[:, : len(SIGNAL_COLUMNS)]))


def test_live_values_come_back_at_once_in_a_unit_that_was_hidden_from_the_start():
    times_s, raw, _ = resting_face(0)
    raw[:110, SMILE] = np.nan
    live = RunningNeutral().push(times_s, raw)
    assert np.isnan(live[:110, SMILE]).all()
    assert np.isfinite(live[3 * FPS :, SMILE]).all()


def test_a_unit_that_is_never_seen_has_no_level_and_no_noise():
    times_s, raw, level = resting_face(0)
    raw[:, SMILE] = np.nan
    level[SMILE] = np.nan
    summary = summarize(times_s, raw)
    assert_level(summary.resting_neutral()[0], level)
    assert [column for column, noise in summary.noise_mm().items() if noise is None] == ["au12_mm"]


@pytest.mark.parametrize("count", [0, 1, 200])
def test_no_measured_frame_gives_no_level_and_no_noise(count):
    times_s = np.arange(count) / FPS
    raw = np.full((count, RAW_SIZE), np.nan, np.float32)
    summary = summarize(times_s, raw)
    assert summary.resting_neutral() == {}
    assert summary.noise_mm() == dict.fromkeys(UNIT_COLUMNS)
    for signals in subtract_neutral(raw, {}), RunningNeutral().push(times_s, raw):
        assert signals.shape == (count, len(SIGNAL_COLUMNS))
        assert np.isnan(signals).all()


@given(seeds, st.integers(2 * FPS, 4 * FPS))
def test_each_of_two_faces_has_its_own_level(seed, switch):
    times_s, raw, first_level = resting_face(seed)
    _, second_raw, second_level = resting_face(seed + 1, reference=switch)
    raw[switch:] = second_raw[switch:]
    summary = summarize(times_s, raw)
    for neutral in summary.resting_neutral(), summary.stretch_neutral(0, 2):
        assert set(neutral) == {0, switch}
        assert_level(neutral[0], first_level)
        assert_level(neutral[switch], second_level)
        assert np.abs(subtract_neutral(raw, neutral)[:, MOVEMENTS]).max() < 7 * NOISE_MM
    assert np.abs(RunningNeutral().push(times_s, raw)[:, MOVEMENTS]).max() < 10 * NOISE_MM


def test_a_named_stretch_is_the_neutral_face_whatever_it_shows():
    times_s, raw, _ = resting_face(0)
    raw[FPS : 2 * FPS, SMILE] += 4
    smile = subtract_neutral(raw, summarize(times_s, raw).stretch_neutral(1, 2))[:, SMILE]
    assert_level(smile[FPS : 2 * FPS].mean(), 0)
    assert_level(smile[2 * FPS :].mean(), -4)


@pytest.mark.parametrize(("start_s", "end_s"), [(2, 3), (7, 9)])
def test_a_stretch_with_no_face_is_refused(start_s, end_s):
    times_s, raw, _ = resting_face(0)
    raw[2 * FPS : 3 * FPS] = np.nan
    with pytest.raises(FleetingError, match=f"No face was measured from {start_s} to {end_s} s"):
        summarize(times_s, raw).stretch_neutral(start_s, end_s)


def test_the_eye_distance_scales_lengths_but_not_angles():
    times_s, raw, _ = resting_face(0)
    neutral = summarize(times_s, raw).resting_neutral()
    usual = subtract_neutral(raw, neutral)
    halved = subtract_neutral(raw, neutral, DEFAULT_EYE_DISTANCE_MM / 2)
    np.testing.assert_array_equal(halved[:, LENGTHS], usual[:, LENGTHS] / 2)
    np.testing.assert_array_equal(halved[:, GAZE], raw[:, GAZE])


@pytest.mark.parametrize("noise_mm", [0.02, 0.5])
@pytest.mark.parametrize("eye_distance_mm", [50, DEFAULT_EYE_DISTANCE_MM])
def test_known_noise_is_reported_in_spite_of_smiles(noise_mm, eye_distance_mm):
    times_s, raw, _ = resting_face(0, seconds=300, noise_mm=noise_mm)
    raw[times_s % 30 < 5, SMILE] += 8
    # A response is the mean of a second's frames less the mean of half a second's.
    expected_mm = noise_mm * np.sqrt(1 / FPS + 2 / FPS) * eye_distance_mm / DEFAULT_EYE_DISTANCE_MM
    reported = summarize(times_s, raw).noise_mm(eye_distance_mm)
    np.testing.assert_allclose(list(reported.values()), expected_mm, rtol=0.2)


def test_a_faint_smile_that_fills_most_of_the_time_is_not_the_resting_level():
    times_s, raw, level = resting_face(0)
    raw[: 4 * FPS, SMILE] += 1.5
    assert_level(summarize(times_s, raw).resting_neutral()[0], level)
