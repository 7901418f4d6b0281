"""Everything on a timeline that is not a curve: events, gaps, markers, the cursor, and the lanes' names.

The strips of a timeline: curves, or rows of colour.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QBrush, QColor, QPainter, QPen
from PySide6.QtWidgets import QGraphicsItem

from fleeting.app.dashboard.widgets import theme
from fleeting.app.palette import GREEN, GREY, KIND_COLOURS, ORANGE, PURPLE, SKY, VERMILION, YELLOW
from fleeting.app.traces import Series
from fleeting.arrays import Float64Array
from fleeting.storage.tables import Marker

COLOURS = SKY, ORANGE, GREEN, YELLOW, PURPLE, VERMILION, theme.TEXT, GREY
LEGEND_SHARE = 0.25  # of a lane's height is kept clear for its legend


class Lane:
    def __init__(self, title: str, weight: float) -> None:
        self.title = title
        self.weight = weight
        self.scale = ""
        self.legend: list[tuple[str, str]] = []  # words and colours
        self.rows: list[str] = []  # the names of rows, where it has them
        self.box = pg.ViewBox(enableMouse=False, enableMenu=False, defaultPadding=0)
        self.box.disableAutoRange()

    @property
    def rect(self) -> QRectF:
        return QRectF(self.box.geometry())


class Curves(Lane):
    def __init__(self, title: str, weight: float, least: float, signed: bool = False, unit: str = "") -> None:
        super().__init__(title, weight)
        self._least = least
        self._signed = signed
        self._unit = unit
        self._top = least
        self._curves: dict[int, Any] = {}

    def choose(self, channels: dict[int, str]) -> None:
        for curve in self._curves.values():
            self.box.removeItem(curve)
        self._curves = {}
        self.legend = []
        for place, (channel, words) in enumerate(channels.items()):
            colour = COLOURS[place % len(COLOURS)]
            style = Qt.PenStyle.SolidLine if place < len(COLOURS) else Qt.PenStyle.DotLine
            self._curves[channel] = curve = pg.PlotCurveItem(pen=pg.mkPen(colour, style=style))
            self.box.addItem(curve, ignoreBounds=True)
            self.legend.append((words, colour))

    def draw(self, series: Series | None, times_s: Float64Array, frames: slice, span_s: tuple[float, float]) -> None:
        for curve in self._curves.values():
            curve.setVisible(series is not None)
        if series is None or not self._curves:
            return
        firsts, lows, highs = series.window(frames.start, frames.stop, max(100, int(self.rect.width())))
        x = times_s[firsts]
        y = highs[list(self._curves)]
        if len(firsts) < frames.stop - frames.start:
            x = x.repeat(2)
            y = np.stack([lows[list(self._curves)], y], axis=-1).reshape(len(y), -1)
        for curve, values in zip(self._curves.values(), y, strict=True):
            curve.setData(x, values, connect="finite")
        peak = max(float(np.fmax.reduce(np.abs(y), None, initial=0)), self._least)
        if not 0.4 * self._top < peak <= self._top:  # a scale that holds still is easier to read
            decade = 10 ** math.floor(math.log10(peak))
            self._top = next(step * decade for step in (1, 1.5, 2, 3, 5, 7, 10) if step * decade >= peak)
        bottom = -self._top * self._signed
        self.scale = f"{'±' if self._signed else '0 to '}{self._top:.2g}{self._unit}"
        room = (self._top - bottom) * LEGEND_SHARE
        self.box.setRange(
            xRange=span_s,
            yRange=(bottom - room / 10, self._top + room * (1 if any(words for words, _ in self.legend) else 0.2)),
            padding=0,
        )


class Heat(Lane):
    def __init__(self, weight: float, rows: list[str], order: Sequence[int], scaled_by: Sequence[range] = ()) -> None:
        """Each range of rows in `scaled_by` is scaled to its own peak. Without any, values run from 0 to 1."""
        super().__init__("", weight)
        self.rows = rows
        self.order = list(order)
        self._scaled_by = scaled_by
        colours = pg.colormap.get("inferno" if not scaled_by else "viridis").getLookupTable(nPts=256, alpha=False)
        colours[0] = pg.mkColor(theme.LINE).getRgb()[:3]  # not measured
        colours[1] = pg.mkColor(theme.BACKGROUND).getRgb()[:3]  # before the first frame
        self._image = pg.ImageItem(axisOrder="row-major", lut=colours)
        self.box.addItem(self._image, ignoreBounds=True)
        self.box.invertY()

    def draw(self, series: Series | None, times_s: Float64Array, frames: slice, span_s: tuple[float, float]) -> None:
        self._image.setVisible(series is not None)
        if series is None:
            return
        width = max(100, int(self.rect.width()))
        firsts, _, highs = series.window(frames.start, frames.stop, width)
        values: NDArray[Any] = highs[self.order]
        for rows in self._scaled_by:
            values[rows] = np.sqrt(values[rows] / np.fmax.reduce(values[rows], None, initial=1e-9))
        shades = np.nan_to_num(2 + 253 * values).astype(np.uint8)
        columns_s = np.linspace(*span_s, width)
        starts_s = times_s[firsts]
        half_s = (times_s[-1] - times_s[0]) / len(times_s) / 2
        picture = shades[:, np.maximum(np.searchsorted(starts_s, columns_s + half_s, "right") - 1, 0)]
        picture[:, (columns_s < times_s[0] - half_s) | (columns_s > times_s[-1] + half_s)] = 1
        self._image.setImage(np.ascontiguousarray(picture), autoLevels=False)
        self.box.setRange(xRange=(0, width), yRange=(0, len(picture)), padding=0)

    def row_at(self, y: float) -> int:
        return self.order[min(int((y - self.rect.top()) / self.rect.height() * len(self.order)), len(self.order) - 1)]


LEFT_PX = 104
ROW_PX = 17
ROWS = "markers", "long events", "brief events"
BRIEF = "micro", "blink"
PHASE_OPACITY = 0.13, 0.3, 0.13  # onset, apex and offset
MAX_SHADED = 150  # events in view; more are drawn as ticks alone
RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter


@dataclass(frozen=True)
class Drawn:
    key: str
    kind: str
    words: str
    boundaries_s: tuple[float, ...]
    spans_ms: Sequence[float] = ()
    faded: bool = False  # rejected, or only provisional

    @property
    def row(self) -> int:
        return 1 + (self.kind in BRIEF)


def short_name(kind: str, aus: str, label: str = "") -> str:
    return ", ".join(filter(None, [f"AU {aus}" * bool(aus and kind != "blink"), label * (label != aus)])) or kind


class Marks(QGraphicsItem):
    def __init__(self) -> None:
        super().__init__()
        self.setZValue(10)
        self.area, self.span_s = QRectF(0, 0, 1, 1), (0.0, 1.0)  # of all the lanes, and the rows above them
        self.lanes: list[Lane] = []
        self.unmeasured_s: Float64Array = np.empty((0, 2))
        self.missing_s: Float64Array = np.empty((0, 2))
        self.markers: Sequence[Marker] = []
        self.cursor_s: float | None = None
        self.selected: Drawn | None = None
        self.region = 0
        self.set_events([])

    def set_events(self, events: list[Drawn]) -> None:
        self.events = events
        self._ends_s: Float64Array = np.array([(e.boundaries_s[0], e.boundaries_s[-1]) for e in events]).reshape(-1, 2)
        self._kinds = np.array([event.kind * (not event.faded) for event in events], str)

    def boundingRect(self) -> QRectF:
        return QRectF(0, 0, 1e4, 1e4)

    def x_of(self, time_s: Any) -> Any:
        return self.area.left() + (time_s - self.span_s[0]) * (self.area.width() / (self.span_s[1] - self.span_s[0]))

    def time_at(self, x: float) -> float:
        return self.span_s[0] + (x - self.area.left()) / self.area.width() * (self.span_s[1] - self.span_s[0])

    def event_at(self, point: QPointF) -> Drawn | None:
        """The shortest that is drawn there."""
        ends = self.x_of(self._ends_s)
        under = (self.events[k] for k in np.flatnonzero((ends[:, 0] - 3 <= point.x()) & (point.x() <= ends[:, 1] + 3)))
        there = [event for event in under if event.row == (point.y() - self.area.top()) // ROW_PX]
        return min(there, key=lambda event: event.boundaries_s[-1] - event.boundaries_s[0], default=None)

    def paint(self, painter: QPainter, *_: Any) -> None:
        painter.setFont(theme.small(painter.font()))
        self._paint_names(painter)
        painter.save()
        painter.setClipRect(self.area)
        self._paint_runs(painter, self.unmeasured_s, self.area, QBrush(QColor(theme.FAINT), Qt.BrushStyle.BDiagPattern))
        self._paint_runs(painter, self.missing_s, self.area, QBrush(theme.clear(VERMILION, 0.85)))
        self._paint_events(painter)
        self._paint_markers(painter)
        for lane in self.lanes:
            x = lane.rect.left() + 4
            for words, colour in lane.legend:
                painter.setPen(QColor(colour))
                painter.drawText(QPointF(x, lane.rect.top() + 11), words)
                x += painter.fontMetrics().horizontalAdvance(words) + 9
        if self.cursor_s is not None:
            self._rule(painter, self.cursor_s, QPen(QColor("white"), 1))
        painter.restore()

    def _row(self, row: int) -> QRectF:
        return QRectF(self.area.left(), self.area.top() + ROW_PX * row + 1, self.area.width(), ROW_PX - 2)

    def _rule(self, painter: QPainter, time_s: float, pen: QPen, from_row: int = 0) -> None:
        painter.setPen(pen)
        painter.drawLine(QLineF(x := round(self.x_of(time_s)), self._row(from_row).top(), x, self.area.bottom()))

    def _paint_names(self, painter: QPainter) -> None:
        def name(words: str, top: float, height: float, colour: str) -> None:
            painter.setPen(QColor(colour))
            painter.drawText(QRectF(0, top - 4, LEFT_PX - 6, height + 8), RIGHT, words)

        for row, words in enumerate(ROWS):
            name(words, self._row(row).top(), ROW_PX - 2, theme.FAINT)
        for lane in self.lanes:
            top = lane.rect.top()
            height = lane.rect.height()
            if not lane.rows:
                name(lane.title, top + height / 2 - 13, 13, theme.TEXT)
                name(lane.scale, top + height / 2, 13, theme.FAINT)
            for index, (words, run) in enumerate(groupby(lane.rows)):
                ours = lane is self.lanes[0] and isinstance(lane, Heat) and lane.order[index] == self.region
                name(words, top, tall := height * len(list(run)) / len(lane.rows), SKY if ours else theme.FAINT)
                if ours:
                    painter.drawRect(QRectF(self.area.left(), top, self.area.width() - 1, tall))
                top += tall

    def _paint_runs(self, painter: QPainter, runs_s: Float64Array, within: QRectF, brush: QBrush) -> None:
        """At least two pixels each, and each pixel once, however many runs there are."""
        if not len(runs_s):
            return
        width = int(within.width())
        ends = self.x_of(runs_s) - within.left()
        ends = np.rint(ends[(ends[:, 1] >= 0) & (ends[:, 0] < width)].clip(0, width)).astype(int)
        starts, stops = (
            np.bincount(e, minlength=width + 3) for e in (ends[:, 0], np.maximum(ends[:, 1], ends[:, 0] + 2))
        )
        for left, right in (
            np.flatnonzero(np.diff((starts - stops).cumsum() > 0, prepend=False)).reshape(-1, 2).tolist()
        ):
            painter.fillRect(QRectF(within.left() + left, within.top(), right - left, within.height()), brush)

    def _paint_events(self, painter: QPainter) -> None:
        seen = np.flatnonzero((self._ends_s[:, 1] >= self.span_s[0]) & (self._ends_s[:, 0] <= self.span_s[1]))
        if len(seen) > MAX_SHADED:
            for kind, colour in reversed(KIND_COLOURS.items()):
                row = self._row(1 + (kind in BRIEF))
                self._paint_runs(painter, self._ends_s[self._kinds == kind], row, QBrush(QColor(colour)))
            seen = seen[:0]
        events = [e for k in seen if (e := self.events[k]).key != (self.selected and self.selected.key)]
        events = sorted([*events, *filter(None, [self.selected])], key=lambda event: event.boundaries_s[0])
        for event in events:
            self._paint_event(painter, event)
        free_from = [-np.inf] * len(ROWS)
        for event in sorted(events, key=lambda event: event.row):
            left = self.x_of(event.boundaries_s[0])
            right = self.x_of(event.boundaries_s[-1])
            left = max(left, self.area.left())
            wide = painter.fontMetrics().horizontalAdvance(event.words)
            inside = right - left > wide + 6
            x = left + 3 if inside else right + 3
            if x >= free_from[event.row]:
                painter.setPen(QColor("black" if inside and not event.faded else KIND_COLOURS[event.kind]))
                painter.drawText(QPointF(x, self._row(event.row).bottom() - 3), event.words)
                free_from[event.row] = x + wide + 4

    def _paint_event(self, painter: QPainter, event: Drawn) -> None:
        xs = self.x_of(np.array(event.boundaries_s))
        colour = KIND_COLOURS[event.kind]
        row = self._row(event.row)
        xs = xs.clip(-10, 1e4).tolist()
        top = self.lanes[0].rect.bottom()
        painter.fillRect(
            QRectF(xs[0], row.top(), max(xs[-1] - xs[0], 2), row.height()),
            theme.clear(colour, 0.25 if event.faded else 1),
        )
        if event is self.selected or (event.kind in ("micro", "macro") and not event.faded):
            for (left, right), opacity in zip(pairwise(xs), PHASE_OPACITY, strict=True):
                painter.fillRect(
                    QRectF(left, top, right - left, self.area.bottom() - top), theme.clear(colour, opacity)
                )
        if event is self.selected:
            for time_s in event.boundaries_s:
                self._rule(painter, time_s, QPen(QColor(colour), 1, Qt.PenStyle.DashLine), len(ROWS))
        for time_s, span_ms in zip(event.boundaries_s, event.spans_ms, strict=False):
            if span_ms:
                doubt = np.array([[time_s - span_ms / 2000, time_s + span_ms / 2000]])
                below = QRectF(self.area.left(), top, self.area.width(), self.area.bottom() - top)
                self._paint_runs(
                    painter, doubt, below, QBrush(theme.clear(colour, 0.6), Qt.BrushStyle.DiagCrossPattern)
                )

    def _paint_markers(self, painter: QPainter) -> None:
        free_from = last_x = -np.inf
        for marker in self.markers:
            if self.span_s[0] <= marker.time_s <= self.span_s[1] and (x := self.x_of(marker.time_s)) >= last_x + 3:
                self._rule(painter, marker.time_s, QPen(theme.clear(YELLOW, 0.7), 1))
                last_x = x
                if x >= free_from:
                    painter.setPen(QColor(YELLOW))
                    painter.drawText(QPointF(x + 3, self._row(0).bottom() - 3), words := marker.text[:24])
                    free_from = x + painter.fontMetrics().horizontalAdvance(words) + 8
