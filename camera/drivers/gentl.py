"""The driver for Point Grey, FLIR and any other GenICam camera, through harvesters.

harvesters reaches a camera through a GenTL producer: a library, in a .cti file, that comes with the maker's SDK.
"""

import os
import time
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from fleeting.camera.drivers.genicam import STREAM_FAILED, GenICamFeatures, NodeMap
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

PRODUCER_PATH = "GENICAM_GENTL64_PATH"  # the environment variable that lists the producers' folders
POLL_S = 0.0005  # the sleep between attempts to fetch a frame
FETCH_TIMEOUT_S = POLL_S / 20  # short, since harvesters spins for this long


def find_producers() -> list[Path]:
    """Return the installed GenTL producers, or raise `CameraError` if there are none."""
    folders = [folder for folder in os.environ.get(PRODUCER_PATH, "").split(os.pathsep) if folder]
    producers = sorted({path for folder in folders for path in Path(folder).glob("*.cti")})
    if not producers:
        raise CameraError(
            "No GenTL producer (a .cti file) was found. Install the camera maker's SDK, which is Spinnaker for FLIR "
            f"and Point Grey, and set {PRODUCER_PATH} to the folder that holds it."
        )
    return producers


def check_producers() -> list[Path]:
    """Return the installed producers, or raise `CameraError` if one of them will not load.

    harvesters skips such a producer in silence, so that its cameras only seem to be unplugged.
    """
    gentl = import_sdk("genicam.gentl", "genicam")
    paths = find_producers()
    for path in paths:
        producer = gentl.GenTLProducer.create_producer()
        try:
            producer.open(str(path))
        except gentl.GenericException as error:
            raise CameraError(f"{path} cannot be loaded ({first_line(error)}). Install its SDK again.") from error
        producer.close()
    return paths


def list_cameras() -> list[DeviceInfo]:
    """Return the cameras that the installed producers find."""
    with _create_harvester() as harvester:
        return [_device_info(device) for device in harvester.device_info_list]


class GenTL:
    """A GenICam camera, as a `Camera`. `serial` is its serial number, and "" means the first that is found."""

    def __init__(self, serial: str = "") -> None:
        self._harvester = _create_harvester()
        self._genapi = import_sdk("genicam.genapi", "genicam")
        gentl = import_sdk("genicam.gentl", "genicam")
        self._sdk_errors = (self._genapi.GenericException, gentl.GenericException)
        try:
            device = _find_device(self._harvester, serial)
            self.device_info = _device_info(device)
            self._stream = self._harvester.create(device)
        except CameraError:
            self.close()
            raise
        except self._sdk_errors as error:
            self.close()
            cure = "Close any program that has it open, such as SpinView, or plug it in again."
            raise CameraError(f"The camera is busy or will not open ({first_line(error)}). {cure}") from error

        self._nodes = self._wrap_node_map(self._stream.remote_device.node_map)
        self._features = GenICamFeatures(self._nodes)
        stream_nodes = self._wrap_node_map(self._stream.data_streams[0].node_map)
        stream_nodes.choose("StreamBufferHandlingMode", "OldestFirst")
        self._stream.timeout_period_on_update_event_data_call = 0  # harvesters would wait with the GIL held
        self._incomplete_buffers = 0  # that `frames` has yet to report
        self._count_incomplete_buffers()

    def configure(self, request: CameraRequest) -> CameraSettings:
        """Apply the request through the camera's GenICam features."""
        return self._features.configure(request)

    def frames(self) -> Generator[GrabResult | None, None, None]:
        """Yield frames, oldest first. Each buffer goes back to the producer when the next frame is asked for."""
        with self._nodes.translate_errors(STREAM_FAILED):
            self._stream.num_buffers = max(self._features.buffer_count, self._stream.min_num_buffers)
            self._stream.start()
            try:
                while True:
                    yield from self._poll()
            finally:
                self._stream.stop()

    def close(self) -> None:
        """Release the camera. Errors are ignored, since one that was unplugged cannot be closed cleanly."""
        with suppress(*self._sdk_errors):
            self._harvester.reset()

    def _wrap_node_map(self, node_map: Any) -> NodeMap:
        def find(name: str) -> Any:
            if node_map is None or not node_map.has_node(name):
                return None
            return node_map.get_node(name)

        return NodeMap(
            find=find,
            is_readable=self._genapi.is_readable,
            is_writable=self._genapi.is_writable,
            member_name=str,
            errors=self._sdk_errors,
        )

    def _count_incomplete_buffers(self) -> None:
        """Have harvesters report each incomplete buffer, which it would otherwise discard in silence."""

        def emit(_: Any, context: Any = None) -> None:
            self._incomplete_buffers += 1

        # The base class exists only once the SDK is imported, so the subclass is made here.
        base_class = import_sdk("harvesters.core", "genicam").Callback
        callback_class = type("IncompleteBufferCounter", (base_class,), {"emit": emit})
        self._stream.add_callback(self._stream.Events.INCOMPLETE_BUFFER, callback_class())

    def _poll(self) -> Generator[GrabResult | None, None, None]:
        """Yield one item: the next frame, a failed grab, or None if nothing came within `WAIT_S`."""
        deadline_s = time.perf_counter() + WAIT_S
        while time.perf_counter() < deadline_s:
            buffer = self._stream.try_fetch(timeout=FETCH_TIMEOUT_S)
            if buffer is not None:
                with buffer:
                    yield self._to_grab_result(buffer)
                return
            if self._incomplete_buffers:
                self._incomplete_buffers -= 1
                yield GrabResult(None)
                return
            time.sleep(POLL_S)
        self._nodes.read_uncached("Width")  # raises if the camera was unplugged
        yield None

    def _to_grab_result(self, buffer: Any) -> GrabResult:
        if not (buffer.payload and buffer.payload.components):  # it is complete, but holds no image
            return GrabResult(None)
        image = buffer.payload.components[0]
        features = self._features
        padded_rows = np.asarray(image.data).reshape(image.height, -1)
        device_s = self._read_device_s(buffer.module)
        lines = self._nodes.get(features.line_node) if features.line_node else None
        return GrabResult(
            pixels=padded_rows[:, : image.width],
            id=buffer.module.frame_id,
            device_s=device_s,
            lines=lines,
            age_s=features.measure_age_s(device_s),
        )

    def _read_device_s(self, raw_buffer: Any) -> float | None:
        """Return a frame's time on the device clock, or None if the camera has no clock.

        harvesters' own `timestamp_frequency` is not used, since it fails where the producer gives only clock ticks.
        """
        for name, unit_s in ("timestamp_ns", 1e-9), ("timestamp", self._features.tick_s):
            with suppress(*self._sdk_errors):
                device_s = float(getattr(raw_buffer, name) * unit_s)
                return None if device_s == 0 else device_s
        return None


def _create_harvester() -> Any:
    """Load every producer, and search for cameras."""
    core = import_sdk("harvesters.core", "genicam")
    # A fetch spins until time.time() has moved, and on Windows before Python 3.13 that takes 16 ms.
    core.time = SimpleNamespace(time=time.perf_counter, sleep=time.sleep)
    harvester = core.Harvester()
    for path in find_producers():
        harvester.add_file(str(path))
    harvester.update()
    return harvester


def _find_device(harvester: Any, serial: str) -> Any:
    for device in harvester.device_info_list:
        if serial in ("", device.serial_number):
            return device
    raise CameraError(f"No GenICam camera {serial or 'at all'} is connected and free. See: fleeting cameras")


def _device_info(device: Any) -> DeviceInfo:
    return DeviceInfo(f"genicam:{device.serial_number}", f"{device.vendor} {device.model}")
