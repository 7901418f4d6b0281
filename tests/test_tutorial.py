"""Runs the commands and the Python of docs/tutorial.md as they stand. The emulator searches no network."""

import re
import shlex
from pathlib import Path

import pympi
import pytest
from typer.testing import CliRunner

pytest.importorskip("PySide6.QtWidgets", reason="this system lacks Qt's libraries", exc_type=ImportError)

import fleeting
from fleeting.app.cli import doctor
from fleeting.app.cli.main import cli
from fleeting.app.dashboard import launch
from tests.app.dashboard.conftest import user  # noqa: F401

PAGE = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text("utf-8")


def check_the_image(reader):
    reader.until(lambda: reader.page.quality_labels["Face"].text().startswith("✓"))
    reader.window.go_home()


def accept_everything(reader):
    for folder in sorted(Path("sessions").iterdir()):
        reader.window.open_results(folder)
        reader.press("Down", *"A" * len(fleeting.load(folder).detected))
        reader.click(reader.window.home)


def test_the_tutorial_ends_with_a_rate_for_each_participant_and_condition(user, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    for name, value in ("USB_MEMORY", tmp_path / "none"), ("TRIAL_MB", 2), ("RECORDING_MB_S", 1e-3):
        monkeypatch.setattr(doctor, name, value)  # this computer need not be fit for a camera
    visits = [check_the_image, accept_everything]

    def show(begin):
        """Stand in for the window's event loop, and do what the reader does there."""
        begin(user.window)
        visit = visits.pop(0)
        visit(user)

    monkeypatch.setattr(launch, "show", show)
    names = {}
    for language, block in re.findall(r"```(\w*)\n(.*?)```", PAGE, re.DOTALL):
        if language == "python":
            names = {}
            exec(block, names)
            continue
        for program, *arguments in map(shlex.split, block.splitlines()):
            done = CliRunner().invoke(cli, arguments, catch_exceptions=False)
            assert (program, done.exit_code) == ("fleeting", 0), done.output

    rates = names["rates"]
    assert list(rates.index) == [("P01", "calm"), ("P01", "stress"), ("P02", "calm")]
    assert list(names["trials"].trial) == ["lake", "spider"] * 3
    assert not visits and not rates.micro_unreviewed.any()
    # A busy computer slows the emulator, so that fewer movements fit in a trial, and some last as long as a macro.
    assert (names["trials"].micro_reviewed + names["trials"].macro_reviewed).sum() >= 3
    assert list(rates.micro_a_minute) == pytest.approx(list(15 * rates.micro_reviewed), rel=0.5)
    files = list(tmp_path.glob("sessions/*/exports/*.eaf"))
    assert len(files) == 3
    exported = sum(len(pympi.Eaf(str(file)).get_annotation_data_for_tier("micro")) for file in files)
    assert exported >= rates.micro_reviewed.sum()
