"""Which bin a gradient falls in, and its vote (Polikovsky et al. 2013, eq. 4). Shared by the CPU and CUDA paths.

Angles are never computed: each boundary is a comparison of slopes.
"""

import math

from fleeting.kernels.team import Number, f32, i32, sqrt

TAN_22_5 = f32(math.tan(math.pi / 8))


def spatial_bin(gx: Number, gy: Number) -> Number:
    """0 to 7, bin k centred on 45k degrees."""
    octant = i32(abs(gy) > TAN_22_5 * abs(gx)) + i32(TAN_22_5 * abs(gy) > abs(gx))
    octant = i32(4 - octant) if gx < 0 else i32(octant)
    return i32((8 - octant) & 7) if gy < 0 else i32(octant)


def temporal_bin(g: Number, gt: Number, first_cot: Number, second_cot: Number) -> Number:
    """0 to 11, by rising angle of (g, gt). The lower arc is the upper one turned half a circle."""
    steepness = i32(abs(g) <= first_cot * abs(gt)) + i32(abs(g) <= second_cot * abs(gt))
    turned = -g if gt < 0 else g
    place = i32(steepness) if turned > 0 else i32(5 - steepness)
    return i32(place + 6) if gt < 0 else i32(place)


def vote(a: Number, b: Number, threshold: Number) -> Number:
    magnitude = sqrt(a * a + b * b)
    return magnitude if magnitude >= threshold else f32(0)


def temporal_vote(g: Number, gt: Number, threshold: Number, no_change_tan: Number) -> Number:
    magnitude = vote(g, gt, threshold)
    return magnitude if abs(gt) > no_change_tan * abs(g) else f32(0)
