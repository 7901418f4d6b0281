"""Compares a warped image of the face with a template of it, cell by cell.

Images are band-passed in the logarithm of their brightness, so a change of light or a soft shadow hardly shows in them.
Each cell gives the terms of Lucas and Kanade's equations for the shift that remains, and a weight that says how far
they can be trusted.
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from fleeting.analysis.signals.model import GRID
from fleeting.arrays import Float32Array
from fleeting.kernels.backends.cpu_compiler import kernel
from fleeting.kernels.params import CELL

# A cell's sums, of the template's gradients (x, y) and the image's difference from the template (e).
XX, XY, YY, XE, YE, EE = range(6)
TERMS = 6

BLACK_LEVEL = 0.05  # added before the logarithm, so that noise in the shadows is not blown up
RESIDUAL_WEIGHT = 4.0  # neighbouring pixels share their errors, so a cell tells less than its 16 pixels would
MIN_SHIFT_ERROR_PX = 0.08  # however sharp a cell is, the model of the skin does not fit it better than this
DEFORMATION_ERROR = 0.1  # and it fits worse by this fraction of how far the skin has moved from the template
HALF_WEIGHT_MISFIT = 3.0  # squared pixels of shift that would explain a cell's residual


class Scale(NamedTuple):
    """A band of spatial frequencies, between two Gaussian blurs in patch pixels."""

    inner_sigma: float
    outer_sigma: float
    looseness: float  # how many times less precise a shift is at this scale than at the fine one


FINE = Scale(0.7, 3.0, 1.0)  # follows shifts of up to about 2 px
COARSE = Scale(2.0, 7.0, 2.5)  # and this one, up to about 5 px


@dataclass(frozen=True)
class Template:
    """A band-passed image of the face at one scale, warped onto the standard face."""

    image: Float32Array
    gradient_x: Float32Array
    gradient_y: Float32Array

    @classmethod
    def from_image(cls, image: Float32Array) -> "Template":
        gradient_x = cv2.Sobel(image, -1, 1, 0, ksize=1, scale=0.5)
        gradient_y = cv2.Sobel(image, -1, 0, 1, ksize=1, scale=0.5)
        return cls(image, np.asarray(gradient_x, np.float32), np.asarray(gradient_y, np.float32))


def log_brightness(patch: Float32Array) -> Float32Array:
    """Return the logarithm of a stabilized patch."""
    return np.asarray(np.log(patch + np.float32(BLACK_LEVEL)))


def band_pass(log_patch: Float32Array, scale: Scale) -> Float32Array:
    """Return the difference of Gaussians at one scale."""
    inner = np.asarray(cv2.GaussianBlur(log_patch, (0, 0), scale.inner_sigma), np.float32)
    inner -= cv2.GaussianBlur(log_patch, (0, 0), scale.outer_sigma)
    return inner


def weighted_terms(
    image: Float32Array, template: Template, scale: Scale, cell_weights: Float32Array, deformation: Float32Array
) -> Float32Array:
    """Return each cell's (*GRID, TERMS) sums, divided by the variance of its errors.

    XX, XY and YY are then the information that the cell holds about its shift. `deformation` is the field by which the
    face has moved since the template was taken.
    """
    sums = np.empty((*GRID, TERMS), np.float32)
    column_sums = np.empty((TERMS, image.shape[1]), np.float32)
    _sum_cells(sums, column_sums, image, template.image, template.gradient_x, template.gradient_y)
    neighbourhoods = np.asarray(cv2.GaussianBlur(sums, (3, 3), 1.0), np.float32)
    _weigh_cells(sums, neighbourhoods, cell_weights, deformation, scale.looseness)
    return sums


@kernel
def _sum_cells(
    sums: Float32Array,
    column_sums: Float32Array,
    image: Float32Array,
    template: Float32Array,
    gradient_x: Float32Array,
    gradient_y: Float32Array,
) -> None:
    """Sum the terms down the columns of each row of cells, which vectorizes, and then across each cell."""
    width = image.shape[1]
    for row in range(sums.shape[0]):
        for term in range(TERMS):
            for x in range(width):
                column_sums[term, x] = 0
        for y in range(row * CELL, (row + 1) * CELL):
            for x in range(width):
                along_x = gradient_x[y, x]
                along_y = gradient_y[y, x]
                error = image[y, x] - template[y, x]
                column_sums[XX, x] += along_x * along_x
                column_sums[XY, x] += along_x * along_y
                column_sums[YY, x] += along_y * along_y
                column_sums[XE, x] += along_x * error
                column_sums[YE, x] += along_y * error
                column_sums[EE, x] += error * error
        for column in range(sums.shape[1]):
            for term in range(TERMS):
                total = np.float32(0)
                for k in range(CELL):
                    total += column_sums[term, column * CELL + k]
                sums[row, column, term] = total


@kernel
def _weigh_cells(
    sums: Float32Array,
    neighbourhoods: Float32Array,
    cell_weights: Float32Array,
    deformation: Float32Array,
    looseness: float,
) -> None:
    """Scale each cell's sums by its weight. A cell loses weight where no shift explains its neighbourhood's errors."""
    pixels = CELL * CELL
    for row in range(sums.shape[0]):
        for column in range(sums.shape[1]):
            near = neighbourhoods[row, column]
            contrast = near[XX] + near[YY]
            ridge = 0.05 * contrast + 1e-7
            xx = near[XX] + ridge
            yy = near[YY] + ridge
            explained = yy * near[XE] ** 2 - 2 * near[XY] * near[XE] * near[YE] + xx * near[YE] ** 2
            explained /= xx * yy - near[XY] ** 2
            residual = max(near[EE] - explained, 0) / pixels + 1e-6

            moved = deformation[row, column, 0] ** 2 + deformation[row, column, 1] ** 2
            shift_variance = (looseness * MIN_SHIFT_ERROR_PX) ** 2 + DEFORMATION_ERROR**2 * moved
            weight = cell_weights[row, column] / (RESIDUAL_WEIGHT * looseness**2 * residual + shift_variance * contrast)
            misfit = pixels * residual / (contrast + 2e-4)
            weight /= 1 + (misfit / (HALF_WEIGHT_MISFIT * looseness)) ** 2
            for term in range(TERMS):
                sums[row, column, term] *= weight
