"""The script that most tests film, and a way to run frames through the pipeline by hand."""

import numpy as np

from fleeting.analysis.action_units import BOTH_SIDES
from fleeting.analysis.face.geometry import LEFT
from fleeting.analysis.simulation.script import Movement
from fleeting.camera.chunk import Chunk

FPS = 100
SECONDS = 6


def micro(unit, onset_s, sides=BOTH_SIDES, amplitude=0.025):
    return Movement("micro", ((unit, sides),), amplitude, onset_s, onset_s + 0.1, onset_s + 0.14, onset_s + 0.3)


def blink(onset_s):
    return Movement("blink", (), 1, onset_s, onset_s + 0.08, onset_s + 0.1, onset_s + 0.28)


SCRIPT = [
    micro(4, 0.8),
    micro(12, 1.8, (LEFT,)),
    blink(2.7),
    Movement("macro", ((15, BOTH_SIDES),), 0.05, 3.6, 4, 4.5, 5),
]


def updates(engine, frames, size=64, fps=FPS, gaps=(), finish=True):
    pipeline = engine.pipeline(fps)
    ids = np.arange(len(frames))
    for start in range(0, len(frames), size):
        part = slice(start, start + size)
        yield pipeline.push(Chunk(frames[part], ids[part] / fps, ids[part], np.isin(ids[part], gaps), 8))
    if finish:
        yield pipeline.finish()


def run(engine, frames, **options):
    """All rows, and every event in every state."""
    done = list(updates(engine, frames, **options))
    return np.concatenate([rows for update in done for rows in update.rows]), [
        e for update in done for e in update.events
    ]


def finals(events):
    return sorted((e for e in events if e.state == "final" and e.kind != "head"), key=lambda event: event.onset_s)
