"""Writes small CSV tables a row at a time, and reads them back even after a spreadsheet has saved them again."""

import csv
import io
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fleeting.errors import FleetingError

SEPARATORS = ",;\t"
FORMULA_STARTS = "=", "+", "-", "@", "'"  # text that starts so is escaped with an apostrophe
MAX_HEADER_LINE = 20  # a user may have added notes above the header


def format_csv_line(values: Iterable[Any]) -> str:
    """Format one row, with its newline.

    NaN becomes an empty cell. Text is put on one line, and escaped so that no spreadsheet takes it for a formula.
    """
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(map(_format_cell, values))
    return line.getvalue()


def _format_cell(value: Any) -> Any:
    if isinstance(value, str):
        text = " ".join(value.replace("\0", "").splitlines())
        return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) else text
    if isinstance(value, float) and math.isnan(value):
        return ""
    return value


class CsvAppender:
    """A new CSV file to which rows are appended, unbuffered.

    The file stays open, so that on Windows no other program can lock it in the middle of a session.
    """

    def __init__(self, path: Path, columns: Iterable[str]) -> None:
        self._file = path.open("wb", buffering=0)
        self._size = 0  # bytes of complete rows
        self.add(columns)

    def add(self, values: Iterable[Any]) -> None:
        """Append one row."""
        line = format_csv_line(values).encode(errors="replace")
        self._file.seek(self._size)  # overwrite any part of a row that a full disk left behind
        while (written := self._file.tell() - self._size) < len(line):
            self._file.write(line[written:])
        self._size = self._file.truncate()

    def close(self) -> None:
        """Close the file."""
        self._file.close()


def read_csv_log(path: Path, columns: Mapping[str, type]) -> list[tuple[Any, ...]]:
    """Read the named columns of a table, each as its type: float, int, str or bool.

    A last line that a crash cut short is left out. Any other fault raises a `FleetingError` that names it.
    """
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise FleetingError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    header = _find_header(lines, set(columns))
    if header is None:
        raise FleetingError(f"{path} has no header with the columns {', '.join(columns)}.")
    header_line, separator, names = header

    layout = [(names.index(name), cell_type) for name, cell_type in columns.items()]
    rows = []
    for number, line in enumerate(lines[header_line:], header_line + 1):
        try:
            cells = _split_line(line.strip("\0"), separator)
            if any(cell.strip() for cell in cells):
                rows.append(tuple(_parse_cell(cells[index], cell_type, separator) for index, cell_type in layout))
        except (ValueError, IndexError, csv.Error) as error:
            if number < len(lines):
                raise FleetingError(f"{path}, line {number}, is not as fleeting wrote it ({error}).") from error
    return rows


def _find_header(lines: list[str], required: set[str]) -> tuple[int, str, list[str]] | None:
    """Return the header's line number (from 1), its separator and its column names, or None if there is no header."""
    for number, line in enumerate(lines[:MAX_HEADER_LINE], 1):
        for separator in SEPARATORS:
            try:
                names = [name.strip().casefold() for name in _split_line(line, separator)]
            except csv.Error:
                return None
            if required <= set(names):
                return number, separator, names
    return None


def _split_line(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator))


def _parse_cell(cell: str, cell_type: type, separator: str) -> Any:
    if cell_type is float:
        if separator != ",":  # such a table may have decimal commas
            cell = cell.replace(",", ".")
        cell = cell.strip()
        return float(cell) if cell else math.nan
    if cell_type is bool:
        word = cell.strip().casefold()
        if word not in ("true", "false"):
            raise ValueError(f"{cell!r} is neither True nor False")
        return word == "true"
    if cell_type is str:
        return cell.removeprefix("'")
    return cell_type(cell)
