"""Finds the inputs in a folder, as it came off cameras and cards.

Opens whatever holds stored frames. A reader is imported only for a file of its kind.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol, Self

from fleeting.camera.chunk import Source, SourceError, check_file
from fleeting.camera.files.fingerprint import fingerprint
from fleeting.camera.files.images import image_series, numbered_images, open_images
from fleeting.camera.files.recording import Recording, is_recording
from fleeting.camera.files.stack import StackSource

STACKS = {  # FFmpeg reads every other file
    ".cine": ("high_speed", "open_cine"),
    ".seq": ("high_speed", "open_seq"),
    **dict.fromkeys((".mraw", ".cih", ".cihx"), ("high_speed", "open_photron")),
    **dict.fromkeys((".tif", ".tiff", ".btf"), ("tiff", "open_tiff")),
    ".npy": ("stack", "open_npy"),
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
    from fleeting.camera.files.video import VideoFile

    return VideoFile(path, fps, rotate)


def is_stack(path: Path) -> bool:
    return not is_recording(path) if path.is_dir() else path.suffix.casefold() in STACKS


def open_stack(path: Path, fps: float | None, rotate: int) -> StackSource:
    if path.is_dir():
        return StackSource(path, open_images(path), fps, rotate)
    check_file(path)
    module, name = STACKS[path.suffix.casefold()]
    reader = getattr(import_module(f"fleeting.camera.files.{module}"), name)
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


VIDEO_SUFFIXES = frozenset([
    ".3g2", ".3gp", ".asf", ".avi", ".dv", ".flv", ".h264", ".h265", ".hevc", ".ivf", ".m2t", ".m2ts", ".m2v", ".m4v",
    ".mj2", ".mjpeg", ".mjpg", ".mkv", ".mod", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".nut", ".ogv", ".qt",
    ".ser", ".ts", ".vob", ".webm", ".wmv", ".y4m",
])  # fmt: skip
PROXY_SUFFIXES = ".lrv", ".lrf"  # GoPro's and DJI's
PROXY_FOLDERS = "proxy", "proxies", "thmbnl", "@eadir", "__macosx", "$recycle.bin", "system volume information"
_PROXY_NAME = re.compile(r".*[ ._-]proxy|lrv_.*")
_SONY_PROXY = re.compile(r".*[0-9]s0[0-9]")  # in SUB, beside CLIP
SkippedFiles = Callable[[Path, str], None]


def holds_inputs(path: Path, leave: Callable[[Path], bool]) -> bool:
    """A folder that is not itself one video, as a session or a series of images is."""
    return path.is_dir() and next(find_inputs(path, leave), None) != path


def find_inputs(
    folder: Path,
    leave: Callable[[Path], bool] = lambda _: False,
    passed: SkippedFiles = lambda *_: None,
    above: frozenset[Path] = frozenset(),
) -> Iterator[Path]:
    """In order of name, through subfolders but for those to `leave`. `passed` hears of the rest, and why."""
    if is_recording(folder):
        yield folder
        return
    entries = sorted((entry.name, entry.is_dir()) for entry in os.scandir(folder) if not entry.name.startswith("."))
    series = next(iter(image_series(folder)), [])
    frames = {path.name for _, path in series} if len(series) > 1 and not _is_tiff_stack(series[0][1]) else set()
    verdicts = {folder / name: _why_not(folder / name) for name, is_dir in entries if not is_dir and name not in frames}
    videos = [path for path, why in verdicts.items() if not why]
    inner: list[Path] = []
    for path in (folder / name for name, is_dir in entries if is_dir):
        if path.name.casefold() in PROXY_FOLDERS:
            passed(path, "proxies or thumbnails")
        elif not leave(path) and path.resolve() not in above:  # a link may lead back up
            try:
                inner += find_inputs(path, leave, passed, above | {folder.resolve()})
            except PermissionError:
                inner.append(path)  # to be listed among the failures
    if frames and not videos and not inner:
        yield folder
        return
    if frames:
        passed(series[0][1], f"one of {len(frames)} images beside videos; as frames, they need a folder of their own")
    for path, why in verdicts.items():
        if why:
            passed(path, why)
    yield from sorted(videos + inner)


def _why_not(path: Path) -> str:
    suffix = path.suffix.casefold()
    stem = path.stem.casefold()
    sony = path.parent.name.casefold() == "sub" and _SONY_PROXY.fullmatch(stem)
    if suffix in PROXY_SUFFIXES or (suffix in VIDEO_SUFFIXES and (sony or _PROXY_NAME.fullmatch(stem))):
        return "a camera's proxy"
    if suffix in (".cih", ".cihx"):
        return "a header, which is read with its .mraw"
    if suffix in VIDEO_SUFFIXES or (suffix in STACKS and (STACKS[suffix][0] != "tiff" or _is_tiff_stack(path, True))):
        return ""
    return "not a video, by its name"


def _is_tiff_stack(path: Path, if_damaged: bool = False) -> bool:
    if STACKS.get(path.suffix.casefold(), ("",))[0] != "tiff":
        return False
    from fleeting.camera.files.tiff import is_stack

    try:
        return is_stack(path)
    except Exception:  # opening it will name the cause
        return if_damaged
