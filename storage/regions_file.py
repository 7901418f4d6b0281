"""Reads and writes the JSON file of adjusted regions of interest, which the dashboard saves and `--regions` takes."""

from pathlib import Path

from fleeting.analysis.face.regions import REGION_NAMES, RegionAdjustment, RegionAdjustments, validate_regions
from fleeting.storage.files import PARSE_ERRORS, StorageError, describe_error, read_versioned_json, write_json

REGIONS_VERSION = 1


def save_regions(path: Path, adjustments: RegionAdjustments) -> None:
    """Write a regions file, with each region's shift and size under its name."""
    regions = {name: adjustment._asdict() for name, adjustment in zip(REGION_NAMES, adjustments, strict=True)}
    write_json(path, {"format_version": REGIONS_VERSION, "regions": regions})


def load_regions(path: Path) -> RegionAdjustments:
    """Read and check a regions file."""
    try:
        regions = read_versioned_json(path, REGIONS_VERSION)["regions"]
        return validate_regions([RegionAdjustment(**regions[name]) for name in REGION_NAMES])
    except StorageError:
        raise
    except PARSE_ERRORS as error:
        raise StorageError(
            f"{path} does not hold regions ({describe_error(error)}). Save them again from the dashboard."
        ) from error
