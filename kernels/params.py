"""What the kernels are asked to do, in terms that every backend shares."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fleeting.arrays import Float32Array
from fleeting.errors import FleetingError

BINS = 32
DIRECTION_BINS = {  # those that motion each way in the picture fills
    "up": [8, 9, 10, 14, 15, 16],
    "down": [11, 12, 13, 17, 18, 19],
    "left": [20, 21, 22, 26, 27, 28],
    "right": [23, 24, 25, 29, 30, 31],
}
CELL = 4  # the side of a displacement cell, in patch pixels
ALIGN_CELL = 8  # the side of an alignment cell, in pixels of the half-size patch
MAX_SIGMA = 4.0  # what a CUDA tile's halo can hold
MEAN_LEVEL = 0.5  # the gain brings the skin's mean to this

# The sums that a cell holds: products of the gradients (x, y), the change since the last frame (t) and the level.
XX, XY, YY, XT, YT, TT, X, Y, T, LEVEL = range(10)
TERMS = 10

# What bounds votes and bins: the least squared length of central differences that were not halved; the squared
# cosecants of the angles between bins, in the XY plane and in those with time; and the temporal gradient's factor.
MIN_SQUARE, XY_SLOPED, XY_STEEP, NO_CHANGE, SLOPED, STEEP, TIME_SCALE = range(7)

# A steadied frame's row: its 2x4 pose, then these.
GAIN = 8
MISMATCH = 9
FIT_SIZE = 10
# The rows of a steadier's state, each as long as a fit: the key frame's fit, and its pose's change a frame.
KEY_FIT, VELOCITY = range(2)


class BackendError(FleetingError):
    """The backend that was asked for cannot run here."""


@dataclass(frozen=True)
class DescriptorParams:
    """Settings of the 32-bin descriptor (Polikovsky et al. 2013, section 3.5)."""

    sigma: tuple[float, float, float] = (1.0, 1.0, 1.0)  # t, y, x
    threshold: float = 0.002
    no_change_deg: float = 5.0
    time_scale: float = 1.0  # multiplies the temporal gradient before binning

    def __post_init__(self) -> None:
        if len(self.sigma) != 3 or not all(0 <= sigma <= MAX_SIGMA for sigma in self.sigma):
            raise FleetingError(f"sigma must be three numbers (t, y, x) from 0 to {MAX_SIGMA:g}, not {self.sigma}")
        if not 0 <= self.threshold < math.inf:
            raise FleetingError(f"threshold must be 0 or more, not {self.threshold}")
        if not 0 <= self.no_change_deg < 90:
            raise FleetingError(f"no_change_deg must be from 0 to under 90, not {self.no_change_deg}")

    @property
    def delay(self) -> int:
        """How many frames on each side of a frame reach its result."""
        return len(gaussian_taps(self.sigma[0])) // 2 + 1

    def taps(self, dtype: np.dtype[Any]) -> tuple[Float32Array, Float32Array, Float32Array]:
        """The filters along t, y and x. The first also scales integer pixels to 0..1."""
        along_t, along_y, along_x = map(gaussian_taps, self.sigma)
        return along_t / np.float32(np.iinfo(dtype).max if dtype.kind in "iu" else 1), along_y, along_x

    def limits(self) -> Float32Array:
        """In the order named above."""
        start = math.radians(self.no_change_deg)
        width = (math.pi - 2 * start) / 6
        angles = math.pi / 8, 3 * math.pi / 8, start, start + width, start + 2 * width
        bounds = [max(1 / max(math.sin(angle) ** 2, 1e-30), 1 + 2e-7) for angle in angles]
        return np.array([min(2 * self.threshold, 1e19) ** 2, *bounds, self.time_scale], np.float32)


def gaussian_taps(sigma: float) -> Float32Array:
    radius = int(3 * sigma + 0.5)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / max(sigma, 1e-6)) ** 2)
    return np.asarray(taps / taps.sum(), np.float32)


@dataclass(frozen=True)
class Mask:
    """A region's vote weights, and the pixel at their top left."""

    top: int
    left: int
    weights: Float32Array


@dataclass(frozen=True)
class HeadModel:
    """What the steadier knows of a face.

    A pose is a 2x4 matrix that takes (u, v, depth, 1) to a frame's (x, y). u and v are in eye distances.
    """

    depth: Float32Array  # of each patch pixel; its height is a multiple of 2 * ALIGN_CELL, and its width of 32
    weights: Float32Array  # of each pixel of the half-size patch, in the alignment
    origin: tuple[float, float]  # the patch's (x, y) where u = v = 0
    eye_px: float  # patch pixels in one eye distance
    halvings: int  # how often a frame is halved before it is sampled
    key_frames: int  # a new key frame after this many
    tolerances: tuple[float, ...]  # an alignment step each: the misfit, in half-size px, that halves a cell's say
