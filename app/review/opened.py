"""A results folder as the dashboard has it open."""

from pathlib import Path

from fleeting.analysis.coding import Clock, Entry
from fleeting.app.review.traces import Traces
from fleeting.camera.film import Film
from fleeting.camera.recording import Recording, is_recording
from fleeting.storage.files import StorageError
from fleeting.storage.markers import read_markers
from fleeting.storage.stored_run import StoredRun


class Opened:
    def __init__(self, folder: Path) -> None:
        self.stored = stored = StoredRun(folder)
        self.folder, self.run = stored.folder, stored.run
        columns = stored.columns()
        if not len(columns.times_s):
            raise StorageError(f"{folder} holds no frames: none came from the camera.")
        self.traces, self.clock = (
            Traces(columns.times_s, columns.statuses, self.run["fps"], columns),
            Clock(columns.times_s),
        )
        self.detections = [Entry.of(event, self.clock) for event in stored.events]
        self.markers = read_markers(self.folder)
        self._video_s = columns.video_s
        self.video = self._find_video()

    def film(self) -> Film:
        if self.video is None:
            raise StorageError(f"The video {self.run['input']} is not where it was. Use Locate video.")
        return Film(self.video, self._video_s)

    def locate(self, path: Path) -> None:
        path = path.parent if is_recording(path.parent) else path
        if not self._is_video(path):
            raise StorageError(
                f"{path} is not the video that was analysed, {self.run['input']}: its size or start differs."
            )
        self.video = path

    def _find_video(self) -> Path | None:
        """Where it was; or, if a study was moved whole, at the same place beside its results."""
        if is_recording(self.folder):
            return self.folder
        if not (known := self.run.get("input_path")):
            return None
        parts = known.replace("\\", "/").split("/")
        moved = (
            parent.joinpath(*parts[-depth:]) for parent in (self.folder, *self.folder.parents[:3]) for depth in (1, 2)
        )
        return next((path for path in (Path(known), *moved) if self._is_video(path)), None)

    def _is_video(self, path: Path) -> bool:
        """Whether that is the very video that was analysed, as far as its size or its start tells."""
        if is_recording(path):
            return bool(Recording(path).about["started"] == self.run.get("started"))
        return path.is_file() and path.stat().st_size == self.run.get("input_bytes")
