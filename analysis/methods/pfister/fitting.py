"""Fits the classifiers of Pfister et al. 2011: an SVM, multiple kernel learning (MKL) around it, and a random forest.

Labels are class indices that count from 0.
"""

from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from fleeting.analysis.evaluation.cross_validation import Indices
from fleeting.analysis.methods.pfister.classifiers import MAX_TREE_DEPTH, Forest, Svm
from fleeting.arrays import Float64Array

# For kernels of unit variance. These have far more dimensions than there are clips, so it is all but a hard margin.
SVM_COST = 10.0
MKL_PENALTY = 1.0  # on the sum of the kernels' weights
MAX_MKL_ROUNDS = 15
MKL_TOLERANCE = 0.02  # MKL stops when the weights change by less than this fraction of their sum
MIN_WEIGHT_FRACTION = 1e-3  # a kernel with less than this fraction of the largest weight is dropped
TREES = 64
FEATURES_PER_SPLIT = 40


def fit_svm(kernel: Float64Array, labels: Indices) -> tuple[Indices, Float64Array, Float64Array]:
    """Fit an SVM to a (clips, clips) kernel. Return its support vectors' indices, its coefficients and its intercepts.

    The last two are laid out as in `Svm`.
    """
    svm = SVC(kernel="precomputed", C=SVM_COST, class_weight="balanced").fit(kernel, labels)
    support_labels = labels[svm.support_]
    pairs = list(combinations(range(labels.max() + 1), 2))
    # scikit-learn gives each support vector one coefficient for each class but its own.
    coefficients = [
        (support_labels == first) * svm.dual_coef_[second - 1] + (support_labels == second) * svm.dual_coef_[first]
        for first, second in pairs
    ]
    sign = -1 if len(pairs) == 1 else 1  # with only two classes, it reverses the sign of the decision
    return svm.support_, sign * np.array(coefficients), sign * svm.intercept_


def _update_weights(
    weights: Float64Array, kernels: Float64Array, variances: Float64Array, coefficients: Float64Array
) -> Float64Array:
    """Return the kernels' best weights for a fixed SVM, whose coefficients are given as (pairs, clips).

    A kernel's best weight is in proportion to the norm of its part of the solution.
    """
    squared_norms = np.zeros_like(weights)
    for k in np.flatnonzero(weights):
        squared_norms[k] = np.maximum((coefficients @ kernels[k] * coefficients).sum(), 0) / variances[k]
    updated: Float64Array = weights * np.sqrt(squared_norms / (2 * MKL_PENALTY))
    updated[updated <= MIN_WEIGHT_FRACTION * updated.max()] = 0
    return updated


def fit_kernels(kernels: Float64Array, labels: Indices, learn_weights: bool) -> tuple[Indices, Svm]:
    """Fit an SVM to a sum of (..., clips, clips) kernels. Return its support vectors' indices, and the SVM.

    Each kernel is first scaled to unit variance. Without `learn_weights`, they then have equal weights. With it, the
    weights minimize the SVM's cost plus their own sum (Varma & Ray 2007), by solving for the SVM and them in turn.
    """
    clips = len(labels)
    stack = kernels.reshape(-1, clips, clips)
    variances = np.maximum(np.einsum("kii->k", stack) / clips - stack.mean((1, 2)), 1e-12)
    centred = (stack - stack.mean((1, 2), keepdims=True)).astype(np.float32)  # a constant does not change an SVM
    weights: Float64Array = np.full(len(stack), 1 / len(stack))
    rounds = MAX_MKL_ROUNDS if learn_weights else 1
    for round_number in range(1, rounds + 1):
        combined = np.tensordot((weights / variances).astype(np.float32), centred, 1)
        support, coefficients, intercepts = fit_svm(combined, labels)
        if round_number == rounds:
            break
        all_coefficients = np.zeros((len(coefficients), clips), np.float32)
        all_coefficients[:, support] = coefficients
        updated = _update_weights(weights, centred, variances, all_coefficients)
        if not updated.any() or np.abs(updated - weights).sum() < MKL_TOLERANCE * weights.sum():
            break
        weights = updated
    return support, Svm((weights / variances).reshape(kernels.shape[:-2]), coefficients, intercepts)


def _children(tree: Any) -> NDArray[np.intp]:
    """Return the (nodes, 2) children of a scikit-learn tree, with each leaf as its own child."""
    is_leaf = tree.children_left < 0
    return np.where(is_leaf, np.arange(tree.node_count), [tree.children_left, tree.children_right]).T


def fit_forest(histograms: NDArray[np.floating], labels: Indices) -> Forest:
    """Grow each tree on a bootstrap sample in which the classes weigh the same (Breiman 2001).

    scikit-learn's own forest swaps the warning filters for each tree, so several cannot be grown in parallel threads.
    """
    rng = np.random.default_rng(0)
    clips = len(labels)
    columns = np.asfortranarray(histograms, np.float32)
    class_sizes = np.bincount(labels)[labels]
    trees = []
    for seed in range(TREES):
        times_drawn = np.bincount(rng.integers(clips, size=clips), minlength=clips)
        tree = DecisionTreeClassifier(max_depth=MAX_TREE_DEPTH, max_features=FEATURES_PER_SPLIT, random_state=seed)
        tree.fit(columns, labels, sample_weight=times_drawn / class_sizes, check_input=False)
        trees.append(tree.tree_)
    roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])], dtype=np.int32)
    children = [root + _children(tree) for root, tree in zip(roots, trees, strict=True)]
    return Forest(
        roots=roots,
        features=np.concatenate([tree.feature for tree in trees]).clip(0).astype(np.int32),  # a leaf's is negative
        thresholds=np.concatenate([tree.threshold for tree in trees]),
        children=np.concatenate(children).astype(np.int32),
        class_fractions=np.concatenate([tree.value[:, 0] for tree in trees]).astype(np.float32),
    )
