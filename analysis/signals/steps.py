"""Measures a face's signals at one step, from a stabilized patch and, when the face has moved, fresh landmarks."""

import math
from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.face.geometry import Face
from fleeting.analysis.face.masks import PATCH_EYE_PX, PATCH_SHAPE
from fleeting.analysis.face.regions import REGIONS
from fleeting.analysis.signals.columns import EXPRESSIVENESS, GAZE, MOVEMENTS, OPENNESS, RAW_SIZE, UNITS
from fleeting.analysis.signals.deformation import DeformationFilter
from fleeting.analysis.signals.eyes import EyeMeasurer, lid_gaps_mm
from fleeting.analysis.signals.matching import COARSE, FINE, Scale, band_pass, log_brightness, weighted_terms
from fleeting.analysis.signals.model import (
    CELL_CENTRES,
    GRID,
    LANDMARKS,
    PITCH_MODE,
    PIXELS,
    YAW_MODE,
    SignalModel,
    cells_on_face,
    to_patch,
)
from fleeting.analysis.signals.occlusion import OcclusionDetector
from fleeting.analysis.signals.parallax import ParallaxCorrector
from fleeting.analysis.signals.references import AVERAGED_IMAGES, MAX_AVERAGED_SHIFT_PX, ReferenceImages
from fleeting.arrays import Float32Array, Float64Array

# Change is the RMS difference of two fine images, where they differ most, in units of this.
CHANGE_UNIT = 0.03
MIN_LANDMARK_CHANGE = 1.0  # landmarks are placed again after this much change, if it is also twice the noise
RESTING_STEP_SD = 0.15  # of a coefficient, from one step to the next. Change beyond the noise adds to it
NEW_SEGMENT_STEP_SD = 5.0
COARSE_ITERATIONS = 2
MAX_FINE_ITERATIONS = 3
SETTLED_PX = 0.3  # an iteration that moves no cell further than this is the last
STILL_PX = 1.0
RESTING_MARGIN = 1.5  # a new reference must look no more expressive than the best one, give or take this
REWEIGH_STEPS = 8
MAX_HIDDEN_S = 5.0  # a region that the spotter sees nothing wrong with is then taken to have changed for good


class StepMeasurer:
    """Follows one person's face from its first patch and landmarks, across any number of segments."""

    def __init__(
        self, model: SignalModel, patch: Float32Array, landmarks: Float64Array, angles_deg: Float64Array
    ) -> None:
        """`landmarks` is the face's shape in the patch's axes, and `angles_deg` are the head's yaw and pitch."""
        self._model = model
        self._first_shape = landmarks
        self._standard_field = np.asarray(to_patch(cells_on_face(model.shape, landmarks)) - CELL_CENTRES, np.float32)
        self._filter = DeformationFilter(model)
        self._eyes = EyeMeasurer(model.shape)
        self._occlusion = OcclusionDetector(model.shape)
        on_face = np.asarray(model.cell_weights > 0, np.uint8)
        self._face_and_eyes = cv2.morphologyEx(on_face, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))

        self._first_level = self._read_landmarks(landmarks)
        self._parallax = ParallaxCorrector(self._first_level, angles_deg)
        self._references = ReferenceImages(model.cell_weights)
        self._least_expressiveness = math.inf  # among the references
        self._add_reference(log_brightness(patch))

        self.hidden = np.zeros(len(REGIONS), bool)
        self._hidden_s = 0.0
        self._steps = 0
        self._change_noise = 0.0
        self._previous_image: Float32Array | None = None  # both of these have one value for each cell
        self._landmark_image: Float32Array | None = None

    def start_segment(self) -> None:
        """Forget where the face was in the patch. Its references stay."""
        self._previous_image = None
        self._landmark_image = None

    def measure(
        self,
        patch: Float32Array,
        *,
        place_landmarks: Callable[[], Float64Array | None],
        angles_deg: Float64Array,
        looks_covered: NDArray[np.bool_],
        step_s: float,
    ) -> Float32Array:
        """Return a row of raw signals, and set `hidden`. `place_landmarks` is called only if the face has moved."""
        log_patch = log_brightness(patch)
        fine = band_pass(log_patch, FINE)
        cells = np.asarray(cv2.resize(fine, GRID[::-1], interpolation=cv2.INTER_AREA), np.float32)
        self._filter.predict(self._step_sd(cells))
        expression_before = self._filter.expression_field

        has_moved = self._change(cells, self._landmark_image) > max(MIN_LANDMARK_CHANGE, 2 * self._change_noise)
        if has_moved:
            self._landmark_image = cells
            self._use_landmarks(place_landmarks())
            coarse = band_pass(log_patch, COARSE)
            for _ in range(COARSE_ITERATIONS):
                self._align(coarse, COARSE, reweigh=True)
        reweigh = has_moved or self._steps % REWEIGH_STEPS == 0
        for _ in range(MAX_FINE_ITERATIONS):
            warped, shift_px = self._align(fine, FINE, reweigh)
            if shift_px < SETTLED_PX:
                break
            reweigh = True

        self.hidden = self._occlusion.hidden_regions(
            warped, self._references.current.templates[FINE].image, looks_covered, step_s
        )
        if self.hidden.any() and not (self.hidden & looks_covered).any():
            self._hidden_s += step_s
        else:
            self._hidden_s = 0.0
        moved_px = self._filter.largest_shift(self._filter.expression_field - expression_before)
        self._update_references(log_patch, warped, moved_px)
        self._steps += 1
        return self._row(log_patch, angles_deg, step_s)

    def _step_sd(self, cells: Float32Array) -> float:
        """Return how far the expression may have changed, by how much the image has. Track the noise in that change."""
        change = self._change(cells, self._previous_image)
        self._previous_image = cells
        if math.isinf(change):
            return NEW_SEGMENT_STEP_SD
        if self._change_noise:  # it falls faster than it rises, so it follows the quiet moments
            self._change_noise *= min(max((change + 1e-3) / self._change_noise, 0.92), 1.03)
        else:
            self._change_noise = change
        return RESTING_STEP_SD + max(change - 1.5 * self._change_noise, 0)

    def _change(self, cells: Float32Array, earlier: Float32Array | None) -> float:
        if earlier is None:
            return math.inf
        squares = (cells - earlier) ** 2 * self._face_and_eyes
        return math.sqrt(max(cv2.blur(squares, (5, 3)).max(), 0)) / CHANGE_UNIT

    def _use_landmarks(self, points: Float64Array | None) -> None:
        """Take landmarks in the frame's pixels. If there are none, the last ones still hold."""
        if points is not None:
            shape = Face.fit_to_shape(points, self._first_shape).shape
            self._filter.set_landmarks(_landmark_vector(shape - self._first_shape))
            self._read_landmarks(shape)

    def _read_landmarks(self, shape: Float64Array) -> Float64Array:
        """Note what landmarks alone can tell. Return their rough MOVEMENTS from an average resting face."""
        upright = Face.fit_to_shape(shape, self._model.shape).shape
        level = np.einsum("ij,j", self._model.rest_readout, _landmark_vector(upright - self._model.shape))
        self._expressiveness = float((np.einsum("ij,j", self._model.rest_whitening, level[UNITS]) ** 2).sum())
        self._lid_gaps_mm = lid_gaps_mm(upright)
        return np.asarray(level, float)

    def _align(self, image: Float32Array, scale: Scale, reweigh: bool) -> tuple[Float32Array, float]:
        """Improve the estimate once. Return the image as it was warped before, and the size of the improvement."""
        reference = self._references.current
        warped = self._warp(image)
        deformation = self._filter.expression_field - reference.expression_field
        terms = weighted_terms(warped, reference.templates[scale], scale, self._model.cell_weights, deformation)
        return warped, self._filter.update(terms, reweigh)

    def _warp(self, image: Float32Array) -> Float32Array:
        """Return an image of the patch on the standard face, with the estimated expression undone."""
        positions = self._positions(self._filter.pose_field + self._filter.expression_field)
        warped = cv2.remap(image, positions, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return np.asarray(warped)

    def _positions(self, field: Float32Array) -> Float32Array:
        """Return where in the patch each pixel of the standard face lies, once it has moved by `field`."""
        return np.asarray(PIXELS + cv2.resize(self._standard_field + field, PATCH_SHAPE[::-1]))

    def _update_references(self, log_patch: Float32Array, warped: Float32Array, moved_px: float) -> None:
        reference = self._references.current
        if reference.images < AVERAGED_IMAGES and not self.hidden.any():
            from_reference_px = self._filter.largest_shift(self._filter.expression_field - reference.expression_field)
            if max(moved_px, from_reference_px) < MAX_AVERAGED_SHIFT_PX:
                reference.average_in(warped)
        is_resting = moved_px < STILL_PX and self._expressiveness < self._least_expressiveness + RESTING_MARGIN
        is_due = self._references.choose(warped, is_resting)
        if (is_due and not self.hidden.any()) or self._hidden_s > MAX_HIDDEN_S:
            self._add_reference(log_patch)

    def _add_reference(self, log_patch: Float32Array) -> None:
        fine = self._warp(band_pass(log_patch, FINE))
        coarse = self._warp(band_pass(log_patch, COARSE))
        self._references.add(fine, coarse, self._filter.expression_field)
        self._least_expressiveness = min(self._least_expressiveness, self._expressiveness)

    def _row(self, log_patch: Float32Array, angles_deg: Float64Array, step_s: float) -> Float32Array:
        coefficients = self._filter.coefficients
        # The pose modes hold what the stabilizer missed of a turn.
        missed_deg = np.degrees(np.array([-coefficients[YAW_MODE], coefficients[PITCH_MODE]]) / PATCH_EYE_PX)
        movements = self._first_level + np.einsum("ij,j", self._model.readout, coefficients)
        row = np.full(RAW_SIZE, np.nan, np.float32)
        row[MOVEMENTS] = self._parallax.correct(movements, angles_deg + missed_deg, step_s)
        positions = self._positions(self._filter.pose_field)
        row[OPENNESS], row[GAZE] = self._eyes.measure(log_patch, positions, self._lid_gaps_mm)
        row[EXPRESSIVENESS] = self._expressiveness
        return row


def _landmark_vector(shifts: Float64Array) -> Float32Array:
    """Return the model's landmark vector, from the shifts of all 468 landmarks in eye distances."""
    return np.asarray(shifts[LANDMARKS, :2].ravel() * PATCH_EYE_PX, np.float32)
