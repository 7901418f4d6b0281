"""Results as DataFrames."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import astuple
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fleeting.analysis.events import Event
from fleeting.analysis.pipeline import ROW, Update
from fleeting.camera.recording import LOSSES, Loss, Recording, read_losses
from fleeting.storage.markers import MARKERS, Marker, read_markers
from fleeting.storage.results_folder import FORMAT_VERSION, FRAMES
from fleeting.storage.stored_run import StoredRun
from fleeting.storage.tables import EVENT_COLUMNS, frames_table


class Result:
    """`events` has a row an event, `frames` a row a frame, and `run` is the content of run.json.

    `markers` and `losses` have rows only for a live session, or an analysis of one.
    """

    def __init__(
        self, run: dict[str, Any], events: list[Event], read_frames: Callable[[list[str] | None], Any],
        folder: Path | None,
    ) -> None:  # fmt: skip
        self.run, self._read_frames, self._folder = run, read_frames, folder
        self.events = _table((astuple(event)[-len(EVENT_COLUMNS) :] for event in events), EVENT_COLUMNS)

    @cached_property
    def frames(self) -> pd.DataFrame:
        """Read on first use: an hour at 200 fps is over 1 GB."""
        frames: pd.DataFrame = self._read_frames(None).to_pandas()
        return frames

    @cached_property
    def markers(self) -> pd.DataFrame:
        stored = read_markers(self._folder) if self._folder and (self._folder / MARKERS).exists() else []
        markers = _table(stored, get_type_hints(Marker))
        times_s = self._read_frames(["time_s"])["time_s"].to_numpy() if stored else np.empty(0)
        markers.insert(1, "frame", np.searchsorted((times_s[1:] + times_s[:-1]) / 2, markers.time_s))
        return markers

    @cached_property
    def losses(self) -> pd.DataFrame:
        stored = read_losses(self._folder) if self._folder and (self._folder / LOSSES).exists() else []
        return _table(stored, get_type_hints(Loss))

    def __repr__(self) -> str:
        return f"<Result: {len(self.events)} events, {self.run['measured_share']:.0%} of the frames measured>"


def _table(rows: Iterable[tuple[Any, ...]], columns: dict[str, Any]) -> pd.DataFrame:
    return pd.DataFrame(list(rows), columns=list(columns)).astype(columns)


def _from_rows(rows: Callable[[], Iterable[NDArray[Any]]], recording: Recording | None) -> Callable[[Any], Any]:
    return lambda _: frames_table(np.concatenate([np.empty(0, ROW), *rows()]), recording)


def in_memory(run: dict[str, Any], updates: list[Update], recording: Recording | None) -> Result:
    """What `load` would give, had these updates been written to a folder."""
    return Result(
        {"format_version": FORMAT_VERSION, "complete": True, **run},
        sorted((event for update in updates for event in update.final), key=lambda event: event.onset_s),
        _from_rows(lambda: (rows for update in updates for rows in update.rows), recording),
        recording.folder.absolute() if recording else None,
    )


def load(results_folder: str | PathLike[str]) -> Result:
    """The results that `analyze` or a live session wrote to a folder."""
    result = read_folder(Path(results_folder))
    if not result.run["complete"]:
        warnings.warn(f"The session in {results_folder} did not end. This is all that it stored.", stacklevel=2)
    if not result.run["measured_share"]:
        warnings.warn(f"No face was measured in {results_folder}, so its empty events mean nothing.", stacklevel=2)
    return result


def read_folder(folder: Path) -> Result:
    stored = StoredRun(folder)
    if not stored.complete:
        return Result(stored.run, stored.events, _from_rows(stored.partial_rows, stored.recording), stored.folder)
    return Result(
        stored.run, stored.events, lambda columns: pq.read_table(stored.folder / FRAMES, columns=columns), stored.folder
    )
