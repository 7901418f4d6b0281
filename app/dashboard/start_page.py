"""The start page, which offers the ways to begin, and lists the study's results and the analyses under way."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import (
    QFileDialog,
    QHeaderView,
    QLayout,
    QProgressBar,
    QPushButton,
    QTableWidget,
    QTableWidgetItem,
    QWidget,
)

from fleeting.app.dashboard.models.jobs import AnalysisQueue, QueuedAnalysis, Stage
from fleeting.app.dashboard.widgets.common import (
    Banner,
    column,
    field,
    label,
    open_preferences,
    panel,
    read_number,
    row,
)
from fleeting.storage.study import StudyFolder

NAME, STATE, PROGRESS, BUTTON = range(4)  # the table's columns
HEADINGS = "Session or video", "State", "", ""
COLUMN_WIDTHS_PX = {NAME: 280, PROGRESS: 130, BUTTON: 80}
BUTTON_TEXTS = {
    Stage.WAITING: "Cancel",
    Stage.RUNNING: "Cancel",
    Stage.DONE: "Open",
    Stage.FAILED: "Retry",
    Stage.CANCELLED: "Retry",
}
INTRODUCTION = (
    "Finds and times facial micro-expressions in high-speed video. It reports movement, and says nothing about "
    "lies. Your videos stay on this computer."
)


class StartPage(QWidget):
    """Large buttons on the left, and on the right a table with a row for each analysis or earlier result."""

    def __init__(
        self,
        banner: Banner,
        study: StudyFolder,
        queue: AnalysisQueue,
        *,
        open_paths: Callable[[list[Path]], None],
        open_camera: Callable[[], object],
        open_demo: Callable[[], None],
        open_table: Callable[[], None],
    ) -> None:
        super().__init__()
        self._banner = banner
        self._study = study
        self._queue = queue
        self._open_paths = open_paths
        self._listed_stages: list[tuple[QueuedAnalysis, Stage]] | None = None  # when the table was last built
        self._tasks: list[QueuedAnalysis] = []  # one for each row

        self._build_large_buttons(open_camera, open_demo)
        left = self._build_left_panel()
        right = self._build_study_panel(open_table)
        layout = row(left, right, grows=right)
        layout.setContentsMargins(24, 16, 24, 16)
        layout.setSpacing(32)
        self.setLayout(layout)

    def _build_large_buttons(self, open_camera: Callable[[], object], open_demo: Callable[[], None]) -> None:
        button = partial(self._banner.add_button, self, role="door")
        self.camera = button(
            "Record from a camera", "Set up a camera, and record a session", open_camera, keys="Ctrl+N"
        )
        self.videos = button(
            "Open videos…", "Those with no results are analysed first", self._choose_videos, keys="Ctrl+O"
        )
        self.folder = button(
            "Open a session or a folder…",
            "A session, results, or a folder of videos",
            self._choose_folder,
            keys="Ctrl+Shift+O",
        )
        self.demo = button("Try the demo", "A portrait with simulated movements", open_demo, keys="Ctrl+D")

    def _build_left_panel(self) -> QWidget:
        self._fps = field("from each file", "Slow motion that was saved to play slowly needs its true rate here")
        layout = column(
            label("fleeting", "title"),
            label(INTRODUCTION, "faint", wrap=True),
            label(),
            self.camera,
            self.videos,
            self.folder,
            self.demo,
            label(),
            row(label("Videos' capture rate"), self._fps, label("fps")),
            None,
        )
        layout.setSpacing(9)
        left = panel(layout)
        left.setFixedWidth(330)
        return left

    def _build_study_panel(self, open_table: Callable[[], None]) -> QLayout:
        button = partial(self._banner.add_button, self)
        self._study_path = label(role="faint", wrap=True)
        self.change = button("Change…", "Choose where sessions and results are kept", self._choose_study)
        self.summary = button(
            "Study table", "Counts and rates by participant, condition and trial", open_table, keys="Ctrl+T"
        )
        self.table = _make_table()
        self.table.cellDoubleClicked.connect(self._open_row)
        top = row(label("Study folder", "heading"), self._study_path, self.summary, self.change, grows=self._study_path)
        return column(top, self.table, grows=self.table)

    @property
    def fps(self) -> float | None:
        """The capture rate that the user typed, or None to take each file's own."""
        return read_number(self._fps, "The capture rate")

    def relist(self) -> None:
        """Have the next tick read the study folder again."""
        self._listed_stages = None

    def tick(self) -> None:
        """Rebuild the table if any analysis has changed its stage, and show the running one's progress."""
        stages = [(task, task.stage) for task in self._queue.tasks]
        if stages != self._listed_stages:
            self._listed_stages = stages
            self._rebuild_table()
        for index, task in enumerate(self._tasks):
            if task.stage is Stage.RUNNING:
                self._show_progress(index, task)

    def _rebuild_table(self) -> None:
        queued = {task.folder for task in self._queue.tasks}
        earlier = [
            QueuedAnalysis(folder, folder, stage=Stage.DONE) for folder in self._study.folders() if folder not in queued
        ]
        self._tasks = [*self._queue.tasks, *earlier]
        self._study_path.setText(str(self._study.root))
        self.table.setRowCount(0)  # which deletes the old rows' widgets
        self.table.setRowCount(len(self._tasks))
        for index, task in enumerate(self._tasks):
            self._fill_row(index, task)

    def _fill_row(self, index: int, task: QueuedAnalysis) -> None:
        self.table.setItem(index, NAME, QTableWidgetItem(self._row_name(task)))
        if task.stage is Stage.RUNNING:
            self.table.setCellWidget(index, PROGRESS, QProgressBar())
        button = QPushButton(BUTTON_TEXTS[task.stage])
        button.clicked.connect(lambda: self._act_on(task))
        self.table.setCellWidget(index, BUTTON, button)
        self._show_progress(index, task)
        if task.message:
            self.table.resizeRowToContents(index)

    def _row_name(self, task: QueuedAnalysis) -> str:
        if task.video is None and task.stage is not Stage.DONE:  # the demo has no folder of its own until it is done
            return "demo"
        if task.folder.is_relative_to(self._study.results):
            return task.folder.relative_to(self._study.results).as_posix()
        return task.folder.name

    def _show_progress(self, index: int, task: QueuedAnalysis) -> None:
        state = f"{task.stage}. {task.message}" if task.message else task.stage
        self.table.setItem(index, STATE, QTableWidgetItem(state))
        bar = self.table.cellWidget(index, PROGRESS)
        if isinstance(bar, QProgressBar):
            bar.setValue(round(100 * task.progress))

    def _open_row(self, index: int, _column: int) -> None:
        if self._tasks[index].stage is Stage.DONE:
            self._act_on(self._tasks[index])

    def _act_on(self, task: QueuedAnalysis) -> None:
        """Open, cancel or retry an analysis, as its row's button says."""
        if task.stage is Stage.DONE:
            self._banner.guard(self._open_paths)([task.folder])
        elif task in self._queue.unfinished:
            self._queue.cancel(task)
        else:
            task.stage = Stage.WAITING
            task.progress = 0
            task.message = ""

    def _choose_videos(self) -> None:
        names, _ = QFileDialog.getOpenFileNames(self, "Open videos", str(self._study.root))
        self._open_paths([Path(name) for name in names])

    def _choose_folder(self) -> None:
        name = QFileDialog.getExistingDirectory(self, "Open a session, results or videos", str(self._study.root))
        if name:
            self._open_paths([Path(name)])

    def _choose_study(self) -> None:
        name = QFileDialog.getExistingDirectory(self, "Keep sessions and results in", str(self._study.root))
        if name:
            self._study.root = Path(name)
            open_preferences().setValue("study", name)
            self.relist()


def _make_table() -> QTableWidget:
    table = QTableWidget(0, len(HEADINGS))
    table.setHorizontalHeaderLabels(HEADINGS)
    table.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
    table.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectRows)
    table.setShowGrid(False)
    table.verticalHeader().hide()
    header = table.horizontalHeader()
    header.setDefaultAlignment(Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter)
    header.setSectionResizeMode(STATE, QHeaderView.ResizeMode.Stretch)
    for section, width in COLUMN_WIDTHS_PX.items():
        header.resizeSection(section, width)
    return table
