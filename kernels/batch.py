"""Takes a face's frames up once, and brings only poses and bins back, while the caller does other work."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleeting.arrays import DeviceArray, Float32Array
from fleeting.kernels.backends.base import Backend, Shape, StagingBuffer
from fleeting.kernels.hog3d.descriptor import CellPooler, RegionHistograms
from fleeting.kernels.params import BINS, FIT_SIZE, TERMS, DescriptorParams, HeadModel, Mask
from fleeting.kernels.stabilize import MAX_BATCH_FRAMES, Stabilizer

BATCH_BYTES = 96 << 20


class BatchResult(NamedTuple):
    """What one batch gave. The frames that it describes lag the frames that it was given by the descriptor's delay."""

    new_fits: Float32Array  # (frames given, FIT_SIZE)
    fits: Float32Array  # (frames described, FIT_SIZE)
    bins: Float32Array  # (frames described, regions, BINS)
    sums: Float32Array  # (frames described, flow points, TERMS)
    patches: DeviceArray  # of the frames described, in the backend's memory. Valid until the second `start` from now


class BatchProcessor:
    """Call `lay_out`, then `start` and `result` in turn."""

    def __init__(self, backend: Backend, head: HeadModel, pose: Float32Array, gain: float, frame: NDArray[Any]) -> None:
        self._backend = backend
        self._queue = backend.queue()
        self._steadier = Stabilizer(backend, head, pose, gain)
        self._frame_shape = frame.shape
        self._dtype = frame.dtype
        self._patch_shape = head.depth.shape
        self.most_frames = max(1, min(MAX_BATCH_FRAMES, BATCH_BYTES // frame.nbytes))
        self.glide = self._steadier.glide
        self._capacity = 0
        self._side = 0
        # The patches that the temporal filter may still need, their fits, and the first that has not been described.
        self._cube, self._fits = (backend.xp.empty((0, *row), np.float32) for row in (self._patch_shape, (FIT_SIZE,)))
        self._next = self._new = self._described = 0
        self._ahead: tuple[NDArray[Any], DeviceArray] | None = None

    def lay_out(self, descriptor: DescriptorParams, masks: Sequence[Mask], windows: Float32Array) -> None:
        """The descriptor's delay must stay the same."""
        self.close()
        shape = self._patch_shape[0], self._patch_shape[1]
        self._describer = RegionHistograms(self._backend, shape, np.dtype(np.float32), descriptor, masks, cells=True)
        self._pooler = CellPooler(self._backend, windows)
        self._delay = descriptor.delay
        self._room = self._describer.room(self._capacity + self._delay)

    def _shapes(self, held: int, described: int) -> tuple[Shape, ...]:
        return (held, FIT_SIZE), (described, self._describer.regions, BINS), (described, self._pooler.sites, TERMS)

    def _grow(self, frames: int) -> None:
        self.close()
        self._capacity = capacity = max(frames, min(2 * self._capacity, self.most_frames))
        empty = self._backend.xp.empty
        described = capacity + self._delay
        held = capacity + 2 * self._delay
        self._frames = [empty((capacity, *self._frame_shape), self._dtype) for _ in range(2)]
        self._patches = [empty((held, *self._patch_shape), np.float32) for _ in range(2)]
        self._parcels = [StagingBuffer(self._backend, *self._shapes(held, described)) for _ in range(2)]
        self._room = self._describer.room(described)
        self._backend.copy(cube := self._patches[self._side][: len(self._cube)], self._cube)
        self._backend.copy(fits := self._parcels[self._side].divide(self._fits.shape)[0], self._fits)
        self._queue.reset()
        self._cube = cube
        self._fits = fits

    def start(self, frames: NDArray[Any], following: NDArray[Any] | None = None) -> None:
        """`following` will be the next call's `frames`, and goes up meanwhile. No frames means that none will come."""
        count = len(frames)
        most = max(len(frames), 0 if following is None else len(following), 1)
        if most > self._capacity:
            self._grow(most)
        self._side = side = 1 - self._side
        ahead = self._ahead
        self._ahead = None
        pixels = ahead[1] if ahead and ahead[0] is frames else self._queue.upload(frames, self._frames[side])
        old_cube = self._cube
        old_fits = self._fits
        stale = max(0, self._next - self._delay)
        kept = len(old_cube) - stale
        first = self._next - stale
        cube = self._patches[side][: kept + count]
        parcel = self._parcels[side]
        described = max(0, len(cube) - first - (self._delay if count else 0))
        fits, bins, sums = parcel.divide(*self._shapes(len(cube), described))

        def work() -> None:
            if kept:
                self._backend.copy(cube[:kept], old_cube[stale:])
                self._backend.copy(fits[:kept], old_fits[stale:])
            if count:
                self._steadier(pixels, cube[kept:], fits[kept:])
            if described:
                histograms, cells = (array[:described] for array in self._room)
                self._describer.fill(bins, cube, first, histograms, cells)
                self._pooler.fill(sums, cells)
            parcel.send()

        self._queue.start(work, count, (count, side, stale, kept, first))
        self._cube = cube
        self._fits = fits
        self._next = first + described
        self._new = count
        self._described = described
        if following is not None:
            self._ahead = following, self._queue.upload(following, self._frames[1 - side])

    def result(self) -> BatchResult:
        self._queue.wait()
        fits, bins, sums = self._parcels[self._side].opened()
        described = slice(self._next - len(bins), self._next)
        return BatchResult(fits[len(fits) - self._new :], fits[described], bins, sums, self._cube[described])

    def take_back(self, frames: int) -> int:
        """Forget the last result's newest frames. Returns how many of those that it described still hold."""
        kept = len(self._cube) - frames
        spoilt = min(frames, self._described)
        self._cube = self._cube[:kept]
        self._fits = self._fits[:kept]
        self._next = self._next - spoilt
        return self._described - spoilt

    def close(self) -> None:
        """Wait until nothing reads the caller's frames."""
        self._queue.reset()
        self._ahead = None
