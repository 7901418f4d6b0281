"""Work in the background whose answer matters only until something else is asked."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

T = TypeVar("T")


class LatestOnlyLoader(Generic[T]):
    """One job runs at a time, and only the newest waits, so scrubbing never builds a queue."""

    def __init__(self, name: str) -> None:
        self._worker = ThreadPoolExecutor(1, name)
        self._asked: list[Future[T]] = []

    @property
    def busy(self) -> bool:
        return bool(self._asked)

    def ask(self, work: Callable[[], T]) -> None:
        self._asked = [job for job in self._asked if not job.cancel()] + [self._worker.submit(work)]

    def answer(self) -> T | None:
        """The newest that is ready, once. Raises what its work raised."""
        done = sum(job.done() for job in self._asked)
        ready = self._asked[:done]
        self._asked = self._asked[done:]
        return ready[-1].result() if ready else None

    def close(self, at_last: Callable[[], None] = lambda: None) -> None:
        for job in self._asked:
            job.cancel()
        self._asked = []
        self._worker.submit(at_last)
        self._worker.shutdown()
