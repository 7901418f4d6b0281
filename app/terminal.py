"""Talking to a person at a terminal. Names from outside are never read as markup."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_out, _err = (
    Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True) for stderr in (False, True)
)


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


def say(text: str) -> None:
    _out.print(_one_line(text))


def warn(text: str) -> None:
    console = _out if _out.is_terminal and _err.is_terminal else _err  # the one that keeps clear of the status line
    console.print(_one_line(text), style="yellow")


def complain(error: Exception | str) -> None:
    if isinstance(error, OSError) and error.strerror:
        error = f"{error.filename or 'Writing failed'}: {error.strerror}. Check the path, rights and free space."
    _err.print(_one_line(f"error: {error}"), style="red")


@contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """The function that sets a line which stays below all else. It is drawn only on a terminal."""
    if not _out.is_terminal:
        yield lambda _: None
        return
    with Live(console=_out, transient=True, refresh_per_second=2) as line:
        yield line.update


@contextmanager
def progress(name: str, total: int | None, until_started: str = "") -> Iterator[Callable[[int], None]]:
    """A bar, and the function that sets how far it is. It is drawn only on a terminal."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=_err, transient=True, refresh_per_second=5, disable=not _err.is_terminal) as bar:
        task = bar.add_task(_one_line(name) + until_started, total=total)
        yield lambda done: bar.update(task, completed=done, description=_one_line(name))
