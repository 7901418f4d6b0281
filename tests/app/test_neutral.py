"""The options `neutral` and `eye_distance_mm`, from Python, the command line, a settings file and a manifest."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import fleeting
from fleeting.analysis.pipeline import Pipeline
from fleeting.analysis.signals.columns import SIGNAL_COLUMNS
from fleeting.app.job import AnalysisJob
from fleeting.camera.files.options import InputOptions
from fleeting.camera.files.stack import ArraySource
from fleeting.errors import FleetingError
from tests.acts import FPS
from tests.app.cli.test_cli import call
from tests.test_stored import STORED

pytestmark = pytest.mark.usefixtures("engine")
CLIP = STORED / "sitting.mp4"  # 1.4 s long


def read_signals_info(folder):
    info = json.loads((folder / "run.json").read_text())["signals"]
    return info["neutral"], info["eye_distance_mm"]


@pytest.mark.parametrize(
    "given",
    ["1-2.5", " 1 \u2013 2,5 s", "1s to 2.50S", "1.0--2.5 sec", (1, 2.5), [1, np.float32(2.5)], np.array([1, 2.5])],
)
def test_a_stretch_may_be_written_in_many_ways(given):
    assert InputOptions(neutral=given).neutral == "1-2.5"


@pytest.mark.parametrize(
    "given",
    [
        "",
        "3-1",
        "1-1.05",
        "1-",
        "-1-2",
        "1-2-3",
        "1,500-2,000",
        "0:05-0:10",
        "a\nb",
        2,
        (1,),
        (0, np.nan),
        (0, 10**400),
    ],
)
def test_a_wrong_neutral_face_is_refused(given):
    with pytest.raises(FleetingError, match=r"^neutral must [^\n]*$"):
        InputOptions(neutral=given)


def test_the_choice_changes_no_event_and_is_the_same_in_memory_and_on_disk(frames, tmp_path):
    resting = fleeting.analyze(frames, FPS)
    options = {"neutral": (4, 4.5), "eye_distance_mm": 70}  # while unit 15 is held
    named = fleeting.analyze(frames, FPS, **options)
    written = fleeting.analyze(frames, FPS, out=tmp_path, **options)
    pd.testing.assert_frame_equal(named.events, resting.events, check_exact=True)
    others = resting.frames.columns.difference(SIGNAL_COLUMNS)
    pd.testing.assert_frame_equal(named.frames[others], resting.frames[others], check_exact=True)

    held_mm = resting.signals.au15_mm[400:450].median()
    assert held_mm > 1
    expected = (resting.signals.au15_mm - held_mm) * 70 / 63
    np.testing.assert_allclose(named.signals.au15_mm, expected, atol=0.1)
    pd.testing.assert_frame_equal(written.signals, named.signals, check_exact=True)
    assert written.run["signals"] == named.run["signals"]

    assert "between 4 and 4.5 s, taking 70 mm" in (tmp_path / "array/report.html").read_text("utf-8")
    (table,) = fleeting.export(tmp_path / "array", "csv")
    np.testing.assert_allclose(pd.read_csv(table)[named.signals.columns], named.signals, rtol=1e-6)


def test_a_job_without_signals_finds_the_same_events(engine, frames):
    def analyze(with_signals):
        updates = list(AnalysisJob(engine, ArraySource(frames[:150], FPS), with_signals=with_signals).updates())
        signals = np.concatenate([rows["signals"] for update in updates for rows in update.rows])
        return [repr(event) for update in updates for event in update.final], np.isnan(signals).all()

    events, _ = analyze(True)
    assert events
    assert analyze(False) == (events, True)


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ((CLIP, "--neutral", "2-1"), 2, "--neutral must"),
        ((CLIP, "--eye-distance-mm", 6.3), 2, "--eye-distance-mm must"),
        ((CLIP, "--neutral", "1.5-3"), 1, "from 0 s to 1.4 s"),
        ((CLIP, "--neutral", "1.5-3", "--dry-run"), 1, "is outside"),
        ((CLIP, "--neutral", "0-0.5", "--start", 0.5), 1, "is outside"),
        ((CLIP, "--neutral", "1-2", "--end", 1), 1, "is outside"),
        ((CLIP, "--neutral", "lake"), 1, "is not a session"),
        ((STORED / "session", "--neutral", "sea"), 1, "has 'lake'"),
        ((STORED / "session", "--neutral", "2-3"), 1, "is outside"),
    ],
)
def test_what_cannot_be_right_is_refused_before_the_work(tmp_path, monkeypatch, arguments, status, cause):
    monkeypatch.delattr(Pipeline, "push")
    done = call("analyze", *arguments, "--out", tmp_path)
    assert (done.exit_code, list(tmp_path.iterdir())) == (status, [])
    assert cause in done.stderr


def test_a_stretch_with_no_face_loses_nothing_and_is_told(frames, tmp_path):
    late = frames[:100].copy()
    late[:40] = np.random.default_rng(0).integers(0, 9, late[:40].shape)
    np.save(tmp_path / "late.npy", late)
    with pytest.warns(UserWarning, match="from the resting level instead"):
        assert fleeting.analyze(late, FPS, neutral="0-0.3").signals.au12_mm.notna().any()
    done = call("analyze", tmp_path / "late.npy", "--fps", FPS, "--neutral", "0-0.3", "--out", tmp_path)
    assert (done.exit_code, "from the resting level instead" in done.stdout) == (0, True)


def test_a_settings_file_sets_them_and_run_json_repeats_them(tmp_path):
    (tmp_path / "lab.toml").write_text("neutral = [0, 0.3]\neye-distance-mm = 58")
    assert call("analyze", CLIP, "--out", tmp_path / "a", "--config", tmp_path / "lab.toml").exit_code == 0
    assert call("analyze", CLIP, "--out", tmp_path / "b", "--config", tmp_path / "a/sitting/run.json").exit_code == 0
    for name in "a", "b":
        assert read_signals_info(tmp_path / name / "sitting") == ({"kind": "stretch", "start_s": 0, "end_s": 0.3}, 58)


def test_a_manifest_sets_them_and_they_decide_whether_an_input_is_done(tmp_path):
    def analyze(cells, out):
        (tmp_path / "m.csv").write_text(f"File;Neutral;Eye distance (mm)\nsitting;{cells}")
        return call("analyze", CLIP, "--out", tmp_path / out, "--manifest", tmp_path / "m.csv")

    assert analyze("0 to 0,3;58,5", "named").exit_code == 0
    assert read_signals_info(tmp_path / "named/sitting") == ({"kind": "stretch", "start_s": 0, "end_s": 0.3}, 58.5)
    assert "analysed already" in analyze("0-0.3;58.5", "named").stdout
    assert "differ in neutral, eye_distance_mm" in analyze(";", "named").stderr
    assert "row 2: eye_distance_mm must" in analyze(";6", "named").stderr
    assert analyze(";", "plain").exit_code == 0
    assert "analysed already" in analyze("auto;63", "plain").stdout


def test_a_session_is_analysed_with_its_own_options_unless_they_are_given(tmp_path):
    session = shutil.copytree(STORED / "session", tmp_path / "sessions/one")
    header = json.loads((session / "recording.json").read_text())
    (session / "recording.json").write_text(
        json.dumps(header | {"options": {"neutral": "lake", "eye_distance_mm": 58}})
    )
    command = "analyze", session.parent, "--out", tmp_path / "out"
    assert call(*command).exit_code == 0
    neutral, eye_distance_mm = read_signals_info(tmp_path / "out/one")
    assert (neutral["marker"], eye_distance_mm) == ("lake", 58)
    assert "analysed already" in call(*command).stdout
    info = fleeting.analyze(session, neutral="auto").run["signals"]
    assert (info["neutral"], info["eye_distance_mm"]) == ({"kind": "resting"}, 58)

    (session / "markers.csv").write_text("time_s,text,source,host_s\n")  # as if its marker never came
    with pytest.warns(UserWarning, match="No marker is named 'lake'"):
        fleeting.analyze(session, neutral="lake")
