"""The dialog that shows two coders' inter-rater agreement, and merges their reviews into one."""

import math
from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QComboBox, QDialog, QHeaderView, QTableWidget, QTableWidgetItem, QWidget

from fleeting.analysis.agreement import EventPair, adjudicate, inter_rater_agreement, pair_events
from fleeting.analysis.coding import CodedEvent
from fleeting.app.dashboard.widgets.common import Banner, column, format_time, label, row
from fleeting.errors import FleetingError
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.reviews import ADJUDICATED, Review, list_coders

# Whose version of a disputed event to keep. These are indices into each row's drop-down list.
UNDECIDED, FIRST, SECOND, NEITHER = range(4)

_CHOICE_COLUMN = 3  # the last, after the onset and the two coders' versions
_INSTRUCTIONS = "These differ. Click one to see it. Events that both coded alike are kept, at the mean of their times."
_AGREEMENT_TEMPLATE = (
    "Agreement on events {events}, on their kinds {kinds}, and on their action units {aus}.\n"
    "Onsets differ by a median of {onset_ms}, and offsets by {offset_ms}."
)


def _format_score(name: str, value: float) -> str:
    if math.isnan(value):
        return "n/a"
    if name.endswith("ms"):
        return f"{value:.0f} ms"
    return f"{value:.2f}"


class CompareDialog(QDialog):
    """Lists the events on which two coders differ, and saves the user's decisions as the adjudicated review.

    `show_frame` is called with a frame of the event that is clicked, and `on_adjudicated` after the review is saved.
    """

    def __init__(
        self,
        parent: QWidget,
        results: ResultsFolder,
        show_frame: Callable[[int], None],
        on_adjudicated: Callable[[], None],
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle("Compare two coders")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._results = results
        self._show_frame = show_frame
        self._on_adjudicated = on_adjudicated
        self._first_events: list[CodedEvent] = []
        self._second_events: list[CodedEvent] = []
        self._pairs: list[EventPair] = []
        self._disputes: list[EventPair] = []
        self.choices: list[QComboBox] = []  # one for each dispute

        coders = list_coders(results.folder)
        self.banner = Banner()
        self.scores = label(wrap=True)
        self._create_coder_boxes([name for name in coders if name != ADJUDICATED])
        self._create_table()
        self._create_buttons(is_adjudicated=ADJUDICATED in coders)
        self._lay_out()
        self._compare()

    def _create_coder_boxes(self, coders: list[str]) -> None:
        self._coder_boxes = (QComboBox(), QComboBox())
        for index, box in enumerate(self._coder_boxes):
            box.addItems(coders)
            box.setCurrentIndex(index)
            box.activated.connect(lambda _: self.banner.guard(self._compare)())

    def _create_table(self) -> None:
        self.table = QTableWidget(0, _CHOICE_COLUMN + 1)
        self.table.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.table.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectRows)
        self.table.verticalHeader().hide()
        self.table.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.table.cellClicked.connect(lambda index, _: self._show_dispute(index))

    def _create_buttons(self, is_adjudicated: bool) -> None:
        self.remaining_buttons = [
            self.banner.add_button(
                self, text, "For every row that is undecided", partial(self._decide_remaining, choice)
            )
            for choice, text in ((FIRST, "First"), (SECOND, "Second"), (NEITHER, "Neither"))
        ]
        text = "Replace the settled review" if is_adjudicated else "Settle"
        self.save = self.banner.add_button(self, text, "Save one review, under the name settled", self._adjudicate)

    def _lay_out(self) -> None:
        first_box, second_box = self._coder_boxes
        layout = column(
            self.banner,
            row(first_box, label("and"), second_box, None),
            self.scores,
            label(_INSTRUCTIONS, "faint", wrap=True),
            self.table,
            row(label("For the undecided, keep"), *self.remaining_buttons, None, self.save),
            grows=self.table,
        )
        layout.setContentsMargins(10, 10, 10, 10)
        self.setLayout(layout)
        self.resize(720, 440)

    @property
    def _coders(self) -> list[str]:
        """The names of the two coders who are compared."""
        return [box.currentText() for box in self._coder_boxes]

    def _compare(self) -> None:
        """Read the two reviews, and show their agreement and their differences."""
        reviews = [Review(self._results.folder, coder) for coder in self._coders]
        self._first_events = reviews[0].events
        self._second_events = reviews[1].events
        self._pairs = pair_events(self._first_events, self._second_events)
        self._disputes = [pair for pair in self._pairs if not pair.agreed]

        scores = inter_rater_agreement(self._pairs, self._results.timebase)
        texts = {name: _format_score(name, value) for name, value in scores.items()}
        self.scores.setText(_AGREEMENT_TEMPLATE.format(**texts))
        self._list_disputes()

    def _list_disputes(self) -> None:
        self.table.setRowCount(len(self._disputes))
        self.table.setHorizontalHeaderLabels(["Onset", *self._coders, "Keep"])
        self.choices = []
        for row_index, pair in enumerate(self._disputes):
            onset_s = self._results.timebase.seconds(pair.either.span)[0]
            texts = format_time(onset_s), self._describe(pair.first), self._describe(pair.second)
            for column_index, text in enumerate(texts):
                self.table.setItem(row_index, column_index, QTableWidgetItem(text))
            box = QComboBox()
            box.addItems(["undecided", *self._coders, "neither"])
            self.table.setCellWidget(row_index, _CHOICE_COLUMN, box)
            self.choices.append(box)

    def _describe(self, event: CodedEvent | None) -> str:
        if event is None:
            return "no event"
        name = " ".join(part for part in (event.kind, event.aus, event.label) if part)
        return f"{name}, {1000 * event.length_s(self._results.timebase):.0f} ms"

    def _show_dispute(self, index: int) -> None:
        apex_start = self._disputes[index].either.moments[1]
        self._show_frame(round(apex_start))

    def _decide_remaining(self, choice: int) -> None:
        for box in self.choices:
            if box.currentIndex() == UNDECIDED:
                box.setCurrentIndex(choice)

    def _adjudicate(self) -> None:
        """Save the agreed and the chosen events as one review, and close. It is blind only if both reviews are."""
        undecided = [box for box in self.choices if box.currentIndex() == UNDECIDED]
        if undecided:
            raise FleetingError(f"Choose what to keep in each row. Undecided: {len(undecided)}.")
        folder = self._results.folder
        events = adjudicate(self._first_events, self._second_events, self._collect_kept_events())
        blind = all(Review(folder, coder).blind for coder in self._coders)
        Review(folder, ADJUDICATED, blind).replace_all(events)
        self.accept()
        self._on_adjudicated()

    def _collect_kept_events(self) -> list[CodedEvent]:
        """Return the mean of each agreed pair, and then the chosen version of each disputed event."""
        kept = [pair.mean(self._results.timebase) for pair in self._pairs if pair.agreed]
        for pair, box in zip(self._disputes, self.choices, strict=True):
            if box.currentIndex() == FIRST and pair.first:
                kept.append(pair.first)
            elif box.currentIndex() == SECOND and pair.second:
                kept.append(pair.second)
        return kept
