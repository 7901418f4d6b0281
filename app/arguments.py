"""Checks of the paths and flags that a caller passes to the public functions."""

import os
from numbers import Integral
from pathlib import Path

import numpy as np

from fleeting.errors import FleetingError


def validate_path(name: str, value: object) -> Path:
    """Return the argument called `name` as a `Path`, or raise `FleetingError` if it cannot be one."""
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or "\0" in text:
        raise FleetingError(f"{name} must be a path, not {value!r}.")
    return Path(text)


def validate_flag(name: str, value: object) -> bool:
    """Return the argument called `name` as a bool, or raise `FleetingError`.

    Truthiness is not enough: `overwrite="no"` would replace files, and `pictures="no"` would show a face.
    """
    if not isinstance(value, Integral | np.bool_) or value not in (0, 1):
        raise FleetingError(f"{name} must be True or False, not {value!r}.")
    return bool(value)
