"""Output to the terminal: messages, the log, and progress. Text is never read as markup, since it holds file names."""

import logging
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING

from rich.console import Console
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

if TYPE_CHECKING:
    from fleeting.storage.run_info import RunInfo

COMPILING = " (a first run compiles its kernels)"  # beside a bar that has not yet moved

_stdout = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
_stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_visible_bars: list[Progress] = []


def _one_line(text: str) -> str:
    """Replace line breaks and control characters, which a file's name may hold."""
    return "".join(character if character.isprintable() else "?" for character in text)


def print_info(text: str) -> None:
    """Print a line to standard output."""
    # Only the console that draws a bar can print without garbling it.
    console = _stderr if _stdout.is_terminal and _visible_bars else _stdout
    console.print(_one_line(text))


def print_warning(text: str) -> None:
    """Print a warning to standard error."""
    # Where both streams are a terminal, only the console that draws the status line can print without garbling it.
    both_are_terminals = _stdout.is_terminal and _stderr.is_terminal
    console = _stdout if both_are_terminals and not _visible_bars else _stderr
    console.print(_one_line(text), style="yellow")


def print_error(error: Exception | str) -> None:
    """Print an error to standard error, in one line."""
    from fleeting.app.messages import describe_error  # which imports NumPy, too slow for --help

    _stderr.print(_one_line(f"error: {describe_error(error)}"), style="red")


def print_traceback(error: BaseException) -> None:
    """Print the traceback of a bug to standard error, where the command goes on in spite of it."""
    for line in "".join(traceback.format_exception(error)).splitlines():
        _stderr.print(_one_line(line))


def print_results(run: "RunInfo", folder: Path) -> bool:
    """Print what an analysis found, and any warnings about its input. Return whether a face could be measured."""
    from fleeting.app import messages

    no_face = messages.explain_no_face(run)
    if no_face:
        print_error(no_face)
    else:
        print_info(f"{run.input}: {messages.describe_findings(run)} -> {folder}")
    for note in messages.list_warnings(run) + messages.list_hidden_region_warnings(run):
        print_info(f"  {note}")
    return no_face is None


class _LogHandler(logging.Handler):
    """Prints each record of the log, or queues it while `held` is set."""

    held: SimpleQueue[logging.LogRecord] | None = None

    def handle(self, record: logging.LogRecord) -> bool:
        # This does without the handler's lock, which a thread that is blocked on the terminal would keep from others.
        held = self.held
        if held is None:
            self.emit(record)
        else:
            held.put(record)
        return True

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.exc_info[1]:
            print_traceback(record.exc_info[1])
        if record.levelno >= logging.ERROR:
            print_error(record.getMessage())
        elif record.levelno >= logging.WARNING:
            print_warning(record.getMessage())
        else:
            print_info(record.getMessage())


_log_handler = _LogHandler()


@contextmanager
def show_log() -> Iterator[None]:
    """Print the `fleeting` logger's info, warning and error lines, and keep them from any handler of the root."""
    logger = logging.getLogger("fleeting")
    if _log_handler in logger.handlers:
        yield
        return
    level = logger.level
    propagate = logger.propagate
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(_log_handler)
    try:
        yield
    finally:
        logger.removeHandler(_log_handler)
        logger.propagate = propagate
        logger.setLevel(level)


@contextmanager
def hold_log() -> Iterator[Callable[[], None]]:
    """Queue the log's lines, and yield a function that prints those that wait. The rest are printed at the end.

    A terminal can block, and the threads of a live session must not.
    """
    held: SimpleQueue[logging.LogRecord] = SimpleQueue()

    def print_held() -> None:
        while not held.empty():
            _log_handler.emit(held.get())

    outer = _log_handler.held
    _log_handler.held = held
    try:
        yield print_held
    finally:
        _log_handler.held = outer
        print_held()


def spinner(message: str) -> AbstractContextManager[object]:
    """Show a spinner during a wait of unknown length. It is drawn only on a terminal."""
    return _stdout.status(message)


@contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """Yield a function that sets a line which stays below all other output. It is drawn only on a terminal."""
    if not _stdout.is_terminal:
        yield lambda _: None
        return
    with Live(console=_stdout, transient=True, refresh_per_second=2) as line:
        yield line.update


@contextmanager
def progress(name: str, total: int | None, until_started: str = "") -> Iterator[Callable[..., None]]:
    """Show a progress bar, and yield a function `(done, total=None)` that moves it. It is drawn only on a terminal.

    `until_started` is shown after the name until the first call.
    """
    label = _one_line(name)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    visible = _stderr.is_terminal
    with Progress(*columns, console=_stderr, transient=True, refresh_per_second=5, disable=not visible) as bar:
        task = bar.add_task(label + until_started, total=total)
        if visible:
            _visible_bars.append(bar)
        try:
            yield lambda done, total=None: bar.update(task, completed=done, total=total, description=label)
        finally:
            _visible_bars.clear()
