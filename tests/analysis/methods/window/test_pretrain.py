from dataclasses import replace

import numpy as np
import pytest

from fleeting.analysis.action_units import ACTION_UNITS, LOWER_FACE
from fleeting.analysis.face.geometry import LEFT
from fleeting.analysis.methods.window import outputs
from fleeting.analysis.methods.window.augment import EventInjector, augment_example, mirror_example
from fleeting.analysis.methods.window.calibrate import calibrate
from fleeting.analysis.methods.window.examples import Example, make_clip, targets
from fleeting.analysis.methods.window.features import NetworkInputs
from fleeting.analysis.methods.window.network import Network
from fleeting.analysis.methods.window.resampling import STEP_HZ
from fleeting.analysis.simulation.rig import Rig
from fleeting.storage.caches import load_clip, save_clip
from tests.acts import micro


@pytest.fixture(scope="module")
def clips(engine, portrait):
    return [make_clip(np.random.default_rng(seed), engine.landmarker, portrait, Rig(30, 80)) for seed in range(4)]


def test_a_clip_survives_the_cache(clips, tmp_path):
    save_clip(tmp_path / "clip.npz", clips[0])
    again = load_clip(tmp_path / "clip.npz")
    assert again.script == clips[0].script
    np.testing.assert_array_equal(Example.of(again).ticks, Example.of(clips[0]).ticks)


def test_targets_ask_for_an_event_only_after_it(clips):
    wanted, weights = targets(replace(Example.of(clips[0]), script=[micro(12, 2, (LEFT,))]))
    asked = np.nonzero(wanted[:, outputs.ENDED + LOWER_FACE])[0]
    assert 2.4 <= asked.min() / STEP_HZ < asked.max() / STEP_HZ <= 2.52
    assert not wanted[: 2 * STEP_HZ].any()
    assert np.nonzero(wanted[asked[0], outputs.UNITS : outputs.SIDES])[0].tolist() == [ACTION_UNITS.index(12)]
    assert wanted[asked[0], outputs.SIDES : outputs.AGES].tolist() == [0, 0, 0, 1]
    assert weights[asked, outputs.ENDED + LOWER_FACE].all()


def test_a_mirror_swaps_the_sides_and_undoes_itself(clips):
    lesson = replace(Example.of(clips[0]), script=[micro(12, 2, (LEFT,))])
    assert mirror_example(lesson).script[0].aus == "R12"
    np.testing.assert_array_equal(mirror_example(mirror_example(lesson)).ticks, lesson.ticks)


def test_variation_adds_events_and_leaves_the_lesson_alone(clips, portrait):
    lesson = Example.of(clips[0])
    rng = np.random.default_rng(0)
    graft = EventInjector([portrait.shape])
    before = lesson.ticks.copy()
    variants = [augment_example(rng, lesson, graft) for _ in range(8)]
    assert all(np.isfinite(NetworkInputs(variant.fps)(variant.ticks)).all() for variant in variants)
    assert np.median([len(variant.script) for variant in variants]) > len(lesson.script)
    np.testing.assert_array_equal(lesson.ticks, before)


def test_calibration_lowers_confidence_in_what_was_not_there(engine, clips):
    honest, fooled = (
        calibrate(engine.model.classifier.network, chosen).calibration
        for chosen in (clips, [replace(c, script=[]) for c in clips])
    )
    assert np.dot(fooled, (4, 1)) < 0 < np.dot(honest, (4, 1))


def test_training_learns_repeats_and_exports_its_twin(clips, portrait):
    torch = pytest.importorskip("torch", reason="training needs the train extra")
    from fleeting.analysis.methods.window.pretrain import batch, losses, pretrain

    lessons = [Example.of(clip) for clip in clips]
    nets = []
    scores = []
    features, *answers = batch(np.random.default_rng(1), lessons, EventInjector([portrait.shape]))

    def watch(_, net):
        nets.append(net)
        with torch.no_grad():
            scores.append(float(losses(net(features), *answers).sum()))

    model = pretrain(lessons, [portrait.shape], 26, 0, watch)
    assert scores[-1] < 0.8 * scores[0]
    np.testing.assert_array_equal(pretrain(lessons, [portrait.shape], 26, 0, lambda *_: None).entry, model.entry)
    twin = nets[0](features[:1]).detach().numpy()[0, :, : outputs.OUTPUTS]
    np.testing.assert_allclose(Network(model)(features[0].numpy()), twin, atol=0.03)
