"""Reads the tables that users bring, as CSV files or as workbooks, in whatever way they were saved.

The encoding, the separator, the decimal mark, the row of the header and the spelling of the columns may all vary.
"""

import csv
import io
import lzma
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from fleeting.errors import FleetingError
from fleeting.storage.files import StorageError, decode_text, describe_error

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls")
SUFFIXES = (*WORKBOOK_SUFFIXES, ".csv", ".tsv", ".txt")
SEPARATORS = "\t;,|"  # of those that fit equally well, the first is used
SEPARATOR_SAMPLE_CHARACTERS = 20_000  # how much of a text file is looked at to choose its separator
MAX_BYTES = 64 << 20  # of a file, and of what a workbook unpacks to
MAX_CELLS = 5_000_000
MAX_HEADER_ROW = 40  # notes may stand above the header

_NUMBER = r"[-+]?(\d{1,15}([.,]\d*)?|[.,]\d+)([eE][-+]?\d\d?)?"
_AMBIGUOUS_COMMA = r"[-+]?[1-9]\d{0,2},\d{3}"  # such as 1,125, where the comma could mark thousands or decimals
_CELL_REFERENCE = rb""" r=["']([A-Z]{1,7})([0-9]{1,10})["'][^<>/]*>"""  # in a workbook's XML, of a cell with content

# What the readers of text, zip archives and workbooks raise for a damaged file.
_READ_ERRORS = (
    OSError,
    ValueError,
    OverflowError,
    RuntimeError,
    EOFError,
    csv.Error,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    CalamineError,
)

Tab = list[list[str]]  # the cells of one worksheet; its row n is at index n - 1


@dataclass(frozen=True)
class Row:
    """One row of a table. Index it with a column's name to get that cell's text."""

    place: str  # the file and the row, as a message names them
    cells: dict[str, str]  # by column; a column that the sheet lacks is empty
    decimal_commas: bool = False  # whether some number in the sheet shows that its commas are decimal marks

    def __getitem__(self, column: str) -> str:
        return self.cells[column]

    def number(self, column: str) -> float | None:
        """Return a cell as a number, or None if it is empty. Otherwise raise a `FleetingError` naming the column."""
        text = self[column]
        if not text:
            return None
        if re.fullmatch(_AMBIGUOUS_COMMA, text) and not self.decimal_commas:
            raise FleetingError(f"{column} is {text!r}, where the comma could mark thousands or decimals")
        if not re.fullmatch(_NUMBER, text):
            raise FleetingError(f"{column} is {text[:40]!r}, which is not a number")
        return float(text.replace(",", "."))


def normalize_name(name: str) -> str:
    """Keep only a name's letters and digits, in lower case, so that `Onset Frame` and `onset_frame` are the same."""
    return "".join(filter(str.isalnum, name.casefold()))


def describe_row(path: Path, tab: str, row_number: int) -> str:
    """Return where a row is, for a message."""
    if tab:
        return f"{path.name}, tab {tab}, row {row_number}"
    return f"{path.name}, row {row_number}"


def read_rows(
    path: Path, columns: Mapping[str, Collection[str]], required: Collection[str], tab: str = ""
) -> list[Row]:
    """Return the rows that are not empty, under the first header that has all the `required` columns.

    `columns` maps each wanted column to its other names. The tab that is called `tab` is searched first.
    """
    column_by_name = {
        normalize_name(name): column for column, aliases in columns.items() for name in (column, *aliases)
    }
    tabs = read_tabs(path)
    for tab_name in sorted(tabs, key=lambda name: normalize_name(name) != normalize_name(tab)):
        rows = tabs[tab_name]
        for header_number, header in enumerate(rows[:MAX_HEADER_ROW], 1):
            layout = [column_by_name.get(normalize_name(cell)) for cell in header]
            if not set(required) <= set(layout):
                continue
            for column in columns:
                if layout.count(column) > 1:
                    place = describe_row(path, tab_name, header_number)
                    raise StorageError(f"{place} has two columns for {column}. Remove one.")

            body = rows[header_number:]
            decimal_commas = _has_decimal_commas(body)
            table = []
            for number, row in enumerate(body, header_number + 1):
                cells = dict.fromkeys(columns, "") | _name_cells(layout, row)
                if row != header and any(cells.values()):  # a header may be repeated further down
                    table.append(Row(describe_row(path, tab_name, number), cells, decimal_commas))
            return table
    raise StorageError(f"{path} has no header row with the columns {', '.join(required)}.")


def _name_cells(layout: list[str | None], row: list[str]) -> dict[str, str]:
    """Return a row's cells by column. `layout` has the column at each position, or None where it is not wanted."""
    return {column: cell for column, cell in zip(layout, row, strict=False) if column}


def _has_decimal_commas(rows: Tab) -> bool:
    """Return whether any cell, such as 0,5, has a comma that can only be a decimal mark."""
    with_commas = (cell for row in rows for cell in row if re.fullmatch(r"\d+,\d+", cell))
    return any(not re.fullmatch(_AMBIGUOUS_COMMA, cell) for cell in with_commas)


def read_tabs(path: Path) -> dict[str, Tab]:
    """Return every cell as trimmed text, by the name of its tab. A text file has one tab, whose name is empty."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise FleetingError(f"it is over {MAX_BYTES >> 20} MB")
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            return _read_workbook(path)
        return {"": _read_text_table(path)}
    except _READ_ERRORS as error:
        cause = getattr(error, "strerror", None) or describe_error(error)
        raise StorageError(f"{path} cannot be read as a table: {cause}.") from error


def _cell_text(value: object) -> str:
    """Return a cell as text, without invisible characters at its ends or the apostrophe that escapes a formula."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = unicodedata.normalize("NFC", str(value))
    return text.strip("\0\ufeff\u200b").strip().removeprefix("'")


def _read_workbook(path: Path) -> dict[str, Tab]:
    if zipfile.is_zipfile(path):
        _check_workbook_size(path)
    tabs = {}
    try:
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        for name in workbook.sheet_names:
            rows = workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            tabs[name] = [[_cell_text(cell) for cell in row] for row in rows]
    except BaseException as error:
        # The reader is written in Rust, and some damage makes it panic. That exception's class cannot be imported.
        if type(error).__name__ == "PanicException":
            raise FleetingError("it is damaged") from error
        raise
    return tabs


def _check_workbook_size(path: Path) -> None:
    """Refuse a workbook that would fill the memory. The reader allocates every cell up to the furthest one in use."""
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise FleetingError(f"it unpacks to over {MAX_BYTES >> 20} MB")
        for name in archive.namelist():
            references = re.findall(_CELL_REFERENCE, archive.read(name))
            # Reading a column's letters in base 36 overestimates its number, so the limit is doubled to make up for it.
            last_column = max((int(letters, 36) for letters, _ in references), default=0)
            last_row = max((int(digits) for _, digits in references), default=0)
            if last_column * last_row > 2 * MAX_CELLS:
                raise FleetingError(f"it spans over {MAX_CELLS:,} cells. Clear those that lie far from the table")


def _read_text_table(path: Path) -> Tab:
    text = decode_text(path.read_bytes())
    if text is None:
        raise FleetingError("it is not text. Save it as CSV UTF-8 or xlsx")
    separator = _choose_separator(text[:SEPARATOR_SAMPLE_CHARACTERS])
    if text.count(separator) + text.count("\n") > MAX_CELLS:
        raise FleetingError(f"it has over {MAX_CELLS:,} cells")
    return [[_cell_text(cell) for cell in row] for row in _split_rows(text, separator)]


def _choose_separator(sample: str) -> str:
    """Return the separator that splits the most rows. Decimal commas split the data rows too, but never the header."""

    def count_split_rows(separator: str) -> int:
        return sum(len(row) > 1 for row in _split_rows(sample, separator))

    return max(SEPARATORS, key=count_split_rows)


def _split_rows(text: str, separator: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
