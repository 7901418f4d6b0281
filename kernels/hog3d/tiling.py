"""Cuts the descriptor's work into tiles that fit a CPU's cache or a CUDA thread block's shared memory.

A tile is a box of the frame. It gives either a histogram of part of one region, or the sums of the cells inside it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleeting.arrays import DeviceArray, Float32Array
from fleeting.kernels.params import CELL, Mask

# The columns of a tile's row. WEIGHTS_AT is where its vote weights start, or else one of the two values below.
TOP, LEFT, HEIGHT, WIDTH, WEIGHTS_AT = range(5)
UNWEIGHTED = -1
CELL_SUMS = -2

Size = tuple[int, int]  # height and width, in pixels


class Tiling(NamedTuple):
    """The tiles of one frame."""

    tiles: NDArray[np.int32]  # (tiles, 5): those of each region in turn, and then those that sum cells
    region_starts: NDArray[np.int32]  # the first tile of each region, and then the first that sums cells
    weights: Float32Array  # of every tile in turn, row by row


class KernelInputs(NamedTuple):
    """The device arrays that the CPU and CUDA kernels need, apart from the pixels."""

    tiles: DeviceArray
    weights: DeviceArray
    taps: tuple[DeviceArray, DeviceArray, DeviceArray]  # along t, y and x
    limits: DeviceArray


def make_tiling(shape: Size, masks: Sequence[Mask] | None, cells: bool, max_tile: Size) -> Tiling:
    """Tile each mask, and also the whole frame if `cells` are wanted. With no masks, the frame is the one region."""
    tiles = []
    region_starts = [0]
    weights = []
    if masks is None:
        tiles += [(*box, UNWEIGHTED) for box in _cut(shape, max_tile)]
        region_starts.append(len(tiles))
    else:
        weights_at = 0
        for mask in masks:
            height, width = mask.weights.shape
            if min(mask.top, mask.left) < 0 or mask.top + height > shape[0] or mask.left + width > shape[1]:
                raise ValueError("a mask reaches outside the frame")
            for y, x, rows, columns in _cut((height, width), max_tile):
                tiles.append((mask.top + y, mask.left + x, rows, columns, weights_at))
                weights.append(mask.weights[y : y + rows, x : x + columns].ravel())
                weights_at += rows * columns
            region_starts.append(len(tiles))
    if cells:
        whole_cells = (max_tile[0] // CELL * CELL, max_tile[1])
        tiles += [(*box, CELL_SUMS) for box in _cut(shape, whole_cells)]
    # There is one spare weight, because a CUDA kernel cannot be given an empty array.
    flat_weights = np.concatenate([*weights, [0]]).astype(np.float32)
    return Tiling(np.array(tiles, np.int32), np.array(region_starts, np.int32), flat_weights)


def _cut(size: Size, max_tile: Size) -> Iterator[tuple[int, int, int, int]]:
    """Yield the top, left, height and width of each tile of a box."""
    height, width = size
    max_height, max_width = max_tile
    for top in range(0, height, max_height):
        for left in range(0, width, max_width):
            yield top, left, min(max_height, height - top), min(max_width, width - left)
