"""A session's markers: a table that is appended to as they come."""

import csv
import io
import math
from pathlib import Path
from typing import NamedTuple

from fleeting.camera.recording import whole_lines
from fleeting.storage.files import as_cell, from_cell

MARKERS = "markers.csv"
MOST_CHARACTERS = 2000


class Marker(NamedTuple):
    time_s: float  # NaN if no frame ever came
    text: str
    source: str
    host_s: float


def start_markers(folder: Path) -> None:
    (folder / MARKERS).write_text(",".join(Marker._fields) + "\n", newline="")


def append_marker(folder: Path, marker: Marker) -> None:
    time_s = "" if math.isnan(marker.time_s) else f"{marker.time_s:.6f}"
    with (folder / MARKERS).open("a", encoding="utf-8", errors="replace", newline="") as file:
        cells = time_s, as_cell(marker.text), as_cell(marker.source), f"{marker.host_s:.6f}"
        csv.writer(file, lineterminator="\n").writerow(cells)


def read_markers(folder: Path) -> list[Marker]:
    """In order of time."""
    _, *rows = csv.reader(io.StringIO(whole_lines(folder / MARKERS)))
    markers = (Marker(float(t or "nan"), from_cell(text), from_cell(by), float(host)) for t, text, by, host in rows)
    return sorted(markers, key=lambda marker: marker.host_s)
