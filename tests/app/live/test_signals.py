"""The signals that a session gives to a program."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import fleeting
from fleeting.analysis.pipeline import ROW
from fleeting.analysis.signals.columns import SIGNAL_COLUMNS
from fleeting.analysis.signals.neutral import RunningNeutral
from fleeting.app.cli.main import cli
from fleeting.app.live import signals
from fleeting.app.live.signals import SignalBuffer
from tests.acts import run


def add_frames(buffer, start, stop):
    rows = np.zeros(stop - start, ROW)
    rows["frame"] = range(start, stop)
    buffer.add(rows, np.tile(rows["frame"][:, None], len(SIGNAL_COLUMNS)).astype(np.float32))


def test_every_frame_is_read_once_with_the_running_neutral(rig, engine, frames):
    rig.count = 250
    with fleeting.Session("sim", out=None, eye_distance_mm=70) as session:
        blocks = list(session.iter_signals())
    live = pd.DataFrame(np.concatenate(blocks))
    rows, _ = run(engine, frames[:250])
    expected = RunningNeutral(70).push(live.time_s.to_numpy(), rows["signals"])

    assert len(blocks) > 1
    assert live.frame.tolist() == list(range(250))
    np.testing.assert_allclose(live[list(SIGNAL_COLUMNS)], expected, atol=1e-3)
    assert live.au12_left_mm[190] > live.au12_left_mm[170] + 0.5
    np.testing.assert_equal(session.latest_signals(), live.iloc[-1].to_dict())
    assert len(session.read_signals()) == 0


def test_frames_that_were_not_read_in_time_are_named(monkeypatch, caplog):
    monkeypatch.setattr(signals, "MAX_UNREAD_FRAMES", 10)
    buffer = SignalBuffer()
    assert buffer.latest() is None
    add_frames(buffer, 0, 7)
    assert buffer.read()["frame"].tolist() == list(range(7))
    add_frames(buffer, 7, 17)
    assert buffer.read()["au12_mm"].tolist() == list(range(7, 17))
    assert not caplog.messages

    add_frames(buffer, 17, 20)
    add_frames(buffer, 20, 45)
    assert buffer.latest()["au01_mm"] == 44
    assert buffer.read()["frame"].tolist() == list(range(35, 45))
    assert "frames 17 to 34 were not read" in caplog.text


def test_a_failure_of_the_signals_costs_no_result(rig, tmp_path, monkeypatch):
    rig.count = 100
    monkeypatch.setattr(RunningNeutral, "push", lambda *_: 1 / 0)
    session = fleeting.Session("sim", out=tmp_path)
    assert list(session.iter_signals()) == []
    with pytest.raises(fleeting.SessionError, match="feed of signals failed"):
        session.close()
    assert fleeting.load(session.folder).frames.status.tolist() == ["ok"] * 100


def test_a_replay_repeats_the_signals_from_a_marked_neutral(rig, tmp_path):
    rig.count = 150
    rig.speed = 1
    with fleeting.Session("sim", out=tmp_path, neutral="baseline", eye_distance_mm=np.float32(70)) as session:
        next(session.iter_signals())
        session.mark("baseline")
        list(session)
    live = fleeting.load(session.folder)
    again = fleeting.analyze(session.folder)
    assert (live.run["signals"]["neutral"]["kind"], live.run["signals"]["eye_distance_mm"]) == ("marker", 70)
    assert again.run["signals"] == live.run["signals"]
    assert live.signals.au04_mm.max() > 0.5
    pd.testing.assert_frame_equal(again.signals, live.signals, check_exact=True)


def test_a_neutral_marker_that_never_comes_loses_nothing(rig, tmp_path):
    rig.count = 120
    arguments = ["--camera", "sim", "--headless", "--out", str(tmp_path), "--seconds", "1.1"]
    done = CliRunner().invoke(cli, ["live", *arguments, "--neutral", "baseline", "--eye-distance-mm", "58"])
    assert done.exit_code == 0, done.output
    assert "No marker is named 'baseline'" in done.output
    (folder,) = tmp_path.iterdir()
    result = fleeting.load(folder)
    assert (result.run["signals"]["neutral"]["kind"], result.run["signals"]["eye_distance_mm"]) == ("resting", 58)
    assert result.signals.au04_mm.count() > 100
