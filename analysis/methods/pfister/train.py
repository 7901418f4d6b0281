"""Trains Pfister et al. 2011 on each fold, and makes that paper's tables.

Every machine is fitted at every TIM length, for each of two tasks: detection, and telling the classes apart. A fold
then takes, for each task, the machine and the length that did best on its inner folds.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numba
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fleeting.analysis.evaluation.corpus import DETECTION_CLASSES, CorpusError
from fleeting.analysis.evaluation.cross_validation import (
    CrossValidationResult,
    Fold,
    Indices,
    People,
    Prediction,
    ProgressCallback,
    TrainingData,
    indices_of,
)
from fleeting.analysis.evaluation.metrics import add_chance_level, mean_by_group
from fleeting.analysis.evaluation.samples import Sample
from fleeting.analysis.methods.pfister.classifiers import KERNELS, Forest, Svm, compute_kernels, squared_norms
from fleeting.analysis.methods.pfister.features import (
    GRIDS,
    NO_TIM,
    SLOWER_RATE_TIM_LENGTH,
    SLOWER_RATES_FPS,
    TIM_LENGTHS,
    feature_name,
    grid_histograms,
)
from fleeting.analysis.methods.pfister.fitting import fit_forest, fit_kernels
from fleeting.analysis.methods.pfister.spotter import MAX_WINDOW_S, MIN_WINDOW_S, PfisterClassifier, Stage
from fleeting.analysis.spotter import TrainedModel
from fleeting.arrays import Float64Array
from fleeting.kernels.backends.base import Backend

MACHINES = ("MKL", "kernel mean", "SVM", "random forest")  # in a tie, the first is chosen
MAX_CLIPS = 5000  # the twelve kernels between this many take 2.4 GB
ABSENT, PRESENT = DETECTION_CLASSES


class _Variant(NamedTuple):
    """One way to train one stage."""

    task: str  # "detection" or "class". The tables call it the phase, as the paper does.
    tim_length: int
    machine: str  # one of MACHINES


@dataclass(frozen=True)
class _Fit:
    """A machine that was trained on some of the samples, and its scores for all of them."""

    classes: NDArray[np.str_]
    machine: Svm | Forest | None  # None where the training samples held fewer than two classes
    support: Indices  # the samples that are its support vectors
    scores: Float64Array  # (samples, classes)

    @property
    def predicted(self) -> NDArray[np.str_]:
        return np.asarray(self.classes[self.scores.argmax(1)])


class _Fitter:
    """Fits machines to subsets of the samples at one TIM length, from kernels that are computed once for all.

    A kernel's value depends on its two clips alone, so no test clip bears on training.
    """

    def __init__(self, backend: Backend, counts: NDArray[Any], grid_count: int) -> None:
        self._first_grid = grid_histograms(counts, 0)
        kernels = []
        for grid in range(grid_count):
            histograms = backend.xp.asarray(self._first_grid if grid == 0 else grid_histograms(counts, grid))
            kernels.append(compute_kernels(backend, histograms, histograms, squared_norms(backend, histograms)))
        self._kernels = np.array(kernels)  # (grids, KERNELS, samples, samples)

    def fit(self, machine: str, labels: NDArray[np.str_], train: Indices) -> _Fit:
        """Fit one of MACHINES to those of the samples `train` that have a label."""
        train = train[labels[train] != ""]
        classes, class_indices = np.unique(labels[train], return_inverse=True)
        no_support = np.empty(0, np.intp)
        if len(classes) < 2:
            only_answer = classes if len(classes) else np.array([""])
            return _Fit(only_answer, None, no_support, np.ones((len(labels), 1)))
        if machine == "random forest":
            forest = fit_forest(self._first_grid[train], class_indices)
            return _Fit(classes, forest, no_support, forest.scores(self._first_grid))

        used = np.s_[:1, -1:] if machine == "SVM" else np.s_[:, :]  # the paper's plain SVM is of degree 6, on 8x8x1
        kernels = self._kernels[used]
        training_kernels = kernels.take(train, -2).take(train, -1)
        support, svm = fit_kernels(training_kernels, class_indices, learn_weights=machine == "MKL")
        scores = svm.scores(np.tensordot(svm.weights, kernels, 2)[:, train[support]], len(classes))
        weights = np.zeros((len(GRIDS), len(KERNELS)))
        weights[used] = svm.weights
        return _Fit(classes, Svm(weights, svm.coefficients, svm.intercepts), train[support], scores)


def _stack_features(samples: list[Sample], name: str) -> NDArray[Any]:
    return np.array([sample.features[name] for sample in samples])


def _labels_by_task(samples: list[Sample]) -> dict[str, NDArray[np.str_]]:
    """Return each sample's label, for each task that has any. A sample whose label is empty takes no part in a task."""
    labels = {"detection": np.array([PRESENT if sample.labelled_micro else ABSENT for sample in samples])}
    classes = [sample.annotation.label if sample.positive else "" for sample in samples]
    if any(classes):
        labels["class"] = np.array(classes)
    return labels


def _mean_recall(answers: pd.DataFrame) -> float:
    if len(answers) == 0:
        return 0.0
    right = answers["true"] == answers["predicted"]
    return float(right.groupby(answers["true"]).mean().mean())


def _accuracy_table(answers: list[pd.DataFrame], by: list[str]) -> pd.DataFrame:
    return mean_by_group(add_chance_level(pd.concat(answers), by), by)


class _Trainer:
    """Fits every variant on every set of training people, and builds models, predictions and tables from the fits."""

    def __init__(self, data: TrainingData, folds: list[Fold]) -> None:
        self._data = data
        self._samples = data.samples
        self._people = [sample.person for sample in data.samples]
        self._labels = _labels_by_task(data.samples)
        self._folds = folds
        self._tested_folds = [fold for fold in folds if fold.test]
        self._fits: dict[_Variant, dict[People, _Fit]] = {}  # the inner key is the people who were trained on

    def fit_all(self, on_progress: ProgressCallback) -> None:
        """Fit every variant. Those without TIM serve only the tables, so they are fitted only on tested folds."""
        all_training_sets = {one.train for fold in self._folds for one in (fold, *fold.inner)}
        training_sets = dict.fromkeys(TIM_LENGTHS, all_training_sets)
        if self._tested_folds:
            training_sets[NO_TIM] = {fold.train for fold in self._tested_folds}
        variant_count = len(training_sets) * len(self._labels) * len(MACHINES)
        with ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as pool:
            for tim_length, sets in training_sets.items():
                counts = _stack_features(self._samples, feature_name(tim_length))
                fitter = _Fitter(self._data.backend, counts, len(GRIDS))
                del counts  # it is large, and the fitter is done with it
                for task, machine in product(self._labels, MACHINES):
                    jobs = {
                        people: pool.submit(fitter.fit, machine, self._labels[task], indices_of(self._people, people))
                        for people in sets
                    }
                    fits = {people: job.result() for people, job in jobs.items()}
                    self._fits[_Variant(task, tim_length, machine)] = fits
                    on_progress(len(self._fits) / variant_count)

    def _answers(self, fits: dict[People, _Fit], folds: list[Fold], task: str) -> pd.DataFrame:
        """Return the subject, true class and predicted class of each sample that these folds test."""
        labels = self._labels[task]
        rows = []
        for fold in folds:
            predicted = fits[fold.train].predicted
            for index in indices_of(self._people, fold.test):
                if labels[index]:
                    rows.append((self._people[index], str(labels[index]), str(predicted[index])))
        return pd.DataFrame(rows, columns=["subject", "true", "predicted"])

    def choose(self, fold: Fold) -> list[_Variant]:
        """Return, for each task, the variant with the highest mean recall on a fold's inner folds."""

        def inner_recall(variant: _Variant) -> float:
            return _mean_recall(self._answers(self._fits[variant], list(fold.inner), variant.task))

        chosen = []
        for task in self._labels:
            variants = [_Variant(task, tim_length, machine) for machine in MACHINES for tim_length in TIM_LENGTHS]
            chosen.append(max(variants, key=inner_recall))
        return chosen

    def build_model(self, fold: Fold, variants: list[_Variant]) -> TrainedModel:
        """Return a fold's model. Its window is as long as the median micro-expression that it was trained on."""
        stages = []
        for variant in variants:
            fit = self._fits[variant][fold.train]
            if fit.machine is not None:
                support_samples = [self._samples[index] for index in fit.support]
                support = _stack_features(support_samples, feature_name(variant.tim_length))
                stages.append(Stage(variant.tim_length, tuple(fit.classes.tolist()), fit.machine, support))
            elif variant.task == "detection":
                raise CorpusError("A training fold holds only micro-expressions, or none. It takes more subjects.")
        durations_s = [
            sample.annotation.duration_s for sample in self._samples if sample.positive and sample.person in fold.train
        ]
        window_s = float(np.clip(np.median(durations_s), MIN_WINDOW_S, MAX_WINDOW_S))
        return TrainedModel(PfisterClassifier(window_s, tuple(stages), self._data.classes_are_units))

    def predict(self, fold: Fold, variants: list[_Variant]) -> list[Prediction]:
        """Return the chosen variants' answers for the samples of a fold's test people."""
        fits = {variant.task: self._fits[variant][fold.train] for variant in variants}
        scores = fits["detection"].scores @ (fits["detection"].classes == PRESENT)
        labels = fits["class"].predicted if "class" in fits else np.full(len(scores), "")
        return [Prediction(index, scores[index], str(labels[index])) for index in indices_of(self._people, fold.test)]

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the paper's tables by name. There are none if nobody was tested."""
        if not self._tested_folds:
            return {}
        return {"machines_by_tim": self._machine_table(), "frame_rates": self._frame_rate_table()}

    def _machine_table(self) -> pd.DataFrame:
        """Return tables 1 to 3: the accuracy of each machine at each TIM length."""
        answers = []
        for variant, fits in self._fits.items():
            rows = self._answers(fits, self._tested_folds, variant.task)
            answers.append(rows.assign(phase=variant.task, tim=variant.tim_length, machine=variant.machine))
        return _accuracy_table(answers, ["phase", "machine", "tim"])

    def _frame_rate_table(self) -> pd.DataFrame:
        """Return figure 5: the accuracy of the three kernels' mean on 8x8x1, with frames dropped to reach each rate."""
        own_fps = round(min(sample.video.info.fps for sample in self._samples))
        answers = []
        for slower_fps, tim_length in product((None, *SLOWER_RATES_FPS), (NO_TIM, SLOWER_RATE_TIM_LENGTH)):
            name = feature_name(tim_length, slower_fps)
            if not all(name in sample.features for sample in self._samples):
                continue
            fps = own_fps if slower_fps is None else slower_fps
            fitter = _Fitter(self._data.backend, _stack_features(self._samples, name), grid_count=1)
            for task, labels in self._labels.items():
                fits = {
                    fold.train: fitter.fit("kernel mean", labels, indices_of(self._people, fold.train))
                    for fold in self._tested_folds
                }
                rows = self._answers(fits, self._tested_folds, task)
                answers.append(rows.assign(phase=task, tim=tim_length, fps=fps))
        return _accuracy_table(answers, ["phase", "tim", "fps"])


def train_pfister(data: TrainingData, folds: list[Fold], on_progress: ProgressCallback) -> CrossValidationResult:
    """Train a classifier for each fold, and predict the clips of that fold's test people.

    A fold's model is built only when it is asked for, since it holds a copy of its support vectors.
    """
    if len(data.samples) > MAX_CLIPS:
        raise CorpusError(f"pfister takes at most {MAX_CLIPS} clips, negatives included, not {len(data.samples)}.")
    trainer = _Trainer(data, folds)
    trainer.fit_all(on_progress)
    chosen = [trainer.choose(fold) for fold in folds]
    choices = []
    predictions = []
    for fold, variants in zip(folds, chosen, strict=True):
        choices.append({variant.task: f"{variant.machine}, TIM {variant.tim_length}" for variant in variants})
        predictions += trainer.predict(fold, variants)
    return CrossValidationResult(
        model=lambda index: trainer.build_model(folds[index], chosen[index]),
        choices=choices,
        predictions=predictions,
        tables=trainer.tables(),
    )
