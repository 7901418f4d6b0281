"""A results folder as the dashboard, the report and the exports have it open."""

from functools import cached_property
from pathlib import Path

from fleeting.analysis.coding import CodedEvent, Timebase
from fleeting.analysis.take import InputOptions
from fleeting.analysis.tally import Coverage
from fleeting.app.review.traces import Traces
from fleeting.camera.film import CACHE_BYTES, FrameReader
from fleeting.camera.inputs import is_same_input
from fleeting.storage.files import StorageError
from fleeting.storage.markers import read_markers
from fleeting.storage.reviews import ADJUDICATED, choose_review, list_coders
from fleeting.storage.stored_run import StoredRun


class ResultsFolder:
    def __init__(self, folder: Path) -> None:
        self.stored = stored = StoredRun(folder)
        self.folder, self.run = stored.folder, stored.run
        self.columns = columns = stored.columns()
        if not len(columns.times_s):
            raise StorageError(f"{folder} holds no frames: none came from the camera.")
        self.clock, self.fps = Timebase(columns.times_s), self.run["fps"] / self.run.get("saved_every", 1)
        self.detections = [CodedEvent.of(event, self.clock) for event in stored.events]
        self.markers, self.take = read_markers(self.folder), InputOptions(**self.run.get("options", {}))
        self.video = stored.video()

    @cached_property
    def traces(self) -> Traces:
        return Traces(self.columns.times_s, self.columns.statuses, self.fps, self.columns)

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage(self.columns.times_s, self.columns.statuses, self.fps)

    def reviewed(self, coder: str | None = None) -> tuple[list[CodedEvent], str]:
        """The events as that coder left them, or as the settled or the only review has them, and the coder's name."""
        review = choose_review(self.folder, coder)
        return (review.over(self.detections), review.coder) if review else (self.detections, "")

    def counted(self, coder: str | None = None) -> tuple[list[CodedEvent], str, str]:
        """As `reviewed`, and a note. Reviews that are not yet settled are no error here: none of them counts."""
        if coder is None and ADJUDICATED not in (names := list_coders(self.folder)) and len(names) > 1:
            return self.detections, "", f"The reviews by {', '.join(names)} are not settled, so none is counted."
        return *self.reviewed(coder), ""

    def film(self, kept_bytes: int = CACHE_BYTES) -> FrameReader:
        if self.video is None:
            raise StorageError(f"The video {self.run['input']} is not where it was. Use Locate video.")
        return FrameReader(self.video, self.columns.video_s, self.take.rotate, kept_bytes)

    def locate(self, path: Path) -> None:
        path = (
            path.parent if is_same_input(path.parent, self.run) else path
        )  # a file of a session, or one of its images
        if not is_same_input(path, self.run):
            raise StorageError(f"{path} is not the video that was analysed, {self.run['input']}: its content differs.")
        self.video = path
