"""Sessions in which the camera, the disk, a thread or the whole process fails."""

import errno
import itertools
import shutil
import signal
import subprocess
import sys
import threading
import time
import warnings
from types import SimpleNamespace

import av
import numpy as np
import pytest
from typer.testing import CliRunner

import fleeting
from fleeting.analysis.pipeline import Pipeline
from fleeting.app.cli import doctor
from fleeting.app.cli.main import cli
from fleeting.app.live import config, controller, writer
from fleeting.camera import acquisition, ring_buffer
from fleeting.camera.files.csv_log import CsvAppender
from fleeting.camera.files.recorder import VideoPart
from fleeting.camera.files.recording import Recording
from fleeting.camera.interface import GrabResult
from fleeting.storage.results_writer import ResultsWriter
from tests.app.live.test_session import recorded_frames

pytestmark = pytest.mark.usefixtures("engine")


def run_session(tmp_path, **options):
    """Run a session to its end, and return its folder."""
    session = fleeting.Session("sim", out=tmp_path, **options)
    list(session)
    return session.folder


def run_to_failure(tmp_path, message):
    with pytest.raises(fleeting.SessionError, match=message):
        run_session(tmp_path)
    (folder,) = tmp_path.iterdir()
    return folder


def load_without_warnings(folder):
    with warnings.catch_warnings(action="ignore"):
        return fleeting.load(folder)


def lost_by_cause(result):
    """Return the lost frames by cause, after checking that losses.csv and run.json agree."""
    by_cause = {cause: frames for cause, frames in result.run["frames_lost_by_cause"].items() if frames}
    assert result.losses.groupby("cause").frames.sum().to_dict() == by_cause
    assert result.run["frames_lost"] == sum(by_cause.values())
    return by_cause


def at_call(monkeypatch, owner, name, fault):
    """Call `fault` with the number of each call that a session makes to a function, just before that call."""
    original = getattr(owner, name)
    calls = itertools.count()

    def faulty(*arguments):
        if threading.current_thread() is not threading.main_thread():  # which only warms up
            fault(next(calls))
        return original(*arguments)

    monkeypatch.setattr(owner, name, faulty)


def raising(error, when):
    def fault(call):
        if call in when:
            raise error

    return fault


def stalling(seconds, at):
    def fault(call):
        if call == at:
            time.sleep(seconds)

    return fault


def test_losses_have_their_causes_and_no_event_spans_one(rig, frames, tmp_path, caplog):
    def alter(n, grab):
        if n in (90, 91, 92):
            return None
        if n in (93, 250, 251, 599):
            return GrabResult(None)
        if n >= 340:
            grab = grab._replace(device_s=grab.device_s - 30)
        return grab._replace(id=(65400 + n) % 65535 + 1)

    rig.alter = alter
    folder = run_session(tmp_path)
    result = fleeting.load(folder)
    kept = np.delete(np.arange(600), [90, 91, 92, 93, 250, 251, 599])
    assert lost_by_cause(result) == {"transport": 3, "failed_grab": 4}
    assert list(result.losses.before_frame) == [90, 90, 246, 593]
    assert np.array_equal(recorded_frames(folder), frames[kept])
    assert result.frames.time_s.to_numpy() == pytest.approx(kept / 100)
    assert not any(e.onset_frame < gap <= e.offset_frame for e in result.events.itertuples() for gap in (90, 246, 334))
    assert (result.run["gaps"], "L12" in set(result.events.aus)) == (3, True)
    assert "3 transport" in caplog.text
    with pytest.warns(UserWarning, match=r"7 frames were lost \(3 transport, 4 failed grab\)"):
        assert fleeting.analyze(folder).events.equals(result.events)


@pytest.mark.parametrize("hangs", [False, True])
def test_an_unplugged_camera_comes_back_into_a_new_segment(rig, frames, tmp_path, monkeypatch, caplog, hangs):
    monkeypatch.setattr(acquisition, "QUIET_S", 0.6)
    rig.speed = 1
    rig.count = 400
    rig.unplugged = range(60, 130)
    rig.hangs = hangs
    with fleeting.Session("sim", out=tmp_path) as session:
        while session.health().frames < 70:
            time.sleep(0.05)
        rig.hung.set()
        list(session)
    result = fleeting.load(session.folder)
    back = 400 - (len(result.frames) - 60)
    assert np.array_equal(recorded_frames(session.folder), np.concatenate([frames[:60], frames[back:400]]))
    assert lost_by_cause(result) == {"transport": pytest.approx(back - 60, abs=5)}  # by the host's clock
    assert [path.stem for path in sorted(session.folder.glob("video/*"))] == ["000000000", "000000060"]
    assert (result.run["measured_share"], rig.requests[-1].exposure_ms, rig.requests[-1].gain_db) == (1, 2, 1)
    assert "Frames are being lost" in caplog.text and "The camera is back" in caplog.text


def test_a_camera_that_never_comes_back_loses_the_rest_of_the_plan(rig, tmp_path, monkeypatch):
    monkeypatch.setattr(acquisition, "QUIET_S", 0.6)
    rig.speed = 1
    rig.unplugged = range(60, 10**6)
    result = fleeting.load(run_session(tmp_path, seconds=1.004))
    assert (len(result.frames), lost_by_cause(result)) == (60, {"transport": 40})


def test_a_trigger_may_be_slow_to_start(rig, tmp_path, monkeypatch):
    monkeypatch.setattr(acquisition, "QUIET_S", 0.5)
    monkeypatch.setattr(acquisition, "OPENING_S", 0.5)
    pulses = rig.frames
    rig.count = 50

    def frames():
        yield from (time.sleep(0.05) for _ in range(25))
        yield from pulses()

    rig.frames = frames
    with fleeting.Session("sim", out=tmp_path, trigger="Line1", fps=100) as session:
        session.mark("early")
        list(session)
    result = fleeting.load(session.folder)
    assert (len(result.frames), lost_by_cause(result), len(rig.requests)) == (50, {}, 1)
    assert result.markers.time_s[0] < -1


def test_stalled_analysis_skips_and_costs_no_frame(rig, frames, video, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(ring_buffer, "RING_S", 1.5)
    with monkeypatch.context() as patch:
        at_call(patch, Pipeline, "push", stalling(0.8, at=10))
        folder = run_session(tmp_path)
        result = fleeting.load(folder)
    assert result.run["frames_by_status"]["skipped"] > 200
    assert (list(result.frames.frame), lost_by_cause(result), result.frames.status.iloc[-1]) == (
        list(range(600)),
        {},
        "ok",
    )
    assert np.array_equal(recorded_frames(folder), frames)
    assert "fell behind" in caplog.text
    assert fleeting.analyze(folder).events.equals(fleeting.analyze(video).events)


def test_a_stalled_disk_overflows_the_ring_and_says_so(rig, frames, tmp_path, monkeypatch):
    monkeypatch.setattr(ring_buffer, "RING_S", 1)
    at_call(monkeypatch, VideoPart, "write", stalling(0.8, at=50))
    folder = run_session(tmp_path)
    result = fleeting.load(folder)
    assert lost_by_cause(result) == {"ring": 600 - len(result.frames)}
    assert np.array_equal(recorded_frames(folder), frames[result.frames.device_id])
    assert result.losses.before_frame[0] == 150


def test_an_encoder_that_fails_once_costs_nothing(rig, frames, tmp_path, monkeypatch, caplog):
    at_call(monkeypatch, VideoPart, "write", raising(av.error.ExternalError(1, "encoder broke"), [100]))
    assert np.array_equal(recorded_frames(run_session(tmp_path)), frames)
    assert "encoder broke" in caplog.text


@pytest.mark.parametrize("error", [av.error.ExternalError(1, "encoder broke"), OSError(errno.ENOSPC, "No space left")])
def test_a_recorder_that_cannot_go_on_ends_the_session_and_counts_the_rest(rig, frames, tmp_path, monkeypatch, error):
    at_call(monkeypatch, VideoPart, "write", raising(error, range(200, 10**6)))
    folder = run_to_failure(tmp_path, f"recording failed.*{error.strerror}")
    result = fleeting.load(folder)
    assert np.array_equal(recorded_frames(folder), frames[:200])
    assert lost_by_cause(result) == {"disk": len(result.frames) - 200}
    assert "4" in set(result.events.aus)


def test_it_stops_cleanly_before_the_disk_is_full(rig, frames, tmp_path, monkeypatch, caplog):
    is_full = threading.Event()

    def fill_disk_at_frame_200(n, grab):
        if n == 200:
            is_full.set()
        return grab

    def usage(_):
        spare_bytes = 0 if is_full.is_set() else 10**9
        return SimpleNamespace(free=config.RESERVE_BYTES + spare_bytes)

    rig.alter = fill_disk_at_frame_200
    monkeypatch.setattr(shutil, "disk_usage", usage)
    folder = run_to_failure(tmp_path, "all but full")
    result = fleeting.load(folder)
    assert 200 <= len(result.frames) < 600
    assert np.array_equal(recorded_frames(folder), frames[: len(result.frames)])
    assert (lost_by_cause(result), "more minutes" in caplog.text) == ({}, True)


@pytest.mark.parametrize(
    ("owner", "name", "message"),
    [
        (Pipeline, "push", "analysis failed"),
        (ResultsWriter, "append", "results failed"),
        (writer, "sync", "disk failed"),
    ],
)
def test_an_error_in_a_thread_is_told_and_the_recording_goes_on(
    rig, frames, tmp_path, monkeypatch, caplog, owner, name, message
):
    monkeypatch.setattr(controller, "SYNC_S", 0.05)
    at_call(monkeypatch, owner, name, raising(ZeroDivisionError("surprise"), [12]))
    folder = run_to_failure(tmp_path, f"{message}.*surprise")
    assert "surprise" in caplog.text
    assert "Traceback" in caplog.text
    assert np.array_equal(recorded_frames(folder), frames)
    assert list(load_without_warnings(folder).frames.frame) == list(range(600))


def test_the_command_shows_the_traceback_of_a_bug(rig, frames, tmp_path, monkeypatch):
    at_call(monkeypatch, Pipeline, "push", raising(ZeroDivisionError("surprise"), [12]))
    done = CliRunner().invoke(cli, ["live", "--headless", "--camera", "sim", "--out", str(tmp_path)])
    assert done.exit_code == 1
    assert "The analysis failed" in done.output
    assert "Traceback" in done.output
    assert np.array_equal(recorded_frames(next(tmp_path.iterdir())), frames)


def test_markers_that_cannot_be_written_do_not_end_the_recording(rig, frames, tmp_path, monkeypatch, caplog):
    at_call(monkeypatch, CsvAppender, "add", raising(PermissionError(13, "locked"), [0]))
    session = fleeting.Session("sim", out=tmp_path)
    session.mark("first")
    with pytest.raises(fleeting.SessionError, match="markers failed"):
        list(session)
    assert "Traceback" not in caplog.text
    assert np.array_equal(recorded_frames(session.folder), frames)


def test_an_error_in_the_driver_ends_the_session_whole(rig, frames, tmp_path):
    rig.alter = lambda n, grab: grab if n < 150 else 1 / 0
    folder = run_to_failure(tmp_path, "camera failed")
    assert np.array_equal(recorded_frames(folder), frames[:150])
    assert (fleeting.load(folder).run["complete"], rig.open_now) == (True, 0)


def test_analysis_that_is_stuck_for_good_is_given_up(rig, tmp_path, monkeypatch):
    monkeypatch.setattr(controller, "STUCK_S", 0.3)

    def hang(call):
        if call == 20:
            rig.hung.wait()

    at_call(monkeypatch, Pipeline, "push", hang)
    statuses = fleeting.load(run_to_failure(tmp_path, "stuck")).frames.status
    assert (len(statuses), statuses.iloc[0], statuses.iloc[-1]) == (600, "ok", "skipped")


def start_command(video, out):
    """Start `fleeting live` in a process, and return once it is recording."""
    command = [sys.executable, "-m", "fleeting", "live", "--headless", "--camera", f"replay:{video}", "--out", out]
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)
    assert any(line.startswith("Recording to") for line in process.stdout)
    return process


@pytest.mark.parametrize("after_s", np.random.default_rng(4).uniform([0.7, 2, 3.5], [2, 3.5, 5.5]).round(3))
def test_kill_9_costs_under_half_a_second(video, frames, tmp_path, after_s):
    with start_command(video, tmp_path) as process:
        time.sleep(after_s)
        killed = time.perf_counter()
        process.kill()
    (folder,) = tmp_path.iterdir()
    with pytest.warns(UserWarning, match="did not end"):
        result = fleeting.load(folder)
    measured = result.frames.query("status == 'ok'")
    assert measured.capture_host_s.iloc[-1] > killed - 0.5
    assert np.array_equal(recorded_frames(folder), frames[: result.run["frames"]])
    with av.open(str(next(folder.glob("video/*")))) as plain:
        assert sum(1 for _ in plain.demux(video=0)) >= len(result.frames)
    whole = fleeting.analyze(video).events
    assert set(whole.onset_s) >= set(result.events.onset_s) >= set(whole.onset_s[whole.offset_s < after_s - 0.8])
    assert len(fleeting.analyze(folder).frames) == len(result.frames)


def test_files_torn_by_a_power_cut_still_open(rig, frames, tmp_path):
    rig.count = 200
    folder = run_session(tmp_path)
    (part,) = folder.glob("video/*")
    part.write_bytes(part.read_bytes()[: part.stat().st_size * 3 // 4])
    for name, tail in ("times.bin", bytes(1000)), ("losses.csv", b"200,2.0,tra"), ("markers.csv", b"1.5,hal"):
        with (folder / name).open("ab") as file:
            file.write(tail)
    with pytest.warns(UserWarning, match="were skipped|truncated"):
        result = fleeting.analyze(folder)
    whole = [pixels for _, pixels in Recording(folder).read_frames() if pixels is not None]
    assert len(whole) > 145 and np.array_equal(whole, frames[: len(whole)])
    assert (len(result.frames), len(result.losses), len(result.markers)) == (200, 0, 0)


@pytest.mark.skipif(sys.platform == "win32", reason="a child cannot be sent Ctrl-C there")
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_ends_a_session_whole(video, frames, tmp_path, ending, request):
    before = signal.signal(ending, signal.default_int_handler)  # a run in the background passes on an ignored SIGINT
    request.addfinalizer(lambda: signal.signal(ending, before))
    with start_command(video, tmp_path) as process:
        assert "micro  AU 4" in process.stdout.readline()
        process.send_signal(ending)
        assert "No frame was lost" in process.stdout.read()
    folder = next(tmp_path.iterdir())
    result = fleeting.load(folder)
    assert (process.returncode, result.events.aus[0]) == (0, "4")
    assert len(result.frames) < 600 and np.array_equal(recorded_frames(folder), frames[: len(result.frames)])


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--camera eye", 1, "is no camera"),
        ("--camera sim --region 1,2", 2, "four pixel counts"),
        ("--camera sim --rotate 45", 2, "0, 90, 180 or 270"),
        ("--camera sim --trigger Line1", 2, "--fps"),
    ],
)
def test_the_command_names_what_is_wrong(rig, tmp_path, options, status, message):
    done = CliRunner().invoke(cli, ["live", "--headless", "--out", str(tmp_path), *options.split()])
    assert (done.exit_code, message in done.output) == (status, True)


def test_the_doctor_says_how_to_mend(tmp_path, monkeypatch):
    monkeypatch.setattr(doctor, "USB_MEMORY", tmp_path / "usbfs_memory_mb")
    monkeypatch.setattr(doctor, "TRIAL_MB", 2)
    monkeypatch.setattr(doctor, "RECORDING_MB_S", 1e-3)
    doctor.USB_MEMORY.write_text("1000\n")
    assert CliRunner().invoke(cli, ["doctor", "--out", str(tmp_path)]).exit_code == 0
    doctor.USB_MEMORY.write_text("16\n")
    monkeypatch.setenv("FLEETING_MODELS", str(tmp_path))
    monkeypatch.setitem(sys.modules, "pylsl", None)
    done = CliRunner().invoke(cli, ["doctor", "--out", __file__])
    assert done.exit_code == 1
    assert all(cure in done.output for cure in ("echo 1000", "run: fleeting models", '".[lsl]"', "another --out"))
