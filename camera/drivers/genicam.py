"""Sets up any GenICam camera by its features' standard names, and by the names that older models have."""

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
    ignored,
)

DEFAULT_FPS = 200
MAX_EXPOSURE = 0.9  # of a frame's period, unless more is asked for
MAX_SDK_BYTES = 256 << 20  # pinned for USB, where Linux has a limit
LATCH_EVERY_S = 0.5
AUTOMATIC = (
    "ExposureAuto",
    "GainAuto",
    "BlackLevelAuto",
    "BalanceWhiteAuto",
    "SharpnessAuto",
    "pgrExposureCompensationAuto",
    "AcquisitionFrameRateAuto",
)
RATE = "AcquisitionFrameRate", "AcquisitionFrameRateAbs"
RESULTING_RATE = (
    "BslResultingAcquisitionFrameRate",
    "ResultingFrameRate",
    "ResultingFrameRateAbs",
    "AcquisitionResultingFrameRate",
)
EXPOSURE = "ExposureTime", "ExposureTimeAbs"  # in microseconds
GAIN = "Gain", "GainAbs"
REGION = "OffsetX", "OffsetY", "Width", "Height"
LINE_CHUNKS = "LineStatusAll", "ExposureEndLineStatusAll"
LATCHES = ("TimestampLatch", "TimestampLatchValue"), ("GevTimestampControlLatch", "GevTimestampValue")


@dataclass(frozen=True)
class NodeMap:
    """A node map. pypylon and harvesters wrap the same library, and differ only in these."""

    find: Callable[[str], Any]  # None where there is no such node
    readable: Callable[[Any], bool]
    writable: Callable[[Any], bool]
    spell: Callable[[str], str]  # from harvesters' name for a member
    errors: tuple[type[Exception], ...]

    @contextmanager
    def failing_as(self, message: str) -> Iterator[None]:
        """The SDK's errors become a `CameraError`, with its words in place of the {} in `message`."""
        try:
            yield
        except self.errors as error:
            raise CameraError(message.replace("{}", first_line(error))) from error

    def get(self, name: str, member: str = "value") -> Any:
        node = self.find(name)
        return getattr(node, self.spell(member)) if node is not None and self.readable(node) else None

    def first(self, *names: str) -> Any:
        return next((value for name in names if (value := self.get(name)) is not None), None)

    def call(self, name: str, method: str, *arguments: Any) -> bool:
        """False if the camera has no such node, or does not let it be written now."""
        node = self.find(name)
        if node is None or not self.writable(node):
            return False
        with self.failing_as(f"The camera refused {' = '.join(map(str, (name, *arguments)))} ({{}})."):
            getattr(node, self.spell(method))(*arguments)
        return True

    def ask_device(self, name: str) -> None:
        """Reads past the cache, so that an unplugged camera raises. A node that is locked while it streams will do."""
        if (node := self.find(name)) is not None:
            getattr(node, self.spell("get_value"))(False, True)

    def choose(self, name: str, choice: str) -> bool:
        return choice in (self.get(name, "symbolics") or ()) and self.call(name, "set_value", choice)

    def set_near(self, name: str, value: float) -> bool:
        """The nearest value that the camera takes."""
        low = self.get(name, "min")
        high = self.get(name, "max")
        if low is None:
            return False
        value = min(max(value, low), high)
        if isinstance(low, int):
            return self.call(name, "set_value", int(value - (value - low) % self.get(name, "inc")))
        return self.call(name, "set_value", float(value))


class GenICamFeatures:
    def __init__(self, nodes: NodeMap) -> None:
        self._nodes = nodes
        self._latched_at = -math.inf
        self.line_chunk: str | None = None  # the node that holds the input lines of each frame
        self.buffers = 0
        self.tick_s = 1e-9

    def configure(self, request: CameraRequest) -> CameraSettings:
        nodes = self._nodes
        fps = request.fps or DEFAULT_FPS
        with nodes.failing_as("The camera could not be set up ({}). Plug it in again."):
            notes = self._lock_automatics()
            pixel_format = self._set_pixel_format(request.pixel_format)
            region = self._set_region(request.region)
            self._set_rate(request.trigger, fps)  # before and after, since the rate and the exposure limit each other
            notes += self._set_light(request, fps) + self._stamp_lines()
            self._set_rate(request.trigger, fps)
            for name, text in request.features.items():
                if not nodes.call(name, "from_string", text):
                    raise CameraError(f"The camera has no feature {name} that can be written. Check its spelling.")
            if request.region and region != tuple(request.region):
                notes.append(f"The nearest region that the camera takes is {','.join(map(str, region))}.")
            if not request.trigger:
                fps = min(nodes.first(*RATE) or fps, nodes.first(*RESULTING_RATE) or math.inf)
            if not request.fps and fps < 0.97 * DEFAULT_FPS:  # a rate that was asked for is checked by the probe
                notes.append(
                    f"The camera gives {fps:.4g} fps, not the usual {DEFAULT_FPS}. A smaller region is faster."
                )
            exposure_us = nodes.first(*EXPOSURE)
            self.tick_s = 1 / (nodes.get("GevTimestampTickFrequency") or 1e9)
            self.buffers = max(10, min(round(SDK_BUFFER_S * fps), MAX_SDK_BYTES // (2 * region[2] * region[3])))
            return CameraSettings(
                float(fps),
                self._region(),
                nodes.get("PixelFormat") or pixel_format,
                exposure_us and exposure_us / 1000,
                nodes.first(*GAIN),
                request.trigger,
                tuple(notes),
            )

    def age_s(self, device_s: float | None) -> float:
        """Now and then, how long ago the camera's clock read `device_s`. Otherwise 0, which is never too much."""
        if device_s is None or time.perf_counter() < self._latched_at + LATCH_EVERY_S:
            return 0.0
        self._latched_at = time.perf_counter()
        for latch, value in LATCHES:
            if self._nodes.call(latch, "execute") and (ticks := self._nodes.get(value)):
                age_s = float(ticks * self.tick_s - device_s)
                return age_s if 0 < age_s < SDK_BUFFER_S else 0.0
        return 0.0

    def _lock_automatics(self) -> list[str]:
        nodes = self._nodes
        for name in AUTOMATIC:
            nodes.choose(name, "Off")
        nodes.choose("AcquisitionMode", "Continuous")
        nodes.choose("ExposureMode", "Timed")
        for name in "ReverseX", "ReverseY":  # a mirrored picture would swap the left and right action units
            nodes.call(name, "set_value", False)
        stuck = [name for name in AUTOMATIC if nodes.get(name) not in (None, "Off")]
        return [f"{name} could not be turned off. Its changes can look like movement." for name in stuck]

    def _set_pixel_format(self, wanted: str | None) -> str:
        offered = [name for name in self._nodes.get("PixelFormat", "symbolics") or () if PIXEL_FORMAT.fullmatch(name)]
        preferred = [wanted] if wanted else ["Mono8", *sorted(offered, key=lambda name: not name.endswith("8"))]
        for choice in (name for want in preferred for name in offered if name.casefold() == want.casefold()):
            if self._nodes.get("PixelFormat") == choice or self._nodes.choose("PixelFormat", choice):
                return str(choice)
        usable = ", ".join(offered) or "none, since they must be unpacked mono or Bayer"
        raise CameraError(f"The camera cannot give {wanted or 'grey pixels'}. Its usable pixel formats: {usable}.")

    def _set_region(self, region: SensorRegion | None) -> SensorRegion:
        if region:
            x, y, width, height = zip(REGION, region, strict=True)
            for name, value in ("OffsetX", 0), ("OffsetY", 0), width, height, x, y:  # each limits the next
                self._nodes.set_near(name, value)
        return self._region()

    def _region(self) -> SensorRegion:
        x, y, width, height = (self._nodes.get(name) or 0 for name in REGION)
        return x, y, width, height

    def _set_light(self, request: CameraRequest, fps: float) -> list[str]:
        nodes = self._nodes
        notes = list[str]()
        longest_us = MAX_EXPOSURE * 1e6 / fps
        wanted_us = 1000 * request.exposure_ms if request.exposure_ms else min(nodes.first(*EXPOSURE) or 0, longest_us)
        for setting, names, value in ("exposure_ms", EXPOSURE, wanted_us), ("gain_db", GAIN, request.gain_db):
            if value is None:
                continue
            if not sum(nodes.set_near(name, value) for name in names):  # some have both, and need both
                notes += ignored(request, setting)
            elif getattr(request, setting) is not None and abs(nodes.first(*names) - value) > 0.02 * abs(value) + 0.1:
                notes.append(f"The camera cannot take {setting} {getattr(request, setting):g}, and took its nearest.")
        return notes

    def _set_rate(self, trigger: str | None, fps: float) -> None:
        nodes = self._nodes
        for selector in nodes.get("TriggerSelector", "symbolics") or ():
            nodes.choose("TriggerSelector", selector)
            nodes.choose("TriggerMode", "Off")
        for name in "AcquisitionFrameRateEnable", "AcquisitionFrameRateEnabled":
            nodes.call(name, "set_value", not trigger)
        if not trigger:
            nodes.choose("AcquisitionFrameRateAuto", "Off")  # Point Grey's can be written only now
            for name in RATE:
                nodes.set_near(name, fps)
            return
        nodes.choose("TriggerSelector", "FrameStart")
        sources = nodes.get("TriggerSource", "symbolics") or ()
        source = next((name for name in sources if name.casefold() == trigger.casefold()), trigger)
        if not (nodes.choose("TriggerSource", source) and nodes.choose("TriggerMode", "On")):
            raise CameraError(f"The camera cannot be triggered by {trigger}. It takes: {', '.join(sources) or 'none'}.")
        nodes.choose("TriggerActivation", "RisingEdge")
        nodes.choose("TriggerOverlap", "ReadOut")  # or a FLIR camera ignores every other pulse at its top rate

    def _stamp_lines(self) -> list[str]:
        nodes = self._nodes
        nodes.call("ChunkModeActive", "set_value", True)
        chunk = next((name for name in LINE_CHUNKS if nodes.choose("ChunkSelector", name)), None)
        self.line_chunk = f"Chunk{chunk}" if chunk and nodes.call("ChunkEnable", "set_value", True) else None
        if self.line_chunk:
            return []
        nodes.call("ChunkModeActive", "set_value", False)
        return ["This camera cannot stamp its input lines on each frame, so they are not recorded."]
