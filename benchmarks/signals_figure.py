"""Draws the figure in docs/signals.md, from simulated motion: python -m benchmarks.signals_figure"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import fleeting
from fleeting.analysis.action_units import BOTH_SIDES
from fleeting.analysis.signals.columns import DEFAULT_EYE_DISTANCE_MM
from fleeting.analysis.simulation.render import Scene
from fleeting.analysis.simulation.rig import Rig
from fleeting.analysis.simulation.script import Movement
from fleeting.app.demo import astronaut
from fleeting.app.engine import Engine

FIGURE = Path(__file__).parents[1] / "docs" / "signals.png"
RIG = Rig(fps=100, eye_px=100)
SECONDS = 24
TITLES = {12: "AU 12, lip corner puller", 4: "AU 4, brow lowerer", 15: "AU 15, lip corner depressor"}
# The unit, its size in millimetres, and the start and end of its apex in seconds.
MOVEMENTS = [(4, 0.5, 2, 3.5), (12, 4, 6, 16), (4, 1.5, 10, 10.1), (4, -0.5, 19, 21)]
RAMP_S = 0.2


def main():
    script = [
        Movement(
            "macro",
            ((unit, BOTH_SIDES),),
            size_mm / DEFAULT_EYE_DISTANCE_MM,
            *(start_s - RAMP_S, start_s, end_s, end_s + RAMP_S),
        )
        for unit, size_mm, start_s, end_s in MOVEMENTS
    ]
    scene = Scene(np.random.default_rng(0), astronaut(Engine("cpu").landmarker), script, RIG, SECONDS)
    signals = fleeting.analyze(np.array(list(scene.frames())), RIG.fps).signals

    figure = Figure(figsize=(8, 5), layout="constrained")
    all_axes = figure.subplots(len(TITLES), sharex=True)
    for axes, (unit, title) in zip(all_axes, TITLES.items(), strict=True):
        truth_mm = np.zeros(len(signals))
        for movement in script:
            if movement.actions[0][0] == unit:
                truth_mm += movement.levels(scene.times_s) * movement.amplitude * DEFAULT_EYE_DISTANCE_MM
        axes.plot(signals.time_s, signals[f"au{unit:02d}_mm"], color="#0072B2", linewidth=0.8, label="Measured")
        axes.plot(signals.time_s, truth_mm, color="#D55E00", linestyle="--", linewidth=1, label="Simulated")
        axes.set_title(title, loc="left", fontsize=10)
        axes.set_ylabel("mm")
        axes.spines[["top", "right"]].set_visible(False)
    all_axes[0].legend(frameon=False)
    all_axes[-1].set_xlabel("Time (s)")
    figure.savefig(FIGURE, dpi=110)


if __name__ == "__main__":
    main()
