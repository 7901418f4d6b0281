"""The `Camera` protocol that every driver implements, the settings that pass through it, and the drivers' helpers."""

import math
import re
import warnings
from collections.abc import Generator, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from numbers import Real
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fleeting.camera.chunk import MAX_FPS, MIN_FPS, SourceError

ADDRESSES = "basler[:SERIAL], genicam[:SERIAL], webcam[:N], replay:FILE or emulator:FILE"
WAIT_S = 0.1  # a driver that has had no frame for this long yields None
SDK_BUFFER_S = 1.0  # seconds of frames that a vendor's SDK should buffer while the acquisition thread is held up
MAX_EXPOSURE_MS = 1000 / MIN_FPS

# The GenICam names of the pixel formats that can be used. The groups are the Bayer mosaic and the bit depth.
PIXEL_FORMAT = re.compile(r"(?:Mono|Bayer(RG|GR|GB|BG))(8|10|12|14|16)")

SensorRegion = tuple[int, int, int, int]  # x, y, width and height on the sensor, in pixels


class CameraError(SourceError):
    """The camera is missing, busy or gone, or cannot do what was asked. The message names the cause and the cure."""


@dataclass(frozen=True)
class CameraRequest:
    """The settings that a user asks of a camera. None leaves a setting as the camera has it."""

    fps: float | None = None
    exposure_ms: float | None = None
    gain_db: float | None = None
    region: SensorRegion | None = None
    pixel_format: str | None = None
    trigger: str | None = None  # the input line that starts each frame
    rotate: int = 0  # clockwise degrees that turn the image upright
    features: Mapping[str, str] = field(default_factory=dict)  # any other settings, by their GenICam names

    def __post_init__(self) -> None:
        self._convert_numbers()
        if self.fps is not None and not MIN_FPS <= self.fps <= MAX_FPS:
            raise CameraError(f"The frame rate must be {MIN_FPS} to {MAX_FPS} fps, not {self.fps:g}.")
        if self.exposure_ms is not None and not 0 < self.exposure_ms <= MAX_EXPOSURE_MS:
            raise CameraError(f"The exposure must be over 0 and at most {MAX_EXPOSURE_MS:g} ms.")
        if self.gain_db is not None and not math.isfinite(self.gain_db):
            raise CameraError("The gain must be a number of decibels.")
        if self.region is not None and (len(self.region) != 4 or min(self.region) < 0):
            raise CameraError("A region is four pixel counts: x, y, width and height.")
        if self.rotate not in (0, 90, 180, 270):
            raise CameraError(f"The rotation must be 0, 90, 180 or 270 degrees, not {self.rotate}.")
        if self.trigger and self.fps is None:
            raise CameraError("A triggered camera has no rate of its own. Give the trigger's rate as --fps.")

    def _convert_numbers(self) -> None:
        """Replace NumPy scalars with Python's numbers, which the SDKs and JSON need, and refuse other types."""
        for name in "fps", "exposure_ms", "gain_db", "rotate":
            value = getattr(self, name)
            if value is not None:
                object.__setattr__(self, name, _to_python_number(name, value))
        if self.region is not None:
            region = tuple(_to_python_number("Each part of a region", value) for value in self.region)
            object.__setattr__(self, "region", region)


def _to_python_number(name: str, value: object) -> object:
    number = value.item() if isinstance(value, np.generic) else value
    if not isinstance(number, Real):
        raise CameraError(f"{name} must be a number, not {value!r}.")
    return number


@dataclass(frozen=True)
class CameraSettings:
    """The settings that a camera really has, as read back from it. None is a setting that it lacks."""

    fps: float
    region: SensorRegion
    pixel_format: str
    exposure_ms: float | None = None
    gain_db: float | None = None
    trigger: str | None = None
    notes: tuple[str, ...] = ()  # messages for the user, on what could not be done as asked

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width of a frame."""
        _, _, width, height = self.region
        return height, width

    @property
    def bit_depth(self) -> int:
        """The bits that are in use in each pixel."""
        _, bits = PIXEL_FORMAT.findall(self.pixel_format)[0]
        return int(bits)

    @property
    def mosaic(self) -> str:
        """The first two colours of the Bayer mosaic, or "" for a monochrome camera."""
        colours, _ = PIXEL_FORMAT.findall(self.pixel_format)[0]
        return str(colours)

    @property
    def dtype(self) -> str:
        """The name of the pixels' NumPy type."""
        return "uint8" if self.bit_depth == 8 else "uint16"

    @property
    def frame_bytes(self) -> int:
        """The size of one frame in memory."""
        height, width = self.shape
        return height * width * np.dtype(self.dtype).itemsize


class GrabResult(NamedTuple):
    """One frame as a driver delivers it. None in `id`, `device_s` or `lines` means that the camera does not give it."""

    pixels: NDArray[Any] | None  # None if the grab failed. The SDK owns them, and they last only until the next grab.
    id: int | None = None  # the camera's own frame count
    device_s: float | None = None  # the camera's own clock
    lines: int | None = None  # the state of the input lines, one bit each
    age_s: float = 0.0  # how long ago the frame was exposed, where the camera can tell


class DeviceInfo(NamedTuple):
    """A camera, as `fleeting cameras` lists it."""

    address: str  # what --camera takes
    model: str


class Camera(Protocol):
    """A camera, which is open from when it is made. Any fault of the device is raised as a `CameraError`."""

    device_info: DeviceInfo

    def configure(self, request: CameraRequest) -> CameraSettings:
        """Apply the request as nearly as the camera allows, and return the settings that result."""

    def frames(self) -> Generator[GrabResult | None, None, None]:
        """Yield every frame in order, or None after `WAIT_S` with no frame, until the generator is closed.

        It ends by itself only where the frames run out, as those of a replay do.
        """

    def close(self) -> None:
        """Release the device."""


def parse_region(text: str | None) -> SensorRegion | None:
    """Parse "X,Y,WIDTH,HEIGHT". Return None if there is no text."""
    if not text:
        return None
    if not re.fullmatch(r"\s*\d{1,9}(\s*[,;x ]\s*\d{1,9}){3}\s*", text):
        raise CameraError(f"A region is four pixel counts, X,Y,WIDTH,HEIGHT, not {text!r}.")
    x, y, width, height = map(int, re.findall(r"\d+", text))
    return x, y, width, height


def import_sdk(module: str, extra: str) -> Any:
    """Import a vendor's module, or raise a `CameraError` that names the optional `extra` to install."""
    try:
        with warnings.catch_warnings(action="ignore"):  # SWIG's modules crash if their warnings are made errors
            return import_module(module)
    except (ImportError, RuntimeError) as error:
        package = module.partition(".")[0]
        cure = f'In fleeting\'s folder, run: pip install ".[{extra}]"'
        raise CameraError(f"{package} cannot be loaded ({first_line(error)}). {cure}") from error


def first_line(error: Exception) -> str:
    """Return the first line of an SDK's error message, without the source file that GenICam appends after " : "."""
    line = str(error).strip().partition("\n")[0]
    return line.partition(" : ")[0]


def note_unsupported(request: CameraRequest, *unsupported: str) -> tuple[str, ...]:
    """Return a note for the user on each of the `unsupported` settings that the request asks for."""
    requested = [name for name in unsupported if getattr(request, name) not in (None, {})]
    return tuple(f"This camera cannot set {name}, so that was left as it is." for name in requested)


def plan_crop(region: SensorRegion | None, height: int, width: int) -> tuple[SensorRegion, tuple[slice, slice]]:
    """Return the region, and the row and column slices that cut it out, for a camera that cannot crop by itself."""
    x, y, crop_width, crop_height = region or (0, 0, width, height)
    if x + crop_width > width or y + crop_height > height:
        raise CameraError(
            f"The region {x},{y},{crop_width},{crop_height} does not fit in the {width}x{height} picture."
        )
    rows = slice(y, y + crop_height)
    columns = slice(x, x + crop_width)
    return (x, y, crop_width, crop_height), (rows, columns)
