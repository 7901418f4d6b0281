"""The conditions of a simulated recording: the camera, the lighting and the participant's habits."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fleeting.analysis.simulation.animation import smooth_noise
from fleeting.analysis.simulation.script import log_uniform, pick, ramp
from fleeting.arrays import Float32Array, Float64Array

if TYPE_CHECKING:  # only a rig that compresses needs PyAV
    from fleeting.camera.files.video_writer import Codec

# The relative frequency of each frame rate among random rigs.
FRAME_RATES = {25: 1.5, 30: 4, 50: 0.5, 60: 1, 100: 1.8, 120: 0.3, 200: 1.6, 240: 0.2, 500: 0.08}
WEBCAM_FPS_LIMIT = 70  # a slower camera is taken to be a webcam or a phone

# Drawing noise for every frame is slow, so each frame takes a slice of one long array, at one of this many offsets.
_NOISE_OFFSETS = 1 << 20


@dataclass(frozen=True)
class Rig:
    """Everything that differs from one recording to the next. The defaults are a good laboratory recording.

    The field names are stored with a simulation's videos, so they cannot change.
    """

    # Optics and lighting
    fps: float = 200
    eye_px: float = 100  # the distance between the eyes
    size: tuple[int, int] | None = None  # the frame's width and height; by default, just enough for the head
    blur_px: float = 0.5
    exposure: float = 1.0  # a gain on the pixels' values
    side_light: float = 0.0  # the logarithm of the change in brightness over one eye distance
    contrast: float = 1.0  # an exponent on the pixels' values
    # Sensor and encoder
    noise: float = 2.0  # the standard deviation at mid grey, in grey levels
    denoise: float = 0.0  # the fraction of the previous frame that a webcam keeps
    flicker: float = 0.0  # the amplitude of mains flicker, as a fraction of the brightness
    auto_exposure: float = 0.0  # the typical change in the logarithm of the gain
    repeats: float = 0.0  # the fraction of frames that duplicate the one before
    codec: "Codec | None" = None
    # Motion
    restless: float = 0.5  # a gain on the head's motion
    shake: float = 0.0  # of a handheld camera, in eye distances
    fidget: float = 0.0  # the slow drift of the resting skin, in eye distances
    gaze: float = 0.012  # the spread of the pupils' positions, in eye distances
    # Occluders
    glasses: bool = False
    hair: bool = False
    hand: bool = False

    @classmethod
    def draw(cls, rng: Generator, fps: float | None = None, eye_px: float | None = None) -> "Rig":
        """Draw a random rig, with this frame rate and eye distance if they are given.

        Slow cameras are mostly webcams and phones, which filter and compress their video. Fast ones mostly do not.
        """

        def sometimes(probability: float, low: float, high: float) -> float:
            value = log_uniform(rng, low, high)
            return value if rng.random() < probability else 0.0

        if not fps:
            fps = float(pick(rng, FRAME_RATES))
        webcam = fps < WEBCAM_FPS_LIMIT
        if not eye_px:
            eye_px = log_uniform(rng, 46, 125) if webcam else rng.uniform(60, 135)
        codec_probability = 0.85 if webcam else 0.4
        return cls(
            fps=fps,
            eye_px=eye_px,
            blur_px=log_uniform(rng, 0.35, 1.1),
            exposure=min(rng.uniform(0.35, 1.5), 1.2),
            side_light=sometimes(0.5, 0.05, 0.7),
            contrast=rng.uniform(0.8, 1.4),
            noise=log_uniform(rng, 0.6, 5) if webcam else log_uniform(rng, 1.5, 6.5),
            denoise=sometimes(0.3 if webcam else 0, 0.15, 0.5),
            flicker=sometimes(0.3, 0.005, 0.06),
            auto_exposure=sometimes(0.3 if webcam else 0, 0.005, 0.08),
            repeats=sometimes(0.1 if webcam else 0, 0.01, 0.15),
            codec=_draw_codec(rng, webcam) if rng.random() < codec_probability else None,
            restless=log_uniform(rng, 0.15, 2.8),
            shake=sometimes(0.15, 0.004, 0.05),
            fidget=sometimes(0.6, 0.0004, 0.003),
            gaze=log_uniform(rng, 0.005, 0.04),
            glasses=rng.random() < 0.15,
            hair=rng.random() < 0.1,
            hand=rng.random() < 0.1,
        )

    def record(
        self, rng: Generator, frames: Iterable[Float32Array], times_s: Float64Array
    ) -> Iterator[NDArray[np.uint8]]:
        """Pass ideal frames through this rig's sensor and codec. The ideal frames are overwritten."""
        captured = self._capture(rng, frames, times_s)
        if not self.codec:
            return captured
        from fleeting.camera.files.video_writer import round_trip

        return round_trip(captured, self.codec)

    def _capture(
        self, rng: Generator, frames: Iterable[Float32Array], times_s: Float64Array
    ) -> Iterator[NDArray[np.uint8]]:
        """Add flicker, changes of exposure, noise, denoising and duplicate frames, and convert to 8 bits."""
        exposure_changes = _draw_exposure_changes(rng, times_s)
        flicker_hz = rng.choice([100, 120]) + rng.normal(0, 0.3)
        flicker_phases = 2 * np.pi * flicker_hz * times_s
        # A rolling shutter exposes lower rows later, which turns flicker into bands.
        last_row_phase = rng.uniform(0, 6)
        has_rolling_shutter = rng.random() < 0.4
        if not has_rolling_shutter:
            last_row_phase = 0.0

        output = None
        for index, frame in enumerate(frames):
            if output is None:
                noise = rng.standard_normal(frame.size + _NOISE_OFFSETS, np.float32) * np.float32(self.noise)
                row_phases = np.linspace(0, last_row_phase, len(frame), dtype=np.float32)[:, None]
            if output is None or rng.random() >= self.repeats:
                flicker = 1 + self.flicker * np.sin(row_phases + float(flicker_phases[index] % (2 * np.pi)))
                frame *= flicker * float(np.exp(self.auto_exposure * exposure_changes[index]))
                _add_sensor_noise(rng, frame, noise)
                if output is not None and self.denoise:
                    frame = output + (1 - self.denoise) * (frame - output)
                output = frame
            yield np.asarray(cv2.convertScaleAbs(output), np.uint8)


def _draw_exposure_changes(rng: Generator, times_s: Float64Array) -> Float64Array:
    """Draw what automatic exposure does in each frame, before scaling: it hunts slowly, and takes one larger step."""
    hunting = smooth_noise(rng, times_s, period_s=4, count=1)[:, 0]
    step_start_s = rng.uniform(0, times_s[-1])
    step_length_s = log_uniform(rng, 0.02, 0.5)
    return np.asarray(hunting + 2 * ramp((times_s - step_start_s) / step_length_s))


def _add_sensor_noise(rng: Generator, frame: Float32Array, noise: Float32Array) -> None:
    """Add a random slice of `noise` to a frame, scaled as photon shot noise over a floor of read noise."""
    start = rng.integers(_NOISE_OFFSETS)
    variance = cv2.addWeighted(frame, 1 / 170, frame, 0, 0.25)  # frame / 170 + 0.25, which is 1 at mid grey
    frame += cv2.sqrt(variance) * noise[start : start + frame.size].reshape(frame.shape)


def _draw_codec(rng: Generator, webcam: bool) -> "Codec":
    """Draw a lossy codec and its quality. Most are H.264."""
    from fleeting.camera.files.video_writer import Codec

    keyframe_interval = str(rng.choice([12, 30, 60, 250]))
    if rng.random() < 0.7:
        preset = str(rng.choice(["superfast", "veryfast", "veryfast"]))
        rate_factor = rng.uniform(13, 27 if webcam else 25)
        options = {
            "crf": f"{rate_factor:.0f}",
            "preset": preset,
            "g": keyframe_interval,
            "x264-params": "cpu-independent=1",  # or, on some CPUs, the same frames are encoded differently each time
        }
        return Codec("libx264", "yuv420p", options)
    quantizer = str(rng.integers(2, 7))
    name = str(rng.choice(["mpeg4", "mpeg2video", "mjpeg"]))
    pixel_format = "yuvj420p" if name == "mjpeg" else "yuv420p"
    return Codec(name, pixel_format, {"qmin": quantizer, "qmax": quantizer, "g": keyframe_interval})
