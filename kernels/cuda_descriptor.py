"""The fused descriptor on CUDA. A block walks one tile through time with three smoothed frames in shared memory.

Each thread counts into a histogram of its own and these are added in a fixed order, so there are no atomics and a run
repeats exactly.
"""

from fleeting.kernels.binning import bin_of, quadrant, steepness, vote
from fleeting.kernels.cuda_jit import WARP, block_x, block_y, shared_memory
from fleeting.kernels.spec import BINS, CELL, LEVEL, MAX_SIGMA, SCALE, TT, XT, XX, XY, YT, YY, Array, T, X, Y
from fleeting.kernels.team import HALF, LANES, ONE, ROWS, clamp, f32, first_lane, first_row, i32, member, sync, zero
from fleeting.kernels.tiles import CELL_SUMS, HEIGHT, LEFT, TOP, UNWEIGHTED, WEIGHTS_AT, WIDTH

SIDE = 32
WARPS = 4
SLAB = 32  # frames a block
STRIDE = SIDE + 2  # of a smoothed tile, which has a border of one pixel
SMOOTHED = STRIDE * STRIDE
RING = 3 * SMOOTHED
WIDE = STRIDE + 2 * int(3 * MAX_SIGMA + 0.5)  # of a tile with the widest halo
SECOND = WIDE * WIDE  # where the second filtering plane starts
WORK = SECOND + STRIDE * WIDE  # the filtering planes; between frames, the threads' histograms
COUNTS = WARPS * WARP + 1  # the stride of a bin's counts: odd, so that neither axis has bank conflicts


def _smooth(
    ring: Array, at: int, work: Array, cube: Array, t: int, box: Array, along_t: Array, along_y: Array, along_x: Array
) -> None:
    """Polikovsky et al. 2013, eq. 2, on the tile and its border, into the ring from `at`."""
    top, left, rows, columns = box[TOP], box[LEFT], box[HEIGHT], box[WIDTH]
    reach_t, reach_y, reach_x = i32(along_t.shape[0]) >> 1, i32(along_y.shape[0]) >> 1, i32(along_x.shape[0]) >> 1
    last_t, last_y, last_x = i32(cube.shape[0]) - 1, i32(cube.shape[1]) - 1, i32(cube.shape[2]) - 1
    for y in range(first_row(), rows + 2 + 2 * reach_y, ROWS):
        for x in range(first_lane(), columns + 2 + 2 * reach_x, LANES):
            row, column = clamp(top - 1 - reach_y + y, 0, last_y), clamp(left - 1 - reach_x + x, 0, last_x)
            total = zero()
            for k in range(i32(along_t.shape[0])):
                total += along_t[k] * f32(cube[clamp(t + k - reach_t, 0, last_t), row, column])
            work[y * WIDE + x] = total
    sync()
    # A border pixel outside the frame is smoothed about the nearest one inside: the gradient repeats the smoothed edge.
    for y in range(first_row(), rows + 2, ROWS):
        for x in range(first_lane(), columns + 2 + 2 * reach_x, LANES):
            row = clamp(top - 1 + y, 0, last_y) - (top - 1)
            total = zero()
            for k in range(i32(along_y.shape[0])):
                total += along_y[k] * work[(row + k) * WIDE + x]
            work[SECOND + y * WIDE + x] = total
    sync()
    for y in range(first_row(), rows + 2, ROWS):
        for x in range(first_lane(), columns + 2, LANES):
            column = clamp(left - 1 + x, 0, last_x) - (left - 1)
            total = zero()
            for k in range(i32(along_x.shape[0])):
                total += along_x[k] * work[SECOND + y * WIDE + column + k]
            ring[at + y * STRIDE + x] = total
    sync()


def _slot(step: int) -> int:
    return (step + 3) % 3 * SMOOTHED


def _count(work: Array, plane: int, a: Array, b: Array, weight: Array, limits: Array) -> None:
    work[bin_of(plane, quadrant(a, b), steepness(a, b, limits)) * COUNTS + member()] += weight * vote(a, b, limits)


def _histogram(out: Array, ring: Array, step: int, work: Array, box: Array, weights: Array, limits: Array) -> None:
    before, now, after = _slot(step - 1), _slot(step), _slot(step + 1)
    rows, columns, weights_at, me = box[HEIGHT], box[WIDTH], box[WEIGHTS_AT], member()
    for k in range(BINS):
        work[k * COUNTS + me] = zero()
    for y in range(first_row(), rows, ROWS):
        for x in range(first_lane(), columns, LANES):
            at = (y + 1) * STRIDE + x + 1
            gx = (ring[now + at + 1] - ring[now + at - 1]) * HALF
            gy = (ring[now + at + STRIDE] - ring[now + at - STRIDE]) * HALF
            gt = (ring[after + at] - ring[before + at]) * (HALF * limits[1, SCALE])
            weight = ONE if weights_at == UNWEIGHTED else weights[weights_at + y * columns + x]
            _count(work, 0, gx, gy, weight, limits[0])
            _count(work, 1, gy, gt, weight, limits[1])
            _count(work, 2, gx, gt, weight, limits[2])
    sync()
    # Lane k of each warp adds up that warp's counts of bin k; the first warp then adds the warps.
    mine, total = first_lane() * COUNTS + first_row() * LANES, zero()
    for k in range(LANES):
        total += work[mine + k]
    work[mine] = total
    sync()
    if first_row() == 0:
        for k in range(1, ROWS):
            total += work[mine + k * LANES]
        out[first_lane()] = total
    sync()


def _middle(ring: Array, before: int, now: int, at: int) -> Array:
    return (ring[before + at] + ring[now + at]) * HALF


def _cells(out: Array, ring: Array, before: int, now: int, box: Array) -> None:
    top, left, rows, columns = box[TOP], box[LEFT], box[HEIGHT], box[WIDTH]
    across = columns // CELL
    for cell in range(member(), across * (rows // CELL), ROWS * LANES):
        row, column = cell // across, cell % across
        xx, xy, yy, xt, yt = zero(), zero(), zero(), zero(), zero()
        tt, sx, sy, st, level = zero(), zero(), zero(), zero(), zero()
        for y in range(CELL):
            for x in range(CELL):
                at = (row * CELL + y + 1) * STRIDE + column * CELL + x + 1
                gx = (_middle(ring, before, now, at + 1) - _middle(ring, before, now, at - 1)) * HALF
                gy = (_middle(ring, before, now, at + STRIDE) - _middle(ring, before, now, at - STRIDE)) * HALF
                gt = ring[now + at] - ring[before + at]
                xx, xy, yy, xt, yt, tt = (
                    xx + gx * gx,
                    xy + gx * gy,
                    yy + gy * gy,
                    xt + gx * gt,
                    yt + gy * gt,
                    tt + gt * gt,
                )
                sx, sy, st, level = sx + gx, sy + gy, st + gt, level + _middle(ring, before, now, at)
        i, j = top // CELL + row, left // CELL + column
        out[XX, i, j], out[XY, i, j], out[YY, i, j], out[XT, i, j], out[YT, i, j] = xx, xy, yy, xt, yt
        out[TT, i, j], out[X, i, j], out[Y, i, j], out[T, i, j], out[LEVEL, i, j] = tt, sx, sy, st, level
    sync()


def describe_tiles(
    cube: Array, first: int, tiles: Array, weights: Array, along_t: Array, along_y: Array, along_x: Array,
    limits: Array, histograms: Array, cells: Array,
) -> None:  # fmt: skip
    ring = shared_memory(f32, RING)
    work = shared_memory(f32, WORK)
    index, start = block_x(), block_y() * SLAB
    box = tiles[index]
    for step in range(start - 2, min(start + SLAB, i32(histograms.shape[0]))):
        t = clamp(first + step + 1, 0, i32(cube.shape[0]) - 1)
        _smooth(ring, _slot(step + 1), work, cube, t, box, along_t, along_y, along_x)
        if step >= start:
            if box[WEIGHTS_AT] == CELL_SUMS:
                _cells(cells[step], ring, _slot(step - 1), _slot(step), box)
            else:
                _histogram(histograms[step, index], ring, step, work, box, weights, limits)
