"""`fleeting.load` and `fleeting.Result`: a view of results as pandas DataFrames."""

import warnings
from collections.abc import Iterable
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np
import pandas as pd

from fleeting.analysis.agreement import inter_rater_agreement, pair_events
from fleeting.camera.files.recording import Loss
from fleeting.errors import FleetingError
from fleeting.storage.results_reader import Results, ResultsFolder
from fleeting.storage.tables import (
    EVENT_COLUMNS,
    REVIEWED_COLUMNS,
    Marker,
    event_cells,
    reviewed_cells,
    reviewed_rows,
)


class Result:
    """`events` has a row an event, `frames` a row a frame, and `run` is the content of run.json.

    `markers` and `losses` have rows only for a live session, or an analysis of one.
    """

    def __init__(self, results: Results, coder: str | None = None) -> None:
        self._results = results
        self._coder = coder
        self.run = results.run.to_dict()
        self.coders = results.coders() if isinstance(results, ResultsFolder) else []

    @cached_property
    def detected(self) -> pd.DataFrame:
        """The detector's own events, whatever any coder did."""
        return _table(map(event_cells, self._results.events), EVENT_COLUMNS)

    @cached_property
    def events(self) -> pd.DataFrame:
        """As they were reviewed, without those that were rejected."""
        results = self._results
        if isinstance(results, ResultsFolder) and (self._coder is not None or results.coders()):
            entries, coder = results.reviewed(self._coder)
            return _table(reviewed_rows(entries, results.clock, coder), REVIEWED_COLUMNS)
        return _table(map(reviewed_cells, results.events), REVIEWED_COLUMNS)  # which needs no frame times

    def agreement(self, first: str, second: str) -> dict[str, float]:
        """Between two coders, over the events that each accepted, edited or added."""
        results = self._results
        if not isinstance(results, ResultsFolder):
            raise FleetingError("These results were not stored, so they have no reviews.")
        pairs = pair_events(results.coded_by(first), results.coded_by(second))
        return inter_rater_agreement(pairs, results.clock)

    @cached_property
    def frames(self) -> pd.DataFrame:
        """Read on first use: an hour at 200 fps is over 1 GB."""
        frames: pd.DataFrame = self._results.read_frames().to_pandas()
        return frames

    @cached_property
    def markers(self) -> pd.DataFrame:
        markers = _table(self._results.markers, get_type_hints(Marker))
        frames = self._results.clock.frames(markers.time_s.fillna(0)) if len(markers) else ()
        markers.insert(1, "frame", np.rint(frames).astype(int))
        return markers

    @cached_property
    def losses(self) -> pd.DataFrame:
        return _table(self._results.losses, get_type_hints(Loss))

    def __repr__(self) -> str:
        measured = self._results.run.measured_share
        return f"<Result: {len(self._results.events)} events detected, {measured:.0%} of the frames measured>"


def _table(rows: Iterable[tuple[Any, ...]], columns: dict[str, Any]) -> pd.DataFrame:
    return pd.DataFrame(list(rows), columns=list(columns)).astype(columns)


def load(results_folder: str | PathLike[str], coder: str | None = None) -> Result:
    """The results that `analyze` or a live session wrote to a folder, as `coder` reviewed them.

    With no `coder`, the settled review is used, or the only one.
    """
    results = ResultsFolder(Path(results_folder))
    result = Result(results, coder)
    if not results.run.complete:
        warnings.warn(f"The session in {results_folder} did not end. This is all that it stored.", stacklevel=2)
    if not results.run.measured_share:
        warnings.warn(f"No face was measured in {results_folder}, so its empty events mean nothing.", stacklevel=2)
    return result
