"""Runs of frames, and what it takes to be a source of them.

Lets decoding run beside analysis.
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

MIN_FPS, MAX_FPS = 10, 2000  # of a camera, and of what the pipeline is given
MAX_STORED_FPS = 1_000_000  # a file that is faster than MAX_FPS is thinned
MIN_SIDE = 32
MAX_SIDE = 8192
GAP_FRAMES = 3.5  # a pause longer than this is a gap; variable-rate video makes shorter ones all the time
UNEVEN_FRAMES = 1.5
SKIPPED_CHUNK_FRAMES = 1024
CHUNK_FRAMES = 64
CHUNK_BYTES = 12 << 20


class SourceError(FleetingError):
    """Frames cannot be had from here. The message names the cause and the cure."""


@dataclass(frozen=True)
class Orientation:
    """How stored pixels become upright ones: swap the axes, then flip."""

    transposed: bool = False
    flip_x: bool = False
    flip_y: bool = False

    def upright(self, pixels: NDArray[Any]) -> NDArray[Any]:
        pixels = pixels.swapaxes(1, 2) if self.transposed else pixels
        return np.ascontiguousarray(pixels[:, :: 1 - 2 * self.flip_y, :: 1 - 2 * self.flip_x])

    def put(self, frame: NDArray[Any], out: NDArray[Any]) -> bool:
        """Writes one frame upright, several times faster than NumPy would turn it. False if it does not fit."""
        if (frame.shape[:: 1 - 2 * self.transposed], frame.dtype) != (out.shape, out.dtype):
            return False
        frame = cv2.transpose(frame, out) if self.transposed else frame
        if self.flip_x or self.flip_y:
            cv2.flip(frame, self.flip_x - 2 * (self.flip_x and self.flip_y), out)
        elif not self.transposed:
            out[:] = frame
        return True

    def turned(self, degrees: int) -> "Orientation":
        """This, and then a clockwise turn."""
        turn = ROTATIONS[degrees]
        x, y = (self.flip_y, self.flip_x) if turn.transposed else (self.flip_x, self.flip_y)
        return Orientation(self.transposed != turn.transposed, x != turn.flip_x, y != turn.flip_y)


ROTATIONS = {  # by the clockwise degrees that make the picture upright
    0: Orientation(),
    90: Orientation(transposed=True, flip_x=True),
    180: Orientation(flip_x=True, flip_y=True),
    270: Orientation(transposed=True, flip_y=True),
}
MOSAICS = {  # by the first two colours
    "RG": cv2.COLOR_BayerRGGB2GRAY,
    "GR": cv2.COLOR_BayerGRBG2GRAY,
    "GB": cv2.COLOR_BayerGBRG2GRAY,
    "BG": cv2.COLOR_BayerBGGR2GRAY,
}


@dataclass(frozen=True)
class Chunk:
    pixels: NDArray[Any]  # (frames, height, width), uint8 or uint16; or `without_pixels`
    times_s: NDArray[np.float64]  # of capture, from the first frame
    ids: NDArray[np.int64]  # the source's own count, which skips the frames that it lost
    gaps: NDArray[np.bool_]  # true where a frame does not follow on from the one before
    bit_depth: int
    orientation: Orientation = Orientation()
    mosaic: str = ""  # a key of MOSAICS, if the pixels are a colour sensor's own

    def part(self, frames: slice | NDArray[np.bool_]) -> "Chunk":
        return replace(
            self, pixels=self.pixels[frames], times_s=self.times_s[frames], ids=self.ids[frames], gaps=self.gaps[frames]
        )

    def upright(self) -> NDArray[Any]:
        """As grey."""
        pixels = self.pixels
        if self.mosaic:
            pixels = np.array([cv2.cvtColor(frame, MOSAICS[self.mosaic]) for frame in pixels])
        return self.orientation.upright(pixels)


class FaceSelection(NamedTuple):
    """From this frame on, the face at this point of the upright picture is the one to follow."""

    frame: int
    x: float
    y: float


def without_pixels(frames: int) -> NDArray[Any]:
    """The pixels of frames that are to be numbered but not analysed."""
    return np.empty((frames, 0, 0), np.uint8)


@dataclass
class Losses:
    """What a source could not deliver. It is complete once the last chunk has been read."""

    frames_lost: int = 0
    gaps: int = 0
    uneven_intervals: int = 0  # longer than 1.5 frames, but too short to be sure that anything is missing
    damaged_frames: int = 0  # delivered, but patched up by the decoder
    missing_pictures: int = 0  # listed, but their pixels are gone or cannot be read
    truncated: bool = False


class SourceInfo(Protocol):
    name: str
    fps: float
    fps_from: str
    losses: Losses
    about: dict[str, Any]  # what else run.json should say of it


class Source(SourceInfo, Protocol):
    frames_expected: int | None

    def columns(self) -> dict[str, NDArray[Any]]:
        """What it knows of each frame that it has given, for the table of frames."""

    def chunks(self, from_s: float = 0.0) -> Iterator[Chunk]:
        """Frames before `from_s` may come without their pixels."""


def is_gap(before: Any, step: Any, after: Any, period: float) -> Any:
    """Whether a step between two frames is a gap. A long one beside another as long is only a lower rate."""
    alone = (step > 1.5 * before) & (step > 1.5 * after)
    return (step > GAP_FRAMES * period) & (alone | (step > 1 / MIN_FPS))


def check_file(path: Path) -> None:
    if not path.exists():
        raise SourceError(f"{path} does not exist. Check the path.")
    if path.stat().st_size == 0:
        raise SourceError(f"{path} is empty (0 bytes). Copy or export it again.")


def check_rate(name: str, fps: float, most: int = MAX_FPS) -> float:
    if not MIN_FPS <= fps <= most:
        raise SourceError(f"{name}: {fps:g} fps is outside {MIN_FPS} to {most}. Give the true capture rate as --fps.")
    return float(fps)


def check_size(name: str, height: int, width: int) -> None:
    if min(height, width) < MIN_SIDE or max(height, width) > MAX_SIDE:
        raise SourceError(f"{name}: frames are {width}x{height}; each side must be {MIN_SIDE} to {MAX_SIDE} pixels.")


def frames_per_chunk(name: str, frame: NDArray[Any]) -> int:
    """How many frames like this one make a chunk. Refuses a frame of a size that cannot be analysed."""
    check_size(name, frame.shape[0], frame.shape[1])
    return max(1, min(CHUNK_FRAMES, CHUNK_BYTES // frame.nbytes))


T = TypeVar("T")


def prefetch(chunks: Iterator[T], depth: int = 3) -> Generator[T, None, None]:
    """The same chunks, made in another thread. Its errors are raised here, and closing this stops it."""
    reader = ThreadPoolExecutor(1, "reader")
    try:
        coming = deque(reader.submit(next, chunks, None) for _ in range(depth))
        while (chunk := coming.popleft().result()) is not None:
            coming.append(reader.submit(next, chunks, None))
            yield chunk
    finally:
        reader.shutdown(cancel_futures=True)


def to_8_bit(pixels: NDArray[Any], bit_depth: int) -> NDArray[np.uint8]:
    return np.array(np.minimum(pixels >> bit_depth - 8, 255) if bit_depth > 8 else pixels, np.uint8)
