"""What a training run is asked to do, and the checks that turn a caller's arguments into that."""

from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike, fsdecode
from pathlib import Path
from typing import Any, get_args

import numpy as np

from fleeting.analysis.evaluation.corpus import ClassProtocol
from fleeting.analysis.methods.registry import MethodName
from fleeting.analysis.settings import Settings
from fleeting.errors import FleetingError
from fleeting.storage.regions_file import load_regions
from fleeting.validation import as_number

MIN_FPS = 10
MAX_FPS = 2000


class OptionError(FleetingError):
    """An option has a bad value, or does not go with another. The command line shows this as a usage error."""


@dataclass(frozen=True, kw_only=True)
class TrainingRequest:
    """The checked arguments of `train` or `evaluate`, which describe them."""

    corpora: list[Path]
    methods: list[MethodName]
    scores_folder: Path | None  # None measures no scores
    model_file: Path | None = None  # if given, the one method is also trained on everybody, and saved here
    settings: Settings
    protocol: ClassProtocol
    megc_list: Path | None = None
    test: Path | None = None
    fps: float | None
    coder: str | None
    backend: str
    cache: Path | None
    spotting: bool
    shuffle: bool = False
    features: bool = False
    overwrite: bool


def check_path(name: str, value: object) -> Path:
    """Return the value of the option `name` as a path."""
    if not isinstance(value, str | PathLike) or "\0" in fsdecode(value):
        raise OptionError(f"{name} must be a path, not {value!r}.")
    return Path(fsdecode(value))


def check_optional_path(name: str, value: object) -> Path | None:
    return None if value is None else check_path(name, value)


def check_corpora(value: object) -> list[Path]:
    """Return the paths of no corpus, of one, or of several."""
    return [check_path("A corpus", path) for path in _as_list(value)]


def check_choice(name: str, value: object, literal: Any) -> Any:
    """Return the value as a plain string, if it is one that the `Literal` type allows."""
    choices = get_args(literal)
    if not isinstance(value, str) or value not in choices:
        raise OptionError(f"{name} must be one of {', '.join(choices)}.")
    return str(value)


def check_methods(value: object) -> list[MethodName]:
    """Return the methods that are named, each once and in the standard order. The list is empty if none is."""
    named = {check_choice("--method", name, MethodName) for name in _as_list(value)}
    return [method for method in get_args(MethodName) if method in named]


def check_flag(name: str, value: object) -> bool:
    """Return a Python or NumPy boolean as a plain one. Anything else is refused, since "no" would count as true."""
    if not isinstance(value, bool | np.bool_):
        raise OptionError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_fps(value: object) -> float | None:
    if value is None:
        return None
    fps = as_number(value)
    if fps is None or not MIN_FPS <= fps <= MAX_FPS:
        raise OptionError(f"fps must be a number from {MIN_FPS} to {MAX_FPS}, not {value!r}.")
    return float(fps)  # as the command gives it, since 200 and 200.0 would be different keys in the feature cache


def check_coder(value: object) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str):
        raise OptionError(f"coder must be a name, not {value!r}.")
    return str(value)


def make_settings(sensitivity: object, regions: object) -> Settings:
    """Return the default settings, apart from a sensitivity and a file of regions where they are not None."""
    given: dict[str, Any] = {}
    if sensitivity is not None:
        given["sensitivity"] = sensitivity
    if regions is not None:
        given["regions"] = load_regions(check_path("regions", regions))
    return Settings(**given)


def _as_list(value: object) -> list[object]:
    """Return the items of an option that takes None, one value or several."""
    if value is None:
        return []
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        return [value]
    return list(value)
