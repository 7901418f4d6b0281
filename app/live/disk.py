"""How long a session can go on before its disk is full."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from fleeting.analysis.pipeline import ROW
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
