"""Fits a movement's time course: a half-cosine rise, a hold and a half-cosine fall, on a drifting baseline.

A course has four boundaries: the onset, the start and end of the apex, and the offset. For given boundaries, the rest
of the fit is linear least squares. The boundaries themselves are found by a pattern search from a guess.
"""

import math
from dataclasses import dataclass

import numpy as np

from fleeting.arrays import Float64Array
from fleeting.kernels.backends.cpu_compiler import kernel
from fleeting.kernels.backends.portable import allow_reordering, clamp, eliminate

MIN_RAMP_S = 0.015  # the shortest rise or fall
INDEPENDENT_HZ = 60  # smoothing and drift leave about this many independent samples per second

# The linear unknowns: the baseline's level and slope, the height of the rise, and how far the fall stops short.
_LEVEL, _SLOPE, _HEIGHT, _SHORTFALL, _UNKNOWNS = range(5)

# The directions in which the search moves the four boundaries, forwards and backwards.
_MOVES = np.array(
    [
        (1, 1, 0, 0),  # shift the rise
        (0, 0, 1, 1),  # shift the fall
        (-1, 1, 0, 0),  # stretch the rise about its middle
        (0, 0, -1, 1),  # stretch the fall
        (0, 1, 1, 0),  # shift the hold
        (-1, 1, 1, -1),  # stretch the rise, and shorten the fall
        (1, 0, 0, 0),  # move each boundary alone
        (0, 1, 0, 0),
        (0, 0, 1, 0),
        (0, 0, 0, 1),
    ],
    float,
)
_MAX_ROUNDS = 40
_MIN_STEP_S = 5e-4
_MIN_IMPROVEMENT = 1e-3
_IMPOSSIBLE = 1e30  # a cost. Kernels are compiled on the assumption that nothing is infinite


@dataclass(frozen=True)
class TimeCourse:
    """A fitted course. `rise` and `fall` are in the signal's units, and are equal if it came all the way back."""

    boundaries_s: Float64Array  # the onset, the start and end of the apex, and the offset
    rise: float
    fall: float


def fit_time_course(
    times_s: Float64Array, signal: Float64Array, guess_s: Float64Array, spread_s: Float64Array
) -> TimeCourse:
    """Return the most probable course of a signal.

    Each boundary has a normal prior, with its mean in `guess_s` and its standard deviation in `spread_s`, so the fit
    to a faint signal stays near the guess.
    """
    boundaries_s = order_boundaries(guess_s)
    system = np.empty((_UNKNOWNS, _UNKNOWNS + 1))
    right_side = np.empty(_UNKNOWNS)
    trial_s = np.empty_like(boundaries_s)
    _search(boundaries_s, times_s, signal - signal.mean(), guess_s, spread_s, system, right_side, trial_s)
    solution = system[:, _UNKNOWNS]
    return TimeCourse(boundaries_s, float(solution[_HEIGHT]), float(solution[_HEIGHT] - solution[_SHORTFALL]))


def order_boundaries(boundaries_s: Float64Array) -> Float64Array:
    """Return the boundaries, each delayed just enough that they ascend strictly and neither ramp is too short."""
    min_elapsed_s = np.array([0, 1, 1, 2]) * 1.1 * MIN_RAMP_S
    return np.asarray(np.maximum.accumulate(boundaries_s - min_elapsed_s) + min_elapsed_s + np.arange(4) * 1e-9)


def _ramp(t: float, start: float, stop: float) -> float:
    """Return a half cosine that rises from 0 at `start` to 1 at `stop`.

    It uses a Taylor series that is good to 1e-9, because that vectorizes and `math.cos` does not.
    """
    x: float = math.pi * (clamp((t - start) / (stop - start), 0.0, 1.0) - 0.5)
    y = x * x
    tail = 1 - y / 72 * (1 - y / 110 * (1 - y / 156))
    return 0.5 + 0.5 * x * (1 - y / 6 * (1 - y / 20 * (1 - y / 42 * tail)))


def _normal_equations(
    system: Float64Array,
    times_s: Float64Array,
    signal: Float64Array,
    middle_s: float,
    onset_s: float,
    apex_start_s: float,
    apex_end_s: float,
    offset_s: float,
) -> float:
    """Fill `system` with the least-squares equations for these boundaries, and return the signal's sum of squares.

    The signal s is fitted by four terms: 1, the time t, the whole bump b, and its fall f alone. Each sum is named for
    the two factors that it multiplies.
    """
    t1 = 0.0
    b1 = 0.0
    f1 = 0.0
    s1 = 0.0
    tt = 0.0
    tb = 0.0
    tf = 0.0
    ts = 0.0
    bb = 0.0
    bf = 0.0
    bs = 0.0
    ff = 0.0
    fs = 0.0
    ss = 0.0
    for k in range(len(times_s)):
        t = times_s[k] - middle_s
        f = _ramp(times_s[k], apex_end_s, offset_s)
        s = signal[k]
        b = _ramp(times_s[k], onset_s, apex_start_s) - f
        t1 += t
        b1 += b
        f1 += f
        s1 += s
        tt += t * t
        tb += t * b
        tf += t * f
        ts += t * s
        bb += b * b
        bf += b * f
        bs += b * s
        ff += f * f
        fs += f * s
        ss += s * s
    rows = (
        (float(len(times_s)), t1, b1, f1, s1),
        (t1, tt, tb, tf, ts),
        (b1, tb, bb, bf, bs),
        (f1, tf, bf, ff, fs),
    )
    for i in range(_UNKNOWNS):
        for j in range(_UNKNOWNS + 1):
            system[i, j] = rows[i][j]
    return ss


allow_reordering(_normal_equations)


def _cost(
    boundaries_s: Float64Array,
    times_s: Float64Array,
    signal: Float64Array,
    guess_s: Float64Array,
    spread_s: Float64Array,
    system: Float64Array,
    right_side: Float64Array,
) -> float:
    """Return minus twice the boundaries' log posterior, and leave the linear unknowns in `system`'s last column."""
    onset_s, apex_start_s, apex_end_s, offset_s = boundaries_s
    if apex_start_s - onset_s < MIN_RAMP_S or apex_end_s < apex_start_s or offset_s - apex_end_s < MIN_RAMP_S:
        return _IMPOSSIBLE
    middle_s = (times_s[0] + times_s[-1]) / 2
    squares = _normal_equations(system, times_s, signal, middle_s, onset_s, apex_start_s, apex_end_s, offset_s)
    for i in range(_UNKNOWNS):
        system[i, i] = system[i, i] * 1.0001 + 1e-6  # a slight ridge keeps the system solvable
        right_side[i] = system[i, _UNKNOWNS]
    eliminate(system, _UNKNOWNS)
    for i in range(_UNKNOWNS):
        system[i, _UNKNOWNS] /= system[i, i]
        squares -= right_side[i] * system[i, _UNKNOWNS]  # what remains is the residual's sum of squares
    prior_cost = 0.0
    for i in range(4):
        prior_cost += ((boundaries_s[i] - guess_s[i]) / spread_s[i]) ** 2
    independent_samples: float = min(len(times_s), INDEPENDENT_HZ * (times_s[-1] - times_s[0]))
    return prior_cost + independent_samples * math.log(max(squares, 0.0) + 1e-12)


@kernel
def _search(
    boundaries_s: Float64Array,
    times_s: Float64Array,
    signal: Float64Array,
    guess_s: Float64Array,
    spread_s: Float64Array,
    system: Float64Array,
    right_side: Float64Array,
    trial_s: Float64Array,
) -> None:
    """Move `boundaries_s` along each of _MOVES that lowers the cost, and halve the step whenever none does."""
    best = _cost(boundaries_s, times_s, signal, guess_s, spread_s, system, right_side)
    step_s = (boundaries_s[3] - boundaries_s[0]) / 12
    for _ in range(_MAX_ROUNDS):
        improved = False
        for move in range(len(_MOVES)):
            for sign in (1, -1):
                for i in range(4):
                    trial_s[i] = boundaries_s[i] + step_s * _MOVES[move, i] * sign
                if trial_s[2] < trial_s[1]:  # the apex would end before it starts
                    apex_s = (trial_s[1] + trial_s[2]) / 2
                    trial_s[1] = apex_s
                    trial_s[2] = apex_s
                cost = _cost(trial_s, times_s, signal, guess_s, spread_s, system, right_side)
                if cost < best - _MIN_IMPROVEMENT:
                    best = cost
                    improved = True
                    for i in range(4):
                        boundaries_s[i] = trial_s[i]
        if not improved:
            step_s /= 2
        if step_s < _MIN_STEP_S:
            break
    _cost(boundaries_s, times_s, signal, guess_s, spread_s, system, right_side)  # leaves the best solution in `system`
