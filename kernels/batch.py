"""Runs a face's frames through the backend, one batch at a time, while the caller does other work.

A batch is uploaded once. The backend stabilizes each frame into a patch, describes the patches by histograms, and sums
their gradient products for the optical flow. Only the fits, histograms and sums come back, in one copy.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleeting.arrays import DeviceArray, Float32Array
from fleeting.kernels.backends.base import Backend, Shape, StagingBuffer
from fleeting.kernels.hog3d.descriptor import CellPooler, RegionHistograms
from fleeting.kernels.params import BINS, FIT_SIZE, TERMS, DescriptorParams, HeadModel, Mask
from fleeting.kernels.stabilize import MAX_BATCH_FRAMES, Stabilizer

MAX_BATCH_BYTES = 96 << 20  # of frames


class BatchResult(NamedTuple):
    """What one batch gave.

    The temporal filter needs a few later frames, so the frames that a batch describes lag those that it was given.
    """

    new_fits: Float32Array  # (frames given, FIT_SIZE)
    fits: Float32Array  # (frames described, FIT_SIZE)
    bins: Float32Array  # (frames described, regions, BINS)
    sums: Float32Array  # (frames described, flow points, TERMS)
    patches: DeviceArray  # of the frames described, in the backend's memory. The second `start` from now reuses it


class BatchProcessor:
    """Stabilizes and describes one face, which has this `pose` in the first `frame`.

    Call `set_layout`, then `start` and `result` in turn. Buffers come in pairs that are used alternately, so the caller
    may read one batch's patches while the backend works on the next.
    """

    def __init__(self, backend: Backend, head: HeadModel, pose: Float32Array, gain: float, frame: NDArray[Any]) -> None:
        self.max_frames = max(1, min(MAX_BATCH_FRAMES, MAX_BATCH_BYTES // frame.nbytes))  # in one batch
        self._backend = backend
        self._queue = backend.queue()
        self._stabilizer = Stabilizer(backend, head, pose, gain)
        self._frame_shape = frame.shape
        self._frame_dtype = frame.dtype
        self._patch_shape = (head.depth.shape[0], head.depth.shape[1])
        self._capacity = 0  # the largest batch that the buffers hold
        self._side = 0  # which buffer of each pair the last batch used
        self._uploaded: tuple[NDArray[Any], DeviceArray] | None = None  # the next batch, on the host and the backend
        # The patches that the temporal filter may still need, their fits, and how many of them have been described.
        self._patches = backend.xp.empty((0, *self._patch_shape), np.float32)
        self._fits = backend.xp.empty((0, FIT_SIZE), np.float32)
        self._described = 0
        # How many frames the last batch was given, and how many it described.
        self._last_given = 0
        self._last_described = 0

    def set_layout(self, descriptor: DescriptorParams, masks: Sequence[Mask], windows: Float32Array) -> None:
        """Set the descriptor, the regions' masks and the flow points' windows for the batches to come.

        The descriptor's delay must be the same in every call.
        """
        self.close()
        self._describer = RegionHistograms(
            self._backend, self._patch_shape, np.dtype(np.float32), descriptor, masks=masks, cells=True
        )
        self._pooler = CellPooler(self._backend, windows)
        self._delay = descriptor.delay
        self._scratch = self._describer.allocate_scratch(self._capacity + self._delay)

    def correct_drift(self, correction: Float32Array) -> None:
        """Add this 2x4 change to the pose at each key frame from the next batch on."""
        self._stabilizer.set_correction(correction)

    def start(self, frames: NDArray[Any], following: NDArray[Any] | None = None) -> None:
        """Queue the work on a batch, and return without waiting for it.

        `following` must be the next call's `frames`, and is uploaded meanwhile. An empty batch means that no more
        frames will come, and describes those that the temporal filter was holding back.
        """
        given = len(frames)
        largest = max(given, 0 if following is None else len(following), 1)
        if largest > self._capacity:
            self._grow(largest)
        self._side = 1 - self._side
        pixels = self._upload(frames)

        # This side's buffers begin with the earlier patches that the filter still reaches, and the new ones follow.
        stale = max(0, self._described - self._delay)
        kept_patches = self._patches[stale:]
        kept_fits = self._fits[stale:]
        kept = len(kept_patches)
        patches = self._patch_buffers[self._side][: kept + given]
        first = self._described - stale  # the index in `patches` of the first to describe
        held_back = self._delay if given else 0
        to_describe = max(0, len(patches) - first - held_back)
        staging = self._staging_buffers[self._side]
        fits, bins, sums = staging.divide(*self._result_shapes(len(patches), to_describe))

        def work() -> None:
            if kept:
                self._backend.copy(patches[:kept], kept_patches)
                self._backend.copy(fits[:kept], kept_fits)
            if given:
                self._stabilizer(pixels, patches[kept:], fits[kept:])
            if to_describe:
                histograms, cells = self._scratch
                self._describer.fill(bins, patches, first, histograms[:to_describe], cells[:to_describe])
                self._pooler.fill(sums, cells[:to_describe])
            staging.send()

        # These decide every address and size in `work`, so a backend may replay work that has the same key.
        key = (given, self._side, stale, kept, first)
        self._queue.start(work, given, key)
        self._patches = patches
        self._fits = fits
        self._described = first + to_describe
        self._last_given = given
        self._last_described = to_describe
        if following is not None:
            self._uploaded = (following, self._queue.upload(following, self._frame_buffers[1 - self._side]))

    def result(self) -> BatchResult:
        """Wait for the batch that was last started, and return what it gave."""
        self._queue.wait()
        fits, bins, sums = self._staging_buffers[self._side].receive()
        described = slice(self._described - self._last_described, self._described)
        return BatchResult(
            new_fits=fits[len(fits) - self._last_given :],
            fits=fits[described],
            bins=bins,
            sums=sums,
            patches=self._patches[described],
        )

    def discard_newest(self, frames: int) -> int:
        """Forget the last batch's newest frames, in which the face was lost.

        Return how many of the frames that it described are still valid. Those that the temporal filter mixed with a
        discarded frame are not, and an empty batch will describe them again.
        """
        kept = len(self._patches) - frames
        spoiled = min(frames, self._last_described)
        self._patches = self._patches[:kept]
        self._fits = self._fits[:kept]
        self._described -= spoiled
        return self._last_described - spoiled

    def close(self) -> None:
        """Wait until the backend no longer reads the caller's frames. More batches may be started afterwards."""
        self._queue.reset()
        self._uploaded = None

    def _upload(self, frames: NDArray[Any]) -> DeviceArray:
        """Return the frames in the backend's memory, uploading them unless the last `start` already did."""
        uploaded = self._uploaded
        self._uploaded = None
        if uploaded is not None and uploaded[0] is frames:
            return uploaded[1]
        return self._queue.upload(frames, self._frame_buffers[self._side])

    def _result_shapes(self, patches: int, described: int) -> tuple[Shape, Shape, Shape]:
        """Return the shapes of the fits, the bins and the sums."""
        return (
            (patches, FIT_SIZE),
            (described, self._describer.region_count, BINS),
            (described, self._pooler.point_count, TERMS),
        )

    def _grow(self, frames: int) -> None:
        """Replace the buffers with ones that hold a batch of this size, and move the kept patches into them."""
        self.close()
        self._capacity = max(frames, min(2 * self._capacity, self.max_frames))
        max_described = self._capacity + self._delay
        max_patches = self._capacity + 2 * self._delay
        result_shapes = self._result_shapes(max_patches, max_described)
        empty = self._backend.xp.empty
        self._frame_buffers = [empty((self._capacity, *self._frame_shape), self._frame_dtype) for _ in range(2)]
        self._patch_buffers = [empty((max_patches, *self._patch_shape), np.float32) for _ in range(2)]
        self._staging_buffers = [StagingBuffer(self._backend, *result_shapes) for _ in range(2)]
        self._scratch = self._describer.allocate_scratch(max_described)

        patches = self._patch_buffers[self._side][: len(self._patches)]
        fits = self._staging_buffers[self._side].divide(self._fits.shape)[0]
        self._backend.copy(patches, self._patches)
        self._backend.copy(fits, self._fits)
        self._queue.reset()  # the copies must end before the old arrays are freed
        self._patches = patches
        self._fits = fits
