"""The folder in which the dashboard keeps sessions and results, under the names that the commands use."""

from dataclasses import dataclass
from pathlib import Path

from fleeting.camera.discovery import find_inputs
from fleeting.camera.recording import is_recording
from fleeting.storage.results_folder import EVENTS, RUN
from fleeting.storage.study_file import StudyMembers, results_in


def is_openable(folder: Path) -> bool:
    return is_recording(folder) or all((folder / name).is_file() for name in (EVENTS, RUN))


def folder_contents(folder: Path) -> list[Path]:
    """The videos, sessions and results that are in a folder; or the folder, if it is a series of images."""
    results = [path for name in results_in(folder) if is_openable(path := folder / name) and not is_recording(path)]
    return sorted([*results, *find_inputs(folder, lambda inner: (inner / RUN).exists() and not is_recording(inner))])


@dataclass
class StudyFolder:
    root: Path

    @property
    def sessions(self) -> Path:
        return self.root / "sessions"

    @property
    def results(self) -> Path:
        return self.root / "results"

    def members(self) -> StudyMembers:
        """By the way from the root."""
        places = self.sessions, self.results
        return {f"{place.name}/{name}": member for place in places for name, member in results_in(place).items()}

    def folders(self) -> list[Path]:
        """The newest first."""
        found = [folder for name in self.members() if is_openable(folder := self.root / name)]
        return sorted(found, key=lambda folder: folder.stat().st_mtime, reverse=True)
