"""The local weighted mean warp (Goshtasby 1988; Pfister et al. 2011, eq. 1)."""

import numpy as np

from fleeting.analysis.face.geometry import Float64Array

NEIGHBOURS = 12


def _terms(places: Float64Array) -> Float64Array:
    x, y = places.T
    return np.column_stack([np.ones_like(x), x, y, x * x, x * y, y * y])


def lwm_matrix(controls: Float64Array, places: Float64Array) -> Float64Array:
    """The (places, controls) matrix that takes the controls' images to those of `places`: the warp is linear in them.

    Each control has a quadratic, fitted to its nearest neighbours, that reaches as far as the last of them. Where
    none reaches, the affine fit to all is used.
    """
    matrix, total = np.zeros((len(places), len(controls))), np.zeros(len(places))
    for control in controls:
        distances = np.linalg.norm(controls - control, axis=1)
        near = np.argsort(distances, kind="stable")[:NEIGHBOURS]
        offsets = (places - control) / distances[near[-1]]
        radii = np.linalg.norm(offsets, axis=1)
        reached = np.flatnonzero(radii < 1)
        weights = 1 - 3 * radii[reached] ** 2 + 2 * radii[reached] ** 3
        fit = np.linalg.pinv(_terms((controls[near] - control) / distances[near[-1]]))
        matrix[reached[:, None], near] += weights[:, None] * _terms(offsets[reached]) @ fit
        total[reached] += weights
    bare = total < 1e-9
    matrix[bare], total[bare] = _terms(places[bare])[:, :3] @ np.linalg.pinv(_terms(controls)[:, :3]), 1
    return matrix / total[:, None]
