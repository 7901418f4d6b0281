"""Checks a live image before recording starts: the face's size, the focus, the exposure and the lamps' flicker."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.face.geometry import EYE_PX
from fleeting.analysis.settings import Status
from fleeting.arrays import Float64Array

MIN_EYE_PX = 80
# In eye distances. 30 studio portraits gave 0.008 to 0.016, and 0.018 to 0.027 once they were blurred by 0.02.
MAX_BLUR = 0.02
# As fractions of the sensor's full range.
MIN_SKIN_LEVEL = 0.2
MAX_SKIN_LEVEL = 0.8
WHITE_LEVEL = 0.98
MAX_WHITE_FRACTION = 0.02  # of the face's pixels
MAX_FLICKER = 0.01  # the standard deviation of the frames' brightness, as a fraction of its mean
MIN_FLICKER_FRAMES = 5

_UNMEASURED_MESSAGES = {
    Status.TOO_SMALL: "Too small. Move the camera closer.",
    Status.TURNED_AWAY: "Turned away. Film it from the front.",
    Status.OTHER_PERSON: "Someone else. Click the face to follow.",
}


class QualityCheck(NamedTuple):
    """The outcome of one check."""

    topic: str
    good: bool
    message: str  # what was measured, and what to do if it is not good


def check_image_quality(
    image: NDArray[Any], bit_depth: int, status: Status, head: Float64Array, levels: Float64Array
) -> list[QualityCheck]:
    """Check a frame, given the `status` and `head` of its row, and the mean brightness `levels` of the last frames.

    Without a measured face, the focus is not checked, and the exposure is that of the whole frame.
    """
    full_range = 2**bit_depth - 1
    if status is not Status.OK:
        message = _UNMEASURED_MESSAGES.get(status, "None found. It must be in view and upright.")
        exposure = _check_exposure(image[::4, ::4] / full_range)
        return [QualityCheck("Face", False, message), exposure, _check_flicker(levels)]
    x, y, eye_px = head[: EYE_PX + 1]
    rows = slice(max(0, round(y - 0.45 * eye_px)), round(y + 1.3 * eye_px) + 2)
    columns = slice(max(0, round(x - 0.8 * eye_px)), round(x + 0.8 * eye_px) + 2)
    face = image[rows, columns] / np.float32(full_range)
    return [_check_size(eye_px), _check_focus(face, eye_px), _check_exposure(face), _check_flicker(levels)]


def _report(topic: str, good: bool, finding: str, advice: str) -> QualityCheck:
    """Return a check whose message has the advice only if it failed."""
    return QualityCheck(topic, bool(good), finding if good else f"{finding} {advice}")


def _check_size(eye_px: float) -> QualityCheck:
    return _report("Face", eye_px >= MIN_EYE_PX, f"Eyes {eye_px:.0f} px apart.", "Move closer, to 90 or more.")


def _check_focus(face: NDArray[Any], eye_px: float) -> QualityCheck:
    blur = _estimate_blur(face, float(eye_px))
    return _report("Focus", blur < MAX_BLUR, f"Blur {blur * eye_px:.1f} px.", "Focus on the eyes.")


def _check_exposure(skin: NDArray[Any]) -> QualityCheck:
    """Check pixels that run from 0 to 1."""
    level = float(skin.mean())
    white_fraction = float((skin > WHITE_LEVEL).mean())
    too_dark = level < MIN_SKIN_LEVEL
    too_bright = level > MAX_SKIN_LEVEL or white_fraction > MAX_WHITE_FRACTION
    finding = f"Level {level:.0%}, {white_fraction:.0%} white."
    advice = "Shorten the exposure." if too_bright else "Add light, exposure or gain."
    return _report("Exposure", not (too_dark or too_bright), finding, advice)


def _check_flicker(levels: Float64Array) -> QualityCheck:
    flicker = 0.0
    if len(levels) >= MIN_FLICKER_FRAMES:
        # Differences between frames leave out slow changes of brightness, and have twice the variance.
        flicker = float(np.diff(levels).std() / np.sqrt(2) / max(levels.mean(), 1))
    return _report("Flicker", flicker < MAX_FLICKER, f"{flicker:.1%}.", "Use flicker-free lamps.")


def _estimate_blur(face: NDArray[Any], eye_px: float) -> float:
    """Return the width of the face's sharpest edges, in eye distances.

    An edge of width w that is smoothed by sigma has a slope in proportion to 1 / hypot(w, sigma). So the ratio of the
    slopes at two sigmas gives w.
    """
    fine_sigma = max(1.0, eye_px / 100)
    coarse_sigma = 2.5 * fine_sigma
    ratio = (_steep_slope(face, fine_sigma) / (_steep_slope(face, coarse_sigma) + 1e-9)) ** 2
    return float(np.sqrt(max(coarse_sigma**2 - ratio * fine_sigma**2, 0) / max(ratio - 1, 0.01))) / eye_px


def _steep_slope(image: NDArray[Any], sigma: float) -> np.floating[Any]:
    """Return the 99th percentile of the gradient's magnitude, after Gaussian smoothing."""
    slopes = np.hypot(*np.gradient(cv2.GaussianBlur(image, (0, 0), sigma)))
    percentile: np.floating[Any] = np.quantile(slopes, 0.99)
    return percentile
