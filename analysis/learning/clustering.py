"""The clusters of Polikovsky et al. 2013, section 3.4, and the measure that section 3.5 tunes the descriptor by."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from fleeting.analysis.face.geometry import Float64Array
from fleeting.analysis.learning.folds import Indices

NEUTRAL_WEIGHT = 3.0  # the neutral class counts as much as a unit's three
SHRINKAGE = 0.05
ROUNDS = 5  # of k-means. More let the clusters wander off their classes.


class Classes:
    """One group's descriptors, in the metric in which the classes are round. Class 0 is neutral."""

    def __init__(self, descriptors: Float64Array, codes: Indices) -> None:
        self._codes, self._own, sizes = np.unique(codes, return_inverse=True, return_counts=True)
        self._descriptors, self._weights = descriptors, np.where(codes == 0, NEUTRAL_WEIGHT, 1) / sizes[self._own]
        means = (self._own == np.arange(len(sizes))[:, None]).astype(descriptors.dtype) @ descriptors / sizes[:, None]
        misses = (descriptors - means[self._own]) * np.sqrt(self._weights / self._weights.sum())[:, None]
        within = misses.T @ misses
        values, axes = np.linalg.eigh(within)
        whiten = axes / np.sqrt(values.clip(0) + SHRINKAGE * values.mean() + 1e-12)
        between = np.linalg.svd((means - means.mean(0)) @ whiten, full_matrices=False)[2][: max(len(sizes) - 1, 1)]
        self._metric = whiten @ between.T
        self._means = means @ self._metric
        # The spread of the classes' centres over the spread within them.
        self.separation = float(self._means.var(0).sum() / (np.trace(self._metric.T @ within @ self._metric) + 1e-12))

    def clusters(self) -> tuple[Indices, Float64Array]:
        """k-means from the class means: each cluster's class, by the nearer half of its members, and its plane."""
        points = self._descriptors @ self._metric
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            kmeans = KMeans(len(self._means), init=self._means, max_iter=ROUNDS).fit(points, None, self._weights)
        centres, members = kmeans.cluster_centers_, kmeans.labels_
        distances, classes = np.linalg.norm(points - centres[members], axis=1), []
        for cluster in (used := np.unique(members)):
            near = (members == cluster) & (distances <= np.median(distances[members == cluster]))
            classes.append(self._codes[np.bincount(self._own[near], self._weights[near]).argmax()])
        return np.array(classes), np.column_stack([centres @ self._metric.T, -(centres**2).sum(1) / 2])[used]
