"""A frame, with what was measured on that very frame drawn over it."""

import math

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QImage, QMouseEvent, QPainter, QPaintEvent, QPen, QTransform
from PySide6.QtWidgets import QWidget

from fleeting.analysis.face.regions import DEFAULT_REGIONS, REGION_NAMES, RegionAdjustments
from fleeting.analysis.settings import Status
from fleeting.app.dashboard.widgets import theme
from fleeting.app.dashboard.widgets.common import grey_image, region_words
from fleeting.app.palette import ORANGE, SKY, YELLOW
from fleeting.app.traces import Overlay

ARROW_GAIN = 15
LONGEST_ARROW = 0.5  # eye distances
CLOSE_UP = 2.7, 3.4  # eye distances across and down
STATUS_WORDS = {
    Status.NO_FACE: "No face",
    Status.TOO_SMALL: "The face is too small",
    Status.TURNED_AWAY: "The face is turned away",
    Status.OTHER_PERSON: "Not the person who was followed",
    Status.SKIPPED: "Not analysed",
    Status.FROZEN: "The picture is frozen",
}


class FaceView(QWidget):
    region_clicked = Signal(int)
    elsewhere_clicked = Signal(float, float)

    def __init__(self) -> None:
        super().__init__()
        self.setMinimumSize(220, 200)
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setToolTip("Click a region to plot it, or another face to follow that person.")
        self.picture: NDArray[np.uint8] | None = None
        self.overlay: Overlay | None = None
        self.fits: RegionAdjustments = DEFAULT_REGIONS
        self.region = 1
        self.close_up = True
        self.marked = True
        self.caption = ""
        self._image = QImage()
        self._shown = QRectF(0, 0, 640, 480)

    def show_frame(self, picture: NDArray[np.uint8] | None, overlay: Overlay | None, caption: str = "") -> None:
        self.picture = picture
        self.overlay = overlay
        self.caption = caption
        self._image = QImage() if picture is None else grey_image(picture)
        self.reframe()

    def reframe(self) -> None:
        """A close-up moves only when the face has moved far, so that the picture does not swim."""
        if self.face and (self.close_up or self.picture is None):
            x, y, eye_px = self.face.head[:3]
            wanted = QRectF(0, 0, CLOSE_UP[0] * eye_px, CLOSE_UP[1] * eye_px)
            wanted.moveCenter(QPointF(x, y + 0.5 * eye_px))
            off = (wanted.center() - self._shown.center()).manhattanLength() + abs(wanted.width() - self._shown.width())
            self._shown = wanted if off > 0.5 * eye_px else self._shown
        elif self.picture is not None:
            self._shown = QRectF(self._image.rect())
        self.update()

    @property
    def face(self) -> Overlay | None:
        return self.overlay if self.overlay and self.overlay.status is Status.OK else None

    def to_screen(self) -> QTransform:
        """From the frame, in which a pixel's middle is its whole number."""
        scale = min(self.width() / self._shown.width(), self.height() / self._shown.height())
        middle = self._shown.center()
        return QTransform(
            scale, 0, 0, scale, self.width() / 2 - scale * middle.x(), self.height() / 2 - scale * middle.y()
        )

    def region_to_frame(self, region: int) -> QTransform:
        """From eye distances about a region's centre."""
        assert self.face
        _, _, eye_px, yaw, pitch, roll = self.face.head
        squeeze = eye_px * math.cos(math.radians(yaw)), eye_px * math.cos(math.radians(pitch))
        return QTransform.fromTranslate(*self.face.centres[region]).rotate(roll).scale(*squeeze)

    def region_at(self, point: QPointF) -> int | None:
        radii = []
        for region, fit in enumerate(self.fits if self.face else ()):
            within = (self.region_to_frame(region) * self.to_screen()).inverted()[0].map(point)
            radii.append(math.hypot(within.x() / fit.half_width, within.y() / fit.half_height))
        return int(np.argmin(radii)) if radii and min(radii) <= 1 else None

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if (region := self.region_at(event.position())) is not None:
            self.region_clicked.emit(region)
        elif self.picture is not None:
            point = self.to_screen().inverted()[0].map(event.position())
            self.elsewhere_clicked.emit(point.x(), point.y())

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(theme.PANEL))
            painter.setRenderHints(QPainter.RenderHint.SmoothPixmapTransform)
            painter.setTransform(self.to_screen())
            painter.drawImage(QPointF(-0.5, -0.5), self._image)
            painter.setRenderHints(QPainter.RenderHint.Antialiasing)
            if self.face and self.marked:
                for region in range(len(self.fits)):
                    self._paint_region(painter, self.face, region)
            painter.resetTransform()
            self.paint_more(painter)

    def paint_more(self, painter: QPainter) -> None:
        painter.setFont(theme.small(self.font()))
        trouble = STATUS_WORDS.get(self.overlay.status, "") if self.overlay else ""
        key = f"{region_words(REGION_NAMES[self.region])}; arrows are {ARROW_GAIN} times the movement" * self.marked
        for words, top in (self.caption, 0), (trouble or key * bool(self.face), self.height() - 18):
            if words:
                strip = QRectF(0, top, self.width(), 18)
                painter.fillRect(strip, theme.clear(theme.PANEL, 0.8))
                painter.setPen(QColor(theme.ALARM if words == trouble else theme.TEXT))
                painter.drawText(strip.adjusted(6, 0, -6, 0), Qt.AlignmentFlag.AlignVCenter, words)

    def _paint_region(self, painter: QPainter, face: Overlay, region: int) -> None:
        activity = float(face.activity[region])
        fit = self.fits[region]
        painter.setTransform(self.region_to_frame(region) * self.to_screen())
        pen = QPen(QColor(SKY) if region == self.region else theme.clear("white", 0.85), 1 + (region == self.region))
        pen.setCosmetic(True)
        pen.setStyle(Qt.PenStyle.DotLine if math.isnan(activity) else Qt.PenStyle.SolidLine)
        painter.setPen(pen)
        painter.setBrush(theme.clear(ORANGE, 0.65 * activity) if activity > 0.2 else Qt.BrushStyle.NoBrush)
        painter.drawEllipse(QPointF(0, 0), fit.half_width, fit.half_height)
        dx, dy = ARROW_GAIN * face.displacements[region] / face.head[2]
        if (length := min(math.hypot(dx, dy), LONGEST_ARROW)) > 0.04:
            painter.rotate(math.degrees(math.atan2(dy, dx)))
            painter.setPen(QPen(QColor(YELLOW), 0.016, c=Qt.PenCapStyle.RoundCap))
            for end in QPointF(0, 0), QPointF(length - 0.04, 0.028), QPointF(length - 0.04, -0.028):
                painter.drawLine(QPointF(length, 0), end)
