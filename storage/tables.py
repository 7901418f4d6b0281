"""The columns of the events and frames tables.

Events as a coder left them, as a table.

A session's markers.
"""

from collections.abc import Iterable, Iterator
from dataclasses import fields
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, TextIO, get_type_hints

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fleeting.analysis.coding import BOUNDARIES, KINDS, NO_SPANS, CodedEvent, ReviewStatus, Timebase
from fleeting.analysis.events import Event, EventState
from fleeting.analysis.face.geometry import HEAD_COLUMNS
from fleeting.analysis.face.regions import REGION_NAMES
from fleeting.analysis.pipeline import ROW
from fleeting.analysis.settings import Status
from fleeting.camera.files.csv_log import csv_line, read_csv_log
from fleeting.errors import FleetingError
from fleeting.storage.files import write_csv

EVENT_COLUMNS: dict[str, Any] = {field.name: field.type for field in fields(Event) if field.name not in ("id", "state")}
BIN_NAMES = [f"{plane}{k}" for plane, count in (("xy", 8), ("yt", 12), ("xt", 12)) for k in range(count)]
CENTRES, DISPLACEMENTS = (
    [f"{region}_{axis}_px" for region, axis in product(REGION_NAMES, axes)] for axes in (("x", "y"), ("dx", "dy"))
)
PHASES = [f"{region}_phase" for region in REGION_NAMES]
# In the order of the pipeline's rows, which end in these as one run of float32.
MEASURES = [
    "micro_score",
    *HEAD_COLUMNS,
    *CENTRES,
    *DISPLACEMENTS,
    *PHASES,
    *(f"{region}_{name}" for region, name in product(REGION_NAMES, BIN_NAMES)),
]
FRAMES_SCHEMA = pa.schema([
    ("frame", pa.int64()), ("time_s", pa.float64()), ("status", pa.string()),
    *((name, pa.float32()) for name in MEASURES),
])  # fmt: skip


def event_cells(event: Event) -> tuple[Any, ...]:
    return tuple(getattr(event, name) for name in EVENT_COLUMNS)


def write_events(file: TextIO, events: Iterable[Event], header: bool = True) -> None:
    file.writelines(map(csv_line, [*[EVENT_COLUMNS] * header, *map(event_cells, events)]))


def read_events(path: Path) -> list[Event]:
    events = [Event(0, EventState.FINAL, *cells) for cells in read_csv_log(path, EVENT_COLUMNS)]
    for row, event in enumerate(events, 1):
        if event.kind not in KINDS or not event.onset_s <= event.offset_s:
            raise FleetingError(
                f"Event {row} of {path} has an unknown kind, or times that are missing or out of order."
            )
    return events


def measures_of(rows: NDArray[Any]) -> NDArray[np.float32]:
    """A (frames, MEASURES) view."""
    return rows.view("<f4").reshape(len(rows), ROW.itemsize // 4)[:, -len(MEASURES) :]


def frames_table(rows: NDArray[Any], known: dict[str, NDArray[Any]]) -> Any:
    """The pipeline's rows as an Arrow table, and beside them what their source knows of those frames."""
    measures = measures_of(rows).T
    names = [status.label.encode() for status in Status]
    labels = [names[status] for status in rows["status"].tolist()]
    ends = np.cumsum([0, *map(len, labels)], dtype=np.int32)
    statuses = pa.StringArray.from_buffers(len(labels), pa.py_buffer(ends), pa.py_buffer(b"".join(labels)))
    columns = [_column(rows["frame"]), _column(rows["time_s"]), statuses, *map(_column, np.ascontiguousarray(measures))]
    table = pa.Table.from_arrays(columns, schema=FRAMES_SCHEMA)
    for name, column in known.items():  # frames that were lost to the disk have rows, but no stamps
        values = column[rows["frame"][rows["frame"] < len(column)]]
        unknown = {"f": np.nan, "b": False}.get(values.dtype.kind, -1)
        table = table.append_column(
            name, _column(np.pad(values, (0, len(rows) - len(values)), constant_values=unknown))
        )
    return table


def _column(values: NDArray[Any]) -> Any:
    """`pa.array` would import pandas, which takes longer than analysing a short clip."""
    buffer = pa.py_buffer(
        np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    )
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


REVIEWED_COLUMNS = EVENT_COLUMNS | {"review": str, "coder": str} | {f"{name}_span_ms": float for name in BOUNDARIES}


def reviewed_cells(
    event: Event, verdict: ReviewStatus = ReviewStatus.UNREVIEWED, coder: str = "", spans_ms: Iterable[float] = NO_SPANS
) -> tuple[Any, ...]:
    return *event_cells(event), verdict.value, coder * (verdict is not ReviewStatus.UNREVIEWED), *spans_ms


def reviewed_rows(entries: Iterable[CodedEvent], clock: Timebase, coder: str) -> Iterator[tuple[Any, ...]]:
    for entry in entries:
        if entry.verdict is not ReviewStatus.REJECTED:
            yield reviewed_cells(entry.event(clock), entry.verdict, coder, entry.spans_ms(clock))


def export_events(path: Path, entries: Iterable[CodedEvent], clock: Timebase, coder: str) -> None:
    write_csv(path, REVIEWED_COLUMNS, reviewed_rows(entries, clock, coder))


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
