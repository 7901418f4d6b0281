"""Checks a followed face against fresh landmarks, and decides where and how finely it is measured.

The stabilizer registers each frame to an earlier one, so its pose slowly drifts. A periodic landmark check corrects the
drift, notices a face that has gone, and places the regions again if the face's shape or the noise has changed.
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

REFERENCE_FPS = 200  # the rate at which the settings' angles are given
MIN_GRADIENT_NOISE = 1.5e-4  # what 8-bit rounding leaves in a gradient

# Landmarks are placed this often, in a worker thread, and take effect when the next check starts. A check takes 3 ms,
# so at 0.6 s it limited 200 fps video to 31,000 frames per second, however fast the backend was.
CHECK_EVERY_S = 0.8
MAX_DRIFT = 0.25  # eye distances between the pose and the landmarks. Beyond this, the face is lost
MIN_DRIFT = 0.03  # less than this is the landmarks' own jitter, and is not corrected
CORRECTION_S = 1.5  # drift is corrected gradually, over this time
SHAPE_SMOOTHING = 0.2  # how far the smoothed shape moves towards each new set of landmarks
# The regions are placed again once over this fraction of the landmarks have moved by this many eye distances.
MAX_MOVED_FRACTION = 0.1
MAX_LANDMARK_SHIFT = 0.04


@dataclass(frozen=True)
class ImagingConditions:
    """How finely, and how noisily, a face was filmed."""

    fps: float
    eye_px: float  # the distance between the eyes, in the frame
    halvings: int  # how many times the frame is halved before the face is sampled from it
    noise: float  # a pixel's standard deviation, as a fraction of the face's mean level

    def descriptor(self, settings: Settings) -> DescriptorParams:
        """Return the descriptor's parameters, in frames and patch pixels, that `settings` mean on this video."""
        sigma_frames = min(settings.sigma_ms * self.fps / 1000, MAX_SIGMA)
        sigma_px = settings.sigma_eyes * PATCH_EYE_PX
        # What white noise leaves in a gradient after the smoothing in time and in space.
        blur_px = math.hypot(sigma_px * self.eye_px / PATCH_EYE_PX, 0.8 * 2**self.halvings)
        temporal_gain = float(np.linalg.norm(gaussian_taps(sigma_frames)))
        gradient_noise = MEAN_LEVEL * self.noise * temporal_gain * 0.15 / blur_px
        threshold = settings.vote_threshold * max(gradient_noise, MIN_GRADIENT_NOISE)
        sigmas = (sigma_frames, sigma_px, sigma_px)
        return DescriptorParams(sigmas, threshold, settings.no_change_deg, self.fps / REFERENCE_FPS)


@dataclass(frozen=True)
class MeasurementLayout:
    """Where a face is measured, and how finely."""

    shape: Float64Array  # the landmarks that the regions were placed on, in eye distances
    conditions: ImagingConditions
    descriptor: DescriptorParams
    rois: RegionLayout  # the regions of interest and the flow points


@dataclass(frozen=True)
class DriftUpdate:
    """The outcome of a landmark check that found the face."""

    correction: Float32Array  # (2, 4), to add to the pose at each key frame
    appearance: Float32Array  # by which the person is known again
    layout: MeasurementLayout  # the same object as before, unless the regions were placed again


class DriftCorrector:
    """Checks the pose of one segment. Call `check` once every `frames_per_check` frames, from one thread at a time."""

    def __init__(
        self, landmarker: FaceLandmarker, settings: Settings, conditions: ImagingConditions, face: Face, key_frames: int
    ) -> None:
        """`key_frames` is the number of frames from one of the stabilizer's key frames to the next."""
        self._landmarker = landmarker
        self._settings = settings
        self._first_shape = face.shape  # poses are fitted to this
        self._smoothed_shape = face.shape  # and regions are placed on this
        self.frames_per_check = round(CHECK_EVERY_S * conditions.fps)
        self.layout = self._make_layout(conditions)
        self._key_frames_per_check = self.frames_per_check / key_frames
        self._fraction_per_key_frame = key_frames / (CORRECTION_S * conditions.fps)
        self._correction = np.zeros((2, 4))

    def check(self, frame: NDArray[Any], pose: Float64Array) -> DriftUpdate | None:
        """Compare the stabilizer's 2x4 `pose` with the frame's landmarks. Return None if the face is not there."""
        points = self._landmarker.refine(frame, Face(self._first_shape, pose).points)
        if points is None:
            return None
        face = Face.fit_to_shape(points, self._first_shape)
        error = face.pose - pose
        if self._drift_px(error) > MAX_DRIFT * face.eye_px:
            return None
        self._update_correction(error, face.eye_px)
        self._update_layout(frame, face)
        return DriftUpdate(self._correction.astype(np.float32), appearance(frame, face), self.layout)

    def _drift_px(self, error: Float64Array) -> float:
        """Return how far an error in the pose moves the landmarks that lie over bone, as a root mean square."""
        shifts = Face(self._first_shape[RIGID_LANDMARKS], error).points
        return float(np.sqrt((shifts**2).sum(1).mean()))

    def _update_correction(self, error: Float64Array, eye_px: float) -> None:
        # The last correction will go on for one more period before this one applies.
        remaining = error - self._key_frames_per_check * self._correction
        beyond_jitter = max(0.0, 1 - MIN_DRIFT * eye_px / (self._drift_px(remaining) + 1e-9))
        self._correction = beyond_jitter * self._fraction_per_key_frame * remaining

    def _update_layout(self, frame: NDArray[Any], face: Face) -> None:
        self._smoothed_shape = self._smoothed_shape + SHAPE_SMOOTHING * (face.shape - self._smoothed_shape)
        shifts = self._smoothed_shape - self.layout.shape
        shape_changed = (np.hypot(shifts[:, 0], shifts[:, 1]) > MAX_LANDMARK_SHIFT).mean() > MAX_MOVED_FRACTION
        conditions = self.layout.conditions
        _, noise = skin_level_and_noise(frame, face)
        noise_changed = abs(noise - conditions.noise) > 0.005 + 0.4 * conditions.noise
        if shape_changed or noise_changed:
            self.layout = self._make_layout(replace(conditions, noise=noise))

    def _make_layout(self, conditions: ImagingConditions) -> MeasurementLayout:
        rois = RegionLayout.from_shape(self._smoothed_shape, self._settings.regions or DEFAULT_REGIONS)
        return MeasurementLayout(self._smoothed_shape, conditions, conditions.descriptor(self._settings), rois)


def skin_level_and_noise(frame: NDArray[Any], face: Face) -> tuple[float, float]:
    """Return the face's mean grey level, and the standard deviation of pixel noise as a fraction of that level."""
    frame_size = np.array(frame.shape[::-1])
    low = np.clip(face.points.min(0), 0, frame_size - 8).astype(int)
    high = np.clip(face.points.max(0), low + 8, frame_size).astype(int)
    box = frame[low[1] : high[1], low[0] : high[0]]
    # The four pixels of a sparse grid of 2x2 blocks. Their mixed difference is zero on any even slope of brightness.
    stride = max(2, len(box) // 48)
    top_left = box[:-1:stride, :-1:stride]
    top_right = box[:-1:stride, 1::stride]
    bottom_left = box[1::stride, :-1:stride]
    bottom_right = box[1::stride, 1::stride]
    differences = np.abs(top_left.astype(np.float32) - top_right - bottom_left + bottom_right)
    level = max(float(top_left.mean()), 1e-3)
    # Texture is in the tail. For normal noise, the mean of the smallest 80% is 1.12 sigma.
    smallest = np.sort(differences, None)[: differences.size * 4 // 5]
    return level, float(smallest.mean()) / 1.12 / level
