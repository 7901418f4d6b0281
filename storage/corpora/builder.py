"""What every loader shares: rows become marks on videos, and a row that cannot be right becomes a problem.

The sheets and the folders of frames under a corpus's folder.
"""

import hashlib
import math
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from fleeting.analysis.action_units import parse_units
from fleeting.analysis.evaluation.corpus import (
    NONE,
    UNSURE,
    Annotation,
    Corpus,
    LabelledVideo,
    VideoInfo,
    boundaries_from_apex,
)
from fleeting.camera.files.images import numbered_images
from fleeting.camera.files.options import InputOptions
from fleeting.errors import FleetingError
from fleeting.storage.spreadsheets import SUFFIXES, Row

DEEPEST = 7
SHEETS_DEEPEST = 2
MAX_FOLDERS = 50_000


@dataclass(frozen=True)
class FrameFolder:
    folder: Path
    first: int
    last: int
    cropped: bool

    def footage(self, fps: float) -> VideoInfo:
        return VideoInfo(self.folder, fps, (self.last - self.first) / fps, self.first, InputOptions(fps))


def number_in(name: str) -> str:
    """`sub01`, `s1`, `001` and `spNO.1` are all subject 1."""
    if not (digits := re.search(r"[0-9]{1,9}", name)):
        raise FleetingError(f"the subject, {name!r}, has no number")
    return str(int(digits[0]))


class CorpusFolder:
    """`sheet` is the one to use, where the folder holds several."""

    def __init__(self, root: Path, sheet: Path | None = None) -> None:
        self.root = root
        self.sheets = list[Path]()
        self.folders = list[Path]()
        for place, folders, files in os.walk(root, followlinks=True):
            depth = len(Path(place).relative_to(root).parts)
            folders[:] = sorted(name for name in folders if depth < DEEPEST and not name.startswith((".", "__MACOSX")))
            self.folders.append(Path(place))
            if len(self.folders) > MAX_FOLDERS:
                raise FleetingError(f"{root} holds over {MAX_FOLDERS:,} folders. Name the corpus's own.")
            if depth <= SHEETS_DEEPEST:
                tables = (
                    name for name in files if name.lower().endswith(SUFFIXES) and not name.startswith((".", "~$"))
                )
                self.sheets += [Path(place, name) for name in sorted(tables)]
        self.named = sheet

    def clips(self, name_of: Callable[[Path], str | None]) -> dict[str, FrameFolder]:
        """The folders that `name_of` knows, by that name in lower case. Of copies, the longest and uncropped one."""
        ranked = sorted(self._named(name_of), key=lambda item: (item[1].last - item[1].first, not item[1].cropped))
        return dict(ranked)

    def _named(self, name_of: Callable[[Path], str | None]) -> Iterator[tuple[str, FrameFolder]]:
        for folder in self.folders:
            if (name := name_of(folder)) and len(images := numbered_images(folder)) > 1:
                cropped = images[min(images)].name.lower().startswith("reg_")
                yield name.casefold(), FrameFolder(folder, min(images), max(images), cropped)


NO_APEX = ("", "/", "?", "-", "-1", "-1.0", "0", "0.0", "na", "n/a", "nan")
_LEARNT = "micro", "macro", NONE


class CorpusBuilder:
    def __init__(self, name: str) -> None:
        self._name = name
        self._videos: dict[str, LabelledVideo] = {}
        self._marks: dict[str, list[Annotation]] = {}
        self.problems: list[str] = []

    @contextmanager
    def row(self, place: str) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            self.problems.append(f"{place}: {str(error).removesuffix('.')}.")

    def video(self, name: str, subject: str, footage: VideoInfo) -> LabelledVideo:
        known = self._videos.setdefault(name, LabelledVideo(name, subject, footage, corpus=self._name))
        if known.subject != subject:
            raise FleetingError(f"{name} is of subject {subject} here, and of {known.subject} in an earlier row")
        return known

    def mark(self, video: LabelledVideo, mark: Annotation) -> None:
        """What reaches past the video's ends is cut to them, unless that is most of it."""
        onset, start, end, offset = (min(max(time, 0), video.footage.seconds) for time in mark.boundaries_s)
        marks = self._marks.setdefault(video.name, [])
        if mark.kind not in _LEARNT and not onset < offset and mark.onset_s <= mark.offset_s:
            return  # too brief to matter, or just past the last frame
        if not mark.onset_s < mark.offset_s:
            marks.append(Annotation(UNSURE, (onset, onset, onset, onset + 1)))
            raise FleetingError("the offset is not after the onset")
        if offset - onset < (mark.offset_s - mark.onset_s) / 2 and mark.kind in _LEARNT:
            raise FleetingError(f"most of it lies outside the frames of {video.footage.path.name}")
        if list(mark.boundaries_s) != sorted(mark.boundaries_s):
            marks.append(Annotation(UNSURE, (onset, onset, offset, offset)))
            raise FleetingError("the apex is outside its onset and offset")
        if (cut := replace(mark, boundaries_s=(onset, start, end, offset))) in marks:
            raise FleetingError("it repeats an earlier row")
        marks.append(cut)

    def mark_frames(
        self, video: LabelledVideo, kind: str, numbers: tuple[int, int | None, int], aus: str = "", label: str = ""
    ) -> None:
        onset, apex, offset = numbers
        time_s = video.footage.time_s
        times = boundaries_from_apex(time_s(onset), None if apex is None else time_s(apex), time_s(offset))
        self.mark(video, Annotation(kind, times, parse_units(aus), label.casefold()))

    def corpus(self, *sheets: Path, simulated: bool = False) -> Corpus:
        videos = [
            replace(video, marks=tuple(sorted(self._marks.get(name, ()), key=lambda mark: mark.boundaries_s)))
            for name, video in sorted(self._videos.items())
        ]
        digests = {sheet.name: hashlib.sha256(sheet.read_bytes()).hexdigest() for sheet in sheets}
        return Corpus(self._name, videos, self.problems, digests, simulated)


def frame(row: Row, column: str) -> int:
    """Halves round up."""
    if (number := row.number(column)) is None:
        raise FleetingError(f"{column} is empty")
    return math.floor(number + 0.5)


def three_frames(row: Row) -> tuple[int, int | None, int]:
    return frame(row, "onset"), None if row["apex"].casefold() in NO_APEX else frame(row, "apex"), frame(row, "offset")
