"""Stores coders' reviews, one file for each coder, apart from the detector's output.

A review is a JSON Lines file. Its first line is a header, and each later line is one edit, which is appended and
synced to the disk at once. An edit maps the keys of events to their new values, or to null to remove them.
"""

import hashlib
import json
import math
import os
import re
from collections.abc import Iterable
from dataclasses import asdict, fields
from datetime import datetime
from pathlib import Path
from typing import Any

from fleeting.analysis.action_units import normalize_facs_code
from fleeting.analysis.coding import BOUNDARIES, KINDS, CodedEvent, ReviewStatus, merge_with_detections
from fleeting.analysis.events import Event, EventState
from fleeting.errors import FleetingError
from fleeting.storage.files import PARSE_ERRORS, StorageError, atomic_write, check_version, describe_error
from fleeting.validation import MAX_AMOUNT

FORMAT_VERSION = 1
REVIEWS = "reviews"  # the subfolder of a results folder
ADJUDICATED = "settled"  # the coder's name under which an adjudicated review is stored
MAX_SLUG_CHARACTERS = 40  # of the coder's name, in the file's name

Edit = dict[str, CodedEvent | None]  # each changed event by its key, with None for one that is removed


class Review:
    """One coder's review of one results folder, with undo and redo.

    A name means the same coder in any letter case. A `blind` coder is not shown the detections. The file is created at
    the first edit, and from then on its own `coder` and `blind` take the place of those that are given.
    """

    def __init__(self, results_folder: Path, coder: str, blind: bool = False) -> None:
        self.coder = " ".join(coder.split())
        self.blind = blind
        self.path = results_folder / REVIEWS / _file_name(self.coder)
        self._events: dict[str, CodedEvent] = {}
        self._undo_stack: list[Edit] = []
        self._redo_stack: list[Edit] = []
        if self.path.exists():
            self._read()

    @property
    def events(self) -> list[CodedEvent]:
        """The events that the coder has accepted, edited, added or rejected."""
        return list(self._events.values())

    def merge_with(self, detections: list[CodedEvent]) -> list[CodedEvent]:
        """Return the coder's events together with the detections that are unreviewed. A blind review has none."""
        return merge_with_detections([] if self.blind else detections, self.events)

    def put(self, event: CodedEvent) -> None:
        """Add an event, or replace the one that has its key."""
        self._edit({event.key: event})

    def replace_all(self, events: Iterable[CodedEvent]) -> None:
        """Replace all of the coder's events, as one edit."""
        removals = dict.fromkeys(self._events)
        self._edit(removals | {event.key: event for event in events})

    def undo(self) -> str | None:
        """Undo the last edit. Return the key of an event that changed, or None if there was nothing to undo."""
        return self._revert(self._undo_stack, self._redo_stack)

    def redo(self) -> str | None:
        """Repeat the last edit that was undone. Return the key of an event that changed, or None if there was none."""
        return self._revert(self._redo_stack, self._undo_stack)

    def _edit(self, edit: Edit) -> None:
        self._undo_stack.append(self._commit(edit))
        self._redo_stack.clear()

    def _revert(self, from_stack: list[Edit], to_stack: list[Edit]) -> str | None:
        """Commit the top edit of one stack, and push its inverse on the other."""
        if not from_stack:
            return None
        to_stack.append(self._commit(from_stack[-1]))
        edit = from_stack.pop()  # only after the commit, so that a failed write can be tried again
        return next(iter(edit), None)

    def _commit(self, edit: Edit) -> Edit:
        """Save an edit and then apply it. Return the edit that undoes it."""
        if not self.path.exists():
            self._create_file()
        self._append_to_file(edit)
        inverse = {key: self._events.get(key) for key in edit}
        self._apply(edit)
        return inverse

    def _create_file(self) -> None:
        header = {"format_version": FORMAT_VERSION, "coder": self.coder, "blind": self.blind}
        self.path.parent.mkdir(exist_ok=True)
        with atomic_write(self.path) as draft:
            draft.write_text(json.dumps(header) + "\n", newline="")

    def _append_to_file(self, edit: Edit) -> None:
        entries = {key: _event_to_json(event) if event else None for key, event in edit.items()}
        line = json.dumps({"at": datetime.now().astimezone().isoformat(timespec="seconds"), "entries": entries})
        with self.path.open("r+b") as file:
            file.seek(len(_read_complete_lines(self.path)))  # overwrite a last line that a crash cut short
            file.write(line.encode() + b"\n")
            file.truncate()
            file.flush()
            os.fsync(file.fileno())

    def _apply(self, edit: Edit) -> None:
        self._events = {key: event for key, event in (self._events | edit).items() if event}

    def _read(self) -> None:
        header, edit_lines = _read_header_and_edits(self.path)
        self.coder = header["coder"]
        self.blind = bool(header.get("blind"))
        try:
            latest: dict[str, Any] = {}
            for line in edit_lines:
                latest.update(json.loads(line)["entries"].items())
            self._apply({key: _event_from_json(key, stored) for key, stored in latest.items() if stored})
        except PARSE_ERRORS as error:
            raise _damaged_review_error(self.path, error) from error


def list_coders(results_folder: Path) -> list[str]:
    """Return the sorted names of the coders who have a review in a results folder."""
    names = set()
    for path in (results_folder / REVIEWS).glob("[!.]*.jsonl"):
        header, _ = _read_header_and_edits(path)
        names.add(header["coder"])
    return sorted(names)


def choose_review(results_folder: Path, coder: str | None) -> Review | None:
    """Return a coder's review. With no coder, return the adjudicated review, or the only one, or None if there is none.

    Raise `StorageError` if the coder has no review, or if there are several to choose from.
    """
    names = list_coders(results_folder)
    if coder is not None:
        review = Review(results_folder, coder)
        if review.coder not in names:
            raise StorageError(f"{results_folder} has no review by {coder}. It has: {', '.join(names) or 'none'}.")
        return review
    if ADJUDICATED in names:
        return Review(results_folder, ADJUDICATED)
    if len(names) > 1:
        raise StorageError(
            f"{results_folder} has reviews by {', '.join(names)}. Name one as `coder`, or settle them in the "
            "dashboard. `detected` has the detector's own events."
        )
    return Review(results_folder, names[0]) if names else None


def _file_name(coder: str) -> str:
    """Return a name that is safe on any file system. The digest keeps apart coders whose names have the same slug."""
    folded = coder.casefold()
    slug = re.sub("[^a-z0-9]+", "-", folded)[:MAX_SLUG_CHARACTERS]
    digest = hashlib.sha256(folded.encode(errors="replace")).hexdigest()[:8]
    return f"{slug}-{digest}.jsonl"


def _read_complete_lines(path: Path) -> bytes:
    """Return a file's content, without a last line that a crash cut short."""
    content = path.read_bytes()
    return content[: content.rfind(b"\n") + 1]


def _read_header_and_edits(path: Path) -> tuple[dict[str, Any], list[str]]:
    """Return a review's checked header, and its other lines unparsed."""
    try:
        lines = _read_complete_lines(path).decode().splitlines()
        header_line, *edit_lines = [line for line in lines if line]
        header = dict(json.loads(header_line))
    except PARSE_ERRORS as error:
        raise _damaged_review_error(path, error) from error
    check_version(path, header.get("format_version"), FORMAT_VERSION)
    header["coder"] = str(header.get("coder"))
    return header, edit_lines


def _damaged_review_error(path: Path, cause: Exception) -> StorageError:
    return StorageError(
        f"The review {path} is damaged ({describe_error(cause)}). Restore it from a copy, or move it away."
    )


def _event_to_json(event: CodedEvent) -> dict[str, Any]:
    """Return an event as the file has it. JSON has no NaN, so what the detector did not measure is left out."""
    stored = asdict(event)
    del stored["key"]
    if event.detected:
        stored["detected"] = {
            name: value
            for name, value in stored["detected"].items()
            if name not in ("id", "state") and not (isinstance(value, float) and math.isnan(value))
        }
    return stored


def _event_from_json(key: str, stored: dict[str, Any]) -> CodedEvent:
    """Check and convert an event of the file. A damaged one raises one of `PARSE_ERRORS`."""
    if stored["kind"] not in KINDS:
        raise FleetingError(f"{key} is of an unknown kind")
    return CodedEvent(
        key=key,
        verdict=ReviewStatus(stored["verdict"]),
        kind=stored["kind"],
        aus=normalize_facs_code(stored["aus"]),
        label=str(stored["label"]),
        moments=_parse_boundary_values(key, stored["moments"]),
        spans=_parse_boundary_values(key, stored["spans"]),
        detected=_parse_detection(key, stored["detected"]) if stored["detected"] else None,
    )


def _parse_boundary_values(key: str, stored: Iterable[Any]) -> tuple[float, ...]:
    values = tuple(map(float, stored))
    if len(values) != len(BOUNDARIES) or not all(abs(value) <= MAX_AMOUNT for value in values):
        raise FleetingError(f"{key} does not have a number for each boundary")
    return values


def _parse_detection(key: str, stored: dict[str, Any]) -> Event:
    for field in fields(Event):
        if field.name in stored and not _fits_type(stored[field.name], field.type):
            raise FleetingError(f"{key} has a wrong {field.name}")
    return Event(0, EventState.FINAL, **stored)


def _fits_type(value: object, column_type: object) -> bool:
    """Return whether a JSON value can go in a column of this type: str, or else int, float or bool."""
    if column_type is str:
        return isinstance(value, str)
    if column_type is float and isinstance(value, float):
        return True
    return isinstance(value, int | float) and abs(value) <= MAX_AMOUNT
