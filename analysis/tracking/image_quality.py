"""Judges a live picture before recording starts: the face's size, focus, exposure and flicker."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.face.geometry import EYE_PX
from fleeting.analysis.settings import Status
from fleeting.arrays import Float64Array

GOOD_EYE_PX = 80
SHARP = 0.02  # eye distances of blur. 30 studio portraits gave 0.008 to 0.016, and 0.018 to 0.027 once blurred by 0.02
SKIN_LEVELS = 0.2, 0.8  # of the full range
MAX_WHITE = 0.02  # of the face
MAX_FLICKER = 0.01
_NO_FACE = {
    Status.TOO_SMALL: "Too small. Move the camera closer.",
    Status.TURNED_AWAY: "Turned away. Film it from the front.",
    Status.OTHER_PERSON: "Someone else. Click the face to follow.",
}


class QualityCheck(NamedTuple):
    topic: str
    good: bool
    words: str


def check_image_quality(
    picture: NDArray[Any], bit_depth: int, status: Status, head: Float64Array, levels: Float64Array
) -> list[QualityCheck]:
    """`levels` are the mean brightness of the last frames."""
    flicker = float(np.diff(levels).std() / np.sqrt(2) / max(levels.mean(), 1)) if len(levels) > 4 else 0.0
    steady = QualityCheck(
        "Flicker", flicker < MAX_FLICKER, f"{flicker:.1%}." + " Use flicker-free lamps." * (flicker >= MAX_FLICKER)
    )
    if status is not Status.OK:
        size = QualityCheck("Face", False, _NO_FACE.get(status, "None found. It must be in view and upright."))
        return [size, _exposure(picture[::4, ::4] / (2**bit_depth - 1)), steady]
    x, y, eye_px = head[: EYE_PX + 1]
    left = max(0, round(x - 0.8 * eye_px))
    top = max(0, round(y - 0.45 * eye_px))
    face = picture[top : round(y + 1.3 * eye_px) + 2, left : round(x + 0.8 * eye_px) + 2] / np.float32(2**bit_depth - 1)
    large = eye_px >= GOOD_EYE_PX
    sharp = (blur := blur_eyes(face, float(eye_px))) < SHARP
    return [
        QualityCheck(
            "Face", bool(large), f"Eyes {eye_px:.0f} px apart." + " Move closer, to 90 or more." * (not large)
        ),
        QualityCheck("Focus", sharp, f"Blur {blur * eye_px:.1f} px." + " Focus on the eyes." * (not sharp)),
        _exposure(face),
        steady,
    ]


def blur_eyes(face: NDArray[Any], eye_px: float) -> float:
    """An edge of width s, smoothed by sigma, has a slope in proportion to 1 / hypot(s, sigma). Two sigmas give s."""
    fine, coarse = (max(1.0, eye_px / 100) * k for k in (1, 2.5))
    slopes = [np.hypot(*np.gradient(cv2.GaussianBlur(face, (0, 0), sigma))) for sigma in (fine, coarse)]
    ratio = (np.quantile(slopes[0], 0.99) / (np.quantile(slopes[1], 0.99) + 1e-9)) ** 2
    return float(np.sqrt(max(coarse**2 - ratio * fine**2, 0) / max(ratio - 1, 0.01))) / eye_px


def _exposure(skin: NDArray[Any]) -> QualityCheck:
    level = float(skin.mean())
    white = float((skin > 0.98).mean())
    dark = level < SKIN_LEVELS[0]
    bright = level > SKIN_LEVELS[1] or white > MAX_WHITE
    cure = " Shorten the exposure." if bright else " Add light, exposure or gain." if dark else ""
    return QualityCheck("Exposure", not cure, f"Level {level:.0%}, {white:.0%} white.{cure}")
