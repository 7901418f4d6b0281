"""Small CSV tables that grow a row at a time, and that a user may since have saved from a spreadsheet."""

import csv
import io
import math
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from fleeting.errors import FleetingError

SEPARATORS = ",;\t"
FORMULA_STARTS = "=", "+", "-", "@", "'"


def csv_line(values: Iterable[Any]) -> str:
    """NaN is an empty cell. Text is put on one line, and such that no spreadsheet takes it for a formula."""

    def cell(value: Any) -> Any:
        if isinstance(value, str):
            text = " ".join(value.replace("\0", "").splitlines())
            return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) else text
        return "" if isinstance(value, float) and math.isnan(value) else value

    csv.writer(line := io.StringIO(), lineterminator="\n").writerow(map(cell, values))
    return line.getvalue()


class CsvAppender:
    """It stays open, so that on Windows no other program can lock it in the middle of a session."""

    def __init__(self, path: Path, columns: Iterable[str]) -> None:
        self._file = path.open("wb", buffering=0)
        self._size = 0
        self.add(columns)

    def add(self, values: Iterable[Any]) -> None:
        line = csv_line(values).encode(errors="replace")
        self._file.seek(self._size)  # over whatever a full disk left of the last one
        while (written := self._file.tell() - self._size) < len(line):
            self._file.write(line[written:])
        self._size = self._file.truncate()

    def close(self) -> None:
        self._file.close()


def read_csv_log(path: Path, columns: Mapping[str, type]) -> list[tuple[Any, ...]]:
    """A last line that a crash tore is left out. Anything else that is wrong raises a `ValueError` that names it."""
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise FleetingError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    try:
        headers = (
            (number, separator, [name.strip().casefold() for name in next(csv.reader([line], delimiter=separator))])
            for number, line in enumerate(lines[:20], 1)
            for separator in SEPARATORS
        )
        first, separator, names = next(header for header in headers if set(header[2]) >= set(columns))
    except (StopIteration, csv.Error):
        raise FleetingError(f"{path} has no header with the columns {', '.join(columns)}.") from None
    parsers: dict[type, Callable[[str], Any]] = {
        float: lambda cell: float((cell if separator == "," else cell.replace(",", ".")).strip() or "nan"),
        int: int,
        str: lambda cell: cell.removeprefix("'"),
        bool: lambda cell: bool(("false", "true").index(cell.strip().casefold())),
    }
    rows = []
    places = [(names.index(name), parsers[kind]) for name, kind in columns.items()]
    for number, line in enumerate(lines[first:], first + 1):
        try:
            if any(map(str.strip, cells := next(csv.reader([line.strip("\0")], delimiter=separator)))):
                rows.append(tuple(parse(cells[place]) for place, parse in places))
        except (ValueError, IndexError, csv.Error) as error:
            if number < len(lines):
                raise FleetingError(f"{path}, line {number}, is not as fleeting wrote it ({error}).") from error
    return rows
