"""The two passes through a corpus's videos: one measures their features, and one spots events with trained models.

Worker processes call these functions. Several methods share each pass, since decoding and stabilizing a video cost
more than most methods do.
"""

from collections import defaultdict
from copy import copy
from dataclasses import asdict, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TypeAlias

from fleeting.analysis.evaluation.corpus import Annotation, LabelledVideo
from fleeting.analysis.evaluation.metrics import VideoDetections
from fleeting.analysis.evaluation.samples import FeatureArrays, choose_training_clips
from fleeting.analysis.methods.registry import FEATURES_VERSION, METHODS, MethodName
from fleeting.analysis.settings import Settings
from fleeting.analysis.spotter import MultiClassifier, TrainedModel
from fleeting.app.engine import ChosenBackend, Engine
from fleeting.app.job import AnalysisJob
from fleeting.camera.chunk import SourceError
from fleeting.camera.files.inputs import open_input
from fleeting.camera.files.options import SIGNAL_OPTIONS
from fleeting.storage.caches import feature_cache_paths, load_features, save_features

VideoFeatures: TypeAlias = dict[int, FeatureArrays]  # one method's, by the index of a training clip or of a segment


class MeasuredVideo(NamedTuple):
    """A video with each method's features of it, or else with the reason why it could not be read."""

    video: LabelledVideo
    features: dict[MethodName, VideoFeatures]
    problem: str | None = None


class SpottingBatch(NamedTuple):
    """Some videos, and each method's model that was not trained on their people."""

    videos: list[LabelledVideo]
    models: dict[MethodName, TrainedModel]


def measure_video(
    video: LabelledVideo, *, methods: list[MethodName], backend: ChosenBackend, settings: Settings, cache: Path
) -> MeasuredVideo:
    """Return each method's features of a video. Those that are not in the cache are measured, and added to it."""
    clips = {method: choose_training_clips(video) if METHODS[method].features_per_clip else [] for method in methods}
    keys = [_cache_key(video, method, clips[method], settings) for method in methods]
    features: dict[MethodName, VideoFeatures] = {}
    try:
        paths = dict(zip(methods, feature_cache_paths(cache, video.info.path, keys), strict=True))
        for method in methods:
            cached = load_features(paths[method])
            if cached is not None:
                features[method] = cached
        missing = {method: clips[method] for method in methods if method not in features}
        if missing:
            for method, collected in _collect_features(_load_engine(backend, settings), video, missing).items():
                features[method] = collected
                save_features(paths[method], collected)
    except SourceError as error:
        return MeasuredVideo(video, {}, problem=str(error))
    return MeasuredVideo(video, features)


def spot_batch(
    batch: SpottingBatch, *, backend: ChosenBackend, settings: Settings
) -> dict[MethodName, list[VideoDetections]]:
    """Return the events that each method's model finds in each video. Models with the same settings share a pass."""
    engine = _load_engine(backend, settings)
    methods_by_settings: dict[str, list[MethodName]] = defaultdict(list)
    for method, model in batch.models.items():
        methods_by_settings[repr(model.adapt_settings(settings))].append(method)
    detections: dict[MethodName, list[VideoDetections]] = {method: [] for method in batch.models}
    for video in batch.videos:
        for methods in methods_by_settings.values():
            models = [batch.models[method] for method in methods]
            for method, found in zip(methods, _run_models(engine, video, models), strict=True):
                detections[method].append(found)
    return detections


@lru_cache(maxsize=1)
def _load_engine(backend: ChosenBackend, settings: Settings) -> Engine:
    """Return this process's engine, which is loaded for the first video and kept for the rest."""
    return Engine(backend, settings=settings)


def _cache_key(video: LabelledVideo, method: MethodName, clips: list[Annotation], settings: Settings) -> object:
    """Return everything that a method's features depend on, apart from the video's content."""
    measuring_settings = asdict(settings) | {"sensitivity": None}  # which affects only what is spotted
    options = {name: value for name, value in asdict(video.info.options).items() if name not in SIGNAL_OPTIONS}
    common = (FEATURES_VERSION, measuring_settings, options, video.info.face_selections)
    clip_times_s = [(clip.onset_s, clip.offset_s) for clip in clips]
    return common, method, METHODS[method].feature_parameters, clip_times_s


def _collect_features(
    engine: Engine, video: LabelledVideo, clips: dict[MethodName, list[Annotation]]
) -> dict[MethodName, VideoFeatures]:
    """Measure a video for each method in `clips`, by running the methods' collectors in place of classifiers."""
    with engine.backend.translate_errors():
        collectors = {method: METHODS[method].make_collector(engine.backend, clips[method]) for method in clips}
        _run_models(engine, video, [TrainedModel(collector) for collector in collectors.values()])
        return {method: collector.features for method, collector in collectors.items()}


def _run_models(engine: Engine, video: LabelledVideo, models: list[TrainedModel]) -> list[VideoDetections]:
    """Return what `analyze` would find with each model, in one pass. The models must have the same settings."""
    classifier = MultiClassifier([model.classifier for model in models])
    engine = copy(engine)
    engine.model = replace(models[0], classifier=classifier)
    info = video.info
    with engine.backend.translate_errors(), open_input(info.path, info.options.fps, info.options.rotate) as source:
        job = AnalysisJob(engine, source, list(info.face_selections), info.options, with_signals=False)
        events = [event for update in job.updates() for event in update.final]
        run = job.run_info().to_dict()
    return [VideoDetections.from_run(video, model_events, run) for model_events in classifier.split_events(events)]
