"""Which bin a gradient falls in, and its vote (Polikovsky et al. 2013, eq. 4). Shared by the CPU and CUDA paths.

Angles are never computed. In each plane, a vector (a, b) has a quadrant, from its signs, and a steepness of 0 to 2,
from comparing slopes. A plane's `limits` are its row of `Descriptor.limits`.
"""

from fleeting.kernels.spec import FIRST_COT, NO_CHANGE_TAN, SECOND_COT, THRESHOLD, Array
from fleeting.kernels.team import Number, f32, i32, sqrt


def is_lower(b: Number) -> Number:
    return b < 0


def is_second(a: Number, b: Number) -> Number:
    """Whether it is in the second quadrant of its half. The lower half is the upper one turned half a circle."""
    return (-a if is_lower(b) else a) <= 0


def quadrant(a: Number, b: Number) -> Number:
    """0 to 3, by rising angle."""
    return i32(2 * i32(is_lower(b)) + i32(is_second(a, b)))


def steepness(a: Number, b: Number, limits: Array) -> Number:
    return i32(i32(abs(a) <= limits[FIRST_COT] * abs(b)) + i32(abs(a) <= limits[SECOND_COT] * abs(b)))


def vote(a: Number, b: Number, limits: Array) -> Number:
    magnitude = sqrt(a * a + b * b)
    counts = (magnitude >= limits[THRESHOLD]) & (abs(b) > limits[NO_CHANGE_TAN] * abs(a))
    return magnitude if counts else f32(0)


def bin_of(plane: Number, corner: Number, steep: Number) -> Number:
    """Of the 32. Plane 0 is XY, whose bins are centred on the axes and so are shared by two quadrants."""
    into_quadrant = 2 - steep if corner & 1 else steep
    return (2 * corner + into_quadrant) & 7 if plane == 0 else 12 * plane - 4 + 3 * corner + into_quadrant
