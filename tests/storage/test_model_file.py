"""Saving and loading a trained model."""

import json
from dataclasses import replace

import numpy as np
import pytest

from fleeting.analysis.methods.window.spotter import WindowClassifier
from fleeting.analysis.spotter import TrainedModel
from fleeting.storage.files import StorageError
from fleeting.storage.model_file import DEFAULT_MODEL, load_model, save_model


def test_a_model_survives_its_file(engine, tmp_path):
    network = replace(engine.model.classifier.network, calibration=(0.5, 0.25))
    save_model(tmp_path / "model", TrainedModel(WindowClassifier(network)))
    model, digest = load_model(tmp_path / "model")
    assert model.classifier.network.calibration == (0.5, 0.25)
    assert digest != engine.model_sha256
    for saved, loaded in zip(engine.model.classifier.network.matrices, model.classifier.network.matrices, strict=True):
        np.testing.assert_array_equal(loaded, saved)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("header", lambda text: json.dumps(json.loads(str(text)) | {"format_version": 99}), "Upgrade"),
        ("header", lambda text: json.dumps(json.loads(str(text)) | {"dilations": [0] * 8}), "damaged"),
        ("entry", lambda matrix: matrix[:, 1:], "do not fit"),
        ("exit", lambda matrix: matrix * np.nan, "damaged"),
        ("entry", lambda _: np.array([print], object), "allow_pickle"),
    ],
)
def test_a_wrong_model_is_refused(tmp_path, name, change, cause):
    with np.load(DEFAULT_MODEL) as arrays:
        np.savez(tmp_path / "model.npz", **dict(arrays) | {name: change(arrays[name])})
    with pytest.raises(StorageError, match=cause):
        load_model(tmp_path / "model.npz")


def test_a_cut_model_is_refused(tmp_path):
    (tmp_path / "model.npz").write_bytes(DEFAULT_MODEL.read_bytes()[:5000])
    with pytest.raises(StorageError, match="cannot be used as a model"):
        load_model(tmp_path / "model.npz")
