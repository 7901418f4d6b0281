"""Drives the steadying kernel."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.arrays import DeviceArray, Float32Array
from fleeting.kernels.backends.base import Backend
from fleeting.kernels.params import ALIGN_CELL, FIT_SIZE, GAIN, KEY_FIT, TERMS, HeadModel
from fleeting.kernels.registration import register_frames
from fleeting.kernels.warp import GRID_SIZE

MAX_BATCH_FRAMES = 256  # in one call
SCRATCH_BYTES = 256 << 20  # a very large face is steadied by fewer teams
FRAMES_A_THREAD = 8
WARPS = 32


class Stabilizer:
    """Follows one face from a known pose. All of its state lives in the backend's arrays, so calls can be replayed."""

    def __init__(self, backend: Backend, head: HeadModel, pose: Float32Array, gain: float) -> None:
        xp = backend.xp
        (height, width) = head.depth.shape
        rows, columns = np.mgrid[:height, :width]
        surface = np.stack(
            [(columns - head.origin[0]) / head.eye_px, (rows - head.origin[1]) / head.eye_px, head.depth]
        )
        half_surface = _block_mean(surface, 2)
        area = _block_mean(head.weights, ALIGN_CELL).ravel() * ALIGN_CELL**2
        centres = _block_mean(half_surface * head.weights, ALIGN_CELL).reshape(3, -1) * ALIGN_CELL**2
        places = np.vstack([centres / np.maximum(area, 1e-6), np.ones_like(area), area])
        bounds = np.stack([surface.min((1, 2)), surface.max((1, 2))], axis=1)
        states = np.zeros((MAX_BATCH_FRAMES // head.key_frames + 3, 2, FIT_SIZE), np.float32)
        states[0, KEY_FIT, : GAIN + 1] = *pose.ravel(), gain
        # Room for the face to turn on its side and to come half as near again.
        reach = 1.5 * np.linalg.norm(pose[:, :3], 2) * np.linalg.norm(np.ptp(bounds, axis=1))
        side = int(reach / min(2, 2**head.halvings)) + (32 << head.halvings)
        self._backend = backend
        self._teams = max(1, min(backend.teams, SCRATCH_BYTES // (12 * side * side)))
        self._only_keys = head.key_frames == 1
        self._glide = xp.zeros(FIT_SIZE, np.float32)
        keys = xp.zeros((len(states), 3, height // 2, width // 2), np.float32)
        constants = surface, half_surface, head.weights, places, bounds, head.tolerances
        self._arguments = (
            xp.zeros(1, np.int32),
            np.int32(head.key_frames),
            xp.asarray(states),
            keys,
            self._glide,
            *(xp.asarray(np.ascontiguousarray(array, np.float32)) for array in constants),
            np.float32(head.eye_px / 2),
            np.int32(head.halvings),
        )
        shapes = (
            (3, side, side),
            (4, GRID_SIZE),
            (height // 2, width // 2),
            (height // 2 // ALIGN_CELL, TERMS, width // 2),
            (TERMS, len(area)),
            (10, 9),
        )
        self._scratch = [xp.zeros((self._teams, *shape), np.float32) for shape in shapes]

    def glide(self, change: Float32Array) -> None:
        """From now on, add this 2x4 `change` to the pose at each new key frame."""
        self._backend.copy(self._glide[:GAIN], change.astype(np.float32).ravel())

    def __call__(self, frames: DeviceArray, patches: DeviceArray, fits: DeviceArray) -> None:
        """Fill `patches` and `fits` for the next frames, of which there are at most MAX_BATCH_FRAMES."""

        def run(part: int, start: int, stop: int, key_frames: bool = False) -> None:
            self._backend.run(
                register_frames,
                1 if key_frames else min(stop - start, self._teams),
                frames,
                patches,
                fits,
                np.int32(start),
                np.int32(stop),
                np.bool_(key_frames),
                *self._arguments,
                *([array[part:] for array in self._scratch] if part else self._scratch),
                warps=WARPS,
            )

        run(0, 0, len(frames), key_frames=True)
        if not self._only_keys:
            self._backend.spread(run, len(frames), FRAMES_A_THREAD, self._teams)


def _block_mean(array: NDArray[Any], side: int) -> NDArray[Any]:
    *lead, height, width = array.shape
    return np.asarray(array.reshape(*lead, height // side, side, width // side, side).mean((-3, -1)))
