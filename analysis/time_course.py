"""Fits a movement's time course: a half-cosine rise, a hold, and a half-cosine fall, on a drifting baseline."""

import math
from dataclasses import dataclass

import numpy as np

from fleeting.arrays import DeviceArray, Float64Array
from fleeting.kernels.backends.cpu_compiler import kernel
from fleeting.kernels.backends.portable import allow_reordering, clamp, eliminate

SHORTEST_RAMP_S = 0.015
INDEPENDENT_HZ = 60  # smoothing and drift leave about this many independent samples a second
# Each search moves the four moments along one of these: alone, a ramp as a whole, or a ramp about its middle.
_MOVES = np.array([
    (1, 1, 0, 0), (0, 0, 1, 1), (-1, 1, 0, 0), (0, 0, -1, 1), (0, 1, 1, 0), (-1, 1, 1, -1),
    (1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1),
], float)  # fmt: skip


@dataclass(frozen=True)
class TimeCourse:
    boundaries_s: Float64Array  # the onset, the apex's start and end, and the offset
    rise: float  # in the signal's units
    fall: float


def _ramp(t: float, start: float, stop: float) -> float:
    """Half a cosine, by a series that is good to 1e-9 and that, unlike `math.cos`, vectorises."""
    x: float = math.pi * (clamp((t - start) / (stop - start), 0.0, 1.0) - 0.5)
    y = x * x
    tail = 1 - y / 72 * (1 - y / 110 * (1 - y / 156))
    return 0.5 + 0.5 * x * (1 - y / 6 * (1 - y / 20 * (1 - y / 42 * tail)))


def _normal_equations(
    system: DeviceArray,
    times: DeviceArray,
    signal: DeviceArray,
    middle: float,
    onset: float,
    start: float,
    end: float,
    offset: float,
) -> float:
    """For the terms 1, t, the bump b and its fall f, against the signal s. Returns the signal's sum of squares."""
    t1 = b1 = f1 = s1 = tt = tb = tf = ts = bb = bf = bs = ff = fs = ss = 0.0
    for k in range(len(times)):
        t = times[k] - middle
        f = _ramp(times[k], end, offset)
        s = signal[k]
        b = _ramp(times[k], onset, start) - f
        t1 = t1 + t
        b1 = b1 + b
        f1 = f1 + f
        s1 = s1 + s
        tt = tt + t * t
        tb = tb + t * b
        tf = tf + t * f
        ts = ts + t * s
        bb = bb + b * b
        bf = bf + b * f
        bs = bs + b * s
        ff = ff + f * f
        fs = fs + f * s
        ss = ss + s * s
    rows = (float(len(times)), t1, b1, f1, s1), (t1, tt, tb, tf, ts), (b1, tb, bb, bf, bs), (f1, tf, bf, ff, fs)
    for i in range(4):
        for j in range(5):
            system[i, j] = rows[i][j]
    return ss


allow_reordering(_normal_equations)


def _cost(
    moments: DeviceArray,
    times: DeviceArray,
    signal: DeviceArray,
    guess: DeviceArray,
    spread: DeviceArray,
    system: DeviceArray,
    terms: DeviceArray,
) -> float:
    """Minus twice the log posterior. Leaves the level, drift, height and shortfall of the return in `system`."""
    onset, start, end, offset = moments
    if start - onset < SHORTEST_RAMP_S or end < start or offset - end < SHORTEST_RAMP_S:
        return 1e30
    middle = (times[0] + times[-1]) / 2
    squares = _normal_equations(system, times, signal, middle, onset, start, end, offset)
    for i in range(4):
        system[i, i] = system[i, i] * 1.0001 + 1e-6
        terms[i] = system[i, 4]
    eliminate(system, 4)
    cost = 0.0
    for i in range(4):
        system[i, 4] /= system[i, i]
        squares -= terms[i] * system[i, 4]
        cost += ((moments[i] - guess[i]) / spread[i]) ** 2
    return cost + min(len(times), INDEPENDENT_HZ * (times[-1] - times[0])) * math.log(max(squares, 0.0) + 1e-12)


@kernel
def _search(
    moments: DeviceArray,
    times: DeviceArray,
    signal: DeviceArray,
    guess: DeviceArray,
    spread: DeviceArray,
    system: DeviceArray,
    terms: DeviceArray,
    trial: DeviceArray,
) -> None:
    best = _cost(moments, times, signal, guess, spread, system, terms)
    step = (moments[3] - moments[0]) / 12
    for _ in range(40):
        improved = False
        for move in range(2 * len(_MOVES)):
            for i in range(4):
                trial[i] = moments[i] + step * _MOVES[move // 2, i] * (1 - 2 * (move % 2))
            if trial[2] < trial[1]:
                trial[1] = trial[2] = (trial[1] + trial[2]) / 2
            cost = _cost(trial, times, signal, guess, spread, system, terms)
            if cost < best - 1e-3:
                best = cost
                improved = True
                for i in range(4):
                    moments[i] = trial[i]
        step = step if improved else step / 2
        if step < 5e-4:
            break
    _cost(moments, times, signal, guess, spread, system, terms)


def order_boundaries(boundaries_s: Float64Array) -> Float64Array:
    """The nearest moments that make a possible course."""
    ramps = np.array([0, 1, 1, 2]) * 1.1 * SHORTEST_RAMP_S
    return np.asarray(np.maximum.accumulate(boundaries_s - ramps) + ramps + np.arange(4) * 1e-9)


def fit_time_course(
    times_s: Float64Array, signal: Float64Array, guess_s: Float64Array, spread_s: Float64Array
) -> TimeCourse:
    """The most probable course, given a normal prior on each moment. Faint signals stay near the guess."""
    moments = order_boundaries(guess_s)
    system = np.empty((4, 5))
    _search(moments, times_s, signal - signal.mean(), guess_s, spread_s, system, np.empty(5), np.empty(4))
    return TimeCourse(moments, float(system[2, 4]), float(system[2, 4] - system[3, 4]))
