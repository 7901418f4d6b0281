"""The command line. Each command imports what it needs, so that `--help` is quick."""

import io
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

cli = typer.Typer(
    help="Finds and times facial micro-expressions in video. It reports movement, and says nothing about lies.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Out = Annotated[Path, Option(metavar="DIR", help="Where results go.")]
Sensitivity = Annotated[
    float | None, Option(min=0.05, max=0.95, help="Higher finds fainter events, and more false ones. [default: 0.5]")
]
ModelFile = Annotated[Path | None, Option(metavar="FILE", help="A classifier other than the default.")]
RegionsFile = Annotated[Path | None, Option(metavar="FILE", help="Regions that were adjusted in the dashboard.")]
BackendChoice = Annotated[Literal["auto", "cpu", "cuda"], Option(help="Where the kernels run.")]
SessionsOut = Annotated[Path, Option(metavar="DIR", help="Where each session gets a new folder.")]


@contextmanager
def failures_in_one_line() -> Iterator[None]:
    from fleeting.app.terminal import complain

    try:
        yield
    except KeyboardInterrupt:
        complain("Interrupted. What was under way is not complete; run the command again.")
        raise typer.Exit(1) from None
    except (ValueError, OSError) as error:
        complain(error)
        raise typer.Exit(1) from error


def given_settings(sensitivity: float | None, regions: Path | None) -> dict[str, Any]:
    from fleeting.storage.regions_file import load_regions

    given = {"sensitivity": sensitivity, "regions": regions and load_regions(regions)}
    return {name: value for name, value in given.items() if value}


@cli.command()
def analyze(
    inputs: Annotated[list[Path], Argument(metavar="INPUT...", help="Video files, or the folders of live sessions.")],
    out: Out = Path("results"),
    fps: Annotated[
        float | None, Option(min=10, max=2000, help="The capture rate, if the file's timestamps are wrong.")
    ] = None,
    sensitivity: Sensitivity = None,
    regions: RegionsFile = None,
    model: ModelFile = None,
    backend: BackendChoice = "auto",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace earlier results.")] = False,
) -> None:
    """Find and time the facial movements in videos. Each gets a folder, DIR/<its stem>."""
    from fleeting.camera.inputs import stem

    name, count = Counter(stem(path).casefold() for path in inputs).most_common(1)[0]
    if count > 1:
        raise typer.BadParameter(
            f"{count} inputs are named {name!r} and would share a folder. Give each its own --out."
        )
    with failures_in_one_line():
        from fleeting.app.batch import analyze_files
        from fleeting.app.terminal import say
        from fleeting.app.tools import Tools

        settings = given_settings(sensitivity, regions)
        if not analyze_files(lambda: Tools(backend, model, settings, say), inputs, out, fps, overwrite):
            raise typer.Exit(1)


@cli.command()
def live(
    camera: Annotated[
        str, Option(metavar="WHICH", help="basler[:SERIAL], genicam[:SERIAL], webcam[:N] or replay:FILE")
    ],
    fps: Annotated[float | None, Option(min=10, max=2000, help="[default: 200, or a webcam's or file's own]")] = None,
    seconds: Annotated[float | None, Option(min=0.1, help="The planned length. [default: until it is stopped]")] = None,
    out: SessionsOut = Path("sessions"),
    record: Annotated[bool, Option(help="Keep every frame, losslessly.")] = True,
    headless: Annotated[bool, Option("--headless", help="Run in the terminal, with no window.")] = False,
    setup: Annotated[bool, Option("--setup", help="Watch the camera first; record from the window.")] = False,
    participant: Annotated[str, Option(help="A code, stored with the session and in its folder's name.")] = "",
    condition: Annotated[str, Option(help="Likewise.")] = "",
    exposure_ms: Annotated[float | None, Option(help="[default: the camera's, within a frame]")] = None,
    gain_db: Annotated[float | None, Option(help="[default: the camera's]")] = None,
    region: Annotated[str | None, Option(metavar="X,Y,W,H", help="The part of the sensor to use.")] = None,
    pixel_format: Annotated[str | None, Option(metavar="NAME", help="Such as Mono12 or BayerRG8.")] = None,
    rotate: Annotated[int, Option(metavar="0|90|180|270", help="Clockwise degrees that make the face upright.")] = 0,
    trigger: Annotated[str | None, Option(metavar="LINE", help="Take a frame at each pulse on this input.")] = None,
    feature: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="Set any GenICam feature.")] = None,
    lsl: Annotated[bool, Option("--lsl", help="Send events, and record markers, on Lab Streaming Layer.")] = False,
    marker_port: Annotated[
        int | None, Option(min=1, max=65535, help="Take markers from programs on this computer, by TCP.")
    ] = None,
    sensitivity: Sensitivity = None,
    regions: RegionsFile = None,
    model: ModelFile = None,
    backend: BackendChoice = "auto",
) -> None:
    """Record a camera and analyse it as it happens."""
    from fleeting.analysis.settings import Settings
    from fleeting.app.live.plan import Plan
    from fleeting.camera.drivers.interface import Request, parse_region

    with failures_in_one_line():
        settings = Settings(**given_settings(sensitivity, regions))
    if setup and headless:
        raise typer.BadParameter("--setup needs the window. Leave out --headless.")
    try:
        features = {name: text for name, _, text in (item.partition("=") for item in feature or ())}
        request = Request(fps, exposure_ms, gain_db, parse_region(region), pixel_format, trigger, rotate, features)
        plan = Plan(
            camera, request, out, seconds, record, participant, condition, lsl, marker_port, settings, model, backend
        )
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error
    with failures_in_one_line():
        from fleeting.app.dashboard.launch import show
        from fleeting.app.live.console import run_live

        if not headless:
            show(
                lambda window: window.open_camera(plan).watch() if setup else window.open_camera(plan).start_recording()
            )
        elif not run_live(plan):
            raise typer.Exit(1)


@cli.command()
def view(
    paths: Annotated[
        list[Path] | None, Argument(metavar="[PATH]...", help="Sessions, results, videos, or folders of them.")
    ] = None,
    coder: Annotated[str | None, Option(metavar="NAME", help="Edits are saved under this name.")] = None,
    blind: Annotated[bool, Option("--blind", help="Hide the detections, and other coders.")] = False,
) -> None:
    """Open the dashboard, to review and code results or to start a session."""
    with failures_in_one_line():
        from fleeting.app.dashboard.launch import show

        show(lambda window: window.begin(paths or [], coder, blind))


@cli.command()
def cameras() -> None:
    """List the cameras that are connected. The search for GigE cameras is broadcast on the network."""
    with failures_in_one_line():
        from fleeting.app.doctor import list_cameras

        list_cameras()


@cli.command()
def doctor(out: SessionsOut = Path("sessions")) -> None:
    """Check the GPU, camera SDKs, face models, USB memory and disk, and say how to mend each."""
    with failures_in_one_line():
        from fleeting.app.doctor import run_doctor

        if not run_doctor(out):
            raise typer.Exit(1)


@cli.command()
def demo(
    headless: Annotated[bool, Option("--headless", help="Do not open the results in the dashboard.")] = False,
    out: Out = Path("results"),
) -> None:
    """Animate a portrait at 200 fps, analyse it, and show what was put in beside what was found."""
    with failures_in_one_line():
        from fleeting.app.dashboard.launch import has_display, show
        from fleeting.app.demo import run_demo
        from fleeting.app.terminal import say

        folder = run_demo(out)
        if not headless and has_display():
            show(lambda window: window.open_results(folder))
        elif not headless:
            say("There is no display, so the dashboard was not opened. --headless does the same without this line.")


@cli.command()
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
    seed: Annotated[int, Option(min=0)] = 0,
) -> None:
    """Make labelled video by moving the skin of real faces."""
    with failures_in_one_line():
        from fleeting.app.simulate import Order, run_simulation

        run_simulation(source, out, Order(clips, seconds, fps, eye_px, clean, seed))


@cli.command()
def models(
    origin: Annotated[
        Literal["auto", "google", "pip"], Option("--from", help="Google's store, or its wheel through pip.")
    ] = "auto",
) -> None:
    """Fetch the face models, and say where they are. The first analysis does this by itself."""
    with failures_in_one_line():
        from fleeting.app.terminal import say
        from fleeting.storage import face_models

        if not face_models.stored():
            say("Fetching the face models...")
            face_models.fetch(origin)
        say(f"The face models are in {face_models.folder()}")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a file's name may not fit a Windows code page
    cli(prog_name="fleeting")
