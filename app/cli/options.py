"""Options that several commands take, and how every command fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Option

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
SessionsOut = Annotated[Path, Option(metavar="DIR", help="Where each session gets a new folder.")]


@contextmanager
def failures_in_one_line() -> Iterator[None]:
    from fleeting.app.cli.terminal import complain

    try:
        yield
    except KeyboardInterrupt:
        complain("Interrupted. What was under way is not complete; run the command again.")
        raise typer.Exit(1) from None
    except (ValueError, OSError) as error:
        complain(error)
        raise typer.Exit(1) from error


def given_settings(sensitivity: float | None, regions: Path | None, config: Path | None = None) -> dict[str, Any]:
    """The fields of `Settings` that were set. An option takes the place of the file's value."""
    from fleeting.storage.config import SETTINGS, load_regions, pick_keys, read_config

    given = {"sensitivity": sensitivity, "regions": regions and load_regions(regions)}
    return pick_keys(read_config(config) if config else {}, SETTINGS) | {
        name: value for name, value in given.items() if value
    }
