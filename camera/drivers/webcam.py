"""The driver for webcams, through OpenCV."""

import math
import sys
from collections.abc import Generator
from typing import Any

import cv2
from numpy.typing import NDArray

from fleeting.camera.interface import (
    CameraError,
    CameraRequest,
    CameraSettings,
    DeviceInfo,
    GrabResult,
    note_unsupported,
    plan_crop,
)

MAX_WEBCAMS = 4  # that a search tries
DEFAULT_FPS = 30
SETTLING_FRAMES = 10  # the automatic exposure gets this many frames to adapt to the light before it is locked
V4L2 = sys.platform == "linux"  # V4L2 counts exposure in units of 0.1 ms, and Windows in powers of two of a second
MANUAL_EXPOSURE = 1 if V4L2 else 0


def list_cameras() -> list[DeviceInfo]:
    """Return the webcams that can be opened."""
    found = []
    for index in range(MAX_WEBCAMS):
        try:
            webcam = Webcam(str(index))
        except CameraError:
            continue
        found.append(webcam.device_info)
        webcam.close()
    return found


class Webcam:
    """A webcam, as a `Camera`. `index` is its number, and "" means the first."""

    def __init__(self, index: str = "") -> None:
        if index and not (index.isdecimal() and int(index) < 100):
            raise CameraError(f"A webcam is named by its number, such as webcam:0, not {index!r}.")
        # Each of OpenCV's backends would log a warning for a webcam that is missing.
        log_level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        self._capture = cv2.VideoCapture(int(index or 0))
        cv2.utils.logging.setLogLevel(log_level)
        self.device_info = DeviceInfo(f"webcam:{index or 0}", "Webcam")
        if not self._capture.isOpened():
            cure = "Plug it in, close any program that has it open, and let this one use the camera."
            raise CameraError(f"{self.device_info.address} is missing or busy. {cure}")

    def configure(self, request: CameraRequest) -> CameraSettings:
        """Set the frame rate, let the webcam adapt to the light, and then lock its automatic controls."""
        if request.trigger:
            raise CameraError("A webcam cannot be triggered. Leave out --trigger.")
        notes = note_unsupported(request, "gain_db", "pixel_format", "features")
        if request.fps:
            self._capture.set(cv2.CAP_PROP_FPS, request.fps)
        for _ in range(SETTLING_FRAMES):
            height, width = self._read().shape[:2]
        self._capture.set(cv2.CAP_PROP_AUTO_WB, 0)
        self._capture.set(cv2.CAP_PROP_AUTOFOCUS, 0)
        exposure_ms = self._lock_exposure(request.exposure_ms)
        if exposure_ms is None:
            notes += ("The webcam's exposure could not be locked. Its changes can look like movement.",)
        region, self._crop = plan_crop(request.region, height, width)
        fps = self._capture.get(cv2.CAP_PROP_FPS)
        return CameraSettings(
            fps=fps if fps > 0 else DEFAULT_FPS,
            region=region,
            pixel_format="Mono8",
            exposure_ms=exposure_ms,
            notes=notes,
        )

    def frames(self) -> Generator[GrabResult | None, None, None]:
        """Yield grey frames. A webcam has no frame ids, and only some have a clock."""
        while True:
            pixels = cv2.cvtColor(self._read()[self._crop], cv2.COLOR_BGR2GRAY)
            device_ms = self._capture.get(cv2.CAP_PROP_POS_MSEC)
            yield GrabResult(pixels, device_s=device_ms / 1000 if device_ms > 0 else None)

    def close(self) -> None:
        """Release the webcam."""
        self._capture.release()

    def _lock_exposure(self, requested_ms: float | None) -> float | None:
        """Turn automatic exposure off. Return the exposure in milliseconds, or None if the webcam refuses."""
        if not self._capture.set(cv2.CAP_PROP_AUTO_EXPOSURE, MANUAL_EXPOSURE):
            return None
        if requested_ms:
            requested = 10 * requested_ms if V4L2 else math.log2(requested_ms / 1000)
            self._capture.set(cv2.CAP_PROP_EXPOSURE, round(requested))
        exposure = self._capture.get(cv2.CAP_PROP_EXPOSURE)
        return exposure / 10 if V4L2 else 1000 * 2 ** min(exposure, 0)

    def _read(self) -> NDArray[Any]:
        delivered, image = self._capture.read()
        if not delivered:
            raise CameraError("The webcam gives no picture. Plug it in again, and close any program that has it open.")
        return image
