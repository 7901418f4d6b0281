"""An event's onset, apex and offset side by side, and beside them the event in a loop with its motion magnified."""

import time
from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QImage, QPainter, QPaintEvent
from PySide6.QtWidgets import QSlider, QWidget

from fleeting.analysis.coding import CodedEvent
from fleeting.analysis.magnify import SIZE, Magnifier, close_up
from fleeting.app.dashboard import theme
from fleeting.app.dashboard.parts import column, grey_image, label, row
from fleeting.app.review.latest import LatestOnlyLoader
from fleeting.app.review.opened import ResultsFolder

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
    heads = opened.traces.heads(slice(frames[0], frames[-1] + 1))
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
        self.titles, self.words = list(TITLES), ""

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
        self.tiles, self._showing = _Tiles(), -1
        self.gain = QSlider(Qt.Orientation.Horizontal)
        self.gain.setRange(1, 20)
        self.gain.setValue(6)
        self.gain.setToolTip("How many times the motion is magnified. Noise is magnified with it.")
        self.gain.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setLayout(column(self.tiles, row(label("Magnify", "faint"), self.gain), grows=self.tiles))

    def show_event(self, opened: ResultsFolder, entry: CodedEvent | None) -> None:
        if entry and self._entry and entry.moments == self._entry.moments:
            return
        self._entry, self.clip, self.tiles.images = entry, None, []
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
            self._showing, count = step, len(self.clip.magnifier.faces)
            picture = self.clip.magnifier.picture(min(step % (count + 6), count - 1), self.gain.value())
            self.tiles.images = [*self.clip.images, grey_image(picture)]
            names = [f"{title} {frame}" for title, frame in zip(TITLES, self.clip.frames, strict=False)]
            self.tiles.titles = [*names, f"{TITLES[-1]} {self.gain.value()} times"]
            self.tiles.update()
