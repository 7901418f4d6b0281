"""An optical-flow spotter of the kind that wins the MEGC challenges, as the baseline for accuracy and speed.

Farneback flow is averaged in boxes on the brows and the mouth, less the nose's, and a movement is a peak that goes out
and comes back. Unlike fleeting, it may look ahead through the whole video.
"""

from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np
from scipy import ndimage, signal

from fleeting.analysis.face.geometry import Face, landmark_position
from fleeting.analysis.face.landmarks import warp_crop
from fleeting.analysis.simulation.portrait import flatten, view

EYE_PX = 64
CORNER = (-1.1, -0.8)
SIZE = (140, 176)
MAX_FPS = 50  # faster video is averaged down to this, which lowers its noise
KEY_S = 0.4
BOXES = [
    (name, side) for name in ("inner_brow", "outer_brow", "corner", "upper_lip", "lower_lip", "chin") for side in (0, 1)
]
EYES = [("eye", 0), ("eye", 1)]
NOSE = [("bridge", 0), ("nose_tip", 0)]


@dataclass(frozen=True)
class Found:
    onset_s: float
    offset_s: float


@dataclass(frozen=True)
class Tuning:
    smoothing_s: float
    by_noise: bool
    ignore_blinks: bool
    edge: float  # the share of its peak at which a movement starts and ends
    threshold: float


def tunings():
    for by_noise, thresholds in (True, np.geomspace(2, 24, 12)), (False, np.geomspace(0.04, 1, 12)):
        for smoothing_s, blinks, edge, threshold in product((0.02, 0.04), (False, True), (0.1, 0.2, 0.35), thresholds):
            yield Tuning(smoothing_s, by_noise, blinks, edge, float(threshold))


def traces(frames, fps, landmarker):
    """(samples, boxes and eyes, 2) displacement less the nose's, and the samples a second."""
    step = max(1, round(fps / MAX_FPS))
    rate = fps / step
    rows = []
    points = None
    key = None
    for index, group in enumerate(zip(*[iter(frames)] * step, strict=False)):
        frame = np.mean(group, axis=0, dtype=np.float32) if step > 1 else group[0]
        if key is not None:
            to_frame, picture, boxes, base = key
            flow = cv2.calcOpticalFlowFarneback(picture, _crop(frame, to_frame), None, 0.5, 2, 11, 3, 5, 1.1, 0)
            means = np.array([flow[box].mean((0, 1)) for box in boxes])
            rows.append(base + means[: -len(NOSE)] - means[-len(NOSE) :].mean(0))
        else:
            rows.append(np.zeros((len(BOXES) + len(EYES), 2)))
        if index % round(KEY_S * rate) == 0:
            if points is None:
                points = next((faces[0].points for faces in landmarker.search(frame) if faces), None)
            if points is not None and (points := landmarker.refine(frame, points)) is not None:
                pose, shape = flatten(Face.from_landmarks(points))
                centres = [
                    ((landmark_position(shape, *box)[:2] - CORNER) * EYE_PX).astype(int) for box in BOXES + EYES + NOSE
                ]
                boxes = [np.s_[min(y, SIZE[1] - 1) - 6 : y + 7, max(x - 7, 0) : x + 8] for x, y in centres]
                to_frame = view(pose, CORNER, EYE_PX)
                key = to_frame, _crop(frame, to_frame), boxes, rows[-1]
    return np.array(rows), rate


def _crop(frame, to_frame):
    picture = warp_crop(frame, to_frame, SIZE)
    return picture * (128 / picture.mean())


def peaks(displacement, rate, smoothing_s, by_noise):
    """Each out-and-back movement as (strength, sample, its course about that sample, whether the eyes moved too)."""
    smooth = ndimage.gaussian_filter1d(displacement, smoothing_s * rate, axis=0)
    reach = round(0.28 * rate)
    samples = np.arange(len(smooth))
    before, after = (smooth[np.clip(samples + k, 0, len(smooth) - 1)] for k in (-reach, reach))
    bump = smooth - (before + after) / 2
    size = np.maximum(np.linalg.norm(bump, axis=-1) - np.linalg.norm(after - before, axis=-1) / 2, 0)
    strength = size / np.median(np.linalg.norm(bump, axis=-1) + 1e-6, axis=0) if by_noise else size
    strength = strength[:, : len(BOXES)]
    found = []
    for t in signal.find_peaks(np.sort(strength, 1)[:, -2:].mean(1), distance=2 * reach)[0]:
        if reach <= t < len(smooth) - reach:
            box = strength[t].argmax()
            course = signal.detrend(smooth[t - reach : t + reach + 1, box] @ bump[t, box], type="constant")
            course = course - np.linspace(course[0], course[-1], len(course))
            blink = box < 4 and size[t, len(BOXES) :].mean() > 1.5 * size[t, box]
            found.append((np.sort(strength[t])[-2:].mean(), t, course / max(course[reach], 1e-9), blink))
    return found


def spot(found, rate, tuning):
    events = []
    for strength, t, course, blink in found:
        if strength >= tuning.threshold and not (blink and tuning.ignore_blinks):
            reach = len(course) // 2
            back, on = (np.argmax(side < tuning.edge) for side in (course[reach::-1], course[reach:]))
            if (back + on) / rate <= 0.5:
                events.append(Found((t + 0.5 - back) / rate, (t + 0.5 + on) / rate))
    return events
