"""Reads a results folder as plain arrays. A session's folder opens even if the session never ended.

Chosen columns of the per-frame results, as arrays, without reading the rest.

A results folder as the dashboard, the report and the exports have it open.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fleeting.analysis.coding import CodedEvent, Timebase
from fleeting.analysis.coverage import Coverage, RunStatistics
from fleeting.analysis.events import Event
from fleeting.analysis.pipeline import ROW, Update, skipped_rows
from fleeting.analysis.settings import Status
from fleeting.camera.files.frame_reader import CACHE_BYTES, FrameReader
from fleeting.camera.files.inputs import is_same_input
from fleeting.camera.files.options import InputOptions
from fleeting.camera.files.recording import Recording, is_recording, whole_rows
from fleeting.storage.files import StorageError, check_version
from fleeting.storage.reviews import ADJUDICATED, choose_review, list_coders
from fleeting.storage.run_info import (
    EVENTS,
    FORMAT_VERSION,
    FRAMES,
    PARTIAL_EVENTS,
    PARTIAL_FRAMES,
    ROWS_PER_GROUP,
    RUN,
    spoiled_key,
)
from fleeting.storage.tables import MEASURES, measures_of, read_events, read_markers

_INDEX = {name: index for index, name in enumerate(MEASURES)}


@contextmanager
def naming_file_in_errors(path: Path) -> Iterator[None]:
    """Arrow's errors do not say which file they are about."""
    try:
        yield
    except StorageError:
        raise
    except (OSError, ValueError, LookupError, pa.ArrowException) as error:
        raise StorageError(f"{path} cannot be read ({' '.join(str(error).split())}). Analyse again.") from error


class RowColumns:
    """From the pipeline's rows, which may be mapped from a file."""

    def __init__(self, rows: NDArray[Any]) -> None:
        self.times_s = np.array(rows["time_s"])
        self.statuses = np.array(rows["status"])
        self._measures = measures_of(rows)
        self.video_s = np.empty(0)

    def __call__(self, names: Sequence[str], frames: slice) -> NDArray[np.float32]:
        return np.ascontiguousarray(self._measures[frames][:, [_INDEX[name] for name in names]].T)


class ParquetColumns:
    """The file is open only during a read, since Windows would not let another analysis replace it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._metadata = pq.read_metadata(path)
        sizes = [self._metadata.row_group(group).num_rows for group in range(self._metadata.num_row_groups)]
        self._starts = np.cumsum([0, *sizes])
        self._kept: tuple[tuple[str, ...], range, NDArray[np.float32]] = (), range(0), np.empty((0, 0), np.float32)
        table = self._read(["time_s", "status", "video_s"], range(len(sizes)))  # a column that it lacks is left out
        self.video_s = _joined(table[2], np.empty(table.num_rows)) if table.num_columns > 2 else np.empty(0)
        self.times_s: NDArray[np.float64] = _joined(table["time_s"], np.empty(table.num_rows))
        coded = pc.dictionary_encode(table["status"]).combine_chunks()
        numbers = np.array([Status[label.upper()] for label in coded.dictionary.to_pylist()], int)
        self.statuses = numbers[np.from_dlpack(coded.indices).astype(int)]

    def __call__(self, names: Sequence[str], frames: slice) -> NDArray[np.float32]:
        start, stop, _ = frames.indices(len(self.times_s))
        first, last = np.searchsorted(self._starts, [start, max(start, stop - 1)], "right") - 1
        groups = range(first, min(last + 1, len(self._starts) - 1))
        kept = self._kept
        if kept[:2] != (tuple(names), groups):  # playing asks for one frame after another
            with naming_file_in_errors(self._path):
                table = self._read(names, groups)
                values = np.empty((len(names), table.num_rows), np.float32)
                for name, out in zip(names, values, strict=True):
                    _joined(table[name], out)
            kept = tuple(names), groups, values
            self._kept = kept if len(groups) == 1 else self._kept
        return kept[2][:, start - self._starts[first] : stop - self._starts[first]]

    def _read(self, names: Sequence[str], groups: range) -> Any:
        with pa.OSFile(str(self._path)) as file:
            table = pq.ParquetFile(file, metadata=self._metadata, page_checksum_verification=True)
            return table.read_row_groups(list(groups), list(names))


def _joined(column: Any, out: NDArray[Any]) -> NDArray[Any]:
    """`to_numpy` would import pandas."""
    return np.concatenate([out[:0], *map(np.from_dlpack, column.chunks)], out=out)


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
        parts = known.replace("\\", "/").split("/")
        beside = self.folder / self.run.get("input_relative", known)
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
        statistics = RunStatistics(recording.fps)
        statistics.count(Update(events=self.events))
        for rows in self.partial_rows():
            statistics.count(Update([rows]))
        self.run |= recording.about | asdict(recording.losses) | statistics.figures()


class ResultsFolder:
    def __init__(self, folder: Path) -> None:
        self.stored = stored = StoredRun(folder)
        self.folder = stored.folder
        self.run = stored.run
        self.columns = columns = stored.columns()
        if not len(columns.times_s):
            raise StorageError(f"{folder} holds no frames: none came from the camera.")
        self.clock = Timebase(columns.times_s)
        self.fps = self.run["fps"] / self.run.get("saved_every", 1)
        self.detections = [CodedEvent.of(event, self.clock) for event in stored.events]
        self.markers = read_markers(self.folder)
        self.take = InputOptions(**self.run.get("options", {}))
        self.video = stored.video()

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage(self.columns.times_s, self.columns.statuses, self.fps)

    def reviewed(self, coder: str | None = None) -> tuple[list[CodedEvent], str]:
        """The events as that coder left them, or as the settled or the only review has them, and the coder's name."""
        review = choose_review(self.folder, coder)
        return (review.over(self.detections), review.coder) if review else (self.detections, "")

    def counted(self, coder: str | None = None) -> tuple[list[CodedEvent], str, str]:
        """As `reviewed`, and a note. Reviews that are not yet settled are no error here: none of them counts."""
        if coder is None and ADJUDICATED not in (names := list_coders(self.folder)) and len(names) > 1:
            return self.detections, "", f"The reviews by {', '.join(names)} are not settled, so none is counted."
        return *self.reviewed(coder), ""

    def film(self, kept_bytes: int = CACHE_BYTES) -> FrameReader:
        if self.video is None:
            raise StorageError(f"The video {self.run['input']} is not where it was. Use Locate video.")
        return FrameReader(self.video, self.columns.video_s, self.take.rotate, kept_bytes)

    def locate(self, path: Path) -> None:
        path = (
            path.parent if is_same_input(path.parent, self.run) else path
        )  # a file of a session, or one of its images
        if not is_same_input(path, self.run):
            raise StorageError(f"{path} is not the video that was analysed, {self.run['input']}: its content differs.")
        self.video = path
