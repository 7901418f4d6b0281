"""Random access to the frames of a stored input, by the numbers that its analysis gave them."""

from collections import OrderedDict
from collections.abc import Generator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fleeting.camera.chunk import SourceError, to_8_bit
from fleeting.camera.files.inputs import is_stack, open_stack
from fleeting.camera.files.recording import Recording, is_recording
from fleeting.camera.files.stack import StackSource

CACHE_BYTES = 150_000_000  # of the frames last decoded, which serve steps backwards and loops
SEEK_COST_FRAMES = 12  # decoding this many frames is quicker than a seek
PLACEHOLDER_FPS = 100  # lets a file that states no frame rate be opened

# Each frame's number and image. The image is None where its pixels are gone.
NumberedFrames = Generator[tuple[int, NDArray[np.uint8] | None], None, None]


class FrameReader:
    """Reads any frame of a video, an image stack or a recording. It is not thread-safe.

    For a video file, `video_s` holds each frame's timestamp, by which a seek finds the exact frame. `rotate` is in
    clockwise degrees. `cache_bytes` limits the cache.
    """

    def __init__(
        self, path: Path, video_s: NDArray[np.float64], rotate: int = 0, cache_bytes: int = CACHE_BYTES
    ) -> None:
        self._path = path
        self._video_s = video_s
        self._rotate = rotate
        self._stack: StackSource | None = None
        self._recording = Recording(path, None, rotate).__enter__() if is_recording(path) else None
        self._can_seek = self._recording is not None or bool((np.diff(video_s) > 0).all())
        self._cache: OrderedDict[int, NDArray[np.uint8] | None] = OrderedDict()
        self._cache_bytes = cache_bytes
        self._decoder: NumberedFrames | None = None
        self._next_frame = 0  # that the decoder will give
        self._seek_cost_frames = SEEK_COST_FRAMES

    def read_frame(self, frame: int) -> NDArray[np.uint8]:
        """Return a frame as an upright, grey, 8-bit image of shape (height, width)."""
        if self._stack is not None or is_stack(self._path):
            image = self._read_from_stack(frame)
        else:
            if frame not in self._cache:
                self._decode_up_to(frame)
            image = self._cache.get(frame)
        if image is None:
            raise SourceError(f"Frame {frame} is not in {self._path}. Its video file is gone, damaged or another one.")
        return image

    def close(self) -> None:
        """Close any open file. Reading another frame opens it again."""
        if self._decoder is not None:
            self._decoder.close()
        if self._stack is not None:
            self._stack.close()
        self._decoder = None
        self._stack = None

    def _read_from_stack(self, frame: int) -> NDArray[np.uint8] | None:
        if self._stack is None:
            self._stack = open_stack(self._path, PLACEHOLDER_FPS, self._rotate)
        pixels = self._stack.read_frame(frame)
        return None if pixels is None else to_8_bit(pixels, self._stack.bit_depth)

    def _decode_up_to(self, frame: int) -> None:
        """Decode frames into the cache as far as `frame`, seeking first if it lies behind or far ahead."""
        is_far_ahead = self._can_seek and frame > self._next_frame + self._seek_cost_frames
        if self._decoder is None or frame < self._next_frame or is_far_ahead:
            self.close()
            if self._recording is not None:
                self._decoder = _decode_recording(self._recording, frame)
            else:
                self._decoder = self._decode_video(frame)
        for number, image in self._decoder:
            self._next_frame = number + 1
            self._add_to_cache(number, image)
            if number >= frame:
                return
        self.close()

    def _add_to_cache(self, number: int, image: NDArray[np.uint8] | None) -> None:
        self._cache[number] = image
        self._cache.move_to_end(number)
        if image is not None:
            capacity = max(2, self._cache_bytes // image.nbytes)
            while len(self._cache) > capacity:
                self._cache.popitem(last=False)

    def _decode_video(self, start: int) -> NumberedFrames:
        """Yield frames from a key frame at or before `start`, or from the beginning if seeking is not safe."""
        from fleeting.camera.files.video import VideoFile  # imported late, since it loads PyAV

        with VideoFile(self._path, PLACEHOLDER_FPS, self._rotate) as video:
            if not video.has_timestamp_per_frame:
                self._can_seek = False
            seeking = self._can_seek and start > 0
            number = -1
            for time_s, pixels, bit_depth in video.read_frames(self._video_s[start] if seeking else None):
                # FFmpeg makes up the timestamps of an AVI's last frames, and makes up different ones after a seek.
                # So a frame with an unknown timestamp is numbered by counting on from the last known one.
                known_number = self._find_frame(time_s) if seeking else None
                if known_number is not None:
                    number = known_number
                elif seeking and number < 0:
                    continue
                else:
                    number += 1
                # A seek has to decode this many frames anyway.
                self._seek_cost_frames = max(self._seek_cost_frames, start - number)
                yield number, to_8_bit(pixels, bit_depth)

    def _find_frame(self, time_s: float) -> int | None:
        """Return the number of the frame that has exactly this timestamp, or None."""
        index = int(np.searchsorted(self._video_s, time_s))
        if index < len(self._video_s) and self._video_s[index] == time_s:
            return index
        return None


def _decode_recording(recording: Recording, start: int) -> NumberedFrames:
    for number, pixels in recording.read_frames(start):
        if pixels is None:
            yield number, None
        else:
            upright = recording.make_chunk(number, pixels[None]).upright()[0]
            yield number, to_8_bit(upright, recording.settings.bit_depth)
