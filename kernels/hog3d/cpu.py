"""The fused descriptor on the CPU. A tile walks through time with its three newest smoothed frames in cache.

Every inner loop works on whole vectors (see `lanes`), with no scatter. Planes are flat, and rows start on a cache line.
"""

from fleeting.arrays import DeviceArray
from fleeting.kernels.backends.cpu_compiler import kernel
from fleeting.kernels.backends.portable import HALF, Number, clamp, f32, load, store, zeros
from fleeting.kernels.backends.simd import WIDTH, around, fours, load_some, load_sum, store_some
from fleeting.kernels.hog3d.binning import CELL_SUMS, UNWEIGHTED
from fleeting.kernels.hog3d.cpu_histogram import count
from fleeting.kernels.params import CELL, TERMS

TILE = (48, 640)
LINE = 16  # floats in a cache line. A tile's first column is this far into a row, which leaves room for its halo
PAIRS = 3  # of taps, applied in one pass
PLANES = 5  # of scratch, each a tile and its halo: two for filtering, and a ring of three


def row_stride(columns: int, along_x: DeviceArray) -> int:
    """A row's right halo may run on into the next row's unused start."""
    return (columns + len(along_x) + LINE) // LINE * LINE


def _tap(taps: DeviceArray, k: int) -> Number:
    """The one that is k from the middle."""
    return taps[len(taps) // 2 + k] if k <= len(taps) // 2 else f32(0)


def _weighed(source: DeviceArray, i: int, many: int, at: DeviceArray, weights: DeviceArray) -> Number:
    out = weights[0] * load_some(source, at[0] + i, many)
    out += weights[1] * load_sum(source, at[1] + i, at[2] + i, many)
    out += weights[2] * load_sum(source, at[3] + i, at[4] + i, many)
    return out + weights[3] * load_sum(source, at[5] + i, at[6] + i, many)


def _filter(
    out: DeviceArray, to: int, size: int, source: DeviceArray, start: int, steps: DeviceArray, taps: DeviceArray
) -> None:
    """A symmetric filter, whose taps k from the middle read `steps[2k - 1]` and `steps[2k]` on from `start`."""
    for k in range(0, max(len(taps) // 2, 1), PAIRS):
        s = steps[2 * k :]
        at = steps[0], s[1], s[2], s[3], s[4], s[5], s[6]
        weights = f32(0) if k else _tap(taps, 0), _tap(taps, k + 1), _tap(taps, k + 2), _tap(taps, k + 3)
        body = size // WIDTH * WIDTH
        if k:
            for i in range(0, body, WIDTH):
                store(out, to + i, load(out, to + i) + _weighed(source, start + i, WIDTH, at, weights))
        else:
            for i in range(0, body, WIDTH):
                store(out, to + i, _weighed(source, start + i, WIDTH, at, weights))
        if body < size:
            last = _weighed(source, start + body, size - body, at, weights)
            store_some(out, to + body, last + load_some(out, to + body, size - body if k else 0), size - body)


def _filter_both(
    out: DeviceArray,
    size: int,
    source: DeviceArray,
    start: int,
    steps: DeviceArray,
    down: DeviceArray,
    across: DeviceArray,
) -> None:
    """Short filters along y and x in one pass. Sliding in registers is twice as fast as loading off a cache line."""
    at = steps[0], steps[1], steps[2], steps[3], steps[4], steps[5], steps[6]
    weights = _tap(down, 0), _tap(down, 1), _tap(down, 2), _tap(down, 3)
    centre = _tap(across, 0)
    near = _tap(across, 1)
    further = _tap(across, 2)
    far = _tap(across, 3)
    left = zeros()
    middle = _weighed(source, start, WIDTH, at, weights)
    right = _weighed(source, start + WIDTH, WIDTH, at, weights)
    for i in range(0, size, WIDTH):
        coming = _weighed(source, start + i + 2 * WIDTH, WIDTH, at, weights)
        a, b, c, d, e, f = around(left, middle, right)
        store(out, i, centre * middle + near * (a + b) + further * (c + d) + far * (e + f))
        left = middle
        middle = right
        right = coming


def _aim(steps: DeviceArray, taps: DeviceArray, stride: int, middle: int, last: int) -> None:
    """Where a filter's taps read, about item `middle` of those from 0 to `last`, which are `stride` apart."""
    for k in range(len(steps)):
        reach = min((k + 1) // 2, len(taps) // 2)
        steps[k] = (clamp(middle + (reach if k & 1 else -reach), 0, last) - middle) * stride


def _copy(plane: DeviceArray, to: int, start: int, size: int) -> None:
    for i in range(0, size, WIDTH):
        store_some(plane, to + i, load(plane, start + i), size - i)


def _smooth(
    out: DeviceArray,
    pixels: DeviceArray,
    shape: DeviceArray,
    t: int,
    box: DeviceArray,
    taps: DeviceArray,
    scratch: DeviceArray,
    steps: DeviceArray,
) -> None:
    """Polikovsky et al. 2013, eq. 2, on the tile and a border of one pixel."""
    frames, height, width = shape
    top, left, rows, columns, stride = box
    along_t, along_y, along_x = taps
    reach_y = len(along_y) // 2 + 1
    reach_x = len(along_x) // 2 + 1
    start = max(left - reach_x, 0)
    stop = min(left + columns + reach_x, width)
    first = scratch[0]
    second = scratch[1]
    _aim(steps, along_t, height * width, t, frames - 1)
    for y in range(rows + 2 * reach_y):
        row = LINE + y * stride - left
        source = (t * height + clamp(top - reach_y + y, 0, height - 1)) * width
        _filter(first, row + start, stop - start, pixels, source + start, steps, along_t)
        if left < reach_x:
            store_some(first, row + left - reach_x, zeros() + first[row], reach_x - left)
        if stop < left + columns + reach_x:
            store_some(first, row + stop, zeros() + first[row + stop - 1], left + columns + reach_x - stop)
    size = (rows + 2) * stride + LINE
    _aim(steps, along_y, stride, reach_y, 2 * reach_y)
    if max(reach_y, reach_x) <= PAIRS + 1:
        _filter_both(out, size, first, (reach_y - 1) * stride, steps, along_y, along_x)
    else:
        _filter(second, LINE, size + LINE, first, (reach_y - 1) * stride, steps, along_y)
        _aim(steps, along_x, 1, reach_x, 2 * reach_x)
        _filter(out, 0, size, second, LINE, steps, along_x)
    # The gradient repeats the edge of the smoothed frame, not that of the raw one.
    for row in range(LINE, size, stride):
        if left == 0:
            out[row - 1] = out[row]
        if left + columns == width:
            out[row + columns] = out[row + columns - 1]
    if top == 0:
        _copy(out, LINE, LINE + stride, columns)
    if top + rows == height:
        _copy(out, LINE + (rows + 1) * stride, LINE + rows * stride, columns)


def _both(before: DeviceArray, now: DeviceArray, at: int) -> Number:
    return load(before, at) + load(now, at)


def _cells(out: DeviceArray, before: DeviceArray, now: DeviceArray, box: DeviceArray) -> None:
    """Gradients are taken halfway between the two frames, where their difference is centred."""
    top, left, rows, columns, stride = box
    for row in range(rows // CELL):
        for x in range(0, columns, WIDTH):
            xx = xy = yy = xt = yt = tt = sx = sy = st = level = zeros()
            for y in range(CELL):
                at = LINE + (row * CELL + y + 1) * stride + x
                gx = (_both(before, now, at + 1) - _both(before, now, at - 1)) * (HALF * HALF)
                gy = (_both(before, now, at + stride) - _both(before, now, at - stride)) * (HALF * HALF)
                gt = load(now, at) - load(before, at)
                xx = xx + gx * gx
                xy = xy + gx * gy
                yy = yy + gy * gy
                xt = xt + gx * gt
                yt = yt + gy * gt
                tt = tt + gt * gt
                sx = sx + gx
                sy = sy + gy
                st = st + gt
                level = level + _both(before, now, at) * HALF
            sums = (xx, xy, yy, xt, yt, tt, sx, sy, st, level)
            many = min(WIDTH, columns - x) // CELL
            for term in range(TERMS):
                store_some(out[term, top // CELL + row], (left + x) // CELL, fours(sums[term]), many)


@kernel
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
    scratch: DeviceArray,
    queue: DeviceArray,
    steps: DeviceArray,
) -> None:
    """Fill `histograms` (frames, tiles, 32) and `cells`, from frame `first` of flat `pixels`."""
    for index in range(len(tiles)):
        top, left, rows, columns, weights_at = tiles[index]
        box = (int(top), int(left), int(rows), int(columns), row_stride(columns, taps[2]))
        own = weights[:0] if weights_at == UNWEIGHTED else weights[weights_at:]
        for step in range(-2, len(histograms)):
            ring = scratch[2 + (step + 3) % 3], scratch[2 + (step + 4) % 3], scratch[2 + (step + 5) % 3]
            _smooth(ring[2], pixels, shape, clamp(first + step + 1, 0, shape[0] - 1), box, taps, scratch, steps)
            if step >= 0 and weights_at == CELL_SUMS:
                _cells(cells[step], ring[0], ring[1], box)
            elif step >= 0:
                count(histograms[step, index], ring, LINE + box[4], box, own, limits, queue)
