"""The camera, the lamp and the sitter's habits: all that differs from one recording to the next.

Things that come between the camera and the skin: glasses, hair and a hand.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fleeting.analysis.face.geometry import LEFT, RIGHT, landmark_position
from fleeting.analysis.simulation.animation import wander
from fleeting.analysis.simulation.muscles import Skin
from fleeting.analysis.simulation.script import log_uniform, pick, ramp
from fleeting.arrays import Float32Array, Float64Array

if TYPE_CHECKING:  # only a rig that compresses needs PyAV
    from fleeting.camera.files.video_writer import Codec

RATES = {25: 1.5, 30: 4, 50: 0.5, 60: 1, 100: 1.8, 120: 0.3, 200: 1.6, 240: 0.2, 500: 0.08}


@dataclass(frozen=True)
class Rig:
    """The defaults are a good laboratory recording."""

    fps: float = 200
    eye_px: float = 100
    size: tuple[int, int] | None = None  # width and height; by default, just room for the head
    blur_px: float = 0.5
    exposure: float = 1.0
    side_light: float = 0.0  # log of the change in brightness over an eye distance
    contrast: float = 1.0  # a power on the pixels' values
    noise: float = 2.0  # grey levels, at mid grey
    denoise: float = 0.0  # the share of the last frame that a webcam keeps
    flicker: float = 0.0
    auto_exposure: float = 0.0
    repeats: float = 0.0  # the share of frames that are the one before again
    codec: "Codec | None" = None
    restless: float = 0.5
    shake: float = 0.0  # of a handheld camera, in eye distances
    fidget: float = 0.0  # eye distances
    gaze: float = 0.012  # eye distances
    glasses: bool = False
    hair: bool = False
    hand: bool = False

    @classmethod
    def drawn(cls, rng: Generator, fps: float | None = None, eye_px: float | None = None) -> "Rig":
        """Slow cameras are mostly webcams and phones, which compress; fast ones mostly do not."""

        def sometimes(chance: float, low: float, high: float) -> float:
            return log_uniform(rng, low, high) * (rng.random() < chance)

        fps = fps or pick(rng, {float(rate): odds for rate, odds in RATES.items()})
        webcam = fps < 70
        return cls(
            fps=fps,
            eye_px=eye_px or (log_uniform(rng, 46, 125) if webcam else rng.uniform(60, 135)),
            blur_px=log_uniform(rng, 0.35, 1.1),
            exposure=min(rng.uniform(0.35, 1.5), 1.2),
            side_light=sometimes(0.5, 0.05, 0.7),
            contrast=rng.uniform(0.8, 1.4),
            noise=log_uniform(rng, 0.6, 5) if webcam else log_uniform(rng, 1.5, 6.5),
            denoise=sometimes(0.3 * webcam, 0.15, 0.5),
            flicker=sometimes(0.3, 0.005, 0.06),
            auto_exposure=sometimes(0.3 * webcam, 0.005, 0.08),
            repeats=sometimes(0.1 * webcam, 0.01, 0.15),
            codec=_codec(rng, webcam) if rng.random() < (0.85 if webcam else 0.4) else None,
            restless=log_uniform(rng, 0.15, 2.8),
            shake=sometimes(0.15, 0.004, 0.05),
            fidget=sometimes(0.6, 0.0004, 0.003),
            gaze=log_uniform(rng, 0.005, 0.04),
            glasses=rng.random() < 0.15,
            hair=rng.random() < 0.1,
            hand=rng.random() < 0.1,
        )

    def record(
        self, rng: Generator, frames: Iterable[Float32Array], times: Float64Array
    ) -> Iterator[NDArray[np.uint8]]:
        sensed = self._sense(rng, frames, times)
        if not self.codec:
            return sensed
        from fleeting.camera.files.video_writer import round_trip

        return round_trip(sensed, self.codec)

    def _sense(
        self, rng: Generator, frames: Iterable[Float32Array], times: Float64Array
    ) -> Iterator[NDArray[np.uint8]]:
        hunting = wander(rng, times, 4, 1)[:, 0] + 2 * ramp(
            (times - rng.uniform(0, times[-1])) / log_uniform(rng, 0.02, 0.5)
        )
        ripple = 2 * np.pi * (rng.choice([100, 120]) + rng.normal(0, 0.3)) * times
        bands = rng.uniform(0, 6) * (rng.random() < 0.4)  # a rolling shutter spreads the ripple down the frame
        conditions = np.empty(0, np.float32)
        last = None
        for index, frame in enumerate(frames):
            if last is None:
                conditions = rng.standard_normal(frame.size + (1 << 20), np.float32) * np.float32(self.noise)
                rows = np.linspace(0, bands, len(frame), dtype=np.float32)[:, None]
            if last is None or rng.random() >= self.repeats:
                frame *= (1 + self.flicker * np.sin(rows + float(ripple[index] % (2 * np.pi)))) * float(
                    np.exp(self.auto_exposure * hunting[index])
                )
                start = rng.integers(1 << 20)
                shot = cv2.sqrt(cv2.addWeighted(frame, 1 / 170, frame, 0, 0.25))  # photons, over a floor of read noise
                frame += shot * conditions[start : start + frame.size].reshape(frame.shape)
                last = frame if last is None or not self.denoise else last + (1 - self.denoise) * (frame - last)
            yield np.asarray(cv2.convertScaleAbs(last), np.uint8)


def _codec(rng: Generator, webcam: bool) -> "Codec":
    from fleeting.camera.files.video_writer import Codec

    keyframes = str(rng.choice([12, 30, 60, 250]))
    if rng.random() < 0.7:
        preset = rng.choice(["superfast", "veryfast", "veryfast"])
        quality = rng.uniform(13, 27 if webcam else 25)
        return Codec("libx264", "yuv420p", {"crf": f"{quality:.0f}", "preset": str(preset), "g": keyframes})
    step = str(rng.integers(2, 7))
    name = str(rng.choice(["mpeg4", "mpeg2video", "mjpeg"]))
    return Codec(name, "yuvj420p" if name == "mjpeg" else "yuv420p", {"qmin": step, "qmax": step, "g": keyframes})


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
    width = rng.uniform(0.36, 0.44)
    height = rng.uniform(0.2, 0.33)
    thickness = rng.uniform(0.008, 0.035)
    squareness = rng.uniform(2, 4)
    rims = np.zeros_like(skin.u)
    glare = np.zeros_like(skin.u)
    spot = rng.uniform(-0.2, 0.2, 2).tolist()
    spot_size = log_uniform(rng, 0.02, 0.1)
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
    angle = rng.normal(0, 0.8)
    tip_u = rng.uniform(-0.6, 0.6)
    tip_v = rng.uniform(-0.3, 1.3)
    cos = float(np.cos(angle))
    sin = float(np.sin(angle))
    along = (skin.u - tip_u) * sin + (skin.v - tip_v) * cos
    across = (skin.u - tip_u) * cos - (skin.v - tip_v) * sin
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
    arrive = rng.uniform(-1, times[-1] * 0.7)
    stay = rng.uniform(1, 8)
    travel = rng.uniform(0.4, 1)
    away = 1 - ramp((times - arrive) / travel) + ramp((times - arrive - travel - stay) / travel)
    rubbing = rng.uniform(0, 0.03) * np.sin(2 * np.pi * rng.uniform(0.3, 3) * times)
    return Occluder(shade, np.clip(inside / 0.03, 0, 1), np.outer(3.5 * away + rubbing, (sin, cos)), True)
