"""Timing, printing and simulated frames for the benchmarks. It needs no library that reads or writes video."""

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
LBP_CLIP_SHAPE = 30, 176, 144  # the frames, height and width of a clip for LBP-TOP
SCRIPT = [  # four events in five seconds, which is more than people make
    Movement("micro", ((4, BOTH_SIDES),), 0.015, 1.0, 1.11, 1.15, 1.32),
    Movement("micro", ((12, (LEFT,)),), 0.02, 2.2, 2.29, 2.31, 2.45),
    Movement("blink", (), 1.0, 3.1, 3.18, 3.2, 3.38),
    Movement("micro", ((1, BOTH_SIDES), (2, BOTH_SIDES)), 0.012, 4.0, 4.13, 4.2, 4.4),
]
MAX_CHUNK_FRAMES = 2048


def best_time_s(work, repeats=3):
    """Return the shortest time that `work()` takes, in seconds. A first call compiles and warms the caches."""
    work()
    times_s = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times_s.append(time.perf_counter() - start)
    return min(times_s)


def describe_difference(actual, expected):
    """Describe the relative difference between two arrays."""
    difference = float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
    return f"differs by {difference:.0e}"


def print_row(name, value, note=""):
    """Print one row of a table of figures."""
    print(f"  {name:46}{value:>16}  {note}", flush=True)


def render_face_frames(size, eye_px, seconds):
    """Render `SCRIPT` on a portrait, as (T, H, W) frames at `FPS`. `size` is (width, height).

    The second half is the first played backwards, so that the frames loop with no jump.
    """
    grey = cv2.cvtColor(skimage.data.astronaut(), cv2.COLOR_RGB2GRAY)
    portrait = Portrait.from_images("astronaut", Engine("cpu").landmarker, grey)
    rig = Rig(FPS, eye_px, size, noise=3)
    frames = list(Scene(np.random.default_rng(0), portrait, SCRIPT, rig, seconds / 2).frames())
    return np.array(frames + frames[::-1])


def run_pipeline(engine, frames, count=None, size=MAX_CHUNK_FRAMES):
    """Push `count` frames through a pipeline in chunks of at most `size`, and yield its updates.

    The frames loop as often as is needed. By default, each is pushed once.
    """
    pipeline = engine.make_pipeline(FPS)
    if count is None:
        count = len(frames)
    pushed = 0
    while pushed < count:
        first = pushed % len(frames)
        pixels = frames[first : first + min(size, count - pushed)]
        ids = pushed + np.arange(len(pixels))
        no_gaps = np.zeros(len(pixels), bool)
        yield pipeline.push(Chunk(pixels, ids / FPS, ids, no_gaps, bit_depth=8 * frames.itemsize))
        pushed += len(pixels)
    yield pipeline.finish()


def analyze_frames(engine, frames, size=MAX_CHUNK_FRAMES):
    """Return all of the pipeline's rows and events for `frames`, as one update."""
    return Update.join(list(run_pipeline(engine, frames, size=size)))


def measure_pipeline_fps(engine, frames, count, repeats=3):
    """Return the pipeline's frames per second, timed from making it and finding the face to the last row and event."""

    def run():
        for _ in run_pipeline(engine, frames, count):
            pass

    return count / best_time_s(run, repeats)
