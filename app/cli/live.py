"""The commands for the rig and the dashboard. Each imports what it needs when it runs, so --help is quick."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from fleeting.app.cli.options import (
    BackendIfGiven,
    ConfigFile,
    EyeDistance,
    ModelFile,
    Neutral,
    Out,
    RegionsFile,
    Sensitivity,
    SessionsOut,
    failures_in_one_line,
    given_settings,
)
from fleeting.errors import FleetingError

if TYPE_CHECKING:
    from fleeting.app.live.config import SessionConfig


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
    lsl: Annotated[bool, Option("--lsl", help="Send events and signals, and record markers, on LSL.")] = False,
    marker_port: Annotated[
        int | None, Option(min=1, max=65535, help="Take markers from programs on this computer, by TCP.")
    ] = None,
    neutral: Neutral = None,
    eye_distance_mm: EyeDistance = None,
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
        from_file = read_config(config) if config else {}
        settings = Settings(**given_settings(sensitivity, regions, config))
    if setup and headless:
        raise typer.BadParameter("--setup needs the window. Leave out --headless.")

    # An option overrides the value in the file.
    if fps is None:
        fps = from_file.get("fps")
    if model is None:
        model = from_file.get("model")
    if rotate is None:
        rotate = int(from_file.get("rotate", 0) % 360)
    try:
        request = CameraRequest(
            fps=fps,
            exposure_ms=exposure_ms,
            gain_db=gain_db,
            region=parse_region(region),
            pixel_format=pixel_format,
            trigger=trigger,
            rotate=rotate,
            features=_parse_features(feature or []),
        )
        session = SessionConfig(
            camera,
            request,
            out=out,
            seconds=seconds,
            record=record,
            participant=participant,
            condition=condition,
            lsl=lsl,
            marker_port=marker_port,
            neutral=from_file.get("neutral") if neutral is None else neutral,
            eye_distance_mm=from_file.get("eye_distance_mm") if eye_distance_mm is None else eye_distance_mm,
            settings=settings,
            model=model,
            backend=from_file.get("backend", "auto") if backend is None else backend,
            pictures=from_file.get("pictures", True) if pictures is None else pictures,
        )
    except FleetingError as error:
        raise typer.BadParameter(str(error)) from error
    with failures_in_one_line():
        _start_session(session, headless=headless, setup=setup)


def _parse_features(assignments: list[str]) -> dict[str, str]:
    """Turn each NAME=VALUE into an entry."""
    features = {}
    for assignment in assignments:
        name, _, value = assignment.partition("=")
        features[name] = value
    return features


def _start_session(session: "SessionConfig", *, headless: bool, setup: bool) -> None:
    """Run a session in the terminal, or open its window. With `setup`, the window does not start to record."""
    from fleeting.app.cli.headless import run_live
    from fleeting.app.dashboard.launch import show

    if headless:
        succeeded = run_live(session)
        if not succeeded:
            raise typer.Exit(1)
    elif setup:
        show(lambda window: window.open_camera(session).watch())
    else:
        show(lambda window: window.open_camera(session).start_recording())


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

            load_model(model)  # so that a bad file is refused before the window opens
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
        from fleeting.app.cli.terminal import print_info
        from fleeting.app.dashboard.launch import has_display, show

        folder = _run_and_print_demo(out)
        if headless:
            return
        if has_display():
            show(lambda window: window.open_results(folder))
        else:
            print_info(
                "There is no display, so the dashboard was not opened. --headless does the same without this line."
            )


def _run_and_print_demo(out: Path) -> Path:
    """Run the demo with progress bars, print what it found, and return its results folder."""
    from fleeting.app.cli.stages import stage_bars
    from fleeting.app.cli.terminal import COMPILING, print_info, print_results
    from fleeting.app.demo import ANIMATING, run_demo

    with stage_bars() as show_stage:

        def on_progress(stage: str, done: float, total: int | None) -> None:
            if stage != ANIMATING and done == 0:  # the analysis has begun, but has no frames to show yet
                stage += COMPILING
            show_stage(stage, done, total)

        result = run_demo(out, on_progress)
    print_results(result.run, result.folder)
    for line in "", *result.comparison, "":
        print_info(line)
    print_info(f"Timeline: {result.timeline}")
    return result.folder


COMMANDS: list[Callable[..., None]] = [live, view, cameras, doctor, demo]
