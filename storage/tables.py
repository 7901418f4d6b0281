"""The columns of the stored tables, and the conversions to and from them.

There are four: the detected events (events.csv), the events as a coder left them, the frames (frames.parquet) and a
live session's markers (markers.csv).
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
from fleeting.analysis.signals.columns import SIGNAL_COLUMNS
from fleeting.arrays import Float32Array
from fleeting.camera.files.csv_log import format_csv_line, read_csv_log
from fleeting.errors import FleetingError
from fleeting.storage.files import write_csv
from fleeting.validation import MAX_AMOUNT

# The two tables of events. Each maps its columns' names to their types.
EVENT_COLUMNS: dict[str, Any] = {field.name: field.type for field in fields(Event) if field.name not in ("id", "state")}
REVIEWED_COLUMNS = EVENT_COLUMNS | {"review": str, "coder": str} | {f"{name}_span_ms": float for name in BOUNDARIES}

# The table of frames.
BINS_PER_PLANE = {"xy": 8, "yt": 12, "xt": 12}
BIN_NAMES = [f"{plane}{index}" for plane, bins in BINS_PER_PLANE.items() for index in range(bins)]
CENTRES = [f"{region}_{axis}_px" for region, axis in product(REGION_NAMES, ("x", "y"))]
DISPLACEMENTS = [f"{region}_{axis}_px" for region, axis in product(REGION_NAMES, ("dx", "dy"))]
PHASES = [f"{region}_phase" for region in REGION_NAMES]
HISTOGRAMS = [f"{region}_{name}" for region, name in product(REGION_NAMES, BIN_NAMES)]
# Each of the pipeline's rows ends in these values, in this order, as one unbroken run of float32.
MEASURES = ["micro_score", *HEAD_COLUMNS, *CENTRES, *DISPLACEMENTS, *PHASES, *HISTOGRAMS]
FRAME_COLUMNS = ["frame", "time_s", "status", *MEASURES]  # the source's own columns follow, and then the signals
SIGNALS_TABLE_COLUMNS = ["frame", "time_s", *SIGNAL_COLUMNS]

# The table of markers.
MARKERS = "markers.csv"
MAX_MARKER_CHARACTERS = 2000  # of a marker's text


class Marker(NamedTuple):
    """A row of markers.csv: a note of something that happened during a live session, such as a stimulus."""

    time_s: float  # on the frames' clock; NaN if no frame ever came
    text: str
    source: str  # how it arrived
    host_s: float  # on the computer's clock


def read_markers(folder: Path) -> list[Marker]:
    """Return a folder's markers in order of time. There are none if it has no such file."""
    path = folder / MARKERS
    if not path.exists():
        return []
    markers = [Marker(*row) for row in read_csv_log(path, get_type_hints(Marker))]
    return sorted(markers, key=lambda marker: marker.time_s)


def event_cells(event: Event) -> tuple[Any, ...]:
    """Return an event as a row of `EVENT_COLUMNS`."""
    return tuple(getattr(event, name) for name in EVENT_COLUMNS)


def write_events(file: TextIO, events: Iterable[Event], header: bool = True) -> None:
    """Write events as lines of events.csv."""
    if header:
        file.write(format_csv_line(EVENT_COLUMNS))
    file.writelines(format_csv_line(event_cells(event)) for event in events)


def read_events(path: Path) -> list[Event]:
    """Read and check an events.csv. Ids are not stored, so every event has the id 0."""
    events = [Event(0, EventState.FINAL, *cells) for cells in read_csv_log(path, EVENT_COLUMNS)]
    for number, event in enumerate(events, 1):
        times_in_order = -MAX_AMOUNT <= event.onset_s <= event.offset_s <= MAX_AMOUNT  # false for NaN too
        if event.kind not in KINDS or not times_in_order:
            raise FleetingError(
                f"Event {number} of {path} has an unknown kind, or times that are missing or out of order."
            )
        if any(abs(frame) > MAX_AMOUNT for frame in (event.onset_frame, event.apex_frame, event.offset_frame)):
            raise FleetingError(f"Event {number} of {path} has a frame number that is too large.")
    return events


def reviewed_cells(
    event: Event, verdict: ReviewStatus = ReviewStatus.UNREVIEWED, coder: str = "", spans_ms: Iterable[float] = NO_SPANS
) -> tuple[Any, ...]:
    """Return an event as a row of `REVIEWED_COLUMNS`. An unreviewed event has no coder."""
    if verdict is ReviewStatus.UNREVIEWED:
        coder = ""
    return *event_cells(event), verdict.value, coder, *spans_ms


def reviewed_rows(events: Iterable[CodedEvent], timebase: Timebase, coder: str) -> Iterator[tuple[Any, ...]]:
    """Yield a row of `REVIEWED_COLUMNS` for each event that was not rejected."""
    for coded in events:
        if coded.verdict is not ReviewStatus.REJECTED:
            yield reviewed_cells(coded.to_event(timebase), coded.verdict, coder, coded.spans_ms(timebase))


def export_events(path: Path, events: Iterable[CodedEvent], timebase: Timebase, coder: str) -> None:
    """Write the events that were not rejected to a CSV file of `REVIEWED_COLUMNS`."""
    write_csv(path, REVIEWED_COLUMNS, reviewed_rows(events, timebase, coder))


def view_measures(rows: NDArray[Any]) -> NDArray[np.float32]:
    """Return the `MEASURES` of the pipeline's rows as a (frames, measures) view."""
    floats_per_row = ROW.itemsize // np.dtype(np.float32).itemsize
    return rows.view("<f4").reshape(len(rows), floats_per_row)[:, -len(MEASURES) :]


def frames_table(rows: NDArray[Any], extra_columns: dict[str, NDArray[Any]], signals: Float32Array | None) -> Any:
    """Convert the pipeline's rows to an Arrow table.

    `extra_columns` hold what the source knows of every frame, such as its timestamp, and are indexed by frame number.
    `signals` are these rows' (frames, SIGNAL_COLUMNS), or None if the results have none.
    """
    columns = [_to_arrow(rows["frame"]), _to_arrow(rows["time_s"]), _status_labels(rows["status"])]
    columns += [_to_arrow(measure) for measure in np.ascontiguousarray(view_measures(rows).T)]
    columns += [_to_arrow(_values_at(column, rows["frame"])) for column in extra_columns.values()]
    names = [*FRAME_COLUMNS, *extra_columns]
    if signals is not None:
        columns += [_to_arrow(signal) for signal in signals.T]
        names += SIGNAL_COLUMNS
    return pa.Table.from_arrays(columns, names=names)


def signals_table(rows: NDArray[Any], signals: Float32Array) -> Any:
    """Return the `SIGNALS_TABLE_COLUMNS` of the pipeline's rows as an Arrow table."""
    columns = [rows["frame"], rows["time_s"], *signals.T]
    return pa.Table.from_arrays([_to_arrow(column) for column in columns], names=SIGNALS_TABLE_COLUMNS)


def _values_at(column: NDArray[Any], frames: NDArray[np.int64]) -> NDArray[Any]:
    """Return a column's values at these ascending frame numbers, and NaN, False or -1 for those past its end.

    A column ends early when the disk failed to take the last frames of a session, which still have rows.
    """
    values = column[frames[frames < len(column)]]
    unknown = {"f": np.nan, "b": False}.get(values.dtype.kind, -1)
    return np.pad(values, (0, len(frames) - len(values)), constant_values=unknown)


def _status_labels(statuses: NDArray[Any]) -> Any:
    """Convert `Status` numbers to an Arrow array of their labels, without `pa.array` (see `_to_arrow`)."""
    label_by_status = [status.label.encode() for status in Status]
    labels = [label_by_status[status] for status in statuses.tolist()]
    offsets = np.cumsum([0, *map(len, labels)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(labels), pa.py_buffer(offsets), pa.py_buffer(b"".join(labels)))


def _to_arrow(values: NDArray[Any]) -> Any:
    """Convert a NumPy vector to Arrow. `pa.array` would import pandas, which is slower than analysing a short clip."""
    content = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(content)])
