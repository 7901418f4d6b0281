"""Trains Pfister et al. 2011 on each fold, and makes that paper's tables."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product
from typing import Any

import numba
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fleeting.analysis.face.geometry import Float64Array
from fleeting.analysis.learning.corpus import CorpusError
from fleeting.analysis.learning.features import RATE_TIM, SLOWER_RATES
from fleeting.analysis.learning.fitting import fit_forest, fit_kernels
from fleeting.analysis.learning.folds import Fold, Indices, People, among
from fleeting.analysis.learning.intervals import rates, with_chance
from fleeting.analysis.learning.learned import CrossValidationResult, Prediction
from fleeting.analysis.learning.samples import Sample
from fleeting.analysis.methods.machines import KERNELS, Forest, Svm, kernels, squares
from fleeting.analysis.methods.pfister import DETECTION, WINDOW_S, PfisterClassifier, Stage
from fleeting.analysis.methods.textures import GRIDS, NO_TIM, TIM_LENGTHS, histograms
from fleeting.analysis.methods.trained import TrainedModel
from fleeting.kernels.backend import Backend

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
        self._first, parts = histograms(counts, 0), []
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
        ours, weights = self._kernels[used], np.zeros((len(GRIDS), len(KERNELS)))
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
    parts, own = [], round(min(sample.video.footage.fps for sample in samples))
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
    people, phases, tested = [s.person for s in samples], _labels(samples), [fold for fold in folds if fold.test]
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
        train, stages = folds[index].train, []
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
        scores, labels = first.scores @ (first.classes == DETECTION[1]), second[0].predicted if second else None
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
