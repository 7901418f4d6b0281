"""How open each eye is, and where the eyes look."""

import math

import cv2
import numpy as np

from fleeting.analysis.face.geometry import LEFT, RIGHT, landmark_position
from fleeting.analysis.signals.columns import DEFAULT_EYE_DISTANCE_MM
from fleeting.analysis.signals.model import MM_PER_PX, to_patch
from fleeting.arrays import Float32Array, Float64Array

EYEBALL_RADIUS_MM = 12.0
MIN_GAZE_OPENING_MM = 5.0  # an eye that is less open than this hides too much of its iris
IRIS_SIGMA_PX = 2.5  # a blur that merges the pupil, the iris and any glint into one dark spot
DARK_FRACTION = 0.35  # the iris is what lies within this fraction of the opening's range from its darkest point
# How far above the line between the eye's corners the dark spot is when a person looks straight ahead. This is the
# mean over the Face Research Lab London Set.
LEVEL_GAZE_PX = 1.5
_BOX = (20, 32)  # rows and columns around an eye
_OPENING_HALF_SIZE_PX = (5.5, 11.0)


def eye_openness_mm(shape: Float64Array) -> list[float]:
    """Return the gap between the lids of the right and the left eye, from landmarks in eye distances."""
    gaps = [
        landmark_position(shape, "lower_lid", side)[1] - landmark_position(shape, "upper_lid", side)[1]
        for side in (RIGHT, LEFT)
    ]
    return [max(float(gap), 0.0) * DEFAULT_EYE_DISTANCE_MM for gap in gaps]


class GazeEstimator:
    """Finds each iris as the dark spot between the lids, on the `standard` face."""

    def __init__(self, standard: Float64Array) -> None:
        rows, columns = np.indices(_BOX)
        self._boxes = []
        self._offsets = []  # the x and y of each pixel from where the iris is at a level gaze
        self._openings = []
        for side in RIGHT, LEFT:
            x, y = to_patch(landmark_position(standard, "eye", side))
            top = round(y) - _BOX[0] // 2
            left = round(x) - _BOX[1] // 2
            right_px = columns + left - x
            down_px = rows + top - y + LEVEL_GAZE_PX
            opening = np.hypot(down_px / _OPENING_HALF_SIZE_PX[0], right_px / _OPENING_HALF_SIZE_PX[1]) < 1
            self._boxes.append(np.s_[top : top + _BOX[0], left : left + _BOX[1]])
            self._offsets.append(np.array([right_px[opening], down_px[opening]]))
            self._openings.append(opening)

    def estimate(self, log_patch: Float32Array, to_standard: Float32Array, openness_mm: list[float]) -> list[float]:
        """Return the eyes' yaw and pitch in the head, in degrees: towards the image's right, and up.

        `to_standard` gives the position in the patch of each pixel of the standard face. Both angles are NaN unless
        both eyes are open, since the two eyes' biases cancel.
        """
        if min(openness_mm) < MIN_GAZE_OPENING_MM:
            return [math.nan, math.nan]
        shift_px = np.zeros(2)
        for box, offsets, opening in zip(self._boxes, self._offsets, self._openings, strict=True):
            eye = cv2.remap(log_patch, to_standard[box], None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            levels = cv2.GaussianBlur(eye, (0, 0), IRIS_SIGMA_PX)[opening]
            darkest = levels.min()
            darkness = np.maximum(darkest + DARK_FRACTION * (levels.max() - darkest) - levels, 0) + 1e-9
            shift_px += (offsets * darkness).sum(1) / darkness.sum() / 2
        right, down = np.clip(shift_px * MM_PER_PX / EYEBALL_RADIUS_MM, -1, 1)
        return [math.degrees(math.asin(right)), -math.degrees(math.asin(down))]
