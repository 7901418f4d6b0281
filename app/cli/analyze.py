"""Commands for stored video and results."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from fleeting.app.cli.options import (
    BackendIfGiven,
    ConfigFile,
    ModelFile,
    Out,
    Overwrite,
    RegionsFile,
    Sensitivity,
    failures_in_one_line,
    given_settings,
)
from fleeting.errors import FleetingError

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
    sensitivity: Sensitivity = None,
    regions: RegionsFile = None,
    model: ModelFile = None,
    backend: BackendIfGiven = None,
    config: ConfigFile = None,
    manifest: Annotated[
        Path | None, Option(metavar="TABLE", help="Each file's participant, condition, fps, rotate and face.")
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
        from fleeting.app.study import run
        from fleeting.app.study.inputs import collect_inputs
        from fleeting.app.study.tasks import AnalysisConfig
        from fleeting.camera.files.options import InputOptions
        from fleeting.storage.config import INPUT_OPTIONS, SETTINGS, pick_keys, read_config

        given = {
            "fps": fps, "start": start, "end": end, "rotate": rotate, "face": face, "model": model, "backend": backend,
            "manifest": manifest, "trials": trials, "pictures": pictures, **given_settings(sensitivity, regions),
        }  # fmt: skip
        chosen: dict[str, Any] = read_config(config) if config else {}
        chosen |= {name: value for name, value in given.items() if value is not None}
        try:
            take = InputOptions(**pick_keys(chosen, INPUT_OPTIONS))
        except FleetingError as error:
            raise typer.BadParameter(f"--{error}") from error
        recipe = AnalysisConfig(
            out, settings=pick_keys(chosen, SETTINGS), **pick_keys(chosen, ["backend", "model", "pictures"])
        )
        if not model and "model_sha256" in chosen and chosen["model_sha256"] != recipe.loaded[1]:
            raise FleetingError(f"{config} was made with another model than this one. Name a model as --model.")
        plan = collect_inputs(inputs, out, take)
        if not face and not plan.is_study:
            recipe.choices = chosen.get("choices")
        if tables := pick_keys(chosen, ["manifest", "trials"]):
            from fleeting.app.study.manifest import apply_manifest, apply_trials

            for name, path in tables.items():
                (apply_manifest if name == "manifest" else apply_trials)(plan, path)
        if dry_run:
            well = run.dry_run(plan, recipe)
        elif plan.is_study or tables or scheduler:
            well = run.analyze_study(plan, recipe, overwrite, jobs, scheduler)
        else:
            well = run.analyze_one(plan.orders[0], recipe, overwrite)
    if not well:
        raise typer.Exit(1)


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
        from fleeting.app.cli.terminal import complain, say
        from fleeting.app.exports.export import ExportRequest, export_all, parse_formats

        try:
            formats = parse_formats(to)
        except FleetingError as error:
            raise typer.BadParameter(str(error)) from error
        failures = []
        for made in export_all(results, out, ExportRequest(formats, coder, slow, pictures, overwrite)):
            if isinstance(made, Path):
                say(str(made))
            else:
                failures.append(made)
        for failure in failures:
            complain(failure)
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

        from fleeting.app.cli.terminal import say
        from fleeting.app.exports.elan import import_eaf

        verdicts = Counter(entry.verdict for entry in import_eaf(results, eaf, coder, tier or [], overwrite))
        counts = ", ".join(f"{number} {verdict}" for verdict, number in verdicts.items())
        say(f"{coder}'s review of {results}: {counts or 'no event'}")


COMMANDS: list[Callable[..., None]] = [analyze, export, import_elan]
