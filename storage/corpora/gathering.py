"""What every loader shares: rows become marks on videos, and a row that cannot be right becomes a problem."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from fleeting.analysis.action_units import parse_units
from fleeting.analysis.learning.corpus import (
    NONE,
    UNSURE,
    Annotation,
    Corpus,
    LabelledVideo,
    VideoInfo,
    boundaries_from_apex,
)
from fleeting.storage.sheets import Row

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
            raise ValueError(f"{name} is of subject {subject} here, and of {known.subject} in an earlier row")
        return known

    def mark(self, video: LabelledVideo, mark: Annotation) -> None:
        """What reaches past the video's ends is cut to them, unless that is most of it."""
        onset, start, end, offset = (min(max(time, 0), video.footage.seconds) for time in mark.boundaries_s)
        marks = self._marks.setdefault(video.name, [])
        if mark.kind not in _LEARNT and not onset < offset and mark.onset_s <= mark.offset_s:
            return  # too brief to matter, or just past the last frame
        if not mark.onset_s < mark.offset_s:
            marks.append(Annotation(UNSURE, (onset, onset, onset, onset + 1)))
            raise ValueError("the offset is not after the onset")
        if offset - onset < (mark.offset_s - mark.onset_s) / 2 and mark.kind in _LEARNT:
            raise ValueError(f"most of it lies outside the frames of {video.footage.path.name}")
        if list(mark.boundaries_s) != sorted(mark.boundaries_s):
            marks.append(Annotation(UNSURE, (onset, onset, offset, offset)))
            raise ValueError("the apex is outside its onset and offset")
        if (cut := replace(mark, boundaries_s=(onset, start, end, offset))) in marks:
            raise ValueError("it repeats an earlier row")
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
        raise ValueError(f"{column} is empty")
    return math.floor(number + 0.5)


def three_frames(row: Row) -> tuple[int, int | None, int]:
    return frame(row, "onset"), None if row["apex"].casefold() in NO_APEX else frame(row, "apex"), frame(row, "offset")
