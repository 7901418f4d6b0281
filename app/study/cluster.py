"""The same work on a Dask cluster. Only paths and settings are sent, so every worker must see the same folders."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from fleeting.app.study.inputs import AnalysisTask
from fleeting.app.study.tasks import AnalysisConfig, TaskResult, try_task
from fleeting.errors import FleetingError

CONNECT_S = 20


def run_on_cluster(
    orders: list[AnalysisTask],
    recipe: AnalysisConfig,
    address: str,
    show: Callable[[float], None],
    say: Callable[[str], None],
) -> Iterator[tuple[AnalysisTask, TaskResult]]:
    """As they end. Dask gives the work of a worker that dies to another."""
    try:
        from distributed import Client, as_completed
    except ImportError as error:
        raise FleetingError('--scheduler needs Dask. In your clone, run: pip install ".[cluster]"') from error
    shared = replace(recipe, out=recipe.out.absolute(), model=recipe.model and recipe.model.absolute())
    try:
        client = Client(address, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise FleetingError(f"No Dask scheduler answers at {address}. Check its address, and that it runs.") from error
    with client:
        workers = len(client.nthreads())
        say(f"Cluster: {workers} workers at {address}.{' Waiting for some to join.' * (not workers)}")
        futures = {
            client.submit(try_task, replace(order, path=order.path.absolute()), shared, pure=False): order
            for order in orders
        }
        for done, future in enumerate(as_completed(futures, loop=client.loop), 1):
            order = futures.pop(future)
            try:
                outcome = future.result()
            except Exception as error:  # it killed one worker after another, or the scheduler is gone
                outcome = TaskResult(None, f"{order.path}: the cluster could not finish it ({type(error).__name__}).")
            yield order, outcome
            show(done)
