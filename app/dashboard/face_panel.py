"""The face with its controls, as both the live page and the review page have it."""

from collections.abc import Callable
from functools import cache
from typing import Any

from numpy.typing import NDArray
from PySide6.QtWidgets import QWidget

from fleeting.analysis.face.finder import FaceLandmarker
from fleeting.analysis.face.geometry import Face
from fleeting.analysis.face.regions import RegionAdjustments
from fleeting.app.dashboard.face_view import FaceView
from fleeting.app.dashboard.parts import Banner, column, row
from fleeting.app.dashboard.region_editor import RegionEditor
from fleeting.app.review.latest import LatestOnlyLoader
from fleeting.storage import face_models


@cache
def _finder() -> FaceLandmarker:
    return FaceLandmarker(*face_models.load())


def face_at(picture: NDArray[Any], x: float, y: float) -> Face | None:
    return next((face for faces in _finder().search(picture) for face in faces if face.covers(x, y)), None)


class FacePanel(QWidget):
    def __init__(
        self,
        banner: Banner,
        on_regions: Callable[[RegionAdjustments], None],
        on_face: Callable[[float, float], None],
        close_up: bool,
    ) -> None:
        super().__init__()
        self._banner, self._on_regions, self._on_face = banner, on_regions, on_face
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
        face, followed = self._search.answer(), self.view.face
        if face and not (followed and face.covers(*followed.centres.mean(0))):
            self._on_face(*face.points.mean(0).round(1).tolist())

    def _restyle(self) -> None:
        self.view.close_up, self.view.marked = self.close_up.isChecked(), self.marked.isChecked()
        self.view.reframe()

    def _look_for_face(self, x: float, y: float) -> None:
        if (picture := self.view.picture) is not None:
            self._search.ask(lambda: face_at(picture, x, y))

    def _edit(self) -> None:
        picture, overlay = self.view.picture, self.view.face
        if picture is None or overlay is None:
            raise ValueError("Regions are adjusted on a frame in which the face was measured. Find one first.")
        if self._search.busy:
            return
        face = face_at(picture, *overlay.centres.mean(0))
        self.editor = RegionEditor(self, picture, overlay, face, self.view.fits, self._banner.guarded(self._on_regions))
        self.editor.open()
