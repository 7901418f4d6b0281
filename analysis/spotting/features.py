"""The classifier's inputs. Running measures of each site's noise adapt them to the person and the camera."""

import math

import numpy as np

from fleeting.analysis.face.template import REGIONS, SITES
from fleeting.analysis.motion import BRIGHTNESS, CONTRAST, MEMBERS, UNEXPLAINED
from fleeting.analysis.spotting.ticks import (
    DOWNWARD,
    EDGES,
    HEAD_SIZE,
    HEAD_ZOOM,
    LEFTWARD,
    RIGHTWARD,
    TICK_HZ,
    UPRIGHT_EDGES,
    UPWARD,
    split,
)
from fleeting.kernels.cpu_jit import kernel
from fleeting.kernels.spec import MEAN_LEVEL, Array, Floats

A_SITE, A_REGION = 6, 8
_REGIONS_AT = A_SITE * len(SITES)
_HEAD_AT = _REGIONS_AT + A_REGION * len(REGIONS)
FEATURES = _HEAD_AT + HEAD_SIZE + 2

NOISE_TICKS = 2.5 * TICK_HZ  # the memory of the running measures
FIRST_NOISE, LEAST_NOISE = 4e-4, 3e-5  # eye distances a tick
FAINT = 0.004  # a displacement, in eye distances, that makes an input of about 1
RECENT = math.exp(-1 / (0.35 * TICK_HZ))
LOOK_DRIFT = 0.02 / TICK_HZ  # how fast a site's usual look may change, in log units a tick

# A site's state, and a region's.
_POSITION, _NOISE, _DISPLACEMENT, _RESIDUE, _BRIGHTNESS, _CONTRAST, _DIMMED, _CHANGED = 0, 2, 4, 6, 7, 8, 9, 10
_SITE_STATE = 11
_AGE = HEAD_SIZE


def _squash(x: float) -> float:
    """Linear about zero, and a fourth root far from it."""
    root = math.sqrt(math.sqrt(math.sqrt(1 + x * x)))
    return x / (root * root * root)


def _track(state: Array, at: int, value: float, rate: float, limit: float) -> float:
    """Move a running typical value towards `value`, by a bounded step. Returns how far off it was."""
    surprise = value - float(state[at])
    state[at] += min(max(rate * surprise, -limit), limit)
    return surprise


def _site(out: Array, site: Array, state: Array, age: float) -> None:
    rate = max(1 / (age + 2), 1 / NOISE_TICKS)
    for axis in range(2):
        step = site[axis] - state[_POSITION + axis] if age else 0.0
        noise = state[_NOISE + axis] if age else FIRST_NOISE
        state[_POSITION + axis] = site[axis]
        state[_DISPLACEMENT + axis] = RECENT * state[_DISPLACEMENT + axis] + step
        out[axis] = _squash(step / (3 * noise))
        out[2 + axis] = _squash(state[_DISPLACEMENT + axis] / (FAINT + 3 * noise))
        state[_NOISE + axis] = noise + rate * (min(abs(step), 3 * noise) + LEAST_NOISE - noise)
    out[4] = 0.6 * math.log((state[_NOISE] + state[_NOISE + 1]) / (2 * FIRST_NOISE))
    contrast = site[CONTRAST] + 1e-6
    residue = math.log(site[UNEXPLAINED] / contrast + 2e-3)
    if age < 3:
        state[_RESIDUE] = residue
    out[5] = 0.5 * _track(state, _RESIDUE, residue, rate, rate)
    settling = 1 / (age + 1)
    limit = max(100 * settling**3, LOOK_DRIFT)
    state[_DIMMED] = _track(state, _BRIGHTNESS, math.log(site[BRIGHTNESS] + 0.02), settling + 0.01, limit) * (age > 0)
    state[_CHANGED] = _track(state, _CONTRAST, math.log(contrast), settling + 0.01, limit) * (age > 0)


def _region(
    out: Array, bins: Array, members: Array, sites: Array, site_states: Array, usual: Array, age: float
) -> None:
    edges = bins[EDGES] + 1e-3
    out[0] = _squash(20 * (bins[DOWNWARD] - bins[UPWARD]) / edges)
    out[1] = _squash(20 * (bins[RIGHTWARD] - bins[LEFTWARD]) / edges)
    change = math.log((bins[DOWNWARD] + bins[UPWARD] + bins[RIGHTWARD] + bins[LEFTWARD]) / edges + 0.02)
    out[2] = 0.7 * _track(usual, 0, change, max(1 / (age + 1), 1 / NOISE_TICKS), 10 / (age + 1) + 0.005) * (age > 0)
    out[3] = math.log(edges / 0.012)
    out[4] = 4 * (bins[UPRIGHT_EDGES] / edges - 0.25)
    count = brightness = dimmed = changed = 0.0
    for s in range(len(members)):
        if members[s]:
            count, brightness = count + 1, brightness + sites[s, BRIGHTNESS]
            dimmed, changed = dimmed + abs(site_states[s, _DIMMED]), changed + abs(site_states[s, _CHANGED])
    out[5] = 2 * math.log(brightness / count / MEAN_LEVEL + 0.02)
    out[6], out[7] = _squash(6 * dimmed / count), _squash(changed / count)


@kernel
def _features(
    out: Array, sites: Array, regions: Array, head: Array, fps: float, site_states: Array, usual: Array, last: Array
) -> None:
    for t in range(len(out)):
        age = last[_AGE]
        for s in range(len(site_states)):
            _site(out[t, A_SITE * s :], sites[t, s], site_states[s], age)
        for r in range(len(usual)):
            _region(
                out[t, _REGIONS_AT + A_REGION * r :], regions[t, r], MEMBERS[r], sites[t], site_states, usual[r], age
            )
        for k in range(HEAD_SIZE):
            out[t, _HEAD_AT + k] = _squash((head[t, k] - last[k]) / 0.001) if age else 0.0
            last[k] = head[t, k]
        out[t, _HEAD_AT + HEAD_SIZE] = 2 * (min(head[t, HEAD_ZOOM], math.log(135)) - math.log(80))
        out[t, _HEAD_AT + HEAD_SIZE + 1] = math.log(min(max(fps, 25), 500) / 70)
        last[_AGE] += 1


class Features:
    def __init__(self, fps: float) -> None:
        self._fps = float(fps)
        self._state = np.zeros((len(SITES), _SITE_STATE)), np.zeros((len(REGIONS), 1)), np.zeros(HEAD_SIZE + 1)

    def __call__(self, ticks: Floats) -> Floats:
        out = np.empty((len(ticks), FEATURES), np.float32)
        sites, regions, head = map(np.ascontiguousarray, split(ticks))
        _features(out, sites, regions, head, self._fps, *self._state)
        return out
