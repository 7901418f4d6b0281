"""Inputs and measures that the kernels' tests share."""

import numpy as np


def noise(shape, dtype=np.uint8, seed=0):
    """Return random pixels that cover the whole range of `dtype`."""
    return np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def relative_error(got, want):
    return np.linalg.norm(got - want) / max(np.linalg.norm(want), 1e-9)
