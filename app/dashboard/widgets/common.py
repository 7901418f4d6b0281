"""Small pieces that every page is built from."""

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

Part = QWidget | QLayout | None  # None is a stretch of empty room
SHOWN_MESSAGES = 3


def remembered() -> QSettings:
    return QSettings(QSettings.Format.IniFormat, QSettings.Scope.UserScope, "fleeting", "dashboard")


def label(text: str = "", role: str = "", wrap: bool = False) -> QLabel:
    """Never rich text, since names and markers come from outside."""
    widget = QLabel(text, textFormat=Qt.TextFormat.PlainText, wordWrap=wrap)
    widget.setProperty("role", role)
    return widget


def set_role(widget: QWidget, role: str) -> None:
    if widget.property("role") != role:
        widget.setProperty("role", role)
        widget.style().polish(widget)


def field(hint: str, tip: str) -> QLineEdit:
    widget = QLineEdit(placeholderText=hint)
    widget.setToolTip(tip)
    widget.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
    return widget


def number(widget: QLineEdit, what: str) -> float | None:
    try:
        return float(text.replace(",", ".")) if (text := widget.text().strip()) else None
    except ValueError:
        raise FleetingError(f"{what} must be a number, not {widget.text()!r}.") from None


def _box(direction: QBoxLayout.Direction, parts: tuple[Part, ...], grows: Part) -> QBoxLayout:
    box = QBoxLayout(direction)
    box.setContentsMargins(0, 0, 0, 0)
    box.setSpacing(5)
    for part in parts:
        if part is None:
            box.addStretch(1)
        elif isinstance(part, QLayout):
            box.addLayout(part, int(part is grows))
        else:
            box.addWidget(part, int(part is grows))
    return box


def row(*parts: Part, grows: Part = None) -> QBoxLayout:
    return _box(QBoxLayout.Direction.LeftToRight, parts, grows)


def column(*parts: Part, grows: Part = None) -> QBoxLayout:
    return _box(QBoxLayout.Direction.TopToBottom, parts, grows)


def panel(layout: QLayout) -> QWidget:
    widget = QWidget()
    widget.setLayout(layout)
    return widget


def three_columns(name: str, *layouts: QLayout) -> QSplitter:
    """Their widths are remembered."""
    splitter = QSplitter(childrenCollapsible=False, handleWidth=8)
    for index, layout in enumerate(layouts):
        splitter.addWidget(panel(layout))
        splitter.setStretchFactor(index, (2, 4, 1)[index])
    splitter.setSizes([340, 670, 330])
    if state := remembered().value(f"{name}/columns"):
        splitter.restoreState(state)
    splitter.splitterMoved.connect(lambda *_: remembered().setValue(f"{name}/columns", splitter.saveState()))
    return splitter


def grey_image(pixels: NDArray[np.uint8]) -> QImage:
    pixels = np.ascontiguousarray(pixels)
    height, width = pixels.shape
    return QImage(pixels.data, width, height, width, QImage.Format.Format_Grayscale8).copy()


def region_words(name: str) -> str:
    return name.replace("_right", " R").replace("_left", " L").replace("_", " ")


def clock_words(time_s: float) -> str:
    minutes, seconds = divmod(round(abs(time_s), 3), 60)
    return f"{'-' if time_s < 0 else ''}{minutes:.0f}:{seconds:06.3f}"


def _finish_typing() -> None:
    """A button takes no focus, so that keys go on working after a click. What was being typed must still count."""
    if isinstance(typing := QApplication.focusWidget(), QLineEdit):
        typing.clearFocus()


class Banner(QFrame):
    """Errors and losses, in words. They stay until they are acknowledged."""

    def __init__(self) -> None:
        super().__init__()
        self.setProperty("role", "banner")
        self.messages: list[str] = []
        self._words = label(wrap=True)
        self._words.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.acknowledge = self.button(self, "Acknowledge", "Clear these messages", self._clear, "Ctrl+K")
        self.setLayout(layout := row(self._words, self.acknowledge, grows=self._words))
        layout.setContentsMargins(10, 5, 6, 5)
        self.hide()

    def tell(self, message: str) -> None:
        if message not in self.messages[-SHOWN_MESSAGES:]:
            self.messages.append(message)
        first = self.messages[:1]
        hidden = len(self.messages) - SHOWN_MESSAGES
        lines = self.messages if hidden <= 0 else [f"{first[0]} ({hidden} more, then:)", *self.messages[-2:]]
        self._words.setText("\n".join(lines))
        self.show()

    def guarded(self, work: Callable[..., object]) -> Callable[..., None]:
        """`work`, with what a user can mend shown here."""

        def call(*arguments: Any) -> None:
            try:
                work(*arguments)
            except (ValueError, OSError) as error:
                self.tell(str(error))

        return call

    def action(self, page: QWidget, text: str, tip: str, work: Callable[[], object], keys: str = "") -> QAction:
        """Its keys work while `page` shows."""
        action = QAction(text, page, shortcut=QKeySequence(keys))
        action.setToolTip(f"{tip} ({keys})" if keys else tip)
        action.triggered.connect(lambda: self.guarded(work)())
        page.addAction(action)
        return action

    def button(
        self,
        page: QWidget,
        text: str,
        tip: str,
        work: Callable[[], object],
        keys: str = "",
        role: str = "",
        checkable: bool = False,
    ) -> QToolButton:
        button = QToolButton()
        action = self.action(page, text, tip, work, keys)
        action.setCheckable(checkable)
        button.setDefaultAction(action)
        button.setProperty("role", role)
        button.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
        button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        button.pressed.connect(_finish_typing)
        return button

    def _clear(self) -> None:
        self.messages.clear()
        self.hide()
