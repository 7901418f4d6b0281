"""Reads a results folder as plain arrays. A session's folder opens even if the session never ended."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.events import Event
from fleeting.analysis.pipeline import ROW, Update, skipped_rows
from fleeting.analysis.tally import RunStatistics
from fleeting.camera.inputs import is_same_input
from fleeting.camera.recording import Recording, is_recording, whole_rows
from fleeting.storage.columns import ParquetColumns, RowColumns, naming_file_in_errors
from fleeting.storage.files import StorageError, check_version
from fleeting.storage.results_folder import (
    EVENTS,
    FORMAT_VERSION,
    FRAMES,
    PARTIAL_EVENTS,
    PARTIAL_FRAMES,
    ROWS_PER_GROUP,
    RUN,
)
from fleeting.storage.run_shape import spoiled_key
from fleeting.storage.tables import read_events


class StoredRun:
    def __init__(self, folder: Path) -> None:
        self.folder = folder = folder.absolute()
        try:
            self.run: dict[str, Any] = dict(json.loads((folder / RUN).read_bytes()))
        except (FileNotFoundError, NotADirectoryError):
            raise StorageError(f"{folder} is not a results folder: it has no {RUN}.") from None
        except (OSError, TypeError, ValueError, RecursionError) as error:
            raise StorageError(f"{folder / RUN} cannot be read: {error}") from error
        check_version(folder / RUN, self.run.get("format_version"), FORMAT_VERSION)
        self.complete = bool(self.run.get("complete"))
        if not self.complete and not is_recording(folder):
            raise StorageError(f"The analysis in {folder} did not finish. Run it again.")
        path = folder / (EVENTS if self.complete else PARTIAL_EVENTS)
        try:
            self.events: list[Event] = sorted(read_events(path), key=lambda event: event.onset_s)
        except (OSError, ValueError) as error:
            raise StorageError(f"The events cannot be read: {error} Analyse again.") from error
        if key := spoiled_key(self.run):
            raise StorageError(f"{folder / RUN} is damaged: {key} is missing or wrong. Restore it, or analyse again.")
        if not self.complete:
            self._take_stock()

    def video(self) -> Path | None:
        """Where it was; or, if a study was moved whole, at the same place beside its results."""
        if is_recording(self.folder):
            return self.folder
        if not (known := self.run.get("input_path")):
            return None
        parts, beside = known.replace("\\", "/").split("/"), self.folder / self.run.get("input_relative", known)
        near = (
            parent.joinpath(*parts[-depth:]) for parent in (self.folder, *self.folder.parents[:3]) for depth in (1, 2)
        )
        return next((path.resolve() for path in (beside, Path(known), *near) if is_same_input(path, self.run)), None)

    def columns(self) -> RowColumns | ParquetColumns:
        if not self.complete:
            return RowColumns(Update.joined([Update([np.empty(0, ROW), *self.partial_rows()])]).rows[0])
        with naming_file_in_errors(self.folder / FRAMES):
            return ParquetColumns(self.folder / FRAMES)

    def partial_rows(self) -> Iterator[NDArray[Any]]:
        """Those of a session that did not end. Frames that were recorded but not yet analysed count as skipped."""
        rows = whole_rows(self.folder / PARTIAL_FRAMES, ROW)[: len(self.recording.stamps)]
        for start in range(0, len(rows), ROWS_PER_GROUP):
            yield rows[start : start + ROWS_PER_GROUP]
        yield from skipped_rows(len(rows), self.recording.stamps["time_s"][len(rows) :])

    def _take_stock(self) -> None:
        self.recording = recording = Recording(self.folder)
        tally = RunStatistics(recording.fps)
        tally.count(Update(events=self.events))
        for rows in self.partial_rows():
            tally.count(Update([rows]))
        self.run |= recording.about | asdict(recording.losses) | tally.figures()
