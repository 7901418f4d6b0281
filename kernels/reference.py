"""The kernels in plain float64 NumPy, to hold the fast paths to. It shares no arithmetic with them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.kernels.params import ALIGN_CELL, CELL, MEAN_LEVEL, DescriptorParams, HeadModel, Mask

Doubles = NDArray[np.float64]


def smooth(cube: NDArray[Any], sigma: Sequence[float]) -> Doubles:
    """Polikovsky et al. 2013, eq. 2."""
    out = cube / np.float64(np.iinfo(cube.dtype).max if cube.dtype.kind in "iu" else 1)
    for axis, width in enumerate(sigma):
        offsets = np.arange(-int(3 * width + 0.5), int(3 * width + 0.5) + 1)
        taps = np.exp(-(offsets**2) / (2 * width**2)) if len(offsets) > 1 else np.ones(1)
        out = np.sum(
            [tap * _shift(out, int(k), axis) for k, tap in zip(offsets, taps / taps.sum(), strict=True)], axis=0
        )
    return np.asarray(out)


def _shift(array: Doubles, by: int, axis: int) -> Doubles:
    return np.take(array, np.arange(array.shape[axis]) + by, axis, mode="clip")


def _gradient(array: Doubles, axis: int) -> Doubles:
    return (_shift(array, 1, axis) - _shift(array, -1, axis)) / 2


def histograms(cube: NDArray[Any], descriptor: DescriptorParams, masks: Sequence[Mask] | None = None) -> Doubles:
    """Polikovsky et al. 2013, eq. 4: (frames, regions, 32)."""
    smoothed = smooth(cube, descriptor.sigma)
    gt, gy, gx = (_gradient(smoothed, axis) for axis in range(3))
    gt = gt * descriptor.time_scale
    dead = descriptor.no_change_deg
    planes = [(np.floor(np.degrees(np.arctan2(gy, gx)) / 45 + 0.5) % 8, np.hypot(gx, gy))]
    for first_bin, g in (8, gy), (20, gx):
        arc, angle = np.divmod(np.degrees(np.arctan2(gt, g)) % 360, 180)
        place = np.clip(np.floor(3 + 3 * (angle - 90) / (90 - dead)), 0, 5)
        planes.append((first_bin + 6 * (arc % 2) + place, np.hypot(g, gt) * ((angle > dead) & (angle < 180 - dead))))
    masks = masks or [Mask(0, 0, np.ones(cube.shape[1:], np.float32))]
    out = np.zeros((len(cube), len(masks), 32))
    for t, region in np.ndindex(out.shape[:2]):
        mask = masks[region]
        box = np.s_[t, mask.top : mask.top + mask.weights.shape[0], mask.left : mask.left + mask.weights.shape[1]]
        for bins, magnitude in planes:
            votes = magnitude[box] * (magnitude[box] >= descriptor.threshold) * mask.weights
            out[t, region] += np.bincount(bins[box].astype(int).ravel(), votes.ravel(), 32)
    return out


def _block_sum(array: Doubles, side: int) -> Doubles:
    *lead, height, width = array.shape
    return np.asarray(array.reshape(*lead, height // side, side, width // side, side).sum((-3, -1)))


def cell_sums(cube: NDArray[Any], descriptor: DescriptorParams) -> Doubles:
    """(frames, terms, rows, columns), between each frame and the one before."""
    now = smooth(cube, descriptor.sigma)
    level = (now + _shift(now, -1, 0)) / 2
    t = now - _shift(now, -1, 0)
    x = _gradient(level, 2)
    y = _gradient(level, 1)
    return _block_sum(np.stack([x * x, x * y, y * y, x * t, y * t, t * t, x, y, t, level], axis=1), CELL)


def warp(frame: NDArray[Any], pose: Doubles, surface: Doubles, filters: Sequence[int]) -> Doubles:
    """Sample `frame` at a pose, after binomial filters of these lengths. A filter of four taps also halves."""
    image = frame.astype(float)
    origin = 0.0
    step = 1
    for length in filters:
        taps, stride = (np.array([1, 2, 1]) / 4, 1) if length == 3 else (np.array([1, 3, 3, 1]) / 8, 2)
        windows = np.lib.stride_tricks.sliding_window_view(image, (length, length))[::stride, ::stride]
        image = windows @ taps @ taps
        origin = origin + step * (length - 1) / 2
        step = step * stride
    x, y = (np.tensordot(pose[:, :3], surface, 1) + pose[:, 3, None, None] - origin) / step
    x = np.clip(x, 0, image.shape[1] - 1.001)
    y = np.clip(y, 0, image.shape[0] - 1.001)
    i = y.astype(int)
    j = x.astype(int)
    fy = y % 1
    fx = x % 1
    upper, lower = (image[row, j] * (1 - fx) + image[row, j + 1] * fx for row in (i, i + 1))
    return np.asarray(upper * (1 - fy) + lower * fy)


def _align(patch: Doubles, key: Doubles, surface: Doubles, weights: Doubles, tolerance: float) -> Doubles:
    """One robust Gauss-Newton step: the 2x4 shift of the half-size patch, in its pixels."""
    area = _block_sum(weights, ALIGN_CELL).ravel()

    def mean(values: Doubles) -> Doubles:
        return _block_sum(values * weights, ALIGN_CELL).ravel() / np.maximum(area, 1e-6)

    signals = _gradient(key, 1), _gradient(key, 0), patch - key
    moments = np.array([[mean(a * b) - mean(a) * mean(b) for b in signals] for a in signals[:2]])
    contrast = moments[0, 0] + moments[1, 1] + 2e-5
    say = area / (contrast + 2e-4) / (1 + (moments[:, 2] ** 2).sum(0) / (contrast * tolerance) ** 2)
    places = np.array([*map(mean, surface), np.ones_like(area)])
    system = np.einsum("c,abc,pc,qc->apbq", say, moments[:, :2], places, places).reshape(8, 8)
    system += np.diag(1e-3 + np.tile([1e-3, 1e-3, 1e-3, 0], 2) * (system[3, 3] + system[7, 7]) / 2)
    return np.linalg.solve(system, -np.einsum("c,ac,pc->ap", say, moments[:, 2], places).ravel()).reshape(2, 4)


def stabilize(frames: NDArray[Any], head: HeadModel, pose: Doubles, gain: float) -> tuple[Doubles, Doubles]:
    """Each frame's steadied patch and its pose."""
    rows, columns = np.indices(head.depth.shape)
    surface = np.stack([(columns - head.origin[0]) / head.eye_px, (rows - head.origin[1]) / head.eye_px, head.depth])
    half_surface = _block_sum(surface, 2) / 4
    weights = head.weights.astype(float)
    fine = [4] * head.halvings + [3]
    coarse = [*fine, 4, 3]
    key = np.zeros_like(weights)
    key_at = 0
    key_pose = pose
    key_gain = gain
    velocity = np.zeros((2, 4))
    patches = []
    poses = []
    for t, frame in enumerate(frames):
        pose = key_pose + (t - key_at) * velocity
        gain = key_gain
        for tolerance in head.tolerances:
            patch = gain * warp(frame, pose, half_surface, coarse)
            pose = pose + pose[:, :2] @ _align(patch, key, half_surface, weights, tolerance) / (head.eye_px / 2)
            gain *= MEAN_LEVEL / np.average(patch, weights=weights)
        patches.append(gain * warp(frame, pose, surface, fine))
        poses.append(pose)
        if t % head.key_frames == 0:
            velocity[:, 3] = 0.8 * (pose - key_pose)[:, 3] / max(t - key_at, 1)
            key = gain * warp(frame, pose, half_surface, coarse)
            key_at = t
            key_pose = pose
            key_gain = gain
    return np.array(patches), np.array(poses)
