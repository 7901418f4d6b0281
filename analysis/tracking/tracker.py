"""Finds the face, follows it, and looks for it again whenever it is lost."""

from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.face.geometry import Face
from fleeting.analysis.face.landmarks import FaceLandmarker
from fleeting.analysis.settings import Settings, Status
from fleeting.analysis.tracking.identity import IdentityMatcher
from fleeting.analysis.tracking.measurements import Measurements
from fleeting.analysis.tracking.segment import Segment
from fleeting.arrays import Float64Array
from fleeting.camera.chunk import Chunk
from fleeting.kernels.backends.base import Backend

# The wait between searches for a lost face is a fraction of the time that it has been away, within these limits.
SEARCH_WAIT_FRACTION = 0.1
MIN_SEARCH_WAIT_S = 0.08
MAX_SEARCH_WAIT_S = 0.5


@dataclass(frozen=True)
class Unmeasured:
    """Consecutive frames that were not measured, and why."""

    first_frame: int
    times_s: Float64Array
    status: Status


class SegmentEnd:
    """Marks the end of a segment: later measurements do not continue the earlier ones."""


Tracked = Measurements | Unmeasured | SegmentEnd


class Tracker:
    """Splits a video into segments of one person's face, and measures them.

    Every frame comes out once, in order, in either `Measurements` or `Unmeasured`. Frames are numbered from
    `first_frame`. The methods that yield are generators, and do their work only as they are consumed. To go on with
    the person whom another tracker followed, pass its `identity`.
    """

    def __init__(
        self,
        backend: Backend,
        landmarker: FaceLandmarker,
        settings: Settings,
        fps: float,
        *,
        first_frame: int = 0,
        identity: IdentityMatcher | None = None,
    ) -> None:
        self.identity = IdentityMatcher(landmarker, settings) if identity is None else identity
        self._backend = backend
        self._landmarker = landmarker
        self._settings = settings
        self._fps = fps
        self._worker = ThreadPoolExecutor(1, "landmarks")
        self._segment: Segment | None = None
        self._status = Status.NO_FACE  # of the frames between segments
        self._next_frame = first_frame
        self._next_search_frame = first_frame
        self._lost_frame = first_frame  # where the last segment ended

    def push(self, chunk: Chunk) -> Iterator[Tracked]:
        """Track the next frames. A chunk without pixels ends the segment, and its frames are marked as skipped."""
        with self._backend.translate_errors():
            if chunk.pixels.size:
                yield from self._track(chunk)
            else:
                yield from self._skip(chunk.times_s)

    def choose(self, x: float, y: float) -> Iterator[Tracked]:
        """End the segment, and from the next frame on follow whoever is at this point of the image."""
        self.identity.choose(x, y)  # first, so that the choice holds even if the backend then fails
        yield from self.restart()

    def restart(self) -> Iterator[Tracked]:
        """End the segment, and look for the same person in the next frame, as a new tracker would."""
        with self._backend.translate_errors():
            yield from self._end_segment()
        self._next_search_frame = self._next_frame

    def finish(self) -> Generator[Tracked, None, None]:
        """End the last segment, and stop the worker thread."""
        with self._backend.translate_errors():
            yield from self._end_segment()
        self._worker.shutdown()

    def abandon(self) -> None:
        """Stop the worker thread without calling the backend, and wait until the landmarker is free."""
        self._worker.shutdown(cancel_futures=True)

    def follow(self, chunks: Iterable[Chunk]) -> Iterator[Tracked]:
        """Track a whole video, and finish."""
        for chunk in chunks:
            yield from self.push(chunk)
        yield from self.finish()

    def _skip(self, times_s: Float64Array) -> Iterator[Tracked]:
        yield from self._end_segment()
        yield Unmeasured(self._next_frame, times_s, Status.SKIPPED)
        self._next_frame += len(times_s)
        self._next_search_frame = self._next_frame

    def _track(self, chunk: Chunk) -> Iterator[Tracked]:
        frames = chunk.upright()
        start = 0
        while start < len(frames):
            if chunk.gaps[start] and self._segment:
                yield from self._end_segment()
                self._next_search_frame = self._next_frame
            if self._segment is None and self._next_frame >= self._next_search_frame:
                self._search(frames[start])
            if self._segment is None:
                taken = min(len(frames) - start, self._next_search_frame - self._next_frame)
                yield Unmeasured(self._next_frame, chunk.times_s[start : start + taken], self._status)
                self._next_frame += taken
            else:
                stop = _next_gap(chunk.gaps, start)
                taken = yield from self._extend_segment(self._segment, frames[start:stop], chunk.times_s[start:stop])
            start += taken

    def _search(self, frame: NDArray[Any]) -> None:
        """Look for the face in the next frame, and start a segment if it is there."""
        found = self.identity.search(frame)
        wait_s = SEARCH_WAIT_FRACTION * (self._next_frame - self._lost_frame) / self._fps
        wait_s = min(max(wait_s, MIN_SEARCH_WAIT_S), MAX_SEARCH_WAIT_S)
        self._next_search_frame = self._next_frame + round(self._fps * wait_s)
        if isinstance(found, Face):
            self._segment = Segment(
                found,
                frame,
                self._next_frame,
                backend=self._backend,
                settings=self._settings,
                fps=self._fps,
                landmarker=self._landmarker,
                identity=self.identity,
                worker=self._worker,
            )
        else:
            self._status = found

    def _extend_segment(
        self, segment: Segment, frames: NDArray[Any], times_s: Float64Array
    ) -> Generator[Tracked, None, int]:
        """Measure frames until the face is lost, and return how many that was."""
        taken, status = yield from segment.push(frames, times_s)
        self._next_frame += taken
        if status is not Status.OK:
            self._status = status
            yield from self._end_segment()
        return taken

    def _end_segment(self) -> Iterator[Tracked]:
        if self._segment:
            measured = self._segment.finish()
            if measured:
                yield measured
            yield SegmentEnd()
        self._segment = None
        self._lost_frame = self._next_frame


def _next_gap(gaps: NDArray[np.bool_], start: int) -> int:
    """Return the index of the first frame after `start` that follows a gap, or the number of frames if none does."""
    later_gaps = gaps[start + 1 :].nonzero()[0]
    return start + 1 + int(later_gaps[0]) if len(later_gaps) else len(gaps)
