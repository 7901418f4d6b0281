"""run.json is written back as it was read, and a damaged one is refused in one line."""

import json
from dataclasses import asdict

import pytest

from fleeting.analysis.face.regions import DEFAULT_REGIONS
from fleeting.analysis.settings import Settings
from fleeting.storage.files import StorageError
from fleeting.storage.run_info import RunInfo, check_run, read_unchecked_run
from tests.test_stored import STORED

SESSION = STORED / "session"


@pytest.mark.parametrize("name", ["session", "results/sitting"])
def test_keys_and_values_survive_unchanged(name):
    content = read_unchecked_run(STORED / name) | {
        "fps": 25,
        "input": "not utf-8 \udcff.avi",
        "settings": asdict(Settings(sigma_ms=9, regions=DEFAULT_REGIONS)),
        "choices": [{"frame": 3, "x": 10, "y": 20.5}],
        "from_a_later_release": {"a": [1, None]},
    }
    written = RunInfo.from_dict(content).to_dict()
    assert json.dumps(written, sort_keys=True) == json.dumps(content, sort_keys=True)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("input", "a\0b"),
        ("fps", 0.5),
        ("fps", "25"),
        ("frames", -1),
        ("duration_s", float("nan")),
        ("frames_by_status", {}),
        ("settings", {}),
        ("settings", asdict(Settings()) | {"sigma_ms": 99}),
        ("settings", asdict(Settings()) | {"unknown": 1}),
        ("options", {"rotate": 45}),
        ("choices", [{"frame": 1}]),
        ("model", None),
        ("participant", None),
        ("pictures", 1),
        ("versions", {}),
    ],
)
def test_a_wrong_key_is_named(key, value):
    with pytest.raises(StorageError, match=rf"run.json is damaged: {key} is missing or wrong\. Restore it"):
        check_run(read_unchecked_run(SESSION) | {key: value}, SESSION)
