"""Opens any stored input, and finds the inputs in a folder as it came off cameras and memory cards.

A format's reader is imported only when a file of that format is opened, since its library is slow to load.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol, Self

from fleeting.camera.chunk import Source, SourceError, check_file
from fleeting.camera.files.fingerprint import fingerprint
from fleeting.camera.files.images import find_image_series, find_numbered_images, open_images
from fleeting.camera.files.recording import Recording, is_recording
from fleeting.camera.files.stack import StackSource

PHOTRON_HEADER_SUFFIXES = ".cih", ".cihx"
TIFF_SUFFIXES = ".tif", ".tiff", ".btf"
# The module and the function that open each kind of image stack. FFmpeg reads every other file.
STACK_READERS = {
    ".cine": ("high_speed", "open_cine"),
    ".seq": ("high_speed", "open_seq"),
    ".npy": ("stack", "open_npy"),
    **dict.fromkeys((".mraw", *PHOTRON_HEADER_SUFFIXES), ("photron", "open_photron")),
    **dict.fromkeys(TIFF_SUFFIXES, ("tiff", "open_tiff")),
}
# The files in a folder that are taken for videos.
VIDEO_SUFFIXES = frozenset([
    ".3g2", ".3gp", ".asf", ".avi", ".dv", ".flv", ".h264", ".h265", ".hevc", ".ivf", ".m2t", ".m2ts", ".m2v", ".m4v",
    ".mj2", ".mjpeg", ".mjpg", ".mkv", ".mod", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".nut", ".ogv", ".qt",
    ".ser", ".ts", ".vob", ".webm", ".wmv", ".y4m",
])  # fmt: skip

# A proxy is a low-resolution copy that a camera saves beside each video.
PROXY_SUFFIXES = ".lrv", ".lrf"  # GoPro's and DJI's
PROXY_FOLDERS = "proxy", "proxies", "thmbnl", "@eadir", "__macosx", "$recycle.bin", "system volume information"
_PROXY_NAME = re.compile(r".*[ ._-]proxy|lrv_.*")
_SONY_PROXY_NAME = re.compile(r".*[0-9]s0[0-9]")  # in the folder SUB, beside CLIP

SkipCallback = Callable[[Path, str], None]  # is given a path that was skipped, and the reason


class StoredSource(Source, Protocol):
    """A `Source` that reads from disk. Use it in a `with` statement, which closes its files."""

    def __enter__(self) -> Self: ...

    def __exit__(self, *_: object) -> None: ...


def open_input(path: Path, fps: float | None = None, rotate: int = 0) -> StoredSource:
    """Open a video, an image stack, a folder of images or a recording.

    `fps` replaces the input's own frame rate. `rotate` is in clockwise degrees, after any rotation that the file
    itself asks for.
    """
    if is_recording(path):
        return Recording(path, fps, rotate)
    if is_stack(path):
        return open_stack(path, fps, rotate)
    from fleeting.camera.files.video import VideoFile

    return VideoFile(path, fps, rotate)


def is_stack(path: Path) -> bool:
    """Return whether `open_stack` is what opens this path, judging by its name."""
    if path.is_dir():
        return not is_recording(path)
    return path.suffix.casefold() in STACK_READERS


def open_stack(path: Path, fps: float | None, rotate: int) -> StackSource:
    """Open an image stack or a folder of images."""
    if path.is_dir():
        return StackSource(path, open_images(path), fps, rotate)
    check_file(path)
    module, function = STACK_READERS[path.suffix.casefold()]
    open_format = getattr(import_module(f"fleeting.camera.files.{module}"), function)
    try:
        stack = open_format(path)
    except (SourceError, PermissionError):
        raise
    except Exception as error:  # each library has its own ways to fail on a damaged header
        raise SourceError(f"{path} cannot be read as a {path.suffix} file ({error}). Export it again.") from error
    return StackSource(path, stack, fps, rotate)


def is_same_input(path: Path, run: Mapping[str, Any]) -> bool:
    """Return whether `path` is the very input that `run`, a `run.json`, describes, even if it was moved since."""
    try:
        if is_recording(path):
            return bool(Recording(path).metadata["started"] == run.get("started"))
        files = _list_pixel_files(path)
        if not files:
            return False
        digest = fingerprint(path, files)["input_digest"]
    except (OSError, SourceError):
        return False
    return bool(digest == run.get("input_digest"))


def _list_pixel_files(path: Path) -> list[Path]:
    if path.is_dir():
        return list(find_numbered_images(path).values())
    if path.suffix.casefold() in PHOTRON_HEADER_SUFFIXES:
        return [path.with_suffix(".mraw")]
    return [path]


def input_name(path: Path) -> str:
    """Return an input's name, which is also that of its results folder."""
    return path.resolve().name if path.is_dir() else path.stem


def holds_inputs(path: Path, exclude: Callable[[Path], bool]) -> bool:
    """Return whether `path` is a folder to search, and not itself one input such as a recording or an image series."""
    return path.is_dir() and next(find_inputs(path, exclude), None) != path


def find_inputs(
    folder: Path,
    exclude: Callable[[Path], bool] = lambda _: False,
    on_skip: SkipCallback = lambda *_: None,
    ancestors: frozenset[Path] = frozenset(),
) -> Iterator[Path]:
    """Yield the inputs in a folder and its subfolders, in order of name.

    Subfolders for which `exclude` is true are not searched. `on_skip` is told of everything else that is left out.
    `ancestors` are the folders that the search is already inside, since a link may lead back up to one.
    """
    if is_recording(folder):
        yield folder
        return
    file_names, subfolder_names = _list_folder(folder)
    frames = _find_frames(folder)
    frame_names = {path.name for path in frames}
    skip_reasons = {folder / name: _find_skip_reason(folder / name) for name in file_names if name not in frame_names}
    inputs = [path for path, reason in skip_reasons.items() if reason is None]

    for name in subfolder_names:
        subfolder = folder / name
        if name.casefold() in PROXY_FOLDERS:
            on_skip(subfolder, "proxies or thumbnails")
        elif not exclude(subfolder) and subfolder.resolve() not in ancestors:
            try:
                inputs += find_inputs(subfolder, exclude, on_skip, ancestors | {folder.resolve()})
            except PermissionError:
                inputs.append(subfolder)  # so that it is listed among the failures

    if frames and not inputs:
        yield folder
        return
    if frames:
        on_skip(frames[0], f"one of {len(frames)} images beside videos; as frames, they need a folder of their own")
    for path, reason in skip_reasons.items():
        if reason is not None:
            on_skip(path, reason)
    yield from sorted(inputs)


def _list_folder(folder: Path) -> tuple[list[str], list[str]]:
    """Return the sorted names of a folder's files and of its subfolders, leaving out hidden ones."""
    entries = [entry for entry in os.scandir(folder) if not entry.name.startswith(".")]
    file_names = sorted(entry.name for entry in entries if not entry.is_dir())
    subfolder_names = sorted(entry.name for entry in entries if entry.is_dir())
    return file_names, subfolder_names


def _find_frames(folder: Path) -> list[Path]:
    """Return the images in a folder that look like the frames of one video. Numbered TIFF stacks do not."""
    all_series = find_image_series(folder)
    if not all_series:
        return []
    paths = [path for _, path in all_series[0]]
    if len(paths) < 2 or _is_tiff_stack(paths[0], if_damaged=False):
        return []
    return paths


def _find_skip_reason(path: Path) -> str | None:
    """Return why a file is not an input, or None if it is one."""
    suffix = path.suffix.casefold()
    if _is_proxy(path):
        return "a camera's proxy"
    if suffix in PHOTRON_HEADER_SUFFIXES:
        return "a header, which is read with its .mraw"
    if suffix in TIFF_SUFFIXES:
        is_input = _is_tiff_stack(path, if_damaged=True)  # opening a damaged one will name the cause
    else:
        is_input = suffix in VIDEO_SUFFIXES or suffix in STACK_READERS
    return None if is_input else "not a video, by its name"


def _is_proxy(path: Path) -> bool:
    suffix = path.suffix.casefold()
    if suffix not in VIDEO_SUFFIXES:
        return suffix in PROXY_SUFFIXES
    name = path.stem.casefold()
    if path.parent.name.casefold() == "sub" and _SONY_PROXY_NAME.fullmatch(name):
        return True
    return _PROXY_NAME.fullmatch(name) is not None


def _is_tiff_stack(path: Path, if_damaged: bool) -> bool:
    """Return whether a file is a TIFF of several frames, or `if_damaged` if it is a TIFF that cannot be read."""
    if path.suffix.casefold() not in TIFF_SUFFIXES:
        return False
    from fleeting.camera.files.tiff import has_several_frames

    try:
        return has_several_frames(path)
    except Exception:  # tifffile has many ways to fail on a damaged file
        return if_damaged
