"""The kernels, against the paper's equations."""

import numpy as np

from fleeting.analysis.methods.pfister.classifiers import compute_kernels, squared_norms
from fleeting.kernels.backends.cpu import CpuBackend


def test_the_kernels_are_equations_2_and_3_with_a_unit_diagonal():
    rows = np.random.default_rng(0).dirichlet(np.ones(59), (5, 4)).reshape(5, -1).astype(np.float32)
    got = compute_kernels(CpuBackend(), rows, rows, squared_norms(CpuBackend(), rows))
    polynomial = (1 + rows.astype(float) @ rows.T) ** 6
    np.testing.assert_allclose(got[0], np.minimum(rows[:, None], rows).sum(-1) / 4, rtol=1e-5)
    diagonal = polynomial.diagonal()
    np.testing.assert_allclose(got[2], polynomial / np.sqrt(np.outer(diagonal, diagonal)), rtol=1e-5)
    np.testing.assert_allclose(np.einsum("kii->ki", got), 1, rtol=1e-5)
