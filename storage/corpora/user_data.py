"""Loads the corpora that users make themselves.

One kind is a table of clips, of which the truth.csv of `fleeting simulate` is an example. The other is a folder of
sessions and results that were reviewed in the dashboard.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path

from fleeting.analysis.action_units import parse_annotation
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
from fleeting.camera.files.images import find_numbered_images
from fleeting.camera.files.inputs import open_input
from fleeting.camera.files.options import InputOptions
from fleeting.errors import FleetingError
from fleeting.storage.corpora.builder import NO_APEX, CorpusBuilder, CorpusFolder
from fleeting.storage.files import PARSE_ERRORS, StorageError, describe_error, is_valid_path, read_versioned_json
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.reviews import choose_review
from fleeting.storage.run_info import RUN
from fleeting.storage.spreadsheets import Row, normalize_name, read_rows
from fleeting.storage.study import find_member

SIMULATION = "simulation.json"
TRUTH = "truth.csv"
SIMULATION_VERSION = 1

TIME_NAMES = ("onset", "apex", "apex_start", "apex_end", "offset")
TIME_UNITS = ("s", "ms", "frame")  # where a row gives a time in several, the first is used
COLUMNS = {  # each with its other names
    "video": ("file", "filename", "path", "clip", "folder"),
    "subject": ("participant", "person"),
    "kind": ("type",),
    "aus": ("au", "action units"),
    "label": ("class", "emotion"),
    "fps": ("frame rate",),
    "cut": (),
    **{f"{name}_{unit}": () for name in TIME_NAMES for unit in TIME_UNITS},
    **dict.fromkeys(TIME_NAMES, ()),  # read only in order to refuse a time that has no unit
}
ANNOTATION_KINDS = (*KINDS, NONE, UNSURE)
KIND_ALIASES = {"": "micro", "me": "micro", "mae": "macro", "nonmicro": NONE}
EXPRESSION_KINDS = "micro", "macro"

# Finds a video, given its name in a table and any frame rate in its row. It raises `FleetingError` if there is none.
VideoFinder = Callable[[str, float | None], VideoInfo]


def make_video_finder(folder: Path, default_fps: float | None) -> VideoFinder:
    """Return a finder of videos whose paths are relative to `folder`. A file's suffix may be left out."""

    @cache
    def index_files(parent: Path) -> dict[str, list[Path]]:
        """Return a folder's files by their names in lower case, both with and without the suffix."""
        files: dict[str, list[Path]] = {}
        if parent.is_dir():
            for path in parent.iterdir():
                for name in {path.name.casefold(), path.stem.casefold()}:
                    files.setdefault(name, []).append(path)
        return files

    @cache
    def find_video(name: str, fps: float | None) -> VideoInfo:
        if not is_valid_path(name):
            raise FleetingError(f"{name!r} cannot be a file's name")
        path = folder / name.replace("\\", "/")
        if not path.exists():
            matches = index_files(path.parent).get(path.name.casefold(), [])
            if len(matches) > 1:
                raise FleetingError(f"{name} could be {' or '.join(sorted(match.name for match in matches))}")
            if matches:
                path = matches[0]
        return _read_video_info(path, fps or default_fps)

    return find_video


def _read_video_info(path: Path, fps: float | None) -> VideoInfo:
    """Open a video to learn its frame rate and its length."""
    with open_input(path, fps) as source:
        images = find_numbered_images(path) if path.is_dir() else {}
        if images:
            frames = max(images) - min(images) + 1
        elif source.frames_expected:
            frames = source.frames_expected
        else:
            frames = sum(len(chunk.ids) for chunk in source.chunks())
        duration_s = (frames - 1) / source.fps
        return VideoInfo(path, source.fps, duration_s, first_number=min(images, default=0), options=InputOptions(fps))


def is_simulated(sheet: Path) -> bool:
    """Return whether a table is the truth that `fleeting simulate` wrote."""
    return sheet.name == TRUTH and sheet.with_name(SIMULATION).is_file()


def load_user_table(sheet: Path, find_video: VideoFinder, need_subjects: bool = True) -> Corpus:
    """Load a table that has a row for each event. Unless `need_subjects`, a video with no subject counts as its own."""
    simulated = is_simulated(sheet)
    simulated_subjects = _read_simulated_subjects(sheet.with_name(SIMULATION)) if simulated else {}
    required = ["video"]
    if need_subjects and not simulated:
        required.append("subject")
    rows = read_rows(sheet, COLUMNS, required)
    for name in TIME_NAMES:
        if any(row[name] for row in rows):
            raise StorageError(f"{sheet} gives no unit for {name}. Call that column {name}_s or {name}_frame.")

    builder = CorpusBuilder(sheet.resolve().parent.name if simulated else sheet.stem)
    for name, subject in simulated_subjects.items():  # this includes the videos that have no event, and so no row
        with builder.noting_problems(SIMULATION):
            builder.add_video(name, subject, find_video(name, None))

    name_by_path: dict[Path, str] = {}  # rows may spell one video's name in several ways, of which the first is kept
    for row in rows:
        with builder.noting_problems(row.place):
            subject = row["subject"].casefold() or simulated_subjects.get(row["video"], "")
            if not row["video"] or (need_subjects and not subject):
                raise FleetingError("it names no video or no subject")
            info = find_video(row["video"], row.number("fps"))
            name = name_by_path.setdefault(info.path, row["video"])
            video = builder.add_video(name, subject or info.path.name, info)
            builder.annotate(video, _annotation_from_row(row, info))
    return builder.build(sheet, simulated=simulated)


def _read_simulated_subjects(path: Path) -> dict[str, str]:
    """Return the subject of each video in a simulation.json."""
    try:
        videos = read_versioned_json(path, SIMULATION_VERSION)["videos"]
        return {str(name): str(video["subject"]) for name, video in videos.items()}
    except PARSE_ERRORS as error:
        raise StorageError(f"{path} cannot be read ({describe_error(error)}). Simulate again.") from error


def _annotation_from_row(row: Row, info: VideoInfo) -> Annotation:
    """Convert a row of a table. One that has no times marks the whole clip."""
    kind = _parse_kind(row["kind"])
    if kind in EXPRESSION_KINDS and row["cut"].casefold() == "true":
        kind = UNSURE  # its length is unknown, so it could be either kind

    onset, apex, apex_start, apex_end, offset = (_parse_time_s(row, name, info) for name in TIME_NAMES)
    if onset is None and offset is None:
        onset = 0.0
        offset = info.duration_s
    if onset is None or offset is None:
        raise FleetingError("it needs both an onset and an offset, or neither for the whole clip")
    if apex_start is None or apex_end is None:
        boundaries_s = boundaries_from_apex(onset, apex, offset)
    else:
        boundaries_s = onset, apex_start, apex_end, offset
    return Annotation(kind, boundaries_s, parse_annotation(row["aus"]), row["label"].casefold())


def _parse_kind(text: str) -> str:
    name = normalize_name(text).removesuffix("expression")
    kind = KIND_ALIASES.get(name, name)
    if kind not in ANNOTATION_KINDS:
        raise FleetingError(f"kind is {text!r}, not one of {', '.join(ANNOTATION_KINDS)}")
    return kind


def _parse_time_s(row: Row, name: str, info: VideoInfo) -> float | None:
    """Return one of a row's `TIME_NAMES` in seconds, from whichever unit it is given in, or None if it is not given."""
    for unit in TIME_UNITS:
        column = f"{name}_{unit}"
        if not row[column] or (name == "apex" and row[column].casefold() in NO_APEX):
            continue
        number = row.number(column) or 0.0
        if unit == "frame":
            return info.time_s(number)
        if unit == "ms":
            return number / 1000
        return number
    return None


def load_reviewed_sessions(corpus_folder: CorpusFolder, coder: str | None) -> Corpus | None:
    """Load the reviewed sessions and results under a folder, or return None if it holds no results at all."""
    root = corpus_folder.root
    folders = [folder for folder in corpus_folder.folders if (folder / RUN).is_file()]
    if not folders:
        return None
    builder = CorpusBuilder(root.resolve().name)
    review_files = []
    for folder in folders:
        with builder.noting_problems(str(folder)):
            results = ResultsFolder(folder)
            review = choose_review(folder, coder)
            if review is None:
                raise FleetingError("it has not been reviewed")
            participant = find_member(folder).participant or results.run.participant
            if not participant:
                raise FleetingError("it names no participant. Give one in a manifest, so that people can be kept apart")
            name = folder.resolve().name if folder == root else folder.relative_to(root).as_posix()
            video = builder.add_video(name, participant.casefold(), _analyzed_video_info(results))
            review_files.append(review.path)
            for event in review.merge_with(results.detections):
                with builder.noting_problems(f"{folder}, frame {event.moments[0]:.0f}"):
                    builder.annotate(video, _annotation_from_review(event, results.timebase))
    return builder.build(*review_files)


def _analyzed_video_info(results: ResultsFolder) -> VideoInfo:
    """Describe the input of some results, so that it is read again just as it was analyzed."""
    run = results.run
    if results.video is None:
        raise FleetingError(f"its video, {run.input}, is not where it was")
    duration_s = float(results.timebase.times_s[-1])
    return VideoInfo(
        results.video, run.fps, duration_s, options=run.options, face_selections=tuple(run.face_selections)
    )


def _annotation_from_review(event: CodedEvent, timebase: Timebase) -> Annotation:
    """Convert a coded event. A rejected expression is a negative example, and an unreviewed one is not used."""
    kind = event.kind
    if kind in EXPRESSION_KINDS and not event.is_confirmed:
        kind = NONE if event.verdict is ReviewStatus.REJECTED else UNSURE
    onset, apex_start, apex_end, offset = timebase.seconds(event.moments)
    transitions_s = tuple(span_ms / 1000 if span_ms else TRANSITION_S for span_ms in event.spans_ms(timebase))
    return Annotation(
        kind=kind,
        boundaries_s=(onset, apex_start, apex_end, offset),
        actions=parse_annotation(event.aus),
        label=event.label.casefold(),
        transitions_s=transitions_s,
    )
