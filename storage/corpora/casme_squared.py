"""Loads CAS(ME)², whose workbook has three tabs and no headers.

One tab lists the events. It names subjects and videos differently from the folders, and the two tabs of "naming rules"
translate. Each row is recognized by its content, so the tabs may also be separate files.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from fleeting.analysis.evaluation.corpus import Corpus
from fleeting.errors import FleetingError
from fleeting.storage.corpora.builder import (
    CorpusBuilder,
    CorpusFolder,
    ambiguous_sheets_error,
    parse_event_frames,
    parse_subject,
)
from fleeting.storage.files import StorageError
from fleeting.storage.spreadsheets import Row, describe_row, read_tabs

NAME = "CAS(ME)²"
FPS = 30
EVENT_COLUMNS = ("index", "name", "onset", "apex", "offset", "aus", "label", "kind")

# These match the start of a row, in lower case and with tabs between its cells.
_EVENT_ROW = r"([^\t]*\t){7}m[ia]cro.expression"
_SUBJECT_ROW = r"[\d.]+\ts(?P<subject>\d{1,9})\t(?P<index>\d{1,9})"  # such as 15, s15, 1
_STIMULUS_ROW = r"(?P<code>\d{3,4})(?:\.0)?\t(?P<stimulus>[a-z]+\d+)(\t|$)"  # such as 0101, disgust1


@dataclass
class _Tables:
    """The content of the three tabs."""

    events: list[Row] = field(default_factory=list)
    subject_by_index: dict[int, str] = field(default_factory=dict)  # naming rule 1
    code_by_stimulus: dict[str, str] = field(default_factory=dict)  # naming rule 2
    sheets: set[Path] = field(default_factory=set)  # the files that these came from


def load_casme_squared(corpus_folder: CorpusFolder) -> Corpus | None:
    """Load CAS(ME)², or return None if the folder holds none of its videos."""
    clips = corpus_folder.find_clips(_name_clip)
    if not clips:
        return None
    tables = _read_tables(corpus_folder)
    builder = CorpusBuilder(NAME)
    videos = {name: builder.add_clip(name, clip, FPS) for name, clip in clips.items()}
    for row in tables.events:
        with builder.noting_problems(row.place):
            subject = tables.subject_by_index.get(int(parse_subject(row["index"])))
            stimulus, _, _ = row["name"].casefold().partition("_")
            video = videos.get(f"{subject}/{tables.code_by_stimulus.get(stimulus)}")
            if video is None:
                raise FleetingError(f"there is no folder of frames for {row['name']} of subject {row['index']}")
            frames = parse_event_frames(row)
            if frames.offset == 0:  # none was marked, so the event is taken to end at its apex
                frames = frames._replace(offset=frames.apex or 0)
            kind = row["kind"][: len("micro")].casefold()  # "micro" or "macro"
            builder.annotate_frames(video, kind, frames, aus=row["aus"], label=row["label"])
    return builder.build(*sorted(tables.sheets))


def _name_clip(folder: Path) -> str | None:
    """Return `15/0101` for a folder such as `s15/15_0101disgustingteeth`, and None for any other."""
    match = re.search(r"/s(\d+)/\d+_(\d{4})[^/]*$", folder.as_posix().lower())
    if not match:
        return None
    return f"{int(match[1])}/{match[2]}"


def _read_tables(corpus_folder: CorpusFolder) -> _Tables:
    """Sort the rows of all the folder's sheets into the three tables. Raise `StorageError` if one is missing."""
    tables = _Tables()
    events_by_sheet: dict[Path, list[Row]] = {}
    for sheet, place, cells in _read_all_rows(corpus_folder):
        line = "\t".join(cells).casefold()
        if re.match(_EVENT_ROW, line) and corpus_folder.chosen_sheet in (None, sheet):
            row = Row(place, dict.fromkeys(EVENT_COLUMNS, "") | dict(zip(EVENT_COLUMNS, cells, strict=False)))
            events_by_sheet.setdefault(sheet, []).append(row)
        elif match := re.match(_SUBJECT_ROW, line):
            tables.subject_by_index[int(match["index"])] = str(int(match["subject"]))
        elif match := re.match(_STIMULUS_ROW, line):
            tables.code_by_stimulus[match["stimulus"]] = match["code"].zfill(4)
        else:
            continue
        tables.sheets.add(sheet)

    if len(events_by_sheet) > 1:
        raise ambiguous_sheets_error(NAME, list(events_by_sheet))
    tables.events = next(iter(events_by_sheet.values()), [])
    parts = {"events": tables.events, "naming rule1": tables.subject_by_index, "naming rule2": tables.code_by_stimulus}
    for title, content in parts.items():
        if not content:
            raise StorageError(
                f"{corpus_folder.root} has {NAME}'s frames, but no sheet with its {title}. Put it there."
            )
    return tables


def _read_all_rows(corpus_folder: CorpusFolder) -> Iterator[tuple[Path, str, list[str]]]:
    """Yield the file, the place and the cells of every row of every sheet."""
    for sheet in corpus_folder.sheets:
        try:
            tabs = read_tabs(sheet)
        except StorageError:  # such as a read-me; if the file was needed, its table is reported as missing
            continue
        for tab, rows in tabs.items():
            for number, cells in enumerate(rows, 1):
                yield sheet, describe_row(sheet, tab, number), cells
