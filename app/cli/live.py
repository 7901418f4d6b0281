"""Commands for the rig and the dashboard."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fleeting.app.cli.options import (
    BackendIfGiven,
    ConfigFile,
    ModelFile,
    Out,
    RegionsFile,
    Sensitivity,
    SessionsOut,
    failures_in_one_line,
    given_settings,
)


def live(
    camera: Annotated[
        str, Option(metavar="WHICH", help="basler[:SERIAL], genicam[:SERIAL], webcam[:N], replay:FILE or emulator:FILE")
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
    rotate: Annotated[
        int | None, Option(metavar="0|90|180|270", help="Clockwise degrees that make the face upright.")
    ] = None,
    trigger: Annotated[str | None, Option(metavar="LINE", help="Take a frame at each pulse on this input.")] = None,
    feature: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="Set any GenICam feature.")] = None,
    lsl: Annotated[bool, Option("--lsl", help="Send events, and record markers, on Lab Streaming Layer.")] = False,
    marker_port: Annotated[
        int | None, Option(min=1, max=65535, help="Take markers from programs on this computer, by TCP.")
    ] = None,
    sensitivity: Sensitivity = None,
    regions: RegionsFile = None,
    model: ModelFile = None,
    backend: BackendIfGiven = None,
    config: ConfigFile = None,
    pictures: Annotated[bool | None, Option(help="Whether the report shows the face. [default: it does]")] = None,
) -> None:
    """Record a camera and analyse it as it happens."""
    from fleeting.analysis.settings import Settings
    from fleeting.app.live.config import SessionConfig
    from fleeting.camera.interface import CameraRequest, parse_region
    from fleeting.storage.config import read_config

    with failures_in_one_line():
        chosen = read_config(config) if config else {}
        settings = Settings(**given_settings(sensitivity, regions, config))
    fps = fps or chosen.get("fps")
    model = model or chosen.get("model")
    rotate = int(chosen.get("rotate", 0) % 360) if rotate is None else rotate
    if setup and headless:
        raise typer.BadParameter("--setup needs the window. Leave out --headless.")
    try:
        features = {name: text for name, _, text in (item.partition("=") for item in feature or ())}
        request = CameraRequest(
            fps, exposure_ms, gain_db, parse_region(region), pixel_format, trigger, rotate, features
        )
        plan = SessionConfig(
            camera,
            request,
            out,
            seconds,
            record,
            participant,
            condition,
            lsl,
            marker_port,
            settings,
            model,
            backend or chosen.get("backend", "auto"),
            pictures=chosen.get("pictures", True) if pictures is None else pictures,
        )
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error
    with failures_in_one_line():
        from fleeting.app.cli.headless import run_live
        from fleeting.app.dashboard.launch import show

        if not headless:
            show(
                lambda window: window.open_camera(plan).watch() if setup else window.open_camera(plan).start_recording()
            )
        elif not run_live(plan):
            raise typer.Exit(1)


def view(
    paths: Annotated[
        list[Path] | None, Argument(metavar="[PATH]...", help="Sessions, results, videos, or folders of them.")
    ] = None,
    coder: Annotated[str | None, Option(metavar="NAME", help="Edits are saved under this name.")] = None,
    blind: Annotated[bool, Option("--blind", help="Hide the detections, and other coders.")] = False,
    model: ModelFile = None,
) -> None:
    """Open the dashboard, to review and code results or to start a session."""
    with failures_in_one_line():
        from fleeting.app.dashboard.launch import show

        if model:
            from fleeting.storage.model_file import load_model

            load_model(model)
        show(lambda window: window.begin(paths or [], coder, blind, model))


def cameras() -> None:
    """List the cameras that are connected. The search for GigE cameras is broadcast on the network."""
    with failures_in_one_line():
        from fleeting.app.cli.doctor import list_cameras

        list_cameras()


def doctor(out: SessionsOut = Path("sessions")) -> None:
    """Check the GPU, camera SDKs, face models, USB memory and disk, and say how to mend each."""
    with failures_in_one_line():
        from fleeting.app.cli.doctor import run_doctor

        if not run_doctor(out):
            raise typer.Exit(1)


def demo(
    headless: Annotated[bool, Option("--headless", help="Do not open the results in the dashboard.")] = False,
    out: Out = Path("results"),
) -> None:
    """Animate a portrait at 200 fps, analyse it, and show what was put in beside what was found."""
    with failures_in_one_line():
        from fleeting.app.cli.terminal import say
        from fleeting.app.dashboard.launch import has_display, show
        from fleeting.app.demo import run_demo

        folder = run_demo(out)
        if not headless and has_display():
            show(lambda window: window.open_results(folder))
        elif not headless:
            say("There is no display, so the dashboard was not opened. --headless does the same without this line.")


COMMANDS: list[Callable[..., None]] = [live, view, cameras, doctor, demo]
