"""Face detection with BlazeFace, and 468 landmarks from Face Mesh. OpenCV runs both networks."""

import threading
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.face.geometry import Face
from fleeting.arrays import Float64Array

# The sides of the square images that the two networks take.
DETECTOR_PX = 128
MESH_PX = 192

MIN_TILE_PX = 420  # a tile this small is not split again; the detector sees faces down to about a fifth of a tile
MIN_DETECTION_LOGIT = -0.4
MIN_PRESENCE_LOGIT = 1.0
MAX_DETECTIONS_PER_TILE = 6
MESH_CROP_SCALE = 1.5  # the side of the mesh's crop, over the size of the face
REFINEMENTS = 2  # the mesh is most accurate on a crop that is made from its own landmarks

_ANCHOR_GRIDS = ((16, 2), (8, 6))  # BlazeFace's two grids: cells along a side, and anchors per cell
_RIGHT_EYE_OUTER = 33
_LEFT_EYE_OUTER = 263


class _FaceBox(NamedTuple):
    """The rough position of a face, in the frame's pixels."""

    centre: Float64Array  # (x, y)
    size: float
    eye_line: Float64Array  # the vector from the right eye to the left


class FaceLandmarker:
    """Finds faces in a greyscale frame, and places their landmarks.

    It is built from the two TFLite models. `refine` may be called from several threads, but `search` from only one.
    """

    def __init__(self, detector: bytes, mesh: bytes) -> None:
        self._detector = cv2.dnn.readNetFromTFLite(np.frombuffer(detector, np.uint8))
        self._mesh = cv2.dnn.readNetFromTFLite(np.frombuffer(mesh, np.uint8))
        self._anchors = _anchor_centres()
        self._mesh_lock = threading.Lock()

    def search(self, frame: NDArray[Any]) -> Iterator[list[Face]]:
        """Yield the faces that are found in the whole frame, then those found in ever smaller tiles of it.

        Each tile size gives one list, which may be empty. No face comes twice.
        """
        known_centres: list[Float64Array] = []
        tile_px = float(max(frame.shape))
        while True:
            yield self._search_tiles(frame, tile_px, known_centres)
            if tile_px <= MIN_TILE_PX:
                return
            tile_px = max(tile_px / 2, MIN_TILE_PX * 0.9)

    def refine(self, frame: NDArray[Any], guess: Float64Array) -> Float64Array | None:
        """Return the (468, 3) landmarks of the face that is near the landmarks `guess`, or None if there is none."""
        low = guess[:, :2].min(0)
        high = guess[:, :2].max(0)
        eye_line = guess[_LEFT_EYE_OUTER, :2] - guess[_RIGHT_EYE_OUTER, :2]
        return self._run_mesh(frame, _FaceBox((low + high) / 2, float((high - low).max()), eye_line))

    def _search_tiles(self, frame: NDArray[Any], tile_px: float, known_centres: list[Float64Array]) -> list[Face]:
        """Return the new faces in tiles of one size, and add their centres to `known_centres`."""
        height, width = frame.shape
        faces = []
        for corner in product(_tile_starts(width, tile_px), _tile_starts(height, tile_px)):
            for box in self._detect(frame, np.array(corner), tile_px):
                if not _is_new(box.centre, box.size, known_centres):
                    continue
                points = self._place_landmarks(frame, box)
                if points is None:
                    continue
                centre = points[:, :2].mean(0)
                face_height = float(np.ptp(points[:, 1]))
                if _is_new(centre, face_height, known_centres):
                    known_centres.append(centre)
                    faces.append(Face.from_landmarks(points))
        return faces

    def _detect(self, frame: NDArray[Any], corner: Float64Array, tile_px: float) -> Iterator[_FaceBox]:
        """Yield the detections in the square tile whose top left is `corner`, the most confident first."""
        scale = tile_px / DETECTOR_PX
        tile = warp_crop(frame, np.column_stack([scale * np.eye(2), corner]), (DETECTOR_PX, DETECTOR_PX))
        boxes, logits = _run_network(self._detector, 2 * _normalize_exposure(tile) - 1)
        # A row holds the centre's offset from its anchor, the width and height, and six key points, the eyes first.
        boxes = boxes.reshape(-1, 16)
        logits = logits.copy()
        centres = boxes[:, :2] + self._anchors
        for _ in range(MAX_DETECTIONS_PER_TILE):
            best = logits.argmax()
            size = float(boxes[best, 2:4].max())
            if logits[best] < MIN_DETECTION_LOGIT or size < 1:
                return
            same_face = np.linalg.norm(centres - centres[best], axis=1) < size / 2
            logits[same_face] = -np.inf  # non-maximum suppression
            eye_line = boxes[best, 6:8] - boxes[best, 4:6]
            yield _FaceBox(corner + scale * centres[best], scale * size, eye_line)

    def _place_landmarks(self, frame: NDArray[Any], box: _FaceBox) -> Float64Array | None:
        """Return the refined landmarks of a detection, or None if the mesh finds no face there."""
        points = self._run_mesh(frame, box)
        for _ in range(REFINEMENTS):
            if points is None:
                break
            points = self.refine(frame, points)
        return points

    def _run_mesh(self, frame: NDArray[Any], box: _FaceBox) -> Float64Array | None:
        """Run Face Mesh on an upright crop. Return (468, 3) landmarks in the frame's pixels, or None for no face."""
        scale = MESH_CROP_SCALE * box.size / MESH_PX
        roll = np.arctan2(box.eye_line[1], box.eye_line[0])
        rotation = scale * np.array([[np.cos(roll), -np.sin(roll)], [np.sin(roll), np.cos(roll)]])
        corner = box.centre - rotation @ np.full(2, (MESH_PX - 1) / 2)
        crop = warp_crop(frame, np.column_stack([rotation, corner]), (MESH_PX, MESH_PX))
        with self._mesh_lock:
            points, presence = _run_network(self._mesh, _normalize_exposure(crop))
        if presence[0] < MIN_PRESENCE_LOGIT:
            return None
        points = points.reshape(-1, 3)
        positions = (points[:, :2] - 0.5) @ rotation.T + corner
        return np.column_stack([positions, scale * points[:, 2]])


def warp_crop(frame: NDArray[Any], to_frame: Float64Array, size: tuple[int, int]) -> NDArray[np.float32]:
    """Resample part of `frame` into an image of this (width, height).

    `to_frame` is the 2x3 affine map from that image to the frame. Where it shrinks the frame, blocks of pixels are
    averaged first, which prevents aliasing. The frame's edge is repeated beyond its borders.
    """
    width, height = size
    corners = np.array([[0, 0, 1], [width, 0, 1], [0, height, 1], [width, height, 1]]) @ to_frame.T
    frame_size = np.array(frame.shape[::-1])
    low = np.clip(corners.min(0).astype(int) - 2, 0, frame_size - 2)
    high = np.clip(corners.max(0).astype(int) + 3, low + 2, frame_size)
    box = frame[low[1] : high[1], low[0] : high[0]]

    frame_px_per_pixel = float(np.linalg.norm(to_frame[:, 0]))
    shrink = max(1, min(round(frame_px_per_pixel), *box.shape))
    if shrink > 1:
        rows = box.shape[0] // shrink
        columns = box.shape[1] // shrink
        box = cv2.resize(box[: rows * shrink, : columns * shrink], (columns, rows), interpolation=cv2.INTER_AREA)

    to_box = np.column_stack([to_frame[:, :2], to_frame[:, 2] - low - (shrink - 1) / 2]) / shrink
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    crop = cv2.warpAffine(box.astype(np.float32), to_box, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(crop, np.float32)


def _anchor_centres() -> Float64Array:
    """Return the (anchors, 2) positions that the detector's boxes are relative to, in its own pixels."""
    grids = []
    for cells, anchors_per_cell in _ANCHOR_GRIDS:
        cell_xy = np.indices((cells, cells))[::-1].reshape(2, -1).T
        grids.append(np.repeat((cell_xy + 0.5) / cells, anchors_per_cell, axis=0))
    return np.asarray(np.vstack(grids) * DETECTOR_PX)


def _is_new(centre: Float64Array, size: float, known_centres: list[Float64Array]) -> bool:
    """Return whether a face is at least half its size away from every known one."""
    return all(np.linalg.norm(centre - known) >= size / 2 for known in known_centres)


def _tile_starts(length: int, tile_px: float) -> list[float]:
    """Return where tiles start along one side of the frame.

    Tiles overlap by a third or more. A tile that is longer than the frame is centred on it.
    """
    if length <= tile_px:
        return [(length - tile_px) / 2]
    max_stride = tile_px * 2 / 3
    count = 1 + int(np.ceil((length - tile_px) / max_stride))
    return list(np.linspace(0, length - tile_px, count))


def _normalize_exposure(image: NDArray[np.float32]) -> NDArray[np.float32]:
    """Scale an image to the range 0 to 1 by its own highlights, so that dim and 10-bit video look alike."""
    highlight = float(np.sort(image[::4, ::4], None)[-16])
    gain = 0.95 / max(highlight, 1)
    return np.asarray(np.minimum(image * gain, 1), np.float32)


def _run_network(network: cv2.dnn.Net, image: NDArray[Any]) -> list[Float64Array]:
    """Run a network on a greyscale image. Return its two outputs, flattened, the longer first."""
    network.setInput(np.repeat(image[None, None], 3, axis=1))
    outputs = network.forward(network.getUnconnectedOutLayersNames())
    flat_outputs = [np.asarray(output, float).ravel() for output in outputs]
    return sorted(flat_outputs, key=len, reverse=True)
