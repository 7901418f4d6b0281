"""Local binary patterns on three orthogonal planes.

A voxel's local binary pattern in one plane (Zhao & Pietikäinen 2007). Shared by the CPU and CUDA paths.

LBP-TOP on the CPU. A strip of rows is coded in one vectorised run, and counted while it is in cache.

LBP-TOP on CUDA. A thread block counts one block of one clip, in shared memory. Integer sums repeat exactly.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import numba
import numpy as np
from numpy.typing import NDArray

from fleeting.arrays import DeviceArray
from fleeting.errors import FleetingError
from fleeting.kernels.backends.base import Backend
from fleeting.kernels.backends.cpu_compiler import kernel
from fleeting.kernels.backends.cuda_compiler import block_x, block_y, jit, shared_memory
from fleeting.kernels.backends.factory import backend_for
from fleeting.kernels.backends.portable import BLOCK_LANES, BLOCK_ROWS, Number, i32, sync, thread_index, unsigned

PLANES, PATTERNS = 3, 59  # XY, XT and YT; the 58 uniform patterns, and one bin for all others
UNIT = 1 << 15  # of the bilinear weights: the most that keeps 16-bit pixels within 32 bits
# A circle: its radius; how far along each axis the nearest pixel of a diagonal sample is; and that sample's weights.
RADIUS, NEAR, NEAR_WEIGHT, SIDE_WEIGHT, FAR_WEIGHT = range(5)


def circle(radius: int) -> NDArray[np.int32]:
    near, share = divmod(radius / math.sqrt(2), 1)
    side = round(UNIT * share * (1 - share))
    far = round(UNIT * share * share)
    return np.array([radius, near, UNIT - 2 * side - far, side, far], np.int32)


def uniform_bins() -> NDArray[np.uint8]:
    """Each code's bin. Uniform codes, whose bits change at most twice round the circle, go in rising order."""
    codes = np.arange(256)
    uniform = np.bitwise_count(codes ^ (codes >> 1 | (codes & 1) << 7)) <= 2
    return np.where(uniform, uniform.cumsum() - 1, PATTERNS - 1).astype(np.uint8)


def _pixel(pixels: DeviceArray, at: Number) -> Number:
    return i32(pixels[unsigned(at)])


def _diagonal(
    pixels: DeviceArray, at: Number, across: Number, down: Number, near: Number, a: int, b: int, c: int
) -> Number:
    """The bilinear sample, times UNIT."""
    corner = at + near * (across + down)
    sides = i32(_pixel(pixels, corner + across) + _pixel(pixels, corner + down))
    return i32(a * _pixel(pixels, corner) + b * sides + c * _pixel(pixels, corner + across + down))


def code(
    pixels: DeviceArray, at: Number, across: Number, down: Number, radius: Number, near: Number, a: int, b: int, c: int
) -> Number:
    """Bit k is whether the sample k eighths of a turn anticlockwise from `across` is at least the centre.

    `across` and `down` are steps in flat `pixels`. The rest is a `circle`.
    """
    centre = _pixel(pixels, at)
    scaled = i32(centre * UNIT)
    bits = i32(_pixel(pixels, at + radius * across) >= centre)
    bits = i32(bits + 2 * i32(_diagonal(pixels, at, across, -down, near, a, b, c) >= scaled))
    bits = i32(bits + 4 * i32(_pixel(pixels, at - radius * down) >= centre))
    bits = i32(bits + 8 * i32(_diagonal(pixels, at, -across, -down, near, a, b, c) >= scaled))
    bits = i32(bits + 16 * i32(_pixel(pixels, at - radius * across) >= centre))
    bits = i32(bits + 32 * i32(_diagonal(pixels, at, -across, down, near, a, b, c) >= scaled))
    bits = i32(bits + 64 * i32(_pixel(pixels, at + radius * down) >= centre))
    return i32(bits + 128 * i32(_diagonal(pixels, at, across, down, near, a, b, c) >= scaled))


def _code_run(out: DeviceArray, pixels: DeviceArray, start: int, across: int, down: int, ring: DeviceArray) -> None:
    radius, near, a, b, c = ring
    for i in range(len(out)):
        out[i] = code(pixels, start + i, across, down, radius, near, a, b, c)


def _count_run(counts: DeviceArray, codes: DeviceArray, start: int, stop: int, bins: DeviceArray) -> None:
    xy = counts[0]
    xt = counts[1]
    yt = counts[2]
    for i in range(unsigned(start), unsigned(stop)):
        xy[bins[codes[0, i]]] += 1
        xt[bins[codes[1, i]]] += 1
        yt[bins[codes[2, i]]] += 1


@kernel
def _count_on_cpu(
    counts: DeviceArray, pixels: DeviceArray, height: int, width: int, plan: DeviceArray, codes: DeviceArray
) -> None:
    """Add one flat clip to `counts` (rows, columns, spans, planes, patterns). Each `along` holds the blocks' edges."""
    along_y, along_x, along_t, ring, bins = plan
    edge = ring[RADIUS]
    for row in range(len(along_y) - 1):
        rows = along_y[row + 1] - along_y[row]
        size = rows * width - 2 * edge  # the margins between rows are coded too, and not counted
        for span in range(len(along_t) - 1):
            for t in range(along_t[span], along_t[span + 1]):
                start = (t * height + along_y[row]) * width + edge
                _code_run(codes[0, :size], pixels, start, 1, width, ring)
                _code_run(codes[1, :size], pixels, start, 1, height * width, ring)
                _code_run(codes[2, :size], pixels, start, width, height * width, ring)
                for column in range(len(along_x) - 1):
                    for y in range(rows):
                        at = y * width - edge
                        _count_run(
                            counts[row, column, span], codes, at + along_x[column], at + along_x[column + 1], bins
                        )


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
    ours = shared_memory(np.int32, BINS_PER_BLOCK)
    pixels = clips[block_x()]
    for k in range(thread_index(), BINS_PER_BLOCK, BLOCK_ROWS * BLOCK_LANES):
        ours[k] = 0
    sync()
    spans = i32(along_t.shape[0]) - 1
    columns = i32(along_x.shape[0]) - 1
    span = block_y() % spans
    column = block_y() // spans % columns
    row = block_y() // (spans * columns)
    across = along_x[column + 1] - along_x[column]
    radius = RING[0]
    near = RING[1]
    a = RING[2]
    b = RING[3]
    c = RING[4]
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


Blocks = tuple[int, int, int]  # rows, columns, and spans of time
MAX_VOXELS = 2**31 - 1  # of one clip
_BINS = uniform_bins()


def lbp_top(clip: DeviceArray, blocks: Blocks = (8, 8, 1), radius: int = 3) -> DeviceArray:
    """LBP-TOP as Pfister et al. 2011 use it: a (T, H, W) clip to rows x columns x spans x 3 x 59 float32, flat.

    Each block has the histograms of its XY, XT and YT planes, and each of those sums to 1. Clips of (N, T, H, W) give a
    row each. Pixels are grey levels: floats, such as `tim` gives, are rounded. A CuPy array runs on the GPU and gives a
    CuPy array.
    """
    backend = backend_for(clip)
    clip = backend.xp.asarray(clip)
    if clip.ndim not in (3, 4) or clip.dtype.kind not in "iuf" or not clip.size:
        raise FleetingError(f"clip must be grey frames of shape (T, H, W), not {clip.dtype} of shape {clip.shape}")
    if clip.dtype not in (np.uint8, np.uint16):
        low = float(clip.min())
        high = float(clip.max())
        if not -np.inf < low <= high < 70_000 or (clip.dtype.kind == "f" and low < high < 1.5):
            raise FleetingError(f"clip must hold grey levels, as 0 to 255 or 65535 do, not {low:g} to {high:g}")
        clip = backend.xp.rint(clip).clip(0, 65535).astype(np.uint16)
    with backend.translate_errors():
        shares = normalize_counts(count_patterns(backend, clip.reshape(-1, *clip.shape[-3:]), blocks, radius))
    return shares if clip.ndim == 4 else shares[0]


def normalize_counts(counts: DeviceArray) -> DeviceArray:
    """(clips, ..., PATTERNS) counts as a row of shares for each clip."""
    shares = counts.astype(np.float32)
    shares /= shares.sum(-1, keepdims=True)
    return shares.reshape(len(counts), -1)


def count_patterns(backend: Backend, clips: DeviceArray, blocks: Blocks, radius: int) -> DeviceArray:
    """(clips, *blocks, PLANES, PATTERNS) int32, of uint8 or uint16 clips. Only voxels with a whole circle count."""
    if len(blocks) != 3 or not all(isinstance(n, int | np.integer) and n >= 1 for n in (*blocks, radius)):
        raise FleetingError(
            f"blocks must be three whole numbers and radius one, all 1 or more, not {blocks} and {radius}"
        )
    xp = backend.xp
    (frames, height, width) = clips.shape[1:]
    valid = [side - 2 * radius for side in (height, width, frames)]
    if any(side < n for side, n in zip(valid, blocks, strict=True)):
        rows, columns, spans = (n + 2 * radius for n in blocks)
        raise FleetingError(f"A clip needs {spans} frames of {columns}x{rows} here, not {frames} of {width}x{height}.")
    if frames * height * width > MAX_VOXELS:
        raise FleetingError(f"A clip may hold at most {MAX_VOXELS:,} pixels.")
    edges = [radius + np.arange(n + 1) * side // n for side, n in zip(valid, blocks, strict=True)]
    plan = [xp.asarray(array) for array in (*(cuts.astype(np.int32) for cuts in edges), circle(radius), _BINS)]
    flat = xp.ascontiguousarray(clips).reshape(len(clips), -1)
    counts = xp.zeros((len(clips), *blocks, PLANES, PATTERNS), np.int32)
    if backend.name == "cuda":
        by_block = counts.reshape(len(clips), -1, PLANES * PATTERNS)
        arguments = by_block, flat, np.int32(height), np.int32(width), *plan[:3], plan[4]
        constants = {"RING": tuple(circle(radius)), "RESIDENT_WARPS": 24}
        cast(Any, backend).launch(count_on_cuda, by_block.shape[:2], WARPS, *arguments, **constants)
        return counts
    flat.flags.writeable = False  # or Numba would compile a second time for a read-only clip

    def count(index: int) -> None:
        codes = np.empty((PLANES, (valid[0] // blocks[0] + 1) * width), np.uint8)
        _count_on_cpu(counts[index], flat[index], height, width, tuple(plan), codes)

    if len(clips) == 1:
        count(0)
    else:
        with ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as pool:
            list(pool.map(count, range(len(clips))))
    return counts
