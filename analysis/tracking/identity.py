"""Chooses one person, and knows them again after they were lost."""

from collections import deque
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.face.geometry import Face, head_pose
from fleeting.analysis.face.landmarks import FaceLandmarker, warp_crop
from fleeting.analysis.settings import Settings, Status, pose_status
from fleeting.arrays import Float32Array
from fleeting.camera.chunk import Chunk

# On the 72 people of the Face Research Lab London Set, a smiling face's look correlated with its own neutral one at a
# median of 0.86, and two people's at 0.51; 5% of strangers reached 0.74.
SAME_PERSON = 0.72
NEW_LOOK = 0.9
LOOKS_KEPT = 24
PICK_EVERY_S = 0.25


def appearance(frame: NDArray[Any], face: Face) -> Float32Array:
    """A small band-passed picture of the face, of unit length."""
    to_frame = np.column_stack([face.pose[:, :2] / 24, face.pose @ (-0.9, -0.6, 0, 1)])
    picture = warp_crop(frame, to_frame, (44, 52))
    picture = np.log(picture + 0.04 * picture.mean() + 1e-3)
    detail = (cv2.GaussianBlur(picture, (0, 0), 0.8) - cv2.GaussianBlur(picture, (0, 0), 4)).ravel()
    detail -= detail.mean()
    return np.asarray(detail / (np.linalg.norm(detail) + 1e-9), np.float32)


def _likeness(seen: Float32Array, gallery: deque[Float32Array]) -> float:
    return max((float((seen * other).sum()) for other in gallery), default=-1.0)


class IdentityMatcher:
    """The first choice is the largest face that can be measured. After that, only someone who looks like them."""

    def __init__(self, landmarker: FaceLandmarker, settings: Settings) -> None:
        self._landmarker = landmarker
        self._settings = settings
        self._ours: deque[Float32Array] = deque(maxlen=LOOKS_KEPT)
        self._others: deque[Float32Array] = deque(maxlen=LOOKS_KEPT)
        self._chosen: tuple[float, float] | None = None

    def choose(self, x: float, y: float) -> None:
        """Start afresh, with the next face that is seen at this point."""
        self._ours.clear()
        self._others.clear()
        self._chosen = x, y

    def remember(self, seen: Float32Array) -> None:
        if _likeness(seen, self._ours) < NEW_LOOK:
            self._ours.append(seen)

    def search(self, frame: NDArray[Any]) -> Face | Status:
        status = Status.NO_FACE
        strangers = []
        scales = self._landmarker.search(frame)
        for faces in scales:
            looks = [appearance(frame, face) for face in faces]
            ranks = [_likeness(s, self._ours) if self._ours else f.eye_px for f, s in zip(faces, looks, strict=True)]
            for index in sorted(range(len(faces)), key=ranks.__getitem__, reverse=True):
                verdict = self._judge(faces[index], looks[index])
                if verdict is Status.OK:
                    strangers += looks[:index] + looks[index + 1 :]
                    if not self._ours:  # meet everyone who is there at the start
                        strangers += [appearance(frame, face) for smaller in scales for face in smaller]
                    self._others.extend(strangers)
                    self.remember(looks[index])
                    return faces[index]
                status = verdict if status in (Status.NO_FACE, Status.OTHER_PERSON) else status
            strangers += looks
        return status

    def _judge(self, face: Face, seen: Float32Array) -> Status:
        status = Status(int(pose_status(head_pose(face.pose), self._settings)))
        if status is Status.OK and self._ours:
            ours = _likeness(seen, self._ours) >= max(SAME_PERSON, _likeness(seen, self._others))
            return Status.OK if ours else Status.OTHER_PERSON
        if self._chosen and not self._ours and not face.covers(*self._chosen):
            return Status.OTHER_PERSON
        return status


class FaceSelector:
    """Waits until enough faces are in view to tell which is the `left`, the `right`, or the nth from the left."""

    def __init__(self, landmarker: FaceLandmarker, settings: Settings, face: str) -> None:
        self._landmarker = landmarker
        self._least_eye_px = settings.min_eye_px
        self._next_s = 0.0
        self._index, self._needed = {"left": (0, 2), "right": (-1, 2)}.get(face) or (int(face) - 1, int(face))
        self.status = Status.NO_FACE  # of the frames until then

    def pick(self, chunk: Chunk) -> tuple[int, tuple[float, float] | None]:
        """How many of these frames pass first, and a point on that face in the next."""
        while (at := int(np.searchsorted(chunk.times_s, self._next_s))) < len(chunk.ids):
            self._next_s = chunk.times_s[at] + PICK_EVERY_S
            seen = [
                face for faces in self._landmarker.search(chunk.part(slice(at, at + 1)).upright()[0]) for face in faces
            ]
            middles = sorted(f.points.mean(0).round(1).tolist() for f in seen if f.eye_px >= self._least_eye_px)
            if len(middles) >= self._needed:
                return at, (middles[self._index][0], middles[self._index][1])
            self.status = Status.OTHER_PERSON if middles else Status.TOO_SMALL if seen else Status.NO_FACE
        return len(chunk.ids), None
