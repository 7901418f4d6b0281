import shutil

import pytest
from PySide6.QtCore import QSettings, Qt
from PySide6.QtWidgets import QApplication

import fleeting
from fleeting.app.dashboard.widgets import theme
from fleeting.app.dashboard.window import Window
from fleeting.storage.study import StudyFolder


class User:
    """Real clicks and keys."""

    def __init__(self, qtbot, study):
        self.bot = qtbot
        self.study = study
        self.open_window()

    def open_window(self):
        self.window = Window(self.study)
        with self.bot.waitActive(self.window):
            self.window.show()

    @property
    def page(self):
        return self.window.page

    def click(self, widget, at=None, button=Qt.MouseButton.LeftButton):
        assert widget.isVisible() and widget.isEnabled()
        self.bot.mouseClick(widget, button, **({"pos": at.toPoint()} if at else {}))

    def drag(self, widget, start, end):
        self.bot.mousePress(widget, Qt.MouseButton.LeftButton, pos=start.toPoint())
        self.bot.mouseMove(widget, end.toPoint())
        self.bot.mouseRelease(widget, Qt.MouseButton.LeftButton, pos=end.toPoint())

    def press(self, *keys):
        self.window.activateWindow()
        self.until(self.window.isActiveWindow)
        for key in keys:
            *held, name = key.split("+")
            modifiers = Qt.KeyboardModifier.NoModifier
            for one in held:
                modifiers |= getattr(Qt.KeyboardModifier, f"{one}Modifier")
            self.bot.keyClick(QApplication.focusWidget() or self.window, getattr(Qt.Key, f"Key_{name}"), modifiers)

    def type(self, field, text):
        self.press()
        self.click(field)
        field.selectAll()
        self.press("Delete")
        self.bot.keyClicks(field, text)
        self.press("Return")

    def answer(self, word):
        box = self.window.question
        self.click(box.button(getattr(box.StandardButton, word)))

    def until(self, condition, seconds=90):
        self.bot.waitUntil(lambda: bool(condition()), timeout=1000 * seconds)


@pytest.fixture
def user(qtbot, qapp, tmp_path, engine):
    QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, str(tmp_path / "settings"))
    if not qapp.styleSheet():
        theme.apply(qapp)
    user = User(qtbot, StudyFolder(tmp_path))
    yield user
    user.window.close_in_order()
    user.until(lambda: not user.window.isVisible())
    user.window.deleteLater()


@pytest.fixture(scope="session")
def analysed(video, tmp_path_factory):
    fleeting.analyze(video, out=(out := tmp_path_factory.mktemp("analysed")))
    return out / video.stem


@pytest.fixture
def folder(analysed, tmp_path):
    return shutil.copytree(analysed, tmp_path / "results" / analysed.name)
