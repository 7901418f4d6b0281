"""Data augmentation: makes every pass over a training example differ, and adds the noise of real cameras and skin.

It works on the example's time steps, whose layout `resampling.py` describes. In `flow`, the first two channels are a
flow point's position in u and v.
"""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from fleeting.analysis.action_units import UPPER_UNITS
from fleeting.analysis.face.geometry import LEFT, RIGHT
from fleeting.analysis.face.regions import FLOW_POINTS, REGIONS, mirror_order
from fleeting.analysis.methods.window.examples import Example
from fleeting.analysis.methods.window.injection import EventInjector
from fleeting.analysis.methods.window.resampling import HEAD_ZOOM, LEFTWARD, RIGHTWARD, STEP_HZ, split_steps, step_times
from fleeting.analysis.simulation.rig import WEBCAM_FPS_LIMIT
from fleeting.analysis.simulation.script import Movement, log_uniform
from fleeting.analysis.tracking.flow import BRIGHTNESS, CONTRAST, STEP_U, STEP_V, UNEXPLAINED
from fleeting.arrays import Float32Array, Float64Array

_MIRRORED_POINTS = mirror_order(FLOW_POINTS)
_MIRRORED_REGIONS = mirror_order(REGIONS)
_MIRRORED_SIDES = {RIGHT: LEFT, LEFT: RIGHT}
_MIRRORED_HEAD_SIGNS = np.array([-1, 1, 1, -1, 1, -1], np.float32)  # the path to the right, yaw and roll are reversed

_EYE_POINTS = [
    index for index, point in enumerate(FLOW_POINTS) if point.region == "eye" or point.landmark == "lower_lid"
]
_EYE_REGIONS = [index for index, region in enumerate(REGIONS) if region.landmark == "eye"]

# The flow points of one region and side form a group, and share part of their noise.
_GROUP_KEYS = [(point.region or point.name, point.side) for point in FLOW_POINTS]
_GROUPS = sorted(set(_GROUP_KEYS))
_GROUP_OF_POINT = np.array([_GROUPS.index(key) for key in _GROUP_KEYS])


def _points_named(prefix: str) -> list[int]:
    return [index for index, point in enumerate(FLOW_POINTS) if point.name.startswith(prefix)]


# The large movements that tug at the rest of the skin: the flow points that show each, and along which axis.
_TUGS = [
    (_points_named("chin"), STEP_V),
    (_points_named("upper_lip"), STEP_V),
    (_points_named("lower_lip"), STEP_V),
    (_points_named("corner_left"), STEP_U),
    (_points_named("eye_"), STEP_V),
]
_TUG_SIGMA = 0.25  # eye distances over which the skin's response to a tug is alike
_FAR_FUTURE_S = 1e3  # beyond the end of any example


def augment_example(rng: Generator, example: Example, injector: EventInjector) -> Example:
    """Return a randomly varied copy of an example, with its script changed to match."""
    example = replace(example, steps=example.steps.copy())  # what follows works in place
    if rng.random() < 0.5:
        example = mirror_example(example)
    if rng.random() < 0.5:
        example = _stretch_time(example, log_uniform(rng, 0.85, 1.18))
    if rng.random() < 0.35:
        example = _slow_blinks(rng, example)
    example = injector.inject(rng, example)

    flow, regions, head = split_steps(example.steps)
    positions = flow[..., :2]
    positions += _draw_skin_coupling(rng, positions, injector.coordinates)
    _distort_directions(rng, positions)
    positions += _draw_head_leakage(rng, head)
    noise_probability = 0.65 if example.fps < WEBCAM_FPS_LIMIT else 0.3
    if rng.random() < noise_probability:
        positions += _draw_camera_noise(rng, len(flow), example.fps, flow[0, :, CONTRAST])

    flow[..., UNEXPLAINED] *= log_uniform(rng, 0.4, 2.5)
    flow[..., BRIGHTNESS] *= np.exp(rng.normal(0, 0.1, len(FLOW_POINTS))).astype(np.float32)
    regions *= np.exp(rng.normal(0, 0.2) + rng.normal(0, 0.15, regions.shape[1:])).astype(np.float32)
    head[:, HEAD_ZOOM] += rng.normal(0, 0.15)
    return example


def mirror_example(example: Example) -> Example:
    """Return a copy of an example with left and right swapped."""
    steps = example.steps.copy()
    flow, regions, head = split_steps(steps)
    flow[:] = flow[:, _MIRRORED_POINTS]
    flow[..., STEP_U] *= -1
    regions[:] = regions[:, _MIRRORED_REGIONS]
    regions[..., [RIGHTWARD, LEFTWARD]] = regions[..., [LEFTWARD, RIGHTWARD]]
    head *= _MIRRORED_HEAD_SIGNS
    script = [_mirror_movement(movement) for movement in example.script]
    return Example(example.fps, steps, script, example.covered[:, _MIRRORED_REGIONS])


def _mirror_movement(movement: Movement) -> Movement:
    actions = []
    for unit, sides in movement.actions:
        mirrored_sides = sorted(_MIRRORED_SIDES[side] for side in sides)
        actions.append((unit, tuple(mirrored_sides)))
    return replace(movement, actions=tuple(actions))


def _stretch_time(example: Example, factor: float) -> Example:
    """Return an example that lasts `factor` times as long."""
    sources = np.arange(int((len(example.steps) - 1) * factor), dtype=np.float32) / factor
    shift_s = (1 - factor) / 2 / STEP_HZ  # the middle of the first step stays in place
    return Example(
        fps=example.fps / factor,
        steps=_interpolate(example.steps, sources),
        script=[movement.retimed(factor, shift_s) for movement in example.script],
        covered=_interpolate(example.covered, sources),
    )


def _slow_blinks(rng: Generator, example: Example) -> Example:
    """Make blinks like many real ones, in which the lids rest shut, open fast and settle slowly.

    Only the eyes are retimed, in place. A blink is left alone if something else near the eyes moves at the same time.
    """
    script = list(example.script)
    # The knots of a piecewise linear map from a new time to the original time that it shows.
    new_s = [0.0]
    original_s = [0.0]
    for index, movement in enumerate(script):
        rest_s = rng.uniform(0, 0.2)
        settling_s = rng.uniform(0, 0.15)
        offset_s = movement.offset_s + rest_s + settling_s
        caught_up_s = offset_s + 0.3  # from here on, the eyes are in step with the rest of the face again
        if movement.kind != "blink" or movement.onset_s <= new_s[-1]:
            continue
        if _count_movements_near_eyes(script, movement.onset_s, caught_up_s) > 1:
            continue
        opening_s = movement.apex_end_s + rest_s
        fall_s = movement.offset_s - movement.apex_end_s
        mostly_open_s = opening_s + rng.uniform(0.35, 0.7) * fall_s
        was_mostly_open_s = movement.apex_end_s + 0.7 * fall_s
        new_s += [movement.apex_start_s, opening_s, mostly_open_s, offset_s, caught_up_s]
        original_s += [movement.apex_start_s, movement.apex_end_s, was_mostly_open_s, movement.offset_s, caught_up_s]
        script[index] = replace(movement, apex_end_s=opening_s, offset_s=offset_s)

    times_s = step_times(0, len(example.steps))
    sources_s = np.interp(times_s, [*new_s, _FAR_FUTURE_S], [*original_s, _FAR_FUTURE_S])
    sources = np.clip(sources_s * STEP_HZ - 0.5, 0, len(times_s) - 1)
    flow, regions, _ = split_steps(example.steps)
    flow[:, _EYE_POINTS] = _interpolate(flow[:, _EYE_POINTS], sources)
    regions[:, _EYE_REGIONS] = _interpolate(regions[:, _EYE_REGIONS], sources)

    gains = np.exp(rng.normal(0, 0.3, (len(_EYE_POINTS) // 2, 2)))
    flow[:, _EYE_POINTS, :2] *= np.tile(gains, (2, 1))  # the same for both eyes
    return replace(example, script=script)


def _count_movements_near_eyes(script: list[Movement], start_s: float, stop_s: float) -> int:
    """Count the blinks and the movements of the upper face that overlap a span of time."""
    count = 0
    for movement in script:
        overlaps = movement.onset_s < stop_s and movement.offset_s > start_s
        if overlaps and (movement.kind == "blink" or not movement.units.isdisjoint(UPPER_UNITS)):
            count += 1
    return count


def _draw_skin_coupling(rng: Generator, positions: Float32Array, coordinates: Float64Array) -> Float32Array:
    """Draw the (steps, flow points, 2) displacement by which the jaw, lips and lids tug at the rest of the face.

    Real skin is one sheet, so a large movement shifts all of it a little.
    """
    tugs = np.column_stack([positions[:, points, axis].mean(1) for points, axis in _TUGS])

    # The response to each tug is a smooth random field, which is partly symmetric.
    squared_distances = ((coordinates[:, None, :2] - coordinates[:, :2]) ** 2).sum(-1)
    smoothing = np.exp(-squared_distances / (2 * _TUG_SIGMA**2))
    white_noise = rng.normal(size=(len(_TUGS), len(FLOW_POINTS), 2))
    fields = smoothing @ white_noise / np.linalg.norm(smoothing, axis=1, keepdims=True)
    fields += rng.uniform(0, 1.5) * fields[:, _MIRRORED_POINTS] * (-1, 1)
    fields *= rng.uniform(0, 0.025, (len(_TUGS), 1, 1))

    displacement = (tugs - tugs[0]) @ fields.reshape(len(_TUGS), -1).astype(np.float32)
    return np.asarray(displacement.reshape(positions.shape))


def _distort_directions(rng: Generator, positions: Float32Array) -> None:
    """Multiply each flow point's (u, v) by its own random matrix that is near the identity, in place."""
    gain = log_uniform(rng, 0.8, 1.25)
    spread = rng.uniform(0.03, 0.18)
    matrices = (gain * (np.eye(2) + rng.normal(0, spread, (len(FLOW_POINTS), 2, 2)))).astype(np.float32)
    u = positions[..., 0].copy()
    v = positions[..., 1].copy()
    positions[..., 0] = u * matrices[:, 0, 0] + v * matrices[:, 0, 1]
    positions[..., 1] = u * matrices[:, 1, 0] + v * matrices[:, 1, 1]


def _draw_head_leakage(rng: Generator, head: Float32Array) -> Float32Array:
    """Draw the (steps, flow points, 2) head motion that stabilization leaves where the depth is a little wrong."""
    spread = rng.uniform(0, 0.03)
    leakage = rng.normal(0, spread, (head.shape[1], len(FLOW_POINTS) * 2)).astype(np.float32)
    return np.asarray(((head - head[0]) @ leakage).reshape(len(head), -1, 2))


def _draw_camera_noise(rng: Generator, step_count: int, fps: float, contrast: Float32Array) -> Float32Array:
    """Draw (steps, flow points, 2) noise: jitter, drift, and the jumps that a codec makes when it refreshes a block."""
    rate_hz = min(fps, STEP_HZ)
    frame_count = int(step_count * rate_hz / STEP_HZ) + 3

    base_probability = log_uniform(rng, 0.03, 0.5)
    is_key_frame = rng.random((frame_count, 1, 1)) < 0.05
    refresh_probability = base_probability * np.where(is_key_frame, 9, 1)
    refreshed = rng.random((frame_count, len(FLOW_POINTS), 1)) < refresh_probability
    refreshed[0] = True
    last_refresh = np.maximum.accumulate(refreshed * np.arange(frame_count)[:, None, None])

    jumps = np.take_along_axis(_draw_grouped_noise(rng, frame_count), last_refresh, 0)
    jitter = _draw_grouped_noise(rng, frame_count)
    drift = (jitter[::-1] * refreshed).cumsum(0)  # reversed in time, the same draws serve as independent ones
    noise = rng.random() * jumps + 0.4 * rng.random() * jitter + 0.3 * rng.random() * drift

    # Smooth skin is noisier than textured skin.
    smoothness = (np.median(contrast) / (contrast + 1e-6)) ** rng.uniform(0.1, 0.4)
    size = log_uniform(rng, 1.5e-4, 2.6e-3) * smoothness[:, None] * np.exp(rng.normal(0, 0.35, (len(FLOW_POINTS), 2)))
    frames = np.arange(step_count, dtype=np.float32) * (rate_hz / STEP_HZ)
    return _interpolate(noise * size.astype(np.float32), frames)


def _draw_grouped_noise(rng: Generator, frame_count: int) -> Float32Array:
    """Draw (frames, flow points, 2) white noise, part of which is shared within each group of flow points."""
    own = rng.standard_normal((frame_count, len(FLOW_POINTS), 2), np.float32)
    shared_weight = rng.uniform(0, 0.8)
    shared = rng.standard_normal((frame_count, len(_GROUPS), 2), np.float32)[:, _GROUP_OF_POINT]
    return np.asarray(own + shared_weight * shared)


def _interpolate(values: Float32Array, indices: Float32Array) -> Float32Array:
    """Interpolate linearly along the first axis, at fractional indices."""
    before = np.minimum(indices.astype(int), len(values) - 2)
    other_axes = tuple(range(1, values.ndim))
    fraction = np.expand_dims((indices - before).astype(np.float32), other_axes)
    return np.asarray(values[before] * (1 - fraction) + values[before + 1] * fraction)
