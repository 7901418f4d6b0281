"""Fits the signal model to example fields.

The modes are the examples' principal components. Each unit's readout is a weighted least-squares regression from the
coefficients to the unit's size. It is fitted to coefficients as the filter would estimate them on real skin, where bare
cheeks tell little, and is then scaled so that the unit's own examples read their true size on average.
"""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from scipy.ndimage import map_coordinates
from sklearn.utils.extmath import randomized_svd

from fleeting.analysis.face.geometry import LEFT, RIGHT
from fleeting.analysis.face.landmarks import warp_crop
from fleeting.analysis.face.masks import PATCH_EYE_PX, PATCH_SHAPE, RegionLayout, depth_map, inside_face, outside_eyes
from fleeting.analysis.face.regions import FLOW_POINTS
from fleeting.analysis.signals.columns import SIDED_UNITS, SIGNAL_UNITS, UNITS
from fleeting.analysis.signals.deformation import LANDMARK_SD_PX, prior_information
from fleeting.analysis.signals.examples import Example, ExampleMaker, Source, read_kit
from fleeting.analysis.signals.matching import FINE, XX, XY, YY, Template, band_pass, log_brightness, weighted_terms
from fleeting.analysis.signals.model import (
    CELL_CENTRES,
    GRID,
    LANDMARKS,
    LOWER_LIP_EDGE,
    MM_PER_PX,
    POSE_MODES,
    UPPER_LIP_EDGE,
    SignalModel,
    cells_on_face,
    from_patch,
    to_patch,
)
from fleeting.analysis.simulation.portrait import Portrait, grid_to_image
from fleeting.arrays import Float32Array, Float64Array
from fleeting.kernels.params import CELL, MEAN_LEVEL

EXPRESSION_MODES = 64
# The total weight of each source's examples, for each unit. These and the two noise weights trade a unit's leak into
# others against its noise on real faces. They were chosen by a coarse search; see docs/signals.md.
SOURCE_WEIGHTS = {
    Source.KIT: 1.0,
    Source.EXACT: 3.0,
    Source.MUSCLES: 0.4,
    Source.SMILE: 2.0,
    Source.LIP_ROLL: 0.4,
    Source.LIDS: 0.5,
    Source.BLINK: 2.0,
    Source.LIPS: 0.3,
    Source.OTHER: 0.5,
    Source.SMOOTH: 0.1,
    Source.PARALLAX: 1.0,
}
UNIT_WEIGHTS = {4: 4.0, 12: 6.0, 25: 2.0, 26: 3.0}  # these are held longest or move furthest, so their leaks matter
AU24_WEIGHTS = {Source.KIT: 0.1, Source.EXACT: 0.1, Source.MUSCLES: 3.0}  # the kit's AU 24 is mostly AU 17
PARALLAX_WEIGHTS = {26: 2.5}  # to the stabilizer, a nod looks much like a movement of the jaw
FAINT_NOISE_WEIGHT = 100.0
LARGE_NOISE_WEIGHT = 1.0
LARGE_DEFORMATION_PX = 10.0

# Units that move the same skin. Telling them wholly apart would take details that differ between people, so a unit may
# read negative when one of these moves, and reading positive costs less than it otherwise would.
RELATED_UNITS = {
    6: (7, 12),
    7: (6,),
    9: (10,),
    10: (9, 12),
    12: (6, 14, 18),
    14: (12, 18, 20),
    17: (24, 25, 26),
    18: (12, 14, 20),
    20: (14, 18),
    24: (10, 12, 17, 18, 20, 25, 26),
    25: (10, 12, 17, 24, 26),
    26: (17, 24, 25),
}
RELATED_NEGATIVE_WEIGHT = 0.01
RELATED_POSITIVE_WEIGHT = 0.3
# Sources whose examples hold an unknown amount of these units.
UNLABELLED_UNITS = {
    Source.SMILE: (5, 6, 7, 10, 25, 26),
    Source.LIPS: (10, 17, 18, 24, 25, 26),
    Source.LIDS: (5,),
    Source.BLINK: (5,),
}

FLOW_SD_PX = 0.3
IDENTITY_SD_PX = 0.7  # of each landmark, beyond what the portraits show
FIRST_EXPRESSION_SD = 6.0
REST_SD_MM = 2.0


@dataclass(frozen=True)
class _Estimates:
    """Each example's coefficients as the filter would estimate them, and the covariance that noise would add."""

    coefficients: Float64Array
    noise: Float64Array


def fit_signal_model(kit_file: Path, portraits: list[Portrait], seed: int = 0) -> SignalModel:
    """Fit the model to ICT-FaceKit and to these people's faces and smiles."""
    rng = np.random.default_rng(seed)
    standard = np.mean([portrait.shape for portrait in portraits], axis=0)
    on_face = np.pad(inside_face(standard, CELL, inset=0.04)[1:-1, 1:-1], 1)
    cell_weights = np.asarray(on_face * outside_eyes(standard, CELL, margin=0.02), np.float32)
    examples = ExampleMaker(rng, read_kit(kit_file, standard), standard, on_face).examples(portraits)
    fields = np.array([example.field for example in examples], np.float32)

    modes = _fit_modes(fields, _example_weights(examples), standard, np.maximum(cell_weights, 0.3 * on_face))
    landmark_modes = _landmark_vectors(modes, standard)
    landmark_modes[:POSE_MODES] = 0

    templates = [_portrait_template(portrait, standard) for portrait in portraits]
    faint, large = (
        _estimate(rng, fields, modes, standard, [_information(one, cell_weights, moved_px) for one in templates])
        for moved_px in (0.0, LARGE_DEFORMATION_PX)
    )
    by_side = {unit: MM_PER_PX * _fit_readout(unit, examples, faint, large) for unit in SIGNAL_UNITS}
    readout = np.array(
        [by_side[unit].mean(0) for unit in SIGNAL_UNITS] + [side for unit in SIDED_UNITS for side in by_side[unit]]
    )

    identities = np.array([(portrait.shape - standard)[LANDMARKS, :2].ravel() for portrait in portraits]) * PATCH_EYE_PX
    rest_readout = readout @ _rest_estimator(landmark_modes, identities, standard)
    at_rest = identities @ rest_readout[UNITS].T
    rest_covariance = at_rest.T @ at_rest / len(at_rest) + REST_SD_MM**2 * np.eye(len(SIGNAL_UNITS))
    return SignalModel(
        shape=standard,
        cell_weights=cell_weights,
        modes=modes,
        landmark_modes=landmark_modes,
        readout=readout,
        flow_readout=readout @ _flow_estimator(modes, standard) * PATCH_EYE_PX,
        rest_readout=rest_readout,
        rest_whitening=np.linalg.inv(np.linalg.cholesky(rest_covariance)),
    )


def _example_weights(examples: list[Example]) -> Float64Array:
    """Share each source's weight among its examples of one unit."""
    kinds = [(example.unit, example.source) for example in examples]
    totals = {
        (unit, source): SOURCE_WEIGHTS[source] * UNIT_WEIGHTS.get(unit, 1) / kinds.count((unit, source))
        for unit, source in set(kinds)
    }
    for source, factor in AU24_WEIGHTS.items():
        totals[24, source] *= factor
    return np.array([totals[kind] for kind in kinds])


def _fit_modes(
    fields: Float32Array, weights: Float64Array, standard: Float64Array, cell_weights: Float32Array
) -> Float32Array:
    """Return the pose modes, and then the principal components of what they leave of the examples."""
    u, v = from_patch(CELL_CENTRES).transpose(2, 0, 1)
    depth = cv2.resize(depth_map(standard), GRID[::-1], interpolation=cv2.INTER_AREA)
    terms = np.array([np.ones(GRID), u, v - 0.5, depth - depth[cell_weights > 0].mean()])
    pose = np.einsum("ab,trc->atrcb", np.eye(2), terms).reshape(POSE_MODES, -1)

    metric = np.repeat(cell_weights, 2)
    flat = fields.reshape(len(fields), -1)
    flat = flat - np.linalg.lstsq((pose * metric).T, (flat * metric).T)[0].T @ pose
    flat *= np.sqrt(weights / 3)[:, None]  # so that a coefficient of 1 is about as large as a unit of 1 px
    components, _, _ = randomized_svd(flat * metric, EXPRESSION_MODES, n_iter=4, random_state=0)
    return np.vstack([pose, components.T @ flat]).reshape(-1, *GRID, 2).astype(np.float32)


def _without_head_motion(points: Float64Array) -> Float64Array:
    """Return the matrix that takes from the x and y shifts of 3D points all that a change of pose could explain."""
    design = np.kron(np.column_stack([np.ones(len(points)), points]), np.eye(2))
    ridge = np.diag(np.repeat([0, 0.3, 0.3, 0.02], 2))
    return np.asarray(np.eye(len(design)) - design @ np.linalg.solve(design.T @ design + ridge, design.T))


def _landmark_vectors(fields: Float32Array, standard: Float64Array) -> Float64Array:
    """Return how each field moves the landmarks. The lips' edges are read a little way into their own lip."""
    x, y = (to_patch(standard[LANDMARKS]) - CELL_CENTRES[0, 0]).T / CELL
    y = y - 0.7 * np.isin(LANDMARKS, UPPER_LIP_EDGE) + 0.7 * np.isin(LANDMARKS, LOWER_LIP_EDGE)
    shifts = [
        [map_coordinates(field[..., axis], [y, x], order=1, mode="nearest") for axis in range(2)] for field in fields
    ]
    vectors = np.transpose(shifts, (0, 2, 1)).reshape(len(fields), -1)
    return np.asarray(vectors @ _without_head_motion(standard[LANDMARKS]))


def _portrait_template(portrait: Portrait, standard: Float64Array) -> Template:
    """Return a portrait as the reference image that a video of that person would give."""
    corner = from_patch(np.zeros(2))
    patch = warp_crop(
        portrait.image, grid_to_image(portrait.pose, (corner[0], corner[1]), PATCH_EYE_PX), PATCH_SHAPE[::-1]
    )
    patch = np.asarray(cv2.GaussianBlur(patch, (0, 0), 0.6), np.float32)
    patch *= MEAN_LEVEL / patch[30:140, 30:100].mean()
    shifts = cv2.resize(to_patch(cells_on_face(standard, portrait.shape)) - CELL_CENTRES, PATCH_SHAPE[::-1])
    y, x = np.indices(PATCH_SHAPE) + shifts.transpose(2, 0, 1)[::-1]
    image = map_coordinates(band_pass(log_brightness(patch), FINE), [y, x], order=1, mode="nearest")
    return Template.from_image(image)


def _information(template: Template, cell_weights: Float32Array, moved_px: float) -> Float32Array:
    """Return each cell's (*GRID, 2, 2) information, for a face that has moved this far and so matches less well."""
    noise = np.random.default_rng(0).standard_normal(PATCH_SHAPE, np.float32) * (0.003 + 0.003 * moved_px)
    deformation = np.full((*GRID, 2), moved_px / np.sqrt(2), np.float32)
    terms = weighted_terms(template.image + noise, template, FINE, cell_weights, deformation)
    return terms[..., [XX, XY, XY, YY]].reshape(*GRID, 2, 2)


def _estimate(
    rng: np.random.Generator,
    fields: Float32Array,
    modes: Float32Array,
    standard: Float64Array,
    informations: list[Float32Array],
) -> _Estimates:
    """Estimate each field's coefficients on the skin of a person who is drawn at random."""
    landmark_modes = _landmark_vectors(modes, standard) / LANDMARK_SD_PX
    landmark_modes[:POSE_MODES] = 0
    landmark_pulls = _landmark_vectors(fields, standard) @ landmark_modes.T / LANDMARK_SD_PX
    people = rng.integers(len(informations), size=len(fields))
    coefficients = np.zeros((len(fields), len(modes)))
    noise = np.zeros((len(modes), len(modes)))
    for person, information in enumerate(informations):
        weighted = np.einsum("rcab,mrcb->mrca", information, modes).reshape(len(modes), -1)
        measured = weighted @ modes.reshape(len(modes), -1).T + landmark_modes @ landmark_modes.T
        covariance = np.linalg.inv(measured + np.diag(prior_information(len(modes))))
        own = people == person
        coefficients[own] = (fields[own].reshape(-1, weighted.shape[1]) @ weighted.T + landmark_pulls[own]) @ covariance
        noise += covariance @ measured @ covariance / len(informations)
    return _Estimates(coefficients, noise)


def _fit_readout(unit: int, examples: list[Example], faint: _Estimates, large: _Estimates) -> Float64Array:
    """Return the (2, modes) readout of a unit's right and left side, in pixels."""
    units = np.array([example.unit for example in examples])
    sources = np.array([example.source for example in examples])
    sizes = np.array([example.sides for example in examples]) * (units == unit)[:, None]
    full_weights = _example_weights(examples)
    for source, unlabelled in UNLABELLED_UNITS.items():
        if unit in unlabelled:
            full_weights[sources == source] = 0
    full_weights[sources == Source.PARALLAX] *= PARALLAX_WEIGHTS.get(unit, 1)
    related = np.isin(units, RELATED_UNITS.get(unit, ()))
    weights = np.where(related, RELATED_NEGATIVE_WEIGHT * full_weights, full_weights)

    penalty = FAINT_NOISE_WEIGHT * faint.noise + LARGE_NOISE_WEIGHT * large.noise
    penalty[np.arange(POSE_MODES), np.arange(POSE_MODES)] += 1e6  # no unit is read from the pose
    for _ in range(2):  # the first pass shows which related examples read positive
        weighted_faint = faint.coefficients.T * weights
        weighted_large = large.coefficients.T * (weights * (sources != Source.EXACT))
        system = weighted_faint @ faint.coefficients + weighted_large @ large.coefficients + penalty
        readout = np.linalg.solve(system, (weighted_faint + weighted_large) @ sizes).T
        readings = faint.coefficients @ readout.mean(0)
        weights = np.where(related & (readings > 0), RELATED_POSITIVE_WEIGHT * full_weights, weights)

    own = units == unit
    if unit != 24:
        own &= sources != Source.MUSCLES  # their pulls are narrower than real ones
    both_sides = readout.mean(0) / np.average(readings[own], weights=weights[own])
    if unit not in SIDED_UNITS:
        return np.array([both_sides, both_sides])
    # The difference between the sides is scaled on its own, since the regression shrinks it further than their mean.
    difference = (readout[LEFT] - readout[RIGHT]) / 2
    true_differences = (sizes[own, LEFT] - sizes[own, RIGHT]) / 2
    read_differences = faint.coefficients[own] @ difference
    difference *= (weights[own] @ true_differences**2) / (weights[own] @ (true_differences * read_differences))
    return np.array([both_sides - difference, both_sides + difference])


def _flow_estimator(modes: Float32Array, standard: Float64Array) -> Float64Array:
    """Return the matrix that estimates coefficients from the optical flow at the flow points, in pixels."""
    layout = RegionLayout.from_shape(standard)
    flow_modes = np.einsum("prc,mrca->mpa", layout.windows * CELL**2, modes).reshape(len(modes), -1)
    # A blink or a glance moves the points on the eyes far more than the modes allow for, so they are left out.
    off_eyes = np.array([point.region != "eye" for point in FLOW_POINTS])
    used = np.repeat(off_eyes, 2)
    flow_modes[:, used] = flow_modes[:, used] @ _without_head_motion(layout.flow_points[off_eyes]) / FLOW_SD_PX
    flow_modes[:, ~used] = 0
    information = flow_modes @ flow_modes.T + np.diag(prior_information(len(modes)))
    return np.asarray(np.linalg.solve(information, flow_modes) / FLOW_SD_PX)


def _rest_estimator(landmark_modes: Float64Array, identities: Float64Array, standard: Float64Array) -> Float64Array:
    """Return the matrix that estimates coefficients from one face's landmarks, where its own shape is the noise."""
    projection = _without_head_motion(standard[LANDMARKS])
    shapes = identities @ projection
    covariance = shapes.T @ shapes / len(shapes) + IDENTITY_SD_PX**2 * np.eye(len(projection))
    weighted = np.linalg.solve(covariance, landmark_modes.T).T
    information = weighted @ landmark_modes.T + np.eye(len(landmark_modes)) / FIRST_EXPRESSION_SD**2
    return np.asarray(np.linalg.solve(information, weighted) @ projection)
