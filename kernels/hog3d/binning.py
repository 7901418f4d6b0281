"""Cuts the descriptor's work into tiles that fit a CPU's cache or a CUDA block's shared memory.

Which bin a gradient falls in, and its vote (Polikovsky et al. 2013, eq. 4). Shared by the CPU and CUDA paths.

Angles are never computed. In each plane, a vector (a, b) has a quadrant, from its signs, and a steepness of 0 to 2,
from how much of its squared length lies along b. The bounds are those of `Descriptor.limits`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fleeting.arrays import Float32Array
from fleeting.errors import FleetingError
from fleeting.kernels.backends.portable import Number, f32, i32, sqrt, where
from fleeting.kernels.params import CELL, Mask


def square(a: Number, b: Number) -> Number:
    return a * a + b * b


def is_steeper(a: Number, b: Number, bound: Number) -> Number:
    """Than the angle whose squared cosecant is `bound`."""
    return square(a, b) < bound * (b * b)


def magnitude(a: Number, b: Number, least_square: Number) -> Number:
    return where(square(a, b) >= least_square, sqrt(square(a, b)), f32(0))


def vote(a: Number, b: Number, least_square: Number, no_change: Number) -> Number:
    """In a plane with time, where a vector near the a axis means that nothing changed."""
    return where(is_steeper(a, b, no_change), magnitude(a, b, least_square), f32(0))


def bin_of(plane: Number, lower: Number, second: Number, steep: Number) -> Number:
    """Of the 32, for the `second` quadrant or the first, by rising angle, of the `lower` half or the upper.

    Plane 0 is XY, whose bins are centred on the axes and so are shared by two quadrants.
    """
    if plane == 0:
        return (4 * i32(lower) + (4 - steep if second else steep)) & 7
    return 12 * plane - 4 + 6 * i32(lower) + (5 - steep if second else steep)


# A tile's row: where it is, and where its vote weights start (or one of the two values below).
TOP, LEFT, HEIGHT, WIDTH, WEIGHTS_AT = range(5)
UNWEIGHTED = -1
CELL_SUMS = -2


@dataclass(frozen=True)
class Tiling:
    tiles: NDArray[np.int32]  # each region's tiles in turn, then those that sum cells
    starts: NDArray[np.int32]  # each region's first tile, then the first cell tile
    weights: Float32Array


def tile(shape: tuple[int, int], masks: Sequence[Mask] | None, cells: bool, size: tuple[int, int]) -> Tiling:
    """Tiles of at most `size`. With no masks, the whole frame is the one region."""

    def cut(height: int, width: int, tall: int = size[0]) -> list[tuple[int, int, int, int]]:
        corners = ((y, x) for y in range(0, height, tall) for x in range(0, width, size[1]))
        return [(y, x, min(tall, height - y), min(size[1], width - x)) for y, x in corners]

    tiles = [(*box, UNWEIGHTED) for box in cut(*shape)] if masks is None else []
    starts = [0, len(tiles)] if masks is None else [0]
    weights = [np.zeros(0, np.float32)]
    used = 0
    for mask in masks or ():
        height, width = mask.weights.shape
        if min(mask.top, mask.left) < 0 or mask.top + height > shape[0] or mask.left + width > shape[1]:
            raise FleetingError("a mask reaches outside the frame")
        for y, x, rows, columns in cut(height, width):
            tiles.append((mask.top + y, mask.left + x, rows, columns, used))
            weights.append(mask.weights[y : y + rows, x : x + columns].ravel())
            used += rows * columns
        starts.append(len(tiles))
    if cells:
        tiles += [(*box, CELL_SUMS) for box in cut(*shape, size[0] // CELL * CELL)]
    # One spare weight, since CUDA cannot be handed an empty array.
    flat = np.concatenate([*weights, [0]]).astype(np.float32)
    return Tiling(np.array(tiles, np.int32), np.array(starts, np.int32), flat)
