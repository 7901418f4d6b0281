"""The reference images that a face is matched with.

The first image of a face is its first reference. It may show a smile, or the light or the head's pose may change, so
another is added whenever the face rests and matches none of them. None is taken of an expression, since whatever
error the estimate has then would be kept with it. Each is stored warped onto the standard face,
so all have the same origin. A reference is used again whenever the face comes back to it, which is why errors do not
add up.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from fleeting.analysis.face.masks import PATCH_SHAPE
from fleeting.analysis.signals.matching import COARSE, FINE, Scale, Template
from fleeting.arrays import Float32Array
from fleeting.kernels.backends.cpu_compiler import kernel
from fleeting.kernels.backends.portable import allow_reordering, zero

MAX_REFERENCES = 12
AVERAGED_IMAGES = 24  # a reference is the mean of this many images, which lowers its noise
MAX_AVERAGED_SHIFT_PX = 1.5
SWITCH_MARGIN = 0.9  # another reference takes over when its mismatch is under this fraction of the current one's
# A new reference is needed when the best mismatch is above both of these, for SETTLING_STEPS steps in a row.
MIN_NEW_MISMATCH = 0.008
MIN_NEW_MISMATCH_OVER_NOISE = 2.0
SETTLING_STEPS = 12
MAX_PIXEL_MISMATCH = np.float32(0.1)  # so that a few bright teeth do not outweigh the rest of the face


@dataclass
class Reference:
    """One image of the face at both scales, and the expression that it shows."""

    templates: dict[Scale, Template]
    expression_field: Float32Array
    last_used: int = 0  # a count of steps
    images: int = 1

    def average_in(self, image: Float32Array) -> None:
        """Add another fine image to the mean."""
        self.images += 1
        mean = self.templates[FINE].image
        self.templates[FINE] = Template.from_image(mean + (image - mean) / self.images)


class ReferenceImages:
    """The references of one face. `current` is the one to match the next image with."""

    def __init__(self, cell_weights: Float32Array) -> None:
        weights = cv2.resize(cell_weights, PATCH_SHAPE[::-1], interpolation=cv2.INTER_NEAREST)
        self._pixel_weights = np.asarray(weights / weights.sum(), np.float32).ravel()
        self._references: list[Reference] = []
        self._steps = 0
        self._steps_unmatched = 0
        self._noise = 0.02  # the running mismatch between one step's image and the next
        self._last_image: Float32Array | None = None

    def add(self, fine: Float32Array, coarse: Float32Array, expression_field: Float32Array) -> None:
        """Make a reference of these warped images. If there are too many, the longest unused but the first goes."""
        if len(self._references) == MAX_REFERENCES:
            del self._references[min(range(1, MAX_REFERENCES), key=lambda index: self._references[index].last_used)]
        templates = {FINE: Template.from_image(fine), COARSE: Template.from_image(coarse)}
        self.current = Reference(templates, expression_field, last_used=self._steps)
        self._references.append(self.current)
        self._steps_unmatched = 0

    def choose(self, image: Float32Array, is_resting: bool) -> bool:
        """Make the reference that best matches a warped fine image the current one. Return whether a new one is due."""
        self._steps += 1
        if self._last_image is not None:
            self._noise += 0.2 * (self._mismatch(image, self._last_image) - self._noise)
        self._last_image = image

        best_mismatch = SWITCH_MARGIN * self._mismatch(image, self.current.templates[FINE].image)
        for reference in [other for other in self._references if other is not self.current]:
            mismatch = self._mismatch(image, reference.templates[FINE].image)
            if mismatch < best_mismatch:
                self.current = reference
                best_mismatch = mismatch
        self.current.last_used = self._steps

        if is_resting and best_mismatch > max(MIN_NEW_MISMATCH, MIN_NEW_MISMATCH_OVER_NOISE * self._noise):
            self._steps_unmatched += 1
        else:
            self._steps_unmatched = 0
        return self._steps_unmatched >= SETTLING_STEPS

    def _mismatch(self, image: Float32Array, other: Float32Array) -> float:
        return float(_mean_difference(image.ravel(), other.ravel(), self._pixel_weights))


def _sum_differences(image: Float32Array, other: Float32Array, weights: Float32Array) -> float:
    total: float = zero()
    for i in range(len(image)):
        difference = abs(image[i] - other[i])
        total += weights[i] * (difference if difference < MAX_PIXEL_MISMATCH else MAX_PIXEL_MISMATCH)
    return total


allow_reordering(_sum_differences)


@kernel
def _mean_difference(image: Float32Array, other: Float32Array, weights: Float32Array) -> float:
    """Return the weighted mean of two images' absolute differences, each limited to MAX_PIXEL_MISMATCH."""
    return _sum_differences(image, other, weights)
