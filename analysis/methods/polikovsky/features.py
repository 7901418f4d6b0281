"""Each region's descriptor, frame by frame, as the clusters of Polikovsky et al. 2013 see it."""

import numpy as np

from fleeting.analysis.face.geometry import LEFT
from fleeting.analysis.face.regions import REGIONS
from fleeting.arrays import Float32Array, Float64Array

# The eight groups of section 5.1, and the units that move each.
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
GROUP_OF = np.array([GROUPS.index(region.name.removesuffix("_right").removesuffix("_left")) for region in REGIONS])
SIDE_OF = np.array([region.side for region in REGIONS])
SHAPE, MOTION, TRAVEL = slice(0, 8), slice(8, 20), slice(20, 32)  # the parts of a descriptor
SIZE = 32

MEMORY_S = 3.0  # of the neutral face, and of the distance travelled
TRAVEL_S = 0.1  # motion that goes on for this long travels as far as it is fast
# Each part x becomes x / (|x| + this), so that its direction counts for more than its size. Tuned on simulated clips.
SOFTNESS = ((SHAPE, 0.2), (MOTION, 0.2), (TRAVEL, 0.4))
_MIRRORED = np.r_[(4 - np.arange(8)) % 8, 8:20, 25:19:-1, 31:25:-1]  # the bins of a region that is turned left to right
_ALONG = np.abs([np.sin(np.arange(8) * np.pi / 4), np.cos(np.arange(8) * np.pi / 4)])  # an XY bin's share in y and x


class RegionDescriptors:
    """Causal, and the same for chunks of any size. The first frame is the first neutral face."""

    def __init__(self, fps: float) -> None:
        self._fps = fps
        self._keep = np.exp(-1 / (fps * MEMORY_S))
        self._neutral = np.empty(0)
        self._travel = np.zeros((len(REGIONS), 12))

    def __call__(self, bins: Float32Array) -> Float64Array:
        """(frames, regions, 32) bins to as many descriptors, with the left side mirrored onto the right."""
        own = np.where(SIDE_OF[:, None] == LEFT, bins[..., _MIRRORED], bins).astype(float)
        neutral = _running(
            own[..., :8] * (1 - self._keep), self._keep, self._neutral if self._neutral.size else own[0, :, :8]
        )
        in_y, in_x = ((neutral * shares).sum(-1, keepdims=True) + 1e-4 for shares in _ALONG)
        # Noise votes as much for a bin as for its twin with time reversed, so only their difference is kept.
        motion = np.dstack(
            [(own[..., 8:14] - own[..., 19:13:-1]) / in_y, (own[..., 20:26] - own[..., 31:25:-1]) / in_x]
        )
        travel = _running(motion / (self._fps * TRAVEL_S), self._keep, self._travel)
        self._neutral = neutral[-1]
        self._travel = travel[-1]
        out = np.dstack([(own[..., :8] - neutral) / (neutral.sum(-1, keepdims=True) + 1e-4), motion, travel])
        for part, softness in SOFTNESS:
            out[..., part] /= np.linalg.norm(out[..., part], axis=-1, keepdims=True) + softness
        return out


def _running(added: Float64Array, keep: float, state: Float64Array) -> Float64Array:
    out = np.empty_like(added)
    for t, row in enumerate(added):
        state = out[t] = keep * state + row
    return out
