"""Writes Excel workbooks, and the per-frame table as CSV."""

import json
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xlsxwriter
from numpy.typing import NDArray
from pyarrow import csv

from fleeting.analysis.coding import KINDS
from fleeting.app.exports.events import ReviewedEvents
from fleeting.app.study.tables import EVENT_HEADER, TRIAL_HEADER, StudyTables
from fleeting.storage.files import StorageError
from fleeting.storage.results_reader import ResultsFolder

MAX_SHEET_ROWS = 1_048_575  # Excel's limit, less the header
MIN_COLUMN_WIDTH = 11  # in characters
RUN_COLUMN_WIDTH = 34
ROWS_PER_BATCH = 4096  # read from frames.parquet at a time
ROWS_PER_TASK = 512  # formatted by one thread at a time
FIRST_EVENT_COLUMN = 3  # after the frame's number, time and status


class _Sheet(NamedTuple):
    name: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]


def write_xlsx(path: Path, tables: StudyTables, results: ResultsFolder | None = None) -> None:
    """Write a workbook of events and trials. Given one video's `results`, add its markers and its run.json."""
    sheets = [_Sheet("events", EVENT_HEADER, tables.events), _Sheet("trials", TRIAL_HEADER, tables.trials)]
    if results is not None:
        markers = [(marker.time_s, marker.text, marker.source) for marker in results.markers]
        sheets.append(_Sheet("markers", ("time_s", "text", "source"), markers))
        sheets.append(_Sheet("run", ("key", "value"), list(_flatten(results.run.to_dict()))))
    for sheet in sheets:
        if len(sheet.rows) > MAX_SHEET_ROWS:
            raise StorageError(f"There are more {sheet.name} than a workbook holds. Use the CSV tables.")
    options = {"strings_to_formulas": False, "strings_to_urls": False, "in_memory": True}
    with path.open("wb") as file, xlsxwriter.Workbook(file, options) as workbook:
        for sheet in sheets:
            _add_sheet(workbook, sheet)


def _add_sheet(workbook: Any, sheet: _Sheet) -> None:
    """Add a sheet with a bold, frozen header. A cell that holds empty text, None or NaN is left blank."""
    worksheet = workbook.add_worksheet(sheet.name)
    worksheet.write_row(0, 0, sheet.header, workbook.add_format({"bold": True}))
    worksheet.freeze_panes(1, 0)
    for column, title in enumerate(sheet.header):
        width = RUN_COLUMN_WIDTH if sheet.name == "run" else max(MIN_COLUMN_WIDTH, len(title) + 2)
        worksheet.set_column(column, column, width)
    for row, cells in enumerate(sheet.rows, 1):
        for column, cell in enumerate(cells):
            if isinstance(cell, str) and cell:
                _write_text(worksheet, row, column, cell)
            elif isinstance(cell, int | float) and math.isfinite(cell):
                worksheet.write(row, column, cell)


def _write_text(worksheet: Any, row: int, column: int, text: str) -> None:
    """Write text as text, even if it looks like a formula, a number or markup."""
    text = text.encode(errors="replace").decode()  # a file's name may hold bytes that are not UTF-8
    if text.startswith("<r>") and text.endswith("</r>"):
        # XlsxWriter 3.2.0 takes this for its own rich-text XML and stores it unescaped, though 3.3.8 does not. Both
        # escape the fragments of a rich string, of which there must be at least three.
        worksheet.write_rich_string(row, column, text[0], text[1], text[2:])
    else:
        worksheet.write_string(row, column, text)


def _flatten(content: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value of a nested dict under a dotted key, such as `settings.sensitivity`. A list becomes JSON."""
    for key, value in content.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            yield prefix + key, json.dumps(value)
        else:
            yield prefix + key, value


def write_frames_csv(path: Path, reviewed: ReviewedEvents) -> None:
    """Write every column of frames.parquet, and for each kind of event a column such as `micro_event`.

    That column holds the number of the event that is under way, counted from 1 over all kinds, or 0 if there is none.
    """
    results = reviewed.results
    event_numbers = np.zeros((len(KINDS), len(results.timebase.times_s)), np.int32)
    for number, event in enumerate(reviewed.events, 1):
        event_numbers[KINDS.index(event.kind), event.onset_frame : event.offset_frame + 1] = number

    format_rows = partial(_format_rows, event_numbers=event_numbers)
    with path.open("wb") as file, ThreadPoolExecutor(pa.cpu_count()) as pool:
        for batch in results.frame_batches(ROWS_PER_BATCH):
            table = pa.table([_nan_to_null(column) for column in batch.columns], batch.column_names)
            pieces = (table.slice(start, ROWS_PER_TASK) for start in range(0, len(table), ROWS_PER_TASK))
            file.writelines(pool.map(format_rows, pieces))


def _nan_to_null(column: Any) -> Any:
    """Replace NaN in an Arrow column with null, which is written as an empty field."""
    if not pa.types.is_floating(column.type):
        return column
    return pc.if_else(pc.is_nan(column), None, column)


def _format_rows(table: Any, event_numbers: NDArray[np.int32]) -> Any:
    """Return consecutive frames as a buffer of CSV. `event_numbers` is (kinds, frames), for the whole video."""
    first_frame = table["frame"][0].as_py()
    frames = slice(first_frame, first_frame + len(table))
    for index, kind in enumerate(KINDS):
        table = table.add_column(FIRST_EVENT_COLUMN + index, f"{kind}_event", pa.array(event_numbers[index, frames]))
    buffer = pa.BufferOutputStream()
    csv.write_csv(table, buffer, csv.WriteOptions(include_header=first_frame == 0, quoting_style="none"))
    return buffer.getvalue()
