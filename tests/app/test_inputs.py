"""Tests `analyze` on every form of input, and the options that say how an input is read."""

import json
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

import fleeting
from benchmarks.formats import FORMS, measure_agreement
from fleeting.camera.files.video_writer import write_video
from fleeting.errors import FleetingError
from tests.acts import FPS, blink, micro
from tests.app.cli.test_cli import call

FRAMES = ["onset_frame", "apex_frame", "offset_frame"]
TIMES = ["onset_s", "apex_s", "offset_s"]


@pytest.fixture(scope="module")
def short(frames):
    """The first three events."""
    return frames[:330]


@pytest.fixture(scope="module")
def plain(short):
    """The events in `short`, analyzed as an array."""
    return fleeting.analyze(short, FPS).events


@pytest.mark.parametrize("name", FORMS)
def test_one_render_gives_the_same_events_in_any_form(short, plain, tmp_path, name):
    form = FORMS[name]
    form.save(tmp_path / form.file, short, FPS)
    with pytest.warns(UserWarning, match="came late") if "variable" in name else nullcontext():
        result = fleeting.analyze(tmp_path / form.file, FPS if form.needs_fps else None)
    f1, worst_s, same_units = measure_agreement(plain, result.events)
    assert plain.aus.tolist() == ["4", "L12", "45"]
    assert f1 == 1
    assert same_units
    assert worst_s <= (2 if form.lossless else 5) / FPS


def test_a_doubled_video_gives_the_same_events_and_a_row_for_every_frame(short, plain):
    result = fleeting.analyze(short.repeat(2, 0), 2 * FPS)
    pd.testing.assert_frame_equal(result.events[["aus", *TIMES]], plain[["aus", *TIMES]])
    np.testing.assert_allclose(result.events[FRAMES], 2 * plain[FRAMES], atol=1)
    assert result.frames.frame.tolist() == list(range(660))
    assert result.frames.repeated.tolist() == [False, True] * 330
    np.testing.assert_allclose(result.frames.time_s, np.arange(660) / 200)
    assert result.run["fps_analysed"] == FPS
    assert result.run["frames_repeated"] == 330
    assert result.run["measured_share"] == 1


def test_a_frozen_stretch_is_not_measured(short):
    result = fleeting.analyze(short[np.r_[:130, [130] * 100, 230:330]], FPS)
    assert result.frames.status.tolist() == ["ok"] * 134 + ["frozen"] * 96 + ["ok"] * 100
    assert result.events.aus.tolist() == ["4", "45"]
    assert result.events.onset_frame.iloc[-1] == pytest.approx(270, abs=3)


def test_a_cut_within_one_face_makes_no_event(film):
    rest = film([], 3)
    rest[150:] = np.roll(rest[150:], 25, 2)
    result = fleeting.analyze(rest, FPS)
    assert len(result.events) == 0
    assert result.run["scene_cuts"] == 1
    assert result.run["measured_share"] == 1


def test_a_span_keeps_the_files_own_frames_and_times(video, plain, tmp_path):
    result = fleeting.analyze(video, start=1.3, end=3.3, out=tmp_path)
    np.testing.assert_allclose(result.events[FRAMES], plain[FRAMES][1:], atol=2)
    assert result.frames.status.tolist() == ["skipped"] * 130 + ["ok"] * 200
    assert result.run["measured_share"] == 1
    with pytest.raises(FleetingError, match="no frame between"):
        fleeting.analyze(video, start=60)


@pytest.fixture(scope="module")
def pair(film):
    """Two faces side by side. The left one lowers its brows, and the right one, which is larger, blinks."""
    left = film([micro(4, 0.7)], 1.6, size=(300, 300))
    right = film([blink(0.7)], 1.6, 1, eye_px=95, size=(300, 300))
    return np.concatenate([left, right], 2)


@pytest.mark.parametrize(
    ("face", "units"),
    [
        ("largest", "45"),
        ("left", "4"),
        ("right", "45"),
        (1, "4"),
        (np.int64(1), "4"),
        (np.float64(1), "4"),
        ((150, 150), "4"),
        ((np.float32(150.5), np.int16(150)), "4"),
        (np.array([150, 150]), "4"),
    ],
)
def test_a_face_can_be_chosen(pair, face, units):
    assert fleeting.analyze(pair, FPS, face=face).events.aus.tolist() == [units]


def test_a_face_that_is_not_there_is_not_replaced_by_another(pair):
    with pytest.raises(fleeting.NoFaceError, match="--face"):
        fleeting.analyze(pair, FPS, face=3)


def test_a_slowed_clip_is_flagged_by_its_blinks(film):
    slowed = film([blink(0.3), blink(0.9)], 1.5, fps=200)
    with pytest.warns(UserWarning, match="looks retimed.*Export Unmodified Original"):
        fleeting.analyze(slowed, 30)


def test_toml_settings_apply_and_run_json_repeats_the_run(pair, tmp_path):
    write_video(tmp_path / "side.avi", np.ascontiguousarray(np.rot90(pair, 1, (1, 2))), 25)
    text = 'fps = 100\nRotate = 90\nface = "left"\nstart = 0.1\npictures = false\n'
    text += "[settings]\nsensitivity = 0.9\nsigma-ms = 6"
    (tmp_path / "lab.toml").write_text(text, "utf-8-sig")
    video = tmp_path / "side.avi"
    first_call = call(
        "analyze", video, "--out", tmp_path / "a", "--config", tmp_path / "lab.toml", "--sensitivity", 0.4
    )
    second_call = call("analyze", video, "--out", tmp_path / "b", "--config", tmp_path / "a/side/run.json")
    assert first_call.exit_code == 0
    assert second_call.exit_code == 0
    first = fleeting.load(tmp_path / "a/side")
    second = fleeting.load(tmp_path / "b/side")
    assert first.events.aus.tolist() == ["4"]
    assert first.run["settings"]["sensitivity"] == 0.4
    assert first.run["settings"]["sigma_ms"] == 6
    pd.testing.assert_frame_equal(first.frames, second.frames)
    assert first.run | {"timings": None} == second.run | {"timings": None}
    assert "<img" not in (tmp_path / "b/side/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.toml", "sensitivty = 0.4", "Did you mean sensitivity"),
        ("a.toml", "sensitivity = 0,4", "line 1"),
        ("a.toml", 'pictures = "false"', "true or false"),
        ("a.toml", "rotate = 45", "rotate must be"),
        ("run.json", json.dumps({"format_version": 9}), "Upgrade"),
    ],
)
def test_bad_settings_name_their_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    done = call("analyze", "a.mp4", "--config", tmp_path / name)
    assert done.exit_code == 1
    assert cause in done.stderr
