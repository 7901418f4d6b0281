"""Tests `fleeting.analyze`, and what it does with bad arguments."""

import json

import numpy as np
import pandas as pd
import pytest

import fleeting
from fleeting.errors import FleetingError
from fleeting.kernels.selection import choose_backend
from tests.acts import FPS, micro


@pytest.fixture(scope="module")
def result(frames):
    return fleeting.analyze(frames, FPS)


def test_an_array_a_file_and_a_folder_give_the_same(result, video, tmp_path):
    written = fleeting.analyze(video, out=tmp_path)
    for other in written, fleeting.load(tmp_path / video.stem):
        pd.testing.assert_frame_equal(other.events, result.events)
        pd.testing.assert_frame_equal(other.frames, result.frames.assign(video_s=result.frames.time_s), check_like=True)
        assert other.run.keys() > result.run.keys() | {"input_path", "input_bytes"}
    assert result.events.aus.tolist() == ["4", "L12", "45", "15"]
    assert {path.name for path in (tmp_path / video.stem).iterdir()} == {
        "events.csv",
        "frames.parquet",
        "run.json",
        "report.html",
    }


def test_both_backends_give_the_same_events(frames):
    if choose_backend("auto")[0].name != "cuda":
        pytest.skip("no GPU")
    cpu = fleeting.analyze(frames, FPS, backend="cpu").events
    cuda = fleeting.analyze(frames, FPS, backend="cuda").events
    assert cuda.aus.tolist() == cpu.aus.tolist()
    np.testing.assert_allclose(cuda[["onset_frame", "offset_frame"]], cpu[["onset_frame", "offset_frame"]], atol=1)


def test_columns_hold_what_they_name(result):
    frames = result.frames
    assert frames.frame.tolist() == list(range(600))
    assert (frames.status == "ok").all()
    assert frames.eye_distance_px.median() == pytest.approx(80, abs=3)
    smile = frames.drop(columns="status").diff(17).iloc[192]
    assert smile.mouth_corner_left_dx_px > 0.3 > abs(smile.mouth_corner_right_dx_px)
    assert smile.mouth_corner_left_dy_px < -0.3
    closing = frames.iloc[274]  # a lid that moves down fills the bins whose gradient and change have opposite signs
    downward = sum(closing[f"eye_left_yt{k}"] for k in (3, 4, 5, 9, 10, 11))
    upward = sum(closing[f"eye_left_yt{k}"] for k in (0, 1, 2, 6, 7, 8))
    assert downward > 2 * upward


@pytest.mark.parametrize("convert", [lambda f: f.astype(np.uint16) * 4, lambda f: f[..., None].repeat(3, -1)])
def test_depth_and_colour_change_nothing(result, frames, convert):
    events = fleeting.analyze(convert(frames), FPS).events
    assert events.aus.tolist() == result.events.aus.tolist()
    np.testing.assert_allclose(events.onset_s, result.events.onset_s, atol=0.003)


def test_sensitivity_bounds_confidence(film):
    faint = film([micro(4, 0.7 + k, amplitude=0.002 + 0.0006 * k) for k in range(12)], 13, noise=4)
    strict = fleeting.analyze(faint, FPS, settings=fleeting.Settings(sensitivity=0.05)).events
    lenient = fleeting.analyze(faint, FPS, settings=fleeting.Settings(sensitivity=0.95)).events
    assert len(lenient) > len(strict)
    assert (strict.confidence >= 0.95).all()


def test_no_face_is_an_error_and_not_an_empty_table(engine, tmp_path):
    with pytest.raises(fleeting.NoFaceError, match="no face was found") as caught:
        fleeting.analyze(np.zeros((20, 64, 64), np.uint8), 30, out=tmp_path)
    assert isinstance(caught.value, RuntimeError)
    assert caught.value.result.frames.status.tolist() == ["no_face"] * 20
    with pytest.warns(UserWarning, match="No face was measured"):
        fleeting.load(tmp_path / "array")


@pytest.mark.parametrize(
    ("shape", "dtype", "fps", "cause"),
    [
        ((9, 64, 64), np.uint8, None, "pass fps"),
        ((9, 64, 64), np.uint8, float("nan"), "fps must be"),
        ((9, 64, 64), float, 30, "uint8 or uint16"),
        ((64, 64), np.uint8, 30, "shape"),
        ((0, 64, 64), np.uint8, 30, "fewer than two"),
        ((2, 64, 9000), np.uint8, 30, "8192"),
    ],
)
def test_a_bad_array_names_its_cause(shape, dtype, fps, cause):
    with pytest.raises(FleetingError, match=cause):
        fleeting.analyze(np.zeros(shape, dtype), fps)


def test_numpy_scalars_do_as_python_numbers(frames, tmp_path):
    sideways = np.rot90(frames[:200], 1, (1, 2))
    expected = fleeting.analyze(sideways, FPS, start=0.25, end=2, rotate=90, face=1)
    actual = fleeting.analyze(
        sideways,
        np.float32(FPS),
        start=np.float16(0.25),
        end=np.int64(2),
        rotate=np.uint8(90),
        face=np.int32(1),
        out=tmp_path,
        pictures=np.False_,
    )
    assert len(actual.events) > 0
    pd.testing.assert_frame_equal(actual.events, expected.events)
    assert actual.run["options"] == expected.run["options"]


def test_a_flag_given_as_a_number_is_stored_as_a_bool(video, tmp_path):
    result = fleeting.analyze(video, end=0.5, pictures=1, out=tmp_path)
    (run_file,) = tmp_path.rglob("run.json")
    assert fleeting.load(run_file.parent).run["pictures"] is result.run["pictures"] is True


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("path_or_array", None),
        ("path_or_array", "a\0.mp4"),
        ("path_or_array", [np.zeros((8, 8), np.uint8), np.zeros((9, 9), np.uint8)]),
        ("fps", "30"),
        ("fps", True),
        ("fps", np.float32(-1)),
        ("start", None),
        ("start", np.float64("nan")),
        ("end", [1]),
        ("rotate", "90"),
        ("rotate", np.int64(45)),
        ("face", None),
        ("face", True),
        ("face", 0),
        ("face", 1.5),
        ("face", float("inf")),
        ("face", (1,)),
        ("face", (1, 2, 3)),
        ("face", (None, 2)),
        ("out", 5),
        ("model", 5),
        ("settings", 0.5),
        ("backend", "gpu"),
        ("overwrite", "no"),
        ("pictures", "no"),
    ],
)
def test_a_bad_argument_is_refused_by_name(name, value):
    arguments = {"path_or_array": np.zeros((9, 64, 64), np.uint8), "fps": 30, name: value}
    with pytest.raises(FleetingError, match=f"{name} must be"):
        fleeting.analyze(**arguments)


def test_bad_settings_are_refused():
    with pytest.raises(FleetingError, match="sensitivity must be"):
        fleeting.Settings(sensitivity=2)


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        (None, "not a results folder"),
        ("{", "cannot be read"),
        (json.dumps({"format_version": 99}), "Upgrade"),
        (json.dumps({"format_version": 1, "complete": False}), "did not finish"),
        (json.dumps({"format_version": 1, "complete": True}), "events.csv"),
    ],
)
def test_load_names_what_is_wrong(tmp_path, run, cause):
    if run:
        (tmp_path / "run.json").write_text(run)
    with pytest.raises(FleetingError, match=cause):
        fleeting.load(tmp_path)
