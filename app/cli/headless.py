"""Runs `fleeting live --headless`: a live session that reports in the terminal."""

import gc
import io
import logging
import math
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fleeting.analysis.events import Event, EventState
from fleeting.app import messages
from fleeting.app.cli.terminal import hold_log, print_info, print_results, print_warning, spinner, status_line
from fleeting.app.live.config import SessionConfig
from fleeting.app.live.controller import Health, SessionController
from fleeting.app.live.threads import SessionError
from fleeting.storage.tables import MAX_MARKER_CHARACTERS

ENDING_SIGNALS = "SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"
PAUSING_SIGNALS = "SIGTSTP", "SIGTTIN"  # Ctrl-Z, and reading the keyboard from the background

log = logging.getLogger(__name__)


def run_live(config: SessionConfig) -> bool:
    """Run a session to its end. Return False if anything failed, or if no face was measured."""
    with spinner("Starting. Nothing is recorded yet."):
        controller = SessionController(config, log.warning)
    gc.freeze()  # or a full collection would stop every thread for tens of milliseconds
    assert controller.writer, "the command always stores its session"
    folder = controller.writer.folder
    with hold_log() as print_held_log:  # a terminal can block, and the session's threads must not
        try:
            with _stop_on_signals(controller.stop), status_line() as show_status:
                _print_introduction(controller, folder)
                _start_keyboard_markers(controller)
                for event in controller.poll_events():
                    print_held_log()
                    if event and event.state is EventState.FINAL:
                        _print_event(event)
                    if controller.is_capturing:
                        show_status(_describe_health(controller.health()))
                    else:
                        show_status("Storing the results...")
        finally:
            controller.stop()
            controller.finished.wait()
    return _print_outcome(controller, folder)


def _print_introduction(controller: SessionController, folder: Path) -> None:
    camera = controller.device_info
    print_info(f"{camera.model} ({camera.address}): {messages.describe_camera(controller.camera_settings)}")
    for note in controller.camera_settings.notes:
        print_warning(note)
    action = "Recording to" if controller.config.record else "Storing results, but no video, in"
    print_info(f"{action} {folder}. The disk has room for {controller.health().disk_minutes:.0f} minutes.")


def _print_event(event: Event) -> None:
    print_info(f"{event.onset_s:9.3f} s  {messages.describe_event(event)}  confidence {event.confidence:.2f}")


def _print_outcome(controller: SessionController, folder: Path) -> bool:
    """Summarize a finished session, and return whether it went well."""
    if controller.run is None:
        print_warning(f"What was stored is in {folder}, and opens as it is.")
        return False
    face_was_measured = print_results(controller.run, folder)
    if not controller.run.frames_lost:
        print_info("  No frame was lost.")
    if not face_was_measured:
        print_info(f"  The session is in {folder}")
    return face_was_measured and not controller.threads.problems


def _describe_health(health: Health) -> str:
    """Return the status line."""
    parts = [
        f"{health.time_s:.0f} s",
        f"{health.fps:.0f} fps",
        "CAMERA AWAY" if health.camera_away else f"face {health.face}",
        f"lost {messages.describe_loss_causes(health.lost)}" if any(health.lost.values()) else "lost 0",
        f"skipped {health.skipped}",
    ]
    if not math.isinf(health.disk_minutes):
        parts.append(f"disk {health.disk_minutes:.0f} min")
    return ", ".join(parts)


def _start_keyboard_markers(controller: SessionController) -> None:
    """If there is a keyboard, store each line that is typed as a marker."""
    if sys.stdin and sys.stdin.isatty():
        print_info("Type a marker and press Enter. Ctrl-C ends the session.")
        threading.Thread(target=_read_keyboard_markers, args=[controller], daemon=True).start()


def _read_keyboard_markers(controller: SessionController) -> None:
    assert isinstance(sys.stdin.buffer, io.BufferedReader)
    with suppress(OSError, SessionError):
        # The buffered stream has a lock, which this thread would be holding when Python exits. The raw one has none.
        for line in sys.stdin.buffer.raw:
            text = line.decode(errors="replace").strip()[:MAX_MARKER_CHARACTERS]
            if not text:
                text = "marker"
            controller.mark(text, "keyboard")
            print_info(f"{controller.health().time_s:9.3f} s  marker {text}")


@contextmanager
def _stop_on_signals(stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` at any signal that would end the process, and ignore those that would pause it."""
    earlier_handlers: dict[int, Any] = {}
    for name in ENDING_SIGNALS + PAUSING_SIGNALS:
        number = getattr(signal, name, None)
        if number is None or signal.getsignal(number) is signal.SIG_IGN:  # one that is ignored, as by nohup, stays so
            continue
        if name in ENDING_SIGNALS:
            earlier_handlers[number] = signal.signal(number, lambda *_: stop())
        else:
            earlier_handlers[number] = signal.signal(number, signal.SIG_IGN)
    try:
        yield
    finally:
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)
