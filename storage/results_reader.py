"""Reads results as plain arrays, without pandas. A live session's folder opens even if the session never ended."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fleeting.analysis.coding import CodedEvent, Timebase
from fleeting.analysis.coverage import Coverage, RunStatistics
from fleeting.analysis.events import Event
from fleeting.analysis.pipeline import ROW, Update, skipped_rows
from fleeting.analysis.settings import Status
from fleeting.arrays import Float32Array
from fleeting.camera.chunk import Source
from fleeting.camera.files.frame_reader import CACHE_BYTES, FrameReader
from fleeting.camera.files.recording import LOSSES, Loss, Recording, is_recording, map_whole_rows, read_losses
from fleeting.errors import FleetingError
from fleeting.storage.files import StorageError, check_version
from fleeting.storage.frame_columns import ParquetColumns, RowColumns, naming_file_in_errors
from fleeting.storage.migrations import ROW_BY_VERSION, migrate_rows
from fleeting.storage.reviews import ADJUDICATED, choose_review, list_coders
from fleeting.storage.run_info import (
    EVENTS,
    FORMAT_VERSION,
    FRAMES,
    PARTIAL_EVENTS,
    PARTIAL_FRAMES,
    ROWS_PER_GROUP,
    RUN,
    RunInfo,
    check_run,
    read_unchecked_run,
)
from fleeting.storage.signals import SignalConverter, summarize_signals
from fleeting.storage.tables import (
    SIGNALS_TABLE_COLUMNS,
    Marker,
    frames_table,
    read_events,
    read_markers,
    signals_table,
)
from fleeting.validation import MAX_AMOUNT

MAX_SEARCH_LEVELS = 3  # how many folders above its results a moved video is looked for


def _join_rows(batches: Iterable[NDArray[Any]]) -> NDArray[Any]:
    """Join batches of the pipeline's rows, of which there may be none."""
    return np.concatenate([np.empty(0, ROW), *batches])


def _are_damaged(rows: NDArray[Any]) -> bool:
    """Return whether any of the rows holds a value that the pipeline never gives."""
    is_sound = np.isin(rows["status"], list(Status)) & (rows["frame"] >= 0) & (np.abs(rows["time_s"]) <= MAX_AMOUNT)
    return bool(not is_sound.all() or (np.abs(rows["signals"]) > MAX_AMOUNT).any())


def _read_signals(batches: Iterable[NDArray[Any]], signals: SignalConverter) -> Any:
    """Return the table of signals, without ever holding a copy of all the rows, which are ten times its size."""
    tables = [signals_table(rows, signals(rows)) for rows in chain([np.empty(0, ROW)], batches)]
    return pa.concat_tables(tables)


class Results(ABC):
    """The results of one analysis or live session, whether in a folder or in memory.

    `events` are the detector's own, in order of onset. `logs` is the folder that holds a live session's markers and
    losses, if there is one.
    """

    def __init__(self, run: RunInfo, events: Iterable[Event], logs: Path | None) -> None:
        self.run = run
        self.events = sorted(events, key=lambda event: event.onset_s)
        self._logs = logs

    @abstractmethod
    def read_frames(self) -> Any:
        """Return the whole per-frame table as an Arrow table."""

    @abstractmethod
    def read_signals(self) -> Any:
        """Return the `SIGNALS_TABLE_COLUMNS` as an Arrow table, or raise `StorageError` if there are no signals."""

    @abstractmethod
    def _frame_times(self) -> NDArray[np.float64]:
        """Return each frame's time in seconds."""

    @cached_property
    def timebase(self) -> Timebase:
        """The conversion between frame numbers and seconds."""
        return Timebase(self._frame_times())

    @cached_property
    def markers(self) -> list[Marker]:
        """A live session's markers, in order of time."""
        if self._logs is None:
            return []
        return read_markers(self._logs)

    @cached_property
    def losses(self) -> list[Loss]:
        """Where a live session lost frames, and why."""
        if self._logs is None or not (self._logs / LOSSES).exists():
            return []
        losses = read_losses(self._logs)
        if any(max(abs(loss.before_frame), abs(loss.frames)) > MAX_AMOUNT for loss in losses):
            raise StorageError(f"{self._logs / LOSSES} is damaged: it has a number of frames that is too large.")
        return losses

    def _prepare_signals(self, batches: Iterable[NDArray[Any]]) -> SignalConverter:
        """Find the neutral face in all the pipeline's rows, as `ResultsWriter` does, and record it in `run`."""
        markers = self.markers if self.run.options.neutral else []
        signals = SignalConverter(summarize_signals(batches), self.run.options, self.events, markers)
        self.run = signals.describe_in(self.run)
        return signals


class ResultsInMemory(Results):
    """The results of an analysis that wrote no folder. `columns` are per-frame columns beside the source's own."""

    def __init__(self, run: RunInfo, updates: list[Update], source: Source, columns: dict[str, NDArray[Any]]) -> None:
        super().__init__(
            run.updated(format_version=FORMAT_VERSION, complete=True),
            events=(event for update in updates for event in update.final),
            logs=source.folder.absolute() if isinstance(source, Recording) else None,
        )
        self._batches = [rows for update in updates for rows in update.rows]
        self._source = source
        self._columns = columns
        self._signals = self._prepare_signals(self._batches)

    def read_frames(self) -> Any:
        rows = _join_rows(self._batches)
        return frames_table(rows, self._source.columns() | self._columns, self._signals(rows))

    def read_signals(self) -> Any:
        return _read_signals(self._batches, self._signals)

    def _frame_times(self) -> NDArray[np.float64]:
        return np.concatenate([np.empty(0), *(rows["time_s"] for rows in self._batches)])


class ResultsFolder(Results):
    """A results folder. The constructor reads run.json and the events, and all else is read on first use."""

    def __init__(self, folder: Path) -> None:
        folder = folder.absolute()
        self.folder = folder
        content = read_unchecked_run(folder)
        check_version(folder / RUN, content.get("format_version"), FORMAT_VERSION)
        complete = bool(content.get("complete"))
        if not complete and not is_recording(folder):
            raise StorageError(f"The analysis in {folder} did not finish. Run it again.")
        events_path = folder / (EVENTS if complete else PARTIAL_EVENTS)
        try:
            events = read_events(events_path)
        except (OSError, FleetingError) as error:
            raise StorageError(f"The events cannot be read: {error} Analyse again.") from error
        super().__init__(check_run(content, folder), events, logs=folder)
        self._partial_signals: SignalConverter | None = None  # only for a session that did not end
        if not complete:
            self.run = check_run(content | self._count_unfinished_session(), folder)
            if self.run.has_signals:
                self._partial_signals = self._prepare_signals(self._partial_rows())

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Open a folder to be shown or exported, and refuse one that has no frames.

        The frames' times and statuses and the markers are read at once, so that damage to them is reported here and
        not halfway through the work.
        """
        results = cls(folder)
        columns = results.columns
        if not len(columns.times_s):
            raise StorageError(f"{folder} holds no frames: none came from the camera.")
        _ = columns.statuses, columns.video_s, results.markers
        return results

    @property
    def fps(self) -> float:
        """The rate of the stored frames. It is below the capture rate if the camera saved only some of them."""
        return self.run.fps / self.run.saved_every

    @cached_property
    def columns(self) -> RowColumns | ParquetColumns:
        """Access to chosen columns of the per-frame table. Its `has_signals` says whether they include the signals."""
        if not self.run.complete:
            joined = Update.join([Update([np.empty(0, ROW), *self._partial_rows()])])
            return RowColumns(joined.rows[0], self._signals_of(joined.rows[0]))
        with naming_file_in_errors(self.folder / FRAMES):
            return ParquetColumns(self.folder / FRAMES)

    def _frame_times(self) -> NDArray[np.float64]:
        return self.columns.times_s

    def read_frames(self) -> Any:
        if not self.run.complete:
            return self._partial_table(_join_rows(self._partial_rows()))
        with self._open_parquet() as parquet:
            return parquet.read()

    def read_signals(self) -> Any:
        if not self.run.has_signals:
            raise StorageError(
                f"{self.folder} is from an earlier release, so it has no signals. Analysing again adds them."
            )
        if self._partial_signals is not None:
            return _read_signals(self._partial_rows(), self._partial_signals)
        with self._open_parquet() as parquet:
            return parquet.read(SIGNALS_TABLE_COLUMNS).select(SIGNALS_TABLE_COLUMNS)  # `read` ignores a missing one

    def frame_batches(self, batch_rows: int) -> Iterator[Any]:
        """Yield the per-frame table in pieces of Arrow data. An unfinished session's have `ROWS_PER_GROUP` rows."""
        if not self.run.complete:
            for rows in self._partial_rows():
                yield self._partial_table(rows)
            return
        with self._open_parquet() as parquet:
            yield from parquet.iter_batches(batch_rows)

    @contextmanager
    def _open_parquet(self) -> Iterator[Any]:
        path = self.folder / FRAMES
        with naming_file_in_errors(path), pa.OSFile(str(path)) as file:
            yield pq.ParquetFile(file, page_checksum_verification=True)

    @cached_property
    def _recording(self) -> Recording:
        return Recording(self.folder)

    def _signals_of(self, partial_rows: NDArray[Any]) -> Float32Array | None:
        return None if self._partial_signals is None else self._partial_signals(partial_rows)

    def _partial_table(self, rows: NDArray[Any]) -> Any:
        return frames_table(rows, self._recording.columns(), self._signals_of(rows))

    def _partial_rows(self) -> Iterator[NDArray[Any]]:
        """Yield the rows of a session that did not end. Frames that were recorded but not analyzed count as skipped."""
        records = self._recording.records
        rows = map_whole_rows(self.folder / PARTIAL_FRAMES, ROW_BY_VERSION[self.run.format_version])[: len(records)]
        for start in range(0, len(rows), ROWS_PER_GROUP):
            batch = migrate_rows(rows[start : start + ROWS_PER_GROUP])
            if _are_damaged(batch):
                raise StorageError(f"{self.folder / PARTIAL_FRAMES} is damaged. Analyse the session again.")
            yield batch
        yield from skipped_rows(len(rows), records["time_s"][len(rows) :])

    def _count_unfinished_session(self) -> dict[str, Any]:
        """Return the keys of run.json that a session would have brought up to date, had it ended."""
        recording = self._recording
        statistics = RunStatistics(recording.fps)
        statistics.count(Update(events=self.events))
        for rows in self._partial_rows():
            statistics.count(Update([rows]))
        return recording.metadata | asdict(recording.losses) | statistics.to_dict()

    @cached_property
    def video(self) -> Path | None:
        """The input, or None if it cannot be found.

        It is sought where it was, and near the results in case a whole study has been moved.
        """
        if is_recording(self.folder):
            return self.folder
        original = self.run.input_path
        if not original:
            return None
        candidates = [self.folder / (self.run.input_relative or original), Path(original)]
        parts = original.replace("\\", "/").split("/")
        for parent in (self.folder, *self.folder.parents[:MAX_SEARCH_LEVELS]):
            # Try the input's name alone, and inside a folder that is named like its own.
            candidates += [parent.joinpath(*parts[-depth:]) for depth in (1, 2)]
        return next((path.resolve() for path in candidates if self.run.is_input(path)), None)

    @cached_property
    def coverage(self) -> Coverage:
        """The time that was measured."""
        return Coverage(self.columns.times_s, self.columns.statuses, self.fps)

    @cached_property
    def detections(self) -> list[CodedEvent]:
        """The detector's events, in the form that a coder edits."""
        return [CodedEvent.from_detection(event, self.timebase) for event in self.events]

    def coders(self) -> list[str]:
        """Return the names of the coders who have a review here."""
        return list_coders(self.folder)

    def events_coded_by(self, coder: str) -> list[CodedEvent]:
        """Return only the events that a coder accepted, edited, added or rejected."""
        review = choose_review(self.folder, coder)
        return review.events if review else []

    def reviewed_events(self, coder: str | None = None) -> tuple[list[CodedEvent], str]:
        """Return the events as a coder left them, and that coder's name.

        With no coder, the adjudicated review is used, or the only one. With no review, these are the detections and
        an empty name.
        """
        review = choose_review(self.folder, coder)
        if review is None:
            return self.detections, ""
        return review.merge_with(self.detections), review.coder

    def events_to_count(self, coder: str | None = None) -> tuple[list[CodedEvent], str, str]:
        """Return the events that reports and tables count, their coder's name, and a note for the user.

        This is `reviewed_events`, except that several reviews with none adjudicated are not an error. The detections
        are counted then, and the note, which is otherwise empty, says so.
        """
        if coder is None:
            names = self.coders()
            if len(names) > 1 and ADJUDICATED not in names:
                return self.detections, "", f"The reviews by {', '.join(names)} are not settled, so none is counted."
        events, name = self.reviewed_events(coder)
        return events, name, ""

    def open_frame_reader(self, cache_bytes: int = CACHE_BYTES) -> FrameReader:
        """Open the input for reading frames by number, with a cache of this size. The caller must close it."""
        if self.video is None:
            raise StorageError(f"The video {self.run.input} is not where it was. Use Locate video.")
        return FrameReader(self.video, self.columns.video_s, self.run.options.rotate, cache_bytes)

    def locate_video(self, path: Path) -> None:
        """Use `path` as the input from here on, or raise `StorageError` if it is not what was analyzed."""
        if self.run.is_input(path.parent):  # the user picked a file of a session, or one image of a series
            path = path.parent
        if not self.run.is_input(path):
            raise StorageError(f"{path} is not the video that was analysed, {self.run.input}: its content differs.")
        self.video = path
