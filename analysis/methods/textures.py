"""From steadied patches to LBP-TOP on the four grids (Pfister et al. 2011, algorithm 1, steps d to h)."""

import numpy as np
from numpy.typing import NDArray

from fleeting.kernels.backend import Backend
from fleeting.kernels.lbp_top import count_patterns, normalize_counts
from fleeting.kernels.patterns import PATTERNS, PLANES
from fleeting.kernels.remapping import remap
from fleeting.kernels.spec import DeviceArray
from fleeting.kernels.tim import mix_frames, tim_matrix

RADIUS = 3
TIM_LENGTHS = (10, 15, 20, 30)
NO_TIM = 0
SIDES, SPANS = (8, 5), 2  # the grids of one span are sums of these
GRIDS = ("8x8x1", "5x5x1", "8x8x2", "5x5x2")
PLACES = sum(side * side for side in SIDES)
SHAPE = PLACES, SPANS, PLANES, PATTERNS
MIN_FRAMES = 2 * RADIUS + SPANS


def count_textures(
    backend: Backend, patches: DeviceArray, slots: NDArray[np.integer], places: DeviceArray, length: int
) -> DeviceArray:
    """The counts, of SHAPE, for the clip `patches[slots]`. Without TIM, a short clip repeats its last frame.

    TIM and the warp are both linear, so TIM goes first and only its few frames are warped.
    """
    xp = backend.xp
    if length == NO_TIM:
        frames = patches[xp.asarray(np.pad(slots, (0, max(0, MIN_FRAMES - len(slots))), "edge"))]
    else:
        frames = mix_frames(backend, patches, slots, tim_matrix(len(slots), length).astype(np.float32))
    clip = remap(backend, frames, places)[None]
    grids = [count_patterns(backend, clip, (side, side, SPANS), RADIUS) for side in SIDES]
    return xp.concatenate([counts.reshape(-1, *SHAPE[1:]) for counts in grids])


def histograms(counts: DeviceArray, grid: int) -> DeviceArray:
    """(clips, *SHAPE) counts as (clips, values) for one of GRIDS."""
    ours = counts[:, SIDES[0] ** 2 :] if grid % 2 else counts[:, : SIDES[0] ** 2]
    return normalize_counts(ours if grid >= 2 else ours.sum(2, np.int32))
