"""The widgets for coding events: a table that sorts and filters them, and the controls that edit the chosen one."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QComboBox, QHeaderView, QTableView, QWidget

from fleeting.analysis.coding import KINDS, CodedEvent, ReviewStatus
from fleeting.app.dashboard.widgets import theme
from fleeting.app.dashboard.widgets.common import Banner, column, field, format_time, label, row
from fleeting.app.palette import KIND_COLOURS

HEADINGS = "Onset", "Kind", "AUs", "ms", "Conf.", "Review"
ONSET_COLUMN = 0
KIND_COLUMN = 1
AUS_COLUMN = 2
_WIDEST_TEXTS = "00:00.00", "speech", "", "0000", "Conf.", "accepted"  # these set the columns' widths

# The choices of the filter by kind, and the kinds that each lists.
KIND_FILTERS: dict[str, Sequence[str]] = {
    "all kinds": KINDS,
    "expressions": ("micro", "macro"),
    **{kind: (kind,) for kind in KINDS},
}
BOUNDARY_KEYS = {"Onset": "Q", "Apex from": "W", "Apex to": "E", "Offset": "R"}

_Index = QModelIndex | QPersistentModelIndex
_ROOT = QModelIndex()


class EventRow(NamedTuple):
    """One event's row in the table. The first six fields are in the order of `HEADINGS`, and are what it sorts by."""

    onset_s: float
    kind: str
    aus: str
    length_ms: float
    confidence: float  # NaN for an event that a coder added
    status: str
    key: str
    search_text: str  # other text that the filter searches
    label: str = ""


def _format_cells(line: EventRow) -> tuple[str, ...]:
    """Return the text of each of a row's cells."""
    name = line.aus if line.label == line.aus else f"{line.aus} {line.label}"
    confidence = "" if math.isnan(line.confidence) else f"{line.confidence:.2f}"
    status = "" if line.status == ReviewStatus.UNREVIEWED else str(line.status)
    return format_time(line.onset_s, decimals=2), line.kind, name.strip(), f"{line.length_ms:.0f}", confidence, status


def _choose_colour(line: EventRow, column_index: int) -> str:
    if line.status == ReviewStatus.REJECTED:
        return theme.FAINT
    if column_index == KIND_COLUMN:
        return KIND_COLOURS[line.kind]
    return theme.TEXT


def _matches(line: EventRow, term: str) -> bool:
    """Return whether a row matches a lower-case search term. A number is a whole action unit: 4 does not find 14."""
    unit = term.removeprefix("au")
    if unit.isdecimal():
        return unit in (code.strip("LRTUABCDE") for code in line.aus.split("+"))  # without side and intensity
    return term in f"{line.kind} {line.aus} {line.status} {line.search_text}".casefold()


def _sort_key(line: EventRow, column_index: int) -> Any:
    """Return the value by which a row sorts. NaN comes before all numbers."""
    value = line[column_index]
    if isinstance(value, float) and math.isnan(value):
        return -math.inf
    return value


class _EventTableModel(QAbstractTableModel):
    """Presents a list of rows to Qt's table view."""

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[EventRow] = []

    def set_rows(self, rows: list[EventRow]) -> None:
        self.beginResetModel()
        self.rows = rows
        self.endResetModel()

    def rowCount(self, parent: _Index = _ROOT) -> int:
        return 0 if parent.isValid() else len(self.rows)

    def columnCount(self, parent: _Index = _ROOT) -> int:
        return len(HEADINGS)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal:
            return HEADINGS[section]
        return None

    def data(self, index: _Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        line = self.rows[index.row()]
        if role == Qt.ItemDataRole.DisplayRole:
            return _format_cells(line)[index.column()]
        if role == Qt.ItemDataRole.ForegroundRole:
            return QColor(_choose_colour(line, index.column()))
        return None


class EventTable(QWidget):
    """A table of events that sorts and filters. `on_choice` is called with the key of an event that is clicked."""

    def __init__(self, on_choice: Callable[[str], None]) -> None:
        super().__init__()
        self._all_rows: list[EventRow] = []
        self._chosen_key = ""
        self._model = _EventTableModel()
        self._create_filters()
        self._create_table()
        self._set_up_header()
        self.setLayout(column(row(self.kind, self.search, self._count), self.table, grows=self.table))

        self.table.horizontalHeader().sortIndicatorChanged.connect(lambda *_: self._refresh())
        self.kind.currentIndexChanged.connect(lambda _: self._refresh())
        self.search.textChanged.connect(lambda _: self._refresh())
        self.search.returnPressed.connect(self.table.setFocus)
        self.table.pressed.connect(lambda index: on_choice(self.rows[index.row()].key))

    def _create_filters(self) -> None:
        self.kind = QComboBox()
        self.kind.addItems(list(KIND_FILTERS))
        self.kind.setToolTip("The kinds that are listed, and that Up and Down step through")
        self.kind.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.search = field("Filter", "Show events with these AUs, regions, labels or verdicts")
        self._count = label(role="faint")

    def _create_table(self) -> None:
        self.table = QTableView()
        self.table.setModel(self._model)
        self.table.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.table.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        self.table.setShowGrid(False)
        self.table.setWordWrap(False)
        self.table.verticalHeader().hide()
        self.table.verticalHeader().setDefaultSectionSize(self.table.fontMetrics().height() + 6)

    def _set_up_header(self) -> None:
        header = self.table.horizontalHeader()
        for section, text in enumerate(_WIDEST_TEXTS):
            header.resizeSection(section, self.table.fontMetrics().horizontalAdvance(text) + 11)
        header.setSectionResizeMode(AUS_COLUMN, QHeaderView.ResizeMode.Stretch)
        header.setHighlightSections(False)
        header.setDefaultAlignment(Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter)
        header.setSortIndicatorShown(True)
        header.setSortIndicator(ONSET_COLUMN, Qt.SortOrder.AscendingOrder)

    @property
    def rows(self) -> list[EventRow]:
        """The rows that pass the filters, in the order shown."""
        return self._model.rows

    def show_rows(self, lines: list[EventRow]) -> None:
        """Replace all the rows."""
        self._all_rows = lines
        self._refresh()

    def choose(self, key: str) -> None:
        """Select the event with this key, whenever it is listed."""
        self._chosen_key = key
        self.table.clearSelection()
        for index, line in enumerate(self.rows):
            if line.key == key:
                self.table.selectRow(index)

    def _refresh(self) -> None:
        """Filter and sort the rows again."""
        kinds = KIND_FILTERS[self.kind.currentText()]
        terms = self.search.text().casefold().replace("+", " ").split()
        rows = [line for line in self._all_rows if line.kind in kinds and all(_matches(line, term) for term in terms)]

        header = self.table.horizontalHeader()
        is_descending = header.sortIndicatorOrder() == Qt.SortOrder.DescendingOrder
        rows.sort(key=partial(_sort_key, column_index=header.sortIndicatorSection()), reverse=is_descending)

        self._model.set_rows(rows)
        self._count.setText(f"{len(rows)} of {len(self._all_rows)}")
        self.choose(self._chosen_key)


class Coder(Protocol):
    """The edits that the coding panel asks for. A `boundary` is an index into `BOUNDARY_KEYS`."""

    def accept(self) -> None: ...
    def reject(self) -> None: ...
    def add(self) -> None: ...
    def relabel(self, kind: str, aus: str, label: str) -> None: ...
    def set_boundary(self, boundary: int, as_span: bool) -> None: ...
    def undo(self) -> None: ...
    def redo(self) -> None: ...


class CodingPanel(QWidget):
    """The controls that edit the chosen event. `leave_field` moves the focus away after Enter in a text field."""

    def __init__(self, banner: Banner, coder: Coder, leave_field: Callable[[], None]) -> None:
        super().__init__()
        self._coder = coder
        self._event: CodedEvent | None = None
        self._summary = label(role="faint", wrap=True)
        self._summary.setMinimumHeight(3 * self.fontMetrics().lineSpacing())
        self._summary.setAlignment(Qt.AlignmentFlag.AlignTop)
        self._create_edit_buttons(banner)
        self._create_label_fields(banner, leave_field)
        self._create_boundary_buttons(banner)
        self.setLayout(
            column(
                self._summary,
                row(self.accept, self.reject, self.add, self.undo, self.redo),
                row(self.kind, self.aus, self.label),
                row(label("Set a boundary to this frame", "faint"), None, self.as_span),
                row(*self.boundaries),
            )
        )

    def _create_edit_buttons(self, banner: Banner) -> None:
        coder = self._coder
        self.accept = banner.add_button(self, "Accept", "Keep this event, and go to the next", coder.accept, keys="A")
        self.reject = banner.add_button(
            self, "Reject", "Strike this event out, and go to the next", coder.reject, keys="X"
        )
        self.add = banner.add_button(self, "Add", "Add an event that starts at this frame", coder.add, keys="N")
        self.undo = banner.add_button(self, "Undo", "Take back the last edit", coder.undo, keys="Ctrl+Z")
        self.redo = banner.add_button(self, "Redo", "Redo the edit that was undone", coder.redo, keys="Ctrl+Shift+Z")

    def _create_label_fields(self, banner: Banner, leave_field: Callable[[], None]) -> None:
        self.kind = QComboBox()
        self.kind.addItems(KINDS)
        self.kind.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.aus = field("AUs", "Action units, such as 4, L12 or 1+2B (U)")
        self.label = field("Label", "A class of your own, such as an emotion")
        banner.add_action(self, "", "Type the action units", self._focus_aus, keys="U")

        relabel = banner.guard(self._relabel)
        self.kind.activated.connect(lambda _: relabel())
        for text_field in self.aus, self.label:
            text_field.editingFinished.connect(relabel)
            text_field.returnPressed.connect(leave_field)

    def _create_boundary_buttons(self, banner: Banner) -> None:
        span_tip = "Make the boundary a span, from where it is to this frame. With the keys, hold Shift."
        self.as_span = banner.add_button(self, "As a span", span_tip, lambda: None, checkable=True)
        move_tip = "Move this boundary to the frame shown, or drag its dashed line"
        self.boundaries = []
        for boundary, (name, key) in enumerate(BOUNDARY_KEYS.items()):
            move = partial(self._set_boundary, boundary)
            make_span = partial(self._coder.set_boundary, boundary, as_span=True)
            self.boundaries.append(banner.add_button(self, name, move_tip, move, keys=key))
            banner.add_action(self, "", "As a span", make_span, keys=f"Shift+{key}")

    def show_event(self, event: CodedEvent | None, summary: str) -> None:
        """Show an event with a summary of it. With no event, the controls that need one are disabled."""
        self._event = event
        self._summary.setText(summary)
        self.kind.setCurrentText(event.kind if event else KINDS[0])
        self.aus.setText(event.aus if event else "")
        self.label.setText(event.label if event else "")
        for widget in self.kind, self.aus, self.label:
            widget.setEnabled(event is not None)
        for button in self.accept, self.reject, *self.boundaries:
            button.defaultAction().setEnabled(event is not None)

    def _focus_aus(self) -> None:
        self.aus.setFocus()
        self.aus.selectAll()

    def _set_boundary(self, boundary: int) -> None:
        self._coder.set_boundary(boundary, self.as_span.isChecked())

    def _relabel(self) -> None:
        """Pass on the kind, action units and label in the fields, if they differ from the event's."""
        event = self._event
        typed = (self.kind.currentText(), self.aus.text(), self.label.text())
        if event and typed != (event.kind, event.aus, event.label):
            # The old values go back first, so that they are what stays if the edit is refused.
            self.show_event(event, self._summary.text())
            self._coder.relabel(*typed)
