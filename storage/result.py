"""Results as DataFrames."""

import io
import json
import warnings
from collections.abc import Callable
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from fleeting.analysis.events import State
from fleeting.analysis.pipeline import Update
from fleeting.storage.files import StorageError, check_version
from fleeting.storage.results_folder import EVENTS, FORMAT_VERSION, FRAMES, RUN
from fleeting.storage.tables import EVENT_COLUMNS, frames_table, write_events


class Result:
    """`events` has a row an event, `frames` a row a frame, and `run` is the content of run.json."""

    def __init__(self, run: dict[str, Any], events: pd.DataFrame, read_frames: Callable[[], pd.DataFrame]) -> None:
        self.run, self.events, self._read_frames = run, events, read_frames

    @cached_property
    def frames(self) -> pd.DataFrame:
        """Read on first use: an hour at 200 fps is over 1 GB."""
        return self._read_frames()

    def __repr__(self) -> str:
        return f"<Result: {len(self.events)} events, {self.run['measured_share']:.0%} of the frames measured>"


def in_memory(run: dict[str, Any], updates: list[Update]) -> Result:
    """What `load` would give, had these updates been written to a folder."""
    text = io.StringIO()
    final = [event for update in updates for event in update.events if event.state is State.FINAL]
    write_events(text, sorted(final, key=lambda event: event.onset_s))
    text.seek(0)
    rows = np.concatenate([rows for update in updates for rows in update.rows])
    return Result(
        {"format_version": FORMAT_VERSION, "complete": True, **run},
        _read_events(text),
        lambda: frames_table(rows).to_pandas(),
    )


def load(results_folder: str | PathLike[str]) -> Result:
    """The results that `analyze` wrote to a folder."""
    result = read_folder(Path(results_folder))
    if not result.run["measured_share"]:
        warnings.warn(f"No face was measured in {results_folder}, so its empty events mean nothing.", stacklevel=2)
    return result


def read_folder(folder: Path) -> Result:
    folder = folder.absolute()
    try:
        run = dict(json.loads((folder / RUN).read_bytes()))
    except FileNotFoundError:
        raise StorageError(f"{folder} is not a results folder: it has no {RUN}.") from None
    except (OSError, TypeError, ValueError) as error:
        raise StorageError(f"{folder / RUN} cannot be read: {error}") from error
    check_version(folder / RUN, run.get("format_version"), FORMAT_VERSION)
    if not run.get("complete"):
        raise StorageError(f"The analysis in {folder} did not finish. Run it again.")
    try:
        events = _read_events(folder / EVENTS)
    except (OSError, ValueError) as error:
        raise StorageError(f"{folder / EVENTS} is not as fleeting wrote it ({error}). Analyse again.") from error
    return Result(run, events, lambda: pd.read_parquet(folder / FRAMES))


def _read_events(source: Path | TextIO) -> pd.DataFrame:
    blanks = {name: [""] for name, kind in EVENT_COLUMNS.items() if kind is float}
    return pd.read_csv(
        source, usecols=list(EVENT_COLUMNS), dtype=EVENT_COLUMNS, keep_default_na=False, na_values=blanks
    )
