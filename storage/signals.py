"""Turns the pipeline's raw signals into the columns that are stored, once a recording's last frame is known.

The neutral face is subtracted here, the millimetres are scaled to the person, and `speaking` is set from the events.
"""

import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.events import Event
from fleeting.analysis.signals.columns import DEFAULT_EYE_DISTANCE_MM, SPEAKING
from fleeting.analysis.signals.neutral import SignalSummary, subtract_neutral
from fleeting.arrays import Float32Array
from fleeting.camera.files.options import RESTING_NEUTRAL, InputOptions, parse_stretch
from fleeting.errors import FleetingError
from fleeting.storage.run_info import RunInfo
from fleeting.storage.tables import Marker
from fleeting.storage.trial_markers import pair_trial_markers

SINGLE_MARKER_S = 2.0  # the length of the neutral stretch that follows a marker with no end
MAX_MARKERS_LISTED = 5  # in one message


class NeutralStretch(NamedTuple):
    """The time in which the user says that the face is neutral."""

    start_s: float
    end_s: float
    marker: str | None = None  # the trial or marker that gave these times, if one did


def find_neutral_stretch(neutral: str | None, markers: list[Marker]) -> NeutralStretch | None:
    """Return the stretch that the option `neutral` names, or None for the resting level.

    A name is sought among the trials and then among the single markers, in any letter case, and the first match counts.
    Raise `FleetingError` if there is none.
    """
    if neutral is None or neutral == RESTING_NEUTRAL:
        return None
    if times_s := parse_stretch(neutral):
        return NeutralStretch(*times_s)

    name = neutral.casefold()
    trials, _ = pair_trial_markers(markers)
    stretches = [NeutralStretch(trial.start_s, trial.end_s, trial.name) for trial in trials]
    for marker in markers:
        if math.isfinite(marker.time_s):
            stretches.append(NeutralStretch(marker.time_s, marker.time_s + SINGLE_MARKER_S, marker.text.strip()))
    for index, stretch in enumerate(stretches):
        pattern = re.escape(name)
        if index < len(trials):
            pattern += "( 1)?"  # trials that share a name are numbered
        if re.fullmatch(pattern, str(stretch.marker).casefold()):
            return stretch

    names = list(dict.fromkeys(repr(stretch.marker) for stretch in stretches))
    if len(names) > MAX_MARKERS_LISTED:
        names[MAX_MARKERS_LISTED:] = ["and more"]
    raise FleetingError(f"No marker is named {neutral!r} (the session has {', '.join(names) or 'none'}).")


class SignalConverter:
    """Gives the stored signals of any rows of one recording. `summary` and `events` must cover all of it.

    If the neutral face that `options` names cannot be had, the resting level stands in, so that no analysis is lost.
    """

    def __init__(
        self, summary: SignalSummary, options: InputOptions, events: Iterable[Event], markers: list[Marker]
    ) -> None:
        self._summary = summary
        self._eye_distance_mm = options.eye_distance_mm or DEFAULT_EYE_DISTANCE_MM
        self._speech = [event for event in events if event.kind == "speech"]
        self._stretch = None
        self._problem = ""
        try:
            stretch = find_neutral_stretch(options.neutral, markers)
            if stretch is not None:
                self._neutral = summary.stretch_neutral(stretch.start_s, stretch.end_s)
                self._stretch = stretch
        except FleetingError as error:
            self._problem = str(error)
        if self._stretch is None:
            self._neutral = summary.resting_neutral()

    def __call__(self, rows: NDArray[Any]) -> Float32Array:
        """Return the (frames, SIGNAL_COLUMNS) signals of some of the pipeline's rows, which are in order."""
        signals = subtract_neutral(rows["signals"], self._neutral, self._eye_distance_mm)
        # The pipeline's own flag is causal, so it lags. It is kept only to say where speech could be judged at all.
        frames = np.ascontiguousarray(rows["frame"])
        speaking = np.zeros(len(rows), np.float32)
        for event in self._speech:
            first, stop = np.searchsorted(frames, (event.onset_frame, event.offset_frame + 1))
            speaking[first:stop] = 1
        signals[:, SPEAKING] = np.where(np.isnan(signals[:, SPEAKING]), np.nan, speaking)
        return signals

    def describe_in(self, run: RunInfo) -> RunInfo:
        """Return `run` with its key `signals`, which says what the signals were measured from, and their noise."""
        stretch = self._stretch
        neutral: dict[str, Any] = {"kind": "resting"}
        if stretch is not None:
            neutral = {"kind": "stretch", "start_s": stretch.start_s, "end_s": stretch.end_s}
            if stretch.marker is not None:
                neutral |= {"kind": "marker", "marker": stretch.marker}
        if self._problem:
            neutral["problem"] = self._problem
        noise_mm = self._summary.noise_mm(self._eye_distance_mm)
        return run.updated(signals={"neutral": neutral, "eye_distance_mm": self._eye_distance_mm, "noise_mm": noise_mm})


def summarize_signals(batches: Iterable[NDArray[Any]]) -> SignalSummary:
    """Return the summary of all of a recording's rows, which come in order."""
    summary = SignalSummary()
    for rows in batches:
        summary.add(rows["time_s"], rows["signals"])
    return summary
