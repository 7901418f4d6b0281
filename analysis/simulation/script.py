"""Random scripts, which list what a simulated face does and when. A script is the ground truth of its video."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy.random import Generator

from fleeting.analysis.action_units import BOTH_SIDES, MAX_MICRO_S, UPPER_UNITS, Action, format_units
from fleeting.analysis.face.geometry import LEFT, RIGHT
from fleeting.arrays import Float64Array

T = TypeVar("T")

# The faintest movement that is scripted is the larger of these two.
MIN_AMPLITUDE = 0.0038  # eye distances
MIN_AMPLITUDE_PX = 0.42

MIN_GAP_S = 0.3  # between two movements of the same half of the face
FADE_S = 1.2  # the time constant with which what remains of a movement fades after its offset

LID_RAISER = 5
EYES_CLOSED = 43
EYELID_UNITS = {LID_RAISER, EYES_CLOSED}  # these need the eyes redrawn, since they do more than move the skin

# The relative frequency of each action unit, or common combination of units, in each half of the face.
UPPER_FREQUENCIES: dict[tuple[int, ...], float] = {
    (4,): 5, (7,): 3.5, (1,): 3, (2,): 3.5, (1, 2): 2, (5,): 1, (6,): 1, (43,): 0.4,
    (1, 4): 0.6, (4, 7): 0.8, (6, 7): 0.3, (1, 2, 5): 0.4, (4, 5): 0.2,
}  # fmt: skip
LOWER_FREQUENCIES: dict[tuple[int, ...], float] = {
    (12,): 5, (14,): 2, (15,): 3, (17,): 3, (10,): 3, (24,): 3, (26,): 3, (9,): 1.3, (20,): 1.2, (13,): 0.8,
    (15, 17): 0.6, (17, 24): 0.4, (10, 17): 0.2, (12, 26): 0.2,
    (6, 12): 1.6, (6, 12, 26): 0.4, (4, 9): 0.4, (4, 15): 0.2, (1, 2, 26): 0.3,
}  # fmt: skip
# The probability that a unit moves only one side of the face. The units that are not listed always move both.
ONE_SIDED = {1: 0.1, 2: 0.4, 4: 0.08, 6: 0.2, 7: 0.12, 10: 0.35, 12: 0.35, 13: 0.3, 14: 0.5, 15: 0.15, 20: 0.2}
# The units of Polikovsky et al. 2013, without AU43, which is a blink when it is brief.
POSED_UNITS = (2, 4, 5, 7, 10, 12, 13, 17, 24, 26)


def log_uniform(rng: Generator, low: float, high: float) -> float:
    """Draw a number between `low` and `high` whose logarithm is uniformly distributed."""
    return float(low * (high / low) ** rng.random())


def pick(rng: Generator, frequencies: dict[T, float]) -> T:
    """Draw one key, with a probability in proportion to its value."""
    weights = np.array(list(frequencies.values()))
    index = rng.choice(len(frequencies), p=weights / weights.sum())
    return list(frequencies)[index]


def ramp(progress: Float64Array, skew: float = 1.0, softness: float = 0.0) -> Float64Array:
    """Rise from 0 to 1, with no jump in speed, as `progress` goes from 0 to 1.

    The curve is a cubic, which `softness` blends towards the minimum-jerk path (Flash & Hogan 1985). A `skew` above 1
    delays the rise.
    """
    x = np.clip(progress, 0, 1) ** skew
    return np.asarray((1 - softness) * x * x * (3 - 2 * x) + softness * x**3 * (10 - 15 * x + 6 * x * x))


@dataclass(frozen=True)
class Movement:
    """One scripted movement of the face. The field names are stored in the cache of training clips."""

    kind: str  # micro, macro, blink or speech; or "" for one that is no event, such as the release of a held face
    actions: tuple[Action, ...]
    amplitude: float  # eye distances at the point that moves most; for a blink, the fraction of the eye that closes
    onset_s: float
    apex_start_s: float
    apex_end_s: float
    offset_s: float
    remains: float = 0.0  # the fraction of the amplitude that is still there at the offset, and then fades
    skew: float = 1.0  # `skew` and `softness` shape the rise and the fall: see `ramp`
    softness: float = 0.0

    @property
    def aus(self) -> str:
        """The FACS code, such as `L12`."""
        return format_units(self.actions)

    @property
    def units(self) -> set[int]:
        """The numbers of the action units, without their sides."""
        return {unit for unit, _ in self.actions}

    @property
    def times_s(self) -> tuple[float, float, float, float]:
        """The onset, the start and the end of the apex, and the offset."""
        return self.onset_s, self.apex_start_s, self.apex_end_s, self.offset_s

    def retimed(self, factor: float, shift_s: float) -> "Movement":
        """Return this movement with its times scaled and then shifted. Its new length decides micro or macro."""
        onset_s, start_s, end_s, offset_s = (factor * time_s + shift_s for time_s in self.times_s)
        kind = self.kind
        if kind in ("micro", "macro"):
            kind = _expression_kind(offset_s - onset_s)
        return replace(self, kind=kind, onset_s=onset_s, apex_start_s=start_s, apex_end_s=end_s, offset_s=offset_s)

    def levels(self, times_s: Float64Array) -> Float64Array:
        """Return the fraction of the amplitude at each time: 0 before the onset, and 1 during the apex."""
        rise = ramp((times_s - self.onset_s) / (self.apex_start_s - self.onset_s), self.skew, self.softness)
        fall = ramp((times_s - self.apex_end_s) / (self.offset_s - self.apex_end_s), self.skew, self.softness)
        since_offset_s = np.maximum(times_s - self.offset_s, 0)
        fade = np.maximum(np.exp(-since_offset_s / FADE_S) - 0.1, 0) / 0.9  # lowered, so that it reaches zero
        return np.asarray((rise - (1 - self.remains) * fall) * fade)


def draw_script(rng: Generator, seconds: float, eye_px: float) -> list[Movement]:
    """Draw the script of a spontaneous clip, in order of onset, for a face whose eyes are `eye_px` apart.

    The lower face, the upper face and the eyelids are scripted one after another, so their movements can overlap.
    """
    talks = rng.random() < 0.3
    mean_pause_s = log_uniform(rng, 0.8, 4)
    lower = _draw_half(rng, LOWER_FREQUENCIES, seconds=seconds, eye_px=eye_px, mean_pause_s=mean_pause_s, talks=talks)
    # Some of the lower face's combinations, such as 6+12, move the upper face too.
    busy = [movement for movement in lower if not movement.units.isdisjoint(UPPER_UNITS)]
    upper = _draw_half(rng, UPPER_FREQUENCIES, seconds=seconds, eye_px=eye_px, mean_pause_s=mean_pause_s, busy=busy)
    script = lower + upper

    closures = [movement for movement in script if (EYES_CLOSED, BOTH_SIDES) in movement.actions]
    for blink in _draw_blinks(rng, seconds):
        if not any(closure.onset_s - 0.6 < blink.onset_s < closure.offset_s for closure in closures):
            script.append(blink)
    return sorted(script, key=lambda movement: movement.onset_s)


def draw_posed_script(rng: Generator, seconds: float, clip_number: int, amplitude: float) -> list[Movement]:
    """Draw the script of a posed clip: a micro-expression in one half of it, and often a blink in the other.

    Consecutive clip numbers take the `POSED_UNITS` in turn. `amplitude` is in eye distances.
    """
    margin_s = 0.2
    half_s = seconds / 2
    rise = rng.uniform(0.25, 0.42)
    hold = rng.uniform(0.1, 0.35)
    phases_s = rng.uniform(0.2, MAX_MICRO_S - 0.01) * np.array([0, rise, hold, 1 - rise - hold])
    expression_half_s, blink_half_s = rng.permutation([0, half_s])
    delay_s = rng.uniform(margin_s, half_s - margin_s - phases_s.sum())
    onset_s, apex_start_s, apex_end_s, offset_s = expression_half_s + delay_s + phases_s.cumsum()
    unit = POSED_UNITS[clip_number % len(POSED_UNITS)]
    micro = Movement(
        kind="micro",
        actions=((unit, BOTH_SIDES),),
        amplitude=amplitude,
        onset_s=onset_s,
        apex_start_s=apex_start_s,
        apex_end_s=apex_end_s,
        offset_s=offset_s,
        remains=0,
        skew=rng.uniform(0.85, 1.12),
        softness=rng.random() ** 3,
    )

    script = [micro]
    short_blinks = [blink for blink in _draw_blinks(rng, 30) if blink.offset_s - blink.onset_s < half_s - 2 * margin_s]
    blink_count = rng.integers(2)
    for blink in short_blinks[:blink_count]:
        script.append(blink.retimed(1, blink_half_s + margin_s - blink.onset_s))
    return sorted(script, key=lambda movement: movement.onset_s)


def draw_expression(rng: Generator, units: tuple[int, ...], onset_s: float, eye_px: float) -> Movement:
    """Draw a micro- or macro-expression of these action units."""
    min_amplitude = max(MIN_AMPLITUDE, MIN_AMPLITUDE_PX / eye_px)
    macro_probability = 0.7 if {6, 12} <= set(units) else 0.17  # a full smile is mostly slow
    if units == (EYES_CLOSED,) or rng.random() < macro_probability:
        phases_s, amplitude = _draw_macro(rng, units, min_amplitude)
    else:
        phases_s, amplitude = _draw_micro(rng, min_amplitude)

    sides: tuple[int, ...] = BOTH_SIDES
    if rng.random() < min(ONE_SIDED.get(unit, 0) for unit in units):
        sides = (RIGHT,) if rng.integers(2) == 0 else (LEFT,)
    apex_start_s, apex_end_s, offset_s = onset_s + phases_s.cumsum()
    return Movement(
        kind=_expression_kind(phases_s.sum()),
        actions=tuple((unit, sides) for unit in units),
        amplitude=amplitude,
        onset_s=onset_s,
        apex_start_s=apex_start_s,
        apex_end_s=apex_end_s,
        offset_s=offset_s,
        remains=max(0, rng.uniform(-0.4, 0.4)),
        skew=rng.uniform(0.85, 1.12),
        softness=rng.random() ** 3,
    )


def _expression_kind(length_s: float) -> str:
    return "micro" if length_s <= MAX_MICRO_S else "macro"


def _draw_macro(rng: Generator, units: tuple[int, ...], min_amplitude: float) -> tuple[Float64Array, float]:
    """Draw a macro-expression's rise, hold and fall in seconds, and its amplitude."""
    phases_s = np.array([log_uniform(rng, 0.12, 0.9), log_uniform(rng, 0.02, 3), log_uniform(rng, 0.2, 1.2)])
    min_length_s = rng.uniform(0.6, 0.9)
    if units == (EYES_CLOSED,):
        min_length_s += 0.5  # a shorter closure would be a blink
    phases_s *= max(1, min_length_s / phases_s.sum())
    max_amplitude = 0.2 if 12 in units or 26 in units else 0.13  # a smile and a jaw drop move furthest
    return phases_s, log_uniform(rng, max(0.018, 2 * min_amplitude), max_amplitude)


def _draw_micro(rng: Generator, min_amplitude: float) -> tuple[Float64Array, float]:
    """Draw a micro-expression's rise, hold and fall in seconds, and its amplitude.

    Micro-expressions rise in under 260 ms and last under 500 ms (Yan et al. 2013). A few draws pass those limits.
    """
    rise = rng.uniform(0.22, 0.52)
    hold = max(0, rng.uniform(-0.08, 0.33))
    fall = max(1 - rise - hold, 0.25)
    phases_s = rng.uniform(0.1, 0.51) * np.array([rise, hold, fall])
    max_amplitude = 0.07 if rng.random() < 0.2 else 0.03
    return phases_s, log_uniform(rng, min_amplitude, max(2 * min_amplitude, max_amplitude))


def _draw_half(
    rng: Generator,
    frequencies: dict[tuple[int, ...], float],
    *,
    seconds: float,
    eye_px: float,
    mean_pause_s: float,
    talks: bool = False,
    busy: Sequence[Movement] = (),
) -> list[Movement]:
    """Draw the movements of one half of the face, leaving out any that would come too close to a `busy` one."""
    movements = []
    onset_s = rng.uniform(-1, 1 + mean_pause_s)
    if rng.random() < 0.12:
        release = _draw_release(rng, frequencies, seconds)
        movements.append(release)
        onset_s = release.offset_s + 0.5
    while onset_s < seconds:
        if talks and rng.random() < 0.65:
            movement = _draw_speech(rng, onset_s)
        else:
            movement = draw_expression(rng, pick(rng, frequencies), onset_s, eye_px)
        free_s = movement.offset_s + MIN_GAP_S
        if not any(onset_s < other.offset_s + MIN_GAP_S and other.onset_s < free_s for other in busy):
            movements.append(movement)
        onset_s = free_s + rng.exponential(mean_pause_s)
    return movements


def _draw_release(rng: Generator, frequencies: dict[tuple[int, ...], float], seconds: float) -> Movement:
    """Draw an expression that is held from before the clip starts, and relaxes during it. It is no event."""
    release_s = rng.uniform(0.5, seconds)
    offset_s = release_s + rng.uniform(0.2, 1)
    actions = tuple((unit, BOTH_SIDES) for unit in pick(rng, frequencies) if unit != EYES_CLOSED)
    amplitude = log_uniform(rng, 0.01, 0.08)
    return Movement("", actions, amplitude, onset_s=-9, apex_start_s=-8, apex_end_s=release_s, offset_s=offset_s)


def _draw_speech(rng: Generator, onset_s: float) -> Movement:
    offset_s = onset_s + rng.uniform(0.8, 4)
    amplitude = log_uniform(rng, 0.03, 0.2)
    return Movement(
        "speech", (), amplitude, onset_s, apex_start_s=onset_s + 0.1, apex_end_s=offset_s - 0.1, offset_s=offset_s
    )


def _draw_blinks(rng: Generator, seconds: float) -> list[Movement]:
    """Draw one person's blinks, which share a rate and a speed. Some close the eyes only in part."""
    blinks = []
    mean_wait_s = log_uniform(rng, 1.2, 6)
    slowness = max(1, rng.uniform(0, 1.7))
    onset_s = rng.uniform(-0.2, mean_wait_s)
    while onset_s < seconds:
        phases_s = slowness * np.array([rng.uniform(0.05, 0.13), rng.uniform(0, 0.07), log_uniform(rng, 0.1, 0.36)])
        closure = min(1, rng.uniform(0.45, 2))
        shut_s, opening_s, open_s = onset_s + phases_s.cumsum()
        skew = rng.uniform(0.7, 1.1)
        blinks.append(
            Movement(
                "blink", (), closure, onset_s, apex_start_s=shut_s, apex_end_s=opening_s, offset_s=open_s, skew=skew
            )
        )
        onset_s = open_s + 0.02 + rng.exponential(mean_wait_s)
    return blinks
