"""What the benchmarks share. It needs nothing that reads or writes video."""

import time

import cv2
import numpy as np
import skimage.data

from fleeting.analysis.action_units import BOTH_SIDES
from fleeting.analysis.face.geometry import LEFT
from fleeting.analysis.pipeline import Update
from fleeting.analysis.simulation.portrait import Portrait
from fleeting.analysis.simulation.render import Scene
from fleeting.analysis.simulation.rig import Rig
from fleeting.analysis.simulation.script import Movement
from fleeting.app.engine import Engine
from fleeting.camera.chunk import Chunk

FPS = 200
CLIP = 30, 176, 144  # for LBP-TOP
SCRIPT = [  # four events in five seconds, which is more than people make
    Movement("micro", ((4, BOTH_SIDES),), 0.015, 1.0, 1.11, 1.15, 1.32),
    Movement("micro", ((12, (LEFT,)),), 0.02, 2.2, 2.29, 2.31, 2.45),
    Movement("blink", (), 1.0, 3.1, 3.18, 3.2, 3.38),
    Movement("micro", ((1, BOTH_SIDES), (2, BOTH_SIDES)), 0.012, 4.0, 4.13, 4.2, 4.4),
]


def best_s(work, repeats=3):
    """The first call warms caches and compiles, and is not counted."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def apart(got, want):
    return f"differs by {float(np.linalg.norm(got - want) / np.linalg.norm(want)):.0e}"


def row(what, value, beside=""):
    print(f"  {what:46}{value:>16}  {beside}", flush=True)


def face_frames(size, eye_px, seconds):
    """Forwards and then backwards, so that they loop with no jump."""
    grey = cv2.cvtColor(skimage.data.astronaut(), cv2.COLOR_RGB2GRAY)
    portrait = Portrait.of("astronaut", Engine("cpu").landmarker, grey)
    rig = Rig(FPS, eye_px, size, noise=3)
    frames = list(Scene(np.random.default_rng(0), portrait, SCRIPT, rig, seconds / 2).frames())
    return np.array(frames + frames[::-1])


def updates(engine, frames, count=None, size=2048):
    """The pipeline's answers to `count` frames, which loop, in chunks of at most `size`."""
    pipeline = engine.pipeline(FPS)
    done = 0
    count = count or len(frames)
    while done < count:
        pixels = frames[done % len(frames) :][: min(size, count - done)]
        ids = done + np.arange(len(pixels))
        yield pipeline.push(Chunk(pixels, ids / FPS, ids, ids < 0, 8 * frames.itemsize))
        done += len(pixels)
    yield pipeline.finish()


def analysed(engine, frames, size=2048):
    return Update.joined(list(updates(engine, frames, size=size)))


def pipeline_fps(engine, frames, count, repeats=3):
    """From making the pipeline and finding the face, to the last row and event."""
    return count / best_s(lambda: sum(len(update.events) for update in updates(engine, frames, count)), repeats)
