"""What every stored format shares."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from fleeting.camera.files.csv_log import csv_line
from fleeting.errors import FleetingError


class StorageError(FleetingError):
    """A file or folder cannot be used. The message names the cause and the cure."""


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """A place to write, which becomes `path` only if the block ends well."""
    draft = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_csv(path: Path, header: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    """With the mark by which Excel knows UTF-8."""
    with atomic_write(path) as draft, draft.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        file.write(csv_line(header))
        file.writelines(map(csv_line, rows))


def relative_path(path: Path, folder: Path) -> str:
    """The way from a folder to a path, which stays true when both are moved together."""
    try:
        return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    except ValueError:  # on Windows, another drive
        return path.resolve().as_posix()


def check_new(path: Path, overwrite: bool) -> Path:
    if path.exists() and not overwrite:
        raise StorageError(f"{path} exists. Choose another --out, or add --overwrite.")
    return path


def numbered_paths(out: Path, name: str) -> Iterator[Path]:
    """`name`, `name-2` and so on, to find one that is free."""
    return (out / (name if n == 1 else f"{name}-{n}") for n in count(1))


def check_version(path: Path, found: object, newest: int) -> None:
    if not isinstance(found, int) or found < 1:
        raise StorageError(f"{path} has no format version, so fleeting did not write it.")
    if found > newest:
        raise StorageError(
            f"{path} has format version {found}, and this release reads up to {newest}. Upgrade fleeting."
        )
