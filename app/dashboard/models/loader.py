"""Background work whose result matters only until something newer is asked for."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

T = TypeVar("T")


class LatestOnlyLoader(Generic[T]):
    """Runs jobs one at a time on a thread called `name`. Only the newest job waits, so scrubbing builds no queue."""

    def __init__(self, name: str) -> None:
        self._worker = ThreadPoolExecutor(1, name)
        self._jobs: list[Future[T]] = []  # whose results have not been collected, oldest first

    @property
    def busy(self) -> bool:
        """Whether a result is still to be collected."""
        return bool(self._jobs)

    def submit(self, work: Callable[[], T]) -> None:
        """Submit a job, in place of any that has not started."""
        self._cancel_waiting_jobs()
        self._jobs.append(self._worker.submit(work))

    def take_result(self) -> T | None:
        """Return the newest finished job's result, only once, or None. If that job raised, so does this."""
        newest = None
        while self._jobs and self._jobs[0].done():
            newest = self._jobs.pop(0)
        if newest is None:
            return None
        return newest.result()

    def close(self, clean_up: Callable[[], None] | None = None) -> None:
        """Wait for the running job, run `clean_up` on the same thread, and end the thread."""
        self._cancel_waiting_jobs()
        self._jobs = []
        if clean_up is not None:
            self._worker.submit(clean_up)
        self._worker.shutdown()

    def _cancel_waiting_jobs(self) -> None:
        for job in self._jobs:
            job.cancel()  # which has no effect on one that has started
        self._jobs = [job for job in self._jobs if not job.cancelled()]
