"""A study's table: a row for each participant, condition and trial."""

import html
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, QSortFilterProxyModel, Qt
from PySide6.QtWidgets import QComboBox, QTableView, QWidget

from fleeting.analysis.coding import KINDS
from fleeting.app.dashboard.models.loader import LatestOnlyLoader
from fleeting.app.dashboard.widgets.common import Banner, column, field, label, row
from fleeting.app.study.tables import TRIAL_HEADER, Line, StudyTables
from fleeting.storage.study import ALL_EVENTS, ALL_TRIALS, StudyMembers

Index = QModelIndex | QPersistentModelIndex
DISPLAY = Qt.ItemDataRole.DisplayRole
SORTED_BY = Qt.ItemDataRole.UserRole
MODEL = TRIAL_HEADER.index("false_alarms_a_minute")


class _Trials(QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[Line] = []

    def rowCount(self, parent: Index | None = None) -> int:
        return len(self.lines)

    def columnCount(self, parent: Index | None = None) -> int:
        return len(TRIAL_HEADER)

    def data(self, index: Index, role: int = DISPLAY) -> Any:
        value = self.lines[index.row()][index.column()]
        if isinstance(value, str) and value and role == Qt.ItemDataRole.ToolTipRole:
            return f"<p>{html.escape(value)}</p>"
        if isinstance(value, str):
            return value if role in (DISPLAY, SORTED_BY) else None
        if role == SORTED_BY:
            return -1.0 if math.isnan(value) else float(value)
        return ("" if math.isnan(value) else f"{round(value, 2):g}") if role == DISPLAY else None

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = DISPLAY) -> Any:
        words = TRIAL_HEADER[section % len(TRIAL_HEADER)].split("_")
        words = words[1:] if words[0] in KINDS else words
        title = " ".join(words).replace(" a minute", "\na minute")
        return title.removesuffix(" s") + " (s)" * title.endswith(" s") if role == DISPLAY else None


class StudyPage(QWidget):
    def __init__(self, banner: Banner, root: Path, members: StudyMembers, open_results: Callable[[Path], None]) -> None:
        super().__init__()
        self.root = root
        self._open = open_results
        self._loader = LatestOnlyLoader[StudyTables]("study")
        self.tables: StudyTables | None = None
        self._trials, self._sorted, self.table = _Trials(), QSortFilterProxyModel(self), QTableView()
        self._sorted.setSourceModel(self._trials)
        self._sorted.setSortRole(SORTED_BY)
        self._sorted.setFilterKeyColumn(-1)
        self._sorted.setFilterCaseSensitivity(Qt.CaseSensitivity.CaseInsensitive)
        self.table.setModel(self._sorted)
        self.table.horizontalHeader().setSortIndicator(-1, Qt.SortOrder.AscendingOrder)
        self.table.setSortingEnabled(True)
        self.table.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.table.setWordWrap(False)
        self.table.verticalHeader().hide()
        self.table.horizontalHeader().setStretchLastSection(True)
        self.table.doubleClicked.connect(banner.guarded(self._open_row))
        self.kind = QComboBox()
        self.search = field("filter", "Show only the rows that hold this")
        self.kind.addItems(KINDS)
        self.kind.currentTextChanged.connect(lambda _: self._show_kind())
        self.search.setFixedWidth(220)
        self.search.textChanged.connect(self._sorted.setFilterFixedString)
        tip = f"Write {ALL_TRIALS} and {ALL_EVENTS} again, with the reviews as they now are"
        self.save = banner.button(self, "Save the tables", tip, self._save, "Ctrl+S")
        self.about = label("Reading the results…", "faint", wrap=True)
        top = row(label("Events of kind"), self.kind, self.search, None, self.save)
        self.setLayout(column(top, self.table, self.about, grows=self.table))
        self._show_kind()
        self._loader.ask(lambda: StudyTables(root, members))

    def tick(self) -> None:
        if tables := self._loader.answer():
            self._trials.beginResetModel()
            self.tables = tables
            self._trials.lines = tables.trials
            self._trials.endResetModel()
            self._show_kind()
            rates = {line[MODEL : MODEL + 2] for line in tables.trials if not math.isnan(line[MODEL])}
            alarms = "; ".join(f"{rate:.3g} a minute, measured on {on.rstrip('.')}" for rate, on in sorted(rates))
            self.about.setText(
                "Rates are over the seconds that could be measured. Double-click a row to review its video. "
                f"The model's false micro-expressions: {alarms or 'not measured'}."
            )

    def leave(self) -> None:
        self._loader.close()

    def _show_kind(self) -> None:
        for section, name in enumerate(TRIAL_HEADER):
            kind = name.partition("_")[0]
            self.table.setColumnHidden(section, kind in (*KINDS, "false") and kind != self.kind.currentText())
        self.table.resizeColumnsToContents()

    def _open_row(self, index: QModelIndex) -> None:
        assert self.tables
        self._open(self.root / self.tables.videos[self._sorted.mapToSource(index).row()][0])

    def _save(self) -> None:
        if self.tables:
            self.tables.write(self.root)
            self.about.setText(f"Saved {ALL_TRIALS} and {ALL_EVENTS} in {self.root}.")
