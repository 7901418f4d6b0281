"""`fleeting.train` and `fleeting.evaluate`, as they are called from Python."""

import inspect
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import fleeting
from fleeting.analysis.methods.registry import METHODS
from fleeting.app.cli import train as commands
from fleeting.app.training import run
from fleeting.kernels.backends.cpu import CpuBackend
from fleeting.kernels.params import BackendError
from fleeting.storage.model_file import load_model
from tests.app.training.conftest import run_command

UNGUARDED_SCRIPT = """
import multiprocessing
import sys

import fleeting
from fleeting.app.training import run

run.MIN_VIDEOS_PER_PROCESS = 1
run.usable_cores = lambda: 2
workers = set()
print("started")
result = fleeting.evaluate(
    sys.argv[1],
    method="window",
    cache="cache",
    on_progress=lambda *_: workers.update(child.pid for child in multiprocessing.active_children()),
)
print(len(workers), "workers,", len(result.problems), "problem,", sys.modules["__main__"].__file__ == __file__)
"""


@pytest.fixture
def table_with_a_missing_video(corpus, tmp_path):
    table = pd.read_csv(corpus / "clips.csv")
    table = pd.concat([table, table[:1].assign(video="gone.npy")])
    table.assign(video=[corpus / name for name in table.video]).to_csv(tmp_path / "clips.csv")
    return tmp_path / "clips.csv"


@pytest.mark.parametrize("name", ["train", "evaluate"])
def test_the_keywords_and_their_defaults_are_the_commands(name):
    def defaults(function):
        parameters = inspect.signature(function).parameters.values()
        return {p.name: str(p.default) if isinstance(p.default, Path) else p.default for p in parameters}

    assert defaults(getattr(fleeting, name)) == defaults(getattr(commands, name)) | {"on_progress": None}


def test_train_returns_what_it_wrote(corpus, models, table_with_a_missing_video, tmp_path, capfd):
    progress = {}
    result = fleeting.train(
        str(table_with_a_missing_video),
        out=str(tmp_path / "mine.npz"),
        cache=str(corpus / "cache"),
        method=np.str_("window"),
        fps=np.float32(100),
        score=np.True_,
        on_progress=lambda stage, done, total: progress.update({stage: (done, total)}),
    )
    assert capfd.readouterr() == ("", "")
    assert (result.model, result.folder) == (tmp_path / "mine.npz", tmp_path / "mine-evaluation")
    assert load_model(result.model)[0].false_alarms_per_minute is not None
    assert len(result.problems) == 1 and "gone.npy" in result.problems[0]
    assert progress == {"measuring": (3, 3), "window: training": (100, 100), "spotting": (3, 3)}
    from_command = pd.read_csv(models["window"].with_name("window-evaluation") / "scores.csv")
    pd.testing.assert_frame_equal(result.scores, from_command, atol=1e-5)

    unscored = fleeting.train(corpus, out=result.model, cache=corpus / "cache", score=False, overwrite=True)
    assert unscored.folder is None and unscored.scores.empty
    assert list(unscored.scores.columns) == list(result.scores.columns)


def test_evaluate_takes_lists_and_numpy_numbers(corpus, models, tmp_path):
    result = fleeting.evaluate(
        [corpus], method=["window"], out=tmp_path, cache=corpus / "cache", spotting=False, sensitivity=np.float32(0.75)
    )
    assert (result.model, result.folder, result.problems) == (None, tmp_path, [])
    assert set(result.scores.task) == {"detection", "class"}
    assert json.loads((tmp_path / "evaluation.json").read_text())["settings"]["sensitivity"] == 0.75


def test_a_script_needs_no_main_guard_and_prints_only_its_own_lines(models, table_with_a_missing_video, tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    done = subprocess.run(
        [sys.executable, "script.py", table_with_a_missing_video],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(Path(fleeting.__file__).parents[1])},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert (done.stdout, done.stderr) == ("started\n2 workers, 1 problem, True\n", "")
    for name in "window_predictions.csv", "window_events.csv":
        in_workers = pd.read_csv(tmp_path / "evaluation" / name)
        in_one_process = pd.read_csv(models["window"].with_name("window-evaluation") / name)
        in_workers["video"] = [Path(path).name for path in in_workers["video"]]  # this table has absolute paths
        pd.testing.assert_frame_equal(in_workers, in_one_process, check_exact=True)


@pytest.mark.parametrize("name", ["train", "evaluate"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"corpora": []}, "Name a corpus"),
        ({"corpora": 3}, "must be a path"),
        ({"corpora": "nowhere"}, "does not exist"),
        ({"method": "deep"}, "method must be one of window, polikovsky, pfister"),
        ({"protocol": "five"}, "protocol must be one of"),
        ({"backend": "gpu"}, "backend must be one of"),
        ({"fps": 5}, "fps must be a number from 10 to 2000"),
        ({"fps": np.nan}, "fps must be a number"),
        ({"fps": "200"}, "fps must be a number"),
        ({"coder": 1}, "coder must be a name"),
        ({"overwrite": "no"}, "overwrite must be True or False"),
        ({"out": 1}, "out must be a path"),
        ({"regions": "none.json"}, "none.json"),
        ({"on_progress": True}, "on_progress must be a function"),
    ],
)
def test_a_mistake_is_a_fleeting_error_and_writes_nothing(name, arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(fleeting.FleetingError, match=message):
        getattr(fleeting, name)(**{"corpora": "anything"} | arguments)
    assert not list(tmp_path.iterdir())


def test_an_output_of_the_wrong_kind_is_refused_before_the_corpus_is_read(tmp_path):
    (tmp_path / "evaluation.json").write_text("[")
    with pytest.raises(fleeting.FleetingError, match="is a folder"):
        fleeting.train("anything", out=tmp_path, overwrite=True)
    with pytest.raises(fleeting.FleetingError, match="is a file"):
        fleeting.evaluate("anything", out=tmp_path / "evaluation.json")
    with pytest.raises(fleeting.FleetingError, match="is damaged"):
        fleeting.evaluate("anything", out=tmp_path, overwrite=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name a corpus, or give --results"),
        (["anything", "--method", "deep"], "--method must be one of"),
        (["--results", "anything", "--shuffle"], "trains nothing"),
    ],
)
def test_the_command_shows_a_bad_option_as_a_usage_error(arguments, message):
    done = run_command("evaluate", *arguments)
    assert done.exit_code == 2
    assert message in done.output


def test_a_gpu_failure_while_fitting_is_translated(corpus, models, tmp_path, monkeypatch):
    class FailingBackend(CpuBackend):
        @contextmanager
        def translate_errors(self):
            try:
                yield
            except MemoryError as error:
                raise BackendError("The GPU failed.") from error

    monkeypatch.setitem(METHODS, "window", replace(METHODS["window"], train=Mock(side_effect=MemoryError)))
    monkeypatch.setattr(run, "choose_backend", lambda name: (FailingBackend(), "as asked"))
    with pytest.raises(fleeting.FleetingError, match="The GPU failed"):
        fleeting.train(corpus, out=tmp_path / "model.npz", cache=corpus / "cache", score=False)
    assert not list(tmp_path.iterdir())
