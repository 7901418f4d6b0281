"""Shows the exceptions that nothing else caught, without closing the window."""

import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import TracebackType

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QFontDatabase
from PySide6.QtWidgets import QApplication, QPlainTextEdit, QWidget

from fleeting.app.dashboard.widgets.common import Banner, column, row
from fleeting.errors import FleetingError

PANEL_HEIGHT_PX = 130


def report_uncaught(error: BaseException) -> None:
    """Treat `error` as an uncaught exception, but carry on. Any thread may call this."""
    sys.excepthook(type(error), error, error.__traceback__)


class ErrorPanel(QWidget):
    """Shows uncaught exceptions. It is hidden until there is a traceback, and again once the banner is acknowledged.

    A `FleetingError` or an `OSError` gets one line in the banner. Any other exception is a bug in fleeting. Its
    traceback goes to stderr and also here, because a window that was started from a desktop shortcut has no terminal.

    This is not a dialog, because a dialog would take the keyboard, and with it a running session's marker keys.
    """

    _raised = Signal(object)  # carries an exception from any thread to the window's thread

    def __init__(self, banner: Banner) -> None:
        super().__init__()
        self._banner = banner
        self._shown: set[tuple[type, str]] = set()  # each bug's type and call stack
        self.text = QPlainTextEdit(readOnly=True)
        self.text.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        self.text.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.copy = banner.add_button(self, "Copy", "Copy this traceback, for a bug report", self._copy)
        self.setLayout(row(self.text, column(self.copy, None), grows=self.text))
        self.setFixedHeight(PANEL_HEIGHT_PX)
        self.hide()
        self._raised.connect(self._show_error)
        banner.acknowledge.defaultAction().triggered.connect(self._clear)

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Send every thread's uncaught exceptions here, including those from Qt's slots and event handlers."""
        previous_hook = sys.excepthook
        previous_thread_hook = threading.excepthook
        sys.excepthook = self._on_exception
        threading.excepthook = self._on_thread_exception
        try:
            yield
        finally:
            sys.excepthook = previous_hook
            threading.excepthook = previous_thread_hook

    def _on_exception(self, kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        self._raised.emit(error)

    def _on_thread_exception(self, uncaught: threading.ExceptHookArgs) -> None:
        if uncaught.exc_value is not None:
            self._raised.emit(uncaught.exc_value)

    def _show_error(self, error: BaseException) -> None:
        if isinstance(error, FleetingError | OSError):
            self._banner.show_message(str(error))
            return
        # A bug in a timer's callback recurs a hundred times a second, so each is shown only once.
        call_stack = "".join(traceback.format_tb(error.__traceback__))
        bug = type(error), call_stack or str(error.__cause__)  # one from another process has its stack in its cause
        if bug in self._shown:
            return
        self._shown.add(bug)
        self._banner.show_message(f"Something went wrong in fleeting itself: {error!r}")
        self.text.appendPlainText("".join(traceback.format_exception(error)).rstrip())
        self.show()
        self.text.verticalScrollBar().setValue(self.text.verticalScrollBar().maximum())
        with suppress(OSError):  # the terminal may have been closed
            traceback.print_exception(error)

    def _copy(self) -> None:
        QApplication.clipboard().setText(self.text.toPlainText())

    def _clear(self) -> None:
        self._shown.clear()
        self.text.clear()
        self.hide()
