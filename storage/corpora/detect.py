"""Recognizes which corpus a folder or a spreadsheet is, and loads it. Also reads the MEGC 2019 list of classes."""

from pathlib import Path

from fleeting.analysis.evaluation.corpus import MEGC_CLASSES, Corpus
from fleeting.errors import FleetingError
from fleeting.storage.corpora import casme_samm, casme_squared, smic, user_data
from fleeting.storage.corpora.builder import CorpusFolder, parse_subject
from fleeting.storage.files import StorageError
from fleeting.storage.spreadsheets import describe_row, read_rows, read_tabs

PUBLIC_CORPORA = "SMIC, SMIC-E, CASME II, SAMM, SAMM Long Videos, CAS(ME)², CAS(ME)³"

# The columns, and those of them that are required, by which a public corpus's sheet is recognized.
_PUBLIC_HEADERS = (
    (casme_samm.COLUMNS, (*casme_samm.REQUIRED_COLUMNS, "aus", "emotion")),
    (casme_samm.COLUMNS, (*casme_samm.REQUIRED_COLUMNS, "inducement code")),
    ({"onsetf": ()}, ("onsetf",)),
)

_MEGC_CORPORA = {"casme2": "CASME II", "samm": "SAMM", "smic": "SMIC"}
_MEGC_CLASS_BY_NUMBER = {str(number): name for number, name in enumerate(MEGC_CLASSES)}
_MEGC_EXAMPLE = "casme2,sub01,EP02_01f,1"


def load_corpus(path: Path, fps: float | None = None, coder: str | None = None) -> Corpus:
    """Load a public corpus, a user's table of clips, a simulated corpus, or a folder of reviewed results.

    `path` is a folder or a spreadsheet. `fps` is for a table's videos that state no frame rate, and `coder` chooses
    among reviews.
    """
    if not path.exists():
        raise StorageError(f"{path} does not exist. Check the path.")
    if (path / user_data.SIMULATION).is_file():
        return _load_table(path / user_data.TRUTH, fps)
    if path.is_dir():
        return _load_folder(path, fps, coder)
    if user_data.is_simulated(path) or is_user_table(path):
        return _load_table(path, fps)
    public = _load_public(CorpusFolder(path.parent, chosen_sheet=path))
    if public:
        return public
    return _load_table(path, fps)  # whose error says what the table lacks


def is_user_table(path: Path) -> bool:
    """Return whether a spreadsheet is a user's table of clips, and not the sheet of a public corpus.

    A user's table has a column of videos, and gives its times with units. A bare `onset` marks a public sheet.
    """
    try:
        rows = read_rows(path, user_data.COLUMNS, required=("video",))
    except StorageError:
        return False
    return not any(row["onset"] for row in rows) and not _has_public_header(path)


def _has_public_header(path: Path) -> bool:
    for columns, required in _PUBLIC_HEADERS:
        try:
            return bool(read_rows(path, columns, required))
        except StorageError:
            continue
    return False


def _load_table(sheet: Path, fps: float | None) -> Corpus:
    return user_data.load_user_table(sheet, user_data.make_video_finder(sheet.parent, fps))


def _load_folder(folder: Path, fps: float | None, coder: str | None) -> Corpus:
    """Load a folder as a public corpus, or else as reviewed results, or else by the one table of clips in it."""
    corpus_folder = CorpusFolder(folder)
    if public := _load_public(corpus_folder):
        return public
    if reviewed := user_data.load_reviewed_sessions(corpus_folder, coder):
        return reviewed
    tables = [sheet for sheet in corpus_folder.sheets if sheet.parent == folder and is_user_table(sheet)]
    if len(tables) == 1:
        return _load_table(tables[0], fps)
    raise StorageError(
        f"{folder} is laid out as none of {PUBLIC_CORPORA}, and holds no reviewed sessions. For your own clips, name a "
        "table with the columns video and subject."
    )


def _load_public(corpus_folder: CorpusFolder) -> Corpus | None:
    """Load the one public corpus that a folder holds, or return None if it holds none."""
    attempts = [
        *(casme_samm.load_layout(corpus_folder, layout) for layout in casme_samm.LAYOUTS),
        casme_squared.load_casme_squared(corpus_folder),
        smic.load_smic(corpus_folder),
        smic.load_smic_extended(corpus_folder),
    ]
    corpora = [corpus for corpus in attempts if corpus]
    if len(corpora) > 1:
        path = corpus_folder.chosen_sheet or corpus_folder.root
        raise StorageError(f"{path} holds {' and '.join(corpus.name for corpus in corpora)}. Name each one's folder.")
    return corpora[0] if corpora else None


def read_megc_list(path: Path) -> dict[tuple[str, str], str]:
    """Read rows such as `casme2,sub01,EP02_01f,1`, and return each class by the names of its corpus and video."""
    classes = {}
    for tab, rows in read_tabs(path).items():
        for number, row in enumerate(rows, 1):
            if len(row) < 4 or row[0].casefold() not in _MEGC_CORPORA:
                continue
            short_name, subject, video, class_number = row[:4]
            corpus = _MEGC_CORPORA[short_name.casefold()]
            try:
                name = _megc_video_name(corpus, subject, video)
                classes[corpus, name] = _MEGC_CLASS_BY_NUMBER[class_number.removesuffix(".0")]
            except (FleetingError, KeyError) as error:
                raise StorageError(f"{describe_row(path, tab, number)} is not like {_MEGC_EXAMPLE}.") from error
    if not classes:
        raise StorageError(f"{path} has no row like {_MEGC_EXAMPLE}.")
    return classes


def _megc_video_name(corpus: str, subject: str, video: str) -> str:
    """Return the name that a corpus's loader gives to a video of the MEGC list."""
    if corpus == "SMIC":
        return smic.normalize_clip_name(video) or ""
    return f"{parse_subject(subject)}/{video.casefold()}"
