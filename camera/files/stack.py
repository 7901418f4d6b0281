"""Stored frames that can be read in any order, as a source.

Frames that are already in memory.

Frames that lie one after another in a file. They are read, not mapped, since mapped pages count as memory.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from fleeting.camera.chunk import (
    GAP_FRAMES,
    MAX_STORED_FPS,
    MIN_FPS,
    ROTATIONS,
    Chunk,
    Losses,
    Orientation,
    SourceError,
    check_rate,
    check_size,
    frames_per_chunk,
    is_gap,
    without_pixels,
)
from fleeting.camera.files.fingerprint import fingerprint

DEPTH_FRAMES = 5  # looked at to learn how many of 16 bits are in use


@dataclass
class Stack:
    """What a format's reader knows. `read` gives a grey or RGB frame, and is called from several threads at once."""

    length: int
    read: Callable[[int], NDArray[Any]]
    fps: float | None = None  # as its header states
    stamps_s: NDArray[np.float64] | None = None
    numbers: NDArray[np.int64] | None = None  # the camera's own count
    orientation: Orientation = field(default_factory=Orientation)
    truncated: bool = False
    saved_every: int = 1  # of the frames that the camera took at `fps`
    files: Sequence[Path] = ()  # those that hold the pixels, if the input itself does not
    close: Callable[[], object] = lambda: None


class StackSource:
    """A frame that cannot be read keeps its number, and comes in a chunk with no pixels."""

    def __init__(self, path: Path, stack: Stack, fps: float | None = None, rotate: int = 0) -> None:
        self.name = str(path)
        self._stack = stack
        self._orientation = stack.orientation.turned(rotate)
        try:
            self.about: dict[str, Any] = fingerprint(path, stack.files)
            self._start(fps)
        except BaseException:
            stack.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _start(self, fps: float | None) -> None:
        stack = self._stack
        if stack.length < 2:
            raise SourceError(f"{self.name} is not a video, or is damaged: it holds fewer than two frames.")
        self.frames_expected: int | None = stack.length
        self.about |= {} if stack.numbers is None else {"first_number": int(stack.numbers[0])}
        self._ids = np.arange(stack.length) if stack.numbers is None else stack.numbers - stack.numbers[0]
        self._set_times(fps)
        spread = np.unique(np.linspace(0, stack.length - 1, DEPTH_FRAMES).astype(int)).tolist()
        seen = [frame for index in spread if (frame := self._grey(index)) is not None]
        if not seen:
            raise SourceError(f"{self.name} is damaged, or its pixels are not grey or RGB of 8 to 16 bits.")
        self._blank = np.empty_like(self._orientation.upright(seen[len(seen) // 2][None])[0])
        self._size = frames_per_chunk(self.name, self._blank)
        in_use = max(int(frame.max()) for frame in seen).bit_length()
        self.bit_depth = 8 if self._blank.itemsize == 1 else max(8, in_use + in_use % 2)

    def _set_times(self, fps: float | None) -> None:
        stamps = self._stack.stamps_s
        stated = self._stack.fps
        every = self._stack.saved_every if fps is None or stamps is None else 1
        self.about |= {"saved_every": every} if every > 1 else {}
        self.fps_from = "header" if fps is None else "given"
        if stamps is not None and ((steps := np.diff(stamps)) > 0).all():
            period = float(steps[steps < 1.5 * np.median(steps)].mean())
            missed = np.where(
                is_gap(np.append(0, steps[:-1]), steps, np.append(steps[1:], 0), period), steps / period, 1
            ).round()
            self._ids = np.append(0, missed.cumsum()).astype(np.int64)
            if fps is None and not (stated and abs(stated * period / every - 1) < 0.02):
                stated = 1 / period
                self.fps_from = "timestamps"
        else:
            stamps = None
        if fps is None and not stated:
            raise SourceError(f"{self.name} does not state its capture rate. Give it as --fps, or in a manifest.")
        self.fps = check_rate(self.name, fps if fps is not None else stated or 0, MAX_STORED_FPS)
        self._times_s = np.round(self._ids / self.fps if fps or stamps is None else stamps - stamps[0], 9)
        step = every if stamps is None else 1
        lost = np.diff(self._ids, prepend=-step) // step - 1
        self._gaps = lost + 1 > GAP_FRAMES
        if self.fps / every < MIN_FPS or (len(lost) > DEPTH_FRAMES and self._gaps.mean() > 0.5):
            raise SourceError(f"{self.name}: most frames are missing, by their numbers. Number them 1, 2, 3 and so on.")
        uneven = (np.diff(self._times_s, prepend=0) > 1.5 * every / self.fps) & (lost == 0)
        self.losses = Losses(int(lost.sum()), int(self._gaps.sum()), int(uneven.sum()), truncated=self._stack.truncated)

    def _grey(self, index: int) -> NDArray[Any] | None:
        try:
            frame = np.asarray(self._stack.read(index))
        except SourceError:
            raise
        except Exception:  # each reader has its own ways to fail on a damaged frame
            return None
        frame = frame.astype(frame.dtype.newbyteorder("="), copy=False)
        if frame.dtype not in (np.uint8, np.uint16) or frame.ndim < 2 or frame.shape[2:] not in ((), (3,), (4,)):
            return None
        return frame if frame.ndim == 2 else cv2.cvtColor(frame[..., :3], cv2.COLOR_RGB2GRAY)

    def _fill(self, pixels: NDArray[Any], first: int, indices: range) -> list[bool]:
        filled = []
        for index in indices:
            frame = self._grey(index)
            filled.append(frame is not None and self._orientation.put(frame, pixels[index - first]))
        return filled

    def picture(self, index: int) -> NDArray[Any] | None:
        """Upright and grey."""
        pixels = np.empty_like(self._blank[None])
        return pixels[0] if self._fill(pixels, index, range(index, index + 1))[0] else None

    def columns(self) -> dict[str, NDArray[Any]]:
        return {} if self._stack.numbers is None else {"image_number": self._stack.numbers}

    def chunks(self, from_s: float = 0.0) -> Iterator[Chunk]:
        first = int(np.searchsorted(self._times_s, from_s))
        threads = max(1, cv2.getNumThreads())
        for start in range(0, first, 1024):
            yield self._chunk(start, without_pixels(min(1024, first - start)))
        with ThreadPoolExecutor(threads, "decoder") as decoders:
            for start in range(first, self._stack.length, self._size):
                indices = range(start, min(start + self._size, self._stack.length))
                pixels = np.empty((len(indices), *self._blank.shape), self._blank.dtype)
                share = math.ceil(len(indices) / threads)
                at = 0
                shares = (indices[k : k + share] for k in range(0, len(indices), share))
                filled = [one for some in decoders.map(partial(self._fill, pixels, start), shares) for one in some]
                for whole, run in groupby(filled):
                    count = len(list(run))
                    self.losses.missing_pictures += count * (not whole)
                    yield self._chunk(start + at, pixels[at : at + count] if whole else without_pixels(count))
                    at += count

    def _chunk(self, first: int, pixels: NDArray[Any]) -> Chunk:
        part = slice(first, first + len(pixels))
        return Chunk(pixels, self._times_s[part], self._ids[part], self._gaps[part], self.bit_depth)


def raw_stack(
    path: Path, offset: int, length: int, shape: tuple[int, ...], dtype: np.dtype[Any], packed: bool = False
) -> Stack:
    """`packed` pixels are 12 bits each, the high bits first."""
    check_size(str(path), *shape[:2])
    size = math.prod(shape) * 3 // 2 if packed else math.prod(shape) * dtype.itemsize
    whole = min(length, (path.stat().st_size - offset) // size)

    def read(index: int) -> NDArray[Any]:
        content = np.fromfile(path, np.uint8, size, offset=offset + index * size)
        if not packed:
            return content.view(dtype).reshape(shape)
        high, shared, low = content.reshape(-1, 3).T.astype(np.uint16)
        return np.stack([high << 4 | shared >> 4, (shared & 15) << 8 | low], -1).reshape(shape)

    return Stack(whole, read, truncated=whole < length)


def open_npy(path: Path) -> Stack:
    frames = np.lib.format.open_memmap(path, "r")  # which refuses pickled objects
    if (
        frames.ndim not in (3, 4)
        or frames.shape[3:] not in ((), (3,))
        or frames.dtype.kind != "u"
        or frames.itemsize > 2
    ):
        wanted = "uint8 or uint16 of shape (T, H, W) or (T, H, W, 3)"
        raise SourceError(f"{path} must hold {wanted}, not {frames.dtype} of shape {frames.shape}.")
    if not frames.flags.c_contiguous:
        return Stack(len(frames), frames.__getitem__)
    return raw_stack(path, frames.offset, len(frames), frames.shape[1:], frames.dtype)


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
        self.losses = Losses()
        self.about = dict[str, Any]()
        self._orientation = ROTATIONS[rotate]
        self._frames = frames
        self._size = frames_per_chunk(self.name, frames[0])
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
