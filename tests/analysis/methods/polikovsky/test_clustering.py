"""Clustering, on classes that lie well apart."""

import numpy as np

from fleeting.analysis.methods.polikovsky.clustering import ClassSpace


def test_a_cluster_is_named_by_its_nearer_half():
    rng = np.random.default_rng(0)
    points = np.vstack([rng.normal(centre, 1, (200, 2)) for centre in ((0, 0), (9, 0), (0, 9))])
    classes = np.repeat([0, 5, 6], 200)
    cluster_classes, planes = ClassSpace(points, classes).fit_clusters()
    assert (cluster_classes[(points @ planes[:, :-1].T + planes[:, -1]).argmax(1)] == classes).mean() > 0.99
    assert ClassSpace(points, classes).separation > 10 > 1 > ClassSpace(points, rng.permutation(classes)).separation
