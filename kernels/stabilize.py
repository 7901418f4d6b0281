"""Stabilizes a face: follows its pose from frame to frame, and warps it into a patch in which the head is still.

This module holds the arrays and makes the launches. `registration` has the kernel.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.arrays import DeviceArray, Float32Array, Float64Array
from fleeting.kernels.backends.base import Backend
from fleeting.kernels.params import ALIGN_CELL, FIT_SIZE, GAIN, KEY_FIT, TERMS, HeadModel
from fleeting.kernels.registration import KEY_PLANES, SYSTEM_SHAPE, register_frames
from fleeting.kernels.warp import GRID_SIZE, PYRAMID_GRIDS, PYRAMID_IMAGES

MAX_BATCH_FRAMES = 256  # in one call
MAX_SCRATCH_BYTES = 256 << 20  # so fewer frames of a very large face are stabilized at once
MIN_FRAMES_PER_THREAD = 8
WARPS = 32


class Stabilizer:
    """Follows one face from a known 2x4 `pose`, and a `gain` that brings its skin to MEAN_LEVEL.

    All of its state lives in device arrays, so that a recording of one call can be replayed for the next.
    """

    def __init__(self, backend: Backend, head: HeadModel, pose: Float32Array, gain: float) -> None:
        xp = backend.xp
        surface = _make_surface(head)
        half_surface = _block_mean(surface, 2)
        half_height, half_width = half_surface.shape[1:]
        cells = _describe_cells(half_surface, head.weights)
        bounds = np.stack([surface.min((1, 2)), surface.max((1, 2))], axis=1)
        model = (surface, half_surface, head.weights, cells, bounds, head.tolerances)

        # A ring with a slot for each key frame that one call may meet.
        states = np.zeros((MAX_BATCH_FRAMES // head.key_period + 3, 2, FIT_SIZE), np.float32)
        states[0, KEY_FIT, :GAIN] = pose.ravel()
        states[0, KEY_FIT, GAIN] = gain
        keys = xp.zeros((len(states), KEY_PLANES, half_height, half_width), np.float32)
        frame_counter = xp.zeros(1, np.int32)

        self._backend = backend
        self._every_frame_is_key = head.key_period == 1
        self._correction = xp.zeros(FIT_SIZE, np.float32)
        self._arguments = (
            frame_counter,
            np.int32(head.key_period),
            xp.asarray(states),
            keys,
            self._correction,
            *(xp.asarray(np.ascontiguousarray(array, np.float32)) for array in model),
            np.float32(head.eye_px / 2),
            np.int32(head.halvings),
        )

        side = _pyramid_side(pose, bounds, head.halvings)
        pyramid_bytes = 4 * PYRAMID_IMAGES * side * side
        self._parallel_frames = max(1, min(backend.parallel_frames, MAX_SCRATCH_BYTES // pyramid_bytes))
        scratch_shapes = (  # in the order of the last arguments of `register_frames`
            (PYRAMID_IMAGES, side, side),
            (PYRAMID_GRIDS, GRID_SIZE),
            (half_height, half_width),
            (half_height // ALIGN_CELL, TERMS, half_width),
            (TERMS, cells.shape[1]),
            SYSTEM_SHAPE,
        )
        self._scratch = [xp.zeros((self._parallel_frames, *shape), np.float32) for shape in scratch_shapes]

    def set_correction(self, change: Float32Array) -> None:
        """Correct drift gradually: from now on, add this 2x4 `change` to the pose at each new key frame."""
        self._backend.copy(self._correction[:GAIN], change.astype(np.float32).ravel())

    def __call__(self, frames: DeviceArray, patches: DeviceArray, fits: DeviceArray) -> None:
        """Fill `patches` and `fits` for the next `frames`, of which there are at most MAX_BATCH_FRAMES."""
        register = partial(self._register, (frames, patches, fits))
        register(0, 0, len(frames), key_frames=True)
        if not self._every_frame_is_key:
            self._backend.spread(register, len(frames), MIN_FRAMES_PER_THREAD, self._parallel_frames)

    def _register(
        self, batch: tuple[DeviceArray, ...], part: int, start: int, stop: int, key_frames: bool = False
    ) -> None:
        """Register either the key frames or the others, from `start` to `stop`. Each `part` has its own scratch."""
        items = 1 if key_frames else min(stop - start, self._parallel_frames)
        scratch = [array[part:] for array in self._scratch] if part else self._scratch
        self._backend.run(
            register_frames,
            items,
            *batch,
            np.int32(start),
            np.int32(stop),
            np.bool_(key_frames),
            *self._arguments,
            *scratch,
            warps=WARPS,
        )


def _make_surface(head: HeadModel) -> Float64Array:
    """Return the u, v and depth of each patch pixel, as (3, height, width)."""
    rows, columns = np.indices(head.depth.shape)
    u = (columns - head.origin[0]) / head.eye_px
    v = (rows - head.origin[1]) / head.eye_px
    return np.stack([u, v, head.depth])


def _describe_cells(half_surface: Float64Array, weights: Float32Array) -> Float64Array:
    """Return (5, cells): the u, v and depth of each cell's weighted centre, then 1, then the sum of its weights."""
    area = _block_mean(weights, ALIGN_CELL).ravel() * ALIGN_CELL**2
    weighted_sums = _block_mean(half_surface * weights, ALIGN_CELL).reshape(3, -1) * ALIGN_CELL**2
    return np.vstack([weighted_sums / np.maximum(area, 1e-6), np.ones_like(area), area])


def _pyramid_side(pose: Float32Array, bounds: Float64Array, halvings: int) -> int:
    """Return the side, in pixels, of a scratch image that holds the face on its side and half as large again."""
    diagonal_px = 1.5 * np.linalg.norm(pose[:, :3], 2) * np.linalg.norm(np.ptp(bounds, axis=1))
    first_filter_stride = min(2, 2**halvings)
    return int(diagonal_px / first_filter_stride) + (32 << halvings)


def _block_mean(array: NDArray[Any], side: int) -> NDArray[Any]:
    """Return the mean of each square of `side` pixels, over the last two axes."""
    *leading, height, width = array.shape
    return np.asarray(array.reshape(*leading, height // side, side, width // side, side).mean((-3, -1)))
