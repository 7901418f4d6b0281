"""The one pool of worker processes, which maps a function over inputs.

Each input is handled in a process of its own, so one that crashes a decoder does not take the others with it. The
function, its input and its result must be picklable. `dask_pool` does the same work on a cluster.
"""

import multiprocessing
import os
import pickle
import signal
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice
from multiprocessing.connection import wait
from typing import Any, Generic, NamedTuple, Self, TypeVar, cast

import cv2
import numba
from threadpoolctl import threadpool_limits

from fleeting.errors import FleetingError
from fleeting.kernels.params import BackendError

Input = TypeVar("Input")
Output = TypeVar("Output")
OnProgress = Callable[[float], None]

DEFAULT_TRIES = 2  # how many times an input is started, if its process keeps crashing
PROGRESS_INTERVAL_S = 0.2

_SPAWN = multiprocessing.get_context("spawn")  # a forked process would inherit locks, threads and a CUDA context
_current = threading.local()  # `on_progress` of the task that this thread is running


class WorkerCrashError(FleetingError):
    """A worker died on every try at one input."""


class WorkerTracebackError(Exception):
    """The traceback of an error in another process. It is set as that error's cause, so Python prints both."""


def usable_cores() -> int:
    """Return the number of cores. Unlike `os.cpu_count`, this respects the limit of a container or a cluster job."""
    return cv2.getNumberOfCPUs()


def limit_threads(processes: int) -> None:
    """Limit this process to its part of the cores, as one of `processes`. Call it before a backend is opened."""
    threads = max(1, usable_cores() // processes)
    cv2.setNumThreads(threads)
    threadpool_limits(threads)
    numba.config.NUMBA_NUM_THREADS = min(threads, numba.config.NUMBA_NUM_THREADS)


def report_progress(fraction: float) -> None:
    """Tell the pool what fraction of the current task is done, and wait if the pool is paused.

    Call it from the thread that the pool runs the function in. Outside a `WorkerPool` it does nothing.
    """
    on_progress = getattr(_current, "on_progress", None)
    if on_progress is not None:
        on_progress(min(1.0, float(fraction)))


class Reply(NamedTuple):
    """What a call in another process returned or raised."""

    value: Any = None
    error: Exception | None = None
    traceback: str = ""

    @classmethod
    def from_error(cls, error: Exception) -> Self:
        """Describe an error in a form that survives pickling."""
        text = "".join(traceback.format_exception(error))
        try:
            return cls(error=pickle.loads(pickle.dumps(error)), traceback=text)
        except Exception:
            return cls(error=RuntimeError(repr(error)), traceback=text)

    def error_with_traceback(self) -> Exception | None:
        """Return the error, if there is one, with its traceback from the other process as its cause."""
        if self.error is not None and self.traceback:
            self.error.__cause__ = WorkerTracebackError(f"\n{self.traceback}")
        return self.error


@dataclass(eq=False)
class Task(Generic[Input, Output]):
    """One call of a function on one input. Once it is `done`, it has either a `value` or an `error`."""

    function: Callable[[Input], Output]
    input: Input
    index: int = 0  # of the input, among those given to `run`
    progress: float = 0.0  # from 0 to 1
    has_reported: bool = False  # whether `report_progress` has been called, even with 0
    crashes: int = 0
    done: bool = False
    value: Output | None = None
    error: Exception | None = None

    def result(self) -> Output:
        """Return the function's value, or raise its error."""
        if self.error is not None:
            raise self.error
        return cast(Output, self.value)

    def finish(self, reply: Reply) -> None:
        """Store the outcome."""
        self.value = reply.value
        self.error = reply.error_with_traceback()
        self.progress = 1.0
        self.done = True


class _Worker:
    """The pool's end of one worker process."""

    def __init__(self, processes: int, paused: Any) -> None:
        self.task: Task[Any, Any] | None = None
        self.pipe, their_end = _SPAWN.Pipe()
        self.process = _SPAWN.Process(target=_serve, args=(their_end, processes, paused), daemon=True)
        self.process.start()
        their_end.close()

    def start_task(self, task: Task[Any, Any]) -> None:
        message = pickle.dumps((task.function, task.input))
        self.task = task
        with suppress(OSError):  # a dead worker is noticed when its pipe is read
            self.pipe.send_bytes(message)

    def kill(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


class WorkerPool:
    """Up to `processes` worker processes, which divide the cores among them. Use it as a context manager.

    `map` and `run` block, while `submit` and `poll` suit an event loop. Workers start when they are first needed and
    last until `close`, so a function may cache what it has loaded. An input whose worker dies is started again, up to
    `tries` times in all. A worker that raises `BackendError` is replaced, since a CUDA error can spoil its process for
    good.

    With `processes=1`, `map` and `run` save the cost of starting a worker and call the function in this process,
    unless it has met a `BackendError`.
    """

    def __init__(self, processes: int, tries: int = DEFAULT_TRIES) -> None:
        self.processes = max(1, processes)
        self._tries = tries
        self._in_process = self.processes == 1
        self._workers: list[_Worker] = []
        self._waiting: deque[Task[Any, Any]] = deque()
        self._paused = _SPAWN.RawValue("b")  # it has no lock, which a killed worker might hold

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def map(
        self, function: Callable[[Input], Output], inputs: Iterable[Input], on_progress: OnProgress = lambda _: None
    ) -> list[Output]:
        """Return the function's value for each input, in order. The first error cancels the rest, and is raised."""
        with closing(self.run(function, inputs, on_progress)) as tasks:
            values = {task.index: task.result() for task in tasks}
        return [values[index] for index in range(len(values))]

    def run(
        self, function: Callable[[Input], Output], inputs: Iterable[Input], on_progress: OnProgress = lambda _: None
    ) -> Generator[Task[Input, Output], None, None]:
        """Yield a task for each input as it finishes, whether or not it failed. Closing the generator cancels the rest.

        Inputs are drawn only as workers become free, since each may be large. `on_progress` gets the number of inputs
        that are done, plus the fractions that the running ones have given to `report_progress`.
        """
        tasks: Iterator[Task[Input, Output]] = (Task(function, item, index) for index, item in enumerate(inputs))
        done = 0
        while self._in_process and (task := next(tasks, None)):
            self._run_here(task, done, on_progress)
            done += 1
            on_progress(done)
            yield task

        unfinished: list[Task[Input, Output]] = []
        try:
            while True:
                for task in islice(tasks, self.processes - len(unfinished)):
                    unfinished.append(task)
                    self._waiting.append(task)
                if not unfinished:
                    return
                self.poll(timeout_s=PROGRESS_INTERVAL_S)
                on_progress(done + sum(task.progress for task in unfinished))
                for task in [task for task in unfinished if task.done]:
                    unfinished.remove(task)
                    done += 1
                    yield task
        finally:
            for task in unfinished:
                self.cancel(task)

    def submit(self, function: Callable[[Input], Output], item: Input) -> Task[Input, Output]:
        """Queue one call for a worker process. `poll` starts it, and keeps the task that is returned up to date."""
        task = Task(function, item)
        self._waiting.append(task)
        return task

    def poll(self, timeout_s: float = 0.0) -> None:
        """Start waiting tasks, and take in the workers' messages, waiting up to `timeout_s` for the first."""
        if not self.paused:
            self._start_waiting_tasks()
        busy = [worker for worker in self._workers if worker.task]
        ready = wait([worker.pipe for worker in busy], timeout_s)
        for worker in busy:
            if worker.pipe in ready:
                self._receive(worker)

    def cancel(self, task: Task[Any, Any]) -> None:
        """Drop a task that is waiting, or kill the worker that is running it. It never becomes `done`."""
        if task in self._waiting:
            self._waiting.remove(task)
        for worker in list(self._workers):
            if worker.task is task:
                self._remove(worker)

    @property
    def paused(self) -> bool:
        """While this is set, no task starts, and those that are running wait in `report_progress`."""
        return bool(self._paused.value)

    @paused.setter
    def paused(self, paused: bool) -> None:
        self._paused.value = paused

    def close(self) -> None:
        """Cancel every task and end the workers. The pool can be used again, and then starts new ones."""
        self._waiting.clear()
        for worker in list(self._workers):
            self._remove(worker)

    def _run_here(self, task: Task[Any, Any], done: int, on_progress: OnProgress) -> None:
        """Run a task in this process, after `done` others."""
        outer = getattr(_current, "on_progress", None)
        _current.on_progress = lambda fraction: on_progress(done + fraction)
        try:
            task.finish(Reply(task.function(task.input)))
        except Exception as error:
            task.finish(Reply(error=error))
        finally:
            _current.on_progress = outer
        if isinstance(task.error, BackendError):
            self._in_process = False

    def _start_waiting_tasks(self) -> None:
        for worker in list(self._workers):
            if worker.task is None and not worker.process.is_alive():
                self._remove(worker)
        # Start every new process first, because sending a large input blocks until its worker is up.
        running = sum(1 for worker in self._workers if worker.task)
        while len(self._workers) < min(self.processes, running + len(self._waiting)):
            self._workers.append(_Worker(self.processes, self._paused))
        for worker in self._workers:
            if worker.task is None and self._waiting:
                worker.start_task(self._waiting.popleft())

    def _receive(self, worker: _Worker) -> None:
        """Apply all that a busy worker has sent to its task."""
        task = worker.task
        assert task is not None
        try:
            while not task.done and worker.pipe.poll():
                message = worker.pipe.recv()
                if isinstance(message, Reply):
                    task.finish(message)
                    worker.task = None
                else:
                    task.progress = message
                    task.has_reported = True
        except (EOFError, OSError):
            self._remove(worker)
            self._retry_or_fail(task)
        if isinstance(task.error, BackendError):
            self._remove(worker)

    def _retry_or_fail(self, task: Task[Any, Any]) -> None:
        task.crashes += 1
        if task.crashes < self._tries:
            task.progress = 0.0
            self._waiting.append(task)
        else:
            error = WorkerCrashError("A worker process crashed. A file may be damaged, or memory may have run out.")
            task.finish(Reply(error=error))

    def _remove(self, worker: _Worker) -> None:
        self._workers.remove(worker)
        worker.kill()


def _serve(pipe: Any, processes: int, paused: Any) -> None:
    """Run tasks in a worker process. If the parent is killed, the next use of the pipe fails and ends this one too."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then kills its workers
    limit_threads(processes)
    next_report_s = 0.0

    def send_progress(fraction: float) -> None:
        nonlocal next_report_s
        if time.monotonic() >= next_report_s:
            next_report_s = time.monotonic() + PROGRESS_INTERVAL_S
            pipe.send(fraction)
        while paused.value:
            if pipe.poll(PROGRESS_INTERVAL_S):  # during a task, nothing arrives but the end of the pipe
                raise EOFError

    _current.on_progress = send_progress
    with suppress(EOFError, OSError):
        while True:
            pipe.send_bytes(_answer(pipe.recv_bytes()))
    os._exit(0)


def _answer(message: bytes) -> bytes:
    """Make the call in a pickled message, and return the pickled `Reply`. An error in pickling is a reply too."""
    try:
        function, item = pickle.loads(message)
        return pickle.dumps(Reply(function(item)))
    except Exception as error:
        return pickle.dumps(Reply.from_error(error))
