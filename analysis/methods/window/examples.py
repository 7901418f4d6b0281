"""What the classifier should say at each tick of a lesson, and how much each answer counts.

Simulated clips, as the ordinary tracker measures them.

The simulated lessons that the default model learns from. Each is fixed by the seed and its own number.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from fleeting.analysis.action_units import (
    ACTION_UNITS,
    BOTH_SIDES,
    EYELIDS,
    LOWER_FACE,
    LOWER_UNITS,
    MAX_MICRO_S,
    UPPER_UNITS,
)
from fleeting.analysis.face.geometry import LEFT, RIGHT
from fleeting.analysis.face.landmarks import FaceLandmarker
from fleeting.analysis.methods.window import outputs as out
from fleeting.analysis.methods.window.features import RECENT
from fleeting.analysis.methods.window.resampling import Resampler, step_times
from fleeting.analysis.settings import Settings
from fleeting.analysis.simulation.portrait import Portrait
from fleeting.analysis.simulation.render import Scene
from fleeting.analysis.simulation.rig import Rig
from fleeting.analysis.simulation.script import Movement, script_for
from fleeting.analysis.tracking.segment import PER_FRAME, Measurements
from fleeting.analysis.tracking.tracker import SegmentEnd, Tracker
from fleeting.arrays import Float32Array, Float64Array
from fleeting.camera.files.stack import ArraySource
from fleeting.kernels.selection import choose_backend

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
    return replace(parts[0], aligned_face=None, **whole)


def make_clip(rng: Generator, landmarker: FaceLandmarker, portrait: Portrait, rig: Rig) -> SimulatedClip | None:
    """The longest segment of a new scene, or None if the face was never held for long."""
    seconds = min(SECONDS, MAX_FRAMES / rig.fps)
    script = script_for(rng, seconds, rig.eye_px)
    scene = Scene(rng, portrait, script, rig, seconds)
    tracker = Tracker(choose_backend("cpu")[0], landmarker, Settings(), rig.fps)
    chunks = ArraySource(np.array(list(scene.frames())), rig.fps).chunks()
    segments: list[list[Measurements]] = [[]]
    for item in tracker.follow(chunks):
        if isinstance(item, SegmentEnd):
            segments.append([])
        elif isinstance(item, Measurements):
            segments[-1].append(replace(item, aligned_face=None))
    parts = max(segments, key=lambda parts: sum(len(part.times_s) for part in parts))
    if not parts or parts[-1].times_s[-1] - parts[0].times_s[0] < SHORTEST_S:
        return None
    first = parts[0].first_frame
    start_s = float(parts[0].times_s[0])
    whole = join_measurements(parts)
    shifted = [movement.retimed(1, -start_s) for movement in scene.script]
    measured = replace(whole, first_frame=0, times_s=whole.times_s - start_s)
    return SimulatedClip(rig.fps, measured, shifted, scene.covered()[first : first + len(whole.times_s)])


def reshaped(rng: Generator, portrait: Portrait) -> Portrait:
    """The same skin on a head of other proportions, which makes a few people into many."""
    stretch = rng.uniform(0.92, 1.1)
    return replace(portrait, pose=portrait.pose / (1, stretch, 1), shape=portrait.shape * (1, stretch, 1), smile=None)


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
        ticks = Resampler().push(measured).steps
        frames = np.searchsorted(measured.times_s, step_times(0, len(ticks)))
        return cls(clip.fps, ticks, clip.script, clip.covered[frames].astype(np.float32))


def draw_clip(seed: int, number: int, landmarker: FaceLandmarker, portraits: list[Portrait]) -> SimulatedClip:
    rng = np.random.default_rng([seed, number])
    while True:
        portrait = portraits[rng.integers(len(portraits))]
        if portrait.smile and rng.random() < GRINNING:
            portrait = Portrait.of(portrait.name, landmarker, portrait.smile.picture)
        elif rng.random() < 0.4:
            portrait = reshaped(rng, portrait)
        if clip := make_clip(rng, landmarker, portrait, Rig.drawn(rng)):
            return clip


TOLERANCE_S = 0.07  # on either side of the ticks that should answer, any answer will do
EVENT_WEIGHT = 3.0
COVERED_WEIGHT = 0.1
UNIT_WEIGHT = 0.5
AGE_WEIGHT = 2.0
PULL_WEIGHT = 2.0
# Training also asks how hard each unit pulls, and to which side. That speeds it greatly.
TAUGHT = out.OUTPUTS + 2 * len(ACTION_UNITS)
LONG_SHARE = 0.2  # a long movement has many more ticks, so each counts for less


class _Sheet:
    def __init__(self, ticks: int) -> None:
        self.times = step_times(0, ticks)
        self.wanted = np.zeros((ticks, TAUGHT), np.float32)
        self.weights = np.zeros_like(self.wanted)

    def span(self, start_s: float, stop_s: float) -> slice:
        return slice(*np.searchsorted(self.times, (start_s, stop_s)))

    def expect(
        self, column: int, start_s: float, stop_s: float, before_s: float, after_s: float, sure: bool = True
    ) -> None:
        weight = self.weights[:, column].max()
        self.weights[self.span(start_s - before_s, stop_s + after_s), column] = 0
        if sure:
            self.wanted[self.span(start_s, stop_s), column] = 1
            self.weights[self.span(start_s, stop_s), column] = weight

    def ages(self, part: int, span: slice, boundaries_s: tuple[float, ...], share: float) -> None:
        for k, moment_s in enumerate(boundaries_s):
            self.wanted[span, out.AGES + 4 * part + k] = np.log(
                out.AGE_FLOOR_S + np.maximum(self.times[span] - moment_s, 0)
            )
            self.weights[span, out.AGES + 4 * part + k] = AGE_WEIGHT * share

    def brief(self, part: int, movement: Movement, sure: bool) -> None:
        start_s, stop_s = (movement.offset_s + delay for delay in out.ENDED_S)
        self.expect(out.ENDED + part, start_s, stop_s, TOLERANCE_S, TOLERANCE_S, sure)
        self.ages(part, self.span(start_s - TOLERANCE_S, stop_s + TOLERANCE_S), movement.times_s, 1)

    def long(self, column: int, part: int, movement: Movement, sure: bool) -> None:
        start_s = max(movement.onset_s + MAX_MICRO_S, movement.apex_start_s + 0.1)
        stop_s = movement.offset_s + out.LETS_GO_S - 0.1
        self.expect(column, start_s, stop_s, start_s - movement.onset_s - 0.2, 0.2, sure)
        if sure:
            self.ages(part, self.span(start_s - 0.15, min(stop_s, start_s + 0.5)), movement.times_s[:2], LONG_SHARE)

    def expression(self, part: int, movement: Movement) -> None:
        length_s = movement.offset_s - movement.onset_s
        seen = movement.onset_s > 0
        if length_s > MAX_MICRO_S:
            self.long(out.HELD + part, part, movement, seen and length_s > out.BRIEF_S)
        if length_s < out.BRIEF_S + 0.15:
            self.brief(part, movement, seen and length_s <= out.BRIEF_S)
        if length_s <= MAX_MICRO_S:
            start_s, stop_s = (movement.apex_start_s + delay for delay in out.PEAKED_S)
            self.expect(out.PEAKED + part, start_s, stop_s, TOLERANCE_S, movement.offset_s - stop_s + 0.1, seen)
            self.ages(
                part,
                self.span(movement.apex_start_s + 0.02, movement.offset_s + 0.05),
                movement.times_s[:2],
                LONG_SHARE,
            )
        span = self.span(movement.apex_start_s + 0.04, movement.offset_s + out.ENDED_S[1] + TOLERANCE_S)
        actions = {unit: sides for unit, sides in movement.actions if unit in (UPPER_UNITS, LOWER_UNITS)[part]}
        answers = {out.UNITS + ACTION_UNITS.index(unit): unit in actions for unit in (UPPER_UNITS, LOWER_UNITS)[part]}
        answers |= {out.SIDES + 2 * part + side: (side,) in actions.values() for side in BOTH_SIDES}
        self.wanted[span, list(answers)] = list(answers.values())
        self.weights[span, list(answers)] = seen * UNIT_WEIGHT * (1 if length_s <= out.BRIEF_S else LONG_SHARE)
        self.weights[span, out.SIDES + 2 * part : out.SIDES + 2 * part + 2] *= 2

    def pulls(self, movement: Movement) -> None:
        """Like the inputs, the answer forgets a pull that is held."""
        levels = movement.levels(self.times - 0.02)
        recent = np.convolve(np.diff(levels, prepend=levels[0]), RECENT ** np.arange(100))[: len(levels)]
        pull = np.tanh(recent * movement.amplitude / 0.01)
        for unit, sides in movement.actions:
            column = out.OUTPUTS + 2 * ACTION_UNITS.index(unit)
            leaning = (LEFT in sides) - (RIGHT in sides)
            self.wanted[:, column] += pull
            self.wanted[:, column + 1] += pull * leaning


def targets(lesson: Example) -> tuple[Float32Array, Float32Array]:
    """(ticks, TAUGHT) answers, and their weights."""
    sheet = _Sheet(len(lesson.ticks))
    sheet.weights[:, out.ENDED : out.PEAKED] = EVENT_WEIGHT
    sheet.weights[:, out.PEAKED : out.HELD] = 1
    sheet.weights[:, out.HELD : out.COVERED] = 2 * LONG_SHARE
    sheet.wanted[:, out.COVERED : out.UNITS] = lesson.covered > 0.45
    sheet.weights[:, out.COVERED : out.UNITS] = COVERED_WEIGHT * (np.abs(lesson.covered - 0.45) > 0.2)
    sheet.weights[:, out.OUTPUTS :] = PULL_WEIGHT
    for movement in lesson.script:
        sheet.pulls(movement)
        if movement.kind == "blink":
            sheet.brief(EYELIDS, movement, movement.onset_s > 0)
        elif movement.kind == "speech":
            sheet.long(out.SPEAKING, LOWER_FACE, movement, True)
        elif movement.kind:
            for part in {int(unit in LOWER_UNITS) for unit, _ in movement.actions}:
                sheet.expression(part, movement)
    return sheet.wanted, sheet.weights
