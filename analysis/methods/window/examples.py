"""The simulated examples that the default network learns from, and the outputs that it should give for them.

A `SimulatedClip` is a rendered video as the ordinary tracker measured it. An `Example` is that clip resampled to time
steps, and `make_targets` turns its script into the wanted value and the weight of every output at every step.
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
    UPPER_FACE,
    UPPER_UNITS,
)
from fleeting.analysis.face.geometry import LEFT, RIGHT
from fleeting.analysis.face.landmarks import FaceLandmarker
from fleeting.analysis.methods.window import outputs as out
from fleeting.analysis.methods.window.features import RECENT_DECAY
from fleeting.analysis.methods.window.resampling import Resampler, step_times
from fleeting.analysis.settings import Settings
from fleeting.analysis.simulation.portrait import Portrait
from fleeting.analysis.simulation.render import Scene
from fleeting.analysis.simulation.rig import Rig
from fleeting.analysis.simulation.script import Movement, draw_script
from fleeting.analysis.tracking.measurements import PER_FRAME_FIELDS, Measurements
from fleeting.analysis.tracking.tracker import SegmentEnd, Tracker
from fleeting.arrays import Float32Array, Float64Array
from fleeting.camera.files.stack import ArraySource
from fleeting.kernels.selection import choose_backend

MAX_CLIP_S = 12.0
MAX_CLIP_FRAMES = 1500
MIN_CLIP_S = 2.0
SMILING_PROBABILITY = 0.08  # that the face at rest is the person's smiling photograph
RESHAPING_PROBABILITY = 0.4

# The network has two extra outputs per action unit during training: how hard the unit pulls, and to which side.
# Nothing reads them afterwards, but learning them makes training much faster.
TRAINING_OUTPUTS = out.OUTPUTS + 2 * len(ACTION_UNITS)

TOLERANCE_S = 0.07  # for this long on either side of the steps where an output should fire, any value is accepted
COVERED_FRACTION = 0.45  # a region counts as covered when more than this is hidden
COVERED_MARGIN = 0.2  # any value is accepted when the hidden fraction is this close to the limit

# The weights of the outputs in the loss.
LONG_FACTOR = 0.2  # a long movement has many more time steps, so each counts for less
ENDED_WEIGHT = 3.0
PEAKED_WEIGHT = 1.0
HELD_WEIGHT = 2 * LONG_FACTOR
COVERED_WEIGHT = 0.1
UNIT_WEIGHT = 0.5
AGE_WEIGHT = 2.0
PULL_WEIGHT = 2.0

_UNITS_OF_HALF = {UPPER_FACE: UPPER_UNITS, LOWER_FACE: LOWER_UNITS}
_LEFTWARD_SIGNS: dict[tuple[int, ...], int] = {(LEFT,): 1, (RIGHT,): -1, BOTH_SIDES: 0}


@dataclass(frozen=True)
class SimulatedClip:
    """One tracked segment of a simulated video. Its times and its script count from its first frame."""

    fps: float
    measured: Measurements
    script: list[Movement]
    covered: Float64Array  # (frames, regions): the fraction of each region that is hidden


@dataclass(frozen=True)
class Example:
    """A clip resampled to the network's time steps, with its ground truth."""

    fps: float  # of the video, before resampling
    steps: Float32Array  # (steps, STEP_SIZE)
    script: list[Movement]
    covered: Float32Array  # (steps, regions): the fraction of each region that is hidden

    @classmethod
    def from_clip(cls, clip: SimulatedClip) -> "Example":
        """Resample a clip."""
        steps = Resampler().push(clip.measured).steps
        frames = np.searchsorted(clip.measured.times_s, step_times(0, len(steps)))
        return cls(clip.fps, steps, clip.script, clip.covered[frames].astype(np.float32))


def draw_clip(seed: int, number: int, landmarker: FaceLandmarker, portraits: list[Portrait]) -> SimulatedClip:
    """Draw a person, a rig and a script, and make a clip of them. The seed and the clip's number fix every draw."""
    rng = np.random.default_rng([seed, number])
    while True:
        portrait = portraits[rng.integers(len(portraits))]
        if portrait.smile and rng.random() < SMILING_PROBABILITY:
            portrait = Portrait.from_images(portrait.name, landmarker, portrait.smile.image)
        elif rng.random() < RESHAPING_PROBABILITY:
            portrait = _reshape_head(rng, portrait)
        clip = make_clip(rng, landmarker, portrait, Rig.draw(rng))
        if clip is not None:
            return clip


def make_clip(rng: Generator, landmarker: FaceLandmarker, portrait: Portrait, rig: Rig) -> SimulatedClip | None:
    """Render a random script and track it. Return the longest segment, or None if it is shorter than MIN_CLIP_S."""
    seconds = min(MAX_CLIP_S, MAX_CLIP_FRAMES / rig.fps)
    script = draw_script(rng, seconds, rig.eye_px)
    scene = Scene(rng, portrait, script, rig, seconds)
    batches = _track_longest_segment(scene, landmarker, rig.fps)
    if not batches:
        return None
    measured = _concatenate(batches)
    start_s = float(measured.times_s[0])
    if measured.times_s[-1] - start_s < MIN_CLIP_S:
        return None
    frames = slice(measured.first_frame, measured.first_frame + len(measured.times_s))
    return SimulatedClip(
        fps=rig.fps,
        measured=replace(measured, first_frame=0, times_s=measured.times_s - start_s),
        script=[movement.retimed(1, -start_s) for movement in scene.script],
        covered=scene.covered()[frames],
    )


def _reshape_head(rng: Generator, portrait: Portrait) -> Portrait:
    """Put the same skin on a longer or shorter head, which makes a few people into many."""
    stretch = (1, rng.uniform(0.92, 1.1), 1)
    return replace(portrait, pose=portrait.pose / stretch, shape=portrait.shape * stretch, smile=None)


def _track_longest_segment(scene: Scene, landmarker: FaceLandmarker, fps: float) -> list[Measurements]:
    """Return the batches of measurements in a scene's longest segment, without their pixels."""
    tracker = Tracker(choose_backend("cpu")[0], landmarker, Settings(), fps)
    chunks = ArraySource(np.array(list(scene.frames())), fps).chunks()
    segments: list[list[Measurements]] = [[]]
    for item in tracker.follow(chunks):
        if isinstance(item, SegmentEnd):
            segments.append([])
        elif isinstance(item, Measurements):
            segments[-1].append(replace(item, aligned_face=None))
    return max(segments, key=lambda batches: sum(len(batch.times_s) for batch in batches))


def _concatenate(batches: list[Measurements]) -> Measurements:
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(batch, name) for batch in batches]) for name in PER_FRAME_FIELDS
    }
    return replace(batches[0], **arrays)


def halves_moved(movement: Movement) -> set[int]:
    """Return which of UPPER_FACE and LOWER_FACE a movement involves. A blink involves neither."""
    if movement.kind == "speech":
        return {LOWER_FACE}
    return {LOWER_FACE if unit in LOWER_UNITS else UPPER_FACE for unit in movement.units}


def make_targets(example: Example) -> tuple[Float32Array, Float32Array]:
    """Return the wanted value of each output and its weight in the loss, both (steps, TRAINING_OUTPUTS).

    `outputs.py` says what each output means. A weight of 0 accepts any value.
    """
    builder = _TargetBuilder(example.covered)
    for movement in example.script:
        builder.add_pulls(movement)
        if movement.kind == "blink":
            builder.add_brief(EYELIDS, movement, required=movement.onset_s > 0)
        elif movement.kind == "speech":
            builder.add_long(out.SPEAKING, LOWER_FACE, movement, required=True)
        elif movement.kind:
            for half in sorted(halves_moved(movement)):
                builder.add_expression(half, movement)
    return builder.wanted, builder.weights


class _TargetBuilder:
    """Starts from the targets of a face at rest, and adds one movement at a time.

    A `part` is UPPER_FACE, LOWER_FACE or EYELIDS, and a `half` is one of the first two. If a movement is not
    `required`, the network may report it or not.
    """

    def __init__(self, covered: Float32Array) -> None:
        self._times_s = step_times(0, len(covered))
        self.wanted = np.zeros((len(covered), TRAINING_OUTPUTS), np.float32)
        self.weights = np.zeros_like(self.wanted)
        self.weights[:, out.ENDED : out.PEAKED] = ENDED_WEIGHT
        self.weights[:, out.PEAKED : out.HELD] = PEAKED_WEIGHT
        self.weights[:, out.HELD : out.COVERED] = HELD_WEIGHT
        self.weights[:, out.OUTPUTS :] = PULL_WEIGHT
        is_clear_cut = np.abs(covered - COVERED_FRACTION) > COVERED_MARGIN
        self.wanted[:, out.COVERED : out.UNITS] = covered > COVERED_FRACTION
        self.weights[:, out.COVERED : out.UNITS] = COVERED_WEIGHT * is_clear_cut

    def add_expression(self, half: int, movement: Movement) -> None:
        """Add an expression to one half of the face.

        One whose length is near the limit of a micro-expression may be reported as either brief or long. One that
        began before the clip need not be reported.
        """
        length_s = movement.offset_s - movement.onset_s
        onset_seen = movement.onset_s > 0
        is_brief = length_s <= out.MAX_BRIEF_S
        if length_s > MAX_MICRO_S:
            self.add_long(out.HELD + half, half, movement, required=onset_seen and not is_brief)
        if length_s < out.MAX_BRIEF_S + 0.15:
            self.add_brief(half, movement, required=onset_seen and is_brief)
        if length_s <= MAX_MICRO_S:
            self._add_apex(half, movement, required=onset_seen)

        unit_weight = 0.0
        if onset_seen:
            unit_weight = UNIT_WEIGHT if is_brief else UNIT_WEIGHT * LONG_FACTOR
        self._add_units(half, movement, unit_weight)

    def add_brief(self, part: int, movement: Movement, required: bool) -> None:
        """Ask for ENDED shortly after the offset, with the ages of all four boundaries."""
        start_s = movement.offset_s + out.ENDED_S[0]
        stop_s = movement.offset_s + out.ENDED_S[1]
        tolerated = self._between(start_s - TOLERANCE_S, stop_s + TOLERANCE_S)
        self._ask_to_fire(out.ENDED + part, self._between(start_s, stop_s), tolerated, required)
        self._ask_ages(part, tolerated, movement.times_s, AGE_WEIGHT)

    def add_long(self, output: int, part: int, movement: Movement, required: bool) -> None:
        """Ask for HELD or SPEAKING, from when the movement is too long to be a micro-expression until it ends."""
        start_s = max(movement.onset_s + MAX_MICRO_S, movement.apex_start_s + 0.1)
        stop_s = movement.offset_s + out.RELEASE_DELAY_S - 0.1
        early_s = start_s - movement.onset_s - 0.2  # it may fire from 0.2 s after the onset
        tolerated = self._between(start_s - early_s, stop_s + 0.2)
        self._ask_to_fire(output, self._between(start_s, stop_s), tolerated, required)
        if required:
            around_start = self._between(start_s - 0.15, min(stop_s, start_s + 0.5))
            self._ask_ages(part, around_start, movement.times_s[:2], AGE_WEIGHT * LONG_FACTOR)

    def add_pulls(self, movement: Movement) -> None:
        """Ask how hard each unit pulls, and to which side. As in the network's inputs, a pull that is held decays."""
        levels = movement.levels(self._times_s - 0.02)
        changes = np.diff(levels, prepend=levels[0])
        recent = np.convolve(changes, RECENT_DECAY ** np.arange(100))[: len(levels)]
        pull = np.tanh(recent * movement.amplitude / 0.01)
        for unit, sides in movement.actions:
            output = out.OUTPUTS + 2 * ACTION_UNITS.index(unit)
            self.wanted[:, output] += pull
            self.wanted[:, output + 1] += pull * _LEFTWARD_SIGNS[sides]

    def _add_apex(self, half: int, movement: Movement, required: bool) -> None:
        """Ask for PEAKED shortly after the apex starts, with the ages of the onset and the apex."""
        start_s = movement.apex_start_s + out.PEAKED_S[0]
        stop_s = movement.apex_start_s + out.PEAKED_S[1]
        late_s = movement.offset_s - stop_s + 0.1  # it may fire until 0.1 s after the offset
        tolerated = self._between(start_s - TOLERANCE_S, stop_s + late_s)
        self._ask_to_fire(out.PEAKED + half, self._between(start_s, stop_s), tolerated, required)
        until_offset = self._between(movement.apex_start_s + 0.02, movement.offset_s + 0.05)
        self._ask_ages(half, until_offset, movement.times_s[:2], AGE_WEIGHT * LONG_FACTOR)

    def _add_units(self, half: int, movement: Movement, weight: float) -> None:
        """Ask which of a half's units moved, and whether on one side only, from the apex until ENDED has fired."""
        steps = self._between(movement.apex_start_s + 0.04, movement.offset_s + out.ENDED_S[1] + TOLERANCE_S)
        sides_moved = {unit: sides for unit, sides in movement.actions if unit in _UNITS_OF_HALF[half]}
        for unit in _UNITS_OF_HALF[half]:
            output = out.UNITS + ACTION_UNITS.index(unit)
            self.wanted[steps, output] = unit in sides_moved
            self.weights[steps, output] = weight
        for side in BOTH_SIDES:
            output = out.SIDES + 2 * half + side
            self.wanted[steps, output] = (side,) in sides_moved.values()
            self.weights[steps, output] = 2 * weight

    def _ask_to_fire(self, output: int, firing: slice, tolerated: slice, required: bool) -> None:
        """Accept any value of an output in the `tolerated` steps, but if `required`, ask for 1 in the `firing` ones."""
        weight = self.weights[:, output].max()
        self.weights[tolerated, output] = 0
        if required:
            self.wanted[firing, output] = 1
            self.weights[firing, output] = weight

    def _ask_ages(self, part: int, steps: slice, boundaries_s: tuple[float, ...], weight: float) -> None:
        """Ask for the logarithm of the time since each boundary, starting with the onset."""
        for index, boundary_s in enumerate(boundaries_s):
            output = out.AGES + 4 * part + index
            age_s = np.maximum(self._times_s[steps] - boundary_s, 0)
            self.wanted[steps, output] = np.log(out.AGE_FLOOR_S + age_s)
            self.weights[steps, output] = weight

    def _between(self, start_s: float, stop_s: float) -> slice:
        """Return the time steps whose middles lie between two times."""
        return slice(*np.searchsorted(self._times_s, (start_s, stop_s)))
