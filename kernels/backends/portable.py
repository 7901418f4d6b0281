"""Lets one plain function serve both Numba and CuPy.

Shared code is written for a team of threads: it strides over rows by `BLOCK_ROWS`
from `first_row()`, over columns by `BLOCK_LANES`
from `first_lane()`, and calls `sync()` between stages. A function that is given to `Backend.run` also
strides over its items by `teams()` from `first_team()`. Here the team is one thread, which is what the CPU
compiles. The CUDA compiler swaps these names for a thread block's.

Where a loop steps by `VECTOR_STEP` and reads by `load`, a value
is one float to a CUDA thread and a vector of them to the
CPU (see `lanes`). Its row must be a whole number of vectors long, and `where` stands in for `if`.

CuPy's subset of Python sets the style of such code: no slices, no tuples as arguments, no chained comparisons, no
annotated variables, and no reliance on `and` stopping early. Sizes are cast to `i32`. A variable starts from `zero()`,
since one that is set to a literal is a constant.

Small linear systems, for a team of threads (see `team`).
"""

from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np

from fleeting.arrays import DeviceArray

Number: TypeAlias = Any  # a scalar, typed by the compiler at hand

BLOCK_ROWS = 1
BLOCK_LANES = 1
VECTOR_STEP = 1
f32 = np.float32
i32: Callable[[Any], Number] = np.int32
sqrt = np.sqrt
log = np.log
arcsin = np.arcsin
arctan2 = np.arctan2
HALF = f32(0.5)
ONE = f32(1)


def block_index() -> int:
    return 0


def block_count() -> int:
    return 1


def thread_row() -> int:
    return 0


def thread_lane() -> int:
    return 0


def sync() -> None:
    return


def zero() -> Number:
    return f32(0)


def zeros() -> Number:
    """Where a sum of `load`ed values starts."""
    return f32(0)


def load(row: Any, at: Number) -> Number:
    return f32(row[at])


def store(row: Any, at: Number, value: Number) -> None:
    row[at] = value


def where(condition: Number, a: Number, b: Number) -> Number:
    return a if condition else b


def whole(value: Number) -> Number:
    """Rounded towards zero."""
    return f32(i32(value))


def pair_at(image: Any, row: Number, column: Number) -> tuple[Number, Number]:
    """A pixel and the one to its right. `row` and `column` are `whole`."""
    return image[i32(row), i32(column)], image[i32(row), i32(column) + 1]


def thread_index() -> int:
    """This thread's number in its team."""
    return thread_row() * BLOCK_LANES + thread_lane()


def clamp(value: Number, low: Number, high: Number) -> Number:
    return min(max(value, low), high)


def allow_reordering(*functions: Callable[..., Any]) -> None:
    """Let Numba reorder the sums in these functions, which a reduction needs to be vectorised.

    The order is fixed once compiled, so runs still repeat exactly. CuPy takes no decorators, so this is not one.
    """
    for function in functions:
        function.__dict__["reorders"] = True


def rebind(function: Any, wrap: Callable[[Any], Any], swaps: Mapping[str, Any], done: dict[Any, Any]) -> Any:
    """A copy of `function` that sees `swaps`, and in which each plain function that it calls went through `wrap`."""
    scope = {**function.__globals__, **swaps}
    for name in function.__code__.co_names:
        callee = scope.get(name)
        if isinstance(callee, FunctionType):
            if callee not in done:
                done[callee] = wrap(rebind(callee, wrap, swaps, done))
            scope[name] = done[callee]
    copy = FunctionType(function.__code__, scope, function.__name__)
    copy.__dict__.update(function.__dict__)
    return copy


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


unsigned = np.uint64  # an index that cannot wrap round, so that loops over it vectorise
