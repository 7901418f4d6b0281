"""Makes each pass over a lesson differ, and adds the kinds of noise that real cameras and skin have.

Grafts fresh movements onto a lesson's displacements.

Rendering is slow, and a network soon knows each rendered movement by heart. Small displacements add, so new ones can be
put straight into the ticks, as the sites would have measured them.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from fleeting.analysis.action_units import BOTH_SIDES, LOWER_UNITS, UPPER_UNITS, Action
from fleeting.analysis.face.geometry import LEFT, RIGHT
from fleeting.analysis.face.masks import centre
from fleeting.analysis.face.regions import FLOW_POINTS, REGIONS, mirror_order
from fleeting.analysis.methods.window.examples import Example
from fleeting.analysis.methods.window.resampling import HEAD_ZOOM, LEFTWARD, RIGHTWARD, STEP_HZ, split, step_times
from fleeting.analysis.simulation.muscles import Skin, skin_field
from fleeting.analysis.simulation.script import LOWER_FACE, UPPER_FACE, Movement, expression, log_uniform, pick
from fleeting.analysis.tracking.flow import BRIGHTNESS, CONTRAST, FIRMNESS, FLAT, STEP_U, UNEXPLAINED, WEAK
from fleeting.arrays import Float32Array, Float64Array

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
        times = step_times(0, len(sites))
        eye_px = float(np.exp(head[0, HEAD_ZOOM]))
        script = list(lesson.script)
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


SITE_TWINS = mirror_order(FLOW_POINTS)
REGION_TWINS = mirror_order(REGIONS)
_GROUPS = sorted({(site.region or site.name, site.side) for site in FLOW_POINTS})
GROUP_OF = np.array([_GROUPS.index((site.region or site.name, site.side)) for site in FLOW_POINTS])
EYE_SITES = [index for index, site in enumerate(FLOW_POINTS) if site.region == "eye" or site.place == "lower_lid"]
EYE_REGIONS = [index for index, region in enumerate(REGIONS) if region.place == "eye"]
_TUGS = [
    ([index for index, site in enumerate(FLOW_POINTS) if site.name.startswith(start)], axis)
    for start, axis in (("chin", 1), ("upper_lip", 1), ("lower_lip", 1), ("corner_left", 0), ("eye_", 1))
]


def mirror_example(lesson: Example) -> Example:
    ticks = lesson.ticks.copy()
    sites, regions, head = split(ticks)
    sites[:], regions[:] = sites[:, SITE_TWINS], regions[:, REGION_TWINS]
    sites[..., STEP_U] *= -1
    regions[..., [RIGHTWARD, LEFTWARD]] = regions[..., [LEFTWARD, RIGHTWARD]]
    head *= np.array([-1, 1, 1, -1, 1, -1], np.float32)
    script = [
        replace(m, actions=tuple((unit, tuple(sorted(1 - side for side in sides))) for unit, sides in m.actions))
        for m in lesson.script
    ]
    return Example(lesson.fps, ticks, script, lesson.covered[:, REGION_TWINS])


def _resampled(values: Float32Array, places: Float32Array) -> Float32Array:
    before = np.minimum(places.astype(int), len(values) - 2)
    share = (places - before).astype(np.float32).reshape(-1, *[1] * (values.ndim - 1))
    return np.asarray(values[before] * (1 - share) + values[before + 1] * share)


def _stretched(lesson: Example, factor: float) -> Example:
    places = np.arange(int((len(lesson.ticks) - 1) * factor), dtype=np.float32) / factor
    script = [movement.retimed(factor, (1 - factor) / 2 / STEP_HZ) for movement in lesson.script]
    return Example(lesson.fps / factor, _resampled(lesson.ticks, places), script, _resampled(lesson.covered, places))


def _lazier_blinks(rng: Generator, lesson: Example) -> Example:
    """Real lids often rest shut, then open fast and settle slowly. Retimes the eyes alone, in place."""
    times = step_times(0, len(lesson.ticks))
    script = list(lesson.script)
    shown = [0.0]
    filmed = [0.0]
    for index, blink in enumerate(script):
        rest_s = rng.uniform(0, 0.2)
        tail_s = rng.uniform(0, 0.15)
        offset_s = blink.offset_s + rest_s + tail_s
        level_s = blink.offset_s + rest_s + tail_s + 0.3
        about_the_eyes = (m for m in script if m.kind == "blink" or any(unit in UPPER_UNITS for unit, _ in m.actions))
        crowded = sum(m.onset_s < level_s and m.offset_s > blink.onset_s for m in about_the_eyes) > 1
        if blink.kind == "blink" and blink.onset_s > shown[-1] and not crowded:
            opening_s = blink.apex_end_s + rest_s
            fall_s = blink.offset_s - blink.apex_end_s
            shown += blink.apex_start_s, opening_s, opening_s + rng.uniform(0.35, 0.7) * fall_s, offset_s, level_s
            filmed += blink.apex_start_s, blink.apex_end_s, blink.apex_end_s + 0.7 * fall_s, blink.offset_s, level_s
            script[index] = replace(blink, apex_end_s=opening_s, offset_s=offset_s)
    places = np.clip(np.interp(times, [*shown, 1e3], [*filmed, 1e3]) * STEP_HZ - 0.5, 0, len(times) - 1)
    sites, regions, _ = split(lesson.ticks)
    sites[:, EYE_SITES] = _resampled(sites[:, EYE_SITES], places)
    regions[:, EYE_REGIONS] = _resampled(regions[:, EYE_REGIONS], places)
    sites[:, EYE_SITES, :2] *= np.tile(np.exp(rng.normal(0, 0.3, (len(EYE_SITES) // 2, 2))), (2, 1))
    return replace(lesson, script=script)


def _noise(rng: Generator, ticks: int, fps: float, contrast: Float32Array) -> Float32Array:
    """(ticks, sites, 2): jitter, drift, and the jumps that a codec makes when it refreshes a block."""
    rate = min(fps, STEP_HZ)
    frames = int(ticks * rate / STEP_HZ) + 3

    def draw() -> Float32Array:
        own = rng.standard_normal((frames, len(FLOW_POINTS), 2), np.float32)
        return np.asarray(
            own + rng.uniform(0, 0.8) * rng.standard_normal((frames, len(_GROUPS), 2), np.float32)[:, GROUP_OF]
        )

    chance = log_uniform(rng, 0.03, 0.5) * (1 + 8 * (rng.random((frames, 1, 1)) < 0.05))
    refreshed = rng.random((frames, len(FLOW_POINTS), 1)) < chance
    refreshed[0] = True
    since = np.maximum.accumulate(refreshed * np.arange(frames)[:, None, None])
    jumps = np.take_along_axis(draw(), since, 0)
    steps = draw()
    noise = rng.random() * jumps + 0.4 * rng.random() * steps + 0.3 * rng.random() * (steps[::-1] * refreshed).cumsum(0)
    smoothness = (np.median(contrast) / (contrast + 1e-6)) ** rng.uniform(0.1, 0.4)
    size = log_uniform(rng, 1.5e-4, 2.6e-3) * smoothness[:, None] * np.exp(rng.normal(0, 0.35, (len(FLOW_POINTS), 2)))
    return _resampled(noise * size.astype(np.float32), np.arange(ticks, dtype=np.float32) * (rate / STEP_HZ))


def _coupling(rng: Generator, sites: Float32Array, places: Float64Array) -> Float32Array:
    """Real skin is one sheet: a large movement of the jaw, lips or lids tugs a little at all of it."""
    sources = np.column_stack([sites[:, members, axis].mean(1) for members, axis in _TUGS])
    near = np.exp(-((places[:, None, :2] - places[:, :2]) ** 2).sum(-1) / (2 * 0.25**2))
    fields = near @ rng.normal(size=(len(_TUGS), len(FLOW_POINTS), 2)) / np.linalg.norm(near, axis=1, keepdims=True)
    fields += rng.uniform(0, 1.5) * fields[:, SITE_TWINS] * (-1, 1)
    fields *= rng.uniform(0, 0.025, (len(_TUGS), 1, 1))
    return np.asarray(
        ((sources - sources[0]) @ fields.reshape(len(_TUGS), -1).astype(np.float32)).reshape(len(sites), -1, 2)
    )


def augment_example(rng: Generator, lesson: Example, graft: EventInjector) -> Example:
    lesson = mirror_example(lesson) if rng.random() < 0.5 else replace(lesson, ticks=lesson.ticks.copy())
    if rng.random() < 0.5:
        lesson = _stretched(lesson, log_uniform(rng, 0.85, 1.18))
    if rng.random() < 0.35:
        lesson = _lazier_blinks(rng, lesson)
    lesson = graft(rng, lesson)
    sites, regions, head = split(lesson.ticks)
    sites[..., :2] += _coupling(rng, sites, graft.places)
    mix = log_uniform(rng, 0.8, 1.25) * (np.eye(2) + rng.normal(0, rng.uniform(0.03, 0.18), (len(FLOW_POINTS), 2, 2)))
    u = sites[..., 0].copy()
    v = sites[..., 1].copy()
    mix = mix.astype(np.float32)
    sites[..., 0], sites[..., 1] = u * mix[:, 0, 0] + v * mix[:, 0, 1], u * mix[:, 1, 0] + v * mix[:, 1, 1]
    # A depth that is a little wrong leaves some of the head's motion at each site.
    leak = rng.normal(0, rng.uniform(0, 0.03), (head.shape[1], len(FLOW_POINTS) * 2)).astype(np.float32)
    sites[..., :2] += ((head - head[0]) @ leak).reshape(len(sites), -1, 2)
    if rng.random() < (0.65 if lesson.fps < 70 else 0.3):
        sites[..., :2] += _noise(rng, len(sites), lesson.fps, sites[0, :, CONTRAST])
    sites[..., UNEXPLAINED] *= log_uniform(rng, 0.4, 2.5)
    sites[..., BRIGHTNESS] *= np.exp(rng.normal(0, 0.1, len(FLOW_POINTS))).astype(np.float32)
    regions *= np.exp(rng.normal(0, 0.2) + rng.normal(0, 0.15, regions.shape[1:])).astype(np.float32)
    head[:, HEAD_ZOOM] += rng.normal(0, 0.15)
    return lesson
