"""A voxel's local binary pattern in one plane (Zhao & Pietikäinen 2007). Shared by the CPU and CUDA paths."""

import math

import numpy as np
from numpy.typing import NDArray

from fleeting.kernels.spec import DeviceArray
from fleeting.kernels.team import Number, i32

PLANES, PATTERNS = 3, 59  # XY, XT and YT; the 58 uniform patterns, and one bin for all others
UNIT = 1 << 15  # of the bilinear weights: the most that keeps 16-bit pixels within 32 bits
# A circle: its radius; how far along each axis the nearest pixel of a diagonal sample is; and that sample's weights.
RADIUS, NEAR, NEAR_WEIGHT, SIDE_WEIGHT, FAR_WEIGHT = range(5)
unsigned = np.uint64  # an index that cannot wrap round, so that loops over it vectorise


def circle(radius: int) -> NDArray[np.int32]:
    near, share = divmod(radius / math.sqrt(2), 1)
    side, far = round(UNIT * share * (1 - share)), round(UNIT * share * share)
    return np.array([radius, near, UNIT - 2 * side - far, side, far], np.int32)


def uniform_bins() -> NDArray[np.uint8]:
    """Each code's bin. Uniform codes, whose bits change at most twice round the circle, go in rising order."""
    codes = np.arange(256)
    uniform = np.bitwise_count(codes ^ (codes >> 1 | (codes & 1) << 7)) <= 2
    return np.where(uniform, uniform.cumsum() - 1, PATTERNS - 1).astype(np.uint8)


def _pixel(pixels: DeviceArray, at: Number) -> Number:
    return i32(pixels[unsigned(at)])


def _diagonal(
    pixels: DeviceArray, at: Number, across: Number, down: Number, near: Number, a: int, b: int, c: int
) -> Number:
    """The bilinear sample, times UNIT."""
    corner = at + near * (across + down)
    sides = i32(_pixel(pixels, corner + across) + _pixel(pixels, corner + down))
    return i32(a * _pixel(pixels, corner) + b * sides + c * _pixel(pixels, corner + across + down))


def code(
    pixels: DeviceArray, at: Number, across: Number, down: Number, radius: Number, near: Number, a: int, b: int, c: int
) -> Number:
    """Bit k is whether the sample k eighths of a turn anticlockwise from `across` is at least the centre.

    `across` and `down` are steps in flat `pixels`. The rest is a `circle`.
    """
    centre = _pixel(pixels, at)
    scaled = i32(centre * UNIT)
    bits = i32(_pixel(pixels, at + radius * across) >= centre)
    bits = i32(bits + 2 * i32(_diagonal(pixels, at, across, -down, near, a, b, c) >= scaled))
    bits = i32(bits + 4 * i32(_pixel(pixels, at - radius * down) >= centre))
    bits = i32(bits + 8 * i32(_diagonal(pixels, at, -across, -down, near, a, b, c) >= scaled))
    bits = i32(bits + 16 * i32(_pixel(pixels, at - radius * across) >= centre))
    bits = i32(bits + 32 * i32(_diagonal(pixels, at, -across, down, near, a, b, c) >= scaled))
    bits = i32(bits + 64 * i32(_pixel(pixels, at + radius * down) >= centre))
    return i32(bits + 128 * i32(_diagonal(pixels, at, across, down, near, a, b, c) >= scaled))
