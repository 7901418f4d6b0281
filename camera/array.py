"""Frames that are already in memory."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fleeting.camera.chunk import MAX_STORED_FPS, ROTATIONS, Chunk, Losses, SourceError, check_rate, frames_per_chunk

VIEW_FRAMES = 2048  # a chunk that is only a view costs no memory, and the pipeline overlaps its work within one


class ArraySource:
    """(T, H, W) grey or (T, H, W, 3) RGB frames, of uint8 or uint16."""

    name = "array"
    fps_from = "given"

    def __init__(self, frames: NDArray[Any], fps: float | None, rotate: int = 0) -> None:
        if fps is None:
            raise SourceError("An array has no frame rate of its own: pass fps.")
        if frames.ndim < 3 or frames.shape[3:] not in ((), (3,)) or frames.dtype not in (np.uint8, np.uint16):
            wanted = "uint8 or uint16 of shape (T, H, W) or (T, H, W, 3)"
            raise SourceError(f"Frames must be {wanted}, not {frames.dtype} of shape {frames.shape}.")
        if len(frames) < 2:
            raise SourceError("The array holds fewer than two frames.")
        self.fps = check_rate(self.name, fps, MAX_STORED_FPS)
        self.frames_expected: int | None = len(frames)
        self.losses, self.about = Losses(), dict[str, Any]()
        self._orientation = ROTATIONS[rotate]
        self._frames, self._size = frames, frames_per_chunk(self.name, frames[0])
        if frames.ndim == 3 and frames.flags.c_contiguous and not rotate:
            self._size = VIEW_FRAMES

    def picture(self, frame: int) -> NDArray[np.uint8]:
        """Upright, grey and of 8 bits."""
        pixels = self._frames[frame]
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.ndim == 3 else pixels
        pixels = pixels >> max(0, int(self._frames[0].max()).bit_length() - 8)
        return np.asarray(self._orientation.upright(np.minimum(pixels, 255)[None])[0], np.uint8)

    def columns(self) -> dict[str, NDArray[Any]]:
        return {}

    def chunks(self, from_s: float = 0.0) -> Iterator[Chunk]:
        for start in range(0, len(self._frames), self._size):
            pixels = self._frames[start : start + self._size]
            if pixels.ndim == 4:
                pixels = np.array([cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in pixels])
            ids = np.arange(start, start + len(pixels), dtype=np.int64)
            yield Chunk(pixels, ids / self.fps, ids, np.zeros(len(ids), bool), 8 * pixels.itemsize, self._orientation)
