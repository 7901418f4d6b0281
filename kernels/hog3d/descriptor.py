"""Weighted sums in a fixed order, for teams of threads (see `team`). A frame is an item.

The 32-bin descriptor over whole frames.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fleeting.arrays import DeviceArray, Float32Array
from fleeting.errors import FleetingError
from fleeting.kernels.backends.base import Backend
from fleeting.kernels.backends.factory import backend_for
from fleeting.kernels.backends.portable import (
    BLOCK_LANES,
    BLOCK_ROWS,
    block_count,
    block_index,
    i32,
    thread_index,
    thread_lane,
    thread_row,
    zero,
)
from fleeting.kernels.hog3d.binning import tile
from fleeting.kernels.params import BINS, CELL, TERMS, DescriptorParams, Mask


def add_tiles(out: DeviceArray, histograms: DeviceArray, starts: DeviceArray) -> None:
    """Add tile histograms up by region."""
    for t in range(block_index(), i32(out.shape[0]), block_count()):
        for region in range(thread_row(), i32(out.shape[1]), BLOCK_ROWS):
            for k in range(thread_lane(), BINS, BLOCK_LANES):
                total = zero()
                for index in range(starts[region], starts[region + 1]):
                    total += histograms[t, index, k]
                out[t, region, k] = total


def pool_cells(
    out: DeviceArray, cells: DeviceArray, starts: DeviceArray, members: DeviceArray, weights: DeviceArray
) -> None:
    """Sum (frames, terms, cells) into (frames, sites, terms), by a sparse matrix stored row by row.

    A thread takes half of the terms at once, so that their sums need not wait for one another.
    """
    for t in range(block_index(), i32(out.shape[0]), block_count()):
        for item in range(thread_index(), 2 * i32(out.shape[1]), BLOCK_ROWS * BLOCK_LANES):
            site = item >> 1
            at = (item & 1) * (TERMS // 2)
            values = cells[t]
            a = zero()
            b = zero()
            c = zero()
            d = zero()
            e = zero()
            for k in range(starts[site], starts[site + 1]):
                cell = members[k]
                weight = weights[k]
                a = a + weight * values[at, cell]
                b = b + weight * values[at + 1, cell]
                c = c + weight * values[at + 2, cell]
                d = d + weight * values[at + 3, cell]
                e += weight * values[at + 4, cell]
            row = out[t, site]
            row[at] = a
            row[at + 1] = b
            row[at + 2] = c
            row[at + 3] = d
            row[at + 4] = e


_FRAMES_A_THREAD = 12  # each thread smooths two frames more than it reports
_PIXELS_A_THREAD = 300_000  # less than this is done before a thread has paid for itself


class RegionHistograms:
    """Histograms by region, and optionally cell sums, for frames of one size and type."""

    def __init__(
        self,
        backend: Backend,
        shape: tuple[int, int],
        dtype: np.dtype[Any],
        descriptor: DescriptorParams,
        masks: Sequence[Mask] | None = None,
        cells: bool = False,
    ) -> None:
        if cells and (shape[0] % CELL or shape[1] % CELL):
            raise FleetingError(f"cell sums need a height and width that are multiples of {CELL}")
        tiling = tile(shape, masks, cells, backend.tile_size)
        put = backend.xp.asarray
        along_t, along_y, along_x = map(put, descriptor.taps(dtype))
        self._backend = backend
        self.regions = len(tiling.starts) - 1
        self._plan = put(tiling.tiles), put(tiling.weights), (along_t, along_y, along_x), put(descriptor.limits())
        self._starts = put(tiling.starts)
        self._cells = (shape[0] // CELL, shape[1] // CELL) if cells else (1, 1)
        self._least = max(_FRAMES_A_THREAD, _PIXELS_A_THREAD // (shape[0] * shape[1]))

    def __call__(self, cube: DeviceArray, first: int, count: int) -> tuple[DeviceArray, DeviceArray]:
        """(count, regions, 32) and (count, terms, rows, columns), from frame `first`. The cube's ends are repeated."""
        regions = self._backend.xp.empty((count, self.regions, BINS), np.float32)
        (histograms, cells) = self.room(count)
        self.fill(regions, cube, first, histograms, cells)
        return regions, cells

    def room(self, count: int) -> tuple[DeviceArray, DeviceArray]:
        """For the tiles' histograms and the cells of this many frames."""
        empty = self._backend.xp.empty
        return empty((count, len(self._plan[0]), BINS), np.float32), empty((count, TERMS, *self._cells), np.float32)

    def fill(
        self, regions: DeviceArray, cube: DeviceArray, first: int, histograms: DeviceArray, cells: DeviceArray
    ) -> None:
        def describe(_: int, start: int, stop: int) -> None:
            self._backend.describe(cube, first + start, *self._plan, histograms[start:stop], cells[start:stop])
            self._backend.run(add_tiles, stop - start, regions[start:stop], histograms[start:stop], self._starts)

        self._backend.spread(describe, len(regions), self._least)


class CellPooler:
    """Sums cells into sites, by a (sites, rows, columns) array of weights that is mostly zeros."""

    def __init__(self, backend: Backend, weights: Float32Array) -> None:
        flat = weights.reshape(len(weights), -1)
        sites, members = np.nonzero(flat)
        starts = np.searchsorted(sites, np.arange(len(flat) + 1))
        self._backend = backend
        self.sites = len(flat)
        self._matrix = [
            backend.xp.asarray(a) for a in (starts.astype(np.int32), members.astype(np.uint32), flat[flat != 0])
        ]

    def __call__(self, cells: DeviceArray) -> DeviceArray:
        self.fill(out := self._backend.xp.empty((len(cells), self.sites, TERMS), np.float32), cells)
        return out

    def fill(self, out: DeviceArray, cells: DeviceArray) -> None:
        self._backend.run(pool_cells, len(out), out, cells.reshape(len(cells), TERMS, -1), *self._matrix, warps=4)


_NATIVE = (np.uint8, np.uint16, np.float32)


def hog3d(
    cube: DeviceArray, sigma: tuple[float, float, float] = (1, 1, 1), threshold: float = 0.002, no_change_deg: float = 5
) -> DeviceArray:
    """The 3D gradient histograms of Polikovsky et al. 2013: (T, H, W) pixels to (T, 32) float32.

    Bins 0-7 are the XY plane, 8-19 YT and 20-31 XT. Integer pixels are scaled to 0..1 by their type's largest value;
    floats are used as they are. `sigma` is (t, y, x). A CuPy array runs on the GPU and gives a CuPy array.
    """
    backend = backend_for(cube)
    with backend.translate_errors():
        return describe_frames(backend, cube, DescriptorParams(sigma, threshold, no_change_deg))


def describe_frames(backend: Backend, cube: DeviceArray, descriptor: DescriptorParams) -> DeviceArray:
    xp = backend.xp
    cube = xp.asarray(cube)
    if cube.ndim != 3 or 0 in cube.shape[1:] or cube.dtype.kind not in "iuf":
        raise FleetingError(f"cube must be grey frames of shape (T, H, W), not {cube.dtype} of shape {cube.shape}")
    if len(cube) == 0:
        return xp.zeros((0, BINS), np.float32)
    describe = RegionHistograms(backend, cube.shape[1:], cube.dtype, descriptor)
    if cube.dtype.kind == "f" and not (xp.isfinite(cube.min()) and xp.isfinite(cube.max())):
        raise FleetingError("cube holds NaN or infinite pixels")
    cube = xp.ascontiguousarray(cube, cube.dtype if cube.dtype in _NATIVE else np.float32)
    return describe(cube, 0, len(cube))[0][:, 0]
