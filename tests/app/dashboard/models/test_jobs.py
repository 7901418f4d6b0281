"""The dashboard's queue of analyses, without a window."""

import multiprocessing
import time
import traceback
from contextlib import closing

import pytest

from fleeting.app.dashboard.models.jobs import AnalysisQueue, QueuedAnalysis, Stage

pytestmark = pytest.mark.usefixtures("engine")


def poll_until(queue, condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        queue.poll()
        time.sleep(0.01)


def test_the_queue_goes_on_after_a_cancel_a_crash_a_mistake_and_a_bug(video, tmp_path, monkeypatch):
    uncaught = []
    monkeypatch.setattr("sys.excepthook", lambda *info: uncaught.extend(traceback.format_exception(*info)))
    earlier = set(multiprocessing.active_children())
    with closing(AnalysisQueue()) as queue:
        cancelled = queue.find_or_add(video, tmp_path / "cancelled")
        crashed = queue.find_or_add(video, tmp_path / "crashed")
        missing = queue.find_or_add(tmp_path / "missing.mp4", tmp_path)
        buggy = queue.add(QueuedAnalysis(video, tmp_path / "buggy", None))
        good = queue.find_or_add(video, tmp_path / "good")

        poll_until(queue, lambda: cancelled.stage is Stage.RUNNING)
        queue.cancel(cancelled)
        poll_until(queue, lambda: crashed.stage is Stage.RUNNING)
        (worker,) = set(multiprocessing.active_children()) - earlier
        worker.kill()
        poll_until(queue, lambda: not queue.unfinished)
        queue.poll()
        assert set(multiprocessing.active_children()) <= earlier

    assert [task.stage for task in queue.tasks] == [Stage.CANCELLED, *[Stage.FAILED] * 3, Stage.DONE]
    assert "crashed" in crashed.message
    assert "does not exist" in missing.message
    assert "in fleeting itself" in buggy.message
    assert "in _analyze" in "".join(uncaught)
    assert (good.folder / "events.csv").exists()
