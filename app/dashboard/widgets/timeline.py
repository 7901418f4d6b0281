"""All timelines on one time axis, after Figs. 11 and 16 of Polikovsky et al. 2013."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QMouseEvent, QResizeEvent, QWheelEvent

from fleeting.analysis.face.regions import REGION_NAMES
from fleeting.app.dashboard.widgets import theme
from fleeting.app.dashboard.widgets.bin_menu import BINS, PLANE_WORDS, PLANES
from fleeting.app.dashboard.widgets.common import clock_words, region_words
from fleeting.app.dashboard.widgets.timeline_items import LEFT_PX, ROW_PX, ROWS, Curves, Heat, Lane, Marks
from fleeting.app.palette import TOP_DOWN
from fleeting.app.traces import RegionTraces, Series, Traces
from fleeting.storage.tables import BIN_NAMES

AXIS_PX = 22
BETWEEN_PX = 4
GRIP_PX = 6
MIN_FRAMES = 8


class _TimeAxis(pg.AxisItem):
    def tickSpacing(self, low: float, high: float, size: float) -> list[tuple[float, float]]:
        steps = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 86400)
        return [(next(step for step in steps if step * size / (high - low) > 75), 0)]

    def tickStrings(self, values: list[float], scale: float, spacing: float) -> list[str]:
        unneeded = 4 if spacing >= 1 else 2 if spacing >= 0.1 else 1 if spacing >= 0.01 else 0
        return [(words := clock_words(value))[: len(words) - unneeded] * (value >= 0) for value in values]


class Timelines(pg.GraphicsView):
    """Changes are drawn at the next `refresh`, which the window's timer calls."""

    sought = Signal(float)
    region_clicked = Signal(int)
    event_clicked = Signal(str)
    boundary_dragged = Signal(int, float)

    def __init__(self) -> None:
        self._lanes: list[Curves | Heat] = []
        self._middle: list[Curves | Heat] = []
        self._with_phases = False
        super().__init__(background=theme.PANEL)
        self.setMinimumSize(420, 430)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.traces: Traces | None = None
        self.region: RegionTraces | None = None
        self.span_s = (0.0, 10.0)
        self.stale = True
        self.with_score = True
        self._drag: tuple[str, Any] | None = None
        self.overview = Heat(2.7, [region_words(REGION_NAMES[index]) for index in TOP_DOWN], TOP_DOWN)
        self.planes = {plane: Curves(f"{plane} {PLANE_WORDS[plane]}", 1.2, 1e-4) for plane in PLANES}
        self.heat = Heat(3.7, [one.group for one in BINS], range(len(BINS)), list(PLANES.values()))
        self.displacement = Curves("displacement", 1.2, 0.5, True, " px")
        self.score = Curves("micro score", 0.8, 1)
        self.phases = Heat(0.7, ["onset", "apex", "offset"], range(3))
        self.displacement.choose({0: "to the right", 1: "down"})
        self.score.choose({0: ""})
        self.marks = Marks()
        self._axis = _TimeAxis("bottom", pen=theme.LINE, textPen=theme.FAINT)
        self._axis.setStyle(tickFont=theme.small(self.font()))
        self._all = self.overview, *self.planes.values(), self.heat, self.displacement, self.phases, self.score
        for item in *(lane.box for lane in self._all), self._axis, self.marks:
            self.scene().addItem(item)

    def arrange(self, bins: list[int], heat_map: bool) -> None:
        for plane, lane in self.planes.items():
            lane.choose({index: BINS[index].short for index in bins if index in PLANES[plane]})
        self._middle = [self.heat] if heat_map else list(self.planes.values())
        self._stack()

    def _stack(self) -> None:
        """What the classifier says is left out where coding is blind."""
        said: list[Curves | Heat] = [*[self.phases] * self._with_phases, self.score]
        self._lanes = [self.overview, *self._middle, self.displacement, *said * self.with_score]
        self._place()

    def look_at(self, start_s: float, length_s: float) -> None:
        if self.traces:
            (first_s, last_s) = self.traces.times_s[[0, -1]].tolist()
            period = 1 / self.traces.fps
            length_s = max(min(length_s, last_s - first_s + period), MIN_FRAMES * period)
            start_s = max(min(start_s, last_s + period / 2 - length_s), first_s - period / 2)
        self.span_s = (start_s, start_s + length_s)
        self.stale = True

    def zoom(self, factor: float, about_s: float) -> None:
        share = (about_s - self.span_s[0]) / self.length_s
        self.look_at(0, self.length_s * factor)  # which limits the length
        self.look_at(about_s - share * self.length_s, self.length_s)

    @property
    def length_s(self) -> float:
        return self.span_s[1] - self.span_s[0]

    def refresh(self) -> None:
        if not self.stale:
            return
        if self.region and self._with_phases != bool(self.region.phases):
            self._with_phases = not self._with_phases
            self._stack()
        traces = self.traces
        region = self.region
        self.stale = False
        times_s = traces.times_s if traces else np.zeros(1)
        start, stop = np.searchsorted(times_s, self.span_s).tolist()
        frames = slice(max(0, start - 1), min(len(times_s), stop + 1))
        series: dict[Lane, Series | None] = {self.overview: traces.activity, self.score: traces.score} if traces else {}
        if traces and region:
            series |= dict.fromkeys([self.heat, *self.planes.values()], region.bins)
            series |= {self.displacement: region.displacement, self.phases: region.phases}
        for lane in self._lanes:
            lane.draw(series.get(lane), times_s, frames, self.span_s)
        nothing = np.empty((0, 2))
        self.marks.unmeasured_s, self.marks.missing_s = (
            (traces.unmeasured_s, traces.missing_s) if traces else (nothing,) * 2
        )
        self.marks.span_s = self.span_s
        self._axis.setRange(*self.span_s)
        self.scene().prepareForPaint()  # left to the paint itself, it would ask for another
        self.marks.update()

    def resizeEvent(self, event: QResizeEvent | None) -> None:
        super().resizeEvent(event)
        if self._lanes:
            self._place()

    def _place(self) -> None:
        area = self.marks.area = QRectF(LEFT_PX, 2, self.width() - LEFT_PX - 8, self.height() - AXIS_PX - 2)
        top = area.top() + ROW_PX * len(ROWS) + 2
        unit = (area.bottom() - top) / sum(lane.weight for lane in self._lanes)
        for lane in self._all:
            lane.box.setVisible(lane in self._lanes)
        for lane in self._lanes:
            lane.box.setGeometry(QRectF(area.left(), round(top), area.width(), round(unit * lane.weight) - BETWEEN_PX))
            lane.box.setBackgroundColor(theme.BACKGROUND)
            top += unit * lane.weight
        self._axis.setGeometry(QRectF(area.left(), area.bottom(), area.width(), AXIS_PX))
        self.marks.lanes = list(self._lanes)
        self.stale = True

    def _boundary_at(self, point: QPointF) -> int | None:
        if not self.marks.selected or point.y() < self.overview.rect.bottom():
            return None
        # Of two that coincide, the earlier is taken from the left and the later from the right.
        away = np.abs(self.marks.x_of(np.array(self.marks.selected.boundaries_s)) + 0.01 * np.arange(4) - point.x())
        return int(away.argmin()) if away.min() < GRIP_PX else None

    def mousePressEvent(self, event: QMouseEvent) -> None:
        point = event.position()
        overview = self.overview.rect
        if event.button() != Qt.MouseButton.LeftButton:
            self._drag = "pan", self.marks.time_at(point.x())
        elif drawn := self.marks.event_at(point):
            self.event_clicked.emit(drawn.key)
        elif (boundary := self._boundary_at(point)) is not None:
            self._drag = "boundary", (boundary, self.marks.selected)
        else:
            if overview.top() <= point.y() < overview.bottom():
                self.region_clicked.emit(self.overview.row_at(point.y()))
            if point.x() >= LEFT_PX:
                self._drag = "scrub", None
                self.sought.emit(self.marks.time_at(point.x()))

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        point = event.position()
        time_s = self.marks.time_at(point.x())
        match self._drag:
            case None:
                gripped = self._boundary_at(point) is not None
                self.viewport().setCursor(Qt.CursorShape.SplitHCursor if gripped else Qt.CursorShape.ArrowCursor)
                index = (
                    self.heat.row_at(point.y()) if self.heat in self._lanes and self.heat.rect.contains(point) else None
                )
                self.setToolTip("" if index is None else f"{BIN_NAMES[index]}: {BINS[index].long}")
            case "pan", held_s:
                self.look_at(self.marks.span_s[0] + held_s - time_s, self.length_s)
            case "boundary", (boundary, drawn):
                moments = (*drawn.boundaries_s[:boundary], time_s, *drawn.boundaries_s[boundary + 1 :])
                self.marks.selected = replace(drawn, boundaries_s=tuple(sorted(moments)))
                self.sought.emit(time_s)
            case _:
                self.sought.emit(time_s)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        drag = self._drag
        self._drag = None
        if drag and drag[0] == "boundary" and self.marks.selected is not drag[1][1]:
            self.marks.selected = drag[1][1]
            self.boundary_dragged.emit(drag[1][0], self.marks.time_at(event.position().x()))

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.mousePressEvent(event)

    def wheelEvent(self, event: QWheelEvent) -> None:
        turned, self.marks.span_s = event.angleDelta(), self.span_s  # which the last turn may have changed
        self.zoom(0.998 ** turned.y(), self.marks.time_at(event.position().x()))
        self.look_at(self.span_s[0] - self.length_s * turned.x() / 1200, self.length_s)
