"""Whole sessions on a simulated camera, when nothing goes wrong."""

import json
import shutil
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import av
import numpy as np
import pandas as pd
import pytest

import fleeting
from fleeting.analysis.signals.columns import SIGNAL_COLUMNS
from fleeting.camera.files import recorder
from fleeting.camera.files.recording import Recording
from fleeting.errors import FleetingError
from tests.references import count_lost_references, skip_if_immortal

pytestmark = pytest.mark.usefixtures("engine")


def recorded_frames(folder):
    """Return the pixels of every frame in a session's recording."""
    return np.array([pixels for _, pixels in Recording(folder).read_frames()])


@skip_if_immortal
def test_recording_and_replay_lose_no_references(video, tmp_path):
    def record_and_replay():
        with fleeting.Session(video, seconds=3, out=tmp_path) as session:
            list(session)
        assert len(recorded_frames(session.folder)) == 300

    assert count_lost_references(record_and_replay) < 150


def test_a_session_keeps_every_frame_and_analysis_repeats_it(rig, frames, tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "FILE_S", 2.5)
    threads = threading.active_count()
    settings = fleeting.Settings(sensitivity=0.6, sigma_ms=6)
    session = fleeting.Session("sim", out=tmp_path, participant="../P 01", condition="calm", settings=settings)
    yielded = sorted((event.onset_s, event.kind, event.aus) for event in session)
    live = fleeting.load(session.folder)
    again = fleeting.analyze(session.folder, out=tmp_path / "again")

    assert session.folder.parent == tmp_path and session.folder.name.endswith("_P-01_calm")
    assert yielded == list(zip(live.events.onset_s, live.events.kind, live.events.aus, strict=True))
    assert list(live.events.query("kind == 'micro'").aus) == ["4", "L12"]
    pd.testing.assert_frame_equal(live.events, again.events, check_exact=True)
    pd.testing.assert_frame_equal(live.frames, again.frames, check_exact=True)
    assert live.frames.au04_mm[90] > 0.5  # so the frames that were compared have signals
    assert (again.run["participant"], again.run["condition"], again.run["frames_lost"]) == ("../P 01", "calm", 0)
    assert live.frames.device_id.tolist() == list(range(600))
    assert live.frames.lines.tolist() == [0, 1, 2, 3] * 150
    assert live.frames.device_s.to_numpy() == pytest.approx(50 + np.arange(600) / 100)
    assert live.frames.host_s.is_monotonic_increasing
    assert (rig.open_now, threading.active_count()) == (0, threads)

    decoded = []
    parts = sorted(session.folder.glob("video/*"))
    for path in parts:
        with av.open(str(path)) as video:
            decoded += [image.to_ndarray() for image in video.decode(video=0)]
    assert np.array_equal(decoded, frames)
    assert len(parts) == 3
    for frame in 0, 1, 249, 250, 599:
        assert np.array_equal(next(Recording(session.folder).read_frames(frame))[1], frames[frame])

    with pytest.raises(FleetingError, match="never replaced"):
        fleeting.analyze(session.folder, out=tmp_path, overwrite=True)
    parts[1].unlink()
    with pytest.warns(UserWarning, match="were skipped.*250"):
        with_hole = fleeting.analyze(session.folder)
    assert with_hole.frames.status.tolist() == ["ok"] * 250 + ["skipped"] * 250 + ["ok"] * 100


def test_a_deep_colour_camera_on_its_side(rig, frames, tmp_path):
    tint = np.tile([[15, 11], [11, 6]], np.array(frames.shape[:0:-1]) // 2)
    rig.images = (np.rot90(frames[:260], 1, (1, 2)) * tint).astype(np.uint16)
    rig.count = 260
    rig.pixel_format = "BayerRG12"
    with fleeting.Session("sim", out=tmp_path, rotate=90) as session:
        assert [event.aus for event in session if event.kind == "micro"] == ["4", "L12"]
    assert np.array_equal(recorded_frames(session.folder), rig.images)
    assert fleeting.analyze(session.folder).events.equals(fleeting.load(session.folder).events)


def test_a_replay_stops_at_its_length_and_can_keep_no_video(video, tmp_path):
    started = time.perf_counter()
    with fleeting.Session(video, out=tmp_path, seconds=1.6, record=False, alerts=True) as session:
        assert [event.state for event in session if event.kind == "micro"] == ["provisional", "final"]
    assert time.perf_counter() - started > 1.6
    assert len(fleeting.load(session.folder).frames) == 160
    assert not list(session.folder.rglob("*.nut"))
    with pytest.raises(FleetingError, match="--no-record"):
        fleeting.analyze(session.folder)


def test_numpy_scalars_are_taken_as_options(rig, tmp_path):
    with fleeting.Session("sim", out=tmp_path, seconds=np.float32(0.5), record=np.True_) as session:
        list(session)
    assert len(recorded_frames(session.folder)) == 50


@pytest.mark.parametrize("name", ["record", "lsl", "alerts"])
def test_a_flag_that_is_text_is_refused_before_the_session_starts(tmp_path, name):
    with pytest.raises(FleetingError, match=f"{name} must be True or False, not 'no'"):
        fleeting.Session(tmp_path / "missing.avi", out=tmp_path, **{name: "no"})
    assert not list(tmp_path.iterdir())


def test_nothing_need_be_stored(rig, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert [event.kind for event in fleeting.Session("sim", out=None)].count("micro") == 2
    assert not list(tmp_path.iterdir())


def test_markers_land_on_their_frames_and_stay_text(rig, tmp_path):
    texts = ["=1+1", "-5", " =x", "'quoted", 'a, "b"', "été 顔", "007", "NA", "two\nlines"]
    rig.speed = 1
    rig.count = 200
    bounds = []
    with fleeting.Session("sim", out=tmp_path) as session:
        time.sleep(0.3)
        for text in texts:
            before = rig.now
            session.mark(text)
            bounds.append((before, rig.now + 1))
            time.sleep(0.07)
        with pytest.raises(FleetingError, match="2000 characters"):
            session.mark("x" * 2001)
    with pytest.raises(fleeting.SessionError, match="ended"):
        session.mark("late")
    for result in fleeting.load(session.folder), fleeting.analyze(session.folder, out=tmp_path / "again"):
        assert list(result.markers.text) == [*texts[:-1], "two lines"]
        assert all(low <= frame <= high for frame, (low, high) in zip(result.markers.frame, bounds, strict=True))
    assert list(pd.read_csv(session.folder / "markers.csv").text[:2]) == ["'=1+1", "'-5"]


def test_the_example_marks_its_trials_from_a_bare_python(rig, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(FleetingError, match="another --marker-port"):
            fleeting.Session("sim", out=tmp_path, marker_port=port)
    rig.speed = 1
    rig.count = 6000
    example = Path(__file__).parents[3] / "examples" / "mark_trials.py"
    with fleeting.Session("sim", out=tmp_path, marker_port=port) as session:
        subprocess.run([sys.executable, "-I", "-S", example, str(port)], check=True, capture_output=True)
    markers = fleeting.load(session.folder).markers
    assert list(markers.text) == [f"{edge} {name}" for name in ("lake", "spider", "puppy") for edge in ("start", "end")]
    assert (np.diff(markers.time_s)[::2] > 0.49).all()
    assert (session.folder / "report.html").is_file()


def test_lsl_carries_events_and_signals_out_and_markers_in(video, tmp_path):
    """LSL broadcasts, so this runs only where a network of nothing but loopback can be made."""
    in_namespace = ["unshare", "--map-root-user", "--net", sys.executable, "-m", "tests.app.live.lsl_peer"]
    if not shutil.which("unshare") or subprocess.run([*in_namespace[:3], "true"], capture_output=True).returncode:
        pytest.skip("no network namespace can be made here")
    done = subprocess.run(
        [*in_namespace, video, tmp_path], capture_output=True, text=True, cwd=Path(__file__).parents[3]
    )
    assert done.returncode == 0, done.stderr
    peer = json.loads(done.stdout)
    result = fleeting.load(peer["folder"])
    assert [(event["onset_s"], event["aus"]) for event, _ in peer["events"]][-1:] == [
        (row.onset_s, row.aus) for row in result.events.query("kind == 'macro'").itertuples()
    ]
    (marker,) = result.markers.itertuples()
    assert (marker.text, marker.source) == ("question 1", "lsl:stimuli")
    time_s, stamp = peer["clock"]
    assert marker.time_s - time_s == pytest.approx(peer["marked"] - stamp, abs=0.005)
    assert all(at - stamp == pytest.approx(event["onset_s"] - time_s, abs=0.005) for event, at in peer["events"])

    channels = {label: (kind, unit) for label, kind, unit in peer["channels"]}
    assert (peer["rate"], tuple(channels)) == (100, SIGNAL_COLUMNS)
    assert channels["au12_mm"] == ("ActionUnit", "millimeters")
    assert channels["gaze_yaw_deg"] == ("Gaze", "degrees")
    with np.load(tmp_path / "signals.npz") as saved:
        times_s = saved["stamps"] - stamp + time_s
        sent = pd.DataFrame(saved["session"][np.rint(times_s * 100).astype(int)])
        assert len(sent) > 100 and (sent.frame.diff()[1:] == 1).all()
        assert times_s == pytest.approx(sent.time_s, abs=0.005)
        np.testing.assert_array_equal(saved["samples"], sent[list(SIGNAL_COLUMNS)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seconds": 1e9}, "minutes, and 16666666.7 are planned. Free"),
        ({"seconds": "60"}, "must last over 0 seconds"),
        ({"neutral": (5, 2)}, "neutral must start"),
        ({"eye_distance_mm": 6.3}, "eye_distance_mm must be a number from"),
        ({"out": __file__}, "Choose another --out"),
        ({"out": "no\0folder"}, "Choose another --out"),
        ({"marker_port": "5577"}, "Choose another --marker-port"),
    ],
)
def test_what_cannot_work_is_refused_before_the_start(rig, tmp_path, options, message):
    with pytest.raises(FleetingError, match=message):
        fleeting.Session("sim", **{"out": tmp_path} | options)
    assert (list(tmp_path.iterdir()), rig.open_now, rig.started) == ([], 0, None)


def test_a_camera_too_fast_to_record_is_refused(rig, tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "measure_recording_cost", lambda *_: (1000, 0.02))
    with pytest.raises(FleetingError, match="records 50 such frames a second"):
        fleeting.Session("sim", out=tmp_path)
