"""Chooses which person to follow, and recognizes them by their appearance after they were lost."""

from collections import deque
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.face.geometry import Face, to_head_columns
from fleeting.analysis.face.landmarks import FaceLandmarker, warp_crop
from fleeting.analysis.settings import Settings, Status, pose_status
from fleeting.arrays import Float32Array
from fleeting.camera.chunk import Chunk

# The least correlation between two appearances of one person. On the 72 people of the Face Research Lab London Set, a
# smiling face correlated with its own neutral one at a median of 0.86, and two people at 0.51; 5% of strangers reached
# 0.74.
SAME_PERSON = 0.72
KNOWN_APPEARANCE = 0.9  # an appearance that correlates this well with a remembered one adds nothing
MAX_APPEARANCES = 24  # that are remembered of the followed person, and of everyone else
PICK_EVERY_S = 0.25

_CROP_EYE_PX = 24
_CROP_SIZE = (44, 52)
_CROP_CORNER = (-0.9, -0.6, 0, 1)  # on the head, in eye distances


def appearance(frame: NDArray[Any], face: Face) -> Float32Array:
    """Return a small band-passed image of the face, as a vector of zero mean and unit length.

    The dot product of two appearances is therefore their correlation.
    """
    crop_to_frame = np.column_stack([face.pose[:, :2] / _CROP_EYE_PX, face.pose @ _CROP_CORNER])
    crop = warp_crop(frame, crop_to_frame, _CROP_SIZE)
    crop = np.log(crop + 0.04 * crop.mean() + 1e-3)  # makes the lighting an offset, which the band-pass removes
    detail = (cv2.GaussianBlur(crop, (0, 0), 0.8) - cv2.GaussianBlur(crop, (0, 0), 4)).ravel()
    detail -= detail.mean()
    return np.asarray(detail / (np.linalg.norm(detail) + 1e-9), np.float32)


def _best_correlation(seen: Float32Array, remembered: deque[Float32Array]) -> float:
    return max((float((seen * other).sum()) for other in remembered), default=-1.0)


class IdentityMatcher:
    """Searches frames for the subject: at first the largest measurable face, and then only one that looks like it."""

    def __init__(self, landmarker: FaceLandmarker, settings: Settings) -> None:
        self._landmarker = landmarker
        self._settings = settings
        # Remembered appearances.
        self._subject: deque[Float32Array] = deque(maxlen=MAX_APPEARANCES)
        self._strangers: deque[Float32Array] = deque(maxlen=MAX_APPEARANCES)
        self._chosen_point: tuple[float, float] | None = None

    def choose(self, x: float, y: float) -> None:
        """Forget everyone. The subject will be the next face that is seen at this point of the image."""
        self._subject.clear()
        self._strangers.clear()
        self._chosen_point = (x, y)

    def remember(self, seen: Float32Array) -> None:
        """Keep an appearance of the subject, unless it is much like one that is already kept."""
        if _best_correlation(seen, self._subject) < KNOWN_APPEARANCE:
            self._subject.append(seen)

    def search(self, frame: NDArray[Any]) -> Face | Status:
        """Return the subject's face in a frame, or the reason why it cannot be measured."""
        status = Status.NO_FACE
        strangers = []
        scales = self._landmarker.search(frame)  # lazy: smaller faces are looked for only if they are asked for
        for faces in scales:
            appearances = [appearance(frame, face) for face in faces]
            for index in self._rank(faces, appearances):
                face_status = self._judge(faces[index], appearances[index])
                if face_status is Status.OK:
                    strangers += appearances[:index] + appearances[index + 1 :]
                    if not self._subject:  # get to know everyone who is there at the start
                        strangers += [appearance(frame, face) for smaller in scales for face in smaller]
                    self._strangers.extend(strangers)
                    self.remember(appearances[index])
                    return faces[index]
                if status in (Status.NO_FACE, Status.OTHER_PERSON):  # any other reason may concern the subject
                    status = face_status
            strangers += appearances
        return status

    def _rank(self, faces: list[Face], appearances: list[Float32Array]) -> list[int]:
        """Return the faces' indices, with the one that is most likely to be the subject first."""
        if self._subject:
            scores = [_best_correlation(seen, self._subject) for seen in appearances]
        else:
            scores = [face.eye_px for face in faces]
        return sorted(range(len(faces)), key=scores.__getitem__, reverse=True)

    def _judge(self, face: Face, seen: Float32Array) -> Status:
        """Return OK if a face is the subject's and can be measured, or else the reason to pass it over."""
        status = Status(int(pose_status(to_head_columns(face.pose), self._settings)))
        if status is Status.OK and self._subject:
            needed = max(SAME_PERSON, _best_correlation(seen, self._strangers))
            return Status.OK if _best_correlation(seen, self._subject) >= needed else Status.OTHER_PERSON
        if self._chosen_point and not self._subject and not face.covers(*self._chosen_point):
            return Status.OTHER_PERSON
        return status


class FaceSelector:
    """Finds the face that a user named as `left`, `right` or the nth from the left, once enough faces are in view."""

    def __init__(self, landmarker: FaceLandmarker, settings: Settings, face: str) -> None:
        self.status = Status.NO_FACE  # of the frames until then
        self._landmarker = landmarker
        self._min_eye_px = settings.min_eye_px
        self._next_search_s = 0.0
        if face in ("left", "right"):
            self._index = 0 if face == "left" else -1
            self._faces_needed = 2
        else:
            self._index = int(face) - 1
            self._faces_needed = int(face)

    def pick(self, chunk: Chunk) -> tuple[int, tuple[float, float] | None]:
        """Return the index of the frame in which the face was picked, and a point on that face.

        If the chunk never shows enough faces, return its length and None.
        """
        while True:
            index = int(np.searchsorted(chunk.times_s, self._next_search_s))
            if index >= len(chunk.ids):
                return len(chunk.ids), None
            self._next_search_s = chunk.times_s[index] + PICK_EVERY_S
            frame = chunk.part(slice(index, index + 1)).upright()[0]
            faces = [face for scale in self._landmarker.search(frame) for face in scale]
            large_faces = [face for face in faces if face.eye_px >= self._min_eye_px]
            if len(large_faces) >= self._faces_needed:
                centres = sorted(face.points.mean(0).round(1).tolist() for face in large_faces)
                x, y = centres[self._index]
                return index, (x, y)
            if large_faces:
                self.status = Status.OTHER_PERSON
            elif faces:
                self.status = Status.TOO_SMALL
            else:
                self.status = Status.NO_FACE
