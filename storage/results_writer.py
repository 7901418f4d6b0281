"""Writes a results folder as the results arrive.

Rows and events are appended to two partial files, which survive a crash. Only when all is done are these turned into
frames.parquet and events.csv, and run.json marked as complete.
"""

import shutil
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fleeting.analysis.events import Event
from fleeting.analysis.pipeline import ROW, Update
from fleeting.analysis.signals.neutral import SignalSummary
from fleeting.camera.chunk import Source
from fleeting.camera.files.recording import LOSSES, Recording, is_recording
from fleeting.errors import FleetingError
from fleeting.storage.files import StorageError, atomic_write, relative_path, write_json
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
from fleeting.storage.signals import SignalConverter
from fleeting.storage.tables import MARKERS, frames_table, read_markers, write_events


def check_free(folder: Path, overwrite: bool) -> None:
    """Raise `StorageError` unless new results may be written to `folder`.

    An interrupted analysis leaves neither of the final tables, so it can be run again without `overwrite`.
    """
    if is_recording(folder):
        raise StorageError(f"{folder} is a live session, whose own results are never replaced. Choose another --out.")
    if not overwrite and ((folder / EVENTS).exists() or (folder / FRAMES).exists()):
        raise StorageError(f"{folder} already holds results. Choose another --out, or add --overwrite.")


def _check_reviews(folder: Path, run: RunInfo) -> None:
    """Refuse a folder that holds reviews of another video. Reviews outlive an analysis, and would pass to this one."""
    try:
        if not list_coders(folder):
            return
        earlier_digest = read_unchecked_run(folder).get("input_digest")  # even if other keys are damaged
    except (OSError, FleetingError):
        return
    if earlier_digest != run.input_digest:
        raise StorageError(f"{folder} holds reviews of another video. Choose another --out, or move {REVIEWS} away.")


class ResultsWriter:
    """Writes one results folder. Any earlier results in it stay intact until `complete` replaces them.

    The signals follow `neutral` and `eye_distance_mm` in the run's `options`. Give them from the start, so that they
    also hold for a session that never ends.
    """

    def __init__(self, folder: Path, run: RunInfo) -> None:
        self._folder = folder
        self._events: list[Event] = []
        self._summary = SignalSummary()
        _check_reviews(folder, run)
        folder.mkdir(parents=True, exist_ok=True)
        self._remove_drafts()
        if not (folder / EVENTS).exists():
            self._write_run(run, complete=False)
        self._frames_file = (folder / PARTIAL_FRAMES).open("wb")
        self._events_file = (folder / PARTIAL_EVENTS).open("w", encoding="utf-8", newline="")
        write_events(self._events_file, [])
        self._events_file.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the partial files, and leave them in the folder."""
        try:
            self._frames_file.close()
        finally:
            self._events_file.close()

    def append(self, update: Update) -> None:
        """Add an update's rows and final events to the partial files."""
        for rows in update.rows:
            self._frames_file.write(rows.data)
            self._summary.add(rows["time_s"], rows["signals"])
        self._events += update.final
        write_events(self._events_file, update.final, header=False)
        self._frames_file.flush()
        self._events_file.flush()

    def complete(self, run: RunInfo, source: Source, **columns: NDArray[Any]) -> RunInfo:
        """Write the final files, remove the partial ones, and return `run` with what is known of the signals.

        `columns` are per-frame columns beside the source's.
        """
        self.close()
        extra_columns = source.columns() | columns
        markers = []
        if run.options.neutral and isinstance(source, Recording):
            markers = read_markers(source.folder)
        signals = SignalConverter(self._summary, run.options, self._events, markers)
        run = signals.describe_in(run)
        if run.input_path:
            run = run.updated(input_relative=relative_path(Path(run.input_path), self._folder))

        with atomic_write(self._folder / EVENTS) as events_draft, atomic_write(self._folder / FRAMES) as frames_draft:
            self._write_frames(frames_draft, extra_columns, signals)
            with events_draft.open("w", encoding="utf-8", newline="") as file:
                write_events(file, sorted(self._events, key=lambda event: event.onset_s))
            # The folder is marked incomplete while its files are replaced, so that a mix of old and new is never read.
            self._write_run(run, complete=False)
            (self._folder / REPORT).unlink(missing_ok=True)
        if not is_recording(self._folder):
            self._replace_session_logs(source)
        self._write_run(run, complete=True)

        for name in PARTIAL_EVENTS, PARTIAL_FRAMES:
            (self._folder / name).unlink()
        return run

    def _remove_drafts(self) -> None:
        """Remove the temporary files of `atomic_write` that a killed process left behind."""
        for name in RUN, EVENTS, FRAMES, REPORT:
            for draft in self._folder.glob(f".[0-9]*.{name}"):
                draft.unlink()

    def _write_frames(self, path: Path, extra_columns: dict[str, NDArray[Any]], signals: SignalConverter) -> None:
        """Convert the partial file of rows to Parquet, with one row group in memory at a time."""
        no_rows = np.empty(0, ROW)
        schema = frames_table(no_rows, extra_columns, signals(no_rows)).schema
        with (
            (self._folder / PARTIAL_FRAMES).open("rb") as partial,
            path.open("wb") as file,
            pq.ParquetWriter(
                file,
                schema.with_metadata({"format_version": str(FORMAT_VERSION)}),
                compression="zstd",
                use_dictionary=False,
                write_statistics=False,
                write_page_checksum=True,
            ) as parquet,
        ):
            while True:
                rows = np.fromfile(partial, ROW, ROWS_PER_GROUP)
                if not len(rows):
                    break
                parquet.write_table(frames_table(rows, extra_columns, signals(rows)))
                del rows  # free them before the next are read

    def _replace_session_logs(self, source: Source) -> None:
        """Remove an earlier analysis's markers and losses, and copy the source's if it is a recorded session."""
        for name in MARKERS, LOSSES:
            (self._folder / name).unlink(missing_ok=True)
            if isinstance(source, Recording):
                shutil.copyfile(source.folder / name, self._folder / name)

    def _write_run(self, run: RunInfo, complete: bool) -> None:
        write_json(self._folder / RUN, run.updated(format_version=FORMAT_VERSION, complete=complete).to_dict())
