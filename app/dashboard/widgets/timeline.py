"""The widget that stacks all lanes on one time axis, after Figs. 11 and 16 of Polikovsky et al. 2013."""

from dataclasses import dataclass, replace

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QMouseEvent, QResizeEvent, QWheelEvent

from fleeting.analysis.face.regions import REGION_NAMES
from fleeting.app.dashboard.widgets import theme
from fleeting.app.dashboard.widgets.bin_menu import BIN_LABELS, PLANE_BINS, describe_bin, describe_plane
from fleeting.app.dashboard.widgets.common import format_region, format_time
from fleeting.app.dashboard.widgets.lanes import CurveLane, HeatLane, Lane, SignalLane
from fleeting.app.dashboard.widgets.signal_menu import SignalGroup
from fleeting.app.dashboard.widgets.timeline_items import HEADER_ROW_PX, HEADER_ROWS, NAMES_WIDTH_PX, EventMark, Marks
from fleeting.app.palette import TOP_DOWN
from fleeting.app.traces import RegionTraces, Series, Traces

AXIS_HEIGHT_PX = 22
TOP_MARGIN_PX = 2
RIGHT_MARGIN_PX = 8
LANE_GAP_PX = 4
MIN_OVERVIEW_PX = 136  # so that the regions' names do not overlap
SIGNAL_LANE_HEIGHT = 0.9  # relative to the other lanes
NO_SIGNALS = "These results have no signals. Analysing the video again adds them."
GRAB_REACH_PX = 6  # a press this near to a boundary of the selected event grabs it
MIN_VISIBLE_FRAMES = 8

TICK_STEPS_S = 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 86400
MIN_TICK_SPACING_PX = 75

# Qt measures a turn of the wheel in eighths of a degree, and a notch is usually 120.
ZOOM_PER_WHEEL_UNIT = 0.998
WHEEL_UNITS_PER_VIEW = 1200  # a sideways turn of this much pans by the whole width


class _TimeAxis(pg.AxisItem):
    """An axis in minutes and seconds, with ticks at round times."""

    def tickSpacing(self, low: float, high: float, size: float) -> list[tuple[float, float]]:
        step_s = next(step for step in TICK_STEPS_S if step * size / (high - low) > MIN_TICK_SPACING_PX)
        return [(step_s, 0)]

    def tickStrings(self, values: list[float], scale: float, spacing: float) -> list[str]:
        decimals = _count_decimals(spacing)
        return [format_time(time_s, decimals) if time_s >= 0 else "" for time_s in values]


def _count_decimals(spacing_s: float) -> int:
    """Return how many decimals tell apart ticks that are this far from one another."""
    for decimals, min_spacing_s in enumerate((1, 0.1, 0.01)):
        if spacing_s >= min_spacing_s:
            return decimals
    return 3


@dataclass(frozen=True)
class _Scrub:
    """A drag that moves the cursor."""


@dataclass(frozen=True)
class _Pan:
    """A drag that keeps one time under the pointer."""

    held_s: float


@dataclass(frozen=True)
class _BoundaryDrag:
    """A drag of one boundary of the selected event."""

    boundary: int
    original: EventMark


class Timeline(pg.GraphicsView):
    """The lanes of a recording on one time axis, which the mouse scrubs, pans and zooms.

    After changing what it shows, set `stale`. The window's timer then calls `refresh`, which draws the change.
    """

    seek_requested = Signal(float)  # the time to move the cursor to
    region_clicked = Signal(int)
    event_clicked = Signal(str)  # the event's key
    boundary_dragged = Signal(int, float)  # which boundary, and its new time

    def __init__(self) -> None:
        self._visible_lanes: list[Lane] = []  # the base class calls `resizeEvent`, which reads this
        super().__init__(background=theme.PANEL)
        self.setMinimumSize(470, 430)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.traces: Traces | None = None
        self.region: RegionTraces | None = None
        self.signals: dict[SignalGroup, Series] = {}  # those that have been loaded
        self.signal_lanes: list[SignalLane] = []
        self.span_s = (0.0, 10.0)  # the times at the left and right
        self.stale = True
        self.with_score = True  # False in blind coding, which hides the classifier's output and the signals
        self._with_phases = False
        self._bin_lanes: list[Lane] = []  # the heat map, or a lane of curves for each plane
        self._drag: _Scrub | _Pan | _BoundaryDrag | None = None
        self._create_lanes()
        self._populate_scene()

    def _create_lanes(self) -> None:
        region_names = [format_region(REGION_NAMES[region]) for region in TOP_DOWN]
        self.overview = HeatLane(relative_height=2.7, row_names=region_names, channels=TOP_DOWN)
        self.planes = {
            plane: CurveLane(describe_plane(plane), relative_height=1.2, min_scale=1e-4) for plane in PLANE_BINS
        }
        self.heat = HeatLane(
            relative_height=3.7,
            row_names=[labels.group for labels in BIN_LABELS],
            channels=range(len(BIN_LABELS)),
            scale_groups=list(PLANE_BINS.values()),
        )
        self.displacement = CurveLane("displacement", relative_height=1.2, min_scale=0.5, signed=True, unit=" px")
        self.displacement.set_channels({0: "to the right", 1: "down"})
        self.phases = HeatLane(relative_height=0.7, row_names=["onset", "apex", "offset"], channels=range(3))
        self.score = CurveLane("micro score", relative_height=0.8, min_scale=1)
        self.score.set_channels({0: ""})
        self.no_signals = CurveLane("action units", relative_height=0.5, min_scale=1)
        self.no_signals.note = NO_SIGNALS

    @property
    def _all_lanes(self) -> list[Lane]:
        region_lanes = *self.planes.values(), self.heat, self.displacement, self.phases
        return [self.overview, self.no_signals, *self.signal_lanes, *region_lanes, self.score]

    def _populate_scene(self) -> None:
        self._axis = _TimeAxis("bottom", pen=theme.LINE, textPen=theme.FAINT)
        self._axis.setStyle(tickFont=theme.small_font(self.font()))
        self.marks = Marks()
        for lane in self._all_lanes:
            self.scene().addItem(lane.box)
        self.scene().addItem(self._axis)
        self.scene().addItem(self.marks)

    @property
    def length_s(self) -> float:
        """The length of time in view."""
        return self.span_s[1] - self.span_s[0]

    def arrange(self, bins: list[int], heat_map: bool, signals: list[SignalGroup]) -> None:
        """Show these signals, and these bins as curves or else all bins as a heat map."""
        if signals != [lane.group for lane in self.signal_lanes]:
            self._replace_signal_lanes(signals)
        for plane, lane in self.planes.items():
            lane.set_channels({index: BIN_LABELS[index].legend for index in bins if index in PLANE_BINS[plane]})
        self._bin_lanes = [self.heat] if heat_map else [lane for lane in self.planes.values() if lane.legend]
        self._choose_lanes()

    def _replace_signal_lanes(self, groups: list[SignalGroup]) -> None:
        for lane in self.signal_lanes:
            self.scene().removeItem(lane.box)
        self.signal_lanes = [SignalLane(group, relative_height=SIGNAL_LANE_HEIGHT) for group in groups]
        for lane in self.signal_lanes:
            self.scene().addItem(lane.box)

    def show_span(self, start_s: float, length_s: float) -> None:
        """Show a span of time, or the nearest one that lies within the recording and is not too short."""
        if self.traces:
            first_s, last_s = self.traces.times_s[[0, -1]].tolist()
            period_s = 1 / self.traces.fps
            length_s = min(length_s, last_s - first_s + period_s)
            length_s = max(length_s, MIN_VISIBLE_FRAMES * period_s)
            start_s = min(start_s, last_s + period_s / 2 - length_s)
            start_s = max(start_s, first_s - period_s / 2)
        self.span_s = (start_s, start_s + length_s)
        self.stale = True

    def zoom(self, factor: float, about_s: float) -> None:
        """Multiply the length in view by `factor`, and keep the time `about_s` where it is."""
        fraction = (about_s - self.span_s[0]) / self.length_s
        self.show_span(0, self.length_s * factor)  # this finds the length that the limits allow
        self.show_span(about_s - fraction * self.length_s, self.length_s)

    def refresh(self) -> None:
        """Redraw, if anything has changed."""
        if not self.stale:
            return
        if self.region:
            has_phases = self.region.phases is not None
            if has_phases != self._with_phases:
                self._with_phases = has_phases
                self._choose_lanes()
        self.stale = False
        self._draw_lanes()
        self.marks.unmeasured_s = self.traces.unmeasured_s if self.traces else np.empty((0, 2))
        self.marks.missing_s = self.traces.missing_s if self.traces else np.empty((0, 2))
        self.marks.span_s = self.span_s
        self._axis.setRange(*self.span_s)
        self.scene().prepareForPaint()  # if this were left to the paint itself, it would ask for a second paint
        self.marks.update()

    def _draw_lanes(self) -> None:
        times_s = self.traces.times_s if self.traces else np.zeros(1)
        start, stop = np.searchsorted(times_s, self.span_s).tolist()
        # One more frame on each side lets the curves reach the edges.
        frames = slice(max(0, start - 1), min(len(times_s), stop + 1))
        series = self._collect_series()
        for lane in self._visible_lanes:
            lane.draw(series.get(lane), times_s, frames, self.span_s)

    def _collect_series(self) -> dict[Lane, Series | None]:
        """Return the series of each lane whose data has been loaded."""
        if self.traces is None:
            return {}
        series: dict[Lane, Series | None] = {self.overview: self.traces.activity, self.score: self.traces.score}
        for signal_lane in self.signal_lanes:
            series[signal_lane] = self.signals.get(signal_lane.group)
        if self.region:
            for lane in self._bin_lanes:
                series[lane] = self.region.bins
            series[self.displacement] = self.region.displacement
            series[self.phases] = self.region.phases
        return series

    def _choose_lanes(self) -> None:
        self._visible_lanes = [self.overview, *self._choose_signal_lanes(), *self._bin_lanes, self.displacement]
        if self.with_score:
            if self._with_phases:
                self._visible_lanes.append(self.phases)
            self._visible_lanes.append(self.score)
        self._lay_out()

    def _choose_signal_lanes(self) -> list[Lane]:
        if not self.with_score or not self.signal_lanes:
            return []
        if self.traces and not self.traces.has_signals:
            return [self.no_signals]
        return list(self.signal_lanes)

    def _share_height(self, total_px: float) -> list[float]:
        """Return the height of each visible lane, with its gap. The overview is the first, and has a minimum."""
        overview, *others = [lane.relative_height for lane in self._visible_lanes]
        overview_px = max(total_px * overview / (overview + sum(others)), MIN_OVERVIEW_PX)
        unit_px = (total_px - overview_px) / sum(others)
        return [overview_px, *(unit_px * height for height in others)]

    def _lay_out(self) -> None:
        """Share the space between the header rows and the axis among the visible lanes."""
        width = self.width() - NAMES_WIDTH_PX - RIGHT_MARGIN_PX
        area = QRectF(NAMES_WIDTH_PX, TOP_MARGIN_PX, width, self.height() - AXIS_HEIGHT_PX - TOP_MARGIN_PX)
        self.marks.area = area
        self.marks.lanes = list(self._visible_lanes)
        for lane in self._all_lanes:
            lane.box.setVisible(lane in self._visible_lanes)

        top = area.top() + HEADER_ROW_PX * len(HEADER_ROWS) + TOP_MARGIN_PX
        for lane, height in zip(self._visible_lanes, self._share_height(area.bottom() - top), strict=True):
            lane.box.setGeometry(QRectF(area.left(), round(top), width, round(height) - LANE_GAP_PX))
            lane.box.setBackgroundColor(theme.BACKGROUND)
            top += height
        self._axis.setGeometry(QRectF(area.left(), area.bottom(), width, AXIS_HEIGHT_PX))
        self.stale = True

    def resizeEvent(self, event: QResizeEvent | None) -> None:
        super().resizeEvent(event)
        if self._visible_lanes:
            self._lay_out()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        point = event.position()
        if event.button() != Qt.MouseButton.LeftButton:
            self._drag = _Pan(self.marks.time_at(point.x()))
        elif clicked := self.marks.event_at(point):
            self.event_clicked.emit(clicked.key)
        elif boundary_drag := self._grab_boundary(point):
            self._drag = boundary_drag
        else:
            self._press_lanes(point)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.mousePressEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        time_s = self.marks.time_at(event.position().x())
        match self._drag:
            case None:
                self._hover(event.position())
            case _Scrub():
                self.seek_requested.emit(time_s)
            case _Pan(held_s):
                self.show_span(self.marks.span_s[0] + held_s - time_s, self.length_s)
            case _BoundaryDrag(boundary, original):
                boundaries_s = list(original.boundaries_s)
                boundaries_s[boundary] = time_s
                self.marks.selected = replace(original, boundaries_s=tuple(sorted(boundaries_s)))
                self.seek_requested.emit(time_s)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        drag = self._drag
        self._drag = None
        if isinstance(drag, _BoundaryDrag) and self.marks.selected is not drag.original:
            self.marks.selected = drag.original  # the drag was only a preview, and the page makes the edit
            self.boundary_dragged.emit(drag.boundary, self.marks.time_at(event.position().x()))

    def wheelEvent(self, event: QWheelEvent) -> None:
        turn = event.angleDelta()
        self.marks.span_s = self.span_s  # an earlier turn may have changed it since the last refresh
        self.zoom(ZOOM_PER_WHEEL_UNIT ** turn.y(), self.marks.time_at(event.position().x()))
        self.show_span(self.span_s[0] - self.length_s * turn.x() / WHEEL_UNITS_PER_VIEW, self.length_s)

    def _press_lanes(self, point: QPointF) -> None:
        """Select a region if the press is level with its row, and start to scrub unless it is on the names."""
        overview = self.overview.rect
        if overview.top() <= point.y() < overview.bottom():
            self.region_clicked.emit(self.overview.channel_at(point.y()))
        if point.x() >= NAMES_WIDTH_PX:
            self._drag = _Scrub()
            self.seek_requested.emit(self.marks.time_at(point.x()))

    def _grab_boundary(self, point: QPointF) -> _BoundaryDrag | None:
        """Return the drag that a press would start, if a boundary of the selected event is within reach."""
        selected = self.marks.selected
        if selected is None or point.y() < self.overview.rect.bottom():
            return None
        # Of two boundaries that coincide, the earlier is grabbed from the left and the later from the right.
        tie_breaks_px = 0.01 * np.arange(len(selected.boundaries_s))
        distances_px = np.abs(self.marks.x_of(np.array(selected.boundaries_s)) + tie_breaks_px - point.x())
        if distances_px.min() < GRAB_REACH_PX:
            return _BoundaryDrag(int(distances_px.argmin()), selected)
        return None

    def _hover(self, point: QPointF) -> None:
        """Change the pointer over a boundary, and describe the bin under it in the heat map."""
        can_grab = self._grab_boundary(point) is not None
        self.viewport().setCursor(Qt.CursorShape.SplitHCursor if can_grab else Qt.CursorShape.ArrowCursor)
        if self.heat in self._visible_lanes and self.heat.rect.contains(point):
            self.setToolTip(describe_bin(self.heat.channel_at(point.y())))
        else:
            self.setToolTip("")
