"""Takes methods through a corpus: measures its videos, trains each fold, and runs that on the people left out."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterator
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
    ProgressCallback,
    TrainingData,
    build_evaluation,
    leave_one_out,
    one_fold,
)
from fleeting.analysis.evaluation.metrics import VideoDetections
from fleeting.analysis.evaluation.samples import FALLBACK, MAX_CLIP_S, Sample, balance_samples, choose_training_clips
from fleeting.analysis.methods.registry import METHODS, MethodName
from fleeting.analysis.settings import Settings
from fleeting.analysis.spotter import MODEL_SETTINGS, TrainedModel
from fleeting.app.engine import ChosenBackend
from fleeting.app.stages import StageCallback, begin_stage, ignore_progress
from fleeting.app.training.videos import MeasuredVideo, SpottingBatch, VideoFeatures, measure_video, spot_batch
from fleeting.app.workers import WorkerPool
from fleeting.kernels.backends.base import Backend
from fleeting.storage.model_file import load_model


@dataclass(frozen=True, kw_only=True)
class ExperimentConfig:
    """What the experiments of all the methods have in common."""

    corpus: Corpus  # with any test corpus pooled in
    test_people: frozenset[str]  # if empty, each person is left out in turn
    classes_are_units: bool
    settings: Settings
    cache: Path  # the folder of the feature cache
    shuffled: bool = False  # whether the detection labels are to be shuffled too, as a control


@dataclass(frozen=True, kw_only=True)
class Resources:
    """What the experiments run on, and where they report their progress."""

    backend: Backend
    backend_reason: str
    pool: WorkerPool
    on_progress: StageCallback = ignore_progress

    @property
    def chosen_backend(self) -> ChosenBackend:
        """The backend as the workers are told of it, so that none of them chooses for itself."""
        return ChosenBackend(self.backend.name, self.backend_reason)


class Experiment:
    """One method's cross-validation on a corpus that has been measured. Call `train` before asking for results."""

    folds: list[Fold]
    _result: CrossValidationResult

    def __init__(
        self, config: ExperimentConfig, method: MethodName, backend: Backend, measured: list[MeasuredVideo]
    ) -> None:
        self.method = method
        self._config = config
        self._spec = METHODS[method]
        self._backend = backend
        self.problems = [one.problem for one in measured if one.problem is not None]
        self.video_features = [(one.video, one.features[method]) for one in measured if one.problem is None]

        samples = []
        for video, features in self.video_features:
            samples.extend(self._make_samples(video, features))
        self.samples = balance_samples(samples)
        if not any(sample.positive for sample in self.samples):
            first_problems = " ".join(self.problems[:2])
            raise CorpusError(f"No micro-expression of {config.corpus.name} could be measured. {first_problems}")
        if config.shuffled:
            self.samples = _shuffle_detection_labels(self.samples)

    @property
    def has_fallback_negatives(self) -> bool:
        """Whether any negative had to be cut from the first frames of a micro-expression."""
        return any(sample.annotation.kind == FALLBACK for sample in self.samples)

    def train(self, *, score: bool, final: bool, on_progress: StageCallback) -> None:
        """With `score`, train the folds that scoring needs. With `final`, train one more, for `final_model`."""
        self.folds = self._make_folds(score=score, final=final)
        on_percent = begin_stage(on_progress, f"{self.method}: training", 100)
        with threadpool_limits(1), warnings.catch_warnings():
            # scikit-learn warns of small classes at every fit. The user has been told of them once.
            warnings.filterwarnings("ignore", "The number of unique classes")
            self._result = self.fit_folds(self.folds, lambda fraction: on_percent(round(100 * fraction)))

    def fit_folds(self, folds: list[Fold], on_progress: ProgressCallback) -> CrossValidationResult:
        """Fit the method to each fold's training people, and predict the clips of its test people."""
        default_model, _ = load_model()
        data = TrainingData(
            samples=self.samples,
            video_features=self.video_features,
            classes_are_units=self._config.classes_are_units,
            backend=self._backend,
            default_model=default_model,
        )
        with self._backend.translate_errors():
            return self._spec.train(data, folds, on_progress)

    def model(self, fold: int) -> TrainedModel:
        """Return the model of the fold with this index, bound to the settings that its features were measured with."""
        with self._backend.translate_errors():
            model = self._result.model(fold)
        if not self._spec.uses_model_settings:
            return model
        settings = {name: value for name, value in asdict(self._config.settings).items() if name in MODEL_SETTINGS}
        return replace(model, settings=settings | model.settings)

    def final_model(self) -> TrainedModel:
        """Return the model that was trained on everybody outside the test corpus."""
        return self.model(len(self.folds) - 1)

    def evaluate(self, detections: list[VideoDetections]) -> Evaluation:
        """Score the folds' predictions, and the events that they spotted, if any."""
        return build_evaluation(self.method, self.samples, self.folds, self._result, detections)

    def _make_samples(self, video: LabelledVideo, features: VideoFeatures) -> list[Sample]:
        """Return a sample of each training clip that was measured, and note each micro-expression that was not."""
        samples = []
        for index, clip in enumerate(choose_training_clips(video)):
            is_micro = clip.kind == "micro"
            if self._spec.features_per_clip and index in features:
                samples.append(Sample(video, clip, features[index], is_micro))
            elif not self._spec.features_per_clip and features:  # they are of whole segments, so a clip has none
                samples.append(Sample(video, clip, {}, is_micro))
            elif is_micro:
                if clip.duration_s > MAX_CLIP_S:
                    reason = f"it is over {MAX_CLIP_S:g} s long"
                else:
                    reason = "no face could be measured through it"
                self.problems.append(f"{video.info.path}, at {clip.onset_s:.2f} s: {reason}.")
        return samples

    def _make_folds(self, *, score: bool, final: bool) -> list[Fold]:
        people = {sample.person for sample in self.samples}
        test_people = people & self._config.test_people
        training_people = people - test_people
        if self._config.test_people and not test_people:
            raise CorpusError("No clip of the test corpus could be measured.")
        folds = []
        if score and test_people:
            folds.append(one_fold(training_people, test_people))
        elif score:
            folds.extend(leave_one_out(people))
        if final:
            folds.append(one_fold(training_people))
        return folds


def _shuffle_detection_labels(samples: list[Sample]) -> list[Sample]:
    """Label each sample as positive or negative according to another, chosen at random."""
    donors = [samples[index] for index in np.random.default_rng(0).permutation(len(samples))]
    return [replace(sample, labelled_micro=donor.positive) for sample, donor in zip(samples, donors, strict=True)]


def start_experiments(config: ExperimentConfig, methods: list[MethodName], resources: Resources) -> list[Experiment]:
    """Measure the corpus for all the methods in one pass, and return an untrained experiment for each."""
    for method in methods:
        for name in METHODS[method].tuned_settings:
            if getattr(config.settings, name) != getattr(Settings, name):
                raise CorpusError(f"{method} chooses {name} for itself. Leave it unset.")
    measure = partial(
        measure_video, methods=methods, backend=resources.chosen_backend, settings=config.settings, cache=config.cache
    )
    videos = config.corpus.videos
    measured = resources.pool.map(measure, videos, begin_stage(resources.on_progress, "measuring", len(videos)))
    return [Experiment(config, method, resources.backend, measured) for method in methods]


def spot_left_out(
    config: ExperimentConfig, experiments: list[Experiment], resources: Resources
) -> dict[MethodName, list[VideoDetections]]:
    """Return each method's events in each video, found by the fold that was not trained on that video's person."""
    groups = _group_by_test_folds(experiments)
    batch_size = math.ceil(sum(len(videos) for videos in groups.values()) / resources.pool.processes)
    batches = []
    for folds, videos in groups.items():
        for start in range(0, len(videos), batch_size):
            batches.append((folds, videos[start : start + batch_size]))

    def add_models() -> Iterator[SpottingBatch]:
        """Yield the batches one at a time, since each holds whole models."""
        for folds, videos in batches:
            models = {
                experiment.method: experiment.model(fold)
                for experiment, fold in zip(experiments, folds, strict=True)
                if fold is not None
            }
            yield SpottingBatch(videos, models)

    spot = partial(spot_batch, backend=resources.chosen_backend, settings=config.settings)
    on_batch = begin_stage(resources.on_progress, "spotting", len(batches))
    detections: dict[MethodName, list[VideoDetections]] = {experiment.method: [] for experiment in experiments}
    for batch_detections in resources.pool.map(spot, add_models(), on_batch):
        for method, found in batch_detections.items():
            detections[method].extend(found)
    return detections


def _group_by_test_folds(experiments: list[Experiment]) -> dict[tuple[int | None, ...], list[LabelledVideo]]:
    """Group the measured videos by the index of the fold that tests them in each experiment.

    The index is None where no fold of that experiment does. A video that no experiment tests is left out.
    """
    fold_by_person = [
        {person: index for index, fold in enumerate(experiment.folds) for person in fold.test}
        for experiment in experiments
    ]
    videos = [video for video, _ in experiments[0].video_features]
    groups = defaultdict(list)
    for video in sorted(videos, key=lambda video: video.person):
        folds = tuple(lookup.get(video.person) for lookup in fold_by_person)
        if any(fold is not None for fold in folds):
            groups[folds].append(video)
    return groups
