"""Applies the tables that a user writes for a study: the manifest, which describes each file, and the trials."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from fleeting.app.study.inputs import AnalysisTask, StudyInputs, fold_name
from fleeting.camera.files.recording import Recording, is_recording
from fleeting.errors import FleetingError
from fleeting.storage.files import StorageError
from fleeting.storage.spreadsheets import Row, read_rows
from fleeting.storage.study import Trial

MAX_ROWS = 200_000
MAX_TIME_S = 1e15
MAX_NAMES_LISTED = 5  # in one message
NUMERIC_COLUMNS = "fps", "rotate", "start", "end", "duration", "eye_distance_mm"

# Each table's columns, with the other headings that are accepted for them.
_SHARED_COLUMNS = {
    "file": ("video", "path", "filename", "input"),
    "participant": ("subject", "participant id", "subject id"),
    "condition": (),
}
MANIFEST_COLUMNS = _SHARED_COLUMNS | {
    "fps": tuple(f"{name} {unit}" for name in ("rate", "frame rate", "capture rate") for unit in ("", "fps", "hz")),
    "rotate": ("rotation", "rotation deg", "rotate deg", "rotation degrees"),
    "face": (),
    "start": ("start s",),
    "end": ("end s",),
    "neutral": ("neutral s",),
    "eye_distance_mm": ("eye distance",),
}
TRIAL_COLUMNS = _SHARED_COLUMNS | {
    "trial": ("trial id", "trial name"),
    "start": ("start s", "start time", "onset", "onset s"),
    "end": ("end s", "end time", "stop", "offset", "offset s"),
    "duration": ("duration s",),
}

_HAS_DECIMAL_COMMA = r"\d+,(\d{1,2}|\d{4,})|0,\d+"
_HAS_THOUSANDS_COMMAS = r"\d{1,3}(,\d{3})+\.\d*"


def apply_manifest(inputs: StudyInputs, table: Path) -> None:
    """Set each input's options, participant and condition from a manifest. An empty cell keeps the command's option."""
    files = _FileIndex(inputs.tasks, table)
    rows = _read_table(table, MANIFEST_COLUMNS, required=["file"])
    inputs.manifest_columns = [column for column in MANIFEST_COLUMNS if any(row[column] for row in rows)]
    first_rows: dict[str, Row] = {}  # by the task's name
    absent = []
    for row in rows:
        with _name_row_in_errors(row):
            if not row["file"]:
                raise FleetingError("it names no file")
            task = files.find(row["file"])
            if task is None:
                absent.append(row["file"])
                continue
            first_row = first_rows.setdefault(task.name, row)
            if first_row.cells != row.cells:
                raise FleetingError(f"{row['file']} is listed already, at {first_row.place}")
            _apply_manifest_row(task, row)

    _report_absent(inputs, table, "files that are", absent)
    unlisted = [task.name for task in inputs.tasks if task.name not in first_rows]
    if unlisted:
        inputs.notes.append(f"Not in {table.name}, so taken with the command's options: {_list_names(unlisted)}.")


def _apply_manifest_row(task: AnalysisTask, row: Row) -> None:
    options: dict[str, Any] = {name: row[name] for name in ("face", "neutral") if row[name]}
    options |= {name: row.number(name) for name in ("fps", "rotate", "start", "end", "eye_distance_mm") if row[name]}
    task.options = replace(task.options, **options)
    task.member.participant = row["participant"]
    task.member.condition = row["condition"]


def apply_trials(inputs: StudyInputs, table: Path) -> None:
    """Give each input its trials from a table.

    A row applies to its file, or else to its participant's videos. If no row names either, all apply to every video.
    """
    files = _FileIndex(inputs.tasks, table)
    participants = _ParticipantIndex(inputs.tasks)
    rows = _read_table(table, TRIAL_COLUMNS, required=["start"])
    some_name_videos = any(row["file"] or row["participant"] for row in rows)
    added = set[tuple[str, Trial]]()
    absent = []
    for number, row in enumerate(rows, 1):
        with _name_row_in_errors(row):
            if some_name_videos and not (row["file"] or row["participant"]):
                raise FleetingError("it names no file or participant, as other rows do")
            trial = _read_trial(row, default_name=str(number))
            if row["file"]:
                named_task = files.find(row["file"])
                tasks = [named_task] if named_task else []
            else:
                tasks = participants.find(row["participant"], row["condition"])

        if not tasks:
            absent.append(row["file"] or f"{row['participant']} {row['condition']}".strip())
        for task in tasks:
            if (task.name, trial) not in added:  # a row that was pasted twice would count its events twice
                task.member.trials.append(trial)
                added.add((task.name, trial))
            if row["file"] and not task.member.participant:
                task.member.participant = row["participant"]
    _report_absent(inputs, table, "files or participants that are", absent)


def _read_trial(row: Row, default_name: str) -> Trial:
    start_s = row.number("start")
    end_s = row.number("end")
    duration_s = row.number("duration")
    if end_s is None and start_s is not None and duration_s is not None:
        end_s = start_s + duration_s
    if start_s is None or end_s is None or not 0 <= start_s < end_s < MAX_TIME_S:
        raise FleetingError("a trial needs a start in seconds, and a later end or a duration")
    return Trial(row["trial"] or default_name, start_s, end_s, row["condition"])


class _FileIndex:
    """Finds an input by its path from the table's folder, or by any end of its path, with or without the suffix."""

    def __init__(self, tasks: list[AnalysisTask], table: Path) -> None:
        self._folder = table.parent
        self._by_real_path = {task.path.resolve(): task for task in tasks}
        self._by_ending = defaultdict[str, list[AnalysisTask]](list)
        for task in tasks:
            path = Path(os.path.abspath(task.path))  # noqa: PTH100
            spellings = path.parts, (*path.parts[:-1], path.stem)
            endings = {fold_name("/".join(parts[first:])) for parts in spellings for first in range(1, len(parts))}
            for ending in endings:
                self._by_ending[ending].append(task)

    def find(self, name: str) -> AnalysisTask | None:
        """Return the input that `name` means, or None. Raise `FleetingError` if it could mean several."""
        path = PurePosixPath(name.replace("\\", "/"))
        try:
            real_path = (self._folder / path).resolve()
        except (ValueError, RuntimeError) as error:  # a character that no path may hold, or a loop of links
            raise FleetingError(f"{name!r} is not a usable path ({error})") from error
        if real_path in self._by_real_path:
            return self._by_real_path[real_path]
        matches = self._by_ending.get(fold_name(path.as_posix()), [])
        if len(matches) > 1:
            raise FleetingError(f"{name} could be {matches[0].path} or {matches[1].path}. Give more of its path")
        return matches[0] if matches else None


class _Labels(NamedTuple):
    participant: str
    condition: str


class _ParticipantIndex:
    """Finds inputs by participant and condition, which come from the manifest or else from a session's header."""

    def __init__(self, tasks: list[AnalysisTask]) -> None:
        self._tasks = tasks
        self._conditions: dict[str, str] = {}  # by the task's name
        self._by_participant = defaultdict[str, list[AnalysisTask]](list)
        for task in tasks:
            labels = _read_labels(task)
            self._conditions[task.name] = fold_name(labels.condition)
            self._by_participant[fold_name(labels.participant)].append(task)

    def find(self, participant: str, condition: str) -> list[AnalysisTask]:
        """Return the inputs that a row applies to. An empty participant or condition matches any.

        Several videos of one participant are accepted only if the row names no condition and each video has one.
        """
        tasks = self._by_participant.get(fold_name(participant), []) if participant else self._tasks
        if condition:
            tasks = [task for task in tasks if self._conditions[task.name] in ("", fold_name(condition))]
        if participant and len(tasks) > 1:
            each_has_a_condition = all(self._conditions[task.name] for task in tasks)
            if condition or not each_has_a_condition:
                raise FleetingError(f"it could be of {tasks[0].name} or {tasks[1].name}. Add a file column")
        return tasks


def _read_labels(task: AnalysisTask) -> _Labels:
    metadata: dict[str, Any] = {}
    if is_recording(task.path):
        with suppress(FleetingError):  # a damaged session fails when it is analyzed, and must not stop the others here
            metadata = Recording(task.path).metadata
    participant = task.member.participant or metadata.get("participant") or task.name
    condition = task.member.condition or metadata.get("condition") or ""
    return _Labels(participant, condition)


def _read_table(table: Path, columns: dict[str, Any], required: list[str]) -> list[Row]:
    """Return a table's rows, with the commas in its numbers resolved where the table shows what they mean.

    `1,125` alone could hold a decimal or a thousands comma. In a table that also has `0,5`, it is a decimal.
    """
    rows = read_rows(table, columns, required)
    if not 0 < len(rows) <= MAX_ROWS:
        raise StorageError(f"{table} has {len(rows):,} rows under its header. It must have 1 to {MAX_ROWS:,}.")
    with_commas = [(row.cells, name) for row in rows for name in NUMERIC_COLUMNS if "," in row.cells.get(name, "")]
    commas_are_decimal = any(re.fullmatch(_HAS_DECIMAL_COMMA, cells[name]) for cells, name in with_commas)
    for cells, name in with_commas:
        if re.fullmatch(_HAS_THOUSANDS_COMMAS, cells[name]):
            cells[name] = cells[name].replace(",", "")
        elif commas_are_decimal:
            cells[name] = cells[name].replace(",", ".")
    return rows


@contextmanager
def _name_row_in_errors(row: Row) -> Iterator[None]:
    try:
        yield
    except FleetingError as error:
        raise StorageError(f"{row.place}: {str(error).rstrip('.')}.") from error


def _report_absent(inputs: StudyInputs, table: Path, what: str, names: list[str]) -> None:
    """Add a fault for names that match no input. A single video may be analyzed with the tables of a whole study."""
    if names and inputs.is_study:
        distinct = list(dict.fromkeys(names))
        inputs.faults.append(f"{table.name} names {what} not among the inputs: {_list_names(distinct)}.")


def _list_names(names: list[str]) -> str:
    """Return the first few names, and how many more there are."""
    text = ", ".join(names[:MAX_NAMES_LISTED])
    if len(names) > MAX_NAMES_LISTED:
        text += f" and {len(names) - MAX_NAMES_LISTED} more"
    return text
