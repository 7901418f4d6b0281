"""Per-frame results as series that can be drawn at any zoom in the same time.

The last seconds of a live session, as the window draws them.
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
from fleeting.arrays import Float32Array, Float64Array
from fleeting.storage.results_reader import ResultsFolder, RowColumns
from fleeting.storage.tables import BIN_NAMES, CENTRES, DISPLACEMENTS, PHASES

ACTIVITY_S = 0.1  # a region's activity is how far it moved in this time
FULL_ACTIVITY = 0.01  # eye distances
STEP = 4  # frames to a bucket of the next level


class Series:
    """(channels, frames), with the lowest and highest of ever larger buckets, so that no peak is thinned away."""

    def __init__(self, values: Float32Array) -> None:
        self.values = values
        self._levels = [(values, values)]

    def window(self, start: int, stop: int, most: int) -> tuple[NDArray[Any], Float32Array, Float32Array]:
        """The first frames of at most about `most` buckets, and their lows and highs."""
        level = 0
        while (stop - start) // STEP**level > most:
            level += 1
        size = STEP**level
        (lows, highs) = self.level(level)
        buckets = slice(start // size, -(-stop // size))
        return size * np.arange(lows.shape[1])[buckets], lows[:, buckets], highs[:, buckets]

    def level(self, level: int) -> tuple[Float32Array, Float32Array]:
        while len(self._levels) <= level:
            lows, highs = self._levels[-1]
            self._levels.append((_reduced(np.fmin, lows), _reduced(np.fmax, highs)))
        return self._levels[level]


def _reduced(keep: Any, values: Float32Array) -> Float32Array:
    out = values[:, ::STEP].copy()
    for offset in range(1, STEP):
        part = values[:, offset::STEP]
        keep(out[:, : part.shape[1]], part, out=out[:, : part.shape[1]])
    return out


@dataclass(frozen=True)
class Overlay:
    """What is drawn on one frame."""

    status: Status
    head: Float64Array
    centres: Float64Array  # (regions, 2)
    displacements: Float64Array  # (regions, 2)
    activity: Float64Array  # (regions,), from 0 to 1; NaN where a region was not measured


@dataclass(frozen=True)
class RegionTraces:
    region: int
    bins: Series
    displacement: Series
    phases: Series | None  # a channel each for onset, apex and offset, if the model gives them


class Traces:
    """`columns` gives (names, frames) of float32, for a run of frames."""

    def __init__(
        self,
        times_s: Float64Array,
        statuses: NDArray[Any],
        fps: float,
        columns: Callable[[Sequence[str], slice], Float32Array],
    ) -> None:
        self.times_s = times_s
        self.statuses = statuses
        self.fps = fps
        self._columns = columns
        read = columns(["micro_score", "eye_distance_px", *DISPLACEMENTS], slice(None))
        self.score = Series(read[:1])
        self._displacements = read[2:].reshape(len(REGION_NAMES), 2, -1)
        moved = self._displacements.copy()
        lag = max(1, round(ACTIVITY_S * fps))
        earlier = self._displacements[..., :-lag]
        moved[..., lag:] -= np.where(np.isnan(earlier), moved[..., lag:], earlier)
        moved[..., :lag] *= 0
        moved *= moved
        self.activity = Series(np.minimum(np.sqrt(moved.sum(1)) / (read[1] * np.float32(FULL_ACTIVITY)), 1))

    def region(self, index: int) -> RegionTraces:
        bins = Series(self._columns([f"{REGION_NAMES[index]}_{name}" for name in BIN_NAMES], slice(None)))
        bins.window(0, len(self.times_s), 500)  # makes the levels, in the caller's thread
        phase = self._columns(PHASES[index : index + 1], slice(None))
        tagged = (phase == np.array(list(Phase)[1:])[:, None]) + 0 * phase
        return RegionTraces(
            index, bins, Series(self._displacements[index]), None if np.isnan(phase).all() else Series(tagged)
        )

    def overlay(self, frame: int) -> Overlay:
        row = self._columns([*HEAD_COLUMNS, *CENTRES], slice(frame, frame + 1))[:, 0].astype(float)
        head = row[: len(HEAD_COLUMNS)]
        centres = row[len(HEAD_COLUMNS) :].reshape(-1, 2)
        activity = self.activity.values[:, frame]
        return Overlay(Status(int(self.statuses[frame])), head, centres, self._displacements[..., frame], activity)

    def frame_at(self, time_s: float) -> int:
        after = min(int(np.searchsorted(self.times_s, time_s)), len(self.times_s) - 1)
        return after - int(after > 0 and time_s - self.times_s[after - 1] < self.times_s[after] - time_s)

    @cached_property
    def unmeasured_s(self) -> Float64Array:
        """(runs, 2): the start and end of each run of frames with no usable face."""
        edges = np.flatnonzero(np.diff(self.statuses != Status.OK, prepend=False, append=False)).reshape(-1, 2)
        return np.asarray(self.times_s[edges - (0, 1)] + np.array([-0.5, 0.5]) / self.fps)

    @cached_property
    def missing_s(self) -> Float64Array:
        """Likewise of each stretch of time in which a frame was due and did not come."""
        before = np.flatnonzero(np.diff(self.times_s) > 1.75 / self.fps)
        return np.asarray(self.times_s[before[:, None] + (0, 1)] + np.array([0.5, -0.5]) / self.fps)


SHOWN_S = 8.0
ALIGNED = 64  # the first frame is a multiple of this, or the thinned curves would shimmer as they scroll


def traces_of(results: ResultsFolder) -> Traces:
    """The per-frame results of a folder, ready to be drawn."""
    return Traces(results.columns.times_s, results.columns.statuses, results.fps, results.columns)


class LiveBuffer:
    def __init__(self, fps: float) -> None:
        self._fps = fps
        self._shown = round((SHOWN_S + 0.2) * fps) + ALIGNED
        self._bytes = np.empty((3 * self._shown, ROW.itemsize), np.uint8)
        self._count = 0
        self.events: dict[int, Event] = {}  # by id, without those that were withdrawn or are long past

    @property
    def rows(self) -> NDArray[Any]:
        rows = self._bytes[max(0, self._count - self._shown) : self._count].reshape(-1).view(ROW)
        return rows[-rows["frame"][0] % ALIGNED :] if len(rows) > 2 * ALIGNED else rows

    def add(self, update: Update) -> None:
        for rows in update.rows:
            new = rows[-self._shown :].view(np.uint8).reshape(-1, ROW.itemsize)
            if self._count + len(new) > len(self._bytes):
                self._bytes[: self._shown] = self._bytes[self._count - self._shown : self._count]
                self._count = self._shown
            self._bytes[self._count : self._count + len(new)] = new
            self._count += len(new)
        if update.events:
            since_s = max(event.offset_s for event in update.events) - 2 * SHOWN_S
            events = self.events | {event.id: event for event in update.events}
            self.events = {
                n: e for n, e in events.items() if e.state is not EventState.WITHDRAWN and e.offset_s > since_s
            }

    def traces(self) -> Traces:
        columns = RowColumns(self.rows)
        return Traces(columns.times_s, columns.statuses, self._fps, columns)
