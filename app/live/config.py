"""The options of a live session, and the checks of the camera and the disk that come before it.

A session cannot be repeated, so whatever would lose frames is refused before a participant's time is spent.
"""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO

from fleeting.analysis.pipeline import ROW
from fleeting.analysis.settings import Settings
from fleeting.analysis.signals.columns import DEFAULT_EYE_DISTANCE_MM
from fleeting.camera.drivers.connect import open_camera, probe_camera
from fleeting.camera.files import recorder
from fleeting.camera.files.options import InputOptions
from fleeting.camera.interface import Camera, CameraError, CameraRequest, CameraSettings
from fleeting.errors import FleetingError
from fleeting.storage.files import StorageError
from fleeting.validation import as_number

RESERVE_BYTES = 300_000_000  # of the disk are left for the system, and for whatever else is writing
MIN_FREE_S = 10.0  # a session with no planned length needs disk space for this long
DEFAULT_COMPRESSION = 0.65  # of a face with sensor noise; assumed when the camera gives no frame beforehand
MAX_NAME_PART = 30  # characters of the participant, and of the condition, that go into a folder's name


@dataclass(frozen=True)
class SessionConfig:
    """Everything that a session is asked to do. Most fields are options of `fleeting live`."""

    camera: str  # an address, such as "basler:123" or "replay:clip.mp4"
    request: CameraRequest = field(default_factory=CameraRequest)
    out: Path | None = Path("sessions")  # None stores nothing
    seconds: float | None = None  # None runs until it is stopped
    record: bool = True  # whether to store the video
    participant: str = ""
    condition: str = ""
    lsl: bool = False
    marker_port: int | None = None
    settings: Settings = field(default_factory=Settings)
    model: Path | None = None
    backend: str = "auto"
    face: tuple[float, float] | None = None  # a pixel of the face to follow, at the start
    pictures: bool = True  # whether the report shows the face
    # For the stored signals: a stretch or a marker's name, which is kept as text. None is the resting level.
    neutral: Any = None
    eye_distance_mm: float | None = None  # None is the adult mean

    def __post_init__(self) -> None:
        checked = InputOptions(neutral=self.neutral, eye_distance_mm=self.eye_distance_mm)
        object.__setattr__(self, "neutral", checked.neutral)
        object.__setattr__(self, "eye_distance_mm", checked.eye_distance_mm)
        if self.seconds is None:
            return
        seconds = as_number(self.seconds)
        if seconds is None or not seconds > 0:
            raise FleetingError(f"A session must last over 0 seconds, not {self.seconds!r}.")
        object.__setattr__(self, "seconds", seconds)

    @property
    def assumed_eye_distance_mm(self) -> float:
        """The distance between the eyes that scales the signals."""
        return DEFAULT_EYE_DISTANCE_MM if self.eye_distance_mm is None else self.eye_distance_mm


def set_up_camera(config: SessionConfig, camera: Camera) -> tuple[CameraSettings, float]:
    """Configure and probe the camera. Return its actual settings, and the bytes that a recorded frame will take.

    Raises a `FleetingError` if this computer cannot encode the frames fast enough, or the disk cannot hold them.
    """
    settings, frame = probe_camera(camera, config.request)
    if config.out is None:
        return settings, 0
    bytes_per_frame: float
    if not config.record:
        bytes_per_frame = 0
    elif frame is None:
        bytes_per_frame = DEFAULT_COMPRESSION * settings.frame_bytes
    else:
        bytes_per_frame, encoding_s = recorder.measure_recording_cost(settings, frame)
        if encoding_s * settings.fps > 1:
            raise CameraError(
                f"This computer records {1 / encoding_s:.0f} such frames a second, and the camera gives "
                f"{settings.fps:.0f}. Choose a smaller --region or a lower --fps."
            )
    _check_free_space(config.out, seconds_left(config.out, settings.fps, bytes_per_frame), config.seconds)
    return settings, bytes_per_frame


def reopen_camera(address: str, request: CameraRequest, settings: CameraSettings) -> Camera:
    """Open a camera again and restore `settings`, which it has forgotten if it lost its power."""
    same_request = replace(
        request,
        exposure_ms=settings.exposure_ms,
        gain_db=settings.gain_db,
        region=settings.region,
        pixel_format=settings.pixel_format,
    )
    camera = open_camera(address)
    try:
        restored = camera.configure(same_request)
        if restored.shape != settings.shape or restored.pixel_format != settings.pixel_format:
            raise CameraError("The camera came back with other pixels.")
    except BaseException:
        camera.close()
        raise
    return camera


def seconds_left(folder: Path, fps: float, bytes_per_frame: float, frames_stored: int = 0) -> float:
    """Return how long a session can go on until only `RESERVE_BYTES` of its disk are free.

    Each frame's row of results needs space twice: as it is appended, and in the table that is made at the end.
    """
    spare_bytes = shutil.disk_usage(folder).free - RESERVE_BYTES - frames_stored * ROW.itemsize
    return spare_bytes / (fps * (bytes_per_frame + 2 * ROW.itemsize))


def _check_free_space(out: Path, free_s: float, planned_s: float | None) -> None:
    needed_s = MIN_FREE_S if planned_s is None else planned_s
    if free_s >= needed_s:
        return
    planned = "" if planned_s is None else f", and {planned_s / 60:.1f} are planned"
    raise StorageError(
        f"The disk of {out} has room for {max(free_s, 0) / 60:.1f} minutes{planned}. "
        "Free some space, choose another --out, or record a smaller region."
    )


@contextmanager
def trial_file(folder: Path) -> Iterator[BinaryIO]:
    """Open an unbuffered file in `folder`, and delete it afterwards.

    `tempfile` is no use here: on Windows it tries two billion names in a folder that it may not write in.
    """
    path = folder / f".trial-{uuid.uuid4().hex}"
    file = path.open("xb", buffering=0)
    try:
        with file:
            yield file
    finally:
        path.unlink()


def check_writable(out: Path) -> None:
    """Make the folder if need be, and raise a `StorageError` if no file can be written in it."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        with trial_file(out) as file:
            file.write(b"\0")
    except (OSError, ValueError) as error:  # the second is for a name that no path can have
        reason = getattr(error, "strerror", error)
        raise StorageError(f"Nothing can be written in {out} ({reason}). Choose another --out.") from error


def sync(paths: list[Path]) -> None:
    """Force these files from the system's cache to the disk, so that a power cut costs only seconds."""
    for path in paths:
        try:
            file = path.open("r+b")
        except (FileNotFoundError, PermissionError):  # not made yet, moved away, or on Windows held by a spreadsheet
            continue
        with file:
            os.fsync(file.fileno())


def make_session_folder(out: Path, participant: str, condition: str) -> Path:
    """Make a new folder in `out`, named for the time, the participant and the condition."""
    parts = [datetime.now().strftime("%Y-%m-%d_%H%M%S")]
    for text in participant, condition:
        part = re.sub(r"[^\w-]+", "-", text).strip("-")[:MAX_NAME_PART]
        if part:
            parts.append(part)
    name = "_".join(parts)

    folder = out / name
    attempt = 1
    while True:
        try:
            folder.mkdir()
            return folder
        except FileExistsError:
            attempt += 1
            folder = out / f"{name}_{attempt}"
