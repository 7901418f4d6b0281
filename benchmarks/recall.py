"""Measures recall by amplitude, face size, frame rate and skin tone: python -m benchmarks.recall PORTRAITS

The motion is simulated on the folder's first 16 people, whom the default model never saw. Few of them have dark skin,
so skin tones are also compared over everyone.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fleeting.analysis.events import match_by_overlap
from fleeting.analysis.face.landmarks import warp_crop
from fleeting.analysis.simulation.portrait import grid_to_image
from fleeting.analysis.simulation.render import Scene
from fleeting.analysis.simulation.rig import Rig
from fleeting.analysis.simulation.script import LOWER_FREQUENCIES, UPPER_FREQUENCIES, draw_expression, pick
from fleeting.app.cli.pretrain import TEST_PEOPLE
from fleeting.app.engine import Engine
from fleeting.app.job import AnalysisJob
from fleeting.camera.files.stack import ArraySource
from fleeting.storage.corpora.portraits import read_portraits

DEFAULT_RIG = Rig(fps=100, eye_px=100, noise=3, restless=1)
RIGS = [
    DEFAULT_RIG,
    *(replace(DEFAULT_RIG, eye_px=eye_px) for eye_px in (45, 70)),
    *(replace(DEFAULT_RIG, fps=fps) for fps in (25, 50, 200, 500)),
    replace(DEFAULT_RIG, exposure=0.4),
]
AMPLITUDES = (0.003, 0.005, 0.008, 0.015)  # in eye distances
REPEATS = 3
PAUSE_S = 0.7  # between movements
SKIN_LEVEL_EDGES = (0, 90, 130, 160, 255)


def draw_micro_expression(rng, onset_s):
    """Draw random expressions until one is brief enough to be a micro-expression."""
    while True:
        movement = draw_expression(rng, pick(rng, UPPER_FREQUENCIES | LOWER_FREQUENCIES), onset_s, 100)
        if movement.kind == "micro":
            return movement


def draw_movements(rng):
    """Return micro-expressions of every amplitude in a random order, and the length of their video in seconds."""
    movements = []
    time_s = 1.0
    for amplitude in rng.permutation(AMPLITUDES * REPEATS):
        movement = draw_micro_expression(rng, time_s)
        movements.append(replace(movement, amplitude=float(amplitude)))
        time_s = movement.offset_s + PAUSE_S
    return movements, time_s


def measure_skin_level(portrait):
    """Return the mean grey level of the cheeks and nose."""
    return float(warp_crop(portrait.image, grid_to_image(portrait.pose, (-0.7, 0.3), 32), (45, 12)).mean())


def run_trials(engine, seed, portrait, rig):
    """Render and analyze one video. Return a row for each movement, which says whether it was found."""
    rng = np.random.default_rng(seed)
    movements, seconds = draw_movements(rng)
    frames = np.array(list(Scene(rng, portrait, movements, rig, seconds).frames()))
    job = AnalysisJob(engine, ArraySource(frames, rig.fps))
    detections = [event for update in job.updates() for event in update.final if event.kind == "micro"]
    matches = match_by_overlap(movements, detections)
    conditions = {
        "rig": f"{rig.fps:g} fps, {rig.eye_px:g} px, exposure {rig.exposure:g}",
        "skin": measure_skin_level(portrait),
    }
    return [
        conditions | {"amplitude": movement.amplitude, "found": index in matches}
        for index, movement in enumerate(movements)
    ]


def tabulate_trials(engine, people, rigs):
    """Return the trials of every person with every rig. `people` are pairs of a seed and a portrait."""
    rows = []
    for rig in rigs:
        for seed, portrait in people:
            rows += run_trials(engine, seed, portrait, rig)
    return pd.DataFrame(rows)


def print_recall_by_skin(title, trials):
    skin_groups = pd.cut(trials.skin, SKIN_LEVEL_EDGES)
    recall = trials.pivot_table("found", skin_groups, "amplitude", observed=True).round(2)
    people = trials.groupby(skin_groups, observed=True).skin.nunique()
    print(f"\n{title}\n", recall.assign(people=people))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("portraits", type=Path)
    arguments = parser.parse_args()
    engine = Engine()
    people = list(enumerate(read_portraits(arguments.portraits, engine.landmarker)))
    unseen = tabulate_trials(engine, people[:TEST_PEOPLE], RIGS)
    others = tabulate_trials(engine, people[TEST_PEOPLE:], [DEFAULT_RIG])
    print(unseen.pivot_table("found", "rig", "amplitude", sort=False).sort_index(axis=1).round(2))
    print_recall_by_skin("Unseen people, all rigs", unseen)
    unseen_with_default_rig = unseen[unseen.rig == unseen.rig[0]]
    print_recall_by_skin("Everyone, the usual rig", pd.concat([unseen_with_default_rig, others], ignore_index=True))


if __name__ == "__main__":
    main()
