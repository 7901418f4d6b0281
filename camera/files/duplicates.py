"""Detects duplicate frames and scene cuts, from a sparse sample of each frame's pixels.

A frame's "change" is the mean absolute difference of its sample from that of the frame before. A "fresh" frame is one
that is not a duplicate.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.camera.chunk import CHUNK_FRAMES, GAP_FRAMES, MAX_FPS, MIN_FPS, Chunk, without_pixels

SAMPLE_ROWS = 12
SAMPLE_COLUMNS = 40
PROBE_FRAMES = 80  # the cadence of duplicates is learned from this many frames at the start,
PROBE_BYTES = 128 << 20  # or from as many as fit in this much memory
MIN_RUNS = 4  # of duplicates, to make a cadence
RECENT_FRAMES = 16  # the fresh frames that a new frame is compared with
THINNED_FPS = 1000  # video that is faster than MAX_FPS is thinned to at most this rate

# On real faces and renders, re-encoded by x264 at CRF 12 to 23, a duplicate's change was under 0.3 of that of the frame
# before it, and typically 0.05.
MAX_DUPLICATE_RATIO = 0.4
MAX_MEDIAN_DUPLICATE_RATIO = 0.15
# Video is noisy if this fraction of its pixels changes in each frame. A sensor's noise changed 0.3 to 0.9 of them, and
# x264 at CRF 28 left 0.01.
NOISY_FRACTION = 0.2
# A cut is a change of more than CUT_FRACTION of the brightness plus CUT_FACTOR times the largest recent change.
CUT_FRACTION = 0.05
CUT_FACTOR = 3


@dataclass(frozen=True)
class FilteredChunk:
    """A run of consecutive frames, with its duplicates taken out."""

    chunk: Chunk  # the frames that are not duplicates
    times_s: NDArray[np.float64]  # of all the frames
    is_duplicate: NDArray[np.bool_]  # for all the frames: true for a duplicate, which the frame before stands for
    is_frozen: bool = False  # the video was stuck on one image for these frames, so `chunk` has no pixels


@dataclass
class DuplicateCounts:
    """What a `DuplicateDetector` found. The names of the fields are keys of `run.json`."""

    frames_repeated: int = 0
    frames_identical: int = 0  # equal to the frame before, in video with no noise, where that can be real stillness
    scene_cuts: int = 0


def unfiltered(chunk: Chunk) -> FilteredChunk:
    """Wrap a chunk as one that has no duplicates."""
    return FilteredChunk(chunk, chunk.times_s, np.zeros(len(chunk.ids), bool))


class DuplicateDetector:
    """Iterates over chunks, taking out duplicate frames and marking scene cuts as gaps.

    A video that was converted to a higher rate repeats frames in a regular cadence, which is learned from its start.
    Outside that cadence, only an exact copy in noisy video is a duplicate, so no real change is ever thrown away.
    """

    def __init__(self, chunks: Iterator[Chunk], fps: float) -> None:
        self.counts = DuplicateCounts()
        self.fps = fps  # the rate of fresh frames, once the first chunk has been yielded
        self._chunks = chunks
        self._stride = math.ceil(fps / THINNED_FPS) if fps > MAX_FPS else 1  # thinning keeps one frame in this many
        self._last_slot = -1  # the thinned frame that the last frame belonged to
        self._cadence = 0  # the most duplicates in a row that the cadence has; 0 if there is no cadence
        self._duplicates_in_a_row = 0
        self._recent: deque[tuple[float, float]] = deque(maxlen=RECENT_FRAMES)  # (change, fraction of pixels changed)
        self._last_frame: NDArray[Any] | None = None
        self._last_fresh_s = 0.0
        self._is_frozen = False

    def __iter__(self) -> Iterator[FilteredChunk]:
        probed = self._read_ahead()
        self.fps /= self._stride
        samples = [_sample_pixels(chunk.pixels[:PROBE_FRAMES]) for chunk in probed if chunk.pixels.size]
        if samples and self._stride == 1:
            self._learn_cadence(np.concatenate(samples)[:PROBE_FRAMES])
        while probed:
            yield from self._filter(probed.popleft())  # popped, so that its memory is freed
        for chunk in self._chunks:
            yield from self._filter(chunk)

    def _read_ahead(self) -> deque[Chunk]:
        """Read enough chunks to learn the cadence from."""
        chunks: deque[Chunk] = deque()
        frames = 0
        size = 0
        for chunk in self._chunks:
            chunks.append(chunk)
            if chunk.pixels.size:
                frames += len(chunk.ids)
                size += chunk.pixels.nbytes
            if frames >= PROBE_FRAMES or size > PROBE_BYTES:
                break
        return chunks

    def _learn_cadence(self, samples: NDArray[np.float32]) -> None:
        """Look for regular duplicates at the start of the video. If there are any, lower `fps` to the true rate."""
        changes, fractions = _measure_changes(samples)
        changed = changes > 0
        if changed.sum() >= 4:  # enough to judge the noise by
            self._recent.extend(zip(changes[changed][:RECENT_FRAMES], fractions[changed], strict=False))

        is_duplicate = _guess_duplicates(changes)
        runs = [(duplicate, len(list(run))) for duplicate, run in groupby(is_duplicate.tolist())]
        whole_runs = runs[1:-1]  # the first and the last may be cut short
        fresh_lengths = [length for duplicate, length in whole_runs if not duplicate]
        duplicate_lengths = [length for duplicate, length in whole_runs if duplicate]
        if len(duplicate_lengths) < MIN_RUNS or not _is_regular(fresh_lengths) or not _is_regular(duplicate_lengths):
            return

        is_fresh = ~is_duplicate
        fps = self.fps * np.mean(fresh_lengths) / (np.mean(fresh_lengths) + np.mean(duplicate_lengths))
        is_distinct = np.median(changes[is_duplicate]) <= MAX_MEDIAN_DUPLICATE_RATIO * np.median(changes[is_fresh])
        is_noisy = np.median(fractions[is_fresh]) >= NOISY_FRACTION / 2
        if is_distinct and is_noisy and fps >= MIN_FPS:
            self.fps = round(float(fps), 3)
            self._cadence = math.ceil(np.quantile(duplicate_lengths, 0.8))
            self._recent.extend(zip(changes[is_fresh], fractions[is_fresh], strict=True))

    def _filter(self, chunk: Chunk) -> Iterator[FilteredChunk]:
        if not chunk.pixels.size:
            self._last_frame = None
            yield unfiltered(chunk)
            return
        chunk = replace(chunk, gaps=chunk.gaps.copy())  # cuts are marked in this copy
        if self._stride > 1:
            is_duplicate = self._thin(chunk)
            is_frozen = np.zeros(len(chunk.ids), bool)
        else:
            is_duplicate, is_frozen = self._classify(chunk)
        yield from _split_chunk(chunk, is_duplicate, is_frozen)

    def _thin(self, chunk: Chunk) -> NDArray[np.bool_]:
        """Mark as a duplicate each frame that falls in the same period of the thinned rate as the frame before."""
        slots = np.floor(chunk.times_s * self.fps + 0.5 / self._stride).astype(int)
        is_duplicate: NDArray[np.bool_] = (np.diff(slots, prepend=self._last_slot) == 0) & ~chunk.gaps
        self._last_slot = int(slots[-1])
        return is_duplicate

    def _classify(self, chunk: Chunk) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Return which frames are duplicates and which are frozen. Mark cuts and the ends of freezes in `chunk.gaps`.

        Duplicates that go on for longer than `GAP_FRAMES` are a freeze.
        """
        pixels = chunk.pixels
        gaps = chunk.gaps
        previous = self._last_frame
        self._last_frame = pixels[-1]
        first = 0
        if previous is None or previous.shape != pixels.shape[1:]:  # there is nothing to compare the first frame with
            previous = pixels[0]
            first = 1
            self._last_fresh_s = chunk.times_s[0]
        samples = np.concatenate([_sample_pixels(previous[None]), _sample_pixels(pixels)])
        changes, fractions = _measure_changes(samples)
        is_duplicate = np.zeros(len(pixels), bool)
        is_frozen = np.zeros(len(pixels), bool)

        # Most chunks plainly hold no duplicate and no cut, and need no loop over their frames.
        expects_duplicates = self._cadence > 0 or self._is_frozen
        if not expects_duplicates and changes.min() > 0 and changes.max() < CUT_FRACTION * samples.mean():
            self._recent.extend(zip(changes[-RECENT_FRAMES:], fractions[-RECENT_FRAMES:], strict=True))
            self._last_fresh_s = chunk.times_s[-1]
            self._duplicates_in_a_row = 0
            return is_duplicate, is_frozen

        for index in range(first, len(pixels)):
            change = changes[index]
            before = pixels[index - 1] if index > 0 else previous
            is_copy = change == 0 and np.array_equal(pixels[index], before)
            if not gaps[index] and self._is_duplicate(change, is_copy):
                self._is_frozen = chunk.times_s[index] - self._last_fresh_s > GAP_FRAMES / self.fps
                is_frozen[index] = self._is_frozen
                is_duplicate[index] = not self._is_frozen
                self._duplicates_in_a_row += 1
                self.counts.frames_repeated += 1
                continue
            if self._is_frozen:
                gaps[index] = True
            elif not gaps[index] and self._is_cut(change, samples[index], samples[index + 1]):
                gaps[index] = True
                self.counts.scene_cuts += 1
            if is_copy:
                self.counts.frames_identical += 1
            self._recent.append((change, fractions[index]))
            self._last_fresh_s = chunk.times_s[index]
            self._duplicates_in_a_row = 0
            self._is_frozen = False
        return is_duplicate, is_frozen

    def _is_duplicate(self, change: float, is_copy: bool) -> bool:
        """Return whether a frame is a near copy where the cadence expects one, or an exact copy in noisy video."""
        if self._duplicates_in_a_row < self._cadence:
            last_fresh_change, _ = self._recent[-1]
            if change <= MAX_DUPLICATE_RATIO * last_fresh_change:
                return True
        if not is_copy or not self._recent:
            return False
        return bool(median(fraction for _, fraction in self._recent) >= NOISY_FRACTION)

    def _is_cut(self, change: float, before: NDArray[np.float32], after: NDArray[np.float32]) -> bool:
        """Return whether the scene changes between two frames' samples."""
        largest_recent = max((recent_change for recent_change, _ in self._recent), default=math.inf)
        threshold = CUT_FRACTION * float(before.mean()) + CUT_FACTOR * largest_recent
        if change <= threshold:
            return False
        # A step in the lighting alone is no cut, since stabilization takes that out.
        rescaled = after * before.mean() / max(after.mean(), 1)
        return bool(np.abs(rescaled - before).mean() > threshold)


def _split_chunk(
    chunk: Chunk, is_duplicate: NDArray[np.bool_], is_frozen: NDArray[np.bool_]
) -> Iterator[FilteredChunk]:
    """Take the duplicates out of a chunk, and split it where a freeze starts or ends.

    Leaving frames out copies the rest, and a chunk can be a long view of an array. So it is also split around each
    block of `CHUNK_FRAMES` that holds a duplicate, and only those blocks are copied.
    """
    frame_count = len(chunk.ids)
    block_starts = np.unique(np.flatnonzero(is_duplicate) // CHUNK_FRAMES) * CHUNK_FRAMES
    block_stops = np.minimum(block_starts + CHUNK_FRAMES, frame_count)
    freeze_edges = np.flatnonzero(np.diff(is_frozen)) + 1
    for start, stop in pairwise(sorted({0, *block_starts, *block_stops, *freeze_edges, frame_count})):
        part = chunk.part(slice(start, stop))
        duplicates = is_duplicate[start:stop]
        if is_frozen[start]:
            empty = replace(part, pixels=without_pixels(len(part.ids)))
            yield FilteredChunk(empty, part.times_s, duplicates, is_frozen=True)
        elif duplicates.any():
            yield FilteredChunk(part.part(~duplicates), part.times_s, duplicates)
        else:
            yield FilteredChunk(part, part.times_s, duplicates)


def _sample_pixels(pixels: NDArray[Any]) -> NDArray[np.float32]:
    """Take the centres of a grid of cells from (frames, height, width), as (frames, cells)."""
    frames, height, width = pixels.shape
    rows = (2 * np.arange(SAMPLE_ROWS) + 1) * height // (2 * SAMPLE_ROWS)
    columns = (2 * np.arange(SAMPLE_COLUMNS) + 1) * width // (2 * SAMPLE_COLUMNS)
    return pixels[:, rows[:, None], columns].reshape(frames, -1).astype(np.float32)


def _measure_changes(samples: NDArray[np.float32]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return, from each frame to the next, the mean change and the fraction of the pixels that changed at all."""
    differences = np.abs(np.diff(samples, axis=0))
    return differences.mean(1), (differences > 0).mean(1)


def _guess_duplicates(changes: NDArray[Any]) -> NDArray[np.bool_]:
    """Mark each frame whose change is far smaller than that of the last frame not so marked."""
    is_duplicate = np.zeros(len(changes), bool)
    last_fresh_change = 0.0
    for index, change in enumerate(changes.tolist()):
        if change <= MAX_DUPLICATE_RATIO * last_fresh_change:
            is_duplicate[index] = True
        else:
            last_fresh_change = change
    return is_duplicate


def _is_regular(lengths: list[int]) -> bool:
    """Return whether runs are of one length, give or take a frame and a few outliers."""
    shortest, longest = np.quantile(lengths, (0.15, 0.85), method="nearest")
    return bool(longest - shortest <= 1)
