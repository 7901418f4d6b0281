"""What `fleeting doctor` makes of the GPU. The card and its self-test are stand-ins, so no GPU is needed."""

from unittest.mock import Mock

import pytest
from typer.testing import CliRunner

from fleeting.app.cli import doctor
from fleeting.app.cli.main import cli
from fleeting.kernels import selection, self_test
from fleeting.kernels.backends.cuda_device import GpuInfo
from fleeting.kernels.params import BackendError

CARD = GpuInfo(name="Test Card", driver="580 (CUDA 13.0)", cupy="14.0", cuda="13.0")


@pytest.fixture
def run_doctor(engine, tmp_path, monkeypatch):
    """Return a function that runs the command on an otherwise sound computer, and gives its status and GPU line."""
    monkeypatch.setattr(doctor, "USB_MEMORY", tmp_path / "no limit")
    monkeypatch.setattr(doctor, "TRIAL_MB", 2)
    monkeypatch.setattr(doctor, "RECORDING_MB_S", 1e-3)
    monkeypatch.setattr(doctor, "check_sdk", Mock(return_value=doctor.Finding(doctor.ABSENT, "")))
    monkeypatch.setattr(selection, "_cache_file", lambda gpu: tmp_path / "outcome.json")

    def run():
        done = CliRunner().invoke(cli, ["doctor", "--out", str(tmp_path)], catch_exceptions=False)
        (line,) = [line for line in done.output.splitlines() if line.startswith("GPU")]
        return done.exit_code, " ".join(line.split())

    return run


def test_a_gpu_is_tested_afresh_and_a_failure_is_a_fault(run_doctor, monkeypatch):
    outcomes = [self_test.Outcome(True), self_test.Outcome(False, "its histograms differ from the CPU's")]
    monkeypatch.setattr(selection, "find_gpu", lambda: CARD)
    monkeypatch.setattr(self_test, "run_in_child", Mock(side_effect=outcomes))
    assert run_doctor() == (0, "GPU ok found Test Card, which passed its self-test")
    assert run_doctor() == (
        1,
        "GPU FAULT Test Card did not pass its self-test: its histograms differ from the CPU's. The CPU will be used.",
    )


@pytest.mark.parametrize(("has_cupy", "reason"), [(False, "CuPy is not installed"), (True, "the driver sees no GPU")])
def test_having_no_gpu_is_not_a_fault(run_doctor, monkeypatch, has_cupy, reason):
    monkeypatch.setattr(selection, "find_gpu", Mock(side_effect=BackendError(reason)))
    monkeypatch.setattr(doctor, "find_spec", lambda name: Mock() if has_cupy else None)
    status, line = run_doctor()
    assert status == 0
    assert line.startswith(f"GPU absent {reason}. The CPU will be used.")
    assert ("pip install" in line) == (not has_cupy)
