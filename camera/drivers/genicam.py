"""Configures any GenICam camera, for the Basler and GenTL drivers.

A GenICam camera exposes each of its settings, or features, as a named node in a node map. Older models use other names
than the standard ones, so most settings here have a list of names to try.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from fleeting.camera.interface import (
    PIXEL_FORMAT,
    SDK_BUFFER_S,
    CameraError,
    CameraRequest,
    CameraSettings,
    SensorRegion,
    first_line,
    note_unsupported,
)

DEFAULT_FPS = 200
MAX_EXPOSURE = 0.9  # as a fraction of the frame period, unless a longer exposure is requested
MIN_SDK_BUFFERS = 10
MAX_SDK_BYTES = 256 << 20  # USB buffers are pinned memory, which Linux limits
LATCH_EVERY_S = 0.5  # how often the device clock is read, to measure a frame's age
STREAM_FAILED = "The camera stopped ({}). `fleeting doctor` checks the USB memory."

AUTOMATIC_NODES = (
    "ExposureAuto",
    "GainAuto",
    "BlackLevelAuto",
    "BalanceWhiteAuto",
    "SharpnessAuto",
    "pgrExposureCompensationAuto",
    "AcquisitionFrameRateAuto",
)
RATE_NODES = "AcquisitionFrameRate", "AcquisitionFrameRateAbs"
RESULTING_RATE_NODES = (
    "BslResultingAcquisitionFrameRate",
    "ResultingFrameRate",
    "ResultingFrameRateAbs",
    "AcquisitionResultingFrameRate",
)
EXPOSURE_NODES = "ExposureTime", "ExposureTimeAbs"  # in microseconds
GAIN_NODES = "Gain", "GainAbs"
REGION_NODES = "OffsetX", "OffsetY", "Width", "Height"
# GenICam calls data that is attached to a frame a "chunk". These hold the state of the input lines.
LINE_CHUNKS = "LineStatusAll", "ExposureEndLineStatusAll"
# Pairs of a command that latches the device clock, and the node that then holds its value.
LATCH_NODES = ("TimestampLatch", "TimestampLatchValue"), ("GevTimestampControlLatch", "GevTimestampValue")


@dataclass(frozen=True)
class NodeMap:
    """A GenICam node map. pypylon and harvesters wrap the same library, and differ only in these fields."""

    find: Callable[[str], Any]  # returns the node of that name, or None
    is_readable: Callable[[Any], bool]
    is_writable: Callable[[Any], bool]
    member_name: Callable[[str], str]  # converts harvesters' name for a node's method or property to this SDK's
    errors: tuple[type[Exception], ...]

    @contextmanager
    def translate_errors(self, message: str) -> Iterator[None]:
        """Raise the SDK's errors as a `CameraError`, with the SDK's text in place of the {} in `message`."""
        try:
            yield
        except self.errors as error:
            raise CameraError(message.replace("{}", first_line(error))) from error

    def get(self, name: str, member: str = "value") -> Any:
        """Return a property of a node, or None if the node is missing or cannot be read."""
        node = self.find(name)
        if node is None or not self.is_readable(node):
            return None
        return getattr(node, self.member_name(member))

    def get_first(self, *names: str) -> Any:
        """Return the value of the first of these nodes that can be read, or None."""
        for name in names:
            value = self.get(name)
            if value is not None:
                return value
        return None

    def get_options(self, name: str) -> Any:
        """Return the options that an enumeration node offers. A missing node offers none."""
        return self.get(name, "symbolics") or ()

    def read_uncached(self, name: str) -> None:
        """Read a node from the device itself, so that an unplugged camera raises an error.

        This also works on a node that is locked while the camera streams.
        """
        node = self.find(name)
        if node is not None:
            get_value = getattr(node, self.member_name("get_value"))
            get_value(False, True)  # do not verify; ignore the cache

    def call(self, name: str, method: str, *arguments: Any) -> bool:
        """Call a method of a node. Return False if the node is missing or cannot be written at present."""
        node = self.find(name)
        if node is None or not self.is_writable(node):
            return False
        assignment = " = ".join(map(str, (name, *arguments)))
        with self.translate_errors(f"The camera refused {assignment} ({{}})."):
            getattr(node, self.member_name(method))(*arguments)
        return True

    def choose(self, name: str, option: str) -> bool:
        """Set an enumeration node. Return False if it does not offer that option, or cannot be written."""
        if option not in self.get_options(name):
            return False
        return self.call(name, "set_value", option)

    def set_nearest(self, name: str, value: float) -> bool:
        """Set a numeric node to the nearest value that it takes. Return False if it cannot be written."""
        low = self.get(name, "min")
        high = self.get(name, "max")
        if low is None:
            return False
        value = min(max(value, low), high)
        if isinstance(low, int):  # an integer node takes only whole increments above its minimum
            increment = self.get(name, "inc")
            return self.call(name, "set_value", int(value - (value - low) % increment))
        return self.call(name, "set_value", float(value))


class GenICamFeatures:
    """Applies a `CameraRequest` to a node map. `configure` also sets the attributes that a driver needs to stream."""

    def __init__(self, nodes: NodeMap) -> None:
        self.line_node: str | None = None  # the node that holds each frame's input lines
        self.buffer_count = 0  # frames that the SDK should buffer
        self.tick_s = 1e-9  # the unit of the device clock
        self._nodes = nodes
        self._last_latch_s = -math.inf

    def configure(self, request: CameraRequest) -> CameraSettings:
        """Apply the request as nearly as the camera allows, and return the settings that result."""
        nodes = self._nodes
        fps = request.fps or DEFAULT_FPS
        with nodes.translate_errors("The camera could not be set up ({}). Plug it in again."):
            notes = self._turn_off_automatics()
            pixel_format = self._set_pixel_format(request.pixel_format)
            region = self._set_region(request.region)
            # The rate is set before and after the exposure, since each limits the other.
            self._set_timing(request.trigger, fps)
            notes += self._set_exposure_and_gain(request, fps)
            notes += self._enable_line_status()
            self._set_timing(request.trigger, fps)
            for name, text in request.features.items():
                if not nodes.call(name, "from_string", text):
                    raise CameraError(f"The camera has no feature {name} that can be written. Check its spelling.")

            if request.region and region != tuple(request.region):
                notes.append(f"The nearest region that the camera takes is {','.join(map(str, region))}.")
            if not request.trigger:
                set_fps = nodes.get_first(*RATE_NODES) or fps
                possible_fps = nodes.get_first(*RESULTING_RATE_NODES) or math.inf
                fps = min(set_fps, possible_fps)
            if not request.fps and fps < 0.97 * DEFAULT_FPS:  # a requested rate is checked by `probe_camera`
                notes.append(
                    f"The camera gives {fps:.4g} fps, not the usual {DEFAULT_FPS}. A smaller region is faster."
                )
            exposure_us = nodes.get_first(*EXPOSURE_NODES)
            self.tick_s = 1 / (nodes.get("GevTimestampTickFrequency") or 1e9)
            self.buffer_count = _count_sdk_buffers(fps, region)
            return CameraSettings(
                fps=float(fps),
                region=self._get_region(),
                pixel_format=nodes.get("PixelFormat") or pixel_format,
                exposure_ms=exposure_us / 1000 if exposure_us else exposure_us,
                gain_db=nodes.get_first(*GAIN_NODES),
                trigger=request.trigger,
                notes=tuple(notes),
            )

    def measure_age_s(self, device_s: float | None) -> float:
        """Return how long ago the device clock read `device_s`.

        The camera is asked only every `LATCH_EVERY_S`. Other calls return 0, which is never an overestimate.
        """
        if device_s is None or time.perf_counter() < self._last_latch_s + LATCH_EVERY_S:
            return 0.0
        self._last_latch_s = time.perf_counter()
        for command, value_node in LATCH_NODES:
            if not self._nodes.call(command, "execute"):
                continue
            ticks = self._nodes.get(value_node)
            if ticks:
                age_s = float(ticks * self.tick_s - device_s)
                return age_s if 0 < age_s < SDK_BUFFER_S else 0.0
        return 0.0

    def _turn_off_automatics(self) -> list[str]:
        """Turn off whatever would change the image by itself. Return a note on each control that stays on."""
        nodes = self._nodes
        for name in AUTOMATIC_NODES:
            nodes.choose(name, "Off")
        nodes.choose("AcquisitionMode", "Continuous")
        nodes.choose("ExposureMode", "Timed")
        for name in "ReverseX", "ReverseY":  # a mirrored image would swap the left and right action units
            nodes.call(name, "set_value", False)
        still_on = [name for name in AUTOMATIC_NODES if nodes.get(name) not in (None, "Off")]
        return [f"{name} could not be turned off. Its changes can look like movement." for name in still_on]

    def _set_pixel_format(self, requested: str | None) -> str:
        """Set the pixel format, and return its name. By default prefer Mono8, and then any other of 8 bits."""
        nodes = self._nodes
        usable = [name for name in nodes.get_options("PixelFormat") if PIXEL_FORMAT.fullmatch(name)]
        if requested:
            candidates = [name for name in usable if name.casefold() == requested.casefold()]
        else:
            candidates = sorted(usable, key=lambda name: (name != "Mono8", not name.endswith("8")))
        for name in candidates:
            if nodes.get("PixelFormat") == name or nodes.choose("PixelFormat", name):
                return str(name)
        listing = ", ".join(usable) or "none, since they must be unpacked mono or Bayer"
        raise CameraError(f"The camera cannot give {requested or 'grey pixels'}. Its usable pixel formats: {listing}.")

    def _set_region(self, region: SensorRegion | None) -> SensorRegion:
        """Set the nearest region that the camera takes, and return it."""
        if region:
            x, y, width, height = region
            # The offsets limit the size, and the size limits the offsets.
            self._nodes.set_nearest("OffsetX", 0)
            self._nodes.set_nearest("OffsetY", 0)
            self._nodes.set_nearest("Width", width)
            self._nodes.set_nearest("Height", height)
            self._nodes.set_nearest("OffsetX", x)
            self._nodes.set_nearest("OffsetY", y)
        return self._get_region()

    def _get_region(self) -> SensorRegion:
        x, y, width, height = (self._nodes.get(name) or 0 for name in REGION_NODES)
        return x, y, width, height

    def _set_exposure_and_gain(self, request: CameraRequest, fps: float) -> list[str]:
        """Set both, and return notes. By default the exposure is only shortened as far as the frame rate needs."""
        if request.exposure_ms:
            exposure_us = 1000 * request.exposure_ms
        else:
            current_us = self._nodes.get_first(*EXPOSURE_NODES) or 0
            exposure_us = min(current_us, MAX_EXPOSURE * 1e6 / fps)
        notes = self._set_and_verify(request, "exposure_ms", EXPOSURE_NODES, exposure_us)
        if request.gain_db is not None:
            notes += self._set_and_verify(request, "gain_db", GAIN_NODES, request.gain_db)
        return notes

    def _set_and_verify(self, request: CameraRequest, setting: str, names: tuple[str, ...], value: float) -> list[str]:
        """Set the nodes of one field of the request. Return a note if it was requested and could not be met."""
        were_set = [self._nodes.set_nearest(name, value) for name in names]  # some cameras have both, and need both
        if not any(were_set):
            return list(note_unsupported(request, setting))
        requested = getattr(request, setting)
        tolerance = 0.02 * abs(value) + 0.1
        if requested is not None and abs(self._nodes.get_first(*names) - value) > tolerance:
            return [f"The camera cannot take {setting} {requested:g}, and took its nearest."]
        return []

    def _set_timing(self, trigger: str | None, fps: float) -> None:
        """Let each frame be started by the `trigger` line, or else let the camera run freely at `fps`."""
        nodes = self._nodes
        for selector in nodes.get_options("TriggerSelector"):
            nodes.choose("TriggerSelector", selector)
            nodes.choose("TriggerMode", "Off")
        for name in "AcquisitionFrameRateEnable", "AcquisitionFrameRateEnabled":
            nodes.call(name, "set_value", not trigger)
        if trigger:
            self._set_trigger(trigger)
            return
        nodes.choose("AcquisitionFrameRateAuto", "Off")  # Point Grey's can be written only once the rate is enabled
        for name in RATE_NODES:
            nodes.set_nearest(name, fps)

    def _set_trigger(self, trigger: str) -> None:
        nodes = self._nodes
        nodes.choose("TriggerSelector", "FrameStart")
        sources = nodes.get_options("TriggerSource")
        source = next((name for name in sources if name.casefold() == trigger.casefold()), trigger)
        if not (nodes.choose("TriggerSource", source) and nodes.choose("TriggerMode", "On")):
            raise CameraError(f"The camera cannot be triggered by {trigger}. It takes: {', '.join(sources) or 'none'}.")
        nodes.choose("TriggerActivation", "RisingEdge")
        nodes.choose("TriggerOverlap", "ReadOut")  # or a FLIR camera ignores every other pulse at its top rate

    def _enable_line_status(self) -> list[str]:
        """Have the camera attach the state of its input lines to each frame. Return a note if it cannot."""
        nodes = self._nodes
        nodes.call("ChunkModeActive", "set_value", True)
        selected = next((name for name in LINE_CHUNKS if nodes.choose("ChunkSelector", name)), None)
        if selected and nodes.call("ChunkEnable", "set_value", True):
            self.line_node = f"Chunk{selected}"
            return []
        self.line_node = None
        nodes.call("ChunkModeActive", "set_value", False)
        return ["This camera cannot stamp its input lines on each frame, so they are not recorded."]


def _count_sdk_buffers(fps: float, region: SensorRegion) -> int:
    """Return how many frames the SDK should buffer, allowing two bytes per pixel."""
    _, _, width, height = region
    wanted = round(SDK_BUFFER_S * fps)
    allowed = MAX_SDK_BYTES // (2 * width * height)
    return max(MIN_SDK_BUFFERS, min(wanted, allowed))
