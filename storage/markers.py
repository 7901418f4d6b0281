"""A session's markers."""

from pathlib import Path
from typing import NamedTuple, get_type_hints

from fleeting.camera.logs import read_csv_log

MARKERS = "markers.csv"
MAX_CHARACTERS = 2000


class Marker(NamedTuple):
    time_s: float  # NaN if no frame ever came
    text: str
    source: str
    host_s: float


def read_markers(folder: Path) -> list[Marker]:
    """In order of time."""
    rows = read_csv_log(folder / MARKERS, get_type_hints(Marker)) if (folder / MARKERS).exists() else []
    return sorted(map(Marker._make, rows), key=lambda marker: marker.time_s)
