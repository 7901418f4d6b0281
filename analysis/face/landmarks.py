"""Finds faces with BlazeFace and places 468 landmarks with Face Mesh, both run by OpenCV."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.face.geometry import Face
from fleeting.arrays import Float64Array

DETECTOR_PX = 128
MESH_PX = 192
SMALLEST_TILE_PX = 420  # the detector sees faces down to about a fifth of a tile
MIN_DETECTION = -0.4  # logits
MIN_PRESENCE = 1.0
MAX_CANDIDATES = 6  # from one tile


def _anchors() -> Float64Array:
    layers = [np.repeat((np.indices((n, n))[::-1].reshape(2, -1).T + 0.5) / n, k, axis=0) for n, k in ((16, 2), (8, 6))]
    return np.asarray(np.vstack(layers) * DETECTOR_PX)


def warp_crop(frame: NDArray[Any], to_frame: Float64Array, size: tuple[int, int]) -> NDArray[np.float32]:
    """Resample `frame` into a (width, height) picture. `to_frame` is the 2x3 map from that picture to the frame."""
    corners = np.array([[0, 0, 1], [size[0], 0, 1], [0, size[1], 1], [*size, 1]]) @ to_frame.T
    limit = np.array(frame.shape[::-1])
    low = np.clip(corners.min(0).astype(int) - 2, 0, limit - 2)
    high = np.clip(corners.max(0).astype(int) + 3, low + 2, limit)
    box = frame[low[1] : high[1], low[0] : high[0]]
    shrink = max(1, min(round(float(np.linalg.norm(to_frame[:, 0]))), *box.shape))
    if shrink > 1:
        box = box[: box.shape[0] // shrink * shrink, : box.shape[1] // shrink * shrink]
        box = cv2.resize(box, (box.shape[1] // shrink, box.shape[0] // shrink), interpolation=cv2.INTER_AREA)
    to_box = np.column_stack([to_frame[:, :2], to_frame[:, 2] - low - (shrink - 1) / 2]) / shrink
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(
        cv2.warpAffine(box.astype(np.float32), to_box, size, None, flags, cv2.BORDER_REPLICATE), np.float32
    )


class FaceLandmarker:
    """Not safe to call from two threads at once."""

    def __init__(self, detector: bytes, mesh: bytes) -> None:
        self._detector, self._mesh = (cv2.dnn.readNetFromTFLite(np.frombuffer(m, np.uint8)) for m in (detector, mesh))
        self._anchors = _anchors()

    def search(self, frame: NDArray[Any]) -> Iterator[list[Face]]:
        """The faces in the whole frame, then those in ever smaller tiles. No face comes twice."""
        seen: list[Float64Array] = []

        def is_new(centre: Float64Array, size: float) -> bool:
            return all(np.linalg.norm(centre - other) >= size / 2 for other in seen)

        side = float(max(frame.shape))
        while True:
            faces = []
            for corner in product(*(_tile_starts(length, side) for length in frame.shape[::-1])):
                for centre, size, eyes in self._detect(frame, np.array(corner), side):
                    points = self._landmarks(frame, centre, size, eyes) if is_new(centre, size) else None
                    for _ in range(2):  # the mesh is at its best on a crop made from its own answer
                        points = None if points is None else self.refine(frame, points)
                    if points is not None and is_new(points[:, :2].mean(0), float(np.ptp(points[:, 1]))):
                        seen.append(points[:, :2].mean(0))
                        faces.append(Face.from_landmarks(points))
            yield faces
            if side <= SMALLEST_TILE_PX:
                return
            side = max(side / 2, SMALLEST_TILE_PX * 0.9)

    def refine(self, frame: NDArray[Any], guess: Float64Array) -> Float64Array | None:
        """The (468, 3) landmarks of the face at `guess`, or None if there is none."""
        low = guess[:, :2].min(0)
        high = guess[:, :2].max(0)
        return self._landmarks(frame, (low + high) / 2, float((high - low).max()), guess[263, :2] - guess[33, :2])

    def _detect(
        self, frame: NDArray[Any], corner: Float64Array, side: float
    ) -> Iterator[tuple[Float64Array, float, Float64Array]]:
        scale = side / DETECTOR_PX
        picture = warp_crop(frame, np.column_stack([scale * np.eye(2), corner]), (DETECTOR_PX, DETECTOR_PX))
        boxes, logits = _run(self._detector, 2 * _exposed(picture) - 1)
        boxes = boxes.reshape(-1, 16)
        logits = logits.copy()
        centres = boxes[:, :2] + self._anchors
        for _ in range(MAX_CANDIDATES):
            best = logits.argmax()
            size = float(boxes[best, 2:4].max())
            if logits[best] < MIN_DETECTION or size < 1:
                return
            logits[np.linalg.norm(centres - centres[best], axis=1) < size / 2] = -np.inf
            yield corner + scale * centres[best], scale * size, boxes[best, 6:8] - boxes[best, 4:6]

    def _landmarks(
        self, frame: NDArray[Any], centre: Float64Array, size: float, eyes: Float64Array
    ) -> Float64Array | None:
        scale = 1.5 * size / MESH_PX
        roll = np.arctan2(eyes[1], eyes[0])
        turn = scale * np.array([[np.cos(roll), -np.sin(roll)], [np.sin(roll), np.cos(roll)]])
        corner = centre - turn @ np.full(2, (MESH_PX - 1) / 2)
        points, presence = _run(
            self._mesh, _exposed(warp_crop(frame, np.column_stack([turn, corner]), (MESH_PX, MESH_PX)))
        )
        if presence[0] < MIN_PRESENCE:
            return None
        points = points.reshape(-1, 3)
        return np.column_stack([(points[:, :2] - 0.5) @ turn.T + corner, scale * points[:, 2]])


def _tile_starts(length: int, side: float) -> list[float]:
    """Tiles overlap by a third or more; one that is longer than the frame is centred on it."""
    if length <= side:
        return [(length - side) / 2]
    return list(np.linspace(0, length - side, 1 + int(np.ceil((length - side) / (side * 2 / 3)))))


def _exposed(picture: NDArray[np.float32]) -> NDArray[np.float32]:
    """Scaled to 0..1 by its own highlights, so that dim and 10-bit video look alike."""
    return np.asarray(
        np.minimum(picture * (0.95 / max(float(np.sort(picture[::4, ::4], None)[-16]), 1)), 1), np.float32
    )


def _run(net: cv2.dnn.Net, picture: NDArray[Any]) -> list[Float64Array]:
    """The net's two outputs, flat, the longer first."""
    net.setInput(np.repeat(picture[None, None], 3, axis=1))
    outputs = net.forward(net.getUnconnectedOutLayersNames())
    return sorted((np.asarray(output, float).ravel() for output in outputs), key=len, reverse=True)
