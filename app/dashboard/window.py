"""The main window, which switches between the pages, drives them from one timer, and closes without losing work."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QAction, QCloseEvent
from PySide6.QtWidgets import QCheckBox, QLayout, QMessageBox, QSizePolicy, QStackedWidget, QWidget

from fleeting.app.dashboard.errors import ErrorPanel
from fleeting.app.dashboard.live_page import LivePage
from fleeting.app.dashboard.models.jobs import AnalysisQueue, QueuedAnalysis, Stage
from fleeting.app.dashboard.review_page import ReviewPage
from fleeting.app.dashboard.start_page import StartPage
from fleeting.app.dashboard.study_page import StudyPage
from fleeting.app.dashboard.widgets.common import Banner, column, field, label, open_preferences, panel, row
from fleeting.app.live.config import SessionConfig
from fleeting.app.live.remote import RemoteSession
from fleeting.camera.chunk import FaceSelection
from fleeting.errors import FleetingError
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.reviews import ADJUDICATED
from fleeting.storage.study import StudyFolder, find_results, is_openable, is_study, list_folder_contents, without_demos

TICK_MS = 10
DEFAULT_SIZE_PX = 1340, 700
Page = StartPage | LivePage | ReviewPage | StudyPage


class Window(QWidget):
    """The dashboard's only window: a top bar, a banner for messages, and one page at a time.

    The start page lives as long as the window. Any other page is built when it is opened, and has its `leave` called
    before it is deleted. A timer calls the current page's `tick`, which collects what background work has finished.
    """

    def __init__(self, study: StudyFolder) -> None:
        super().__init__()
        self.study = study
        self.queue = AnalysisQueue()
        self.banner = Banner()
        self.errors = ErrorPanel(self.banner)
        self.dialog: QMessageBox | None = None  # the last one opened
        self._awaited: QueuedAnalysis | None = None  # opened when it is ready, unless the user has gone elsewhere
        self._ending_sessions: list[RemoteSession] = []  # whose processes must end before the window's does
        self._is_closing = False
        self._opened_root: Path | None = None  # the folder of results that the user last opened, if any
        self._table_root: Path | None = None  # of the study table from which the open results were reached

        self.start = StartPage(
            self.banner,
            study,
            self.queue,
            open_paths=self.open_paths,
            open_camera=self.open_camera,
            open_demo=self.open_demo,
            open_table=self.open_table,
        )
        self.page: Page = self.start
        self._pages = QStackedWidget()
        self._pages.addWidget(self.start)
        self._lay_out()
        self._start_timer()
        self._show_page(self.start, "")

    def _lay_out(self) -> None:
        layout = column(self._build_top_bar(), self.banner, self.errors, self._pages, grows=self._pages)
        layout.setContentsMargins(8, 6, 8, 6)
        self.setLayout(layout)
        self.setWindowTitle("fleeting")
        self.resize(*DEFAULT_SIZE_PX)
        if geometry := open_preferences().value("geometry"):
            self.restoreGeometry(geometry)

    def _build_top_bar(self) -> QLayout:
        button = self.banner.add_button
        self.home = button(self, "◀ Start", "Go to the start page", self.go_home, keys="Ctrl+Home")
        self.back = button(self, "◀ Table", "Go back to the study's table", lambda: self.open_table(self._table_root))
        self.keys = button(self, "Keys", "List this page's keyboard shortcuts", self._list_keys, keys="F1")
        self.title = label(role="heading")
        self.title.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self._queue_status = label(role="faint")
        self.model = label(role="faint")
        self._coder_panel = self._build_coder_panel()
        return row(
            self.home,
            self.back,
            self.title,
            self._queue_status,
            self.model,
            self._coder_panel,
            self.keys,
            grows=self.title,
        )

    def _build_coder_panel(self) -> QWidget:
        change_coder = self.banner.guard(self._change_coder)
        self.coder = field("your name", "Your edits are saved under this name")
        self.coder.setFixedWidth(150)
        self.coder.setText(_remembered_coder())
        self.coder.editingFinished.connect(change_coder)
        self.coder.returnPressed.connect(lambda: self.page.setFocus())

        self.blind = QCheckBox("Blind")
        self.blind.setToolTip("Code without seeing the detections, their scores or other coders")
        self.blind.setChecked(open_preferences().value("blind") == "yes")
        self.blind.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.blind.toggled.connect(lambda _: change_coder())
        return panel(row(label("Coder"), self.coder, self.blind))

    def _start_timer(self) -> None:
        self._timer = QTimer(self, interval=TICK_MS, timerType=Qt.TimerType.PreciseTimer)
        # These are two slots, so that an exception from the queue cannot keep a live session's page from updating.
        self._timer.timeout.connect(self.banner.guard(self._poll_queue))
        self._timer.timeout.connect(self.banner.guard(self._tick_page))
        self._timer.start()

    @property
    def recording(self) -> bool:
        """Whether a session is being recorded or stored."""
        return isinstance(self.page, LivePage) and self.page.recording

    def begin(self, paths: list[Path], coder: str | None, blind: bool, model: Path | None = None) -> None:
        """Apply the arguments of `fleeting view`. With no `coder` and no `blind`, the remembered ones stay."""
        self.use_model(model)
        if coder is not None:
            self.coder.setText(coder)
        if coder is not None or blind:
            self.blind.setChecked(blind)
        self.open_paths(paths)

    def use_model(self, model: Path | None) -> None:
        """Choose the model file for later analyses and sessions. None is the default model."""
        self.queue.model = model.resolve() if model else None
        self.model.setText(f"Model: {model.name}   " if model else "")

    def go_home(self) -> None:
        """Show the start page."""
        self._show_page(self.start, "")
        self.start.relist()

    def open_paths(self, paths: list[Path]) -> None:
        """Open videos, sessions, results, or folders of them.

        A single one is shown as soon as it has results. Several are listed on the start page, and those that have no
        results are analyzed in turn.
        """
        for path in paths:
            if not path.exists():
                raise FleetingError(f"{path} does not exist. Check the path.")
        if paths:
            self._opened_root = paths[0] if len(paths) == 1 and find_results(paths[0]) else None
        if len(paths) == 1 and is_study(paths[0]) and not self.blind.isChecked():
            self.open_table(paths[0])
            return
        items = [item for path in paths for item in _find_items(path)]
        if paths and not items:
            raise FleetingError(f"{paths[0]} holds no video, session or finished results.")
        tasks = [self._enqueue(item) for item in items]
        if len(tasks) == 1:
            self._open_when_ready(tasks[0])
        else:
            self.go_home()

    def open_demo(self) -> None:
        """Render and analyze the demo video, and then show its results."""
        self._open_when_ready(self.queue.add(QueuedAnalysis(None, self.study.results)))

    def open_results(self, folder: Path) -> None:
        """Show the review page for a results folder."""
        results = ResultsFolder.open(folder)
        page = ReviewPage(self.banner, results, self._analyze_again, self._switch_coder)
        self._show_page(page, _review_title(results))
        page.set_coder(self.coder.text(), self.blind.isChecked())

    def open_table(self, root: Path | None = None) -> None:
        """Show the study table of `root`, or of the folder of results that was last opened, or of the study folder."""
        if self.blind.isChecked():
            raise FleetingError("The study's table counts the detections. Untick Blind to see it.")
        root = root or self._opened_root or self._default_table_root()
        members = find_results(root)
        if not members:
            raise FleetingError(f"{self.study.root} holds no results yet. Open some videos, or record a session.")
        if root == self.study.results and not self._opened_root:
            for name, session in find_results(self.study.sessions).items():
                if name not in members:  # a session that was analyzed again counts only once
                    members[f"../{self.study.sessions.name}/{name}"] = session
        page = StudyPage(self.banner, root, without_demos(members) or members, self.open_results)
        self._show_page(page, f"Study: {root}")

    def open_camera(self, config: SessionConfig | None = None) -> LivePage:
        """Show the live page, with its form filled in from `config` if there is one. The camera is not yet opened."""
        default = SessionConfig("", out=self.study.sessions, model=self.queue.model)
        page = LivePage(self.banner, config or default, self.open_results)
        if config:
            page.form.show_config(config)
            self.use_model(config.model)
        self._show_page(page, "Live")
        return page

    def closeEvent(self, event: QCloseEvent) -> None:
        """Ask before ending any work, and stay open until a recording is stored."""
        if self.recording:
            event.ignore()
            if not self._is_closing:
                self._confirm("A session is being recorded. End it and close?", self.close_when_stored)
        elif self.queue.unfinished and not self._is_closing:
            event.ignore()
            self._confirm("Videos are being analysed. Cancel them and close?", self.close_when_stored)
        else:
            self._shut_down()

    def close_when_stored(self) -> None:
        """End any recording, and close without asking as soon as it is stored."""
        self._is_closing = True
        if isinstance(self.page, LivePage):
            self.page.stop_recording()

    def _shut_down(self) -> None:
        self._timer.stop()
        self.go_home()
        self.queue.close()
        open_preferences().setValue("geometry", self.saveGeometry())
        for session in self._ending_sessions:
            session.wait()

    def _poll_queue(self) -> None:
        """Advance the analyses, open the awaited one if it has finished, and show how many are left."""
        self.queue.poll()
        task = self._awaited
        if task and task not in self.queue.unfinished:
            self._awaited = None
            if task.stage is Stage.DONE:
                self.open_results(task.folder)
            elif task.stage is Stage.FAILED:
                self.banner.show_message(task.message)

        unfinished = len(self.queue.unfinished)
        if not unfinished:
            self._queue_status.setText("")
        elif isinstance(self.page, LivePage):
            self._queue_status.setText(f"{unfinished} to analyse, paused   ")
        else:
            self._queue_status.setText(f"{unfinished} to analyse   ")

    def _tick_page(self) -> None:
        self.home.defaultAction().setEnabled(self.page is not self.start and not self.recording)
        if self._is_closing and not self.recording:
            self.close()
        else:
            self.page.tick()

    def _enqueue(self, path: Path) -> QueuedAnalysis:
        """List a video, a session or results on the start page. Only a video that has no results is analyzed."""
        if is_openable(path):
            return self.queue.add(QueuedAnalysis(path, path.resolve(), stage=Stage.DONE))
        return self.queue.find_or_add(path, self.study.results, self.start.fps)

    def _open_when_ready(self, task: QueuedAnalysis) -> None:
        if task.stage is Stage.DONE:
            self.open_results(task.folder)
        else:
            self.go_home()
            self._awaited = task

    def _default_table_root(self) -> Path:
        """Return the study's results folder, or its sessions folder if there are sessions and no results but demos."""
        if find_results(self.study.sessions) and not without_demos(find_results(self.study.results)):
            return self.study.sessions
        return self.study.results

    def _show_page(self, page: Page, title: str) -> None:
        """Replace the current page, and adapt the top bar to the new one."""
        previous = self.page
        self.page = page
        self._awaited = None
        if page is not self.start:
            self._pages.addWidget(page)
        self._pages.setCurrentWidget(page)
        if not isinstance(previous, StartPage):
            self._discard_page(previous)

        if isinstance(previous, ReviewPage) and self.coder.text() == ADJUDICATED:
            self.coder.setText(_remembered_coder())  # the adjudicated review belonged to that folder alone
        if isinstance(previous, StudyPage) and isinstance(page, ReviewPage):
            self._table_root = previous.root
        else:
            self._table_root = None
        self.back.setVisible(self._table_root is not None)
        self.title.setText(title)
        self._coder_panel.setVisible(not isinstance(page, LivePage))
        self.queue.pause(isinstance(page, LivePage))
        page.setFocus()

    def _discard_page(self, page: LivePage | ReviewPage | StudyPage) -> None:
        page.leave()
        if isinstance(page, LivePage) and page.remote:
            sessions = [*self._ending_sessions, page.remote]
            self._ending_sessions = [session for session in sessions if not session.is_gone]
        self._pages.removeWidget(page)
        page.deleteLater()

    def _change_coder(self) -> None:
        """Remember the name and the Blind box as the user set them, and apply them to an open review."""
        name = self.coder.text().strip()
        blind = self.blind.isChecked()
        if name.casefold() != ADJUDICATED:
            open_preferences().setValue("coder", name)
        open_preferences().setValue("blind", "yes" if blind else "no")
        if isinstance(self.page, ReviewPage) and (name, blind) != self.page.coder_and_blind:
            self.page.set_coder(name, blind)

    def _switch_coder(self, name: str) -> None:
        """Go on as another coder, without remembering the name."""
        self.coder.setText(name)
        if isinstance(self.page, ReviewPage):
            self.page.set_coder(name, self.blind.isChecked())

    def _analyze_again(self, settings: dict[str, Any], face_selections: list[FaceSelection] | None) -> None:
        """Offer to analyze the open results' video again, with changed settings or following another face."""
        assert isinstance(self.page, ReviewPage)
        task = self.queue.plan_repeat(self.page.results, self.study.results, settings, face_selections)
        change = "following that person" if face_selections else "with these regions"
        self._confirm(
            f"Analyse again, {change}, into {task.folder.name}? No review is lost.",
            lambda: self._open_when_ready(self.queue.add(task)),
        )

    def _confirm(self, question: str, on_yes: Callable[[], None]) -> None:
        """Ask a question that defaults to No. This returns at once, so the timer goes on."""
        yes = QMessageBox.StandardButton.Yes
        no = QMessageBox.StandardButton.No
        self.dialog = QMessageBox(QMessageBox.Icon.Question, "fleeting", question, yes | no, parent=self)
        self.dialog.setTextFormat(Qt.TextFormat.PlainText)
        self.dialog.setDefaultButton(no)
        self.dialog.button(yes).clicked.connect(lambda: self.banner.guard(on_yes)())
        self.dialog.open()

    def _list_keys(self) -> None:
        lines = []
        for action in self.page.findChildren(QAction):
            if not action.shortcut().isEmpty():
                description = action.toolTip().rpartition(" (")[0]  # the tip ends with the keys, in brackets
                lines.append(f"{action.shortcut().toString()}\t{description}")
        self.dialog = QMessageBox(QMessageBox.Icon.NoIcon, "Keys", "\n".join(lines), parent=self)
        self.dialog.show()


def _remembered_coder() -> str:
    return str(open_preferences().value("coder", ""))


def _find_items(path: Path) -> list[Path]:
    """Return the videos, sessions and results that a path stands for."""
    if path.is_file() and is_openable(path.parent):  # such as events.csv
        return [path.parent]
    if path.is_dir() and not is_openable(path):
        return list_folder_contents(path)
    return [path]


def _review_title(results: ResultsFolder) -> str:
    run = results.run
    parts = [results.folder.name, run.participant, run.condition]
    if run.model_file:
        parts.append(f"by {Path(run.model_file).name}")
    return "   ·   ".join(part for part in parts if part)
