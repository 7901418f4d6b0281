"""Workbooks, and the table of frames as CSV."""

import json
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xlsxwriter
from pyarrow import csv

from fleeting.analysis.coding import KINDS
from fleeting.app.exports.events import ReviewedEvents
from fleeting.app.study.tables import EVENT_HEADER, TRIAL_HEADER, StudyTables
from fleeting.storage.files import StorageError
from fleeting.storage.results_reader import ResultsFolder

MAX_ROWS = 1_048_575  # that a sheet holds, below its header
BATCH_ROWS = 4096
PIECE_ROWS = 512


def write_xlsx(path: Path, tables: StudyTables, opened: ResultsFolder | None = None) -> None:
    """Text is written as text, whatever it looks like. One video's workbook also has its markers and its run."""
    sheets: dict[str, tuple[Sequence[str], Sequence[Sequence[Any]]]]
    sheets = {"events": (EVENT_HEADER, tables.events), "trials": (TRIAL_HEADER, tables.trials)}
    if opened:
        sheets["markers"] = ("time_s", "text", "source"), [marker[:3] for marker in opened.markers]
        sheets["run"] = ("key", "value"), list(_flat(opened.run.to_dict()))
    if too_long := [name for name, (_, rows) in sheets.items() if len(rows) > MAX_ROWS]:
        raise StorageError(f"There are more {too_long[0]} than a workbook holds. Use the CSV tables.")
    options = {"strings_to_formulas": False, "strings_to_urls": False, "in_memory": True}
    with path.open("wb") as file, xlsxwriter.Workbook(file, options) as book:
        for name, (header, rows) in sheets.items():
            sheet = book.add_worksheet(name)
            sheet.write_row(0, 0, header, book.add_format({"bold": True}))
            sheet.freeze_panes(1, 0)
            for column, title in enumerate(header):
                sheet.set_column(column, column, 34 if name == "run" else max(11, len(title) + 2))
            for number, row in enumerate(rows, 1):
                for column, cell in enumerate(row):
                    if isinstance(cell, str) and cell:
                        sheet.write_string(number, column, cell.encode(errors="replace").decode())
                    elif isinstance(cell, int | float) and math.isfinite(cell):
                        sheet.write(number, column, cell)


def _flat(content: dict[str, Any], above: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in content.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{above}{key}.")
        else:
            yield above + key, json.dumps(value) if isinstance(value, list) else value


def write_frames(path: Path, coded: ReviewedEvents) -> None:
    """Every column of frames.parquet, after a column for each kind that holds the number of the event under way."""
    numbers = np.zeros((len(KINDS), len(coded.opened.clock.times_s)), np.int32)
    for number, event in enumerate(coded.events, 1):
        numbers[KINDS.index(event.kind), event.onset_frame : event.offset_frame + 1] = number

    def as_text(piece: Any) -> Any:
        first = piece["frame"][0].as_py()
        for at, (kind, values) in enumerate(zip(KINDS, numbers[:, first : first + len(piece)], strict=True), 3):
            piece = piece.add_column(at, f"{kind}_event", pa.array(values))
        csv.write_csv(
            piece, sink := pa.BufferOutputStream(), csv.WriteOptions(include_header=first == 0, quoting_style="none")
        )
        return sink.getvalue()

    with path.open("wb") as file, ThreadPoolExecutor(pa.cpu_count()) as writers:
        for batch in coded.opened.frame_batches(BATCH_ROWS):
            columns = [pc.if_else(pc.is_nan(c), None, c) if pa.types.is_floating(c.type) else c for c in batch.columns]
            table = pa.table(columns, batch.column_names)
            file.writelines(
                writers.map(as_text, (table.slice(at, PIECE_ROWS) for at in range(0, len(table), PIECE_ROWS)))
            )
