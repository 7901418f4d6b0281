"""What the kernel machines are built from: the dot product and the intersection of each pair of histograms."""

import numpy as np
from numpy.typing import NDArray

from fleeting.arrays import DeviceArray
from fleeting.kernels.backends.base import Backend
from fleeting.kernels.backends.cuda_compiler import WARP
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

STRETCH = 1024  # values at a time: a few hundred rows of this stay in cache, and their float32 sum stays exact enough


def _compare(out: DeviceArray, a: DeviceArray, b: DeviceArray, start: int, stop: int) -> None:
    dot = zero()
    shared = zero()
    for k in range(start + thread_lane(), stop, BLOCK_LANES):
        ours = a[unsigned(k)]
        theirs = b[unsigned(k)]
        dot += ours * theirs
        shared += ours if ours < theirs else theirs
    out[0, thread_lane()] += dot
    out[1, thread_lane()] += shared


allow_reordering(_compare)


def _compare_all(out: DeviceArray, rows: DeviceArray, others: DeviceArray) -> None:
    size = i32(rows.shape[1])
    for start in range(0, size, STRETCH):
        for j in range(block_index(), i32(others.shape[0]), block_count()):
            for i in range(thread_row(), i32(rows.shape[0]), BLOCK_ROWS):
                _compare(out[j, i], rows[i], others[j], start, min(start + STRETCH, size))


def compare_histograms(backend: Backend, rows: DeviceArray, others: DeviceArray) -> NDArray[np.float64]:
    """(2, rows, others) on the host: dot products, then intersections (Pfister et al. 2011, eq. 3)."""
    out = backend.xp.zeros((len(others), len(rows), 2, WARP if backend.name == "cuda" else 1), np.float64)
    backend.run(_compare_all, len(others), out, rows, others)
    return np.asarray(backend.to_host(out.sum(-1)).T)
