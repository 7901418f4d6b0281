"""Finds the face, follows it, loses it and finds it again. Every frame comes out once, in order."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from fleeting.analysis.face.geometry import Face
from fleeting.analysis.face.landmarks import FaceLandmarker
from fleeting.analysis.settings import Settings, Status
from fleeting.analysis.tracking.identity import IdentityMatcher
from fleeting.analysis.tracking.segment import Measurements, Segment
from fleeting.arrays import Float64Array
from fleeting.camera.chunk import Chunk
from fleeting.kernels.backends.base import Backend

SEARCH_EVERY_S = (0.08, 0.5)  # at first, and once the face has been away for long
SEARCH_PATIENCE = 0.1  # between those, the wait is this share of the time away


@dataclass(frozen=True)
class Unmeasured:
    first_frame: int
    times_s: Float64Array
    status: Status


class SegmentEnd:
    """Nothing after this follows on from what came before."""


Tracked = Measurements | Unmeasured | SegmentEnd


class Tracker:
    def __init__(
        self, backend: Backend, landmarker: FaceLandmarker, settings: Settings, fps: float, *, first_frame: int = 0
    ) -> None:
        self._lock = IdentityMatcher(landmarker, settings)
        self._worker = ThreadPoolExecutor(1, "landmarks")
        self._context = (backend, settings, fps, landmarker, self._lock, self._worker)
        self._fps = fps
        self._segment: Segment | None = None
        self._status = Status.NO_FACE
        self._frame = self._next_search = self._lost_at = first_frame

    def push(self, chunk: Chunk) -> Iterator[Tracked]:
        with self._context[0].translate_errors():
            yield from self._push(chunk)

    def _push(self, chunk: Chunk) -> Iterator[Tracked]:
        if not chunk.pixels.size:
            yield from self._end_segment()
            yield Unmeasured(self._frame, chunk.times_s, Status.SKIPPED)
            self._next_search = self._frame = self._frame + len(chunk.times_s)
            return
        frames = chunk.upright()
        at = 0
        while at < len(frames):
            if chunk.gaps[at] and self._segment:
                yield from self._end_segment()
                self._next_search = self._frame
            if self._segment is None and self._frame >= self._next_search:
                found = self._lock.search(frames[at])
                wait_s = SEARCH_PATIENCE * (self._frame - self._lost_at) / self._fps
                self._next_search = self._frame + round(
                    self._fps * min(max(wait_s, SEARCH_EVERY_S[0]), SEARCH_EVERY_S[1])
                )
                if isinstance(found, Face):
                    self._segment = Segment(*self._context, found, frames[at], self._frame)
                else:
                    self._status = found
            if self._segment is None:
                taken = min(len(frames) - at, self._next_search - self._frame)
                yield Unmeasured(self._frame, chunk.times_s[at : at + taken], self._status)
                self._frame += taken
            else:
                later_gaps = chunk.gaps[at + 1 :].nonzero()[0]
                stop = at + 1 + int(later_gaps[0]) if len(later_gaps) else len(frames)
                taken, status = yield from self._segment.push(frames[at:stop], chunk.times_s[at:stop])
                self._frame += taken
                if status is not Status.OK:
                    self._status = status
                    yield from self._end_segment()
            at += taken

    def choose(self, x: float, y: float) -> Iterator[Tracked]:
        """From the next frame, follow whoever is at this point."""
        yield from self._end_segment()
        self._lock.choose(x, y)
        self._next_search = self._frame

    def follow(self, chunks: Iterable[Chunk]) -> Iterator[Tracked]:
        """A whole recording."""
        for chunk in chunks:
            yield from self.push(chunk)
        yield from self.finish()

    def finish(self) -> Iterator[Tracked]:
        yield from self._end_segment()
        self._worker.shutdown()

    def abandon(self) -> None:
        """Stop the worker thread without calling the backend, and wait until the landmarker is free."""
        self._worker.shutdown(cancel_futures=True)

    def _end_segment(self) -> Iterator[Tracked]:
        if self._segment:
            if measured := self._segment.finish():
                yield measured
            yield SegmentEnd()
        self._segment = None
        self._lost_at = self._frame
