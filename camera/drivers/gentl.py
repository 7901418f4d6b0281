"""Point Grey, FLIR and any other GenICam camera, through harvesters and the maker's GenTL producer."""

import os
import time
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from fleeting.camera.drivers.genicam import GenICamFeatures, NodeMap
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

PRODUCER_PATH = "GENICAM_GENTL64_PATH"
POLL_S = 0.0005


def producers() -> list[Path]:
    folders = filter(None, os.environ.get(PRODUCER_PATH, "").split(os.pathsep))
    if found := sorted({path for folder in folders for path in Path(folder).glob("*.cti")}):
        return found
    raise CameraError(
        "No GenTL producer (a .cti file) was found. Install the camera maker's SDK, which is Spinnaker for FLIR and "
        f"Point Grey, and set {PRODUCER_PATH} to the folder that holds it."
    )


def loadable_producers() -> list[Path]:
    """harvesters passes over one that will not load, so that its cameras only seem to be unplugged."""
    gentl = import_sdk("genicam.gentl", "genicam")
    for path in (found := producers()):
        producer = gentl.GenTLProducer.create_producer()
        try:
            producer.open(str(path))
        except gentl.GenericException as error:
            raise CameraError(f"{path} cannot be loaded ({first_line(error)}). Install its SDK again.") from error
        producer.close()
    return found


def _harvester() -> Any:
    core = import_sdk("harvesters.core", "genicam")
    # A fetch spins until time.time() has moved, and on Windows before Python 3.13 that takes 16 ms.
    core.time = SimpleNamespace(time=time.perf_counter, sleep=time.sleep)
    harvester = core.Harvester()
    for path in producers():
        harvester.add_file(str(path))
    harvester.update()
    return harvester


def _listed(device: Any) -> DeviceInfo:
    return DeviceInfo(f"genicam:{device.serial_number}", f"{device.vendor} {device.model}")


def connected() -> list[DeviceInfo]:
    with _harvester() as harvester:
        return [_listed(device) for device in harvester.device_info_list]


class GenTL:
    def __init__(self, serial: str = "") -> None:
        self._harvester = _harvester()
        core, genapi, gentl = (
            import_sdk(name, "genicam") for name in ("harvesters.core", "genicam.genapi", "genicam.gentl")
        )
        self._errors = genapi.GenericException, gentl.GenericException
        try:
            device = next((d for d in self._harvester.device_info_list if serial in ("", d.serial_number)), None)
            if device is None:
                raise CameraError(
                    f"No GenICam camera {serial or 'at all'} is connected and free. See: fleeting cameras"
                )
            self.listed = _listed(device)
            self._stream = self._harvester.create(device)
        except (CameraError, *self._errors) as error:
            self.close()
            if isinstance(error, CameraError):
                raise
            cure = "Close any program that has it open, such as SpinView, or plug it in again."
            raise CameraError(f"The camera is busy or will not open ({first_line(error)}). {cure}") from error

        def nodes(of: Any) -> NodeMap:
            def find(name: str) -> Any:
                return of.get_node(name) if of is not None and of.has_node(name) else None

            return NodeMap(find, genapi.is_readable, genapi.is_writable, str, self._errors)

        self._nodes = nodes(self._stream.remote_device.node_map)
        self._features = GenICamFeatures(self._nodes)
        self._incomplete = 0
        nodes(self._stream.data_streams[0].node_map).choose("StreamBufferHandlingMode", "OldestFirst")
        self._stream.timeout_period_on_update_event_data_call = 0  # it would wait with the GIL held

        def count_incomplete(_: Any, context: Any = None) -> None:
            self._incomplete += 1

        counter = type("Counter", (core.Callback,), {"emit": count_incomplete})()
        self._stream.add_callback(self._stream.Events.INCOMPLETE_BUFFER, counter)

    def configure(self, request: CameraRequest) -> CameraSettings:
        return self._features.configure(request)

    def frames(self) -> Generator[GrabResult | None, None, None]:
        with self._nodes.failing_as("The camera stopped ({}). `fleeting doctor` checks the USB memory."):
            self._stream.num_buffers = max(self._features.buffers, self._stream.min_num_buffers)
            self._stream.start()
            try:
                while True:
                    yield from self._next()
            finally:
                self._stream.stop()

    def _next(self) -> Generator[GrabResult | None, None, None]:
        until = time.perf_counter() + WAIT_S
        while time.perf_counter() < until:
            if (buffer := self._stream.try_fetch(timeout=POLL_S / 20)) is not None:
                with buffer:
                    yield self._grab(buffer)
                return
            if self._incomplete:
                self._incomplete -= 1
                yield GrabResult(None)
                return
            time.sleep(POLL_S)
        self._nodes.ask_device("Width")
        yield None

    def _grab(self, buffer: Any) -> GrabResult:
        if not (buffer.payload and buffer.payload.components):  # it is complete, but holds no picture
            return GrabResult(None)
        image = buffer.payload.components[0]
        features = self._features
        pixels = np.asarray(image.data).reshape(image.height, -1)[:, : image.width]
        device_s = self._device_s(buffer.module) or None
        lines = self._nodes.get(features.line_chunk) if features.line_chunk else None
        return GrabResult(pixels, buffer.module.frame_id, device_s, lines, features.age_s(device_s))

    def _device_s(self, raw: Any) -> float:
        """harvesters' own `timestamp_frequency` fails where the producer gives only ticks."""
        for name, tick_s in ("timestamp_ns", 1e-9), ("timestamp", self._features.tick_s):
            with suppress(*self._errors):
                return float(getattr(raw, name) * tick_s)
        return 0.0

    def close(self) -> None:
        with suppress(*self._errors):  # one that was unplugged cannot be closed politely
            self._harvester.reset()
