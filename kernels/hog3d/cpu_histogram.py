"""A tile's histogram on the CPU, as sums that stay in registers. With wide vectors this beats a scatter by far.

Votes of one steepness are summed four ways: plainly, and signed by their half of the plane, by their quadrant of that
half, and by both. The four quadrants' sums follow from those, in a third fewer instructions than a mask for each takes.
"""

import numpy as np

from fleeting.arrays import DeviceArray
from fleeting.kernels.backends.portable import HALF, ONE, Number, f32, load, store, where, zeros
from fleeting.kernels.backends.simd import WIDTH, flip, load_some, total
from fleeting.kernels.hog3d.binning import bin_of, is_steeper, magnitude, vote
from fleeting.kernels.params import MIN_SQUARE, NO_CHANGE, SLOPED, STEEP, TIME_SCALE, XY_SLOPED, XY_STEEP

TIE = f32(1e-37)  # puts a vector that is exactly upright in the second quadrant of its half
ROUNDING = f32(1e-6)  # of a plane's votes: the most that is left in an empty bin when the signed sums cancel
ONES = np.ones(WIDTH, np.float32)
LAG = 8  # vectors; a power of two
QUEUE = 3 * LAG * WIDTH


def _add(sums: DeviceArray, votes: DeviceArray) -> DeviceArray:
    return sums[0] + votes[0], sums[1] + votes[1], sums[2] + votes[2], sums[3] + votes[3]


def _add_if(mask: Number, sums: DeviceArray, votes: DeviceArray) -> DeviceArray:
    a, b, c, d = _add(sums, votes)
    return where(mask, a, sums[0]), where(mask, b, sums[1]), where(mask, c, sums[2]), where(mask, d, sums[3])


def _tally_space(sums: DeviceArray, votes: DeviceArray, bounds: DeviceArray) -> DeviceArray:
    """Bins on an axis need only two sums, so the flat and the steep votes share a set of four."""
    ((flat, by_a, upright, by_b), diagonal) = sums
    (a, b, size) = votes
    sloped = is_steeper(a, b, bounds[0])
    steep = is_steeper(a, b, bounds[1])
    half = flip(ONE, b)
    side = flip(ONE, a)
    level = where(sloped, f32(0), size)
    tall = where(steep, size, f32(0))
    on_axes = flat + level, by_a + level * side, upright + tall, by_b + tall * half
    rest = size - level - tall
    return on_axes, _add(diagonal, (rest, rest * half, rest * side, rest * (half * side)))


def _tally_time(sums: DeviceArray, votes: DeviceArray, bounds: DeviceArray) -> DeviceArray:
    """All votes, those that are at least sloped, and the steep ones."""
    a, b, size = votes
    side = a * b - TIE
    signed = size, flip(size, b), flip(size, side), flip(flip(size, b), side)
    return (
        _add(sums[0], signed),
        _add_if(is_steeper(a, b, bounds[0]), sums[1], signed),
        _add_if(is_steeper(a, b, bounds[1]), sums[2], signed),
    )


def _quadrant(sums: DeviceArray, half: int, side: int) -> Number:
    return ((sums[0] + half * sums[1]) + side * (sums[2] + half * sums[3])) * (HALF * HALF)


def _settle(votes: Number, of_all: Number) -> Number:
    """Differences were left at twice the gradient."""
    return HALF * total(votes) if total(votes) > ROUNDING * of_all else f32(0)


def _share_space(histogram: DeviceArray, sums: DeviceArray) -> None:
    on_axes, diagonal = sums
    of_all = total(on_axes[0] + on_axes[2] + diagonal[0])
    for corner in range(4):
        half = 1 - (corner & 2)
        axis = 2 * (corner & 1)
        histogram[2 * corner] = _settle((on_axes[axis] + half * on_axes[axis + 1]) * HALF, of_all)
        histogram[bin_of(0, corner >> 1, corner & 1, 1)] = _settle(_quadrant(diagonal, half, half * (1 - axis)), of_all)


def _share_time(histogram: DeviceArray, plane: int, sums: DeviceArray) -> None:
    of_all = total(sums[0][0])
    for corner in range(4):
        steeper = zeros()
        for steep in range(2, -1, -1):
            these = _quadrant(sums[steep], 1 - (corner & 2), 1 - 2 * (corner & 1))
            histogram[bin_of(plane, corner >> 1, corner & 1, steep)] = _settle(these - steeper, of_all)
            steeper = these


def _weighed(size: Number, weights: DeviceArray, at: int, many: int) -> Number:
    """Lanes past the tile's edge hold leftovers, which must count for nothing even if they overflow."""
    share = load_some(weights, at, many) if len(weights) else load_some(ONES, 0, many)
    return where(share > 0, share * size, f32(0))


def _difference(now: DeviceArray, at: int, step: int) -> Number:
    return load(now, at + step) - load(now, at - step)


def _queued(queue: DeviceArray, turn: int, a: Number, b: Number, size: Number) -> DeviceArray:
    """Swap a vector's votes for those of LAG turns ago.

    Sums that wait for a root fill the CPU's scheduler and stall it. Adding up older votes is 30% faster.
    """
    at = (turn & (LAG - 1)) * 3 * WIDTH
    older = load(queue, at), load(queue, at + WIDTH), load(queue, at + 2 * WIDTH)
    store(queue, at, a)
    store(queue, at + WIDTH, b)
    store(queue, at + 2 * WIDTH, size)
    return older


def _count_space(
    histogram: DeviceArray,
    now: DeviceArray,
    start: int,
    box: DeviceArray,
    weights: DeviceArray,
    limits: DeviceArray,
    queue: DeviceArray,
) -> None:
    _, _, rows, columns, stride = box
    plain = 0 if len(weights) else columns // WIDTH * WIDTH
    least = limits[MIN_SQUARE]
    none = (zeros(), zeros(), zeros(), zeros())
    bounds = (limits[XY_SLOPED], limits[XY_STEEP])
    sums = (none, none)
    turn = 0
    for y in range(rows):
        row = start + y * stride
        for at in range(row, row + plain, WIDTH):
            a = _difference(now, at, 1)
            b = _difference(now, at, stride)
            sums = _tally_space(sums, _queued(queue, turn, a, b, magnitude(a, b, least)), bounds)
            turn = turn + 1
        for x in range(plain, columns, WIDTH):
            a = _difference(now, row + x, 1)
            b = _difference(now, row + x, stride)
            size = _weighed(magnitude(a, b, least), weights, y * columns + x, columns - x)
            sums = _tally_space(sums, _queued(queue, turn, a, b, size), bounds)
            turn = turn + 1
    for turn in range(LAG):
        sums = _tally_space(sums, _queued(queue, turn, zeros(), zeros(), zeros()), bounds)
    _share_space(histogram, sums)


def _count_time(
    histogram: DeviceArray,
    plane: int,
    ring: DeviceArray,
    start: int,
    box: DeviceArray,
    weights: DeviceArray,
    limits: DeviceArray,
    queue: DeviceArray,
) -> None:
    """One plane at a time, since the sums of both would not fit the registers."""
    (before, now, after) = ring
    (_, _, rows, columns, stride) = box
    plain = 0 if len(weights) else columns // WIDTH * WIDTH
    step = stride if plane == 1 else 1
    least = limits[MIN_SQUARE]
    no_change = limits[NO_CHANGE]
    scale = limits[TIME_SCALE]
    none = (zeros(), zeros(), zeros(), zeros())
    bounds = (limits[SLOPED], limits[STEEP])
    sums = (none, none, none)
    turn = 0
    for y in range(rows):
        row = start + y * stride
        for at in range(row, row + plain, WIDTH):
            a = _difference(now, at, step)
            b = (load(after, at) - load(before, at)) * scale
            sums = _tally_time(sums, _queued(queue, turn, a, b, vote(a, b, least, no_change)), bounds)
            turn = turn + 1
        for x in range(plain, columns, WIDTH):
            a = _difference(now, row + x, step)
            b = (load(after, row + x) - load(before, row + x)) * scale
            size = _weighed(vote(a, b, least, no_change), weights, y * columns + x, columns - x)
            sums = _tally_time(sums, _queued(queue, turn, a, b, size), bounds)
            turn = turn + 1
    for turn in range(LAG):
        sums = _tally_time(sums, _queued(queue, turn, zeros(), zeros(), zeros()), bounds)
    _share_time(histogram, plane, sums)


def count(
    histogram: DeviceArray,
    ring: DeviceArray,
    start: int,
    box: DeviceArray,
    weights: DeviceArray,
    limits: DeviceArray,
    queue: DeviceArray,
) -> None:
    """The tile begins at `start` in each of three smoothed frames. With no `weights`, each pixel's is 1.

    `queue` holds QUEUE zeros, and is left so.
    """
    _count_space(histogram, ring[1], start, box, weights, limits, queue)
    for plane in range(1, 3):
        _count_time(histogram, plane, ring, start, box, weights, limits, queue)
