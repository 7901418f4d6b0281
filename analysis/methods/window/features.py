"""The classifier's inputs. Running measures of each site's noise adapt them to the person and the camera."""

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
from fleeting.arrays import DeviceArray, Float32Array
from fleeting.kernels.backends.cpu_compiler import kernel
from fleeting.kernels.backends.portable import (
    Number,
    clamp,
    log,
    sqrt,
    zero,
)
from fleeting.kernels.params import MEAN_LEVEL

FEATURES_PER_POINT = 6
FEATURES_PER_REGION = 8
_REGIONS_AT = FEATURES_PER_POINT * len(FLOW_POINTS)
_HEAD_AT = _REGIONS_AT + FEATURES_PER_REGION * len(REGIONS)
FEATURES = _HEAD_AT + HEAD_SIZE + 2

NOISE_TICKS = 2.5 * STEP_HZ  # the memory of the running measures
FIRST_NOISE, MIN_NOISE = 4e-4, 3e-5  # eye distances a tick
FAINT = 0.004  # a displacement, in eye distances, that makes an input of about 1
RECENT = math.exp(-1 / (0.35 * STEP_HZ))
LOOK_DRIFT = 0.02 / STEP_HZ  # how fast a site's usual look may change, in log units a tick

# The state has a row for each site. Then comes one with each region's usual change, and one with the head and the age.
_POSITION = 0
_NOISE = 2
_DISPLACEMENT = 4
_RESIDUE = 6
_BRIGHTNESS = 7
_CONTRAST = 8
_DIMMED = 9
_CHANGED = 10
_SITES = len(FLOW_POINTS)
_REGIONS = len(REGIONS)
_USUAL = _SITES
_HEAD = _SITES + 1
_AGE = HEAD_SIZE
_STATE = _SITES + 2, max(_CHANGED + 1, _REGIONS)
_LARGEST_ZOOM = math.log(135)
_DEFAULT_ZOOM = math.log(80)


def _squash(x: Number) -> Number:
    """Linear about zero, and a fourth root far from it."""
    root = sqrt(sqrt(sqrt(1 + x * x)))
    return x / (root * root * root)


def _track(state: DeviceArray, at: int, value: Number, rate: Number, limit: Number) -> Number:
    """Move a running typical value towards `value`, by a bounded step. Returns how far off it was."""
    surprise = value - state[at]
    state[at] += clamp(rate * surprise, -limit, limit)
    return surprise


def _site(out: DeviceArray, tick: DeviceArray, s: int, state: DeviceArray, age: Number) -> None:
    to = FEATURES_PER_POINT * s
    at = FLOW_CHANNELS * s
    rate = max(1 / (age + 2), 1 / NOISE_TICKS)
    for axis in range(2):
        step = (tick[at + axis] - state[_POSITION + axis]) * (age > 0)
        noise = state[_NOISE + axis]
        state[_POSITION + axis] = tick[at + axis]
        state[_DISPLACEMENT + axis] = RECENT * state[_DISPLACEMENT + axis] + step
        out[to + axis] = _squash(step / (3 * noise))
        out[to + 2 + axis] = _squash(state[_DISPLACEMENT + axis] / (FAINT + 3 * noise))
        state[_NOISE + axis] = noise + rate * (min(abs(step), 3 * noise) + MIN_NOISE - noise)
    out[to + 4] = 0.6 * log((state[_NOISE] + state[_NOISE + 1]) / (2 * FIRST_NOISE))
    contrast = tick[at + CONTRAST] + 1e-6
    residue = log(tick[at + UNEXPLAINED] / contrast + 2e-3)
    if age < 3:
        state[_RESIDUE] = residue
    out[to + 5] = 0.5 * _track(state, _RESIDUE, residue, rate, rate)
    settling = 1 / (age + 1)
    limit = max(100 * settling * settling * settling, LOOK_DRIFT)
    level = log(tick[at + BRIGHTNESS] + 0.02)
    state[_DIMMED] = _track(state, _BRIGHTNESS, level, settling + 0.01, limit) * (age > 0)
    state[_CHANGED] = _track(state, _CONTRAST, log(contrast), settling + 0.01, limit) * (age > 0)


def _region(out: DeviceArray, tick: DeviceArray, r: int, shares: DeviceArray, state: DeviceArray, age: Number) -> None:
    to = _REGIONS_AT + FEATURES_PER_REGION * r
    at = REGIONS_AT + REGION_SIZE * r
    down = tick[at + DOWNWARD]
    up = tick[at + UPWARD]
    right = tick[at + RIGHTWARD]
    left = tick[at + LEFTWARD]
    edges = tick[at + EDGES] + 1e-3
    rate = max(1 / (age + 1), 1 / NOISE_TICKS)
    out[to] = _squash(20 * (down - up) / edges)
    out[to + 1] = _squash(20 * (right - left) / edges)
    change = log((down + up + right + left) / edges + 0.02)
    out[to + 2] = 0.7 * _track(state[_USUAL], r, change, rate, 10 / (age + 1) + 0.005) * (age > 0)
    out[to + 3] = log(edges / 0.012)
    out[to + 4] = 4 * (tick[at + UPRIGHT_EDGES] / edges - 0.25)
    brightness = zero()
    dimmed = zero()
    changed = zero()
    for s in range(_SITES):
        if shares[s] > 0:
            brightness += shares[s] * tick[FLOW_CHANNELS * s + BRIGHTNESS]
            dimmed += shares[s] * abs(state[s, _DIMMED])
            changed += shares[s] * abs(state[s, _CHANGED])
    out[to + 5] = 2 * log(brightness / MEAN_LEVEL + 0.02)
    out[to + 6] = _squash(6 * dimmed)
    out[to + 7] = _squash(changed)


@kernel
def _derive(out: DeviceArray, ticks: DeviceArray, rate: Number, shares: DeviceArray, state: DeviceArray) -> None:
    head = state[_HEAD]
    for t in range(len(ticks)):
        age = head[_AGE]
        tick = ticks[t]
        for s in range(_SITES):
            _site(out[t], tick, s, state[s], age)
        for r in range(_REGIONS):
            _region(out[t], tick, r, shares[r], state, age)
        for k in range(HEAD_SIZE):
            out[t, _HEAD_AT + k] = _squash((tick[HEAD_AT + k] - head[k]) / 0.001) * (age > 0)
            head[k] = tick[HEAD_AT + k]
        out[t, _HEAD_AT + HEAD_SIZE] = 2 * (min(tick[HEAD_AT + HEAD_ZOOM], _LARGEST_ZOOM) - _DEFAULT_ZOOM)
        out[t, _HEAD_AT + HEAD_SIZE + 1] = rate
        head[_AGE] = age + 1


class NetworkInputs:
    """Turns the time steps of one segment into the network's inputs, in batches of any size."""

    def __init__(self, fps: float) -> None:
        self._state = np.zeros(_STATE)
        self._state[:_SITES, _NOISE : _NOISE + 2] = FIRST_NOISE
        self._rate = np.float32(math.log(min(max(fps, 25), 500) / 70))

    def __call__(self, steps: Float32Array) -> Float32Array:
        """Return (steps, FEATURES) inputs for the next (steps, STEP_SIZE) time steps."""
        out = np.empty((len(steps), FEATURES), np.float32)
        _derive(out, np.ascontiguousarray(steps, np.float32), self._rate, REGION_WEIGHTS, self._state)
        return out
