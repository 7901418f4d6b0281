"""The pipeline as a whole: what may not change its results, and how it loses and finds a face."""

import threading
import tracemalloc
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from copy import copy

import cv2
import numpy as np
import pytest

from fleeting.analysis.face.geometry import to_head_columns
from fleeting.analysis.face.regions import REGION_NAMES
from fleeting.analysis.pipeline import Pipeline, Update
from fleeting.analysis.settings import Settings, Status, pose_status
from fleeting.analysis.tracking.drift import CHECK_EVERY_S
from fleeting.kernels.backends.cpu import CpuBackend
from tests.acts import FPS, finals, make_chunk, run, updates
from tests.kernels.lazy_streams import LazyStreams


@pytest.fixture(scope="module")
def troubled(frames):
    """The face vanishes in the middle of the macro-expression, and comes back."""
    pixels = frames.copy()
    pixels[420:450] = 0
    return pixels


@pytest.mark.parametrize("size", [1, 7, 256])
def test_chunk_size_changes_nothing(engine, troubled, size):
    want_rows, want_events = run(engine, troubled, size=len(troubled), gaps=(130, 131, 256))
    rows, events = run(engine, troubled, size=size, gaps=(130, 131, 256))
    assert len(finals(want_events)) >= 3
    assert repr(events) == repr(want_events)
    assert rows.tobytes() == want_rows.tobytes()


@pytest.mark.parametrize("size", [1, 45, 600])
def test_cudas_order_of_work_changes_nothing(engine, troubled, size):
    lazy = copy(engine)
    lazy.backend = LazyStreams()
    rows, events = run(lazy, troubled, size=size)
    want_rows, want_events = run(engine, troubled)
    assert repr(events) == repr(want_events)
    assert rows.tobytes() == want_rows.tobytes()
    assert (lazy.backend.replays > 500) == (size == 1)


@pytest.mark.parametrize("threads", [1, 5])
def test_the_number_of_threads_changes_nothing(engine, troubled, threads):
    other = copy(engine)
    other.backend = CpuBackend()
    other.backend.parallel_frames = threads
    assert run(other, troubled)[0].tobytes() == run(engine, troubled)[0].tobytes()


def test_a_face_that_fades_away_too_slowly_for_the_stabilizer_is_lost_by_its_landmarks(engine, frames):
    still = frames[0].astype(np.float32)
    scrambled = still[::-1, ::-1].T.copy()
    fractions = np.clip(np.arange(400) / 100 - 0.5, 0, 1)
    scrambled = cv2.resize(np.roll(scrambled, len(scrambled) // 2, (0, 1)), still.shape[::-1])
    fading = np.array([still + fraction * (scrambled - still) for fraction in fractions])
    rows, _ = run(engine, fading.astype(np.uint8))
    assert (rows["status"][:60] == Status.OK).all()
    assert (rows["status"][150 + round(2 * CHECK_EVERY_S * FPS) :] != Status.OK).all()


def test_the_future_changes_nothing(engine, frames):
    rows, events = run(engine, frames)
    early_rows, early_events = run(engine, frames[:250], finish=False)
    assert len(early_rows) > 245
    assert len(finals(early_events)) == 2
    assert early_rows.tobytes() == rows[: len(early_rows)].tobytes()
    assert repr(early_events) == repr(events[: len(early_events)])


def test_a_lost_face_is_found_again_and_every_frame_has_its_row(engine, troubled):
    rows, events = run(engine, troubled)
    np.testing.assert_array_equal(rows["frame"], np.arange(len(troubled)))
    assert (rows["status"][:420] == Status.OK).all()
    assert (rows["status"][420:450] == Status.NO_FACE).all()
    assert (rows["status"][460:] == Status.OK).all()
    assert np.isnan(rows["bins"][420:450]).all()
    assert not any(event.onset_frame < 450 and event.offset_frame >= 420 for event in finals(events))
    early_macros = [event for event in finals(events) if event.kind == "macro" and event.onset_frame < 420]
    assert [(event.cut, event.offset_frame) for event in early_macros] == [(True, 419)]


@pytest.mark.parametrize("gap", [185, 195, 202, 208, 440])
def test_no_event_spans_a_gap(engine, frames, gap):
    rows, events = run(engine, frames, gaps=(gap,))
    assert (rows["status"] == Status.OK).all()
    assert len(finals(events)) >= 3
    for event in finals(events):
        assert event.onset_frame <= event.apex_frame <= event.offset_frame
        assert not event.onset_frame < gap <= event.offset_frame


def test_a_failed_pipeline_is_replaced_by_one_that_continues_its_numbering(engine, frames):
    def make_pipeline(backend, **numbering):
        model = engine.model.classifier
        return Pipeline(backend, engine.landmarker, model, settings=engine.settings, fps=FPS, **numbering)

    def fail(*_, **__):
        raise RuntimeError("the GPU is gone")

    threads_before = set(threading.enumerate())
    backend = LazyStreams()
    failed = make_pipeline(backend)
    early = failed.push(make_chunk(frames[:150]))
    backend.copy = fail
    with pytest.raises(RuntimeError, match="the GPU is gone"):
        failed.push(make_chunk(frames[150:200], 150))
    failed.abandon()
    assert set(threading.enumerate()) <= threads_before

    pipeline = make_pipeline(engine.backend, first_frame=150, event_ids=failed.event_ids)
    late = Update.join([pipeline.push(make_chunk(frames[150:], 150)), pipeline.finish()])
    np.testing.assert_array_equal(late.rows[0]["frame"], np.arange(150, len(frames)))
    assert (late.rows[0]["status"] == Status.OK).all()
    assert max(event.id for event in early.events) < min(event.id for event in late.events)
    assert len(late.final) >= 3
    assert all(abs(event.onset_frame - event.onset_s * FPS) <= 0.51 for event in late.final)


def test_every_alert_is_settled_once(engine, troubled):
    states = defaultdict(list)
    for event in run(engine, troubled, gaps=(200,))[1]:
        states[event.id].append(event.state)
    assert ["provisional", "final"] in states.values()
    assert all(seen in (["final"], ["provisional", "final"], ["provisional", "withdrawn"]) for seen in states.values())


def test_alerts_and_events_come_promptly(engine, frames):
    arrivals = []
    for frame, update in enumerate(updates(engine, frames[:160], size=1)):
        arrivals += [(event, frame / FPS) for event in update.events]
    (alert, alert_s), (event, event_s) = arrivals
    assert (alert.state, event.state, alert.id) == ("provisional", "final", event.id)
    assert alert_s < event.apex_s + 0.15
    assert event_s < event.offset_s + 0.3


def test_a_small_face_is_not_measured(engine, frames):
    small = np.array([cv2.resize(frame, None, fx=0.4, fy=0.4, interpolation=cv2.INTER_AREA) for frame in frames[:150]])
    rows, events = run(engine, small)
    assert (rows["status"] == Status.TOO_SMALL).all()
    assert events == []


@pytest.mark.parametrize(("degrees", "status"), [(20, Status.OK), (40, Status.TURNED_AWAY), (-40, Status.TURNED_AWAY)])
def test_a_turned_face_is_not_measured(degrees, status):
    cos = np.cos(np.radians(degrees))
    sin = np.sin(np.radians(degrees))
    head = to_head_columns(100 * np.array([[cos, 0, -sin, 1], [0, 1, 0, 1]]))
    np.testing.assert_allclose(head[2:], (100, degrees, 0, 0), atol=1e-6)
    assert pose_status(head, Settings()) == status


def test_a_face_that_drifts_across_the_frame_is_held(engine, frames):
    shifts = np.linspace(0, 150, 300)
    moving = np.array(
        [cv2.warpAffine(frames[0], np.array([[1, 0, x], [0, 1, 0]]), (400, 272), borderMode=1) for x in shifts]
    )
    rows, events = run(engine, moving)
    assert np.ptp(rows["head"][:, 0] - shifts) < 0.5
    assert [event.kind for event in events] == ["head"]


def test_a_region_outside_the_frame_is_not_measured(engine, frames):
    rows, events = run(engine, frames[:250, :205])
    assert np.isnan(rows["bins"][:, REGION_NAMES.index("chin")]).all()
    assert np.isfinite(rows["bins"][:, REGION_NAMES.index("brow_left")]).all()
    assert finals(events)[0].aus == "4"


def test_it_keeps_to_one_person(engine, samples):
    def face(name, scale):
        image = cv2.imread(str(samples / "portraits" / f"{name}_neutral.jpg"), cv2.IMREAD_GRAYSCALE)
        return cv2.warpAffine(
            image, cv2.getRotationMatrix2D((-10, -10), 0, scale) - [0, 0, 70], (360, 400), borderMode=1
        )

    subject = face("002", 0.62)
    other = face("004", 0.55)
    nobody = np.full((400, 360), 200, np.uint8)
    scenes = [(subject, other)] * 30 + [(nobody, other)] * 30 + [(face("004", 0.7), subject)] * 30
    rows, _ = run(engine, np.array([np.hstack(scene) for scene in scenes]), fps=30)
    assert (rows["head"][:30, 0] < 360).all()
    assert (rows["status"][30:60] == Status.OTHER_PERSON).all()
    assert (rows["head"][65:, 0] > 360).all()


def submit_inline(_executor, function, *arguments):
    """Stand in for an executor's `submit`, but do the work at once, on the caller's thread."""
    future = Future()
    future.set_result(function(*arguments))
    return future


def test_state_is_bounded(engine, frames, monkeypatch):
    # A landmark check that was still running would add its temporary arrays to some of the samples.
    monkeypatch.setattr(ThreadPoolExecutor, "submit", submit_inline)
    loop = np.concatenate([frames[::4], frames[::-4]])
    pipeline = engine.make_pipeline(25)
    used = []
    tracemalloc.start()
    for turn in range(12):
        pipeline.push(make_chunk(loop, turn * len(loop), fps=25))
        used.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(used[8:]) < max(used[2:6]) + 200_000
