"""The demo: known movements on a public-domain portrait, analyzed as any other video is."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import pandas as pd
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
from fleeting.app.engine import Engine
from fleeting.app.job import AnalysisJob
from fleeting.app.palette import KIND_COLOURS, TOP_DOWN
from fleeting.app.stages import StageCallback, begin_stage, ignore_progress
from fleeting.camera.files.video import VideoFile
from fleeting.camera.files.video_writer import Codec, write_video
from fleeting.storage.files import numbered_paths
from fleeting.storage.result import Result
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.run_info import RunInfo

RIG = Rig(fps=200, eye_px=100, size=(384, 384), noise=1.5)
SECONDS = 9.0
FRAMES = round(SECONDS * RIG.fps)
# The kind; the action units and their sides; the amplitude; the onset, the apex's start and end, and the offset.
SCRIPT = [
    Movement("micro", ((4, BOTH_SIDES),), 0.015, 1.0, 1.11, 1.15, 1.32),
    Movement("micro", ((12, (LEFT,)),), 0.02, 2.2, 2.29, 2.31, 2.45),
    Movement("blink", (), 1.0, 3.1, 3.18, 3.2, 3.38),
    Movement("micro", ((1, BOTH_SIDES), (2, BOTH_SIDES)), 0.012, 4.0, 4.13, 4.2, 4.4),
    Movement("macro", ((15, BOTH_SIDES),), 0.05, 5.1, 5.5, 6.0, 6.5),
    Movement("micro", ((17, BOTH_SIDES),), 0.01, 7.5, 7.6, 7.62, 7.78),
]
CODEC = Codec("libx264", "yuv420p", {"crf": "12", "preset": "ultrafast", "g": "25"})

ANIMATING = "animating"  # the first stage of the progress. The second, the analysis, is named for the folder.
ROW_SPACING_PX = 2.0  # the displacement that the gap between two regions' lines stands for, in the timeline
TIMELINE_REGIONS = [REGION_NAMES[index] for index in TOP_DOWN]

log = logging.getLogger(__name__)


class DemoResult(NamedTuple):
    """What the demo wrote and found."""

    folder: Path  # of its video and its results
    run: RunInfo
    comparison: list[str]  # the lines of a table of what was put in, beside what was found
    timeline: Path  # the figure


def run_demo(out: Path, on_progress: StageCallback = ignore_progress) -> DemoResult:
    """Render the demo's video into a new folder under `out`, analyze it, and draw its timeline."""
    engine = Engine()
    folder = new_folder(out)
    log.info(f"Animating a portrait: {SECONDS:g} s of simulated motion at {RIG.fps:g} fps, then analysing it.")
    path = render_demo_video(engine, folder, begin_stage(on_progress, ANIMATING, FRAMES))
    with VideoFile(path) as video:
        on_frames = begin_stage(on_progress, folder.name, FRAMES)
        run = AnalysisJob(engine, video).write(folder, on_frames)
    result = Result(ResultsFolder(folder))

    with VideoFile(path) as video:
        first_frame = next(video.chunks()).upright()[0]
    face = next(engine.landmarker.search(first_frame))[0]
    timeline = folder / "timeline.png"
    _save_timeline(timeline, result, first_frame, face)
    return DemoResult(folder, run, _compare_with_script(result), timeline)


def new_folder(out: Path) -> Path:
    """Make the folder `demo` under `out`, or `demo-2` and so on, so that an earlier demo is left alone."""
    folder = next(path for path in numbered_paths(out, "demo") if not path.exists())
    folder.mkdir(parents=True)
    return folder


def astronaut(landmarker: FaceLandmarker) -> Portrait:
    """Return NASA's portrait of Eileen Collins, which scikit-image ships."""
    return Portrait.from_images("astronaut", landmarker, cv2.cvtColor(skimage.data.astronaut(), cv2.COLOR_RGB2GRAY))


def render_demo_video(engine: Engine, folder: Path, on_progress: Callable[[int], None]) -> Path:
    """Write demo.mp4 in the folder, and return its path. `on_progress` is given the number of frames so far."""
    path = folder / "demo.mp4"
    scene = Scene(np.random.default_rng(0), astronaut(engine.landmarker), SCRIPT, RIG, SECONDS)
    write_video(path, scene.frames(), RIG.fps, codec=CODEC, on_progress=on_progress)
    return path


def _event_rows(result: Result) -> list[Any]:
    """Return the rows of the events table. Like a `Movement`, each has `kind`, `aus`, `onset_s` and `offset_s`."""
    return [row for _, row in result.events.iterrows()]


def _compare_with_script(result: Result) -> list[str]:
    """Return a table with each scripted movement beside the event that matches it, and then any other events."""
    events = _event_rows(result)
    matches = match_by_overlap(SCRIPT, events)
    event_texts = [f"{_format_event(event)}   {event.confidence:.2f}" for event in events]
    rows = [("Put in (simulated)", f"{'Found':36}Confidence")]
    for index, movement in enumerate(SCRIPT):
        found = event_texts[matches[index]] if index in matches else "missed"
        rows.append((_format_event(movement), found))
    for index, text in enumerate(event_texts):
        if index not in matches.values():
            rows.append(("", text))
    return [f"{put_in:38}{found}" for put_in, found in rows]


def _format_event(event: Any) -> str:
    units = f"AU {event.aus}" if event.aus and event.kind != "blink" else ""
    return f"{event.kind:6} {units:9} {event.onset_s:.3f} to {event.offset_s:.3f} s"


def _save_timeline(path: Path, result: Result, frame: NDArray[Any], face: Face) -> None:
    """Save a figure of the face with its regions, the events, and each region's displacement."""
    figure = Figure((12, 5.4), layout="constrained")
    layout: Any = [["face", "events"], ["face", "displacement"]]
    axes = figure.subplot_mosaic(layout, width_ratios=(1, 3.4), height_ratios=(1, 4))
    events = _event_rows(result)
    _draw_regions(axes["face"], frame, face)
    axes["events"].sharex(axes["displacement"])
    _draw_event_bars(axes["events"], events)
    _draw_displacements(axes["displacement"], result.frames, events, result.run["duration_s"])
    figure.savefig(path, dpi=110)


def _draw_regions(axes: Axes, frame: NDArray[Any], face: Face) -> None:
    """Draw a close-up of the face, and outline each region where its weight is half of its peak."""
    axes.imshow(frame, cmap="gray")
    depth = depth_map(face.shape)
    for mask in RegionLayout.from_shape(face.shape).masks:
        weights = np.pad(mask.weights, 1)  # with a border of zeros, so that the outline closes
        rows, columns = np.indices(weights.shape)
        rows = rows + mask.top - 1
        columns = columns + mask.left - 1
        # Put each pixel of the patch on the head's surface, and project that into the frame.
        surface_x = (columns - ORIGIN[0]) / PATCH_EYE_PX
        surface_y = (rows - ORIGIN[1]) / PATCH_EYE_PX
        surface_z = depth[rows.clip(0, depth.shape[0] - 1), columns.clip(0, depth.shape[1] - 1)]
        x, y = np.tensordot(face.pose, [surface_x, surface_y, surface_z, np.ones_like(surface_z)], 1)
        axes.contour(x, y, weights, [weights.max() / 2], colors="#F0E442", linewidths=0.9)
    centre_x, centre_y = face.points.mean(0)
    half_height = 1.7 * face.eye_px
    half_width = 0.8 * half_height
    axes.set_xlim(centre_x - half_width, centre_x + half_width)
    axes.set_ylim(centre_y + half_height, centre_y - half_height)
    axes.set_axis_off()
    axes.set_title("The 12 regions")


def _draw_event_bars(axes: Axes, found: list[Any]) -> None:
    """Draw a row of bars for the scripted movements, and one below it for the events that were found."""
    for row, events in enumerate((SCRIPT, found)):
        for event in events:
            duration_s = event.offset_s - event.onset_s
            axes.barh(row, duration_s, height=0.36, left=event.onset_s, color=KIND_COLOURS[event.kind])
            label = event.kind if event.kind == "blink" else f"{event.kind} {event.aus}"
            axes.text((event.onset_s + event.offset_s) / 2, row - 0.22, label, ha="center", va="bottom", fontsize=8)
    axes.set(ylim=(1.35, -0.85), title="Simulated movements, and what was found")
    axes.set_yticks((0, 1), ("put in", "found"))
    axes.tick_params(labelbottom=False)


def _draw_displacements(axes: Axes, frames: pd.DataFrame, events: list[Any], duration_s: float) -> None:
    """Draw each region's displacement on a row of its own, and shade the events."""
    for row, region in enumerate(TIMELINE_REGIONS):
        for axis, colour, direction in ("dx", "#56B4E9", "across"), ("dy", "black", "up and down"):
            trace = row + frames[f"{region}_{axis}_px"] / ROW_SPACING_PX
            label = direction if row == 0 else ""  # one entry in the legend for each direction
            axes.plot(frames["time_s"], trace, color=colour, linewidth=0.8, label=label)
    for event in events:
        axes.axvspan(event.onset_s, event.offset_s, color=KIND_COLOURS[event.kind], alpha=0.15, linewidth=0)
    axes.set(xlim=(0, duration_s), ylim=(len(TIMELINE_REGIONS) + 0.2, -1), xlabel="seconds")
    axes.set_yticks(range(len(TIMELINE_REGIONS)), [region.replace("_", " ") for region in TIMELINE_REGIONS])
    axes.legend(loc="lower left", ncols=2, frameon=False, fontsize=8, borderpad=0)
    axes.set_ylabel(f"displacement ({ROW_SPACING_PX:g} px between rows)")
