"""Opens whatever holds stored frames. A reader is imported only for a file of its kind."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol, Self

from fleeting.camera.chunk import Source, SourceError, check_file
from fleeting.camera.identity import fingerprint
from fleeting.camera.images import numbered_images, open_images
from fleeting.camera.recording import Recording, is_recording
from fleeting.camera.stack import StackSource

STACKS = {  # FFmpeg reads every other file
    ".cine": ("high_speed", "open_cine"),
    ".seq": ("high_speed", "open_seq"),
    **dict.fromkeys((".mraw", ".cih", ".cihx"), ("high_speed", "open_photron")),
    **dict.fromkeys((".tif", ".tiff", ".btf"), ("tiff", "open_tiff")),
    ".npy": ("raw", "open_npy"),
}


class StoredSource(Source, Protocol):
    def __enter__(self) -> Self: ...

    def __exit__(self, *_: object) -> None: ...


def open_input(path: Path, fps: float | None = None, rotate: int = 0) -> StoredSource:
    """`rotate` is a clockwise turn, after whatever the file itself asks for."""
    if is_recording(path):
        return Recording(path, fps, rotate)
    if is_stack(path):
        return open_stack(path, fps, rotate)
    from fleeting.camera.video import VideoFile

    return VideoFile(path, fps, rotate)


def is_stack(path: Path) -> bool:
    return not is_recording(path) if path.is_dir() else path.suffix.casefold() in STACKS


def open_stack(path: Path, fps: float | None, rotate: int) -> StackSource:
    if path.is_dir():
        return StackSource(path, open_images(path), fps, rotate)
    check_file(path)
    module, name = STACKS[path.suffix.casefold()]
    reader = getattr(import_module(f"fleeting.camera.{module}"), name)
    try:
        stack = reader(path)
    except (SourceError, PermissionError):
        raise
    except Exception as error:  # each library has its own ways to fail on a damaged header
        raise SourceError(f"{path} cannot be read as a {path.suffix} file ({error}). Export it again.") from error
    return StackSource(path, stack, fps, rotate)


def is_same_input(path: Path, run: Mapping[str, Any]) -> bool:
    """Whether that is the very input that a run analysed, wherever it is now."""
    try:
        if is_recording(path):
            return bool(Recording(path).about["started"] == run.get("started"))
        if path.is_dir() and not (files := list(numbered_images(path).values())):
            return False
        pixels = path.with_suffix(".mraw") if path.suffix.casefold() in (".cih", ".cihx") else path
        found = fingerprint(path, files if path.is_dir() else [pixels])
    except (OSError, SourceError):
        return False
    return bool(found["input_digest"] == run.get("input_digest"))


def stem(path: Path) -> str:
    """What an input's results folder is called."""
    return path.resolve().name if path.is_dir() else path.stem
