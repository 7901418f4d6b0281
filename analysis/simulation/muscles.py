"""How each action unit moves and creases the skin, from the anatomy of its muscles.

Lengths are in eye distances. Offsets and directions are (out, down) pairs, where `out` points away from the midline.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from fleeting.analysis.action_units import BLINK, Action
from fleeting.analysis.face.geometry import LEFT, RIGHT, landmark_position
from fleeting.analysis.simulation.script import log_uniform
from fleeting.arrays import Float32Array, Float64Array

# The two sides of the line where the lips part.
ABOVE = -1
BELOW = 1

POSITION_JITTER = 0.022  # the standard deviation of where a pull or a furrow lies


@dataclass(frozen=True)
class Pull:
    """A Gaussian patch of skin around a muscle's insertion, which moves along the muscle's fibres."""

    landmark: str
    offset: tuple[float, float]  # from the landmark to the patch's centre
    direction: tuple[float, float]
    sigma_along: float  # how far the skin follows along the fibres
    sigma_across: float
    strength: float = 1.0  # below 1 for a secondary pull, whose strength varies more between people
    lip: int = 0  # ABOVE or BELOW, if the pull stops at the line where the lips part


class Furrows(NamedTuple):
    """A Gaussian patch of creases, which run across a muscle's fibres."""

    landmark: str
    offset: tuple[float, float]  # from the landmark to the patch's centre
    normal: tuple[float, float]  # the direction across the creases
    sigma_across: float
    sigma_along: float


MUSCLES: dict[int, list[Pull]] = {
    1: [Pull("inner_brow", (-0.01, -0.04), (0, -1), 0.21, 0.15)],  # frontalis, medial
    2: [Pull("outer_brow", (-0.05, -0.04), (0.05, -1), 0.21, 0.2)],  # frontalis, lateral
    4: [
        Pull("inner_brow", (0.06, 0), (-1, 0.5), 0.19, 0.12),  # corrugator
        Pull("inner_brow", (0.08, -0.02), (-0.2, 1), 0.13, 0.21, strength=0.8),  # depressor supercilii and procerus
    ],
    5: [Pull("upper_lid", (0, -0.05), (0, -1), 0.04, 0.13)],  # levator palpebrae; `eyes.py` draws the lid itself
    6: [  # orbicularis oculi, orbital
        Pull("eye_outer", (-0.08, 0.27), (-0.1, -1), 0.15, 0.2),
        Pull("eye_outer", (0.12, 0.02), (-1, -0.1), 0.1, 0.12, strength=0.4),
        Pull("outer_brow", (0, 0.03), (-0.3, 1), 0.09, 0.13, strength=0.2),
    ],
    7: [  # orbicularis oculi, palpebral
        Pull("lower_lid", (0, 0.015), (-0.4, -1), 0.065, 0.11),
        Pull("upper_lid", (0, -0.02), (-0.2, 1), 0.04, 0.11, strength=0.15),
    ],
    9: [  # levator labii superioris alaeque nasi
        Pull("nose_side", (0.02, 0.04), (-0.2, -1), 0.17, 0.11),
        Pull("inner_brow", (-0.05, 0.05), (-0.2, 1), 0.12, 0.12, strength=0.45),
        Pull("upper_lip", (-0.08, -0.08), (0, -1), 0.1, 0.12, strength=0.25, lip=ABOVE),
    ],
    10: [  # levator labii superioris
        Pull("upper_lip", (-0.02, -0.05), (0.1, -1), 0.13, 0.12, lip=ABOVE),
        Pull("nose_wing", (0.03, 0.02), (0.2, -1), 0.13, 0.1, strength=0.5),
    ],
    12: [  # zygomaticus major
        Pull("corner", (0.02, -0.02), (0.8, -0.6), 0.2, 0.15),
        Pull("cheek", (-0.03, 0.05), (0.45, -1), 0.2, 0.19, strength=0.4),
    ],
    13: [  # levator anguli oris
        Pull("corner", (0, -0.05), (0.05, -1), 0.16, 0.1),
        Pull("cheek", (-0.1, 0.1), (0.1, -1), 0.14, 0.12, strength=0.35),
    ],
    14: [  # buccinator: the corner tightens, and the cheek beside it dimples in
        Pull("corner", (-0.02, 0), (1, -0.05), 0.1, 0.085),
        Pull("corner", (0.22, 0), (-1, 0), 0.07, 0.11, strength=0.3),
    ],
    15: [Pull("corner", (0, 0.04), (0.15, 1), 0.15, 0.12)],  # depressor anguli oris
    17: [  # mentalis
        Pull("chin", (-0.04, -0.02), (0, -1), 0.17, 0.17),
        Pull("lower_lip", (-0.08, 0.02), (0, -1), 0.1, 0.14, strength=0.45),
    ],
    20: [  # risorius and platysma
        Pull("corner", (0.04, 0.03), (1, 0.25), 0.25, 0.19),
        Pull("lower_lip", (0, 0.08), (0.8, 0.6), 0.13, 0.12, strength=0.3, lip=BELOW),
    ],
    24: [  # orbicularis oris
        Pull("lower_lip", (-0.06, 0.04), (0, -1), 0.075, 0.13, lip=BELOW),
        Pull("upper_lip", (-0.06, -0.04), (0, 1), 0.07, 0.13, strength=0.9, lip=ABOVE),
    ],
    26: [  # the masseter relaxes, and the whole jaw drops
        Pull("chin", (0.08, 0.12), (0, 1), 0.38, 0.33, lip=BELOW),
        Pull("lower_lip", (-0.06, 0.03), (0, 1), 0.1, 0.14, strength=0.5, lip=BELOW),
    ],
    43: [Pull("upper_lid", (0, -0.1), (0, 1), 0.08, 0.15)],
    BLINK: [  # the skin that a closing eye drags along
        Pull("lower_lid", (-0.02, 0.03), (-1, -0.5), 0.12, 0.07),
        Pull("mid_brow", (0, 0.05), (-0.15, 1), 0.12, 0.18, strength=0.5),
    ],
}
FURROWS = {
    1: Furrows("inner_brow", (0, -0.3), (0, 1), 0.13, 0.18),
    2: Furrows("mid_brow", (0.05, -0.25), (0.2, -1), 0.11, 0.17),
    4: Furrows("glabella", (0.06, 0), (1, 0), 0.06, 0.1),
    6: Furrows("eye_outer", (0.14, 0.05), (0.2, -1), 0.1, 0.06),
    9: Furrows("bridge", (0.07, 0.05), (-0.6, -1), 0.09, 0.06),
    10: Furrows("nose_wing", (0.1, 0.07), (1, -0.6), 0.03, 0.12),
    12: Furrows("corner", (0.08, -0.17), (1, -0.5), 0.035, 0.18),
    14: Furrows("corner", (0.08, 0), (1, 0), 0.03, 0.06),
    17: Furrows("lip_bottom", (0.06, 0.13), (0, 1), 0.035, 0.12),
}


@dataclass(frozen=True)
class Skin:
    """Points on a face at rest, usually a (rows, columns) grid, with the face's (468, 3) shape in the same axes."""

    u: Float32Array
    v: Float32Array
    shape: Float64Array

    def below_lips(self) -> Float32Array:
        """Return how far each point is below the line where the lips part."""
        right = landmark_position(self.shape, "corner", RIGHT)
        middle = landmark_position(self.shape, "lip_line", RIGHT)
        left = landmark_position(self.shape, "corner", LEFT)
        parabola = np.polyfit([right[0], middle[0], left[0]], [right[1], middle[1], left[1]], 2)
        line_v = np.polyval(parabola, np.clip(self.u, right[0], left[0]))
        return np.asarray(self.v - line_v, np.float32)

    def beside_lips(self) -> Float32Array:
        """Return how far each point is outside the corners of the mouth. It is negative between them."""
        right_u = float(landmark_position(self.shape, "corner", RIGHT)[0])
        left_u = float(landmark_position(self.shape, "corner", LEFT)[0])
        return np.asarray(np.maximum(right_u - self.u, self.u - left_u))

    def local_axes(self, origin: Float64Array, angle: float) -> tuple[Float32Array, Float32Array]:
        """Return each point's distance from a (u, v) `origin`, along the direction `angle` and across it."""
        du = self.u - float(origin[0])
        dv = self.v - float(origin[1])
        cos = float(np.cos(angle))
        sin = float(np.sin(angle))
        return du * cos + dv * sin, dv * cos - du * sin


def skin_field(rng: Generator, skin: Skin, actions: tuple[Action, ...], lips_part: bool) -> Float32Array:
    """Draw how these actions move the skin. The anatomy is varied at random, so no two calls give the same field.

    The result is (rows, columns, 3): the displacement in u and v, scaled so that the longest is 1, and how much
    furrows darken each point. If `lips_part`, each lip moves on its own. Otherwise they move as one sheet of skin.
    """
    lip_side = None
    if lips_part:
        # The parting is sharp between the lips, and softens beyond the corners of the mouth.
        lip_side = skin.below_lips() / (0.012 + 0.5 * np.maximum(skin.beside_lips() + 0.15, 0))
    field = np.zeros((*skin.u.shape, 3), np.float32)
    for action in actions:
        unit_field = _draw_unit_field(rng, skin, action, lip_side)
        field += unit_field * (rng.uniform(0.6, 1) / _peak_displacement(unit_field))
    return field / _peak_displacement(field)


def _draw_unit_field(rng: Generator, skin: Skin, action: Action, lip_side: Float32Array | None) -> Float32Array:
    """Draw the unscaled field of one action unit. `lip_side` is negative above the lips' parting and positive below."""
    unit, sides = action
    field = np.zeros((*skin.u.shape, 3), np.float32)
    # Both sides share these variations, and each adds smaller ones of its own.
    reach = log_uniform(rng, 0.72, 1.3)
    roundness = rng.random()  # 0 keeps the proportions of a pull's patch, and 1 makes it circular
    rotation = rng.normal(0, 0.1)
    strengths = []
    for pull in MUSCLES[unit]:
        strengths.append(pull.strength if pull.strength == 1 else pull.strength * rng.uniform(0.2, 1.6))

    for side in sides:
        gain = rng.uniform(0.6, 1)
        for pull, strength in zip(MUSCLES[unit], strengths, strict=True):
            out, down = pull.direction
            angle_on_left = np.arctan2(down, out) + rotation + rng.normal(0, 0.13)
            angle = float(angle_on_left if side == LEFT else np.pi - angle_on_left)
            along, across = skin.local_axes(_draw_centre(rng, skin, pull, side), angle)
            size = reach * log_uniform(rng, 0.87, 1.15)
            stretch = (pull.sigma_along / pull.sigma_across) ** (roundness / 2)
            sigmas_along = along * (stretch / pull.sigma_along / size)
            sigmas_across = across / (stretch * pull.sigma_across * size)
            weight = np.exp(-0.5 * (sigmas_along**2 + sigmas_across**2))
            if pull.lip and lip_side is not None:
                weight *= 0.5 + 0.5 * np.tanh(pull.lip * lip_side)
            field[..., 0] += weight * float(gain * strength * np.cos(angle))
            field[..., 1] += weight * float(gain * strength * np.sin(angle))
        if unit in FURROWS and rng.random() < 0.5:
            field[..., 2] -= _draw_furrows(rng, skin, FURROWS[unit], side)
    return field


def _draw_furrows(rng: Generator, skin: Skin, furrows: Furrows, side: int) -> Float32Array:
    """Draw a patch of light and dark stripes."""
    out, down = furrows.normal
    angle = float(np.arctan2(down, out * _outward_sign(side)))
    across, along = skin.local_axes(_draw_centre(rng, skin, furrows, side), angle)
    envelope = np.exp(-0.5 * ((across / furrows.sigma_across) ** 2 + (along / furrows.sigma_along) ** 2))
    wavenumber = rng.uniform(35, 60)  # radians per eye distance
    contrast = rng.uniform(0.3, 2)
    return np.asarray(envelope * np.cos(across * wavenumber) * contrast)


def _draw_centre(rng: Generator, skin: Skin, patch: Pull | Furrows, side: int) -> Float64Array:
    """Draw the (u, v) of a patch's centre on one side of the face."""
    out, down = patch.offset
    landmark = landmark_position(skin.shape, patch.landmark, side)[:2]
    return np.asarray(landmark + np.array([out * _outward_sign(side), down]) + rng.normal(0, POSITION_JITTER, 2))


def _outward_sign(side: int) -> int:
    """Return the direction along u that leads away from the midline on this side."""
    return 1 if side == LEFT else -1


def _peak_displacement(field: Float32Array) -> float:
    return float(np.sqrt((field[..., 0] ** 2 + field[..., 1] ** 2).max())) + 1e-9
