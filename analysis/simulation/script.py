"""What a simulated face does, and when."""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy.random import Generator

from fleeting.analysis.action_units import BOTH_SIDES, MAX_MICRO_S, Action, format_units
from fleeting.analysis.face.geometry import LEFT, RIGHT
from fleeting.arrays import Float64Array

T = TypeVar("T")

FAINTEST, FAINTEST_PX = 0.0038, 0.42  # the least movement, in eye distances and in pixels

# How often each unit or common combination is drawn.
UPPER_FACE: dict[tuple[int, ...], float] = {
    (4,): 5, (7,): 3.5, (1,): 3, (2,): 3.5, (1, 2): 2, (5,): 1, (6,): 1, (43,): 0.4,
    (1, 4): 0.6, (4, 7): 0.8, (6, 7): 0.3, (1, 2, 5): 0.4, (4, 5): 0.2,
}  # fmt: skip
LOWER_FACE: dict[tuple[int, ...], float] = {
    (12,): 5, (14,): 2, (15,): 3, (17,): 3, (10,): 3, (24,): 3, (26,): 3, (9,): 1.3, (20,): 1.2, (13,): 0.8,
    (15, 17): 0.6, (17, 24): 0.4, (10, 17): 0.2, (12, 26): 0.2,
    (6, 12): 1.6, (6, 12, 26): 0.4, (4, 9): 0.4, (4, 15): 0.2, (1, 2, 26): 0.3,
}  # fmt: skip
POSED_UNITS = (2, 4, 5, 7, 10, 12, 13, 17, 24, 26)  # those of Polikovsky et al. 2013; a brief AU43 is a blink
ONE_SIDED = {1: 0.1, 2: 0.4, 4: 0.08, 6: 0.2, 7: 0.12, 10: 0.35, 12: 0.35, 13: 0.3, 14: 0.5, 15: 0.15, 20: 0.2}


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def pick(rng: Generator, odds: dict[T, float]) -> T:
    weights = np.array(list(odds.values()))
    return list(odds)[rng.choice(len(odds), p=weights / weights.sum())]


def ramp(share: Float64Array, skew: float = 1.0, softness: float = 0.0) -> Float64Array:
    """From 0 to 1 with no jump in speed: cubic, blended towards the minimum-jerk path (Flash & Hogan 1985)."""
    x = np.clip(share, 0, 1) ** skew
    return np.asarray((1 - softness) * x * x * (3 - 2 * x) + softness * x**3 * (10 - 15 * x + 6 * x * x))


@dataclass(frozen=True)
class Movement:
    kind: str  # micro, macro, blink, speech; or "" for one that is no event, such as the release of a held face
    actions: tuple[Action, ...]
    amplitude: float  # eye distances at the point that moves most; for a blink, the share of the eye that closes
    onset_s: float
    apex_start_s: float
    apex_end_s: float
    offset_s: float
    remains: float = 0.0  # the share that is still there at the offset, and then fades
    skew: float = 1.0
    softness: float = 0.0

    @property
    def aus(self) -> str:
        return format_units(self.actions)

    @property
    def times_s(self) -> tuple[float, float, float, float]:
        return self.onset_s, self.apex_start_s, self.apex_end_s, self.offset_s

    def retimed(self, factor: float, shift_s: float) -> "Movement":
        onset, start, end, offset = (factor * time + shift_s for time in self.times_s)
        kind = (
            self.kind if self.kind not in ("micro", "macro") else "micro" if offset - onset <= MAX_MICRO_S else "macro"
        )
        return replace(self, kind=kind, onset_s=onset, apex_start_s=start, apex_end_s=end, offset_s=offset)

    def levels(self, times: Float64Array) -> Float64Array:
        rise = ramp((times - self.onset_s) / (self.apex_start_s - self.onset_s), self.skew, self.softness)
        fall = ramp((times - self.apex_end_s) / (self.offset_s - self.apex_end_s), self.skew, self.softness)
        fading = np.maximum(np.exp(-np.maximum(times - self.offset_s, 0) / 1.2) - 0.1, 0) / 0.9
        return np.asarray((rise - (1 - self.remains) * fall) * fading)


def expression(rng: Generator, units: tuple[int, ...], onset_s: float, eye_px: float) -> Movement:
    """Micro-expressions rise in under 260 ms and last under 500 (Yan et al. 2013)."""
    faintest = max(FAINTEST, FAINTEST_PX / eye_px)
    if units == (43,) or rng.random() < (0.7 if {6, 12} <= set(units) else 0.17):
        phases = np.array([log_uniform(rng, 0.12, 0.9), log_uniform(rng, 0.02, 3), log_uniform(rng, 0.2, 1.2)])
        phases *= max(1, (rng.uniform(0.6, 0.9) + 0.5 * (units == (43,))) / phases.sum())
        amplitude = log_uniform(rng, max(0.018, 2 * faintest), 0.2 if 12 in units or 26 in units else 0.13)
    else:
        rise = rng.uniform(0.22, 0.52)
        hold = max(0, rng.uniform(-0.08, 0.33))
        phases = rng.uniform(0.1, 0.51) * np.array([rise, hold, max(1 - rise - hold, 0.25)])
        amplitude = log_uniform(rng, faintest, max(2 * faintest, 0.07 if rng.random() < 0.2 else 0.03))
    sides = (
        ((RIGHT,), (LEFT,))[rng.integers(2)] if rng.random() < min(ONE_SIDED.get(u, 0) for u in units) else BOTH_SIDES
    )
    kind = "micro" if phases.sum() <= MAX_MICRO_S else "macro"
    actions = tuple((unit, sides) for unit in units)
    start_s, end_s, offset_s = onset_s + phases.cumsum()
    remains = max(0, rng.uniform(-0.4, 0.4))
    skew = rng.uniform(0.85, 1.12)
    softness = rng.random() ** 3
    return Movement(kind, actions, amplitude, onset_s, start_s, end_s, offset_s, remains, skew, softness)


def _blinks(rng: Generator, seconds: float) -> list[Movement]:
    blinks = []
    wait_s = log_uniform(rng, 1.2, 6)
    slowness = max(1, rng.uniform(0, 1.7))
    t = rng.uniform(-0.2, wait_s)
    while t < seconds:
        phases = slowness * np.array([rng.uniform(0.05, 0.13), rng.uniform(0, 0.07), log_uniform(rng, 0.1, 0.36)])
        closure = min(1, rng.uniform(0.45, 2))
        shut_s, opening_s, open_s = t + phases.cumsum()
        blinks.append(Movement("blink", (), closure, t, shut_s, opening_s, open_s, skew=rng.uniform(0.7, 1.1)))
        t = blinks[-1].offset_s + 0.02 + rng.exponential(wait_s)
    return blinks


def script_for(rng: Generator, seconds: float, eye_px: float) -> list[Movement]:
    """The upper face, the lower face and the eyelids each keep their own time, so their movements can overlap."""
    talks = rng.random() < 0.3
    pause_s = log_uniform(rng, 0.8, 4)
    script: list[Movement] = []
    upper_busy: list[Movement] = []
    for units_drawn in LOWER_FACE, UPPER_FACE:
        t = rng.uniform(-1, 1 + pause_s)
        if rng.random() < 0.12:  # an expression that was there from the start, and lets go
            release_s = rng.uniform(0.5, seconds)
            t = release_s + rng.uniform(0.2, 1)
            actions = tuple((unit, BOTH_SIDES) for unit in pick(rng, units_drawn) if unit != 43)
            script.append(Movement("", actions, log_uniform(rng, 0.01, 0.08), -9, -8, release_s, t))
            t += 0.5
        while t < seconds:
            if talks and units_drawn is LOWER_FACE and rng.random() < 0.65:
                end = t + rng.uniform(0.8, 4)
                movement = Movement("speech", (), log_uniform(rng, 0.03, 0.2), t, t + 0.1, end - 0.1, end)
            else:
                movement = expression(rng, pick(rng, units_drawn), t, eye_px)
            if not any(t < busy.offset_s + 0.3 and busy.onset_s < movement.offset_s + 0.3 for busy in upper_busy):
                script.append(movement)
            t = movement.offset_s + 0.3 + rng.exponential(pause_s)
        upper_busy = [m for m in script if any(unit < 9 for unit, _ in m.actions)]
    closed = [m for m in script if (43, BOTH_SIDES) in m.actions]
    script += [b for b in _blinks(rng, seconds) if not any(c.onset_s - 0.6 < b.onset_s < c.offset_s for c in closed)]
    return sorted(script, key=lambda movement: movement.onset_s)


def posed_script(rng: Generator, seconds: float, turn: int, amplitude: float) -> list[Movement]:
    """One micro-expression of the unit whose `turn` it is, in one half of the clip; often a blink in the other."""
    rise = rng.uniform(0.25, 0.42)
    hold = rng.uniform(0.1, 0.35)
    phases = rng.uniform(0.2, MAX_MICRO_S - 0.01) * np.array([0, rise, hold, 1 - rise - hold])
    ours, other = rng.permutation([0, seconds / 2])
    onset, start, end, offset = ours + rng.uniform(0.2, seconds / 2 - 0.2 - phases.sum()) + phases.cumsum()
    actions = ((POSED_UNITS[turn % len(POSED_UNITS)], BOTH_SIDES),)
    script = [
        Movement("micro", actions, amplitude, onset, start, end, offset, 0, rng.uniform(0.85, 1.12), rng.random() ** 3)
    ]
    blinks = [b for b in _blinks(rng, 30) if b.offset_s - b.onset_s < seconds / 2 - 0.4][: rng.integers(2)]
    script += [blink.retimed(1, other + 0.2 - blink.onset_s) for blink in blinks]
    return sorted(script, key=lambda movement: movement.onset_s)
