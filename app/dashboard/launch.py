"""Opens the window, or says why it cannot."""

import gc
import os
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any

from fleeting.errors import FleetingError

if TYPE_CHECKING:
    from fleeting.app.dashboard.window import Window

HEADLESS = "`fleeting live` and `fleeting demo` run without one with --headless, and `fleeting analyze` needs none."


def has_display() -> bool:
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")))


def show(begin: Callable[["Window"], object], study: Path | None = None) -> None:
    """`begin` opens the first page. Returns when the window has closed."""
    if not has_display():
        raise FleetingError(f"There is no display for the dashboard. {HEADLESS}")
    try:
        from PySide6.QtCore import QtMsgType, qInstallMessageHandler
        from PySide6.QtWidgets import QApplication
    except ImportError as error:
        raise FleetingError(f"The dashboard needs a library that this system lacks ({error}). {HEADLESS}") from error
    from fleeting.app.dashboard.widgets import theme
    from fleeting.app.dashboard.window import Window
    from fleeting.storage.study import StudyFolder

    warnings: list[str] = []

    def hear(kind: QtMsgType, _: Any, words: str) -> None:
        warnings.append(words)
        if kind == QtMsgType.QtFatalMsg:  # Qt would abort
            print(f"error: The display cannot be used ({warnings[0].splitlines()[0]}). {HEADLESS}", file=sys.stderr)
            os._exit(1)

    qInstallMessageHandler(hear)
    application = QApplication(["fleeting"])
    qInstallMessageHandler(None)
    theme.apply(application)
    window = Window(StudyFolder(study or Path.cwd()))

    def tell(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        traceback.print_exception(error)
        window.banner.tell(f"Something went wrong in fleeting itself: {error!r}")

    sys.excepthook = tell
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: window.close_in_order())
    window.show()
    window.banner.guarded(begin)(window)
    gc.freeze()  # or each full collection would stall a redraw
    application.exec()


def main() -> None:
    """For a desktop shortcut, which has no terminal and no folder of its own."""
    from fleeting.app.dashboard.widgets.common import remembered

    show(lambda _: None, Path(str(remembered().value("study", Path.home() / "fleeting"))))
