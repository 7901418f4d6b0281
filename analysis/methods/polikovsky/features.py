"""The descriptor of each region in each frame, which Polikovsky et al. 2013 cluster (section 3.4).

It is made from a region's 32 bins of gradient orientation: 8 in the XY plane, then 12 in YT, then 12 in XT.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from fleeting.analysis.evaluation.clips import ExtractedClip
from fleeting.analysis.evaluation.samples import FeatureArrays
from fleeting.analysis.face.geometry import LEFT
from fleeting.analysis.face.masks import PATCH_SHAPE
from fleeting.analysis.face.regions import REGIONS
from fleeting.analysis.settings import Settings
from fleeting.arrays import Float32Array, Float64Array
from fleeting.kernels.backends.base import Backend
from fleeting.kernels.hog3d.descriptor import RegionHistograms

# The eight groups of regions of section 5.1, and the action units that move each.
GROUP_UNITS = {
    "forehead": (1, 2),
    "brow": (1, 2, 4),
    "eye": (5, 6, 7, 43, 45),
    "between_eyes": (4, 9),
    "nose": (9, 10),
    "mouth": (10, 24, 26),
    "mouth_corner": (12, 13, 14, 15, 20),
    "chin": (17, 26),
}
GROUPS = tuple(GROUP_UNITS)
REGION_GROUPS = np.array([GROUPS.index(region.name.removesuffix("_right").removesuffix("_left")) for region in REGIONS])
REGION_SIDES = np.array([region.side for region in REGIONS])

# The three parts of a descriptor.
SHAPE = slice(0, 8)  # how the XY bins differ from those of the neutral face
MOTION = slice(8, 20)  # the motion in this frame
TRAVEL = slice(20, 32)  # the running sum of that motion
DESCRIPTOR_SIZE = 32

MEMORY_S = 3.0  # the time constant of the neutral face, and of the running sum
TRAVEL_S = 0.1  # steady motion that lasts this long makes TRAVEL as large as MOTION
# Each part x becomes x / (|x| + this), so that its direction counts for more than its size. Tuned on simulated clips.
SOFTNESS = ((SHAPE, 0.2), (MOTION, 0.2), (TRAVEL, 0.4))
EPSILON = 1e-4  # keeps a region with no texture from dividing by zero

_MIRRORED_BINS = np.r_[(4 - np.arange(8)) % 8, 8:20, 25:19:-1, 31:25:-1]  # of a region that is flipped left to right
_XY_ANGLES = np.arange(8) * np.pi / 4
_XY_ALONG_Y = np.abs(np.sin(_XY_ANGLES))  # how much of each XY bin's gradient lies along y
_XY_ALONG_X = np.abs(np.cos(_XY_ANGLES))

# Section 3.5: each training fold chooses among these settings. All but the first differ from it in one value.
_BASE_SETTINGS = {"sigma_ms": 12, "sigma_eyes": 1 / 64, "vote_threshold": 2, "no_change_deg": 1.5}
_VARIATIONS = {"sigma_ms": (6, 18), "sigma_eyes": (1 / 32,), "vote_threshold": (8,), "no_change_deg": (0.5, 5)}
CANDIDATE_SETTINGS: list[dict[str, Any]] = [
    _BASE_SETTINGS,
    *(_BASE_SETTINGS | {name: value} for name, values in _VARIATIONS.items() for value in values),
]


class RegionDescriptors:
    """Turns a stream of bins into descriptors. The first frame is taken as the first neutral face.

    It uses no future frames, and gives the same results for chunks of any size.
    """

    def __init__(self, fps: float) -> None:
        self._fps = fps
        self._decay = np.exp(-1 / (fps * MEMORY_S))
        self._neutral: Float64Array | None = None
        self._travel: Float64Array = np.zeros((len(REGIONS), TRAVEL.stop - TRAVEL.start))

    def __call__(self, bins: Float32Array) -> Float64Array:
        """Return (frames, regions, 32) descriptors for as many bins, with the left side mirrored onto the right."""
        bins = np.where(REGION_SIDES[:, None] == LEFT, bins[..., _MIRRORED_BINS], bins).astype(float)
        xy = bins[..., :8]
        if self._neutral is None:
            self._neutral = xy[0]
        neutral = _leaky_sum(xy * (1 - self._decay), self._decay, self._neutral)
        shape = (xy - neutral) / (neutral.sum(-1, keepdims=True) + EPSILON)

        # Noise votes as much for a bin as for its twin with time reversed, so only their difference is kept.
        contrast_y = (neutral * _XY_ALONG_Y).sum(-1, keepdims=True) + EPSILON
        contrast_x = (neutral * _XY_ALONG_X).sum(-1, keepdims=True) + EPSILON
        motion_y = (bins[..., 8:14] - bins[..., 19:13:-1]) / contrast_y
        motion_x = (bins[..., 20:26] - bins[..., 31:25:-1]) / contrast_x
        motion = np.dstack([motion_y, motion_x])
        travel = _leaky_sum(motion / (self._fps * TRAVEL_S), self._decay, self._travel)

        self._neutral = neutral[-1]
        self._travel = travel[-1]
        descriptors = np.dstack([shape, motion, travel])
        for part, softness in SOFTNESS:
            descriptors[..., part] /= np.linalg.norm(descriptors[..., part], axis=-1, keepdims=True) + softness
        return descriptors


def _leaky_sum(rows: Float64Array, decay: float, initial: Float64Array) -> Float64Array:
    """Return the running sum of the rows, where the total so far is multiplied by `decay` at each one."""
    sums = np.empty_like(rows)
    total = initial
    for frame, row in enumerate(rows):
        total = decay * total + row
        sums[frame] = total
    return sums


def extract_features(backend: Backend, settings: Settings, clip: ExtractedClip) -> FeatureArrays:
    """Return a training clip's frame times, and its (candidates, frames, regions, 32) bins under CANDIDATE_SETTINGS."""
    face = clip.aligned_face
    bins = []
    for candidate in CANDIDATE_SETTINGS:
        descriptor = face.conditions.descriptor(replace(settings, **candidate))
        histograms = RegionHistograms(backend, PATCH_SHAPE, np.dtype(np.float32), descriptor, face.masks)
        bins.append(backend.to_host(histograms(face.patches, 0, len(clip.times_s))[0]))
    return {"times_s": clip.times_s, "bins": np.array(bins, np.float16)}
