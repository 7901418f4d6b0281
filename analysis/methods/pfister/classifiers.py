"""The SVM and the random forest of Pfister et al. 2011, held as plain arrays so that they run without scikit-learn."""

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
LOGIT_SLOPE = 2.0  # from an SVM's decision value to a logit, so that a clip on the margin scores 0.88
MAX_CLASSES = 100
MAX_TREE_DEPTH = 200


def squared_norms(backend: Backend, histograms: DeviceArray) -> Float64Array:
    """Return the squared length of each row of (clips, values) histograms, on the host."""
    return backend.to_host((histograms * histograms).sum(1, np.float64))


def compute_kernels(
    backend: Backend, rows: DeviceArray, others: DeviceArray, others_squared_norms: Float64Array
) -> Float64Array:
    """Return the (KERNELS, rows, others) kernels between two sets of histograms (Pfister et al. 2011, eq. 3 and 2).

    Each kernel is scaled so that it is 1 between a clip and itself.
    """
    dots, intersections = compare_histograms(backend, rows, others)
    histograms_per_clip = rows.shape[1] // PATTERNS
    linear = (1 + dots) / np.sqrt(np.outer(1 + squared_norms(backend, rows), 1 + others_squared_norms))
    return np.array([intersections / histograms_per_clip, linear**2, linear**6])


@dataclass(frozen=True)
class Svm:
    """A support vector machine for each pair of classes, all on one weighted sum of kernels."""

    weights: Float64Array  # (GRIDS, KERNELS)
    coefficients: Float64Array  # (pairs, support vectors). A positive decision is for the first class of a pair.
    intercepts: Float64Array  # (pairs,)

    def check(self, class_count: int, support_count: int, grid_count: int) -> None:
        """Raise FleetingError if the arrays are damaged, or do not fit these sizes."""
        pairs = class_count * (class_count - 1) // 2
        consistent = (
            self.weights.shape == (grid_count, len(KERNELS))
            and self.coefficients.shape == (pairs, support_count)
            and self.intercepts.shape == (pairs,)
            and self.weights.max() > 0
        )
        check_arrays(consistent, self.weights, self.coefficients, self.intercepts)

    def scores(self, kernel: Float64Array, class_count: int) -> Float64Array:
        """Return (clips, classes): each class's mean probability of winning against the others.

        `kernel` is the weighted sum of the kernels, as (clips, support vectors).
        """
        decisions = np.einsum("rs,ps->rp", kernel, self.coefficients) + self.intercepts
        first_wins = 0.5 + 0.5 * np.tanh(LOGIT_SLOPE * decisions / 2)  # a sigmoid that cannot overflow
        scores = np.zeros((len(kernel), class_count))
        for pair, (first, second) in enumerate(combinations(range(class_count), 2)):
            scores[:, first] += first_wins[:, pair]
            scores[:, second] += 1 - first_wins[:, pair]
        return scores / (class_count - 1)


def _are_indices(array: NDArray[np.int32], size: int) -> bool:
    """Return whether every element is a valid index into something of this size."""
    return bool(array.dtype.kind == "i" and array.min() >= 0 and array.max() < size)


@dataclass(frozen=True)
class Forest:
    """A random forest, with the nodes of all its trees in one list. A leaf is its own child."""

    roots: NDArray[np.int32]  # (trees,)
    features: NDArray[np.int32]  # (nodes,): the index of the value that each node tests
    thresholds: Float64Array  # (nodes,)
    children: NDArray[np.int32]  # (nodes, 2): the next node for a value up to the threshold, and for one above it
    class_fractions: Float64Array  # (nodes, classes)

    def check(self, class_count: int, feature_count: int) -> None:
        """Raise FleetingError if the arrays are damaged, or do not fit these sizes."""
        nodes = len(self.features)
        consistent = (
            self.roots.ndim == 1
            and 0 < len(self.roots) <= nodes
            and self.features.shape == (nodes,)
            and self.thresholds.shape == (nodes,)
            and self.children.shape == (nodes, 2)
            and self.class_fractions.shape == (nodes, class_count)
            and _are_indices(self.roots, nodes)
            and _are_indices(self.children, nodes)
            and _are_indices(self.features, feature_count)
        )
        check_arrays(consistent, self.thresholds, self.class_fractions)

    def scores(self, histograms: NDArray[np.floating]) -> Float64Array:
        """Return (clips, classes): the mean over the trees of the class fractions in the leaf that a clip reaches."""
        nodes = np.tile(self.roots, (len(histograms), 1))  # (clips, trees)
        clips = np.arange(len(histograms))[:, None]
        for _ in range(MAX_TREE_DEPTH):
            above = histograms[clips, self.features[nodes]] > self.thresholds[nodes]
            next_nodes = self.children[nodes, above.astype(int)]
            if (next_nodes == nodes).all():
                break
            nodes = next_nodes
        return np.asarray(self.class_fractions[nodes].mean(1))
