"""The pool on a Dask cluster, which these tests start on the loopback interface."""

import json
import subprocess
import sys
import time
import traceback
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from fleeting.app.dask_pool import ClusterError, DaskPool
from fleeting.errors import FleetingError
from fleeting.kernels.params import BackendError
from tests.app.test_workers import act

REPOSITORY = Path(__file__).parents[2]  # workers start here, so that they can import the tests


@contextmanager
def dask_cluster(folder, workers, nanny=False):
    """Start a scheduler and its workers, and yield its address and their processes once they have joined."""
    distributed = pytest.importorskip("distributed")
    scheduler_file = folder / "scheduler.json"

    def start(*arguments):
        command = sys.executable, "-m", "dask", *arguments, "--scheduler-file", scheduler_file, "--no-dashboard"
        local = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"
        return psutil.Popen([*command, *local], cwd=REPOSITORY, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    processes = [start("scheduler", "--port", "0")]
    processes += [start("worker", "--nthreads", "1", "--nanny" if nanny else "--no-nanny") for _ in range(workers)]
    try:
        deadline = time.monotonic() + 60
        while not (scheduler_file.exists() and scheduler_file.stat().st_size) and time.monotonic() < deadline:
            time.sleep(0.1)
        address = json.loads(scheduler_file.read_text())["address"]
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=60)
        yield address, processes[1:]
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                for member in process, *process.children(recursive=True):
                    member.kill()
            process.wait()


def test_a_worker_with_a_nanny_is_restarted_after_a_backend_error(tmp_path):
    with dask_cluster(tmp_path, workers=1, nanny=True) as (address, _), DaskPool(address) as pool:
        (failed,) = pool.run(act, ["gpu"])
        tasks = {task.input: task for task in pool.run(act, ["mistake", "bug", "fine"])}
    assert isinstance(failed.error, BackendError)
    assert str(tasks["fine"].result()[1]) != str(failed.error)
    assert type(tasks["mistake"].error) is FleetingError
    assert 'raise KeyError("a bug")' in "".join(traceback.format_exception(tasks["bug"].error))


def test_a_worker_with_no_nanny_gets_no_more_work_after_a_backend_error(tmp_path):
    with dask_cluster(tmp_path, workers=2) as (address, _), DaskPool(address) as pool:
        (failed,) = pool.run(act, ["gpu"])
        process_ids = {str(task.result()[1]) for task in pool.run(act, range(6))}
        assert len(process_ids) == 1
        assert str(failed.error) not in process_ids

        # All three are queued on the last good worker, and only the first may run there.
        errors = [type(task.error) for task in pool.run(act, ["gpu"] * 3)]
        assert (errors.count(BackendError), errors.count(ClusterError)) == (1, 2)
