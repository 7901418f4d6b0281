"""Commands that make, fetch and score models."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, get_args

from typer import Argument, BadParameter, Option

from fleeting.app.cli.options import (
    BackendChoice,
    Overwrite,
    RegionsFile,
    Sensitivity,
    failures_in_one_line,
    given_settings,
)

MethodName = Literal["window", "polikovsky", "pfister"]
CORPORA = "A public corpus's folder, a table of your own clips, reviewed sessions, or what `simulate` made."
Classes = Annotated[
    Literal["labels", "units", "casme2-five", "megc2019"],
    Option(help="The classes: the corpus's own labels, its action units, or those of a named protocol."),
]
Rate = Annotated[
    float | None, Option(min=10, max=2000, help="The capture rate of a table's clips, where they give none.")
]
Coder = Annotated[str | None, Option(metavar="NAME", help="Whose reviews to use, where there are several.")]
Cache = Annotated[Path | None, Option(metavar="DIR", help="Where features are kept. [default: your user's cache]")]
Spotting = Annotated[bool, Option(help="Also run each fold's model through the whole videos, and count false alarms.")]


def train(
    corpora: Annotated[list[Path], Argument(metavar="CORPUS...", help=CORPORA)],
    method: Annotated[
        MethodName, Option(help="The default classifier refitted, or one of the two papers'.")
    ] = "window",
    out: Annotated[Path | None, Option(metavar="FILE", help="The model file. [default: METHOD.npz]")] = None,
    score: Annotated[bool, Option(help="Also evaluate it, into a folder beside the file.")] = True,
    spotting: Spotting = True,
    protocol: Classes = "labels",
    fps: Rate = None,
    coder: Coder = None,
    regions: RegionsFile = None,
    backend: BackendChoice = "auto",
    cache: Cache = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a classifier on a corpus, for --model."""
    with failures_in_one_line():
        from fleeting.analysis.settings import Settings
        from fleeting.app.training.run import TrainingRequest, learn

        out = out or Path(f"{method}.npz")
        scores = out.with_name(f"{out.stem}-evaluation")
        settings = Settings(**given_settings(None, regions))
        request = TrainingRequest(
            corpora,
            [method],
            scores if score else None,
            settings,
            protocol,
            fps=fps,
            coder=coder,
            backend=backend,
            cache=cache,
            spotting=spotting,
            overwrite=overwrite,
        )
        learn(request, out)


def evaluate(
    corpora: Annotated[list[Path] | None, Argument(metavar="CORPUS...", help=CORPORA)] = None,
    method: Annotated[
        list[str] | None, Option(metavar="window|polikovsky|pfister", help="May be repeated. [default: all three]")
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where the tables and the report go.")] = Path("evaluation"),
    protocol: Classes = "labels",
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
    fps: Rate = None,
    coder: Coder = None,
    sensitivity: Sensitivity = None,
    regions: RegionsFile = None,
    backend: BackendChoice = "auto",
    cache: Cache = None,
    overwrite: Overwrite = False,
) -> None:
    """Score methods on a corpus, leaving each subject out in turn."""
    methods = [name for name in get_args(MethodName) if name in (method or [name])]
    if set(method or ()) - set(methods):
        raise BadParameter(f"--method must be one of {', '.join(get_args(MethodName))}.")
    if results and (len(corpora or ()) > 1 or method or test or shuffle or features or megc_list):
        raise BadParameter("--results takes one table of truth, and trains nothing.")
    if not (corpora or results):
        raise BadParameter("Name a corpus, or give --results.")
    with failures_in_one_line():
        from fleeting.analysis.settings import Settings
        from fleeting.app.training.run import TrainingRequest, learn, score_results

        if results:
            return score_results(results, corpora[0] if corpora else None, out, fps, overwrite)
        request = TrainingRequest(
            corpora or [],
            methods,
            out,
            Settings(**given_settings(sensitivity, regions)),
            "megc2019" if megc_list else protocol,
            megc_list,
            test,
            fps,
            coder,
            backend,
            cache,
            spotting,
            shuffle,
            features,
            overwrite,
        )
        return learn(request)


def simulate(
    source: Annotated[Path, Argument(help="A folder of portraits to animate, or a video to lay movements over.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder for the videos and truth.csv.")] = Path(
        "simulated"
    ),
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
        from fleeting.app.simulate import SimulationConfig, run_simulation

        run_simulation(source, out, SimulationConfig(clips, seconds, fps, eye_px, clean, seed, people, posed_px))


def models(
    origin: Annotated[
        Literal["auto", "google", "pip"], Option("--from", help="Google's store, or its wheel through pip.")
    ] = "auto",
) -> None:
    """Fetch the face models, and say where they are. The first analysis does this by itself."""
    with failures_in_one_line():
        from fleeting.app.cli.terminal import say
        from fleeting.storage import face_models

        if not face_models.stored():
            say("Fetching the face models...")
            face_models.fetch(origin)
        say(f"The face models are in {face_models.folder()}")


COMMANDS: list[Callable[..., None]] = [train, evaluate, simulate, models]
