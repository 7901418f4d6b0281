"""The descriptor's kernel for CUDA, which smooths, differentiates and counts in one pass.

A thread block moves one tile through a slab of consecutive frames, with a ring of three smoothed frames in shared
memory. Each pixel is read once, because the filter along t comes last and keeps its partial sums in registers.

Each thread counts into a histogram of its own, and those are added in a fixed order. So there are no atomic operations,
and a run repeats exactly. A kernel is compiled for each length of filter, so that its loops unroll.
"""

import math

import numpy as np

from fleeting.arrays import DeviceArray
from fleeting.kernels.backends.cuda import CudaBackend
from fleeting.kernels.backends.cuda_compiler import WARP, block_x, block_y, jit, local_array, shared_memory
from fleeting.kernels.backends.portable import (
    HALF,
    ONE,
    Number,
    clamp,
    f32,
    i32,
    sync,
    thread_index,
    thread_lane,
    thread_row,
    zero,
)
from fleeting.kernels.hog3d.binning import (
    XT_PLANE,
    XY_PLANE,
    YT_PLANE,
    bin_index,
    is_steeper,
    spatial_vote,
    temporal_vote,
)
from fleeting.kernels.hog3d.tiling import CELL_SUMS, HEIGHT, LEFT, TOP, WEIGHTS_AT, WIDTH, KernelInputs
from fleeting.kernels.params import (
    BINS,
    CELL,
    LEVEL,
    MIN_SQUARE,
    NO_CHANGE,
    SLOPED,
    STEEP,
    TIME_SCALE,
    TT,
    XT,
    XX,
    XY,
    XY_SLOPED,
    XY_STEEP,
    YT,
    YY,
    T,
    X,
    Y,
)

TARGET_BLOCKS = 512  # about as many of this kernel's thread blocks as a large GPU runs at once
MAX_SLAB_FRAMES = 128  # a block also filters a few frames on each side of its slab, which it does not report
WARPS = 4
THREADS = WARPS * WARP
MAX_TILE = (WARP - 2, WARP)  # with its border of one pixel, a tile has a row for each lane

# A thread filters a run of neighbouring pixels, which share most of their reads.
RUN_X = 9
RUN_Y = 11
RUNS_PER_COLUMN = 3

# Strides in shared memory are odd, so that neither axis has bank conflicts.
RING_STRIDE = WARPS * RUN_X + 1
RING_FRAME = WARP * RING_STRIDE  # floats in one smoothed frame
BIN_STRIDE = THREADS + 1  # a bin has a count for each thread

# `_compile_time_constants` replaces these at each launch.
RADIUS_T = 0
RADIUS_Y = 0
RADIUS_X = 0
PLANE_COLUMNS = 0  # the plane holds a tile and its halo, filtered along y
PLANE_STRIDE = 0
WEIGHTED = False


def describe(
    backend: CudaBackend, inputs: KernelInputs, cube: DeviceArray, first: int, outputs: tuple[DeviceArray, DeviceArray]
) -> None:
    """Fill `outputs`, which are the tiles' histograms and the cell sums, from frame `first` of `cube` on."""
    frames = len(outputs[0])
    tile_count = len(inputs.tiles)
    slab_frames = min(math.ceil(frames * tile_count / TARGET_BLOCKS), MAX_SLAB_FRAMES)
    slab_frames = max(slab_frames, math.ceil(frames / backend.max_grid_y))
    grid = (tile_count, math.ceil(frames / slab_frames))
    _, height, width = cube.shape
    backend.launch(
        describe_tiles,
        grid,
        WARPS,
        cube.reshape(len(cube), -1),
        np.int32(height),
        np.int32(width),
        np.int32(first),
        np.int32(slab_frames),
        inputs.tiles,
        inputs.weights,
        *inputs.taps,
        inputs.limits,
        *outputs,
        **_compile_time_constants(inputs),
    )


def _compile_time_constants(inputs: KernelInputs) -> dict[str, int]:
    along_t, along_y, along_x = inputs.taps
    radius_x = len(along_x) // 2
    return {
        "RADIUS_T": len(along_t) // 2,
        "RADIUS_Y": len(along_y) // 2,
        "RADIUS_X": radius_x,
        "PLANE_COLUMNS": WARPS * RUN_X - 2 + 2 * radius_x,
        "PLANE_STRIDE": RING_STRIDE + 2 * radius_x,
        "WEIGHTED": len(inputs.weights) > 1,  # there is always one spare
        "RESIDENT_WARPS": 16,
    }


def describe_tiles(
    cube: DeviceArray,
    height: int,
    width: int,
    first: int,
    slab_frames: int,
    tiles: DeviceArray,
    weights: DeviceArray,
    along_t: DeviceArray,
    along_y: DeviceArray,
    along_x: DeviceArray,
    limits: DeviceArray,
    histograms: DeviceArray,
    cells: DeviceArray,
) -> None:
    """Fill `histograms` and `cells` from frame `first` on (Polikovsky et al. 2013, eq. 2 and 4).

    `cube` is (frames, pixels), and the grid is (tiles, slabs). `before`, `now` and `after` are where three consecutive
    smoothed frames start in `ring`.
    """
    plane = shared_memory(f32, RUNS_PER_COLUMN * RUN_Y * PLANE_STRIDE)
    ring = shared_memory(f32, 3 * RING_FRAME)
    counts = shared_memory(f32, BINS * BIN_STRIDE)
    warp_totals = shared_memory(f32, THREADS)
    partial_sums = local_array((2 * RADIUS_T + 1) * RUN_X)
    for k in range(thread_index(), BINS * BIN_STRIDE, THREADS):
        counts[k] = zero()
    for k in range(thread_index(), RUNS_PER_COLUMN * RUN_Y * PLANE_STRIDE, THREADS):
        plane[k] = zero()  # the last two outputs of a row read past its halo, and are never used
    sync()
    tile = tiles[block_x()]
    last = i32(cube.shape[0]) - 1
    start = first + block_y() * slab_frames
    stop = min(start + slab_frames, first + i32(histograms.shape[0]))
    for t in range(start - 1 - 2 * RADIUS_T, stop + 1):  # each turn completes smoothed frame t, and describes t - 1
        newest = t % 3 * RING_FRAME
        _filter_y(plane, cube[clamp(t + RADIUS_T, 0, last)], height, width, tile, along_y)
        _filter_x_and_t(ring, newest, partial_sums, plane, along_x, along_t)
        _repeat_edges(ring, newest, height, width, tile)
        if t > start:
            now = (t + 2) % 3 * RING_FRAME
            before = (t + 1) % 3 * RING_FRAME if t > 1 else now
            after = newest if t <= last else now
            if tile[WEIGHTS_AT] == CELL_SUMS:
                _sum_cells(cells[t - 1 - first], ring, before, now, tile)
            else:
                _count_votes(counts, ring, before, now, after, tile, weights, limits)
                _sum_counts(histograms[t - 1 - first, block_x()], counts, warp_totals)


def _filter_y(
    plane: DeviceArray, frame: DeviceArray, height: int, width: int, tile: DeviceArray, taps: DeviceArray
) -> None:
    """Filter a tile and its halo along y, from a flat `frame` into `plane`."""
    pixels = local_array(RUN_Y + 2 * RADIUS_Y)
    for run in range(thread_index(), RUNS_PER_COLUMN * PLANE_COLUMNS, THREADS):
        y = run // PLANE_COLUMNS * RUN_Y
        x = run % PLANE_COLUMNS
        top = tile[TOP] - 1 - RADIUS_Y + y
        column = clamp(tile[LEFT] - 1 - RADIUS_X + x, 0, width - 1)
        for k in jit.range(RUN_Y + 2 * RADIUS_Y, unroll=True):
            pixels[k] = f32(frame[clamp(top + k, 0, height - 1) * width + column])
        for i in jit.range(RUN_Y, unroll=True):
            total = zero()
            for k in jit.range(2 * RADIUS_Y + 1, unroll=True):
                total += taps[k] * pixels[i + k]
            plane[(y + i) * PLANE_STRIDE + x] = total
    sync()


def _filter_x_and_t(
    ring: DeviceArray,
    newest: int,
    partial_sums: DeviceArray,
    plane: DeviceArray,
    along_x: DeviceArray,
    along_t: DeviceArray,
) -> None:
    """Filter `plane` along x, and add it to the partial sums of every frame that the filter along t reaches.

    That completes the oldest of those frames, which is stored at `newest` in the ring.
    """
    y = thread_lane()
    x = thread_row() * RUN_X
    for i in jit.range(RUN_X, unroll=True):
        value = zero()
        for k in jit.range(2 * RADIUS_X + 1, unroll=True):
            value += along_x[k] * plane[y * PLANE_STRIDE + x + i + k]
        for k in jit.range(2 * RADIUS_T + 1, unroll=True):
            carried = partial_sums[(k + 1) * RUN_X + i] if k < 2 * RADIUS_T else zero()
            partial_sums[k * RUN_X + i] = carried + along_t[k] * value
    for i in jit.range(RUN_X, unroll=True):
        ring[newest + y * RING_STRIDE + x + i] = partial_sums[i]
    sync()


def _repeat_edges(ring: DeviceArray, at: int, height: int, width: int, tile: DeviceArray) -> None:
    """Where a tile's border is outside the frame, repeat the edge of the smoothed frame. Each warp takes one side."""
    rows = tile[HEIGHT]
    columns = tile[WIDTH]
    side = thread_row()
    k = thread_lane() + 1
    if side == 0 and tile[TOP] == 0 and k <= columns:
        ring[at + k] = ring[at + RING_STRIDE + k]
    if side == 1 and tile[TOP] + rows == height and k <= columns:
        ring[at + (rows + 1) * RING_STRIDE + k] = ring[at + rows * RING_STRIDE + k]
    if side == 2 and tile[LEFT] == 0 and k <= rows:
        ring[at + k * RING_STRIDE] = ring[at + k * RING_STRIDE + 1]
    if side == 3 and tile[LEFT] + columns == width and k <= rows:
        ring[at + k * RING_STRIDE + columns + 1] = ring[at + k * RING_STRIDE + columns]
    sync()


def _count_votes(
    counts: DeviceArray,
    ring: DeviceArray,
    before: int,
    now: int,
    after: int,
    tile: DeviceArray,
    weights: DeviceArray,
    limits: DeviceArray,
) -> None:
    """Add each pixel's three votes to the counts of the thread that has that pixel."""
    rows = tile[HEIGHT]
    columns = tile[WIDTH]
    weights_at = tile[WEIGHTS_AT]
    x = thread_lane()
    min_square = limits[MIN_SQUARE]
    no_change = limits[NO_CHANGE]
    sloped = limits[SLOPED]
    steep = limits[STEEP]
    xy_sloped = limits[XY_SLOPED]
    xy_steep = limits[XY_STEEP]
    time_scale = limits[TIME_SCALE]
    for k in jit.range(WARP // WARPS, unroll=True):
        y = thread_row() * (WARP // WARPS) + k
        if x < columns and y < rows:
            at = (y + 1) * RING_STRIDE + x + 1
            weight = zero() + ONE  # a variable, where ONE alone would be a constant
            gx = ring[now + at + 1] - ring[now + at - 1]
            gy = ring[now + at + RING_STRIDE] - ring[now + at - RING_STRIDE]
            gt = (ring[after + at] - ring[before + at]) * time_scale
            if WEIGHTED:
                weight = weights[weights_at + y * columns + x]
            xy_vote = weight * spatial_vote(gx, gy, min_square)
            _add_vote(counts, XY_PLANE, gx, gy, (gx < 0) != (gy < 0), xy_vote, xy_sloped, xy_steep)
            yt_vote = weight * temporal_vote(gy, gt, min_square, no_change)
            _add_vote(counts, YT_PLANE, gy, gt, gy * gt <= 0, yt_vote, sloped, steep)
            xt_vote = weight * temporal_vote(gx, gt, min_square, no_change)
            _add_vote(counts, XT_PLANE, gx, gt, gx * gt <= 0, xt_vote, sloped, steep)
    sync()


def _add_vote(
    counts: DeviceArray,
    plane: int,
    a: Number,
    b: Number,
    second_quadrant: Number,
    vote: Number,
    sloped: Number,
    steep: Number,
) -> None:
    steepness = 2 if is_steeper(a, b, steep) else i32(is_steeper(a, b, sloped))
    counts[bin_index(plane, b < 0, second_quadrant, steepness) * BIN_STRIDE + thread_index()] += vote


def _sum_counts(histogram: DeviceArray, counts: DeviceArray, warp_totals: DeviceArray) -> None:
    """Add the threads' counts into `histogram`, and clear them.

    Lane k of each warp adds that warp's counts of bin k. The first warp then adds the warps' totals.
    """
    start = thread_lane() * BIN_STRIDE + thread_row() * WARP
    total = zero()
    for k in jit.range(WARP, unroll=True):
        total += counts[start + k]
        counts[start + k] = zero()
    warp_totals[thread_index()] = total
    sync()
    if thread_row() == 0:
        for k in range(1, WARPS):
            total += warp_totals[k * WARP + thread_lane()]
        histogram[thread_lane()] = HALF * total  # central differences are twice the gradient


def _midway(ring: DeviceArray, before: int, now: int, at: int) -> Number:
    """Return a pixel halfway between two frames."""
    return (ring[before + at] + ring[now + at]) * HALF


def _sum_cells(out: DeviceArray, ring: DeviceArray, before: int, now: int, tile: DeviceArray) -> None:
    """Store the TERMS sums of each of a tile's cells. A thread takes one cell."""
    row = thread_index() // (WARP // CELL)
    column = thread_index() % (WARP // CELL)
    if row * CELL < tile[HEIGHT] and column * CELL < tile[WIDTH]:
        xx = zero()
        xy = zero()
        yy = zero()
        xt = zero()
        yt = zero()
        tt = zero()
        sum_x = zero()
        sum_y = zero()
        sum_t = zero()
        level = zero()
        for y in jit.range(CELL, unroll=False):
            for x in range(CELL):
                at = (row * CELL + y + 1) * RING_STRIDE + column * CELL + x + 1
                gx = (_midway(ring, before, now, at + 1) - _midway(ring, before, now, at - 1)) * HALF
                gy = (
                    _midway(ring, before, now, at + RING_STRIDE) - _midway(ring, before, now, at - RING_STRIDE)
                ) * HALF
                gt = ring[now + at] - ring[before + at]
                xx = xx + gx * gx
                xy = xy + gx * gy
                yy = yy + gy * gy
                xt = xt + gx * gt
                yt = yt + gy * gt
                tt = tt + gt * gt
                sum_x = sum_x + gx
                sum_y = sum_y + gy
                sum_t = sum_t + gt
                level = level + _midway(ring, before, now, at)
        i = tile[TOP] // CELL + row
        j = tile[LEFT] // CELL + column
        out[XX, i, j] = xx
        out[XY, i, j] = xy
        out[YY, i, j] = yy
        out[XT, i, j] = xt
        out[YT, i, j] = yt
        out[TT, i, j] = tt
        out[X, i, j] = sum_x
        out[Y, i, j] = sum_y
        out[T, i, j] = sum_t
        out[LEVEL, i, j] = level
