"""Measures where, when and how far the face moved in an event that a spotter has found.

A spotter keeps the last seconds of its segment in a `MotionHistory`. Given a guess at an event's boundaries,
`fit_event` finds the pattern in which the flow points moved, projects their motion on that pattern to get one signal,
and fits that signal's time course.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.action_units import EYELIDS, LOWER_FACE, MAX_MICRO_S, UPPER_FACE
from fleeting.analysis.events import Event, EventState
from fleeting.analysis.face.geometry import EYE_PX
from fleeting.analysis.face.regions import FLOW_POINTS, REGION_NAMES
from fleeting.analysis.time_course import TimeCourse, fit_time_course, order_boundaries
from fleeting.analysis.tracking.flow import REGION_MEMBERS, STEP_U
from fleeting.analysis.tracking.measurements import Measurements
from fleeting.arrays import Float32Array, Float64Array
from fleeting.kernels.backends.cpu_compiler import kernel

HISTORY_S = 14.0  # enough for the longest macro-expression, and the earliest guess at its onset
MARGIN_S = 0.15  # how much rest the fit sees on each side of a movement
MIN_SAMPLES = 5
MAX_SAMPLES = 240  # a longer run of frames is averaged down to this many before the fit
MIN_NOISE = 1e-4  # in eye distances
HALF_WEIGHT_ERRORS = 3.0  # a flow point that moved by this many standard errors has half its weight
PATTERN_ERROR = 0.03  # the fraction of a point's own movement that is added to its noise
NAMED_FRACTION = 0.5  # a region is named if it moved over this fraction as far as the one that moved most
UNNUMBERED = -1  # the id of an event that its spotter has yet to number

# The columns of a history's rows. From _POSITIONS on, each flow point has an x and a y, in eye distances.
_TIME, _EYE_DISTANCE, _POSITIONS = range(3)
_FIRST_CAPACITY = 256  # frames

# Masks over the flow points.
_UPPER_PLACES = {"inner_brow", "mid_brow", "outer_brow", "eye", "lower_lid", "eye_inner", "eye_outer", "glabella"}
_UPPER_FACE_POINTS = np.array([point.landmark in _UPPER_PLACES for point in FLOW_POINTS])
_EYEBALL_POINTS = np.array([point.name.startswith("eye_") for point in FLOW_POINTS])
_EYE_REGION_POINTS = np.array([point.region == "eye" for point in FLOW_POINTS])
# The action units that move the eyelids.
_UPPER_LID_RAISER = 5
_CHEEK_RAISER = 6
_LID_TIGHTENER = 7
_EYES_CLOSED = 43


@dataclass(frozen=True)
class LocatedMovement:
    """A movement's time course, and where on the face it was."""

    course: TimeCourse  # in pixels, at the flow point that moved most
    regions: tuple[str, ...]  # the one that moved most comes first


class MotionHistory:
    """The positions of the flow points over at least the last HISTORY_S seconds of a segment."""

    def __init__(self, first_frame: int) -> None:
        self._first_frame = first_frame  # of the rows that are kept
        self._count = 0
        self._rows = np.zeros((_FIRST_CAPACITY, _POSITIONS + 2 * len(FLOW_POINTS)))
        self._times_s = np.zeros(_FIRST_CAPACITY)  # a contiguous copy of the rows' times, to search in

    def add(self, measured: Measurements) -> None:
        """Append the segment's next frames."""
        new_frames = len(measured.times_s)
        if self._count + new_frames > len(self._rows):
            self._make_space(new_frames, measured.times_s[0] - HISTORY_S)
        _append_rows(self._rows, self._times_s, self._count, measured.times_s, measured.head, measured.flow)
        self._count += new_frames

    @property
    def last_s(self) -> float:
        """The time of the newest frame."""
        return float(self._times_s[self._count - 1])

    def frame_at(self, time_s: float) -> int:
        """Return the number of the frame that is nearest to a time."""
        index = min(self._index(time_s), self._count - 1)
        if index > 0 and time_s - self._times_s[index - 1] <= self._times_s[index] - time_s:
            index -= 1
        return self._first_frame + index

    def measure(
        self, guess_s: Float64Array, spread_s: Float64Array, now_s: float, points: NDArray[np.bool_]
    ) -> LocatedMovement | None:
        """Fit the movement that the flow points in the mask `points` made around the four guessed boundaries.

        Only frames before `now_s` are used. The result is None if there are too few, or if nothing moved.
        """
        guess_s = order_boundaries(guess_s)
        rows = self._rows_around(guess_s, spread_s, now_s)
        if len(rows) < MIN_SAMPLES or not points.any():
            return None
        rows = _average_down(rows)
        times_s = rows[:, _TIME].copy()
        positions = rows[:, _POSITIONS:] - rows[0, _POSITIONS:]

        pattern, variance = _fit_pattern(times_s, positions, guess_s)
        significance = (pattern**2 / variance).sum(1) / HALF_WEIGHT_ERRORS**2
        weights = points * significance / (1 + significance)
        distances = np.linalg.norm(pattern, axis=1) * np.sqrt(weights)

        # A matched filter makes one signal of all the points. It is scaled to the point that moved most.
        matched_filter = weights[:, None] * pattern / (variance + (PATTERN_ERROR * pattern) ** 2)
        response = float((matched_filter * pattern).sum())
        if response <= 0:
            return None
        peak_px = float(np.linalg.norm(pattern[distances.argmax()]) * rows[:, _EYE_DISTANCE].mean())
        signal_px = positions @ matched_filter.ravel() * (peak_px / response)
        return LocatedMovement(fit_time_course(times_s, signal_px, guess_s, spread_s), _name_regions(distances))

    def _index(self, time_s: float) -> int:
        """Return the index of the first row at or after a time."""
        return int(self._times_s[: self._count].searchsorted(time_s))

    def _rows_around(self, guess_s: Float64Array, spread_s: Float64Array, now_s: float) -> Float64Array:
        margin_s = max(MARGIN_S, float(spread_s.max()) * 1.5)
        # Whether the oldest second is still kept depends on the sizes of the batches, so it is never used.
        start_s = max(guess_s[0] - margin_s, now_s - HISTORY_S + 1)
        stop_s = min(guess_s[-1] + margin_s, now_s)
        return self._rows[self._index(start_s) : self._index(stop_s)]

    def _make_space(self, new_frames: int, oldest_s: float) -> None:
        """Drop the rows before `oldest_s`, and grow the arrays if they would still be over four fifths full."""
        stale = max(0, self._index(oldest_s) - 1)
        rows = self._rows[stale : self._count]
        times_s = self._times_s[stale : self._count]
        needed = len(rows) + new_frames
        if 5 * needed > 4 * len(self._rows):
            self._rows = np.empty((2 * needed, rows.shape[1]))
            self._times_s = np.empty(2 * needed)
            self._rows[0] = 0  # where the positions start from, if no frame has come yet
        self._rows[: len(rows)] = rows
        self._times_s[: len(rows)] = times_s
        self._first_frame += stale
        self._count = len(rows)


@kernel
def _append_rows(
    rows: Float64Array,
    times_s: Float64Array,
    first: int,
    new_times_s: Float64Array,
    head: Float64Array,
    flow: Float32Array,
) -> None:
    """Write rows from index `first` on, adding each frame's flow to the positions in the row before."""
    for t in range(len(new_times_s)):
        row = rows[first + t]
        previous = rows[max(first + t - 1, 0)]
        times_s[first + t] = new_times_s[t]
        row[_TIME] = new_times_s[t]
        row[_EYE_DISTANCE] = head[t, EYE_PX]
        for point in range(flow.shape[1]):
            for axis in range(2):
                column = _POSITIONS + 2 * point + axis
                row[column] = previous[column] + flow[t, point, STEP_U + axis]


def _average_down(rows: Float64Array) -> Float64Array:
    """Return the means of equal groups of consecutive rows, so that there are at most MAX_SAMPLES."""
    group_size = math.ceil(len(rows) / MAX_SAMPLES)
    if group_size == 1:
        return rows
    groups = len(rows) // group_size
    return np.asarray(rows[: groups * group_size].reshape(groups, group_size, -1).mean(1))


def _fit_pattern(
    times_s: Float64Array, positions: Float64Array, guess_s: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Return how far each flow point went out and back at the guessed boundaries, and the variance of all else it did.

    `positions` is (frames, 2 * flow points). Both results are (flow points, 2).
    """
    onset_s, apex_start_s, apex_end_s, offset_s = guess_s
    trapezoid = np.interp(times_s, guess_s, (0, 1, 1, 0))
    basis = np.column_stack([trapezoid, np.ones_like(times_s), times_s - times_s.mean()])
    solution = np.linalg.solve(basis.T @ basis + 1e-6 * np.eye(3), basis.T @ positions)
    residual = positions - basis @ solution
    # A guess that is a little off leaves a residual in proportion to the slope. That is not noise, so it is fitted
    # away, on each ramp and on each ramp's outer half.
    ramps = np.column_stack(
        [
            times_s < apex_start_s,
            times_s > apex_end_s,
            times_s < (onset_s + apex_start_s) / 2,
            times_s > (apex_end_s + offset_s) / 2,
        ]
    )
    slopes = np.gradient(trapezoid, times_s)[:, None] * ramps
    residual -= slopes @ np.linalg.solve(slopes.T @ slopes + 1e-6 * np.eye(4), slopes.T @ residual)
    return solution[0].reshape(-1, 2), (residual**2).mean(0).reshape(-1, 2) + MIN_NOISE**2


def _name_regions(distances: Float64Array) -> tuple[str, ...]:
    """Return the regions that moved most, in descending order, given how far each flow point moved."""
    by_region = (REGION_MEMBERS * distances).max(1)
    threshold = NAMED_FRACTION * by_region.max()
    return tuple(REGION_NAMES[index] for index in np.argsort(-by_region) if by_region[index] > threshold)


def select_flow_points(parts: tuple[int, ...], units: set[int], covered: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return a mask of the flow points at which to measure these action units, in these parts of the face.

    Points in `covered` regions are left out. Blinks and glances move the eyes far more than an expression does, so the
    eyes are left out too, unless a unit moves them.
    """
    uncovered = ~REGION_MEMBERS[covered].any(0)
    if parts == (EYELIDS,) or _EYES_CLOSED in units:
        return np.asarray(_EYEBALL_POINTS & uncovered)
    if _UPPER_LID_RAISER in units:
        upper = _UPPER_FACE_POINTS
    elif _CHEEK_RAISER in units or _LID_TIGHTENER in units:
        upper = _UPPER_FACE_POINTS & ~_EYEBALL_POINTS
    else:
        upper = _UPPER_FACE_POINTS & ~_EYE_REGION_POINTS
    by_half = {UPPER_FACE: upper, LOWER_FACE: ~_UPPER_FACE_POINTS}
    return np.asarray(np.any([by_half[part] for part in parts], axis=0) & uncovered)


def make_event(
    history: MotionHistory, event_id: int, kind: str, onset_s: float, apex_s: float, offset_s: float
) -> Event:
    """Return a final event that has only its times and their nearest frames."""
    return Event(
        id=event_id,
        state=EventState.FINAL,
        kind=kind,
        onset_s=round(onset_s, 4),
        apex_s=round(apex_s, 4),
        offset_s=round(offset_s, 4),
        onset_frame=history.frame_at(onset_s),
        apex_frame=history.frame_at(apex_s),
        offset_frame=history.frame_at(offset_s),
    )


def fit_event(
    history: MotionHistory,
    span_s: tuple[float, float],
    guess_s: Float64Array,
    spread_s: Float64Array,
    points: NDArray[np.bool_],
) -> Event | None:
    """Return the expression that the flow points in the mask `points` made around the guessed boundaries, if any.

    `span_s` runs from the start of the segment to the present, and an event that reaches outside it is cut. `spread_s`
    has the standard deviation of each guess. The caller gives the event its id, action units and confidence.
    """
    start_s, now_s = span_s
    movement = history.measure(guess_s, spread_s, now_s, points)
    if movement is None:
        return None
    fitted_s = movement.course.boundaries_s
    has_begun = fitted_s[0] >= start_s
    has_ended = fitted_s[3] <= now_s
    onset_s, apex_start_s, apex_end_s, offset_s = np.clip(fitted_s, start_s, now_s).tolist()
    event = make_event(
        history,
        UNNUMBERED,
        "micro" if offset_s - onset_s <= MAX_MICRO_S else "macro",
        onset_s=onset_s,
        apex_s=(apex_start_s + apex_end_s) / 2,
        offset_s=offset_s,
    )

    rise_s = float(fitted_s[1] - fitted_s[0])
    fall_s = float(fitted_s[3] - fitted_s[2])
    rise_px = abs(movement.course.rise)
    fall_px = abs(movement.course.fall) if has_ended else 0.0
    # A half cosine of height h and length T peaks at a speed of pi h / 2T, and an acceleration of pi^2 h / 2T^2.
    speed = math.pi / 2 * max(rise_px / rise_s, fall_px / fall_s)
    acceleration = math.pi**2 / 2 * max(rise_px / rise_s**2, fall_px / fall_s**2)
    return replace(
        event,
        onset_phase_ms=round(1000 * (apex_start_s - onset_s), 1),
        apex_phase_ms=round(1000 * (apex_end_s - apex_start_s), 1),
        offset_phase_ms=round(1000 * (offset_s - apex_end_s), 1),
        regions="+".join(movement.regions),
        amplitude_px=round(rise_px, 3),
        peak_speed_px_s=round(speed, 2),
        peak_acceleration_px_s2=round(acceleration, 1),
        cut=not (has_begun and has_ended),
    )
