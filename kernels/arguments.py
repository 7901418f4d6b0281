"""Converts the arguments that users give to `hog3d`, `lbp_top` and `tim`, and refuses those of the wrong type."""

import reprlib
from typing import Any

import numpy as np

from fleeting.arrays import DeviceArray
from fleeting.errors import FleetingError

INTEGER_KINDS = "iu"  # NumPy's letters for signed and unsigned integers
REAL_KINDS = "iuf"


def to_pixels(xp: Any, value: object, name: str, dimensions: tuple[int, ...] = (3,)) -> DeviceArray:
    """Return `value` as an array of real numbers, in the memory of `xp`, with one of these numbers of dimensions."""
    rule = f"{name} must be grey frames of shape (T, H, W)"
    try:
        pixels = xp.asarray(value)
    except (TypeError, ValueError) as error:
        raise FleetingError(f"{rule}, all of one size, and this {type(value).__name__} is not") from error
    if pixels.ndim not in dimensions or pixels.dtype.kind not in REAL_KINDS or 0 in pixels.shape[-2:]:
        raise FleetingError(f"{rule}, not {pixels.dtype} of shape {pixels.shape}")
    return pixels


def to_float(value: object, name: str) -> float:
    """Return a Python or NumPy number as a float."""
    return float(_to_array(value, (), REAL_KINDS, f"{name} must be a number"))


def to_int(value: object, name: str) -> int:
    """Return a Python or NumPy integer as an int."""
    return int(_to_array(value, (), INTEGER_KINDS, f"{name} must be a whole number"))


def to_three_floats(value: object, name: str) -> tuple[float, float, float]:
    """Return a tuple, list or array of three numbers as floats."""
    a, b, c = _to_array(value, (3,), REAL_KINDS, f"{name} must be three numbers")
    return float(a), float(b), float(c)


def to_three_ints(value: object, name: str) -> tuple[int, int, int]:
    """Return a tuple, list or array of three integers as ints."""
    a, b, c = _to_array(value, (3,), INTEGER_KINDS, f"{name} must be three whole numbers")
    return int(a), int(b), int(c)


def _to_array(value: object, shape: tuple[int, ...], kinds: str, rule: str) -> Any:
    """Return `value` as an array of this shape and one of these kinds, or raise an error that states `rule`."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        array = None
    if array is None or array.shape != shape or array.dtype.kind not in kinds:
        one_line = " ".join(reprlib.repr(value).split())
        raise FleetingError(f"{rule}, not {one_line}")
    return array
