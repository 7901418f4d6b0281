"""`fleeting analyze`: inputs in, results folders and a study's tables out."""

from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from pathlib import Path

from fleeting.analysis.settings import Settings
from fleeting.app import messages
from fleeting.app.cli.terminal import complain, progress, say, warn
from fleeting.app.messages import error_message
from fleeting.app.study.inputs import AnalysisTask, StudyInputs
from fleeting.app.study.tasks import AnalysisConfig, TaskResult, analyze_task, find_earlier_run, try_task
from fleeting.camera.files.inputs import open_input
from fleeting.errors import FleetingError
from fleeting.storage.results_writer import check_free
from fleeting.storage.run_info import InputInfo, RunInfo
from fleeting.storage.study import ALL_EVENTS, ALL_TRIALS, StudyMember, read_study, write_study

COMPILING = " (a first run compiles its kernels)"


def report(run: RunInfo, folder: Path) -> bool:
    """False if no face could be measured."""
    if cause := messages.no_face(run):
        complain(cause)
    else:
        say(f"{run.input}: {messages.findings(run)} -> {folder}")
    for note in messages.warnings(run) + messages.hidden_regions(run):
        say(f"  {note}")
    return cause is None


def analyze_one(order: AnalysisTask, recipe: AnalysisConfig, overwrite: bool) -> bool:
    """Nothing is loaded until the input has opened."""
    check_free(recipe.out / order.name, overwrite)
    with progress(order.name, None, COMPILING) as show:
        run = analyze_task(order, recipe, lambda: recipe.engine(say), show)
    return report(run, recipe.out / order.name)


def analyze_study(
    plan: StudyInputs, recipe: AnalysisConfig, overwrite: bool, jobs: int | None, scheduler: str | None
) -> bool:
    """Goes on past a bad input, passes over those that are done, and returns whether all went well."""
    from fleeting.app.study.tables import StudyTables

    members = read_study(recipe.out)
    todo = []
    failures = dict[str, str]()
    done = 0
    _introduce(plan)
    for order in plan.orders:
        try:
            check_free(recipe.out / order.name, overwrite=True)
            if overwrite or not (run := find_earlier_run(order, recipe)):
                todo.append(order)
            elif cause := messages.no_face(run):
                failures[order.name] = cause
            else:
                done += 1
        except (ValueError, OSError) as error:
            failures[order.name] = error_message(error)
            continue  # what is in that folder keeps its place in the tables
        members[order.name] = _kept(order.member, members.get(order.name))
    if done:
        say(f"{done} of {len(plan.orders)} inputs were analysed already. --overwrite does them again.")
    with (
        progress("analysing", len(todo), COMPILING) as show,
        closing(_outcomes(todo, recipe, jobs, scheduler, show)) as outcomes,
    ):
        for order, (run, failure) in outcomes:
            members[order.name].failure = failure
            if cause := messages.no_face(run) if run else failure:
                failures[order.name] = cause
                say(f"{order.path}: {'no face could be measured' if run else 'failed'}. The cause is given at the end.")
            elif run:
                done += report(run.updated(input=str(order.path)), recipe.out / order.name)
    write_study(recipe.out, members)
    StudyTables(recipe.out, members).write(recipe.out)
    tables = f"{recipe.out / ALL_EVENTS} and {recipe.out / ALL_TRIALS}"
    say(f"{done} of {len(plan.orders)} inputs have results. The tables are {tables}.")
    for fault in *plan.faults, *(failures[order.name] for order in plan.orders if order.name in failures):
        complain(fault)
    return not failures and not plan.faults


def _kept(new: StudyMember, old: StudyMember | None) -> StudyMember:
    """A run that names no manifest or trial table does not undo an earlier run's."""
    old = old or StudyMember()
    return StudyMember(new.participant or old.participant, new.condition or old.condition, new.trials or old.trials)


def _outcomes(
    orders: list[AnalysisTask],
    recipe: AnalysisConfig,
    jobs: int | None,
    scheduler: str | None,
    show: Callable[[float], None],
) -> Generator[tuple[AnalysisTask, TaskResult], None, None]:
    from fleeting.app.study import cluster, crew

    if not orders:
        return
    recipe.loaded[0].adopt(Settings(**recipe.settings))
    if scheduler:
        yield from cluster.run_on_cluster(orders, recipe, scheduler, show, say)
        return
    recipe.engine(say)  # what is wrong for every input is said once, and the face models are fetched once
    if min(jobs := jobs or crew.usual_jobs(), len(orders)) > 1:
        yield from crew.run_locally(orders, recipe, jobs, show)
        return

    def within(done: int, frames: int, expected: int | None) -> None:
        show(done + (min(1, frames / expected) if expected else 0))

    for done, order in enumerate(orders):
        yield order, try_task(order, recipe, partial(within, done))


def _introduce(plan: StudyInputs) -> None:
    if plan.used:
        say(f"From the manifest: {', '.join(plan.used)}.")
    if plan.passed:
        say(f"Passed over {len(plan.passed)} proxies, sidecars or other files. --dry-run lists them.")
    for note in *plan.notes, *plan.faults:
        warn(note)


def dry_run(plan: StudyInputs, recipe: AnalysisConfig) -> bool:
    """Says what would be done, and writes nothing."""
    failures = list(plan.faults)
    for order in plan.orders:
        try:
            with open_input(order.path, order.take.fps, order.take.rotate) as source:
                known = InputInfo.from_source(source)
                length = f"about {source.frames_expected} frames" if source.frames_expected else "length unknown"
        except (FleetingError, OSError) as error:
            failures.append(error_message(error))
            continue
        try:
            state = " (done already)" * bool(find_earlier_run(order, recipe))
        except ValueError:
            state = " (which needs --overwrite)"
        say(f"{order.path}: {messages.rate(known)}; {length} -> {recipe.out / order.name}{state}")
        take = order.take
        member = order.member
        given = {
            "participant": member.participant, "condition": member.condition, "trials": len(member.trials),
            "start": take.start, "end": take.end, "rotate": take.rotate, "face": take.face * (take.face != "largest"),
        }  # fmt: skip
        for line in filter(None, [", ".join(f"{k} {v}" for k, v in given.items() if v), *messages.timing(known)]):
            say(f"  {line}")
    for path, why in plan.passed:
        say(f"{path}: passed over ({why})")
    for note in plan.notes:
        warn(note)
    for failure in failures:
        complain(failure)
    return not failures
