"""The corpora whose sheet has a header and a row for each event: CASME II, SAMM, SAMM Long Videos and CAS(ME)³.

CAS(ME)², whose three tabs have no headers. Each row is known by its content, so they may be separate files too.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fleeting.analysis.evaluation.corpus import Corpus
from fleeting.errors import FleetingError
from fleeting.storage.corpora.builder import CorpusBuilder, CorpusFolder, number_in, three_frames
from fleeting.storage.files import StorageError
from fleeting.storage.spreadsheets import Row, place, read_rows, read_tabs

COLUMNS = {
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
NEEDED = ("subject", "filename", "onset", "offset")


@dataclass(frozen=True)
class Edition:
    """A video's name is its subject's number, a slash, and its own name."""

    name: str
    fps: float
    folder: str  # a pattern for the end of a video's path, whose two groups are its subject and its own name
    own_name: Callable[[Row], str] = lambda row: row["filename"]
    also_needed: tuple[str, ...] = ()
    tab: str = ""
    whole: bool = False  # every video counts, also one with no row

    def name_of(self, folder: Path) -> str | None:
        found = re.search(f"/{self.folder}$", folder.as_posix(), re.IGNORECASE)
        return found and f"{number_in(found[1])}/{found[2]}"


def _first_two_parts(row: Row) -> str:
    return "_".join(row["filename"].split("_")[:2])


EDITIONS = (
    Edition("CASME II", 200, r"(sub\d+)/(EP[^/]+)"),
    Edition("SAMM", 200, r"(?=(\d{3}))(\d{3}_\d+_\d+)", tab="MICRO_ONLY", also_needed=("emotion",)),
    Edition(
        "SAMM Long Videos",
        200,
        r"(?=(\d{3}))(\d{3}_\d+)",
        _first_two_parts,
        ("type",),
        "FACS_Movement_Only",
        whole=True,
    ),
    Edition("CAS(ME)³", 30, r"(spNO\.\d+)/([^/]+)/color", whole=True),
)


def one_sheet(
    shelf: CorpusFolder, name: str, read: Callable[[Path], list[Row]], among: list[Path]
) -> tuple[Path, list[Row]]:
    """The sheet that `read` makes sense of."""
    if shelf.named:
        return shelf.named, read(shelf.named)
    readable = {}
    faults = []
    for sheet in among:
        try:
            readable[sheet] = read(sheet)
        except StorageError as error:
            faults.append(str(error))
    if len(readable) > 1:
        raise StorageError(f"{' and '.join(map(str, readable))} could each be {name}'s sheet. Name one as the corpus.")
    if not readable:
        raise StorageError(
            f"{shelf.root} has {name}'s frames, but not its sheet. {' '.join(faults[:2]) or 'Put it there.'}"
        )
    return readable.popitem()


def load_edition(shelf: CorpusFolder, edition: Edition) -> Corpus | None:
    if not (clips := shelf.clips(edition.name_of)):
        return None
    needed = NEEDED + edition.also_needed
    sheet, rows = one_sheet(shelf, edition.name, lambda s: read_rows(s, COLUMNS, needed, edition.tab), shelf.sheets)
    gathering = CorpusBuilder(edition.name)
    for name, clip in clips.items() if edition.whole else ():
        gathering.video(name, name.partition("/")[0], clip.footage(edition.fps))
    for row in rows:
        with gathering.row(row.place):
            numbers = three_frames(row)
            subject = number_in(row["subject"])
            if (name := f"{subject}/{edition.own_name(row)}".casefold()) not in clips:
                raise FleetingError(
                    f"there is no folder of frames for {edition.own_name(row)} of subject {row['subject']}"
                )
            video = gathering.video(name, subject, clips[name].footage(edition.fps))
            kind = "macro" if row["type"].casefold().startswith("macro") else "micro"
            gathering.mark_frames(video, kind, numbers, row["aus"], row["emotion"])
    return gathering.corpus(sheet)


NAME = "CAS(ME)²"
FPS = 30
_COLUMNS = ("index", "name", "onset", "apex", "offset", "aus", "label", "kind")


def _name_of(folder: Path) -> str | None:
    found = re.search(r"/s(\d+)/\d+_(\d{4})[^/]*$", folder.as_posix().lower())
    return found and f"{int(found[1])}/{found[2]}"


def _rows(shelf: CorpusFolder) -> Iterator[tuple[Path, str, list[str]]]:
    for sheet in shelf.sheets:
        with suppress(StorageError):  # such as a read-me; a sheet that is needed is missed below
            for tab, rows in read_tabs(sheet).items():
                yield from ((sheet, place(sheet, tab, number), row) for number, row in enumerate(rows, 1))


def load_casme_squared(shelf: CorpusFolder) -> Corpus | None:
    if not (clips := shelf.clips(_name_of)):
        return None
    subjects = {}
    codes = {}
    events = dict[Path, list[Row]]()
    sheets = set()
    for sheet, where, cells in _rows(shelf):
        line = "\t".join(cells).casefold()
        if re.match(r"([^\t]*\t){7}m[ia]cro.expression", line) and shelf.named in (None, sheet):
            events.setdefault(sheet, []).append(Row(where, dict(zip(_COLUMNS, cells, strict=False))))
        elif found := re.match(r"[\d.]+\ts(\d+)\t(\d+)", line):
            subjects[int(found[2])] = str(int(found[1]))
        elif found := re.match(r"(\d{3,4})(?:\.0)?\t([a-z]+\d+)(\t|$)", line):
            codes[found[2]] = found[1].zfill(4)
        else:
            continue
        sheets.add(sheet)
    if len(events) > 1:
        raise StorageError(f"{' and '.join(map(str, events))} could each be {NAME}'s sheet. Name one as the corpus.")
    for part, what in (events, "events"), (subjects, "naming rule1"), (codes, "naming rule2"):
        if not part:
            raise StorageError(f"{shelf.root} has {NAME}'s frames, but no sheet with its {what}. Put it there.")
    gathering = CorpusBuilder(NAME)
    for name, clip in clips.items():
        gathering.video(name, name.partition("/")[0], clip.footage(FPS))
    for row in events.popitem()[1]:
        with gathering.row(row.place):
            subject = subjects.get(int(number_in(row["index"])), "")
            if (name := f"{subject}/{codes.get(row['name'].casefold().partition('_')[0])}") not in clips:
                raise FleetingError(f"there is no folder of frames for {row['name']} of subject {row['index']}")
            onset, apex, offset = three_frames(row)
            video = gathering.video(name, subject, clips[name].footage(FPS))
            numbers = onset, apex, offset or apex or 0
            gathering.mark_frames(video, row["kind"][:5].casefold(), numbers, row["aus"], row["label"])
    return gathering.corpus(*sorted(sheets))
