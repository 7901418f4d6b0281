"""Turns a script into the skin's displacement, the eyes' state and the head's path, frame by frame.

Redraws a portrait's eyes: the eyeball slides under the lids, and the upper lid unrolls over it.
"""

from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator

from fleeting.analysis.action_units import BLINK, BOTH_SIDES
from fleeting.analysis.simulation.muscles import MUSCLES, Skin, skin_field
from fleeting.analysis.simulation.script import Movement, log_uniform, ramp
from fleeting.arrays import Float32Array, Float64Array

DRAGS = ((7, 0.02), (BLINK, 0.025), (6, 0.012), (4, 0.006))  # the most that a blink draws each unit's skin
EYE_HEIGHT = 0.15  # eye distances between open lids
# The lips' and jaw's parts in speech: a unit, and the range of its pull in one syllable.
ARTICULATORS = (
    (26, 0.1, 1),
    (10, -0.08, 0.25),
    (20, -0.45, 0.3),
    (24, -0.25, 0.25),
    (17, -0.15, 0.2),
    (9, -0.12, 0.03),
    (12, -0.25, 0.15),
)


def wander(rng: Generator, times: Float64Array, period_s: float, count: int) -> Float64Array:
    """(frames, count) smooth noise of unit variance: sinusoids with periods spread about `period_s`."""
    rates = 2 * np.pi / (period_s * np.exp(rng.normal(0, 0.5, (count, 8))))
    return np.asarray(np.sin(times[:, None, None] * rates + rng.uniform(0, 2 * np.pi, rates.shape)).sum(-1) / 2)


@dataclass(frozen=True)
class Animation:
    fields: list[Float32Array]  # as `skin_field` makes them
    levels: Float64Array  # (frames, fields), in eye distances
    closure: Float64Array  # of the eyes: 0 is as in the portrait, 1 shut, and less than 0 wide
    smile: Float64Array  # how much of the smiling portrait shows
    script: list[Movement]  # as acted: a real smile has its own amplitude

    def field(self, frame: int) -> Float32Array | None:
        total: Any = None
        for index in np.nonzero(self.levels[frame])[0]:
            part = self.fields[index]
            level = float(self.levels[frame, index])
            total = part * level if total is None else cv2.scaleAdd(part, level, total, total)
        return None if total is None else np.asarray(total, np.float32)


def animate(
    rng: Generator,
    script: list[Movement],
    skin: Skin,
    times: Float64Array,
    gaze: Float64Array,
    real_smile: Float32Array | None,
    fidget: float,
) -> Animation:
    """`fidget` is the size of the slow drift that a resting face has."""
    tracks: list[tuple[Float32Array, Float64Array]] = []
    closure = np.zeros_like(times)
    smile = np.zeros_like(times)
    # Each person's blink has its own mix of skin that goes along with it.
    drags = [
        (skin_field(rng, skin, ((unit, BOTH_SIDES),), False), log_uniform(rng, 0.05, 1) * most) for unit, most in DRAGS
    ]
    tracks.append(
        (drags[0][0] * np.array([0, -1, 0], np.float32), rng.uniform(0, 0.5) * gaze[:, 1])
    )  # the lower lid follows the gaze down
    acted = list(script)
    for index, movement in enumerate(script):
        levels = movement.levels(times)
        units = {unit for unit, _ in movement.actions}
        if movement.kind == "speech":
            tracks += _speak(rng, movement, skin, times)
        elif movement.kind == "blink":
            closure += movement.amplitude * levels
            lagging = movement.amplitude * movement.levels(times - max(0, rng.uniform(-0.02, 0.04)))
            tracks += [(field, size * rng.uniform(0.3, 1.4) * lagging) for field, size in drags]
            tracks.append(
                (skin_field(rng, skin, ((BLINK, BOTH_SIDES),), False), log_uniform(rng, 0.002, 0.025) * lagging)
            )
        elif real_smile is not None and movement.aus in ("12", "6+12") and rng.random() < 0.3 * len(units):
            field = real_smile * (1 if 6 in units else np.clip(4 * (skin.v - 0.3), 0, 1)[..., None])
            peak = float(np.linalg.norm(field[..., :2], axis=-1).max())
            broad = movement.kind == "macro" and 6 in units
            acted[index] = replace(movement, amplitude=peak) if broad else movement
            tracks.append((field, levels * (acted[index].amplitude / peak)))
            smile += levels**2 * broad
        elif units:
            field = skin_field(rng, skin, movement.actions, movement.amplitude > 0.06 or rng.random() < 0.5)
            tracks.append((field, movement.amplitude * levels * (0.2 if units == {43} else 1)))
            closure += levels * ((43 in units) - (5 in units) * min(movement.amplitude / EYE_HEIGHT, 0.3))
    if fidget:
        for unit in rng.choice(list(MUSCLES), 3):
            drift = wander(rng, times, log_uniform(rng, 2, 6), 1)[:, 0]
            settling = ramp((times - rng.uniform(0, times[-1])) / rng.uniform(0.08, 0.6)) * rng.normal(0, 3)
            tracks.append((skin_field(rng, skin, ((int(unit), BOTH_SIDES),), False), fidget * (drift + settling)))
    levels = np.array([level for _, level in tracks]).reshape(-1, len(times)).T
    return Animation([field for field, _ in tracks], levels, closure, np.clip(smile, 0, 1), acted)


def _speak(
    rng: Generator, speech: Movement, skin: Skin, times: Float64Array
) -> list[tuple[Float32Array, Float64Array]]:
    """Each articulator glides between targets, two to a syllable, with now and then a held sound."""
    steps = rng.uniform(0.07, 0.2, 80) * rng.uniform(0.8, 1.3) * np.where(rng.random(80) < 0.1, 2.2, 1)
    knots = speech.onset_s + np.append(0, steps.cumsum())
    knots = np.append(knots[knots < speech.offset_s - 0.1], speech.offset_s)
    tracks: list[tuple[Float32Array, Float64Array]] = []
    for unit, low, high in ARTICULATORS:
        targets = rng.uniform(low, high, len(knots))
        targets[::2] *= rng.uniform(0, 0.9, len(targets[::2]))
        targets[[0, -1]] = 0
        glides = ramp((times[:, None] - knots[:-1]) / np.diff(knots)) @ np.diff(targets)
        speaking = (times > speech.onset_s) & (times < speech.offset_s)
        tracks.append((skin_field(rng, skin, ((unit, BOTH_SIDES),), True), speech.amplitude * glides * speaking))
    return tracks


def gaze_path(rng: Generator, times: Float64Array, size: float) -> Float64Array:
    """(frames, 2) in eye distances: saccades between fixations."""
    starts = np.cumsum(0.15 + rng.exponential(log_uniform(rng, 0.3, 2), int(times[-1] * 4) + 1))
    targets = np.clip(rng.normal(0, size, (len(starts), 2)) * (1, rng.uniform(0, 0.6)), -0.08, 0.08)
    return np.asarray(ramp((times[:, None] - starts) / 0.045) @ np.diff(targets, axis=0, prepend=0))


def head_path(rng: Generator, times: Float64Array, restless: float, script: list[Movement]) -> Float64Array:
    """(frames, 6): shift right and down in eye distances, roll, log of scale, yaw and pitch in radians."""
    size = np.array([0.022, 0.016, 0.011, 0.005, 0.016, 0.014])
    path = restless * wander(rng, times, rng.uniform(3, 8), 6)
    path += log_uniform(rng, 0.01, 0.09) * np.sqrt(restless) * wander(rng, times, log_uniform(rng, 0.2, 0.8), 6)
    heartbeat = np.sin(np.pi * rng.uniform(0.9, 1.6) * times) ** 6
    path += np.outer(heartbeat, rng.normal(0, 0.06, 6) * (0.3, 1, 0.3, 0.3, 0.3, 1))
    for start in rng.uniform(0, times[-1], rng.poisson(times[-1] * 0.15 * np.sqrt(restless))):
        out_s, back_s = log_uniform(rng, 0.14, 0.9), log_uniform(rng, 0.15, 5)  # a quick return makes a nod
        course = ramp((times - start) / out_s) - ramp((times - start - out_s) / back_s)
        path += np.outer(course, rng.normal(0, 1, 6) * log_uniform(rng, 0.7, 6) * min(1, out_s / 0.35))
    for speech in (movement for movement in script if movement.kind == "speech"):
        path += speech.levels(times)[:, None] * rng.uniform(0, 0.5) * wander(rng, times, 0.9, 6)
    return np.asarray(path * size)


# Face Mesh points along each eye's upper and lower lid, from the picture's left to its right.
LIDS = (
    ([33, 246, 161, 160, 159, 158, 157, 173, 133], [33, 7, 163, 144, 145, 153, 154, 155, 133]),
    ([362, 398, 384, 385, 386, 387, 388, 466, 263], [362, 382, 381, 380, 374, 373, 390, 249, 263]),
)


class Eye:
    def __init__(self, picture: Float32Array, points: Float64Array, side: int, eye_px: float, fold: float) -> None:
        """`fold` is the height of lid skin that unrolls, in eye distances."""
        upper, lower = (points[lid] for lid in LIDS[side])
        left = int(upper[0, 0]) - 1
        right = int(upper[-1, 0]) + 3
        top = int(upper[:, 1].min() - 0.2 * eye_px)
        bottom = int(lower[:, 1].max() + 0.04 * eye_px) + 1
        self._box = np.s_[top:bottom, left:right]
        self._eye_px = eye_px
        self._rest = picture[self._box].copy()
        grid: Any = np.indices(self._rest.shape, np.float32)
        self._y, self._x = grid
        self._upper, self._lower = (
            np.interp(self._x[0] + left, lid[:, 0], lid[:, 1] - top).astype(np.float32) for lid in (upper, lower)
        )
        self._lashes = 0.03 * eye_px
        self._fold = fold * eye_px
        self._inside = np.clip((self._lower - self._y) / (0.025 * eye_px), 0, 1) * np.clip(
            (self._lower - self._upper) / (0.08 * eye_px), 0, 1
        )

    def draw(self, picture: Float32Array, closure: float, gaze: Float64Array) -> None:
        drop = min(closure + 4 * float(gaze[1]), 1) * (self._lower - self._upper)  # the lid follows the gaze down
        # The lashes travel as one strip, and the skin above them stretches.
        stretched = (self._y - self._upper + self._lashes + self._fold) / np.maximum(self._fold + drop, 1)
        lid = cv2.remap(
            self._rest, self._x, self._y - drop * np.clip(stretched, 0, 1), cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
        )
        across, down = (float(g) * self._eye_px * self._inside for g in gaze)
        from_y = np.maximum(self._y - down, self._upper)
        ball = cv2.remap(self._rest, self._x - across, from_y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        covered = np.clip(self._upper + drop - self._y + 1, 0, 1)
        picture[self._box] = ball + (lid - ball) * covered
