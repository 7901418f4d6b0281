"""Runs the command line, for `python -m fleeting`."""

from fleeting.app.cli.main import main

main()
