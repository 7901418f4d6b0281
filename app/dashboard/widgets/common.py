"""The small pieces that every page is built from: labels, layouts, formatting, and the banner that shows errors."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QSettings, Qt
from PySide6.QtGui import QAction, QImage, QKeySequence
from PySide6.QtWidgets import (
    QApplication,
    QBoxLayout,
    QFrame,
    QLabel,
    QLayout,
    QLineEdit,
    QSizePolicy,
    QSplitter,
    QToolButton,
    QWidget,
)

from fleeting.errors import FleetingError

LayoutPart = QWidget | QLayout | None  # None is empty space that stretches
MAX_SHOWN_MESSAGES = 3

# Of a page's left, middle and right columns.
_COLUMN_WIDTHS_PX = 340, 670, 330
_COLUMN_STRETCHES = 2, 4, 1


def open_preferences() -> QSettings:
    """Open the user's preferences, which the window keeps from one run to the next."""
    return QSettings(QSettings.Format.IniFormat, QSettings.Scope.UserScope, "fleeting", "dashboard")


def label(text: str = "", role: str = "", wrap: bool = False) -> QLabel:
    """Make a label in the theme's style for `role`. It is never rich text, as names and markers come from outside."""
    widget = QLabel(text, textFormat=Qt.TextFormat.PlainText, wordWrap=wrap)
    widget.setProperty("role", role)
    return widget


def set_role(widget: QWidget, role: str) -> None:
    """Give a widget the theme's style for `role`."""
    if widget.property("role") != role:
        widget.setProperty("role", role)
        widget.style().polish(widget)


def field(hint: str, tip: str) -> QLineEdit:
    """Make a text field with a placeholder and a tool tip."""
    widget = QLineEdit(placeholderText=hint)
    widget.setToolTip(tip)
    widget.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
    return widget


def read_number(widget: QLineEdit, what: str) -> float | None:
    """Return the number in a text field, or None if it is empty. A decimal comma is accepted.

    `what` names the quantity in the error message.
    """
    text = widget.text().strip()
    if not text:
        return None
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise FleetingError(f"{what} must be a number, not {widget.text()!r}.") from None


def row(*parts: LayoutPart, grows: LayoutPart = None) -> QBoxLayout:
    """Lay parts out from left to right. `grows` is the one that takes any spare space."""
    return _make_box(QBoxLayout.Direction.LeftToRight, parts, grows)


def column(*parts: LayoutPart, grows: LayoutPart = None) -> QBoxLayout:
    """Lay parts out from top to bottom. `grows` is the one that takes any spare space."""
    return _make_box(QBoxLayout.Direction.TopToBottom, parts, grows)


def _make_box(direction: QBoxLayout.Direction, parts: tuple[LayoutPart, ...], grows: LayoutPart) -> QBoxLayout:
    box = QBoxLayout(direction)
    box.setContentsMargins(0, 0, 0, 0)
    box.setSpacing(5)
    for part in parts:
        stretch = 1 if part is grows else 0
        if part is None:
            box.addStretch(1)
        elif isinstance(part, QLayout):
            box.addLayout(part, stretch)
        else:
            box.addWidget(part, stretch)
    return box


def panel(layout: QLayout) -> QWidget:
    """Wrap a layout in a widget."""
    widget = QWidget()
    widget.setLayout(layout)
    return widget


def three_columns(name: str, *layouts: QLayout) -> QSplitter:
    """Put three layouts side by side, in columns whose widths can be dragged and are remembered under `name`."""
    splitter = QSplitter(childrenCollapsible=False, handleWidth=8)
    for index, layout in enumerate(layouts):
        splitter.addWidget(panel(layout))
        splitter.setStretchFactor(index, _COLUMN_STRETCHES[index])
    splitter.setSizes(list(_COLUMN_WIDTHS_PX))

    key = f"{name}/columns"
    if state := open_preferences().value(key):
        splitter.restoreState(state)
    splitter.splitterMoved.connect(lambda *_: open_preferences().setValue(key, splitter.saveState()))
    return splitter


def to_qimage(pixels: NDArray[np.uint8]) -> QImage:
    """Copy a grey image of shape (height, width) into a `QImage`."""
    pixels = np.ascontiguousarray(pixels)
    height, width = pixels.shape
    bytes_per_line = width
    return QImage(pixels.data, width, height, bytes_per_line, QImage.Format.Format_Grayscale8).copy()


def format_region(name: str) -> str:
    """Shorten a region's name for display, such as "brow_left" to "brow L"."""
    return name.replace("_right", " R").replace("_left", " L").replace("_", " ")


def format_time(time_s: float, decimals: int = 3) -> str:
    """Format a time as minutes and seconds, such as "1:02.345". With fewer `decimals` it is cut, not rounded."""
    sign = "-" if time_s < 0 else ""
    minutes, seconds = divmod(round(abs(time_s), 3), 60)
    text = f"{sign}{minutes:.0f}:{seconds:06.3f}"
    return text[: len(text) - 3 + decimals].removesuffix(".")


def _finish_typing() -> None:
    """Make the text field that has the focus commit its text.

    A button takes no focus, so that the keys go on working after a click. What was being typed must still count.
    """
    focused = QApplication.focusWidget()
    if isinstance(focused, QLineEdit):
        focused.clearFocus()


class Banner(QFrame):
    """A strip that shows errors and lost frames until the user acknowledges them.

    It also makes the pages' actions and buttons, so that an error in any of them is shown here.
    """

    def __init__(self) -> None:
        super().__init__()
        self.setProperty("role", "banner")
        self.messages: list[str] = []
        self._label = label(wrap=True)
        self._label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.acknowledge = self.add_button(self, "Acknowledge", "Clear these messages", self._clear, keys="Ctrl+K")
        layout = row(self._label, self.acknowledge, grows=self._label)
        layout.setContentsMargins(10, 5, 6, 5)
        self.setLayout(layout)
        self.hide()

    def show_message(self, message: str) -> None:
        """Show a message, unless it repeats a recent one. Of many messages, the first and the newest are shown."""
        if message not in self.messages[-MAX_SHOWN_MESSAGES:]:
            self.messages.append(message)
        lines = self.messages
        hidden_count = len(lines) - MAX_SHOWN_MESSAGES
        if hidden_count > 0:
            newest = lines[1 + hidden_count :]
            lines = [f"{lines[0]} ({hidden_count} more, then:)", *newest]
        self._label.setText("\n".join(lines))
        self.show()

    def guard(self, work: Callable[..., object]) -> Callable[..., None]:
        """Wrap a function so that an error that the user can mend is shown here. Any other is a bug, and is raised."""

        def call(*arguments: Any) -> None:
            try:
                work(*arguments)
            except (FleetingError, OSError) as error:
                self.show_message(str(error))

        return call

    def add_action(self, page: QWidget, text: str, tip: str, work: Callable[[], object], keys: str = "") -> QAction:
        """Add an action that calls `work` to `page`. Its shortcut, `keys`, works while the page is visible."""
        action = QAction(text, page, shortcut=QKeySequence(keys))
        action.setToolTip(f"{tip} ({keys})" if keys else tip)
        action.triggered.connect(lambda: self.guard(work)())
        page.addAction(action)
        return action

    def add_button(
        self,
        page: QWidget,
        text: str,
        tip: str,
        work: Callable[[], object],
        keys: str = "",
        role: str = "",
        checkable: bool = False,
    ) -> QToolButton:
        """Add an action to `page`, and return a button for it in the theme's style for `role`."""
        action = self.add_action(page, text, tip, work, keys=keys)
        action.setCheckable(checkable)
        button = QToolButton()
        button.setDefaultAction(action)
        button.setProperty("role", role)
        button.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
        button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        button.pressed.connect(_finish_typing)
        return button

    def _clear(self) -> None:
        self.messages.clear()
        self.hide()
