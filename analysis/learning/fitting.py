"""Trains the 2011 paper's classifiers: an SVM, multiple kernel learning around it, and a random forest."""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from fleeting.analysis.face.geometry import Float64Array
from fleeting.analysis.learning.folds import Indices
from fleeting.analysis.methods.machines import DEEPEST, Forest, Svm

COST = 10.0  # with kernels of unit variance. These have far more dimensions than clips, so it is all but a hard margin.
PENALTY = 1.0  # on the sum of the kernels' weights
MKL_ROUNDS, MKL_SETTLED = 15, 0.02
NEGLIGIBLE = 1e-3  # of the largest weight
TREES, TRIED_FEATURES = 64, 40


def fit_svm(kernel: Float64Array, labels: Indices) -> tuple[Indices, Float64Array, Float64Array]:
    """The support vectors' indices, and the coefficients and intercepts of `Svm`. Labels count from 0."""
    machine = SVC(kernel="precomputed", C=COST, class_weight="balanced").fit(kernel, labels)
    own, pairs = labels[machine.support_], list(combinations(range(labels.max() + 1), 2))
    sign = -1 if len(pairs) == 1 else 1  # scikit-learn turns a lone pair round
    coefficients = [(own == a) * machine.dual_coef_[b - 1] + (own == b) * machine.dual_coef_[a] for a, b in pairs]
    return machine.support_, sign * np.array(coefficients), sign * machine.intercept_


def fit_kernels(kernels: Float64Array, labels: Indices, learn: bool) -> tuple[Indices, Svm]:
    """An SVM on (..., clips, clips) kernels, each scaled to unit variance: on their mean, or on a weighted sum.

    With `learn`, the weights minimise the SVM's cost plus their own sum (Varma & Ray 2007). For a fixed SVM the best
    weight of a kernel is in proportion to the norm of its part of the solution, so the two are solved by turns.
    """
    flat = kernels.reshape(-1, len(labels), len(labels))
    variances = np.maximum(np.einsum("kii->k", flat) / len(labels) - flat.mean((1, 2)), 1e-12)
    weights = np.full(len(flat), 1 / len(flat))
    flat = (flat - flat.mean((1, 2), keepdims=True)).astype(np.float32)  # an SVM is blind to a constant
    for rounds_left in reversed(range(MKL_ROUNDS if learn else 1)):
        used = np.flatnonzero(weights)
        support, coefficients, intercepts = fit_svm(
            np.tensordot((weights / variances).astype(flat.dtype), flat, 1), labels
        )
        if not rounds_left:
            break
        spread, norms = np.zeros((len(coefficients), len(labels)), flat.dtype), np.zeros_like(weights)
        spread[:, support] = coefficients
        norms[used] = [np.maximum((spread @ flat[k] * spread).sum(), 0) / variances[k] for k in used]
        better = weights * np.sqrt(norms / (2 * PENALTY))
        better *= better > NEGLIGIBLE * better.max()
        if not better.any() or np.abs(better - weights).sum() < MKL_SETTLED * weights.sum():
            break
        weights = better
    return support, Svm((weights / variances).reshape(kernels.shape[:-2]), coefficients, intercepts)


def fit_forest(histograms: NDArray[np.floating], labels: Indices) -> Forest:
    """Each tree is grown on a bootstrap sample in which the classes weigh the same (Breiman 2001).

    scikit-learn's own forest swaps the warning filters for each tree, so it cannot be grown in several threads.
    """
    rng, columns, trees = np.random.default_rng(0), np.asfortranarray(histograms, np.float32), []
    for seed in range(TREES):
        drawn = np.bincount(rng.integers(len(labels), size=len(labels)), minlength=len(labels))
        tree = DecisionTreeClassifier(max_depth=DEEPEST, max_features=TRIED_FEATURES, random_state=seed)
        trees.append(tree.fit(columns, labels, drawn / np.bincount(labels)[labels], check_input=False).tree_)
    roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])], dtype=np.int32)
    children = [
        root + np.where(t.children_left < 0, np.arange(t.node_count), [t.children_left, t.children_right]).T
        for root, t in zip(roots, trees, strict=True)
    ]
    return Forest(
        roots,
        np.concatenate([tree.feature for tree in trees]).clip(0).astype(np.int32),
        np.concatenate([tree.threshold for tree in trees]),
        np.concatenate(children).astype(np.int32),
        np.concatenate([tree.value[:, 0] for tree in trees]).astype(np.float32),
    )
