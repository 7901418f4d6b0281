"""The tables that describe a study: its manifest of files, and its trials."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from fleeting.app.study.inputs import AnalysisTask, StudyInputs, fold_name
from fleeting.camera.files.recording import Recording, is_recording
from fleeting.errors import FleetingError
from fleeting.storage.files import StorageError
from fleeting.storage.spreadsheets import Row, read_rows
from fleeting.storage.study import Trial

MAX_ROWS = 200_000
NUMBERS = "fps", "rotate", "start", "end", "duration"
_SHARED = {
    "file": ("video", "path", "filename", "input"),
    "participant": ("subject", "participant id", "subject id"),
    "condition": (),
}
MANIFEST = _SHARED | {
    "fps": tuple(f"{name} {unit}" for name in ("rate", "frame rate", "capture rate") for unit in ("", "fps", "hz")),
    "rotate": ("rotation", "rotation deg", "rotate deg", "rotation degrees"),
    "face": (),
    "start": ("start s",),
    "end": ("end s",),
}
TRIALS = _SHARED | {
    "trial": ("trial id", "trial name"),
    "start": ("start s", "start time", "onset", "onset s"),
    "end": ("end s", "end time", "stop", "offset", "offset s"),
    "duration": ("duration s",),
}


class _Names:
    """A file goes by its path from the table's folder, or by any end of its path, with or without its suffix."""

    def __init__(self, orders: list[AnalysisTask], table: Path) -> None:
        self._folder = table.parent
        self._exact = {order.path.resolve(): order for order in orders}
        self._by_end = defaultdict[str, list[AnalysisTask]](list)
        for order in orders:
            path = Path(os.path.abspath(order.path))  # noqa: PTH100
            forms = path.parts, (*path.parts[:-1], path.stem)
            for end in {fold_name("/".join(parts[at:])) for parts in forms for at in range(1, len(parts))}:
                self._by_end[end].append(order)

    def find(self, name: str) -> AnalysisTask | None:
        path = PurePosixPath(name.replace("\\", "/"))
        if order := self._exact.get((self._folder / path).resolve()):
            return order
        found = self._by_end.get(fold_name(path.as_posix()), [])
        if len(found) > 1:
            raise FleetingError(f"{name} could be {found[0].path} or {found[1].path}. Give more of its path")
        return found[0] if found else None


@contextmanager
def _at(row: Row) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise StorageError(f"{row.place}: {str(error).rstrip('.')}.") from error


def _rows(path: Path, columns: dict[str, Any], required: list[str]) -> list[Row]:
    """`1,125` alone could be either; beside `0,5` it is a decimal, as times in milliseconds mostly are."""
    if not 0 < len(rows := read_rows(path, columns, required)) <= MAX_ROWS:
        raise StorageError(f"{path} has {len(rows):,} rows under its header. It must have 1 to {MAX_ROWS:,}.")
    numbers = [(row.cells, name) for row in rows for name in NUMBERS if "," in row.cells.get(name, "")]
    decimal = any(re.fullmatch(r"\d+,(\d{1,2}|\d{4,})|0,\d+", cells[name]) for cells, name in numbers)
    for cells, name in numbers:
        if re.fullmatch(r"\d{1,3}(,\d{3})+\.\d*", cells[name]):
            cells[name] = cells[name].replace(",", "")
        elif decimal:
            cells[name] = cells[name].replace(",", ".")
    return rows


def _absent(plan: StudyInputs, table: Path, what: str, names: list[str]) -> None:
    """In a study that is a fault. One video may be analysed with the tables of a whole study."""
    if names := list(dict.fromkeys(names)) * plan.is_study:
        more = f" and {len(names) - 5} more" * (len(names) > 5)
        plan.faults.append(f"{table.name} names {what} not among the inputs: {', '.join(names[:5])}{more}.")


def apply_manifest(plan: StudyInputs, path: Path) -> None:
    """A cell takes the place of the command's option, and an empty one leaves it."""
    names = _Names(plan.orders, path)
    listed = dict[str, Row]()
    absent = []
    rows = _rows(path, MANIFEST, ["file"])
    plan.used = [name for name in MANIFEST if any(row[name] for row in rows)]
    for row in rows:
        with _at(row):
            if not row["file"]:
                raise FleetingError("it names no file")
            if (order := names.find(row["file"])) is None:
                absent.append(row["file"])
                continue
            if listed.setdefault(order.name, row).cells != row.cells:
                raise FleetingError(f"{row['file']} is listed already, at {listed[order.name].place}")
            given: dict[str, Any] = {name: row.number(name) for name in ("fps", "rotate", "start", "end") if row[name]}
            order.take = replace(order.take, **given, face=row["face"] or order.take.face)
            order.member.participant = row["participant"]
            order.member.condition = row["condition"]
    _absent(plan, path, "files that are", absent)
    if unlisted := [order.name for order in plan.orders if order.name not in listed]:
        more = f" and {len(unlisted) - 5} more" * (len(unlisted) > 5)
        plan.notes.append(f"Not in {path.name}, so taken with the command's options: {', '.join(unlisted[:5])}{more}.")


def apply_trials(plan: StudyInputs, path: Path) -> None:
    """A row is for its file; or for its participant's videos; or, if no row names either, for every video."""
    names = _Names(plan.orders, path)
    absent = []
    by_participant = defaultdict[str, list[AnalysisTask]](list)
    whose = {order.name: _whose(order) for order in plan.orders}
    for order in plan.orders:
        by_participant[fold_name(whose[order.name][0])].append(order)
    seen = set[tuple[str, Trial]]()
    rows = _rows(path, TRIALS, ["start"])
    for_all = not any(row["file"] or row["participant"] for row in rows)
    for number, row in enumerate(rows, 1):
        with _at(row):
            if not (for_all or row["file"] or row["participant"]):
                raise FleetingError("it names no file or participant, as other rows do")
            start, end, duration = (row.number(name) for name in ("start", "end", "duration"))
            end = start + duration if end is None and start is not None and duration is not None else end
            if start is None or end is None or not 0 <= start < end < 1e15:
                raise FleetingError("a trial needs a start in seconds, and a later end or a duration")
            if row["file"]:
                orders = [order for order in [names.find(row["file"])] if order]
            else:
                orders = by_participant.get(fold_name(row["participant"]), []) if row["participant"] else plan.orders
                orders = [
                    o
                    for o in orders
                    if not row["condition"] or fold_name(whose[o.name][1]) in ("", fold_name(row["condition"]))
                ]
                if (
                    row["participant"]
                    and len(orders) > 1
                    and (row["condition"] or not all(whose[o.name][1] for o in orders))
                ):
                    raise FleetingError(f"it could be of {orders[0].name} or {orders[1].name}. Add a file column")
            absent += [row["file"] or f"{row['participant']} {row['condition']}".strip()] * (not orders)
            for order in orders:
                trial = Trial(row["trial"] or str(number), start, end, row["condition"])
                if (order.name, trial) not in seen:  # a row that was pasted twice would count its events twice
                    order.member.trials.append(trial)
                    seen.add((order.name, trial))
                if row["file"]:
                    order.member.participant = order.member.participant or row["participant"]
    _absent(plan, path, "files or participants that are", absent)


def _whose(order: AnalysisTask) -> tuple[str, str]:
    about = Recording(order.path).about if is_recording(order.path) else {}
    participant = order.member.participant or about.get("participant") or order.name
    return participant, order.member.condition or about.get("condition") or ""
