"""What a session is to do, and the checks that it can, before a participant's time is spent.

How long a session can go on before its disk is full.
"""

import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import BinaryIO

from fleeting.analysis.pipeline import ROW
from fleeting.analysis.settings import Settings
from fleeting.camera.drivers.connect import open_camera, probe_camera
from fleeting.camera.files import recorder
from fleeting.camera.interface import Camera, CameraError, CameraRequest, CameraSettings
from fleeting.errors import FleetingError
from fleeting.storage.files import StorageError

RESERVE_BYTES = 300_000_000  # are left for the system and for whatever else is writing
MIN_S = 10.0


def seconds_left(folder: Path, fps: float, picture_bytes: float, frames: int = 0) -> float:
    """Each frame's row needs room twice: as it is appended, and in the table that is made at the end."""
    spare = shutil.disk_usage(folder).free - RESERVE_BYTES - frames * ROW.itemsize
    return spare / (fps * (picture_bytes + 2 * ROW.itemsize))


@contextmanager
def trial_file(folder: Path) -> Iterator[BinaryIO]:
    """Not by `tempfile`, which on Windows tries two billion names in a folder that it may not write in."""
    path = folder / f".trial-{uuid.uuid4().hex}"
    file = path.open("xb", buffering=0)
    try:
        with file:
            yield file
    finally:
        path.unlink()


def check_writable(out: Path) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
        with trial_file(out) as trial:
            trial.write(b"\0")
    except OSError as error:
        raise StorageError(f"Nothing can be written in {out} ({error.strerror}). Choose another --out.") from error


def check_free_space(out: Path, room_s: float, seconds: float | None) -> None:
    if room_s < (seconds or MIN_S):
        planned = f", and {seconds / 60:.1f} are planned" if seconds else ""
        raise StorageError(
            f"The disk of {out} has room for {max(room_s, 0) / 60:.1f} minutes{planned}. "
            "Free some space, choose another --out, or record a smaller region."
        )


def sync(paths: list[Path]) -> None:
    """From the system's memory to the disk itself, so that a power cut costs seconds."""
    for path in paths:
        try:
            file = path.open("r+b")
        except (FileNotFoundError, PermissionError):  # not yet begun, moved away, or on Windows held by a spreadsheet
            continue
        with file:
            os.fsync(file.fileno())


DEFAULT_COMPRESSION = 0.65  # of a face with sensor noise, for when no picture can be had beforehand


@dataclass(frozen=True)
class SessionConfig:
    camera: str
    request: CameraRequest = field(default_factory=CameraRequest)
    out: Path | None = Path("sessions")  # None stores nothing
    seconds: float | None = None
    record: bool = True
    participant: str = ""
    condition: str = ""
    lsl: bool = False
    marker_port: int | None = None
    settings: Settings = field(default_factory=Settings)
    model: Path | None = None
    backend: str = "auto"
    face: tuple[float, float] | None = None  # the point at which the face to follow is at first
    pictures: bool = True  # whether the report shows the face

    def __post_init__(self) -> None:
        if self.seconds is not None and not self.seconds > 0:
            raise FleetingError(f"A session must last over 0 seconds, not {self.seconds}.")


def try_camera(plan: SessionConfig, camera: Camera) -> tuple[CameraSettings, float]:
    """The camera's setup, and the bytes that one of its pictures will take. Refuses what would lose frames."""
    setup, picture = probe_camera(camera, plan.request)
    if plan.out is None:
        return setup, 0
    size = plan.record * DEFAULT_COMPRESSION * setup.frame_bytes
    if plan.record and picture is not None:
        size, seconds = recorder.recording_cost(setup, picture)
        if seconds * setup.fps > 1:
            raise CameraError(
                f"This computer records {1 / seconds:.0f} such frames a second, and the camera gives {setup.fps:.0f}. "
                "Choose a smaller --region or a lower --fps."
            )
    check_free_space(plan.out, seconds_left(plan.out, setup.fps, size), plan.seconds)
    return setup, size


def reopener(address: str, request: CameraRequest, setup: CameraSettings) -> Callable[[], Camera]:
    """Opens the same camera again, set as it was: one that lost its power has forgotten."""
    again = replace(
        request,
        exposure_ms=setup.exposure_ms,
        gain_db=setup.gain_db,
        region=setup.region,
        pixel_format=setup.pixel_format,
    )

    def reopen() -> Camera:
        camera = open_camera(address)
        try:
            now = camera.configure(again)
            if (now.shape, now.pixel_format) != (setup.shape, setup.pixel_format):
                raise CameraError("The camera came back with other pixels.")
        except BaseException:
            camera.close()
            raise
        return camera

    return reopen


def new_folder(out: Path, participant: str, condition: str) -> Path:
    words = (re.sub(r"[^\w-]+", "-", text).strip("-")[:30] for text in (participant, condition))
    name = "_".join(filter(None, [datetime.now().strftime("%Y-%m-%d_%H%M%S"), *words]))
    for attempt in count(1):
        folder = out / (name if attempt == 1 else f"{name}_{attempt}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    return folder
