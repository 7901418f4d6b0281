"""A user's own table of clips, and the truth.csv of `fleeting simulate`, which is one.

Sessions and results that were reviewed in the dashboard.
"""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path

from fleeting.analysis.action_units import parse_units
from fleeting.analysis.coding import KINDS, CodedEvent, ReviewStatus, Timebase
from fleeting.analysis.evaluation.corpus import (
    NONE,
    TRANSITION_S,
    UNSURE,
    Annotation,
    Corpus,
    VideoInfo,
    boundaries_from_apex,
)
from fleeting.camera.files.images import numbered_images
from fleeting.camera.files.inputs import open_input
from fleeting.camera.files.options import InputOptions
from fleeting.errors import FleetingError
from fleeting.storage.corpora.builder import NO_APEX, CorpusBuilder, CorpusFolder
from fleeting.storage.files import StorageError, check_version
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.reviews import choose_review
from fleeting.storage.run_info import RUN
from fleeting.storage.spreadsheets import Row, plain, read_rows
from fleeting.storage.study import member_of

SIMULATION = "simulation.json"
TRUTH = "truth.csv"
SIMULATION_VERSION = 1
Find = Callable[[str, float | None], VideoInfo]  # a video by its name in the table, and the rate that its row gives
_MOMENTS = ("onset", "apex", "apex_start", "apex_end", "offset")
COLUMNS = {
    "video": ("file", "filename", "path", "clip", "folder"),
    "subject": ("participant", "person"),
    "kind": ("type",),
    "aus": ("au", "action units"),
    "label": ("class", "emotion"),
    "fps": ("frame rate",),
    "cut": (),
    **{f"{moment}_{unit}": () for moment in _MOMENTS for unit in ("s", "ms", "frame")},
    **dict.fromkeys(_MOMENTS, ()),
}
_KINDS = {kind: kind for kind in (*KINDS, NONE, UNSURE)} | {
    "": "micro",
    "me": "micro",
    "mae": "macro",
    "nonmicro": NONE,
}


def read_video_info(path: Path, fps: float | None) -> VideoInfo:
    with open_input(path, fps) as video:
        images = numbered_images(path) if path.is_dir() else {}
        frames = max(images) - min(images) + 1 if images else video.frames_expected
        frames = frames or sum(len(chunk.ids) for chunk in video.chunks())
        return VideoInfo(path, video.fps, (frames - 1) / video.fps, min(images, default=0), InputOptions(fps))


def beside(folder: Path, fps: float | None) -> Find:
    """Paths count from `folder`, and a file's suffix may be left out."""

    @cache
    def by_stem(parent: Path) -> dict[str, list[Path]]:
        stems: dict[str, list[Path]] = {}
        for path in parent.iterdir() if parent.is_dir() else ():
            for name in {path.name.casefold(), path.stem.casefold()}:
                stems.setdefault(name, []).append(path)
        return stems

    @cache
    def find(name: str, own_fps: float | None) -> VideoInfo:
        path = folder / name.replace("\\", "/")
        alike = [path] if path.exists() else by_stem(path.parent).get(path.name.casefold(), [path])
        if len(alike) > 1:
            raise FleetingError(f"{name} could be {' or '.join(sorted(file.name for file in alike))}")
        return read_video_info(alike[0], own_fps or fps)

    return find


def _time_s(row: Row, moment: str, footage: VideoInfo) -> float | None:
    for unit, seconds in ("s", float), ("ms", lambda ms: ms / 1000), ("frame", footage.time_s):
        text = row[f"{moment}_{unit}"].casefold()
        if text and not (moment == "apex" and text in NO_APEX):
            return float(seconds(row.number(f"{moment}_{unit}") or 0))
    return None


def _mark(row: Row, footage: VideoInfo) -> Annotation:
    if (kind := _KINDS.get(plain(row["kind"]).removesuffix("expression"))) is None:
        raise FleetingError(f"kind is {row['kind']!r}, not one of {', '.join((*KINDS, NONE, UNSURE))}")
    onset, apex, start, end, offset = (_time_s(row, moment, footage) for moment in _MOMENTS)
    if (onset is None) != (offset is None):
        raise FleetingError("it needs both an onset and an offset, or neither for the whole clip")
    times = boundaries_from_apex(onset or 0.0, apex, footage.seconds if offset is None else offset)
    if start is not None and end is not None:
        times = times[0], start, end, times[3]
    kind = UNSURE if kind in ("micro", "macro") and row["cut"].casefold() == "true" else kind  # its length is unknown
    return Annotation(kind, times, parse_units(row["aus"]), row["label"].casefold())


def load_user_table(sheet: Path, find: Find, need_subjects: bool = True) -> Corpus:
    """Without subjects, each video counts as its own."""
    simulated = sheet.name == TRUTH and sheet.with_name(SIMULATION).is_file()
    subjects = _simulated_subjects(sheet.with_name(SIMULATION)) if simulated else {}
    rows = read_rows(sheet, COLUMNS, ("video", "subject")[: 1 + (need_subjects and not simulated)])
    if bare := [moment for moment in _MOMENTS if any(row[moment] for row in rows)]:
        raise StorageError(f"{sheet} gives no unit for {bare[0]}. Call that column {bare[0]}_s or {bare[0]}_frame.")
    gathering = CorpusBuilder(sheet.resolve().parent.name if simulated else sheet.stem)
    for name, subject in subjects.items():
        with gathering.row(SIMULATION):
            gathering.video(name, subject, find(name, None))
    spellings: dict[Path, str] = {}
    for row in rows:
        with gathering.row(row.place):
            subject = row["subject"].casefold() or subjects.get(row["video"], "")
            if not row["video"] or (need_subjects and not subject):
                raise FleetingError("it names no video or no subject")
            footage = find(row["video"], row.number("fps"))
            subject = subject or footage.path.name
            video = gathering.video(spellings.setdefault(footage.path, row["video"]), subject, footage)
            gathering.mark(video, _mark(row, footage))
    return gathering.corpus(sheet, simulated=simulated)


def _simulated_subjects(path: Path) -> dict[str, str]:
    try:
        account = dict(json.loads(path.read_bytes()))
        check_version(path, account.get("format_version"), SIMULATION_VERSION)
        return {str(name): str(video["subject"]) for name, video in account["videos"].items()}
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise StorageError(f"{path} cannot be read ({error}). Simulate again.") from error


def _annotation_from_review(entry: CodedEvent, clock: Timebase) -> Annotation:
    """A rejected expression teaches what is none; one that nobody looked at teaches nothing."""
    kind = entry.kind
    if not entry.vouched_for and kind in ("micro", "macro"):
        kind = NONE if entry.verdict is ReviewStatus.REJECTED else UNSURE
    onset, start, end, offset = clock.seconds(entry.moments)
    spans = tuple(span_ms / 1000 or TRANSITION_S for span_ms in entry.spans_ms(clock))
    return Annotation(kind, (onset, start, end, offset), parse_units(entry.aus), entry.label.casefold(), spans)


def load_reviewed_sessions(shelf: CorpusFolder, coder: str | None) -> Corpus | None:
    if not (folders := [folder for folder in shelf.folders if (folder / RUN).is_file()]):
        return None
    gathering = CorpusBuilder(shelf.root.resolve().name)
    reviews = []
    for folder in folders:
        with gathering.row(str(folder)):
            stored = ResultsFolder(folder)
            if (review := choose_review(folder, coder)) is None:
                raise FleetingError("it has not been reviewed")
            if not (participant := member_of(folder).participant or stored.run.participant):
                raise FleetingError("it names no participant. Give one in a manifest, so that people can be kept apart")
            if (path := stored.video) is None:
                raise FleetingError(f"its video, {stored.run.input}, is not where it was")
            clock = stored.clock
            choices = tuple(stored.run.face_selections)
            footage = VideoInfo(path, stored.run.fps, float(clock.times_s[-1]), 0, stored.run.options, choices)
            name = folder.relative_to(shelf.root).as_posix() if folder != shelf.root else folder.resolve().name
            video = gathering.video(name, str(participant).casefold(), footage)
            reviews.append(review.path)
            for entry in review.over(stored.detections):
                with gathering.row(f"{folder}, frame {entry.moments[0]:.0f}"):
                    gathering.mark(video, _annotation_from_review(entry, clock))
    return gathering.corpus(*reviews)
