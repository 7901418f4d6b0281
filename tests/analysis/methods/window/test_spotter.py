"""The default method, on simulated faces whose movements are known."""

import numpy as np
import pytest

from fleeting.analysis.action_units import BOTH_SIDES
from fleeting.analysis.events import match_by_overlap
from fleeting.analysis.face.geometry import RIGHT
from fleeting.analysis.face.regions import REGION_NAMES
from fleeting.analysis.methods.window.features import FEATURES
from fleeting.analysis.methods.window.network import Network
from fleeting.analysis.simulation.render import Scene
from fleeting.analysis.simulation.rig import Rig
from fleeting.analysis.simulation.script import Movement
from tests.acts import FPS, SCRIPT, blink, finals, micro, run


def test_it_names_places_and_times_what_was_filmed(engine, frames):
    found = finals(run(engine, frames)[1])
    assert [(e.kind, e.aus) for e in found] == [("micro", "4"), ("micro", "L12"), ("blink", "45"), ("macro", "15")]
    assert found[1].regions.startswith("mouth_corner_left")
    for event, scripted in zip(found[:2], SCRIPT, strict=False):
        want_s = scripted.onset_s + np.array([0, 0.12, 0.3])
        assert (event.onset_s, event.apex_s, event.offset_s) == pytest.approx(want_s, abs=0.025)
        assert event.onset_frame == round(event.onset_s * FPS)
        assert 0.4 < event.amplitude_px / (scripted.amplitude * 80) < 1.1
        phases = event.onset_phase_ms + event.apex_phase_ms + event.offset_phase_ms
        assert phases == pytest.approx(1000 * (event.offset_s - event.onset_s), abs=0.5)


@pytest.mark.parametrize("fps", [25, 60, 500])
def test_one_model_serves_every_rate(engine, film, fps):
    script = [micro(2, 0.7, (RIGHT,))]
    found = finals(run(engine, film(script, 1.6, fps=fps), fps=fps)[1])
    assert [event.aus for event in found] == ["R2"]
    assert match_by_overlap(script, found)


def test_a_resting_face_under_a_flickering_lamp_gives_nothing(engine, film):
    _, events = run(engine, film([], 8, flicker=0.05, restless=1.5, noise=4, gaze=0.03))
    assert finals(events) == []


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
    outside_forehead = ["forehead" not in name for name in REGION_NAMES]  # her own fringe covers her forehead
    marked_when_covered = []
    measured_when_clear = []
    for seed in range(4):
        scene = Scene(np.random.default_rng(seed), portrait, [], Rig(30, 70, **{prop: True}), 8)
        rows, _ = run(engine, np.array(list(scene.frames())), fps=30)
        marked = np.isnan(rows["bins"][..., 0])
        covered = scene.covered()
        clear = (covered == 0) & (rows["status"] == 0)[:, None] & outside_forehead
        marked_when_covered.extend(marked[covered > 0.9])
        measured_when_clear.extend(~marked[clear])
    assert np.mean(marked_when_covered) > 0.6
    assert np.mean(measured_when_clear) > 0.95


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
    streamed = np.vstack([network(features[:7]), network(features[7:])])
    np.testing.assert_allclose(streamed, layer(model.exit, state), atol=2e-3)
