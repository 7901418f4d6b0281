"""Computes the 32-bin descriptor on either backend: for whole frames in `hog3d`, and by region for the pipeline.

The same pass over the pixels can also give the sums of each cell, which `CellPooler` pools for the optical flow. Every
sum is taken in a fixed order, so results do not depend on the number of threads.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fleeting.arrays import DeviceArray, Float32Array
from fleeting.errors import FleetingError
from fleeting.kernels.arguments import to_float, to_pixels, to_three_floats
from fleeting.kernels.backends.base import Backend
from fleeting.kernels.backends.cuda import CudaBackend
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
from fleeting.kernels.hog3d import cpu, cuda
from fleeting.kernels.hog3d.tiling import KernelInputs, make_tiling
from fleeting.kernels.params import BINS, CELL, TERMS, DescriptorParams, Mask

MIN_FRAMES_PER_THREAD = 12  # each thread smooths two frames more than it reports
MIN_PIXELS_PER_THREAD = 300_000  # fewer take less time than starting a thread does
KERNEL_DTYPES = (np.uint8, np.uint16, np.float32)  # pixels of any other type are converted to float32


def hog3d(
    cube: DeviceArray, sigma: ArrayLike = (1, 1, 1), threshold: float = 0.002, no_change_deg: float = 5
) -> DeviceArray:
    """Compute each frame's histogram of 3D gradient orientations (Polikovsky et al. 2013).

    Parameters
    ----------
    cube : array of shape (T, H, W)
        Grey frames. Integers are scaled to 0..1 by their type's largest value, and floats are used as they are. A CuPy
        array is processed on the GPU.
    sigma : three numbers, default (1, 1, 1)
        The width of the Gaussian smoothing along t, y and x, in frames and pixels. Each is from 0 to 4.
    threshold : float, default 0.002
        The smallest gradient that votes, in scaled grey levels per pixel or per frame.
    no_change_deg : float, default 5
        In the YT and XT planes, a gradient within this many degrees of the spatial axis means that nothing moved, and
        does not vote. From 0 to under 90.

    Returns
    -------
    float32 array of shape (T, 32)
        The sum of the gradient magnitudes in each bin. Bins 0-7 are the XY plane, 8-19 YT and 20-31 XT. It is a CuPy
        array if `cube` is one.

    Raises
    ------
    FleetingError
        If an argument has the wrong type, shape or range, if a pixel is not finite, or if the GPU fails. Also if the
        integer type is so wide that scaling would leave no gradient: any of 64 bits, or one of 32 bits that holds only
        16-bit values. Convert those to uint8 or uint16.
    """
    descriptor = DescriptorParams(
        sigma=to_three_floats(sigma, "sigma"),
        threshold=to_float(threshold, "threshold"),
        no_change_deg=to_float(no_change_deg, "no_change_deg"),
    )
    backend = backend_for(cube)
    with backend.translate_errors():
        return describe_frames(backend, cube, descriptor)


def describe_frames(backend: Backend, cube: DeviceArray, descriptor: DescriptorParams) -> DeviceArray:
    """Check `cube`, and return the (frames, 32) histograms of its whole frames."""
    xp = backend.xp
    cube = to_pixels(xp, cube, "cube")
    if len(cube) == 0:
        return xp.zeros((0, BINS), np.float32)
    _check_pixel_values(cube)
    describe = RegionHistograms(backend, cube.shape[1:], cube.dtype, descriptor)
    cube = xp.ascontiguousarray(cube, cube.dtype if cube.dtype in KERNEL_DTYPES else np.float32)
    histograms, _ = describe(cube, 0, len(cube))
    return histograms[:, 0]


def _check_pixel_values(cube: DeviceArray) -> None:
    """Refuse pixels that are not finite, and integers that their type's largest value would scale to nothing."""
    if cube.dtype.kind == "f":
        if not (np.isfinite(float(cube.min())) and np.isfinite(float(cube.max()))):
            raise FleetingError("cube holds NaN or infinite pixels")
        return
    bits = 8 * cube.dtype.itemsize
    if bits == 64 or (bits == 32 and max(-int(cube.min()), int(cube.max())) < 2**16):
        raise FleetingError(
            f"cube is {cube.dtype}, and scaling by that type's largest value would leave no gradient. "
            "Convert it to uint8 or uint16, or to floats from 0 to 1."
        )


class RegionHistograms:
    """Computes a histogram for each region, and cell sums if `cells` is set, for frames of one shape and type.

    With no `masks`, the whole frame is the one region.
    """

    def __init__(
        self,
        backend: Backend,
        shape: tuple[int, int],
        dtype: np.dtype[Any],
        descriptor: DescriptorParams,
        masks: Sequence[Mask] | None = None,
        cells: bool = False,
    ) -> None:
        height, width = shape
        if cells and (height % CELL or width % CELL):
            raise ValueError(f"cell sums need a height and width that are multiples of {CELL}")
        if isinstance(backend, CudaBackend):
            max_tile = cuda.MAX_TILE
            self._describe_tiles = partial(cuda.describe, backend)
        else:
            max_tile = cpu.MAX_TILE
            self._describe_tiles = partial(cpu.describe, backend)
        tiling = make_tiling(shape, masks, cells, max_tile)
        upload = backend.xp.asarray
        along_t, along_y, along_x = map(upload, descriptor.taps(dtype))
        self._backend = backend
        self._inputs = KernelInputs(
            tiles=upload(tiling.tiles),
            weights=upload(tiling.weights),
            taps=(along_t, along_y, along_x),
            limits=upload(descriptor.limits()),
        )
        self._region_starts = upload(tiling.region_starts)
        self._cell_grid = (height // CELL, width // CELL) if cells else (1, 1)
        self._min_frames_per_thread = max(MIN_FRAMES_PER_THREAD, MIN_PIXELS_PER_THREAD // (height * width))
        self.region_count = len(tiling.region_starts) - 1

    def __call__(self, cube: DeviceArray, first: int, count: int) -> tuple[DeviceArray, DeviceArray]:
        """Describe `count` frames of `cube`, from frame `first` on. The cube's end frames are repeated as needed.

        Return the histograms, (count, regions, 32), and the cell sums, (count, TERMS, rows, columns).
        """
        histograms = self._backend.xp.empty((count, self.region_count, BINS), np.float32)
        tile_histograms, cells = self.allocate_scratch(count)
        self.fill(histograms, cube, first, tile_histograms, cells)
        return histograms, cells

    def allocate_scratch(self, count: int) -> tuple[DeviceArray, DeviceArray]:
        """Allocate the tile histograms and the cell sums that `fill` needs for `count` frames."""
        xp = self._backend.xp
        tile_histograms = xp.empty((count, len(self._inputs.tiles), BINS), np.float32)
        cells = xp.empty((count, TERMS, *self._cell_grid), np.float32)
        return tile_histograms, cells

    def fill(
        self, regions: DeviceArray, cube: DeviceArray, first: int, histograms: DeviceArray, cells: DeviceArray
    ) -> None:
        """Fill the histograms of `regions`, and `cells`, from frame `first` on. `histograms` is scratch for tiles."""

        def describe_part(_: int, start: int, stop: int) -> None:
            tile_histograms = histograms[start:stop]
            self._describe_tiles(self._inputs, cube, first + start, (tile_histograms, cells[start:stop]))
            self._backend.run(_add_tiles, stop - start, regions[start:stop], tile_histograms, self._region_starts)

        self._backend.spread(describe_part, len(regions), self._min_frames_per_thread)


def _add_tiles(out: DeviceArray, tile_histograms: DeviceArray, region_starts: DeviceArray) -> None:
    """Add up the histograms of each region's tiles. A frame is one item."""
    for t in range(block_index(), i32(out.shape[0]), block_count()):
        for region in range(thread_row(), i32(out.shape[1]), BLOCK_ROWS):
            for k in range(thread_lane(), BINS, BLOCK_LANES):
                total = zero()
                for tile in range(region_starts[region], region_starts[region + 1]):
                    total += tile_histograms[t, tile, k]
                out[t, region, k] = total


class CellPooler:
    """Pools cell sums around each flow point, by (flow points, rows, columns) weights that are mostly zero."""

    def __init__(self, backend: Backend, weights: Float32Array) -> None:
        matrix = weights.reshape(len(weights), -1)
        points, cell_indices = np.nonzero(matrix)
        row_starts = np.searchsorted(points, np.arange(len(matrix) + 1))
        upload = backend.xp.asarray
        self._backend = backend
        self._sparse_matrix = (
            upload(row_starts.astype(np.int32)),
            upload(cell_indices.astype(np.uint32)),
            upload(matrix[matrix != 0]),
        )
        self.point_count = len(matrix)  # the number of flow points

    def __call__(self, cells: DeviceArray) -> DeviceArray:
        """Pool (frames, TERMS, rows, columns) into a new array of (frames, flow points, TERMS)."""
        out = self._backend.xp.empty((len(cells), self.point_count, TERMS), np.float32)
        self.fill(out, cells)
        return out

    def fill(self, out: DeviceArray, cells: DeviceArray) -> None:
        """Pool `cells` into `out`."""
        flat_cells = cells.reshape(len(cells), TERMS, -1)
        self._backend.run(_pool_cells, len(out), out, flat_cells, *self._sparse_matrix, warps=4)


def _pool_cells(
    out: DeviceArray, cells: DeviceArray, row_starts: DeviceArray, cell_indices: DeviceArray, weights: DeviceArray
) -> None:
    """Pool (frames, TERMS, cells) into (frames, flow points, TERMS), by a sparse matrix in CSR form.

    A frame is one item. A thread takes five of a point's ten terms, so that their sums need not wait for one another.
    """
    for t in range(block_index(), i32(out.shape[0]), block_count()):
        for job in range(thread_index(), 2 * i32(out.shape[1]), BLOCK_ROWS * BLOCK_LANES):
            point = job >> 1
            term = (job & 1) * (TERMS // 2)
            values = cells[t]
            sum0 = zero()
            sum1 = zero()
            sum2 = zero()
            sum3 = zero()
            sum4 = zero()
            for k in range(row_starts[point], row_starts[point + 1]):
                cell = cell_indices[k]
                weight = weights[k]
                sum0 += weight * values[term, cell]
                sum1 += weight * values[term + 1, cell]
                sum2 += weight * values[term + 2, cell]
                sum3 += weight * values[term + 3, cell]
                sum4 += weight * values[term + 4, cell]
            row = out[t, point]
            row[term] = sum0
            row[term + 1] = sum1
            row[term + 2] = sum2
            row[term + 3] = sum3
            row[term + 4] = sum4
