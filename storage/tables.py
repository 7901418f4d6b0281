"""The columns of the events and frames tables."""

import csv
import math
from collections.abc import Iterable
from dataclasses import fields
from itertools import product
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fleeting.analysis.events import Event
from fleeting.analysis.face.geometry import HEAD_COLUMNS
from fleeting.analysis.face.template import REGION_NAMES
from fleeting.analysis.status import Status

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


def write_events(file: TextIO, events: Iterable[Event], header: bool = True) -> None:
    table = csv.writer(file, lineterminator="\n")
    table.writerows([EVENT_COLUMNS] * header)
    for event in events:
        values = (getattr(event, name) for name in EVENT_COLUMNS)
        table.writerow("" if isinstance(value, float) and math.isnan(value) else value for value in values)


def frames_table(rows: NDArray[Any]) -> Any:
    """The pipeline's rows as an Arrow table."""
    measures = rows.view("<f4").reshape(len(rows), -1)[:, -len(MEASURES) :].T
    names = [status.label.encode() for status in Status]
    labels = [names[status] for status in rows["status"].tolist()]
    ends = np.cumsum([0, *map(len, labels)], dtype=np.int32)
    statuses = pa.StringArray.from_buffers(len(labels), pa.py_buffer(ends), pa.py_buffer(b"".join(labels)))
    columns = [_column(rows["frame"]), _column(rows["time_s"]), statuses, *map(_column, np.ascontiguousarray(measures))]
    return pa.Table.from_arrays(columns, schema=FRAMES_SCHEMA)


def _column(values: NDArray[Any]) -> Any:
    """`pa.array` would import pandas, which takes longer than analysing a short clip."""
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])
