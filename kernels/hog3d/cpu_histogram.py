"""Counts a tile's histogram on the CPU, in sums that stay in SIMD registers. That is far faster than a scatter.

Votes are not sorted into quadrants one by one. Those of one steepness go into four *signed sums*: the plain sum, and
the sums signed by the vote's half of the plane, by its quadrant within that half, and by both. The sum of each quadrant
follows from those at the end. This takes a third fewer instructions than a mask for each quadrant does.

A *vote* here is a tuple (a, b, size) of vectors: the gradient in one plane, and what it adds to its bin.
"""

import numpy as np

from fleeting.arrays import DeviceArray
from fleeting.kernels.backends.portable import HALF, ONE, Number, f32, load, store, where, zero_vector
from fleeting.kernels.backends.simd import WIDTH, flip_sign, load_partial, sum_lanes
from fleeting.kernels.hog3d.binning import (
    XT_PLANE,
    XY_PLANE,
    YT_PLANE,
    bin_index,
    is_steeper,
    spatial_vote,
    temporal_vote,
)
from fleeting.kernels.params import MIN_SQUARE, NO_CHANGE, SLOPED, STEEP, TIME_SCALE, XY_SLOPED, XY_STEEP

TIE_BREAK = f32(1e-37)  # puts a vector that is exactly upright in the second quadrant of its half
ROUNDING = f32(1e-6)  # the most that is left in an empty bin when signed sums cancel, as a fraction of a plane's votes
ONES = np.ones(WIDTH, np.float32)
DELAY = 8  # turns for which a vote waits before it is added. A power of two
DELAY_LINE_SIZE = 3 * DELAY * WIDTH  # floats

SignedSums = tuple[Number, Number, Number, Number]
Vote = tuple[Number, Number, Number]


def fill_histogram(
    histogram: DeviceArray,
    ring: DeviceArray,
    start: int,
    box: DeviceArray,
    weights: DeviceArray,
    limits: DeviceArray,
    delay_line: DeviceArray,
) -> None:
    """Fill the 32 bins of the tile that begins at `start` in each of the three smoothed frames of `ring`.

    If `weights` is empty, each pixel's weight is 1. `delay_line` must hold DELAY_LINE_SIZE zeros, and is left so.
    """
    _count_spatial(histogram, ring[1], start, box, weights, limits, delay_line)
    for plane in range(YT_PLANE, XT_PLANE + 1):  # one at a time, since the sums of both would not fit in the registers
        _count_temporal(histogram, plane, ring, start, box, weights, limits, delay_line)


def _count_spatial(
    histogram: DeviceArray,
    now: DeviceArray,
    start: int,
    box: DeviceArray,
    weights: DeviceArray,
    limits: DeviceArray,
    delay_line: DeviceArray,
) -> None:
    """Fill the bins of the XY plane."""
    _, _, rows, columns, stride = box
    unweighted_columns = 0 if len(weights) else columns // WIDTH * WIDTH
    min_square = limits[MIN_SQUARE]
    bounds = (limits[XY_SLOPED], limits[XY_STEEP])
    empty = (zero_vector(), zero_vector(), zero_vector(), zero_vector())
    sums = (empty, empty)
    turn = 0
    for y in range(rows):
        row = start + y * stride
        for at in range(row, row + unweighted_columns, WIDTH):
            a = _central_difference(now, at, 1)
            b = _central_difference(now, at, stride)
            size = spatial_vote(a, b, min_square)
            sums = _add_spatial(sums, _delay(delay_line, turn, a, b, size), bounds)
            turn = turn + 1
        for x in range(unweighted_columns, columns, WIDTH):
            a = _central_difference(now, row + x, 1)
            b = _central_difference(now, row + x, stride)
            size = _apply_weights(spatial_vote(a, b, min_square), weights, y * columns + x, columns - x)
            sums = _add_spatial(sums, _delay(delay_line, turn, a, b, size), bounds)
            turn = turn + 1
    for turn in range(DELAY):
        sums = _add_spatial(sums, _delay(delay_line, turn, zero_vector(), zero_vector(), zero_vector()), bounds)
    _store_spatial(histogram, sums)


def _count_temporal(
    histogram: DeviceArray,
    plane: int,
    ring: DeviceArray,
    start: int,
    box: DeviceArray,
    weights: DeviceArray,
    limits: DeviceArray,
    delay_line: DeviceArray,
) -> None:
    """Fill the bins of the YT or the XT plane."""
    before, now, after = ring
    _, _, rows, columns, stride = box
    unweighted_columns = 0 if len(weights) else columns // WIDTH * WIDTH
    step = stride if plane == YT_PLANE else 1
    min_square = limits[MIN_SQUARE]
    no_change = limits[NO_CHANGE]
    time_scale = limits[TIME_SCALE]
    bounds = (limits[SLOPED], limits[STEEP])
    empty = (zero_vector(), zero_vector(), zero_vector(), zero_vector())
    sums = (empty, empty, empty)
    turn = 0
    for y in range(rows):
        row = start + y * stride
        for at in range(row, row + unweighted_columns, WIDTH):
            a = _central_difference(now, at, step)
            b = (load(after, at) - load(before, at)) * time_scale
            size = temporal_vote(a, b, min_square, no_change)
            sums = _add_temporal(sums, _delay(delay_line, turn, a, b, size), bounds)
            turn = turn + 1
        for x in range(unweighted_columns, columns, WIDTH):
            a = _central_difference(now, row + x, step)
            b = (load(after, row + x) - load(before, row + x)) * time_scale
            size = _apply_weights(temporal_vote(a, b, min_square, no_change), weights, y * columns + x, columns - x)
            sums = _add_temporal(sums, _delay(delay_line, turn, a, b, size), bounds)
            turn = turn + 1
    for turn in range(DELAY):
        sums = _add_temporal(sums, _delay(delay_line, turn, zero_vector(), zero_vector(), zero_vector()), bounds)
    _store_temporal(histogram, plane, sums)


def _central_difference(frame: DeviceArray, at: int, step: int) -> Number:
    """Return twice the gradient. `_bin_value` halves the sums."""
    return load(frame, at + step) - load(frame, at - step)


def _apply_weights(size: Number, weights: DeviceArray, at: int, lanes: int) -> Number:
    """Weight the first `lanes` votes. The rest lie past the tile's edge, and must become 0 even if they overflowed."""
    weight = load_partial(weights, at, lanes) if len(weights) else load_partial(ONES, 0, lanes)
    return where(weight > 0, weight * size, f32(0))


def _delay(delay_line: DeviceArray, turn: int, a: Number, b: Number, size: Number) -> Vote:
    """Store a vote, and return the one from DELAY turns ago.

    Sums that wait for a square root fill the CPU's scheduler and stall it. Adding older votes is 30% faster.
    """
    at = (turn & (DELAY - 1)) * 3 * WIDTH
    older = load(delay_line, at), load(delay_line, at + WIDTH), load(delay_line, at + 2 * WIDTH)
    store(delay_line, at, a)
    store(delay_line, at + WIDTH, b)
    store(delay_line, at + 2 * WIDTH, size)
    return older


def _add(sums: SignedSums, more: SignedSums) -> SignedSums:
    return sums[0] + more[0], sums[1] + more[1], sums[2] + more[2], sums[3] + more[3]


def _add_where(mask: Number, sums: SignedSums, more: SignedSums) -> SignedSums:
    added = _add(sums, more)
    return (
        where(mask, added[0], sums[0]),
        where(mask, added[1], sums[1]),
        where(mask, added[2], sums[2]),
        where(mask, added[3], sums[3]),
    )


def _add_spatial(sums: DeviceArray, vote: Vote, bounds: DeviceArray) -> tuple[SignedSums, SignedSums]:
    """Add a vote to the XY plane's sums: those of the bins on the axes, and those of the diagonal bins.

    The two bins on an axis need only a plain and a signed sum, so the flat and the steep votes share one set of four.
    """
    on_axes, diagonal = sums
    a, b, size = vote
    is_sloped = is_steeper(a, b, bounds[0])
    is_steep = is_steeper(a, b, bounds[1])
    sign_b = flip_sign(ONE, b)
    sign_a = flip_sign(ONE, a)
    flat = where(is_sloped, f32(0), size)
    steep = where(is_steep, size, f32(0))
    on_axes = on_axes[0] + flat, on_axes[1] + flat * sign_a, on_axes[2] + steep, on_axes[3] + steep * sign_b
    sloped = size - flat - steep
    return on_axes, _add(diagonal, (sloped, sloped * sign_b, sloped * sign_a, sloped * (sign_b * sign_a)))


def _add_temporal(sums: DeviceArray, vote: Vote, bounds: DeviceArray) -> tuple[SignedSums, SignedSums, SignedSums]:
    """Add a vote to a temporal plane's sums: those of all votes, of the sloped or steep ones, and of the steep ones."""
    a, b, size = vote
    quadrant = a * b - TIE_BREAK  # negative in the second quadrant of either half
    signed = size, flip_sign(size, b), flip_sign(size, quadrant), flip_sign(flip_sign(size, b), quadrant)
    return (
        _add(sums[0], signed),
        _add_where(is_steeper(a, b, bounds[0]), sums[1], signed),
        _add_where(is_steeper(a, b, bounds[1]), sums[2], signed),
    )


def _quadrant_sum(sums: SignedSums, first_sign: int, second_sign: int) -> Number:
    """Return the sum of the votes that had these signs (1 or -1) in the second and the third of `sums`."""
    return ((sums[0] + first_sign * sums[1]) + second_sign * (sums[2] + first_sign * sums[3])) * (HALF * HALF)


def _bin_value(votes: Number, plane_total: Number) -> Number:
    """Return a bin's value from its sum in each lane, or 0 if that is only rounding error."""
    return HALF * sum_lanes(votes) if sum_lanes(votes) > ROUNDING * plane_total else f32(0)


def _store_spatial(histogram: DeviceArray, sums: DeviceArray) -> None:
    """Turn the XY plane's sums into bins. Each quadrant gives the bin on the axis where it starts, and its diagonal."""
    on_axes, diagonal = sums
    plane_total = sum_lanes(on_axes[0] + on_axes[2] + diagonal[0])
    for quadrant in range(4):
        half_sign = 1 - (quadrant & 2)
        axis = 2 * (quadrant & 1)  # where the sums of the a axis or of the b axis start
        axis_votes = (on_axes[axis] + half_sign * on_axes[axis + 1]) * HALF
        histogram[2 * quadrant] = _bin_value(axis_votes, plane_total)
        diagonal_votes = _quadrant_sum(diagonal, half_sign, half_sign * (1 - axis))
        histogram[bin_index(XY_PLANE, quadrant >> 1, quadrant & 1, 1)] = _bin_value(diagonal_votes, plane_total)


def _store_temporal(histogram: DeviceArray, plane: int, sums: DeviceArray) -> None:
    """Turn a temporal plane's sums into bins. Each sum includes the steeper votes, so those are subtracted."""
    plane_total = sum_lanes(sums[0][0])
    for quadrant in range(4):
        steeper = zero_vector()
        for steepness in range(2, -1, -1):
            at_least_as_steep = _quadrant_sum(sums[steepness], 1 - (quadrant & 2), 1 - 2 * (quadrant & 1))
            index = bin_index(plane, quadrant >> 1, quadrant & 1, steepness)
            histogram[index] = _bin_value(at_least_as_steep - steeper, plane_total)
            steeper = at_least_as_steep
