"""The clusters of Polikovsky et al. 2013, section 3.4, and the measure by which section 3.5 tunes the descriptor."""

import warnings

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from fleeting.arrays import Float64Array

NEUTRAL_CLASS = 0
NEUTRAL_WEIGHT = 3.0  # the neutral class counts as much as the three phases of a unit together
SHRINKAGE = 0.05  # the fraction of the mean variance that is added along every axis before whitening
KMEANS_ITERATIONS = 5  # more would let the clusters wander away from their classes


class ClassSpace:
    """The labelled descriptors of one group of regions, in a space where each class is round.

    The descriptors are whitened by their scatter within classes, and projected onto the span of the class means, as
    in linear discriminant analysis. `separation` is the variance of the class means there, divided by the variance
    within the classes.
    """

    def __init__(self, descriptors: Float64Array, classes: NDArray[np.intp]) -> None:
        """Take (rows, size) descriptors, and the number of each one's class."""
        self._descriptors = descriptors
        self._classes, self._class_indices, class_sizes = np.unique(classes, return_inverse=True, return_counts=True)
        class_count = len(class_sizes)
        self._weights = np.where(classes == NEUTRAL_CLASS, NEUTRAL_WEIGHT, 1) / class_sizes[self._class_indices]
        membership = (self._class_indices == np.arange(class_count)[:, None]).astype(descriptors.dtype)
        means = membership @ descriptors / class_sizes[:, None]

        residuals = (descriptors - means[self._class_indices]) * np.sqrt(self._weights / self._weights.sum())[:, None]
        within_scatter = residuals.T @ residuals
        variances, axes = np.linalg.eigh(within_scatter)
        whitening = axes / np.sqrt(variances.clip(0) + SHRINKAGE * variances.mean() + 1e-12)
        _, _, between_axes = np.linalg.svd((means - means.mean(0)) @ whitening, full_matrices=False)
        self._projection = whitening @ between_axes[: max(class_count - 1, 1)].T
        self._means = means @ self._projection

        within_variance = np.trace(self._projection.T @ within_scatter @ self._projection)
        self.separation = float(self._means.var(0).sum() / (within_variance + 1e-12))

    def fit_clusters(self) -> tuple[NDArray[np.intp], Float64Array]:
        """Run k-means from the class means, and return each cluster's class and its plane.

        A cluster takes the class that weighs most among the nearer half of its members. A plane is a linear function
        of a descriptor, with the bias last, that is highest for the nearest cluster. Empty clusters are left out.
        """
        points = self._descriptors @ self._projection
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            kmeans = KMeans(len(self._means), init=self._means, max_iter=KMEANS_ITERATIONS)
            kmeans.fit(points, sample_weight=self._weights)
        centres = kmeans.cluster_centers_
        assigned = kmeans.labels_
        distances = np.linalg.norm(points - centres[assigned], axis=1)
        occupied = np.unique(assigned)
        classes = []
        for cluster in occupied:
            members = assigned == cluster
            nearer_half = members & (distances <= np.median(distances[members]))
            class_weights = np.bincount(self._class_indices[nearer_half], self._weights[nearer_half])
            classes.append(self._classes[class_weights.argmax()])
        planes = np.column_stack([centres @ self._projection.T, -(centres**2).sum(1) / 2])
        return np.array(classes), planes[occupied]
