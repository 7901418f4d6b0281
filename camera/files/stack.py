"""Image stacks: inputs whose frames can be read in any order.

Each format's reader returns a `Stack`, and `StackSource` turns any of those into a `Source`. The two simplest formats,
raw pixels and .npy, are read here. `ArraySource` serves frames that are already in memory.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, groupby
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
    SKIPPED_CHUNK_FRAMES,
    UNEVEN_FRAMES,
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

PROBE_FRAMES = 5  # read on opening, to learn the frames' size and how many of their 16 bits are in use
SHORT_STACK_FRAMES = 5  # a stack this short is not refused for being mostly gaps
RATE_TOLERANCE = 0.02  # the header's frame rate is believed if the timestamps agree with it to within this fraction
# A chunk that is only a view of an array costs no memory, and the pipeline overlaps its work within one chunk.
VIEW_CHUNK_FRAMES = 2048
ARRAY_FORMATS = "uint8 or uint16 of shape (T, H, W) or (T, H, W, 3)"


@dataclass
class Stack:
    """What a format's reader knows of a file."""

    length: int
    read: Callable[[int], NDArray[Any]]  # returns one grey or RGB frame, and is called from several threads at once
    fps: float | None = None  # as the header states it
    timestamps_s: NDArray[np.float64] | None = None
    numbers: NDArray[np.int64] | None = None  # the camera's own frame count
    orientation: Orientation = field(default_factory=Orientation)
    truncated: bool = False
    saved_every: int = 1  # n if only every nth of the frames that the camera took at `fps` was saved
    files: Sequence[Path] = ()  # those that hold the pixels, if the input's own path does not
    close: Callable[[], object] = lambda: None


class StackSource:
    """A `Stack`, as a `Source`. A frame that cannot be read keeps its number, and comes in a chunk with no pixels."""

    def __init__(self, path: Path, stack: Stack, fps: float | None = None, rotate: int = 0) -> None:
        self.name = str(path)
        self.frames_expected: int | None = stack.length
        self._stack = stack
        self._orientation = stack.orientation.turned(rotate)
        try:
            self.metadata: dict[str, Any] = fingerprint(path, stack.files)
            if stack.length < 2:
                raise SourceError(f"{self.name} is not a video, or is damaged: it holds fewer than two frames.")
            if stack.numbers is not None:
                self.metadata["first_number"] = int(stack.numbers[0])
            self._set_timing(fps)
            self._probe_pixels()
        except BaseException:
            stack.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the stack's file."""
        self._stack.close()

    def columns(self) -> dict[str, NDArray[Any]]:
        """Return each frame's number in its file's name, for a folder of images."""
        return {} if self._stack.numbers is None else {"image_number": self._stack.numbers}

    def read_frame(self, index: int) -> NDArray[Any] | None:
        """Return one frame, grey and upright, or None if it cannot be read."""
        pixels = np.empty_like(self._blank_frame)
        return pixels if self._read_into(index, pixels) else None

    def chunks(self, from_s: float = 0.0) -> Iterator[Chunk]:
        """Yield every frame, in chunks that several threads fill. Frames before `from_s` come without their pixels."""
        first = int(np.searchsorted(self._times_s, from_s))
        for start in range(0, first, SKIPPED_CHUNK_FRAMES):
            yield self._make_chunk(start, without_pixels(min(SKIPPED_CHUNK_FRAMES, first - start)))
        threads = max(1, cv2.getNumThreads())
        with ThreadPoolExecutor(threads, "decoder") as decoders:
            for start in range(first, self._stack.length, self._chunk_frames):
                count = min(self._chunk_frames, self._stack.length - start)
                pixels = np.empty((count, *self._blank_frame.shape), self._blank_frame.dtype)
                per_thread = math.ceil(count / threads)
                batches = [range(count)[offset : offset + per_thread] for offset in range(0, count, per_thread)]
                results = decoders.map(partial(self._read_batch, start, pixels), batches)
                were_read = list(chain.from_iterable(results))
                yield from self._split_at_missing(start, pixels, were_read)

    def _set_timing(self, given_fps: float | None) -> None:
        """Set the frame rate, each frame's id and capture time, and the losses that those show."""
        stack = self._stack
        saved_every = stack.saved_every
        if given_fps is not None and stack.timestamps_s is not None:
            saved_every = 1  # the given rate is that of the saved frames
        if saved_every > 1:
            self.metadata["saved_every"] = saved_every

        timestamps_s = stack.timestamps_s
        if timestamps_s is not None and (np.diff(timestamps_s) > 0).all():
            self._ids, period_s = _number_by_timestamps(timestamps_s)
            id_step = 1
        else:
            timestamps_s = None
            period_s = None
            self._ids = np.arange(stack.length) if stack.numbers is None else stack.numbers - stack.numbers[0]
            id_step = saved_every

        fps, self.fps_from = self._choose_rate(given_fps, period_s, saved_every)
        self.fps = check_rate(self.name, fps, MAX_STORED_FPS)
        if given_fps is None and timestamps_s is not None:
            self._times_s = np.round(timestamps_s - timestamps_s[0], 9)
        else:
            self._times_s = np.round(self._ids / self.fps, 9)
        self._count_losses(id_step, saved_every)

    def _choose_rate(self, given_fps: float | None, period_s: float | None, saved_every: int) -> tuple[float, str]:
        """Return the frame rate and where it came from. `period_s` is the usual step between the timestamps."""
        if given_fps is not None:
            return given_fps, "given"
        header_fps = self._stack.fps
        if header_fps and (period_s is None or abs(header_fps * period_s / saved_every - 1) < RATE_TOLERANCE):
            return header_fps, "header"
        if period_s is not None:
            return 1 / period_s, "timestamps"
        raise SourceError(f"{self.name} does not state its capture rate. Give it as --fps, or in a manifest.")

    def _count_losses(self, id_step: int, saved_every: int) -> None:
        """Find the gaps and the lost frames, where ids rise by `id_step` if nothing is lost."""
        lost = np.diff(self._ids, prepend=-id_step) // id_step - 1
        self._gaps = lost + 1 > GAP_FRAMES
        mostly_gaps = len(lost) > SHORT_STACK_FRAMES and self._gaps.mean() > 0.5
        if self.fps / saved_every < MIN_FPS or mostly_gaps:
            raise SourceError(f"{self.name}: most frames are missing, by their numbers. Number them 1, 2, 3 and so on.")
        uneven = (np.diff(self._times_s, prepend=0) > UNEVEN_FRAMES * saved_every / self.fps) & (lost == 0)
        self.losses = Losses(
            frames_lost=int(lost.sum()),
            gaps=int(self._gaps.sum()),
            uneven_intervals=int(uneven.sum()),
            truncated=self._stack.truncated,
        )

    def _probe_pixels(self) -> None:
        """Learn the frames' shape, type and bit depth from a few that are spread over the stack."""
        indices = np.unique(np.linspace(0, self._stack.length - 1, PROBE_FRAMES).astype(int)).tolist()
        frames = [frame for frame in map(self._read_grey, indices) if frame is not None]
        if not frames:
            raise SourceError(f"{self.name} is damaged, or its pixels are not grey or RGB of 8 to 16 bits.")
        middle = frames[len(frames) // 2]
        self._blank_frame = np.empty_like(self._orientation.upright(middle[None])[0])
        self._chunk_frames = frames_per_chunk(self.name, self._blank_frame)
        bits_in_use = max(int(frame.max()) for frame in frames).bit_length()
        if self._blank_frame.itemsize == 1:
            self.bit_depth = 8
        else:
            self.bit_depth = max(8, bits_in_use + bits_in_use % 2)  # cameras have only even depths

    def _read_grey(self, index: int) -> NDArray[Any] | None:
        """Return a frame as grey uint8 or uint16, or None if it is damaged or of another kind."""
        try:
            frame = np.asarray(self._stack.read(index))
        except SourceError:
            raise
        except Exception:  # each reader has its own ways to fail on a damaged frame
            return None
        frame = frame.astype(frame.dtype.newbyteorder("="), copy=False)
        if frame.dtype not in (np.uint8, np.uint16):
            return None
        if frame.ndim == 2:
            return frame
        if frame.ndim == 3 and frame.shape[2] in (3, 4):
            return cv2.cvtColor(frame[..., :3], cv2.COLOR_RGB2GRAY)
        return None

    def _read_into(self, index: int, out: NDArray[Any]) -> bool:
        """Write a frame into `out`, grey and upright. Return False if it is damaged or of another size."""
        frame = self._read_grey(index)
        if frame is None:
            return False
        return self._orientation.copy_upright(frame, out)

    def _read_batch(self, start: int, pixels: NDArray[Any], offsets: range) -> list[bool]:
        """Fill some of the pixels of the chunk that begins at frame `start`. Return whether each frame was read."""
        return [self._read_into(start + offset, pixels[offset]) for offset in offsets]

    def _split_at_missing(self, start: int, pixels: NDArray[Any], were_read: list[bool]) -> Iterator[Chunk]:
        """Yield each run of frames that were read, and each run that were not, as a chunk of its own."""
        offset = 0
        for was_read, run in groupby(were_read):
            count = len(list(run))
            if was_read:
                yield self._make_chunk(start + offset, pixels[offset : offset + count])
            else:
                self.losses.missing_pictures += count
                yield self._make_chunk(start + offset, without_pixels(count))
            offset += count

    def _make_chunk(self, first: int, pixels: NDArray[Any]) -> Chunk:
        frames = slice(first, first + len(pixels))
        return Chunk(
            pixels=pixels,
            times_s=self._times_s[frames],
            ids=self._ids[frames],
            gaps=self._gaps[frames],
            bit_depth=self.bit_depth,
        )


def _number_by_timestamps(timestamps_s: NDArray[np.float64]) -> tuple[NDArray[np.int64], float]:
    """Return ids that skip the frames lost in each gap, and the usual step between the timestamps, in seconds."""
    steps_s = np.diff(timestamps_s)
    period_s = float(steps_s[steps_s < UNEVEN_FRAMES * np.median(steps_s)].mean())
    steps_before_s = np.append(0, steps_s[:-1])
    steps_after_s = np.append(steps_s[1:], 0)
    gaps = is_gap(steps_before_s, steps_s, steps_after_s, period_s)
    id_steps = np.where(gaps, steps_s / period_s, 1).round()
    return np.append(0, id_steps.cumsum()).astype(np.int64), period_s


def open_raw(
    path: Path, *, offset: int, length: int, shape: tuple[int, ...], dtype: np.dtype[Any], packed: bool = False
) -> Stack:
    """Open `length` frames that lie end to end in a file, from the byte `offset` on.

    `packed` pixels take 12 bits each, with the high bits first. Frames are read and not memory-mapped, since mapped
    pages count toward the memory that the process uses.
    """
    check_size(str(path), *shape[:2])
    values = math.prod(shape)
    frame_bytes = values * 3 // 2 if packed else values * dtype.itemsize
    whole_frames = min(length, (path.stat().st_size - offset) // frame_bytes)

    def read(index: int) -> NDArray[Any]:
        content = np.fromfile(path, np.uint8, frame_bytes, offset=offset + index * frame_bytes)
        pixels = _unpack_12_bits(content) if packed else content.view(dtype)
        return pixels.reshape(shape)

    return Stack(whole_frames, read, truncated=whole_frames < length)


def _unpack_12_bits(content: NDArray[np.uint8]) -> NDArray[Any]:
    """Turn each three bytes into two pixels, which have one half of the middle byte each."""
    first, middle, last = content.reshape(-1, 3).T.astype(np.uint16)
    even_pixels = (first << 4) | (middle >> 4)
    odd_pixels = ((middle & 0x0F) << 8) | last
    return np.stack([even_pixels, odd_pixels], -1)


def open_npy(path: Path) -> Stack:
    """Open a NumPy file of grey or RGB frames."""
    frames = np.lib.format.open_memmap(path, "r")  # which refuses pickled objects
    if not _has_video_shape(frames) or frames.dtype.kind != "u" or frames.itemsize > 2:
        raise SourceError(f"{path} must hold {ARRAY_FORMATS}, not {frames.dtype} of shape {frames.shape}.")
    if not frames.flags.c_contiguous:
        return Stack(len(frames), frames.__getitem__)
    return open_raw(path, offset=frames.offset, length=len(frames), shape=frames.shape[1:], dtype=frames.dtype)


def _has_video_shape(frames: NDArray[Any]) -> bool:
    return frames.ndim == 3 or (frames.ndim == 4 and frames.shape[3] == 3)


class ArraySource:
    """Frames in memory, as a `Source`: (T, H, W) grey or (T, H, W, 3) RGB, of uint8 or uint16."""

    name = "array"
    fps_from = "given"

    def __init__(self, frames: NDArray[Any], fps: float | None, rotate: int = 0) -> None:
        if fps is None:
            raise SourceError("An array has no frame rate of its own: pass fps.")
        if not _has_video_shape(frames) or frames.dtype not in (np.uint8, np.uint16):
            raise SourceError(f"Frames must be {ARRAY_FORMATS}, not {frames.dtype} of shape {frames.shape}.")
        if len(frames) < 2:
            raise SourceError("The array holds fewer than two frames.")
        self.fps = check_rate(self.name, fps, MAX_STORED_FPS)
        self.frames_expected: int | None = len(frames)
        self.losses = Losses()
        self.metadata: dict[str, Any] = {}
        self._orientation = ROTATIONS[rotate]
        self._frames = frames
        self._chunk_frames = frames_per_chunk(self.name, frames[0])
        needs_no_copy = frames.ndim == 3 and frames.flags.c_contiguous and not rotate
        if needs_no_copy:
            self._chunk_frames = VIEW_CHUNK_FRAMES

    def columns(self) -> dict[str, NDArray[Any]]:
        """Return no columns, since an array has no metadata."""
        return {}

    def read_frame(self, frame: int) -> NDArray[np.uint8]:
        """Return one frame as an upright, grey, 8-bit image. The first frame's brightest pixel sets the scale."""
        pixels = self._frames[frame]
        if pixels.ndim == 3:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
        extra_bits = max(0, int(self._frames[0].max()).bit_length() - 8)
        pixels = np.minimum(pixels >> extra_bits, 255)
        return np.asarray(self._orientation.upright(pixels[None])[0], np.uint8)

    def chunks(self, from_s: float = 0.0) -> Iterator[Chunk]:
        """Yield every frame, in chunks. Those before `from_s` keep their pixels, since nothing has to be decoded."""
        for start in range(0, len(self._frames), self._chunk_frames):
            pixels = self._frames[start : start + self._chunk_frames]
            if pixels.ndim == 4:
                pixels = np.array([cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in pixels])
            ids = np.arange(start, start + len(pixels), dtype=np.int64)
            yield Chunk(
                pixels=pixels,
                times_s=ids / self.fps,
                ids=ids,
                gaps=np.zeros(len(ids), bool),
                bit_depth=8 * pixels.itemsize,
                orientation=self._orientation,
            )
