"""`fleeting demo`: known movements on a public-domain portrait, through the ordinary pipeline.

A picture of a result: the face with its regions, each region's displacement, and the events.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import skimage.data
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from fleeting.analysis.action_units import BOTH_SIDES
from fleeting.analysis.events import match_by_overlap
from fleeting.analysis.face.geometry import LEFT, Face
from fleeting.analysis.face.landmarks import FaceLandmarker
from fleeting.analysis.face.masks import ORIGIN, PATCH_EYE_PX, RegionLayout, depth_map
from fleeting.analysis.face.regions import REGION_NAMES
from fleeting.analysis.simulation.portrait import Portrait
from fleeting.analysis.simulation.render import Scene
from fleeting.analysis.simulation.rig import Rig
from fleeting.analysis.simulation.script import Movement
from fleeting.app.cli.terminal import progress, say
from fleeting.app.engine import Engine
from fleeting.app.job import AnalysisJob
from fleeting.app.palette import KIND_COLOURS, TOP_DOWN
from fleeting.app.study.run import COMPILING, report
from fleeting.camera.files.video import VideoFile
from fleeting.camera.files.video_writer import Codec, write_video
from fleeting.storage.files import numbered_paths
from fleeting.storage.result import Result
from fleeting.storage.results_reader import ResultsFolder

ROW_PX = 2.0  # of displacement between two regions' lines
ROWS = [REGION_NAMES[index] for index in TOP_DOWN]


def draw_regions(axes: Axes, frame: NDArray[Any], face: Face) -> None:
    axes.imshow(frame, cmap="gray")
    depth = depth_map(face.shape)
    for mask in RegionLayout.of(face.shape).masks:
        weights = np.pad(mask.weights, 1)
        rows, columns = np.indices(weights.shape) + np.array([mask.top - 1, mask.left - 1])[:, None, None]
        depths = depth[rows.clip(0, depth.shape[0] - 1), columns.clip(0, depth.shape[1] - 1)]
        surface = [
            (columns - ORIGIN[0]) / PATCH_EYE_PX,
            (rows - ORIGIN[1]) / PATCH_EYE_PX,
            depths,
            np.ones_like(depths),
        ]
        x, y = np.tensordot(face.pose, surface, 1)
        axes.contour(x, y, weights, [weights.max() / 2], colors="#F0E442", linewidths=0.9)
    (x, y) = face.points.mean(0)
    reach = 1.7 * face.eye_px
    axes.set(xlim=(x - 0.8 * reach, x + 0.8 * reach), ylim=(y + reach, y - reach))
    axes.set_axis_off()


def save_timeline(path: Path, result: Result, frame: NDArray[Any], face: Face, script: list[Movement]) -> None:
    figure = Figure((12, 5.4), layout="constrained")
    axes = figure.subplot_mosaic("FE;FD", width_ratios=(1, 3.4), height_ratios=(1, 4))
    draw_regions(axes["F"], frame, face)
    axes["F"].set_title("The 12 regions")
    lines = axes["D"]
    bars = axes["E"]
    frames = result.frames
    for row, name in enumerate(ROWS):
        for axis, colour, label in ("dx", "#56B4E9", "across"), ("dy", "black", "up and down"):
            trace = row + frames[f"{name}_{axis}_px"] / ROW_PX
            lines.plot(frames["time_s"], trace, color=colour, linewidth=0.8, label=label * (row == 0))
    found: list[Any] = [event for _, event in result.events.iterrows()]
    for row, events in enumerate((script, found)):
        for event in events:
            bars.barh(row, event.offset_s - event.onset_s, 0.36, event.onset_s, color=KIND_COLOURS[event.kind])
            words = event.kind if event.kind == "blink" else f"{event.kind} {event.aus}"
            bars.text((event.onset_s + event.offset_s) / 2, row - 0.22, words, ha="center", va="bottom", fontsize=8)
    for event in found:
        lines.axvspan(event.onset_s, event.offset_s, color=KIND_COLOURS[event.kind], alpha=0.15, linewidth=0)
    bars.sharex(lines)
    bars.set(ylim=(1.35, -0.85), title="Simulated movements, and what was found")
    bars.set_yticks((0, 1), ("put in", "found"))
    bars.tick_params(labelbottom=False)
    lines.set(xlim=(0, result.run["duration_s"]), ylim=(len(ROWS) + 0.2, -1), xlabel="seconds")
    lines.set_yticks(range(len(ROWS)), [name.replace("_", " ") for name in ROWS])
    lines.legend(loc="lower left", ncols=2, frameon=False, fontsize=8, borderpad=0)
    lines.set_ylabel(f"displacement ({ROW_PX:g} px between rows)")
    figure.savefig(path, dpi=110)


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


def astronaut(landmarker: FaceLandmarker) -> Portrait:
    """NASA's portrait of Eileen Collins, which scikit-image ships."""
    return Portrait.of("astronaut", landmarker, cv2.cvtColor(skimage.data.astronaut(), cv2.COLOR_RGB2GRAY))


def new_folder(out: Path) -> Path:
    """An earlier demo's folder is left alone."""
    folder = next(path for path in numbered_paths(out, "demo") if not path.exists())
    folder.mkdir(parents=True)
    return folder


def render_demo_video(engine: Engine, folder: Path, on_progress: Callable[[int], None]) -> Path:
    scene = Scene(np.random.default_rng(0), astronaut(engine.landmarker), SCRIPT, RIG, SECONDS)
    write_video(folder / "demo.mp4", scene.frames(), RIG.fps, CODEC, on_progress)
    return folder / "demo.mp4"


def run_demo(out: Path) -> Path:
    """Returns the results folder."""
    engine = Engine(say=say)
    folder = new_folder(out)
    say(f"Animating a portrait: {SECONDS:g} s of simulated motion at {RIG.fps:g} fps, then analysing it.")
    with progress("animating", FRAMES) as show:
        path = render_demo_video(engine, folder, show)
    with VideoFile(path) as video, progress(folder.name, FRAMES, COMPILING) as show:
        run = AnalysisJob(engine, video).write(folder, show)
    report(run, folder)
    result = Result(ResultsFolder(folder))
    for line in compare(result):
        say(line)
    with VideoFile(path) as video:
        frame = next(video.chunks()).upright()[0]
    save_timeline(folder / "timeline.png", result, frame, next(engine.landmarker.search(frame))[0], SCRIPT)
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
