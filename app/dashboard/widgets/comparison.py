"""Two coders' agreement, and the settling of their differences into one review."""

import math
from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QComboBox, QDialog, QHeaderView, QTableWidget, QTableWidgetItem, QWidget

from fleeting.analysis.agreement import EventPair, adjudicate, inter_rater_agreement, pair_events
from fleeting.analysis.coding import CodedEvent
from fleeting.app.dashboard.widgets.common import Banner, clock_words, column, label, row
from fleeting.errors import FleetingError
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.reviews import ADJUDICATED, Review, list_coders

UNDECIDED, FIRST, SECOND, NEITHER = range(4)


class CompareDialog(QDialog):
    def __init__(
        self, parent: QWidget, opened: ResultsFolder, show: Callable[[int], None], on_settled: Callable[[], None]
    ) -> None:
        super().__init__(parent)
        names = [name for name in list_coders(opened.folder) if name != ADJUDICATED]
        self.setWindowTitle("Compare two coders")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._opened = opened
        self._on_settled = on_settled
        self.banner = Banner()
        self.scores = label(wrap=True)
        self.table = QTableWidget(0, 4)
        self._names = (QComboBox(), QComboBox())
        for index, box in enumerate(self._names):
            box.addItems(names)
            box.setCurrentIndex(index)
            box.activated.connect(lambda _: self.banner.guarded(self._compare)())
        self.table.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.table.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectRows)
        self.table.verticalHeader().hide()
        self.table.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.table.cellClicked.connect(lambda index, _: show(round(self._disputes[index].either.moments[1])))
        self.rest = [
            self.banner.button(self, words, "For every row that is undecided", partial(self._decide_rest, choice))
            for choice, words in ((FIRST, "First"), (SECOND, "Second"), (NEITHER, "Neither"))
        ]
        settle = "Replace the settled review" if ADJUDICATED in list_coders(opened.folder) else "Settle"
        self.settle = self.banner.button(self, settle, "Save one review, under the name settled", self._settle)
        about = "These differ. Click one to see it. Events that both coded alike are kept, at the mean of their times."
        self.setLayout(
            layout := column(
                self.banner,
                row(self._names[0], label("and"), self._names[1], None),
                self.scores,
                label(about, "faint", wrap=True),
                self.table,
                row(label("For the undecided, keep"), *self.rest, None, self.settle),
                grows=self.table,
            )
        )
        layout.setContentsMargins(10, 10, 10, 10)
        self.resize(720, 440)
        self._compare()

    def _compare(self) -> None:
        clock = self._opened.clock
        names = [box.currentText() for box in self._names]
        self._entries = [Review(self._opened.folder, name).entries for name in names]
        self._pairs = pair_events(*self._entries)
        self._disputes = [pair for pair in self._pairs if not pair.agreed]
        scores = {
            name: "n/a" if math.isnan(value) else f"{value:.0f} ms" if name.endswith("ms") else f"{value:.2f}"
            for name, value in inter_rater_agreement(self._pairs, clock).items()
        }
        words = "Agreement on events {events}, on their kinds {kinds}, and on their action units {aus}.\n"
        self.scores.setText(
            (words + "Onsets differ by a median of {onset_ms}, and offsets by {offset_ms}.").format(**scores)
        )
        self.table.setRowCount(len(self._disputes))
        self.table.setHorizontalHeaderLabels(["Onset", *names, "Keep"])
        self.choices = []
        for index, pair in enumerate(self._disputes):
            cells = clock_words(clock.seconds(pair.either.span)[0]), self._words(pair.first), self._words(pair.second)
            for place, cell in enumerate(cells):
                self.table.setItem(index, place, QTableWidgetItem(cell))
            self.choices.append(choice := QComboBox())
            choice.addItems(["undecided", *names, "neither"])
            self.table.setCellWidget(index, 3, choice)

    def _words(self, entry: CodedEvent | None) -> str:
        if entry is None:
            return "no event"
        return (
            " ".join(filter(None, [entry.kind, entry.aus, entry.label]))
            + f", {1000 * entry.length_s(self._opened.clock):.0f} ms"
        )

    def _decide_rest(self, choice: int) -> None:
        for box in self.choices:
            box.setCurrentIndex(box.currentIndex() or choice)

    def _settle(self) -> None:
        if undecided := sum(box.currentIndex() == UNDECIDED for box in self.choices):
            raise FleetingError(f"Choose what to keep in each row. Undecided: {undecided}.")

        def kept(pair: EventPair, box: QComboBox) -> CodedEvent | None:
            return {FIRST: pair.first, SECOND: pair.second}.get(box.currentIndex())

        chosen = [pair.mean(self._opened.clock) for pair in self._pairs if pair.agreed]
        chosen += filter(None, map(kept, self._disputes, self.choices))
        blind = all(Review(self._opened.folder, box.currentText()).blind for box in self._names)
        Review(self._opened.folder, ADJUDICATED, blind).replace_all(
            adjudicate(self._entries[0], self._entries[1], chosen)
        )
        self.accept()
        self._on_settled()
