"""Moves through a recording: scrub, step, play and loop."""

import time
from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QComboBox, QSlider, QWidget

from fleeting.app.dashboard.parts import Banner, clock_words, column, label, row
from fleeting.app.review.traces import Traces

SPEEDS = {"1/20": 0.05, "1/10": 0.1, "1/5": 0.2, "1/2": 0.5, "1x": 1.0}


class Transport(QWidget):
    def __init__(self, banner: Banner, on_frame: Callable[[], None], jump: Callable[[int], None]) -> None:
        super().__init__()
        self._on_frame, self.frame = on_frame, 0
        self.traces: Traces | None = None
        self.loop_s: tuple[float, float] | None = None  # about the chosen event
        self._playhead_s, self._ticked_at = 0.0, 0.0
        self.play = banner.button(self, "Play", "Play or pause", self._restart, "Space", checkable=True)
        self.loop = banner.button(self, "Loop", "Play the chosen event over and over", self._loop, "L", checkable=True)
        self.previous = banner.button(self, "|◀", "The event before", lambda: jump(-1), "Up")
        self.next = banner.button(self, "▶|", "The next event", lambda: jump(1), "Down")
        self.back = banner.button(self, "◁", "Back a frame, or ten with Shift", lambda: self.step(-1), "Left")
        self.forward = banner.button(self, "▷", "On a frame, or ten with Shift", lambda: self.step(1), "Right")
        banner.action(self, "", "Back ten frames", lambda: self.step(-10), "Shift+Left")
        banner.action(self, "", "On ten frames", lambda: self.step(10), "Shift+Right")
        self.speed, self._place = QComboBox(), label()
        self.speed.addItems(list(SPEEDS))
        self.speed.setCurrentText("1/5")
        self.speed.setToolTip("The speed of play ([ and ])")
        for keys, change in ("[", -1), ("]", 1):
            banner.action(self, "", "Slower or faster", partial(self._change_speed, change), keys)
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.valueChanged.connect(self.seek)
        for widget in self.slider, self.speed:
            widget.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        buttons = self.previous, self.back, self.play, self.forward, self.next, self.loop, self.speed
        self.setLayout(column(self.slider, row(*buttons, None, self._place)))

    def open(self, traces: Traces) -> None:
        self.traces, self.frame = traces, -1
        self.pause()
        self.slider.blockSignals(True)
        self.slider.setRange(0, len(traces.times_s) - 1)
        self.slider.blockSignals(False)
        self.slider.setPageStep(round(traces.fps))
        self.seek(0)

    def seek(self, frame: int) -> None:
        if self.traces and (frame := min(max(frame, 0), self.slider.maximum())) != self.frame:
            self._playhead_s = float(self.traces.times_s[frame])
            self._move(frame)

    def step(self, frames: int) -> None:
        self.pause()
        self.seek(self.frame + frames)

    def pause(self) -> None:
        for button in self.play, self.loop:
            button.defaultAction().setChecked(False)

    def tick(self) -> None:
        if not (self.traces and self.play.isChecked()):
            return
        now = time.perf_counter()
        self._playhead_s += (now - self._ticked_at) * SPEEDS[self.speed.currentText()]
        self._ticked_at, end_s = now, self.traces.times_s[-1]
        if self.loop.isChecked() and self.loop_s:
            if not self.loop_s[0] <= self._playhead_s <= min(self.loop_s[1], end_s):
                self._playhead_s = max(self.loop_s[0], 0)
        elif self._playhead_s > end_s:
            self.pause()
        if (frame := self.traces.frame_at(self._playhead_s)) != self.frame:
            self._move(frame)

    def _move(self, frame: int) -> None:
        assert self.traces
        self.frame = frame
        self.slider.setValue(frame)
        self._place.setText(f"{clock_words(self.traces.times_s[frame])}   frame {frame}")
        self._on_frame()

    def _restart(self) -> None:
        self._ticked_at = time.perf_counter()
        if self.play.isChecked() and self.frame == self.slider.maximum():
            self.seek(0)

    def _loop(self) -> None:
        if self.loop_s is None:
            self.loop.defaultAction().setChecked(False)
            raise ValueError("Choose an event to loop first.")
        self.play.defaultAction().setChecked(self.loop.isChecked())
        self._restart()

    def _change_speed(self, change: int) -> None:
        self.speed.setCurrentIndex(min(max(self.speed.currentIndex() + change, 0), len(SPEEDS) - 1))
