"""Analyses inputs side by side, each in a process of its own, so that one that crashes a decoder takes no other."""

import multiprocessing
import os
import signal
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

from fleeting.app.study.inputs import AnalysisTask
from fleeting.app.study.tasks import AnalysisConfig, TaskResult, try_task
from fleeting.app.workers import limit_threads, usable_cores

TRIES = 2
TOLD_EVERY_S = 0.2
CRASHED = "the analysis crashed. The file may be damaged, or memory ran out: try fewer --jobs."


def usual_jobs() -> int:
    """A job keeps about two cores busy, one decoding and one analysing. With a GPU, both decode."""
    cores = usable_cores()
    return max(min(cores, 2), cores // 2)


def _serve(pipe: Connection, recipe: AnalysisConfig, jobs: int) -> None:
    """Ends with the command, even if that was killed: the next word to it then fails."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    limit_threads(jobs)
    told_s = 0.0

    def tell(frames: int, expected: int | None) -> None:
        nonlocal told_s
        if time.monotonic() > told_s + TOLD_EVERY_S:
            told_s = time.monotonic()
            pipe.send(min(1.0, frames / expected) if expected else 0.0)

    with suppress(EOFError, OSError):
        while order := pipe.recv():
            pipe.send(try_task(order, recipe, tell))
    os._exit(0)


def run_locally(
    orders: list[AnalysisTask], recipe: AnalysisConfig, jobs: int, show: Callable[[float], None]
) -> Iterator[tuple[AnalysisTask, TaskResult]]:
    """As they end. `show` is told how many are done, with fractions. All the jobs share one GPU, if there is one."""
    context = multiprocessing.get_context("spawn")
    jobs = min(jobs, len(orders))
    waiting = deque(sorted(orders, key=_bytes, reverse=True))  # so that no long one is left to run alone at the end
    processes: dict[Any, Any] = {}
    busy: dict[Any, AnalysisTask] = {}
    shares = dict[str, float]()
    tries = Counter[str]()

    def start() -> Any:
        ours, theirs = context.Pipe()
        processes[ours] = context.Process(target=_serve, args=(theirs, recipe, jobs), daemon=True)
        processes[ours].start()
        theirs.close()
        return ours

    def end(pipe: Any) -> None:
        (process := processes.pop(pipe)).kill()
        process.join()
        pipe.close()

    try:
        while waiting or busy:
            while waiting and len(busy) < jobs:
                pipe = next((pipe for pipe in processes if pipe not in busy), None) or start()
                busy[pipe] = waiting.popleft()
                with suppress(OSError):  # a dead one is found out below
                    pipe.send(busy[pipe])
            ready: list[Any] = wait(list(busy))
            for pipe in ready:
                order = busy[pipe]
                try:
                    word = pipe.recv()
                except (EOFError, OSError):
                    end(pipe)
                    tries[order.name] += 1
                    word = TaskResult(None, f"{order.path}: {CRASHED}") if tries[order.name] == TRIES else None
                shares[order.name] = word if isinstance(word, float) else float(word is not None)
                if not isinstance(word, float):
                    del busy[pipe]
                    if word is None:
                        waiting.append(order)
                    else:
                        yield order, word
            show(sum(shares.values()))
    finally:
        for pipe in list(processes):
            end(pipe)


def _bytes(order: AnalysisTask) -> int:
    return order.path.stat().st_size if order.path.is_file() else 0
