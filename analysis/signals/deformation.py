"""A Kalman filter for how the skin is deformed, as coefficients of the model's modes.

It has two sources, and weighs each by how far it can be trusted just then. Matching the image with a template is
precise to a few hundredths of a millimetre, but fails where the skin creases or the mouth opens. Landmarks follow any
large expression, but jitter by a millimetre. Both measure from a fixed reference, so nothing is integrated and nothing
drifts.
"""

import numpy as np

from fleeting.analysis.signals.algebra import combine_rows, dot_rows, invert, symmetric_product
from fleeting.analysis.signals.matching import XE, XX, XY, YE, YY
from fleeting.analysis.signals.model import GRID, POSE_MODES, SignalModel
from fleeting.arrays import Float32Array, Float64Array
from fleeting.kernels.backends.cpu_compiler import kernel

# Standard deviations. A coefficient of 1 is about as large as an action unit of 1 px.
POSE_SD = 10.0
EXPRESSION_SD = 2.0
LANDMARK_SD_PX = 2.0
POSE_STEP_SD = 1.0  # of the change from one step to the next


def prior_information(modes: int) -> Float64Array:
    """Return the inverse variance of each coefficient before anything is measured."""
    return np.where(np.arange(modes) < POSE_MODES, POSE_SD, EXPRESSION_SD) ** -2.0


class DeformationFilter:
    """Call `predict` once for each step, then `update` until the estimate has settled.

    `coefficients` is the estimate. `pose_field` and `expression_field` are its two parts, as (*GRID, 2) fields.
    """

    def __init__(self, model: SignalModel) -> None:
        count = len(model.modes)
        self.coefficients = np.zeros(count)
        self.pose_field = np.zeros((*GRID, 2), np.float32)
        self.expression_field = np.zeros((*GRID, 2), np.float32)

        self._modes = model.modes.reshape(count, -1)
        self._on_face = np.flatnonzero(model.cell_weights)
        # For each mode, the x of the cells on the face, and then their y.
        by_cell = model.modes.reshape(count, -1, 2)[:, self._on_face]
        self._face_modes = np.ascontiguousarray(by_cell.transpose(0, 2, 1)).reshape(count, -1)
        self._weighted_modes = np.empty_like(self._face_modes)

        self._landmark_modes = model.landmark_modes / np.float32(LANDMARK_SD_PX)
        self._landmark_pull = np.zeros(count)
        # What the prior and the landmarks tell is the same at every step.
        self._fixed_information = np.empty((count, count))
        symmetric_product(self._fixed_information, self._landmark_modes, self._landmark_modes)
        self._fixed_information += np.diag(prior_information(count))

        self._image_information = np.zeros((count, count))
        self._predicted = self.coefficients
        self._predicted_information = np.zeros((count, count))
        self._information = self._fixed_information  # of the estimate

    def set_landmarks(self, shifts_px: Float32Array) -> None:
        """Take a new landmark vector of how far the landmarks are from the reference. It holds until the next."""
        dot_rows(self._landmark_pull, self._landmark_modes, shifts_px / np.float32(LANDMARK_SD_PX))

    def predict(self, step_sd: float) -> None:
        """Begin a step, in which each coefficient of the expression may have changed by about `step_sd`."""
        step_information = np.full(len(self.coefficients), step_sd**-2)
        step_information[:POSE_MODES] = POSE_STEP_SD**-2
        # Woodbury's identity adds the step's variance to the estimate's with one inversion.
        joint = self._information + np.diag(step_information)
        invert(joint)
        self._predicted_information = np.diag(step_information) - step_information[:, None] * joint * step_information
        self._predicted = self.coefficients

    def update(self, terms: Float32Array, reweigh: bool) -> float:
        """Take one Gauss-Newton step, from the `weighted_terms` of the image as the estimate warps it.

        Without `reweigh`, the cells' information is taken to be what it was, which saves most of the work while the
        face is still. Return the furthest that the step moved any cell, in pixels.
        """
        cells = np.ascontiguousarray(terms.reshape(-1, terms.shape[-1])[self._on_face].T)
        if reweigh:
            _weigh_modes(self._weighted_modes, self._face_modes, cells)
            symmetric_product(self._image_information, self._weighted_modes, self._face_modes)
        self._information = self._image_information + self._fixed_information + self._predicted_information
        covariance = self._information.copy()
        invert(covariance)

        image_error = np.empty(len(self.coefficients))
        dot_rows(image_error, self._face_modes, cells[XE : YE + 1].reshape(-1))
        pull = self._landmark_pull - image_error
        pull -= np.einsum("ij,j", self._fixed_information, self.coefficients)
        pull += np.einsum("ij,j", self._predicted_information, self._predicted - self.coefficients)
        self.coefficients = self.coefficients + np.einsum("ij,j", covariance, pull)

        before = self.pose_field + self.expression_field
        self.pose_field = self._field(slice(POSE_MODES))
        self.expression_field = self._field(slice(POSE_MODES, None))
        return self.largest_shift(self.pose_field + self.expression_field - before)

    def largest_shift(self, field: Float32Array) -> float:
        """Return the largest x or y of a field on the face."""
        return float(np.abs(field.reshape(-1, 2).take(self._on_face, axis=0)).max())

    def _field(self, modes: slice) -> Float32Array:
        field = np.empty(self._modes.shape[1], np.float32)
        combine_rows(field, self._modes[modes], self.coefficients[modes])
        return field.reshape(*GRID, 2)


@kernel
def _weigh_modes(out: Float32Array, modes: Float32Array, cells: Float32Array) -> None:
    """Multiply each cell's x and y in each mode by that cell's 2x2 information. `cells` is (TERMS, cells)."""
    count = cells.shape[1]
    for k in range(len(modes)):
        mode = modes[k]
        weighted = out[k]
        for i in range(count):
            weighted[i] = cells[XX, i] * mode[i] + cells[XY, i] * mode[count + i]
        for i in range(count):
            weighted[count + i] = cells[XY, i] * mode[i] + cells[YY, i] * mode[count + i]
