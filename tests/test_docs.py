"""The manual's commands and Python run as they are written, on small stand-ins for the files that they name."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import skimage.data
from typer.testing import CliRunner

from fleeting.app.cli.main import cli
from fleeting.camera.files.video_writer import write_video
from tests import camera_guard
from tests.acts import FPS

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *sorted((ROOT / "docs").glob("*.md"))]
# A replay stands in for the camera, and the rest makes the examples quick.
STAND_INS = {
    "--camera basler": "--camera replay:sitting.avi --seconds 0.5 --headless",
    " --fps 200 --region 0,0,640,480": "",
    'Session("basler", fps=200': 'Session("replay:sitting.avi"',
    "seconds=60": "seconds=0.5",
    "--people 16 --clips 20": "--people 3 --clips 2",
    "--fps 200 --eye-px 110": "--fps 30 --eye-px 60",
}
NOT_RUN = ("dask_jobqueue", "fleeting view")  # these need Slurm and a person. The dashboard has tests of its own.


def code_blocks(page):
    """Return the language and the text of each fenced block."""
    return re.findall(r"```(\w*)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def examples(page):
    """Yield (is_python, text) for each block of Python and each `fleeting` command that can be run here."""
    for language, text in code_blocks(page):
        for old, new in STAND_INS.items():
            text = text.replace(old, new)
        is_python = language == "python"
        parts = [text] if is_python else re.findall(r"^fleeting .*", text, re.MULTILINE)
        for part in parts:
            if not any(phrase in part for phrase in NOT_RUN):
                yield is_python, part


def write_images(folder, frames, pattern):
    folder.mkdir(parents=True)
    for number, frame in enumerate(frames, 1):
        cv2.imwrite(folder / pattern.format(number), frame)


def write_casme2(root, frames):
    """Write a corpus in CASME II's layout. Its clips are of the two micro-expressions in `frames`, in turn."""
    rows = ["Subject,Filename,OnsetFrame,ApexFrame,OffsetFrame,Action Units,Estimated Emotion"]
    expressions = [(80, "4"), (180, "L12")]  # the first frame and the action unit of each
    for person in range(1, 4):
        for k, label in enumerate(["disgust", "happiness", "others", "repression", "surprise"]):
            first, unit = expressions[k % 2]
            write_images(root / f"sub0{person}" / f"EP0{k}_01", frames[first : first + 31], "img{}.jpg")
            rows.append(f"0{person},EP0{k}_01,1,13,31,{unit},{label}")
    (root / "coding.csv").write_text("\n".join(rows))


@pytest.fixture(autouse=True)
def camera_attempts(monkeypatch, tmp_path_factory):
    """Fail a test that tries a real camera or LSL, as an example would that `STAND_INS` misses."""
    attempts = camera_guard.install(monkeypatch, tmp_path_factory.mktemp("guard"))
    yield attempts
    assert not attempts.read_text(encoding="utf-8")


@pytest.fixture
def example_files(tmp_path, monkeypatch, frames, video):
    """Work in a folder that holds every file that the examples name."""
    shutil.copy(video, tmp_path / "sitting.avi")
    write_images(tmp_path / "videos" / "p2" / "frames", frames[:60], "{}.png")
    (tmp_path / "videos" / "p1").mkdir()
    write_video(tmp_path / "videos" / "p1" / "clip.avi", np.rot90(frames[:60], 1, (1, 2)).copy(), FPS)
    (tmp_path / "videos" / "p1" / "clip.avi").rename(tmp_path / "videos" / "p1" / "clip.mp4")
    manifest = next(text for _, text in code_blocks(ROOT / "docs" / "studies.md") if text.startswith("file,"))
    (tmp_path / "manifest.csv").write_text(manifest.replace(",left", ","))
    (tmp_path / "trials.csv").write_text("trial,start,end\nfirst,0,0.2\n")
    write_images(tmp_path / "PORTRAITS", [skimage.data.astronaut()[..., 1]] * 3, "{}.png")
    write_casme2(tmp_path / "CASME2", frames)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fleeting.app.training.corpus.default_cache_folder", lambda: tmp_path / "cache")


@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p)) and p.stem != "tutorial"], ids=lambda p: p.stem)
def test_the_examples_run(example_files, page):
    for is_python, text in examples(page):
        if is_python:
            exec(text, {})
        else:
            done = CliRunner().invoke(cli, shlex.split(text, comments=True)[1:])
            assert done.exit_code == 0, f"{text}\n{done.output}"
        shutil.rmtree("evaluation", ignore_errors=True)


# It calls only what it has seen to be a `Refusal`, so it is harmless even if the guard is broken.
TRY_EVERYTHING = """
from contextlib import suppress
from fleeting.app.live import markers
from fleeting.camera.drivers.connect import DRIVERS, SEARCHES

for entry in DRIVERS["basler"], DRIVERS["genicam"], DRIVERS["webcam"], *SEARCHES.values(), markers.import_sdk:
    assert type(entry).__name__ == "Refusal", entry
    with suppress(AssertionError):
        entry()
"""


def test_cameras_and_lsl_are_refused_here_and_in_a_child_process(camera_attempts):
    exec(TRY_EVERYTHING, {})
    subprocess.run([sys.executable, "-c", TRY_EVERYTHING], check=True)
    expected = [f"the {make} {part}" for part in ("driver", "search") for make in ("basler", "genicam", "webcam")]
    assert camera_attempts.read_text(encoding="utf-8").splitlines() == [*expected, "LSL"] * 2
    camera_attempts.write_text("")


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
        return {"", *(re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings)}

    link_count = 0
    broken = []
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!https)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            link_count += 1
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, name, anchor))
    assert link_count > 50
    assert not broken


def test_every_option_is_in_the_manual_and_every_one_there_exists():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    commands = [command.callback.__name__.replace("_", "-") for command in cli.registered_commands]
    helps = "".join(CliRunner().invoke(cli, [command, "--help"]).output for command in commands)
    options = set(re.findall(r"--[a-z][a-z-]+", helps)) - {"--help"}
    assert not {option for option in options if option not in manual and f"--no-{option[2:]}" not in manual}
    lines = [line for line in manual.splitlines() if not re.search("benchmarks|python -m|sanitizer|gres", line)]
    assert set(re.findall(r"(?<![-\w])--[a-z][a-z-]+", "\n".join(lines))) <= options | {"--help", "--version"}
