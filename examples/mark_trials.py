"""Marks an experiment's trials in a running session.

It needs only the standard library, so it runs in PsychoPy's own Python.

Start the session first:   fleeting live --camera basler --marker-port 5577
Then run this:             python mark_trials.py 5577
"""

import socket
import sys
import time
from functools import partial


class Markers:
    """A connection to a session's marker port."""

    def __init__(self, port):
        self._socket = socket.create_connection(("127.0.0.1", port), timeout=5)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._replies = self._socket.makefile(encoding="utf-8")

    def send(self, text):
        """Store a marker. It is timed as it arrives, a fraction of a millisecond after this call."""
        self._socket.sendall(text.replace("\n", " ").encode("utf-8") + b"\n")
        reply = self._replies.readline().strip()
        if not reply:
            raise RuntimeError("The marker was not stored: the session is gone")
        if reply != "ok":
            raise RuntimeError("The marker was not stored: " + reply)


def show(stimulus, on_screen):
    """Pretend to show a stimulus for 0.5 s, and call `on_screen` as it appears.

    In PsychoPy this is: stimulus.draw(); window.callOnFlip(on_screen); window.flip(); core.wait(0.5)
    """
    print("Showing", stimulus)
    on_screen()
    time.sleep(0.5)


if __name__ == "__main__":
    markers = Markers(int(sys.argv[1]))
    for stimulus in ["lake", "spider", "puppy"]:  # a pair of markers makes a trial in the study's table
        show(stimulus, partial(markers.send, f"start {stimulus}"))
        markers.send(f"end {stimulus}")
