"""The SVM, multiple kernel learning and the forest, on cases whose answer is known."""

import numpy as np
import pytest
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from fleeting.analysis.methods.pfister.fitting import SVM_COST, fit_forest, fit_kernels, fit_svm


@pytest.mark.parametrize(("classes", "informative"), [(2, 7), (4, 0)])
def test_mkl_finds_the_one_informative_kernel_among_noise(classes, informative):
    rng = np.random.default_rng(classes)
    labels = np.arange(160) % classes
    views = rng.normal(size=(12, 160, 20)) * rng.uniform(0.1, 10, (12, 1, 1))
    views[informative, :, :classes] += 5 * views[informative].std() * np.eye(classes)[labels]
    gram = views @ views.transpose(0, 2, 1)
    support, svm = fit_kernels(gram[:, :120, :120], labels[:120], learn_weights=True)
    contributions = svm.weights * np.einsum("kii->k", gram)
    assert contributions[informative] > 0.8 * contributions.sum()
    scores = svm.scores(np.tensordot(svm.weights, gram, 1)[120:, support], classes)
    assert (scores.argmax(1) == labels[120:]).mean() > 0.95


@pytest.mark.parametrize("classes", [2, 3])
def test_stored_machines_answer_as_the_library_does(classes, monkeypatch):
    rng = np.random.default_rng(0)
    labels = np.arange(90) % classes
    points = (rng.normal(size=(90, 50)) + np.eye(50)[labels]).astype(np.float32)
    support, coefficients, intercepts = fit_svm((points @ points.T)[:60, :60], labels[:60])
    library = SVC(kernel="linear", C=SVM_COST, decision_function_shape="ovo").fit(points[:60], labels[:60])
    want = library.decision_function(points[60:]).reshape(30, -1) * (-1 if classes == 2 else 1)
    np.testing.assert_allclose(points[60:] @ points[support].T @ coefficients.T + intercepts, want, atol=0.01)

    grown = []
    fit = DecisionTreeClassifier.fit

    def record_and_fit(tree, *args, **kwargs):
        grown.append(tree)
        return fit(tree, *args, **kwargs)

    monkeypatch.setattr(DecisionTreeClassifier, "fit", record_and_fit)
    got = fit_forest(points[:60], labels[:60]).scores(points[60:])
    np.testing.assert_allclose(got, np.mean([tree.predict_proba(points[60:]) for tree in grown], 0), atol=1e-6)
