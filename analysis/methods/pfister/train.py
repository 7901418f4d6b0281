"""Trains Pfister et al. 2011 on each fold, and makes that paper's tables.

Trains the 2011 paper's classifiers: an SVM, multiple kernel learning around it, and a random forest.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

import numba
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from fleeting.analysis.evaluation.corpus import CorpusError
from fleeting.analysis.evaluation.cross_validation import (
    DETECTION,
    CrossValidationResult,
    Fold,
    Indices,
    People,
    Prediction,
    among,
)
from fleeting.analysis.evaluation.metrics import rates, with_chance
from fleeting.analysis.evaluation.samples import Sample
from fleeting.analysis.methods.pfister.classifiers import DEEPEST, KERNELS, Forest, Svm, kernels, squares
from fleeting.analysis.methods.pfister.features import GRIDS, NO_TIM, TIM_LENGTHS, histograms
from fleeting.analysis.methods.pfister.spotter import WINDOW_S, PfisterClassifier, Stage
from fleeting.analysis.methods.registry import RATE_TIM, SLOWER_RATES
from fleeting.analysis.spotter import TrainedModel
from fleeting.arrays import Float64Array
from fleeting.kernels.backends.base import Backend

COST = 10.0  # with kernels of unit variance. These have far more dimensions than clips, so it is all but a hard margin.
PENALTY = 1.0  # on the sum of the kernels' weights
MKL_ROUNDS = 15
MKL_SETTLED = 0.02
NEGLIGIBLE = 1e-3  # of the largest weight
TREES = 64
TRIED_FEATURES = 40


def fit_svm(kernel: Float64Array, labels: Indices) -> tuple[Indices, Float64Array, Float64Array]:
    """The support vectors' indices, and the coefficients and intercepts of `Svm`. Labels count from 0."""
    machine = SVC(kernel="precomputed", C=COST, class_weight="balanced").fit(kernel, labels)
    own = labels[machine.support_]
    pairs = list(combinations(range(labels.max() + 1), 2))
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
        spread = np.zeros((len(coefficients), len(labels)), flat.dtype)
        norms = np.zeros_like(weights)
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
    rng = np.random.default_rng(0)
    columns = np.asfortranarray(histograms, np.float32)
    trees = []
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


MACHINES = ("MKL", "kernel mean", "SVM", "random forest")  # of equals, the first is chosen
PHASES = ("detection", "class")
MAX_CLIPS = 5000  # twelve kernels between them take 2.4 GB


@dataclass(frozen=True)
class _Fit:
    classes: NDArray[np.str_]
    machine: Svm | Forest | None  # None where training held one class, or none
    support: Indices
    scores: Float64Array  # (samples, classes), training ones too

    @property
    def predicted(self) -> NDArray[np.str_]:
        return np.asarray(self.classes[self.scores.argmax(1)])


class _Bench:
    """All samples at one TIM length. A kernel is between two clips alone, so no test clip bears on any other."""

    def __init__(self, backend: Backend, counts: NDArray[Any], grids: int) -> None:
        self._first = histograms(counts, 0)
        parts = []
        for grid in range(grids):
            rows = backend.xp.asarray(histograms(counts, grid) if grid else self._first)
            parts.append(kernels(backend, rows, rows, squares(backend, rows)))
        self._kernels = np.array(parts)

    def fit(self, machine: str, labels: NDArray[np.str_], train: Indices) -> _Fit:
        train = train[labels[train] != ""]
        classes, own = np.unique(labels[train], return_inverse=True)
        if len(classes) < 2:
            return _Fit(np.append(classes, "")[:1], None, train[:0], np.ones((len(labels), 1)))
        if machine == "random forest":
            forest = fit_forest(self._first[train], own)
            return _Fit(classes, forest, train[:0], forest.scores(self._first))
        used = np.s_[:1, -1:] if machine == "SVM" else np.s_[:, :]  # the paper's lone SVM is of degree 6, on 8x8x1
        ours = self._kernels[used]
        weights = np.zeros((len(GRIDS), len(KERNELS)))
        support, svm = fit_kernels(ours.take(train, -2).take(train, -1), own, machine == "MKL")
        weights[used], scores = (
            svm.weights,
            svm.scores(np.tensordot(svm.weights, ours, 2)[:, train[support]], len(classes)),
        )
        return _Fit(classes, Svm(weights, svm.coefficients, svm.intercepts), train[support], scores)


def _counts(samples: list[Sample], key: str) -> NDArray[Any]:
    return np.array([sample.features[key] for sample in samples])


def _labels(samples: list[Sample]) -> dict[str, NDArray[np.str_]]:
    """By phase. A sample with an empty label takes no part in that phase."""
    found = (
        np.array([DETECTION[s.called_micro] for s in samples]),
        np.array([s.mark.label * s.positive for s in samples]),
    )
    return {phase: labels for phase, labels in zip(PHASES, found, strict=True) if (labels != "").any()}


def _rows(fits: dict[People, _Fit], folds: list[Fold], people: list[str], labels: NDArray[np.str_]) -> pd.DataFrame:
    tests = [(fold, index) for fold in folds for index in among(people, fold.test) if labels[index]]
    predicted = {train: fit.predicted for train, fit in fits.items()}
    rows = [(people[index], str(labels[index]), str(predicted[fold.train][index])) for fold, index in tests]
    return pd.DataFrame(rows, columns=["subject", "true", "predicted"])


def _mean_recall(rows: pd.DataFrame) -> float:
    return float((rows["true"] == rows["predicted"]).groupby(rows["true"]).mean().mean()) if len(rows) else 0.0


def _by_frame_rate(backend: Backend, samples: list[Sample], folds: list[Fold]) -> list[pd.DataFrame]:
    """Figure 5: the mean of the three kernels on 8x8x1, with frames left out to reach each rate."""
    parts = []
    own = round(min(sample.video.footage.fps for sample in samples))
    people = [sample.person for sample in samples]
    for rate, length in product((None, *SLOWER_RATES), (NO_TIM, RATE_TIM)):
        key = f"tim{length}" + f"_at{rate}" * bool(rate)
        if all(key in sample.features for sample in samples):
            bench = _Bench(backend, _counts(samples, key), 1)
            for phase, labels in _labels(samples).items():
                fits = {fold.train: bench.fit("kernel mean", labels, among(people, fold.train)) for fold in folds}
                parts.append(_rows(fits, folds, people, labels).assign(phase=phase, tim=length, fps=rate or own))
    return parts


def train_pfister(
    backend: Backend,
    samples: list[Sample],
    folds: list[Fold],
    classes_are_units: bool,
    on_progress: Callable[[float], None],
) -> CrossValidationResult:
    if len(samples) > MAX_CLIPS:
        raise CorpusError(f"pfister takes at most {MAX_CLIPS} clips, negatives included, not {len(samples)}.")
    people = [s.person for s in samples]
    phases = _labels(samples)
    tested = [fold for fold in folds if fold.test]
    fits: dict[tuple[str, int, str], dict[People, _Fit]] = {}
    lengths = (*TIM_LENGTHS, NO_TIM) if tested else TIM_LENGTHS
    with ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as pool:
        for length in lengths:
            bench = _Bench(backend, _counts(samples, f"tim{length}"), len(GRIDS))
            trains = list(
                {f.train for fold in folds for f in (fold, *fold.inner)} if length else {f.train for f in tested}
            )
            for phase, machine in product(phases, MACHINES):
                jobs = [pool.submit(bench.fit, machine, phases[phase], among(people, train)) for train in trains]
                fits[phase, length, machine] = {train: job.result() for train, job in zip(trains, jobs, strict=True)}
                on_progress(len(fits) / (len(lengths) * len(phases) * len(MACHINES)))

    def choose(fold: Fold, phase: str) -> tuple[str, int, str]:
        keys = [(phase, length, machine) for machine in MACHINES for length in TIM_LENGTHS]
        return max(keys, key=lambda key: _mean_recall(_rows(fits[key], list(fold.inner), people, phases[phase])))

    chosen = [[choose(fold, phase) for phase in phases] for fold in folds]

    def model(index: int) -> TrainedModel:
        train = folds[index].train
        stages = []
        for key in chosen[index]:
            if (fit := fits[key][train]).machine:
                support = _counts([samples[k] for k in fit.support], f"tim{key[1]}")
                stages.append(Stage(key[1], tuple(fit.classes.tolist()), fit.machine, support))
            elif not stages:
                raise CorpusError("A training fold holds only micro-expressions, or none. It takes more subjects.")
        spans = [s.mark.offset_s - s.mark.onset_s for s in samples if s.positive and s.person in train]
        return TrainedModel(
            PfisterClassifier(float(np.clip(np.median(spans), *WINDOW_S)), tuple(stages), classes_are_units)
        )

    predictions = []
    for fold, keys in zip(folds, chosen, strict=True):
        first, *second = (fits[key][fold.train] for key in keys)
        scores = first.scores @ (first.classes == DETECTION[1])
        labels = second[0].predicted if second else None
        predictions += [
            Prediction(i, scores[i], "" if labels is None else str(labels[i])) for i in among(people, fold.test)
        ]
    choices = [{key[0]: f"{key[2]}, TIM {key[1]}" for key in keys} for keys in chosen]
    if not tested:
        return CrossValidationResult(model, choices, predictions)
    grid = [
        _rows(own, tested, people, phases[k[0]]).assign(phase=k[0], tim=k[1], machine=k[2]) for k, own in fits.items()
    ]
    tables = {
        name: rates(with_chance(pd.concat(parts), by), by)
        for name, parts, by in (
            ("machines_by_tim", grid, ["phase", "machine", "tim"]),
            ("frame_rates", _by_frame_rate(backend, samples, tested), ["phase", "tim", "fps"]),
        )
    }
    return CrossValidationResult(model, choices, predictions, tables)
