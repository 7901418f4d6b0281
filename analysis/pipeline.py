"""The one way from frames to events. It is causal, keeps bounded state, and gives the same for chunks of any size.

Gives a pipeline only the frames that are worth analysing, and answers with a row for every frame all the same.
"""

from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.events import Event, EventState
from fleeting.analysis.face.geometry import EYE_PX, HEAD_COLUMNS
from fleeting.analysis.face.landmarks import FaceLandmarker
from fleeting.analysis.face.regions import REGIONS
from fleeting.analysis.settings import Settings, Status
from fleeting.analysis.spotter import Classifier, Spotter, SpotterOutput
from fleeting.analysis.tracking.identity import FaceSelector
from fleeting.analysis.tracking.segment import Measurements
from fleeting.analysis.tracking.tracker import Tracked, Tracker, Unmeasured
from fleeting.arrays import DeviceArray, Float64Array
from fleeting.camera.chunk import Chunk, FaceSelection, without_pixels
from fleeting.camera.files.duplicates import FilteredChunk
from fleeting.kernels.backends.base import Backend
from fleeting.kernels.backends.cpu_compiler import kernel
from fleeting.kernels.params import BINS

# A frame's results. What was not measured is NaN.
ROW = np.dtype([
    ("frame", "<i8"), ("time_s", "<f8"), ("status", "<i4"), ("micro_score", "<f4"), ("head", "<f4", len(HEAD_COLUMNS)),
    ("centre_px", "<f4", (len(REGIONS), 2)), ("displacement_px", "<f4", (len(REGIONS), 2)),
    ("phase", "<f4", len(REGIONS)), ("bins", "<f4", (len(REGIONS), BINS)),
])  # fmt: skip


@dataclass
class Update:
    rows: list[NDArray[Any]] = field(default_factory=list)  # of ROW, following on from the last update's
    events: list[Event] = field(default_factory=list)

    @classmethod
    def joined(cls, updates: list["Update"]) -> "Update":
        rows = [rows for update in updates for rows in update.rows]
        # As bytes, since NumPy would work out a common type for the fields of each array.
        whole = [np.concatenate([part.view(np.uint8) for part in rows]).view(ROW)] if rows else []
        return cls(whole, [event for update in updates for event in update.events])

    @property
    def final(self) -> list[Event]:
        return [event for event in self.events if event.state is EventState.FINAL]


class Pipeline:
    """Turns the frames of one video or session into per-frame rows and events.

    Call `push` with each chunk in order, then `finish`. Frames are numbered from `first_frame`, and events take their
    ids from `event_ids`, which counts from 0 by default.

    A pipeline whose backend has raised an error cannot go on. To continue on another backend, replace it::

        failed.abandon()
        pipeline = Pipeline(cpu, landmarker, model, settings, fps, first_frame=frame, event_ids=failed.event_ids)

    Here `frame` is the number of the first frame that the new pipeline will be given. It starts a new segment there,
    and knows neither the person who was followed nor the old pipeline's `choices`. The failed call returned nothing,
    so the caller accounts for the frames that have no row yet (see `skipped_rows`), and for any provisional event
    that is still open.
    """

    def __init__(
        self,
        backend: Backend,
        landmarker: FaceLandmarker,
        model: Classifier,
        settings: Settings,
        fps: float,
        *,
        first_frame: int = 0,
        event_ids: Iterator[int] | None = None,
    ) -> None:
        self._tracker = Tracker(backend, landmarker, settings, fps, first_frame=first_frame)
        self._model = model
        self._context = (backend, settings, fps)
        self.event_ids = count() if event_ids is None else event_ids
        self._spotter: Spotter | None = None
        self._frames = first_frame
        self.choices = deque[FaceSelection]()  # those that are still to come, in order

    def push(self, chunk: Chunk) -> Update:
        return self._spot(self._track(chunk))

    def _track(self, chunk: Chunk) -> Iterator[Tracked]:
        while self.choices and (before := self.choices[0].frame - self._frames) < len(chunk.ids):
            if before > 0:
                yield from self._tracker.push(chunk.part(slice(before)))
                chunk = chunk.part(slice(before, None))
                self._frames = self._frames + before
            yield from self._tracker.choose(*self.choices.popleft()[1:])
        yield from self._tracker.push(chunk)
        self._frames += len(chunk.ids)

    def finish(self) -> Update:
        return self._spot(self._tracker.finish())

    def abandon(self) -> None:
        """Release the worker thread of a pipeline that has failed. Unlike `finish`, this never calls the backend."""
        self._tracker.abandon()

    def _spot(self, tracked: Iterable[Tracked]) -> Update:
        update = Update()
        for item in tracked:
            if isinstance(item, Measurements):
                self._spotter = self._spotter or self._model.spotter(*self._context, item, self.event_ids)
                spotted = self._spotter.push(item)
                update.rows.append(_measured_rows(item, spotted))
                update.events += spotted.events
            elif isinstance(item, Unmeasured):
                update.rows.append(_empty_rows(item, item.status))
            elif self._spotter:
                update.events += self._spotter.finish()
                self._spotter = None
        return update


def skipped_rows(first_frame: int, times_s: Float64Array) -> Iterator[NDArray[Any]]:
    """The rows of frames that never reached a pipeline, a few megabytes at a time."""
    for start in range(0, len(times_s), 4096):
        yield _empty_rows(Unmeasured(first_frame + start, times_s[start:][:4096], Status.SKIPPED), Status.SKIPPED)


def _empty_rows(item: Measurements | Unmeasured, status: Status) -> NDArray[Any]:
    rows = np.full(len(item.times_s) * ROW.itemsize // 4, np.nan, "<f4").view(ROW)
    rows["frame"] = item.first_frame + np.arange(len(rows))
    rows["time_s"] = item.times_s
    rows["status"] = status
    return rows


@kernel
def _fill(
    rows: DeviceArray,
    scores: DeviceArray,
    head: DeviceArray,
    centres: DeviceArray,
    displacements: DeviceArray,
    bins: DeviceArray,
    seen: DeviceArray,
) -> None:
    for t in range(len(rows)):
        row = rows[t]
        row.micro_score = scores[t]
        for k in range(len(HEAD_COLUMNS)):
            row.head[k] = head[t, k]
        for region in range(seen.shape[1]):
            for axis in range(2):
                row.centre_px[region, axis] = centres[t, region, axis]
                if seen[t, region]:
                    row.displacement_px[region, axis] = displacements[t, region, axis] * head[t, EYE_PX]
            for k in range(BINS if seen[t, region] else 0):
                row.bins[region, k] = bins[t, region, k]


def _measured_rows(measured: Measurements, spotted: SpotterOutput) -> NDArray[Any]:
    rows = _empty_rows(measured, Status.OK)
    seen = measured.in_view & ~spotted.covered
    _fill(rows, spotted.scores, measured.head, measured.centres, measured.displacements, measured.bins, seen)
    if spotted.phases is not None:
        rows["phase"] = np.where(seen, spotted.phases, np.nan)
    return rows


class DuplicateSkipper:
    """A frame that is held takes the row of the one before it. Frame numbers, in and out, are the file's."""

    def __init__(
        self, make_pipeline: Callable[[], Pipeline], choices: list[FaceSelection], picker: FaceSelector | None
    ) -> None:
        self._make = make_pipeline
        self.choices = list(choices)
        self._picker = picker
        self._pipeline: Pipeline | None = None
        self._times_s, self._held = array("d"), bytearray()  # of every frame
        self._causes = np.empty(0, np.int8)  # of the pipeline's frames that have no row yet: why they had no pixels
        self._fed = self._answered = 0  # frames that the pipeline has had, and frames of the file that have their rows
        self._last = np.zeros((1, ROW.itemsize), np.uint8)
        self._any_held = False

    @property
    def held(self) -> NDArray[np.bool_]:
        return np.array(self._held, bool)

    def push(self, filtered: FilteredChunk) -> Update:
        self._pipeline = pipeline = self._pipeline or self._make()
        chunk = filtered.chunk
        first = len(self._held)
        updates = []
        numbers = first + np.flatnonzero(~filtered.held)
        self._times_s.frombytes(filtered.times_s.tobytes())
        self._held += filtered.held.tobytes()
        self._any_held |= len(numbers) < len(filtered.held)
        causes = np.full(len(numbers), Status.FROZEN * filtered.frozen, np.int8)
        unseen = 0
        if self._picker and chunk.pixels.size:
            unseen, point = self._picker.pick(chunk)
            causes[:unseen] = self._picker.status
            if point:
                self.choices = [FaceSelection(int(numbers[unseen]), *point)]
                self._picker = None
        for choice in self.choices:
            if first <= choice.frame < len(self._held):
                pipeline.choices.append(choice._replace(frame=self._fed + int(np.searchsorted(numbers, choice.frame))))
        self._causes = np.append(self._causes, causes)
        self._fed = self._fed + len(numbers)
        if unseen:
            updates.append(pipeline.push(replace(chunk.part(slice(unseen)), pixels=without_pixels(unseen))))
        if unseen < len(numbers):
            updates.append(pipeline.push(chunk.part(slice(unseen, None))))
        return self._restored(updates)

    def finish(self) -> Update:
        pipeline = self._pipeline
        self._pipeline = None
        return self._restored([pipeline.finish()] if pipeline else [])

    def _restored(self, updates: list[Update]) -> Update:
        parts = [rows for u in updates for rows in u.rows]
        events = [event for u in updates for event in u.events]
        for rows in parts:
            causes = self._causes[: len(rows)]
            self._causes = self._causes[len(rows) :]
            rows["status"][causes > 0] = causes[causes > 0]
        if not self._any_held:
            self._answered += sum(map(len, parts))
            self._last = parts[-1][-1:].view(np.uint8)[None] if parts else self._last
            return Update(parts, events)
        made = np.concatenate([self._last, *(rows.view(np.uint8).reshape(-1, ROW.itemsize) for rows in parts)])
        origins = np.cumsum(~np.array(self._held[self._answered :], bool))
        rows = made[origins[origins < len(made)]].reshape(-1).view(ROW)
        rows["frame"] = self._answered + np.arange(len(rows))
        rows["time_s"] = self._times_s[self._answered : self._answered + len(rows)]
        self._last = made[-1:]
        self._answered = self._answered + len(rows)
        return Update([rows] * bool(len(rows)), list(map(self._renumbered, events)))

    def _renumbered(self, event: Event) -> Event:
        times_s = np.frombuffer(self._times_s)
        nearest = dict[str, Any]()
        for name in "onset", "apex", "offset":
            time_s = getattr(event, f"{name}_s")
            first = max(0, int(np.searchsorted(times_s, time_s)) - 1)
            nearest[f"{name}_frame"] = first + int(np.abs(times_s[first : first + 2] - time_s).argmin())
        return replace(event, **nearest)
