"""Steps that the tests of several pages share."""

from PySide6.QtCore import QPointF
from PySide6.QtWidgets import QFileDialog

from fleeting.app.live.config import SessionConfig
from fleeting.app.live.remote import SessionPhase


def choose_file(monkeypatch, dialog, answer):
    """Make the `QFileDialog` function called `dialog` return `answer` without opening."""
    monkeypatch.setattr(QFileDialog, dialog, lambda *_: answer)


def on_face(view, x, y):
    """Return where a face view shows the image's pixel (x, y)."""
    return view.to_screen().map(QPointF(x, y))


def record(user, video):
    """Start recording a replayed video, and return the live page once it shows a face."""
    page = user.window.open_camera(SessionConfig(f"replay:{video}", out=user.study.sessions))
    user.click(page.record)
    user.until(lambda: page.phase is SessionPhase.RECORDING and page.face.view.face)
    return page
