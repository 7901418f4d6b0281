"""The dot product and the intersection of every pair of histograms, from which the SVM's kernels are built."""

import numpy as np
from numpy.typing import NDArray

from fleeting.arrays import DeviceArray
from fleeting.kernels.backends.base import Backend
from fleeting.kernels.backends.cuda import CudaBackend
from fleeting.kernels.backends.portable import (
    BLOCK_LANES,
    BLOCK_ROWS,
    allow_reordering,
    block_count,
    block_index,
    i32,
    thread_lane,
    thread_row,
    unsigned,
    zero,
)

# Values that are summed at a time. A few hundred rows of this length stay in cache, and float32 is exact enough for it.
SLICE_LENGTH = 1024

# Bounds on one launch. On CUDA a pair takes 512 bytes of partial sums, and Windows resets a GPU that is busy for 2 s.
MAX_PAIRS = 1 << 16
MAX_VALUES = 1 << 30  # pairs, times the length of a histogram
MAX_ROWS = 256


def compare_histograms(backend: Backend, rows: DeviceArray, others: DeviceArray) -> NDArray[np.float64]:
    """Compare each of `rows` with each of `others`, which are float32 device arrays of (histograms, values).

    Return (2, rows, others) on the host: the dot products, and then the intersections (Pfister et al. 2011, eq. 3).
    """
    max_pairs = max(1, min(MAX_PAIRS, MAX_VALUES // max(rows.shape[1], 1)))
    row_step = max(1, min(len(rows), MAX_ROWS, max_pairs))
    other_step = max_pairs // row_step
    results = np.empty((len(others), len(rows), 2), np.float64)
    with backend.translate_errors():
        for i in range(0, len(rows), row_step):
            for j in range(0, len(others), other_step):
                piece = _compare_piece(backend, rows[i : i + row_step], others[j : j + other_step])
                results[j : j + other_step, i : i + row_step] = piece
    return results.T


def _compare_piece(backend: Backend, rows: DeviceArray, others: DeviceArray) -> NDArray[np.float64]:
    """Return (others, rows, 2) from one launch. Each lane of a warp keeps its own partial sums."""
    lanes = backend.warp_size if isinstance(backend, CudaBackend) else 1
    partial_sums = backend.xp.zeros((len(others), len(rows), 2, lanes), np.float64)
    backend.run(_compare_all, len(others), partial_sums, rows, others)
    return backend.to_host(partial_sums.sum(-1))


def _compare_all(out: DeviceArray, rows: DeviceArray, others: DeviceArray) -> None:
    """Add to `out` (others, rows, 2, lanes). Each of `others` is one item, and a warp takes one pair."""
    length = i32(rows.shape[1])
    for start in range(0, length, SLICE_LENGTH):
        for j in range(block_index(), i32(others.shape[0]), block_count()):
            for i in range(thread_row(), i32(rows.shape[0]), BLOCK_ROWS):
                _compare_slice(out[j, i], rows[i], others[j], start, min(start + SLICE_LENGTH, length))


def _compare_slice(out: DeviceArray, a: DeviceArray, b: DeviceArray, start: int, stop: int) -> None:
    dot = zero()
    intersection = zero()
    for k in range(start + thread_lane(), stop, BLOCK_LANES):
        a_value = a[unsigned(k)]
        b_value = b[unsigned(k)]
        dot += a_value * b_value
        intersection += a_value if a_value < b_value else b_value
    out[0, thread_lane()] += dot
    out[1, thread_lane()] += intersection


allow_reordering(_compare_slice)
