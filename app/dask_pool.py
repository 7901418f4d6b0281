"""A pool whose workers are those of a Dask cluster. It runs a function over inputs as `WorkerPool.run` does."""

import logging
import uuid
from collections.abc import Callable, Generator, Iterable
from functools import partial
from typing import Any, Self

from fleeting.app.workers import Input, OnProgress, Output, Reply, Task
from fleeting.errors import FleetingError
from fleeting.kernels.params import BackendError

CONNECT_TIMEOUT_S = 20
RESTART_TIMEOUT_S = 120

log = logging.getLogger(__name__)

_refused_pools: set[str] = set()  # in a worker: the pools for which this process has met a `BackendError`


class ClusterError(FleetingError):
    """The cluster gave up on an input, because it killed one worker after another or the scheduler is gone."""


class DaskPool:
    """A connection to the Dask scheduler at `address`. Use it as a context manager.

    Dask itself gives the work of a worker that dies to another. A worker that raises `BackendError` takes no more work
    in that process: it is restarted if it has a nanny, and is left out otherwise.
    """

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            raise FleetingError('--scheduler needs Dask. In your clone, run: pip install ".[cluster]"') from error
        try:
            self._client: Any = Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
        except (OSError, ValueError) as error:
            message = f"No Dask scheduler answers at {address}. Check its address, and that it runs."
            raise FleetingError(message) from error
        self._id = uuid.uuid4().hex
        self._left_out: set[str] = set()  # the addresses of workers that could not be restarted

        workers = len(self._client.nthreads())
        if workers:
            log.info("Cluster: %d workers at %s.", workers, address)
        else:
            log.info("Cluster: 0 workers at %s. Waiting for some to join.", address)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def run(
        self, function: Callable[[Input], Output], inputs: Iterable[Input], on_progress: OnProgress = lambda _: None
    ) -> Generator[Task[Input, Output], None, None]:
        """Yield a task for each input as it finishes, whether or not it failed. `on_progress` gets how many have."""
        from distributed import as_completed

        tasks = [Task(function, item, index) for index, item in enumerate(inputs)]
        submitted = {self._submit(task): task for task in tasks}
        completed = as_completed(submitted, loop=self._client.loop)
        done = 0
        for future in completed:
            task = submitted.pop(future)
            reply = self._collect(future)
            if reply is None:
                retry = self._submit(task)
                submitted[retry] = task
                completed.add(retry)
                continue
            task.finish(reply)
            done += 1
            on_progress(done)
            yield task

    def _submit(self, task: Task[Any, Any]) -> Any:
        """Send a task to the cluster, and return its future."""
        call = partial(_call, self._id, task.function, task.input)
        allowed = self._usable_workers() if self._left_out else []
        return self._client.submit(call, pure=False, workers=allowed or None)

    def _collect(self, future: Any) -> Reply | None:
        """Return the reply to a finished future, or None if its worker refused it and another should take it."""
        try:
            answer: tuple[str, Reply | None] = future.result()
        except Exception as error:
            return Reply(error=ClusterError(f"the cluster could not finish it ({type(error).__name__})."))
        finally:
            future.release()  # or Dask would do the work again when the worker that holds the result is restarted

        address, reply = answer
        if reply is None and self._left_out and not self._usable_workers():
            message = "the GPU has failed on every worker. Restart them, or use the cpu backend."
            return Reply(error=ClusterError(message))
        if reply is not None and isinstance(reply.error, BackendError):
            self._replace_worker(address)
        return reply

    def _replace_worker(self, address: str) -> None:
        try:
            self._client.restart_workers([address], timeout=RESTART_TIMEOUT_S)
        except Exception:  # it has no nanny, is gone already, or did not come back
            self._left_out.add(address)

    def _usable_workers(self) -> list[str]:
        return [address for address in self._client.nthreads() if address not in self._left_out]


def _call(pool_id: str, function: Callable[[Any], Any], item: Any) -> tuple[str, Reply | None]:
    """Call the function on a worker, and return the worker's address and the reply.

    After a `BackendError` the reply is None, since Dask may have queued more tasks here before the pool hears of it.
    """
    from distributed import get_worker

    address = get_worker().address
    if pool_id in _refused_pools:
        return address, None
    try:
        return address, Reply(function(item))
    except Exception as error:
        if isinstance(error, BackendError):
            _refused_pools.add(pool_id)
        return address, Reply.from_error(error)
