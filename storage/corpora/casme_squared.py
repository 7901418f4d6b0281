"""CAS(ME)², whose three tabs have no headers. Each row is known by its content, so they may be separate files too."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fleeting.analysis.learning.corpus import Corpus
from fleeting.storage.corpora.gathering import CorpusBuilder, three_frames
from fleeting.storage.corpora.shelf import CorpusFolder, number_in
from fleeting.storage.files import StorageError
from fleeting.storage.sheets import Row, place, read_tabs

NAME, FPS = "CAS(ME)²", 30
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
    subjects, codes, events, sheets = {}, {}, dict[Path, list[Row]](), set()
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
                raise ValueError(f"there is no folder of frames for {row['name']} of subject {row['index']}")
            onset, apex, offset = three_frames(row)
            video = gathering.video(name, subject, clips[name].footage(FPS))
            numbers = onset, apex, offset or apex or 0
            gathering.mark_frames(video, row["kind"][:5].casefold(), numbers, row["aus"], row["label"])
    return gathering.corpus(*sorted(sheets))
