"""Turns time steps into the network's inputs.

Running estimates of each flow point's noise and usual appearance adapt the inputs to the person and the camera. The
scale factors and offsets below bring each input to about unit size. Trained weights depend on every one of them.
"""

import math

import numpy as np

from fleeting.analysis.face.regions import FLOW_POINTS, REGIONS
from fleeting.analysis.methods.window.resampling import (
    DOWNWARD,
    EDGES,
    HEAD_AT,
    HEAD_SIZE,
    HEAD_ZOOM,
    LEFTWARD,
    REGION_SIZE,
    REGIONS_AT,
    RIGHTWARD,
    STEP_HZ,
    UPRIGHT_EDGES,
    UPWARD,
)
from fleeting.analysis.tracking.flow import BRIGHTNESS, CONTRAST, FLOW_CHANNELS, REGION_WEIGHTS, UNEXPLAINED
from fleeting.arrays import Float32Array, Float64Array
from fleeting.kernels.backends.cpu_compiler import kernel
from fleeting.kernels.backends.portable import Number, clamp, f32, log, sqrt
from fleeting.kernels.params import MEAN_LEVEL

_POINT_COUNT = len(FLOW_POINTS)
_REGION_COUNT = len(REGIONS)

# The inputs of one time step: the flow points', the regions', the head's motion, the face's size and the frame rate.
FEATURES_PER_POINT = 6
FEATURES_PER_REGION = 8
_REGION_INPUTS = FEATURES_PER_POINT * _POINT_COUNT
_HEAD_INPUTS = _REGION_INPUTS + FEATURES_PER_REGION * _REGION_COUNT
_SIZE_INPUT = _HEAD_INPUTS + HEAD_SIZE
_FPS_INPUT = _SIZE_INPUT + 1
FEATURES = _FPS_INPUT + 1

MEMORY_STEPS = 2.5 * STEP_HZ  # the time constant of the running estimates
FIRST_NOISE = 4e-4  # in eye distances per time step
MIN_NOISE = 3e-5
FAINT = 0.004  # the displacement, in eye distances, that makes an input of about 1
RECENT_DECAY = math.exp(-1 / (0.35 * STEP_HZ))  # how much of a point's recent displacement is left after one time step
MAX_APPEARANCE_DRIFT = 0.02 / STEP_HZ  # of a point's usual brightness and contrast, in log units per time step
_MAX_LOG_EYE_PX = math.log(135)
_DEFAULT_LOG_EYE_PX = math.log(80)

# The columns of a flow point's state. Each of the first three has an x and a y. The others are logs.
_POSITION = 0
_NOISE = 2
_DISPLACEMENT = 4
_USUAL_RESIDUAL = 6
_USUAL_BRIGHTNESS = 7
_USUAL_CONTRAST = 8
_BRIGHTNESS_CHANGE = 9
_CONTRAST_CHANGE = 10
_POINT_STATE_SIZE = 11


class NetworkInputs:
    """Turns the time steps of one segment into the network's inputs, in batches of any size."""

    def __init__(self, fps: float) -> None:
        self._fps_input = np.float32(math.log(min(max(fps, 25), 500) / 70))
        self._points = np.zeros((_POINT_COUNT, _POINT_STATE_SIZE))
        self._points[:, _NOISE : _NOISE + 2] = FIRST_NOISE
        self._usual_activity = np.zeros(_REGION_COUNT)
        self._previous_head = np.zeros(HEAD_SIZE)
        self._step_count = 0

    def __call__(self, steps: Float32Array) -> Float32Array:
        """Return (steps, FEATURES) inputs for the next (steps, STEP_SIZE) time steps."""
        inputs = np.empty((len(steps), FEATURES), np.float32)
        _fill_inputs(
            inputs,
            np.ascontiguousarray(steps, np.float32),
            self._step_count,
            self._fps_input,
            REGION_WEIGHTS,
            self._points,
            self._usual_activity,
            self._previous_head,
        )
        self._step_count += len(steps)
        return inputs


def _squash(x: Number) -> Number:
    """Compress a value: linear near zero, and a fourth root far from it."""
    root = sqrt(sqrt(sqrt(1 + x * x)))
    return x / (root * root * root)


def _update_usual(state: Float64Array, index: int, value: Number, rate: Number, limit: Number) -> Number:
    """Move the running estimate `state[index]` towards `value`, by at most `limit`. Return how far off it was."""
    deviation = value - state[index]
    state[index] += clamp(rate * deviation, -limit, limit)
    return deviation


def _fill_point(inputs: Float32Array, channels: Float32Array, state: Float64Array, age: float) -> None:
    """Write one flow point's inputs, and update its state. `age` counts the time steps before this one.

    The inputs are its motion (x, y) and its recent displacement (x, y), both against its noise; the noise itself; and
    how much more than usual of its change is not explained by motion.
    """
    rate = max(1 / (age + 2), 1 / MEMORY_STEPS)
    for axis in range(2):
        motion = channels[axis] - state[_POSITION + axis] if age > 0 else 0.0
        noise = state[_NOISE + axis]
        state[_POSITION + axis] = channels[axis]
        state[_DISPLACEMENT + axis] = RECENT_DECAY * state[_DISPLACEMENT + axis] + motion
        inputs[axis] = _squash(motion / (3 * noise))
        inputs[2 + axis] = _squash(state[_DISPLACEMENT + axis] / (FAINT + 3 * noise))
        # The motion is clipped, so that a real movement raises the estimate of noise only slowly.
        state[_NOISE + axis] = noise + rate * (min(abs(motion), 3 * noise) + MIN_NOISE - noise)
    inputs[4] = 0.6 * log((state[_NOISE] + state[_NOISE + 1]) / (2 * FIRST_NOISE))

    contrast = channels[CONTRAST] + 1e-6
    residual = log(channels[UNEXPLAINED] / contrast + 2e-3)
    if age < 3:
        state[_USUAL_RESIDUAL] = residual
    inputs[5] = 0.5 * _update_usual(state, _USUAL_RESIDUAL, residual, rate, rate)
    _update_appearance(state, log(channels[BRIGHTNESS] + 0.02), log(contrast), age)


def _update_appearance(state: Float64Array, log_brightness: Number, log_contrast: Number, age: float) -> None:
    """Record how far a flow point is from its usual appearance, which is learned fast at first and then slowly."""
    settling = 1 / (age + 1)
    rate = settling + 0.01
    limit = max(100 * settling * settling * settling, MAX_APPEARANCE_DRIFT)
    brightness_change = _update_usual(state, _USUAL_BRIGHTNESS, log_brightness, rate, limit)
    contrast_change = _update_usual(state, _USUAL_CONTRAST, log_contrast, rate, limit)
    if age > 0:
        state[_BRIGHTNESS_CHANGE] = brightness_change
        state[_CONTRAST_CHANGE] = contrast_change


def _fill_region_bins(
    inputs: Float32Array, sums: Float32Array, usual_activity: Float64Array, region: int, age: float
) -> None:
    """Write a region's first five inputs, from the sums of its bins.

    They are its net motion down and to the right, how much more active it is than usual, the strength of its edges,
    and the fraction of those that are upright.
    """
    down = sums[DOWNWARD]
    up = sums[UPWARD]
    right = sums[RIGHTWARD]
    left = sums[LEFTWARD]
    edges = sums[EDGES] + 1e-3
    inputs[0] = _squash(20 * (down - up) / edges)
    inputs[1] = _squash(20 * (right - left) / edges)
    activity = log((down + up + right + left) / edges + 0.02)
    rate = max(1 / (age + 1), 1 / MEMORY_STEPS)
    deviation = _update_usual(usual_activity, region, activity, rate, 10 / (age + 1) + 0.005)
    inputs[2] = 0.7 * deviation if age > 0 else 0.0
    inputs[3] = log(edges / 0.012)
    inputs[4] = 4 * (sums[UPRIGHT_EDGES] / edges - 0.25)


def _fill_region_appearance(
    inputs: Float32Array, step: Float32Array, weights: Float32Array, points: Float64Array
) -> None:
    """Write a region's last three inputs: its brightness, and how unusual its points' brightness and contrast are."""
    brightness = f32(0)
    brightness_change = 0.0
    contrast_change = 0.0
    for point in range(_POINT_COUNT):
        if weights[point] > 0:
            brightness += weights[point] * step[FLOW_CHANNELS * point + BRIGHTNESS]
            brightness_change += weights[point] * abs(points[point, _BRIGHTNESS_CHANGE])
            contrast_change += weights[point] * abs(points[point, _CONTRAST_CHANGE])
    inputs[5] = 2 * log(brightness / MEAN_LEVEL + 0.02)
    inputs[6] = _squash(6 * brightness_change)
    inputs[7] = _squash(contrast_change)


@kernel
def _fill_inputs(
    inputs: Float32Array,
    steps: Float32Array,
    steps_before: int,
    fps_input: Number,
    region_weights: Float32Array,
    points: Float64Array,
    usual_activity: Float64Array,
    previous_head: Float64Array,
) -> None:
    """Write a row of `inputs` for each time step. The last three arrays are state, and carry over between calls."""
    for t in range(len(steps)):
        age = float(steps_before + t)
        step = steps[t]
        row = inputs[t]
        for point in range(_POINT_COUNT):
            _fill_point(row[FEATURES_PER_POINT * point :], step[FLOW_CHANNELS * point :], points[point], age)
        for region in range(_REGION_COUNT):
            region_inputs = row[_REGION_INPUTS + FEATURES_PER_REGION * region :]
            _fill_region_bins(region_inputs, step[REGIONS_AT + REGION_SIZE * region :], usual_activity, region, age)
            _fill_region_appearance(region_inputs, step, region_weights[region], points)
        for k in range(HEAD_SIZE):
            row[_HEAD_INPUTS + k] = _squash((step[HEAD_AT + k] - previous_head[k]) / 0.001) if age > 0 else 0.0
            previous_head[k] = step[HEAD_AT + k]
        row[_SIZE_INPUT] = 2 * (min(step[HEAD_AT + HEAD_ZOOM], _MAX_LOG_EYE_PX) - _DEFAULT_LOG_EYE_PX)
        row[_FPS_INPUT] = fps_input
