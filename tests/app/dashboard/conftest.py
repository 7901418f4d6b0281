import shutil

import pytest
from PySide6.QtCore import QSettings, Qt
from PySide6.QtWidgets import QApplication

import fleeting
from fleeting.app.dashboard.widgets import theme
from fleeting.app.dashboard.window import Window
from fleeting.storage.study import StudyFolder


class User:
    """Drives a window with real mouse and key events."""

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
        if at:
            self.bot.mouseClick(widget, button, pos=at.toPoint())
        else:
            self.bot.mouseClick(widget, button)

    def drag(self, widget, start, end):
        self.bot.mousePress(widget, Qt.MouseButton.LeftButton, pos=start.toPoint())
        self.bot.mouseMove(widget, end.toPoint())
        self.bot.mouseRelease(widget, Qt.MouseButton.LeftButton, pos=end.toPoint())

    def press(self, *keys):
        """Activate the window, and press keys that are named as in Qt, such as "Control+Z"."""
        self.window.activateWindow()
        self.until(self.window.isActiveWindow)
        for key in keys:
            *held, name = key.split("+")
            modifiers = Qt.KeyboardModifier.NoModifier
            for modifier in held:
                modifiers |= getattr(Qt.KeyboardModifier, f"{modifier}Modifier")
            self.bot.keyClick(QApplication.focusWidget() or self.window, getattr(Qt.Key, f"Key_{name}"), modifiers)

    def type(self, field, text):
        """Replace a field's text, and press Return."""
        self.press()
        self.click(field)
        field.selectAll()
        self.press("Delete")
        self.bot.keyClicks(field, text)
        self.press("Return")

    def answer(self, word):
        """Click "Yes" or "No" in the open dialog."""
        box = self.window.dialog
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
    user.window.close_when_stored()
    user.until(lambda: not user.window.isVisible())
    user.window.deleteLater()


@pytest.fixture(scope="session")
def analyzed(video, tmp_path_factory):
    out = tmp_path_factory.mktemp("analyzed")
    fleeting.analyze(video, out=out)
    return out / video.stem


@pytest.fixture
def folder(analyzed, tmp_path):
    """A copy of the test video's results, in the window's study folder."""
    return shutil.copytree(analyzed, tmp_path / "results" / analyzed.name)
