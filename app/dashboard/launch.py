"""Opens the window, or says why it cannot be opened.

Qt is imported late, so that this module loads quickly, and on a system that lacks Qt's libraries.
"""

import gc
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fleeting.errors import FleetingError

if TYPE_CHECKING:
    from PySide6.QtWidgets import QApplication

    from fleeting.app.dashboard.window import Window

HEADLESS_HINT = (
    "`fleeting live` and `fleeting demo` run without one with --headless, and `fleeting analyze` needs none."
)
DISPLAY_VARIABLES = "DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"


def has_display() -> bool:
    """Return whether there seems to be a display. Only Linux runs without one."""
    return sys.platform != "linux" or any(os.environ.get(name) for name in DISPLAY_VARIABLES)


def show(begin: Callable[["Window"], object], study: Path | None = None) -> None:
    """Open the window, and return when it has closed.

    `begin` is given the window, and opens the first page. `study` is the folder in which sessions and results are
    kept, by default the current one.
    """
    application = _start_qt()

    from fleeting.app.dashboard.errors import report_uncaught
    from fleeting.app.dashboard.widgets import theme
    from fleeting.app.dashboard.window import Window
    from fleeting.storage.study import StudyFolder

    theme.apply(application)
    window = Window(StudyFolder(study or Path.cwd()))
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: window.close_when_stored())
    with window.errors.catching():
        window.show()
        try:
            begin(window)
        except Exception as error:  # the window stays open, since a session may already be running
            report_uncaught(error)
        gc.freeze()  # or each full collection would stall a redraw
        application.exec()


def main() -> None:
    """Open the window from a desktop shortcut, which has no terminal and no working folder of its own."""
    from fleeting.app.dashboard.widgets.common import open_preferences

    study = open_preferences().value("study", Path.home() / "fleeting")
    show(lambda _: None, Path(str(study)))


def _start_qt() -> "QApplication":
    """Create Qt's application. If the display turns out to be unusable, the process exits with one line."""
    if not has_display():
        raise FleetingError(f"There is no display for the dashboard. {HEADLESS_HINT}")
    try:
        from PySide6.QtCore import QtMsgType, qInstallMessageHandler
        from PySide6.QtWidgets import QApplication
    except ImportError as error:
        raise FleetingError(
            f"The dashboard needs a library that this system lacks ({error}). {HEADLESS_HINT}"
        ) from error

    messages: list[str] = []

    def on_qt_message(kind: QtMsgType, _context: Any, message: str) -> None:
        messages.append(message)
        # Qt aborts as soon as this returns from a fatal message, so no exception could reach the caller.
        if kind == QtMsgType.QtFatalMsg:
            cause = messages[0].splitlines()[0]
            sys.stderr.write(f"error: The display cannot be used ({cause}). {HEADLESS_HINT}\n")
            os._exit(1)

    qInstallMessageHandler(on_qt_message)
    application = QApplication(["fleeting"])
    qInstallMessageHandler(None)
    return application
