"""Loads the corpora of a request, gives their micro-expressions classes, and refuses what cannot be learnt from.

All of this is done before any video is measured, since measuring can take an hour.
"""

import logging
from collections import Counter
from pathlib import Path

from fleeting.analysis.evaluation.corpus import ClassProtocol, Corpus, CorpusError, apply_protocol, shuffle_labels
from fleeting.analysis.evaluation.cross_validation import leave_one_out, one_fold
from fleeting.analysis.methods.pfister.classifiers import MAX_CLASSES
from fleeting.app.training.experiment import ExperimentConfig
from fleeting.app.training.request import TrainingRequest
from fleeting.storage.caches import default_cache_folder
from fleeting.storage.corpora.detect import load_corpus, read_megc_list
from fleeting.storage.evaluation_folder import PROBLEMS

MAX_PROBLEMS_LOGGED = 10
MAX_CLASSES_LOGGED = 12
MIN_CLASS_SIZE = 3  # a class with fewer clips gets a warning

log = logging.getLogger(__name__)


def prepare_corpus(request: TrainingRequest) -> ExperimentConfig:
    """Return the pooled and labelled corpus, with everything else that the methods' experiments have in common."""
    corpus, test_people = _load_and_pool(request)
    log_problems(corpus.problems, request.scores_folder)
    if not corpus.micros:
        raise CorpusError(f"{corpus.name} has no micro-expression that can be used.")

    protocol = request.protocol
    if protocol == "labels" and not corpus.has_labels:
        protocol = "units"
    listed = read_megc_list(request.megc_list) if request.megc_list else None
    corpus = apply_protocol(corpus, protocol, listed)
    class_sizes = Counter(micro.label for micro in corpus.micros if micro.label)
    _check_classes(corpus.name, class_sizes, request.protocol)

    # These folds are made only for the error that they raise if there are too few people.
    people = {video.person for video in corpus.videos}
    if request.scores_folder and not test_people:
        leave_one_out(people)
    else:
        one_fold(people - test_people)

    classes_are_units = protocol == "units"
    _log_classes(corpus, class_sizes, prefix="AU" if classes_are_units else "")
    if request.shuffle:
        corpus = shuffle_labels(corpus, seed=0)
    return ExperimentConfig(
        corpus=corpus,
        test_people=test_people,
        classes_are_units=classes_are_units,
        settings=request.settings,
        cache=request.cache or default_cache_folder(),
        shuffled=request.shuffle,
    )


def log_problems(problems: list[str], scores_folder: Path | None) -> None:
    """Warn of each thing that was left out, or of only the first few if a folder is going to list them all."""
    logged = problems[:MAX_PROBLEMS_LOGGED] if scores_folder else problems
    for problem in logged:
        log.warning(f"Left out: {problem}")
    if scores_folder and len(problems) > len(logged):
        log.warning(f"And {len(problems) - len(logged)} more, which will be in {scores_folder / PROBLEMS}.")


def _load_and_pool(request: TrainingRequest) -> tuple[Corpus, frozenset[str]]:
    """Return all the corpora as one, and the people of the test corpus, if there is one."""
    corpora = [load_corpus(path, request.fps, request.coder) for path in request.corpora]
    test_people: frozenset[str] = frozenset()
    if request.test:
        test_corpus = load_corpus(request.test, request.fps, request.coder)
        test_people = frozenset(video.person for video in test_corpus.videos)
        corpora.append(test_corpus)
    for name, count in Counter(corpus.name for corpus in corpora).items():
        if count > 1:
            raise CorpusError(f"Two of the corpora are called {name}, so their people cannot be told apart.")
    return Corpus.pool(corpora), test_people


def _check_classes(corpus_name: str, class_sizes: Counter[str], protocol: ClassProtocol) -> None:
    """Require from two to MAX_CLASSES classes. There may be none if the user named no protocol."""
    consequence = "so there is nothing to tell apart. It takes two, or no labels."
    if len(class_sizes) == 1:
        raise CorpusError(f"{corpus_name} has only the class {min(class_sizes)}, {consequence}")
    if not class_sizes and protocol != "labels":
        raise CorpusError(f"{corpus_name} has no class under {protocol}, {consequence}")
    if len(class_sizes) > MAX_CLASSES:
        raise CorpusError(f"{corpus_name} has {len(class_sizes)} classes, and the most is {MAX_CLASSES}. Merge some.")


def _log_classes(corpus: Corpus, class_sizes: Counter[str], prefix: str) -> None:
    """Log the sizes of the corpus and of its largest classes, and warn of small ones. `prefix` starts each name."""
    sizes = ", ".join(f"{prefix}{name} ({size})" for name, size in class_sizes.most_common(MAX_CLASSES_LOGGED))
    if not class_sizes:
        sizes = "none"
    elif len(class_sizes) > MAX_CLASSES_LOGGED:
        sizes += " and more"
    subjects = len({video.person for video in corpus.videos})
    log.info(f"{corpus.name}: {len(corpus.micros)} micro-expressions of {subjects} subjects. Classes: {sizes}.")
    small = [name for name, size in class_sizes.items() if size < MIN_CLASS_SIZE]
    if small:
        log.warning(
            f"Classes with under {MIN_CLASS_SIZE} clips can hardly be learnt, and pull UF1 and UAR down. "
            f"There are {len(small)}."
        )
