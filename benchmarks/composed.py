"""The 32-bin descriptor composed from library calls, at the default settings. These are the baselines for `hog3d`."""

from collections import deque

import cv2
import numpy as np

TAPS = cv2.getGaussianKernel(7, 1, cv2.CV_32F)
THRESHOLD, NO_CHANGE_DEG = 0.002, 5
WIDTH_DEG = (180 - 2 * NO_CHANGE_DEG) / 6


def opencv_hog3d(cube):
    """Frame by frame in float32, so that all stays in cache. `cartToPolar` is OpenCV's fast, approximate atan2."""
    frames, scale = len(cube), 1 / np.iinfo(cube.dtype).max
    difference, one, edge = np.float32([-0.5, 0, 0.5]), np.float32([1]), cv2.BORDER_REPLICATE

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
    temporal = np.where((into_arc > 0) & (into_arc < 6 * WIDTH_DEG), into_arc // WIDTH_DEG + 6 * (centres > 180), 12)

    def histogram(a, b, bins, count):
        magnitude, angle = cv2.cartToPolar(a, b, angleInDegrees=True)
        cv2.threshold(magnitude, THRESHOLD, 0, cv2.THRESH_TOZERO, magnitude)
        angle *= 6
        fine = np.bincount(angle.astype(np.intp).ravel(), magnitude.ravel(), len(bins))
        return np.bincount(bins.astype(int), fine)[:count]

    out, ring = np.empty((frames, 32), np.float32), deque([smoothed(0)] * 2, maxlen=3)
    for t in range(frames):
        ring.append(smoothed(t + 1) if t + 1 < frames else ring[-1])
        gx = cv2.sepFilter2D(ring[1], -1, difference, one, borderType=edge)
        gy = cv2.sepFilter2D(ring[1], -1, one, difference, borderType=edge)
        gt = cv2.addWeighted(ring[2], 0.5, ring[0], -0.5, 0)
        out[t] = np.hstack([histogram(gx, gy, spatial, 8), *(histogram(g, gt, temporal, 12) for g in (gy, gx))])
    return out


def ndimage_hog3d(cube, xp, ndimage):
    """Whole-cube array calls: NumPy with scipy.ndimage, or CuPy with cupyx.scipy.ndimage."""
    smooth = ndimage.gaussian_filter(cube.astype(xp.float32) / np.iinfo(cube.dtype).max, 1, mode="nearest", truncate=3)
    difference = xp.asarray([-0.5, 0, 0.5], xp.float32)
    gt, gy, gx = (ndimage.correlate1d(smooth, difference, axis, mode="nearest") for axis in range(3))
    rows = 32 * xp.arange(len(cube), dtype=xp.int32)[:, None, None]

    def count(bins, votes):
        return xp.bincount(
            (rows + bins.astype(xp.int32)).ravel(), (votes * (votes >= THRESHOLD)).ravel(), rows.size * 32
        )

    out = count(xp.floor(xp.arctan2(gy, gx) * (4 / np.pi) + 0.5) % 8, xp.hypot(gx, gy))
    for first, g in (8, gy), (20, gx):
        angle = xp.degrees(xp.arctan2(gt, g))
        place = (angle % 180 - NO_CHANGE_DEG) / WIDTH_DEG
        bins = first + 6 * (angle < 0) + xp.clip(xp.floor(place), 0, 5)
        out += count(bins, xp.hypot(g, gt) * ((place > 0) & (place < 6)))
    return out.reshape(-1, 32)
