"""Injects new movements straight into a training example's time steps, without rendering them.

Rendering is slow, and a network soon memorizes each rendered movement. Small displacements of the skin add up, so a new
movement can be added to the flow points' positions, as the tracker would have measured it.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from fleeting.analysis.action_units import BOTH_SIDES, Action
from fleeting.analysis.face.geometry import LEFT, RIGHT
from fleeting.analysis.face.masks import ellipse_centre
from fleeting.analysis.face.regions import FLOW_POINTS
from fleeting.analysis.methods.window.examples import Example, halves_moved
from fleeting.analysis.methods.window.resampling import HEAD_ZOOM, split_steps, step_times
from fleeting.analysis.simulation.muscles import Skin, skin_field
from fleeting.analysis.simulation.script import (
    EYELID_UNITS,
    LOWER_FREQUENCIES,
    UPPER_FREQUENCIES,
    Movement,
    draw_expression,
    log_uniform,
    pick,
)
from fleeting.analysis.tracking.flow import CONTRAST, FIRMNESS, HALF_WEIGHT_CONTRAST, MIN_TEXTURE
from fleeting.arrays import Float32Array, Float64Array

# How many expressions, and how many twitches, are tried in each half of the face.
EXPRESSION_ATTEMPTS = 7
TWITCH_ATTEMPTS = 3
MIN_GAP_S = 0.35  # between two movements of the same half of the face
MAX_AMPLITUDE = 0.04  # eye distances; larger displacements do not simply add up

# The largest twitch is the larger of these two. It is about half of the faintest expression.
MAX_TWITCH = 0.0019  # eye distances
MAX_TWITCH_PX = 0.24

PROBES_PER_POINT = 6  # the places in a flow point's window at which the skin's field is sampled
POOL_SIZE = 150  # the patterns kept for each set of actions; each is used many times, with other noise and timing
_WINDOW_SIGMAS = np.array([(point.half_width, point.half_height) for point in FLOW_POINTS])
_HEAD_FIT_RIDGE = np.diag([0.02, 0.02, 0.02, 1e-6])  # as in the tracker's own fit


class EventInjector:
    """Adds random movements to examples, with the anatomy of any of the given (468, 3) face shapes.

    A pattern is the (flow points, 2) displacement that one movement causes at unit amplitude.
    """

    def __init__(self, shapes: list[Float64Array]) -> None:
        self._shapes = shapes
        self._centres = [np.array([ellipse_centre(shape, point) for point in FLOW_POINTS]) for shape in shapes]
        mean_centres = np.mean(self._centres, axis=0)
        # (flow points, 4), on the mean face: each point's u, v and depth about their means, and 1.
        self.coordinates = np.column_stack([mean_centres - mean_centres.mean(0), np.ones(len(FLOW_POINTS))])
        self._pools: dict[tuple[Action, ...], list[Float32Array]] = {}

    def inject(self, rng: Generator, example: Example) -> Example:
        """Add movements to an example's time steps in place, and return it with the longer script.

        An example in which hair or a hand ever covers the face is left as it is.
        """
        if example.covered.any():
            return example
        flow, _, head = split_steps(example.steps)
        times_s = step_times(0, len(flow))
        eye_px = float(np.exp(head[0, HEAD_ZOOM]))
        script, added = _draw_movements(rng, example.script, times_s[-1], eye_px)
        if added:
            levels = np.array([movement.amplitude * movement.levels(times_s) for movement in added]).T
            patterns = []
            for movement in added:
                pattern = self._pick_pattern(rng, movement.actions)
                patterns.append(self._imitate_tracker(rng, pattern, flow[0, :, CONTRAST]))
            displacement = _blur_in_time(levels, example.fps) @ np.array(patterns).reshape(len(added), -1)
            flow[..., :2] += displacement.reshape(len(flow), -1, 2)
        return replace(example, script=script)

    def _pick_pattern(self, rng: Generator, actions: tuple[Action, ...]) -> Float32Array:
        """Pick a pattern from the pool for these actions. A full pool now and then swaps its oldest for a new one."""
        pool = self._pools.setdefault(actions, [])
        if len(pool) < POOL_SIZE or rng.random() < 0.1:
            pool.append(self._draw_pattern(rng, actions))
            del pool[:-POOL_SIZE]
        return pool[rng.integers(len(pool))]

    def _draw_pattern(self, rng: Generator, actions: tuple[Action, ...]) -> Float32Array:
        """Draw a new pattern.

        A flow point reports the motion of the skin wherever its window has texture, and that differs from face to
        face. So each point takes a random weighted mean of the field at random places in its window.
        """
        face = rng.integers(len(self._shapes))
        offsets = _WINDOW_SIGMAS * rng.normal(0, 0.9, (PROBES_PER_POINT, len(FLOW_POINTS), 2))
        u, v = (self._centres[face][:, :2] + offsets).T.astype(np.float32)  # each (flow points, probes)
        lips_part = rng.random() < 0.5
        displacement = skin_field(rng, Skin(u, v, self._shapes[face]), actions, lips_part)[..., :2]
        probe_weights = rng.dirichlet(np.ones(PROBES_PER_POINT), len(FLOW_POINTS))
        return np.asarray(0.95 * (displacement * probe_weights[..., None]).sum(1))

    def _imitate_tracker(self, rng: Generator, pattern: Float32Array, contrast: Float32Array) -> Float64Array:
        """Return a pattern as `tracking/flow.py` would report it, given each flow point's contrast.

        The part that looks like the head's own motion is mostly removed, and the rest is weakened on smooth skin.
        """
        weighted = (FIRMNESS * contrast / (contrast + HALF_WEIGHT_CONTRAST))[:, None] * self.coordinates
        head_motion = np.linalg.solve(weighted.T @ self.coordinates + _HEAD_FIT_RIDGE, weighted.T @ pattern)
        texture_gain = contrast / (contrast + log_uniform(rng, 2, 12) * MIN_TEXTURE)
        gain = texture_gain[:, None] * rng.uniform(0.7, 1, pattern.shape)
        removed_fraction = rng.uniform(0.6, 1)
        return np.asarray(gain * (pattern - removed_fraction * self.coordinates @ head_motion))


def _draw_movements(
    rng: Generator, script: list[Movement], end_s: float, eye_px: float
) -> tuple[list[Movement], list[Movement]]:
    """Draw expressions that fit between those of a script, and twitches. Return the longer script, and all that is new.

    A resting face twitches too faintly for that to count as an event, so twitches stay out of the script.
    """
    script = list(script)
    added = []
    for frequencies in (UPPER_FREQUENCIES, LOWER_FREQUENCIES):
        for movement in _draw_candidates(rng, frequencies, EXPRESSION_ATTEMPTS, end_s=end_s, eye_px=eye_px):
            if not any(_collide(movement, other) for other in script):
                added.append(movement)
                script.append(movement)
        for movement in _draw_candidates(rng, frequencies, TWITCH_ATTEMPTS, end_s=end_s, eye_px=eye_px):
            added.append(_shrink_to_twitch(rng, movement, eye_px))
    return script, added


def _draw_candidates(
    rng: Generator, frequencies: dict[tuple[int, ...], float], attempts: int, *, end_s: float, eye_px: float
) -> Iterator[Movement]:
    """Draw expressions at random times, and yield those that can be injected without rendering."""
    for _ in range(attempts):
        units = pick(rng, frequencies)
        movement = draw_expression(rng, units, rng.uniform(0.1, end_s), eye_px)
        if EYELID_UNITS.isdisjoint(units) and movement.amplitude <= MAX_AMPLITUDE:
            yield movement


def _shrink_to_twitch(rng: Generator, movement: Movement, eye_px: float) -> Movement:
    side_choices = (BOTH_SIDES, (LEFT,), (RIGHT,))
    sides = side_choices[rng.integers(len(side_choices))]
    amplitude = log_uniform(rng, 0.25, 1) * max(MAX_TWITCH, MAX_TWITCH_PX / eye_px)
    return replace(movement, actions=tuple((unit, sides) for unit, _ in movement.actions), amplitude=amplitude)


def _collide(first: Movement, second: Movement) -> bool:
    """Return whether two movements involve the same half of the face at nearly the same time."""
    close_in_time = first.onset_s < second.offset_s + MIN_GAP_S and second.onset_s < first.offset_s + MIN_GAP_S
    return close_in_time and not halves_moved(first).isdisjoint(halves_moved(second))


def _blur_in_time(levels: Float64Array, fps: float) -> Float64Array:
    """Smooth (steps, movements) levels, as sampling at this frame rate and resampling to time steps would."""
    neighbour_weight = 0.06 + min(0.2, 0.12 * (30 / fps) ** 2)
    padded = np.pad(levels, ((1, 1), (0, 0)), "edge")
    return np.asarray(neighbour_weight * (padded[2:] + padded[:-2]) + (1 - 2 * neighbour_weight) * levels)
