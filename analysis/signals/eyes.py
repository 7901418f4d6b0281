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
# How far above the line between the eye's corners the dark spot is when a person looks straight ahead, roughly.
LEVEL_GAZE_PX = 1.5
EDGE_SIGMA_PX = 1.2
# The iris's side edges, as a fraction of those of the open eye, at which the eye counts as shut and as fully open.
SHUT_EDGES = 0.4
OPEN_EDGES = 0.8
OPEN_GAP = 0.9  # an eye is open, whatever its edges, if the lids' landmarks are this fraction of their usual gap apart
USUAL_RATE = 0.005  # the fraction by which the usual edges and gap may change at each step
OPENING_EDGES = 1.5  # edges this much above the usual ones show that the eye was shut at first
_BOX = (20, 32)  # rows and columns around an eye
_OPENING_HALF_SIZE_PX = (5.5, 11.0)


def lid_gaps_mm(shape: Float64Array) -> list[float]:
    """Return the gap between the lids' landmarks of the right and the left eye, from a shape in eye distances."""
    gaps = [
        landmark_position(shape, "lower_lid", side)[1] - landmark_position(shape, "upper_lid", side)[1]
        for side in (RIGHT, LEFT)
    ]
    return [max(float(gap), 0.0) * DEFAULT_EYE_DISTANCE_MM for gap in gaps]


class _Eye:
    """One eye of the `standard` face."""

    def __init__(self, standard: Float64Array, side: int) -> None:
        x, y = to_patch(landmark_position(standard, "eye", side))
        top = round(y) - _BOX[0] // 2
        left = round(x) - _BOX[1] // 2
        self.box = np.s_[top : top + _BOX[0], left : left + _BOX[1]]
        rows, columns = np.indices(_BOX)
        right_px = columns + left - x
        down_px = rows + top - y + LEVEL_GAZE_PX
        self._opening = np.hypot(down_px / _OPENING_HALF_SIZE_PX[0], right_px / _OPENING_HALF_SIZE_PX[1]) < 1
        self._offsets = np.array([right_px[self._opening], down_px[self._opening]])
        self._usual_edges = 0.0
        self._usual_gap_mm = 0.0

    def openness_mm(self, image: Float32Array, gap_mm: float) -> float:
        """Return how open the eye is.

        Face Mesh leaves the lids of a shut eye about half open. So their gap is scaled down as the sides of the iris,
        which are the only strong vertical edges in an eye, disappear.
        """
        slopes = cv2.Sobel(cv2.GaussianBlur(image, (0, 0), EDGE_SIGMA_PX), -1, 1, 0, ksize=1)[self._opening]
        edges = math.sqrt(np.square(slopes).mean()) + 1e-6
        if edges > OPENING_EDGES * self._usual_edges and gap_mm > self._usual_gap_mm / OPEN_GAP:
            self._usual_edges = edges
            self._usual_gap_mm = gap_mm
        elif gap_mm >= OPEN_GAP * self._usual_gap_mm:
            self._usual_edges = _towards(self._usual_edges, edges)
            self._usual_gap_mm = _towards(self._usual_gap_mm, gap_mm)
        visible = (edges / max(self._usual_edges, 1e-6) - SHUT_EDGES) / (OPEN_EDGES - SHUT_EDGES)
        return gap_mm * min(max(visible, 0.0), 1.0)

    def iris_shift_px(self, image: Float32Array) -> Float64Array:
        """Return the x and y of the dark spot between the lids, from where it is at a level gaze."""
        levels = cv2.GaussianBlur(image, (0, 0), IRIS_SIGMA_PX)[self._opening]
        darkest = levels.min()
        darkness = np.maximum(darkest + DARK_FRACTION * (levels.max() - darkest) - levels, 0) + 1e-9
        return np.asarray((self._offsets * darkness).sum(1) / darkness.sum())


class EyeMeasurer:
    """Measures one person's eyes, a step at a time."""

    def __init__(self, standard: Float64Array) -> None:
        self._eyes = [_Eye(standard, side) for side in (RIGHT, LEFT)]

    def measure(
        self, log_patch: Float32Array, positions: Float32Array, gaps_mm: list[float]
    ) -> tuple[list[float], list[float]]:
        """Return each eye's openness, and the eyes' yaw and pitch in the head: towards the image's right, and up.

        `positions` gives the place in the patch of each pixel of the standard face. The angles are in degrees. They are
        NaN unless both eyes are open, since the two eyes' biases cancel.
        """
        openness_mm = []
        shift_px = np.zeros(2)
        for eye, gap_mm in zip(self._eyes, gaps_mm, strict=True):
            image = cv2.remap(log_patch, positions[eye.box], None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            openness_mm.append(eye.openness_mm(np.asarray(image), gap_mm))
            shift_px += eye.iris_shift_px(np.asarray(image)) / 2
        if min(openness_mm) < MIN_GAZE_OPENING_MM:
            return openness_mm, [math.nan, math.nan]
        right, down = np.clip(shift_px * MM_PER_PX / EYEBALL_RADIUS_MM, -1, 1)
        return openness_mm, [math.degrees(math.asin(right)), -math.degrees(math.asin(down))]


def _towards(usual: float, value: float) -> float:
    """Move a running median one step towards a value."""
    return min(max(value, usual * (1 - USUAL_RATE)), usual * (1 + USUAL_RATE))
