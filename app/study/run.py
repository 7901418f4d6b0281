"""Runs a study: skips the inputs that are done, analyzes the rest side by side, and writes the tables."""

import logging
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fleeting.app import messages
from fleeting.app.dask_pool import ClusterError, DaskPool
from fleeting.app.engine import ChosenBackend
from fleeting.app.study.inputs import AnalysisTask, StudyInputs
from fleeting.app.study.tables import StudyTables
from fleeting.app.study.tasks import AnalysisConfig, analyze_in_worker, find_earlier_run
from fleeting.app.workers import OnProgress, Task, WorkerCrashError, WorkerPool, usable_cores
from fleeting.errors import FleetingError
from fleeting.kernels.backends.base import Backend
from fleeting.kernels.selection import choose_backend
from fleeting.storage.files import StorageError
from fleeting.storage.results_writer import check_free
from fleeting.storage.run_info import RunInfo, read_unchecked_run
from fleeting.storage.study import StudyMember, read_study, write_study

GPU_BUFFERS_MB = 190  # of one job, at 640x480
GPU_CONTEXT_MB = 600  # of one process. It varies with the card and driver, so this is a generous estimate
CRASHED = "the analysis crashed. The file may be damaged, or memory ran out: try fewer --jobs."
EARLIER_CPU = ChosenBackend("cpu", "as for the study's finished results")
MIXED_BACKENDS = (
    "This study mixes results from two backends, cpu and cuda, which round differently. "
    "Each run.json names its own. To analyse every input on one, add --overwrite."
)

FinishedTasks = Generator[Task[AnalysisTask, RunInfo], None, None]
OnChoice = Callable[[ChosenBackend], None]

log = logging.getLogger(__name__)


class TaskResult(NamedTuple):
    """The outcome of one input's analysis."""

    task: AnalysisTask
    run: RunInfo | None  # None if the analysis failed
    failure: str  # empty if all went well. A run in which no face was measured has one too


class Study:
    """One run of a study. Creating it finds the inputs that are still `pending`; then `analyze` and `write_tables`.

    No input stops the others, even one that meets a bug in fleeting. `on_bug` is given the exception of each such bug,
    so that its traceback can be shown.
    """

    def __init__(
        self, inputs: StudyInputs, config: AnalysisConfig, *, overwrite: bool, on_bug: Callable[[Exception], None]
    ) -> None:
        self._inputs = inputs
        self._config = config
        self._on_bug = on_bug
        self._members = read_study(config.out)
        self._failures: dict[str, str] = {}  # by the name of the results folder
        self.pending: list[AnalysisTask] = []
        self.done = 0  # the number of inputs that have results, from this run or an earlier one
        self.done_without_signals = 0  # how many of those an earlier release analyzed
        for task in inputs.tasks:
            try:
                self._add(task, overwrite)
            except Exception as error:
                # Whatever its folder already holds keeps its place in the tables.
                self._failures[task.name] = self._explain(task.path, error)

    @property
    def failures(self) -> list[str]:
        """A message for each thing that went wrong: first in the user's tables, then in the order of the inputs."""
        names = dict.fromkeys([*(task.name for task in self._inputs.tasks), *self._failures])
        return [*self._inputs.faults, *(self._failures[name] for name in names if name in self._failures)]

    def analyze(
        self, jobs: int | None = None, scheduler: str | None = None, on_progress: OnProgress = lambda _: None
    ) -> Generator[TaskResult, None, None]:
        """Analyze the pending inputs, and yield each result as it comes. Closing the generator stops the work.

        They run on the Dask cluster at `scheduler`, or else in `jobs` local processes, and all on the same backend.
        With "auto" that is the backend of the finished results, if it can run. A warning is logged if the study mixes
        two. `on_progress` gets the number that are done, with fractions.
        """
        finished_backends = self._read_finished_backends()
        if len(finished_backends) > 1:
            log.warning(MIXED_BACKENDS)
        if not self.pending:
            return
        self._config.full_settings()  # raises once for what would fail on every input
        config = self._config
        # Results from CUDA need no such step, since "auto" chooses CUDA wherever it can be trusted.
        if config.backend == "auto" and finished_backends == {"cpu"}:
            config = replace(config, backend=EARLIER_CPU)
            log.info("Backend: %s", EARLIER_CPU)

        def warn_if_different(chosen: ChosenBackend) -> None:
            if finished_backends and chosen.name not in finished_backends:
                (earlier,) = finished_backends
                log.warning("The finished results used %s, but the rest use %s. %s", earlier, chosen, MIXED_BACKENDS)

        if scheduler:
            calls = _run_on_cluster(self.pending, config, scheduler, on_progress, on_choice=warn_if_different)
        else:
            calls = _run_locally(self.pending, config, jobs, on_progress, on_choice=warn_if_different)
        tasks = {task.name: task for task in self.pending}
        with closing(calls):
            for call in calls:
                yield self._record(tasks[call.input.name], call)

    def write_tables(self) -> None:
        """Write study.json and the two tables, which also cover the results of earlier runs."""
        out = self._config.out

        def explain_bug(name: str, error: Exception) -> str:
            self._failures[name] = self._explain(out / name, error)
            return self._failures[name]

        write_study(out, self._members)
        StudyTables(out, self._members, explain_bug=explain_bug).write(out)

    def _add(self, task: AnalysisTask, overwrite: bool) -> None:
        """Make an input a member of the study, which is pending unless an earlier run has analyzed it."""
        check_free(self._config.out / task.name, overwrite=True)
        earlier = None if overwrite else find_earlier_run(task, self._config)
        if earlier is None:
            self.pending.append(task)
        elif no_face := messages.explain_no_face(earlier):
            self._failures[task.name] = no_face
        else:
            self.done += 1
            if not earlier.has_signals:
                self.done_without_signals += 1
        self._members[task.name] = _merge_members(task.member, self._members.get(task.name, StudyMember()))

    def _read_finished_backends(self) -> set[str]:
        """Return the backends of the results that this run keeps, including those of inputs that it was not given."""
        backends: set[str] = set()
        for name in self._members.keys() - {task.name for task in self.pending}:
            with suppress(StorageError):  # the tables report a folder that is missing or damaged
                content = read_unchecked_run(self._config.out / name)
                if content.get("complete") and content.get("backend") in ("cpu", "cuda"):
                    backends.add(content["backend"])
        return backends

    def _record(self, task: AnalysisTask, call: Task[AnalysisTask, RunInfo]) -> TaskResult:
        """Count a finished analysis as done or failed."""
        if call.error is None:
            failure = messages.explain_no_face(call.result()) or ""
        else:
            failure = self._explain(task.path, call.error)
            self._members[task.name].failure = failure
        if failure:
            self._failures[task.name] = failure
        else:
            self.done += 1
        return TaskResult(task, call.value, failure)

    def _explain(self, path: Path, error: Exception) -> str:
        """Return the one-line message for an input's error. A bug also goes to `on_bug`."""
        if isinstance(error, WorkerCrashError):
            return f"{path}: {CRASHED}"
        if isinstance(error, ClusterError):
            return f"{path}: {error}"
        if isinstance(error, FleetingError | OSError):
            return messages.describe_error(error)
        self._on_bug(error)
        return f"{path}: something went wrong in fleeting itself ({error!r})."


def _merge_members(new: StudyMember, old: StudyMember) -> StudyMember:
    """Fill in what `new` leaves empty, so that a run with no manifest or trial table keeps an earlier run's."""
    return StudyMember(new.participant or old.participant, new.condition or old.condition, new.trials or old.trials)


def default_jobs(backend: Backend) -> int:
    """Return how many inputs to analyze at once: enough to fill the cores, but no more than a GPU has memory for.

    A job keeps about two cores busy, one decoding and one analyzing. With a GPU, both decode.
    """
    cores = usable_cores()
    jobs = max(min(cores, 2), cores // 2)
    if backend.name != "cuda":
        return jobs
    with backend.translate_errors():
        free_bytes, _ = backend.xp.cuda.runtime.memGetInfo()
    jobs_that_fit = int(free_bytes / 1e6 / (GPU_BUFFERS_MB + GPU_CONTEXT_MB))
    return max(1, min(jobs, jobs_that_fit))


def _run_locally(
    tasks: list[AnalysisTask], config: AnalysisConfig, jobs: int | None, on_progress: OnProgress, *, on_choice: OnChoice
) -> FinishedTasks:
    """Analyze the tasks in local processes, which share the GPU if there is one."""
    # This chooses the backend and fetches the face models once, and raises once for what would fail on every input.
    engine = config.make_engine()
    on_choice(engine.chosen_backend)
    config = replace(config, backend=engine.chosen_backend)
    processes = min(jobs or default_jobs(engine.backend), len(tasks))
    del engine  # the workers make their own
    if processes > 1:
        tasks = sorted(tasks, key=_file_size, reverse=True)  # so that no long one is left to run alone at the end
    with WorkerPool(processes) as pool:
        yield from pool.run(partial(analyze_in_worker, config), tasks, on_progress)


def _file_size(task: AnalysisTask) -> int:
    return task.path.stat().st_size if task.path.is_file() else 0


def _run_on_cluster(
    tasks: list[AnalysisTask], config: AnalysisConfig, scheduler: str, on_progress: OnProgress, *, on_choice: OnChoice
) -> FinishedTasks:
    """Analyze the tasks on a Dask cluster. Only paths and settings are sent, so workers must see the same folders."""
    with DaskPool(scheduler) as pool:
        # A worker chooses the backend for all, since this machine may have no GPU where the cluster has.
        (choice,) = pool.run(_choose_backend_here, [config.backend])
        if isinstance(choice.error, ClusterError):
            raise FleetingError(f"No backend could be chosen: {choice.error}") from choice.error
        on_choice(choice.result())
        model = config.model.absolute() if config.model else None
        config = replace(config, out=config.out.absolute(), backend=choice.result(), model=model)
        tasks = [replace(task, path=task.path.absolute()) for task in tasks]
        yield from pool.run(partial(analyze_in_worker, config), tasks, on_progress)


def _choose_backend_here(wanted: str | ChosenBackend) -> ChosenBackend:
    if isinstance(wanted, ChosenBackend):
        return wanted
    backend, reason = choose_backend(wanted)
    return ChosenBackend(backend.name, reason)
