"""The events as a table that sorts and filters.

A coder's controls for the chosen event.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QComboBox, QHeaderView, QTableView, QWidget

from fleeting.analysis.coding import KINDS, CodedEvent, ReviewStatus
from fleeting.app.dashboard.widgets import theme
from fleeting.app.dashboard.widgets.common import Banner, clock_words, column, field, label, row
from fleeting.app.palette import KIND_COLOURS

Index = QModelIndex | QPersistentModelIndex
ROOT = QModelIndex()
HEADINGS = "Onset", "Kind", "AUs", "ms", "Conf.", "Review"
EXPRESSIONS = "expressions"
EVERYTHING = "all kinds"


class Line(NamedTuple):
    onset_s: float
    kind: str
    aus: str
    length_ms: float
    confidence: float
    verdict: str
    key: str
    words: str  # whatever else a search looks in
    label: str = ""


class _Model(QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[Line] = []

    def rowCount(self, parent: Index = ROOT) -> int:
        return 0 if parent.isValid() else len(self.lines)

    def columnCount(self, parent: Index = ROOT) -> int:
        return len(HEADINGS)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        named = role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal
        return HEADINGS[section] if named else None

    def data(self, index: Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        line = self.lines[index.row()]
        if role == Qt.ItemDataRole.DisplayRole:
            confidence = "" if math.isnan(line.confidence) else f"{line.confidence:.2f}"
            verdict = line.verdict * (line.verdict != ReviewStatus.UNREVIEWED)
            named = f"{line.aus} {line.label * (line.label != line.aus)}".strip()
            cells = clock_words(line.onset_s)[:-1], line.kind, named, f"{line.length_ms:.0f}", confidence, verdict
            return cells[index.column()]
        if role == Qt.ItemDataRole.ForegroundRole:
            colour = KIND_COLOURS[line.kind] if index.column() == 1 else theme.TEXT
            return QColor(theme.FAINT if line.verdict == ReviewStatus.REJECTED else colour)
        return None


class EventTable(QWidget):
    def __init__(self, on_choice: Callable[[str], None]) -> None:
        super().__init__()
        self._all: list[Line] = []
        self._model = _Model()
        self.table = QTableView()
        self._count = label(role="faint")
        self._chosen = ""
        self.kind = QComboBox()
        self.search = field("Filter", "Show events with these AUs, regions, labels or verdicts")
        self.kind.addItems([EVERYTHING, EXPRESSIONS, *KINDS])
        self.kind.setToolTip("The kinds that are listed, and that Up and Down step through")
        table = self.table
        header = self.table.horizontalHeader()
        table.setModel(self._model)
        table.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        table.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        table.setShowGrid(False)
        table.setWordWrap(False)
        table.verticalHeader().hide()
        table.verticalHeader().setDefaultSectionSize(table.fontMetrics().height() + 6)
        for section, widest in enumerate(("00:00.00", "speech", "", "0000", "Conf.", "accepted")):
            header.resizeSection(section, table.fontMetrics().horizontalAdvance(widest) + 11)
        header.setSectionResizeMode(2, QHeaderView.ResizeMode.Stretch)
        header.setHighlightSections(False)
        header.setDefaultAlignment(Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter)
        header.setSortIndicatorShown(True)
        header.setSortIndicator(0, Qt.SortOrder.AscendingOrder)
        self.kind.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setLayout(column(row(self.kind, self.search, self._count), table, grows=table))
        for signal in header.sortIndicatorChanged, self.kind.currentIndexChanged, self.search.textChanged:
            signal.connect(lambda *_: self._list())
        self.search.returnPressed.connect(table.setFocus)
        table.pressed.connect(lambda index: on_choice(self.lines[index.row()].key))

    @property
    def lines(self) -> list[Line]:
        """Those that are listed, in the order shown."""
        return self._model.lines

    def show_lines(self, lines: list[Line]) -> None:
        self._all = lines
        self._list()

    def choose(self, key: str) -> None:
        self._chosen = key
        self.table.clearSelection()
        for index in (index for index, line in enumerate(self.lines) if line.key == key):
            self.table.selectRow(index)

    def _list(self) -> None:
        kinds = {EVERYTHING: KINDS, EXPRESSIONS: KINDS[:2]}.get(self.kind.currentText(), (self.kind.currentText(),))
        header = self.table.horizontalHeader()
        wanted = self.search.text().casefold().replace("+", " ").split()
        lines = [line for line in self._all if line.kind in kinds and all(_has(line, word) for word in wanted)]
        by = header.sortIndicatorSection()
        falling = header.sortIndicatorOrder() == Qt.SortOrder.DescendingOrder
        lines.sort(key=lambda line: line[by] if line[by] == line[by] else -math.inf, reverse=falling)
        self._model.beginResetModel()
        self._model.lines = lines
        self._model.endResetModel()
        self._count.setText(f"{len(lines)} of {len(self._all)}")
        self.choose(self._chosen)


def _has(line: Line, word: str) -> bool:
    """A number is a whole action unit: 4 does not find 14 or 45."""
    if (unit := word.removeprefix("au")).isdecimal():
        return unit in (au.strip("LRTUABCDE") for au in line.aus.split("+"))
    return word in f"{line.kind} {line.aus} {line.verdict} {line.words}".casefold()


BOUNDARY_KEYS = {"Onset": "Q", "Apex from": "W", "Apex to": "E", "Offset": "R"}


class Coder(Protocol):
    def accept(self) -> None: ...
    def reject(self) -> None: ...
    def add(self) -> None: ...
    def relabel(self, kind: str, aus: str, label: str) -> None: ...
    def set_boundary(self, boundary: int, as_span: bool) -> None: ...
    def undo(self) -> None: ...
    def redo(self) -> None: ...


class CodingPanel(QWidget):
    def __init__(self, banner: Banner, coder: Coder, leave_field: Callable[[], None]) -> None:
        super().__init__()
        self._coder = coder
        self._facts = label(role="faint", wrap=True)
        self._entry: CodedEvent | None = None
        self.accept = banner.button(self, "Accept", "Keep this event, and go to the next", coder.accept, "A")
        self.reject = banner.button(self, "Reject", "Strike this event out, and go to the next", coder.reject, "X")
        self.add = banner.button(self, "Add", "Add an event that starts at this frame", coder.add, "N")
        self.undo = banner.button(self, "Undo", "Take back the last edit", coder.undo, "Ctrl+Z")
        self.redo = banner.button(self, "Redo", "Make it again", coder.redo, "Ctrl+Shift+Z")
        self.kind = QComboBox()
        self.aus = field("AUs", "Action units, such as 4, L12 or 1+2B (U)")
        self.label = field("Label", "A class of your own, such as an emotion")
        self.kind.addItems(KINDS)
        self.kind.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        banner.action(self, "", "Type the action units", self._type_aus, "U")
        self.as_span = banner.button(
            self,
            "As a span",
            "Make the boundary a span, from where it is to this frame. With the keys, hold Shift.",
            lambda: None,
            checkable=True,
        )
        self.boundaries = []
        for boundary, (name, key) in enumerate(BOUNDARY_KEYS.items()):
            tip = "Move this boundary to the frame shown, or drag its dashed line"
            self.boundaries.append(banner.button(self, name, tip, partial(self._set_boundary, boundary), key))
            banner.action(self, "", "As a span", partial(coder.set_boundary, boundary, True), f"Shift+{key}")
        self._facts.setMinimumHeight(3 * self.fontMetrics().lineSpacing())
        self._facts.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.setLayout(
            column(
                self._facts,
                row(self.accept, self.reject, self.add, self.undo, self.redo),
                row(self.kind, self.aus, self.label),
                row(label("Set a boundary to this frame", "faint"), None, self.as_span),
                row(*self.boundaries),
            )
        )
        relabel = banner.guarded(self._relabel)
        self.kind.activated.connect(lambda _: relabel())
        for text in self.aus, self.label:
            text.editingFinished.connect(relabel)
            text.returnPressed.connect(leave_field)

    def show_event(self, entry: CodedEvent | None, facts: str) -> None:
        self._entry = entry
        self._facts.setText(facts)
        self.kind.setCurrentText(entry.kind if entry else KINDS[0])
        self.aus.setText(entry.aus if entry else "")
        self.label.setText(entry.label if entry else "")
        for widget in self.kind, self.aus, self.label:
            widget.setEnabled(entry is not None)
        for button in self.accept, self.reject, *self.boundaries:
            button.defaultAction().setEnabled(entry is not None)

    def _type_aus(self) -> None:
        self.aus.setFocus()
        self.aus.selectAll()

    def _set_boundary(self, boundary: int) -> None:
        self._coder.set_boundary(boundary, self.as_span.isChecked())

    def _relabel(self) -> None:
        entry = self._entry
        typed = (self.kind.currentText(), self.aus.text(), self.label.text())
        if entry and typed != (entry.kind, entry.aus, entry.label):
            self.show_event(entry, self._facts.text())  # which is how it stays if the edit is refused
            self._coder.relabel(*typed)
