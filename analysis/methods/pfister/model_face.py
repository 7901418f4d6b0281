"""Warps a face onto the model face and crops it (Pfister et al. 2011, algorithm 1, steps b to f).

Positions on a face are in eye distances, from the point midway between the eyes.
"""

from functools import cache

import numpy as np

from fleeting.analysis.face.masks import ORIGIN, PATCH_EYE_PX
from fleeting.arrays import Float32Array, Float64Array

LWM_NEIGHBOURS = 12  # the control points that each local quadratic is fitted to
MESH_POINTS = 468

# The usual 68 landmarks, by their numbers in the face mesh, with their mean positions on the 56 people that the default
# model was trained on. A pair is (right number, left number, x of the left one, y). A midline point is (number, y).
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
LANDMARKS = np.concatenate([_PAIRS[:, 0], _PAIRS[:, 1], _MIDLINE[:, 0]]).astype(int)
MODEL_FACE = np.vstack([_PAIRS[:, 2:] * (-1, 1), _PAIRS[:, 2:], _MIDLINE * (0, 1)])  # (68, 2): x and y

# The eye at the left of the image is at (-0.5, 0). The crop's corner is 0.4 beyond it and 0.6 above it, and the crop is
# 1.8 wide and 2.2 high.
CROP_CORNER = (-0.9, -0.6)
CROP_SHAPE = (round(2.2 * PATCH_EYE_PX), round(1.8 * PATCH_EYE_PX))  # rows and columns, in pixels


def _quadratic_terms(points: Float64Array) -> Float64Array:
    """Return the (points, 6) terms of a quadratic in x and y."""
    x, y = points.T
    return np.column_stack([np.ones_like(x), x, y, x * x, x * y, y * y])


def _affine_terms(points: Float64Array) -> Float64Array:
    return _quadratic_terms(points)[:, :3]


def lwm_matrix(controls: Float64Array, points: Float64Array) -> Float64Array:
    """Return the local weighted mean warp (Goshtasby 1988; Pfister et al. 2011, eq. 1) as a (points, controls) matrix.

    Multiplied by the warped positions of the control points, it gives those of `points`. Each control point has a
    quadratic, fitted to its nearest neighbours, whose weight falls to zero at the furthest of them. Where no quadratic
    reaches, the affine fit to all the control points is used.
    """
    matrix = np.zeros((len(points), len(controls)))
    total_weights = np.zeros(len(points))
    for control in controls:
        distances = np.linalg.norm(controls - control, axis=1)
        neighbours = np.argsort(distances, kind="stable")[:LWM_NEIGHBOURS]
        radius = distances[neighbours[-1]]
        fit = np.linalg.pinv(_quadratic_terms((controls[neighbours] - control) / radius))
        offsets = (points - control) / radius
        radii = np.linalg.norm(offsets, axis=1)
        reached = np.flatnonzero(radii < 1)
        weights = 1 - 3 * radii[reached] ** 2 + 2 * radii[reached] ** 3
        matrix[reached[:, None], neighbours] += weights[:, None] * _quadratic_terms(offsets[reached]) @ fit
        total_weights[reached] += weights
    unreached = total_weights < 1e-9
    matrix[unreached] = _affine_terms(points[unreached]) @ np.linalg.pinv(_affine_terms(controls))
    total_weights[unreached] = 1
    return matrix / total_weights[:, None]


@cache
def _crop_warp() -> Float32Array:
    """Return the (pixels, 68) matrix that takes a face's landmarks to the place on that face of each crop pixel."""
    y, x = (np.indices(CROP_SHAPE).reshape(2, -1) + 0.5) / PATCH_EYE_PX
    return lwm_matrix(MODEL_FACE, np.column_stack([x, y]) + CROP_CORNER).astype(np.float32)


def crop_map(shape: Float64Array) -> Float32Array:
    """Return (2, *CROP_SHAPE): the x and y of each pixel of the crop in the stabilized patch of a face.

    `shape` is that face's (MESH_POINTS, 3) landmarks, in eye distances.
    """
    landmarks_px = (shape[LANDMARKS, :2] * PATCH_EYE_PX + ORIGIN).astype(np.float32)
    positions = np.einsum("pk,ak->ap", _crop_warp(), landmarks_px.T.copy())
    return np.ascontiguousarray(positions.reshape(2, *CROP_SHAPE))
