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
        conductor = SessionController(plan, say, notices.put)
    gc.freeze()  # or a full collection would stop every thread for tens of milliseconds
    try:
        with _ended_by_signals(conductor.stop), status_line() as show:
            _introduce(conductor)
            for event in conductor.each_event():
                while not notices.empty():
                    warn(notices.get())
                if event and event.state is EventState.FINAL:
                    say(f"{event.onset_s:9.3f} s  {messages.describe_event(event)}  confidence {event.confidence:.2f}")
                show(_health_in_words(conductor.health()) if conductor.capturing else "Storing the results...")
    finally:
        conductor.stop()
        conductor.finished.wait()
    while not notices.empty():
        warn(notices.get())
    assert conductor.archive
    if not conductor.run:
        warn(f"What was stored is in {conductor.archive.folder}, and opens as it is.")
        return False
    measured = report(conductor.run, conductor.archive.folder)
    if not conductor.run["frames_lost"]:
        say("  No frame was lost.")
    if not measured:
        say(f"  The session is in {conductor.archive.folder}")
    return measured and not conductor.crew.problems


def _introduce(conductor: SessionController) -> None:
    assert conductor.archive
    say(f"{conductor.camera.model} ({conductor.camera.address}): {messages.camera_setup(conductor.setup)}")
    for note in conductor.setup.notes:
        warn(note)
    what = "Recording to" if conductor.plan.record else "Storing results, but no video, in"
    say(f"{what} {conductor.archive.folder}. The disk has room for {conductor.health().disk_minutes:.0f} minutes.")
    if sys.stdin and sys.stdin.isatty():
        say("Type a marker and press Enter. Ctrl-C ends the session.")
        threading.Thread(target=_take_typed_markers, args=[conductor], daemon=True).start()


def _take_typed_markers(conductor: SessionController) -> None:
    assert isinstance(sys.stdin.buffer, io.BufferedReader)
    with suppress(OSError, SessionError):
        for line in sys.stdin.buffer.raw:  # it has no lock, which this thread would hold when Python exits
            text = line.decode(errors="replace").strip()[:MAX_CHARACTERS] or "marker"
            conductor.mark(text, "keyboard")
            say(f"{conductor.health().time_s:9.3f} s  marker {text}")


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
