"""The options that several commands take, and the way in which every command reports a failure."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Option

from fleeting.errors import FleetingError

Out = Annotated[Path, Option(metavar="DIR", help="Where results go.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what an earlier run wrote.")]
Sensitivity = Annotated[
    float | None, Option(min=0.05, max=0.95, help="Higher finds fainter events, and more false ones. [default: 0.5]")
]
ModelFile = Annotated[Path | None, Option(metavar="FILE", help="A classifier other than the default.")]
RegionsFile = Annotated[Path | None, Option(metavar="FILE", help="Regions that were adjusted in the dashboard.")]
ConfigFile = Annotated[Path | None, Option(metavar="FILE", help="Settings in TOML, or a run.json to repeat.")]
BackendChoice = Annotated[Literal["auto", "cpu", "cuda"], Option(help="Where the kernels run.")]
BackendIfGiven = Annotated[Literal["auto", "cpu", "cuda"] | None, Option(help="Where the kernels run. [default: auto]")]
Neutral = Annotated[
    str | None,
    Option(
        metavar="WHEN",
        help="When the face is neutral: START-END in seconds, or a session's marker. [default: auto, at rest]",
    ),
]
EyeDistance = Annotated[
    float | None, Option(metavar="MM", help="Between the eyes, from 40 to 80, to scale the signals. [default: 63]")
]
SessionsOut = Annotated[Path, Option(metavar="DIR", help="Where each session gets a new folder.")]


@contextmanager
def failures_in_one_line() -> Iterator[None]:
    """Turn Ctrl-C, or an error that the user can mend, into one line and exit status 1.

    Any other exception is a bug in fleeting. It passes through, so that its traceback is shown.
    """
    from fleeting.app.cli.terminal import print_error

    try:
        yield
    except typer.Exit:
        raise
    except KeyboardInterrupt:
        print_error("Interrupted. What was under way is not complete; run the command again.")
        raise typer.Exit(1) from None
    except (FleetingError, OSError) as error:
        print_error(error)
        raise typer.Exit(1) from error
    except RuntimeError as error:
        from fleeting import NoFaceError, SessionError  # slow to import, so only where they may match

        if not isinstance(error, NoFaceError | SessionError):
            raise
        print_error(error)
        raise typer.Exit(1) from error


def given_settings(sensitivity: float | None, regions: Path | None, config: Path | None = None) -> dict[str, Any]:
    """Return the fields of `Settings` that the user set. An option overrides the value in the `config` file."""
    from fleeting.storage.config import SETTINGS, pick_keys, read_config
    from fleeting.storage.regions_file import load_regions

    adjustments = load_regions(regions) if regions else None
    settings = pick_keys(read_config(config), SETTINGS) if config else {}
    if sensitivity:
        settings["sensitivity"] = sensitivity
    if adjustments:
        settings["regions"] = adjustments
    return settings
