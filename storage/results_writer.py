"""Writes a results folder as results come. The three final files appear only once all is done."""

import json
import shutil
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fleeting.analysis.events import Event
from fleeting.analysis.pipeline import ROW, Update
from fleeting.camera.chunk import Source
from fleeting.camera.files.recording import LOSSES, Recording, is_recording
from fleeting.storage.files import StorageError, atomic_write, relative_path
from fleeting.storage.reviews import REVIEWS, list_coders
from fleeting.storage.run_info import (
    EVENTS,
    FORMAT_VERSION,
    FRAMES,
    PARTIAL_EVENTS,
    PARTIAL_FRAMES,
    REPORT,
    ROWS_PER_GROUP,
    RUN,
    RunInfo,
    read_unchecked_run,
)
from fleeting.storage.tables import MARKERS, frames_table, write_events


def check_free(folder: Path, overwrite: bool) -> None:
    """An interrupted analysis leaves neither table, so it can be run again as it was."""
    if is_recording(folder):
        raise StorageError(f"{folder} is a live session, whose own results are never replaced. Choose another --out.")
    if not overwrite and ((folder / EVENTS).exists() or (folder / FRAMES).exists()):
        raise StorageError(f"{folder} already holds results. Choose another --out, or add --overwrite.")


def _check_reviews(folder: Path, run: RunInfo) -> None:
    """A review outlives a new analysis, so it must not pass to another video."""
    try:
        if not list_coders(folder):
            return
        earlier_digest = read_unchecked_run(folder).get("input_digest")  # whatever else in the file is damaged
    except (OSError, ValueError):
        return
    if earlier_digest != run.input_digest:
        raise StorageError(f"{folder} holds reviews of another video. Choose another --out, or move {REVIEWS} away.")


class ResultsWriter:
    """Earlier results in the folder stay whole until `complete` replaces them."""

    def __init__(self, folder: Path, run: RunInfo) -> None:
        self._folder = folder
        self._events: list[Event] = []
        _check_reviews(folder, run)
        folder.mkdir(parents=True, exist_ok=True)
        for name in RUN, EVENTS, FRAMES, REPORT:
            for draft in folder.glob(f".[0-9]*.{name}"):  # of a process that was killed
                draft.unlink()
        if not (folder / EVENTS).exists():
            self._write_run(run, complete=False)
        self._frames_file = (folder / PARTIAL_FRAMES).open("wb")
        self._events_file = (folder / PARTIAL_EVENTS).open("w", encoding="utf-8", newline="")
        write_events(self._events_file, [])
        self._events_file.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._frames_file.close()
        finally:
            self._events_file.close()

    def append(self, update: Update) -> None:
        for rows in update.rows:
            self._frames_file.write(rows.data)
        self._events += update.final
        write_events(self._events_file, update.final, header=False)
        self._frames_file.flush()
        self._events_file.flush()

    def complete(self, run: RunInfo, source: Source, **columns: NDArray[Any]) -> None:
        self.__exit__()
        known = source.columns() | columns
        if run.input_path:
            run = run.updated(input_relative=relative_path(Path(run.input_path), self._folder))
        with atomic_write(self._folder / EVENTS) as events, atomic_write(self._folder / FRAMES) as frames:
            schema = frames_table(np.empty(0, ROW), known).schema.with_metadata({"format_version": str(FORMAT_VERSION)})
            with (
                (self._folder / PARTIAL_FRAMES).open("rb") as partial,
                frames.open("wb") as sink,
                pq.ParquetWriter(
                    sink,
                    schema,
                    compression="zstd",
                    use_dictionary=False,
                    write_statistics=False,
                    write_page_checksum=True,
                ) as table,
            ):
                while len(rows := np.fromfile(partial, ROW, ROWS_PER_GROUP)):
                    table.write_table(frames_table(rows, known))
                    del rows  # before the next are read
            with events.open("w", encoding="utf-8", newline="") as file:
                write_events(file, sorted(self._events, key=lambda event: event.onset_s))
            self._write_run(run, complete=False)
            (self._folder / REPORT).unlink(missing_ok=True)
        for name in () if is_recording(self._folder) else (MARKERS, LOSSES):
            (self._folder / name).unlink(missing_ok=True)
            if isinstance(source, Recording):
                shutil.copyfile(source.folder / name, self._folder / name)
        self._write_run(run, complete=True)
        for name in PARTIAL_EVENTS, PARTIAL_FRAMES:
            (self._folder / name).unlink()

    def _write_run(self, run: RunInfo, complete: bool) -> None:
        content = run.updated(format_version=FORMAT_VERSION, complete=complete).to_dict()
        with atomic_write(self._folder / RUN) as draft:
            draft.write_text(json.dumps(content, indent=2) + "\n")
