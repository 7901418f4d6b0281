"""Moves and sizes the regions on a still frame, or sets them from 12 points that are placed by hand.

The face with its controls, as both the live page and the review page have it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QMouseEvent, QPainter, QTransform
from PySide6.QtWidgets import QDialog, QFileDialog, QWidget

from fleeting.analysis.face.geometry import Face
from fleeting.analysis.face.landmarks import FaceLandmarker
from fleeting.analysis.face.regions import (
    DEFAULT_REGIONS,
    MANUAL_POINTS,
    RegionAdjustment,
    RegionAdjustments,
    regions_from_manual_points,
)
from fleeting.app.dashboard.models.loader import LatestOnlyLoader
from fleeting.app.dashboard.widgets.common import Banner, column, label, row
from fleeting.app.dashboard.widgets.face_view import FaceView
from fleeting.app.palette import SKY, YELLOW
from fleeting.app.traces import Overlay
from fleeting.errors import FleetingError
from fleeting.storage import face_models
from fleeting.storage.config import load_regions, save_regions

PROMPTS = [f"the {words}, on the picture's {side}" for side in ("left", "right") for words in MANUAL_POINTS.values()]
HANDLE_PX = 5


class _Canvas(FaceView):
    point_placed = Signal()

    def __init__(self, picture: NDArray[np.uint8], overlay: Overlay, fits: RegionAdjustments) -> None:
        super().__init__()
        self.setToolTip("")
        self.fits = self._measured_with = fits
        self.points: list[QPointF] | None = None  # while they are being placed
        self._drag: tuple[bool, QPointF, RegionAdjustment] | None = (
            None  # whether it sizes, from where, and the fit before
        )
        self.show_frame(
            picture, replace(overlay, displacements=0 * overlay.displacements, activity=np.zeros(len(fits)))
        )

    def region_to_frame(self, region: int) -> QTransform:
        now = self.fits[region]
        then = self._measured_with[region]
        return super().region_to_frame(region).translate(now.right - then.right, now.down - then.down)

    def handle(self) -> QPointF:
        return (self.region_to_frame(self.region) * self.to_screen()).map(QPointF(*self.fits[self.region][2:]))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if self.points is not None:
            self.points.append(self.to_screen().inverted()[0].map(event.position()))
            self.point_placed.emit()
        else:
            sizing = (event.position() - self.handle()).manhattanLength() < 3 * HANDLE_PX
            if (region := self.region if sizing else self.region_at(event.position())) is not None:
                self.region = region
                self._drag = (sizing, event.position(), self.fits[region])
        self.update()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._drag:
            sizing, start, before = self._drag
            to_face = (self.region_to_frame(self.region) * self.to_screen()).inverted()[0]
            step = to_face.map(event.position()) - to_face.map(start)
            change = (0, 0, step.x(), step.y()) if sizing else (step.x(), step.y(), 0, 0)
            fit = RegionAdjustment(*np.add(before, change)).bounded()
            self.fits = (*self.fits[: self.region], fit, *self.fits[self.region + 1 :])
            self.update()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self._drag = None

    def paint_more(self, painter: QPainter) -> None:
        corner = QPointF(HANDLE_PX, HANDLE_PX)
        if self.points is None:
            painter.fillRect(QRectF(self.handle() - corner, self.handle() + corner), QColor(SKY))
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(QColor(YELLOW))
        for point in self.points or ():
            painter.drawEllipse(self.to_screen().map(point), 3, 3)


class RegionEditor(QDialog):
    def __init__(
        self,
        parent: QWidget,
        picture: NDArray[np.uint8],
        overlay: Overlay,
        face: Face | None,
        fits: RegionAdjustments,
        on_apply: Callable[[RegionAdjustments], None],
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle("Adjust the regions")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._face = face
        self.canvas = _Canvas(picture, overlay, fits)
        self._prompt = label(wrap=True)
        banner = Banner()
        self.by_hand = banner.button(self, "Place 12 points", "As Polikovsky et al. 2013 did", self._begin_points)
        self.by_hand.setEnabled(face is not None)
        self.reset = banner.button(self, "Reset", "Go back to the usual regions", lambda: self._set(DEFAULT_REGIONS))
        self.load = banner.button(self, "Load…", "Take regions from a file", self._load)
        self.save = banner.button(self, "Save…", "Keep these regions in a file, for --regions", self._save)
        self.apply = banner.button(self, "Apply", "Measure with these regions", self.accept, "Return")
        cancel = banner.button(self, "Cancel", "Leave the regions as they were", self.reject)
        buttons = row(self.by_hand, self.reset, self.load, self.save, None, cancel, self.apply)
        self.setLayout(layout := column(banner, self._prompt, self.canvas, buttons, grows=self.canvas))
        layout.setContentsMargins(10, 10, 10, 10)
        self.resize(600, 680)
        self.canvas.point_placed.connect(self._next_point)
        self.accepted.connect(lambda: on_apply(self.canvas.fits))
        self._set(fits)

    def _set(self, fits: RegionAdjustments) -> None:
        self.canvas.fits = fits
        self.canvas.points = None
        self.canvas.marked = True
        self._prompt.setText(
            "Drag a region to move it, and its square to size it. The default model learned on the usual regions, so "
            "use this to correct their placing, not to measure elsewhere."
        )
        self.canvas.update()

    def _begin_points(self) -> None:
        self.canvas.points = []
        self.canvas.marked = False
        self._next_point()

    def _next_point(self) -> None:
        points = self.canvas.points or []
        if self._face and len(points) == len(PROMPTS):
            self._set(regions_from_manual_points(self._face, np.array([(point.x(), point.y()) for point in points])))
        else:
            self._prompt.setText(f"Point {len(points) + 1} of {len(PROMPTS)}\nClick {PROMPTS[len(points)]}.")
            self.canvas.update()

    def _load(self) -> None:
        if name := QFileDialog.getOpenFileName(self, "Load regions", "", "Regions (*.json)")[0]:
            self._set(load_regions(Path(name)))

    def _save(self) -> None:
        if name := QFileDialog.getSaveFileName(self, "Save regions", "regions.json", "Regions (*.json)")[0]:
            save_regions(Path(name), self.canvas.fits)


@cache
def _landmarker() -> FaceLandmarker:
    return FaceLandmarker(*face_models.load())


def face_at(picture: NDArray[Any], x: float, y: float) -> Face | None:
    return next((face for faces in _landmarker().search(picture) for face in faces if face.covers(x, y)), None)


class FacePanel(QWidget):
    def __init__(
        self,
        banner: Banner,
        on_regions: Callable[[RegionAdjustments], None],
        on_face: Callable[[float, float], None],
        close_up: bool,
    ) -> None:
        super().__init__()
        self._banner = banner
        self._on_regions = on_regions
        self._on_face = on_face
        self._search: LatestOnlyLoader[Face | None] = LatestOnlyLoader("faces")
        self.view = view = FaceView()
        self.close_up = banner.button(self, "Close-up", "The face, or the whole picture", self._restyle, "Z", "", True)
        self.marked = banner.button(self, "Overlay", "Show the regions and arrows", self._restyle, "O", "", True)
        self.adjust = banner.button(self, "Adjust regions…", "Move the regions, or set them from 12 points", self._edit)
        self.close_up.defaultAction().setChecked(close_up)
        self.marked.defaultAction().setChecked(True)
        self.setLayout(column(view, row(self.close_up, self.marked, self.adjust), grows=view))
        view.elsewhere_clicked.connect(self._look_for_face)
        self.editor: RegionEditor | None = None
        self._restyle()

    def tick(self) -> None:
        face = self._search.answer()
        followed = self.view.face
        if face and not (followed and face.covers(*followed.centres.mean(0))):
            self._on_face(*face.points.mean(0).round(1).tolist())

    def _restyle(self) -> None:
        self.view.close_up = self.close_up.isChecked()
        self.view.marked = self.marked.isChecked()
        self.view.reframe()

    def _look_for_face(self, x: float, y: float) -> None:
        if (picture := self.view.picture) is not None:
            self._search.ask(lambda: face_at(picture, x, y))

    def _edit(self) -> None:
        picture = self.view.picture
        overlay = self.view.face
        if picture is None or overlay is None:
            raise FleetingError("Regions are adjusted on a frame in which the face was measured. Find one first.")
        if self._search.busy:
            return
        face = face_at(picture, *overlay.centres.mean(0))
        self.editor = RegionEditor(self, picture, overlay, face, self.view.fits, self._banner.guarded(self._on_regions))
        self.editor.open()
