"""The columns of the events and frames tables."""

import csv
import io
import math
from collections.abc import Iterable
from dataclasses import fields
from itertools import product
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fleeting.analysis.events import Event, State
from fleeting.analysis.face.geometry import HEAD_COLUMNS
from fleeting.analysis.face.template import REGION_NAMES
from fleeting.analysis.pipeline import ROW
from fleeting.analysis.status import Status
from fleeting.camera.recording import Recording

EVENT_COLUMNS: dict[str, Any] = {field.name: field.type for field in fields(Event) if field.name not in ("id", "state")}
BIN_NAMES = [f"{plane}{k}" for plane, count in (("xy", 8), ("yt", 12), ("xt", 12)) for k in range(count)]
# In the order of the pipeline's rows, which end in these as one run of float32.
MEASURES = [
    "micro_score",
    *HEAD_COLUMNS,
    *(f"{region}_{axis}_px" for region, axis in product(REGION_NAMES, ("dx", "dy"))),
    *(f"{region}_{name}" for region, name in product(REGION_NAMES, BIN_NAMES)),
]
FRAMES_SCHEMA = pa.schema([
    ("frame", pa.int64()), ("time_s", pa.float64()), ("status", pa.string()),
    *((name, pa.float32()) for name in MEASURES),
])  # fmt: skip
STAMP_COLUMNS = {"device_id": -1, "device_s": np.nan, "host_s": np.nan, "capture_host_s": np.nan, "lines": -1}


def write_events(file: TextIO, events: Iterable[Event], header: bool = True) -> None:
    table = csv.writer(file, lineterminator="\n")
    table.writerows([EVENT_COLUMNS] * header)
    for event in events:
        values = (getattr(event, name) for name in EVENT_COLUMNS)
        table.writerow("" if isinstance(value, float) and math.isnan(value) else value for value in values)


def read_events(text: str) -> list[Event]:
    parse: dict[type, Any] = {
        float: lambda cell: float(cell or "nan"),
        int: int,
        str: str,
        bool: {"True": True, "False": False}.__getitem__,
    }
    table = csv.DictReader(io.StringIO(text))
    if missing := [name for name in EVENT_COLUMNS if name not in (table.fieldnames or ())]:
        raise ValueError(f"it has no column {missing[0]}")
    return [
        Event(number, State.FINAL, **{name: parse[kind](row[name]) for name, kind in EVENT_COLUMNS.items()})
        for number, row in enumerate(table)
    ]


def frames_table(rows: NDArray[Any], recording: Recording | None = None) -> Any:
    """The pipeline's rows as an Arrow table, and beside them what a recording knows of those frames."""
    measures = rows.view("<f4").reshape(len(rows), ROW.itemsize // 4)[:, -len(MEASURES) :].T
    names = [status.label.encode() for status in Status]
    labels = [names[status] for status in rows["status"].tolist()]
    ends = np.cumsum([0, *map(len, labels)], dtype=np.int32)
    statuses = pa.StringArray.from_buffers(len(labels), pa.py_buffer(ends), pa.py_buffer(b"".join(labels)))
    columns = [_column(rows["frame"]), _column(rows["time_s"]), statuses, *map(_column, np.ascontiguousarray(measures))]
    table = pa.Table.from_arrays(columns, schema=FRAMES_SCHEMA)
    if recording:
        stamps = recording.stamps[rows["frame"][rows["frame"] < len(recording.stamps)]]
        for name, unknown in STAMP_COLUMNS.items():  # frames that were lost to the disk have rows, but no stamps
            values = np.pad(stamps[name], (0, len(rows) - len(stamps)), constant_values=unknown)
            table = table.append_column(name, _column(values))
    return table


def _column(values: NDArray[Any]) -> Any:
    """`pa.array` would import pandas, which takes longer than analysing a short clip."""
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])
