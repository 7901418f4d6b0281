"""The driver for Basler cameras, through pypylon, and for pylon's camera emulator.

The emulator shows a video, so that the driver can be tried with no camera.
"""

import os
import shutil
import tempfile
import weakref
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fleeting.camera.chunk import Source, to_8_bit
from fleeting.camera.drivers.genicam import STREAM_FAILED, GenICamFeatures, NodeMap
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

NO_ID = 2**64 - 1  # the block id of a frame that has none
EMULATOR_VARIABLE = "PYLON_CAMEMU"  # the environment variable that holds the number of emulated cameras
MAX_EMULATOR_BYTES = 1_000_000_000  # of a video's frames that are unpacked for the emulator


def list_cameras() -> list[DeviceInfo]:
    """Return the Basler cameras that are connected."""
    transport = _transport_layer()
    sdk_error = import_sdk("pypylon.genicam", "basler").GenericException
    try:
        return [_device_info(device) for device in transport.EnumerateDevices()]
    except sdk_error as error:
        raise CameraError(f"pylon's search failed ({first_line(error)}).") from error


class Basler:
    """A Basler camera, as a `Camera`. `serial` is its serial number, and "" means the first that is found."""

    def __init__(self, serial: str = "") -> None:
        transport = _transport_layer()
        self._pylon = import_sdk("pypylon.pylon", "basler")
        self._sdk_error = import_sdk("pypylon.genicam", "basler").GenericException
        try:
            device = _find_device(transport, serial)
            self.device_info = _device_info(device)
            is_gige = device.GetDeviceClass() == "BaslerGigE"
            self._invalid_ids = (NO_ID, 0) if is_gige else (NO_ID,)  # GigE counts from 1, and USB from 0
            self._camera = self._pylon.InstantCamera(transport.CreateDevice(device))
            self._camera.Open()
        except self._sdk_error as error:
            cure = "Close any program that has it open, such as pylon Viewer, or plug it in again."
            raise CameraError(f"The Basler camera is busy or will not open ({first_line(error)}). {cure}") from error
        self._nodes = NodeMap(
            find=self._camera.GetNodeMap().GetNode,
            is_readable=lambda node: node.IsReadable(),
            is_writable=lambda node: node.IsWritable(),
            member_name=lambda member: member.title().replace("_", ""),
            errors=(self._sdk_error,),
        )
        self._features = GenICamFeatures(self._nodes)

    def configure(self, request: CameraRequest) -> CameraSettings:
        """Apply the request through the camera's GenICam features."""
        return self._features.configure(request)

    def frames(self) -> Generator[GrabResult | None, None, None]:
        """Yield frames, oldest first. Each buffer goes back to pylon when the next frame is asked for."""
        camera = self._camera
        pylon = self._pylon
        with self._nodes.translate_errors(STREAM_FAILED):
            camera.MaxNumBuffer.Value = self._features.buffer_count
            camera.StartGrabbing(pylon.GrabStrategy_OneByOne)
            try:
                while not camera.IsCameraDeviceRemoved():
                    result = camera.RetrieveResult(round(1000 * WAIT_S), pylon.TimeoutHandling_Return)
                    try:
                        yield self._to_grab_result(result) if result.IsValid() else None
                    finally:
                        result.Release()
                raise CameraError("The camera was unplugged.")
            finally:
                camera.StopGrabbing()

    def close(self) -> None:
        """Release the camera. Errors are ignored, since one that was unplugged cannot be closed cleanly."""
        with suppress(self._sdk_error):
            self._camera.DestroyDevice()

    def _to_grab_result(self, result: Any) -> GrabResult:
        if not result.GrabSucceeded():
            return GrabResult(None)
        features = self._features
        device_s = result.TimeStamp * features.tick_s
        if device_s == 0:  # the camera has no clock
            device_s = None
        lines = result.ChunkDataNodeMap.GetNode(features.line_node).Value if features.line_node else None
        block_id = result.BlockID
        return GrabResult(
            pixels=result.Array,
            id=None if block_id in self._invalid_ids else block_id,
            device_s=device_s,
            lines=lines,
            age_s=features.measure_age_s(device_s),
        )


class Emulator(Basler):
    """pylon's emulated camera, showing a video.

    The emulator can only loop over a folder of images, so the start of the video is unpacked into a temporary one.
    """

    def __init__(self, path: str) -> None:
        if not path:
            raise CameraError("Name the video that the emulator is to show, as emulator:FILE.")
        self._path = Path(path)
        was_emulating = bool(os.environ.get(EMULATOR_VARIABLE))
        if not was_emulating:
            os.environ[EMULATOR_VARIABLE] = "1"
        try:
            super().__init__()
        finally:
            if not was_emulating:  # or the address `basler` would not find a real camera afterwards
                del os.environ[EMULATOR_VARIABLE]
        self.device_info = DeviceInfo(f"emulator:{path}", self.device_info.model)
        self._image_folder = Path(tempfile.mkdtemp(prefix="fleeting-emulator-"))
        # The program may end before `close` does.
        weakref.finalize(self, shutil.rmtree, self._image_folder, ignore_errors=True)

    def configure(self, request: CameraRequest) -> CameraSettings:
        """Unpack the video, and set the emulator to show it at its own rate and size."""
        fps, (height, width) = self._unpack_video(request.fps)
        region = request.region or (0, 0, width, height)
        features = {
            "TestImageSelector": "Off",
            "ImageFileMode": "On",
            "ImageFilename": str(self._image_folder),
            **request.features,
        }
        return super().configure(replace(request, fps=fps, region=region, features=features))

    def close(self) -> None:
        """Release the emulator, and delete the unpacked images."""
        super().close()
        shutil.rmtree(self._image_folder, ignore_errors=True)

    def _unpack_video(self, fps: float | None) -> tuple[float, tuple[int, ...]]:
        """Save the video's frames as BMP images. Return its frame rate and the shape of a frame."""
        frame = None
        with open_input(self._path, fps) as source:
            for number, frame in enumerate(_read_8_bit_frames(source)):
                _, bitmap = cv2.imencode(".bmp", frame)
                (self._image_folder / f"{number:07}.bmp").write_bytes(bitmap.data)
                if number * frame.size > MAX_EMULATOR_BYTES:
                    break
        if frame is None:
            raise CameraError(f"{self._path} has no frame that can be read. Copy it again, whole.")
        return source.fps, frame.shape


def _read_8_bit_frames(source: Source) -> Iterator[NDArray[np.uint8]]:
    for chunk in source.chunks():
        if chunk.pixels.size:
            for frame in chunk.upright():
                yield to_8_bit(frame, chunk.bit_depth)


def _transport_layer() -> Any:
    """Return what pylon finds cameras with. With PYLON_CAMEMU set it is only the emulator, which sends no broadcast."""
    factory = import_sdk("pypylon.pylon", "basler").TlFactory.GetInstance()
    return factory.CreateTl("BaslerCamEmu") if os.environ.get(EMULATOR_VARIABLE) else factory


def _find_device(transport: Any, serial: str) -> Any:
    for device in transport.EnumerateDevices():
        if serial in ("", device.GetSerialNumber()):
            return device
    if serial:
        raise CameraError(f"No Basler camera {serial} is connected. See: fleeting cameras")
    raise CameraError("No Basler camera at all is connected. Plug one in, or try --camera emulator:FILE.")


def _device_info(device: Any) -> DeviceInfo:
    return DeviceInfo(f"basler:{device.GetSerialNumber()}", f"Basler {device.GetModelName()}")
