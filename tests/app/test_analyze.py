import json

import numpy as np
import pandas as pd
import pytest

import fleeting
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
    cpu, cuda = (fleeting.analyze(frames, FPS, backend=name).events for name in ("cpu", "cuda"))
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
    assert sum(closing[f"eye_left_yt{k}"] for k in (3, 4, 5, 9, 10, 11)) > 2 * sum(
        closing[f"eye_left_yt{k}"] for k in (0, 1, 2, 6, 7, 8)
    )


@pytest.mark.parametrize("convert", [lambda f: f.astype(np.uint16) * 4, lambda f: f[..., None].repeat(3, -1)])
def test_depth_and_colour_change_nothing(result, frames, convert):
    events = fleeting.analyze(convert(frames), FPS).events
    assert events.aus.tolist() == result.events.aus.tolist()
    np.testing.assert_allclose(events.onset_s, result.events.onset_s, atol=0.003)


def test_sensitivity_bounds_confidence(film):
    faint = film([micro(4, 0.7 + k, amplitude=0.002 + 0.0006 * k) for k in range(12)], 13, noise=4)
    shy, bold = (fleeting.analyze(faint, FPS, settings=fleeting.Settings(sensitivity=s)).events for s in (0.05, 0.95))
    assert len(bold) > len(shy)
    assert (shy.confidence >= 0.95).all()


def test_no_face_is_an_error_and_not_an_empty_table(engine, tmp_path):
    with pytest.raises(fleeting.NoFaceError, match="no face was found") as caught:
        fleeting.analyze(np.zeros((20, 64, 64), np.uint8), 30, out=tmp_path)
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
    with pytest.raises(ValueError, match=cause):
        fleeting.analyze(np.zeros(shape, dtype), fps)


def test_bad_settings_are_refused():
    with pytest.raises(ValueError, match="sensitivity must be"):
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
    with pytest.raises(ValueError, match=cause):
        fleeting.load(tmp_path)
