"""Holds a followed face to its landmarks: whether it is still there, how to steer it, and where its regions lie.

Sets the descriptor from the settings and from how finely, and how noisily, a face was filmed.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.face.geometry import RIGID_LANDMARKS, Face
from fleeting.analysis.face.landmarks import FaceLandmarker
from fleeting.analysis.face.masks import PATCH_EYE_PX, RegionLayout
from fleeting.analysis.face.regions import DEFAULT_REGIONS
from fleeting.analysis.settings import Settings
from fleeting.analysis.tracking.identity import appearance
from fleeting.arrays import Float32Array, Float64Array
from fleeting.kernels.params import MAX_SIGMA, MEAN_LEVEL, DescriptorParams, gaussian_taps

REFERENCE_FPS = 200
MIN_NOISE = 1.5e-4  # what 8-bit rounding leaves in a gradient


@dataclass(frozen=True)
class ImagingConditions:
    fps: float
    eye_px: float
    halvings: int
    noise: float  # of a pixel, as a share of the face's mean level

    def descriptor(self, settings: Settings) -> DescriptorParams:
        sigma_t = min(settings.sigma_ms * self.fps / 1000, MAX_SIGMA)
        sigma = settings.sigma_eyes * PATCH_EYE_PX
        # What white noise leaves in a gradient after both smoothings.
        blur_px = math.hypot(sigma * self.eye_px / PATCH_EYE_PX, 0.8 * 2**self.halvings)
        in_gradient = MEAN_LEVEL * self.noise * float(np.linalg.norm(gaussian_taps(sigma_t))) * 0.15 / blur_px
        threshold = settings.vote_threshold * max(in_gradient, MIN_NOISE)
        return DescriptorParams((sigma_t, sigma, sigma), threshold, settings.no_change_deg, self.fps / REFERENCE_FPS)


# Landmarks are placed this often, in a worker, and take effect when the next ones are asked for. A check takes 3 ms,
# so at 0.6 s it holds 200 fps video to 31,000 frames a second, however fast the backend.
CHECK_EVERY_S = 0.8
LOST_DRIFT = 0.25  # eye distances between the pose and the landmarks
FREE_DRIFT = 0.03  # less than this is the landmarks' own jitter, and is not corrected
GLIDE_S = 1.5  # drift is corrected over this time
RESHAPED = 0.04  # eye distances that the settled shape may move before the regions are placed again
SETTLING = 0.2  # how far the settled shape moves towards each new set of landmarks


@dataclass(frozen=True)
class MeasurementLayout:
    """Where a face is measured, and how finely."""

    shape: Float64Array
    conditions: ImagingConditions
    descriptor: DescriptorParams
    layout: RegionLayout


@dataclass(frozen=True)
class DriftUpdate:
    glide: Float32Array  # to add to the pose at each key frame
    look: Float32Array
    plan: MeasurementLayout  # the same object as before, unless the regions must be placed again


def skin_level_and_noise(frame: NDArray[Any], face: Face) -> tuple[float, float]:
    """The face's mean level, and the standard deviation of pixel noise as a share of it."""
    limit = np.array(frame.shape[::-1])
    low = np.clip(face.points.min(0), 0, limit - 8).astype(int)
    high = np.clip(face.points.max(0), low + 8, limit).astype(int)
    box = frame[low[1] : high[1], low[0] : high[0]]
    step = max(2, len(box) // 48)
    a, b, c, d = (box[y : len(box) - 1 + y : step, x : box.shape[1] - 1 + x : step] for y in (0, 1) for x in (0, 1))
    curvature = np.abs(a.astype(np.float32) - b - c + d)
    level = max(float(a.mean()), 1e-3)
    # Texture is in the tail. For normal noise, the mean of the smallest 80% is 1.12 sigma.
    return level, float(np.sort(curvature, None)[: curvature.size * 4 // 5].mean()) / 1.12 / level


def _drift(shape: Float64Array, error: Float64Array) -> float:
    """How far, in pixels, an error in the pose moves the bony landmarks."""
    return float(np.sqrt((Face(shape[RIGID_LANDMARKS], error).points ** 2).sum(1).mean()))


class DriftCorrector:
    """Called on every `every`th frame, by one thread at a time."""

    def __init__(
        self, landmarker: FaceLandmarker, settings: Settings, conditions: ImagingConditions, face: Face, key_frames: int
    ) -> None:
        self._landmarker = landmarker
        self._settings = settings
        self._shape = face.shape
        self._settled = face.shape
        self.every, self.plan = round(CHECK_EVERY_S * conditions.fps), self._plan(conditions)
        self._keys_a_period = self.every / key_frames
        self._share = key_frames / (GLIDE_S * conditions.fps)
        self._glide = np.zeros((2, 4))

    def _plan(self, conditions: ImagingConditions) -> MeasurementLayout:
        layout = RegionLayout.of(self._settled, self._settings.regions or DEFAULT_REGIONS)
        return MeasurementLayout(self._settled, conditions, conditions.descriptor(self._settings), layout)

    def __call__(self, frame: NDArray[Any], pose: Float64Array) -> DriftUpdate | None:
        """None if the face is not where `pose` has it."""
        points = self._landmarker.refine(frame, Face(self._shape, pose).points)
        if points is None:
            return None
        face = Face.fitted(points, self._shape)
        error = face.pose - pose
        eye_px = face.eye_px
        if _drift(self._shape, error) > LOST_DRIFT * eye_px:
            return None
        error -= self._keys_a_period * self._glide  # what the last answer will have mended before this one applies
        self._glide = max(0.0, 1 - FREE_DRIFT * eye_px / (_drift(self._shape, error) + 1e-9)) * self._share * error
        self._settled = self._settled + SETTLING * (face.shape - self._settled)
        moves = np.hypot(*(self._settled - self.plan.shape).T[:2])
        conditions = self.plan.conditions
        noise = skin_level_and_noise(frame, face)[1]
        if (moves > RESHAPED).mean() > 0.1 or abs(noise - conditions.noise) > 0.005 + 0.4 * conditions.noise:
            self.plan = self._plan(replace(conditions, noise=noise))
        return DriftUpdate(self._glide.astype(np.float32), appearance(frame, face), self.plan)
