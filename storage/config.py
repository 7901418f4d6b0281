"""Reads the file that `--config` takes: a TOML file, or the run.json of an earlier analysis in order to repeat it."""

import difflib
import json
import tomllib
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

from fleeting.analysis.settings import Settings
from fleeting.camera.chunk import FaceSelection
from fleeting.camera.files.options import InputOptions
from fleeting.errors import FleetingError
from fleeting.storage.files import PARSE_ERRORS, StorageError, check_version, decode_text, describe_error, is_valid_path
from fleeting.storage.regions_file import load_regions
from fleeting.storage.run_info import FORMAT_VERSION, RUN

SETTINGS = [field.name for field in fields(Settings)]
INPUT_OPTIONS = [field.name for field in fields(InputOptions)]
KEYS = [*SETTINGS, *INPUT_OPTIONS, "model", "manifest", "trials", "backend", "pictures"]
PATH_KEYS = "model", "regions", "manifest", "trials"  # these name files, relative to the TOML file's folder
MAX_BYTES = 1 << 20


def read_config(path: Path) -> dict[str, Any]:
    """Return the checked values of a TOML file, a run.json or a results folder, by their names in `KEYS`.

    Those of a run.json also include its `model_sha256` and, where they apply, its face selections as `choices`.
    """
    if path.is_dir():
        path = path / RUN
    if path.stat().st_size > MAX_BYTES:
        raise StorageError(f"{path} is over {MAX_BYTES >> 20} MB, so it does not hold settings.")
    text = decode_text(path.read_bytes())
    if text is None:
        raise StorageError(f"{path} cannot be used as settings: it is not text.")

    parse = _parse_run if path.suffix.casefold() == ".json" else _parse_toml
    try:
        config = parse(path, text)
        # These two are built only for the checks that they make.
        Settings(**pick_keys(config, SETTINGS))
        InputOptions(**pick_keys(config, INPUT_OPTIONS))
    except StorageError:
        raise
    except PARSE_ERRORS as error:
        raise StorageError(f"{path} cannot be used as settings: {describe_error(error)}.") from error
    return config


def pick_keys(config: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    """Return the part of `config` that has these keys."""
    return {key: config[key] for key in keys if key in config}


def _parse_toml(path: Path, text: str) -> dict[str, Any]:
    """Return the values of a TOML file. The caller checks those that belong to `Settings` and `InputOptions`."""
    config: dict[str, Any] = {}
    for name, value in _flatten_tables(tomllib.loads(text)):
        key = _normalize_key(path, name)
        if key in config:
            raise FleetingError(f"{key} is set twice")
        config[key] = value

    for key in PATH_KEYS:
        if isinstance(config.get(key), str):
            config[key] = path.parent / _parse_path(key, config[key].replace("\\", "/"))
        elif key in config and key != "regions":  # regions may also be given as rows of numbers
            raise FleetingError(f"{key} must be a file's name, in quotes")
    if isinstance(config.get("regions"), Path):
        config["regions"] = load_regions(config["regions"])
    if isinstance(config.get("face"), list):  # a point, [x, y]
        config["face"] = ",".join(map(str, config["face"]))
    if not isinstance(config.get("pictures", True), bool):
        raise FleetingError("pictures must be true or false, without quotes")
    if config.get("backend", "auto") not in ("auto", "cpu", "cuda"):
        raise FleetingError('backend must be "auto", "cpu" or "cuda"')
    return config


def _flatten_tables(document: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield each name and value. A table, such as [settings], only groups keys, so its own name is ignored."""
    for name, value in document.items():
        if isinstance(value, dict):
            yield from value.items()
        else:
            yield name, value


def _normalize_key(path: Path, name: str) -> str:
    """Return the one of `KEYS` that `name` spells, in any letter case and with hyphens or underscores."""
    key = name.casefold().replace("-", "_")
    if key in KEYS:
        return key
    similar = difflib.get_close_matches(key, KEYS, n=1)
    hint = f"Did you mean {similar[0]}?" if similar else f"There are {', '.join(KEYS)}."
    raise StorageError(f"{path} has an unknown setting, {name!r}. {hint}")


def _parse_path(key: str, name: str) -> Path:
    if not is_valid_path(name):
        raise FleetingError(f"{key} is {name!r}, which cannot be a file's name")
    return Path(name)


def _parse_run(path: Path, text: str) -> dict[str, Any]:
    """Return the values of a run.json that are needed to repeat its analysis.

    It is deliberately not checked as a `RunInfo`: users trim and edit these files, and other keys do not matter here.
    """
    run = json.loads(text)
    check_version(path, run.get("format_version"), FORMAT_VERSION)
    config = pick_keys(run["settings"], SETTINGS) | pick_keys(run.get("options", {}), INPUT_OPTIONS)
    config["pictures"] = bool(run.get("pictures", True))
    config["model_sha256"] = run["model_sha256"]
    if run["model_file"]:
        config["model"] = _parse_path("model_file", run["model_file"])
    if config.get("face", "largest") == "largest":  # the default, so any selections were made by clicking on a face
        config["choices"] = [
            FaceSelection(int(choice["frame"]), float(choice["x"]), float(choice["y"])) for choice in run["choices"]
        ]
    return config
