"""Thumbnails of the face at each event's onset, apex and offset."""

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.events import Event
from fleeting.analysis.pipeline import Update
from fleeting.camera.chunk import to_8_bit
from fleeting.camera.files.duplicates import FilteredChunk

THUMBNAIL_WIDTH = 120
THUMBNAIL_HEIGHT = 150
JPEG_QUALITY = 80
CROP_WIDTH_EYES = 2.4  # in eye distances
CROP_ABOVE_EYES = 1.05  # from the top of the crop down to the eyes, in eye distances
RING_FRAMES = 1024
SLOT_SHAPE = 180, 144  # the largest height and width of a face in the ring buffer

Thumbnails = dict[int, bytes]  # JPEG files, by frame number


def thumbnail_frames(event: Event) -> tuple[int, int, int]:
    """Return the numbers of the frames that illustrate an event."""
    return event.onset_frame, event.apex_frame, event.offset_frame


def make_thumbnail(image: NDArray[Any], head: NDArray[Any]) -> bytes:
    """Return a JPEG of the face in a grey image. `head` is the face's pose, as `HEAD_COLUMNS`."""
    face = image[_locate_crop(image.shape, head)]
    return _encode_jpeg(cv2.resize(face, (THUMBNAIL_WIDTH, THUMBNAIL_HEIGHT), interpolation=cv2.INTER_AREA))


class ThumbnailCollector:
    """Makes the thumbnails during an analysis, since seeking to each event afterwards can take longer than it did.

    A ring buffer holds the face in the most recent frames. When an event becomes final, those of its frames that are
    still there are added to `thumbnails`.
    """

    def __init__(self) -> None:
        self.thumbnails: Thumbnails = {}
        self._ring = np.full((RING_FRAMES, *SLOT_SHAPE), 0, np.uint8)
        self._slots = np.full((RING_FRAMES, 3), -1)  # the frame number, height and width of the face in each slot
        self._frames_seen = 0
        self._head: NDArray[Any] | None = None  # the latest pose that is known

    def push(self, filtered: FilteredChunk | None, update: Update) -> None:
        """Take the next chunk and the pipeline's update for it. The last update comes without a chunk."""
        for rows in update.rows:
            head = rows["head"][-1]
            if not np.isnan(head[0]):
                self._head = head.copy()
        if filtered is not None:
            if self._head is not None and filtered.chunk.pixels.size:
                self._store_faces(filtered, self._head)
            self._frames_seen += len(filtered.is_duplicate)
        for event in update.final:
            for frame in thumbnail_frames(event):
                self._keep_thumbnail(frame)

    def _store_faces(self, filtered: FilteredChunk, head: NDArray[Any]) -> None:
        """Copy the face in each frame of a chunk to the ring buffer."""
        pixels = filtered.chunk.upright()
        rows, columns = _locate_crop(pixels.shape[1:], head)
        faces = pixels[:, rows, columns]
        # Take every nth pixel, since resizing each frame would add a tenth to the time of the analysis.
        stride = max(math.ceil(side / max_side) for side, max_side in zip(faces.shape[1:], SLOT_SHAPE, strict=True))
        faces = faces[:, ::stride, ::stride]
        if filtered.chunk.bit_depth != 8:
            faces = to_8_bit(faces, filtered.chunk.bit_depth)

        # A duplicate has no pixels in the chunk, and takes those of the frame that it repeats. If that frame was in an
        # earlier chunk, its index is -1 and the duplicate is not stored.
        originals = np.cumsum(~filtered.is_duplicate) - 1
        has_pixels = originals >= 0
        if filtered.is_duplicate.any():
            faces = faces[originals[has_pixels]]
        frames = self._frames_seen + np.flatnonzero(has_pixels)
        height, width = faces.shape[1:]
        self._ring[frames % RING_FRAMES, :height, :width] = faces
        self._slots[frames % RING_FRAMES] = [(frame, height, width) for frame in frames]

    def _keep_thumbnail(self, frame: int) -> None:
        slot = frame % RING_FRAMES
        stored_frame, height, width = self._slots[slot]
        if stored_frame == frame:
            face = self._ring[slot, :height, :width]
            self.thumbnails[frame] = _encode_jpeg(cv2.resize(face, (THUMBNAIL_WIDTH, THUMBNAIL_HEIGHT)))


def _locate_crop(image_shape: tuple[int, ...], head: NDArray[Any]) -> tuple[slice, slice]:
    """Return the rows and columns around a face. The crop is moved to lie in the image, and cut if it is too large."""
    x, y, eye_px = map(float, head[:3])
    width = round(CROP_WIDTH_EYES * eye_px)
    height = round(CROP_WIDTH_EYES * eye_px * THUMBNAIL_HEIGHT / THUMBNAIL_WIDTH)
    left = max(0, min(round(x - width / 2), image_shape[1] - width))
    top = max(0, min(round(y - CROP_ABOVE_EYES * eye_px), image_shape[0] - height))
    return slice(top, top + height), slice(left, left + width)


def _encode_jpeg(image: NDArray[Any]) -> bytes:
    _, encoded = cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))
    return encoded.tobytes()
