"""Redraws a portrait's eyes: the eyeball slides under the lids, and the upper lid unrolls over it."""

import cv2
import numpy as np

from fleeting.analysis.face.geometry import LEFT, RIGHT
from fleeting.arrays import Float32Array, Float64Array

# The Face Mesh points along each lid, from the image's left to its right.
UPPER_LIDS = {
    RIGHT: [33, 246, 161, 160, 159, 158, 157, 173, 133],
    LEFT: [362, 398, 384, 385, 386, 387, 388, 466, 263],
}
LOWER_LIDS = {
    RIGHT: [33, 7, 163, 144, 145, 153, 154, 155, 133],
    LEFT: [362, 382, 381, 380, 374, 373, 390, 249, 263],
}
LASH_HEIGHT = 0.03  # eye distances
CLOSURE_PER_GAZE = 4  # how far the upper lid follows the gaze down, in closures per eye distance


class Eye:
    """One eye of an image, which can be redrawn with any closure and gaze.

    `landmarks` are the (468, 2) mesh points in the image's pixels. `fold` is the height of the skin above the lashes
    that unrolls as the lid closes, in eye distances.
    """

    def __init__(self, image: Float32Array, landmarks: Float64Array, side: int, *, eye_px: float, fold: float) -> None:
        upper = landmarks[UPPER_LIDS[side]]
        lower = landmarks[LOWER_LIDS[side]]
        left = int(upper[0, 0]) - 1
        right = int(upper[-1, 0]) + 3
        top = int(upper[:, 1].min() - 0.2 * eye_px)
        bottom = int(lower[:, 1].max() + 0.04 * eye_px) + 1
        self._box = np.s_[top:bottom, left:right]
        self._original = image[self._box].copy()
        self._eye_px = eye_px
        self._lashes_px = LASH_HEIGHT * eye_px
        self._fold_px = fold * eye_px

        # From here on, coordinates are pixels within the box. Each lid has one y for every column.
        grid = np.indices(self._original.shape, np.float32)
        self._y: Float32Array = grid[0]
        self._x: Float32Array = grid[1]
        image_x = self._x[0] + left
        self._upper_y = np.interp(image_x, upper[:, 0], upper[:, 1] - top).astype(np.float32)
        self._lower_y = np.interp(image_x, lower[:, 0], lower[:, 1] - top).astype(np.float32)
        above_lower_lid = np.clip((self._lower_y - self._y) / (0.025 * eye_px), 0, 1)
        away_from_corners = np.clip((self._lower_y - self._upper_y) / (0.08 * eye_px), 0, 1)
        self._gaze_weights = above_lower_lid * away_from_corners

    def draw(self, image: Float32Array, closure: float, gaze: Float64Array) -> None:
        """Draw the eye into `image`. A `closure` of 1 shuts it, and `gaze` is right and down, in eye distances."""
        gaze_x = float(gaze[0])
        gaze_y = float(gaze[1])
        drop_px = min(closure + CLOSURE_PER_GAZE * gaze_y, 1) * (self._lower_y - self._upper_y)

        # The lashes travel as one strip, and the skin above them stretches.
        below_fold_px = self._y - self._upper_y + self._lashes_px + self._fold_px
        stretch = np.clip(below_fold_px / np.maximum(self._fold_px + drop_px, 1), 0, 1)
        lid = self._sample(self._x, self._y - drop_px * stretch)

        shift_x = gaze_x * self._eye_px * self._gaze_weights
        shift_y = gaze_y * self._eye_px * self._gaze_weights
        eyeball = self._sample(self._x - shift_x, np.maximum(self._y - shift_y, self._upper_y))

        lid_opacity = np.clip(self._upper_y + drop_px - self._y + 1, 0, 1)
        image[self._box] = eyeball + (lid - eyeball) * lid_opacity

    def _sample(self, x: Float32Array, y: Float32Array) -> Float32Array:
        return np.asarray(cv2.remap(self._original, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))
