"""The commands, run in this process."""

import json
import logging
import subprocess
import sys

import cv2
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import fleeting
from fleeting.analysis.events import match_by_overlap
from fleeting.analysis.pipeline import Pipeline
from fleeting.app.cli.main import cli
from fleeting.app.cli.terminal import hold_log, show_log
from fleeting.app.demo import SCRIPT
from fleeting.camera.files.video_writer import write_video
from fleeting.errors import FleetingError
from fleeting.kernels.selection import choose_backend

pytestmark = pytest.mark.usefixtures("engine")


def call(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)


def contents(folder):
    return {name: (folder / name).read_bytes() for name in ("events.csv", "frames.parquet", "run.json")}


def test_results_are_never_overwritten_unasked(video, tmp_path):
    first = call("analyze", video, "--out", tmp_path)
    assert (first.exit_code, "2 micro" in first.stdout, video.name in first.stdout) == (0, True, True)
    before = contents(tmp_path / video.stem)
    again = call("analyze", video, "--out", tmp_path)
    assert (again.exit_code, "--overwrite" in again.stderr) == (1, True)
    assert contents(tmp_path / video.stem) == before
    assert call("analyze", video, "--out", tmp_path, "--overwrite", "--fps", 50).exit_code == 0
    assert fleeting.load(tmp_path / video.stem).run["fps"] == 50


def test_a_bad_file_gets_one_line_and_the_rest_go_on(video, tmp_path):
    done = call("analyze", tmp_path / "missing.mp4", video, "--out", tmp_path / "out")
    assert (done.exit_code, len(done.stderr.splitlines()), "does not exist" in done.stderr) == (1, 1, True)
    assert [path.name for path in (tmp_path / "out").iterdir() if path.is_dir()] == [video.stem]


def test_no_face_fails_and_says_so(tmp_path):
    write_video(tmp_path / "wall.avi", np.full((30, 64, 64), 99, np.uint8), 30)
    done = call("analyze", tmp_path / "wall.avi", "--out", tmp_path)
    assert (done.exit_code, "No face could be measured" in done.stderr, "micro" in done.stdout) == (1, True, False)
    assert len(pd.read_parquet(tmp_path / "wall" / "frames.parquet")) == 30


def test_a_truncated_video_is_analysed_and_says_so(video, tmp_path):
    (tmp_path / "cut.avi").write_bytes(video.read_bytes()[: video.stat().st_size * 4 // 10])
    done = call("analyze", tmp_path / "cut.avi", "--out", tmp_path)
    assert (done.exit_code, "truncated" in done.stdout) == (0, True)
    assert fleeting.load(tmp_path / "cut").events.aus.tolist() == ["4", "L12"]
    with pytest.warns(UserWarning) as notes:
        fleeting.analyze(tmp_path / "cut.avi")
    assert "truncated" in str(notes[0].message)


def interrupted(monkeypatch, *arguments):
    """Run a command, and press Ctrl-C just before its analysis ends."""

    def press_ctrl_c(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Pipeline, "finish", press_ctrl_c)
        return call(*arguments)


def test_ctrl_c_leaves_nothing_that_looks_complete_and_spoils_nothing_that_was(video, tmp_path, monkeypatch):
    folder = tmp_path / video.stem
    arguments = ("analyze", video, "--out", tmp_path)
    assert interrupted(monkeypatch, *arguments).exit_code == 1
    assert json.loads((folder / "run.json").read_text())["complete"] is False
    assert not (folder / "events.csv").exists()
    assert call(*arguments).exit_code == 0
    before = contents(folder)
    assert interrupted(monkeypatch, *arguments, "--overwrite").exit_code == 1
    assert contents(folder) == before


@pytest.mark.parametrize(
    "arguments", [(), ("a.mp4", "--fps", 0), ("a.mp4", "--start", 3, "--end", 2), ("a.mp4", "--backend", "metal")]
)
def test_a_wrong_call_exits_2(arguments):
    assert call("analyze", *arguments).exit_code == 2


def test_cuda_fails_where_there_is_no_gpu(video, tmp_path):
    if choose_backend("auto")[0].name == "cuda":
        pytest.skip("there is a GPU")
    done = call("analyze", video, "--out", tmp_path, "--backend", "cuda")
    assert (done.exit_code, "CUDA cannot run here" in done.stderr, list(tmp_path.iterdir())) == (1, True, [])


def test_an_unusable_out_is_one_line(video):
    done = call("analyze", video, "--out", video)
    assert (done.exit_code, len(done.stderr.splitlines())) == (1, 1)


def test_the_demo_finds_what_it_put_in(tmp_path):
    done = call("demo", "--headless", "--out", tmp_path)
    found = list(fleeting.load(tmp_path / "demo").events.itertuples())
    assert (done.exit_code, "missed" in done.stdout) == (0, False)
    matches = sorted(match_by_overlap(SCRIPT, found).items())
    assert [found[index].kind for _, index in matches] == [movement.kind for movement in SCRIPT]
    assert (tmp_path / "demo" / "timeline.png").read_bytes().startswith(b"\x89PNG")


def recall(folder):
    """Return the fraction of the clear micro-expressions in simulated videos that an analysis finds."""
    truth = pd.read_csv(folder / "truth.csv").query("kind == 'micro' and amplitude_px > 1 and not cut")
    found = 0
    for name, rows in truth.groupby("video"):
        events = fleeting.analyze(folder / f"{name}.avi").events
        found += len(match_by_overlap(list(rows.itertuples()), list(events.itertuples())))
    return found / len(truth)


def test_simulate_labels_what_it_films(portrait, tmp_path):
    (tmp_path / "faces").mkdir()
    cv2.imencode(".png", portrait.image)[1].tofile(tmp_path / "faces" / "=1+1.PNG")
    arguments = "simulate", tmp_path / "faces", "--out", tmp_path / "out", "--clips", 3, "--fps", 50, "--clean"
    assert call(*arguments).exit_code == 0
    assert recall(tmp_path / "out") > 0.75
    assert "not empty" in call(*arguments).stderr


def test_simulate_lays_movements_over_a_video(film, tmp_path):
    write_video(tmp_path / "rest.avi", film([], 14, fps=30, restless=1.5), 30)
    assert call("simulate", tmp_path / "rest.avi", "--out", tmp_path / "out", "--clips", 3).exit_code == 0
    assert recall(tmp_path / "out") > 0.75


def test_help_imports_nothing_heavy():
    code = "import sys, fleeting.app.cli.main, fleeting.app.cli.terminal\n"
    code += "print({'numpy', 'numba', 'pandas', 'cv2', 'av'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_live_takes_its_settings_from_a_file(rig, tmp_path):
    (tmp_path / "lab.toml").write_text("fps = 100\nsensitivity = 0.3\nmin_eye_px = 50\npictures = false")
    options = "--seconds", 1.5, "--headless", "--out", tmp_path, "--config", tmp_path / "lab.toml", "--sensitivity", 0.4
    assert call("live", "--camera", "sim", *options).exit_code == 0
    run = json.loads(next(tmp_path.glob("*/run.json")).read_text())
    assert (run["fps"], run["settings"]["sensitivity"], run["settings"]["min_eye_px"]) == (100, 0.4, 50)
    report = next(tmp_path.glob("*/report.html")).read_text("utf-8")
    assert ("AU 4" in report, "<img" in report) == (True, False)


def test_version():
    done = call("--version")
    assert (done.exit_code, done.stdout) == (0, f"fleeting {fleeting.__version__}\n")


def analyze_until(error, video, out, monkeypatch):
    """Run `fleeting analyze` with a pipeline that raises `error`."""

    def fail(*_):
        raise error

    monkeypatch.setattr(Pipeline, "push", fail)
    return call("analyze", video, "--out", out)


@pytest.mark.parametrize("kind", [FleetingError, OSError, fleeting.NoFaceError, fleeting.SessionError])
def test_an_error_that_the_user_can_mend_is_one_line(video, tmp_path, monkeypatch, kind):
    done = analyze_until(kind("Mend it."), video, tmp_path, monkeypatch)
    assert (done.exit_code, done.stderr) == (1, "error: Mend it.\n")


@pytest.mark.parametrize("kind", [ValueError, RuntimeError, KeyError])
def test_a_bug_keeps_its_traceback(video, tmp_path, monkeypatch, kind):
    with pytest.raises(kind, match="our bug"):
        analyze_until(kind("our bug"), video, tmp_path, monkeypatch)


def test_the_log_is_shown_once_and_only_during_a_command(video, tmp_path, capsys):
    for name in "first", "second":
        assert call("analyze", video, "--out", tmp_path / name).stdout.count("Backend: ") == 1
    fleeting.analyze(video)
    assert capsys.readouterr() == ("", "")


def test_warnings_go_to_standard_error_and_can_be_held_back(capsys):
    log = logging.getLogger("fleeting.app.anything")
    with show_log(), show_log(), hold_log() as print_held:
        log.debug("detail")
        log.info("100% [red]news")
        assert capsys.readouterr() == ("", "")
        print_held()
        assert capsys.readouterr() == ("100% [red]news\n", "")
        log.warning("careful")
    assert capsys.readouterr() == ("", "careful\n")
