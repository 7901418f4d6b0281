"""Loads the corpora whose sheet has a header and a row for each event: CASME II, SAMM, SAMM Long Videos, CAS(ME)³."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fleeting.analysis.evaluation.corpus import Corpus
from fleeting.errors import FleetingError
from fleeting.storage.corpora.builder import CorpusBuilder, CorpusFolder, parse_event_frames, parse_subject
from fleeting.storage.spreadsheets import Row, read_rows

COLUMNS = {  # each with its other names
    "subject": (),
    "filename": (),
    "onset": ("onset frame",),
    "apex": ("apex frame",),
    "offset": ("offset frame",),
    "aus": ("action units", "au"),
    "emotion": ("estimated emotion",),
    "type": (),
    "inducement code": (),
}
REQUIRED_COLUMNS = ("subject", "filename", "onset", "offset")


def _filename(row: Row) -> str:
    return row["filename"]


def _filename_without_event(row: Row) -> str:
    """Return `006_1` for `006_1_2`, which is the second event of that video."""
    return "_".join(row["filename"].split("_")[:2])


@dataclass(frozen=True)
class CorpusLayout:
    """How one of these corpora arranges its folders and its sheet."""

    name: str
    fps: float
    folder_pattern: str  # matches the end of a video's path; its two groups are the subject and the video's own name
    video_in_row: Callable[[Row], str] = _filename  # gives the own name of the video that a row is about
    extra_columns: tuple[str, ...] = ()  # required beside `REQUIRED_COLUMNS`
    tab: str = ""  # the tab to search first
    long_videos: bool = False  # whether a video that has no row counts too, as one with no event

    def name_clip(self, folder: Path) -> str | None:
        """Return a video's name, which is its subject's number, a slash and its own name, or None for other folders."""
        match = re.search(f"/{self.folder_pattern}$", folder.as_posix(), re.IGNORECASE)
        if not match:
            return None
        return f"{parse_subject(match[1])}/{match[2]}"


# In SAMM's patterns the subject is a lookahead, because it is also the start of the video's own name.
LAYOUTS = (
    CorpusLayout("CASME II", fps=200, folder_pattern=r"(sub\d+)/(EP[^/]+)"),
    CorpusLayout(
        "SAMM", fps=200, folder_pattern=r"(?=(\d{3}))(\d{3}_\d+_\d+)", extra_columns=("emotion",), tab="MICRO_ONLY"
    ),
    CorpusLayout(
        "SAMM Long Videos",
        fps=200,
        folder_pattern=r"(?=(\d{3}))(\d{3}_\d+)",
        video_in_row=_filename_without_event,
        extra_columns=("type",),
        tab="FACS_Movement_Only",
        long_videos=True,
    ),
    CorpusLayout("CAS(ME)³", fps=30, folder_pattern=r"(spNO\.\d+)/([^/]+)/color", long_videos=True),
)


def load_layout(corpus_folder: CorpusFolder, layout: CorpusLayout) -> Corpus | None:
    """Load the corpus that has this layout, or return None if the folder holds none of its videos."""
    clips = corpus_folder.find_clips(layout.name_clip)
    if not clips:
        return None

    def read_sheet(path: Path) -> list[Row]:
        return read_rows(path, COLUMNS, REQUIRED_COLUMNS + layout.extra_columns, layout.tab)

    sheet, rows = corpus_folder.read_coding_sheet(layout.name, read_sheet, corpus_folder.sheets)
    builder = CorpusBuilder(layout.name)
    if layout.long_videos:
        for name, clip in clips.items():
            builder.add_clip(name, clip, layout.fps)
    for row in rows:
        with builder.noting_problems(row.place):
            frames = parse_event_frames(row)
            own_name = layout.video_in_row(row)
            name = f"{parse_subject(row['subject'])}/{own_name}".casefold()
            if name not in clips:
                raise FleetingError(f"there is no folder of frames for {own_name} of subject {row['subject']}")
            video = builder.add_clip(name, clips[name], layout.fps)
            kind = "macro" if row["type"].casefold().startswith("macro") else "micro"
            builder.annotate_frames(video, kind, frames, aus=row["aus"], label=row["emotion"])
    return builder.build(sheet)
