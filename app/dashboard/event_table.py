"""The events as a table that sorts and filters."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QComboBox, QHeaderView, QTableView, QWidget

from fleeting.analysis.coding import KINDS, ReviewStatus
from fleeting.app.dashboard import theme
from fleeting.app.dashboard.parts import clock_words, column, field, label, row
from fleeting.app.look import KIND_COLOURS

Index = QModelIndex | QPersistentModelIndex
ROOT = QModelIndex()
HEADINGS = "Onset", "Kind", "AUs", "ms", "Conf.", "Review"
EXPRESSIONS, EVERYTHING = "expressions", "all kinds"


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
        self._model, self.table, self._count, self._chosen = _Model(), QTableView(), label(role="faint"), ""
        self.kind, self.search = QComboBox(), field("Filter", "Show events with these AUs, regions, labels or verdicts")
        self.kind.addItems([EVERYTHING, EXPRESSIONS, *KINDS])
        self.kind.setToolTip("The kinds that are listed, and that Up and Down step through")
        table, header = self.table, self.table.horizontalHeader()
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
        header, wanted = self.table.horizontalHeader(), self.search.text().casefold().replace("+", " ").split()
        lines = [line for line in self._all if line.kind in kinds and all(_has(line, word) for word in wanted)]
        by, falling = header.sortIndicatorSection(), header.sortIndicatorOrder() == Qt.SortOrder.DescendingOrder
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
