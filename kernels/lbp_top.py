"""Local binary patterns on three orthogonal planes (LBP-TOP; Zhao & Pietikäinen 2007), on either backend.

In each of the planes XY, XT and YT, a voxel gets an 8-bit code, by comparing it with eight samples on a circle around
it. The clip is cut into a grid of blocks, and each block has a histogram of the codes for each plane. All arithmetic is
in integers, so both backends give exactly the same counts.
"""

import math
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

from fleeting.arrays import DeviceArray
from fleeting.errors import FleetingError
from fleeting.kernels.arguments import to_int, to_pixels, to_three_ints
from fleeting.kernels.backends.base import Backend
from fleeting.kernels.backends.cpu_compiler import kernel
from fleeting.kernels.backends.cuda import CudaBackend
from fleeting.kernels.backends.cuda_compiler import block_x, block_y, jit, shared_memory
from fleeting.kernels.backends.factory import backend_for
from fleeting.kernels.backends.portable import BLOCK_LANES, BLOCK_ROWS, Number, i32, sync, thread_index, unsigned

PLANES = 3  # XY, XT and YT
PATTERNS = 59  # a bin for each of the 58 uniform codes, and one for all the others
BINS_PER_BLOCK = PLANES * PATTERNS
MAX_VOXELS = 2**31 - 1  # in one clip
MAX_LEVEL = 70_000  # a little over 16 bits, since `tim` may overshoot
UNIT = 1 << 15  # the bilinear weights sum to this: the most that keeps a sum of 16-bit pixels within 32 bits
WARPS = 4

Blocks = tuple[int, int, int]  # how many rows, columns and spans of time
Edges = tuple[NDArray[np.int32], ...]  # where each block starts and the last one stops, along y, x and t


def lbp_top(clip: DeviceArray, blocks: ArrayLike = (8, 8, 1), radius: int = 3) -> DeviceArray:
    """Compute the LBP-TOP features of a clip, as Pfister et al. 2011 use them.

    Parameters
    ----------
    clip : array of shape (T, H, W), or (N, T, H, W) for N clips
        Grey levels, from 0 to 255 or to 65535. Floats, such as `tim` gives, are rounded. A CuPy array is processed on
        the GPU.
    blocks : three integers, default (8, 8, 1)
        The numbers of rows, columns and spans of time that the clip is cut into.
    radius : int, default 3
        The radius of the circle of eight samples, in pixels and frames. Voxels nearer than this to an edge of the clip
        are not counted.

    Returns
    -------
    float32 array of shape (rows * columns * spans * 3 * 59,), with a row for each clip if there are N
        For each block, the 59-bin histograms of its XY, XT and YT planes. Each histogram sums to 1. It is a CuPy array
        if `clip` is one.

    Raises
    ------
    FleetingError
        If an argument has the wrong type, shape or range, if the clip is too small for the blocks and the radius, or if
        the GPU fails.
    """
    grid = to_three_ints(blocks, "blocks")
    radius = to_int(radius, "radius")
    backend = backend_for(clip)
    with backend.translate_errors():
        clip = _to_grey_levels(backend, clip)
        counts = count_patterns(backend, clip.reshape(-1, *clip.shape[-3:]), grid, radius)
        features = normalize_counts(counts)
    return features if clip.ndim == 4 else features[0]


def _to_grey_levels(backend: Backend, clip: DeviceArray) -> DeviceArray:
    """Check a user's clip or clips, and return them as uint8 or uint16."""
    clip = to_pixels(backend.xp, clip, "clip", dimensions=(3, 4))
    if clip.size == 0:
        raise FleetingError(f"clip must be grey frames of shape (T, H, W), not {clip.dtype} of shape {clip.shape}")
    if clip.dtype in (np.uint8, np.uint16):
        return clip
    low = float(clip.min())
    high = float(clip.max())
    is_scaled_to_one = clip.dtype.kind == "f" and low < high < 1.5
    if is_scaled_to_one or not -np.inf < low <= high < MAX_LEVEL:
        raise FleetingError(f"clip must hold grey levels, as 0 to 255 or 65535 do, not {low:g} to {high:g}")
    floats = clip.astype(np.promote_types(clip.dtype, np.float32), copy=False)  # 65535 would overflow float16
    return backend.xp.rint(floats).clip(0, 65535).astype(np.uint16)


def normalize_counts(counts: DeviceArray) -> DeviceArray:
    """Turn (clips, ..., PATTERNS) counts into a flat row for each clip, in which each histogram sums to 1."""
    fractions = counts.astype(np.float32)
    fractions /= fractions.sum(-1, keepdims=True)
    return fractions.reshape(len(counts), -1)


def count_patterns(backend: Backend, clips: DeviceArray, blocks: Blocks, radius: int) -> DeviceArray:
    """Return the int32 counts, (clips, *blocks, PLANES, PATTERNS), of uint8 or uint16 clips of (clips, T, H, W)."""
    edges = _block_edges(clips.shape[1:], blocks, radius)
    clips = backend.xp.ascontiguousarray(clips)
    counts = backend.xp.zeros((len(clips), *blocks, PLANES, PATTERNS), np.int32)
    if isinstance(backend, CudaBackend):
        _count_on_cuda(backend, counts, clips, edges, make_circle(radius))
    else:
        _count_on_cpu(counts, clips, edges, make_circle(radius))
    return counts


def _block_edges(shape: tuple[int, int, int], blocks: Blocks, radius: int) -> Edges:
    """Divide the voxels whose whole circle lies inside the clip among the blocks, as evenly as possible."""
    frames, height, width = shape
    if min(*blocks, radius) < 1:
        raise FleetingError(
            f"blocks must be three whole numbers and radius one, all 1 or more, not {blocks} and {radius}"
        )
    min_height, min_width, min_frames = (count + 2 * radius for count in blocks)
    if height < min_height or width < min_width or frames < min_frames:
        needed = f"{min_frames} frames of {min_width}x{min_height}"
        raise FleetingError(f"A clip needs {needed} here, not {frames} of {width}x{height}.")
    if frames * height * width > MAX_VOXELS:
        raise FleetingError(f"A clip may hold at most {MAX_VOXELS:,} pixels.")
    edges = []
    for size, count in zip((height, width, frames), blocks, strict=True):
        along_axis = radius + np.arange(count + 1) * (size - 2 * radius) // count
        edges.append(along_axis.astype(np.int32))
    return tuple(edges)


def make_circle(radius: int) -> NDArray[np.int32]:
    """Return the five numbers that say how to sample a circle: radius, inset, near, side and far.

    Four samples lie on pixels. Each diagonal sample lies among four pixels, the nearest of which is `inset` from the
    centre along both axes. `near` is that pixel's bilinear weight, `side` that of the two beside it, and `far` that of
    the last.
    """
    inset, fraction = divmod(radius / math.sqrt(2), 1)
    side = round(UNIT * fraction * (1 - fraction))
    far = round(UNIT * fraction * fraction)
    near = UNIT - 2 * side - far
    return np.array([radius, inset, near, side, far], np.int32)


def _make_bin_table() -> NDArray[np.uint8]:
    """Return each code's bin. Uniform codes, whose bits change at most twice round the circle, go in rising order."""
    codes = np.arange(256)
    rotated = codes >> 1 | (codes & 1) << 7
    is_uniform = np.bitwise_count(codes ^ rotated) <= 2
    return np.where(is_uniform, is_uniform.cumsum() - 1, PATTERNS - 1).astype(np.uint8)


BIN_OF_CODE = _make_bin_table()


def _pixel(pixels: DeviceArray, at: Number) -> Number:
    return i32(pixels[unsigned(at)])


def _diagonal(
    pixels: DeviceArray, at: Number, across: Number, down: Number, inset: Number, near: int, side: int, far: int
) -> Number:
    """Return the bilinear sample in the direction `across + down`, times UNIT."""
    corner = at + inset * (across + down)
    beside = i32(_pixel(pixels, corner + across) + _pixel(pixels, corner + down))
    return i32(near * _pixel(pixels, corner) + side * beside + far * _pixel(pixels, corner + across + down))


def lbp_code(
    pixels: DeviceArray,
    at: Number,
    across: Number,
    down: Number,
    radius: Number,
    inset: Number,
    near: int,
    side: int,
    far: int,
) -> Number:
    """Return a voxel's code in the plane whose axes are the steps `across` and `down` through flat `pixels`.

    Bit k is whether the sample k eighths of a turn anticlockwise from `across` is at least the centre. The last five
    arguments come from `make_circle`. The casts keep every sum in 32 bits, where Numba would widen it.
    """
    centre = _pixel(pixels, at)
    scaled = i32(centre * UNIT)
    bits = i32(_pixel(pixels, at + radius * across) >= centre)
    bits = i32(bits + 2 * i32(_diagonal(pixels, at, across, -down, inset, near, side, far) >= scaled))
    bits = i32(bits + 4 * i32(_pixel(pixels, at - radius * down) >= centre))
    bits = i32(bits + 8 * i32(_diagonal(pixels, at, -across, -down, inset, near, side, far) >= scaled))
    bits = i32(bits + 16 * i32(_pixel(pixels, at - radius * across) >= centre))
    bits = i32(bits + 32 * i32(_diagonal(pixels, at, -across, down, inset, near, side, far) >= scaled))
    bits = i32(bits + 64 * i32(_pixel(pixels, at + radius * down) >= centre))
    return i32(bits + 128 * i32(_diagonal(pixels, at, across, down, inset, near, side, far) >= scaled))


def _count_on_cpu(counts: DeviceArray, clips: DeviceArray, edges: Edges, circle: NDArray[np.int32]) -> None:
    """Count each clip on a thread."""
    _, _, height, width = clips.shape
    flat = clips.reshape(len(clips), -1)
    flat.flags.writeable = False  # or Numba would compile a second time for a read-only clip
    tables = (*edges, circle, BIN_OF_CODE)
    max_block_height = int(np.diff(edges[0]).max())

    def count_clip(index: int) -> None:
        codes = np.empty((PLANES, max_block_height * width), np.uint8)
        _cpu_kernel(counts[index], flat[index], height, width, tables, codes)

    if len(clips) == 1:
        count_clip(0)
    else:
        with ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as pool:
            list(pool.map(count_clip, range(len(clips))))


def _fill_codes(out: DeviceArray, pixels: DeviceArray, start: int, across: int, down: int, circle: DeviceArray) -> None:
    radius, inset, near, side, far = circle
    for i in range(len(out)):
        out[i] = lbp_code(pixels, start + i, across, down, radius, inset, near, side, far)


def _count_codes(counts: DeviceArray, codes: DeviceArray, start: int, stop: int, bins: DeviceArray) -> None:
    xy = counts[0]
    xt = counts[1]
    yt = counts[2]
    for i in range(unsigned(start), unsigned(stop)):
        xy[bins[codes[0, i]]] += 1
        xt[bins[codes[1, i]]] += 1
        yt[bins[codes[2, i]]] += 1


@kernel
def _cpu_kernel(
    counts: DeviceArray, pixels: DeviceArray, height: int, width: int, tables: DeviceArray, codes: DeviceArray
) -> None:
    """Add one flat clip to `counts` (rows, columns, spans, PLANES, PATTERNS).

    A frame's strip of one row of blocks is coded in one vectorized run, and then counted while `codes` is in cache.
    """
    edges_y, edges_x, edges_t, circle, bins = tables
    radius = circle[0]
    for row in range(len(edges_y) - 1):
        block_height = edges_y[row + 1] - edges_y[row]
        size = block_height * width - 2 * radius  # the margins between rows are coded too, but not counted
        for span in range(len(edges_t) - 1):
            for t in range(edges_t[span], edges_t[span + 1]):
                start = (t * height + edges_y[row]) * width + radius
                _fill_codes(codes[0, :size], pixels, start, 1, width, circle)
                _fill_codes(codes[1, :size], pixels, start, 1, height * width, circle)
                _fill_codes(codes[2, :size], pixels, start, width, height * width, circle)
                for column in range(len(edges_x) - 1):
                    block_counts = counts[row, column, span]
                    for y in range(block_height):
                        at = y * width - radius
                        _count_codes(block_counts, codes, at + edges_x[column], at + edges_x[column + 1], bins)


# Each launch replaces this with `make_circle`'s numbers. As constants, they let neighbours in a row share one address.
CIRCLE = (0, 0, 0, 0, 0)


def _count_on_cuda(
    backend: CudaBackend, counts: DeviceArray, clips: DeviceArray, edges: Edges, circle: NDArray[np.int32]
) -> None:
    """Count each block of each clip in a thread block, in as many launches as CUDA's limit on a grid needs."""
    _, _, height, width = clips.shape
    counts_by_block = counts.reshape(len(clips), -1, BINS_PER_BLOCK)
    block_total = counts_by_block.shape[1]
    tables = [backend.xp.asarray(table) for table in (*edges, BIN_OF_CODE)]
    for first_block in range(0, block_total, backend.max_grid_y):
        grid = (len(clips), min(backend.max_grid_y, block_total - first_block))
        backend.launch(
            _cuda_kernel,
            grid,
            WARPS,
            counts_by_block,
            clips.reshape(len(clips), -1),
            np.int32(height),
            np.int32(width),
            np.int32(first_block),
            *tables,
            CIRCLE=tuple(circle),
            RESIDENT_WARPS=24,
        )


def _cuda_kernel(
    counts: DeviceArray,
    clips: DeviceArray,
    height: int,
    width: int,
    first_block: int,
    edges_y: DeviceArray,
    edges_x: DeviceArray,
    edges_t: DeviceArray,
    bins: DeviceArray,
) -> None:
    """Fill `counts` (clips, blocks, BINS_PER_BLOCK) from `clips` (clips, voxels), counting in shared memory."""
    block_counts = shared_memory(np.int32, BINS_PER_BLOCK)
    pixels = clips[block_x()]
    for k in range(thread_index(), BINS_PER_BLOCK, BLOCK_ROWS * BLOCK_LANES):
        block_counts[k] = 0
    sync()
    block = first_block + block_y()
    spans = i32(edges_t.shape[0]) - 1
    columns = i32(edges_x.shape[0]) - 1
    span = block % spans
    column = block // spans % columns
    row = block // (spans * columns)
    block_width = edges_x[column + 1] - edges_x[column]
    radius = CIRCLE[0]
    inset = CIRCLE[1]
    near = CIRCLE[2]
    side = CIRCLE[3]
    far = CIRCLE[4]
    for k in range(thread_index(), block_width * (edges_y[row + 1] - edges_y[row]), BLOCK_ROWS * BLOCK_LANES):
        in_frame = (edges_y[row] + k // block_width) * width + edges_x[column] + k % block_width
        for t in range(edges_t[span], edges_t[span + 1]):
            at = t * height * width + in_frame
            xy = lbp_code(pixels, at, 1, width, radius, inset, near, side, far)
            jit.atomic_add(block_counts, i32(bins[xy]), 1)
            xt = lbp_code(pixels, at, 1, height * width, radius, inset, near, side, far)
            jit.atomic_add(block_counts, PATTERNS + bins[xt], 1)
            yt = lbp_code(pixels, at, width, height * width, radius, inset, near, side, far)
            jit.atomic_add(block_counts, 2 * PATTERNS + bins[yt], 1)
    sync()
    for k in range(thread_index(), BINS_PER_BLOCK, BLOCK_ROWS * BLOCK_LANES):
        counts[block_x(), block, k] = block_counts[k]
