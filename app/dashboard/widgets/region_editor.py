"""The dialog that adjusts the regions of interest on a still frame, by dragging or from 12 points placed by hand."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QMouseEvent, QPainter, QTransform
from PySide6.QtWidgets import QBoxLayout, QDialog, QFileDialog, QWidget

from fleeting.analysis.face.geometry import Face
from fleeting.analysis.face.regions import (
    DEFAULT_REGIONS,
    MANUAL_POINTS,
    RegionAdjustment,
    RegionAdjustments,
    regions_from_manual_points,
)
from fleeting.app.dashboard.widgets.common import Banner, column, label, row
from fleeting.app.dashboard.widgets.face_view import FaceView
from fleeting.app.palette import SKY, YELLOW
from fleeting.app.traces import Overlay
from fleeting.storage.regions_file import load_regions, save_regions

HANDLE_HALF_SIZE_PX = 5
HANDLE_REACH_PX = 15  # a press within this distance grabs the handle
POINT_RADIUS_PX = 3

POINT_PROMPTS = [
    f"the {description}, on the picture's {side}"
    for side in ("left", "right")
    for description in MANUAL_POINTS.values()
]
_DRAG_PROMPT = (
    "Drag a region to move it, and its square to size it. The default model learned on the usual regions, so "
    "use this to correct their placing, not to measure elsewhere."
)
_FILE_FILTER = "Regions (*.json)"


class _Drag(NamedTuple):
    """A drag of the selected region that is under way."""

    resizes: bool  # or else it moves the region
    start: QPointF
    original: RegionAdjustment


class _Canvas(FaceView):
    """A still frame on which regions are dragged, or points are placed."""

    point_placed = Signal()

    def __init__(self, image: NDArray[np.uint8], overlay: Overlay, adjustments: RegionAdjustments) -> None:
        super().__init__()
        self.setToolTip("")
        self.adjustments = adjustments
        self._measured_with = adjustments  # the overlay's centres already include these shifts
        self.points: list[QPointF] | None = None  # in the frame's pixels; None unless they are being placed
        self._drag: _Drag | None = None
        at_rest = replace(overlay, displacements=0 * overlay.displacements, activity=np.zeros(len(adjustments)))
        self.show_frame(image, at_rest)

    def region_to_frame(self, region: int) -> QTransform:
        edited = self.adjustments[region]
        measured = self._measured_with[region]
        return super().region_to_frame(region).translate(edited.right - measured.right, edited.down - measured.down)

    def handle(self) -> QPointF:
        """Return the position in this widget of the square that resizes the selected region."""
        adjustment = self.adjustments[self.region]
        return self.region_to_screen(self.region).map(QPointF(adjustment.half_width, adjustment.half_height))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if self.points is None:
            self._start_drag(event.position())
        else:
            self.points.append(self.map_to_frame(event.position()))
            self.point_placed.emit()
        self.update()

    def _start_drag(self, point: QPointF) -> None:
        is_on_handle = (point - self.handle()).manhattanLength() < HANDLE_REACH_PX
        region = self.region if is_on_handle else self.region_at(point)
        if region is not None:
            self.region = region
            self._drag = _Drag(resizes=is_on_handle, start=point, original=self.adjustments[region])

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._drag is None:
            return
        step = self.map_to_region(event.position(), self.region) - self.map_to_region(self._drag.start, self.region)
        right, down, half_width, half_height = self._drag.original
        if self._drag.resizes:
            half_width += step.x()
            half_height += step.y()
        else:
            right += step.x()
            down += step.y()
        adjustments = list(self.adjustments)
        adjustments[self.region] = RegionAdjustment(right, down, half_width, half_height).clip_to_limits()
        self.adjustments = tuple(adjustments)
        self.update()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self._drag = None

    def paint_foreground(self, painter: QPainter) -> None:
        """Paint the handle, or the points that have been placed."""
        if self.points is None:
            to_corner = QPointF(HANDLE_HALF_SIZE_PX, HANDLE_HALF_SIZE_PX)
            painter.fillRect(QRectF(self.handle() - to_corner, self.handle() + to_corner), QColor(SKY))
            return
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(QColor(YELLOW))
        for point in self.points:
            painter.drawEllipse(self.to_screen().map(point), POINT_RADIUS_PX, POINT_RADIUS_PX)


class RegionEditor(QDialog):
    """Lets the user adjust the regions, and calls `on_apply` with the result.

    `adjustments` are those that `overlay` was measured with. Points can be placed by hand only if `face`, which has
    the landmarks in `image`, is given.
    """

    def __init__(
        self,
        parent: QWidget,
        *,
        image: NDArray[np.uint8],
        overlay: Overlay,
        face: Face | None,
        adjustments: RegionAdjustments,
        on_apply: Callable[[RegionAdjustments], None],
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle("Adjust the regions")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._face = face
        self.canvas = _Canvas(image, overlay, adjustments)
        self._prompt = label(wrap=True)

        banner = Banner()
        layout = column(banner, self._prompt, self.canvas, self._create_buttons(banner), grows=self.canvas)
        layout.setContentsMargins(10, 10, 10, 10)
        self.setLayout(layout)
        self.resize(600, 680)

        self.canvas.point_placed.connect(self._ask_for_next_point)
        self.accepted.connect(lambda: on_apply(self.canvas.adjustments))
        self._show_regions(adjustments)

    def _create_buttons(self, banner: Banner) -> QBoxLayout:
        self.by_hand = banner.add_button(self, "Place 12 points", "As Polikovsky et al. 2013 did", self._start_placing)
        self.by_hand.setEnabled(self._face is not None)
        self.reset = banner.add_button(self, "Reset", "Go back to the usual regions", self._reset)
        self.load = banner.add_button(self, "Load…", "Take regions from a file", self._load)
        self.save = banner.add_button(self, "Save…", "Keep these regions in a file, for --regions", self._save)
        self.apply = banner.add_button(self, "Apply", "Measure with these regions", self.accept, keys="Return")
        cancel = banner.add_button(self, "Cancel", "Leave the regions as they were", self.reject)
        return row(self.by_hand, self.reset, self.load, self.save, None, cancel, self.apply)

    def _show_regions(self, adjustments: RegionAdjustments) -> None:
        """Show these regions, ready to be dragged."""
        self.canvas.adjustments = adjustments
        self.canvas.points = None
        self.canvas.shows_overlay = True
        self._prompt.setText(_DRAG_PROMPT)
        self.canvas.update()

    def _start_placing(self) -> None:
        self.canvas.points = []
        self.canvas.shows_overlay = False
        self._ask_for_next_point()

    def _ask_for_next_point(self) -> None:
        """Prompt for the next point, or set the regions from the points if all are placed."""
        points = self.canvas.points or []
        placed = len(points)
        if self._face and placed == len(POINT_PROMPTS):
            coordinates = np.array([(point.x(), point.y()) for point in points])
            self._show_regions(regions_from_manual_points(self._face, coordinates))
        else:
            self._prompt.setText(f"Point {placed + 1} of {len(POINT_PROMPTS)}\nClick {POINT_PROMPTS[placed]}.")
            self.canvas.update()

    def _reset(self) -> None:
        self._show_regions(DEFAULT_REGIONS)

    def _load(self) -> None:
        name, _ = QFileDialog.getOpenFileName(self, "Load regions", "", _FILE_FILTER)
        if name:
            self._show_regions(load_regions(Path(name)))

    def _save(self) -> None:
        name, _ = QFileDialog.getSaveFileName(self, "Save regions", "regions.json", _FILE_FILTER)
        if name:
            save_regions(Path(name), self.canvas.adjustments)
