"""`fleeting export`: which files are made, and where. Each format's libraries load only if it is asked for."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path

from fleeting.app.exports.events import ReviewedEvents, timeline_id
from fleeting.app.study.tables import StudyTables
from fleeting.errors import FleetingError
from fleeting.storage.files import StorageError, atomic_write, check_new
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.run_info import REPORT, RUN
from fleeting.storage.study import ALL_EVENTS, ALL_TRIALS, StudyMember, member_of, results_in, without_demos

FORMATS = "elan", "boris", "xlsx", "csv", "clips", "overlay", "report", "tables"
EXPORTS = "exports"


@dataclass(frozen=True)
class ExportRequest:
    formats: list[str]
    coder: str | None = None
    slow: float = 8
    pictures: bool | None = None
    overwrite: bool = False


def parse_formats(words: Iterable[str]) -> list[str]:
    names = [name for word in words for name in word.casefold().replace(",", " ").split()]
    if not names or (unknown := set(names) - {*FORMATS, "all"}):
        raise FleetingError(f"The formats are {', '.join(FORMATS)} and all{f'; not {min(unknown)}' if names else ''}.")
    return [name for name in FORMATS if name in names or "all" in names]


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
    """Write a results folder, or a whole study's, for other tools. The options are those of `fleeting export`.

    Returns the files. If some could not be made, the others are, and then the first failure is raised.
    """
    if not 1 <= slow <= 100:
        raise FleetingError(f"slow must be from 1 to 100, not {slow!r}.")
    request = ExportRequest(parse_formats([to] if isinstance(to, str) else to), coder, slow, pictures, overwrite)
    made = list(export_all(Path(results), None if out is None else Path(out), request))
    if failure := next((item for item in made if isinstance(item, Exception)), None):
        raise failure
    return [item for item in made if isinstance(item, Path)]


def export_all(results: Path, out: Path | None, request: ExportRequest) -> Iterator[Path | Exception]:
    """Each file as it is made, or what kept it from being made."""
    if (results / RUN).exists() or not (members := results_in(results)):
        yield from _Export(results, out, request, member_of(results)).run(request.formats)
        return
    members = without_demos(members) or members
    if whole := [name for name in request.formats if name in ("xlsx", "tables")]:
        yield from _write_tables(
            StudyTables(results, members, request.coder), out or results / EXPORTS, "study", whole, request
        )
    each = [name for name in request.formats if name not in whole]
    for name, member in members.items() if each else ():
        try:
            if not member.failure:
                yield from _Export(results / name, out and out / name, request, member).run(each)
        except (ValueError, OSError) as error:
            yield error


def _made(path: Path, write: Callable[[Path], object], request: ExportRequest) -> Path:
    check_new(path, request.overwrite).parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as draft:
        write(draft)
    return path


def _write_tables(
    tables: StudyTables,
    out: Path,
    name: str,
    formats: list[str],
    request: ExportRequest,
    opened: ResultsFolder | None = None,
) -> Iterator[Path]:
    if "xlsx" in formats:
        from fleeting.app.exports.tables import write_xlsx

        yield _made(out / f"{name}.xlsx", lambda draft: write_xlsx(draft, tables, opened), request)
    if "tables" in formats:
        yield _made(out / ALL_EVENTS.replace("study", name), tables.write_events, request)
        yield _made(out / ALL_TRIALS.replace("study", name), tables.write_trials, request)


class _Export:
    def __init__(self, folder: Path, out: Path | None, request: ExportRequest, member: StudyMember) -> None:
        self._opened = ResultsFolder.open(folder)
        self._coded = ReviewedEvents(self._opened, request.coder)
        self._request = request
        self._member = member
        self._out = out or folder / EXPORTS
        self._video = self._out / f"{self._coded.name}-aligned.mp4"

    def run(self, formats: list[str]) -> Iterator[Path | Exception]:
        for name in formats:
            try:
                yield from getattr(self, f"_{name}")()
            except (ValueError, OSError) as error:
                yield error

    def _file(self, ending: str) -> Path:
        return check_new(self._out / f"{self._coded.name}{ending}", self._request.overwrite)

    def _need_video(self) -> None:
        if self._opened.video is None:
            known = self._opened.run.input_path
            cure = f"Put it back at {known}, or in {self._opened.folder}." if known else "It was an array."
            raise StorageError(f"The video of {self._opened.folder} is not to be found. {cure}")

    def _copy(self) -> Iterator[Path]:
        """ELAN and BORIS share one, which is made only once."""
        from fleeting.app.exports.videos import write_copy
        from fleeting.camera.files.video_writer import read_comment

        if not (self._video.exists() and read_comment(self._video) == timeline_id(self._opened)):
            self._need_video()
            yield _made(self._video, lambda draft: write_copy(draft, self._opened), self._request)

    def _elan(self) -> Iterator[Path]:
        """Without the video there is still a file, and then the failure."""
        from fleeting.app.exports.elan import write_eaf

        path = self._file(".eaf")
        try:
            yield from self._copy()
        except ValueError:
            yield _made(path, lambda draft: write_eaf(draft, self._coded, None), self._request)
            raise
        yield _made(path, lambda draft: write_eaf(draft, self._coded, self._video), self._request)

    def _boris(self) -> Iterator[Path]:
        from fleeting.app.exports.boris import write_boris

        path = self._file(".boris")
        yield from self._copy()
        yield _made(path, lambda draft: write_boris(draft, self._coded, self._video), self._request)

    def _xlsx(self) -> Iterator[Path]:
        return self._tables("xlsx")

    def _tables(self, name: str = "tables") -> Iterator[Path]:
        folder = self._opened.folder
        request = self._request
        tables = StudyTables(folder.parent, {folder.name: self._member}, request.coder)
        return _write_tables(tables, self._out, folder.name, [name], request, self._opened)

    def _csv(self) -> Iterator[Path]:
        from fleeting.app.exports.tables import write_frames

        yield _made(self._file("-frames.csv"), lambda draft: write_frames(draft, self._coded), self._request)

    def _clips(self) -> Iterator[Path]:
        from fleeting.app.exports.videos import write_clip

        self._need_video()
        folder = self._file("-clips")
        events = self._coded.events
        folder.mkdir(parents=True, exist_ok=True)
        for earlier in folder.glob("[0-9]*-*s.mp4"):  # of events that may since have been rejected
            earlier.unlink()
        with closing(self._opened.film()) as film:
            for number, event in enumerate(events, 1):
                units = f"-AU{event.aus}" * bool(re.fullmatch(r"[\w+]+", event.aus) and event.kind != "blink")
                path = folder / f"{number:0{len(str(len(events)))}}-{event.kind}{units}-{event.onset_s:.3f}s.mp4"
                write = partial(write_clip, opened=self._opened, film=film, event=event, slow=self._request.slow)
                _made(path, write, self._request)
        yield folder

    def _overlay(self) -> Iterator[Path]:
        from fleeting.app.exports.videos import write_overlay

        self._need_video()
        yield _made(self._file("-overlay.mp4"), lambda draft: write_overlay(draft, self._coded), self._request)

    def _report(self) -> Iterator[Path]:
        from fleeting.app.report.results import write_report

        request = self._request
        path = self._file(f"-{REPORT}")
        yield _made(path, lambda draft: write_report(self._opened, draft, request.coder, request.pictures), request)
