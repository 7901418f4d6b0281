"""Learns how a person's head turns leak into each signal, and takes that out.

The stabilizer undoes a turn with a depth map that comes from landmarks. Where that is wrong by 5 mm, a turn of 3
degrees moves the skin by a quarter of a millimetre. The error is fixed for a face and grows in step with the angle, so
a Kalman filter can learn it. Its state for each signal is the true level, and the slopes against yaw and pitch. Only
the leak is subtracted: the signal itself is not smoothed.
"""

import numpy as np

from fleeting.arrays import Float64Array
from fleeting.kernels.backends.cpu_compiler import kernel

SLOPE_SD = 0.05  # mm per degree, before anything is learned
LEVEL_DRIFT = 0.025  # mm per square root of a second, in a face at rest
NOISE_MM = 0.12
EXPRESSION_MM = 1.0
JUMP_SD = 2.0  # a surprise of this many standard deviations is a movement of the face, and teaches next to nothing


class ParallaxCorrector:
    """Corrects the signals of one face, a step at a time."""

    def __init__(self, first_signals: Float64Array, first_angles_deg: Float64Array) -> None:
        count = len(first_signals)
        self._first_angles_deg = first_angles_deg
        self._states = np.column_stack([first_signals, np.zeros((count, 2))])
        self._covariances = np.tile(np.diag([1, SLOPE_SD**2, SLOPE_SD**2]), (count, 1, 1))

    def correct(self, signals: Float64Array, angles_deg: Float64Array, step_s: float) -> Float64Array:
        """Return the signals as they would be with the head at its first yaw and pitch."""
        turn = np.concatenate([[1.0], angles_deg - self._first_angles_deg])
        _update(self._states, self._covariances, signals, turn, LEVEL_DRIFT**2 * step_s, np.empty(3))
        return np.asarray(signals - self._states[:, 1] * turn[1] - self._states[:, 2] * turn[2])


@kernel
def _update(
    states: Float64Array,
    covariances: Float64Array,
    signals: Float64Array,
    turn: Float64Array,
    drift_variance: float,
    gain: Float64Array,
) -> None:
    """Take one Kalman step for each signal, which is predicted as the dot product of its state and `turn`."""
    largest_surprise = 0.0
    for k in range(len(signals)):
        surprise = signals[k] - states[k, 0] - states[k, 1] * turn[1] - states[k, 2] * turn[2]
        largest_surprise = max(largest_surprise, abs(surprise))
    # An expression reaches every signal a little, and often comes with a turn, so a large one stops all learning.
    if largest_surprise > EXPRESSION_MM:
        drift_variance += largest_surprise**2

    for k in range(len(signals)):
        state = states[k]
        covariance = covariances[k]
        covariance[0, 0] += drift_variance
        surprise = signals[k]
        variance = NOISE_MM**2
        for i in range(3):
            surprise -= state[i] * turn[i]
            gain[i] = covariance[i, 0] * turn[0] + covariance[i, 1] * turn[1] + covariance[i, 2] * turn[2]
            variance += gain[i] * turn[i]
        if surprise**2 > JUMP_SD**2 * variance:
            jump_variance = (JUMP_SD * surprise) ** 2
            covariance[0, 0] += jump_variance
            gain[0] += jump_variance
            variance += jump_variance
        for i in range(3):
            state[i] += gain[i] * surprise / variance
            for j in range(3):
                covariance[i, j] -= gain[i] * gain[j] / variance
