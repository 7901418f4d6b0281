"""A session whose GPU fails goes on with the CPU. A CPU backend that fails to order stands in for the GPU."""

import threading
import time
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

import fleeting
from fleeting.analysis.methods.window.spotter import WindowSpotter
from fleeting.analysis.pipeline import Pipeline
from fleeting.analysis.settings import Status
from fleeting.app import engine as engine_module
from fleeting.app.live import processor
from fleeting.app.live.config import SessionConfig
from fleeting.app.live.controller import SessionController
from fleeting.camera import ring_buffer
from fleeting.camera.chunk import FaceSelection
from fleeting.camera.files.recording import BACKEND_CHANGES, Recording
from fleeting.kernels.backends.cpu import CpuBackend
from fleeting.kernels.params import BackendError
from tests.acts import make_chunk
from tests.app.live.test_session import recorded_frames

pytestmark = pytest.mark.usefixtures("engine")

REASON = "the GPU fell off the bus"


class DriverError(Exception):
    """What the stand-in raises in place of CuPy's errors. Only `translate_errors` makes it a `BackendError`."""


class StandInGpu(CpuBackend):
    name = "stand-in"

    def __init__(self):
        super().__init__()
        self.is_broken = False

    def check(self):
        if self.is_broken:
            raise DriverError(REASON)

    def run(self, *arguments, **options):
        self.check()
        super().run(*arguments, **options)

    @contextmanager
    def translate_errors(self):
        try:
            yield
        except DriverError as error:
            raise BackendError(str(error)) from error


@pytest.fixture
def gpu(monkeypatch):
    """The backend that an engine gets unless it asks for the CPU."""
    stand_in = StandInGpu()
    choose_backend = engine_module.choose_backend

    def choose(name, *arguments):
        return choose_backend(name) if name == "cpu" else (stand_in, "found a stand-in")

    monkeypatch.setattr(engine_module, "choose_backend", choose)
    return stand_in


def in_session():
    """Return whether the caller is one of a session's threads. The main thread only warms up and replays."""
    return threading.current_thread() is not threading.main_thread()


def break_when(monkeypatch, gpu, condition):
    """Break the GPU after the first push of a session for which `condition(chunk, update)` holds."""
    push = Pipeline.push

    def push_and_break(pipeline, chunk):
        update = push(pipeline, chunk)
        if in_session() and condition(chunk, update):
            gpu.is_broken = True
        return update

    monkeypatch.setattr(Pipeline, "push", push_and_break)


def break_at_frame(monkeypatch, gpu, frame):
    break_when(monkeypatch, gpu, lambda chunk, _: chunk.ids[-1] >= frame)


def check_fallback(folder, frames):
    """Check what must hold after any fallback. Return the session's results, and the frame where the CPU began."""
    live = fleeting.load(folder)
    (change,) = live.run["backend_changes"]
    assert live.run["backend"] == "stand-in"
    assert change["backend"] == "cpu"
    assert change["reason"] == REASON
    assert list(live.frames.frame) == list(range(len(frames)))
    assert live.frames.time_s.to_numpy() == pytest.approx(np.arange(len(frames)) / 100)
    assert live.run["frames_lost"] == 0
    assert np.array_equal(recorded_frames(folder), frames)

    first = change["frame"]
    assert live.frames.status[first - 1] == "skipped"
    assert "skipped" not in set(live.frames.status[first:])
    again = fleeting.analyze(folder, backend="cpu")
    assert "backend_changes" not in again.run
    assert "skipped" not in set(again.frames.status)
    pd.testing.assert_frame_equal(live.frames[first:], again.frames[first:], check_exact=True)
    later_events = [result.events.query(f"onset_frame >= {first}").reset_index(drop=True) for result in (live, again)]
    pd.testing.assert_frame_equal(*later_events, check_exact=True)
    return live, first


def test_the_cpu_takes_over_and_the_open_alert_is_withdrawn(rig, gpu, frames, tmp_path, monkeypatch, caplog):
    rig.speed = 1  # so that an alert and its final event come in different pushes
    break_when(monkeypatch, gpu, lambda _, update: any(event.state == "provisional" for event in update.events))
    threads = threading.active_count()
    with fleeting.Session("sim", out=tmp_path, alerts=True) as session:
        events = list(session)
    live, first = check_fallback(session.folder, frames)

    micro = [event for event in events if event.kind == "micro"]
    assert [event.state for event in micro] == ["provisional", "withdrawn", "provisional", "final"]
    assert micro[0].id == micro[1].id
    settled_ids = [event.id for event in events if event.state != "provisional"]
    assert len(set(settled_ids)) == len(settled_ids)
    assert list(live.events.query("kind == 'micro'").aus) == ["L12"]
    assert set(live.frames.status[first:]) == {"ok"}
    assert session.health().skipped == live.run["frames_by_status"]["skipped"]
    assert caplog.text.count("goes on with the CPU") == 1
    assert REASON in caplog.text
    assert threading.active_count() == threads


def test_frames_that_pass_during_a_slow_switch_are_skipped(rig, gpu, frames, tmp_path, monkeypatch):
    def open_cpu_slowly():
        time.sleep(0.6)
        return CpuBackend()

    monkeypatch.setattr(ring_buffer, "RING_S", 1.5)
    monkeypatch.setattr(processor, "open_cpu", open_cpu_slowly)
    break_at_frame(monkeypatch, gpu, 30)
    with fleeting.Session("sim", out=tmp_path) as session:
        list(session)
    live, first = check_fallback(session.folder, frames)
    assert first > 180
    assert set(live.frames.status[60:first]) == {"skipped"}
    assert session.health().skipped == live.run["frames_by_status"]["skipped"]


def test_a_failure_in_the_spotter_is_covered_too(rig, gpu, frames, tmp_path, monkeypatch):
    push = WindowSpotter.push

    def push_or_fail(spotter, measurements):
        if in_session() and measurements.first_frame >= 130 and not gpu.is_broken:
            gpu.is_broken = True
            gpu.check()
        return push(spotter, measurements)

    monkeypatch.setattr(WindowSpotter, "push", push_or_fail)
    with fleeting.Session("sim", out=tmp_path) as session:
        list(session)
    check_fallback(session.folder, frames)


def test_the_chosen_person_is_followed_afterwards(rig, gpu, film, frames, tmp_path, monkeypatch):
    """The other face is larger, so a pipeline that knew nobody would take it."""
    subject = frames[:250]
    other = film([], 0.1, eye_px=100)[0, :, ::-1]
    _, height, width = subject.shape
    both = np.zeros((250, max(height, len(other)), width + other.shape[1]), np.uint8)
    both[:, :height, :width] = subject
    both[:, : len(other), width:] = other
    rig.images = both
    rig.count = 250
    rig.speed = 1
    break_at_frame(monkeypatch, gpu, 130)
    updates = []
    config = SessionConfig("sim", out=tmp_path, face=(width / 2, height / 2))
    controller = SessionController(config, notify=lambda _: None, on_update=updates.append)
    assert controller.backend_name == "stand-in"
    controller.finished.wait()
    assert controller.backend_name == "cpu"
    assert not controller.threads.problems
    _, first = check_fallback(controller.writer.folder, both)
    later_rows = np.concatenate([rows for update in updates for rows in update.rows])[first:]
    assert (later_rows["status"] == Status.OK).all()
    assert (later_rows["centre_px"][..., 0] < width).all()


def test_a_choice_of_face_outlives_a_failure_as_it_takes_effect(engine, gpu, frames):
    failed = Pipeline(gpu, engine.landmarker, engine.model.classifier, engine.settings, 100)
    failed.push(make_chunk(frames[:20]))
    failed.choices.append(FaceSelection(20, 0, 0))  # nobody is in the corner
    gpu.is_broken = True
    with pytest.raises(BackendError):
        failed.push(make_chunk(frames[20:30], 20))
    failed.abandon()
    pipeline = failed.continue_on(engine.backend, first_frame=30)
    (rows,) = pipeline.push(make_chunk(frames[30:32], 30)).rows
    pipeline.finish()
    assert (rows["status"] == Status.OTHER_PERSON).all()


def test_a_failure_after_the_last_frame_is_on_record(rig, gpu, tmp_path, monkeypatch):
    rig.count = 100
    break_at_frame(monkeypatch, gpu, 99)
    with fleeting.Session("sim", out=tmp_path) as session:
        list(session)
    live = fleeting.load(session.folder)
    assert live.run["backend_changes"] == [{"frame": 100, "backend": "cpu", "reason": REASON}]
    assert list(live.frames.frame) == list(range(100))
    assert live.frames.status[99] == "skipped"
    assert fleeting.analyze(session.folder, backend="cpu").run["measured_share"] == 1

    for torn in b"", bytes(100):  # as a power cut can leave it
        (session.folder / BACKEND_CHANGES).write_bytes(torn)
        assert Recording(session.folder).backend_changes == []


def test_a_gpu_that_fails_before_the_start_is_refused_only_if_it_was_asked_for(rig, gpu, tmp_path, caplog):
    rig.count = 50
    gpu.is_broken = True
    with fleeting.Session("sim", out=tmp_path) as session:
        list(session)
    run = fleeting.load(session.folder).run
    assert (run["backend"], run["backend_reason"], run["measured_share"]) == ("cpu", REASON, 1)
    assert "this session uses the CPU" in caplog.text
    assert not (session.folder / BACKEND_CHANGES).exists()
    with pytest.raises(BackendError, match=REASON):
        fleeting.Session("sim", out=tmp_path, trigger="Line1", fps=100, backend="cuda")
    assert rig.open_now == 0
