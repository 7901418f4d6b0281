"""Reads the tables that users bring, as CSV or as a workbook, however they were saved."""

import csv
import io
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from charset_normalizer import from_bytes
from python_calamine import CalamineError, CalamineWorkbook

from fleeting.errors import FleetingError
from fleeting.storage.files import StorageError

WORKBOOKS = (".xlsx", ".xlsm", ".xls")
SUFFIXES = (*WORKBOOKS, ".csv", ".tsv", ".txt")
MAX_BYTES = 64 << 20  # of a file, and of what a workbook unpacks to
MAX_CELLS = 5_000_000
HEADER_ROWS = 40  # a header is looked for in this many
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # what spreadsheets save
_THOUSANDS = r"[-+]?[1-9]\d{0,2},\d{3}"

Tab = list[list[str]]  # row n of the sheet is at n - 1


@dataclass(frozen=True)
class Row:
    place: str  # the file and row, for a message
    cells: dict[str, str]  # by column; a column that the sheet lacks is empty
    decimal_commas: bool = False  # some number in the sheet shows that its commas are decimal

    def __getitem__(self, column: str) -> str:
        return self.cells[column]

    def number(self, column: str) -> float | None:
        """None for an empty cell. Raises a `ValueError` that names the column for anything but a number."""
        text = self[column]
        if re.fullmatch(_THOUSANDS, text) and not self.decimal_commas:
            raise FleetingError(f"{column} is {text!r}, where the comma could mark thousands or decimals")
        if text and not re.fullmatch(r"[-+]?(\d{1,15}([.,]\d*)?|[.,]\d+)([eE][-+]?\d\d?)?", text):
            raise FleetingError(f"{column} is {text[:40]!r}, which is not a number")
        return float(text.replace(",", ".")) if text else None


def plain(name: str) -> str:
    """`Onset Frame`, `onset_frame` and `OnsetFrame` are one name."""
    return "".join(filter(str.isalnum, name.casefold()))


def read_tabs(path: Path) -> dict[str, Tab]:
    """Every cell as trimmed text. A text file has one tab, whose name is empty."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise FleetingError(f"it is over {MAX_BYTES >> 20} MB")
        tabs = dict(_workbook(path)) if path.suffix.lower() in WORKBOOKS else {"": _text(path.read_bytes())}
    except (
        OSError,
        ValueError,
        csv.Error,
        CalamineError,
        zipfile.BadZipFile,
        zlib.error,
        RuntimeError,
        EOFError,
    ) as error:
        raise StorageError(f"{path} cannot be read as a table: {getattr(error, 'strerror', None) or error}.") from error
    return {name: [[_cell(cell) for cell in row] for row in rows] for name, rows in tabs.items()}


def read_rows(
    path: Path, columns: Mapping[str, Collection[str]], required: Collection[str], tab: str = ""
) -> list[Row]:
    """The rows that hold anything, under the first header that has the `required` columns.

    `columns` gives each column's other names. A tab called `tab` is tried first.
    """
    known = {plain(name): column for column, others in columns.items() for name in (column, *others)}
    for name, rows in sorted(read_tabs(path).items(), key=lambda item: plain(item[0]) != plain(tab)):
        for at, header in enumerate(rows[:HEADER_ROWS]):
            found = [known.get(plain(cell)) for cell in header]
            if not set(required) <= set(found):
                continue
            if twice := [column for column in columns if found.count(column) > 1]:
                raise StorageError(f"{place(path, name, at + 1)} has two columns for {twice[0]}. Remove one.")
            numbers = (cell for row in rows[at + 1 :] for cell in row if re.fullmatch(r"\d+,\d+", cell))
            commas = not all(re.fullmatch(_THOUSANDS, cell) for cell in numbers)
            return [
                Row(place(path, name, number), {c: cells.get(c, "") for c in columns}, commas)
                for number, row in enumerate(rows[at + 1 :], at + 2)
                if row != header and any((cells := {c: v for c, v in zip(found, row, strict=False) if c}).values())
            ]
    raise StorageError(f"{path} has no header row with the columns {', '.join(required)}.")


def place(path: Path, tab: str, row: int) -> str:
    return f"{path.name}, {f'tab {tab}, ' * bool(tab)}row {row}"


def _cell(value: object) -> str:
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    return unicodedata.normalize("NFC", text).strip("\0\ufeff\u200b").strip().removeprefix("'")


def _workbook(path: Path) -> Iterator[tuple[str, list[list[object]]]]:
    if zipfile.is_zipfile(path):
        _check_size(path)
    with path.open("rb") as file:
        workbook = CalamineWorkbook.from_filelike(file)
    for name in workbook.sheet_names:
        rows = workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
        yield name, [list(row) for row in rows]


def _check_size(path: Path) -> None:
    """The reader sets memory aside for every cell up to the furthest that holds a value."""
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise FleetingError(f"it unpacks to over {MAX_BYTES >> 20} MB")
        for name in archive.namelist():
            cells = re.findall(rb""" r=["']([A-Z]{1,7})([0-9]{1,10})["'][^<>/]*>""", archive.read(name))
            columns = max((int(letters, 36) for letters, _ in cells), default=0)  # a little over the true count
            if columns * max((int(row) for _, row in cells), default=0) > 2 * MAX_CELLS:
                raise FleetingError(f"it spans over {MAX_CELLS:,} cells. Clear those that lie far from the table")


def _text(content: bytes) -> list[list[object]]:
    decoded = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1).best()
    if decoded is None:
        raise FleetingError("it is not text. Save it as CSV UTF-8 or xlsx")
    text = str(decoded)

    def rows(separator: str, start: str = text) -> Iterator[list[str]]:
        return csv.reader(io.StringIO(start, newline=None), delimiter=separator, skipinitialspace=True)

    # Decimal commas split the data rows too, but never the header: count the rows that a separator splits at all.
    separator = max("\t;,|", key=lambda mark: sum(len(row) > 1 for row in rows(mark, text[:20_000])))
    if text.count(separator) + text.count("\n") > MAX_CELLS:
        raise FleetingError(f"it has over {MAX_CELLS:,} cells")
    return [list(row) for row in rows(separator)]
