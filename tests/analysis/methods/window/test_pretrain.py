"""The steps that build the default network: simulated examples, augmentation, training and calibration."""

from dataclasses import replace

import numpy as np
import pytest

from fleeting.analysis.action_units import ACTION_UNITS, LOWER_FACE
from fleeting.analysis.face.geometry import LEFT
from fleeting.analysis.methods.window import outputs
from fleeting.analysis.methods.window.architecture import run_with_numpy
from fleeting.analysis.methods.window.augment import augment_example, mirror_example
from fleeting.analysis.methods.window.calibrate import calibrate
from fleeting.analysis.methods.window.examples import Example, make_clip, make_targets
from fleeting.analysis.methods.window.features import NetworkInputs
from fleeting.analysis.methods.window.injection import EventInjector
from fleeting.analysis.methods.window.network import Network
from fleeting.analysis.methods.window.resampling import STEP_HZ
from fleeting.analysis.simulation.rig import Rig
from fleeting.storage.caches import load_clip, save_clip
from tests.acts import micro


@pytest.fixture(scope="module")
def clips(engine, portrait):
    rig = Rig(fps=30, eye_px=80)
    return [make_clip(np.random.default_rng(seed), engine.landmarker, portrait, rig) for seed in range(4)]


def test_a_clip_survives_the_cache(clips, tmp_path):
    save_clip(tmp_path / "clip.npz", clips[0])
    loaded = load_clip(tmp_path / "clip.npz")
    assert loaded.script == clips[0].script
    np.testing.assert_array_equal(Example.from_clip(loaded).steps, Example.from_clip(clips[0]).steps)


def test_targets_ask_for_an_event_only_after_it(clips):
    wanted, weights = make_targets(replace(Example.from_clip(clips[0]), script=[micro(12, 2, (LEFT,))]))
    asked = np.nonzero(wanted[:, outputs.ENDED + LOWER_FACE])[0]
    assert 2.4 <= asked.min() / STEP_HZ < asked.max() / STEP_HZ <= 2.52
    assert not wanted[: 2 * STEP_HZ].any()
    assert np.nonzero(wanted[asked[0], outputs.UNITS : outputs.SIDES])[0].tolist() == [ACTION_UNITS.index(12)]
    assert wanted[asked[0], outputs.SIDES : outputs.AGES].tolist() == [0, 0, 0, 1]
    assert weights[asked, outputs.ENDED + LOWER_FACE].all()


def test_mirroring_swaps_the_sides_and_undoes_itself(clips):
    example = replace(Example.from_clip(clips[0]), script=[micro(12, 2, (LEFT,))])
    mirrored = mirror_example(example)
    assert mirrored.script[0].aus == "R12"
    np.testing.assert_array_equal(mirror_example(mirrored).steps, example.steps)


def test_augmentation_adds_events_and_leaves_the_example_alone(clips, portrait):
    example = Example.from_clip(clips[0])
    rng = np.random.default_rng(0)
    injector = EventInjector([portrait.shape])
    before = example.steps.copy()
    variants = [augment_example(rng, example, injector) for _ in range(8)]
    for variant in variants:
        assert np.isfinite(NetworkInputs(variant.fps)(variant.steps)).all()
    assert np.median([len(variant.script) for variant in variants]) > len(example.script)
    np.testing.assert_array_equal(example.steps, before)


def test_calibration_lowers_confidence_in_what_was_not_there(engine, clips):
    weights = engine.model.classifier.network
    confident_logit = 4

    slope, offset = calibrate(weights, clips).calibration
    assert slope * confident_logit + offset > 0

    slope, offset = calibrate(weights, [replace(clip, script=[]) for clip in clips]).calibration
    assert slope * confident_logit + offset < 0


def test_training_learns_repeats_and_exports_the_same_network(clips, portrait):
    torch = pytest.importorskip("torch", reason="training needs the train extra")
    from fleeting.analysis.methods.window.pretrain import compute_loss, make_batch, pretrain

    examples = [Example.from_clip(clip) for clip in clips]
    batch = make_batch(np.random.default_rng(1), examples, EventInjector([portrait.shape]))
    networks = []
    losses = []

    def record(_, network):
        networks.append(network)
        with torch.no_grad():
            losses.append(float(compute_loss(network(batch.features), batch)))

    weights = pretrain(examples, [portrait.shape], steps=26, seed=0, on_step=record)
    assert losses[-1] < 0.8 * losses[0]

    repeated = pretrain(examples, [portrait.shape], steps=26, seed=0, on_step=lambda *_: None)
    np.testing.assert_array_equal(repeated.entry, weights.entry)

    trained = networks[-1]
    features = batch.features[0].numpy()

    def run_with_torch():
        return trained(batch.features[:1]).detach().numpy()[0, :, : outputs.OUTPUTS]

    np.testing.assert_allclose(Network(weights)(features), run_with_torch(), atol=0.03)
    # Exporting rounds the weights to half precision. Once PyTorch's are rounded too, the two agree closely.
    trained.half().float()
    np.testing.assert_allclose(run_with_numpy(weights, features), run_with_torch(), atol=1e-4)
