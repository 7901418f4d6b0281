"""The work on a corpus's videos, which is shared among processes: measuring them, and running a model on them."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ProcessPoolExecutor
from copy import copy
from dataclasses import asdict, replace
from functools import cache
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import Any, Self, TypeVar

from fleeting.analysis.evaluation.corpus import LabelledVideo
from fleeting.analysis.evaluation.metrics import VideoDetections
from fleeting.analysis.evaluation.samples import FeatureArrays, training_clips
from fleeting.analysis.methods.registry import FEATURES_VERSION, METHODS, Method
from fleeting.analysis.settings import Settings
from fleeting.analysis.spotter import MultiClassifier, TrainedModel
from fleeting.app.cli.terminal import progress
from fleeting.app.engine import Engine
from fleeting.app.job import AnalysisJob
from fleeting.app.workers import limit_threads, usable_cores
from fleeting.camera.chunk import SourceError
from fleeting.camera.files.inputs import open_input
from fleeting.storage.caches import cache_files, load_features, save_features

T = TypeVar("T")
MAX_PROCESSES = 16  # each holds about 400 MB
FEW_VIDEOS = 12  # fewer short clips than this are done before a process has started


@cache
def _engine(backend: str, settings: Settings) -> Engine:
    return Engine(backend, settings=settings)


def _analyse(
    video: LabelledVideo, models: list[TrainedModel], backend: str, settings: Settings
) -> list[VideoDetections]:
    """As `analyze` would with each, but in one pass. They must adopt the same settings."""
    engine = copy(_engine(backend, settings))
    take = video.footage.take
    together = MultiClassifier([model.classifier for model in models])
    engine.model = replace(models[0], classifier=together)
    with open_input(video.footage.path, take.fps, take.rotate) as source:
        job = AnalysisJob(engine, source, list(video.footage.choices), take)
        events = [event for update in job.updates() for event in update.final]
        run = job.account().to_dict()
    return [VideoDetections.of(video, own, run) for own in together.apart(events)]


def measure(
    video: LabelledVideo, methods: list[Method], backend: str, settings: Settings, folder: Path
) -> list[dict[int, FeatureArrays] | str]:
    """For each method. Or what is wrong with the video."""
    footage = video.footage
    marks = {method: training_clips(video) if METHODS[method].features_per_clip else [] for method in methods}
    shared = FEATURES_VERSION, asdict(settings) | {"sensitivity": None}, asdict(footage.take), footage.choices
    keys = [
        (shared, m, METHODS[m].feature_parameters, [(mark.onset_s, mark.offset_s) for mark in marks[m]])
        for m in methods
    ]
    try:
        paths = dict(zip(methods, cache_files(folder, footage.path, keys), strict=True))
        measured = {method: own for method, path in paths.items() if (own := load_features(path)) is not None}
        missing = [method for method in paths if method not in measured]
        collectors = {m: METHODS[m].make_collector(_engine(backend, settings).backend, marks[m]) for m in missing}
        if collectors:
            _analyse(video, list(map(TrainedModel, collectors.values())), backend, settings)
        for method, collector in collectors.items():
            measured[method] = collector.features
            save_features(paths[method], collector.features)
    except SourceError as error:
        return [str(error)] * len(methods)
    return [measured[method] for method in methods]


def spot(
    videos: list[LabelledVideo], models: dict[str, TrainedModel], backend: str, settings: Settings
) -> dict[str, list[VideoDetections]]:
    """By each model's name."""
    found = {name: list[VideoDetections]() for name in models}
    passes = defaultdict[str, list[str]](list)
    for name, model in models.items():
        passes[repr(model.adopt(settings))].append(name)
    for video, names in product(videos, passes.values()):
        for name, own in zip(names, _analyse(video, [models[name] for name in names], backend, settings), strict=True):
            found[name].append(own)
    return found


class Workers:
    def __init__(self, videos: int) -> None:
        self.count = count = max(1, min(usable_cores(), MAX_PROCESSES, videos // FEW_VIDEOS))
        self._pool = ProcessPoolExecutor(count, get_context("spawn"), limit_threads, (count,)) if count > 1 else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def map(self, name: str, work: Callable[..., T], jobs: Iterable[list[Any]], total: int) -> list[T]:
        """Jobs are taken only as they are needed, since each may hold a whole model."""
        done = list[T]()
        waiting = deque[Future[T]]()
        with progress(name, total) as show:
            for arguments in jobs:
                if self._pool:
                    waiting.append(self._pool.submit(work, *arguments))
                else:
                    done.append(work(*arguments))
                if len(waiting) > 2 * self.count:
                    done.append(waiting.popleft().result())
                show(len(done))
            return done + [job.result() for job in waiting]
