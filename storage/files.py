"""Helpers that all stored formats share: safe writing, format versions, and the error for an unusable file."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from fleeting.camera.files.csv_log import format_csv_line
from fleeting.errors import FleetingError

TEXT_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # what text editors and spreadsheets save


class StorageError(FleetingError):
    """A file or folder cannot be used. The message names the cause and the cure."""


# What is raised by parsing damaged JSON or TOML, or by using content that has the wrong shape. Catch these only around
# code that does nothing else, since they would hide our own bugs too.
PARSE_ERRORS = ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError


def describe_error(error: BaseException) -> str:
    """Return an exception's message on one line and without a full stop, to be quoted in a message of our own."""
    if isinstance(error, KeyError):
        return f"{error} is missing"
    return " ".join(str(error).splitlines()).strip().rstrip(".")


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` only if the block raises no exception."""
    draft = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Write an indented JSON file atomically."""
    with atomic_write(path) as draft:
        draft.write_text(json.dumps(content, indent=2) + "\n")


def write_csv(path: Path, header: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write a CSV file atomically. It starts with a byte order mark, by which Excel recognizes UTF-8."""
    with atomic_write(path) as draft, draft.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        file.write(format_csv_line(header))
        file.writelines(map(format_csv_line, rows))


def decode_text(content: bytes) -> str | None:
    """Decode a user's text file in whichever of `TEXT_ENCODINGS` fits best. Return None if none does."""
    from charset_normalizer import from_bytes

    best = from_bytes(content, cp_isolation=TEXT_ENCODINGS, threshold=1).best()
    return None if best is None else str(best)


def is_valid_path(name: str) -> bool:
    """Return whether the operating system can be given this text as a path. If not, using it raises `ValueError`."""
    try:
        return b"\0" not in os.fsencode(name)
    except UnicodeEncodeError:
        return False


def relative_path(path: Path, folder: Path) -> str:
    """Return `path` relative to `folder`, so that it stays correct when both are moved together."""
    try:
        return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    except ValueError:  # on Windows, they are on different drives
        return path.resolve().as_posix()


def check_new(path: Path, overwrite: bool) -> Path:
    """Return `path`, or raise `StorageError` if it exists and may not be overwritten."""
    if path.exists() and not overwrite:
        raise StorageError(f"{path} exists. Choose another --out, or add --overwrite.")
    return path


def numbered_paths(out: Path, name: str) -> Iterator[Path]:
    """Yield `out/name`, `out/name-2` and so on without end, for the caller to take the first that is free."""
    yield out / name
    for number in count(2):
        yield out / f"{name}-{number}"


def check_version(path: Path, found: object, newest: int) -> None:
    """Raise `StorageError` unless the format version that was `found` in a file is one from 1 to `newest`."""
    if not isinstance(found, int) or found < 1:
        raise StorageError(f"{path} has no format version, so fleeting did not write it.")
    if found > newest:
        raise StorageError(
            f"{path} has format version {found}, and this release reads up to {newest}. Upgrade fleeting."
        )


def read_versioned_json(path: Path, newest: int) -> dict[str, Any]:
    """Read a JSON object and check its format version. A damaged file raises one of `PARSE_ERRORS`."""
    content = dict(json.loads(path.read_bytes()))
    check_version(path, content.get("format_version"), newest)
    return content
