"""Takes methods through a corpus: measure the videos, train each fold, and run it on the people left out.

The methods share each pass through the videos, since decoding and steadying cost more than most of them do.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from fleeting.analysis.evaluation.corpus import Corpus, CorpusError, LabelledVideo
from fleeting.analysis.evaluation.cross_validation import (
    CrossValidationResult,
    Evaluation,
    Fold,
    TrainingData,
    build_evaluation,
    leave_one_out,
    one_fold,
)
from fleeting.analysis.evaluation.metrics import VideoDetections
from fleeting.analysis.evaluation.samples import (
    FALLBACK,
    LONGEST_S,
    FeatureArrays,
    Sample,
    balance_samples,
    training_clips,
)
from fleeting.analysis.methods.registry import METHODS, Method
from fleeting.analysis.settings import Settings
from fleeting.analysis.spotter import MODEL_SETTINGS, TrainedModel
from fleeting.app.cli.terminal import progress
from fleeting.app.training.workers import Workers, measure, spot
from fleeting.kernels.backends.base import Backend
from fleeting.storage.model_file import load_model


@dataclass(frozen=True)
class ExperimentConfig:
    corpus: Corpus  # with any test corpus pooled in
    test_people: frozenset[str]  # if empty, each person is left out in turn
    classes_are_units: bool
    settings: Settings
    cache: Path
    shuffled: bool = False


class Experiment:
    """One method. `measured` has each video's features, or what is wrong with it."""

    def __init__(
        self,
        config: ExperimentConfig,
        method: Method,
        backend: Backend,
        measured: list[dict[int, FeatureArrays] | str],
    ) -> None:
        self._config = config
        self.method = method
        self._spec = METHODS[method]
        self._backend = backend
        videos = config.corpus.videos
        self.problems = [fault for fault in measured if isinstance(fault, str)]
        self.measured = [(v, own) for v, own in zip(videos, measured, strict=True) if not isinstance(own, str)]
        self.samples = balance_samples([sample for video, own in self.measured for sample in self._samples(video, own)])
        if not any(sample.positive for sample in self.samples):
            raise CorpusError(
                f"No micro-expression of {config.corpus.name} could be measured. {' '.join(self.problems[:2])}"
            )
        if config.shuffled:
            others = (self.samples[index] for index in np.random.default_rng(0).permutation(len(self.samples)))
            self.samples = [replace(sample, called_micro=next(others).positive) for sample in self.samples]

    @property
    def makeshift(self) -> bool:
        return any(sample.mark.kind == FALLBACK for sample in self.samples)

    def _samples(self, video: LabelledVideo, own: dict[int, FeatureArrays]) -> list[Sample]:
        samples = []
        for index, mark in enumerate(training_clips(video)):
            if self._spec.features_per_clip and index in own:
                samples.append(Sample(video, mark, own[index], mark.kind == "micro"))
            elif not self._spec.features_per_clip and own:  # the features are of whole segments, so a clip has none
                samples.append(Sample(video, mark, {}, mark.kind == "micro"))
            elif mark.kind == "micro":
                long = mark.offset_s - mark.onset_s > LONGEST_S
                why = f"it is over {LONGEST_S:g} s long" if long else "no face could be measured through it"
                self.problems.append(f"{video.footage.path}, at {mark.onset_s:.2f} s: {why}.")
        return samples

    def train(self, score: bool, keep: bool) -> None:
        """The folds that a score takes; and with `keep`, last, one of all who may be trained on."""
        people = {sample.person for sample in self.samples}
        test = self._config.test_people
        if test and not people & test:
            raise CorpusError("No clip of the test corpus could be measured.")
        folds = [] if not score else [one_fold(people - test, people & test)] if test else leave_one_out(people)
        self.folds = folds = folds + [one_fold(people - test)] * keep
        with progress(f"{self.method}: training", 100) as show, threadpool_limits(1), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The number of unique classes")  # at every fit; the user is told once
            self._learned = self.learn(folds, lambda share: show(round(100 * share)))

    def evaluation(self, found: list[VideoDetections]) -> Evaluation:
        return build_evaluation(self.method, self.samples, self.folds, self._learned, found)

    def learn(self, folds: list[Fold], show: Callable[[float], None]) -> CrossValidationResult:
        default_model, _ = load_model()
        data = TrainingData(
            samples=self.samples,
            video_features=self.measured,
            classes_are_units=self._config.classes_are_units,
            backend=self._backend,
            default_model=default_model,
        )
        return self._spec.train(data, folds, show)

    def model(self, fold: int) -> TrainedModel:
        """Bound to the settings that its features were measured with."""
        model = self._learned.model(fold)
        if not self._spec.uses_model_settings:
            return model
        settings = {name: value for name, value in asdict(self._config.settings).items() if name in MODEL_SETTINGS}
        return replace(model, settings=settings | model.settings)


def start_experiments(
    config: ExperimentConfig, methods: list[Method], backend: Backend, workers: Workers
) -> list[Experiment]:
    for method in methods:
        for name in METHODS[method].tuned_settings:
            if getattr(config.settings, name) != getattr(Settings, name):
                raise CorpusError(f"{method} chooses {name} for itself. Leave it unset.")
    work = partial(
        measure,
        methods=methods,
        backend=backend.name,
        settings=config.settings,
        folder=config.cache,
    )
    videos = config.corpus.videos
    measured = workers.map("measuring", work, ([video] for video in videos), len(videos))
    return [Experiment(config, method, backend, [own[k] for own in measured]) for k, method in enumerate(methods)]


def spot_left_out(
    config: ExperimentConfig, courses: list[Experiment], backend: Backend, workers: Workers
) -> dict[str, list[VideoDetections]]:
    """By method: each measured video's events, from the fold that was not trained on its person."""
    testing = [{person: index for index, fold in enumerate(course.folds) for person in fold.test} for course in courses]
    shares = defaultdict[tuple[int | None, ...], list[LabelledVideo]](list)
    for video in sorted((video for video, _ in courses[0].measured), key=lambda video: video.person):
        shares[tuple(folds.get(video.person) for folds in testing)].append(video)
    shares.pop((None,) * len(courses), None)
    size = -(-sum(map(len, shares.values())) // workers.count)
    batches = [
        (folds, videos[at : at + size]) for folds, videos in shares.items() for at in range(0, len(videos), size)
    ]
    jobs = (
        [videos, {c.method: c.model(fold) for c, fold in zip(courses, folds, strict=True) if fold is not None}]
        for folds, videos in batches
    )
    parts = workers.map("spotting", partial(spot, backend=backend.name, settings=config.settings), jobs, len(batches))
    return {c.method: [found for part in parts for found in part.get(c.method, ())] for c in courses}
