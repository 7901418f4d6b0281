"""Carries out a request to train or to evaluate, from its corpora to its files."""

import logging
import multiprocessing
import sys
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import pandas as pd

from fleeting import __version__
from fleeting.analysis.evaluation.corpus import Corpus
from fleeting.analysis.evaluation.cross_validation import Evaluation
from fleeting.analysis.evaluation.metrics import SCORE_COLUMNS, spotting_scores
from fleeting.analysis.spotter import TrainedModel
from fleeting.app.report.evaluation import write_evaluation_report
from fleeting.app.stages import StageCallback
from fleeting.app.training.corpus import log_problems, prepare_corpus
from fleeting.app.training.experiment import Experiment, ExperimentConfig, Resources, spot_left_out, start_experiments
from fleeting.app.training.request import TrainingRequest
from fleeting.app.workers import WorkerPool, usable_cores
from fleeting.kernels.selection import choose_backend
from fleeting.storage import face_models
from fleeting.storage.corpora.ground_truth import ResultsToScore
from fleeting.storage.evaluation_folder import REPORT, EvaluationFolder, all_scores, check_free
from fleeting.storage.files import check_new
from fleeting.storage.model_file import save_model

MAX_PROCESSES = 16  # each holds about 400 MB
MIN_VIDEOS_PER_PROCESS = 12  # fewer short clips than this are done before a process has started

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, eq=False)
class TrainingResult:
    """What `train` and `evaluate` return.

    Attributes
    ----------
    scores : pandas.DataFrame
        The rows of scores.csv, unrounded: `method`, `task`, `measure`, `value`, its 95% interval from `low` to `high`,
        its `chance` level, and `n`. It is empty if nothing was scored.
    folder : pathlib.Path or None
        Where the tables and report.html are. It is None after ``train(score=False)``.
    problems : list of str
        Each clip or row that was left out, and why.
    model : pathlib.Path or None
        The model file that `train` wrote. It is None after `evaluate`.
    simulated : bool
        Whether the corpus's motion is simulated. Real micro-expressions are harder.
    fallback_negatives : bool
        Whether negatives had to be cut from the first frames of the expressions. Detection scores then flatter.
    """

    scores: pd.DataFrame
    folder: Path | None
    problems: list[str]
    model: Path | None = None
    simulated: bool = False
    fallback_negatives: bool = False


def run_training(request: TrainingRequest, on_progress: StageCallback) -> TrainingResult:
    """Train the methods, and write the scores and the model file, where the request asks for them."""
    if request.model_file:
        check_new(request.model_file, request.overwrite)
    if request.scores_folder:
        check_free(request.scores_folder, request.overwrite)
    started = time.perf_counter()
    config = prepare_corpus(request)
    backend, reason = choose_backend(request.backend)
    log.info(f"Backend: {backend.name} ({reason})")
    face_models.load()  # fetches them once, before the workers need them
    spotting = _decide_spotting(request, config)
    folder = EvaluationFolder(request.scores_folder) if request.scores_folder else None

    with _ScriptlessPool(_count_processes(len(config.corpus.videos))) as pool:
        resources = Resources(backend=backend, backend_reason=reason, pool=pool, on_progress=on_progress)
        experiments = start_experiments(config, request.methods, resources)
        measuring_problems = list(dict.fromkeys(problem for one in experiments for problem in one.problems))
        log_problems(measuring_problems, request.scores_folder)
        for experiment in experiments:
            experiment.train(score=folder is not None, final=request.model_file is not None, on_progress=on_progress)
        detections = spot_left_out(config, experiments, resources) if spotting else {}

    evaluations = []
    if folder:
        evaluations = [experiment.evaluate(detections.get(experiment.method, [])) for experiment in experiments]
    problems = config.corpus.problems + measuring_problems
    fallback_negatives = any(experiment.has_fallback_negatives for experiment in experiments)
    metadata = _describe_corpus(config.corpus)
    metadata["protocol"] = request.protocol
    metadata["tested_on"] = request.test.name if request.test else None

    if request.model_file:
        model = _add_provenance(experiments[0].final_model(), metadata, evaluations[0] if evaluations else None)
        request.model_file.parent.mkdir(parents=True, exist_ok=True)
        save_model(request.model_file, model)
    if folder:
        if request.features:
            _write_features(folder, experiments)
        run_metadata = {
            "shuffled": request.shuffle,
            "makeshift_negatives": fallback_negatives,
            "backend": backend.name,
            "settings": asdict(request.settings),
            "wall_s": round(time.perf_counter() - started, 1),
        }
        _write_evaluations(folder, evaluations, problems, metadata | run_metadata)
    no_scores = pd.DataFrame(columns=["method", "task", "measure", *SCORE_COLUMNS])
    return TrainingResult(
        scores=all_scores(evaluations) if evaluations else no_scores,
        folder=request.scores_folder,
        problems=problems,
        model=request.model_file,
        simulated=config.corpus.simulated,
        fallback_negatives=fallback_negatives,
    )


def score_results(
    results: Path, *, truth: Path | None, out: Path, fps: float | None, overwrite: bool
) -> TrainingResult:
    """Score existing results against the truth, and write MEGC submissions. With no truth, there are no scores."""
    check_free(out, overwrite)
    corpus, detections = ResultsToScore(results).pair_with_truth(truth, fps)
    log_problems(corpus.problems, out)
    scores = spotting_scores(detections)
    if truth is None:
        scores = scores.iloc[:0]
    evaluations = [Evaluation("results", {"scores": scores}, detections)]
    metadata = _describe_corpus(corpus) | {"results": str(results)}
    _write_evaluations(EvaluationFolder(out), evaluations, corpus.problems, metadata)
    return TrainingResult(
        scores=all_scores(evaluations), folder=out, problems=corpus.problems, simulated=corpus.simulated
    )


class _ScriptlessPool(WorkerPool):
    """The worker pool, with workers that do not run the caller's script again.

    Python imports the main script into each process that it spawns, so a script that called `train` with no
    `if __name__ == "__main__"` guard would call it again in every worker. These workers need nothing from the script.
    So while they may be starting, the main module is replaced by a copy that names no file to import.
    """

    def poll(self, timeout_s: float = 0.0) -> None:
        main = sys.modules["__main__"]
        stand_in = ModuleType("__main__")
        vars(stand_in).update(vars(main), __spec__=None, __file__=None)
        sys.modules["__main__"] = stand_in
        try:
            super().poll(timeout_s)
        finally:
            sys.modules["__main__"] = main


def _count_processes(videos: int) -> int:
    """Return how many processes should share this many videos. One means that this process does the work."""
    if multiprocessing.current_process().daemon:  # a worker of the caller's own pool, which may have no children
        return 1
    return max(1, min(usable_cores(), MAX_PROCESSES, videos // MIN_VIDEOS_PER_PROCESS))


def _decide_spotting(request: TrainingRequest, config: ExperimentConfig) -> bool:
    """Return whether to score spotting. Warn if it was asked for, but would mean nothing on these videos."""
    if not (request.scores_folder and request.spotting):
        return False
    tested = config.corpus
    if config.test_people:
        tested = replace(tested, videos=[video for video in tested.videos if video.person in config.test_people])
    if tested.is_cut_close:
        log.warning(
            "The clips are cut close to their expressions, so spotting and false alarms cannot be measured on them."
        )
        return False
    return True


def _describe_corpus(corpus: Corpus) -> dict[str, Any]:
    """Return the corpus's entries in evaluation.json and in a model file's header."""
    return {
        "corpus": corpus.name,
        "simulated": corpus.simulated,
        "sheets_sha256": corpus.sheet_digests,
        "subjects": len({video.person for video in corpus.videos}),
        "videos": len(corpus.videos),
        "micro_expressions": len(corpus.micros),
        "minutes": round(sum(video.info.duration_s for video in corpus.videos) / 60, 2),
        "fleeting": __version__,
    }


def _add_provenance(model: TrainedModel, metadata: dict[str, Any], evaluation: Evaluation | None) -> TrainedModel:
    """Return the model with what it was trained on and, if spotting was scored, with its false-alarm rate."""
    false_alarms = evaluation.score("spotting micro", "false alarms a minute") if evaluation else None
    measured_on = ""
    if false_alarms is not None:
        measured_on = f"{metadata['minutes']:g} minutes of {metadata['corpus']}"
        if metadata["simulated"]:
            measured_on += " (simulated motion)"
        measured_on += ", each person left out of training in turn"
    return replace(model, training=metadata, false_alarms_per_minute=false_alarms, measured_on=measured_on)


def _write_features(folder: EvaluationFolder, experiments: list[Experiment]) -> None:
    for experiment in experiments:
        named = [(f"{video.corpus}/{video.name}", features) for video, features in experiment.video_features]
        folder.add_features(experiment.method, named)


def _write_evaluations(
    folder: EvaluationFolder, evaluations: list[Evaluation], problems: list[str], metadata: dict[str, Any]
) -> None:
    """Write the tables and the report, and mark the folder as complete."""
    for evaluation in evaluations:
        folder.add(evaluation)
    write_evaluation_report(folder.claim(REPORT), evaluations, problems, metadata)
    folder.complete(evaluations, problems, metadata)
