"""The one way from frames to events. It is causal, keeps bounded state, and gives the same for chunks of any size."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.events import Classifier, Event, EventState, Spotter, SpotterOutput
from fleeting.analysis.face.finder import FaceLandmarker
from fleeting.analysis.face.geometry import EYE_PX, HEAD_COLUMNS, Float64Array
from fleeting.analysis.face.template import REGIONS
from fleeting.analysis.segment import Measurements
from fleeting.analysis.settings import Settings
from fleeting.analysis.status import Status
from fleeting.analysis.tracker import Tracked, Tracker, Unmeasured
from fleeting.camera.chunk import Chunk, FaceSelection
from fleeting.kernels.backend import Backend
from fleeting.kernels.cpu_jit import kernel
from fleeting.kernels.spec import BINS, DeviceArray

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
    def __init__(
        self, backend: Backend, finder: FaceLandmarker, model: Classifier, settings: Settings, fps: float
    ) -> None:
        self._tracker = Tracker(backend, finder, settings, fps)
        self._model, self._context, self._numbers = model, (backend, settings, fps), count()
        self._spotter: Spotter | None = None
        self._frames, self.choices = 0, deque[FaceSelection]()  # those that are still to come, in order

    def push(self, chunk: Chunk) -> Update:
        return self._spot(self._track(chunk))

    def _track(self, chunk: Chunk) -> Iterator[Tracked]:
        while self.choices and (before := self.choices[0].frame - self._frames) < len(chunk.ids):
            if before > 0:
                yield from self._tracker.push(chunk.part(slice(before)))
                chunk, self._frames = chunk.part(slice(before, None)), self._frames + before
            yield from self._tracker.choose(*self.choices.popleft()[1:])
        yield from self._tracker.push(chunk)
        self._frames += len(chunk.ids)

    def finish(self) -> Update:
        return self._spot(self._tracker.finish())

    def _spot(self, tracked: Iterable[Tracked]) -> Update:
        update = Update()
        for item in tracked:
            if isinstance(item, Measurements):
                self._spotter = self._spotter or self._model.spotter(*self._context, item, self._numbers)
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
    rows["frame"], rows["time_s"], rows["status"] = item.first_frame + np.arange(len(rows)), item.times_s, status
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
    rows, seen = _empty_rows(measured, Status.OK), measured.in_view & ~spotted.covered
    _fill(rows, spotted.scores, measured.head, measured.centres, measured.displacements, measured.bins, seen)
    if spotted.phases is not None:
        rows["phase"] = np.where(seen, spotted.phases, np.nan)
    return rows
