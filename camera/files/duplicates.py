"""Finds the frames that bring nothing new, and the cuts between scenes, from a sample of each frame's pixels."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, groupby
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.camera.chunk import CHUNK_FRAMES, GAP_FRAMES, MAX_FPS, MIN_FPS, Chunk, without_pixels

GRID = 12, 40  # rows and columns of the sample
PROBE_FRAMES = 80
PROBE_BYTES = 128 << 20
THINNED_FPS = 1000
# On real faces and renders, re-encoded by x264 at CRF 12 to 23, a doubled frame changed by under 0.3 of the one before
# it, and typically by 0.05. A sensor's noise changed 0.3 to 0.9 of the pixels; x264 at CRF 28 left 0.01.
REPEAT = 0.4
TYPICAL_REPEAT = 0.15
NOISY = 0.2
CUT, CUT_FACTOR = 0.05, 3  # a change of this share of the brightness, beyond this many times the largest recent one
RECENT = 16


@dataclass(frozen=True)
class FilteredChunk:
    """Consecutive frames. Those that are not `held` are in `chunk`."""

    chunk: Chunk
    times_s: NDArray[np.float64]
    held: NDArray[np.bool_]  # the frame before stands for these
    frozen: bool = False


@dataclass
class DuplicateCounts:
    frames_repeated: int = 0
    frames_identical: int = 0  # to the one before, in video with no noise, where that can be stillness
    scene_cuts: int = 0


class DuplicateDetector:
    """A video that was converted to a higher rate repeats frames in a rhythm, which is learnt from its start. Apart
    from that, only an exact copy in noisy video is a repeat, so that no change in the picture is ever thrown away.
    """

    def __init__(self, chunks: Iterator[Chunk], fps: float) -> None:
        self.found, self.fps, self._chunks = (
            DuplicateCounts(),
            fps,
            chunks,
        )  # the rate of fresh frames, known by the first
        self._stride = math.ceil(fps / THINNED_FPS) if fps > MAX_FPS else 1
        self._recent = deque[tuple[float, float]](maxlen=RECENT)  # fresh frames' changes, and shares of pixels changed
        self._last: NDArray[Any] | None = None
        self._rhythm = self._run = 0  # the most repeats that the rhythm has in a row, and those so far
        self._fresh_s = 0.0
        self._slot = -1
        self._gap = False

    def __iter__(self) -> Iterator[FilteredChunk]:
        start = []
        frames = 0
        size = 0
        for chunk in self._chunks:
            start.append(chunk)
            frames = frames + len(chunk.ids) * bool(chunk.pixels.size)
            size = size + chunk.pixels.nbytes
            if frames >= PROBE_FRAMES or size > PROBE_BYTES:
                break
        self._learn([_sample(chunk.pixels[:PROBE_FRAMES]) for chunk in start if chunk.pixels.size])
        for chunk in chain((start.pop(0) for _ in range(len(start))), self._chunks):
            if chunk.pixels.size:
                yield from self._sift(chunk)
            else:
                self._last = None
                yield unfiltered(chunk)

    def _learn(self, samples: list[NDArray[np.float32]]) -> None:
        self.fps /= self._stride
        if not samples or self._stride > 1:
            return
        changes, shares = _changes(np.concatenate(samples)[:PROBE_FRAMES])
        if (changes > 0).sum() >= 4:
            self._recent.extend(zip(changes[changes > 0][:RECENT], shares[changes > 0], strict=False))
        repeats = []
        level = 0.0
        for change in changes.tolist():
            repeats.append(change <= REPEAT * level)
            level = level if repeats[-1] else change
        runs = [(repeat, len(list(run))) for repeat, run in groupby(repeats)][1:-1]
        fresh, repeated = ([length for repeat, length in runs if repeat is kind] for kind in (False, True))
        if len(repeated) < 4 or not _regular(fresh) or not _regular(repeated):
            return
        mask = np.array(repeats)
        fps = self.fps * np.mean(fresh) / (np.mean(fresh) + np.mean(repeated))
        distinct = np.median(changes[mask]) <= TYPICAL_REPEAT * np.median(changes[~mask])
        if distinct and np.median(shares[~mask]) >= NOISY / 2 and fps >= MIN_FPS:
            self.fps = round(float(fps), 3)
            self._rhythm = math.ceil(np.quantile(repeated, 0.8))
            self._recent.extend(zip(changes[~mask], shares[~mask], strict=True))

    def _sift(self, chunk: Chunk) -> Iterator[FilteredChunk]:
        pixels = chunk.pixels
        count = len(chunk.ids)
        gaps = chunk.gaps.copy()
        last = self._last if self._last is not None and self._last.shape == pixels.shape[1:] else None
        sample = np.concatenate([_sample(pixels[:1] if last is None else last[None]), _sample(pixels)])
        changes, shares = _changes(sample)
        held, frozen = np.zeros((2, count), bool)
        self._fresh_s = chunk.times_s[0] if last is None else self._fresh_s
        if self._stride > 1:
            slots = np.floor(chunk.times_s * self.fps + 0.5 / self._stride).astype(int)
            held = (np.diff(slots, prepend=self._slot) == 0) & ~gaps
            self._slot = int(slots[-1])
        elif self._rhythm or self._gap or not (changes.min() > 0 and changes.max() < CUT * sample.mean()):
            for at in range(last is None, count):
                before = pixels[at - 1] if at or last is None else last
                copy = changes[at] == 0 and np.array_equal(pixels[at], before)
                if not gaps[at] and self._repeats(changes[at], copy):
                    frozen[at] = self._gap = chunk.times_s[at] - self._fresh_s > GAP_FRAMES / self.fps
                    held[at] = not frozen[at]
                    self._run = self._run + 1
                    continue
                cut = not gaps[at] and not self._gap and self._is_cut(changes[at], sample[at], sample[at + 1])
                self.found.scene_cuts += cut
                self.found.frames_identical += bool(copy)
                gaps[at] |= cut or self._gap
                self._recent.append((changes[at], shares[at]))
                self._fresh_s = chunk.times_s[at]
                self._run = 0
                self._gap = False
            self.found.frames_repeated += int(held.sum() + frozen.sum())
        else:
            self._recent.extend(zip(changes[-RECENT:], shares[-RECENT:], strict=True))
            self._fresh_s = chunk.times_s[-1]
            self._run = 0
        self._last = pixels[-1]
        yield from _parts(replace(chunk, gaps=gaps), held, frozen)

    def _repeats(self, change: float, copy: bool) -> bool:
        if self._run < self._rhythm and change <= REPEAT * self._recent[-1][0]:
            return True
        return bool(copy and self._recent and median(share for _, share in self._recent) >= NOISY)

    def _is_cut(self, change: float, before: NDArray[np.float32], after: NDArray[np.float32]) -> bool:
        least = CUT * float(before.mean()) + CUT_FACTOR * max((change for change, _ in self._recent), default=math.inf)
        # A step in the light alone is no cut: the steadying takes that out.
        return bool(change > least and np.abs(after * before.mean() / max(after.mean(), 1) - before).mean() > least)


def unfiltered(chunk: Chunk) -> FilteredChunk:
    return FilteredChunk(chunk, chunk.times_s, np.zeros(len(chunk.ids), bool))


def _parts(chunk: Chunk, held: NDArray[np.bool_], frozen: NDArray[np.bool_]) -> Iterator[FilteredChunk]:
    # Leaving frames out copies the rest, so only a short stretch about them is cut from a long view.
    copied = np.unique(np.flatnonzero(held) // CHUNK_FRAMES) * CHUNK_FRAMES
    edges = sorted(
        {0, *copied, *np.minimum(copied + CHUNK_FRAMES, len(held)), *(np.flatnonzero(np.diff(frozen)) + 1), len(frozen)}
    )
    for part in map(slice, edges, edges[1:]):
        frames = chunk.part(part)
        if frozen[part.start]:
            yield FilteredChunk(
                replace(frames, pixels=without_pixels(len(frames.ids))), frames.times_s, held[part], True
            )
        else:
            yield FilteredChunk(frames.part(~held[part]) if held[part].any() else frames, frames.times_s, held[part])


def _sample(pixels: NDArray[Any]) -> NDArray[np.float32]:
    rows, columns = ((2 * np.arange(n) + 1) * side // (2 * n) for n, side in zip(GRID, pixels.shape[1:], strict=True))
    return pixels[:, rows[:, None], columns].reshape(len(pixels), -1).astype(np.float32)


def _changes(sample: NDArray[np.float32]) -> tuple[NDArray[Any], NDArray[Any]]:
    """From each frame to the next: the mean change, and the share of the pixels that changed at all."""
    steps = np.abs(np.diff(sample, axis=0))
    return steps.mean(1), (steps > 0).mean(1)


def _regular(lengths: list[int]) -> bool:
    return bool(np.ptp(np.quantile(lengths, (0.15, 0.85), method="nearest")) <= 1)
