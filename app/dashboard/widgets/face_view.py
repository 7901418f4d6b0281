"""The widget that shows a frame, with the measurements of that same frame drawn over it."""

import math

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QImage, QMouseEvent, QPainter, QPaintEvent, QPen, QTransform
from PySide6.QtWidgets import QWidget

from fleeting.analysis.face.regions import DEFAULT_REGIONS, REGION_NAMES, RegionAdjustments
from fleeting.analysis.settings import Status
from fleeting.app.dashboard.widgets import theme
from fleeting.app.dashboard.widgets.common import format_region, to_qimage
from fleeting.app.palette import ORANGE, SKY, YELLOW
from fleeting.app.traces import Overlay

ARROW_GAIN = 15  # an arrow is this many times as long as the displacement
MIN_FILLED_ACTIVITY = 0.2  # a region that is less active is only outlined
CAPTION_HEIGHT_PX = 18

# These lengths are in eye distances.
MAX_ARROW_LENGTH = 0.5
ARROW_LINE_WIDTH = 0.016
ARROWHEAD_LENGTH = 0.04
ARROWHEAD_HALF_WIDTH = 0.028
CLOSE_UP_WIDTH = 2.7
CLOSE_UP_HEIGHT = 3.4
CLOSE_UP_DROP = 0.5  # from the eyes down to the centre of the close-up
CLOSE_UP_TOLERANCE = 0.5  # how far the face may move before the close-up follows

STATUS_MESSAGES = {
    Status.NO_FACE: "No face",
    Status.TOO_SMALL: "The face is too small",
    Status.TURNED_AWAY: "The face is turned away",
    Status.OTHER_PERSON: "Not the person who was followed",
    Status.SKIPPED: "Not analysed",
    Status.FROZEN: "The picture is frozen",
}


class FaceView(QWidget):
    """Shows a frame with its regions of interest, their activity, and arrows for their displacements."""

    region_clicked = Signal(int)
    elsewhere_clicked = Signal(float, float)  # x and y, in the frame's pixels

    def __init__(self) -> None:
        super().__init__()
        self.setMinimumSize(220, 200)
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setToolTip("Click a region to plot it, or another face to follow that person.")
        self.image: NDArray[np.uint8] | None = None
        self.overlay: Overlay | None = None
        self.adjustments: RegionAdjustments = DEFAULT_REGIONS
        self.region = 1  # the index of the selected region
        self.close_up = True
        self.shows_overlay = True
        self.caption = ""
        self._qimage = QImage()
        self._visible_rect = QRectF(0, 0, 640, 480)  # the part of the frame that is shown

    @property
    def face(self) -> Overlay | None:
        """The overlay, if the face was measured in this frame."""
        if self.overlay and self.overlay.status is Status.OK:
            return self.overlay
        return None

    def show_frame(self, image: NDArray[np.uint8] | None, overlay: Overlay | None, caption: str = "") -> None:
        """Show a grey image and its measurements. Either may be missing."""
        self.image = image
        self.overlay = overlay
        self.caption = caption
        self._qimage = QImage() if image is None else to_qimage(image)
        self.reframe()

    def reframe(self) -> None:
        """Choose the part of the frame to show, and repaint."""
        if self.face and (self.close_up or self.image is None):
            self._follow_face(self.face)
        elif self.image is not None:
            self._visible_rect = QRectF(self._qimage.rect())
        self.update()

    def _follow_face(self, face: Overlay) -> None:
        """Move the close-up to the face, but only if that has moved far, so that the image does not swim."""
        x, y, eye_px = face.head[:3]
        target = QRectF(0, 0, CLOSE_UP_WIDTH * eye_px, CLOSE_UP_HEIGHT * eye_px)
        target.moveCenter(QPointF(x, y + CLOSE_UP_DROP * eye_px))
        shift_px = (target.center() - self._visible_rect.center()).manhattanLength()
        growth_px = abs(target.width() - self._visible_rect.width())
        if shift_px + growth_px > CLOSE_UP_TOLERANCE * eye_px:
            self._visible_rect = target

    def to_screen(self) -> QTransform:
        """Return the transform from the frame to this widget. In the frame, pixel centres are at whole numbers."""
        scale = min(self.width() / self._visible_rect.width(), self.height() / self._visible_rect.height())
        centre = self._visible_rect.center()
        shift_x = self.width() / 2 - scale * centre.x()
        shift_y = self.height() / 2 - scale * centre.y()
        return QTransform(scale, 0, 0, scale, shift_x, shift_y)

    def region_to_frame(self, region: int) -> QTransform:
        """Return the transform to the frame from a region's coordinates, which are eye distances from its centre."""
        assert self.face
        _, _, eye_px, yaw, pitch, roll = self.face.head
        scale_x = eye_px * math.cos(math.radians(yaw))
        scale_y = eye_px * math.cos(math.radians(pitch))
        return QTransform.fromTranslate(*self.face.centres[region]).rotate(roll).scale(scale_x, scale_y)

    def region_to_screen(self, region: int) -> QTransform:
        """Return the transform from a region's coordinates to this widget."""
        return self.region_to_frame(region) * self.to_screen()

    def map_to_frame(self, point: QPointF) -> QPointF:
        """Convert a point in this widget to the frame's pixels."""
        screen_to_frame, _ = self.to_screen().inverted()
        return screen_to_frame.map(point)

    def map_to_region(self, point: QPointF, region: int) -> QPointF:
        """Convert a point in this widget to a region's coordinates."""
        screen_to_region, _ = self.region_to_screen(region).inverted()
        return screen_to_region.map(point)

    def region_at(self, point: QPointF) -> int | None:
        """Return the region under a point in this widget. Of several, it is the one that the point is deepest in."""
        if self.face is None:
            return None
        radii = []  # 1 is the edge of the ellipse
        for region, adjustment in enumerate(self.adjustments):
            local = self.map_to_region(point, region)
            radii.append(math.hypot(local.x() / adjustment.half_width, local.y() / adjustment.half_height))
        return int(np.argmin(radii)) if min(radii) <= 1 else None

    def mousePressEvent(self, event: QMouseEvent) -> None:
        region = self.region_at(event.position())
        if region is not None:
            self.region_clicked.emit(region)
        elif self.image is not None:
            point = self.map_to_frame(event.position())
            self.elsewhere_clicked.emit(point.x(), point.y())

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(theme.PANEL))
            self._paint_frame(painter)
            painter.setRenderHints(QPainter.RenderHint.Antialiasing)
            if self.face and self.shows_overlay:
                self._paint_overlay(painter, self.face)
            painter.resetTransform()
            self.paint_foreground(painter)

    def paint_foreground(self, painter: QPainter) -> None:
        """Paint the captions, in this widget's coordinates. A subclass may paint something else."""
        painter.setFont(theme.small_font(self.font()))
        if self.caption:
            self._paint_caption(painter, self.caption, top=0, colour=theme.TEXT)
        bottom_row = self.height() - CAPTION_HEIGHT_PX
        if self.overlay and self.overlay.status in STATUS_MESSAGES:
            self._paint_caption(painter, STATUS_MESSAGES[self.overlay.status], top=bottom_row, colour=theme.ALARM)
        elif self.face and self.shows_overlay:
            legend = f"{format_region(REGION_NAMES[self.region])}; arrows are {ARROW_GAIN} times the movement"
            self._paint_caption(painter, legend, top=bottom_row, colour=theme.TEXT)

    def _paint_frame(self, painter: QPainter) -> None:
        painter.setRenderHints(QPainter.RenderHint.SmoothPixmapTransform)
        painter.setTransform(self.to_screen())
        painter.drawImage(QPointF(-0.5, -0.5), self._qimage)

    def _paint_overlay(self, painter: QPainter, face: Overlay) -> None:
        eye_px = face.head[2]
        for region in range(len(self.adjustments)):
            painter.setTransform(self.region_to_screen(region))
            self._paint_ellipse(painter, region, activity=float(face.activity[region]))
            dx, dy = ARROW_GAIN * face.displacements[region] / eye_px
            _paint_arrow(painter, dx, dy)

    def _paint_ellipse(self, painter: QPainter, region: int, activity: float) -> None:
        """Outline a region, with dots if it was not measured, and fill it in proportion to its activity."""
        pen = QPen(QColor(SKY), 2) if region == self.region else QPen(theme.translucent("white", 0.85), 1)
        pen.setCosmetic(True)
        pen.setStyle(Qt.PenStyle.DotLine if math.isnan(activity) else Qt.PenStyle.SolidLine)
        painter.setPen(pen)
        if activity > MIN_FILLED_ACTIVITY:
            painter.setBrush(theme.translucent(ORANGE, 0.65 * activity))
        else:
            painter.setBrush(Qt.BrushStyle.NoBrush)
        adjustment = self.adjustments[region]
        painter.drawEllipse(QPointF(0, 0), adjustment.half_width, adjustment.half_height)

    def _paint_caption(self, painter: QPainter, text: str, top: float, colour: str) -> None:
        strip = QRectF(0, top, self.width(), CAPTION_HEIGHT_PX)
        painter.fillRect(strip, theme.translucent(theme.PANEL, 0.8))
        painter.setPen(QColor(colour))
        painter.drawText(strip.adjusted(6, 0, -6, 0), Qt.AlignmentFlag.AlignVCenter, text)


def _paint_arrow(painter: QPainter, dx: float, dy: float) -> None:
    """Paint an arrow from the origin, unless it is NaN or shorter than its head. The painter is left rotated."""
    length = min(math.hypot(dx, dy), MAX_ARROW_LENGTH)
    if length > ARROWHEAD_LENGTH:
        painter.rotate(math.degrees(math.atan2(dy, dx)))
        painter.setPen(QPen(QColor(YELLOW), ARROW_LINE_WIDTH, c=Qt.PenCapStyle.RoundCap))
        tip = QPointF(length, 0)
        painter.drawLine(tip, QPointF(0, 0))
        painter.drawLine(tip, QPointF(length - ARROWHEAD_LENGTH, ARROWHEAD_HALF_WIDTH))
        painter.drawLine(tip, QPointF(length - ARROWHEAD_LENGTH, -ARROWHEAD_HALF_WIDTH))
