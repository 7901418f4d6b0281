"""How recall varies with amplitude, face size, frame rate and skin: python -m benchmarks.recall PORTRAITS

The motion is simulated, on the folder's first 16 people, whom the default model never saw. Few of them are dark, so
skin is also compared over everyone.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fleeting.analysis.events import match_by_overlap
from fleeting.analysis.face.landmarks import warp_crop
from fleeting.analysis.simulation.portrait import view
from fleeting.analysis.simulation.render import Scene
from fleeting.analysis.simulation.rig import Rig
from fleeting.analysis.simulation.script import LOWER_FACE, UPPER_FACE, expression, pick
from fleeting.app.cli.pretrain import TEST_PEOPLE
from fleeting.app.engine import Engine
from fleeting.app.job import AnalysisJob
from fleeting.camera.files.stack import ArraySource
from fleeting.storage.corpora.portraits import read_portraits

USUAL = Rig(fps=100, eye_px=100, noise=3, restless=1)
RIGS = [
    USUAL,
    *(replace(USUAL, eye_px=eye_px) for eye_px in (45, 70)),
    *(replace(USUAL, fps=fps) for fps in (25, 50, 200, 500)),
    replace(USUAL, exposure=0.4),
]
SIZES = (0.003, 0.005, 0.008, 0.015)  # eye distances
REPEATS = 3


def script(rng):
    movements = []
    t = 1.0
    for size in rng.permutation(SIZES * REPEATS):
        while (movement := expression(rng, pick(rng, UPPER_FACE | LOWER_FACE), t, 100)).kind != "micro":
            pass
        movements.append(replace(movement, amplitude=float(size)))
        t = movement.offset_s + 0.7
    return movements, t


def skin_level(portrait):
    """The mean grey level of the cheeks and nose."""
    return float(warp_crop(portrait.picture, view(portrait.pose, (-0.7, 0.3), 32), (45, 12)).mean())


def trials(engine, person, portrait, rig):
    rng = np.random.default_rng(person)
    movements, seconds = script(rng)
    source = ArraySource(np.array(list(Scene(rng, portrait, movements, rig, seconds).frames())), rig.fps)
    events = [event for update in AnalysisJob(engine, source).updates() for event in update.events]
    found = match_by_overlap(movements, [event for event in events if event.state == "final" and event.kind == "micro"])
    about = {"rig": f"{rig.fps:g} fps, {rig.eye_px:g} px, exposure {rig.exposure:g}", "skin": skin_level(portrait)}
    return [about | {"amplitude": movement.amplitude, "found": i in found} for i, movement in enumerate(movements)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("portraits", type=Path)
    engine = Engine()
    people = list(enumerate(read_portraits(parser.parse_args().portraits, engine.landmarker)))
    unseen = pd.DataFrame(
        row for rig in RIGS for person in people[:TEST_PEOPLE] for row in trials(engine, *person, rig)
    )
    others = pd.DataFrame(row for person in people[TEST_PEOPLE:] for row in trials(engine, *person, USUAL))
    print(unseen.pivot_table("found", "rig", "amplitude", sort=False).sort_index(axis=1).round(2))
    everyone = pd.concat([unseen[unseen.rig == unseen.rig[0]], others], ignore_index=True)
    for title, table in ("Unseen people, all rigs", unseen), ("Everyone, the usual rig", everyone):
        skins = pd.cut(table.skin, (0, 90, 130, 160, 255))
        recall = table.pivot_table("found", skins, "amplitude", observed=True).round(2)
        print(f"\n{title}\n", recall.assign(people=table.groupby(skins, observed=True).skin.nunique()))


if __name__ == "__main__":
    main()
