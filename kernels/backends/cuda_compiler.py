"""Compiles plain functions with `cupyx.jit`. That interface is experimental, so no other module touches it.

Its own launcher is bypassed, since it takes no compiler options and works out every type afresh at each launch.
"""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fleeting.arrays import DeviceArray
from fleeting.kernels.backends.cuda_device import explain
from fleeting.kernels.backends.portable import Number, i32, rebind

WARP = 32
# Roots and quotients within two units of the last place, and no assertion at each row that is taken of an array.
OPTIONS = ("--prec-sqrt=false", "--prec-div=false", "-DNDEBUG")
jit: Any = None  # the functions below are only ever compiled, with this name bound by `block_names`

Kind = tuple[np.dtype[Any], int, bool, bool]  # dtype, dimensions, and whether it is contiguous and under 2 GB
Constants = tuple[tuple[str, Any], ...]


def block_x() -> Number:
    return i32(jit.blockIdx.x)


def block_y() -> Number:
    return i32(jit.blockIdx.y)


def _teams() -> Number:
    return i32(jit.gridDim.x)


def _first_row() -> Number:
    return i32(jit.threadIdx.y)


def _first_lane() -> Number:
    return i32(jit.threadIdx.x)


def _sync() -> None:
    jit.syncthreads()


def shared_memory(dtype: type, size: int) -> DeviceArray:
    """An array that a block's threads share."""
    raise RuntimeError("shared memory exists only inside a CUDA kernel")


def local_array(size: int) -> DeviceArray:
    """Floats of one thread, zero at first. They lie in registers if every loop that indexes them is unrolled."""
    raise RuntimeError("local arrays exist only inside a CUDA kernel")


def _local_array() -> Any:
    """`cupyx.jit` has none, but one differs from shared memory only in how it is declared."""
    from cupyx.jit._cuda_types import Ptr, Scalar, SharedMem
    from cupyx.jit._internal_types import BuiltinFunc, Data

    class Local(SharedMem):  # type: ignore[misc]
        def declvar(self, name: str, _: Any) -> str:
            return f"float {name}[{self._size}] = {{}}"

    class Declare(BuiltinFunc):  # type: ignore[misc]
        def call_const(self, env: Any, size: int) -> Any:
            name = env.get_fresh_variable_name(prefix="_local")
            env.decls[name] = env.locals[name] = Data(name, Local(Scalar(np.float32), size))
            return Data(name, Ptr(Scalar(np.float32)))

    return Declare()


def block_names(namespace: Any, rows: int) -> dict[str, Any]:
    """What the names in `team` mean in a block of `rows` warps, given `cupyx.jit` or a stand-in for it."""
    return {
        "thread_row": _first_row,
        "thread_lane": _first_lane,
        "sync": _sync,
        "block_index": block_x,
        "block_count": _teams,
        "BLOCK_ROWS": rows,
        "BLOCK_LANES": WARP,
        "VECTOR_STEP": WARP,
        "jit": namespace,
        "shared_memory": namespace.shared_memory,
    }


def kinds(arguments: tuple[Any, ...]) -> tuple[Kind, ...]:
    """Of arrays and NumPy scalars."""
    return tuple((a.dtype, a.ndim, (flat := a.flags.c_contiguous), flat and a.nbytes < 2**31) for a in arguments)


def source(function: Callable[..., None], rows: int, of: tuple[Kind, ...], constants: Constants) -> Any:
    """The CUDA C++, as `code`, `func_name` and `options`. It needs no GPU."""
    import cupy
    import cupyx.jit
    from cupyx.jit._compile import transpile
    from cupyx.jit._cuda_types import CArray, Scalar, void

    # The usual `min` and `max` test for NaN, which takes several instructions.
    maths = {"abs": cupy.absolute, "min": cupy.fmin, "max": cupy.fmax}
    maths |= {name: getattr(cupy, name) for name in ("sqrt", "log", "arcsin", "arctan2")}
    names = {**block_names(cupyx.jit, rows), **maths, "local_array": _local_array(), **dict(constants)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        bound = rebind(function, cupyx.jit.rawkernel(device=True), names, {})
    types = [CArray(*kind) if kind[1] else Scalar(kind[0]) for kind in of]
    bounds = f"__launch_bounds__({WARP * rows}, {max(1, names.get('RESIDENT_WARPS', 32) // rows)})"
    made = transpile(bound, ['extern "C"', "__global__", bounds], "cuda", types, void)
    return made._replace(options=(*made.options, *OPTIONS))


def compile_kernel(
    function: Callable[..., None], warps: int, arguments: tuple[Any, ...], constants: dict[str, Any]
) -> Any:
    """Return `function` compiled for these arguments and for the current GPU. Raise `BackendError` if it cannot be."""
    import cupy

    return _compile(function, warps, kinds(arguments), tuple(constants.items()), cupy.cuda.runtime.getDevice())


@cache
def _compile(
    function: Callable[..., None], warps: int, types: tuple[Kind, ...], constants: Constants, device: int
) -> Any:
    """Compile by the same call as CuPy's launcher, which adds its headers and keeps the binary in the user's cache."""
    from cupy._core.core import compile_with_cache

    try:
        generated = source(function, warps, types, constants)
        module = compile_with_cache(source=generated.code, options=generated.options)
        return module.get_function(generated.func_name)
    except Exception as error:  # an old card, missing headers and an unwritable cache each raise a different type
        raise explain(error, "CUDA cannot compile fleeting's kernels") from error
