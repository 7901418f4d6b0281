"""Compiles plain functions with Numba: cached, free of the GIL, and with no reference counting in the loops."""

import hashlib
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba

from fleeting.kernels.backends.portable import rebind
from fleeting.kernels.backends.simd import NAMES

P = ParamSpec("P")
R = TypeVar("R")

_FAST = {"contract", "nsz", "nnan", "ninf", "arcp"}
_callees: dict[Any, Any] = {}


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function`, and every plain function that it calls. None of them may allocate an array."""
    entry = rebind(function, _compile, NAMES, _callees)
    # Numba's cache watches only the entry's own file, so the name also carries a digest of all that it may inline.
    entry.__qualname__ += "_" + _digest_for(function)
    return cast(Callable[P, R], _compile(entry, cache=True, nogil=True))


def _compile(function: Any, **options: bool) -> Any:
    flags = _FAST | {"reassoc"} if getattr(function, "reorders", False) else _FAST
    wrappers = {} if options else {"no_cpython_wrapper": True, "forceinline": True}
    return numba.njit(fastmath=flags, error_model="numpy", _nrt=False, no_cfunc_wrapper=True, **wrappers, **options)(
        function
    )


def _digest_for(function: Callable[..., Any]) -> str:
    """A digest of all the source code that `function` could inline.

    Code in `kernels` imports from no other folder, so edits elsewhere leave its compiled kernels alone.
    """
    if function.__module__.startswith("fleeting.kernels."):
        return source_digest("kernels")
    return source_digest("kernels", "camera", "analysis")


@cache
def source_digest(*packages: str) -> str:
    """A short hash of every Python file in these subpackages of fleeting, at any depth."""
    digest = hashlib.sha256()
    for package in packages:
        folder = Path(import_module(f"fleeting.{package}").__path__[0])
        for file in sorted(folder.rglob("*.py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()[:8]
