"""The descriptor's kernel for the CPU, which smooths, differentiates and counts in one pass.

Each tile moves through time with its three newest smoothed frames in cache. Every inner loop works on whole SIMD
vectors, with no scatter.

A plane is a flat scratch array that holds one frame of a tile, with the halo of pixels that the filters need around it.
Its rows are `stride` apart and start on a cache line. The tile's first column is MARGIN into a row. A `box` is a tile's
(top, left, rows, columns, stride).
"""

import numpy as np

from fleeting.arrays import DeviceArray
from fleeting.kernels.backends.base import Backend
from fleeting.kernels.backends.cpu import CACHE_LINE, aligned_zeros, read_only
from fleeting.kernels.backends.portable import HALF, Number, clamp, f32, load, store, zero_vector
from fleeting.kernels.backends.simd import (
    WIDTH,
    load_partial,
    load_sum,
    shift_both_ways,
    store_partial,
    sum_groups_of_four,
)
from fleeting.kernels.hog3d import tiling
from fleeting.kernels.hog3d.cpu_histogram import DELAY_LINE_SIZE, fill_histogram
from fleeting.kernels.hog3d.tiling import CELL_SUMS, UNWEIGHTED, KernelInputs
from fleeting.kernels.params import CELL, TERMS

MAX_TILE = (48, 640)
MARGIN = CACHE_LINE  # floats at the start of a row, which leave space for the left halo
PAIRS_PER_PASS = 3  # of a symmetric filter's taps
FILTER_PLANES = 2  # scratch for a frame that is partly smoothed
RING_PLANES = 3  # the smoothed frames before, at and after the one that is described

Box = tuple[int, int, int, int, int]


def describe(
    backend: Backend, inputs: KernelInputs, cube: DeviceArray, first: int, outputs: tuple[DeviceArray, DeviceArray]
) -> None:
    """Fill `outputs`, which are the tiles' histograms and the cell sums, from frame `first` of `cube` on."""
    rows, columns = inputs.tiles.max(0)[[tiling.HEIGHT, tiling.WIDTH]].tolist()
    _, along_y, along_x = inputs.taps
    # The spare floats at the end are for whole vectors that are read past the last row.
    plane_size = (rows + len(along_y) + 1) * _row_stride(columns, along_x) + 4 * CACHE_LINE
    planes = aligned_zeros(FILTER_PLANES + RING_PLANES, plane_size)
    delay_line = aligned_zeros(DELAY_LINE_SIZE)
    offsets = np.empty(max(map(len, inputs.taps)) + 2 * PAIRS_PER_PASS, np.int64)
    pixels = read_only(cube.reshape(-1))
    backend.run(describe_tiles, 1, pixels, cube.shape, first, *inputs, *outputs, planes, delay_line, offsets)


def describe_tiles(
    pixels: DeviceArray,
    shape: tuple[int, int, int],
    first: int,
    tiles: DeviceArray,
    weights: DeviceArray,
    taps: DeviceArray,
    limits: DeviceArray,
    histograms: DeviceArray,
    cells: DeviceArray,
    planes: DeviceArray,
    delay_line: DeviceArray,
    offsets: DeviceArray,
) -> None:
    """Fill `histograms` (frames, tiles, 32) and `cells` (frames, TERMS, rows, columns), from frame `first` on.

    `pixels` is a flat cube of this `shape`. The last three arguments are scratch.
    """
    for index in range(len(tiles)):
        top, left, rows, columns, weights_at = tiles[index]
        stride = _row_stride(columns, taps[2])
        box = (int(top), int(left), int(rows), int(columns), stride)
        tile_weights = weights[:0] if weights_at == UNWEIGHTED else weights[weights_at:]
        for frame in range(-2, len(histograms)):  # the first two turns only fill the ring
            before = planes[FILTER_PLANES + (frame + 3) % RING_PLANES]
            now = planes[FILTER_PLANES + (frame + 4) % RING_PLANES]
            after = planes[FILTER_PLANES + (frame + 5) % RING_PLANES]
            _smooth(after, pixels, shape, clamp(first + frame + 1, 0, shape[0] - 1), box, taps, planes, offsets)
            if frame >= 0 and weights_at == CELL_SUMS:
                _sum_cells(cells[frame], before, now, box)
            elif frame >= 0:
                ring = (before, now, after)
                fill_histogram(histograms[frame, index], ring, MARGIN + stride, box, tile_weights, limits, delay_line)


def _row_stride(columns: int, along_x: DeviceArray) -> int:
    """Return the floats from one row of a plane to the next. A row's right halo may run on into the next's margin."""
    return (columns + len(along_x) + CACHE_LINE) // CACHE_LINE * CACHE_LINE


def _smooth(
    out: DeviceArray,
    pixels: DeviceArray,
    shape: DeviceArray,
    t: int,
    box: Box,
    taps: DeviceArray,
    planes: DeviceArray,
    offsets: DeviceArray,
) -> None:
    """Smooth frame `t` of a tile, with a border of one pixel, into `out` (Polikovsky et al. 2013, eq. 2)."""
    frames, height, width = shape
    top, left, rows, columns, stride = box
    along_t, along_y, along_x = taps
    halo_y = len(along_y) // 2 + 1
    halo_x = len(along_x) // 2 + 1
    start = max(left - halo_x, 0)
    stop = min(left + columns + halo_x, width)
    smoothed_t = planes[0]
    smoothed_ty = planes[1]

    # Filter along t. Where the halo lies outside the frame, it repeats the frame's edge.
    _set_offsets(offsets, along_t, height * width, t, frames - 1)
    for y in range(rows + 2 * halo_y):
        row = MARGIN + y * stride - left  # where the frame's column 0 would be
        source_row = (t * height + clamp(top - halo_y + y, 0, height - 1)) * width
        _filter(smoothed_t, row + start, stop - start, pixels, source_row + start, offsets, along_t)
        if left < halo_x:
            left_edge = zero_vector() + smoothed_t[row]
            store_partial(smoothed_t, row + left - halo_x, left_edge, halo_x - left)
        if stop < left + columns + halo_x:
            right_edge = zero_vector() + smoothed_t[row + stop - 1]
            store_partial(smoothed_t, row + stop, right_edge, left + columns + halo_x - stop)

    # Filter along y and x, with all rows as one long run.
    size = (rows + 2) * stride + MARGIN
    _set_offsets(offsets, along_y, stride, halo_y, 2 * halo_y)
    if max(halo_y, halo_x) <= PAIRS_PER_PASS + 1:
        _filter_y_and_x(out, size, smoothed_t, (halo_y - 1) * stride, offsets, along_y, along_x)
    else:
        _filter(smoothed_ty, MARGIN, size + MARGIN, smoothed_t, (halo_y - 1) * stride, offsets, along_y)
        _set_offsets(offsets, along_x, 1, halo_x, 2 * halo_x)
        _filter(out, 0, size, smoothed_ty, MARGIN, offsets, along_x)
    _repeat_edges(out, box, height, width)


def _repeat_edges(plane: DeviceArray, box: Box, height: int, width: int) -> None:
    """Where a tile's border is outside the frame, repeat the edge of the smoothed frame, as the gradient needs."""
    top, left, rows, columns, stride = box
    for row in range(MARGIN, (rows + 2) * stride + MARGIN, stride):
        if left == 0:
            plane[row - 1] = plane[row]
        if left + columns == width:
            plane[row + columns] = plane[row + columns - 1]
    if top == 0:
        _copy_within(plane, MARGIN, MARGIN + stride, columns)
    if top + rows == height:
        _copy_within(plane, MARGIN + (rows + 1) * stride, MARGIN + rows * stride, columns)


def _copy_within(plane: DeviceArray, to: int, start: int, size: int) -> None:
    for i in range(0, size, WIDTH):
        store_partial(plane, to + i, load(plane, start + i), size - i)


def _set_offsets(offsets: DeviceArray, taps: DeviceArray, stride: int, centre: int, last: int) -> None:
    """Set where a filter's taps read, relative to its centre: 0, then +1, -1, +2, -2 and so on, times `stride`.

    The filter is centred on item `centre` of those from 0 to `last`. Taps past either end read that end.
    """
    for k in range(len(offsets)):
        distance = min((k + 1) // 2, len(taps) // 2)
        item = centre + (distance if k & 1 else -distance)
        offsets[k] = (clamp(item, 0, last) - centre) * stride


def _tap(taps: DeviceArray, k: int) -> Number:
    """Return the tap that is `k` from the centre, which is 0 past the filter's end."""
    return taps[len(taps) // 2 + k] if k <= len(taps) // 2 else f32(0)


def _apply_taps(source: DeviceArray, i: int, lanes: int, offsets: DeviceArray, weights: DeviceArray) -> Number:
    """Return the weighted sum of a centre and three pairs of taps, for `lanes` values from `i` on."""
    total = weights[0] * load_partial(source, offsets[0] + i, lanes)
    total += weights[1] * load_sum(source, offsets[1] + i, offsets[2] + i, lanes)
    total += weights[2] * load_sum(source, offsets[3] + i, offsets[4] + i, lanes)
    return total + weights[3] * load_sum(source, offsets[5] + i, offsets[6] + i, lanes)


def _filter(
    out: DeviceArray, to: int, size: int, source: DeviceArray, start: int, offsets: DeviceArray, taps: DeviceArray
) -> None:
    """Apply a symmetric filter to `size` values from `start` on, and store them from `to` on.

    The first pass applies the centre and the nearest pairs of taps. Each further pass adds the next pairs.
    """
    for pairs_done in range(0, max(len(taps) // 2, 1), PAIRS_PER_PASS):
        rest = offsets[2 * pairs_done :]
        pass_offsets = offsets[0], rest[1], rest[2], rest[3], rest[4], rest[5], rest[6]  # a tuple stays in registers
        centre = f32(0) if pairs_done else _tap(taps, 0)
        weights = centre, _tap(taps, pairs_done + 1), _tap(taps, pairs_done + 2), _tap(taps, pairs_done + 3)
        body = size // WIDTH * WIDTH
        if pairs_done:
            for i in range(0, body, WIDTH):
                store(out, to + i, load(out, to + i) + _apply_taps(source, start + i, WIDTH, pass_offsets, weights))
        else:
            for i in range(0, body, WIDTH):
                store(out, to + i, _apply_taps(source, start + i, WIDTH, pass_offsets, weights))
        if body < size:
            lanes = size - body
            tail = _apply_taps(source, start + body, lanes, pass_offsets, weights)
            earlier_passes = load_partial(out, to + body, lanes if pairs_done else 0)
            store_partial(out, to + body, tail + earlier_passes, lanes)


def _filter_y_and_x(
    out: DeviceArray,
    size: int,
    source: DeviceArray,
    start: int,
    offsets: DeviceArray,
    along_y: DeviceArray,
    along_x: DeviceArray,
) -> None:
    """Apply filters of up to seven taps along y and x in one pass.

    Neighbours along x come from shifting vectors in registers, which is twice as fast as loading across cache lines.
    """
    y_offsets = offsets[0], offsets[1], offsets[2], offsets[3], offsets[4], offsets[5], offsets[6]
    y_weights = _tap(along_y, 0), _tap(along_y, 1), _tap(along_y, 2), _tap(along_y, 3)
    tap0 = _tap(along_x, 0)
    tap1 = _tap(along_x, 1)
    tap2 = _tap(along_x, 2)
    tap3 = _tap(along_x, 3)
    left = zero_vector()
    middle = _apply_taps(source, start, WIDTH, y_offsets, y_weights)
    right = _apply_taps(source, start + WIDTH, WIDTH, y_offsets, y_weights)
    for i in range(0, size, WIDTH):
        next_right = _apply_taps(source, start + i + 2 * WIDTH, WIDTH, y_offsets, y_weights)
        back1, on1, back2, on2, back3, on3 = shift_both_ways(left, middle, right)
        store(out, i, tap0 * middle + tap1 * (back1 + on1) + tap2 * (back2 + on2) + tap3 * (back3 + on3))
        left = middle
        middle = right
        right = next_right


def _add_frames(before: DeviceArray, now: DeviceArray, at: int) -> Number:
    return load(before, at) + load(now, at)


def _sum_cells(out: DeviceArray, before: DeviceArray, now: DeviceArray, box: Box) -> None:
    """Store the TERMS sums of each of a tile's cells.

    Gradients are taken halfway between the two frames, because that is where their difference is centred.
    """
    top, left, rows, columns, stride = box
    for row in range(rows // CELL):
        for x in range(0, columns, WIDTH):
            xx = zero_vector()
            xy = zero_vector()
            yy = zero_vector()
            xt = zero_vector()
            yt = zero_vector()
            tt = zero_vector()
            sum_x = zero_vector()
            sum_y = zero_vector()
            sum_t = zero_vector()
            level = zero_vector()
            for y in range(CELL):
                at = MARGIN + (row * CELL + y + 1) * stride + x
                gx = (_add_frames(before, now, at + 1) - _add_frames(before, now, at - 1)) * (HALF * HALF)
                gy = (_add_frames(before, now, at + stride) - _add_frames(before, now, at - stride)) * (HALF * HALF)
                gt = load(now, at) - load(before, at)
                xx = xx + gx * gx
                xy = xy + gx * gy
                yy = yy + gy * gy
                xt = xt + gx * gt
                yt = yt + gy * gt
                tt = tt + gt * gt
                sum_x = sum_x + gx
                sum_y = sum_y + gy
                sum_t = sum_t + gt
                level = level + _add_frames(before, now, at) * HALF
            sums = (xx, xy, yy, xt, yt, tt, sum_x, sum_y, sum_t, level)
            cell_count = min(WIDTH, columns - x) // CELL
            for term in range(TERMS):
                store_partial(
                    out[term, top // CELL + row], (left + x) // CELL, sum_groups_of_four(sums[term]), cell_count
                )
