"""The warp to the model face, on cases whose answer is known."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fleeting.analysis.face.masks import ORIGIN, PATCH_EYE_PX
from fleeting.analysis.methods.pfister.model_face import LANDMARKS, MODEL_FACE, crop_map, lwm_matrix


@given(st.integers(0, 999))
def test_lwm_reproduces_a_quadratic_warp(seed):
    rng = np.random.default_rng(seed)
    terms = rng.normal(size=(6, 2))
    positions = rng.uniform((-0.9, -0.4), (0.9, 1.5), (200, 2))

    def warp(points):
        x, y = points.T
        return np.column_stack([x**0, x, y, x * x, x * y, y * y]) @ terms

    np.testing.assert_allclose(lwm_matrix(MODEL_FACE, positions) @ warp(MODEL_FACE), warp(positions), atol=1e-8)


def test_lwm_is_affine_where_no_weight_reaches_and_local_where_one_does():
    far = np.array([[30.0, -20]])
    moved = MODEL_FACE.copy()
    np.testing.assert_allclose(lwm_matrix(MODEL_FACE, far) @ (2 * MODEL_FACE + 1), 2 * far + 1)
    moved[MODEL_FACE[:, 1] < -0.2, 1] -= 0.1  # the brows
    shifts = lwm_matrix(MODEL_FACE, np.array([[0.5, -0.39], [0, 1.1]])) @ (moved - MODEL_FACE)
    np.testing.assert_allclose(shifts[:, 1], [-0.1, 0], atol=0.015)


def test_the_crop_is_that_of_the_paper():
    shape = np.zeros((468, 3))
    shape[LANDMARKS, :2] = MODEL_FACE
    positions = (crop_map(shape) - np.reshape(ORIGIN, (2, 1, 1))) / PATCH_EYE_PX
    np.testing.assert_allclose([positions[:, 0, 0], positions[:, -1, -1]], [(-0.9, -0.6), (0.9, 1.6)], atol=0.012)
