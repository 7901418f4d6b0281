"""Tells which corpus a folder or a sheet is."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fleeting.analysis.evaluation.corpus import MEGC_CLASSES, Corpus
from fleeting.storage.corpora import casme_samm, smic, user_data
from fleeting.storage.corpora.builder import CorpusFolder, number_in
from fleeting.storage.files import StorageError
from fleeting.storage.spreadsheets import place, read_rows, read_tabs

KNOWN = "SMIC, SMIC-E, CASME II, SAMM, SAMM Long Videos, CAS(ME)², CAS(ME)³"
_MEGC_NAMES = {"casme2": "CASME II", "samm": "SAMM", "smic": "SMIC"}


def is_own_table(path: Path) -> bool:
    """The public corpora's sheets name no units for their times, and no `video`."""
    with suppress(StorageError):
        rows = read_rows(path, user_data.COLUMNS, ("video",))
        return not any(row["onset"] for row in rows) and not _has_public_header(path)
    return False


def _has_public_header(path: Path) -> bool:
    for columns, needed in (
        (casme_samm.COLUMNS, (*casme_samm.NEEDED, "aus", "emotion")),
        (casme_samm.COLUMNS, (*casme_samm.NEEDED, "inducement code")),
        ({"onsetf": ()}, ("onsetf",)),
    ):
        with suppress(StorageError):
            return bool(read_rows(path, columns, needed))
    return False


def _public(shelf: CorpusFolder) -> Iterator[Corpus | None]:
    for edition in casme_samm.EDITIONS:
        yield casme_samm.load_edition(shelf, edition)
    yield from (load(shelf) for load in (casme_samm.load_casme_squared, smic.load_smic, smic.load_smic_extended))


def load_corpus(path: Path, fps: float | None = None, coder: str | None = None) -> Corpus:
    """`fps` is for a table's videos that state no rate, and `coder` chooses among reviews."""
    if not path.exists():
        raise StorageError(f"{path} does not exist. Check the path.")
    if (path / user_data.SIMULATION).is_file():
        path = path / user_data.TRUTH
    if path.name == user_data.TRUTH and path.with_name(user_data.SIMULATION).is_file():
        return user_data.load_user_table(path, user_data.beside(path.parent, fps))
    own = path.is_file() and is_own_table(path)
    shelf = None if own else CorpusFolder(path) if path.is_dir() else CorpusFolder(path.parent, path)
    found = [corpus for corpus in _public(shelf) if corpus] if shelf else []
    if len(found) > 1:
        raise StorageError(f"{path} holds {' and '.join(corpus.name for corpus in found)}. Name each one's folder.")
    if found:
        return found[0]
    if shelf is None or path.is_file():
        return user_data.load_user_table(path, user_data.beside(path.parent, fps))
    if reviewed := user_data.load_reviewed_sessions(shelf, coder):
        return reviewed
    if len(tables := [sheet for sheet in shelf.sheets if sheet.parent == path and is_own_table(sheet)]) == 1:
        return load_corpus(tables[0], fps)
    raise StorageError(
        f"{path} is laid out as none of {KNOWN}, and holds no reviewed sessions. For your own clips, name a table with "
        "the columns video and subject."
    )


def read_megc_list(path: Path) -> dict[tuple[str, str], str]:
    """Rows such as `casme2,sub01,EP02_01f,1`, as the class of each (corpus, video)."""
    classes = {}
    for tab, rows in read_tabs(path).items():
        for number, row in enumerate(rows, 1):
            if len(row) < 4 or (corpus := _MEGC_NAMES.get(row[0].casefold())) is None:
                continue
            try:
                name = smic.clip_name(row[2]) if corpus == "SMIC" else f"{number_in(row[1])}/{row[2].casefold()}"
                classes[corpus, name or ""] = MEGC_CLASSES[("0", "1", "2").index(row[3].removesuffix(".0"))]
            except ValueError as error:
                raise StorageError(f"{place(path, tab, number)} is not like casme2,sub01,EP02_01f,1.") from error
    if not classes:
        raise StorageError(f"{path} has no row like casme2,sub01,EP02_01f,1.")
    return classes
