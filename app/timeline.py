"""A picture of a result: the face with its regions, each region's displacement, and the events."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from fleeting.analysis.face.geometry import Face
from fleeting.analysis.face.layout import ORIGIN, PATCH_EYE_PX, RegionLayout, depth_map
from fleeting.analysis.face.template import REGION_NAMES
from fleeting.analysis.simulation.script import Movement
from fleeting.app.look import KIND_COLOURS, TOP_DOWN
from fleeting.storage.result import Result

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
    (x, y), reach = face.points.mean(0), 1.7 * face.eye_px
    axes.set(xlim=(x - 0.8 * reach, x + 0.8 * reach), ylim=(y + reach, y - reach))
    axes.set_axis_off()


def save_timeline(path: Path, result: Result, frame: NDArray[Any], face: Face, script: list[Movement]) -> None:
    figure = Figure((12, 5.4), layout="constrained")
    axes = figure.subplot_mosaic("FE;FD", width_ratios=(1, 3.4), height_ratios=(1, 4))
    draw_regions(axes["F"], frame, face)
    axes["F"].set_title("The 12 regions")
    lines, bars, frames = axes["D"], axes["E"], result.frames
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
