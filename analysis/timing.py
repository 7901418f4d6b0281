"""The last seconds of a segment, and the size, place and timing of a movement in them.

Turns what the classifier found into an event's fields.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.action_units import EYELIDS, MAX_MICRO_S
from fleeting.analysis.events import Event, EventState
from fleeting.analysis.face.geometry import EYE_PX
from fleeting.analysis.face.regions import FLOW_POINTS, REGION_NAMES
from fleeting.analysis.time_course import TimeCourse, fit_time_course, order_boundaries
from fleeting.analysis.tracking.flow import REGION_MEMBERS
from fleeting.analysis.tracking.segment import Measurements
from fleeting.arrays import DeviceArray, Float64Array
from fleeting.kernels.backends.cpu_compiler import kernel

KEPT_S = 14.0  # the longest macro-expression, and the earliest guess at its onset
MAX_SAMPLES = 240  # a longer stretch is averaged down to this many before the fit
MARGIN_S = 0.15  # of rest on each side of a movement that the fit sees
MIN_NOISE = 1e-4  # eye distances
CLEAR = 3.0  # standard errors by which a site must move to have half its say
NAMED = 0.5  # a region is named when it moved this share as far as the one that moved most


@dataclass(frozen=True)
class LocatedMovement:
    course: TimeCourse  # in pixels at the site that moved most
    regions: tuple[str, ...]


def _pattern(times: Float64Array, places: Float64Array, guess_s: Float64Array) -> tuple[Float64Array, Float64Array]:
    """(sites, 2): how far each site went out and back at the guessed moments, and the variance of all else it did."""
    onset, start, end, offset = guess_s
    shape = np.interp(times, guess_s, (0, 1, 1, 0))
    basis = np.column_stack([shape, np.ones_like(times), times - times.mean()])
    solution = np.linalg.solve(basis.T @ basis + 1e-6 * np.eye(3), basis.T @ places)
    residue = places - basis @ solution
    # A guess that is a little off leaves a residue in proportion to the slope, which is not noise.
    halves = np.column_stack([times < start, times > end, times < (onset + start) / 2, times > (end + offset) / 2])
    slopes = np.gradient(shape, times)[:, None] * halves
    residue -= slopes @ np.linalg.solve(slopes.T @ slopes + 1e-6 * np.eye(4), slopes.T @ residue)
    return solution[0].reshape(-1, 2), (residue**2).mean(0).reshape(-1, 2) + MIN_NOISE**2


@kernel
def _extend(
    rows: DeviceArray, times: DeviceArray, at: int, new_times: DeviceArray, head: DeviceArray, sites: DeviceArray
) -> None:
    for t in range(len(new_times)):
        row = rows[at + t]
        last = rows[max(at + t - 1, 0)]
        times[at + t], row[0], row[1] = new_times[t], new_times[t], head[t, EYE_PX]
        for site in range(sites.shape[1]):
            for axis in range(2):
                row[2 + 2 * site + axis] = last[2 + 2 * site + axis] + sites[t, site, axis]


class MotionHistory:
    def __init__(self, first_frame: int) -> None:
        self._first_frame = first_frame  # of the rows that are kept
        self._rows, self._count = (
            np.zeros((256, 2 + 2 * len(FLOW_POINTS))),
            0,
        )  # time, eye distance, then each site's place
        self._times = np.zeros(len(self._rows))

    def add(self, measured: Measurements) -> None:
        new = len(measured.times_s)
        if self._count + new > len(self._rows):
            stale = max(0, self._index(measured.times_s[0] - KEPT_S) - 1)
            kept = self._rows[stale : self._count]
            times = self._times[stale : self._count]
            if 5 * (len(kept) + new) > 4 * len(self._rows):
                self._rows = np.empty((2 * (len(kept) + new), kept.shape[1]))
                self._times = np.empty(len(self._rows))
                self._rows[0] = 0
            self._rows[: len(kept)] = kept
            self._times[: len(kept)] = times
            self._first_frame = self._first_frame + stale
            self._count = len(kept)
        _extend(self._rows, self._times, self._count, measured.times_s, measured.head, measured.flow)
        self._count += new

    @property
    def last_s(self) -> float:
        return float(self._times[self._count - 1])

    def _index(self, time_s: float) -> int:
        return int(self._times[: self._count].searchsorted(time_s))

    def frame_at(self, time_s: float) -> int:
        """The nearest frame."""
        after = min(self._index(time_s), self._count - 1)
        earlier = after > 0 and time_s - self._times[after - 1] <= self._times[after] - time_s
        return self._first_frame + after - int(earlier)

    def measure(
        self, guess_s: Float64Array, spread_s: Float64Array, now_s: float, sites: NDArray[np.bool_]
    ) -> LocatedMovement | None:
        """Find the pattern in which `sites` moved about the guessed moments, and fit that pattern's time course."""
        onset, _, _, offset = guess_s = order_boundaries(guess_s)
        margin = max(MARGIN_S, float(spread_s.max()) * 1.5)
        rows = self._rows[
            self._index(max(onset - margin, now_s - KEPT_S + 1)) : self._index(min(offset + margin, now_s))
        ]
        if len(rows) < 5 or not sites.any():
            return None
        step = -(-len(rows) // MAX_SAMPLES)
        if step > 1:
            rows = rows[: len(rows) // step * step].reshape(-1, step, rows.shape[1]).mean(1)
        times = rows[:, 0].copy()
        places = rows[:, 2:] - rows[0, 2:]
        pattern, variance = _pattern(times, places, guess_s)
        clarity = (pattern**2 / variance).sum(1) / CLEAR**2
        say = sites * clarity / (1 + clarity)
        sizes = np.linalg.norm(pattern, axis=1) * np.sqrt(say)
        weights = say[:, None] * pattern / (variance + (0.03 * pattern) ** 2)
        if (total := float((weights * pattern).sum())) <= 0:
            return None
        peak_px = float(np.linalg.norm(pattern[sizes.argmax()]) * rows[:, 1].mean())
        course = fit_time_course(times, places @ weights.ravel() * (peak_px / total), guess_s, spread_s)
        by_region = (REGION_MEMBERS * sizes).max(1)
        named = [REGION_NAMES[index] for index in np.argsort(-by_region) if by_region[index] > NAMED * by_region.max()]
        return LocatedMovement(course, tuple(named))


_UPPER_PLACES = {"inner_brow", "mid_brow", "outer_brow", "eye", "lower_lid", "eye_inner", "eye_outer", "glabella"}
_EYEBALLS = np.array([site.name.startswith("eye_") for site in FLOW_POINTS])
_UPPER = np.array([site.place in _UPPER_PLACES for site in FLOW_POINTS])
_LIDS = np.array([site.region == "eye" for site in FLOW_POINTS])


def select_flow_points(parts: tuple[int, ...], units: set[int], covered: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Where to look. Blinks and glances move the eyes far more than an expression does, so they are mostly left out."""
    if parts == (EYELIDS,) or 43 in units:
        chosen = _EYEBALLS
    else:
        upper = _UPPER if 5 in units else _UPPER & ~_EYEBALLS if units & {6, 7} else _UPPER & ~_LIDS
        chosen = np.any([(upper, ~_UPPER)[part] for part in parts], axis=0)
    return np.asarray(chosen & ~REGION_MEMBERS[covered].any(0))


def make_event(history: MotionHistory, number: int, kind: str, onset_s: float, apex_s: float, offset_s: float) -> Event:
    times = round(onset_s, 4), round(apex_s, 4), round(offset_s, 4)
    onset, apex, offset = map(history.frame_at, (onset_s, apex_s, offset_s))
    return Event(number, EventState.FINAL, kind, *times, onset, apex, offset)


def fit_event(
    history: MotionHistory,
    span_s: tuple[float, float],
    guess_s: Float64Array,
    spread_s: Float64Array,
    sites: NDArray[np.bool_],
) -> Event | None:
    """The expression that `sites` made about the guessed moments, with no units named."""
    measured = history.measure(guess_s, spread_s, span_s[1], sites)
    if measured is None:
        return None
    moments = measured.course.boundaries_s
    onset, start, end, offset = np.clip(moments, *span_s).tolist()
    kind = "micro" if offset - onset <= MAX_MICRO_S else "macro"
    rise_s = float(moments[1] - moments[0])
    fall_s = float(moments[3] - moments[2])
    rise = abs(measured.course.rise)
    fall = abs(measured.course.fall) * (moments[3] <= span_s[1])
    return replace(
        make_event(history, -1, kind, onset, (start + end) / 2, offset),
        onset_phase_ms=round(1000 * (start - onset), 1),
        apex_phase_ms=round(1000 * (end - start), 1),
        offset_phase_ms=round(1000 * (offset - end), 1),
        regions="+".join(measured.regions),
        amplitude_px=round(rise, 3),
        peak_speed_px_s=round(math.pi / 2 * float(max(rise / rise_s, fall / fall_s)), 2),
        peak_acceleration_px_s2=round(math.pi**2 / 2 * float(max(rise / rise_s**2, fall / fall_s**2)), 1),
        cut=bool(moments[0] < span_s[0] or moments[3] > span_s[1]),
    )
