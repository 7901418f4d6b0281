"""Turns what the classifier found into an event's fields."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.action_units import (
    ACTION_UNITS,
    BLINK,
    BOTH_SIDES,
    LOWER_UNITS,
    MAX_MICRO_S,
    UPPER_UNITS,
    Action,
    format_units,
)
from fleeting.analysis.events import Event, EventState
from fleeting.analysis.face.geometry import Float64Array
from fleeting.analysis.face.template import FLOW_POINTS
from fleeting.analysis.motion import REGION_MEMBERS
from fleeting.analysis.spotting.history import MotionHistory
from fleeting.analysis.spotting.outputs import EYELIDS, SIDES, UNITS

_UPPER_PLACES = {"inner_brow", "mid_brow", "outer_brow", "eye", "lower_lid", "eye_inner", "eye_outer", "glabella"}
_EYEBALLS = np.array([site.name.startswith("eye_") for site in FLOW_POINTS])
_UPPER = np.array([site.place in _UPPER_PLACES for site in FLOW_POINTS])
_LIDS = np.array([site.region == "eye" for site in FLOW_POINTS])
SECOND_UNIT = 0.6  # the chance at which a unit is named beside the likeliest


def name_units(chances: Float64Array, parts: Iterable[int]) -> list[Action]:
    """From the UNITS and SIDES outputs: the likeliest unit of each half of the face, and any that are likely too."""
    actions: list[Action] = []
    for half in (part for part in parts if part != EYELIDS):
        units = {unit: chances[ACTION_UNITS.index(unit)] for unit in (UPPER_UNITS, LOWER_UNITS)[half]}
        alone = chances[SIDES - UNITS + 2 * half :][:2]
        sides = (int(alone.argmax()),) if alone.max() > 0.5 else BOTH_SIDES
        actions += [(unit, sides) for unit, chance in units.items() if chance >= min(max(units.values()), SECOND_UNIT)]
    return actions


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


def timed_event(
    history: MotionHistory,
    span_s: tuple[float, float],
    parts: tuple[int, ...],
    guess_s: Float64Array,
    spread_s: Float64Array,
    chances: Float64Array,
    covered: NDArray[np.bool_],
) -> Event | None:
    """An expression or a blink, fitted within `span_s`: from the segment's start to now. None if it is hidden."""
    actions = name_units(chances, parts)
    event = fit_event(
        history, span_s, guess_s, spread_s, select_flow_points(parts, {unit for unit, _ in actions}, covered)
    )
    if event and parts == (EYELIDS,):
        return replace(event, kind="blink", aus=str(BLINK))
    return event and replace(event, aus=format_units(actions))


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
    rise_s, fall_s = float(moments[1] - moments[0]), float(moments[3] - moments[2])
    rise, fall = abs(measured.course.rise), abs(measured.course.fall) * (moments[3] <= span_s[1])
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
