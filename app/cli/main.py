"""The `fleeting` program, which gathers the commands. Each imports what it needs when it runs, so --help is quick."""

import io
import sys
from typing import Annotated

import typer

from fleeting import __version__
from fleeting.app.cli import analyze, live, train

cli = typer.Typer(
    help="Finds and times facial micro-expressions in video. It reports movement, and says nothing about lies.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in *analyze.COMMANDS, *live.COMMANDS, *train.COMMANDS:
    cli.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"fleeting {__version__}")
        raise typer.Exit


@cli.callback()
def _before_command(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Show the log for as long as the command runs."""
    from fleeting.app.cli.terminal import show_log

    context.with_resource(show_log())


def main() -> None:
    """Run the command line."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a file's name may not fit a Windows code page
    cli(prog_name="fleeting")
