"""`fleeting.export`, which decides which files are made from a results folder or a study, and where they go.

Each format's module is imported only when that format is asked for, since their libraries are slow to load.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path

from fleeting.analysis.events import Event
from fleeting.app.arguments import validate_flag, validate_path
from fleeting.app.exports.events import ReviewedEvents, timeline_id
from fleeting.app.study.tables import StudyTables
from fleeting.errors import FleetingError
from fleeting.storage.files import StorageError, atomic_write, check_new
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.run_info import REPORT, RUN
from fleeting.storage.study import (
    ALL_EVENTS,
    ALL_TRIALS,
    StudyMember,
    StudyMembers,
    find_member,
    find_results,
    without_demos,
)
from fleeting.validation import as_number

FORMATS = "elan", "boris", "xlsx", "csv", "clips", "overlay", "report", "tables"
STUDY_FORMATS = "xlsx", "tables"  # for a study, these cover all of its videos at once
DEFAULT_FOLDER = "exports"
MAX_SLOW = 100


@dataclass(frozen=True)
class ExportRequest:
    """The formats to write, and the options that `export` describes."""

    formats: list[str]
    coder: str | None = None
    slow: float = 8
    pictures: bool | None = None
    overwrite: bool = False


def export(
    results: str | PathLike[str],
    to: str | Iterable[str],
    out: str | PathLike[str] | None = None,
    *,
    coder: str | None = None,
    slow: float = 8,
    pictures: bool | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Write results, as they were reviewed, in the formats of other tools.

    If some files cannot be made, the others still are, and then the first failure is raised.

    Parameters
    ----------
    results : path
        A results folder, a recorded session, or the folder of a whole study.
    to : str or iterable of str
        Any of "elan", "boris", "xlsx", "csv", "clips", "overlay", "report" and "tables", or "all". One string may
        hold several, with commas between them. For a study, "xlsx" and "tables" cover all of its videos at once.
    out : path, optional
        The folder to write to. The default is ``exports`` inside each results folder, or inside the study's.
    coder : str, optional
        Whose review to export. The default is the adjudicated review, or else the only one, or else the detections.
    slow : float, default 8
        How many times slower than life the clips play, from 1 to 100. It may be a NumPy scalar.
    pictures : bool, optional
        Whether a report shows the face. The default is what the analysis chose.
    overwrite : bool, default False
        Whether to replace files that exist.

    Returns
    -------
    list of Path
        The files that were written. The clips of a video count as one folder.

    Raises
    ------
    FleetingError
        If an argument has the wrong type or value, the results or the review cannot be read, a file exists and
        `overwrite` is false, or a format needs the video and it cannot be found.
    OSError
        If a file cannot be written.
    """
    folder = validate_path("results", results)
    out_folder = None if out is None else validate_path("out", out)
    request = ExportRequest(
        formats=parse_formats(_validate_format_names(to)),
        coder=_validate_coder(coder),
        slow=_validate_slow(slow),
        pictures=None if pictures is None else validate_flag("pictures", pictures),
        overwrite=validate_flag("overwrite", overwrite),
    )
    paths = []
    failures = []
    for outcome in export_all(folder, out_folder, request):
        if isinstance(outcome, Path):
            paths.append(outcome)
        else:
            failures.append(outcome)
    if failures:
        raise failures[0]
    return paths


def _validate_format_names(to: object) -> list[str]:
    if isinstance(to, str):
        return [to]
    if isinstance(to, Iterable):
        names = list(to)
        if all(isinstance(name, str) for name in names):
            return names
    raise FleetingError(f"to must be the name of a format, or a list of names, not {to!r}.")


def _validate_coder(coder: object) -> str | None:
    if coder is not None and not isinstance(coder, str):
        raise FleetingError(f"coder must be a name, not {coder!r}.")
    return coder


def _validate_slow(slow: object) -> float:
    factor = as_number(slow)
    if factor is None or not 1 <= factor <= MAX_SLOW:
        raise FleetingError(f"slow must be from 1 to {MAX_SLOW}, not {slow!r}.")
    return factor


def parse_formats(texts: Iterable[str]) -> list[str]:
    """Return the formats that are named, in the order of `FORMATS`. Commas or spaces may separate names in a text."""
    names = {name for text in texts for name in text.casefold().replace(",", " ").split()}
    choices = f"The formats are {', '.join(FORMATS)} and all"
    if not names:
        raise FleetingError(f"{choices}.")
    unknown = names - {*FORMATS, "all"}
    if unknown:
        raise FleetingError(f"{choices}; not {min(unknown)}.")
    return [name for name in FORMATS if name in names or "all" in names]


def export_all(folder: Path, out: Path | None, request: ExportRequest) -> Iterator[Path | Exception]:
    """Export a results folder or a study. Yield each file as it is made, or the error that kept it from being made.

    Only a `FleetingError` or an `OSError` is yielded. Any other exception is a bug, and stops the export.
    """
    members = {} if (folder / RUN).exists() else find_results(folder)
    if not members:
        yield from _FolderExporter(folder, out, request, find_member(folder)).run(request.formats)
        return
    members = without_demos(members) or members  # demos are exported only if there is nothing else
    yield from _catch_failure(_export_study_tables(folder, out, request, members))

    formats = [name for name in request.formats if name not in STUDY_FORMATS]
    if not formats:
        return
    for name, member in members.items():
        if member.failure:
            continue
        member_out = None if out is None else out / name
        try:
            exporter = _FolderExporter(folder / name, member_out, request, member)
        except (FleetingError, OSError) as error:
            yield error
        else:
            yield from exporter.run(formats)


def _catch_failure(outcomes: Iterator[Path | Exception]) -> Iterator[Path | Exception]:
    """Run one step of an export. Yield an error that the user can mend instead of raising it, so that the rest run."""
    try:
        yield from outcomes
    except (FleetingError, OSError) as error:
        yield error


def _export_study_tables(
    folder: Path, out: Path | None, request: ExportRequest, members: StudyMembers
) -> Iterator[Path | Exception]:
    """Write the requested formats that cover a whole study."""
    if not any(name in request.formats for name in STUDY_FORMATS):
        return
    tables = StudyTables(folder, members, request.coder)
    if out is None:
        out = folder / DEFAULT_FOLDER
    if "xlsx" in request.formats:
        yield from _catch_failure(_write_workbook(out / "study.xlsx", tables, request))
    if "tables" in request.formats:
        yield from _catch_failure(_write_csv_tables(out, "study", tables, request))


def _write_workbook(
    path: Path, tables: StudyTables, request: ExportRequest, results: ResultsFolder | None = None
) -> Iterator[Path]:
    from fleeting.app.exports.tables import write_xlsx

    yield _write_file(path, partial(write_xlsx, tables=tables, results=results), request)


def _write_csv_tables(out: Path, name: str, tables: StudyTables, request: ExportRequest) -> Iterator[Path]:
    yield _write_file(out / ALL_EVENTS.replace("study", name), tables.write_events, request)
    yield _write_file(out / ALL_TRIALS.replace("study", name), tables.write_trials, request)


def _write_file(path: Path, write: Callable[[Path], object], request: ExportRequest) -> Path:
    """Call `write` with a temporary path, which becomes `path` only if it succeeds. Return `path`."""
    check_new(path, request.overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as draft:
        write(draft)
    return path


class _FolderExporter:
    """Exports one results folder. Each format has a method that yields the files that it makes."""

    def __init__(self, folder: Path, out: Path | None, request: ExportRequest, member: StudyMember) -> None:
        self._results = ResultsFolder.open(folder)
        self._reviewed = ReviewedEvents(self._results, request.coder)
        self._request = request
        self._member = member
        self._name = self._results.folder.name
        self._out = folder / DEFAULT_FOLDER if out is None else out
        self._aligned_video = self._out / f"{self._name}-aligned.mp4"

    def run(self, formats: list[str]) -> Iterator[Path | Exception]:
        """Write each format in turn, and yield its files or its failure."""
        exporters = {
            "elan": self._export_elan,
            "boris": self._export_boris,
            "xlsx": self._export_xlsx,
            "csv": self._export_csv,
            "clips": self._export_clips,
            "overlay": self._export_overlay,
            "report": self._export_report,
            "tables": self._export_tables,
        }
        for name in formats:
            yield from _catch_failure(exporters[name]())

    def _export_elan(self) -> Iterator[Path]:
        """Write an ELAN file and its video. If the video cannot be made, write the file without it, and then raise."""
        from fleeting.app.exports.elan import write_eaf

        path = self._new_path(".eaf")
        write = partial(write_eaf, reviewed=self._reviewed)
        try:
            yield from self._export_aligned_video()
        except FleetingError:
            yield _write_file(path, partial(write, video=None), self._request)
            raise
        yield _write_file(path, partial(write, video=self._aligned_video), self._request)

    def _export_boris(self) -> Iterator[Path]:
        from fleeting.app.exports.boris import write_boris

        path = self._new_path(".boris")
        yield from self._export_aligned_video()
        yield _write_file(path, partial(write_boris, reviewed=self._reviewed, video=self._aligned_video), self._request)

    def _export_aligned_video(self) -> Iterator[Path]:
        """Write the copy of the video that ELAN and BORIS both open, unless the right one is already there."""
        from fleeting.app.exports.videos import write_aligned_copy
        from fleeting.camera.files.video_writer import read_comment

        if self._aligned_video.exists() and read_comment(self._aligned_video) == timeline_id(self._results):
            return
        self._require_video()
        yield _write_file(self._aligned_video, partial(write_aligned_copy, results=self._results), self._request)

    def _export_xlsx(self) -> Iterator[Path]:
        path = self._out / f"{self._name}.xlsx"
        yield from _write_workbook(path, self._make_tables(), self._request, self._results)

    def _export_tables(self) -> Iterator[Path]:
        yield from _write_csv_tables(self._out, self._name, self._make_tables(), self._request)

    def _export_csv(self) -> Iterator[Path]:
        from fleeting.app.exports.tables import write_frames_csv

        path = self._new_path("-frames.csv")
        yield _write_file(path, partial(write_frames_csv, reviewed=self._reviewed), self._request)

    def _export_clips(self) -> Iterator[Path]:
        from fleeting.app.exports.videos import write_clip

        self._require_video()
        folder = self._new_path("-clips")
        folder.mkdir(parents=True, exist_ok=True)
        for old_clip in folder.glob("[0-9]*-*s.mp4"):  # its event may have been rejected since
            old_clip.unlink()
        events = self._reviewed.events
        digits = len(str(len(events)))
        with closing(self._results.open_frame_reader()) as reader:
            for number, event in enumerate(events, 1):
                path = folder / f"{number:0{digits}}-{_name_clip(event)}.mp4"
                write = partial(write_clip, results=self._results, reader=reader, event=event, slow=self._request.slow)
                _write_file(path, write, self._request)
        yield folder

    def _export_overlay(self) -> Iterator[Path]:
        from fleeting.app.exports.videos import write_overlay

        self._require_video()
        path = self._new_path("-overlay.mp4")
        yield _write_file(path, partial(write_overlay, reviewed=self._reviewed), self._request)

    def _export_report(self) -> Iterator[Path]:
        from fleeting.app.report.results import write_report

        path = self._new_path(f"-{REPORT}")
        write = partial(write_report, self._results, coder=self._request.coder, pictures=self._request.pictures)
        yield _write_file(path, write, self._request)

    def _make_tables(self) -> StudyTables:
        """Return the tables of a study that has only this video."""
        return StudyTables(self._results.folder.parent, {self._name: self._member}, self._request.coder)

    def _new_path(self, suffix: str) -> Path:
        """Return the path of an output. Raise at once if it may not be replaced, before any slow work is done."""
        return check_new(self._out / f"{self._name}{suffix}", self._request.overwrite)

    def _require_video(self) -> None:
        if self._results.video is not None:
            return
        folder = self._results.folder
        original = self._results.run.input_path
        advice = f"Put it back at {original}, or in {folder}." if original else "It was an array."
        raise StorageError(f"The video of {folder} is not to be found. {advice}")


def _name_clip(event: Event) -> str:
    """Return a name such as `micro-AU4+12-1.250s`. Action units that are not safe in a file name are left out."""
    parts = [event.kind]
    if event.kind != "blink" and re.fullmatch(r"[\w+]+", event.aus):
        parts.append(f"AU{event.aus}")
    parts.append(f"{event.onset_s:.3f}s")
    return "-".join(parts)
