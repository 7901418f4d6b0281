"""Results as DataFrames."""

import warnings
from collections.abc import Callable, Iterable
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fleeting.analysis.agreement import inter_rater_agreement, pair_events
from fleeting.analysis.coding import CodedEvent, Timebase
from fleeting.analysis.events import Event
from fleeting.analysis.pipeline import ROW, Update
from fleeting.camera.chunk import Source
from fleeting.camera.files.recording import LOSSES, Loss, Recording, read_losses
from fleeting.errors import FleetingError
from fleeting.storage.results_reader import StoredRun, naming_file_in_errors
from fleeting.storage.reviews import choose_review, list_coders
from fleeting.storage.run_info import FORMAT_VERSION, FRAMES
from fleeting.storage.tables import (
    EVENT_COLUMNS,
    REVIEWED_COLUMNS,
    Marker,
    event_cells,
    frames_table,
    read_markers,
    reviewed_cells,
    reviewed_rows,
)


class Result:
    """`events` has a row an event, `frames` a row a frame, and `run` is the content of run.json.

    `markers` and `losses` have rows only for a live session, or an analysis of one.
    """

    def __init__(
        self,
        run: dict[str, Any],
        events: list[Event],
        read_frames: Callable[[list[str] | None], Any],
        logs: Path | None,
        reviewed: Path | None = None,
        coder: str | None = None,
    ) -> None:
        self.run = run
        self._events = events
        self._read_frames = read_frames
        self._folder = logs
        self._reviewed = reviewed
        self._coder = coder
        self.coders = list_coders(reviewed) if reviewed else []

    @cached_property
    def detected(self) -> pd.DataFrame:
        """The detector's own events, whatever any coder did."""
        return _table(map(event_cells, self._events), EVENT_COLUMNS)

    @cached_property
    def events(self) -> pd.DataFrame:
        """As they were reviewed, without those that were rejected."""
        review = self._reviewed and choose_review(self._reviewed, self._coder)
        if not review:
            return _table((reviewed_cells(event) for event in self._events), REVIEWED_COLUMNS)
        entries = review.over([CodedEvent.of(event, self._clock) for event in self._events])
        return _table(reviewed_rows(entries, self._clock, review.coder), REVIEWED_COLUMNS)

    def agreement(self, first: str, second: str) -> dict[str, float]:
        """Between two coders, over the events that each accepted, edited or added."""
        if not self._reviewed:
            raise FleetingError("These results were not stored, so they have no reviews.")
        a, b = (review.entries for name in (first, second) if (review := choose_review(self._reviewed, name)))
        return inter_rater_agreement(pair_events(a, b), self._clock)

    @cached_property
    def _clock(self) -> Timebase:
        return Timebase(self._read_frames(["time_s"])["time_s"].to_numpy())

    @cached_property
    def frames(self) -> pd.DataFrame:
        """Read on first use: an hour at 200 fps is over 1 GB."""
        frames: pd.DataFrame = self._read_frames(None).to_pandas()
        return frames

    @cached_property
    def markers(self) -> pd.DataFrame:
        stored = read_markers(self._folder) if self._folder else []
        markers = _table(stored, get_type_hints(Marker))
        frames = self._clock.frames(markers.time_s.fillna(0)) if stored else ()
        markers.insert(1, "frame", np.rint(frames).astype(int))
        return markers

    @cached_property
    def losses(self) -> pd.DataFrame:
        stored = read_losses(self._folder) if self._folder and (self._folder / LOSSES).exists() else []
        return _table(stored, get_type_hints(Loss))

    def __repr__(self) -> str:
        return f"<Result: {len(self._events)} events detected, {self.run['measured_share']:.0%} of the frames measured>"


def _table(rows: Iterable[tuple[Any, ...]], columns: dict[str, Any]) -> pd.DataFrame:
    return pd.DataFrame(list(rows), columns=list(columns)).astype(columns)


def _from_rows(
    rows: Callable[[], Iterable[NDArray[Any]]], source: Source, **columns: NDArray[Any]
) -> Callable[[Any], Any]:
    return lambda _: frames_table(np.concatenate([np.empty(0, ROW), *rows()]), source.columns() | columns)


def in_memory(run: dict[str, Any], updates: list[Update], source: Source, **columns: NDArray[Any]) -> Result:
    """What `load` would give, had these updates been written to a folder."""
    return Result(
        {"format_version": FORMAT_VERSION, "complete": True, **run},
        sorted((event for update in updates for event in update.final), key=lambda event: event.onset_s),
        _from_rows(lambda: (rows for update in updates for rows in update.rows), source, **columns),
        source.folder.absolute() if isinstance(source, Recording) else None,
    )


def load(results_folder: str | PathLike[str], coder: str | None = None) -> Result:
    """The results that `analyze` or a live session wrote to a folder, as `coder` reviewed them.

    With no `coder`, the settled review is used, or the only one.
    """
    result = read_folder(Path(results_folder), coder)
    if not result.run["complete"]:
        warnings.warn(f"The session in {results_folder} did not end. This is all that it stored.", stacklevel=2)
    if not result.run["measured_share"]:
        warnings.warn(f"No face was measured in {results_folder}, so its empty events mean nothing.", stacklevel=2)
    return result


def read_folder(folder: Path, coder: str | None = None) -> Result:
    stored = StoredRun(folder)

    def from_table(columns: list[str] | None) -> Any:
        with naming_file_in_errors(stored.folder / FRAMES), pa.OSFile(str(stored.folder / FRAMES)) as file:
            return pq.ParquetFile(file, page_checksum_verification=True).read(columns)

    read_frames = from_table if stored.complete else _from_rows(stored.partial_rows, stored.recording)
    return Result(stored.run, stored.events, read_frames, stored.folder, stored.folder, coder)
