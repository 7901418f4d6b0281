"""Runs of frames, and what it takes to be a source of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

MIN_FPS, MAX_FPS = 10, 2000
MIN_SIDE, MAX_SIDE = 32, 8192
CHUNK_FRAMES = 64
CHUNK_BYTES = 12 << 20


class SourceError(ValueError):
    """Frames cannot be had from here. The message names the cause and the cure."""


@dataclass(frozen=True)
class Orientation:
    """How stored pixels become upright ones: swap the axes, then flip."""

    transposed: bool = False
    flip_x: bool = False
    flip_y: bool = False


@dataclass(frozen=True)
class Chunk:
    pixels: NDArray[Any]  # (frames, height, width), uint8 or uint16
    times_s: NDArray[np.float64]  # of capture, from the first frame
    ids: NDArray[np.int64]  # the source's own count, which skips the frames that it lost
    gaps: NDArray[np.bool_]  # true where a frame does not follow on from the one before
    bit_depth: int
    orientation: Orientation = Orientation()

    def upright(self) -> NDArray[Any]:
        pixels = self.pixels.swapaxes(1, 2) if self.orientation.transposed else self.pixels
        return np.ascontiguousarray(pixels[:, :: 1 - 2 * self.orientation.flip_y, :: 1 - 2 * self.orientation.flip_x])


@dataclass
class Losses:
    """What a source could not deliver. It is complete once the last chunk has been read."""

    frames_lost: int = 0
    gaps: int = 0
    uneven_intervals: int = 0  # longer than 1.5 frames, but too short to be sure that anything is missing
    damaged_frames: int = 0  # delivered, but patched up by the decoder
    truncated: bool = False


class Source(Protocol):
    name: str
    fps: float
    fps_from: str
    frames_expected: int | None
    losses: Losses

    def chunks(self) -> Iterator[Chunk]: ...


def check_rate(name: str, fps: float) -> float:
    if not MIN_FPS <= fps <= MAX_FPS:
        raise SourceError(
            f"{name}: {fps:g} fps is outside {MIN_FPS} to {MAX_FPS}. Give the true capture rate as --fps."
        )
    return float(fps)


def check_size(name: str, height: int, width: int) -> None:
    if min(height, width) < MIN_SIDE or max(height, width) > MAX_SIDE:
        raise SourceError(f"{name}: frames are {width}x{height}; each side must be {MIN_SIDE} to {MAX_SIDE} pixels.")


def frames_a_chunk(name: str, frame: NDArray[Any]) -> int:
    """How many frames like this one make a chunk. Refuses a frame of a size that cannot be analysed."""
    check_size(name, frame.shape[0], frame.shape[1])
    return max(1, min(CHUNK_FRAMES, CHUNK_BYTES // frame.nbytes))
