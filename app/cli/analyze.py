"""The commands that work on stored video and results: `analyze`, `export` and `import-elan`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from fleeting.app.cli.options import (
    BackendIfGiven,
    ConfigFile,
    EyeDistance,
    ModelFile,
    Neutral,
    Out,
    Overwrite,
    RegionsFile,
    Sensitivity,
    failures_in_one_line,
    given_settings,
)
from fleeting.errors import FleetingError

if TYPE_CHECKING:
    from fleeting.app.study.inputs import StudyInputs
    from fleeting.app.study.tasks import AnalysisConfig

Coder = Annotated[str | None, Option(metavar="NAME", help="Whose review. [default: the settled or the only one]")]


def analyze(
    inputs: Annotated[
        list[Path], Argument(metavar="INPUT...", help="Videos, folders of images, sessions, or folders of those.")
    ],
    out: Out = Path("results"),
    fps: Annotated[
        float | None, Option(metavar="N", help="The capture rate, if the input's is wrong or unknown.")
    ] = None,
    start: Annotated[float | None, Option(metavar="S", help="Analyse from here, in seconds of capture time.")] = None,
    end: Annotated[float | None, Option(metavar="S", help="And up to here.")] = None,
    rotate: Annotated[int | None, Option(metavar="DEG", help="Turn clockwise by 90, 180 or 270.")] = None,
    face: Annotated[
        str | None, Option(metavar="WHO", help="largest, left, right, the Nth from the left, or the one at X,Y.")
    ] = None,
    neutral: Neutral = None,
    eye_distance_mm: EyeDistance = None,
    sensitivity: Sensitivity = None,
    regions: RegionsFile = None,
    model: ModelFile = None,
    backend: BackendIfGiven = None,
    config: ConfigFile = None,
    manifest: Annotated[
        Path | None, Option(metavar="TABLE", help="Each file's participant, condition, fps and other options.")
    ] = None,
    trials: Annotated[Path | None, Option(metavar="TABLE", help="Each trial's start and end.")] = None,
    pictures: Annotated[bool | None, Option(help="Whether reports show the face. [default: they do]")] = None,
    jobs: Annotated[int | None, Option(min=1, metavar="N", help="Inputs at once. [default: to fill the cores]")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List each input with its rate, and analyse nothing.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Find and time the facial movements in videos. Each gets a folder, DIR/<its stem>."""
    with failures_in_one_line():
        from fleeting.app.cli import study

        typed = {
            "fps": fps,
            "start": start,
            "end": end,
            "rotate": rotate,
            "face": face,
            "neutral": neutral,
            "eye_distance_mm": eye_distance_mm,
            "model": model,
            "backend": backend,
            "manifest": manifest,
            "trials": trials,
            "pictures": pictures,
            **given_settings(sensitivity, regions),
        }
        study_inputs, analysis = _plan_analysis(inputs, out, typed, config)
        if dry_run:
            succeeded = study.print_dry_run(study_inputs, analysis)
        elif study_inputs.is_study or study_inputs.has_tables or scheduler:
            succeeded = study.analyze_study(study_inputs, analysis, overwrite=overwrite, jobs=jobs, scheduler=scheduler)
        else:
            succeeded = study.analyze_one(study_inputs.tasks[0], analysis, overwrite)
    if not succeeded:
        raise typer.Exit(1)


def _plan_analysis(
    paths: list[Path], out: Path, typed: dict[str, Any], config_file: Path | None
) -> tuple["StudyInputs", "AnalysisConfig"]:
    """Return the inputs and their shared options. Those `typed` override the config file's, unless they are None."""
    from fleeting.app.study.inputs import collect_inputs
    from fleeting.app.study.tasks import AnalysisConfig
    from fleeting.camera.files.options import InputOptions
    from fleeting.storage.config import INPUT_OPTIONS, SETTINGS, pick_keys, read_config

    chosen: dict[str, Any] = read_config(config_file) if config_file else {}
    chosen |= {name: value for name, value in typed.items() if value is not None}
    try:
        input_options = InputOptions(**pick_keys(chosen, INPUT_OPTIONS))
    except FleetingError as error:
        name, _, complaint = str(error).partition(" ")
        raise typer.BadParameter(f"--{name.replace('_', '-')} {complaint}") from error

    shared = pick_keys(chosen, ["backend", "model", "pictures"])
    analysis = AnalysisConfig(out, settings=pick_keys(chosen, SETTINGS), **shared)
    if not typed["model"] and "model_sha256" in chosen and chosen["model_sha256"] != analysis.model_sha256:
        raise FleetingError(f"{config_file} was made with another model than this one. Name a model as --model.")

    inputs = collect_inputs(paths, out, input_options)
    if not typed["face"] and not inputs.is_study:
        analysis.face_selections = chosen.get("choices")
    if "manifest" in chosen or "trials" in chosen:
        from fleeting.app.study.manifest import apply_manifest, apply_trials

        inputs.has_tables = True
        if "manifest" in chosen:
            apply_manifest(inputs, chosen["manifest"])
        if "trials" in chosen:
            apply_trials(inputs, chosen["trials"])
    return inputs, analysis


def export(
    results: Annotated[Path, Argument(metavar="RESULTS", help="A results folder, a session, or a study's --out.")],
    to: Annotated[
        list[str],
        Option("--to", metavar="FORMAT", help="elan, boris, xlsx, csv, clips, overlay, report, tables, all."),
    ],
    out: Annotated[Path | None, Option(metavar="DIR", help="Where the files go. [default: RESULTS/exports]")] = None,
    coder: Coder = None,
    slow: Annotated[float, Option(min=1, max=100, metavar="N", help="How many times slower clips play.")] = 8,
    pictures: Annotated[bool | None, Option(help="Whether a report shows the face. [default: as analysed]")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write results, as they were reviewed, for other tools. --to takes several formats, with commas between."""
    with failures_in_one_line():
        from fleeting.app.cli.terminal import print_error, print_info
        from fleeting.app.exports.export import ExportRequest, export_all, parse_formats

        try:
            formats = parse_formats(to)
        except FleetingError as error:
            raise typer.BadParameter(str(error)) from error
        request = ExportRequest(formats, coder=coder, slow=slow, pictures=pictures, overwrite=overwrite)
        failures = []
        for file_or_failure in export_all(results, out, request):
            if isinstance(file_or_failure, Path):
                print_info(str(file_or_failure))
            else:
                failures.append(file_or_failure)
        for failure in failures:
            print_error(failure)
    if failures:
        raise typer.Exit(1)


def import_elan(
    results: Annotated[Path, Argument(metavar="RESULTS", help="The results folder that the file is about.")],
    eaf: Annotated[Path, Argument(metavar="FILE.eaf")],
    coder: Annotated[str, Option(metavar="NAME", help="Whose review this is.")],
    tier: Annotated[
        list[str] | None, Option(metavar="NAME", help="Read expressions from this tier, in place of fleeting's own.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Take an ELAN file as a coder's finished review: what is in it is accepted, and what was deleted is rejected."""
    with failures_in_one_line():
        from collections import Counter

        from fleeting.app.cli.terminal import print_info
        from fleeting.app.exports.elan import import_eaf

        events = import_eaf(results, eaf, coder, tier or [], overwrite)
        statuses = Counter(event.verdict for event in events)
        counts = ", ".join(f"{number} {status}" for status, number in statuses.items())
        print_info(f"{coder}'s review of {results}: {counts or 'no event'}")


COMMANDS: list[Callable[..., None]] = [analyze, export, import_elan]
