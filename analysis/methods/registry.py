"""The table of methods: for each name, how its features are collected and how it is trained, saved and loaded.

Every analysis imports this module to load its model. The training code needs scikit-learn and pandas, which are slow
to import, so it is imported only when it is called.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from fleeting.analysis.evaluation.clips import ClipCollector, FeatureCollector
from fleeting.analysis.evaluation.corpus import Annotation
from fleeting.analysis.methods.pfister import features as pfister_features
from fleeting.analysis.methods.pfister import serialization as pfister_serialization
from fleeting.analysis.methods.polikovsky import features as polikovsky_features
from fleeting.analysis.methods.polikovsky import serialization as polikovsky_serialization
from fleeting.analysis.methods.window import serialization as window_serialization
from fleeting.analysis.methods.window.collector import SegmentCollector
from fleeting.analysis.spotter import Classifier
from fleeting.kernels.backends.base import Backend

if TYPE_CHECKING:
    from fleeting.analysis.evaluation.cross_validation import (
        CrossValidationResult,
        Fold,
        ProgressCallback,
        TrainingData,
    )

MethodName = Literal["window", "polikovsky", "pfister"]
FEATURES_VERSION = 2  # raise it when a change to a collector, or to the pipeline before it, outdates cached features


@dataclass(frozen=True, kw_only=True)
class MethodSpec:
    """Everything in which one method differs from the others, outside its own classifier."""

    # Makes the collector of one video's features, given its training clips. Features depend on no label, and on no
    # other video, so they can be cached.
    make_collector: Callable[[Backend, list[Annotation]], FeatureCollector]
    # True if the features are of each training clip, by its index. False if they are of each whole segment.
    features_per_clip: bool
    # The method's own constants that the features depend on. They are part of the cache's key.
    feature_parameters: Sequence[Any]

    # Trains a model for each fold, and predicts the clips of that fold's test people.
    train: Callable[[TrainingData, list[Fold], ProgressCallback], CrossValidationResult]
    # The settings that training chooses, and that the user must therefore leave unset.
    tuned_settings: tuple[str, ...]
    # Whether the classifier reads the regions' measurements, so that a model must record its MODEL_SETTINGS.
    uses_model_settings: bool

    # Converts the method's classifier to its entries in a model file's JSON header, and its arrays by name.
    to_arrays: Callable[[Any], tuple[dict[str, Any], dict[str, Any]]]
    # Rebuilds the classifier from the header and the arrays, and raises an exception if they are damaged.
    from_arrays: Callable[[Mapping[str, Any], Mapping[str, Any]], Classifier]


def _train_window(data: TrainingData, folds: list[Fold], on_progress: ProgressCallback) -> CrossValidationResult:
    from fleeting.analysis.methods.window.finetune import finetune_window

    return finetune_window(data, folds, on_progress)


def _train_polikovsky(data: TrainingData, folds: list[Fold], on_progress: ProgressCallback) -> CrossValidationResult:
    from fleeting.analysis.methods.polikovsky.train import train_polikovsky

    return train_polikovsky(data, folds, on_progress)


def _train_pfister(data: TrainingData, folds: list[Fold], on_progress: ProgressCallback) -> CrossValidationResult:
    from fleeting.analysis.methods.pfister.train import train_pfister

    return train_pfister(data, folds, on_progress)


METHODS: dict[str, MethodSpec] = {
    "window": MethodSpec(
        make_collector=lambda backend, clips: SegmentCollector(),
        features_per_clip=False,
        feature_parameters=(),
        train=_train_window,
        tuned_settings=(),
        uses_model_settings=True,
        to_arrays=window_serialization.to_arrays,
        from_arrays=window_serialization.from_arrays,
    ),
    "polikovsky": MethodSpec(
        make_collector=partial(ClipCollector, polikovsky_features.extract_features),
        features_per_clip=True,
        feature_parameters=polikovsky_features.CANDIDATE_SETTINGS,
        train=_train_polikovsky,
        tuned_settings=tuple(polikovsky_features.CANDIDATE_SETTINGS[0]),
        uses_model_settings=True,
        to_arrays=polikovsky_serialization.to_arrays,
        from_arrays=polikovsky_serialization.from_arrays,
    ),
    "pfister": MethodSpec(
        make_collector=partial(ClipCollector, pfister_features.extract_features),
        features_per_clip=True,
        feature_parameters=(
            pfister_features.TIM_LENGTHS,
            pfister_features.SLOWER_RATES_FPS,
            pfister_features.SLOWER_RATE_TIM_LENGTH,
        ),
        train=_train_pfister,
        tuned_settings=(),
        uses_model_settings=False,
        to_arrays=pfister_serialization.to_arrays,
        from_arrays=pfister_serialization.from_arrays,
    ),
}
