"""The correction for head turns, on signals with a known leak."""

import numpy as np

from fleeting.analysis.signals.parallax import ParallaxCorrector

STEP_S = 1 / 30
TIMES_S = np.arange(1200) * STEP_S
SWAY_DEG = np.array([10, -5]) + 4 * np.sin(2 * np.pi * TIMES_S[:, None] / (5, 3.1))  # yaw and pitch
LEAKS = np.array([[0.08, -0.05, 0], [0.03, 0.1, 0]])  # (angles, signals), in mm per degree
RESTING_MM = np.array([2.0, -1.0, 0.5])
LEARNED = TIMES_S > 10


def errors_mm(movement_mm, angles_deg, leaks):
    """Return how far the corrected signals are from what they would have been with no leak, noise included."""
    true_mm = RESTING_MM + movement_mm[:, None] + np.random.default_rng(0).normal(0, 0.03, (len(TIMES_S), 3))
    measured_mm = true_mm + (angles_deg - angles_deg[0]) @ leaks
    corrector = ParallaxCorrector(measured_mm[0], angles_deg[0])
    corrected = [corrector.correct(row, angles, STEP_S) for row, angles in zip(measured_mm, angles_deg, strict=True)]
    return np.abs(corrected - true_mm)


def held(size_mm, start_s, end_s):
    return np.interp(TIMES_S, [start_s - 0.3, start_s, end_s, end_s + 0.3], [0, size_mm, size_mm, 0])


def test_a_known_leak_is_learned():
    assert np.abs((SWAY_DEG - SWAY_DEG[0]) @ LEAKS).max() > 0.5
    assert errors_mm(np.zeros_like(TIMES_S), SWAY_DEG, LEAKS)[LEARNED].max() < 0.05


def test_real_movements_are_left_alone_while_the_head_sways():
    movement_mm = held(5, 12, 20) + held(0.3, 24, 26) + held(-1, 30, 31)
    assert errors_mm(movement_mm, SWAY_DEG, LEAKS)[LEARNED].max() < 0.1


def test_a_smile_that_comes_with_the_first_turn_is_not_taken_for_a_leak():
    angles_deg = np.outer(held(1, 5, 15), (5, 0))
    assert errors_mm(held(4, 5, 15), angles_deg, np.zeros_like(LEAKS)).max() < 0.4


def test_a_still_head_changes_nothing():
    angles_deg = np.tile(SWAY_DEG[0], (len(TIMES_S), 1))
    assert errors_mm(held(5, 12, 20), angles_deg, LEAKS).max() == 0
