"""A coder's controls for the chosen event."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QComboBox, QWidget

from fleeting.analysis.coding import KINDS, CodedEvent
from fleeting.app.dashboard.parts import Banner, column, field, label, row

BOUNDARY_KEYS = {"Onset": "Q", "Apex from": "W", "Apex to": "E", "Offset": "R"}


class Coder(Protocol):
    def accept(self) -> None: ...
    def reject(self) -> None: ...
    def add(self) -> None: ...
    def relabel(self, kind: str, aus: str, label: str) -> None: ...
    def set_boundary(self, boundary: int, as_span: bool) -> None: ...
    def undo(self) -> None: ...
    def redo(self) -> None: ...


class CodingPanel(QWidget):
    def __init__(self, banner: Banner, coder: Coder, leave_field: Callable[[], None]) -> None:
        super().__init__()
        self._coder, self._facts = coder, label(role="faint", wrap=True)
        self._entry: CodedEvent | None = None
        self.accept = banner.button(self, "Accept", "Keep this event, and go to the next", coder.accept, "A")
        self.reject = banner.button(self, "Reject", "Strike this event out, and go to the next", coder.reject, "X")
        self.add = banner.button(self, "Add", "Add an event that starts at this frame", coder.add, "N")
        self.undo = banner.button(self, "Undo", "Take back the last edit", coder.undo, "Ctrl+Z")
        self.redo = banner.button(self, "Redo", "Make it again", coder.redo, "Ctrl+Shift+Z")
        self.kind, self.aus = QComboBox(), field("AUs", "Action units, such as 4, L12 or 1+2B (U)")
        self.label = field("Label", "A class of your own, such as an emotion")
        self.kind.addItems(KINDS)
        self.kind.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        banner.action(self, "", "Type the action units", self._type_aus, "U")
        self.as_span = banner.button(
            self,
            "As a span",
            "Make the boundary a span, from where it is to this frame. With the keys, hold Shift.",
            lambda: None,
            checkable=True,
        )
        self.boundaries = []
        for boundary, (name, key) in enumerate(BOUNDARY_KEYS.items()):
            tip = "Move this boundary to the frame shown, or drag its dashed line"
            self.boundaries.append(banner.button(self, name, tip, partial(self._set_boundary, boundary), key))
            banner.action(self, "", "As a span", partial(coder.set_boundary, boundary, True), f"Shift+{key}")
        self._facts.setMinimumHeight(3 * self.fontMetrics().lineSpacing())
        self._facts.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.setLayout(
            column(
                self._facts,
                row(self.accept, self.reject, self.add, self.undo, self.redo),
                row(self.kind, self.aus, self.label),
                row(label("Set a boundary to this frame", "faint"), None, self.as_span),
                row(*self.boundaries),
            )
        )
        relabel = banner.guarded(self._relabel)
        self.kind.activated.connect(lambda _: relabel())
        for text in self.aus, self.label:
            text.editingFinished.connect(relabel)
            text.returnPressed.connect(leave_field)

    def show_event(self, entry: CodedEvent | None, facts: str) -> None:
        self._entry = entry
        self._facts.setText(facts)
        self.kind.setCurrentText(entry.kind if entry else KINDS[0])
        self.aus.setText(entry.aus if entry else "")
        self.label.setText(entry.label if entry else "")
        for widget in self.kind, self.aus, self.label:
            widget.setEnabled(entry is not None)
        for button in self.accept, self.reject, *self.boundaries:
            button.defaultAction().setEnabled(entry is not None)

    def _type_aus(self) -> None:
        self.aus.setFocus()
        self.aus.selectAll()

    def _set_boundary(self, boundary: int) -> None:
        self._coder.set_boundary(boundary, self.as_span.isChecked())

    def _relabel(self) -> None:
        entry, typed = self._entry, (self.kind.currentText(), self.aus.text(), self.label.text())
        if entry and typed != (entry.kind, entry.aus, entry.label):
            self.show_event(entry, self._facts.text())  # which is how it stays if the edit is refused
            self._coder.relabel(*typed)
