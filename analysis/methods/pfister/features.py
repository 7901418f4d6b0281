"""Describes a clip of stabilized patches by LBP-TOP on four grids (Pfister et al. 2011, algorithm 1, steps d to h).

The temporal interpolation model (TIM) first resamples the clip to a fixed number of frames, which is its TIM length.
"""

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.evaluation.clips import ExtractedClip
from fleeting.analysis.evaluation.samples import FeatureArrays
from fleeting.analysis.methods.pfister.model_face import crop_map
from fleeting.analysis.settings import Settings
from fleeting.arrays import DeviceArray
from fleeting.kernels.backends.base import Backend
from fleeting.kernels.lbp_top import PATTERNS, PLANES, count_patterns, normalize_counts
from fleeting.kernels.tim import mix_frames, tim_matrix
from fleeting.kernels.warp import remap

LBP_RADIUS = 3
TIM_LENGTHS = (10, 15, 20, 30)
NO_TIM = 0  # the TIM length that stands for using the clip's own frames

# A grid divides a clip into rows x columns x spans of time. Only the last two grids are counted, since the first two
# are their sums over time.
GRIDS = ("8x8x1", "5x5x1", "8x8x2", "5x5x2")
FINE_SIDE = 8
COARSE_SIDE = 5
TIME_SPANS = 2
FINE_BLOCKS = FINE_SIDE**2
COUNTS_SHAPE = (FINE_BLOCKS + COARSE_SIDE**2, TIME_SPANS, PLANES, PATTERNS)  # the fine grid's blocks come first
FIRST_GRID_SIZE = FINE_BLOCKS * PLANES * PATTERNS  # values in a clip's histograms on 8x8x1
MIN_FRAMES = 2 * LBP_RADIUS + TIME_SPANS

# The paper's figure 5 drops frames to reach these rates, and compares this TIM length with none.
SLOWER_RATES_FPS = (100, 50, 25)
SLOWER_RATE_TIM_LENGTH = 20


def count_textures(
    backend: Backend, patches: DeviceArray, frames: NDArray[np.integer], *, crop: DeviceArray, tim_length: int
) -> DeviceArray:
    """Return the LBP-TOP counts, of COUNTS_SHAPE, of the clip `patches[frames]`. `crop` is from `crop_map`.

    TIM and the warp are both linear, so TIM goes first and only its few frames are warped. Without TIM, a clip that is
    too short repeats its last frame.
    """
    xp = backend.xp
    if tim_length == NO_TIM:
        missing = max(0, MIN_FRAMES - len(frames))
        clip = patches[xp.asarray(np.pad(frames, (0, missing), "edge"))]
    else:
        clip = mix_frames(backend, patches, frames, tim_matrix(len(frames), tim_length).astype(np.float32))
    cropped = remap(backend, clip, crop)[None]
    grids = [
        count_patterns(backend, cropped, (side, side, TIME_SPANS), LBP_RADIUS) for side in (FINE_SIDE, COARSE_SIDE)
    ]
    return xp.concatenate([counts.reshape(-1, *COUNTS_SHAPE[1:]) for counts in grids])


def grid_histograms(counts: DeviceArray, grid: int) -> DeviceArray:
    """Return the (clips, values) histograms on `GRIDS[grid]`, from (clips, *COUNTS_SHAPE) counts."""
    is_fine = grid % 2 == 0
    has_one_span = grid < 2
    blocks = counts[:, :FINE_BLOCKS] if is_fine else counts[:, FINE_BLOCKS:]
    if has_one_span:
        blocks = blocks.sum(2, np.int32)
    return normalize_counts(blocks)


def feature_name(tim_length: int, slower_fps: int | None = None) -> str:
    """Return the name of a clip's counts among its features, at its own frame rate or at a slower one."""
    return f"tim{tim_length}" if slower_fps is None else f"tim{tim_length}_at{slower_fps}"


def extract_features(backend: Backend, settings: Settings, clip: ExtractedClip) -> FeatureArrays:
    """Return a training clip's counts at each TIM length and, on the grid 8x8x1 alone, at each slower frame rate."""
    face = clip.aligned_face
    crop = backend.xp.asarray(crop_map(face.shape))
    frames = np.arange(clip.within.start, clip.within.stop)

    def count(tim_length: int, stride: int) -> DeviceArray:
        counts = count_textures(backend, face.patches, frames[::stride], crop=crop, tim_length=tim_length)
        return backend.to_host(counts)

    features = {feature_name(tim_length): count(tim_length, 1) for tim_length in (NO_TIM, *TIM_LENGTHS)}
    for fps in SLOWER_RATES_FPS:
        stride = round(face.conditions.fps / fps)
        if stride > 1:
            for tim_length in NO_TIM, SLOWER_RATE_TIM_LENGTH:
                features[feature_name(tim_length, fps)] = count(tim_length, stride)[:FINE_BLOCKS].sum(1, keepdims=True)
    return {name: counts.astype(np.min_scalar_type(counts.max())) for name, counts in features.items()}
