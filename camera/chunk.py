"""The `Chunk`, a run of consecutive frames, and the `Source` protocol that every input implements to deliver them.

The limits on frame rate and frame size are here too, since cameras and files share them.
"""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from fleeting.errors import FleetingError

MIN_FPS = 10
MAX_FPS = 2000  # of a camera, and of the frames that the pipeline is given
MAX_STORED_FPS = 1_000_000  # a file that is faster than MAX_FPS is thinned before it is analyzed
MIN_SIDE = 32  # pixels
MAX_SIDE = 8192

# Intervals between frames, in frame periods. One over GAP_FRAMES is a gap. Variable-rate video makes shorter pauses
# all the time, so one over UNEVEN_FRAMES is only counted as uneven.
GAP_FRAMES = 3.5
UNEVEN_FRAMES = 1.5

CHUNK_FRAMES = 64  # a chunk holds at most this many frames,
CHUNK_BYTES = 12 << 20  # and at most this many bytes
SKIPPED_CHUNK_FRAMES = 1024  # in a chunk that has no pixels

# OpenCV's conversion of a Bayer mosaic to grey, by the mosaic's first two colours.
MOSAICS = {
    "RG": cv2.COLOR_BayerRGGB2GRAY,
    "GR": cv2.COLOR_BayerGRBG2GRAY,
    "GB": cv2.COLOR_BayerGBRG2GRAY,
    "BG": cv2.COLOR_BayerBGGR2GRAY,
}

T = TypeVar("T")


class SourceError(FleetingError):
    """A video, a recording or a camera cannot give frames. The message names the cause and the cure."""


@dataclass(frozen=True)
class Orientation:
    """How to turn stored pixels upright: first swap the axes, then flip."""

    transposed: bool = False
    flip_x: bool = False
    flip_y: bool = False

    def upright(self, pixels: NDArray[Any]) -> NDArray[Any]:
        """Return frames of shape (frames, height, width) turned upright, as a contiguous array."""
        if self.transposed:
            pixels = pixels.swapaxes(1, 2)
        if self.flip_y:
            pixels = pixels[:, ::-1]
        if self.flip_x:
            pixels = pixels[:, :, ::-1]
        return np.ascontiguousarray(pixels)

    def copy_upright(self, frame: NDArray[Any], out: NDArray[Any]) -> bool:
        """Write one frame upright into `out`. Return False, and write nothing, if its shape or type does not fit.

        This uses OpenCV, which turns a frame several times faster than NumPy does.
        """
        upright_shape = frame.shape[::-1] if self.transposed else frame.shape
        if upright_shape != out.shape or frame.dtype != out.dtype:
            return False
        if self.transposed:
            frame = cv2.transpose(frame, out)
        if self.flip_x and self.flip_y:
            cv2.flip(frame, -1, out)
        elif self.flip_x:
            cv2.flip(frame, 1, out)
        elif self.flip_y:
            cv2.flip(frame, 0, out)
        elif not self.transposed:
            out[:] = frame
        return True

    def turned(self, degrees: int) -> "Orientation":
        """Return this orientation followed by a clockwise rotation of 0, 90, 180 or 270 degrees."""
        rotation = ROTATIONS[degrees]
        flip_x = self.flip_y if rotation.transposed else self.flip_x
        flip_y = self.flip_x if rotation.transposed else self.flip_y
        return Orientation(
            transposed=self.transposed != rotation.transposed,
            flip_x=flip_x != rotation.flip_x,
            flip_y=flip_y != rotation.flip_y,
        )


# By the clockwise degrees that turn the image upright.
ROTATIONS = {
    0: Orientation(),
    90: Orientation(transposed=True, flip_x=True),
    180: Orientation(flip_x=True, flip_y=True),
    270: Orientation(transposed=True, flip_y=True),
}


@dataclass(frozen=True)
class Chunk:
    """A run of consecutive frames. Each array has one entry per frame."""

    pixels: NDArray[Any]  # (frames, height, width) of uint8 or uint16, or the result of `without_pixels`
    times_s: NDArray[np.float64]  # capture time, counted from the source's first frame
    ids: NDArray[np.int64]  # the source's own frame count, which skips the frames that it lost
    gaps: NDArray[np.bool_]  # true where a frame does not follow on from the one before
    bit_depth: int
    orientation: Orientation = Orientation()
    mosaic: str = ""  # a key of MOSAICS, if the pixels are a colour sensor's raw output

    def part(self, frames: slice | NDArray[np.bool_]) -> "Chunk":
        """Return the frames that a slice or a mask selects."""
        return replace(
            self, pixels=self.pixels[frames], times_s=self.times_s[frames], ids=self.ids[frames], gaps=self.gaps[frames]
        )

    def upright(self) -> NDArray[Any]:
        """Return the pixels grey and upright, as (frames, height, width)."""
        pixels = self.pixels
        if self.mosaic:
            pixels = np.array([cv2.cvtColor(frame, MOSAICS[self.mosaic]) for frame in pixels])
        return self.orientation.upright(pixels)


class FaceSelection(NamedTuple):
    """A choice of face: from `frame` on, follow the face at this pixel of the upright image."""

    frame: int
    x: float
    y: float


@dataclass
class Losses:
    """What a source could not deliver. The counts are complete once its last chunk has been read."""

    frames_lost: int = 0
    gaps: int = 0
    uneven_intervals: int = 0  # longer than UNEVEN_FRAMES, but too short to be sure that a frame is missing
    damaged_frames: int = 0  # delivered, but patched up by the decoder
    missing_pictures: int = 0  # frames that are listed, but whose pixels are gone or cannot be read
    truncated: bool = False


class SourceInfo(Protocol):
    """What `run.json` records of a source of frames."""

    name: str
    fps: float
    fps_from: str  # where the frame rate came from, such as "timestamps", "header" or "given"
    losses: Losses
    metadata: dict[str, Any]  # further metadata, stored under these very keys


class Source(SourceInfo, Protocol):
    """Anything that delivers frames in order: a video, an image stack, an array or a recording."""

    frames_expected: int | None  # None if the source does not state its length

    def columns(self) -> dict[str, NDArray[Any]]:
        """Return extra columns for the table of frames, with a value for each frame delivered."""

    def chunks(self, from_s: float = 0.0) -> Iterator[Chunk]:
        """Yield every frame, in chunks. Frames before `from_s` may come without their pixels."""


def without_pixels(frames: int) -> NDArray[Any]:
    """Return the empty `pixels` of a chunk whose frames are to be numbered but not analyzed."""
    return np.empty((frames, 0, 0), np.uint8)


def to_8_bit(pixels: NDArray[Any], bit_depth: int) -> NDArray[np.uint8]:
    """Return a copy of the pixels as uint8, keeping the highest 8 of their `bit_depth` bits."""
    if bit_depth > 8:
        pixels = np.minimum(pixels >> (bit_depth - 8), 255)
    return np.array(pixels, np.uint8)


def is_gap(before: Any, step: Any, after: Any, period: float) -> Any:
    """Return whether the interval `step` between two frames is a gap, given the intervals before and after it.

    All are in seconds, as numbers or as arrays. A long interval beside another as long is only a lower frame rate,
    unless that rate is under `MIN_FPS`.
    """
    isolated = (step > UNEVEN_FRAMES * before) & (step > UNEVEN_FRAMES * after)
    return (step > GAP_FRAMES * period) & (isolated | (step > 1 / MIN_FPS))


def check_file(path: Path) -> None:
    """Raise `SourceError` if a file is missing or empty."""
    if not path.exists():
        raise SourceError(f"{path} does not exist. Check the path.")
    if path.stat().st_size == 0:
        raise SourceError(f"{path} is empty (0 bytes). Copy or export it again.")


def check_rate(name: str, fps: float, max_fps: int = MAX_FPS) -> float:
    """Return the frame rate as a float, or raise `SourceError` if it is out of range."""
    if not MIN_FPS <= fps <= max_fps:
        raise SourceError(
            f"{name}: {fps:g} fps is outside {MIN_FPS} to {max_fps}. Give the true capture rate as --fps."
        )
    return float(fps)


def check_size(name: str, height: int, width: int) -> None:
    """Raise `SourceError` if frames of this size are too small or too large to analyze."""
    if min(height, width) < MIN_SIDE or max(height, width) > MAX_SIDE:
        raise SourceError(f"{name}: frames are {width}x{height}; each side must be {MIN_SIDE} to {MAX_SIDE} pixels.")


def frames_per_chunk(name: str, frame: NDArray[Any]) -> int:
    """Return how many frames like this one make a chunk. Raise `SourceError` if its size cannot be analyzed."""
    check_size(name, frame.shape[0], frame.shape[1])
    return max(1, min(CHUNK_FRAMES, CHUNK_BYTES // frame.nbytes))


def prefetch(chunks: Iterator[T], depth: int = 3) -> Generator[T, None, None]:
    """Yield the same chunks, read up to `depth` ahead in another thread, so that decoding overlaps analysis.

    The reader's errors are raised here. Closing this generator stops the thread.
    """
    reader = ThreadPoolExecutor(1, "reader")
    try:
        pending = deque(reader.submit(next, chunks, None) for _ in range(depth))
        while (chunk := pending.popleft().result()) is not None:
            pending.append(reader.submit(next, chunks, None))
            yield chunk
    finally:
        reader.shutdown(cancel_futures=True)
