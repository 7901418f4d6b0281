"""Things that come between the camera and the skin: glasses, hair and a hand.

Each is drawn once, on a `Skin` grid with one point per pixel of the frame, and then slides over the face. Lengths are
in eye distances, and `skin_level` is the grey level of the person's skin.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from fleeting.analysis.face.geometry import LEFT, RIGHT, landmark_position
from fleeting.analysis.simulation.animation import smooth_noise
from fleeting.analysis.simulation.muscles import Skin
from fleeting.analysis.simulation.script import log_uniform, ramp
from fleeting.arrays import Float32Array, Float64Array

HAIR_SWAY = 0.004
HAND_TRAVEL = 3.5  # far enough to take the hand out of the frame


@dataclass(frozen=True)
class Occluder:
    """A partly transparent image in front of the face."""

    image: Float32Array  # (height, width) grey levels
    opacity: Float32Array  # (height, width), from 0 to 1
    path: Float64Array  # (frames, 2): its shift right and down, relative to the head
    hides_skin: bool  # whether the skin behind it counts as covered


def draw_glasses(rng: Generator, skin: Skin, head_path: Float64Array, skin_level: float) -> list[Occluder]:
    """Draw a pair of rims, and the glare on their lenses.

    The rims stand off the face, so they shift a little as the head turns. The glare sweeps across the lenses.
    """
    half_width = rng.uniform(0.36, 0.44)
    half_height = rng.uniform(0.2, 0.33)
    thickness = rng.uniform(0.008, 0.035)
    exponent = rng.uniform(2, 4)  # of a superellipse: 2 is oval, and 4 is nearly rectangular
    glare_u, glare_v = rng.uniform(-0.2, 0.2, 2).tolist()
    glare_radius = log_uniform(rng, 0.02, 0.1)

    rims = np.zeros_like(skin.u)
    glare = np.zeros_like(skin.u)
    for side in (RIGHT, LEFT):
        eye_u, eye_v = landmark_position(skin.shape, "eye", side)[:2].tolist()
        du = skin.u - eye_u
        dv = skin.v - eye_v
        radius = (np.abs(du / half_width) ** exponent + np.abs((dv - 0.05) / half_height) ** exponent) ** (1 / exponent)
        rims += np.exp(-(((radius - 1) * half_height / thickness) ** 2))
        squared_glare_radius = ((du - glare_u) ** 2 + (dv - glare_v) ** 2) / glare_radius**2
        glare += np.exp(-(squared_glare_radius**2))
    between_lenses = np.abs(skin.u) < 0.52 - half_width
    rims += np.exp(-(((skin.v + 0.04) / thickness) ** 2)) * between_lenses  # the bridge

    rim_image = np.full_like(skin.u, skin_level) * rng.uniform(0.1, 1.3)
    glare_opacity = glare * rng.uniform(0.1, 0.9)
    glare_speed = rng.uniform(-1.5, 1.5)
    yaw_and_pitch = head_path[:, 4:]
    return [
        Occluder(rim_image, np.minimum(rims, 1), 0.1 * yaw_and_pitch, hides_skin=False),
        Occluder(np.full_like(skin.u, 255), glare_opacity, glare_speed * yaw_and_pitch, hides_skin=False),
    ]


def draw_hair(rng: Generator, skin: Skin, times_s: Float64Array, skin_level: float) -> Occluder:
    """Draw a fringe, or hair that hangs down one side of the face."""
    sway = HAIR_SWAY * smooth_noise(rng, times_s, period_s=1, count=2)
    is_fringe = rng.random() < 0.6
    slope = rng.normal(0, 0.1) if is_fringe else rng.choice([-1, 1]) * rng.uniform(0.3, 0.9)
    edge_v = rng.uniform(-0.6, -0.2) + float(slope) * skin.u + 0.04 * _draw_texture(rng, skin, 0.04, 2)
    opacity = np.clip((edge_v - skin.v) / 0.06, 0, 1)

    strand_width = log_uniform(rng, 0.012, 0.05)
    strand_length = rng.uniform(0.2, 0.7)
    strands = _draw_texture(rng, skin, strand_width, strand_length) * rng.uniform(0.15, 0.4)
    hair_level = skin_level * log_uniform(rng, 0.12, 0.9)
    sheen = 0.15 * _draw_texture(rng, skin, 0.2, 0.5)
    return Occluder(hair_level * np.exp(strands + sheen), opacity, sway, hides_skin=True)


def draw_hand(rng: Generator, skin: Skin, times_s: Float64Array, skin_level: float) -> Occluder:
    """Draw four fingers and a palm, which come up to the face, rub it and leave."""
    angle = rng.normal(0, 0.8)
    cos = float(np.cos(angle))
    sin = float(np.sin(angle))
    # Each point's position from the fingertips: along the hand towards the wrist, and across it.
    du = skin.u - rng.uniform(-0.6, 0.6)
    dv = skin.v - rng.uniform(-0.3, 1.3)
    along = du * sin + dv * cos
    across = du * cos - dv * sin

    finger_width = rng.uniform(0.26, 0.33)
    gaps = 1 - np.abs(np.sin(np.pi * across / finger_width)) ** 0.5  # 1 between fingers, and 0 along their middles
    inside_sides = 2 * finger_width - np.abs(across)
    inside_tips = along - 0.15 * gaps - 0.5 * across**2
    opacity = np.clip(np.minimum(inside_sides, inside_tips) / 0.03, 0, 1)

    creases = 1 - rng.uniform(0.25, 0.6) * gaps * np.clip(1.5 - along, 0, 1)
    hand_level = skin_level * rng.uniform(0.75, 1.3)
    texture = 0.03 * _draw_texture(rng, skin, 0.03, 0.03) + 0.08 * _draw_texture(rng, skin, 0.3, 0.3)
    image = hand_level * creases * np.exp(texture)

    path = np.outer(_draw_hand_distance(rng, times_s), (sin, cos))
    return Occluder(image, opacity, path, hides_skin=True)


def _draw_hand_distance(rng: Generator, times_s: Float64Array) -> Float64Array:
    """Draw how far the hand is from its place on the face, in each frame."""
    start_s = rng.uniform(-1, times_s[-1] * 0.7)
    stay_s = rng.uniform(1, 8)
    travel_s = rng.uniform(0.4, 1)
    arriving = ramp((times_s - start_s) / travel_s)
    leaving = ramp((times_s - start_s - travel_s - stay_s) / travel_s)
    rubbing_size = rng.uniform(0, 0.03)
    rubbing_hz = rng.uniform(0.3, 3)
    rubbing = rubbing_size * np.sin(2 * np.pi * rubbing_hz * times_s)
    return np.asarray(HAND_TRAVEL * (1 - arriving + leaving) + rubbing)


def _draw_texture(rng: Generator, skin: Skin, feature_width: float, feature_height: float) -> Float32Array:
    """Draw smooth noise over the grid, of about unit variance, whose features have about this size."""
    rows = max(2, int(np.ptp(skin.v) / feature_height))
    columns = max(2, int(np.ptp(skin.u) / feature_width))
    noise = rng.standard_normal((rows, columns), np.float32)
    return np.asarray(cv2.resize(noise, skin.u.shape[::-1], interpolation=cv2.INTER_CUBIC))
