"""How each action unit moves and creases the skin, from the anatomy of its muscles.

Lengths are in eye distances, and `out` points away from the midline.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from fleeting.analysis.action_units import BLINK, Action
from fleeting.analysis.face.geometry import LEFT, RIGHT, landmark_position
from fleeting.analysis.simulation.script import log_uniform
from fleeting.arrays import Float32Array, Float64Array

ABOVE, BELOW = -1, 1  # which side of the lips' parting a pull is held to


@dataclass(frozen=True)
class Pull:
    """Skin about a muscle's insertion moves along its fibres."""

    place: str
    offset: tuple[float, float]  # out, down
    towards: tuple[float, float]
    along: float  # how far the skin follows, along the fibres and across them
    across: float
    strength: float = 1.0  # a weaker pull is a helper, which varies more between people
    lips: int = 0


MUSCLES: dict[int, list[Pull]] = {
    1: [Pull("inner_brow", (-0.01, -0.04), (0, -1), 0.21, 0.15)],  # frontalis, medial
    2: [Pull("outer_brow", (-0.05, -0.04), (0.05, -1), 0.21, 0.2)],  # frontalis, lateral
    4: [
        Pull("inner_brow", (0.06, 0), (-1, 0.5), 0.19, 0.12),  # corrugator
        Pull("inner_brow", (0.08, -0.02), (-0.2, 1), 0.13, 0.21, 0.8),  # depressor supercilii and procerus
    ],
    5: [Pull("upper_lid", (0, -0.05), (0, -1), 0.04, 0.13)],  # levator palpebrae; the lid itself is drawn apart
    6: [  # orbicularis oculi, orbital
        Pull("eye_outer", (-0.08, 0.27), (-0.1, -1), 0.15, 0.2),
        Pull("eye_outer", (0.12, 0.02), (-1, -0.1), 0.1, 0.12, 0.4),
        Pull("outer_brow", (0, 0.03), (-0.3, 1), 0.09, 0.13, 0.2),
    ],
    7: [  # orbicularis oculi, palpebral
        Pull("lower_lid", (0, 0.015), (-0.4, -1), 0.065, 0.11),
        Pull("upper_lid", (0, -0.02), (-0.2, 1), 0.04, 0.11, 0.15),
    ],
    9: [  # levator labii superioris alaeque nasi
        Pull("nose_side", (0.02, 0.04), (-0.2, -1), 0.17, 0.11),
        Pull("inner_brow", (-0.05, 0.05), (-0.2, 1), 0.12, 0.12, 0.45),
        Pull("upper_lip", (-0.08, -0.08), (0, -1), 0.1, 0.12, 0.25, ABOVE),
    ],
    10: [  # levator labii superioris
        Pull("upper_lip", (-0.02, -0.05), (0.1, -1), 0.13, 0.12, 1, ABOVE),
        Pull("nose_wing", (0.03, 0.02), (0.2, -1), 0.13, 0.1, 0.5),
    ],
    12: [  # zygomaticus major
        Pull("corner", (0.02, -0.02), (0.8, -0.6), 0.2, 0.15),
        Pull("cheek", (-0.03, 0.05), (0.45, -1), 0.2, 0.19, 0.4),
    ],
    13: [  # levator anguli oris
        Pull("corner", (0, -0.05), (0.05, -1), 0.16, 0.1),
        Pull("cheek", (-0.1, 0.1), (0.1, -1), 0.14, 0.12, 0.35),
    ],
    14: [  # buccinator: the corner tightens, and the cheek beside it dimples in
        Pull("corner", (-0.02, 0), (1, -0.05), 0.1, 0.085),
        Pull("corner", (0.22, 0), (-1, 0), 0.07, 0.11, 0.3),
    ],
    15: [Pull("corner", (0, 0.04), (0.15, 1), 0.15, 0.12)],  # depressor anguli oris
    17: [  # mentalis
        Pull("chin", (-0.04, -0.02), (0, -1), 0.17, 0.17),
        Pull("lower_lip", (-0.08, 0.02), (0, -1), 0.1, 0.14, 0.45),
    ],
    20: [  # risorius and platysma
        Pull("corner", (0.04, 0.03), (1, 0.25), 0.25, 0.19),
        Pull("lower_lip", (0, 0.08), (0.8, 0.6), 0.13, 0.12, 0.3, BELOW),
    ],
    24: [  # orbicularis oris
        Pull("lower_lip", (-0.06, 0.04), (0, -1), 0.075, 0.13, 1, BELOW),
        Pull("upper_lip", (-0.06, -0.04), (0, 1), 0.07, 0.13, 0.9, ABOVE),
    ],
    26: [  # the masseter lets go, and the whole jaw drops
        Pull("chin", (0.08, 0.12), (0, 1), 0.38, 0.33, 1, BELOW),
        Pull("lower_lip", (-0.06, 0.03), (0, 1), 0.1, 0.14, 0.5, BELOW),
    ],
    43: [Pull("upper_lid", (0, -0.1), (0, 1), 0.08, 0.15)],
    BLINK: [  # the skin that a closing eye draws after it
        Pull("lower_lid", (-0.02, 0.03), (-1, -0.5), 0.12, 0.07),
        Pull("mid_brow", (0, 0.05), (-0.15, 1), 0.12, 0.18, 0.5),
    ],
}
# Furrows run across the fibres: place, offset, the direction across them, and their patch's size that way and along.
FURROWS = {
    1: ("inner_brow", (0, -0.3), (0, 1), 0.13, 0.18),
    2: ("mid_brow", (0.05, -0.25), (0.2, -1), 0.11, 0.17),
    4: ("glabella", (0.06, 0), (1, 0), 0.06, 0.1),
    6: ("eye_outer", (0.14, 0.05), (0.2, -1), 0.1, 0.06),
    9: ("bridge", (0.07, 0.05), (-0.6, -1), 0.09, 0.06),
    10: ("nose_wing", (0.1, 0.07), (1, -0.6), 0.03, 0.12),
    12: ("corner", (0.08, -0.17), (1, -0.5), 0.035, 0.18),
    14: ("corner", (0.08, 0), (1, 0), 0.03, 0.06),
    17: ("lip_bottom", (0.06, 0.13), (0, 1), 0.035, 0.12),
}


@dataclass(frozen=True)
class Skin:
    """A grid over a face at rest: each point's u and v, and the face's shape in the same axes."""

    u: Float32Array
    v: Float32Array
    shape: Float64Array

    def below_lips(self) -> Float32Array:
        """How far each point is under the line where the lips part."""
        right = landmark_position(self.shape, "corner", RIGHT)
        middle = landmark_position(self.shape, "lip_line", 0)
        left = landmark_position(self.shape, "corner", LEFT)
        curve = np.polyfit([right[0], middle[0], left[0]], [right[1], middle[1], left[1]], 2)
        return np.asarray(self.v - np.polyval(curve, np.clip(self.u, right[0], left[0])), np.float32)

    def beside_lips(self) -> Float32Array:
        """How far each point is outside the corners of the mouth; negative between them."""
        right, left = (float(landmark_position(self.shape, "corner", side)[0]) for side in (RIGHT, LEFT))
        return np.asarray(np.maximum(right - self.u, self.u - left))

    def axes(
        self, rng: Generator, name: str, side: int, offset: tuple[float, float], angle: float
    ) -> tuple[Float32Array, Float32Array]:
        """Each point's distance along `angle` and across it, from near a named place."""
        u, v = (
            landmark_position(self.shape, name, side)[:2]
            + np.array([offset[0] * (2 * side - 1), offset[1]])
            + rng.normal(0, 0.022, 2)
        )
        du = self.u - float(u)
        dv = self.v - float(v)
        cos = float(np.cos(angle))
        sin = float(np.sin(angle))
        return du * cos + dv * sin, dv * cos - du * sin


def skin_field(rng: Generator, skin: Skin, actions: tuple[Action, ...], lips_part: bool) -> Float32Array:
    """(rows, columns, 3): displacement that peaks at 1, and the shade of furrows. No two calls give the same."""
    field = np.zeros((*skin.u.shape, 3), np.float32)
    parting = skin.below_lips() / (0.012 + 0.5 * np.maximum(skin.beside_lips() + 0.15, 0)) if lips_part else None
    for unit, sides in actions:
        own = np.zeros_like(field)
        reach = log_uniform(rng, 0.72, 1.3)
        roundness = rng.random()
        turn = rng.normal(0, 0.1)
        helpers = [pull.strength * (1 if pull.strength == 1 else rng.uniform(0.2, 1.6)) for pull in MUSCLES[unit]]
        for side in sides:
            gain = rng.uniform(0.6, 1)
            for pull, strength in zip(MUSCLES[unit], helpers, strict=True):
                lean = np.arctan2(pull.towards[1], pull.towards[0]) + turn + rng.normal(0, 0.13)
                angle = float(lean if side == LEFT else np.pi - lean)
                along, across = skin.axes(rng, pull.place, side, pull.offset, angle)
                size = reach * log_uniform(rng, 0.87, 1.15)
                stretch = (pull.along / pull.across) ** (roundness / 2)
                weight = np.exp(
                    -0.5
                    * ((along * (stretch / pull.along / size)) ** 2 + (across / (stretch * pull.across * size)) ** 2)
                )
                if pull.lips and parting is not None:
                    weight *= 0.5 + 0.5 * np.tanh(pull.lips * parting)
                own[..., 0] += weight * float(gain * strength * np.cos(angle))
                own[..., 1] += weight * float(gain * strength * np.sin(angle))
            if unit in FURROWS and rng.random() < 0.5:
                name, offset, (out, down), depth, length = FURROWS[unit]
                over, beside = skin.axes(rng, name, side, offset, float(np.arctan2(down, out * (2 * side - 1))))
                patch = np.exp(-0.5 * ((over / depth) ** 2 + (beside / length) ** 2))
                own[..., 2] -= patch * np.cos(over * rng.uniform(35, 60)) * rng.uniform(0.3, 2)
        field += own * (rng.uniform(0.6, 1) / _peak(own))
    return field / _peak(field)


def _peak(field: Float32Array) -> float:
    return float(np.sqrt((field[..., 0] ** 2 + field[..., 1] ** 2).max())) + 1e-9
