"""The fused descriptor on the CPU. A tile walks through time with its three newest smoothed frames in cache.

Every inner loop runs over a flat buffer with no scatter, so that it vectorises.
"""

from fleeting.kernels.binning import bin_of, is_lower, is_second, steepness, vote
from fleeting.kernels.cpu_jit import kernel
from fleeting.kernels.spec import CELL, SCALE, TERMS, Array
from fleeting.kernels.team import HALF, ONE, clamp, f32, reorders
from fleeting.kernels.tiles import CELL_SUMS, UNWEIGHTED

TILE = (48, 640)
VECTOR = 16  # floats in a cache line. Rows and planes start on one, since a load that straddles two costs double
BATCH = 1920  # pixels binned at a time; at least a tile's width
GROUP = 7  # taps applied in one pass
PLANES = 6  # scratch planes, each a tile and its halo: two for filtering, a ring of three, and one spare
# The factors of each cell sum, in the order of `spec`, as planes of (gx, gy, gt, level, 1).
FACTORS = ((0, 0), (0, 1), (1, 1), (0, 2), (1, 2), (2, 2), (0, 4), (1, 4), (2, 4), (3, 4))


def row_stride(columns: int, along_x: Array) -> int:
    return (columns + len(along_x) + VECTOR) // VECTOR * VECTOR


def _tap(taps: Array, k: int) -> Array:
    return taps[k] if k < len(taps) else f32(0)


def _filter(out: Array, source: Array, at: Array, taps: Array) -> None:
    """out[i] = sum over k of taps[k] * source[at[k] + i]. `at` is padded to a whole number of groups."""
    for k in range(0, len(taps), GROUP):
        a, b, c, d = source[at[k] :], source[at[k + 1] :], source[at[k + 2] :], source[at[k + 3] :]
        e, f, g = source[at[k + 4] :], source[at[k + 5] :], source[at[k + 6] :]
        wa, wb, wc, wd = _tap(taps, k), _tap(taps, k + 1), _tap(taps, k + 2), _tap(taps, k + 3)
        we, wf, wg = _tap(taps, k + 4), _tap(taps, k + 5), _tap(taps, k + 6)
        for i in range(len(out)):
            total = wa * f32(a[i]) + wb * f32(b[i]) + wc * f32(c[i]) + wd * f32(d[i])
            total = total + we * f32(e[i]) + wf * f32(f[i]) + wg * f32(g[i])
            out[i] = out[i] + total if k else total


def _filter_along(out: Array, source: Array, step: int, taps: Array, at: Array) -> None:
    for k in range(len(taps) + GROUP):
        at[k] = min(k, len(taps) - 1) * step
    _filter(out, source, at, taps)


def _copy(out: Array, source: Array) -> None:
    for i in range(len(out)):
        out[i] = source[i]


def _smooth(
    out: Array, pixels: Array, shape: Array, t: int, box: Array, taps: Array, scratch: Array, at: Array
) -> None:
    """Polikovsky et al. 2013, eq. 2, on the tile and a border of one pixel. Rows of `out` are `stride` apart."""
    frames, height, width = shape
    top, left, rows, columns, stride = box
    along_t, along_y, along_x = taps
    reach_y, reach_x = len(along_y) // 2 + 1, len(along_x) // 2 + 1
    start, stop = max(left - reach_x, 0), min(left + columns + reach_x, width)
    inset = start - (left - reach_x)
    for k in range(len(along_t) + GROUP):
        at[k] = clamp(t + min(k, len(along_t) - 1) - len(along_t) // 2, 0, frames - 1) * height * width
    for y in range(rows + 2 * reach_y):
        row = scratch[0, y * stride : (y + 1) * stride]
        source = pixels[clamp(top - reach_y + y, 0, height - 1) * width + start :]
        _filter(row[inset : inset + stop - start], source, at, along_t)
        for x in range(inset):
            row[x] = row[inset]
        for x in range(inset + stop - start, columns + 2 * reach_x):
            row[x] = row[inset + stop - start - 1]
    size = (rows + 2) * stride
    _filter_along(scratch[1, :size], scratch[0], stride, along_y, at)
    _filter_along(out[: size - len(along_x) + 1], scratch[1], 1, along_x, at)
    # The gradient repeats the edge of the smoothed frame, not that of the raw one.
    for y in range(rows + 2):
        if left == 0:
            out[y * stride] = out[y * stride + 1]
        if left + columns == width:
            out[y * stride + columns + 1] = out[y * stride + columns]
    if top == 0:
        _copy(out[: columns + 2], out[stride:])
    if top + rows == height:
        _copy(out[(rows + 1) * stride : (rows + 1) * stride + columns + 2], out[rows * stride :])


def _difference(out: Array, a: Array, b: Array, scale: Array) -> None:
    for i in range(len(out)):
        out[i] = (a[i] - b[i]) * scale


def _tally(sums: Array, size: Array, shares: Array) -> Array:
    return (
        sums[0] + size * shares[0],
        sums[1] + size * shares[1],
        sums[2] + size * shares[2],
        sums[3] + size * shares[3],
    )


def _count(histogram: Array, plane: int, a: Array, b: Array, weights: Array, limits: Array) -> None:
    """Twelve masked sums that stay in registers: with wide vectors this beats a scatter several times over."""
    flat = middling = steep = (f32(0), f32(0), f32(0), f32(0))
    for i in range(len(a)):
        size, slope = vote(a[i], b[i], limits) * weights[i], steepness(a[i], b[i], limits)
        lower, second = f32(is_lower(b[i])), f32(is_second(a[i], b[i]))
        last = lower * second
        shares = ONE - lower - (second - last), second - last, lower - last, last  # 1 for its quadrant, else 0
        flat = _tally(flat, size if slope == 0 else f32(0), shares)
        middling = _tally(middling, size if slope == 1 else f32(0), shares)
        steep = _tally(steep, size if slope == 2 else f32(0), shares)
    for corner in range(4):
        histogram[bin_of(plane, corner, 0)] += flat[corner]
        histogram[bin_of(plane, corner, 1)] += middling[corner]
        histogram[bin_of(plane, corner, 2)] += steep[corner]


reorders(_tally, _count)


def _histogram(out: Array, ring: Array, box: Array, weights: Array, limits: Array, batch: Array) -> None:
    before, now, after = ring
    _, _, rows, columns, stride = box
    gx, gy, gt = batch[0], batch[1], batch[2]
    for first in range(0, rows, BATCH // columns):
        size = 0
        for y in range(first, min(first + BATCH // columns, rows)):
            at = (y + 1) * stride + 1
            _difference(gx[size : size + columns], now[at + 1 :], now[at - 1 :], HALF)
            _difference(gy[size : size + columns], now[at + stride :], now[at - stride :], HALF)
            _difference(gt[size : size + columns], after[at:], before[at:], HALF * limits[1, SCALE])
            size += columns
        weight = weights[first * columns :] if len(weights) else batch[4]
        _count(out, 0, gx[:size], gy, weight, limits[0])
        _count(out, 1, gy[:size], gt, weight, limits[1])
        _count(out, 2, gx[:size], gt, weight, limits[2])


def _mean(out: Array, a: Array, b: Array) -> None:
    for i in range(len(out)):
        out[i] = (a[i] + b[i]) * HALF


def _sum_products(out: Array, a: Array, b: Array, step: int, columns: Array) -> None:
    """Sum a * b over a row of 4x4 cells, whose pixel rows are `step` apart."""
    a1, a2, a3, b1, b2, b3 = a[step:], a[2 * step :], a[3 * step :], b[step:], b[2 * step :], b[3 * step :]
    for i in range(CELL * len(out)):
        columns[i] = a[i] * b[i] + a1[i] * b1[i] + a2[i] * b2[i] + a3[i] * b3[i]
    for i in range(len(out)):
        out[i] = columns[4 * i] + columns[4 * i + 1] + columns[4 * i + 2] + columns[4 * i + 3]


def _cells(out: Array, before: Array, now: Array, box: Array, middle: Array, batch: Array) -> None:
    """Gradients are taken halfway between the two frames, where their difference is centred."""
    top, left, rows, columns, stride = box
    _mean(middle[: (rows + 2) * stride], before, now)
    for row in range(rows // CELL):
        for y in range(CELL):
            at, lo, hi = (row * CELL + y + 1) * stride + 1, y * columns, (y + 1) * columns
            _difference(batch[0, lo:hi], middle[at + 1 :], middle[at - 1 :], HALF)
            _difference(batch[1, lo:hi], middle[at + stride :], middle[at - stride :], HALF)
            _difference(batch[2, lo:hi], now[at:], before[at:], ONE)
            _copy(batch[3, lo:hi], middle[at:])
        for term in range(TERMS):
            sums = out[term, top // CELL + row, left // CELL : (left + columns) // CELL]
            _sum_products(sums, batch[FACTORS[term][0]], batch[FACTORS[term][1]], columns, batch[5])


@kernel
def describe_tiles(
    pixels: Array, shape: tuple[int, int, int], first: int, tiles: Array, weights: Array, taps: Array, limits: Array,
    histograms: Array, cells: Array, scratch: Array, batch: Array, at: Array,
) -> None:  # fmt: skip
    """Fill `histograms` (frames, tiles, 32), which starts at zero, and `cells`, from frame `first` of flat `pixels`."""
    for i in range(batch.shape[1]):
        batch[4, i] = 1
    for index in range(len(tiles)):
        top, left, rows, columns, weights_at = tiles[index]
        box = (int(top), int(left), int(rows), int(columns), row_stride(columns, taps[2]))
        for step in range(-2, len(histograms)):
            ring = scratch[2 + (step + 3) % 3], scratch[2 + (step + 4) % 3], scratch[2 + (step + 5) % 3]
            _smooth(ring[2], pixels, shape, clamp(first + step + 1, 0, shape[0] - 1), box, taps, scratch, at)
            if step < 0:
                continue
            if weights_at == CELL_SUMS:
                _cells(cells[step], ring[0], ring[1], box, scratch[5], batch)
            else:
                own = weights[:0] if weights_at == UNWEIGHTED else weights[weights_at:]
                _histogram(histograms[step, index], ring, box, own, limits, batch)
