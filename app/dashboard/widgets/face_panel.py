"""The view of the face with its controls, which the live page and the review page share."""

from collections.abc import Callable
from functools import cache
from typing import Any

from numpy.typing import NDArray
from PySide6.QtWidgets import QWidget

from fleeting.analysis.face.geometry import Face
from fleeting.analysis.face.landmarks import FaceLandmarker
from fleeting.analysis.face.regions import RegionAdjustments
from fleeting.app.dashboard.models.loader import LatestOnlyLoader
from fleeting.app.dashboard.widgets.common import Banner, column, row
from fleeting.app.dashboard.widgets.face_view import FaceView
from fleeting.app.dashboard.widgets.region_editor import RegionEditor
from fleeting.errors import FleetingError
from fleeting.storage import face_models


@cache
def _load_landmarker() -> FaceLandmarker:
    return FaceLandmarker(*face_models.load())


def find_face_at(image: NDArray[Any], x: float, y: float) -> Face | None:
    """Return the face that covers a point of an image, in pixels, or None."""
    for faces in _load_landmarker().search(image):
        for face in faces:
            if face.covers(x, y):
                return face
    return None


class FacePanel(QWidget):
    """A `FaceView` with buttons for the close-up, the overlay and the region editor.

    `on_regions` is called when the user applies adjusted regions. `on_face` is called with the centre of another face
    that the user has clicked, in the frame's pixels.
    """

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
        self._face_search: LatestOnlyLoader[Face | None] = LatestOnlyLoader("faces")
        self.editor: RegionEditor | None = None
        self.view = FaceView()
        self.view.elsewhere_clicked.connect(self._look_for_face)
        self._create_buttons(close_up)
        self.setLayout(column(self.view, row(self.close_up, self.show_overlay, self.adjust), grows=self.view))
        self._apply_toggles()

    def _create_buttons(self, close_up: bool) -> None:
        self.close_up = self._banner.add_button(
            self, "Close-up", "The face, or the whole picture", self._apply_toggles, keys="Z", checkable=True
        )
        self.close_up.defaultAction().setChecked(close_up)
        self.show_overlay = self._banner.add_button(
            self, "Overlay", "Show the regions and arrows", self._apply_toggles, keys="O", checkable=True
        )
        self.show_overlay.defaultAction().setChecked(True)
        self.adjust = self._banner.add_button(
            self, "Adjust regions…", "Move the regions, or set them from 12 points", self._open_editor
        )

    def tick(self) -> None:
        """Report a face that was found under a click, unless it is the one that is already tracked."""
        clicked = self._face_search.take_result()
        if clicked is None:
            return
        tracked = self.view.face
        if tracked and clicked.covers(*tracked.centres.mean(0)):
            return
        x, y = clicked.points.mean(0).round(1).tolist()
        self._on_face(x, y)

    def _apply_toggles(self) -> None:
        self.view.close_up = self.close_up.isChecked()
        self.view.shows_overlay = self.show_overlay.isChecked()
        self.view.reframe()

    def _look_for_face(self, x: float, y: float) -> None:
        image = self.view.image
        if image is not None:
            self._face_search.submit(lambda: find_face_at(image, x, y))

    def _open_editor(self) -> None:
        image = self.view.image
        overlay = self.view.face
        if image is None or overlay is None:
            raise FleetingError("Regions are adjusted on a frame in which the face was measured. Find one first.")
        if self._face_search.busy:  # another thread is using the landmarker
            return
        self.editor = RegionEditor(
            self,
            image=image,
            overlay=overlay,
            face=find_face_at(image, *overlay.centres.mean(0)),
            adjustments=self.view.adjustments,
            on_apply=self._banner.guard(self._on_regions),
        )
        self.editor.open()
