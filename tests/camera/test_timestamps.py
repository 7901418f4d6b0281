import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleeting.camera.interface import GrabResult
from fleeting.camera.timestamps import FrameClock

PIXELS = np.zeros((1, 1), np.uint8)


def keep_frames(frame_clock, ids, device_s, host_s):
    """Feed frames to the clock, and return their metadata."""
    kept = []
    for number, device, host in zip(ids, device_s, host_s, strict=True):
        frame_clock.add_frame(GrabResult(PIXELS, number, device), host)
        kept.append(frame_clock.keep())
    return kept


@pytest.mark.parametrize("clocked", [True, False])
@pytest.mark.parametrize("ids", [(65534, 65535, 1, 2), (65534, 65535, 0, 1), (2**32 - 2, 2**32 - 1, 0, 1)])
def test_ids_that_wrap_are_no_loss(ids, clocked):
    frame_clock = FrameClock(200)
    times = np.arange(4) / 200
    kept = keep_frames(frame_clock, ids, 9 + times if clocked else [None] * 4, 70 + times)
    assert not any(frame_clock.lost.values())
    assert not any(frame.gap for frame in kept)
    assert [frame.time_s for frame in kept] == pytest.approx(times)


@pytest.mark.parametrize(("ids", "frames", "lost"), [((65534, 2), 3, 2), ((65534, 2), 4, 3), ((65535, 1), 2, 1)])
def test_a_loss_across_a_wrap_is_counted_by_the_clock(ids, frames, lost):
    times = np.array([0, frames / 200])
    assert keep_frames(FrameClock(200), ids, 9 + times, 70 + times)[1].lost == {"transport": lost}


def test_ids_that_start_afresh_are_a_gap_but_not_thousands_lost():
    times = np.arange(4) / 200
    frame_clock = FrameClock(200)
    kept = keep_frames(frame_clock, (700, 701, 0, 1), 9 + times, 70 + times)
    assert [frame.gap for frame in kept] == [False, False, True, False]
    assert sum(frame_clock.lost.values()) == 0


@pytest.mark.parametrize("jump_s", [-3600, -0.005, 3600])
def test_a_clock_that_jumps_is_a_gap_and_time_goes_on(jump_s):
    times = np.arange(10) / 200
    frame_clock = FrameClock(200)
    kept = keep_frames(frame_clock, range(10), 5000 + times + jump_s * (np.arange(10) >= 5), 70 + times)
    assert [frame.time_s for frame in kept] == pytest.approx(times)
    assert [n for n, frame in enumerate(kept) if frame.gap] == [5]
    assert sum(frame_clock.lost.values()) == 0


def test_a_paused_trigger_is_a_gap_but_no_loss():
    times = np.array([0, 0.005, 30, 30.005])
    frame_clock = FrameClock(200, triggered=True)
    kept = keep_frames(frame_clock, range(4), 9 + times, 70 + times)
    assert [(frame.time_s, frame.gap) for frame in kept] == list(zip(times, [False, False, True, False], strict=True))
    assert not any(frame_clock.lost.values())


def test_a_free_camera_that_pauses_has_lost_frames_though_its_ids_go_on():
    times = np.array([0, 1, 101, 102]) / 200
    kept = keep_frames(FrameClock(200), range(4), 9 + times, 70 + times)
    assert [frame.lost for frame in kept] == [{}, {}, {"transport": 99}, {}]


def test_a_clock_that_steps_a_little_ahead_of_the_host_is_no_loss():
    times = np.arange(4) / 200
    frame_clock = FrameClock(200)
    kept = keep_frames(frame_clock, range(4), 9 + times + 0.2 * (times > 0.007), 70 + times)
    assert [frame.gap for frame in kept] == [False, False, True, False]
    assert sum(frame_clock.lost.values()) == 0


def test_a_camera_with_no_ids_shows_its_losses_in_time():
    times = np.array([0, 1, 3, 4, 10]) / 30
    frame_clock = FrameClock(30)
    keep_frames(frame_clock, [None] * 5, 9 + times, 70 + times)
    assert (frame_clock.lost["transport"], frame_clock.uneven_intervals) == (5, 1)


@given(st.lists(st.sampled_from(["kept", "kept", "transport", "failed_grab", "ring"]), max_size=200), st.booleans())
def test_the_counts_add_up(fates, clocked):
    frame_clock = FrameClock(200)
    reported = dict.fromkeys(["transport", "failed_grab", "ring", "disk"], 0)
    fates = ["kept", *fates, "kept"]
    for n, fate in enumerate(fates):
        if fate == "failed_grab":
            frame_clock.count_failed_grab()
        elif fate != "transport":
            frame_id = (65500 + n) % 65535 + 1
            device_s = 9 + n / 200 if clocked else None
            frame_clock.add_frame(GrabResult(PIXELS, frame_id, device_s), 70 + n / 200)
            if fate == "ring":
                frame_clock.drop()
                continue
            frame = frame_clock.keep()
            assert (frame.time_s, frame.gap) == (pytest.approx(n / 200), fates[n - 1] != "kept")
            for cause, frames in frame.lost.items():
                reported[cause] += frames
    assert frame_clock.lost == reported == {cause: fates.count(cause) for cause in reported}


@pytest.mark.parametrize("ppm", [100, -100])
def test_a_marker_lands_within_a_frame_after_an_hour_of_drift(ppm):
    """Frames arrive 1 ms late or more, with jitter, and with a stall of 0.4 s every minute."""
    rng = np.random.default_rng(0)
    frame_clock = FrameClock(200)
    frames = 3600 * 200
    device_s = np.arange(frames) / 200
    exposed_s = 500 + device_s / (1 + ppm * 1e-6)
    late_s = 0.001 + rng.exponential(0.0007, frames) + 0.4 * (np.arange(frames) % 12000 == 11950)
    arrived_s = np.maximum.accumulate(exposed_s + late_s)
    worst = 0
    clock_readings = zip(device_s.tolist(), exposed_s.tolist(), arrived_s.tolist(), strict=True)
    for n, (device, exposed, arrived) in enumerate(clock_readings):
        frame_clock.add_frame(GrabResult(PIXELS, n % 65535 + 1, 77 + device), arrived)
        if n > 200:
            worst = max(worst, abs(exposed - frame_clock.lag_s - device))  # a marker made as this frame was exposed
    assert abs(exposed_s[-1] - 500 - device_s[-1]) > 70 / 200
    assert worst < 0.5 / 200
    assert not any(frame_clock.lost.values())


def test_a_camera_that_knows_a_frames_age_takes_the_transfer_out_of_the_lag():
    frame_clock = FrameClock(200)
    for n in range(1000):
        age_s = 0.012 if n % 100 == 0 else 0.0
        frame_clock.add_frame(GrabResult(PIXELS, n, 9 + n / 200, age_s=age_s), 70.012 + n / 200)
    assert frame_clock.lag_s == pytest.approx(70, abs=5e-4)


def test_a_slow_camera_with_no_clock_gets_even_times_and_true_markers():
    host_s = 70 + np.arange(2000) / 180 + np.random.default_rng(0).exponential(0.001, 2000)
    kept = keep_frames(FrameClock(200), range(2000), [None] * 2000, host_s)[500:]
    assert np.diff([frame.time_s for frame in kept]) == pytest.approx(1 / 180, rel=0.05)
    assert max(frame.host_s - frame.capture_host_s for frame in kept) < 0.01
