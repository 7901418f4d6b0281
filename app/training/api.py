"""`fleeting.train` and `fleeting.evaluate`, which the commands of the same names call."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TypeAlias, get_args

from fleeting.analysis.evaluation.corpus import ClassProtocol
from fleeting.analysis.methods.registry import MethodName
from fleeting.app.messages import describe_error
from fleeting.app.stages import StageCallback, ignore_progress
from fleeting.app.training.request import (
    OptionError,
    TrainingRequest,
    check_choice,
    check_coder,
    check_corpora,
    check_flag,
    check_fps,
    check_methods,
    check_optional_path,
    check_path,
    make_settings,
)
from fleeting.app.training.run import TrainingResult, run_training, score_results
from fleeting.kernels.selection import BackendName
from fleeting.storage.files import StorageError

AnyPath: TypeAlias = str | PathLike[str]


def train(
    corpora: AnyPath | Iterable[AnyPath],
    *,
    method: MethodName = "window",
    out: AnyPath | None = None,
    score: bool = True,
    spotting: bool = True,
    protocol: ClassProtocol = "labels",
    fps: float | None = None,
    coder: str | None = None,
    regions: AnyPath | None = None,
    backend: BackendName = "auto",
    cache: AnyPath | None = None,
    overwrite: bool = False,
    on_progress: StageCallback | None = None,
) -> TrainingResult:
    """Train a classifier on a corpus, and save it as a model file.

    Nothing is printed. Messages go to the logger called ``fleeting``.

    Parameters
    ----------
    corpora : path, or iterable of paths
        A public corpus's folder, a table of your own clips, reviewed sessions, or a folder that ``fleeting simulate``
        made. Several are pooled.
    method : {"window", "polikovsky", "pfister"}, default "window"
        The default classifier refitted, or the method of one of the two papers.
    out : path, optional
        The model file. By default it is ``METHOD.npz`` in the working folder.
    score : bool, default True
        Also evaluate the method, leaving each subject out in turn, into ``NAME-evaluation`` beside the model file.
    spotting : bool, default True
        When scoring, also run each fold's model through the whole videos, and count its false alarms.
    protocol : {"labels", "units", "casme2-five", "megc2019"}, default "labels"
        The classes: the corpus's own labels, its action units, or those of a named protocol.
    fps : float, optional
        The capture rate of a table's clips that state none, in frames per second, from 10 to 2000.
    coder : str, optional
        Whose reviews to use, where there are several.
    regions : path, optional
        A file of regions that were adjusted in the dashboard.
    backend : {"auto", "cpu", "cuda"}, default "auto"
        Where the kernels run.
    cache : path, optional
        The folder in which features are kept. By default it is in your user's cache folder.
    overwrite : bool, default False
        Replace an earlier model file and evaluation.
    on_progress : callable, optional
        Is called as ``on_progress(stage, done, total)``, with the name of the current stage and counts of its steps.

    Returns
    -------
    TrainingResult
        The path of the ``model``, the ``scores`` as a DataFrame, their ``folder``, and the ``problems`` that were
        found in the corpus. With ``score=False``, there are no scores and no folder.

    Raises
    ------
    FleetingError
        If an argument is wrong, the corpus cannot be learnt from, or the output exists and `overwrite` is false.
    """
    corpus_paths = check_corpora(corpora)
    if not corpus_paths:
        raise OptionError("Name a corpus.")
    method = check_choice("--method", method, MethodName)
    model_file = Path(f"{method}.npz") if out is None else check_path("out", out)
    with _translate_path_errors():
        if model_file.is_dir():
            raise StorageError(f"{model_file} is a folder. Give --out the name of a file, such as {method}.npz.")
        scores_folder = model_file.with_name(f"{model_file.stem}-evaluation")
        request = TrainingRequest(
            corpora=corpus_paths,
            methods=[method],
            scores_folder=scores_folder if check_flag("score", score) else None,
            model_file=model_file,
            settings=make_settings(sensitivity=None, regions=regions),
            protocol=check_choice("--protocol", protocol, ClassProtocol),
            fps=check_fps(fps),
            coder=check_coder(coder),
            backend=check_choice("--backend", backend, BackendName),
            cache=check_optional_path("cache", cache),
            spotting=check_flag("spotting", spotting),
            overwrite=check_flag("overwrite", overwrite),
        )
        return run_training(request, _check_callback(on_progress))


def evaluate(
    corpora: AnyPath | Iterable[AnyPath] | None = None,
    *,
    method: str | Iterable[str] | None = None,
    out: AnyPath = "evaluation",
    protocol: ClassProtocol = "labels",
    megc_list: AnyPath | None = None,
    test: AnyPath | None = None,
    results: AnyPath | None = None,
    spotting: bool = True,
    shuffle: bool = False,
    features: bool = False,
    fps: float | None = None,
    coder: str | None = None,
    sensitivity: float | None = None,
    regions: AnyPath | None = None,
    backend: BackendName = "auto",
    cache: AnyPath | None = None,
    overwrite: bool = False,
    on_progress: StageCallback | None = None,
) -> TrainingResult:
    """Score methods on a corpus, leaving each subject out in turn, and write the tables and a report.

    Nothing is printed. Messages go to the logger called ``fleeting``.

    Parameters
    ----------
    corpora : path, or iterable of paths
        A public corpus's folder, a table of your own clips, reviewed sessions, or a folder that ``fleeting simulate``
        made. Several are pooled. With `results`, give the one that holds the truth, or none.
    method : str, or iterable of str, optional
        Any of "window", "polikovsky" and "pfister". By default, all three.
    out : path, default "evaluation"
        The folder for the tables and the report.
    protocol : {"labels", "units", "casme2-five", "megc2019"}, default "labels"
        The classes: the corpus's own labels, its action units, or those of a named protocol.
    megc_list : path, optional
        MEGC 2019's own list of clips and classes, which the command takes as ``--list``. It overrides `protocol`.
    test : path, optional
        A corpus to test on, in place of each subject in turn.
    results : path, optional
        Train nothing: score the results folders under this one, and write MEGC submissions.
    spotting : bool, default True
        Also run each fold's model through the whole videos, and count its false alarms.
    shuffle : bool, default False
        Shuffle the labels, as a control.
    features : bool, default False
        Also write each method's features.
    fps : float, optional
        The capture rate of a table's clips that state none, in frames per second, from 10 to 2000.
    coder : str, optional
        Whose reviews to use, where there are several.
    sensitivity : float, optional
        From 0.05 to 0.95, and 0.5 by default. Higher spots fainter events, and more false ones.
    regions : path, optional
        A file of regions that were adjusted in the dashboard.
    backend : {"auto", "cpu", "cuda"}, default "auto"
        Where the kernels run.
    cache : path, optional
        The folder in which features are kept. By default it is in your user's cache folder.
    overwrite : bool, default False
        Replace an earlier evaluation in `out`.
    on_progress : callable, optional
        Is called as ``on_progress(stage, done, total)``, with the name of the current stage and counts of its steps.

    Returns
    -------
    TrainingResult
        The ``scores`` as a DataFrame, their ``folder``, and the ``problems`` that were found in the corpus.

    Raises
    ------
    FleetingError
        If an argument is wrong, the corpus cannot be learnt from, or `out` is not empty and may not be overwritten.
    """
    methods = check_methods(method)
    results_root = check_optional_path("results", results)
    folder = check_path("out", out)
    protocol = check_choice("--protocol", protocol, ClassProtocol)
    on_progress = _check_callback(on_progress)
    with _translate_path_errors():
        request = TrainingRequest(
            corpora=check_corpora(corpora),
            methods=methods or list(get_args(MethodName)),
            scores_folder=folder,
            settings=make_settings(sensitivity, regions),
            protocol=protocol if megc_list is None else "megc2019",
            megc_list=check_optional_path("megc_list", megc_list),
            test=check_optional_path("test", test),
            fps=check_fps(fps),
            coder=check_coder(coder),
            backend=check_choice("--backend", backend, BackendName),
            cache=check_optional_path("cache", cache),
            spotting=check_flag("spotting", spotting),
            shuffle=check_flag("shuffle", shuffle),
            features=check_flag("features", features),
            overwrite=check_flag("overwrite", overwrite),
        )
        if results_root is None:
            if not request.corpora:
                raise OptionError("Name a corpus, or give --results.")
            return run_training(request, on_progress)

        asks_for_training = any([methods, request.test, request.megc_list, request.shuffle, request.features])
        if asks_for_training or len(request.corpora) > 1:
            raise OptionError("--results takes one table of truth, and trains nothing.")
        truth = request.corpora[0] if request.corpora else None
        return score_results(results_root, truth=truth, out=folder, fps=request.fps, overwrite=request.overwrite)


def _check_callback(on_progress: StageCallback | None) -> StageCallback:
    if on_progress is None:
        return ignore_progress
    if not callable(on_progress):
        raise OptionError(f"on_progress must be a function, not {on_progress!r}.")
    return on_progress


@contextmanager
def _translate_path_errors() -> Iterator[None]:
    """Turn the system's errors for a wrong path, which is the user's mistake, into `StorageError`."""
    try:
        yield
    except (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise StorageError(describe_error(error)) from error
