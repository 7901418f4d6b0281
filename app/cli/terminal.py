"""Talking to a person at a terminal. Names from outside are never read as markup."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from rich.console import Console
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from fleeting.app.messages import error_message

_out, _err = (
    Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True) for stderr in (False, True)
)
_bars: list[Progress] = []  # while one is drawn, only its own console keeps clear of it


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


def say(text: str) -> None:
    (_err if _out.is_terminal and _bars else _out).print(_one_line(text))


def warn(text: str) -> None:
    console = _out if _out.is_terminal and _err.is_terminal and not _bars else _err  # clear of the status line
    console.print(_one_line(text), style="yellow")


def complain(error: Exception | str) -> None:
    _err.print(_one_line(f"error: {error_message(error)}"), style="red")


def spinner(words: str) -> AbstractContextManager[object]:
    """For a wait whose length is not known. It is drawn only on a terminal."""
    return _out.status(words)


@contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """The function that sets a line which stays below all else. It is drawn only on a terminal."""
    if not _out.is_terminal:
        yield lambda _: None
        return
    with Live(console=_out, transient=True, refresh_per_second=2) as line:
        yield line.update


@contextmanager
def progress(name: str, total: int | None, until_started: str = "") -> Iterator[Callable[..., None]]:
    """A bar, and the function that sets how far it is, and maybe of how many. It is drawn only on a terminal."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=_err, transient=True, refresh_per_second=5, disable=not _err.is_terminal) as bar:
        task = bar.add_task(_one_line(name) + until_started, total=total)
        _bars.extend([bar] * _err.is_terminal)
        try:
            yield lambda done, total=None: bar.update(task, completed=done, total=total, description=_one_line(name))
        finally:
            _bars.clear()
