"""The study page: a table of counts and rates, with a row for each participant, condition and trial."""

import html
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, QSortFilterProxyModel, Qt
from PySide6.QtWidgets import QComboBox, QLayout, QTableView, QWidget

from fleeting.analysis.coding import KINDS
from fleeting.app.dashboard.models.loader import LatestOnlyLoader
from fleeting.app.dashboard.widgets.common import Banner, column, field, label, row
from fleeting.app.study.tables import TRIAL_HEADER, StudyTables, TableRow
from fleeting.storage.study import ALL_EVENTS, ALL_TRIALS, StudyMembers

Index = QModelIndex | QPersistentModelIndex
DISPLAY_ROLE = Qt.ItemDataRole.DisplayRole
SORT_ROLE = Qt.ItemDataRole.UserRole
# The model's false alarm rate, and the data on which it was measured. They are shown below the table, not in it.
FALSE_ALARM_RATE = TRIAL_HEADER.index("false_alarms_a_minute")
FALSE_ALARM_DATA = FALSE_ALARM_RATE + 1


class _TrialsModel(QAbstractTableModel):
    """Presents the rows of the study's trial table to Qt. A cell holds text or a number, and NaN is shown empty."""

    def __init__(self) -> None:
        super().__init__()
        self._rows: list[TableRow] = []

    def set_rows(self, rows: list[TableRow]) -> None:
        self.beginResetModel()
        self._rows = rows
        self.endResetModel()

    def rowCount(self, parent: Index | None = None) -> int:
        return len(self._rows)

    def columnCount(self, parent: Index | None = None) -> int:
        return len(TRIAL_HEADER)

    def data(self, index: Index, role: int = DISPLAY_ROLE) -> Any:
        value = self._rows[index.row()][index.column()]
        if isinstance(value, str):
            if role == Qt.ItemDataRole.ToolTipRole and value:
                return f"<p>{html.escape(value)}</p>"
            if role in (DISPLAY_ROLE, SORT_ROLE):
                return value
        elif role == SORT_ROLE:
            return -1.0 if math.isnan(value) else float(value)
        elif role == DISPLAY_ROLE:
            return "" if math.isnan(value) else f"{round(value, 2):g}"
        return None

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = DISPLAY_ROLE) -> Any:
        if role != DISPLAY_ROLE or orientation != Qt.Orientation.Horizontal:
            return None
        return _column_title(TRIAL_HEADER[section])


class StudyPage(QWidget):
    """Shows the trials of the `members` of the folder `root`, which are read in the background."""

    def __init__(self, banner: Banner, root: Path, members: StudyMembers, open_results: Callable[[Path], None]) -> None:
        super().__init__()
        self.root = root
        self.tables: StudyTables | None = None  # None until they have been read
        self._open_results = open_results

        self._build_table(banner)
        self.footer = label("Reading the results…", "faint", wrap=True)
        self.setLayout(column(self._build_controls(banner), self.table, self.footer, grows=self.table))
        self._show_columns_of_kind()

        self._loader = LatestOnlyLoader[StudyTables]("study")
        self._loader.submit(lambda: StudyTables(root, members))

    def _build_table(self, banner: Banner) -> None:
        self._trials = _TrialsModel()
        self._sorted_trials = QSortFilterProxyModel(self)
        self._sorted_trials.setSourceModel(self._trials)
        self._sorted_trials.setSortRole(SORT_ROLE)
        self._sorted_trials.setFilterKeyColumn(-1)  # every column
        self._sorted_trials.setFilterCaseSensitivity(Qt.CaseSensitivity.CaseInsensitive)

        self.table = QTableView()
        self.table.setModel(self._sorted_trials)
        self.table.horizontalHeader().setSortIndicator(-1, Qt.SortOrder.AscendingOrder)  # unsorted at first
        self.table.setSortingEnabled(True)
        self.table.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.table.setWordWrap(False)
        self.table.verticalHeader().hide()
        self.table.horizontalHeader().setStretchLastSection(True)
        self.table.doubleClicked.connect(banner.guard(self._open_row))

    def _build_controls(self, banner: Banner) -> QLayout:
        self.kind = QComboBox()
        self.kind.addItems(KINDS)
        self.kind.currentTextChanged.connect(lambda _: self._show_columns_of_kind())
        self.search = field("filter", "Show only the rows that hold this")
        self.search.setFixedWidth(220)
        self.search.textChanged.connect(self._sorted_trials.setFilterFixedString)
        tip = f"Write {ALL_TRIALS} and {ALL_EVENTS} again, with the reviews as they now are"
        self.save = banner.add_button(self, "Save the tables", tip, self._save, keys="Ctrl+S")
        return row(label("Events of kind"), self.kind, self.search, None, self.save)

    def tick(self) -> None:
        """Fill the table once the results have been read."""
        tables = self._loader.take_result()
        if tables is None:
            return
        self.tables = tables
        self._trials.set_rows(tables.trials)
        self._show_columns_of_kind()
        self.footer.setText(
            "Rates are over the seconds that could be measured. Double-click a row to review its video. "
            f"The model's false micro-expressions: {_describe_false_alarms(tables.trials)}."
        )

    def leave(self) -> None:
        """Stop the background thread."""
        self._loader.close()

    def _show_columns_of_kind(self) -> None:
        """Hide the columns that count other kinds of event than the chosen one, and those on false alarms."""
        for section, name in enumerate(TRIAL_HEADER):
            prefix = name.partition("_")[0]
            is_other_kind = prefix in KINDS and prefix != self.kind.currentText()
            self.table.setColumnHidden(section, is_other_kind or prefix == "false")
        self.table.resizeColumnsToContents()

    def _open_row(self, index: QModelIndex) -> None:
        assert self.tables
        trial = self._sorted_trials.mapToSource(index).row()
        name = self.tables.videos[trial][0]
        self._open_results(self.root / name)

    def _save(self) -> None:
        if self.tables:
            self.tables.write(self.root)
            self.footer.setText(f"Saved {ALL_TRIALS} and {ALL_EVENTS} in {self.root}.")


def _column_title(name: str) -> str:
    """Turn a stored column name into a heading: `micro_reviewed` into "reviewed", `measured_s` into "measured (s)"."""
    words = name.split("_")
    if words[0] in KINDS:
        words = words[1:]
    title = " ".join(words).replace(" a minute", "\na minute")
    if title.endswith(" s"):
        return title.removesuffix(" s") + " (s)"
    return title


def _describe_false_alarms(trials: list[TableRow]) -> str:
    """Return the false alarm rate of each model that was used, as text."""
    rates = {
        (trial[FALSE_ALARM_RATE], trial[FALSE_ALARM_DATA])
        for trial in trials
        if not math.isnan(trial[FALSE_ALARM_RATE])
    }
    if not rates:
        return "not measured"
    return "; ".join(f"{rate:.3g} a minute, measured on {data.rstrip('.')}" for rate, data in sorted(rates))
