"""The folder in which the dashboard keeps sessions and results, under the names that the commands use."""

from dataclasses import dataclass
from pathlib import Path

from fleeting.camera.recording import is_recording
from fleeting.storage.results_folder import EVENTS, RUN

VIDEO_SUFFIXES = frozenset(
    [
        ".avi",
        ".flv",
        ".m2ts",
        ".m4v",
        ".mkv",
        ".mov",
        ".mp4",
        ".mpeg",
        ".mpg",
        ".mts",
        ".mxf",
        ".nut",
        ".ogv",
        ".ts",
        ".webm",
        ".wmv",
        ".y4m",
    ]
)


def opens(folder: Path) -> bool:
    return is_recording(folder) or all((folder / name).is_file() for name in (EVENTS, RUN))


def contents(folder: Path) -> list[Path]:
    """The videos, sessions and results that are in a folder."""
    visible = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    return [path for path in visible if opens(path) or (path.is_file() and path.suffix.casefold() in VIDEO_SUFFIXES)]


@dataclass
class Study:
    root: Path

    @property
    def sessions(self) -> Path:
        return self.root / "sessions"

    @property
    def results(self) -> Path:
        return self.root / "results"

    def folders(self) -> list[Path]:
        """The newest first."""
        found = [folder for place in (self.sessions, self.results) for folder in place.glob("*") if opens(folder)]
        return sorted(found, key=lambda folder: folder.stat().st_mtime, reverse=True)
