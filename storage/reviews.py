"""Reviews: a file for each coder, apart from the detector's output. Each edit is a line that is appended at once."""

import hashlib
import json
import math
import os
import re
from collections.abc import Iterable
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

from fleeting.analysis.action_units import normalize_facs_code
from fleeting.analysis.coding import BOUNDARIES, KINDS, CodedEvent, ReviewStatus, merge_with_detections
from fleeting.analysis.events import Event, EventState
from fleeting.errors import FleetingError
from fleeting.storage.files import StorageError, atomic_write, check_version

FORMAT_VERSION = 1
REVIEWS = "reviews"
ADJUDICATED = "settled"  # the coder's name that a settlement is stored under


class Review:
    """A name is the same coder in any letter case. The file is made at the first edit, and `blind` is then fixed."""

    def __init__(self, results_folder: Path, coder: str, blind: bool = False) -> None:
        self.coder = " ".join(coder.split())
        self.blind = blind
        folded = self.coder.casefold()
        digest = hashlib.sha256(folded.encode(errors="replace")).hexdigest()[:8]
        self.path = results_folder / REVIEWS / f"{re.sub('[^a-z0-9]+', '-', folded)[:40]}-{digest}.jsonl"
        self._entries: dict[str, CodedEvent] = {}
        self._undoing: list[dict[str, CodedEvent | None]] = []
        self._redoing: list[dict[str, CodedEvent | None]] = []
        if self.path.exists():
            self._read()

    @property
    def entries(self) -> list[CodedEvent]:
        return list(self._entries.values())

    def over(self, detections: list[CodedEvent]) -> list[CodedEvent]:
        return merge_with_detections([] if self.blind else detections, self.entries)

    def put(self, entry: CodedEvent) -> None:
        self._edit({entry.key: entry})

    def replace_all(self, entries: Iterable[CodedEvent]) -> None:
        self._edit(dict.fromkeys(self._entries) | {entry.key: entry for entry in entries})

    def undo(self) -> str | None:
        """The key of an entry that changed, if there was anything to undo."""
        return self._step(self._undoing, self._redoing)

    def redo(self) -> str | None:
        return self._step(self._redoing, self._undoing)

    def _edit(self, changes: dict[str, CodedEvent | None]) -> None:
        self._undoing.append(self._store(changes))
        self._redoing.clear()

    def _step(self, source: list[dict[str, CodedEvent | None]], sink: list[dict[str, CodedEvent | None]]) -> str | None:
        if not source:
            return None
        sink.append(self._store(source[-1]))
        return next(iter(source.pop()), None)

    def _store(self, changes: dict[str, CodedEvent | None]) -> dict[str, CodedEvent | None]:
        """Returns the changes that take these back."""
        if not self.path.exists():
            self.path.parent.mkdir(exist_ok=True)
            with atomic_write(self.path) as draft:
                header = {"format_version": FORMAT_VERSION, "coder": self.coder, "blind": self.blind}
                draft.write_text(json.dumps(header) + "\n", newline="")
        entries = {key: entry and _plain(entry) for key, entry in changes.items()}
        line = json.dumps({"at": datetime.now().astimezone().isoformat(timespec="seconds"), "entries": entries})
        with self.path.open("r+b") as file:
            file.seek(len(whole_lines(self.path).encode()))  # over a line that a crash tore
            file.write(line.encode() + b"\n")
            file.truncate()
            file.flush()
            os.fsync(file.fileno())
        before = {key: self._entries.get(key) for key in changes}
        self._apply(changes)
        return before

    def _apply(self, changes: dict[str, CodedEvent | None]) -> None:
        self._entries = {key: entry for key, entry in (self._entries | changes).items() if entry}

    def _read(self) -> None:
        header, edits = _lines(self.path)
        self.coder = header["coder"]
        self.blind = bool(header.get("blind"))
        try:
            latest = {key: plain for edit in edits for key, plain in json.loads(edit)["entries"].items()}
            self._apply({key: plain and _entry(key, plain) for key, plain in latest.items()})
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise _damaged(self.path, error) from error


def list_coders(results_folder: Path) -> list[str]:
    return sorted({_lines(path)[0]["coder"] for path in (results_folder / REVIEWS).glob("[!.]*.jsonl")})


def choose_review(results_folder: Path, coder: str | None) -> Review | None:
    """That coder's; or else the settled one, or the only one."""
    names = list_coders(results_folder)
    if coder is not None:
        review = Review(results_folder, coder)
        if review.coder not in names:
            raise StorageError(f"{results_folder} has no review by {coder}. It has: {', '.join(names) or 'none'}.")
        return review
    if ADJUDICATED not in names and len(names) > 1:
        raise StorageError(
            f"{results_folder} has reviews by {', '.join(names)}. Name one as `coder`, or settle them in the "
            "dashboard. `detected` has the detector's own events."
        )
    return Review(results_folder, ADJUDICATED if ADJUDICATED in names else names[0]) if names else None


def whole_lines(path: Path) -> str:
    """Without a last one that a crash tore."""
    content = path.read_bytes()
    return content[: content.rfind(b"\n") + 1].decode()


def _lines(path: Path) -> tuple[dict[str, Any], list[str]]:
    try:
        first, *edits = filter(None, whole_lines(path).splitlines())
        header = dict(json.loads(first))
    except (ValueError, TypeError) as error:
        raise _damaged(path, error) from error
    check_version(path, header.get("format_version"), FORMAT_VERSION)
    return header | {"coder": str(header.get("coder"))}, edits


def _damaged(path: Path, error: Exception) -> StorageError:
    return StorageError(f"The review {path} is damaged ({error!r}). Restore it from a copy, or move it away.")


def _plain(entry: CodedEvent) -> dict[str, Any]:
    plain = {name: value for name, value in asdict(entry).items() if name != "key"}
    if entry.detected:
        measured = {k: v for k, v in plain["detected"].items() if not (isinstance(v, float) and math.isnan(v))}
        plain["detected"] = {name: value for name, value in measured.items() if name not in ("id", "state")}
    return plain


def _entry(key: str, plain: dict[str, Any]) -> CodedEvent:
    moments, spans = (tuple(map(float, plain[name])) for name in ("moments", "spans"))
    whole = len(moments) == len(spans) == len(BOUNDARIES) and math.isfinite(sum(moments + spans))
    if not whole or plain["kind"] not in KINDS:
        raise FleetingError(f"{key} is no event")
    detected = plain["detected"] and Event(0, EventState.FINAL, **plain["detected"])
    verdict = ReviewStatus(plain["verdict"])
    aus = normalize_facs_code(plain["aus"])
    return CodedEvent(key, verdict, plain["kind"], aus, str(plain["label"]), moments, spans, detected)
