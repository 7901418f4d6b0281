"""`fleeting train` and `fleeting evaluate`, from their arguments to their files."""

import time
from collections import Counter
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from fleeting import __version__
from fleeting.analysis.evaluation import corpus as protocols
from fleeting.analysis.evaluation.corpus import Corpus, CorpusError
from fleeting.analysis.evaluation.cross_validation import Evaluation, leave_one_out, one_fold
from fleeting.analysis.evaluation.metrics import spotting_scores
from fleeting.analysis.methods.pfister.classifiers import MAX_CLASSES
from fleeting.analysis.methods.registry import Method
from fleeting.analysis.settings import Settings
from fleeting.app.cli.terminal import say, warn
from fleeting.app.report.evaluation import NOTES, format_score, write_evaluation_report
from fleeting.app.training.experiment import ExperimentConfig, spot_left_out, start_experiments
from fleeting.app.training.workers import Workers
from fleeting.kernels.selection import choose_backend
from fleeting.storage import face_models
from fleeting.storage.caches import default_cache_folder
from fleeting.storage.corpora.detect import load_corpus, read_megc_list
from fleeting.storage.corpora.ground_truth import ResultsToScore
from fleeting.storage.evaluation_folder import PROBLEMS, REPORT, EvaluationFolder, check_free
from fleeting.storage.files import StorageError
from fleeting.storage.model_file import save_model

PROBLEMS_SHOWN = 10
RARE = 3
HEADLINES = ("accuracy", "UF1", "UAR", "by face", "F1", "false alarms a minute")


@dataclass(frozen=True)
class TrainingRequest:
    corpora: list[Path]
    methods: list[Method]
    out: Path | None  # for the scores; None to measure none
    settings: Settings
    protocol: protocols.ClassProtocol = "labels"
    megc_list: Path | None = None
    test: Path | None = None
    fps: float | None = None
    coder: str | None = None
    backend: str = "auto"
    cache: Path | None = None
    spotting: bool = True
    shuffle: bool = False
    features: bool = False
    overwrite: bool = False


def _tell(problems: list[str], listed_in: Path | None) -> None:
    for problem in problems[: PROBLEMS_SHOWN if listed_in else None]:
        warn(f"Left out: {problem}")
    if listed_in and len(problems) > PROBLEMS_SHOWN:
        warn(f"And {len(problems) - PROBLEMS_SHOWN} more, which will be in {listed_in / PROBLEMS}.")


def _experiment_config(request: TrainingRequest) -> ExperimentConfig:
    corpora = [load_corpus(path, request.fps, request.coder) for path in filter(None, [*request.corpora, request.test])]
    if twice := [name for name, count in Counter(corpus.name for corpus in corpora).items() if count > 1]:
        raise CorpusError(f"Two of the corpora are called {twice[0]}, so their people cannot be told apart.")
    corpus = Corpus.pooled(corpora)
    _tell(corpus.problems, request.out)
    if not (micros := [mark for video in corpus.videos for mark in video.micros]):
        raise CorpusError(f"{corpus.name} has no micro-expression that can be used.")
    by_units = request.protocol == "units" or (request.protocol == "labels" and not corpus.has_labels)
    listed = read_megc_list(request.megc_list) if request.megc_list else None
    corpus = protocols.apply_protocol(corpus, "units" if by_units else request.protocol, listed)
    classes = Counter(mark.label for video in corpus.videos for mark in video.micros if mark.label)
    if len(classes) == 1 or not (classes or request.protocol == "labels"):
        held = f"only the class {min(classes)}" if classes else f"no class under {request.protocol}"
        raise CorpusError(f"{corpus.name} has {held}, so there is nothing to tell apart. It takes two, or no labels.")
    if len(classes) > MAX_CLASSES:
        raise CorpusError(f"{corpus.name} has {len(classes)} classes, and the most is {MAX_CLASSES}. Merge some.")
    people = {video.person for video in corpus.videos}
    test = frozenset(video.person for video in corpora[-1].videos if request.test)
    leave_one_out(people) if request.out and not test else one_fold(people - test)  # refuses now, not after measuring
    sizes = ", ".join(f"{'AU' * by_units}{name} ({count})" for name, count in classes.most_common(12)) + " and more" * (
        len(classes) > 12
    )
    say(f"{corpus.name}: {len(micros)} micro-expressions of {len(people)} subjects. Classes: {sizes or 'none'}.")
    if rare := sum(count < RARE for count in classes.values()):
        warn(f"Classes with under {RARE} clips can hardly be learnt, and pull UF1 and UAR down. There are {rare}.")
    corpus = protocols.shuffle_labels(corpus, 0) if request.shuffle else corpus
    return ExperimentConfig(
        corpus, test, by_units, request.settings, request.cache or default_cache_folder(), request.shuffle
    )


def _about(corpus: Corpus) -> dict[str, Any]:
    return {
        "corpus": corpus.name,
        "simulated": corpus.simulated,
        "sheets_sha256": corpus.sheets,
        "subjects": len({video.person for video in corpus.videos}),
        "videos": len(corpus.videos),
        "micro_expressions": sum(len(video.micros) for video in corpus.videos),
        "minutes": round(sum(video.footage.seconds for video in corpus.videos) / 60, 2),
        "fleeting": __version__,
    }


def _show(evaluation: Evaluation, simulated: bool) -> None:
    say(f"{evaluation.method}{', on simulated motion' * simulated}:")
    for row in evaluation.tables["scores"].to_dict("records"):
        if row["measure"] in HEADLINES and (row["task"] != "detection" or row["measure"] == "accuracy"):
            say(f"  {row['task'] + ', ' + row['measure']:40} {format_score(row)}")


def _finish(
    folder: EvaluationFolder, evaluations: list[Evaluation], problems: list[str], about: dict[str, Any]
) -> None:
    write_evaluation_report(folder.claim(REPORT), evaluations, problems, about)
    folder.complete(evaluations, problems, about)
    say(f"Tables and {REPORT} -> {folder.folder}")


def learn(request: TrainingRequest, model_file: Path | None = None) -> None:
    """With `model_file`, the one method is also trained on everybody and saved."""
    if model_file and model_file.exists() and not request.overwrite:
        raise StorageError(f"{model_file} exists. Choose another --out, or add --overwrite.")
    if request.out:
        check_free(request.out, request.overwrite)
    started = time.perf_counter()
    config = _experiment_config(request)
    (backend, reason) = choose_backend(request.backend)
    corpus = config.corpus
    say(f"Backend: {backend.name} ({reason})")
    face_models.load(say)
    about = _about(corpus) | {"protocol": request.protocol, "tested_on": request.test and request.test.name}
    tested = [video for video in corpus.videos if video.person in (config.test_people or {video.person})]
    spotting = request.spotting and not replace(corpus, videos=tested).is_cut_close
    if request.out and request.spotting and not spotting:
        warn("The clips are cut close to their expressions, so spotting and false alarms cannot be measured on them.")
    folder = request.out and EvaluationFolder(request.out)
    with Workers(len(corpus.videos)) as workers:
        courses = start_experiments(config, request.methods, backend, workers)
        problems = list(dict.fromkeys(problem for course in courses for problem in course.problems))
        _tell(problems, request.out)
        for course in courses:
            course.train(bool(folder), bool(model_file))
        found = spot_left_out(config, courses, backend, workers) if folder and spotting else {}
    evaluations = [course.evaluation(found.get(course.method, [])) for course in courses if folder]
    for evaluation in evaluations:
        _show(evaluation, corpus.simulated)
    if model_file:
        rate = evaluations[0].score("spotting micro", "false alarms a minute") if evaluations else None
        where = f"{about['minutes']:g} minutes of {corpus.name}{' (simulated motion)' * corpus.simulated}"
        where = f"{where}, each person left out of training in turn" * (rate is not None)
        model = courses[0].model(len(courses[0].folds) - 1)
        model_file.parent.mkdir(parents=True, exist_ok=True)
        save_model(model_file, replace(model, training=about, false_alarms_a_minute=rate, measured_on=where))
        say(f"Saved {model_file}. Run it with --model.")
    if folder:
        makeshift = any(course.makeshift for course in courses)
        for course in courses * request.features:
            folder.add_features(course.method, ((f"{v.corpus}/{v.name}", own) for v, own in course.measured))
        for evaluation in evaluations:
            folder.add(evaluation)
        about |= {"shuffled": request.shuffle, "makeshift_negatives": makeshift, "backend": backend.name}
        about |= {"settings": asdict(request.settings), "wall_s": round(time.perf_counter() - started, 1)}
        _finish(folder, evaluations, corpus.problems + problems, about)
        if makeshift:
            warn(NOTES["makeshift_negatives"])


def score_results(results: Path, truth: Path | None, out: Path, fps: float | None, overwrite: bool) -> None:
    """Without `truth`, only the submissions mean anything."""
    check_free(out, overwrite)
    corpus, found = ResultsToScore(results).against(truth, fps)
    _tell(corpus.problems, out)
    evaluation = Evaluation("results", {"scores": spotting_scores(found).iloc[: None if truth else 0]}, found)
    if truth:
        _show(evaluation, corpus.simulated)
    (folder := EvaluationFolder(out)).add(evaluation)
    _finish(folder, [evaluation], corpus.problems, _about(corpus) | {"results": str(results)})
