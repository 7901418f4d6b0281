"""`fleeting live` in a terminal."""

import gc
import io
import math
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue

from fleeting.analysis.events import EventState
from fleeting.app import messages
from fleeting.app.cli.terminal import say, spinner, status_line, warn
from fleeting.app.live.config import SessionConfig
from fleeting.app.live.controller import Health, SessionController
from fleeting.app.live.threads import SessionError
from fleeting.app.study.run import report
from fleeting.storage.tables import MAX_CHARACTERS

ENDING_SIGNALS = "SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"
PAUSING_SIGNALS = "SIGTSTP", "SIGTTIN"  # Ctrl-Z, and reading the keyboard from the background


def run_live(plan: SessionConfig) -> bool:
    """False if anything failed, or no face was measured."""
    notices: SimpleQueue[str] = SimpleQueue()  # a terminal can block, and the session's threads must not
    with spinner("Starting. Nothing is recorded yet."):
        controller = SessionController(plan, say, notices.put)
    gc.freeze()  # or a full collection would stop every thread for tens of milliseconds
    try:
        with _ended_by_signals(controller.stop), status_line() as show:
            _introduce(controller)
            for event in controller.each_event():
                while not notices.empty():
                    warn(notices.get())
                if event and event.state is EventState.FINAL:
                    say(f"{event.onset_s:9.3f} s  {messages.describe_event(event)}  confidence {event.confidence:.2f}")
                show(_health_in_words(controller.health()) if controller.capturing else "Storing the results...")
    finally:
        controller.stop()
        controller.finished.wait()
    while not notices.empty():
        warn(notices.get())
    assert controller.archive
    if not controller.run:
        warn(f"What was stored is in {controller.archive.folder}, and opens as it is.")
        return False
    measured = report(controller.run, controller.archive.folder)
    if not controller.run.frames_lost:
        say("  No frame was lost.")
    if not measured:
        say(f"  The session is in {controller.archive.folder}")
    return measured and not controller.crew.problems


def _introduce(controller: SessionController) -> None:
    assert controller.archive
    say(f"{controller.camera.model} ({controller.camera.address}): {messages.camera_setup(controller.setup)}")
    for note in controller.setup.notes:
        warn(note)
    what = "Recording to" if controller.plan.record else "Storing results, but no video, in"
    say(f"{what} {controller.archive.folder}. The disk has room for {controller.health().disk_minutes:.0f} minutes.")
    if sys.stdin and sys.stdin.isatty():
        say("Type a marker and press Enter. Ctrl-C ends the session.")
        threading.Thread(target=_take_typed_markers, args=[controller], daemon=True).start()


def _take_typed_markers(controller: SessionController) -> None:
    assert isinstance(sys.stdin.buffer, io.BufferedReader)
    with suppress(OSError, SessionError):
        for line in sys.stdin.buffer.raw:  # it has no lock, which this thread would hold when Python exits
            text = line.decode(errors="replace").strip()[:MAX_CHARACTERS] or "marker"
            controller.mark(text, "keyboard")
            say(f"{controller.health().time_s:9.3f} s  marker {text}")


@contextmanager
def _ended_by_signals(stop: Callable[[], None]) -> Iterator[None]:
    handlers = dict.fromkeys(ENDING_SIGNALS, lambda *_: stop()) | dict.fromkeys(PAUSING_SIGNALS, signal.SIG_IGN)
    numbers = {getattr(signal, name): handler for name, handler in handlers.items() if hasattr(signal, name)}
    earlier = {
        number: signal.signal(number, handler)
        for number, handler in numbers.items()
        if signal.getsignal(number) is not signal.SIG_IGN  # as under nohup
    }
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _health_in_words(health: Health) -> str:
    room = "" if math.isinf(health.disk_minutes) else f", disk {health.disk_minutes:.0f} min"
    face = "CAMERA AWAY" if health.camera_away else f"face {health.face}"
    lost = messages.causes(health.lost) or "0"
    return f"{health.time_s:.0f} s, {health.fps:.0f} fps, {face}, lost {lost}, skipped {health.skipped}{room}"
