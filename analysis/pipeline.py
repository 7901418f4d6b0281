"""The way from frames to events, which every file, array and live session takes.

A `Pipeline` is given chunks of frames, and passes each of them through three stages:

1. The tracker (`tracking`) finds the face, stabilizes it, and measures it. Its `Measurements` come in segments. A
   segment is an unbroken run of frames of one face, and ends when the face is lost or the video has a gap.
2. A spotter (`methods`) turns the measurements of one segment into scores and events.
3. The signal estimator (`signals`) measures each action unit in millimetres. It follows a person across segments.

The pipeline answers with an `Update`, which has a row for each frame and any new events. Rows lag the frames a little,
because the temporal filter needs a few later frames, but every frame gets exactly one row, in order. The pipeline is
causal, its memory is bounded, and its results do not depend on the size of the chunks.

For files, a `DuplicateSkipper` stands in front of the pipeline, so that a repeated frame is not analyzed again.
"""

from array import array
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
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
from fleeting.analysis.signals.columns import RAW_SIZE
from fleeting.analysis.signals.estimator import SignalEstimator
from fleeting.analysis.spotter import Classifier, Spotter, SpotterOutput
from fleeting.analysis.tracking.identity import FaceSelector, IdentityMatcher
from fleeting.analysis.tracking.measurements import Measurements
from fleeting.analysis.tracking.tracker import Tracked, Tracker, Unmeasured
from fleeting.arrays import Float32Array, Float64Array
from fleeting.camera.chunk import Chunk, FaceSelection, without_pixels
from fleeting.camera.files.duplicates import FilteredChunk
from fleeting.kernels.backends.base import Backend
from fleeting.kernels.backends.cpu_compiler import kernel
from fleeting.kernels.params import BINS

# The results of one frame. A value that was not measured is NaN.
ROW = np.dtype(
    [
        ("frame", "<i8"),
        ("time_s", "<f8"),
        ("status", "<i4"),  # a `Status`
        ("signals", "<f4", RAW_SIZE),  # raw: `signals.neutral` makes the columns that users see of them
        ("micro_score", "<f4"),  # from 0 to 1
        ("head", "<f4", len(HEAD_COLUMNS)),
        ("centre_px", "<f4", (len(REGIONS), 2)),  # where each region lies in the frame
        ("displacement_px", "<f4", (len(REGIONS), 2)),  # from the neutral face
        ("phase", "<f4", len(REGIONS)),  # a `Phase`, if the method gives one
        ("bins", "<f4", (len(REGIONS), BINS)),  # each region's gradient histogram
    ]
)
SKIPPED_ROWS_PER_ARRAY = 4096  # a few megabytes


@dataclass
class Update:
    """The results that are new since the previous update."""

    rows: list[NDArray[Any]] = field(default_factory=list)  # arrays of ROW, for consecutive frames
    events: list[Event] = field(default_factory=list)  # in any state

    @classmethod
    def join(cls, updates: list["Update"]) -> "Update":
        """Return consecutive updates as one, with all of their rows in a single array."""
        events = [event for update in updates for event in update.events]
        # Rows are joined as bytes, because NumPy would otherwise work out a common type for the fields of each array.
        row_bytes = [rows.view(np.uint8) for update in updates for rows in update.rows]
        if not row_bytes:
            return cls([], events)
        return cls([np.concatenate(row_bytes).view(ROW)], events)

    @property
    def final(self) -> list[Event]:
        """The events that are final, which are the ones that get stored."""
        return [event for event in self.events if event.state is EventState.FINAL]


class Pipeline:
    """Turns the frames of one video or session into per-frame rows and events.

    Call `push` with each chunk in order, then `finish`. Frames are numbered from `first_frame`, and events take their
    ids from `event_ids`, which counts from 0 by default. To follow another face from some later frame on, append a
    `FaceSelection` to `choices`.

    A pipeline that has raised a `BackendError` cannot go on. To continue on another backend, replace it::

        failed.abandon()
        pipeline = failed.continue_on(cpu, first_frame=frame)

    The failed call returned nothing, so the caller accounts for the frames that have no row yet (see `skipped_rows`),
    and for any provisional event that is still open. To repeat such an analysis with one pipeline, append `frame` to
    its `restarts`.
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
        identity: IdentityMatcher | None = None,
        with_signals: bool = True,
    ) -> None:
        self.choices = deque[FaceSelection]()  # those that have not taken effect yet, in order of frame
        self.restarts = deque[int]()  # the frames ahead at which a new segment must start, in order
        self.event_ids = count() if event_ids is None else event_ids
        self._backend = backend
        self._landmarker = landmarker
        self._classifier = model
        self._settings = settings
        self._fps = fps
        self._tracker = Tracker(backend, landmarker, settings, fps, first_frame=first_frame, identity=identity)
        self._spotter: Spotter | None = None  # None between segments
        self._with_signals = with_signals
        self._signals: SignalEstimator | None = None  # None until the person who is followed has been seen
        self._next_frame = first_frame

    def push(self, chunk: Chunk) -> Update:
        """Analyze the next frames. A chunk without pixels ends the segment, and its frames are marked as skipped."""
        return self._spot(self._track(chunk))

    def finish(self) -> Update:
        """Return the last rows, and close every event that is still open."""
        return self._spot(self._tracker.finish())

    def abandon(self) -> None:
        """Release the worker thread of a pipeline that has failed. Unlike `finish`, this never calls the backend."""
        self._tracker.abandon()

    def continue_on(self, backend: Backend, *, first_frame: int) -> "Pipeline":
        """Return a pipeline on another backend, to take over from this abandoned one at `first_frame`.

        It starts a new segment there, follows the same person, and goes on counting event ids.
        """
        successor = Pipeline(
            backend,
            self._landmarker,
            self._classifier,
            self._settings,
            fps=self._fps,
            first_frame=first_frame,
            event_ids=self.event_ids,
            identity=self._tracker.identity,
            with_signals=self._with_signals,
        )
        successor.choices.extend(self.choices)
        return successor

    def _track(self, chunk: Chunk) -> Generator[Tracked, None, None]:
        """Give a chunk to the tracker, split at each restart."""
        while self.restarts and self.restarts[0] < self._next_frame + len(chunk.ids):
            frames_before = self.restarts.popleft() - self._next_frame
            if frames_before > 0:
                yield from self._track_chosen_faces(chunk.part(slice(frames_before)))
                chunk = chunk.part(slice(frames_before, None))
            yield from self._tracker.restart()
            self._signals = None  # as in a new pipeline
        yield from self._track_chosen_faces(chunk)

    def _track_chosen_faces(self, chunk: Chunk) -> Iterator[Tracked]:
        """Give a chunk to the tracker, split at each frame where another face was chosen."""
        while self.choices and self.choices[0].frame < self._next_frame + len(chunk.ids):
            choice = self.choices.popleft()
            frames_before = choice.frame - self._next_frame
            if frames_before > 0:
                yield from self._tracker.push(chunk.part(slice(frames_before)))
                chunk = chunk.part(slice(frames_before, None))
                self._next_frame += frames_before
            yield from self._tracker.choose(choice.x, choice.y)
            self._signals = None
        yield from self._tracker.push(chunk)
        self._next_frame += len(chunk.ids)

    def _spot(self, tracked: Generator[Tracked, None, None]) -> Update:
        """Give each segment to a spotter of its own, and collect the rows and events."""
        update = Update()
        # A spotter may use the backend too. If it fails, closing the tracker's generator ends the batch under way.
        with self._backend.translate_errors(), closing(tracked):
            for item in tracked:
                if isinstance(item, Measurements):
                    if self._spotter is None:
                        self._spotter = self._classifier.spotter(
                            self._backend, self._settings, self._fps, first=item, event_ids=self.event_ids
                        )
                    output = self._spotter.push(item)
                    update.rows.append(self._rows_with_signals(item, output))
                    update.events += output.events
                elif isinstance(item, Unmeasured):
                    update.rows.append(_empty_rows(item.first_frame, item.times_s, item.status))
                elif self._spotter is not None:  # the item is the end of a segment
                    update.events += self._spotter.finish()
                    self._spotter = None
                    if self._signals is not None:
                        self._signals.end_segment()
        return update

    def _rows_with_signals(self, measured: Measurements, output: SpotterOutput) -> NDArray[Any]:
        rows = _measured_rows(measured, output)
        if self._with_signals:
            if self._signals is None:
                self._signals = SignalEstimator(self._backend, self._landmarker, self._fps)
            rows["signals"] = self._signals.push(measured, output)
        return rows


def skipped_rows(first_frame: int, times_s: Float64Array) -> Iterator[NDArray[Any]]:
    """Yield the rows of consecutive frames that never reached a pipeline, a few megabytes at a time."""
    for start in range(0, len(times_s), SKIPPED_ROWS_PER_ARRAY):
        yield _empty_rows(first_frame + start, times_s[start : start + SKIPPED_ROWS_PER_ARRAY], Status.SKIPPED)


def _empty_rows(first_frame: int, times_s: Float64Array, status: Status) -> NDArray[Any]:
    """Return rows that have a frame number, a time and a status, and NaN in every other field."""
    floats_per_row = ROW.itemsize // 4
    rows = np.full(len(times_s) * floats_per_row, np.nan, "<f4").view(ROW)
    rows["frame"] = first_frame + np.arange(len(rows))
    rows["time_s"] = times_s
    rows["status"] = status
    return rows


def _measured_rows(measured: Measurements, output: SpotterOutput) -> NDArray[Any]:
    """Return the rows of measured frames. Of a region that is covered or out of view, only the centre is given."""
    rows = _empty_rows(measured.first_frame, measured.times_s, Status.OK)
    visible = measured.in_view & ~output.covered
    _fill_rows(rows, output.scores, measured.head, measured.centres, measured.displacements, measured.bins, visible)
    if output.phases is not None:
        rows["phase"] = np.where(visible, output.phases, np.nan)
    return rows


@kernel
def _fill_rows(
    rows: NDArray[Any],
    scores: Float32Array,
    head: Float64Array,
    centres: Float32Array,
    displacements: Float32Array,
    bins: Float32Array,
    visible: NDArray[np.bool_],
) -> None:
    """Copy measurements into rows, with displacements converted from eye distances to pixels."""
    for t in range(len(rows)):
        row = rows[t]
        row.micro_score = scores[t]
        for k in range(len(HEAD_COLUMNS)):
            row.head[k] = head[t, k]
        for region in range(visible.shape[1]):
            for axis in range(2):
                row.centre_px[region, axis] = centres[t, region, axis]
            if visible[t, region]:
                for axis in range(2):
                    row.displacement_px[region, axis] = displacements[t, region, axis] * head[t, EYE_PX]
                for k in range(BINS):
                    row.bins[region, k] = bins[t, region, k]


class DuplicateSkipper:
    """Gives a pipeline only the frames of a file that are worth analyzing, and still returns a row for every frame.

    A duplicate frame gets a copy of the row before it. The pipeline numbers only the frames that it is given, but all
    frame numbers that go in or out of this class are the file's.

    `make_pipeline` is called at the first chunk, when the rate of the distinct frames is known. If there is a
    `selector`, no frame is analyzed until it has picked a face, and that face then replaces `choices`.
    """

    def __init__(
        self, make_pipeline: Callable[[], Pipeline], choices: list[FaceSelection], selector: FaceSelector | None
    ) -> None:
        self.choices = list(choices)
        self._make_pipeline = make_pipeline
        self._selector = selector
        self._pipeline: Pipeline | None = None
        # These two have an entry for every frame of the file so far.
        self._times_s = array("d")
        self._is_duplicate = bytearray()
        self._has_duplicates = False
        self._frames_pushed = 0  # to the pipeline
        self._rows_returned = 0
        self._last_row = np.zeros((1, ROW.itemsize), np.uint8)  # as bytes
        # For each frame that the pipeline has not answered yet: why it had no pixels, or OK to keep the row's status.
        self._status_overrides = np.empty(0, np.int8)

    @property
    def is_duplicate(self) -> NDArray[np.bool_]:
        """For every frame so far, whether it was a duplicate."""
        return np.array(self._is_duplicate, bool)

    def push(self, filtered: FilteredChunk) -> Update:
        """Analyze the next frames of the file."""
        if self._pipeline is None:
            self._pipeline = self._make_pipeline()
        chunk = filtered.chunk
        first_frame = len(self._is_duplicate)
        file_frames = first_frame + np.flatnonzero(
            ~filtered.is_duplicate
        )  # the number in the file of each frame of `chunk`
        self._times_s.frombytes(filtered.times_s.tobytes())
        self._is_duplicate += filtered.is_duplicate.tobytes()
        if len(file_frames) < len(filtered.is_duplicate):
            self._has_duplicates = True

        overrides = np.full(len(file_frames), Status.FROZEN if filtered.is_frozen else Status.OK, np.int8)
        unselected = 0  # how many frames come before the selector has found its face
        if self._selector and chunk.pixels.size:
            unselected, point = self._selector.pick(chunk)
            overrides[:unselected] = self._selector.status
            if point:
                self.choices = [FaceSelection(int(file_frames[unselected]), *point)]
                self._selector = None
        self._status_overrides = np.append(self._status_overrides, overrides)

        for choice in self.choices:
            if first_frame <= choice.frame < len(self._is_duplicate):
                pipeline_frame = self._frames_pushed + int(np.searchsorted(file_frames, choice.frame))
                self._pipeline.choices.append(choice._replace(frame=pipeline_frame))
        self._frames_pushed += len(file_frames)

        updates = []
        if unselected:
            skipped = replace(chunk.part(slice(unselected)), pixels=without_pixels(unselected))
            updates.append(self._pipeline.push(skipped))
        if unselected < len(file_frames):
            updates.append(self._pipeline.push(chunk.part(slice(unselected, None))))
        return self._restore(updates)

    def finish(self) -> Update:
        """Return the last rows, and close every event that is still open."""
        pipeline = self._pipeline
        self._pipeline = None
        return self._restore([pipeline.finish()] if pipeline else [])

    def _restore(self, updates: list[Update]) -> Update:
        """Return the pipeline's updates as one, with the file's frame numbers and a row for each duplicate."""
        row_arrays = [rows for update in updates for rows in update.rows]
        events = [event for update in updates for event in update.events]
        for rows in row_arrays:
            self._override_statuses(rows)
        if self._has_duplicates:
            rows = self._insert_duplicates(row_arrays)
            row_arrays = [rows] if len(rows) else []
            events = [self._renumber(event) for event in events]
        elif row_arrays:
            self._last_row = row_arrays[-1][-1:].view(np.uint8)[None]
        self._rows_returned += sum(len(rows) for rows in row_arrays)
        return Update(row_arrays, events)

    def _override_statuses(self, rows: NDArray[Any]) -> None:
        """Replace the pipeline's `SKIPPED` with the reason why a frame was given to it without pixels."""
        overrides = self._status_overrides[: len(rows)]
        self._status_overrides = self._status_overrides[len(rows) :]
        overridden = overrides != Status.OK.value
        rows["status"][overridden] = overrides[overridden]

    def _insert_duplicates(self, row_arrays: list[NDArray[Any]]) -> NDArray[Any]:
        """Return the rows of as many more of the file's frames as the pipeline's new rows can answer for."""
        new_rows = [rows.view(np.uint8).reshape(-1, ROW.itemsize) for rows in row_arrays]
        distinct_rows = np.concatenate([self._last_row, *new_rows])
        self._last_row = distinct_rows[-1:]
        first = self._rows_returned
        # Each frame's index in `distinct_rows`, which goes up by one at every frame that is not a duplicate.
        sources = np.cumsum(~np.array(self._is_duplicate[first:], bool))
        rows: NDArray[Any] = distinct_rows[sources[sources < len(distinct_rows)]].reshape(-1).view(ROW)
        rows["frame"] = first + np.arange(len(rows))
        rows["time_s"] = self._times_s[first : first + len(rows)]
        return rows

    def _renumber(self, event: Event) -> Event:
        return replace(
            event,
            onset_frame=self._nearest_frame(event.onset_s),
            apex_frame=self._nearest_frame(event.apex_s),
            offset_frame=self._nearest_frame(event.offset_s),
        )

    def _nearest_frame(self, time_s: float) -> int:
        times_s = np.frombuffer(self._times_s)
        before = max(0, int(np.searchsorted(times_s, time_s)) - 1)
        return before + int(np.abs(times_s[before : before + 2] - time_s).argmin())
