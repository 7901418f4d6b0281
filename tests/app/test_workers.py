"""The process pool. The functions that it runs are at the top level, so that workers can import them."""

import os
import time
import traceback

import cv2
import psutil
import pytest

from fleeting.app.workers import WorkerCrashError, WorkerPool, report_progress, usable_cores
from fleeting.errors import FleetingError
from fleeting.kernels.params import BackendError


class AwkwardError(Exception):
    """Cannot be unpickled."""

    def __init__(self, first, second):
        super().__init__(first + second)


def act(what):
    """Fail in the way that `what` names, or else return it with the process's id."""
    if what == "mistake":
        raise FleetingError("a mistake")
    if what == "bug":
        raise KeyError("a bug")
    if what == "awkward":
        raise AwkwardError("awk", "ward")
    if what == "unpicklable":
        return lambda: None
    if what == "gpu":
        raise BackendError(str(os.getpid()))
    if what == "crash":
        os._exit(3)
    if what == "slow":
        report_progress(0.5)
        time.sleep(0.5)
    return what, os.getpid()


def crash_once(marker):
    if not marker.exists():
        marker.touch()
        os._exit(3)
    return "recovered"


def count_forever(file):
    """Append the process's id to a file, again and again."""
    while True:
        with file.open("a") as lines:
            print(os.getpid(), file=lines)
        report_progress(0.25)
        time.sleep(0.01)


def count_threads(_):
    return cv2.getNumThreads()


def poll_until(pool, condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        pool.poll(0.05)


@pytest.fixture(scope="module")
def pool():
    with WorkerPool(2) as pool:
        yield pool


def test_map_keeps_the_order_and_reports_progress(pool):
    progress = []
    values = pool.map(act, ["slow", "a", "b", "c"], progress.append)
    assert [what for what, _ in values] == ["slow", "a", "b", "c"]
    assert len({pid for _, pid in values} - {os.getpid()}) == 2
    assert progress == sorted(progress)
    assert progress[-1] == 4
    assert any(done % 1 == 0.5 for done in progress)


def test_workers_divide_the_cores(pool):
    assert pool.map(count_threads, range(2)) == [max(1, usable_cores() // 2)] * 2


def test_inputs_are_drawn_only_as_workers_become_free(pool):
    inputs = iter(range(100))
    tasks = pool.run(abs, inputs)
    next(tasks)
    assert next(inputs) == 2
    tasks.close()


def test_no_failure_stops_the_other_inputs(pool):
    inputs = ["mistake", "bug", "awkward", "unpicklable", "crash", "fine"]
    tasks = {task.input: task for task in pool.run(act, inputs)}
    assert tasks["fine"].result()[0] == "fine"
    assert (type(tasks["mistake"].error), str(tasks["mistake"].error)) == (FleetingError, "a mistake")
    assert 'raise KeyError("a bug")' in "".join(traceback.format_exception(tasks["bug"].error))
    assert "awkward" in str(tasks["awkward"].error)
    assert "lambda" in str(tasks["unpicklable"].error)
    assert (type(tasks["crash"].error), tasks["crash"].crashes) == (WorkerCrashError, 2)


def test_map_raises_the_first_error(pool):
    with pytest.raises(FleetingError, match="a mistake"):
        pool.map(act, ["a", "mistake", "b"])


def test_an_input_is_tried_again_after_a_crash(pool, tmp_path):
    assert pool.map(crash_once, [tmp_path / "crashed"]) == ["recovered"]


def test_one_process_is_this_one_and_each_backend_error_brings_a_fresh_one():
    with WorkerPool(1) as pool:
        tasks = list(pool.run(act, ["a", "mistake", "gpu", "b", "mistake", "gpu", "c"]))
    here, second, third = (tasks[index].result()[1] for index in (0, 3, 6))
    assert here == os.getpid()
    assert [str(tasks[2].error), str(tasks[5].error)] == [str(here), str(second)]
    assert len({here, second, third}) == 3
    assert not psutil.pid_exists(second)
    assert not psutil.pid_exists(third)


def test_a_task_can_be_paused_and_cancelled(tmp_path):
    file = tmp_path / "count"
    with WorkerPool(1) as pool:
        endless = pool.submit(count_forever, file)
        dropped = pool.submit(act, "crash")
        last = pool.submit(act, "last")
        poll_until(pool, lambda: endless.progress == 0.25)
        pool.paused = True
        time.sleep(0.5)
        size = file.stat().st_size
        time.sleep(0.5)
        assert file.stat().st_size == size
        pool.paused = False
        poll_until(pool, lambda: file.stat().st_size > size)
        pool.cancel(dropped)
        pool.cancel(endless)
        assert not psutil.pid_exists(int(file.read_text().split()[0]))
        poll_until(pool, lambda: last.done)
    assert (endless.done, dropped.done, last.result()[0]) == (False, False, "last")
