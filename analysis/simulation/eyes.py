"""Redraws a portrait's eyes: the eyeball slides under the lids, and the upper lid unrolls over it."""

from typing import Any

import cv2
import numpy as np

from fleeting.analysis.face.geometry import Float64Array
from fleeting.kernels.spec import Float32Array

# Face Mesh points along each eye's upper and lower lid, from the picture's left to its right.
LIDS = (
    ([33, 246, 161, 160, 159, 158, 157, 173, 133], [33, 7, 163, 144, 145, 153, 154, 155, 133]),
    ([362, 398, 384, 385, 386, 387, 388, 466, 263], [362, 382, 381, 380, 374, 373, 390, 249, 263]),
)


class Eye:
    def __init__(self, picture: Float32Array, points: Float64Array, side: int, eye_px: float, fold: float) -> None:
        """`fold` is the height of lid skin that unrolls, in eye distances."""
        upper, lower = (points[lid] for lid in LIDS[side])
        left, right = int(upper[0, 0]) - 1, int(upper[-1, 0]) + 3
        top, bottom = int(upper[:, 1].min() - 0.2 * eye_px), int(lower[:, 1].max() + 0.04 * eye_px) + 1
        self._box, self._eye_px = np.s_[top:bottom, left:right], eye_px
        self._rest = picture[self._box].copy()
        grid: Any = np.indices(self._rest.shape, np.float32)
        self._y, self._x = grid
        self._upper, self._lower = (
            np.interp(self._x[0] + left, lid[:, 0], lid[:, 1] - top).astype(np.float32) for lid in (upper, lower)
        )
        self._lashes, self._fold = 0.03 * eye_px, fold * eye_px
        self._inside = np.clip((self._lower - self._y) / (0.025 * eye_px), 0, 1) * np.clip(
            (self._lower - self._upper) / (0.08 * eye_px), 0, 1
        )

    def draw(self, picture: Float32Array, closure: float, gaze: Float64Array) -> None:
        drop = min(closure + 4 * float(gaze[1]), 1) * (self._lower - self._upper)  # the lid follows the gaze down
        # The lashes travel as one strip, and the skin above them stretches.
        stretched = (self._y - self._upper + self._lashes + self._fold) / np.maximum(self._fold + drop, 1)
        lid = cv2.remap(
            self._rest, self._x, self._y - drop * np.clip(stretched, 0, 1), cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
        )
        across, down = (float(g) * self._eye_px * self._inside for g in gaze)
        from_y = np.maximum(self._y - down, self._upper)
        ball = cv2.remap(self._rest, self._x - across, from_y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        covered = np.clip(self._upper + drop - self._y + 1, 0, 1)
        picture[self._box] = ball + (lid - ball) * covered
