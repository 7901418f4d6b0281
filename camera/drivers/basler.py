"""Basler cameras, through pypylon.

Basler's emulator with a video for its pictures, so that the driver can be tried with no camera.
"""

import os
import shutil
import tempfile
import weakref
from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2

from fleeting.camera.chunk import to_8_bit
from fleeting.camera.drivers.genicam import GenICamFeatures, NodeMap
from fleeting.camera.files.inputs import open_input
from fleeting.camera.interface import (
    WAIT_S,
    CameraError,
    CameraRequest,
    CameraSettings,
    DeviceInfo,
    GrabResult,
    first_line,
    import_sdk,
)

NO_ID = 2**64 - 1
EMULATED = "PYLON_CAMEMU"


def _transport() -> Any:
    """With PYLON_CAMEMU set, only pylon's emulator, so that no search goes out on the network."""
    factory = import_sdk("pypylon.pylon", "basler").TlFactory.GetInstance()
    return factory.CreateTl("BaslerCamEmu") if os.environ.get(EMULATED) else factory


def _listed(device: Any) -> DeviceInfo:
    return DeviceInfo(f"basler:{device.GetSerialNumber()}", f"Basler {device.GetModelName()}")


def connected() -> list[DeviceInfo]:
    transport = _transport()
    try:
        return [_listed(device) for device in transport.EnumerateDevices()]
    except import_sdk("pypylon.genicam", "basler").GenericException as error:
        raise CameraError(f"pylon's search failed ({first_line(error)}).") from error


class Basler:
    def __init__(self, serial: str = "") -> None:
        transport = _transport()
        self._pylon = import_sdk("pypylon.pylon", "basler")
        self._error = import_sdk("pypylon.genicam", "basler").GenericException
        try:
            device = next((d for d in transport.EnumerateDevices() if serial in ("", d.GetSerialNumber())), None)
            if device is None:
                cure = "See: fleeting cameras" if serial else "Plug one in, or try --camera emulator:FILE."
                raise CameraError(f"No Basler camera {serial or 'at all'} is connected. {cure}")
            self.listed = _listed(device)
            self._no_ids = (NO_ID, 0) if device.GetDeviceClass() == "BaslerGigE" else (NO_ID,)  # USB counts from 0
            self._camera = self._pylon.InstantCamera(transport.CreateDevice(device))
            self._camera.Open()
        except self._error as error:
            cure = "Close any program that has it open, such as pylon Viewer, or plug it in again."
            raise CameraError(f"The Basler camera is busy or will not open ({first_line(error)}). {cure}") from error
        self._nodes = NodeMap(
            self._camera.GetNodeMap().GetNode,
            lambda node: node.IsReadable(),
            lambda node: node.IsWritable(),
            lambda member: member.title().replace("_", ""),
            (self._error,),
        )
        self._features = GenICamFeatures(self._nodes)

    def configure(self, request: CameraRequest) -> CameraSettings:
        return self._features.configure(request)

    def frames(self) -> Generator[GrabResult | None, None, None]:
        camera = self._camera
        pylon = self._pylon
        with self._nodes.failing_as("The camera stopped ({}). `fleeting doctor` checks the USB memory."):
            camera.MaxNumBuffer.Value = self._features.buffers
            camera.StartGrabbing(pylon.GrabStrategy_OneByOne)
            try:
                while not camera.IsCameraDeviceRemoved():
                    result = camera.RetrieveResult(round(1000 * WAIT_S), pylon.TimeoutHandling_Return)
                    try:
                        yield self._grab(result) if result.IsValid() else None
                    finally:
                        result.Release()
                raise CameraError("The camera was unplugged.")
            finally:
                camera.StopGrabbing()

    def _grab(self, result: Any) -> GrabResult:
        if not result.GrabSucceeded():
            return GrabResult(None)
        features = self._features
        device_s = result.TimeStamp * features.tick_s or None
        lines = result.ChunkDataNodeMap.GetNode(features.line_chunk).Value if features.line_chunk else None
        block = result.BlockID
        return GrabResult(
            result.Array, None if block in self._no_ids else block, device_s, lines, features.age_s(device_s)
        )

    def close(self) -> None:
        with suppress(self._error):  # one that was unplugged cannot be closed politely
            self._camera.DestroyDevice()


MAX_BYTES = 1_000_000_000


class Emulator(Basler):
    """It loops a folder of pictures, so the video's start is unpacked into a temporary one."""

    def __init__(self, path: str) -> None:
        if not path:
            raise CameraError("Name the video that the emulator is to show, as emulator:FILE.")
        self._path = Path(path)
        before = os.environ.get(EMULATED)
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
        region = request.region or (0, 0, width, height)
        features = {**shown, **request.features}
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
