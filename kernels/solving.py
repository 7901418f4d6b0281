"""Small linear systems, for a team of threads (see `team`)."""

from fleeting.kernels.spec import DeviceArray
from fleeting.kernels.team import (
    BLOCK_LANES,
    BLOCK_ROWS,
    Number,
    allow_reordering,
    i32,
    sync,
    thread_lane,
    thread_row,
    zero,
)


def dot(a: DeviceArray, b: DeviceArray) -> Number:
    total = zero()
    for i in range(i32(a.shape[0])):
        total += a[i] * b[i]
    return total


def weighted_dot(weights: DeviceArray, a: DeviceArray, b: DeviceArray) -> Number:
    total = zero()
    for i in range(i32(a.shape[0])):
        total += weights[i] * a[i] * b[i]
    return total


allow_reordering(dot, weighted_dot)


def eliminate(system: DeviceArray, size: int) -> None:
    """Gauss-Jordan, of a positive definite system. Unknown i is then system[i, size] / system[i, i]."""
    for i in range(size):
        for row in range(thread_row(), size, BLOCK_ROWS):
            if row != i:
                ratio = system[row, i] / system[i, i]
                for column in range(i + 1 + thread_lane(), size + 1, BLOCK_LANES):
                    system[row, column] -= ratio * system[i, column]
        sync()
