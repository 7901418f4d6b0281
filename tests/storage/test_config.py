"""The files that configure an analysis: settings, an earlier run.json, and regions of interest."""

import json
import math

import pytest

from fleeting.analysis.face.regions import DEFAULT_REGIONS
from fleeting.camera.chunk import FaceSelection
from fleeting.storage.config import read_config
from fleeting.storage.files import StorageError
from fleeting.storage.regions_file import load_regions, save_regions

MINIMAL_RUN = {
    "format_version": 1,
    "settings": {"sensitivity": 0.7},
    "model_sha256": "abc",
    "model_file": None,
    "choices": [],
}
MINIMAL_CONFIG = {"sensitivity": 0.7, "pictures": True, "model_sha256": "abc", "choices": []}


def read_run(folder, run):
    (folder / "run.json").write_text(json.dumps(run))
    return read_config(folder)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, {}),
        ({"fps": None, "frames": -1, "versions": "edited"}, {}),
        ({"settings": {"sensitivity": 0.7, "unknown": 1}, "options": {"start": 2, "unknown": 1}}, {"start": 2}),
        ({"pictures": 0, "model_file": ""}, {"pictures": False}),
        ({"choices": [{"frame": 3.0, "x": "10", "y": 20, "note": ""}]}, {"choices": [FaceSelection(3, 10, 20)]}),
    ],
)
def test_a_run_needs_only_the_keys_that_are_read(tmp_path, changes, expected):
    assert read_run(tmp_path, MINIMAL_RUN | changes) == MINIMAL_CONFIG | expected


def test_a_run_that_names_its_face_needs_no_selections(tmp_path):
    run = MINIMAL_RUN | {"options": {"face": "left"}}
    del run["choices"]
    assert read_run(tmp_path, run) == {"sensitivity": 0.7, "face": "left", "pictures": True, "model_sha256": "abc"}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"settings": {"sensitivity": 7}}, "sensitivity must be"),
        ({"choices": [{"frame": 1}]}, "'x' is missing"),
        ({"choices": [{"frame": math.inf, "x": 0, "y": 0}]}, "infinity"),
        ({"model_file": "a\0b"}, "cannot be a file's name"),
    ],
)
def test_a_wrong_value_that_is_read_is_refused(tmp_path, changes, cause):
    with pytest.raises(StorageError, match=f"run.json cannot be used as settings: .*{cause}"):
        read_run(tmp_path, MINIMAL_RUN | changes)


def test_settings_cannot_name_an_impossible_file(tmp_path):
    (tmp_path / "settings.toml").write_text(r'model = "a\u0000b"')
    with pytest.raises(StorageError, match="cannot be a file's name"):
        read_config(tmp_path / "settings.toml")


@pytest.mark.parametrize("half_width", [40, pytest.param(10**400, id="too large for a float")])
def test_a_regions_file_is_checked(tmp_path, half_width):
    path = tmp_path / "regions.json"
    save_regions(path, DEFAULT_REGIONS)
    content = json.loads(path.read_text())
    path.write_text(json.dumps(content), "utf-16")
    assert load_regions(path) == DEFAULT_REGIONS

    content["regions"]["chin"]["half_width"] = half_width
    path.write_text(json.dumps(content))
    with pytest.raises(StorageError, match=r"half sizes from 0\.05"):
        load_regions(path)
