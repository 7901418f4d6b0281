"""Local binary patterns on three orthogonal planes."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import numba
import numpy as np

from fleeting.kernels import cpu_lbp, cuda_lbp
from fleeting.kernels.backend import Backend, choose_backend
from fleeting.kernels.patterns import PATTERNS, PLANES, circle, uniform_bins
from fleeting.kernels.spec import DeviceArray

Blocks = tuple[int, int, int]  # rows, columns, and spans of time
MAX_VOXELS = 2**31 - 1  # of one clip
_BINS = uniform_bins()


def lbp_top(clip: DeviceArray, blocks: Blocks = (8, 8, 1), radius: int = 3) -> DeviceArray:
    """LBP-TOP as Pfister et al. 2011 use it: a (T, H, W) clip to rows x columns x spans x 3 x 59 float32, flat.

    Each block has the histograms of its XY, XT and YT planes, and each of those sums to 1. Clips of (N, T, H, W) give a
    row each. Pixels are grey levels: floats, such as `tim` gives, are rounded. A CuPy array runs on the GPU and gives a
    CuPy array.
    """
    backend, _ = choose_backend("cuda" if hasattr(clip, "__cuda_array_interface__") else "cpu")
    clip = backend.xp.asarray(clip)
    if clip.ndim not in (3, 4) or clip.dtype.kind not in "iuf" or not clip.size:
        raise ValueError(f"clip must be grey frames of shape (T, H, W), not {clip.dtype} of shape {clip.shape}")
    if clip.dtype not in (np.uint8, np.uint16):
        low, high = float(clip.min()), float(clip.max())
        if not -np.inf < low <= high < 70_000 or (clip.dtype.kind == "f" and low < high < 1.5):
            raise ValueError(f"clip must hold grey levels, as 0 to 255 or 65535 do, not {low:g} to {high:g}")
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
        raise ValueError(f"blocks must be three whole numbers and radius one, all 1 or more, not {blocks} and {radius}")
    xp, (frames, height, width) = backend.xp, clips.shape[1:]
    valid = [side - 2 * radius for side in (height, width, frames)]
    if any(side < n for side, n in zip(valid, blocks, strict=True)):
        rows, columns, spans = (n + 2 * radius for n in blocks)
        raise ValueError(f"A clip needs {spans} frames of {columns}x{rows} here, not {frames} of {width}x{height}.")
    if frames * height * width > MAX_VOXELS:
        raise ValueError(f"A clip may hold at most {MAX_VOXELS:,} pixels.")
    edges = [radius + np.arange(n + 1) * side // n for side, n in zip(valid, blocks, strict=True)]
    plan = [xp.asarray(array) for array in (*(cuts.astype(np.int32) for cuts in edges), circle(radius), _BINS)]
    flat = xp.ascontiguousarray(clips).reshape(len(clips), -1)
    counts = xp.zeros((len(clips), *blocks, PLANES, PATTERNS), np.int32)
    if backend.name == "cuda":
        by_block = counts.reshape(len(clips), -1, PLANES * PATTERNS)
        arguments = by_block, flat, np.int32(height), np.int32(width), *plan[:3], plan[4]
        constants = {"RING": tuple(circle(radius)), "RESIDENT_WARPS": 24}
        cast(Any, backend).launch(cuda_lbp.count_on_cuda, by_block.shape[:2], cuda_lbp.WARPS, *arguments, **constants)
        return counts
    flat.flags.writeable = False  # or Numba would compile a second time for a read-only clip

    def count(index: int) -> None:
        codes = np.empty((PLANES, (valid[0] // blocks[0] + 1) * width), np.uint8)
        cpu_lbp._count_on_cpu(counts[index], flat[index], height, width, tuple(plan), codes)

    if len(clips) == 1:
        count(0)
    else:
        with ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as pool:
            list(pool.map(count, range(len(clips))))
    return counts
