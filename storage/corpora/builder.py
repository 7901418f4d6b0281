"""What the loaders of all corpora share.

`CorpusFolder` finds the spreadsheets and the folders of frames under a corpus's folder. `CorpusBuilder` turns the
spreadsheet's rows into annotations on videos, and records each row that cannot be right as a problem.
"""

import hashlib
import math
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from fleeting.analysis.action_units import parse_annotation
from fleeting.analysis.evaluation.corpus import (
    NONE,
    UNSURE,
    Annotation,
    Corpus,
    LabelledVideo,
    VideoInfo,
    boundaries_from_apex,
)
from fleeting.camera.files.images import find_numbered_images
from fleeting.camera.files.options import InputOptions
from fleeting.errors import FleetingError
from fleeting.storage.files import StorageError
from fleeting.storage.spreadsheets import SUFFIXES, Row

MAX_FOLDER_DEPTH = 7
MAX_SHEET_DEPTH = 2
MAX_FOLDERS = 50_000

NO_APEX = ("", "/", "?", "-", "-1", "-1.0", "0", "0.0", "na", "n/a", "nan")  # how sheets say that none was marked
TRAINING_KINDS = "micro", "macro", NONE  # the kinds of annotation that become training samples
UNKNOWN_LENGTH_S = 1  # how much is marked as unsure after an onset that has no usable offset


@dataclass(frozen=True)
class FrameFolder:
    """A video that is stored as a folder of numbered images."""

    folder: Path
    first_number: int
    last_number: int
    cropped: bool  # whether it is the corpus's copy that is cropped to the face

    def video_info(self, fps: float) -> VideoInfo:
        """Describe the video, given the corpus's frame rate."""
        duration_s = (self.last_number - self.first_number) / fps
        return VideoInfo(self.folder, fps, duration_s, first_number=self.first_number, options=InputOptions(fps))


class CorpusFolder:
    """The subfolders and spreadsheets under `root`. `chosen_sheet` is the spreadsheet that the user named, if any."""

    def __init__(self, root: Path, chosen_sheet: Path | None = None) -> None:
        self.root = root
        self.chosen_sheet = chosen_sheet
        self.sheets: list[Path] = []
        self.folders: list[Path] = []
        for parent, subfolders, files in os.walk(root, followlinks=True):
            folder = Path(parent)
            self.folders.append(folder)
            if len(self.folders) > MAX_FOLDERS:
                raise FleetingError(f"{root} holds over {MAX_FOLDERS:,} folders. Name the corpus's own.")
            depth = len(folder.relative_to(root).parts)
            if depth <= MAX_SHEET_DEPTH:
                self.sheets += [folder / name for name in sorted(files) if _is_sheet(name)]
            if depth < MAX_FOLDER_DEPTH:
                subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__MACOSX")))
            else:
                subfolders.clear()

    def find_clips(self, name_clip: Callable[[Path], str | None]) -> dict[str, FrameFolder]:
        """Return the folders of frames for which `name_clip` gives a name, by that name in lower case.

        Where a corpus has several copies of a clip, the longest is used. Of equally long ones, an uncropped one is.
        """
        clips = []
        for folder in self.folders:
            name = name_clip(folder)
            if not name:
                continue
            images = find_numbered_images(folder)
            if len(images) > 1:
                cropped = images[min(images)].name.lower().startswith("reg_")
                clips.append((name.casefold(), FrameFolder(folder, min(images), max(images), cropped)))

        def preference(named_clip: tuple[str, FrameFolder]) -> tuple[int, bool]:
            _, clip = named_clip
            return clip.last_number - clip.first_number, not clip.cropped

        return dict(sorted(clips, key=preference))  # of those with the same name, the last is kept

    def read_coding_sheet(
        self, corpus_name: str, read: Callable[[Path], list[Row]], candidates: list[Path]
    ) -> tuple[Path, list[Row]]:
        """Return the chosen sheet, or else the one of `candidates` that `read` accepts, together with its rows."""
        if self.chosen_sheet:
            return self.chosen_sheet, read(self.chosen_sheet)
        readable = {}
        faults = []
        for sheet in candidates:
            try:
                readable[sheet] = read(sheet)
            except StorageError as error:
                faults.append(str(error))
        if len(readable) > 1:
            raise ambiguous_sheets_error(corpus_name, list(readable))
        if not readable:
            advice = " ".join(faults[:2]) or "Put it there."
            raise StorageError(f"{self.root} has {corpus_name}'s frames, but not its sheet. {advice}")
        return readable.popitem()


def _is_sheet(file_name: str) -> bool:
    """Return whether a file is a spreadsheet, and neither hidden nor one of Excel's lock files."""
    return file_name.lower().endswith(SUFFIXES) and not file_name.startswith((".", "~$"))


def ambiguous_sheets_error(corpus_name: str, sheets: list[Path]) -> StorageError:
    """Return the error for a folder in which several spreadsheets could be the corpus's own."""
    names = " and ".join(map(str, sheets))
    return StorageError(f"{names} could each be {corpus_name}'s sheet. Name one as the corpus.")


class EventFrames(NamedTuple):
    """An event's frames, as the corpus numbers them."""

    onset: int
    apex: int | None
    offset: int


def parse_frame(row: Row, column: str) -> int:
    """Return a cell as a frame number. Some sheets have fractions, of which halves are rounded up."""
    number = row.number(column)
    if number is None:
        raise FleetingError(f"{column} is empty")
    return math.floor(number + 0.5)


def parse_event_frames(row: Row) -> EventFrames:
    """Return the frames in a row's `onset`, `apex` and `offset` columns."""
    onset = parse_frame(row, "onset")
    apex = None if row["apex"].casefold() in NO_APEX else parse_frame(row, "apex")
    return EventFrames(onset, apex, parse_frame(row, "offset"))


def parse_subject(name: str) -> str:
    """Return the number in a subject's name. For example, `sub01`, `s1`, `001` and `spNO.1` all give "1"."""
    digits = re.search(r"[0-9]{1,9}", name)
    if not digits:
        raise FleetingError(f"the subject, {name!r}, has no number")
    return str(int(digits[0]))


class CorpusBuilder:
    """Collects a corpus's videos, their annotations, and the problems of the rows that were left out."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._videos: dict[str, LabelledVideo] = {}
        self._annotations: dict[str, list[Annotation]] = {}  # by the video's name
        self._problems: list[str] = []

    @contextmanager
    def noting_problems(self, place: str) -> Iterator[None]:
        """Record a `FleetingError` in the block as a problem at `place`, so that loading goes on with the next row."""
        try:
            yield
        except FleetingError as error:
            self._problems.append(f"{place}: {str(error).removesuffix('.')}.")

    def add_video(self, name: str, subject: str, info: VideoInfo) -> LabelledVideo:
        """Return the video of this name, and add it first if it is new."""
        video = self._videos.setdefault(name, LabelledVideo(name, subject, info, corpus=self._name))
        if video.subject != subject:
            raise FleetingError(f"{name} is of subject {subject} here, and of {video.subject} in an earlier row")
        return video

    def add_clip(self, name: str, clip: FrameFolder, fps: float) -> LabelledVideo:
        """Do as `add_video` for a public corpus's clip, whose name is its subject, a slash, and its own name."""
        subject, _, _ = name.partition("/")
        return self.add_video(name, subject, clip.video_info(fps))

    def annotate(self, video: LabelledVideo, annotation: Annotation) -> None:
        """Add an annotation, cut to the video's ends, or raise `FleetingError` if it cannot be right.

        If its times are out of order, something probably did happen there, so that interval is marked as unsure.
        """
        annotations = self._annotations.setdefault(video.name, [])
        onset, apex_start, apex_end, offset = (
            min(max(time_s, 0), video.info.duration_s) for time_s in annotation.boundaries_s
        )
        for_training = annotation.kind in TRAINING_KINDS

        if not for_training and not onset < offset and annotation.onset_s <= annotation.offset_s:
            return  # too brief to matter, or just past the last frame
        if not annotation.onset_s < annotation.offset_s:
            annotations.append(Annotation(UNSURE, (onset, onset, onset, onset + UNKNOWN_LENGTH_S)))
            raise FleetingError("the offset is not after the onset")
        if for_training and offset - onset < annotation.duration_s / 2:
            raise FleetingError(f"most of it lies outside the frames of {video.info.path.name}")
        if list(annotation.boundaries_s) != sorted(annotation.boundaries_s):
            annotations.append(Annotation(UNSURE, (onset, onset, offset, offset)))
            raise FleetingError("the apex is outside its onset and offset")

        clipped = replace(annotation, boundaries_s=(onset, apex_start, apex_end, offset))
        if clipped in annotations:
            raise FleetingError("it repeats an earlier row")
        annotations.append(clipped)

    def annotate_frames(
        self, video: LabelledVideo, kind: str, frames: EventFrames, *, aus: str = "", label: str = ""
    ) -> None:
        """Do as `annotate` for an event that is given in the corpus's frame numbers."""
        info = video.info
        apex_s = None if frames.apex is None else info.time_s(frames.apex)
        boundaries_s = boundaries_from_apex(info.time_s(frames.onset), apex_s, info.time_s(frames.offset))
        self.annotate(video, Annotation(kind, boundaries_s, parse_annotation(aus), label.casefold()))

    def build(self, *sheets: Path, simulated: bool = False) -> Corpus:
        """Return the corpus. `sheets` are the files that its labels came from, whose digests it records."""
        videos = []
        for name, video in sorted(self._videos.items()):
            annotations = sorted(self._annotations.get(name, ()), key=lambda annotation: annotation.boundaries_s)
            videos.append(replace(video, annotations=tuple(annotations)))
        digests = {sheet.name: hashlib.sha256(sheet.read_bytes()).hexdigest() for sheet in sheets}
        return Corpus(self._name, videos, self._problems, digests, simulated=simulated)
