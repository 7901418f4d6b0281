"""Simulated clips, as the ordinary tracker measures them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from fleeting.analysis.face.finder import FaceLandmarker
from fleeting.analysis.face.geometry import Float64Array
from fleeting.analysis.segment import PER_FRAME, Measurements
from fleeting.analysis.settings import Settings
from fleeting.analysis.simulation.portrait import Portrait
from fleeting.analysis.simulation.rig import Rig
from fleeting.analysis.simulation.scene import Scene
from fleeting.analysis.simulation.script import Movement, script_for
from fleeting.analysis.tracker import SegmentEnd, Tracker
from fleeting.camera.array import ArraySource
from fleeting.kernels.backend import choose_backend

SECONDS = 12.0
MAX_FRAMES = 1500
SHORTEST_S = 2.0


@dataclass(frozen=True)
class SimulatedClip:
    """One segment, with its times and its script counted from its first frame."""

    fps: float
    measured: Measurements
    script: list[Movement]
    covered: Float64Array  # (frames, regions)


def join_measurements(parts: list[Measurements]) -> Measurements:
    """Consecutive measurements as one, without their pixels."""
    whole: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in PER_FRAME}
    return replace(parts[0], steadied=None, ticked=None, **whole)


def make_clip(rng: Generator, finder: FaceLandmarker, portrait: Portrait, rig: Rig) -> SimulatedClip | None:
    """The longest segment of a new scene, or None if the face was never held for long."""
    seconds = min(SECONDS, MAX_FRAMES / rig.fps)
    script = script_for(rng, seconds, rig.eye_px)
    scene = Scene(rng, portrait, script, rig, seconds)
    tracker = Tracker(choose_backend("cpu")[0], finder, Settings(), rig.fps)
    chunks = ArraySource(np.array(list(scene.frames())), rig.fps).chunks()
    segments: list[list[Measurements]] = [[]]
    for item in tracker.follow(chunks):
        if isinstance(item, SegmentEnd):
            segments.append([])
        elif isinstance(item, Measurements):
            segments[-1].append(replace(item, steadied=None))
    parts = max(segments, key=lambda parts: sum(len(part.times_s) for part in parts))
    if not parts or parts[-1].times_s[-1] - parts[0].times_s[0] < SHORTEST_S:
        return None
    first, start_s = parts[0].first_frame, float(parts[0].times_s[0])
    whole = join_measurements(parts)
    shifted = [movement.retimed(1, -start_s) for movement in scene.script]
    measured = replace(whole, first_frame=0, times_s=whole.times_s - start_s)
    return SimulatedClip(rig.fps, measured, shifted, scene.covered()[first : first + len(whole.times_s)])


def reshaped(rng: Generator, portrait: Portrait) -> Portrait:
    """The same skin on a head of other proportions, which makes a few people into many."""
    stretch = rng.uniform(0.92, 1.1)
    return replace(portrait, pose=portrait.pose / (1, stretch, 1), shape=portrait.shape * (1, stretch, 1), smile=None)
