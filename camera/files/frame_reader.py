"""Any frame of a stored input by its number, exactly."""

from collections import OrderedDict
from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.camera.chunk import SourceError, to_8_bit
from fleeting.camera.files.inputs import is_stack, open_stack
from fleeting.camera.files.recording import Recording, is_recording
from fleeting.camera.files.stack import StackSource

CACHE_BYTES = 150_000_000  # of frames last decoded, which serve steps back and loops
READ_ON = 12  # frames that are decoded sooner than a seek is made
ANY_FPS = 100  # lets a file that states no rate open
Pictures = Generator[tuple[int, NDArray[Any] | None], None, None]


class FrameReader:
    """`video_s` is each frame's timestamp in a video file. Not safe to call from two threads at once."""

    def __init__(
        self, path: Path, video_s: NDArray[np.float64], rotate: int = 0, kept_bytes: int = CACHE_BYTES
    ) -> None:
        self._path = path
        self._video_s = video_s
        self._rotate = rotate
        self._kept_bytes = kept_bytes
        self._stack: StackSource | None = None
        self._recording = Recording(path, None, rotate).__enter__() if is_recording(path) else None
        self._in_order = bool(self._recording) or bool((np.diff(video_s) > 0).all())
        self._kept: OrderedDict[int, NDArray[np.uint8] | None] = OrderedDict()
        self._pictures: Pictures | None = None
        self._next = 0
        self._read_on = READ_ON

    def picture(self, frame: int) -> NDArray[np.uint8]:
        """Upright, grey and of 8 bits."""
        if self._stack or is_stack(self._path):
            self._stack = stack = self._stack or open_stack(self._path, ANY_FPS, self._rotate)
            pixels = stack.picture(frame)
            self._kept = OrderedDict({frame: None if pixels is None else to_8_bit(pixels, stack.bit_depth)})
        elif frame not in self._kept:
            self._read(frame)
        if (picture := self._kept.get(frame)) is None:
            raise SourceError(f"Frame {frame} is not in {self._path}. Its video file is gone, damaged or another one.")
        return picture

    def close(self) -> None:
        if self._pictures:
            self._pictures.close()
        if self._stack:
            self._stack.__exit__()
        self._pictures = self._stack = None

    def _read(self, frame: int) -> None:
        if self._pictures is None or frame < self._next or (self._in_order and frame > self._next + self._read_on):
            self.close()
            self._pictures = self._from_recording(frame) if self._recording else self._from_video(frame)
        for number, picture in self._pictures:
            self._kept[number] = picture
            self._next = number + 1
            self._kept.move_to_end(number)
            while picture is not None and len(self._kept) > max(2, self._kept_bytes // picture.nbytes):
                self._kept.popitem(last=False)
            if number >= frame:
                return
        self.close()

    def _from_recording(self, start: int) -> Pictures:
        assert self._recording
        for number, pixels in self._recording.pictures(start):
            upright = None if pixels is None else self._recording.chunk(number, pixels[None]).upright()[0]
            yield number, None if upright is None else to_8_bit(upright, self._recording.setup.bit_depth)

    def _from_video(self, start: int) -> Pictures:
        from fleeting.camera.files.video import VideoFile

        with VideoFile(self._path, ANY_FPS, self._rotate) as video:
            self._in_order &= video.stamps_every_frame
            seeking = self._in_order and start > 0
            number = -1
            for time_s, pixels, depth in video.pictures(self._video_s[start] if seeking else None):
                # FFmpeg makes up the stamps of an AVI's last frames, and others after a seek.
                at = int(np.searchsorted(self._video_s, time_s)) if seeking else 0
                known = seeking and time_s in self._video_s[at : at + 1]
                if seeking and not known and number < 0:
                    continue
                number = at if known else number + 1
                self._read_on = max(self._read_on, start - number)  # as far as a seek has to decode anyway
                yield number, to_8_bit(pixels, depth)
