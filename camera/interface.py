"""What is asked of a camera, what it answers, and what a driver must do."""

import math
import re
import warnings
from collections.abc import Generator, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from fleeting.camera.chunk import MAX_FPS, MIN_FPS, SourceError

ADDRESSES = "basler[:SERIAL], genicam[:SERIAL], webcam[:N], replay:FILE or emulator:FILE"
WAIT_S = 0.1  # a driver that has had no frame for this long yields None
SDK_BUFFER_S = 1.0  # of frames that an SDK should hold while the grabbing thread is held up
PIXEL_FORMAT = re.compile(r"(?:Mono|Bayer(RG|GR|GB|BG))(8|10|12|14|16)")
SensorRegion = tuple[int, int, int, int]  # x, y, width and height on the sensor


class CameraError(SourceError):
    """The camera is missing, busy, gone or cannot do this. The message names the cause and the cure."""


@dataclass(frozen=True)
class CameraRequest:
    """None leaves a setting as the camera has it."""

    fps: float | None = None
    exposure_ms: float | None = None
    gain_db: float | None = None
    region: SensorRegion | None = None
    pixel_format: str | None = None
    trigger: str | None = None  # the input line that starts each frame
    rotate: int = 0  # clockwise degrees that make the picture upright
    features: Mapping[str, str] = field(default_factory=dict)  # by their GenICam names

    def __post_init__(self) -> None:
        if self.fps is not None and not MIN_FPS <= self.fps <= MAX_FPS:
            raise CameraError(f"The frame rate must be {MIN_FPS} to {MAX_FPS} fps, not {self.fps:g}.")
        if self.exposure_ms is not None and not 0 < self.exposure_ms <= 1000 / MIN_FPS:
            raise CameraError(f"The exposure must be over 0 and at most {1000 / MIN_FPS:g} ms.")
        if self.gain_db is not None and not math.isfinite(self.gain_db):
            raise CameraError("The gain must be a number of decibels.")
        if self.region is not None and (len(self.region) != 4 or min(self.region) < 0):
            raise CameraError("A region is four pixel counts: x, y, width and height.")
        if self.rotate not in (0, 90, 180, 270):
            raise CameraError(f"The rotation must be 0, 90, 180 or 270 degrees, not {self.rotate}.")
        if self.trigger and self.fps is None:
            raise CameraError("A triggered camera has no rate of its own. Give the trigger's rate as --fps.")


@dataclass(frozen=True)
class CameraSettings:
    """The settings as they were read back. None is one that the camera does not have."""

    fps: float
    region: SensorRegion
    pixel_format: str
    exposure_ms: float | None = None
    gain_db: float | None = None
    trigger: str | None = None
    notes: tuple[str, ...] = ()  # what could not be done as asked

    @property
    def shape(self) -> tuple[int, int]:
        return self.region[3], self.region[2]

    @property
    def bit_depth(self) -> int:
        return int(PIXEL_FORMAT.findall(self.pixel_format)[0][1])

    @property
    def mosaic(self) -> str:
        return str(PIXEL_FORMAT.findall(self.pixel_format)[0][0])

    @property
    def frame_bytes(self) -> int:
        return self.shape[0] * self.shape[1] * (1 + (self.bit_depth > 8))

    @property
    def dtype(self) -> str:
        return "uint8" if self.bit_depth == 8 else "uint16"


class GrabResult(NamedTuple):
    pixels: NDArray[Any] | None  # None if the grab failed. They are the SDK's, and last only until the next grab.
    id: int | None = None
    device_s: float | None = None
    lines: int | None = None  # the input lines, a bit each
    age_s: float = 0.0  # how long ago the frame was exposed, where the camera can say


class DeviceInfo(NamedTuple):
    address: str  # what --camera takes
    model: str


class Camera(Protocol):
    """Open from when it is made. Whatever goes wrong with the device is raised as a `CameraError`."""

    listed: DeviceInfo

    def configure(self, request: CameraRequest) -> CameraSettings: ...

    def frames(self) -> Generator[GrabResult | None, None, None]:
        """Streams every frame in order, until it is closed. It ends only where the pictures do, as a replay's."""

    def close(self) -> None: ...


def parse_region(text: str | None) -> SensorRegion | None:
    if not text:
        return None
    if not re.fullmatch(r"\s*\d+(\s*[,;x ]\s*\d+){3}\s*", text):
        raise CameraError(f"A region is four pixel counts, X,Y,WIDTH,HEIGHT, not {text!r}.")
    x, y, width, height = map(int, re.findall(r"\d+", text))
    return x, y, width, height


def import_sdk(module: str, extra: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):  # SWIG's modules crash if theirs are made errors
            return import_module(module)
    except (ImportError, RuntimeError) as error:
        cure = f'In fleeting\'s folder, run: pip install ".[{extra}]"'
        raise CameraError(f"{module.partition('.')[0]} cannot be loaded ({first_line(error)}). {cure}") from error


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].partition(" : ")[0]  # GenICam appends its own source file after " : "


def ignored(request: CameraRequest, *settings: str) -> tuple[str, ...]:
    """A note on each of these that was asked of a camera that has no such thing."""
    asked = [name for name in settings if getattr(request, name) not in (None, {})]
    return tuple(f"This camera cannot set {name}, so that was left as it is." for name in asked)


def crop(region: SensorRegion | None, height: int, width: int) -> tuple[SensorRegion, tuple[slice, slice]]:
    """For a camera that has no region of its own: the region, and the slices that cut it out."""
    x, y, w, h = region or (0, 0, width, height)
    if x + w > width or y + h > height:
        raise CameraError(f"The region {x},{y},{w},{h} does not fit in the {width}x{height} picture.")
    return (x, y, w, h), (slice(y, y + h), slice(x, x + w))
