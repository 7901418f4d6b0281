"""The temporal interpolation model."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fleeting.arrays import DeviceArray
from fleeting.errors import FleetingError
from fleeting.kernels.backends.base import Backend
from fleeting.kernels.backends.factory import backend_for
from fleeting.kernels.backends.portable import (
    BLOCK_LANES,
    BLOCK_ROWS,
    block_count,
    block_index,
    i32,
    thread_lane,
    thread_row,
    unsigned,
)

MAX_FRAMES = 4096  # in and out: the matrix grows with the square
STRETCH = 512  # pixels at a time, so that those of all the frames stay in cache


def tim(clip: DeviceArray, frames: int = 10) -> DeviceArray:
    """The temporal interpolation of Pfister et al. 2011: a (T, H, W) clip as `frames` frames over the same time.

    The result is float64, or float32 if the clip is, and may overshoot the clip's range. A CuPy array runs on the GPU
    and gives a CuPy array.
    """
    backend = backend_for(clip)
    clip = backend.xp.asarray(clip)
    if clip.ndim != 3 or clip.dtype.kind not in "iuf" or not clip.size:
        raise FleetingError(f"clip must be grey frames of shape (T, H, W), not {clip.dtype} of shape {clip.shape}")
    if not isinstance(frames, int | np.integer) or frames < 1 or max(frames, len(clip)) > MAX_FRAMES:
        raise FleetingError(f"frames and the clip's length must be 1 to {MAX_FRAMES}, not {frames} and {len(clip)}")
    kind = np.float32 if clip.dtype == np.float32 else np.float64
    clip = backend.xp.ascontiguousarray(clip, clip.dtype if clip.dtype in (np.uint8, np.uint16) else kind)
    return mix_frames(backend, clip, np.arange(len(clip)), tim_matrix(len(clip), frames).astype(kind))


@lru_cache(64)
def tim_matrix(length: int, frames: int) -> NDArray[np.float64]:
    """(frames, length). Pfister et al. 2011, eq. 5 to 9: a path graph's eigenvectors are cosines: no SVD."""
    waves = np.pi * np.arange(1, length) / length
    given = np.arange(length) + 0.5
    wanted = np.linspace(0.5, length - 0.5, frames)
    return np.asarray(
        (1 + 2 * np.einsum("jk,ik->ji", np.cos(np.outer(wanted, waves)), np.cos(np.outer(given, waves)))) / length
    )


def mix_frames(
    backend: Backend, store: DeviceArray, slots: NDArray[np.integer], matrix: NDArray[np.floating]
) -> DeviceArray:
    """`matrix` times the frames `store[slots]`, which are not copied."""
    xp = backend.xp
    out = xp.zeros((len(matrix), *store.shape[1:]), matrix.dtype)
    flat = (a.reshape(len(a), -1) for a in (out, store))
    plan = map(xp.asarray, (slots.astype(np.int32), matrix))
    backend.run(_mix, -(-out[0].size // STRETCH), *flat, *plan)
    return out


def _mix(out: DeviceArray, store: DeviceArray, slots: DeviceArray, matrix: DeviceArray) -> None:
    """Four frames are added at a time, which spares three of every four reads and writes of the sum."""
    length = i32(slots.shape[0])
    size = i32(out.shape[1])
    for start in range(block_index() * STRETCH, size, block_count() * STRETCH):
        count = min(size - start, i32(STRETCH))
        for j in range(thread_row(), i32(out.shape[0]), BLOCK_ROWS):
            row = out[j]
            weights = matrix[j]
            for i in range(0, length - 3, 4):
                a = store[slots[i]]
                b = store[slots[i + 1]]
                c = store[slots[i + 2]]
                d = store[slots[i + 3]]
                wa = weights[i]
                wb = weights[i + 1]
                wc = weights[i + 2]
                wd = weights[i + 3]
                for k in range(thread_lane(), count, BLOCK_LANES):
                    x = unsigned(start + k)
                    row[x] += wa * a[x] + wb * b[x] + wc * c[x] + wd * d[x]
            for i in range(length - length % 4, length):
                weight = weights[i]
                source = store[slots[i]]
                for k in range(thread_lane(), count, BLOCK_LANES):
                    row[unsigned(start + k)] += weight * source[unsigned(start + k)]
