"""The temporal interpolation model (TIM), which resamples a clip to another number of frames.

Each new frame is a weighted sum of the given ones, and the weights depend only on the two numbers of frames.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fleeting.arrays import DeviceArray
from fleeting.errors import FleetingError
from fleeting.kernels.arguments import to_int, to_pixels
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

MAX_FRAMES = 4096  # given or wanted. The matrix of weights grows with their product
PIXELS_PER_ITEM = 512  # few enough that those of all the frames stay in cache


def tim(clip: DeviceArray, frames: int = 10) -> DeviceArray:
    """Resample a clip to another number of frames over the same time, by the method of Pfister et al. 2011.

    Parameters
    ----------
    clip : array of shape (T, H, W)
        From 1 to 4096 grey frames. A CuPy array is processed on the GPU.
    frames : int, default 10
        The number of frames to return, from 1 to 4096.

    Returns
    -------
    array of shape (frames, H, W)
        Grey levels on the clip's own scale, which may overshoot its range. They are float32 if the clip is, and
        otherwise float64. It is a CuPy array if `clip` is one.

    Raises
    ------
    FleetingError
        If an argument has the wrong type, shape or range, or if the GPU fails.
    """
    frames = to_int(frames, "frames")
    backend = backend_for(clip)
    with backend.translate_errors():
        clip = to_pixels(backend.xp, clip, "clip")
        if not (1 <= frames <= MAX_FRAMES and 1 <= len(clip) <= MAX_FRAMES):
            raise FleetingError(f"frames and the clip's length must be 1 to {MAX_FRAMES}, not {frames} and {len(clip)}")
        precision = np.float32 if clip.dtype == np.float32 else np.float64
        clip = backend.xp.ascontiguousarray(clip, clip.dtype if clip.dtype in (np.uint8, np.uint16) else precision)
        return mix_frames(backend, clip, np.arange(len(clip)), tim_matrix(len(clip), frames).astype(precision))


@lru_cache(64)
def tim_matrix(length: int, frames: int) -> NDArray[np.float64]:
    """Return the (frames, length) weights that resample a clip of `length` frames (Pfister et al. 2011, eq. 5 to 9).

    The eigenvectors of a path graph are cosines, so the paper's singular value decomposition is not needed.
    """
    frequencies = np.pi * np.arange(1, length) / length
    given_times = np.arange(length) + 0.5
    wanted_times = np.linspace(0.5, length - 0.5, frames)
    given_cosines = np.cos(np.outer(given_times, frequencies))
    wanted_cosines = np.cos(np.outer(wanted_times, frequencies))
    return np.asarray((1 + 2 * np.einsum("jk,ik->ji", wanted_cosines, given_cosines)) / length)


def mix_frames(
    backend: Backend, frames: DeviceArray, indices: NDArray[np.integer], matrix: NDArray[np.floating]
) -> DeviceArray:
    """Return `matrix` times `frames[indices]`, in the type of `matrix`, without copying those frames."""
    xp = backend.xp
    out = xp.zeros((len(matrix), *frames.shape[1:]), matrix.dtype)
    flat_out = out.reshape(len(out), -1)
    flat_frames = frames.reshape(len(frames), -1)
    items = math.ceil(flat_out.shape[1] / PIXELS_PER_ITEM)
    backend.run(_mix, items, flat_out, flat_frames, xp.asarray(indices.astype(np.int32)), xp.asarray(matrix))
    return out


def _mix(out: DeviceArray, frames: DeviceArray, indices: DeviceArray, matrix: DeviceArray) -> None:
    """Add the weighted frames to `out`. Taking four at a time spares three of every four reads and writes of it."""
    length = i32(indices.shape[0])
    size = i32(out.shape[1])
    for start in range(block_index() * PIXELS_PER_ITEM, size, block_count() * PIXELS_PER_ITEM):
        count = min(size - start, i32(PIXELS_PER_ITEM))
        for j in range(thread_row(), i32(out.shape[0]), BLOCK_ROWS):
            row = out[j]
            weights = matrix[j]
            for i in range(0, length - 3, 4):
                a = frames[indices[i]]
                b = frames[indices[i + 1]]
                c = frames[indices[i + 2]]
                d = frames[indices[i + 3]]
                weight_a = weights[i]
                weight_b = weights[i + 1]
                weight_c = weights[i + 2]
                weight_d = weights[i + 3]
                for k in range(thread_lane(), count, BLOCK_LANES):
                    x = unsigned(start + k)
                    row[x] += weight_a * a[x] + weight_b * b[x] + weight_c * c[x] + weight_d * d[x]
            for i in range(length - length % 4, length):
                weight = weights[i]
                frame = frames[indices[i]]
                for k in range(thread_lane(), count, BLOCK_LANES):
                    row[unsigned(start + k)] += weight * frame[unsigned(start + k)]
