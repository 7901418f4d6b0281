"""The simulated lessons that the default model learns from. Each is fixed by the seed and its own number."""

from dataclasses import dataclass

import numpy as np

from fleeting.analysis.face.finder import FaceLandmarker
from fleeting.analysis.simulation.portrait import Portrait
from fleeting.analysis.simulation.rig import Rig
from fleeting.analysis.simulation.script import Movement
from fleeting.analysis.spotting.ticks import resample_segment, step_times
from fleeting.analysis.training.clips import SimulatedClip, make_clip, reshaped
from fleeting.kernels.spec import Float32Array

GRINNING = 0.08  # the share of clips in which the face at rest is the smiling one


@dataclass(frozen=True)
class Example:
    fps: float
    ticks: Float32Array
    script: list[Movement]
    covered: Float32Array  # (ticks, regions)

    @classmethod
    def of(cls, clip: SimulatedClip) -> "Example":
        measured = clip.measured
        ticks, _ = resample_segment(measured.times_s, measured.poses, measured.bins, measured.sites)
        frames = np.searchsorted(measured.times_s, step_times(0, len(ticks)))
        return cls(clip.fps, ticks, clip.script, clip.covered[frames].astype(np.float32))


def draw_clip(seed: int, number: int, finder: FaceLandmarker, portraits: list[Portrait]) -> SimulatedClip:
    rng = np.random.default_rng([seed, number])
    while True:
        portrait = portraits[rng.integers(len(portraits))]
        if portrait.smile and rng.random() < GRINNING:
            portrait = Portrait.of(portrait.name, finder, portrait.smile.picture)
        elif rng.random() < 0.4:
            portrait = reshaped(rng, portrait)
        if clip := make_clip(rng, finder, portrait, Rig.drawn(rng)):
            return clip
