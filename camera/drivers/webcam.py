"""Webcams, through OpenCV."""

import math
import sys
from collections.abc import Generator
from typing import Any

import cv2
from numpy.typing import NDArray

from fleeting.camera.interface import CameraError, CameraRequest, CameraSettings, DeviceInfo, GrabResult, crop, ignored

MAX_WEBCAMS = 4
DEFAULT_FPS = 30
SETTLING_FRAMES = 10  # the automatic exposure gets these to find the light before it is locked
V4L2 = sys.platform == "linux"  # it counts exposure in 0.1 ms, and Windows in powers of two of a second
MANUAL = 1 if V4L2 else 0


def connected() -> list[DeviceInfo]:
    found = []
    for index in range(MAX_WEBCAMS):
        try:
            webcam = Webcam(str(index))
        except CameraError:
            continue
        found.append(webcam.listed)
        webcam.close()
    return found


class Webcam:
    def __init__(self, index: str = "") -> None:
        if index and not (index.isdecimal() and int(index) < 100):
            raise CameraError(f"A webcam is named by its number, such as webcam:0, not {index!r}.")
        level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # each backend would complain
        self._capture = cv2.VideoCapture(int(index or 0))
        cv2.utils.logging.setLogLevel(level)
        self.listed = DeviceInfo(f"webcam:{index or 0}", "Webcam")
        if not self._capture.isOpened():
            cure = "Plug it in, close any program that has it open, and let this one use the camera."
            raise CameraError(f"{self.listed.address} is missing or busy. {cure}")

    def configure(self, request: CameraRequest) -> CameraSettings:
        if request.trigger:
            raise CameraError("A webcam cannot be triggered. Leave out --trigger.")
        capture = self._capture
        notes = ignored(request, "gain_db", "pixel_format", "features")
        if request.fps:
            capture.set(cv2.CAP_PROP_FPS, request.fps)
        for _ in range(SETTLING_FRAMES):
            height, width = self._read().shape[:2]
        for automatic in cv2.CAP_PROP_AUTO_WB, cv2.CAP_PROP_AUTOFOCUS:
            capture.set(automatic, 0)
        exposure_ms = None
        if capture.set(cv2.CAP_PROP_AUTO_EXPOSURE, MANUAL):
            if wanted := request.exposure_ms:
                capture.set(cv2.CAP_PROP_EXPOSURE, round(10 * wanted if V4L2 else math.log2(wanted / 1000)))
            exposure = capture.get(cv2.CAP_PROP_EXPOSURE)
            exposure_ms = exposure / 10 if V4L2 else 1000 * 2 ** min(exposure, 0)
        else:
            notes += ("The webcam's exposure could not be locked. Its changes can look like movement.",)
        region, self._crop = crop(request.region, height, width)
        fps = capture.get(cv2.CAP_PROP_FPS)
        return CameraSettings(fps if fps > 0 else DEFAULT_FPS, region, "Mono8", exposure_ms, notes=notes)

    def _read(self) -> NDArray[Any]:
        delivered, picture = self._capture.read()
        if not delivered:
            raise CameraError("The webcam gives no picture. Plug it in again, and close any program that has it open.")
        return picture

    def frames(self) -> Generator[GrabResult | None, None, None]:
        while True:
            pixels = cv2.cvtColor(self._read()[self._crop], cv2.COLOR_BGR2GRAY)
            device_ms = self._capture.get(cv2.CAP_PROP_POS_MSEC)
            yield GrabResult(pixels, device_s=device_ms / 1000 if device_ms > 0 else None)

    def close(self) -> None:
        self._capture.release()
