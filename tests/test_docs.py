"""The manual's commands and Python run as they are written, on small stand-ins for the files that they name."""

import re
import shlex
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import skimage.data
from typer.testing import CliRunner

from fleeting.app.cli.main import cli
from fleeting.camera.files.video_writer import write_video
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


def blocks(page, *languages):
    found = re.findall(r"```(\w*)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    return [(language, text) for language, text in found if language in languages or not languages]


def examples(page):
    for language, text in blocks(page):
        for old, new in STAND_INS.items():
            text = text.replace(old, new)
        parts = [text] if language == "python" else re.findall(r"^fleeting .*", text, re.MULTILINE)
        yield from ((language == "python", part) for part in parts if not any(words in part for words in NOT_RUN))


def images(folder, frames, pattern):
    folder.mkdir(parents=True)
    for number, frame in enumerate(frames, 1):
        cv2.imwrite(folder / pattern.format(number), frame)


@pytest.fixture
def desk(tmp_path, monkeypatch, frames, video):
    shutil.copy(video, tmp_path / "sitting.avi")
    images(tmp_path / "videos" / "p2" / "frames", frames[:60], "{}.png")
    (tmp_path / "videos" / "p1").mkdir()
    write_video(tmp_path / "videos" / "p1" / "clip.avi", np.rot90(frames[:60], 1, (1, 2)).copy(), FPS)
    (tmp_path / "videos" / "p1" / "clip.avi").rename(tmp_path / "videos" / "p1" / "clip.mp4")
    manifest = next(text for _, text in blocks(ROOT / "docs" / "studies.md") if text.startswith("file,"))
    (tmp_path / "manifest.csv").write_text(manifest.replace(",left", ","))
    (tmp_path / "trials.csv").write_text("trial,start,end\nfirst,0,0.2\n")
    images(tmp_path / "PORTRAITS", [skimage.data.astronaut()[..., 1]] * 3, "{}.png")
    rows = ["Subject,Filename,OnsetFrame,ApexFrame,OffsetFrame,Action Units,Estimated Emotion"]
    for person in range(1, 4):
        for k, label in enumerate(["disgust", "happiness", "others", "repression", "surprise"]):
            images(tmp_path / "CASME2" / f"sub0{person}" / f"EP0{k}_01", frames[80 + k % 2 * 100 :][:31], "img{}.jpg")
            rows.append(f"0{person},EP0{k}_01,1,13,31,{('4', 'L12')[k % 2]},{label}")
    (tmp_path / "CASME2" / "coding.csv").write_text("\n".join(rows))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fleeting.app.training.run.default_cache_folder", lambda: tmp_path / "cache")


@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p)) and p.stem != "tutorial"], ids=lambda p: p.stem)
def test_the_examples_run(desk, page):
    for is_python, text in examples(page):
        if is_python:
            exec(text, {})
        else:
            done = CliRunner().invoke(cli, shlex.split(text, comments=True)[1:])
            assert done.exit_code == 0, f"{text}\n{done.output}"
        shutil.rmtree("evaluation", ignore_errors=True)


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
        return {"", *(re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings)}

    links = [
        (p, *m) for p in PAGES for m in re.findall(r"\]\((?!https)([^)#]*)#?([^)]*)\)", p.read_text(encoding="utf-8"))
    ]
    broken = [
        (page.name, name, anchor)
        for page, name, anchor in links
        if not (target := page.parent / (name or page.name)).exists() or (anchor and anchor not in anchors(target))
    ]
    assert len(links) > 50 and not broken


def test_every_option_is_in_the_manual_and_every_one_there_exists():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    helps = "".join(
        CliRunner().invoke(cli, [c.callback.__name__.replace("_", "-"), "--help"]).output
        for c in cli.registered_commands
    )
    options = set(re.findall(r"--[a-z][a-z-]+", helps)) - {"--help"}
    assert not {option for option in options if option not in manual and f"--no-{option[2:]}" not in manual}
    lines = [line for line in manual.splitlines() if not re.search("benchmarks|python -m|sanitizer|gres", line)]
    assert set(re.findall(r"(?<![-\w])--[a-z][a-z-]+", "\n".join(lines))) <= options | {"--help"}
