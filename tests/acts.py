"""The script that most tests render, and helpers that run frames through a pipeline."""

import numpy as np

from fleeting.analysis.action_units import BOTH_SIDES
from fleeting.analysis.face.geometry import LEFT
from fleeting.analysis.simulation.script import Movement
from fleeting.camera.chunk import Chunk

FPS = 100
SECONDS = 6


def micro(unit, onset_s, sides=BOTH_SIDES, amplitude=0.025):
    """Return a micro-expression of one action unit that lasts 0.3 s."""
    return Movement("micro", ((unit, sides),), amplitude, onset_s, onset_s + 0.1, onset_s + 0.14, onset_s + 0.3)


def blink(onset_s):
    return Movement("blink", (), 1, onset_s, onset_s + 0.08, onset_s + 0.1, onset_s + 0.28)


SCRIPT = [
    micro(4, 0.8),
    micro(12, 1.8, (LEFT,)),
    blink(2.7),
    Movement("macro", ((15, BOTH_SIDES),), 0.05, 3.6, 4, 4.5, 5),
]


def make_chunk(frames, first_frame=0, fps=FPS, gaps=()):
    """Return 8-bit frames as a chunk. `gaps` has the numbers of the frames that follow a gap."""
    ids = first_frame + np.arange(len(frames))
    return Chunk(frames, ids / fps, ids, np.isin(ids, gaps), 8)


def updates(engine, frames, size=64, fps=FPS, gaps=(), finish=True):
    """Push the frames through a new pipeline in chunks of `size`, and yield each update."""
    pipeline = engine.make_pipeline(fps)
    for start in range(0, len(frames), size):
        yield pipeline.push(make_chunk(frames[start : start + size], start, fps, gaps))
    if finish:
        yield pipeline.finish()


def run(engine, frames, **options):
    """Return all rows, and every event in every state. The options are those of `updates`."""
    all_updates = list(updates(engine, frames, **options))
    rows = np.concatenate([rows for update in all_updates for rows in update.rows])
    events = [event for update in all_updates for event in update.events]
    return rows, events


def finals(events):
    """Return the final events other than head motion, in order of onset."""
    kept = [event for event in events if event.state == "final" and event.kind != "head"]
    return sorted(kept, key=lambda event: event.onset_s)
