"""Per-frame results as time series that take the same time to draw at any zoom.

`load_traces` makes them from a results folder, and `LiveBuffer` from the last seconds of a live session.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.events import Event, EventState, Phase
from fleeting.analysis.face.geometry import HEAD_COLUMNS
from fleeting.analysis.face.regions import REGION_NAMES
from fleeting.analysis.pipeline import ROW, Update
from fleeting.analysis.settings import Status
from fleeting.analysis.signals.columns import DEFAULT_EYE_DISTANCE_MM, SIGNAL_COLUMNS
from fleeting.analysis.signals.neutral import RunningNeutral
from fleeting.arrays import Float32Array, Float64Array
from fleeting.storage.frame_columns import RowColumns
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.tables import BIN_NAMES, CENTRES, DISPLACEMENTS, PHASES

ACTIVITY_S = 0.1  # a region's activity is how far it moved in this time
FULL_ACTIVITY = 0.01  # the movement, in eye distances, at which activity reaches 1
DECIMATION = 4  # this many buckets of one level make a bucket of the next
PREPARED_BUCKETS = 500  # bins and signals are decimated in advance, down to this many buckets
MAX_FRAME_GAP = 1.75  # in frame periods. A longer time between two frames means that one is missing.

SHOWN_S = 8.0  # how much of a live session is drawn
_MARGIN_S = 0.2  # how much more than that is kept
# A live trace starts at a multiple of this frame number, or the decimated curves would shimmer as they scroll.
FRAME_ALIGNMENT = 64

_ALL_FRAMES = slice(None)


class Series:
    """Values of shape (channels, frames), with min-max decimation, which never loses a peak.

    Level n holds the minimum and maximum of each bucket of `DECIMATION ** n` frames. Levels are made on first use.
    """

    def __init__(self, values: Float32Array) -> None:
        self.values = values
        self._levels = [(values, values)]

    def decimate(self, start: int, stop: int, max_buckets: int) -> tuple[NDArray[Any], Float32Array, Float32Array]:
        """Cover the frames from `start` to `stop` with at most about `max_buckets` buckets.

        Return each bucket's first frame, and the minima and maxima, both of shape (channels, buckets).
        """
        level = 0
        while (stop - start) // DECIMATION**level > max_buckets:
            level += 1
        frames_per_bucket = DECIMATION**level
        minima, maxima = self._get_level(level)
        buckets = slice(start // frames_per_bucket, (stop + frames_per_bucket - 1) // frames_per_bucket)
        first_frames = frames_per_bucket * np.arange(minima.shape[1])[buckets]
        return first_frames, minima[:, buckets], maxima[:, buckets]

    def _get_level(self, level: int) -> tuple[Float32Array, Float32Array]:
        while len(self._levels) <= level:
            minima, maxima = self._levels[-1]
            self._levels.append((_reduce_buckets(np.fmin, minima), _reduce_buckets(np.fmax, maxima)))
        return self._levels[level]


def _reduce_buckets(combine: np.ufunc, values: Float32Array) -> Float32Array:
    """Combine every `DECIMATION` columns into one. The last bucket may have fewer."""
    reduced = values[:, ::DECIMATION].copy()
    for offset in range(1, DECIMATION):
        columns = values[:, offset::DECIMATION]
        target = reduced[:, : columns.shape[1]]
        combine(target, columns, out=target)
    return reduced


@dataclass(frozen=True)
class Overlay:
    """The measurements that are drawn over one frame."""

    status: Status
    head: Float64Array  # a row of `HEAD_COLUMNS`
    centres: Float64Array  # (regions, 2), in pixels
    displacements: Float64Array  # (regions, 2), in pixels
    activity: Float64Array  # (regions,), from 0 to 1; NaN where a region was not measured


@dataclass(frozen=True)
class RegionTraces:
    """The time series of one region."""

    region: int
    bins: Series
    displacement: Series  # to the right and down, in pixels
    phases: Series | None  # a channel each for onset, apex and offset, if the model gives them


class Traces:
    """The time series of a whole recording, or of a part of one.

    `read_columns` takes the names of columns and a slice of frames, and returns an array of shape (names, frames).
    `has_signals` is False for the results of an earlier release.
    """

    def __init__(
        self,
        times_s: Float64Array,
        statuses: NDArray[Any],
        fps: float,
        read_columns: Callable[[Sequence[str], slice], Float32Array],
        *,
        has_signals: bool,
    ) -> None:
        self.times_s = times_s
        self.statuses = statuses
        self.fps = fps
        self.has_signals = has_signals
        self._read_columns = read_columns
        columns = read_columns(["micro_score", "eye_distance_px", *DISPLACEMENTS], _ALL_FRAMES)
        self.score = Series(columns[:1])
        self._displacements = columns[2:].reshape(len(REGION_NAMES), 2, -1)
        self.activity = Series(_compute_activity(self._displacements, eye_distance_px=columns[1], fps=fps))

    def read_signals(self, names: Sequence[str]) -> Series:
        """Read some of `SIGNAL_COLUMNS`. The slow work is done here, so that a background thread can do it."""
        signals = Series(self._read_columns(names, _ALL_FRAMES))
        signals.decimate(0, len(self.times_s), PREPARED_BUCKETS)
        return signals

    def read_region(self, index: int) -> RegionTraces:
        """Read one region's series. The slow work is done here, so that a background thread can do it."""
        names = [f"{REGION_NAMES[index]}_{name}" for name in BIN_NAMES]
        bins = Series(self._read_columns(names, _ALL_FRAMES))
        bins.decimate(0, len(self.times_s), PREPARED_BUCKETS)
        return RegionTraces(index, bins, Series(self._displacements[index]), self._read_phases(index))

    def _read_phases(self, region: int) -> Series | None:
        """Return a channel for each phase, which is 1 in that phase, or None if the model gives no phases."""
        phase = self._read_columns([PHASES[region]], _ALL_FRAMES)
        if np.isnan(phase).all():
            return None
        is_in_phase = phase == np.array([[Phase.ONSET], [Phase.APEX], [Phase.OFFSET]])
        return Series(is_in_phase + 0 * phase)  # the product carries over the NaN of unmeasured frames

    def read_overlay(self, frame: int) -> Overlay:
        """Return the measurements to draw over a frame."""
        row = self._read_columns([*HEAD_COLUMNS, *CENTRES], slice(frame, frame + 1))[:, 0].astype(float)
        return Overlay(
            status=Status(int(self.statuses[frame])),
            head=row[: len(HEAD_COLUMNS)],
            centres=row[len(HEAD_COLUMNS) :].reshape(-1, 2),
            displacements=self._displacements[..., frame],
            activity=self.activity.values[:, frame],
        )

    def frame_at(self, time_s: float) -> int:
        """Return the frame that is nearest to a time."""
        after = min(int(np.searchsorted(self.times_s, time_s)), len(self.times_s) - 1)
        if after > 0 and time_s - self.times_s[after - 1] < self.times_s[after] - time_s:
            return after - 1
        return after

    @cached_property
    def unmeasured_s(self) -> Float64Array:
        """The start and end of each run of frames with no usable face, with shape (runs, 2)."""
        changes = np.flatnonzero(np.diff(self.statuses != Status.OK, prepend=False, append=False))
        first_and_last = changes.reshape(-1, 2) - (0, 1)
        return np.asarray(self.times_s[first_and_last] + np.array([-0.5, 0.5]) / self.fps)

    @cached_property
    def missing_s(self) -> Float64Array:
        """The start and end of each gap in which a frame was due and did not come, with shape (gaps, 2)."""
        before = np.flatnonzero(np.diff(self.times_s) > MAX_FRAME_GAP / self.fps)
        before_and_after = before[:, None] + (0, 1)
        return np.asarray(self.times_s[before_and_after] + np.array([0.5, -0.5]) / self.fps)


def _compute_activity(displacements: Float32Array, eye_distance_px: Float32Array, fps: float) -> Float32Array:
    """Return how far each region moved in the last `ACTIVITY_S`, from 0 to 1, with shape (regions, frames).

    `displacements` has shape (regions, 2, frames), in pixels. A frame with no earlier one to compare with gets 0, and
    an unmeasured frame gets NaN.
    """
    lag = max(1, round(ACTIVITY_S * fps))
    earlier = displacements[..., :-lag]
    movement = displacements.copy()
    movement[..., lag:] -= np.where(np.isnan(earlier), movement[..., lag:], earlier)
    movement[..., :lag] *= 0  # multiplying keeps NaN
    movement *= movement
    activity: Float32Array = np.minimum(np.sqrt(movement.sum(1)) / (eye_distance_px * np.float32(FULL_ACTIVITY)), 1)
    return activity


def load_traces(results: ResultsFolder) -> Traces:
    """Return the per-frame results of a folder, ready to be drawn."""
    columns = results.columns
    return Traces(columns.times_s, columns.statuses, results.fps, columns, has_signals=columns.has_signals)


class LiveBuffer:
    """A rolling buffer of the rows and events from the last `SHOWN_S` seconds of a live session.

    Its copies of the rows hold signals that are measured from a running neutral, in place of the raw ones.
    """

    def __init__(self, fps: float, eye_distance_mm: float = DEFAULT_EYE_DISTANCE_MM) -> None:
        self._neutral = RunningNeutral(eye_distance_mm)
        self._fps = fps
        self._max_rows = round((SHOWN_S + _MARGIN_S) * fps) + FRAME_ALIGNMENT
        # The spare space means that rows are seldom moved back to the start.
        self._row_bytes = np.empty((3 * self._max_rows, ROW.itemsize), np.uint8)
        self._end = 0
        self.events: dict[int, Event] = {}  # by id, without those that were withdrawn or are long past

    @property
    def rows(self) -> NDArray[Any]:
        """The newest rows. Unless there are few, the first is at a multiple of `FRAME_ALIGNMENT`."""
        start = max(0, self._end - self._max_rows)
        rows = self._row_bytes[start : self._end].reshape(-1).view(ROW)
        if len(rows) <= 2 * FRAME_ALIGNMENT:
            return rows
        first_aligned = -rows["frame"][0] % FRAME_ALIGNMENT
        return rows[first_aligned:]

    def add(self, update: Update) -> None:
        """Take in the rows and events of an update from the pipeline."""
        for rows in update.rows:
            self._add_rows(rows)
        if update.events:
            self._add_events(update.events)

    def make_traces(self) -> Traces:
        """Return the newest rows, ready to be drawn."""
        rows = self.rows
        columns = RowColumns(rows, rows["signals"][:, : len(SIGNAL_COLUMNS)])
        return Traces(columns.times_s, columns.statuses, self._fps, columns, has_signals=True)

    def _add_rows(self, rows: NDArray[Any]) -> None:
        signals = self._neutral.push(rows["time_s"], rows["signals"])
        new_bytes = rows[-self._max_rows :].view(np.uint8).reshape(-1, ROW.itemsize)
        if self._end + len(new_bytes) > len(self._row_bytes):
            self._row_bytes[: self._max_rows] = self._row_bytes[self._end - self._max_rows : self._end]
            self._end = self._max_rows
        copied = self._row_bytes[self._end : self._end + len(new_bytes)]
        copied[:] = new_bytes
        copied.reshape(-1).view(ROW)["signals"][:, : len(SIGNAL_COLUMNS)] = signals[-self._max_rows :]
        self._end += len(new_bytes)

    def _add_events(self, events: Sequence[Event]) -> None:
        cutoff_s = max(event.offset_s for event in events) - 2 * SHOWN_S
        merged = self.events | {event.id: event for event in events}
        self.events = {
            event.id: event
            for event in merged.values()
            if event.state is not EventState.WITHDRAWN and event.offset_s > cutoff_s
        }
