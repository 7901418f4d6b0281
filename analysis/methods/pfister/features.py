"""The model face, and the crop about its eyes (Pfister et al. 2011, algorithm 1, steps b to f).

From steadied patches to LBP-TOP on the four grids (Pfister et al. 2011, algorithm 1, steps d to h).

The local weighted mean warp (Goshtasby 1988; Pfister et al. 2011, eq. 1).
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.face.masks import ORIGIN, PATCH_EYE_PX
from fleeting.arrays import DeviceArray, Float32Array, Float64Array
from fleeting.kernels.backends.base import Backend
from fleeting.kernels.lbp_top import PATTERNS, PLANES, count_patterns, normalize_counts
from fleeting.kernels.tim import mix_frames, tim_matrix
from fleeting.kernels.warp import remap

NEIGHBOURS = 12


def _terms(places: Float64Array) -> Float64Array:
    x, y = places.T
    return np.column_stack([np.ones_like(x), x, y, x * x, x * y, y * y])


def lwm_matrix(controls: Float64Array, places: Float64Array) -> Float64Array:
    """The (places, controls) matrix that takes the controls' images to those of `places`: the warp is linear in them.

    Each control has a quadratic, fitted to its nearest neighbours, that reaches as far as the last of them. Where
    none reaches, the affine fit to all is used.
    """
    matrix = np.zeros((len(places), len(controls)))
    total = np.zeros(len(places))
    for control in controls:
        distances = np.linalg.norm(controls - control, axis=1)
        near = np.argsort(distances, kind="stable")[:NEIGHBOURS]
        offsets = (places - control) / distances[near[-1]]
        radii = np.linalg.norm(offsets, axis=1)
        reached = np.flatnonzero(radii < 1)
        weights = 1 - 3 * radii[reached] ** 2 + 2 * radii[reached] ** 3
        fit = np.linalg.pinv(_terms((controls[near] - control) / distances[near[-1]]))
        matrix[reached[:, None], near] += weights[:, None] * _terms(offsets[reached]) @ fit
        total[reached] += weights
    bare = total < 1e-9
    matrix[bare] = _terms(places[bare])[:, :3] @ np.linalg.pinv(_terms(controls)[:, :3])
    total[bare] = 1
    return matrix / total[:, None]


# The usual 68 points, by their numbers in the mesh, with their mean places in eye distances on the 56 people of the
# default model's training. Pairs are (right, left, u of the left one, v), and those on the midline (number, v).
_PAIRS = np.array([
    (127, 356, 1.109, 0.114), (234, 454, 1.096, 0.348), (93, 323, 1.08, 0.582), (132, 361, 1.045, 0.832),
    (58, 288, 0.974, 1.087), (136, 365, 0.762, 1.426), (150, 379, 0.616, 1.549), (176, 400, 0.355, 1.702),
    (70, 300, 0.911, -0.239), (63, 293, 0.812, -0.342), (105, 334, 0.654, -0.398), (66, 296, 0.454, -0.394),
    (107, 336, 0.23, -0.374), (75, 305, 0.192, 0.627), (97, 326, 0.11, 0.685), (33, 263, 0.72, -0.009),
    (160, 387, 0.609, -0.079), (158, 385, 0.444, -0.091), (133, 362, 0.28, 0.009), (153, 380, 0.432, 0.049),
    (144, 373, 0.596, 0.046), (61, 291, 0.384, 1.055), (39, 269, 0.23, 0.936), (37, 267, 0.114, 0.899),
    (84, 314, 0.112, 1.199), (181, 405, 0.212, 1.168), (78, 308, 0.332, 1.044), (82, 312, 0.086, 1.016),
    (87, 317, 0.092, 1.054),
])  # fmt: skip
_MIDLINE = np.array([
    (168, -0.105), (197, 0.115), (5, 0.322), (4, 0.457), (2, 0.683), (0, 0.913), (13, 1.017), (14, 1.056), (17, 1.206),
    (152, 1.77),
])  # fmt: skip
POINTS = np.concatenate([_PAIRS[:, 0], _PAIRS[:, 1], _MIDLINE[:, 0]]).astype(int)
MODEL_FACE = np.vstack([_PAIRS[:, 2:] * (-1, 1), _PAIRS[:, 2:], _MIDLINE * (0, 1)])

# The eye at the picture's left is at (-0.5, 0). The corner is 0.4 beyond it and 0.6 above, and the size 1.8 by 2.2.
CORNER = -0.9, -0.6
CROP = round(2.2 * PATCH_EYE_PX), round(1.8 * PATCH_EYE_PX)


@cache
def _to_face() -> Float32Array:
    rows, columns = (np.indices(CROP).reshape(2, -1) + 0.5) / PATCH_EYE_PX
    return lwm_matrix(MODEL_FACE, np.column_stack([columns, rows]) + CORNER).astype(np.float32)


def crop_map(shape: Float64Array) -> Float32Array:
    """(2, *CROP): the x and y, in the steadied patch of a face of this shape, of each pixel of the model's crop."""
    points = (shape[POINTS, :2] * PATCH_EYE_PX + ORIGIN).astype(np.float32)
    return np.ascontiguousarray(np.einsum("pk,ak->ap", _to_face(), points.T.copy()).reshape(2, *CROP))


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
