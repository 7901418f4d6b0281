"""An optical-flow spotter of the kind that wins the MEGC challenges, as the baseline for accuracy and speed.

Farneback flow is averaged in boxes on the brows and the mouth, less the nose's, and a movement is a peak that goes out
and comes back. Unlike fleeting, it may look ahead through the whole video.
"""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage, signal

from fleeting.analysis.face.geometry import Face, landmark_position
from fleeting.analysis.face.landmarks import warp_crop
from fleeting.analysis.simulation.portrait import flatten_face, grid_to_image

# The flow is computed on an upright crop of the face.
CROP_EYE_PX = 64
CROP_CORNER = (-1.1, -0.8)  # its top left, in eye distances
CROP_WIDTH = 140
CROP_HEIGHT = 176
MAX_FPS = 50  # faster video is averaged down to this, which lowers its noise
KEY_PERIOD_S = 0.4  # flow is measured from a key frame, which is renewed this often
HALF_WINDOW_S = 0.28  # a peak is compared with the displacement this long before and after it
MAX_MICRO_S = 0.5
BLINK_RATIO = 1.5  # a brow's movement is a blink if the eyes moved this many times as far

# Each box is centred on a landmark, which is given by its name and side.
BROW_BOXES = list(product(("inner_brow", "outer_brow"), (0, 1)))
MOUTH_BOXES = list(product(("corner", "upper_lip", "lower_lip", "chin"), (0, 1)))
EXPRESSION_BOXES = BROW_BOXES + MOUTH_BOXES
EYE_BOXES = [("eye", 0), ("eye", 1)]
NOSE_BOXES = [("bridge", 0), ("nose_tip", 0)]
FARNEBACK = {"pyr_scale": 0.5, "levels": 2, "winsize": 11, "iterations": 3, "poly_n": 5, "poly_sigma": 1.1, "flags": 0}


@dataclass(frozen=True)
class Detection:
    onset_s: float
    offset_s: float


@dataclass(frozen=True)
class Tuning:
    """The spotter's free parameters."""

    smoothing_s: float
    by_noise: bool  # whether strength is in multiples of each box's noise, or in pixels of the crop
    ignore_blinks: bool
    edge: float  # the fraction of its peak at which a movement starts and ends
    threshold: float  # the lowest strength that counts


class Peak(NamedTuple):
    """A movement that goes out and comes back."""

    strength: float
    sample: int
    time_course: np.ndarray  # the displacement around the peak, which is in the middle and scaled to 1
    is_blink: bool


def list_tunings():
    """Return the grid of tunings to search."""
    tunings = []
    for by_noise in True, False:
        thresholds = np.geomspace(2, 24, 12) if by_noise else np.geomspace(0.04, 1, 12)
        grid = product((0.02, 0.04), (False, True), (0.1, 0.2, 0.35), thresholds.tolist())
        for smoothing_s, ignore_blinks, edge, threshold in grid:
            tunings.append(Tuning(smoothing_s, by_noise, ignore_blinks, edge=edge, threshold=threshold))
    return tunings


class KeyFrame:
    """A frame from which flow is measured. `displacement` is how far each box had already moved by then."""

    def __init__(self, frame, landmarks, displacement):
        pose, shape = flatten_face(Face.from_landmarks(landmarks))
        self._crop_to_frame = grid_to_image(pose, CROP_CORNER, CROP_EYE_PX)
        self._image = self._crop(frame)
        self._displacement = displacement
        self._boxes = []
        for name, side in EXPRESSION_BOXES + EYE_BOXES + NOSE_BOXES:
            x, y = ((landmark_position(shape, name, side)[:2] - CROP_CORNER) * CROP_EYE_PX).astype(int)
            self._boxes.append(np.s_[min(y, CROP_HEIGHT - 1) - 6 : y + 7, max(x - 7, 0) : x + 8])  # 13 by 15 pixels

    def measure(self, frame):
        """Return the (boxes, 2) displacement in a later frame, less the nose's."""
        flow = cv2.calcOpticalFlowFarneback(self._image, self._crop(frame), None, **FARNEBACK)
        means = np.array([flow[box].mean((0, 1)) for box in self._boxes])
        nose = means[-len(NOSE_BOXES) :].mean(0)
        return self._displacement + means[: -len(NOSE_BOXES)] - nose

    def _crop(self, frame):
        """Return the upright face, scaled to a mean grey level of 128."""
        image = warp_crop(frame, self._crop_to_frame, (CROP_WIDTH, CROP_HEIGHT))
        return image * (128 / image.mean())


def measure_displacements(frames, fps, landmarker):
    """Return the (samples, boxes, 2) displacement of the expression and eye boxes, and the samples per second."""
    frames_per_sample = max(1, round(fps / MAX_FPS))
    rate = fps / frames_per_sample
    displacements = []
    landmarks = None
    key_frame = None
    for sample, frame in enumerate(average_groups(frames, frames_per_sample)):
        if key_frame is None:
            displacements.append(np.zeros((len(EXPRESSION_BOXES) + len(EYE_BOXES), 2)))
        else:
            displacements.append(key_frame.measure(frame))
        if sample % round(KEY_PERIOD_S * rate) == 0:
            landmarks = track_landmarks(landmarker, frame, landmarks)
            if landmarks is not None:
                key_frame = KeyFrame(frame, landmarks, displacements[-1])
    return np.array(displacements), rate


def average_groups(frames, size):
    """Yield the mean of each `size` frames in turn. An incomplete last group is dropped."""
    group = []
    for frame in frames:
        group.append(frame)
        if len(group) == size:
            yield frame if size == 1 else np.mean(group, axis=0, dtype=np.float32)
            group = []


def track_landmarks(landmarker, frame, previous):
    """Return the landmarks in a frame, or None. The face is sought afresh if there are no `previous` ones."""
    if previous is None:
        previous = next((faces[0].points for faces in landmarker.search(frame) if faces), None)
    if previous is None:
        return None
    return landmarker.refine(frame, previous)


def find_peaks(displacements, rate, smoothing_s, by_noise):
    """Return a `Peak` for each movement that goes out and comes back. Its strength is that of its two best boxes."""
    smooth = ndimage.gaussian_filter1d(displacements, smoothing_s * rate, axis=0)
    half_window = round(HALF_WINDOW_S * rate)
    samples = np.arange(len(smooth))
    before = smooth[np.maximum(samples - half_window, 0)]
    after = smooth[np.minimum(samples + half_window, len(smooth) - 1)]
    excursion = smooth - (before + after) / 2
    distance = np.linalg.norm(excursion, axis=-1)
    # Taking off half of the lasting change leaves nothing of a movement that does not come back.
    amplitude = np.maximum(distance - np.linalg.norm(after - before, axis=-1) / 2, 0)
    strength = amplitude / np.median(distance + 1e-6, axis=0) if by_noise else amplitude
    strength = strength[:, : len(EXPRESSION_BOXES)]
    combined = np.sort(strength, 1)[:, -2:].mean(1)

    peaks = []
    candidates, _ = signal.find_peaks(combined, distance=2 * half_window)
    for sample in candidates:
        if not half_window <= sample < len(smooth) - half_window:
            continue
        box = strength[sample].argmax()
        along_excursion = smooth[sample - half_window : sample + half_window + 1, box] @ excursion[sample, box]
        time_course = signal.detrend(along_excursion, type="constant")
        time_course = time_course - np.linspace(time_course[0], time_course[-1], len(time_course))
        time_course = time_course / max(time_course[half_window], 1e-9)
        eye_amplitude = amplitude[sample, len(EXPRESSION_BOXES) :].mean()
        is_blink = box < len(BROW_BOXES) and eye_amplitude > BLINK_RATIO * amplitude[sample, box]
        peaks.append(Peak(combined[sample], sample, time_course, is_blink))
    return peaks


def spot(peaks, rate, tuning):
    """Return a `Detection` for each peak that is strong enough, and brief enough to be a micro-expression."""
    detections = []
    for peak in peaks:
        if peak.strength >= tuning.threshold and not (peak.is_blink and tuning.ignore_blinks):
            middle = len(peak.time_course) // 2
            rise = np.argmax(peak.time_course[middle::-1] < tuning.edge)  # in samples
            fall = np.argmax(peak.time_course[middle:] < tuning.edge)
            if (rise + fall) / rate <= MAX_MICRO_S:
                detections.append(Detection((peak.sample + 0.5 - rise) / rate, (peak.sample + 0.5 + fall) / rate))
    return detections
