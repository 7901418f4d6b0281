"""The small linear algebra kernels, against NumPy. Each output starts as NaN, so all of it must be written."""

import numpy as np
import pytest

from fleeting.analysis.signals.algebra import combine_rows, dot_rows, invert, symmetric_product

pytestmark = pytest.mark.parametrize(("count", "length"), [(4, 1), (12, 37), (40, 1001)])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def rows(rng, count, length):
    return rng.standard_normal((count, length), np.float32)


def test_combine_rows(rng, rows, count, length):
    weights = rng.normal(size=count)
    out = np.full(length, np.nan, np.float32)
    combine_rows(out, rows, weights)
    np.testing.assert_allclose(out, weights @ rows, atol=1e-5)


def test_dot_rows(rng, rows, count, length):
    vector = rng.standard_normal(length, np.float32)
    out = np.full(count, np.nan)
    dot_rows(out, rows, vector)
    np.testing.assert_allclose(out, rows.astype(float) @ vector, atol=1e-6 * length)


def test_symmetric_product(rng, rows, count, length):
    weighted = rows * rng.random(length, np.float32)
    out = np.full((count, count), np.nan)
    symmetric_product(out, weighted, rows)
    np.testing.assert_allclose(out, weighted.astype(float) @ rows.T, atol=1e-6 * length)
    np.testing.assert_array_equal(out, out.T)


def test_invert(rows, count):
    matrix = rows.astype(float) @ rows.T + np.eye(count)
    expected = np.linalg.inv(matrix)
    invert(matrix)
    np.testing.assert_allclose(matrix, expected, atol=1e-12)
