"""Lets one plain Python function be compiled both by Numba, for the CPU, and by CuPy, for CUDA.

A portable kernel is written for a CUDA thread block, whose threads form rows (warps) and lanes:

    for item in range(block_index(), items, block_count()):
        for y in range(thread_row(), height, BLOCK_ROWS):
            for x in range(thread_lane(), width, BLOCK_LANES):
                ...
        sync()

The definitions here describe one block of one thread, so on the CPU those are ordinary loops. Each compiler replaces
some of these globals by name (see `rebind`): the CUDA compiler those in `cuda_compiler.block_names`, and the CPU
compiler those in `simd.PORTABLE_NAMES`. So import them under their own names, and use those names for nothing else.

A loop may step by VECTOR_STEP and read with `load`. A value is then one float to a CUDA thread, and a SIMD vector of
floats to the CPU. The row must be a whole number of vectors long, and `where` takes the place of `if`.

CuPy compiles only a subset of Python, which sets the style of this code. It has no slices, keyword arguments, tuples as
arguments, chained comparisons or annotated variables, and `and` need not stop early. Sizes are cast to `i32`. A sum
starts from `zero()`, because CuPy takes a variable that is set to a literal for a constant.
"""

from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np

from fleeting.arrays import DeviceArray

Number: TypeAlias = Any  # a scalar or a SIMD vector, whose type the compiler works out

BLOCK_ROWS = 1
BLOCK_LANES = 1
VECTOR_STEP = 1

f32 = np.float32
i32: Callable[[Any], Number] = np.int32
unsigned = np.uint64  # for indices: one that cannot be negative needs no wrapping round, so its loop vectorizes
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


def thread_index() -> int:
    """Return this thread's number within its block."""
    return thread_row() * BLOCK_LANES + thread_lane()


def sync() -> None:
    """Wait until every thread of the block has come this far."""
    return


def zero() -> Number:
    """Return the start of a sum of scalars."""
    return f32(0)


def zero_vector() -> Number:
    """Return the start of a sum of values that come from `load`."""
    return f32(0)


def load(row: Any, index: Number) -> Number:
    return f32(row[index])


def store(row: Any, index: Number, value: Number) -> None:
    row[index] = value


def load_pair(image: Any, row: Number, column: Number) -> tuple[Number, Number]:
    """Return a pixel and the one to its right. `row` and `column` are floats that come from `truncate`."""
    return image[i32(row), i32(column)], image[i32(row), i32(column) + 1]


def where(condition: Number, if_true: Number, if_false: Number) -> Number:
    return if_true if condition else if_false


def truncate(value: Number) -> Number:
    """Round towards zero, and return a float."""
    return f32(i32(value))


def clamp(value: Number, low: Number, high: Number) -> Number:
    return min(max(value, low), high)


def allow_reordering(*functions: Callable[..., Any]) -> None:
    """Let Numba reorder the sums in these functions, without which it cannot vectorize them.

    The order is fixed once compiled, so runs still repeat exactly. This is not a decorator, because CuPy takes none.
    """
    for function in functions:
        function.__dict__["may_reorder"] = True


def may_reorder(function: Callable[..., Any]) -> bool:
    """Return whether `allow_reordering` was called on `function`."""
    return getattr(function, "may_reorder", False)


def rebind(function: Any, wrap: Callable[[Any], Any], replacements: Mapping[str, Any], wrapped: dict[Any, Any]) -> Any:
    """Return a copy of `function` in which `replacements` hide the globals of the same names.

    Each plain function that it calls, at any depth, is rebound in the same way and then passed through `wrap`, which
    is a compiler's decorator. `wrapped` remembers those, so that each is compiled once.
    """
    scope = {**function.__globals__, **replacements}
    for name in function.__code__.co_names:
        callee = scope.get(name)
        if isinstance(callee, FunctionType):
            if callee not in wrapped:
                wrapped[callee] = wrap(rebind(callee, wrap, replacements, wrapped))
            scope[name] = wrapped[callee]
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
    """Solve a small positive definite system in place, by Gauss-Jordan elimination. The whole block must call this.

    Column `size` holds the right-hand side. Afterwards, unknown i is `system[i, size] / system[i, i]`.
    """
    for i in range(size):
        for row in range(thread_row(), size, BLOCK_ROWS):
            if row != i:
                ratio = system[row, i] / system[i, i]
                for column in range(i + 1 + thread_lane(), size + 1, BLOCK_LANES):
                    system[row, column] -= ratio * system[i, column]
        sync()
