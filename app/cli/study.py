"""The three ways in which `fleeting analyze` runs, with what each prints. Each returns whether all went well."""

from contextlib import closing

from fleeting.app import messages
from fleeting.app.cli.terminal import (
    COMPILING,
    print_error,
    print_info,
    print_results,
    print_traceback,
    print_warning,
    progress,
)
from fleeting.app.job import check_neutral
from fleeting.app.study.inputs import AnalysisTask, StudyInputs
from fleeting.app.study.tasks import AnalysisConfig, analyze_task, find_earlier_run
from fleeting.camera.files.inputs import open_input
from fleeting.errors import FleetingError
from fleeting.storage.results_writer import check_free
from fleeting.storage.run_info import InputInfo
from fleeting.storage.study import ALL_EVENTS, ALL_TRIALS


def analyze_one(task: AnalysisTask, config: AnalysisConfig, overwrite: bool) -> bool:
    """Analyze a single input in this process."""
    folder = config.out / task.name
    check_free(folder, overwrite)
    with progress(task.name, None, COMPILING) as show:
        run = analyze_task(task, config, config.make_engine, show)
    return print_results(run, folder)


def analyze_study(
    inputs: StudyInputs, config: AnalysisConfig, *, overwrite: bool, jobs: int | None, scheduler: str | None
) -> bool:
    """Analyze the inputs that are not done yet, and write the study's tables. Failures are listed at the end."""
    from fleeting.app.study.run import Study  # which a single input should not wait for

    _print_introduction(inputs)
    study = Study(inputs, config, overwrite=overwrite, on_bug=print_traceback)
    total = len(inputs.tasks)
    if study.done:
        print_info(f"{study.done} of {total} inputs were analysed already. --overwrite does them again.")
    if study.done_without_signals:
        print_info(f"Results of an earlier release: {study.done_without_signals}. --overwrite adds their signals.")

    with (
        progress("analysing", len(study.pending), COMPILING) as show,
        closing(study.analyze(jobs, scheduler, show)) as results,
    ):
        for task, run, failure in results:
            if run is None:
                print_info(f"{task.path}: failed. The cause is given at the end.")
            elif failure:
                print_info(f"{task.path}: no face could be measured. The cause is given at the end.")
            else:
                print_results(run.updated(input=str(task.path)), config.out / task.name)

    study.write_tables()
    tables = f"{config.out / ALL_EVENTS} and {config.out / ALL_TRIALS}"
    print_info(f"{study.done} of {total} inputs have results. The tables are {tables}.")
    for failure in study.failures:
        print_error(failure)
    return not study.failures


def _print_introduction(inputs: StudyInputs) -> None:
    if inputs.manifest_columns:
        print_info(f"From the manifest: {', '.join(inputs.manifest_columns)}.")
    if inputs.skipped:
        print_info(f"Passed over {len(inputs.skipped)} proxies, sidecars or other files. --dry-run lists them.")
    for note in *inputs.notes, *inputs.faults:
        print_warning(note)


def print_dry_run(inputs: StudyInputs, config: AnalysisConfig) -> bool:
    """List each input with its rate and its options, and write nothing."""
    failures = list(inputs.faults)
    for task in inputs.tasks:
        try:
            with open_input(task.path, task.options.fps, task.options.rotate) as source:
                check_neutral(source, task.options)
                info = InputInfo.from_source(source)
                length = f"about {source.frames_expected} frames" if source.frames_expected else "length unknown"
        except (FleetingError, OSError) as error:
            failures.append(messages.describe_error(error))
            continue
        print_info(f"{task.path}: {messages.describe_rate(info)}; {length} -> {_describe_folder(task, config)}")
        if options := _describe_options(task):
            print_info(f"  {options}")
        for note in messages.list_timing_warnings(info):
            print_info(f"  {note}")

    for path, reason in inputs.skipped:
        print_info(f"{path}: passed over ({reason})")
    for note in inputs.notes:
        print_warning(note)
    for failure in failures:
        print_error(failure)
    return not failures


def _describe_folder(task: AnalysisTask, config: AnalysisConfig) -> str:
    """Return the path of a task's results folder, with a remark if it holds results already."""
    folder = config.out / task.name
    try:
        earlier = find_earlier_run(task, config)
    except FleetingError:
        return f"{folder} (which needs --overwrite)"
    if earlier is None:
        return str(folder)
    if not earlier.has_signals:
        return f"{folder} (done already, but with no signals, which --overwrite adds)"
    return f"{folder} (done already)"


def _describe_options(task: AnalysisTask) -> str:
    """Return the options and labels of a task that are not the defaults."""
    values = {
        "participant": task.member.participant,
        "condition": task.member.condition,
        "trials": len(task.member.trials),
        "start": task.options.start,
        "end": task.options.end,
        "rotate": task.options.rotate,
        "neutral": task.options.neutral,
        "eye_distance_mm": task.options.eye_distance_mm,
    }
    if task.options.face != "largest":
        values["face"] = task.options.face
    return ", ".join(f"{name} {value}" for name, value in values.items() if value)
