"""Sets the descriptor from the settings and from how finely, and how noisily, a face was filmed."""

import math
from dataclasses import dataclass

import numpy as np

from fleeting.analysis.face.layout import PATCH_EYE_PX
from fleeting.analysis.settings import Settings
from fleeting.kernels.spec import MAX_SIGMA, MEAN_LEVEL, DescriptorParams, gaussian_taps

REFERENCE_FPS = 200
MIN_NOISE = 1.5e-4  # what 8-bit rounding leaves in a gradient


@dataclass(frozen=True)
class ImagingConditions:
    fps: float
    eye_px: float
    halvings: int
    noise: float  # of a pixel, as a share of the face's mean level

    def descriptor(self, settings: Settings) -> DescriptorParams:
        sigma_t, sigma = min(settings.sigma_ms * self.fps / 1000, MAX_SIGMA), settings.sigma_eyes * PATCH_EYE_PX
        # What white noise leaves in a gradient after both smoothings.
        blur_px = math.hypot(sigma * self.eye_px / PATCH_EYE_PX, 0.8 * 2**self.halvings)
        in_gradient = MEAN_LEVEL * self.noise * float(np.linalg.norm(gaussian_taps(sigma_t))) * 0.15 / blur_px
        threshold = settings.vote_threshold * max(in_gradient, MIN_NOISE)
        return DescriptorParams((sigma_t, sigma, sigma), threshold, settings.no_change_deg, self.fps / REFERENCE_FPS)
