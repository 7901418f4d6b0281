"""The 2011 paper's classifiers once they are trained, as plain arrays."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.spotter import check_arrays
from fleeting.arrays import DeviceArray, Float64Array
from fleeting.kernels.backends.base import Backend
from fleeting.kernels.lbp_top import PATTERNS
from fleeting.kernels.pairwise import compare_histograms

KERNELS = ("intersection", "polynomial 2", "polynomial 6")
SLOPE = 2.0  # from a decision value to a logit, so that the margin is a score of 0.88
MAX_CLASSES = 100
DEEPEST = 200


def squares(backend: Backend, histograms: DeviceArray) -> Float64Array:
    return backend.to_host((histograms * histograms).sum(1, np.float64))


def kernels(backend: Backend, rows: DeviceArray, others: DeviceArray, others_squares: Float64Array) -> Float64Array:
    """(KERNELS, rows, others): Pfister et al. 2011, eq. 3 and 2, each scaled to 1 between a clip and itself."""
    dots, shared = compare_histograms(backend, rows, others)
    linear = (1 + dots) / np.sqrt(np.outer(1 + squares(backend, rows), 1 + others_squares))
    return np.array([shared / (rows.shape[1] // PATTERNS), linear**2, linear**6])


@dataclass(frozen=True)
class Svm:
    """A machine for each pair of classes, on a weighted sum of kernels."""

    weights: Float64Array  # (GRIDS, KERNELS)
    coefficients: Float64Array  # (pairs, support vectors); a positive decision is for the first of a pair
    intercepts: Float64Array

    def check(self, classes: int, support: int, grids: int) -> None:
        pairs = classes * (classes - 1) // 2
        shapes = self.weights.shape, self.coefficients.shape, self.intercepts.shape
        sound = shapes == ((grids, len(KERNELS)), (pairs, support), (pairs,))
        check_arrays(sound and self.weights.max() > 0, self.weights, self.coefficients, self.intercepts)

    def scores(self, kernel: Float64Array, classes: int) -> Float64Array:
        """(rows, classes), from the summed kernel between the rows and the support vectors: each class's mean win."""
        decisions = np.einsum("rs,ps->rp", kernel, self.coefficients) + self.intercepts
        wins = 0.5 + 0.5 * np.tanh(SLOPE * decisions / 2)
        scores = np.zeros((len(kernel), classes))
        for pair, (first, second) in enumerate(combinations(range(classes), 2)):
            scores[:, first] += wins[:, pair]
            scores[:, second] += 1 - wins[:, pair]
        return scores / (classes - 1)


@dataclass(frozen=True)
class Forest:
    """The nodes of all trees in one list. A leaf is its own child."""

    roots: NDArray[np.int32]
    features: NDArray[np.int32]
    thresholds: Float64Array
    children: NDArray[np.int32]  # (nodes, 2): for at most the threshold, and for more
    shares: Float64Array  # (nodes, classes)

    def check(self, classes: int, values: int) -> None:
        nodes = len(self.features)
        shapes = self.roots.ndim, self.features.shape, self.thresholds.shape, self.children.shape, self.shares.shape
        sound = shapes == (1, (nodes,), (nodes,), (nodes, 2), (nodes, classes)) and 0 < len(self.roots) <= nodes
        for indices, limit in (self.roots, nodes), (self.children, nodes), (self.features, values):
            sound = sound and indices.dtype.kind == "i" and 0 <= indices.min() <= indices.max() < limit
        check_arrays(sound, self.thresholds, self.shares)

    def scores(self, histograms: NDArray[np.floating]) -> Float64Array:
        nodes = np.tile(self.roots, (len(histograms), 1))
        rows = np.arange(len(histograms))[:, None]
        for _ in range(DEEPEST):
            above = histograms[rows, self.features[nodes]] > self.thresholds[nodes]
            nodes, before = self.children[nodes, above.astype(int)], nodes
            if (nodes == before).all():
                break
        return np.asarray(self.shares[nodes].mean(1))
