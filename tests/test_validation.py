"""`Settings` and `InputOptions` take any real number, and refuse all else in one line."""

import json
import pickle
from dataclasses import FrozenInstanceError, asdict, replace

import numpy as np
import pytest

from fleeting.analysis.settings import Settings
from fleeting.camera.files.options import InputOptions
from fleeting.errors import FleetingError


def test_numpy_scalars_become_plain_numbers():
    settings = Settings(np.float32(0.25), sigma_ms=np.int64(9))
    assert json.dumps([settings.sensitivity, settings.sigma_ms]) == "[0.25, 9]"
    options = InputOptions(np.int16(200), np.float32(0.5), rotate=np.int64(-90), face=np.int64(2))
    options = replace(options, neutral=(np.int8(1), np.float32(2.5)), eye_distance_mm=np.uint8(60))
    assert json.dumps(list(asdict(options).values())) == '[200.0, 0.5, null, 270, "2", "1-2.5", 60.0]'


@pytest.mark.parametrize("value", [True, np.True_, "0.5", None, float("nan"), 2, 1j])
def test_a_bad_setting_is_named_with_its_range(value):
    with pytest.raises(FleetingError) as caught:
        Settings(value)
    assert str(caught.value) == f"sensitivity must be a number from 0.05 to 0.95, not {value!r}."


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"start": -1}, "start must be a number from 0 to 10,000,000, not -1."),
        ({"start": 2, "end": 1}, "end (1 s) must come after start (2 s)."),
        ({"rotate": "90"}, "rotate must be 0, 90, 180 or 270, not '90'."),
        ({"speed": 1}, "speed is not a known name."),
    ],
)
def test_bad_options_are_refused_when_replaced_too(given, message):
    with pytest.raises(FleetingError) as caught:
        replace(InputOptions(), **given)
    assert str(caught.value) == message


def test_settings_are_frozen_and_can_be_sent_to_a_worker():
    settings = Settings(sigma_ms=9)
    assert {pickle.loads(pickle.dumps(settings))} == {settings}
    with pytest.raises(FrozenInstanceError):
        settings.sigma_ms = 1
