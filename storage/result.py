"""`fleeting.Result`, which presents results as pandas DataFrames, and `fleeting.load`, which reads one from disk."""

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
    """The results of one analysis or live session.

    Get one from `analyze` or `load`, and do not construct it yourself. Each table is built on first use and then kept,
    so a damaged file may raise its error only then.

    Attributes
    ----------
    events : pandas.DataFrame
        A row for each event, as reviewed.
    detected : pandas.DataFrame
        A row for each event, as detected.
    frames : pandas.DataFrame
        A row for each frame.
    signals : pandas.DataFrame
        A row for each frame, with only the action-unit signals.
    markers : pandas.DataFrame
        A row for each marker of a live session.
    losses : pandas.DataFrame
        A row for each run of frames that a live session lost.
    run : dict
        The content of ``run.json``: the input, the settings, the model, and how much could be measured. For example,
        ``run["fps"]`` is the capture rate in frames per second, and ``run["measured_share"]`` is the fraction of the
        frames that were measured.
    coders : list of str
        The names of the coders who have a review, in sorted order. An adjudicated review is named ``"settled"``.
    """

    def __init__(self, results: Results, coder: str | None = None) -> None:
        self._results = results
        self._coder = coder
        self.run = results.run.to_dict()
        self.coders = results.coders() if isinstance(results, ResultsFolder) else []

    @cached_property
    def events(self) -> pd.DataFrame:
        """The events as they were reviewed, in order of onset, without those that were rejected.

        Returns
        -------
        pandas.DataFrame
            The columns of `detected`, and these:

            - ``review``: ``"unreviewed"``, ``"accepted"``, ``"edited"`` or ``"added"``.
            - ``coder``: who reviewed the event. It is empty if nobody did.
            - ``onset_span_ms``, ``apex_start_span_ms``, ``apex_end_span_ms``, ``offset_span_ms``: the width in
              milliseconds of a boundary that the coder marked as a span of frames, or else 0.

        Raises
        ------
        FleetingError
            If the coder given to `load` has no review, if none was given and there are several reviews with none
            settled, or if a file is damaged.
        """
        results = self._results
        if isinstance(results, ResultsFolder) and (self._coder is not None or results.coders()):
            events, coder = results.reviewed_events(self._coder)
            return _make_table(reviewed_rows(events, results.timebase, coder), REVIEWED_COLUMNS)
        # With no review, the frames' times are not needed, so their file is left unread.
        return _make_table(map(reviewed_cells, results.events), REVIEWED_COLUMNS)

    @cached_property
    def detected(self) -> pd.DataFrame:
        """The detector's own events, in order of onset, whatever any coder did.

        Returns
        -------
        pandas.DataFrame
            The columns of ``events.csv``, which are the attributes of `Event` apart from ``id`` and ``state``.
        """
        return _make_table(map(event_cells, self._results.events), EVENT_COLUMNS)

    @cached_property
    def frames(self) -> pd.DataFrame:
        """The measurements of every frame. An hour at 200 fps takes over 1 GB of memory.

        Returns
        -------
        pandas.DataFrame
            The columns of ``frames.parquet``. They begin with ``frame`` (counted from 0), ``time_s`` (in seconds) and
            ``status``, which is ``"ok"`` or the reason why the frame was not measured. Then come the micro-expression
            score, the head's pose, and each region's position and displacement (in pixels), phase and histogram.
            The columns of `signals` come last, unless an earlier release made these results.

        Raises
        ------
        FleetingError
            If the file is missing or damaged.
        """
        frames: pd.DataFrame = self._results.read_frames().to_pandas()
        return frames

    @cached_property
    def signals(self) -> pd.DataFrame:
        """The action-unit signals of every frame. An hour at 200 fps takes 150 MB of memory.

        ``run["signals"]`` says which neutral face they are measured from, and gives each unit's noise at rest.

        Returns
        -------
        pandas.DataFrame
            ``frame`` and ``time_s``, and then these, which are NaN wherever they could not be measured:

            - ``au01_mm`` to ``au26_mm``: how far each unit's most-moved skin is from the neutral face, in millimetres.
            - ``au01_right_mm``, ``au01_left_mm`` and so on: the same for each of the person's own sides.
            - ``eye_right_open_mm``, ``eye_left_open_mm``: each eye's openness, in millimetres.
            - ``gaze_yaw_deg``, ``gaze_pitch_deg``: the direction of gaze, in degrees.
            - ``speaking``: 1 from the onset to the offset of each detected ``speech`` event, or else 0.

        Raises
        ------
        FleetingError
            If an earlier release made these results, in which case analysing again adds the signals. Also if the file
            is missing or damaged.
        """
        signals: pd.DataFrame = self._results.read_signals().to_pandas()
        return signals

    @cached_property
    def markers(self) -> pd.DataFrame:
        """The markers, in order of time. There are rows only for a live session, or an analysis of one.

        Returns
        -------
        pandas.DataFrame
            The columns are ``time_s`` (in seconds, on the frames' clock; NaN if no frame ever came), ``frame`` (the
            nearest one), ``text``, ``source`` (how the marker arrived) and ``host_s`` (in seconds, on the computer's
            clock).

        Raises
        ------
        FleetingError
            If a file is damaged.
        """
        markers = _make_table(self._results.markers, get_type_hints(Marker))
        frames: tuple[float, ...] = ()
        if len(markers):  # only then are the frames' times read
            frames = self._results.timebase.frames(markers.time_s.fillna(0))
        markers.insert(1, "frame", np.rint(frames).astype(int))
        return markers

    @cached_property
    def losses(self) -> pd.DataFrame:
        """Where frames were lost, and why. There are rows only for a live session, or an analysis of one.

        Returns
        -------
        pandas.DataFrame
            The columns are ``before_frame`` (the frame that follows the loss), ``time_s`` (in seconds), ``cause`` and
            ``frames`` (how many were lost).

        Raises
        ------
        FleetingError
            If the file is damaged.
        """
        return _make_table(self._results.losses, get_type_hints(Loss))

    def agreement(self, first: str, second: str) -> dict[str, float]:
        """Measure the inter-rater agreement of two coders, over the events that each accepted, edited or added.

        Parameters
        ----------
        first, second : str
            Two of the names in `coders`, in any letter case.

        Returns
        -------
        dict of str to float
            ``events`` and ``aus`` are the FACS manual's agreement index for events and for action units: twice what
            both coded, over the sum of what each coded. ``kinds`` is the fraction of events that were given the same
            kind. ``onset_ms`` and ``offset_ms`` are median absolute differences, in milliseconds. All but ``events``
            count only the events that both coders have. A measure is NaN where there is nothing to compare.

        Raises
        ------
        FleetingError
            If either coder has no review, if a file is damaged, or if the results were not written to a folder.
        """
        results = self._results
        if not isinstance(results, ResultsFolder):
            raise FleetingError("These results were not stored, so they have no reviews.")
        pairs = pair_events(results.events_coded_by(first), results.events_coded_by(second))
        return inter_rater_agreement(pairs, results.timebase)

    def __repr__(self) -> str:
        """Return the number of events and the percentage of frames that were measured."""
        measured = self._results.run.measured_share
        return f"<Result: {len(self._results.events)} events detected, {measured:.0%} of the frames measured>"


def _make_table(rows: Iterable[tuple[Any, ...]], columns: dict[str, Any]) -> pd.DataFrame:
    """Build a DataFrame whose columns have the given types, even if it has no rows."""
    return pd.DataFrame(list(rows), columns=list(columns)).astype(columns)


def load(results_folder: str | PathLike[str], coder: str | None = None) -> Result:
    """Read the results that `analyze` or a live session wrote to a folder.

    Parameters
    ----------
    results_folder : str or path-like
        The folder that holds ``run.json``.
    coder : str, optional
        Whose review `Result.events` shows. By default it is the settled review, or else the only one.

    Returns
    -------
    Result
        The stored results.

    Raises
    ------
    FleetingError
        If the folder holds no results, if its analysis did not finish, or if a file is damaged or was written by a
        newer release.

    Warns
    -----
    UserWarning
        If the folder is of a live session that did not end, or if no frame was measured.
    """
    results = ResultsFolder(Path(results_folder))
    result = Result(results, coder)
    if not results.run.complete:
        warnings.warn(f"The session in {results_folder} did not end. This is all that it stored.", stacklevel=2)
    if not results.run.measured_share:
        warnings.warn(f"No face was measured in {results_folder}, so its empty events mean nothing.", stacklevel=2)
    return result
