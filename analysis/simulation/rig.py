"""The camera, the lamp and the sitter's habits: all that differs from one recording to the next."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fleeting.analysis.face.geometry import Float64Array
from fleeting.analysis.simulation.acting import wander
from fleeting.analysis.simulation.script import log_uniform, pick, ramp
from fleeting.kernels.spec import Float32Array

if TYPE_CHECKING:  # only a rig that compresses needs PyAV
    from fleeting.camera.writer import Codec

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
        from fleeting.camera.writer import round_trip

        return round_trip(sensed, self.codec)

    def _sense(
        self, rng: Generator, frames: Iterable[Float32Array], times: Float64Array
    ) -> Iterator[NDArray[np.uint8]]:
        hunting = wander(rng, times, 4, 1)[:, 0] + 2 * ramp(
            (times - rng.uniform(0, times[-1])) / log_uniform(rng, 0.02, 0.5)
        )
        ripple = 2 * np.pi * (rng.choice([100, 120]) + rng.normal(0, 0.3)) * times
        bands = rng.uniform(0, 6) * (rng.random() < 0.4)  # a rolling shutter spreads the ripple down the frame
        grain, last = np.empty(0, np.float32), None
        for index, frame in enumerate(frames):
            if last is None:
                grain = rng.standard_normal(frame.size + (1 << 20), np.float32) * np.float32(self.noise)
                rows = np.linspace(0, bands, len(frame), dtype=np.float32)[:, None]
            if last is None or rng.random() >= self.repeats:
                frame *= (1 + self.flicker * np.sin(rows + float(ripple[index] % (2 * np.pi)))) * float(
                    np.exp(self.auto_exposure * hunting[index])
                )
                start = rng.integers(1 << 20)
                shot = cv2.sqrt(cv2.addWeighted(frame, 1 / 170, frame, 0, 0.25))  # photons, over a floor of read noise
                frame += shot * grain[start : start + frame.size].reshape(frame.shape)
                last = frame if last is None or not self.denoise else last + (1 - self.denoise) * (frame - last)
            yield np.asarray(cv2.convertScaleAbs(last), np.uint8)


def _codec(rng: Generator, webcam: bool) -> "Codec":
    from fleeting.camera.writer import Codec

    keyframes = str(rng.choice([12, 30, 60, 250]))
    if rng.random() < 0.7:
        preset, quality = rng.choice(["superfast", "veryfast", "veryfast"]), rng.uniform(13, 27 if webcam else 25)
        return Codec("libx264", "yuv420p", {"crf": f"{quality:.0f}", "preset": str(preset), "g": keyframes})
    step = str(rng.integers(2, 7))
    name = str(rng.choice(["mpeg4", "mpeg2video", "mjpeg"]))
    return Codec(name, "yuvj420p" if name == "mjpeg" else "yuv420p", {"qmin": step, "qmax": step, "g": keyframes})
