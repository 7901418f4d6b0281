"""The command line."""

import io
import sys

import typer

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


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a file's name may not fit a Windows code page
    cli(prog_name="fleeting")
