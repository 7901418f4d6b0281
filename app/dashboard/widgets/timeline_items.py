"""Everything that is painted over and beside a timeline's lanes: events, gaps, markers, the cursor and names."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any

import numpy as np
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QBrush, QColor, QPainter, QPen
from PySide6.QtWidgets import QGraphicsItem

from fleeting.app.dashboard.widgets import theme
from fleeting.app.dashboard.widgets.lanes import HeatLane, Lane
from fleeting.app.palette import KIND_COLOURS, SKY, VERMILION, YELLOW
from fleeting.arrays import Float64Array
from fleeting.storage.tables import Marker

# Three header rows lie above the lanes.
HEADER_ROWS = "markers", "long events", "brief events"
MARKER_ROW, LONG_EVENT_ROW, BRIEF_EVENT_ROW = range(3)
BRIEF_KINDS = "micro", "blink"
SHADED_KINDS = "micro", "macro"  # their phases are shaded across the lanes

NAMES_WIDTH_PX = 156  # of the margin on the left
HEADER_ROW_PX = 17
TEXT_LINE_PX = 13
MIN_TWO_LINE_PX = 21  # a lower lane has only its title in the margin, and its scale inside it
TEXT_PADDING_PX = 3
MIN_BAR_PX = 2
CLICK_REACH_PX = 3  # a click this near to an event's bar is on it
MIN_MARKER_SPACING_PX = 3
MAX_SCENE_PX = 1e4  # more than any screen

PHASE_OPACITIES = 0.13, 0.3, 0.13  # onset, apex and offset
MAX_DETAILED_EVENTS = 150  # if more are in view, they are painted as plain bars
MAX_MARKER_CHARACTERS = 24

_ALIGN_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter


@dataclass(frozen=True)
class EventMark:
    """An event as the timeline draws it."""

    key: str
    kind: str
    caption: str  # its caption
    boundaries_s: tuple[float, ...]  # the onset, the start and end of the apex, and the offset
    spans_ms: Sequence[float] = ()  # the width of a coder's uncertainty about each boundary
    faded: bool = False  # it is rejected, or only provisional

    @property
    def row(self) -> int:
        """The header row that holds its bar."""
        return _row_for_kind(self.kind)


def _row_for_kind(kind: str) -> int:
    return BRIEF_EVENT_ROW if kind in BRIEF_KINDS else LONG_EVENT_ROW


def format_caption(kind: str, aus: str, label: str = "") -> str:
    """Return an event's caption: its action units and label, or its kind if it has neither."""
    parts = []
    if aus and kind != "blink":
        parts.append(f"AU {aus}")
    if label and label != aus:
        parts.append(label)
    return ", ".join(parts) if parts else kind


class Marks(QGraphicsItem):
    """The layer above a timeline's lanes. It also converts between times and pixels."""

    def __init__(self) -> None:
        super().__init__()
        self.setZValue(10)
        self.area = QRectF(0, 0, 1, 1)  # covers the header rows and all the lanes
        self.span_s = (0.0, 1.0)  # the times at the area's left and right
        self.lanes: list[Lane] = []  # from the top down; the first is the overview of the regions
        self.unmeasured_s: Float64Array = np.empty((0, 2))
        self.missing_s: Float64Array = np.empty((0, 2))
        self.markers: Sequence[Marker] = []
        self.cursor_s: float | None = None
        self.selected: EventMark | None = None
        self.region = 0  # the one that is outlined in the overview
        self.set_events([])

    def set_events(self, events: list[EventMark]) -> None:
        """Replace the events that are drawn."""
        self.events = events
        intervals_s = [(event.boundaries_s[0], event.boundaries_s[-1]) for event in events]
        self._intervals_s: Float64Array = np.array(intervals_s).reshape(-1, 2)
        self._unfaded_kinds = np.array(["" if event.faded else event.kind for event in events], str)

    def x_of(self, time_s: Any) -> Any:
        """Convert a time, or an array of times, to x in pixels."""
        start_s, end_s = self.span_s
        return self.area.left() + (time_s - start_s) * (self.area.width() / (end_s - start_s))

    def time_at(self, x: float) -> float:
        """Convert x in pixels to a time."""
        start_s, end_s = self.span_s
        return start_s + (x - self.area.left()) / self.area.width() * (end_s - start_s)

    def event_at(self, point: QPointF) -> EventMark | None:
        """Return the shortest event whose bar is under a point, or None."""
        lefts, rights = self.x_of(self._intervals_s).T
        covers_x = (lefts - CLICK_REACH_PX <= point.x()) & (point.x() <= rights + CLICK_REACH_PX)
        row = (point.y() - self.area.top()) // HEADER_ROW_PX
        hits = [self.events[index] for index in np.flatnonzero(covers_x) if self.events[index].row == row]
        return min(hits, key=lambda event: event.boundaries_s[-1] - event.boundaries_s[0], default=None)

    def boundingRect(self) -> QRectF:
        return QRectF(0, 0, MAX_SCENE_PX, MAX_SCENE_PX)

    def paint(self, painter: QPainter, *_: Any) -> None:
        painter.setFont(theme.small_font(painter.font()))
        self._paint_names(painter)
        painter.save()
        painter.setClipRect(self.area)
        self._paint_gaps(painter)
        self._paint_events(painter)
        self._paint_markers(painter)
        self._paint_legends(painter)
        if self.cursor_s is not None:
            self._paint_vertical_line(painter, self.cursor_s, QPen(QColor("white"), 1))
        painter.restore()

    def _row_rect(self, row: int) -> QRectF:
        top = self.area.top() + HEADER_ROW_PX * row + 1
        return QRectF(self.area.left(), top, self.area.width(), HEADER_ROW_PX - 2)

    def _paint_names(self, painter: QPainter) -> None:
        """Paint the left margin, which names the header rows and the lanes."""
        for row, name in enumerate(HEADER_ROWS):
            rect = self._row_rect(row)
            _paint_name(painter, name, top=rect.top(), height=rect.height(), colour=theme.FAINT)
        for lane in self.lanes:
            if isinstance(lane, HeatLane):
                self._paint_row_names(painter, lane)
            elif _is_one_line(lane):
                _paint_name(painter, lane.title, top=lane.rect.top(), height=lane.rect.height(), colour=theme.TEXT)
            else:
                rect = lane.rect
                middle = rect.top() + rect.height() / 2
                _paint_name(painter, lane.title, top=middle - TEXT_LINE_PX, height=TEXT_LINE_PX, colour=theme.TEXT)
                _paint_name(painter, lane.scale_text, top=middle, height=TEXT_LINE_PX, colour=theme.FAINT)

    def _paint_row_names(self, painter: QPainter, lane: HeatLane) -> None:
        """Name each run of rows that have the same name, and outline the selected region in the overview."""
        is_overview = lane is self.lanes[0]
        top = lane.rect.top()
        lane_height = lane.rect.height()
        for index, (name, rows) in enumerate(groupby(lane.row_names)):
            height = lane_height * len(list(rows)) / len(lane.row_names)
            is_selected = is_overview and lane.channels[index] == self.region
            _paint_name(painter, name, top=top, height=height, colour=SKY if is_selected else theme.FAINT)
            if is_selected:
                painter.drawRect(QRectF(self.area.left(), top, self.area.width() - 1, height))
            top += height

    def _paint_legends(self, painter: QPainter) -> None:
        backing = theme.translucent(theme.BACKGROUND, 0.85)  # in a low lane, the curves pass behind the text
        for lane in self.lanes:
            rect = lane.rect
            x = rect.left() + 4
            baseline = rect.top() + theme.SMALL_FONT_PX
            if lane.note:
                painter.setPen(QColor(theme.FAINT))
                painter.drawText(rect, Qt.AlignmentFlag.AlignCenter, lane.note)
            scale = [(lane.scale_text, theme.FAINT)] if _is_one_line(lane) else []
            for name, colour in scale + lane.legend:
                if not name:
                    continue
                width = painter.fontMetrics().horizontalAdvance(name)
                painter.fillRect(QRectF(x - 2, rect.top(), width + 4, TEXT_LINE_PX + 1), backing)
                painter.setPen(QColor(colour))
                painter.drawText(QPointF(x, baseline), name)
                x += width + 9

    def _paint_gaps(self, painter: QPainter) -> None:
        """Hatch the times at which the face was not measured, and fill those at which frames are missing."""
        hatching = QBrush(QColor(theme.FAINT), Qt.BrushStyle.BDiagPattern)
        self._fill_intervals(painter, self.unmeasured_s, self.area, hatching)
        self._fill_intervals(painter, self.missing_s, self.area, QBrush(theme.translucent(VERMILION, 0.85)))

    def _paint_events(self, painter: QPainter) -> None:
        """Paint the events in view. The selected one is painted in detail however many there are."""
        onsets_s, offsets_s = self._intervals_s.T
        in_view = np.flatnonzero((offsets_s >= self.span_s[0]) & (onsets_s <= self.span_s[1]))
        if len(in_view) > MAX_DETAILED_EVENTS:
            self._paint_plain_bars(painter)
            detailed = []
        else:
            detailed = [self.events[index] for index in in_view]
        if self.selected:  # during a drag, it differs from its entry in `events`
            detailed = [event for event in detailed if event.key != self.selected.key]
            detailed.append(self.selected)
        detailed.sort(key=lambda event: event.boundaries_s[0])
        shading_top = self.lanes[0].rect.bottom() if detailed else 0
        for event in detailed:
            self._paint_event(painter, event, shading_top)
        self._paint_captions(painter, detailed)

    def _paint_plain_bars(self, painter: QPainter) -> None:
        for kind, colour in reversed(KIND_COLOURS.items()):  # micro-expressions come last, and so on top
            intervals_s = self._intervals_s[self._unfaded_kinds == kind]
            self._fill_intervals(painter, intervals_s, self._row_rect(_row_for_kind(kind)), QBrush(QColor(colour)))

    def _paint_event(self, painter: QPainter, event: EventMark, shading_top: float) -> None:
        """Paint an event's bar, and its phases and boundaries over the lanes from `shading_top` down."""
        colour = KIND_COLOURS[event.kind]
        xs = self.x_of(np.array(event.boundaries_s)).clip(-10, MAX_SCENE_PX).tolist()
        row = self._row_rect(event.row)
        bar = QRectF(xs[0], row.top(), max(xs[-1] - xs[0], MIN_BAR_PX), row.height())
        painter.fillRect(bar, theme.translucent(colour, 0.25 if event.faded else 1))

        is_selected = event is self.selected
        if is_selected or (event.kind in SHADED_KINDS and not event.faded):
            height = self.area.bottom() - shading_top
            for (left, right), opacity in zip(pairwise(xs), PHASE_OPACITIES, strict=True):
                painter.fillRect(QRectF(left, shading_top, right - left, height), theme.translucent(colour, opacity))
        if is_selected:
            dashes = QPen(QColor(colour), 1, Qt.PenStyle.DashLine)
            for time_s in event.boundaries_s:
                self._paint_vertical_line(painter, time_s, dashes, from_row=len(HEADER_ROWS))
        if event.spans_ms:
            self._paint_spans(painter, event, shading_top)

    def _paint_spans(self, painter: QPainter, event: EventMark, top: float) -> None:
        """Cross-hatch the time around each boundary that a coder gave as a span."""
        rect = QRectF(self.area.left(), top, self.area.width(), self.area.bottom() - top)
        hatching = QBrush(theme.translucent(KIND_COLOURS[event.kind], 0.6), Qt.BrushStyle.DiagCrossPattern)
        for time_s, span_ms in zip(event.boundaries_s, event.spans_ms, strict=True):
            if span_ms:
                half_s = span_ms / 2000
                self._fill_intervals(painter, np.array([[time_s - half_s, time_s + half_s]]), rect, hatching)

    def _paint_captions(self, painter: QPainter, events: list[EventMark]) -> None:
        """Caption events, given in order of onset, inside their bars or after them. Skip any that would overlap."""
        free_from_x = [-np.inf] * len(HEADER_ROWS)
        for event in sorted(events, key=lambda event: event.row):
            left = max(self.x_of(event.boundaries_s[0]), self.area.left())
            right = self.x_of(event.boundaries_s[-1])
            width = painter.fontMetrics().horizontalAdvance(event.caption)
            fits_inside = right - left > width + 2 * TEXT_PADDING_PX
            x = (left if fits_inside else right) + TEXT_PADDING_PX
            if x >= free_from_x[event.row]:
                colour = "black" if fits_inside and not event.faded else KIND_COLOURS[event.kind]
                self._paint_header_text(painter, event.caption, x=x, row=event.row, colour=colour)
                free_from_x[event.row] = x + width + 4

    def _paint_markers(self, painter: QPainter) -> None:
        """Paint each marker's line and text, where there is space for them."""
        start_s, end_s = self.span_s
        last_line_x = -np.inf
        free_from_x = -np.inf
        for marker in self.markers:
            if not start_s <= marker.time_s <= end_s:
                continue
            x = self.x_of(marker.time_s)
            if x < last_line_x + MIN_MARKER_SPACING_PX:
                continue
            self._paint_vertical_line(painter, marker.time_s, QPen(theme.translucent(YELLOW, 0.7), 1))
            last_line_x = x
            if x >= free_from_x:
                text = marker.text[:MAX_MARKER_CHARACTERS]
                self._paint_header_text(painter, text, x=x + TEXT_PADDING_PX, row=MARKER_ROW, colour=YELLOW)
                free_from_x = x + painter.fontMetrics().horizontalAdvance(text) + 8

    def _paint_header_text(self, painter: QPainter, text: str, *, x: float, row: int, colour: str) -> None:
        painter.setPen(QColor(colour))
        painter.drawText(QPointF(x, self._row_rect(row).bottom() - TEXT_PADDING_PX), text)

    def _paint_vertical_line(self, painter: QPainter, time_s: float, pen: QPen, from_row: int = 0) -> None:
        x = round(self.x_of(time_s))
        painter.setPen(pen)
        painter.drawLine(QLineF(x, self._row_rect(from_row).top(), x, self.area.bottom()))

    def _fill_intervals(self, painter: QPainter, intervals_s: Float64Array, rect: QRectF, brush: QBrush) -> None:
        """Fill the parts of `rect` that lie in (intervals, 2) of time. Each pixel is filled at most once."""
        if len(intervals_s) == 0:
            return
        intervals_px = self.x_of(intervals_s) - rect.left()
        for left, right in _merge_intervals(intervals_px, int(rect.width())):
            painter.fillRect(QRectF(rect.left() + left, rect.top(), right - left, rect.height()), brush)


def _is_one_line(lane: Lane) -> bool:
    return not lane.scale_text or lane.rect.height() < MIN_TWO_LINE_PX


def _merge_intervals(intervals_px: Float64Array, width: int) -> list[list[int]]:
    """Clip (intervals, 2) to a width, round them, widen each to `MIN_BAR_PX`, and join those that touch."""
    is_visible = (intervals_px[:, 1] >= 0) & (intervals_px[:, 0] < width)
    starts, stops = np.rint(intervals_px[is_visible].clip(0, width)).astype(int).T
    stops = np.maximum(stops, starts + MIN_BAR_PX)
    length = width + MIN_BAR_PX + 1
    depth = (np.bincount(starts, minlength=length) - np.bincount(stops, minlength=length)).cumsum()
    edges = np.flatnonzero(np.diff(depth > 0, prepend=False))
    merged: list[list[int]] = edges.reshape(-1, 2).tolist()
    return merged


def _paint_name(painter: QPainter, name: str, *, top: float, height: float, colour: str) -> None:
    """Paint a name in the left margin. Its box is made taller than the row, so that the text is not clipped."""
    painter.setPen(QColor(colour))
    painter.drawText(QRectF(0, top - 4, NAMES_WIDTH_PX - 6, height + 8), _ALIGN_RIGHT, name)
