"""Compiles plain Python functions with Numba.

Kernels are cached on disk, release the GIL, and count no references in their loops.
"""

import hashlib
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba

from fleeting.kernels.backends.portable import may_reorder, rebind
from fleeting.kernels.backends.simd import PORTABLE_NAMES

P = ParamSpec("P")
R = TypeVar("R")

# LLVM may fuse multiplies with adds, ignore the sign of zero, assume that there is no NaN or infinity, and replace a
# division by a multiplication. It may reorder sums only where `portable.allow_reordering` says so.
_FAST_MATH = {"contract", "nsz", "nnan", "ninf", "arcp"}
_compiled_callees: dict[Any, Any] = {}
_compiled_kernels: dict[Any, Any] = {}


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function`, with every plain function that it calls inlined. None of them may allocate an array."""
    entry = rebind(function, _compile_callee, PORTABLE_NAMES, _compiled_callees)
    # Numba's cache watches only the entry's own file, so the name also carries a digest of all that it may inline.
    entry.__qualname__ += "_" + _digest_for(function)
    return cast(Callable[P, R], _compile(entry, cache=True, nogil=True))


def compile_once(function: Callable[..., None]) -> Any:
    """Return `kernel(function)`. Every call gives the same object, even calls that threads make at the same time."""
    if function not in _compiled_kernels:
        _compiled_kernels.setdefault(function, kernel(function))
    return _compiled_kernels[function]


def _compile_callee(function: Any) -> Any:
    return _compile(function, no_cpython_wrapper=True, forceinline=True)


def _compile(function: Any, **options: bool) -> Any:
    fast_math = _FAST_MATH | {"reassoc"} if may_reorder(function) else _FAST_MATH
    decorate = numba.njit(fastmath=fast_math, error_model="numpy", _nrt=False, no_cfunc_wrapper=True, **options)
    return decorate(function)


def _digest_for(function: Callable[..., Any]) -> str:
    """Return a digest of all the source code that `function` could inline.

    Code in `kernels` imports from no other folder, so edits elsewhere leave its compiled kernels alone.
    """
    if function.__module__.startswith("fleeting.kernels."):
        return source_digest("kernels")
    return source_digest("kernels", "camera", "analysis")


@cache
def source_digest(*packages: str) -> str:
    """Return a short hash of every Python file in these subpackages of fleeting, at any depth."""
    digest = hashlib.sha256()
    for package in packages:
        folder = Path(import_module(f"fleeting.{package}").__path__[0])
        for file in sorted(folder.rglob("*.py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()[:8]
