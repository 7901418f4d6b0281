"""`fleeting demo`: known movements on a public-domain portrait, through the ordinary pipeline."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import skimage.data

from fleeting.analysis.action_units import BOTH_SIDES
from fleeting.analysis.face.finder import FaceLandmarker
from fleeting.analysis.face.geometry import LEFT
from fleeting.analysis.scoring import match_by_overlap
from fleeting.analysis.simulation.portrait import Portrait
from fleeting.analysis.simulation.rig import Rig
from fleeting.analysis.simulation.scene import Scene
from fleeting.analysis.simulation.script import Movement
from fleeting.app.batch import COMPILING, report
from fleeting.app.job import AnalysisJob
from fleeting.app.terminal import progress, say
from fleeting.app.timeline import save_timeline
from fleeting.app.tools import Engine
from fleeting.camera.video import VideoFile
from fleeting.camera.writer import Codec, write_video
from fleeting.storage.files import numbered_paths
from fleeting.storage.result import Result, read_folder

RIG = Rig(fps=200, eye_px=100, size=(384, 384), noise=1.5)
SECONDS = 9.0
FRAMES = round(SECONDS * RIG.fps)
SCRIPT = [
    Movement("micro", ((4, BOTH_SIDES),), 0.015, 1.0, 1.11, 1.15, 1.32),
    Movement("micro", ((12, (LEFT,)),), 0.02, 2.2, 2.29, 2.31, 2.45),
    Movement("blink", (), 1.0, 3.1, 3.18, 3.2, 3.38),
    Movement("micro", ((1, BOTH_SIDES), (2, BOTH_SIDES)), 0.012, 4.0, 4.13, 4.2, 4.4),
    Movement("macro", ((15, BOTH_SIDES),), 0.05, 5.1, 5.5, 6.0, 6.5),
    Movement("micro", ((17, BOTH_SIDES),), 0.01, 7.5, 7.6, 7.62, 7.78),
]
CODEC = Codec("libx264", "yuv420p", {"crf": "12", "preset": "ultrafast", "g": "25"})


def astronaut(finder: FaceLandmarker) -> Portrait:
    """NASA's portrait of Eileen Collins, which scikit-image ships."""
    return Portrait.of("astronaut", finder, cv2.cvtColor(skimage.data.astronaut(), cv2.COLOR_RGB2GRAY))


def new_folder(out: Path) -> Path:
    """An earlier demo's folder is left alone."""
    folder = next(path for path in numbered_paths(out, "demo") if not path.exists())
    folder.mkdir(parents=True)
    return folder


def render_demo_video(tools: Engine, folder: Path, on_progress: Callable[[int], None]) -> Path:
    scene = Scene(np.random.default_rng(0), astronaut(tools.finder), SCRIPT, RIG, SECONDS)
    write_video(folder / "demo.mp4", scene.frames(), RIG.fps, CODEC, on_progress)
    return folder / "demo.mp4"


def run_demo(out: Path) -> Path:
    """Returns the results folder."""
    tools, folder = Engine(say=say), new_folder(out)
    say(f"Animating a portrait: {SECONDS:g} s of simulated motion at {RIG.fps:g} fps, then analysing it.")
    with progress("animating", FRAMES) as show:
        path = render_demo_video(tools, folder, show)
    with VideoFile(path) as video, progress(folder.name, FRAMES, COMPILING) as show:
        run = AnalysisJob(tools, video).write(folder, show)
    report(run, folder)
    result = read_folder(folder)
    for line in compare(result):
        say(line)
    with VideoFile(path) as video:
        frame = next(video.chunks()).upright()[0]
    save_timeline(folder / "timeline.png", result, frame, next(tools.finder.search(frame))[0], SCRIPT)
    say(f"Timeline: {folder / 'timeline.png'}")
    return folder


def compare(result: Result) -> list[str]:
    def line(kind: str, aus: object, onset_s: float, offset_s: float) -> str:
        return f"{kind:6} {'' if kind == 'blink' or not aus else f'AU {aus}':9} {onset_s:.3f} to {offset_s:.3f} s"

    found = [row for _, row in result.events.iterrows()]
    pairs = match_by_overlap(SCRIPT, found)
    answers = [f"{line(e.kind, e.aus, e.onset_s, e.offset_s)}   {e.confidence:.2f}" for e in found]
    lines = ["", f"{'Put in (simulated)':38}{'Found':36}Confidence"]
    for index, put in enumerate(SCRIPT):
        answer = answers[pairs[index]] if index in pairs else "missed"
        lines.append(f"{line(put.kind, put.aus, put.onset_s, put.offset_s):38}{answer}")
    return [*lines, *(f"{'':38}{answer}" for j, answer in enumerate(answers) if j not in pairs.values()), ""]
