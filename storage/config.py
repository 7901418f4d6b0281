"""Settings from a TOML file, or from the run.json of an earlier analysis.

Adjusted regions, as JSON.
"""

import difflib
import json
import tomllib
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from fleeting.analysis.face.regions import REGION_NAMES, RegionAdjustment, RegionAdjustments, validate_regions
from fleeting.analysis.settings import Settings
from fleeting.camera.files.options import InputOptions
from fleeting.errors import FleetingError
from fleeting.storage.files import StorageError, atomic_write, check_version
from fleeting.storage.run_info import FORMAT_VERSION, RUN, RunInfo

REGIONS_VERSION = 1


def save_regions(path: Path, fits: RegionAdjustments) -> None:
    regions = {name: fit._asdict() for name, fit in zip(REGION_NAMES, fits, strict=True)}
    with atomic_write(path) as draft:
        draft.write_text(json.dumps({"format_version": REGIONS_VERSION, "regions": regions}, indent=2) + "\n")


def load_regions(path: Path) -> RegionAdjustments:
    try:
        content = dict(json.loads(path.read_bytes()))
        check_version(path, content.get("format_version"), REGIONS_VERSION)
        return validate_regions([RegionAdjustment(**content["regions"][name]) for name in REGION_NAMES])
    except StorageError:
        raise
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise StorageError(f"{path} does not hold regions ({error}). Save them again from the dashboard.") from error


SETTINGS, INPUT_OPTIONS = ([field.name for field in fields(kind)] for kind in (Settings, InputOptions))
FILES = "model", "regions", "manifest", "trials"  # named from the file's own folder
KEYS = [*SETTINGS, *INPUT_OPTIONS, "model", "manifest", "trials", "backend", "pictures"]
MAX_BYTES = 1 << 20


def read_config(path: Path) -> dict[str, Any]:
    """Checked values, by `KEYS`. Those of a run also have its `choices` and `model_sha256`."""
    from charset_normalizer import from_bytes

    path = path / RUN if path.is_dir() else path
    if path.stat().st_size > MAX_BYTES:
        raise StorageError(f"{path} is over {MAX_BYTES >> 20} MB, so it does not hold settings.")
    text = str(from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best())
    try:
        config = _of_run(path, json.loads(text)) if path.suffix.casefold() == ".json" else _of_toml(path, text)
        Settings(**pick_keys(config, SETTINGS))
        InputOptions(**pick_keys(config, INPUT_OPTIONS))
    except StorageError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise StorageError(f"{path} cannot be used as settings: {str(error).rstrip('.')}.") from error
    return config


def pick_keys(config: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    return {key: config[key] for key in keys if key in config}


def _of_toml(path: Path, text: str) -> dict[str, Any]:
    config: dict[str, Any] = {}
    for heading, content in tomllib.loads(text).items():  # a table, such as [settings], only groups keys
        for name, value in content.items() if isinstance(content, dict) else [(heading, content)]:
            key = name.casefold().replace("-", "_")
            if key not in KEYS:
                close = difflib.get_close_matches(key, KEYS, 1)
                hint = f"Did you mean {close[0]}?" if close else f"There are {', '.join(KEYS)}."
                raise StorageError(f"{path} has an unknown setting, {name!r}. {hint}")
            if key in config:
                raise FleetingError(f"{key} is set twice")
            config[key] = value
    for key in FILES:
        if isinstance(config.get(key), str):
            config[key] = path.parent / config[key].replace("\\", "/")
        elif key in config and key != "regions":
            raise FleetingError(f"{key} must be a file's name, in quotes")
    if isinstance(config.get("regions"), Path):
        config["regions"] = load_regions(config["regions"])
    if isinstance(config.get("face"), list):
        config["face"] = ",".join(map(str, config["face"]))
    if not isinstance(config.get("pictures", True), bool):
        raise FleetingError("pictures must be true or false, without quotes")
    if config.get("backend", "auto") not in ("auto", "cpu", "cuda"):
        raise FleetingError('backend must be "auto", "cpu" or "cuda"')
    return config


def _of_run(path: Path, content: dict[str, Any]) -> dict[str, Any]:
    check_version(path, content.get("format_version"), FORMAT_VERSION)
    run = RunInfo.from_dict(content)
    config = asdict(run.settings) | asdict(run.options) | {"pictures": run.pictures, "model_sha256": run.model_sha256}
    if run.model_file:
        config["model"] = Path(run.model_file)
    if run.options.face == "largest":  # the default, so any choices were made by clicking on a face
        config["choices"] = run.face_selections
    return config
