"""The kernels in plain float64 NumPy, which the tests compare the fast ones with.

It shares no arithmetic with them, so it repeats their tuned constants as numbers.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.arrays import Float64Array
from fleeting.kernels.params import ALIGN_CELL, BINS, CELL, MEAN_LEVEL, DescriptorParams, HeadModel, Mask

BLUR = 3  # the lengths of the two binomial filters
BLUR_AND_HALVE = 4


def smooth(cube: NDArray[Any], sigma: Sequence[float]) -> Float64Array:
    """Scale integer pixels to 0..1, and smooth them along t, y and x (Polikovsky et al. 2013, eq. 2)."""
    white = np.iinfo(cube.dtype).max if cube.dtype.kind in "iu" else 1
    out = cube / np.float64(white)
    for axis, width in enumerate(sigma):
        radius = int(3 * width + 0.5)
        offsets = np.arange(-radius, radius + 1)
        taps = np.exp(-(offsets**2) / (2 * width**2)) if radius else np.ones(1)
        taps = taps / taps.sum()
        out = np.sum([tap * _shift(out, int(k), axis) for k, tap in zip(offsets, taps, strict=True)], axis=0)
    return np.asarray(out)


def histograms(cube: NDArray[Any], descriptor: DescriptorParams, masks: Sequence[Mask] | None = None) -> Float64Array:
    """Return the descriptor, as (frames, regions, 32) (Polikovsky et al. 2013, eq. 4)."""
    smoothed = smooth(cube, descriptor.sigma)
    gt = _gradient(smoothed, 0) * descriptor.time_scale
    gy = _gradient(smoothed, 1)
    gx = _gradient(smoothed, 2)
    planes = [
        _bin_spatial(gx, gy),
        _bin_temporal(gy, gt, descriptor.no_change_deg, first_bin=8),
        _bin_temporal(gx, gt, descriptor.no_change_deg, first_bin=20),
    ]
    if not masks:
        masks = [Mask(0, 0, np.ones(cube.shape[1:], np.float32))]
    out = np.zeros((len(cube), len(masks), BINS))
    for t, region in np.ndindex(out.shape[:2]):
        mask = masks[region]
        height, width = mask.weights.shape
        box = np.s_[t, mask.top : mask.top + height, mask.left : mask.left + width]
        for bins, magnitude in planes:
            votes = magnitude[box] * (magnitude[box] >= descriptor.threshold) * mask.weights
            out[t, region] += np.bincount(bins[box].astype(int).ravel(), votes.ravel(), BINS)
    return out


def _bin_spatial(gx: Float64Array, gy: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Return each pixel's bin and magnitude in the XY plane."""
    return np.floor(np.degrees(np.arctan2(gy, gx)) / 45 + 0.5) % 8, np.hypot(gx, gy)


def _bin_temporal(
    spatial: Float64Array, gt: Float64Array, no_change_deg: float, first_bin: int
) -> tuple[Float64Array, Float64Array]:
    """Return each pixel's bin and magnitude in a plane with time. The magnitude is 0 where nothing changed."""
    half, angle = np.divmod(np.degrees(np.arctan2(gt, spatial)) % 360, 180)
    bin_in_half = np.clip(np.floor(3 + 3 * (angle - 90) / (90 - no_change_deg)), 0, 5)
    changed = (angle > no_change_deg) & (angle < 180 - no_change_deg)
    return first_bin + 6 * (half % 2) + bin_in_half, np.hypot(spatial, gt) * changed


def cell_sums(cube: NDArray[Any], descriptor: DescriptorParams) -> Float64Array:
    """Return each cell's sums between each frame and the one before, as (frames, TERMS, rows, columns)."""
    now = smooth(cube, descriptor.sigma)
    before = _shift(now, -1, 0)
    level = (now + before) / 2
    t = now - before
    x = _gradient(level, 2)
    y = _gradient(level, 1)
    return _block_sum(np.stack([x * x, x * y, y * y, x * t, y * t, t * t, x, y, t, level], axis=1), CELL)


def stabilize(
    frames: NDArray[Any], head: HeadModel, pose: Float64Array, gain: float
) -> tuple[Float64Array, Float64Array]:
    """Return each frame's stabilized patch, and its 2x4 pose."""
    rows, columns = np.indices(head.depth.shape)
    surface = np.stack([(columns - head.origin[0]) / head.eye_px, (rows - head.origin[1]) / head.eye_px, head.depth])
    half_surface = _block_sum(surface, 2) / 4
    weights = head.weights.astype(float)
    patch_filters = [BLUR_AND_HALVE] * head.halvings + [BLUR]
    half_patch_filters = [*patch_filters, BLUR_AND_HALVE, BLUR]
    key = np.zeros_like(weights)
    key_time = 0
    key_pose = pose
    key_gain = gain
    velocity = np.zeros((2, 4))
    patches = []
    poses = []
    for t, frame in enumerate(frames):
        pose = key_pose + (t - key_time) * velocity
        gain = key_gain
        for tolerance in head.tolerances:
            half_patch = gain * warp(frame, pose, half_surface, half_patch_filters)
            step = _register(half_patch, key, half_surface, weights=weights, tolerance=tolerance)
            pose = pose + pose[:, :2] @ step / (head.eye_px / 2)
            gain *= MEAN_LEVEL / np.average(half_patch, weights=weights)
        patches.append(gain * warp(frame, pose, surface, patch_filters))
        poses.append(pose)
        if t % head.key_period == 0:
            velocity[:, 3] = 0.8 * (pose - key_pose)[:, 3] / max(t - key_time, 1)
            key = gain * warp(frame, pose, half_surface, half_patch_filters)
            key_time = t
            key_pose = pose
            key_gain = gain
    return np.array(patches), np.array(poses)


def warp(frame: NDArray[Any], pose: Float64Array, surface: Float64Array, filters: Sequence[int]) -> Float64Array:
    """Apply `filters`, each BLUR or BLUR_AND_HALVE, to `frame`, and sample it bilinearly at a pose."""
    image = frame.astype(float)
    origin = 0.0
    step = 1
    for length in filters:
        if length == BLUR:
            taps = np.array([1, 2, 1]) / 4
            stride = 1
        else:
            taps = np.array([1, 3, 3, 1]) / 8
            stride = 2
        windows = np.lib.stride_tricks.sliding_window_view(image, (length, length))[::stride, ::stride]
        image = windows @ taps @ taps
        origin += step * (length - 1) / 2
        step *= stride
    x, y = (np.tensordot(pose[:, :3], surface, 1) + pose[:, 3, None, None] - origin) / step
    x = np.clip(x, 0, image.shape[1] - 1.001)
    y = np.clip(y, 0, image.shape[0] - 1.001)
    i = y.astype(int)
    j = x.astype(int)
    y_fraction = y % 1
    x_fraction = x % 1
    upper = image[i, j] * (1 - x_fraction) + image[i, j + 1] * x_fraction
    lower = image[i + 1, j] * (1 - x_fraction) + image[i + 1, j + 1] * x_fraction
    return np.asarray(upper * (1 - y_fraction) + lower * y_fraction)


def _register(
    patch: Float64Array, key: Float64Array, surface: Float64Array, weights: Float64Array, tolerance: float
) -> Float64Array:
    """Return one robust Gauss-Newton step: the 2x4 shift of the half-size patch, in its pixels."""
    area = _block_sum(weights, ALIGN_CELL).ravel()

    def cell_mean(values: Float64Array) -> Float64Array:
        return _block_sum(values * weights, ALIGN_CELL).ravel() / np.maximum(area, 1e-6)

    def covariance(a: Float64Array, b: Float64Array) -> Float64Array:
        return cell_mean(a * b) - cell_mean(a) * cell_mean(b)

    gradients = _gradient(key, 1), _gradient(key, 0)
    structure = np.array([[covariance(a, b) for b in gradients] for a in gradients])  # (2, 2, cells)
    residual = np.array([covariance(a, patch - key) for a in gradients])  # (2, cells)
    contrast = structure[0, 0] + structure[1, 1] + 2e-5
    cell_weight = area / (contrast + 2e-4) / (1 + (residual**2).sum(0) / (contrast * tolerance) ** 2)
    centres = np.array([*map(cell_mean, surface), np.ones_like(area)])
    system = np.einsum("c,abc,pc,qc->apbq", cell_weight, structure, centres, centres).reshape(8, 8)
    system += np.diag(1e-3 + np.tile([1e-3, 1e-3, 1e-3, 0], 2) * (system[3, 3] + system[7, 7]) / 2)
    right_side = -np.einsum("c,ac,pc->ap", cell_weight, residual, centres).ravel()
    return np.linalg.solve(system, right_side).reshape(2, 4)


def _shift(array: Float64Array, by: int, axis: int) -> Float64Array:
    """Return the values `by` further along `axis`, repeating the ends."""
    return np.take(array, np.arange(array.shape[axis]) + by, axis, mode="clip")


def _gradient(array: Float64Array, axis: int) -> Float64Array:
    return (_shift(array, 1, axis) - _shift(array, -1, axis)) / 2


def _block_sum(array: Float64Array, side: int) -> Float64Array:
    """Return the sum of each square of `side` pixels, over the last two axes."""
    *leading, height, width = array.shape
    return np.asarray(array.reshape(*leading, height // side, side, width // side, side).sum((-3, -1)))
