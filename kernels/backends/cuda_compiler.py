"""Compiles plain Python functions for CUDA with `cupyx.jit`.

That interface is experimental, so no other module touches it. Its own launcher is bypassed, because that takes no
compiler options and works out every type afresh at each launch.
"""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fleeting.arrays import DeviceArray
from fleeting.kernels.backends.cuda_device import explain
from fleeting.kernels.backends.portable import Number, i32, rebind

WARP = 32  # threads that run in step. A thread block is WARP lanes wide, and has a row for each warp
DEFAULT_RESIDENT_WARPS = 32  # which leaves each thread 64 registers
# Square roots and quotients may be off by two units in the last place, and taking a row of an array asserts nothing.
NVRTC_OPTIONS = ("--prec-sqrt=false", "--prec-div=false", "-DNDEBUG")

# An argument's dtype, its number of dimensions, whether it is contiguous, and whether 32 bits can index it.
ArgumentType = tuple[np.dtype[Any], int, bool, bool]
Constants = tuple[tuple[str, Any], ...]

# The functions from here to `local_array` run only inside kernels, where `block_names` binds this to `cupyx.jit`.
jit: Any = None


def block_x() -> Number:
    """Return this thread block's index along the grid's first axis."""
    return i32(jit.blockIdx.x)


def block_y() -> Number:
    """Return this thread block's index along the grid's second axis."""
    return i32(jit.blockIdx.y)


def _block_count() -> Number:
    return i32(jit.gridDim.x)


def _thread_row() -> Number:
    return i32(jit.threadIdx.y)


def _thread_lane() -> Number:
    return i32(jit.threadIdx.x)


def _sync() -> None:
    jit.syncthreads()


def shared_memory(dtype: type, size: int) -> DeviceArray:
    """Return an uninitialized array that the threads of a block share."""
    raise RuntimeError("shared memory exists only inside a CUDA kernel")


def local_array(size: int) -> DeviceArray:
    """Return float32 zeros that belong to one thread. They lie in registers if every loop over them is unrolled."""
    raise RuntimeError("local arrays exist only inside a CUDA kernel")


def _define_local_array() -> Any:
    """Return `local_array` as a built-in of `cupyx.jit`, which has none. It is shared memory, declared differently."""
    from cupyx.jit._cuda_types import Ptr, Scalar, SharedMem
    from cupyx.jit._internal_types import BuiltinFunc, Data

    class LocalArrayType(SharedMem):  # type: ignore[misc]
        def declvar(self, name: str, _: Any) -> str:
            return f"float {name}[{self._size}] = {{}}"

    class LocalArray(BuiltinFunc):  # type: ignore[misc]
        def call_const(self, env: Any, size: int) -> Any:
            name = env.get_fresh_variable_name(prefix="_local")
            variable = Data(name, LocalArrayType(Scalar(np.float32), size))
            env.decls[name] = variable
            env.locals[name] = variable
            return Data(name, Ptr(Scalar(np.float32)))

    return LocalArray()


def block_names(namespace: Any, warps: int) -> dict[str, Any]:
    """Return what the names in `portable` mean in a block of `warps` warps, given `cupyx.jit` or a stand-in for it."""
    return {
        "thread_row": _thread_row,
        "thread_lane": _thread_lane,
        "sync": _sync,
        "block_index": block_x,
        "block_count": _block_count,
        "BLOCK_ROWS": warps,
        "BLOCK_LANES": WARP,
        "VECTOR_STEP": WARP,
        "jit": namespace,
        "shared_memory": namespace.shared_memory,
    }


def argument_types(arguments: tuple[Any, ...]) -> tuple[ArgumentType, ...]:
    """Return the types of a kernel's arguments, which are arrays and NumPy scalars."""
    types = []
    for argument in arguments:
        contiguous = argument.flags.c_contiguous
        has_32_bit_indices = contiguous and argument.nbytes < 2**31
        types.append((argument.dtype, argument.ndim, contiguous, has_32_bit_indices))
    return tuple(types)


def generate_source(
    function: Callable[..., None], warps: int, types: tuple[ArgumentType, ...], constants: Constants
) -> Any:
    """Translate a kernel to CUDA C++, and return its `code`, `func_name` and `options`. This needs no GPU.

    `constants` replace the globals of the same names, so that loops over them can be unrolled. The one called
    RESIDENT_WARPS says how many warps must fit on a multiprocessor at once, which limits each thread's registers.
    """
    import cupy
    import cupyx.jit
    from cupyx.jit._compile import transpile
    from cupyx.jit._cuda_types import CArray, Scalar, void

    names = {
        **block_names(cupyx.jit, warps),
        "abs": cupy.absolute,
        "min": cupy.fmin,  # the usual `min` and `max` test for NaN, which takes several instructions
        "max": cupy.fmax,
        "sqrt": cupy.sqrt,
        "log": cupy.log,
        "arcsin": cupy.arcsin,
        "arctan2": cupy.arctan2,
        "local_array": _define_local_array(),
        **dict(constants),
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # that `cupyx.jit` is experimental
        bound = rebind(function, cupyx.jit.rawkernel(device=True), names, {})
    cuda_types = [CArray(dtype, ndim, *layout) if ndim else Scalar(dtype) for dtype, ndim, *layout in types]
    resident_blocks = max(1, names.get("RESIDENT_WARPS", DEFAULT_RESIDENT_WARPS) // warps)
    attributes = ['extern "C"', "__global__", f"__launch_bounds__({WARP * warps}, {resident_blocks})"]
    source = transpile(bound, attributes, "cuda", cuda_types, void)
    return source._replace(options=(*source.options, *NVRTC_OPTIONS))


def compile_kernel(
    function: Callable[..., None], warps: int, arguments: tuple[Any, ...], constants: dict[str, Any]
) -> Any:
    """Return `function` compiled for these arguments and for the current GPU. Raise `BackendError` if it cannot be."""
    import cupy

    device = cupy.cuda.runtime.getDevice()
    return _compile(function, warps, argument_types(arguments), tuple(constants.items()), device=device)


@cache
def _compile(
    function: Callable[..., None], warps: int, types: tuple[ArgumentType, ...], constants: Constants, device: int
) -> Any:
    """Compile by the same call as CuPy's launcher, which adds its headers and keeps the binary in the user's cache.

    `device` is only part of the key under which the loaded kernel is remembered.
    """
    from cupy._core.core import compile_with_cache

    try:
        source = generate_source(function, warps, types, constants)
        module = compile_with_cache(source=source.code, options=source.options)
        return module.get_function(source.func_name)
    except Exception as error:  # an old card, missing headers and an unwritable cache each raise a different type
        raise explain(error, "CUDA cannot compile fleeting's kernels") from error
