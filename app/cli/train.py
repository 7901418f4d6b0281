"""The commands that make, fetch and score models. Each imports what it needs when it runs, so --help is quick."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, BadParameter, Option

import fleeting
from fleeting.app.cli.options import BackendChoice, Overwrite, RegionsFile, Sensitivity, failures_in_one_line

if TYPE_CHECKING:
    from fleeting.app.training.run import TrainingResult

PRINTED_MEASURES = ("accuracy", "UF1", "UAR", "by face", "F1", "false alarms a minute")  # scores.csv has them all

MethodName = Literal["window", "polikovsky", "pfister"]
CORPORA_HELP = "A public corpus's folder, a table of your own clips, reviewed sessions, or what `simulate` made."
ClassProtocol = Annotated[
    Literal["labels", "units", "casme2-five", "megc2019"],
    Option(help="The classes: the corpus's own labels, its action units, or those of a named protocol."),
]
CaptureRate = Annotated[
    float | None, Option(min=10, max=2000, help="The capture rate of a table's clips, where they give none.")
]
Coder = Annotated[str | None, Option(metavar="NAME", help="Whose reviews to use, where there are several.")]
Cache = Annotated[Path | None, Option(metavar="DIR", help="Where features are kept. [default: your user's cache]")]
Spotting = Annotated[bool, Option(help="Also run each fold's model through the whole videos, and count false alarms.")]
SimulationOut = Annotated[Path, Option(metavar="DIR", help="A new or empty folder for the videos and truth.csv.")]


def train(
    corpora: Annotated[list[Path], Argument(metavar="CORPUS...", help=CORPORA_HELP)],
    method: Annotated[
        MethodName, Option(help="The default classifier refitted, or one of the two papers'.")
    ] = "window",
    out: Annotated[Path | None, Option(metavar="FILE", help="The model file. [default: METHOD.npz]")] = None,
    score: Annotated[bool, Option(help="Also evaluate it, into a folder beside the file.")] = True,
    spotting: Spotting = True,
    protocol: ClassProtocol = "labels",
    fps: CaptureRate = None,
    coder: Coder = None,
    regions: RegionsFile = None,
    backend: BackendChoice = "auto",
    cache: Cache = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a classifier on a corpus, for --model."""
    from fleeting.app.cli.stages import stage_bars

    with failures_in_one_line(), _usage_errors(), stage_bars() as on_progress:
        result = fleeting.train(
            corpora,
            method=method,
            out=out,
            score=score,
            spotting=spotting,
            protocol=protocol,
            fps=fps,
            coder=coder,
            regions=regions,
            backend=backend,
            cache=cache,
            overwrite=overwrite,
            on_progress=on_progress,
        )
    _print_result(result)


def evaluate(
    corpora: Annotated[list[Path] | None, Argument(metavar="CORPUS...", help=CORPORA_HELP)] = None,
    method: Annotated[
        list[str] | None, Option(metavar="window|polikovsky|pfister", help="May be repeated. [default: all three]")
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where the tables and the report go.")] = Path("evaluation"),
    protocol: ClassProtocol = "labels",
    megc_list: Annotated[Path | None, Option("--list", metavar="FILE", help="MEGC 2019's list of clips.")] = None,
    test: Annotated[
        Path | None, Option(metavar="CORPUS", help="Test on this, in place of each subject in turn.")
    ] = None,
    results: Annotated[
        Path | None, Option(metavar="DIR", help="Train nothing: score these results, and write MEGC submissions.")
    ] = None,
    spotting: Spotting = True,
    shuffle: Annotated[bool, Option("--shuffle", help="Shuffle the labels, as a control.")] = False,
    features: Annotated[bool, Option("--features", help="Also write each method's features.")] = False,
    fps: CaptureRate = None,
    coder: Coder = None,
    sensitivity: Sensitivity = None,
    regions: RegionsFile = None,
    backend: BackendChoice = "auto",
    cache: Cache = None,
    overwrite: Overwrite = False,
) -> None:
    """Score methods on a corpus, leaving each subject out in turn."""
    from fleeting.app.cli.stages import stage_bars

    with failures_in_one_line(), _usage_errors(), stage_bars() as on_progress:
        result = fleeting.evaluate(
            corpora,
            method=method,
            out=out,
            protocol=protocol,
            megc_list=megc_list,
            test=test,
            results=results,
            spotting=spotting,
            shuffle=shuffle,
            features=features,
            fps=fps,
            coder=coder,
            sensitivity=sensitivity,
            regions=regions,
            backend=backend,
            cache=cache,
            overwrite=overwrite,
            on_progress=on_progress,
        )
    _print_result(result)


@contextmanager
def _usage_errors() -> Iterator[None]:
    """Show an option that `train` or `evaluate` refuses as Typer shows those that it refuses itself."""
    from fleeting.app.training.request import OptionError

    try:
        yield
    except OptionError as error:
        raise BadParameter(str(error)) from error


def _print_result(result: "TrainingResult") -> None:
    """Print each method's main scores, and where the files are."""
    from fleeting.app.cli.terminal import print_info, print_warning
    from fleeting.app.report.evaluation import NOTES, format_score
    from fleeting.storage.evaluation_folder import REPORT

    for method, scores in result.scores.groupby("method", sort=False):
        print_info(f"{method}, on simulated motion:" if result.simulated else f"{method}:")
        for row in scores.to_dict("records"):
            printed_measures = ("accuracy",) if row["task"] == "detection" else PRINTED_MEASURES
            if row["measure"] in printed_measures:
                name = f"{row['task']}, {row['measure']}"
                print_info(f"  {name:40} {format_score(row)}")
    if result.model:
        print_info(f"Saved {result.model}. Run it with --model.")
    if result.folder:
        print_info(f"Tables and {REPORT} -> {result.folder}")
        if result.fallback_negatives:
            print_warning(NOTES["makeshift_negatives"])


def simulate(
    source: Annotated[Path, Argument(help="A folder of portraits to animate, or a video to lay movements over.")],
    out: SimulationOut = Path("simulated"),
    clips: Annotated[int, Option(min=1, help="How many videos to make of each face.")] = 1,
    seconds: Annotated[float, Option(min=2, max=120, help="Of each video from a portrait.")] = 12,
    fps: Annotated[
        float | None, Option(min=25, max=500, help="The frame rate. [default: varied, or the video's]")
    ] = None,
    eye_px: Annotated[
        float | None, Option(min=30, max=300, help="Pixels between a portrait's eyes. [default: varied]")
    ] = None,
    clean: Annotated[
        bool, Option("--clean", help="A good laboratory rig, in place of varied light, noise and codecs.")
    ] = False,
    people: Annotated[int | None, Option(min=1, help="Use only the first so many portraits.")] = None,
    posed_px: Annotated[
        float | None, Option(min=0.1, max=30, help="One micro-expression a video, of this size, each unit in turn.")
    ] = None,
    seed: Annotated[int, Option(min=0)] = 0,
) -> None:
    """Make labelled video by moving the skin of real faces."""
    if (people or posed_px) and source.is_file():
        raise BadParameter("--people and --posed-px need a folder of portraits.")
    with failures_in_one_line():
        from fleeting.app.cli.stages import stage_bars
        from fleeting.app.cli.terminal import print_info
        from fleeting.app.simulate import SimulationConfig, run_simulation

        config = SimulationConfig(
            clips=clips,
            seconds=seconds,
            fps=fps,
            eye_px=eye_px,
            clean=clean,
            seed=seed,
            people=people,
            posed_px=posed_px,
        )
        with stage_bars() as on_progress:
            counts = run_simulation(source, out, config, on_progress)
        print_info(f"{counts.videos} videos with {counts.movements} simulated movements -> {out}")


def models(
    origin: Annotated[
        Literal["auto", "google", "pip"], Option("--from", help="Google's store, or its wheel through pip.")
    ] = "auto",
) -> None:
    """Fetch the face models, and say where they are. The first analysis does this by itself."""
    with failures_in_one_line():
        from fleeting.app.cli.terminal import print_info
        from fleeting.storage import face_models

        if not face_models.read_cached():
            print_info("Fetching the face models...")
            face_models.fetch(origin)
        print_info(f"The face models are in {face_models.models_folder()}")


COMMANDS: list[Callable[..., None]] = [train, evaluate, simulate, models]
