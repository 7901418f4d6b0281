"""The fused descriptor on CUDA. A block walks one tile through time with three smoothed frames in shared memory.

Each pixel is read once: the filter along t comes last, and keeps its sums in registers.
Each thread counts into a histogram of its own and these are added in a fixed order, so there are no atomics and a run
repeats exactly. A kernel is built for each length of filter, so that its loops unroll.
"""

from fleeting.arrays import DeviceArray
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
    CELL_SUMS,
    HEIGHT,
    LEFT,
    TOP,
    WEIGHTS_AT,
    WIDTH,
    bin_of,
    is_steeper,
    magnitude,
    vote,
)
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

WARPS = 4
THREADS = WARPS * WARP
TILE = (WARP - 2, WARP)  # with its border of one pixel, a row for each lane
ACROSS, DOWN = 9, 11  # pixels in the run that a thread filters along x, and along y; they share most of their reads
RUNS_DOWN = 3
STRIDE = WARPS * ACROSS + 1  # strides are odd, so that neither axis has bank conflicts
SMOOTHED = WARP * STRIDE
COUNTS = THREADS + 1  # the stride of a bin's counts

# Set by `constants`.
REACH_T = REACH_Y = REACH_X = 0
WIDE = PLANE_STRIDE = 0  # of a tile with its halo
WEIGHTED = False


def constants(taps: tuple[DeviceArray, DeviceArray, DeviceArray], weighted: bool) -> dict[str, int]:
    t, y, x = (len(along) // 2 for along in taps)
    sizes = {"WIDE": WARPS * ACROSS - 2 + 2 * x, "PLANE_STRIDE": STRIDE + 2 * x}
    return {"REACH_T": t, "REACH_Y": y, "REACH_X": x, "WEIGHTED": weighted, "RESIDENT_WARPS": 16, **sizes}


def _filter_down(
    plane: DeviceArray, frame: DeviceArray, height: int, width: int, box: DeviceArray, taps: DeviceArray
) -> None:
    seen = local_array(DOWN + 2 * REACH_Y)
    for item in range(thread_index(), RUNS_DOWN * WIDE, THREADS):
        y = item // WIDE * DOWN
        x = item % WIDE
        top = box[TOP] - 1 - REACH_Y + y
        column = clamp(box[LEFT] - 1 - REACH_X + x, 0, width - 1)
        for k in jit.range(DOWN + 2 * REACH_Y, unroll=True):
            seen[k] = f32(frame[clamp(top + k, 0, height - 1) * width + column])
        for i in jit.range(DOWN, unroll=True):
            total = zero()
            for k in jit.range(2 * REACH_Y + 1, unroll=True):
                total += taps[k] * seen[i + k]
            plane[(y + i) * PLANE_STRIDE + x] = total
    sync()


def _filter_across_and_on(
    ring: DeviceArray, at: int, partial: DeviceArray, plane: DeviceArray, along_x: DeviceArray, along_t: DeviceArray
) -> None:
    """Each pixel adds to the `partial` sums of the frames that it reaches, and completes that of the oldest."""
    y = thread_lane()
    x = thread_row() * ACROSS
    for i in jit.range(ACROSS, unroll=True):
        value = zero()
        for k in jit.range(2 * REACH_X + 1, unroll=True):
            value += along_x[k] * plane[y * PLANE_STRIDE + x + i + k]
        for k in jit.range(2 * REACH_T + 1, unroll=True):
            carried = partial[(k + 1) * ACROSS + i] if k < 2 * REACH_T else zero()
            partial[k * ACROSS + i] = carried + along_t[k] * value
    for i in jit.range(ACROSS, unroll=True):
        ring[at + y * STRIDE + x + i] = partial[i]
    sync()


def _repeat_edges(ring: DeviceArray, at: int, height: int, width: int, box: DeviceArray) -> None:
    """The gradient repeats the edge of the smoothed frame, not that of the raw one. A warp takes each side."""
    rows = box[HEIGHT]
    columns = box[WIDTH]
    side = thread_row()
    k = thread_lane() + 1
    if side == 0 and box[TOP] == 0 and k <= columns:
        ring[at + k] = ring[at + STRIDE + k]
    if side == 1 and box[TOP] + rows == height and k <= columns:
        ring[at + (rows + 1) * STRIDE + k] = ring[at + rows * STRIDE + k]
    if side == 2 and box[LEFT] == 0 and k <= rows:
        ring[at + k * STRIDE] = ring[at + k * STRIDE + 1]
    if side == 3 and box[LEFT] + columns == width and k <= rows:
        ring[at + k * STRIDE + columns + 1] = ring[at + k * STRIDE + columns]
    sync()


def _count(
    counts: DeviceArray, plane: int, a: Number, b: Number, second: Number, size: Number, sloped: Number, steep: Number
) -> None:
    steepness = 2 if is_steeper(a, b, steep) else i32(is_steeper(a, b, sloped))
    counts[bin_of(plane, b < 0, second, steepness) * COUNTS + thread_index()] += size


def _vote(
    counts: DeviceArray,
    ring: DeviceArray,
    before: int,
    now: int,
    after: int,
    box: DeviceArray,
    weights: DeviceArray,
    limits: DeviceArray,
) -> None:
    rows = box[HEIGHT]
    columns = box[WIDTH]
    weights_at = box[WEIGHTS_AT]
    x = thread_lane()
    least = limits[MIN_SQUARE]
    no_change = limits[NO_CHANGE]
    sloped = limits[SLOPED]
    steep = limits[STEEP]
    xy_sloped = limits[XY_SLOPED]
    xy_steep = limits[XY_STEEP]
    scale = limits[TIME_SCALE]
    for k in jit.range(WARP // WARPS, unroll=True):
        y = thread_row() * (WARP // WARPS) + k
        if x < columns and y < rows:
            at = (y + 1) * STRIDE + x + 1
            weight = zero() + ONE
            gx = ring[now + at + 1] - ring[now + at - 1]
            gy = ring[now + at + STRIDE] - ring[now + at - STRIDE]
            gt = (ring[after + at] - ring[before + at]) * scale
            if WEIGHTED:
                weight = weights[weights_at + y * columns + x]
            _count(counts, 0, gx, gy, (gx < 0) != (gy < 0), weight * magnitude(gx, gy, least), xy_sloped, xy_steep)
            _count(counts, 1, gy, gt, gy * gt <= 0, weight * vote(gy, gt, least, no_change), sloped, steep)
            _count(counts, 2, gx, gt, gx * gt <= 0, weight * vote(gx, gt, least, no_change), sloped, steep)
    sync()


def _add_up(out: DeviceArray, counts: DeviceArray, by_warp: DeviceArray) -> None:
    """Lane k of each warp empties that warp's counts of bin k; the first warp then adds the warps."""
    mine = thread_lane() * COUNTS + thread_row() * WARP
    total = zero()
    for k in jit.range(WARP, unroll=True):
        total += counts[mine + k]
        counts[mine + k] = zero()
    by_warp[thread_index()] = total
    sync()
    if thread_row() == 0:
        for k in range(1, WARPS):
            total += by_warp[k * WARP + thread_lane()]
        out[thread_lane()] = HALF * total  # differences were left at twice the gradient


def _middle(ring: DeviceArray, before: int, now: int, at: int) -> DeviceArray:
    return (ring[before + at] + ring[now + at]) * HALF


def _cells(out: DeviceArray, ring: DeviceArray, before: int, now: int, box: DeviceArray) -> None:
    row = thread_index() // (WARP // CELL)
    column = thread_index() % (WARP // CELL)
    if row * CELL < box[HEIGHT] and column * CELL < box[WIDTH]:
        xx = zero()
        xy = zero()
        yy = zero()
        xt = zero()
        yt = zero()
        tt = zero()
        sx = zero()
        sy = zero()
        st = zero()
        level = zero()
        for y in jit.range(CELL, unroll=False):
            for x in range(CELL):
                at = (row * CELL + y + 1) * STRIDE + column * CELL + x + 1
                gx = (_middle(ring, before, now, at + 1) - _middle(ring, before, now, at - 1)) * HALF
                gy = (_middle(ring, before, now, at + STRIDE) - _middle(ring, before, now, at - STRIDE)) * HALF
                gt = ring[now + at] - ring[before + at]
                xx = xx + gx * gx
                xy = xy + gx * gy
                yy = yy + gy * gy
                xt = xt + gx * gt
                yt = yt + gy * gt
                tt = tt + gt * gt
                sx = sx + gx
                sy = sy + gy
                st = st + gt
                level = level + _middle(ring, before, now, at)
        i = box[TOP] // CELL + row
        j = box[LEFT] // CELL + column
        out[XX, i, j] = xx
        out[XY, i, j] = xy
        out[YY, i, j] = yy
        out[XT, i, j] = xt
        out[YT, i, j] = yt
        out[TT, i, j] = tt
        out[X, i, j] = sx
        out[Y, i, j] = sy
        out[T, i, j] = st
        out[LEVEL, i, j] = level


def describe_tiles(
    cube: DeviceArray,
    height: int,
    width: int,
    first: int,
    slab: int,
    tiles: DeviceArray,
    weights: DeviceArray,
    along_t: DeviceArray,
    along_y: DeviceArray,
    along_x: DeviceArray,
    limits: DeviceArray,
    histograms: DeviceArray,
    cells: DeviceArray,
) -> None:
    """Polikovsky et al. 2013, eq. 2 and 4. `cube` is (frames, pixels), and a block takes `slab` frames of one tile."""
    plane = shared_memory(f32, RUNS_DOWN * DOWN * PLANE_STRIDE)
    ring = shared_memory(f32, 3 * SMOOTHED)
    counts = shared_memory(f32, BINS * COUNTS)
    by_warp = shared_memory(f32, THREADS)
    partial = local_array((2 * REACH_T + 1) * ACROSS)
    for k in range(thread_index(), BINS * COUNTS, THREADS):
        counts[k] = zero()
    for k in range(thread_index(), RUNS_DOWN * DOWN * PLANE_STRIDE, THREADS):
        plane[k] = zero()  # the last two outputs of a row read past its halo, and are never used
    sync()
    box = tiles[block_x()]
    last = i32(cube.shape[0]) - 1
    start = first + block_y() * slab
    stop = min(start + slab, first + i32(histograms.shape[0]))
    for t in range(start - 1 - 2 * REACH_T, stop + 1):  # the smoothed frame that this turn completes
        newest = t % 3 * SMOOTHED
        _filter_down(plane, cube[clamp(t + REACH_T, 0, last)], height, width, box, along_y)
        _filter_across_and_on(ring, newest, partial, plane, along_x, along_t)
        _repeat_edges(ring, newest, height, width, box)
        if t > start:
            now = (t + 2) % 3 * SMOOTHED
            before = (t + 1) % 3 * SMOOTHED if t > 1 else now
            after = newest if t <= last else now
            if box[WEIGHTS_AT] == CELL_SUMS:
                _cells(cells[t - 1 - first], ring, before, now, box)
            else:
                _vote(counts, ring, before, now, after, box, weights, limits)
                _add_up(histograms[t - 1 - first, block_x()], counts, by_warp)
