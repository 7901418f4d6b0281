"""Turns a script into motion for every frame: the skin's displacement, the eyelids, the gaze and the head's path."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from fleeting.analysis.action_units import BLINK, BOTH_SIDES
from fleeting.analysis.simulation.muscles import MUSCLES, Skin, skin_field
from fleeting.analysis.simulation.script import EYES_CLOSED, LID_RAISER, Movement, log_uniform, ramp
from fleeting.arrays import Float32Array, Float64Array

# The units whose skin a blink drags along, and the furthest that it drags each, in eye distances.
BLINK_DRAGS = {7: 0.02, BLINK: 0.025, 6: 0.012, 4: 0.006}
# The units that move the lips and the jaw in speech, and the range of each one's level in a syllable.
ARTICULATORS = {
    26: (0.1, 1),
    10: (-0.08, 0.25),
    20: (-0.45, 0.3),
    24: (-0.25, 0.25),
    17: (-0.15, 0.2),
    9: (-0.12, 0.03),
    12: (-0.25, 0.15),
}
MAX_SPEECH_TARGETS = 80  # more than the longest utterance holds
EYE_HEIGHT = 0.15  # eye distances between open lids
SACCADE_S = 0.045
MAX_GAZE = 0.08  # eye distances

# The typical size of each of the head's six motions, in the order of `head_path`, and each one's part in a heartbeat.
HEAD_MOTION_SIZES = (0.022, 0.016, 0.011, 0.005, 0.016, 0.014)
HEARTBEAT_WEIGHTS = (0.3, 1, 0.3, 0.3, 0.3, 1)
HEAD_MOTIONS = len(HEAD_MOTION_SIZES)


class _Track(NamedTuple):
    """One pattern of skin motion, and how much of it shows in each frame."""

    field: Float32Array  # as `skin_field` draws it
    levels: Float64Array  # (frames,), in eye distances


@dataclass(frozen=True)
class Animation:
    """The state of the face in every frame. The skin's displacement is a weighted sum of fixed fields."""

    fields: list[Float32Array]  # as `skin_field` draws them
    levels: Float64Array  # (frames, fields), in eye distances
    closure: Float64Array  # (frames,): 0 leaves the eyes as in the portrait, 1 shuts them, and below 0 widens them
    smile: Float64Array  # (frames,): the fraction of the smiling photograph that is blended in
    script: list[Movement]  # as it was performed, since a photographed smile has its own amplitude

    def field(self, frame: int) -> Float32Array | None:
        """Return the skin's displacement and shading in one frame, or None if the skin is at rest."""
        total: Any = None
        for index in np.nonzero(self.levels[frame])[0]:
            field = self.fields[index]
            level = float(self.levels[frame, index])
            total = field * level if total is None else cv2.scaleAdd(field, level, total, dst=total)
        return None if total is None else np.asarray(total, np.float32)


def animate(
    rng: Generator,
    script: list[Movement],
    skin: Skin,
    times_s: Float64Array,
    *,
    gaze: Float64Array,
    real_smile: Float32Array | None,
    fidget: float,
) -> Animation:
    """Animate a script at the frames' times.

    `gaze` comes from `gaze_path`. `real_smile` is the field of the person's photographed smile, if there is one.
    `fidget` is the size of a resting face's slow drift, in eye distances.
    """
    animator = _Animator(rng, skin, times_s)
    animator.add_gaze(gaze)
    performed = []
    for movement in script:
        can_use_photograph = movement.aus in ("12", "6+12")
        if movement.kind == "speech":
            animator.add_speech(movement)
        elif movement.kind == "blink":
            animator.add_blink(movement)
        elif real_smile is not None and can_use_photograph and rng.random() < 0.3 * len(movement.units):
            movement = animator.add_real_smile(movement, real_smile)
        elif movement.actions:
            animator.add_expression(movement)
        performed.append(movement)
    if fidget:
        animator.add_fidgeting(fidget)
    return Animation(
        fields=[track.field for track in animator.tracks],
        levels=np.array([track.levels for track in animator.tracks]).T,
        closure=animator.closure,
        smile=np.clip(animator.smile, 0, 1),
        script=performed,
    )


class _Animator:
    """Collects the parts of an `Animation`, one movement at a time."""

    def __init__(self, rng: Generator, skin: Skin, times_s: Float64Array) -> None:
        self._rng = rng
        self._skin = skin
        self._times_s = times_s
        self.tracks: list[_Track] = []
        self.closure = np.zeros_like(times_s)
        self.smile = np.zeros_like(times_s)
        # Each person's blinks drag their own mix of skin. This holds each unit's field, and how far it is dragged.
        self._blink_drags: dict[int, tuple[Float32Array, float]] = {}
        for unit, max_drag in BLINK_DRAGS.items():
            field = self._draw_field(unit)
            self._blink_drags[unit] = field, log_uniform(rng, 0.05, 1) * max_drag

    def add_gaze(self, gaze: Float64Array) -> None:
        """Make the lower lid follow the gaze up and down."""
        lid_tightener, _ = self._blink_drags[7]
        downwards = lid_tightener * np.array([0, -1, 0], np.float32)
        self.tracks.append(_Track(downwards, self._rng.uniform(0, 0.5) * gaze[:, 1]))

    def add_blink(self, blink: Movement) -> None:
        """Close the eyes, and drag the skin around them, which may lag behind the lids."""
        rng = self._rng
        self.closure += blink.amplitude * blink.levels(self._times_s)
        lag_s = max(0, rng.uniform(-0.02, 0.04))
        skin_levels = blink.amplitude * blink.levels(self._times_s - lag_s)
        for field, drag in self._blink_drags.values():
            self.tracks.append(_Track(field, drag * rng.uniform(0.3, 1.4) * skin_levels))
        own_field = self._draw_field(BLINK)  # so that no two blinks are alike
        self.tracks.append(_Track(own_field, log_uniform(rng, 0.002, 0.025) * skin_levels))

    def add_expression(self, movement: Movement) -> None:
        """Move the skin by the model of the muscles, and the eyelids if a unit acts on them."""
        levels = movement.levels(self._times_s)
        lips_part = movement.amplitude > 0.06 or self._rng.random() < 0.5
        field = skin_field(self._rng, self._skin, movement.actions, lips_part)
        skin_gain = 0.2 if movement.units == {EYES_CLOSED} else 1  # closing the eyes moves little but the lids
        self.tracks.append(_Track(field, movement.amplitude * levels * skin_gain))

        closure = 1.0 if EYES_CLOSED in movement.units else 0.0
        if LID_RAISER in movement.units:
            closure -= min(movement.amplitude / EYE_HEIGHT, 0.3)
        self.closure += levels * closure

    def add_real_smile(self, movement: Movement, field: Float32Array) -> Movement:
        """Move the skin as it moved in the person's own smile. Return the movement as it is performed.

        A long smile with raised cheeks (AU6) goes all the way to the photograph, and so takes its amplitude.
        """
        levels = movement.levels(self._times_s)
        raises_cheeks = 6 in movement.units
        if not raises_cheeks:
            below_eyes = np.clip(4 * (self._skin.v - 0.3), 0, 1)
            field = field * below_eyes[..., None]
        peak = float(np.linalg.norm(field[..., :2], axis=-1).max())
        if raises_cheeks and movement.kind == "macro":
            movement = replace(movement, amplitude=peak)
            self.smile += levels**2
        self.tracks.append(_Track(field, levels * (movement.amplitude / peak)))
        return movement

    def add_speech(self, speech: Movement) -> None:
        """Glide each articulator between random targets, two per syllable, with an occasional held sound."""
        rng = self._rng
        times_s = self._times_s
        durations_s = rng.uniform(0.07, 0.2, MAX_SPEECH_TARGETS) * rng.uniform(0.8, 1.3)
        is_held = rng.random(MAX_SPEECH_TARGETS) < 0.1
        durations_s[is_held] *= 2.2
        knots_s = speech.onset_s + np.append(0, durations_s.cumsum())
        knots_s = np.append(knots_s[knots_s < speech.offset_s - 0.1], speech.offset_s)
        glides = ramp((times_s[:, None] - knots_s[:-1]) / np.diff(knots_s))  # (frames, glides)
        speaking = (times_s > speech.onset_s) & (times_s < speech.offset_s)

        for unit, (low, high) in ARTICULATORS.items():
            targets = rng.uniform(low, high, len(knots_s))
            targets[::2] *= rng.uniform(0, 0.9, len(targets[::2]))  # the mouth closes in part between syllables
            targets[[0, -1]] = 0
            levels = speech.amplitude * (glides @ np.diff(targets)) * speaking
            self.tracks.append(_Track(self._draw_field(unit, lips_part=True), levels))

    def add_fidgeting(self, size: float) -> None:
        """Let three muscles drift slowly, and each shift once to a new resting level."""
        rng = self._rng
        times_s = self._times_s
        for unit in rng.choice(list(MUSCLES), 3):
            drift = smooth_noise(rng, times_s, log_uniform(rng, 2, 6), 1)[:, 0]
            shift_start_s = rng.uniform(0, times_s[-1])
            shift_length_s = rng.uniform(0.08, 0.6)
            shift = ramp((times_s - shift_start_s) / shift_length_s) * rng.normal(0, 3)
            self.tracks.append(_Track(self._draw_field(int(unit)), size * (drift + shift)))

    def _draw_field(self, unit: int, lips_part: bool = False) -> Float32Array:
        return skin_field(self._rng, self._skin, ((unit, BOTH_SIDES),), lips_part)


def smooth_noise(rng: Generator, times_s: Float64Array, period_s: float, count: int) -> Float64Array:
    """Draw (frames, count) noise of unit variance, as sums of eight sinusoids with periods around `period_s`."""
    periods_s = period_s * np.exp(rng.normal(0, 0.5, (count, 8)))
    angular_frequencies = 2 * np.pi / periods_s
    phases = rng.uniform(0, 2 * np.pi, periods_s.shape)
    return np.asarray(np.sin(times_s[:, None, None] * angular_frequencies + phases).sum(-1) / 2)


def gaze_path(rng: Generator, times_s: Float64Array, size: float) -> Float64Array:
    """Draw fixations joined by saccades. Return the pupils' (frames, 2) shift right and down, in eye distances."""
    count = int(times_s[-1] * 4) + 1
    mean_fixation_s = log_uniform(rng, 0.3, 2)
    starts_s = np.cumsum(0.15 + rng.exponential(mean_fixation_s, count))
    targets = rng.normal(0, size, (count, 2))
    targets[:, 1] *= rng.uniform(0, 0.6)  # the eyes move less up and down than sideways
    saccades = np.diff(np.clip(targets, -MAX_GAZE, MAX_GAZE), axis=0, prepend=0)
    return np.asarray(ramp((times_s[:, None] - starts_s) / SACCADE_S) @ saccades)


def head_path(rng: Generator, times_s: Float64Array, restlessness: float, script: list[Movement]) -> Float64Array:
    """Draw the head's motion: slow sway, tremor, a heartbeat, occasional turns and nods, and bobbing during speech.

    The result is (frames, 6): the shift right and down in eye distances, the roll in radians, the logarithm of the
    scale, and the yaw and the pitch in radians.
    """
    path = restlessness * smooth_noise(rng, times_s, rng.uniform(3, 8), HEAD_MOTIONS)

    tremor_size = log_uniform(rng, 0.01, 0.09) * np.sqrt(restlessness)
    path += tremor_size * smooth_noise(rng, times_s, log_uniform(rng, 0.2, 0.8), HEAD_MOTIONS)

    heart_rate_hz = rng.uniform(0.9, 1.6)
    heartbeat = np.sin(np.pi * heart_rate_hz * times_s) ** 6
    path += np.outer(heartbeat, rng.normal(0, 0.06, HEAD_MOTIONS) * HEARTBEAT_WEIGHTS)

    turn_count = rng.poisson(times_s[-1] * 0.15 * np.sqrt(restlessness))
    for start_s in rng.uniform(0, times_s[-1], turn_count):
        away_s = log_uniform(rng, 0.14, 0.9)
        back_s = log_uniform(rng, 0.15, 5)  # a quick return makes a nod
        levels = ramp((times_s - start_s) / away_s) - ramp((times_s - start_s - away_s) / back_s)
        turn = rng.normal(0, 1, HEAD_MOTIONS) * log_uniform(rng, 0.7, 6) * min(1, away_s / 0.35)
        path += np.outer(levels, turn)

    for movement in script:
        if movement.kind == "speech":
            bobbing_size = movement.levels(times_s)[:, None] * rng.uniform(0, 0.5)
            path += bobbing_size * smooth_noise(rng, times_s, 0.9, HEAD_MOTIONS)
    return np.asarray(path * HEAD_MOTION_SIZES)
