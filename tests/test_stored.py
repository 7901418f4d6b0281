"""What earlier releases stored still opens whole. The files in `stored/` are never made again: add a folder instead.

They show NASA's portrait of Eileen Collins, with simulated motion. The window model was cut to one block, to be small.
`cut_off` is a session that kept no video, and whose process was ended without warning.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fleeting
from fleeting.analysis.face.regions import DEFAULT_REGIONS
from fleeting.analysis.signals.columns import SIGNAL_COLUMNS
from fleeting.storage.corpora.detect import load_corpus
from fleeting.storage.model_file import load_model
from fleeting.storage.regions_file import load_regions
from fleeting.storage.results_reader import ResultsFolder
from tests.app.cli.test_cli import call

STORED = Path(__file__).with_name("stored") / "1"


@pytest.fixture
def stored(tmp_path, engine):
    return shutil.copytree(STORED, tmp_path / "1")


@pytest.mark.parametrize("name", ["session", "results/sitting"])
def test_results_open(stored, name):
    result = fleeting.load(stored / name)
    assert result.detected[["kind", "aus", "onset_s", "offset_frame"]].values.tolist() == [["micro", "12", 0.4449, 19]]
    assert len(result.frames) == result.run["frames"] == 35
    assert result.frames.mouth_corner_left_dy_px[17] == pytest.approx(-0.219512, abs=1e-6)
    assert_has_no_signals(result, stored / name)


def assert_has_no_signals(result, folder):
    assert result.frames.columns.intersection(SIGNAL_COLUMNS).empty
    assert "signals" not in result.run
    assert not ResultsFolder(folder).columns.has_signals
    with pytest.raises(fleeting.FleetingError, match="Analysing again adds them"):
        _ = result.signals


def test_a_session_that_was_cut_off_opens_and_exports(stored):
    with pytest.warns(UserWarning, match="did not end"):
        result = fleeting.load(stored / "cut_off")
    assert result.detected[["kind", "aus", "onset_s", "offset_frame"]].values.tolist() == [["micro", "12", 0.4449, 19]]
    assert result.frames.status.tolist() == ["ok"] * 26 + ["skipped"]
    assert result.markers.text.tolist() == ["start lake"]
    assert_has_no_signals(result, stored / "cut_off")

    whole = fleeting.load(stored / "session").frames  # a replay of the same video, which ended well
    assert result.frames.columns.tolist() == whole.columns.tolist()
    measured = np.s_[:25, :"chin_xt11"]
    pd.testing.assert_frame_equal(
        result.frames.loc[measured], whole.loc[measured], atol=1e-3
    )  # two runs round differently
    (table,) = fleeting.export(stored / "cut_off", "csv")
    assert pd.read_csv(table).mouth_corner_left_dy_px[17] == pytest.approx(-0.219512, abs=1e-6)


def test_a_review_opens_and_its_study_exports(stored):
    events = fleeting.load(stored / "results" / "sitting").events
    assert events[["review", "aus", "label", "onset_span_ms", "coder"]].values.tolist() == [
        ["edited", "12B", "positive", 80, "first coder"],
        ["added", "4", "", 0, "first coder"],
    ]
    assert [(v.subject, len(v.micros)) for v in load_corpus(stored / "results").videos] == [("p01", 2)]
    files = fleeting.export(stored / "results", "tables,elan")
    (trial,) = pd.read_csv(next(file for file in files if file.name.endswith("trials.csv"))).itertuples()
    assert (trial.participant, trial.condition, trial.micro_reviewed) == ("P01", "calm", 2)


def test_a_study_is_not_redone_unasked_and_says_how_to_add_the_signals(stored):
    run_file = stored / "results" / "sitting" / "run.json"
    run = json.loads(run_file.read_text()) | {"model_sha256": load_model(stored / "window.npz")[1]}
    run_file.write_text(json.dumps(run))  # so that this holds whatever the default model becomes
    (run_file.parent / "report.html").touch()
    (stored / "manifest.csv").write_text("file,participant\nsitting.mp4,P01")
    command = "analyze", stored / "sitting.mp4", "--out", stored / "results", "--manifest", stored / "manifest.csv"
    command += "--model", stored / "window.npz", "--backend", "cpu", "--no-pictures"

    done = call(*command)
    assert (done.exit_code, done.stderr, "--overwrite adds their signals" in done.stdout) == (0, "", True)
    assert json.loads(run_file.read_text()) == run
    assert "which --overwrite adds" in call(*command, "--dry-run").stdout
    assert call(*command, "--overwrite").exit_code == 0
    assert fleeting.load(run_file.parent).signals.au12_mm.notna().any()
    assert "signals" not in call(*command).stdout


def test_a_recording_is_analysed_again(stored):
    again = fleeting.analyze(stored / "session", backend="cpu")
    assert (again.run["participant"], again.run["frames_by_status"]["ok"]) == ("P01", 35)
    assert again.markers[["frame", "text"]].values.tolist() == [[5, "start lake"], [27, "end lake"]]
    assert again.events.query("kind == 'micro'").apex_frame.tolist() == pytest.approx([14], abs=1)
    assert again.signals.au12_mm.notna().any()


@pytest.mark.parametrize("method", ["window", "polikovsky", "pfister"])
def test_a_model_runs(stored, method):
    result = fleeting.analyze(stored / "sitting.mp4", model=stored / f"{method}.npz", backend="cpu")
    assert (result.run["model"]["method"], result.run["measured_share"]) == (method, 1)
    assert method == "window" or result.events.label.tolist() == ["positive"]


def test_regions_open(stored):
    assert load_regions(stored / "regions.json") == DEFAULT_REGIONS
