"""The one window: its pages, its one timer, and what happens when it is closed."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QAction, QCloseEvent
from PySide6.QtWidgets import QCheckBox, QMessageBox, QSizePolicy, QStackedWidget, QWidget

from fleeting.app.dashboard.live_page import LivePage
from fleeting.app.dashboard.models.jobs import AnalysisQueue, QueuedAnalysis, Stage
from fleeting.app.dashboard.review_page import ReviewPage
from fleeting.app.dashboard.start_page import StartPage
from fleeting.app.dashboard.study_page import StudyPage
from fleeting.app.dashboard.widgets.common import Banner, column, field, label, panel, remembered, row
from fleeting.app.live.config import SessionConfig
from fleeting.app.live.remote import RemoteSession
from fleeting.camera.chunk import FaceSelection
from fleeting.errors import FleetingError
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.reviews import ADJUDICATED
from fleeting.storage.study import StudyFolder, folder_contents, is_openable, is_study, results_in, without_demos

TICK_MS = 10
Page = StartPage | LivePage | ReviewPage | StudyPage


class Window(QWidget):
    def __init__(self, study: StudyFolder) -> None:
        super().__init__()
        self.setWindowTitle("fleeting")
        self.study = study
        self.backlog = AnalysisQueue()
        self.banner = (banner := Banner())
        self._awaited: QueuedAnalysis | None = None  # opened when it is ready, unless the user has gone elsewhere
        self._ending: list[RemoteSession] = []
        self._close_when_stored = False
        self.question: QMessageBox | None = None
        self.home = banner.button(self, "◀ Start", "Go to the start page", self.go_home, "Ctrl+Home")
        self.title = label(role="heading")
        self._queue = label(role="faint")
        self.model = label(role="faint")
        self.title.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.coder = field("your name", "Your edits are saved under this name")
        self.blind = QCheckBox("Blind")
        self.coder.setFixedWidth(150)
        self.coder.setText(str(remembered().value("coder", "")))
        self.blind.setToolTip("Code without seeing the detections, their scores or other coders")
        self.blind.setChecked(remembered().value("blind") == "yes")
        self.blind.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self._named: Path | None = None
        self._table: Path | None = None  # that the open results were reached from
        self.back = banner.button(self, "◀ Table", "Go back to the study's table", lambda: self.open_table(self._table))
        self.keys = banner.button(self, "Keys", "List this page's keyboard shortcuts", self._list_keys, "F1")
        self._pages = QStackedWidget()
        self._who = panel(row(label("Coder"), self.coder, self.blind))
        self.start = StartPage(
            banner, study, self.backlog, self.open_paths, self.open_camera, self.open_demo, self.open_table
        )
        self.page: Page = self.start
        self._pages.addWidget(self.start)
        top = row(self.home, self.back, self.title, self._queue, self.model, self._who, self.keys, grows=self.title)
        self.setLayout(layout := column(top, banner, self._pages, grows=self._pages))
        layout.setContentsMargins(8, 6, 8, 6)
        self.coder.editingFinished.connect(banner.guarded(self._change_coder))
        self.coder.returnPressed.connect(lambda: self.page.setFocus())
        self.blind.toggled.connect(lambda _: banner.guarded(self._change_coder)())
        self.resize(1340, 700)
        if geometry := remembered().value("geometry"):
            self.restoreGeometry(geometry)
        self._timer = QTimer(self, interval=TICK_MS, timerType=Qt.TimerType.PreciseTimer)
        self._timer.timeout.connect(banner.guarded(self._tick))
        self._timer.start()
        self._show(self.start, "")

    @property
    def recording(self) -> bool:
        return isinstance(self.page, LivePage) and self.page.recording

    def begin(self, paths: list[Path], coder: str | None, blind: bool, model: Path | None = None) -> None:
        self.use_model(model)
        if coder is not None:
            self.coder.setText(coder)
        if coder is not None or blind:
            self.blind.setChecked(blind)
        self.open_paths(paths)

    def use_model(self, model: Path | None) -> None:
        """For whatever is analysed or recorded from now on."""
        self.backlog.model = model and model.resolve()
        self.model.setText(f"Model: {model.name}   " if model else "")

    def go_home(self) -> None:
        self._show(self.start, "")
        self.start.relist()

    def open_paths(self, paths: list[Path]) -> None:
        """One that is ready is shown. Several are listed on the start page, and analysed in turn if they need it."""
        if missing := [path for path in paths if not path.exists()]:
            raise FleetingError(f"{missing[0]} does not exist. Check the path.")
        if paths:
            self._named = paths[0] if len(paths) == 1 and results_in(paths[0]) else None
        if len(paths) == 1 and is_study(paths[0]) and not self.blind.isChecked():
            return self.open_table(paths[0])
        named = [path.parent if path.is_file() and is_openable(path.parent) else path for path in paths]
        found = [
            item
            for path in named
            for item in (folder_contents(path) if path.is_dir() and not is_openable(path) else [path])
        ]
        if paths and not found:
            raise FleetingError(f"{paths[0]} holds no video, session or finished results.")
        tasks = [
            self.backlog.add(QueuedAnalysis(path, path.resolve(), stage=Stage.DONE))
            if is_openable(path)
            else self.backlog.task_for(path, self.study.results, self.start.fps)
            for path in found
        ]
        return self._await(tasks[0] if len(tasks) == 1 else None)

    def open_demo(self) -> None:
        self._await(self.backlog.add(QueuedAnalysis(None, self.study.results)))

    def open_results(self, folder: Path) -> None:
        opened = ResultsFolder.open(folder)
        who = [opened.run.participant, opened.run.condition]
        if opened.run.model_file:
            who.append(f"by {Path(opened.run.model_file).name}")
        page = ReviewPage(self.banner, opened, self._analyse_again, self._be_coder)
        self._show(page, "   ·   ".join(filter(None, [opened.folder.name, *who])))
        page.set_coder(self.coder.text(), self.blind.isChecked())

    def open_table(self, root: Path | None = None) -> None:
        """Of that folder, or the folder of results that was last opened; or else of the study folder."""
        if self.blind.isChecked():
            raise FleetingError("The study's table counts the detections. Untick Blind to see it.")
        only_sessions = results_in(self.study.sessions) and not without_demos(results_in(self.study.results))
        root = root or self._named or (self.study.sessions if only_sessions else self.study.results)
        if not (members := results_in(root)):
            raise FleetingError(f"{self.study.root} holds no results yet. Open some videos, or record a session.")
        if root == self.study.results and not self._named:  # and the sessions that were not analysed again
            sessions = results_in(self.study.sessions).items()
            members |= {f"../{self.study.sessions.name}/{name}": one for name, one in sessions if name not in members}
        self._show(StudyPage(self.banner, root, without_demos(members) or members, self.open_results), f"Study: {root}")

    def open_camera(self, plan: SessionConfig | None = None) -> LivePage:
        page = LivePage(
            self.banner, plan or SessionConfig("", out=self.study.sessions, model=self.backlog.model), self.open_results
        )
        if plan:
            page.form.fill(plan)
            self.use_model(plan.model)
        self._show(page, "Live")
        return page

    def closeEvent(self, event: QCloseEvent) -> None:
        if not self._close_when_stored and (self.recording or self.backlog.unfinished):
            event.ignore()
            words = (
                "A session is being recorded. End it" if self.recording else "Videos are being analysed. Cancel them"
            )
            self._ask(f"{words} and close?", self.close_in_order)
        elif self.recording:
            event.ignore()
        else:
            self._timer.stop()
            self.go_home()
            self.backlog.close()
            remembered().setValue("geometry", self.saveGeometry())
            for remote in self._ending:
                remote.wait()

    def close_in_order(self) -> None:
        """Without asking, as soon as a recording is stored."""
        self._close_when_stored = True
        if isinstance(self.page, LivePage):
            self.page.stop_recording()

    def _tick(self) -> None:
        self.backlog.poll()
        if (task := self._awaited) and task not in self.backlog.unfinished:
            self._awaited = None
            if task.stage is Stage.DONE:
                self.open_results(task.folder)
            elif task.stage is Stage.FAILED:
                self.banner.tell(task.words)
        waiting = len(self.backlog.unfinished)
        self._queue.setText(f"{waiting} to analyse{', paused' * isinstance(self.page, LivePage)}   " * bool(waiting))
        self.home.defaultAction().setEnabled(self.page is not self.start and not self.recording)
        if self._close_when_stored and not self.recording:
            self.close()
        else:
            self.page.tick()

    def _await(self, task: QueuedAnalysis | None) -> None:
        if task and task.stage is Stage.DONE:
            self.open_results(task.folder)
        else:
            self.go_home()
            self._awaited = task

    def _show(self, page: Page, title: str) -> None:
        old = self.page
        self.page = page
        self._awaited = None
        if page is not self.start:
            self._pages.addWidget(page)
        self._pages.setCurrentWidget(page)
        if not isinstance(old, StartPage):
            old.leave()
            if isinstance(old, LivePage) and old.remote:
                self._ending = [remote for remote in (*self._ending, old.remote) if not remote.gone]
            self._pages.removeWidget(old)
            old.deleteLater()
        if self.coder.text() == ADJUDICATED and isinstance(old, ReviewPage):  # which was for that folder alone
            self.coder.setText(str(remembered().value("coder", "")))
        self._table = old.root if isinstance(old, StudyPage) and isinstance(page, ReviewPage) else None
        self.back.setVisible(self._table is not None)
        self.title.setText(title)
        self._who.setVisible(not isinstance(page, LivePage))
        self.backlog.pause(isinstance(page, LivePage))
        page.setFocus()

    def _change_coder(self) -> None:
        who = self.coder.text().strip(), self.blind.isChecked()
        if who[0].casefold() != ADJUDICATED:
            remembered().setValue("coder", who[0])
        remembered().setValue("blind", "yes" if who[1] else "no")
        if isinstance(self.page, ReviewPage) and who != self.page.who:
            self.page.set_coder(*who)

    def _be_coder(self, name: str) -> None:
        self.coder.setText(name)
        if isinstance(self.page, ReviewPage):
            self.page.set_coder(name, self.blind.isChecked())

    def _analyse_again(
        self, settings: dict[str, Any] | None = None, choices: list[FaceSelection] | None = None
    ) -> None:
        assert isinstance(self.page, ReviewPage)
        task = self.backlog.again(self.page.opened, self.study.results, settings or {}, choices)
        what = "following that person" if choices else "with these regions"
        self._ask(
            f"Analyse again, {what}, into {task.folder.name}? No review is lost.",
            lambda: self._await(self.backlog.add(task)),
        )

    def _ask(self, words: str, on_yes: Callable[[], None]) -> None:
        yes = QMessageBox.StandardButton.Yes
        no = QMessageBox.StandardButton.No
        self.question = box = QMessageBox(QMessageBox.Icon.Question, "fleeting", words, yes | no, self)
        box.setTextFormat(Qt.TextFormat.PlainText)
        box.setDefaultButton(no)
        box.button(yes).clicked.connect(lambda: self.banner.guarded(on_yes)())
        box.open()

    def _list_keys(self) -> None:
        actions = [action for action in self.page.findChildren(QAction) if not action.shortcut().isEmpty()]
        lines = [f"{a.shortcut().toString()}\t{a.toolTip().rpartition(' (')[0]}" for a in actions]
        self.question = QMessageBox(QMessageBox.Icon.NoIcon, "Keys", "\n".join(lines), parent=self)
        self.question.show()
