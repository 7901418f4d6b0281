"""Which bin a gradient falls in, and how large its vote is (Polikovsky et al. 2013, eq. 4).

The CPU and CUDA kernels share these rules. A gradient votes in three planes: XY, YT and XT. Angles are never computed.
In each plane, the vector (a, b) has a quadrant, which its signs give, and a steepness, which depends on how much of its
squared length lies along b: 0 for flat, 1 for sloped and 2 for steep. The bounds come from `DescriptorParams.limits`.
"""

from fleeting.kernels.backends.portable import Number, f32, i32, sqrt, where

XY_PLANE, YT_PLANE, XT_PLANE = range(3)


def squared_length(a: Number, b: Number) -> Number:
    return a * a + b * b


def is_steeper(a: Number, b: Number, bound: Number) -> Number:
    """Return whether (a, b) is further from the a axis than the angle whose squared cosecant is `bound`."""
    return squared_length(a, b) < bound * (b * b)


def spatial_vote(a: Number, b: Number, min_square: Number) -> Number:
    """Return the vote in the XY plane: the length of (a, b), or 0 if that is under the threshold."""
    return where(squared_length(a, b) >= min_square, sqrt(squared_length(a, b)), f32(0))


def temporal_vote(a: Number, b: Number, min_square: Number, no_change: Number) -> Number:
    """Return the vote in a plane where b is time. A vector near the a axis means no change, and does not vote."""
    return where(is_steeper(a, b, no_change), spatial_vote(a, b, min_square), f32(0))


def bin_index(plane: Number, lower_half: Number, second_quadrant: Number, steepness: Number) -> Number:
    """Return a vector's bin, of the 32.

    `lower_half` is whether b is negative. `second_quadrant` is whether the vector lies in the second quadrant of its
    half, by rising angle, where the steepness falls as the angle rises. The bins of the XY plane are centred on the
    axes, so two quadrants share each of those. The other planes have six bins in each half, and start at 8 and 20.
    """
    if plane == XY_PLANE:
        return (4 * i32(lower_half) + (4 - steepness if second_quadrant else steepness)) & 7
    return 12 * plane - 4 + 6 * i32(lower_half) + (5 - steepness if second_quadrant else steepness)
