"""The model face, and the crop about its eyes (Pfister et al. 2011, algorithm 1, steps b to f)."""

from functools import cache

import numpy as np

from fleeting.analysis.face.geometry import Float64Array
from fleeting.analysis.face.layout import ORIGIN, PATCH_EYE_PX
from fleeting.analysis.methods.lwm import lwm_matrix
from fleeting.kernels.spec import Float32Array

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
