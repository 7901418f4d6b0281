"""Adjusted regions, as JSON."""

import json
from pathlib import Path

from fleeting.analysis.face.regions import RegionAdjustment, RegionAdjustments, validate_regions
from fleeting.analysis.face.template import REGION_NAMES
from fleeting.storage.files import StorageError, atomic_write, check_version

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
