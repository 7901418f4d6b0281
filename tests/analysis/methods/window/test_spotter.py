import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleeting.analysis.action_units import BOTH_SIDES
from fleeting.analysis.events import match_by_overlap
from fleeting.analysis.face.geometry import RIGHT
from fleeting.analysis.face.regions import FLOW_POINTS, REGION_NAMES, REGIONS
from fleeting.analysis.methods.window.features import FEATURES, NetworkInputs
from fleeting.analysis.methods.window.network import Network
from fleeting.analysis.methods.window.resampling import STEP_HZ, Resampler, step_times
from fleeting.analysis.simulation.render import Scene
from fleeting.analysis.simulation.rig import Rig
from fleeting.analysis.simulation.script import Movement
from fleeting.analysis.time_course import fit_time_course
from fleeting.analysis.tracking.flow import FLOW_CHANNELS
from fleeting.analysis.tracking.segment import Measurements
from tests.acts import FPS, SCRIPT, blink, finals, micro, run


def test_it_names_places_and_times_what_was_filmed(engine, frames):
    found = finals(run(engine, frames)[1])
    assert [(e.kind, e.aus) for e in found] == [("micro", "4"), ("micro", "L12"), ("blink", "45"), ("macro", "15")]
    assert found[1].regions.startswith("mouth_corner_left")
    for event, put in zip(found[:2], SCRIPT, strict=False):
        assert (event.onset_s, event.apex_s, event.offset_s) == pytest.approx(
            put.onset_s + np.array([0, 0.12, 0.3]), abs=0.025
        )
        assert event.onset_frame == round(event.onset_s * FPS)
        assert 0.4 < event.amplitude_px / (put.amplitude * 80) < 1.1
        phases = event.onset_phase_ms + event.apex_phase_ms + event.offset_phase_ms
        assert phases == pytest.approx(1000 * (event.offset_s - event.onset_s), abs=0.5)


@pytest.mark.parametrize("fps", [25, 60, 500])
def test_one_model_serves_every_rate(engine, film, fps):
    script = [micro(2, 0.7, (RIGHT,))]
    found = finals(run(engine, film(script, 1.6, fps=fps), fps=fps)[1])
    assert [event.aus for event in found] == ["R2"]
    assert match_by_overlap(script, found)


def test_a_resting_face_under_a_flickering_lamp_gives_nothing(engine, film):
    assert finals(run(engine, film([], 8, flicker=0.05, restless=1.5, noise=4, gaze=0.03))[1]) == []


def test_a_blink_or_speech_does_not_hide_a_brow(engine, film):
    script = [blink(0.9), micro(1, 0.85), Movement("speech", (), 0.12, 2, 2.1, 4.4, 4.5), micro(4, 3)]
    found = finals(run(engine, film(script, 5.2))[1])
    assert sorted(event.kind for event in found) == ["blink", "micro", "micro", "speech"]
    assert len(match_by_overlap(script, found)) == 4


def test_a_face_held_from_the_start_does_not_stay_the_neutral_one(engine, film):
    script = [Movement("", ((15, BOTH_SIDES),), 0.06, -9, -8, 1, 1.5), micro(15, 4)]
    rows, events = run(engine, film(script, 30, fps=25), fps=25)
    corner = rows["displacement_px"][:, REGION_NAMES.index("mouth_corner_left"), 1]
    assert abs(corner[-1]) < 0.25 * abs(corner[45])
    assert [(e.kind, e.aus) for e in finals(events) if e.offset_s > 2.5] == [("micro", "15")]


@pytest.mark.parametrize("prop", ["hand", "hair"])
def test_a_covered_region_is_not_measured(engine, portrait, prop):
    right = np.zeros(2)
    total = np.zeros(2)
    for seed in range(4):
        scene = Scene(np.random.default_rng(seed), portrait, [], Rig(30, 70, **{prop: True}), 8)
        rows, _ = run(engine, np.array(list(scene.frames())), fps=30)
        marked = np.isnan(rows["bins"][..., 0])
        covered = scene.covered()
        clear = (covered == 0) & (rows["status"] == 0)[:, None] & ["forehead" not in name for name in REGION_NAMES]
        right += marked[covered > 0.9].sum(), (~marked[clear]).sum()  # her own fringe covers her forehead
        total += (covered > 0.9).sum(), clear.sum()
    assert (right / total > (0.6, 0.95)).all()


@given(rise=st.floats(0.04, 0.2), hold=st.floats(0, 0.15), fall=st.floats(0.05, 0.25), back=st.floats(0.6, 1))
def test_the_fit_recovers_a_course(rise, hold, fall, back):
    moments = np.cumsum([0.3, rise, hold, fall])
    times = np.arange(240) / 200
    up, down = (np.sin(np.pi / 2 * np.interp(times, span, (0, 1))) ** 2 for span in (moments[:2], moments[2:]))
    signal = 2 * (up - back * down) + 0.3 * times + np.random.default_rng(0).normal(0, 0.01, len(times))
    course = fit_time_course(times, signal, moments + np.array([0.015, -0.01, 0.01, -0.02]), np.full(4, 0.02))
    assert course.boundaries_s == pytest.approx(moments, abs=0.008)
    assert (course.rise, course.fall) == pytest.approx((2, 2 * back), abs=0.06)


def measurements_of(times_s, flow):
    """Return measurements of a head that stands still, with this flow."""
    frames = len(times_s)
    return Measurements(
        first_frame=0,
        times_s=times_s,
        poses=np.tile(np.eye(2, 4, dtype=np.float32), (frames, 1, 1)),
        bins=np.zeros((frames, len(REGIONS), 32), np.float32),
        flow=flow,
        displacements=np.zeros((frames, len(REGIONS), 2), np.float32),
        in_view=np.ones((frames, len(REGIONS)), bool),
        centres=np.zeros((frames, len(REGIONS), 2), np.float32),
    )


def no_flow(frames):
    return np.zeros((frames, len(FLOW_POINTS), FLOW_CHANNELS), np.float32)


@given(fps=st.floats(10, 600), unevenness=st.floats(0, 0.5))
def test_time_steps_keep_a_steady_speed_at_any_rate(fps, unevenness):
    intervals_s = np.append(0, 1 + unevenness * np.sin(np.arange(40))) / fps
    flow = no_flow(len(intervals_s))
    flow[:, 0, 0] = 3 * intervals_s
    steps, completed = Resampler().push(measurements_of(7 + intervals_s.cumsum(), flow))
    assert completed[-1] == len(steps) > 0
    np.testing.assert_allclose(steps[:, 0], 3 * step_times(0, len(steps)), atol=1e-5)


@pytest.mark.parametrize("frames_per_step", [1, 2, 4])
def test_a_time_step_is_complete_at_the_frame_that_falls_on_its_end(frames_per_step):
    frames = np.arange(2000)
    times_s = frames / (frames_per_step * STEP_HZ)
    completed = Resampler().push(measurements_of(times_s, no_flow(len(frames)))).completed
    np.testing.assert_array_equal(completed, frames // frames_per_step)


def test_batch_sizes_change_no_time_step_and_no_input():
    fps = 40  # so that a frame may complete one time step, or two
    times_s = 7 + np.arange(8) / fps
    flow = np.random.default_rng(0).random(no_flow(8).shape, np.float32) / 100

    def steps_and_inputs(*batches):
        resampler = Resampler()
        inputs = NetworkInputs(fps)
        parts = [resampler.push(measurements_of(times_s[batch], flow[batch])).steps for batch in batches]
        return np.vstack([np.hstack([steps, inputs(steps)]) for steps in parts])

    np.testing.assert_array_equal(steps_and_inputs(slice(1), slice(1, 4), slice(4, 8)), steps_and_inputs(slice(8)))


def test_the_streaming_network_is_a_causal_convolution(engine):
    def layer(matrix, values):
        return values @ matrix[:, :-1].T + matrix[:, -1]

    model = engine.model.classifier.network
    features = np.random.default_rng(0).normal(0, 0.5, (300, FEATURES)).astype(np.float32)
    state = layer(model.entry, features.astype(float))
    for window, mix, dilation in zip(model.windows, model.mixes, model.dilations, strict=True):
        taps = [np.pad(state, ((k * dilation, 0), (0, 0)))[: len(state)] for k in range(3)]
        state = state + layer(mix, np.maximum(layer(window, np.hstack(taps)), 0))
    network = Network(model)
    np.testing.assert_allclose(
        np.vstack([network(features[:7]), network(features[7:])]), layer(model.exit, state), atol=2e-3
    )
