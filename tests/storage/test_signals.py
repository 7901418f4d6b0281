"""How raw signals become the stored ones, on made-up rows."""

import json
import shutil
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest

import fleeting
from fleeting.analysis.pipeline import ROW, Update, skipped_rows
from fleeting.analysis.settings import Status
from fleeting.analysis.signals.columns import REFERENCE, SIGNAL_COLUMNS, SPEAKING, UNIT_COLUMNS
from fleeting.camera.files.options import InputOptions
from fleeting.camera.files.recording import FRAME_RECORD, Recording
from fleeting.errors import FleetingError
from fleeting.storage import results_reader, results_writer
from fleeting.storage.migrations import ROW_BY_VERSION
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.results_writer import ResultsWriter
from fleeting.storage.run_info import FORMAT_VERSION
from fleeting.storage.signals import find_neutral_stretch
from fleeting.storage.tables import Marker
from tests.test_stored import STORED

FPS = 25
FRAMES = 500
AU12 = SIGNAL_COLUMNS.index("au12_mm")
NOISE_MM = 0.05
pytestmark = pytest.mark.filterwarnings("ignore:The session in .* did not end")


@pytest.fixture(scope="module")
def rows():
    """A face whose raw signals rest at 2 mm. It smiles by 5 mm for the first 3 s, and is away from 8 to 9 s."""
    (rows,) = skipped_rows(0, np.arange(FRAMES) / FPS)
    rows["status"] = Status.OK
    signals = rows["signals"]
    signals[:] = np.random.default_rng(0).normal(2, NOISE_MM, signals.shape)
    signals[:, REFERENCE] = 0
    signals[:75, AU12] += 5
    signals[:, SPEAKING] = 0
    signals[190:240, SPEAKING] = 1  # the causal flag, which lags
    signals[200:225] = np.nan
    rows["status"][200:225] = Status.NO_FACE
    return rows


def write_session(folder, rows, chunk_frames=64, ended=True, **options):
    """Store the rows as a session would, with speech from frame 180 to 230, and a trial, "lake", near its start."""
    stored = ResultsFolder(STORED / "session")
    folder.mkdir()
    for name in "recording.json", "losses.csv", "choices.csv", "markers.csv":
        shutil.copy(stored.folder / name, folder)
    records = np.zeros(len(rows), FRAME_RECORD)
    records["time_s"] = rows["time_s"]
    records.tofile(folder / "times.bin")

    run = stored.run.updated(options=asdict(InputOptions(**options)))
    speech = replace(stored.events[0], kind="speech", onset_frame=180, offset_frame=230)
    with ResultsWriter(folder, run) as writer:
        for start in range(0, len(rows), chunk_frames):
            writer.append(Update([rows[start : start + chunk_frames]]))
        writer.append(Update(events=[speech]))
        if ended:
            writer.complete(run, Recording(folder))
    return fleeting.load(folder)


@pytest.mark.parametrize(
    ("neutral", "smile_mm", "recorded"),
    [
        (None, 5, {"kind": "resting"}),
        ("auto", 5, {"kind": "resting"}),
        ("1-2.5", 0, {"kind": "stretch", "start_s": 1, "end_s": 2.5}),
        ("Lake", 0, {"kind": "marker", "marker": "lake", "start_s": 0.196108, "end_s": 1.096212}),
    ],
)
def test_signals_are_measured_from_the_neutral_face_that_run_json_names(rows, tmp_path, neutral, smile_mm, recorded):
    result = write_session(tmp_path / "s", rows, neutral=neutral)
    assert result.signals.au12_mm[:75].mean() == pytest.approx(smile_mm, abs=0.03)
    assert result.signals.au12_mm[75:].mean() == pytest.approx(smile_mm - 5, abs=0.03)
    assert json.loads((tmp_path / "s/run.json").read_text())["signals"]["neutral"] == recorded


@pytest.mark.parametrize(("neutral", "problem"), [("8.1-8.9", "No face was measured"), ("sea", "has 'lake'")])
def test_the_resting_level_stands_in_for_a_neutral_face_that_cannot_be_had(rows, tmp_path, neutral, problem):
    result = write_session(tmp_path / "s", rows, neutral=neutral)
    assert result.run["signals"]["neutral"]["kind"] == "resting"
    assert problem in result.run["signals"]["neutral"]["problem"]
    pd.testing.assert_frame_equal(result.signals, write_session(tmp_path / "resting", rows).signals)


def test_the_eye_distance_scales_only_millimetres_and_their_noise(rows, tmp_path):
    usual = write_session(tmp_path / "usual", rows)
    narrow = write_session(tmp_path / "narrow", rows, eye_distance_mm=42)
    scales = [2 / 3 if name.endswith("_mm") else 1 for name in usual.signals]
    np.testing.assert_allclose(narrow.signals, usual.signals * scales, rtol=1e-6)
    assert (usual.run["signals"]["eye_distance_mm"], narrow.run["signals"]["eye_distance_mm"]) == (63, 42)

    response_noise_mm = NOISE_MM * np.sqrt(1 / FPS + 2 / FPS)  # of a second's mean less half a second's
    for result, scale in (usual, 1), (narrow, 2 / 3):
        noise_mm = result.run["signals"]["noise_mm"]
        assert tuple(noise_mm) == UNIT_COLUMNS
        assert np.mean(list(noise_mm.values())) == pytest.approx(scale * response_noise_mm, rel=0.15)


def test_speaking_follows_the_events_and_is_nan_where_unknown(rows, tmp_path):
    speaking = write_session(tmp_path / "s", rows).signals.speaking
    expected = np.zeros(FRAMES, np.float32)
    expected[180:231] = 1
    expected[200:225] = np.nan
    np.testing.assert_array_equal(speaking, expected, strict=True)


@pytest.mark.parametrize("ended", [True, False])
@pytest.mark.parametrize("neutral", [None, "lake"])
def test_chunks_row_groups_and_a_cut_off_change_no_signal(rows, tmp_path, monkeypatch, neutral, ended):
    options = {"neutral": neutral, "eye_distance_mm": 70}
    whole = write_session(tmp_path / "whole", rows, FRAMES, **options)
    for module in results_reader, results_writer:
        monkeypatch.setattr(module, "ROWS_PER_GROUP", 191)  # which divides the speech
    result = write_session(tmp_path / "s", rows, 7, ended, **options)

    assert result.signals.columns.tolist() == ["frame", "time_s", *SIGNAL_COLUMNS]
    pd.testing.assert_frame_equal(result.signals, whole.signals, check_exact=True)
    pd.testing.assert_frame_equal(result.frames, whole.frames, check_exact=True)
    assert result.run["signals"] == whole.run["signals"]
    columns = ResultsFolder(tmp_path / "s").columns
    names = ["speaking", "micro_score", "au12_mm"]
    assert columns.has_signals
    np.testing.assert_array_equal(columns(names, slice(50, 300)), whole.frames[names][50:300].T)


def test_the_rows_keep_the_layout_of_their_format_version():
    assert ROW_BY_VERSION[FORMAT_VERSION] == ROW
    assert (FORMAT_VERSION, ROW.itemsize) == (2, 2016), "Raise the version, and add the old layout to the migrations."


@pytest.mark.parametrize(
    ("name", "stretch"),
    [("rest", (1, 2, "rest 1")), ("REST 2", (3, 4, "rest 2")), ("fix+", (5, 7, "Fix+")), ("12", (7, 9, "12"))],
)
def test_a_name_means_its_first_trial_or_else_the_time_after_its_first_marker(name, stretch):
    texts = "rest", "start rest", "end rest", "rest_start", "rest_end", "Fix+", "fix+", "12"
    markers = [Marker(time_s, text, "api", 0) for time_s, text in enumerate(texts)]
    assert find_neutral_stretch(name, markers) == stretch
    with pytest.raises(FleetingError, match="No marker is named 'fix'"):
        find_neutral_stretch("fix", markers)
