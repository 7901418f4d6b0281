"""Things that come between the camera and the skin: glasses, hair and a hand."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from fleeting.analysis.face.geometry import LEFT, RIGHT, Float64Array, landmark_position
from fleeting.analysis.simulation.muscles import Skin
from fleeting.analysis.simulation.script import log_uniform, ramp
from fleeting.kernels.spec import Float32Array


@dataclass(frozen=True)
class Occluder:
    """A picture on the output's grid, slid by `path` (frames, 2) in eye distances."""

    shade: Float32Array
    opacity: Float32Array
    path: Float64Array
    hides: bool  # whether the skin behind it counts as covered


def _grain(rng: Generator, skin: Skin, across: float, down: float) -> Float32Array:
    """Noise of unit variance whose features have about these sizes."""
    size = max(2, int(np.ptp(skin.v) / down)), max(2, int(np.ptp(skin.u) / across))
    return np.asarray(
        cv2.resize(rng.standard_normal(size, np.float32), skin.u.shape[::-1], interpolation=cv2.INTER_CUBIC)
    )


def glasses(rng: Generator, skin: Skin, head: Float64Array, level: float) -> list[Occluder]:
    """Rims stand off the face, and their glare sweeps across the lens as the head turns."""
    width, height, thickness, squareness = (
        rng.uniform(0.36, 0.44),
        rng.uniform(0.2, 0.33),
        rng.uniform(0.008, 0.035),
        rng.uniform(2, 4),
    )
    rims, glare = np.zeros_like(skin.u), np.zeros_like(skin.u)
    spot, spot_size = rng.uniform(-0.2, 0.2, 2).tolist(), log_uniform(rng, 0.02, 0.1)
    for side in RIGHT, LEFT:
        u, v = landmark_position(skin.shape, "eye", side)[:2].tolist()
        radius = (np.abs((skin.u - u) / width) ** squareness + np.abs((skin.v - v - 0.05) / height) ** squareness) ** (
            1 / squareness
        )
        rims += np.exp(-(((radius - 1) * height / thickness) ** 2))
        glare += np.exp(-((((skin.u - u - spot[0]) ** 2 + (skin.v - v - spot[1]) ** 2) / spot_size**2) ** 2))
    rims += np.exp(-(((skin.v + 0.04) / thickness) ** 2)) * (np.abs(skin.u) < 0.52 - width)
    flat = np.ones_like(skin.u)
    return [
        Occluder(flat * level * rng.uniform(0.1, 1.3), np.minimum(rims, 1), 0.1 * head[:, 4:], False),
        Occluder(flat * 255, glare * rng.uniform(0.1, 0.9), rng.uniform(-1.5, 1.5) * head[:, 4:], False),
    ]


def hair(rng: Generator, skin: Skin, sway: Float64Array, level: float) -> Occluder:
    """A fringe, or a curtain down one side."""
    slope = rng.normal(0, 0.1) if rng.random() < 0.6 else rng.choice([-1, 1]) * rng.uniform(0.3, 0.9)
    edge = rng.uniform(-0.6, -0.2) + float(slope) * skin.u + 0.04 * _grain(rng, skin, 0.04, 2)
    strands = _grain(rng, skin, log_uniform(rng, 0.012, 0.05), rng.uniform(0.2, 0.7)) * rng.uniform(0.15, 0.4)
    shade = level * log_uniform(rng, 0.12, 0.9) * np.exp(strands + 0.15 * _grain(rng, skin, 0.2, 0.5))
    return Occluder(shade, np.clip((edge - skin.v) / 0.06, 0, 1), sway, True)


def hand(rng: Generator, skin: Skin, times: Float64Array, level: float) -> Occluder:
    """Four fingers and a palm, which come up to the face, fidget there and leave."""
    angle, tip_u, tip_v = rng.normal(0, 0.8), rng.uniform(-0.6, 0.6), rng.uniform(-0.3, 1.3)
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    along, across = (skin.u - tip_u) * sin + (skin.v - tip_v) * cos, (skin.u - tip_u) * cos - (skin.v - tip_v) * sin
    finger = rng.uniform(0.26, 0.33)
    roundness = np.abs(np.sin(np.pi * across / finger)) ** 0.5
    inside = np.minimum(2 * finger - np.abs(across), along - 0.15 * (1 - roundness) - 0.5 * across**2)
    creases = 1 - rng.uniform(0.25, 0.6) * (1 - roundness) * np.clip(1.5 - along, 0, 1)
    shade = (
        level
        * rng.uniform(0.75, 1.3)
        * creases
        * np.exp(0.03 * _grain(rng, skin, 0.03, 0.03) + 0.08 * _grain(rng, skin, 0.3, 0.3))
    )
    arrive, stay, travel = rng.uniform(-1, times[-1] * 0.7), rng.uniform(1, 8), rng.uniform(0.4, 1)
    away = 1 - ramp((times - arrive) / travel) + ramp((times - arrive - travel - stay) / travel)
    rubbing = rng.uniform(0, 0.03) * np.sin(2 * np.pi * rng.uniform(0.3, 3) * times)
    return Occluder(shade, np.clip(inside / 0.03, 0, 1), np.outer(3.5 * away + rubbing, (sin, cos)), True)
