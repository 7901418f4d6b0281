"""The kernels' parameters and the layouts of their arrays, which are the same on every backend."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fleeting.arrays import Float32Array
from fleeting.errors import FleetingError

BINS = 32  # of the descriptor: 8 for the XY plane, 12 for YT and 12 for XT
DIRECTION_BINS = {  # the bins that motion in each direction of the image fills
    "up": [8, 9, 10, 14, 15, 16],
    "down": [11, 12, 13, 17, 18, 19],
    "left": [20, 21, 22, 26, 27, 28],
    "right": [23, 24, 25, 29, 30, 31],
}
CELL = 4  # the side of a cell for optical flow, in pixels of the patch (the stabilized image of the face)
ALIGN_CELL = 8  # the side of a cell for registration, in pixels of the half-size patch
MAX_SIGMA = 4.0  # the widest Gaussian for which a CUDA tile's halo has space
MEAN_LEVEL = 0.5  # each frame is multiplied by a gain that brings the mean of the skin to this

# The sums that a cell holds. X and Y are the gradients, T is the change since the previous frame, LEVEL is the grey
# level, and two letters are a product.
XX, XY, YY, XT, YT, TT, X, Y, T, LEVEL = range(10)
TERMS = 10

# The entries of `DescriptorParams.limits`. An angle is given by its squared cosecant.
MIN_SQUARE = 0  # the least squared length that votes, of central differences that were not halved
XY_SLOPED = 1  # the two angles between the bins of a quadrant of the XY plane
XY_STEEP = 2
NO_CHANGE = 3  # in the planes with time: the angle under which nothing votes
SLOPED = 4  # and the two angles between the bins of a quadrant
STEEP = 5
TIME_SCALE = 6  # the factor of the temporal gradient

# A fit is what stabilizing finds for one frame: the eight numbers of its 2x4 pose, and then these.
GAIN = 8
MISMATCH = 9  # from 0 for a frame that looks like its key frame, to 1 for one that is unrelated
FIT_SIZE = 10

# The rows of a stabilizer's state, each as long as a fit: the key frame's fit, and the change of its pose per frame.
KEY_FIT, VELOCITY = range(2)


class BackendError(FleetingError):
    """The backend cannot run here, or has stopped working."""


@dataclass(frozen=True)
class DescriptorParams:
    """Settings of the 32-bin descriptor (Polikovsky et al. 2013, section 3.5)."""

    sigma: tuple[float, float, float] = (1.0, 1.0, 1.0)  # of the Gaussian along t, y and x, in frames and pixels
    threshold: float = 0.002  # the smallest gradient that votes, where white is 1
    no_change_deg: float = 5.0  # a gradient this close to a spatial axis means that nothing moved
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
        """The number of frames on each side of a frame that its result depends on."""
        return len(gaussian_taps(self.sigma[0])) // 2 + 1

    def taps(self, dtype: np.dtype[Any]) -> tuple[Float32Array, Float32Array, Float32Array]:
        """Return the smoothing filters along t, y and x. The first also scales pixels of an integer `dtype` to 0..1."""
        along_t, along_y, along_x = map(gaussian_taps, self.sigma)
        white = np.iinfo(dtype).max if dtype.kind in "iu" else 1
        return along_t / np.float32(white), along_y, along_x

    def limits(self) -> Float32Array:
        """Return the numbers that decide votes and bins, in the order of MIN_SQUARE to TIME_SCALE."""
        no_change = math.radians(self.no_change_deg)
        bin_width = (math.pi - 2 * no_change) / 6
        angles = math.pi / 8, 3 * math.pi / 8, no_change, no_change + bin_width, no_change + 2 * bin_width
        # The clamps keep each number finite in float32, and each squared cosecant above 1.
        squared_cosecants = [max(1 / max(math.sin(angle) ** 2, 1e-30), 1 + 2e-7) for angle in angles]
        min_square = min(2 * self.threshold, 1e19) ** 2
        return np.array([min_square, *squared_cosecants, self.time_scale], np.float32)


def gaussian_taps(sigma: float) -> Float32Array:
    """Return a Gaussian filter that is cut off at 3 sigma and sums to 1."""
    radius = int(3 * sigma + 0.5)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / max(sigma, 1e-6)) ** 2)
    return np.asarray(taps / taps.sum(), np.float32)


@dataclass(frozen=True)
class Mask:
    """A region of interest: the weight of each pixel's vote, in a box whose top left pixel is (`top`, `left`)."""

    top: int
    left: int
    weights: Float32Array


@dataclass(frozen=True)
class HeadModel:
    """What the stabilizer knows of a face.

    A pose is a 2x4 matrix that takes a point of the face (u, v, depth, 1) to a frame's (x, y). u and v are in eye
    distances.
    """

    depth: Float32Array  # of each patch pixel. The height is a multiple of 2 * ALIGN_CELL, and the width of 32
    weights: Float32Array  # of each pixel of the half-size patch, in the registration
    origin: tuple[float, float]  # the patch's (x, y) where u = v = 0
    eye_px: float  # patch pixels in one eye distance
    halvings: int  # how many times a frame is halved before it is sampled
    key_period: int  # frames from one key frame to the next
    tolerances: tuple[float, ...]  # for each step of the registration: the Cauchy weight's scale, in half-size pixels
