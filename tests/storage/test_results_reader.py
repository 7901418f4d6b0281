"""Damage to a results folder that random fuzzing seldom hits is reported in one line."""

import shutil

import pandas as pd
import pytest

import fleeting
from fleeting.storage.files import StorageError
from tests.test_stored import STORED


@pytest.fixture
def session(tmp_path):
    return shutil.copytree(STORED / "session", tmp_path / "session")


@pytest.mark.parametrize(("column", "value"), [("onset_frame", "9" * 25), ("offset_s", "inf")])
def test_an_impossible_event_is_refused(session, column, value):
    events = pd.read_csv(session / "events.csv", dtype=str)
    events.loc[0, column] = value
    events.to_csv(session / "events.csv", index=False)
    with pytest.raises(StorageError, match=r"Event 1 of .*events\.csv"):
        fleeting.load(session)


def test_an_impossible_loss_is_refused(session):
    (session / "losses.csv").write_text(f"before_frame,time_s,cause,frames\n{'9' * 25},0.1,camera,1\n")
    with pytest.raises(StorageError, match=r"losses\.csv is damaged"):
        _ = fleeting.load(session).losses
