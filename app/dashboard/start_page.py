"""Where work begins: a camera, videos, an earlier session or the demo, and the analyses that are under way."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import (
    QFileDialog,
    QHeaderView,
    QProgressBar,
    QPushButton,
    QTableWidget,
    QTableWidgetItem,
    QWidget,
)

from fleeting.app.dashboard.models.jobs import AnalysisQueue, QueuedAnalysis, Stage
from fleeting.app.dashboard.widgets.common import Banner, column, field, label, number, panel, remembered, row
from fleeting.storage.study import StudyFolder

NAME, STATE, PROGRESS, BUTTON = range(4)


class StartPage(QWidget):
    def __init__(
        self,
        banner: Banner,
        study: StudyFolder,
        backlog: AnalysisQueue,
        open_paths: Callable[[list[Path]], None],
        open_camera: Callable[[], object],
        open_demo: Callable[[], None],
        open_table: Callable[[], None],
    ) -> None:
        super().__init__()
        self._banner = banner
        self._study = study
        self._backlog = backlog
        self._open = open_paths
        self._listed: list[tuple[QueuedAnalysis, Stage]] | None = None
        self._tasks: list[QueuedAnalysis] = []
        self.camera = banner.button(
            self, "Record from a camera", "Set up a camera, and record a session", open_camera, "Ctrl+N", "door"
        )
        self.videos = banner.button(
            self, "Open videos…", "Those with no results are analysed first", self._choose_videos, "Ctrl+O", "door"
        )
        self.folder = banner.button(
            self,
            "Open a session or a folder…",
            "A session, results, or a folder of videos",
            self._choose_folder,
            "Ctrl+Shift+O",
            "door",
        )
        self.demo = banner.button(
            self, "Try the demo", "A portrait with simulated movements", open_demo, "Ctrl+D", "door"
        )
        self._fps = field("from each file", "Slow motion that was saved to play slowly needs its true rate here")
        self._where = label(role="faint", wrap=True)
        self.table = QTableWidget(0, 4)
        self.change = banner.button(self, "Change…", "Choose where sessions and results are kept", self._choose_study)
        self.summary = banner.button(
            self, "Study table", "Counts and rates by participant, condition and trial", open_table, "Ctrl+T"
        )
        table = self.table
        header = self.table.horizontalHeader()
        table.setHorizontalHeaderLabels(["Session or video", "State", "", ""])
        table.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        table.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectRows)
        table.setShowGrid(False)
        table.verticalHeader().hide()
        header.setDefaultAlignment(Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter)
        header.setSectionResizeMode(STATE, QHeaderView.ResizeMode.Stretch)
        for section, width in (NAME, 280), (PROGRESS, 130), (BUTTON, 80):
            header.resizeSection(section, width)
        table.cellDoubleClicked.connect(self._open_row)
        about = (
            "Finds and times facial micro-expressions in high-speed video. It reports movement, and says nothing about "
            "lies. Your videos stay on this computer."
        )
        doors = column(
            label("fleeting", "title"),
            label(about, "faint", wrap=True),
            label(),
            self.camera,
            self.videos,
            self.folder,
            self.demo,
            label(),
            row(label("Videos' capture rate"), self._fps, label("fps")),
            None,
        )
        doors.setSpacing(9)
        (left := panel(doors)).setFixedWidth(330)
        right = column(
            row(label("Study folder", "heading"), self._where, self.summary, self.change, grows=self._where),
            table,
            grows=table,
        )
        self.setLayout(layout := row(left, right, grows=right))
        layout.setContentsMargins(24, 16, 24, 16)
        layout.setSpacing(32)

    @property
    def fps(self) -> float | None:
        return number(self._fps, "The capture rate")

    def relist(self) -> None:
        self._listed = None

    def tick(self) -> None:
        if self._listed != (now := [(task, task.stage) for task in self._backlog.tasks]):
            self._listed = now
            self._list()
        for index, task in enumerate(self._tasks):
            if task.stage is Stage.RUNNING:
                self._fill(index, task)

    def _list(self) -> None:
        queued = {task.folder for task in self._backlog.tasks}
        earlier = [
            QueuedAnalysis(folder, folder, stage=Stage.DONE) for folder in self._study.folders() if folder not in queued
        ]
        self._tasks = [*self._backlog.tasks, *earlier]
        self._where.setText(str(self._study.root))
        self.table.setRowCount(0)
        self.table.setRowCount(len(self._tasks))
        for index, task in enumerate(self._tasks):
            nested = task.folder.is_relative_to(self._study.results)
            name = task.folder.relative_to(self._study.results).as_posix() if nested else task.folder.name
            name = name if task.video or task.stage is Stage.DONE else "demo"
            self.table.setItem(index, NAME, QTableWidgetItem(name))
            if task.stage is Stage.RUNNING:
                self.table.setCellWidget(index, PROGRESS, QProgressBar())
            action = {Stage.DONE: "Open", Stage.WAITING: "Cancel", Stage.RUNNING: "Cancel"}.get(task.stage, "Retry")
            self.table.setCellWidget(index, BUTTON, button := QPushButton(action))
            button.clicked.connect(partial(self._press, task))
            self._fill(index, task)
            if task.words:
                self.table.resizeRowToContents(index)

    def _fill(self, index: int, task: QueuedAnalysis) -> None:
        self.table.setItem(index, STATE, QTableWidgetItem(f"{task.stage}. {task.words}" if task.words else task.stage))
        if isinstance(bar := self.table.cellWidget(index, PROGRESS), QProgressBar):
            bar.setValue(round(100 * task.share))

    def _open_row(self, index: int, _: int) -> None:
        if self._tasks[index].stage is Stage.DONE:
            self._press(self._tasks[index])

    def _press(self, task: QueuedAnalysis, *_: object) -> None:
        if task.stage is Stage.DONE:
            self._banner.guarded(self._open)([task.folder])
        elif task in self._backlog.unfinished:
            self._backlog.cancel(task)
        else:
            task.stage = Stage.WAITING
            task.share = 0
            task.words = ""

    def _choose_videos(self) -> None:
        self._open(list(map(Path, QFileDialog.getOpenFileNames(self, "Open videos", str(self._study.root))[0])))

    def _choose_folder(self) -> None:
        if name := QFileDialog.getExistingDirectory(self, "Open a session, results or videos", str(self._study.root)):
            self._open([Path(name)])

    def _choose_study(self) -> None:
        if name := QFileDialog.getExistingDirectory(self, "Keep sessions and results in", str(self._study.root)):
            self._study.root = Path(name)
            remembered().setValue("study", name)
            self.relist()
