"""Small pictures of the face at an event's key frames."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.events import Event
from fleeting.analysis.pipeline import Update
from fleeting.camera.chunk import to_8_bit
from fleeting.camera.files.duplicates import FilteredChunk

SIZE = 120, 150  # width and height
ACROSS, ABOVE = 2.4, 1.05  # eye distances: the width, and from the top to the eyes
RING_FRAMES = 1024
SLOT = (180, 144)
Kept = dict[int, bytes]  # JPEG, by frame


def key_frames(event: Event) -> tuple[int, int, int]:
    return event.onset_frame, event.apex_frame, event.offset_frame


def box(shape: tuple[int, ...], head: NDArray[Any]) -> tuple[slice, slice]:
    """It is moved, or else cut, to lie within the picture."""
    x, y, eye_px = map(float, head[:3])
    width = round(ACROSS * eye_px)
    height = round(ACROSS * eye_px * SIZE[1] / SIZE[0])
    left = max(0, min(round(x - width / 2), shape[1] - width))
    top = max(0, min(round(y - ABOVE * eye_px), shape[0] - height))
    return slice(top, top + height), slice(left, left + width)


def crop(picture: NDArray[Any], head: NDArray[Any]) -> NDArray[Any]:
    return cv2.resize(picture[box(picture.shape, head)], SIZE, interpolation=cv2.INTER_AREA)


def jpeg(still: NDArray[Any]) -> bytes:
    return cv2.imencode(".jpg", still, (cv2.IMWRITE_JPEG_QUALITY, 80))[1].tobytes()


class ThumbnailCollector:
    """Keeps the last seconds of the face as they go by. Seeking each event in a video can outlast its analysis."""

    def __init__(self) -> None:
        self.kept: Kept = {}
        self._ring = np.full((RING_FRAMES, *SLOT), 0, np.uint8)
        self._slots, self._frames = np.full((RING_FRAMES, 3), -1), 0  # the frame, height and width of each
        self._head: NDArray[Any] | None = None

    def see(self, filtered: FilteredChunk | None, update: Update) -> None:
        for rows in update.rows:
            self._head = rows["head"][-1].copy() if not np.isnan(rows["head"][-1, 0]) else self._head
        if filtered and self._head is not None and filtered.chunk.pixels.size:
            self._keep(filtered, self._head)
        self._frames += len(filtered.held) if filtered else 0
        for frame in (frame for event in update.final for frame in key_frames(event)):
            held, height, width = self._slots[frame % RING_FRAMES]
            if held == frame:
                self.kept[frame] = jpeg(cv2.resize(self._ring[frame % RING_FRAMES, :height, :width], SIZE))

    def _keep(self, filtered: FilteredChunk, head: NDArray[Any]) -> None:
        """Every nth pixel: to resize each frame would add a tenth to the analysis."""
        pixels = filtered.chunk.upright()
        depth = filtered.chunk.bit_depth
        faces = pixels[:, *box(pixels.shape[1:], head)]
        step = max(-(-side // most) for side, most in zip(faces.shape[1:], SLOT, strict=True))
        faces = faces[:, ::step, ::step]
        origins = np.cumsum(~filtered.held) - 1
        faces = faces if depth == 8 else to_8_bit(faces, depth)
        frames = self._frames + np.flatnonzero(origins >= 0)
        (height, width) = faces.shape[1:]
        self._ring[frames % RING_FRAMES, :height, :width] = (
            faces[origins[origins >= 0]] if filtered.held.any() else faces
        )
        self._slots[frames % RING_FRAMES] = [(frame, height, width) for frame in frames]
