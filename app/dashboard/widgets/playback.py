"""An event's onset, apex and offset side by side, and beside them the event in a loop with its motion magnified.

Moves through a recording: scrub, step, play and loop.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QImage, QPainter, QPaintEvent
from PySide6.QtWidgets import QComboBox, QSlider, QWidget

from fleeting.analysis.coding import CodedEvent
from fleeting.analysis.face.geometry import HEAD_COLUMNS
from fleeting.analysis.face.magnify import SIZE, Magnifier, close_up
from fleeting.app.dashboard.models.loader import LatestOnlyLoader
from fleeting.app.dashboard.widgets import theme
from fleeting.app.dashboard.widgets.common import Banner, clock_words, column, grey_image, label, row
from fleeting.app.traces import Traces
from fleeting.errors import FleetingError
from fleeting.storage.results_reader import ResultsFolder

SPEEDS = {"1/20": 0.05, "1/10": 0.1, "1/5": 0.2, "1/2": 0.5, "1x": 1.0}


class Transport(QWidget):
    def __init__(self, banner: Banner, on_frame: Callable[[], None], jump: Callable[[int], None]) -> None:
        super().__init__()
        self._on_frame = on_frame
        self.frame = 0
        self.traces: Traces | None = None
        self.loop_s: tuple[float, float] | None = None  # about the chosen event
        self._playhead_s = 0.0
        self._ticked_at = 0.0
        self.play = banner.button(self, "Play", "Play or pause", self._restart, "Space", checkable=True)
        self.loop = banner.button(self, "Loop", "Play the chosen event over and over", self._loop, "L", checkable=True)
        self.previous = banner.button(self, "|◀", "The event before", lambda: jump(-1), "Up")
        self.next = banner.button(self, "▶|", "The next event", lambda: jump(1), "Down")
        self.back = banner.button(self, "◁", "Back a frame, or ten with Shift", lambda: self.step(-1), "Left")
        self.forward = banner.button(self, "▷", "On a frame, or ten with Shift", lambda: self.step(1), "Right")
        banner.action(self, "", "Back ten frames", lambda: self.step(-10), "Shift+Left")
        banner.action(self, "", "On ten frames", lambda: self.step(10), "Shift+Right")
        self.speed = QComboBox()
        self._place = label()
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
        self.traces = traces
        self.frame = -1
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
        self._ticked_at = now
        end_s = self.traces.times_s[-1]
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
            raise FleetingError("Choose an event to loop first.")
        self.play.defaultAction().setChecked(self.loop.isChecked())
        self._restart()

    def _change_speed(self, change: int) -> None:
        self.speed.setCurrentIndex(min(max(self.speed.currentIndex() + change, 0), len(SPEEDS) - 1))


MAX_PICTURES = 32
PICTURES_A_SECOND = 24
TITLES = "Onset", "Apex", "Offset", "Magnified"


class _Clip(NamedTuple):
    frames: list[int]  # of the three key frames
    images: list[QImage]
    magnifier: Magnifier


def _cut(opened: ResultsFolder, entry: CodedEvent) -> _Clip | None:
    onset, start, end, offset = entry.moments
    keys = [round(onset), round((start + end) / 2), round(offset)]
    frames = sorted({*keys, *np.rint(np.linspace(onset, offset, MAX_PICTURES)).astype(int).tolist()})
    heads = opened.columns(HEAD_COLUMNS, slice(frames[0], frames[-1] + 1)).T.astype(float)
    if not len(measured := np.flatnonzero(~np.isnan(heads[:, 0]))):
        return None
    nearest = measured[np.searchsorted(measured, np.subtract(frames, frames[0])).clip(max=len(measured) - 1)]
    film = opened.film()
    try:
        faces = [close_up(film.picture(frame), head) for frame, head in zip(frames, heads[nearest], strict=True)]
    finally:
        film.close()
    return _Clip(keys, [grey_image(faces[frames.index(frame)]) for frame in keys], Magnifier.of(faces))


class _Tiles(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.setMinimumHeight(150)
        self.images: list[QImage] = []
        self.titles = list(TITLES)
        self.words = ""

    def paintEvent(self, event: QPaintEvent) -> None:
        """The three stand in a row, and the magnified one, which needs the size, fills the room that is left."""
        width = min(self.width() / 3, self.height() / 2.4 * SIZE[0] / SIZE[1])
        small = QRectF((self.width() - 3 * width) / 2, 0, width - 2, (width - 2) * SIZE[1] / SIZE[0])
        height = self.height() - small.height() - 3
        large = QRectF((self.width() - (wide := height * SIZE[0] / SIZE[1])) / 2, small.height() + 3, wide, height)
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(theme.PANEL))
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            painter.setFont(theme.small(self.font()))
            painter.setPen(QColor(theme.TEXT if self.images else theme.FAINT))
            painter.drawText(self.rect(), Qt.AlignmentFlag.AlignCenter, self.words * (not self.images))
            places = [*(small.translated(k * width, 0) for k in range(3)), large]
            for image, title, place in zip(self.images, self.titles, places, strict=False):
                painter.drawImage(place, image)
                painter.fillRect(strip := place.adjusted(0, place.height() - 15, 0, 0), theme.clear(theme.PANEL, 0.75))
                painter.drawText(strip, Qt.AlignmentFlag.AlignCenter, title)


class KeyFrames(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._cutter: LatestOnlyLoader[tuple[CodedEvent, _Clip | str]] = LatestOnlyLoader("key frames")
        self._entry: CodedEvent | None = None
        self.clip: _Clip | None = None
        self.tiles = _Tiles()
        self._showing = -1
        self.gain = QSlider(Qt.Orientation.Horizontal)
        self.gain.setRange(1, 20)
        self.gain.setValue(6)
        self.gain.setToolTip("How many times the motion is magnified. Noise is magnified with it.")
        self.gain.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setLayout(column(self.tiles, row(label("Magnify", "faint"), self.gain), grows=self.tiles))

    def show_event(self, opened: ResultsFolder, entry: CodedEvent | None) -> None:
        if entry and self._entry and entry.moments == self._entry.moments:
            return
        self._entry = entry
        self.clip = None
        self.tiles.images = []
        self.tiles.words = "…" if entry else "Choose an event to see its key frames."
        self.tiles.update()

        def cut(entry: CodedEvent) -> tuple[CodedEvent, _Clip | str]:
            try:
                return entry, _cut(opened, entry) or "The face was not measured in this event."
            except (ValueError, OSError):
                return entry, "The video cannot be read here."

        if entry:
            self._cutter.ask(lambda: cut(entry))

    def tick(self) -> None:
        if (answer := self._cutter.answer()) and answer[0] is self._entry:
            self.clip, self.tiles.words = (None, answer[1]) if isinstance(answer[1], str) else (answer[1], "")
            self.tiles.update()
        if self.clip and (step := int(time.perf_counter() * PICTURES_A_SECOND)) != self._showing:
            self._showing = step
            count = len(self.clip.magnifier.faces)
            picture = self.clip.magnifier.picture(min(step % (count + 6), count - 1), self.gain.value())
            self.tiles.images = [*self.clip.images, grey_image(picture)]
            names = [f"{title} {frame}" for title, frame in zip(TITLES, self.clip.frames, strict=False)]
            self.tiles.titles = [*names, f"{TITLES[-1]} {self.gain.value()} times"]
            self.tiles.update()
