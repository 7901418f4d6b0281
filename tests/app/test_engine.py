"""The engine's log, its versions and its fallback to the CPU. The GPU is a stand-in."""

import logging

import pytest

import fleeting
from fleeting.app import engine as engine_module
from fleeting.app.engine import ChosenBackend, Engine
from fleeting.kernels.backends.cpu import CpuBackend

pytestmark = pytest.mark.usefixtures("engine", "gpu")


class PretendGpu(CpuBackend):
    def versions(self):
        return {"cupy": "14.0"}


@pytest.fixture
def gpu(monkeypatch):
    def choose(name, notify=None):
        if name == "auto":
            notify("Testing the card.")
        return PretendGpu(), "found a card"

    monkeypatch.setattr(engine_module, "choose_backend", choose)


def test_the_self_test_and_the_choice_are_logged_only_where_the_choice_is_made(caplog):
    with caplog.at_level(logging.INFO, "fleeting"):
        Engine()
        assert Engine(ChosenBackend("cpu", "another's choice")).backend_reason == "another's choice"
    assert caplog.messages == ["Testing the card.", "Backend: cpu (found a card)"]


def test_run_json_has_the_versions_of_the_backend(video):
    versions = fleeting.analyze(video, end=0.3).run["versions"]
    assert (versions["cupy"], versions["fleeting"]) == ("14.0", fleeting.__version__)


def test_a_copy_on_the_cpu_leaves_the_original_alone():
    original = Engine()
    fallback = original.on_cpu("the GPU failed")
    assert (type(fallback.backend), fallback.backend_reason) == (CpuBackend, "the GPU failed")
    assert (type(original.backend), original.backend_reason) == (PretendGpu, "found a card")
