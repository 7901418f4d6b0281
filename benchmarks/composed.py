"""The baselines for `hog3d` and `lbp_top`: the same descriptors, at default settings, composed from library calls."""

from collections import deque

import cv2
import numpy as np

from fleeting.kernels.lbp_top import BIN_OF_CODE, PATTERNS, UNIT, make_circle

TAPS = cv2.getGaussianKernel(7, 1, cv2.CV_32F)
THRESHOLD = 0.002
NO_CHANGE_DEG = 5
BIN_WIDTH_DEG = (180 - 2 * NO_CHANGE_DEG) / 6


def opencv_hog3d(cube):
    """Compute `hog3d` with OpenCV, frame by frame in float32, so that everything stays in cache.

    `cartToPolar` is OpenCV's fast, approximate atan2.
    """
    frames = len(cube)
    scale = 1 / np.iinfo(cube.dtype).max
    difference = np.float32([-0.5, 0, 0.5])
    one = np.float32([1])
    edge = cv2.BORDER_REPLICATE

    def smoothed(t):
        a, b, c, d, e, f, g = (cube[min(max(t + k, 0), frames - 1)] for k in range(-3, 4))
        outer, middle, inner, centre = (TAPS[:4, 0] * scale).tolist()
        total = cv2.addWeighted(a, outer, g, outer, 0, dtype=cv2.CV_32F)
        total += cv2.addWeighted(b, middle, f, middle, 0, dtype=cv2.CV_32F)
        total += cv2.addWeighted(c, inner, e, inner, 0, dtype=cv2.CV_32F)
        total += d * np.float32(centre)
        return cv2.sepFilter2D(total, -1, TAPS, TAPS, borderType=edge)

    # Angles are counted in steps of a sixth of a degree, on which every boundary falls, and then added into bins.
    centres = (np.arange(2161) + 0.5) / 6 % 360
    spatial = ((centres + 22.5) // 45 % 8).astype(int)
    into_arc = centres % 180 - NO_CHANGE_DEG
    changed = (into_arc > 0) & (into_arc < 6 * BIN_WIDTH_DEG)
    temporal = np.where(changed, into_arc // BIN_WIDTH_DEG + 6 * (centres > 180), 12)

    def histogram(a, b, bins, count):
        magnitude, angle = cv2.cartToPolar(a, b, angleInDegrees=True)
        cv2.threshold(magnitude, THRESHOLD, 0, cv2.THRESH_TOZERO, magnitude)
        angle *= 6
        fine = np.bincount(angle.astype(np.intp).ravel(), magnitude.ravel(), len(bins))
        return np.bincount(bins.astype(int), fine)[:count]

    out = np.empty((frames, 32), np.float32)
    ring = deque([smoothed(0)] * 2, maxlen=3)
    for t in range(frames):
        ring.append(smoothed(t + 1) if t + 1 < frames else ring[-1])
        gx = cv2.sepFilter2D(ring[1], -1, difference, one, borderType=edge)
        gy = cv2.sepFilter2D(ring[1], -1, one, difference, borderType=edge)
        gt = cv2.addWeighted(ring[2], 0.5, ring[0], -0.5, 0)
        out[t] = np.hstack([histogram(gx, gy, spatial, 8), *(histogram(g, gt, temporal, 12) for g in (gy, gx))])
    return out


def ndimage_hog3d(cube, xp, ndimage):
    """Compute `hog3d` by calls on the whole cube: NumPy with scipy.ndimage, or CuPy with cupyx.scipy.ndimage."""
    smooth = ndimage.gaussian_filter(cube.astype(xp.float32) / np.iinfo(cube.dtype).max, 1, mode="nearest", truncate=3)
    difference = xp.asarray([-0.5, 0, 0.5], xp.float32)
    gt, gy, gx = (ndimage.correlate1d(smooth, difference, axis, mode="nearest") for axis in range(3))
    rows = 32 * xp.arange(len(cube), dtype=xp.int32)[:, None, None]

    def count(bins, votes):
        indices = rows + bins.astype(xp.int32)
        votes = votes * (votes >= THRESHOLD)
        return xp.bincount(indices.ravel(), votes.ravel(), rows.size * 32)

    out = count(xp.floor(xp.arctan2(gy, gx) * (4 / np.pi) + 0.5) % 8, xp.hypot(gx, gy))
    for first, g in (8, gy), (20, gx):
        angle = xp.degrees(xp.arctan2(gt, g))
        position = (angle % 180 - NO_CHANGE_DEG) / BIN_WIDTH_DEG
        bins = first + 6 * (angle < 0) + xp.clip(xp.floor(position), 0, 5)
        out += count(bins, xp.hypot(g, gt) * ((position > 0) & (position < 6)))
    return out.reshape(-1, 32)


def torch_hog3d(torch, by_scatter):
    """Return a PyTorch function that computes `hog3d` for a slab with four extra frames at each end.

    Its filters are sums of slices, which `torch.compile` fuses.
    """
    taps = TAPS[:, 0].tolist()

    def repeat_edges(cube, axis, reach):
        size = cube.shape[axis]
        return cube.index_select(axis, torch.arange(-reach, size + reach, device=cube.device).clamp(0, size - 1))

    def smooth(cube, axis):
        return sum(tap * cube.narrow(axis, k, cube.shape[axis] - 6) for k, tap in enumerate(taps))

    def difference(cube, axis):
        return (cube.narrow(axis, 2, cube.shape[axis] - 2) - cube.narrow(axis, 0, cube.shape[axis] - 2)) / 2

    def count(bins, votes, size):
        votes = votes * (votes >= THRESHOLD)
        if by_scatter:  # into a histogram for each row, so that few threads meet
            return votes.new_zeros((*votes.shape[:2], size)).scatter_add_(2, bins.long(), votes).sum(1)
        return torch.stack([torch.where(bins == k, votes, 0).sum((1, 2)) for k in range(size)], 1)

    def describe(slab):
        cube = smooth(slab.float() / 255, 0)
        for axis in 1, 2:
            cube = smooth(repeat_edges(cube, axis, 3), axis)
        gt = difference(cube, 0)
        gy = difference(repeat_edges(cube[1:-1], 1, 1), 1)
        gx = difference(repeat_edges(cube[1:-1], 2, 1), 2)
        parts = [count(torch.floor(torch.atan2(gy, gx) * (4 / np.pi) + 0.5) % 8, torch.hypot(gx, gy), 8)]
        for g in gy, gx:
            angle = torch.rad2deg(torch.atan2(gt, g))
            position = (angle % 180 - NO_CHANGE_DEG) / BIN_WIDTH_DEG
            bins = 6 * (angle < 0) + torch.floor(position).clamp(0, 5)
            parts.append(count(bins, torch.hypot(g, gt) * ((position > 0) & (position < 6)), 12))
        return torch.cat(parts, 1)

    return describe


def array_lbp_top(clips, xp, blocks=8, radius=3):
    """Compute `lbp_top` on shifted views of all the clips, in the same fixed point, and one count per plane."""
    _, inset, near, side, far = make_circle(radius).tolist()
    sizes = [size - 2 * radius for size in clips.shape[1:]]
    wide = clips.astype(xp.int32)

    def shifted(array, step):
        return array[:, *(slice(radius + by, radius + by + size) for by, size in zip(step, sizes, strict=True))]

    rows, columns = (np.searchsorted(np.arange(blocks) * n // blocks, np.arange(n), "right") - 1 for n in sizes[1:])
    first_bins = np.arange(len(clips))[:, None, None, None] * blocks**2 + rows[:, None] * blocks + columns
    first_bins = xp.asarray((first_bins * PATTERNS).astype(np.int32))
    bins = xp.asarray(BIN_OF_CODE)
    t, y, x = np.eye(3, dtype=int)
    centre = shifted(clips, (0, 0, 0))
    counts = []
    scaled = centre * xp.int32(UNIT)
    weighted = (wide * near, wide * side, wide * far)
    for across, down in (x, y), (x, t), (y, t):
        codes = xp.zeros(centre.shape, xp.uint8)
        for bit, (i, j) in enumerate([(1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1)]):
            u = i * across
            v = j * down
            if i and j:
                corner = inset * (u + v)
                sample = shifted(weighted[0], corner) + shifted(weighted[1], corner + u)
                sample += shifted(weighted[1], corner + v)
                sample += shifted(weighted[2], corner + u + v)
                above = sample >= scaled
            else:
                above = shifted(clips, radius * (u + v)) >= centre
            codes |= above.view(xp.uint8) << xp.uint8(bit)
        flat_counts = xp.bincount((first_bins + bins[codes]).ravel(), minlength=len(clips) * blocks**2 * PATTERNS)
        counts.append(flat_counts.reshape(-1, PATTERNS))
    fractions = xp.stack(counts, 1).astype(xp.float32)
    return (fractions / fractions.sum(-1, keepdims=True)).reshape(len(clips), -1)
