"""Basler's emulator with a video for its pictures, so that the driver can be tried with no camera."""

import os
import shutil
import tempfile
import weakref
from dataclasses import replace
from pathlib import Path

import cv2

from fleeting.camera.drivers.basler import EMULATED, Basler
from fleeting.camera.drivers.interface import CameraError, CameraRequest, CameraSettings, DeviceInfo
from fleeting.camera.film import to_8_bit
from fleeting.camera.inputs import open_input

MAX_BYTES = 1_000_000_000


class Emulator(Basler):
    """It loops a folder of pictures, so the video's start is unpacked into a temporary one."""

    def __init__(self, path: str) -> None:
        if not path:
            raise CameraError("Name the video that the emulator is to show, as emulator:FILE.")
        self._path, before = Path(path), os.environ.get(EMULATED)
        os.environ[EMULATED] = before or "1"
        try:
            super().__init__()
        finally:
            if not before:  # or `basler` would no longer find a real camera
                del os.environ[EMULATED]
        self.listed = DeviceInfo(f"emulator:{path}", self.listed.model)
        self._pictures = Path(tempfile.mkdtemp(prefix="fleeting-emulator-"))
        weakref.finalize(self, shutil.rmtree, self._pictures, True)  # the program may end before `close` does

    def configure(self, request: CameraRequest) -> CameraSettings:
        fps, (height, width) = self._unpack(request.fps)
        shown = {"TestImageSelector": "Off", "ImageFileMode": "On", "ImageFilename": str(self._pictures)}
        region, features = request.region or (0, 0, width, height), {**shown, **request.features}
        return super().configure(replace(request, fps=fps, region=region, features=features))

    def _unpack(self, fps: float | None) -> tuple[float, tuple[int, ...]]:
        """Returns the video's rate and the shape of its pictures."""
        with open_input(self._path, fps) as source:
            chunks = (chunk for chunk in source.chunks() if chunk.pixels.size)
            pictures = (to_8_bit(p, chunk.bit_depth) for chunk in chunks for p in chunk.upright())
            for n, picture in enumerate(pictures):
                (self._pictures / f"{n:07}.bmp").write_bytes(cv2.imencode(".bmp", picture)[1].data)
                if n * picture.size > MAX_BYTES:
                    break
        return source.fps, picture.shape

    def close(self) -> None:
        super().close()
        shutil.rmtree(self._pictures, ignore_errors=True)
