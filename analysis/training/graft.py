"""Grafts fresh movements onto a lesson's displacements.

Rendering is slow, and a network soon knows each rendered movement by heart. Small displacements add, so new ones can be
put straight into the ticks, as the sites would have measured them.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from fleeting.analysis.action_units import BOTH_SIDES, LOWER_UNITS, Action
from fleeting.analysis.face.geometry import LEFT, RIGHT, Float64Array
from fleeting.analysis.face.layout import centre
from fleeting.analysis.face.template import FLOW_POINTS
from fleeting.analysis.motion import CONTRAST, FIRMNESS, FLAT, WEAK
from fleeting.analysis.simulation.muscles import Skin, skin_field
from fleeting.analysis.simulation.script import LOWER_FACE, UPPER_FACE, Movement, expression, log_uniform, pick
from fleeting.analysis.spotting.ticks import HEAD_ZOOM, split, step_times
from fleeting.analysis.training.lessons import Example
from fleeting.kernels.spec import Float32Array

PROBES = 6  # points in a site's window at which the skin's field is read
KEPT = 150  # patterns of each combination of units; each is used many times, with other noise and timing
LARGEST = 0.04  # eye distances; beyond this, displacements no longer simply add
TRIES, TWITCHES = 7, 3  # for each half of the face
CLEARANCE_S = 0.35
NEEDS_PIXELS = {5, 43}
_WINDOWS = np.array([(site.half_width, site.half_height) for site in FLOW_POINTS])


@dataclass(frozen=True)
class _Head:
    shape: Float64Array
    centres: Float64Array


class EventInjector:
    def __init__(self, shapes: list[Float64Array]) -> None:
        self._heads = [_Head(shape, np.array([centre(shape, site) for site in FLOW_POINTS])) for shape in shapes]
        centres = np.mean([head.centres for head in self._heads], axis=0)
        self.places = np.column_stack([centres - centres.mean(0), np.ones(len(FLOW_POINTS))])
        self._patterns: dict[tuple[Action, ...], list[Float32Array]] = {}

    def _pattern(self, rng: Generator, actions: tuple[Action, ...]) -> Float32Array:
        """(sites, 2). A site reports the skin where its texture is, which differs from face to face."""
        kept = self._patterns.setdefault(actions, [])
        if len(kept) < KEPT or rng.random() < 0.1:
            head = self._heads[rng.integers(len(self._heads))]
            u, v = (head.centres[:, :2] + _WINDOWS * rng.normal(0, 0.9, (PROBES, len(FLOW_POINTS), 2))).T.astype(
                np.float32
            )
            field = skin_field(rng, Skin(u, v, head.shape), actions, rng.random() < 0.5)[..., :2]
            kept[:] = [
                *kept[1 - KEPT :],
                0.95 * (field * rng.dirichlet(np.ones(PROBES), len(FLOW_POINTS))[..., None]).sum(1),
            ]
        return kept[rng.integers(len(kept))]

    def __call__(self, rng: Generator, lesson: Example) -> Example:
        """Changes the lesson's ticks in place."""
        if lesson.covered.any():
            return lesson
        sites, _, head = split(lesson.ticks)
        times, eye_px, script = step_times(0, len(sites)), float(np.exp(head[0, HEAD_ZOOM])), list(lesson.script)
        added: list[Movement] = []
        for drawn in UPPER_FACE, LOWER_FACE:
            for attempt in range(TRIES + TWITCHES):
                units = pick(rng, drawn)
                movement = expression(rng, units, rng.uniform(0.1, times[-1]), eye_px)
                if not NEEDS_PIXELS.isdisjoint(units) or movement.amplitude > LARGEST:
                    continue
                if attempt >= TRIES:  # a resting face twitches too faintly to count
                    sides = (BOTH_SIDES, (LEFT,), (RIGHT,))[rng.integers(3)]
                    size = log_uniform(rng, 0.25, 1) * max(0.0019, 0.24 / eye_px)
                    added.append(replace(movement, actions=tuple((unit, sides) for unit in units), amplitude=size))
                elif not any(_collide(movement, other) for other in script):
                    added.append(movement)
                    script.append(movement)
        if added:
            courses = _as_filmed(np.array([m.amplitude * m.levels(times) for m in added]).T, lesson.fps)
            patterns = np.array(
                [self._measured(rng, self._pattern(rng, m.actions), sites[0, :, CONTRAST]) for m in added]
            )
            sites[..., :2] += (courses @ patterns.reshape(len(added), -1)).reshape(len(sites), -1, 2)
        return replace(lesson, script=script)

    def _measured(self, rng: Generator, pattern: Float32Array, contrast: Float32Array) -> Float64Array:
        """As `motion` would report it: less what looks like the head's own motion, and weakened on smooth skin."""
        say = (FIRMNESS * contrast / (contrast + WEAK))[:, None] * self.places
        head = np.linalg.solve(say.T @ self.places + np.diag([0.02, 0.02, 0.02, 1e-6]), say.T @ pattern)
        response = (contrast / (contrast + log_uniform(rng, 2, 12) * FLAT))[:, None] * rng.uniform(
            0.7, 1, pattern.shape
        )
        return np.asarray(response * (pattern - rng.uniform(0.6, 1) * self.places @ head))


def _halves(movement: Movement) -> set[bool]:
    return {True} if movement.kind == "speech" else {unit in LOWER_UNITS for unit, _ in movement.actions}


def _collide(a: Movement, b: Movement) -> bool:
    near = a.onset_s < b.offset_s + CLEARANCE_S and b.onset_s < a.offset_s + CLEARANCE_S
    return near and not _halves(a).isdisjoint(_halves(b))


def _as_filmed(courses: Float64Array, fps: float) -> Float64Array:
    """Blurred in time, as slow frames and the ticks blur them."""
    side = 0.06 + min(0.2, 0.12 * (30 / fps) ** 2)
    padded = np.pad(courses, ((1, 1), (0, 0)), "edge")
    return np.asarray(side * (padded[2:] + padded[:-2]) + (1 - 2 * side) * courses)
