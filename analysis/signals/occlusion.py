"""Decides which signals cannot be measured because part of the face is covered or out of view.

The spotter says which regions look covered, but it also says so of some large expressions. So a region counts as hidden
only if it no longer resembles the reference image either, or if it does not resemble it at all.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.face.masks import RegionLayout
from fleeting.analysis.face.regions import REGION_NAMES
from fleeting.analysis.signals.columns import SIDE_NAMES, SIDED_UNITS, SIGNAL_COLUMNS, SIGNAL_UNITS
from fleeting.arrays import Float32Array, Float64Array

# The correlations with the reference under which a region is hidden: if the spotter says that it is covered, and if
# not.
SUSPECT_CORRELATION = 0.3
HIDDEN_CORRELATION = 0.1
RELEASE_S = 0.3  # a region stays hidden for this long, since what covered it takes time to leave
MIN_FEATURE_CONTRAST = 0.01  # a region with a lower RMS in both images has nothing that could be correlated

# The regions without which a unit cannot be measured. `{}` stands for the side.
_UNIT_REGIONS = {
    1: ["brow_{}"],
    2: ["brow_{}"],
    4: ["brow_{}"],
    5: ["eye_{}"],
    6: ["eye_{}"],
    7: ["eye_{}"],
    9: ["nose"],
    10: ["mouth"],
    12: ["mouth", "mouth_corner_{}"],
    14: ["mouth", "mouth_corner_{}"],
    15: ["mouth", "mouth_corner_{}"],
    17: ["mouth", "chin"],
    18: ["mouth", "mouth_corner_{}"],
    20: ["mouth", "mouth_corner_{}"],
    24: ["mouth"],
    25: ["mouth"],
    26: ["mouth", "chin"],
}


def _needed_regions() -> NDArray[np.bool_]:
    """Return the (regions, SIGNAL_COLUMNS) table of which signal needs which region."""

    def on_sides(patterns: list[str], sides: tuple[str, ...]) -> set[str]:
        return {pattern.format(side) for pattern in patterns for side in sides}

    needs = [on_sides(_UNIT_REGIONS[unit], SIDE_NAMES) for unit in SIGNAL_UNITS]
    needs += [on_sides(_UNIT_REGIONS[unit], (side,)) for unit in SIDED_UNITS for side in SIDE_NAMES]
    needs += [on_sides(["eye_{}"], (side,)) for side in SIDE_NAMES]  # openness
    needs += 2 * [on_sides(["eye_{}"], SIDE_NAMES)]  # gaze
    needs += [{"mouth"}]  # speaking
    assert len(needs) == len(SIGNAL_COLUMNS)
    return np.array([[name in needed for needed in needs] for name in REGION_NAMES])


NEEDED_REGIONS = _needed_regions()
# A blink makes an eye look quite different, so only the spotter can say that an eye is covered.
_IS_EYE = np.array([name.startswith("eye_") for name in REGION_NAMES])
_IS_NEEDED = NEEDED_REGIONS.any(1)


class OcclusionDetector:
    """Compares each region of the `standard` face with a reference image."""

    def __init__(self, standard: Float64Array) -> None:
        masks = RegionLayout.from_shape(standard).masks
        self._boxes = [
            np.s_[mask.top : mask.top + mask.weights.shape[0], mask.left : mask.left + mask.weights.shape[1]]
            for mask in masks
        ]
        self._since_hidden_s = np.full(len(masks), np.inf)

    def hidden_regions(
        self, image: Float32Array, reference: Float32Array, looks_covered: NDArray[np.bool_], step_s: float
    ) -> NDArray[np.bool_]:
        """Return whether each region is hidden in a warped, band-passed `image`, `step_s` after the last one."""
        self._since_hidden_s += step_s
        for region in np.flatnonzero(_IS_NEEDED & (looks_covered | ~_IS_EYE)):
            box = self._boxes[region]
            limit = SUSPECT_CORRELATION if looks_covered[region] else HIDDEN_CORRELATION
            if _correlation(image[box], reference[box]) < limit:
                self._since_hidden_s[region] = 0
        return self._since_hidden_s < RELEASE_S


def _correlation(image: Float32Array, other: Float32Array) -> float:
    """Return the correlation of two band-passed images. It tends to 1 where both are featureless."""
    floor = 2 * MIN_FEATURE_CONTRAST**2 * image.size
    difference = cv2.norm(image, other, cv2.NORM_L2SQR)
    image_energy = cv2.norm(image, cv2.NORM_L2SQR)
    other_energy = cv2.norm(other, cv2.NORM_L2SQR)
    product = (image_energy + other_energy - difference) / 2
    return float((product + floor) / np.sqrt((image_energy + floor) * (other_energy + floor)))
