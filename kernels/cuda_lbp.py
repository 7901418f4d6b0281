"""LBP-TOP on CUDA. A thread block counts one block of one clip, in shared memory. Integer sums repeat exactly."""

import numpy as np

from fleeting.kernels.cuda_jit import block_x, block_y, jit, shared_memory
from fleeting.kernels.patterns import PATTERNS, PLANES, code
from fleeting.kernels.spec import DeviceArray
from fleeting.kernels.team import BLOCK_LANES, BLOCK_ROWS, i32, sync, thread_index

WARPS = 4
BINS_PER_BLOCK = PLANES * PATTERNS
RING = 0, 0, 0, 0, 0  # a `circle`, set at the launch: neighbours in a row then share one address


def count_on_cuda(
    counts: DeviceArray,
    clips: DeviceArray,
    height: int,
    width: int,
    along_y: DeviceArray,
    along_x: DeviceArray,
    along_t: DeviceArray,
    bins: DeviceArray,
) -> None:
    """Fill `counts` (clips, blocks, planes x patterns) from (clips, pixels)."""
    ours, pixels = shared_memory(np.int32, BINS_PER_BLOCK), clips[block_x()]
    for k in range(thread_index(), BINS_PER_BLOCK, BLOCK_ROWS * BLOCK_LANES):
        ours[k] = 0
    sync()
    spans, columns = i32(along_t.shape[0]) - 1, i32(along_x.shape[0]) - 1
    span, column, row = block_y() % spans, block_y() // spans % columns, block_y() // (spans * columns)
    across = along_x[column + 1] - along_x[column]
    radius, near, a, b, c = RING[0], RING[1], RING[2], RING[3], RING[4]
    for k in range(thread_index(), across * (along_y[row + 1] - along_y[row]), BLOCK_ROWS * BLOCK_LANES):
        place = (along_y[row] + k // across) * width + along_x[column] + k % across
        for t in range(along_t[span], along_t[span + 1]):
            at = t * height * width + place
            jit.atomic_add(ours, i32(bins[code(pixels, at, 1, width, radius, near, a, b, c)]), 1)
            jit.atomic_add(ours, PATTERNS + bins[code(pixels, at, 1, height * width, radius, near, a, b, c)], 1)
            jit.atomic_add(ours, 2 * PATTERNS + bins[code(pixels, at, width, height * width, radius, near, a, b, c)], 1)
    sync()
    for k in range(thread_index(), BINS_PER_BLOCK, BLOCK_ROWS * BLOCK_LANES):
        counts[block_x(), block_y(), k] = ours[k]
