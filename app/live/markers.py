"""Lab Streaming Layer: events and the capture clock go out, and every marker stream on the network comes in.

Takes markers from any thread, and stores them with their capture times.

Takes markers from other programs on this computer: a line of text each, answered with `ok`.
"""

import json
import math
import socketserver
import sys
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any

from fleeting.analysis.events import Event
from fleeting.app.live.threads import SessionError
from fleeting.camera.interface import import_sdk
from fleeting.errors import FleetingError
from fleeting.storage.tables import MAX_CHARACTERS, Marker


class MarkerRecorder:
    """A marker waits here until the first frame has tied the host's clock to capture time."""

    def __init__(self) -> None:
        self._waiting: deque[Marker] = deque()
        self._lock = threading.Lock()
        self._open = True

    def mark(self, text: str, source: str, host_s: float | None = None) -> None:
        host_s = host_s or time.perf_counter()
        if len(text) > MAX_CHARACTERS:
            raise FleetingError(f"A marker holds at most {MAX_CHARACTERS} characters.")
        with self._lock:
            if not self._open:
                raise SessionError("The session, or its storing of markers, has ended. The marker was not stored.")
            self._waiting.append(Marker(math.nan, text, source, round(host_s, 6)))

    def run(self, store: Callable[[Marker], None], lag_s: Callable[[], float], wait: Callable[[], bool]) -> None:
        """Until `wait` is true."""

        def store_all() -> None:
            while self._waiting:
                marker = self._waiting.popleft()
                store(marker._replace(time_s=round(marker.host_s - lag_s(), 6)))

        try:
            while not wait():
                if not math.isnan(lag_s()):
                    store_all()
        finally:
            with self._lock:
                self._open = False
        store_all()


class _Sender(socketserver.StreamRequestHandler):
    server: "MarkerPort"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):
            while line := self.rfile.readline(4 * MAX_CHARACTERS + 8):
                try:
                    self.server.mark(line.decode(errors="replace").strip())
                except (SessionError, ValueError) as error:
                    self.wfile.write(f"error: {error}\n".encode())
                    return
                self.wfile.write(b"ok\n")


class MarkerPort(socketserver.ThreadingTCPServer):
    """It refuses connections until `server_activate`, so that no stimulus is shown before the recording starts."""

    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # where it would let two sessions share the port

    def __init__(self, port: int, mark: Callable[[str], None]) -> None:
        self.mark = mark
        super().__init__(("127.0.0.1", port), _Sender, bind_and_activate=False)
        try:
            self.server_bind()
        except (OSError, OverflowError) as error:
            self.server_close()
            raise FleetingError(f"Port {port} cannot take markers ({error}). Choose another --marker-port.") from error


EVENTS = "fleeting events"
CLOCK = "fleeting clock"
LOOK_EVERY_S = 0.2


class Lsl:
    def __init__(self, mark: Callable[[str, str, float], None], tell: Callable[[str], None]) -> None:
        self._lsl = lsl = import_sdk("pylsl", "lsl")
        self._mark = mark
        self._tell = tell
        source = uuid.uuid4().hex
        self._first_heard: dict[int, Any] = {}
        self._unreached = set[str]()
        self._in_order = threading.Lock()
        self._events = lsl.StreamOutlet(lsl.StreamInfo(EVENTS, "Markers", 1, 0, "string", f"{source}-events"))
        self._clock = lsl.StreamOutlet(lsl.StreamInfo(CLOCK, "Clock", 1, 0, "double64", f"{source}-clock"))
        self._resolver = lsl.ContinuousResolver(pred=f"type='Markers' and name!='{EVENTS}'")

    def _ahead_s(self) -> float:
        """LSL's clock less the host's, read anew each time so that no drift builds up."""
        readings = [(time.perf_counter(), self._lsl.local_clock(), time.perf_counter()) for _ in range(3)]
        before, theirs, after = min(readings, key=lambda reading: reading[2] - reading[0])
        return float(theirs - (before + after) / 2)

    def send_event(self, event: Event, lag_s: float) -> None:
        """It is stamped with its onset. `lag_s` is the host's clock less capture time."""
        fields = {k: None if isinstance(v, float) and math.isnan(v) else v for k, v in asdict(event).items()}
        self._events.push_sample([json.dumps(fields)], event.onset_s + lag_s + self._ahead_s())

    def send_clock(self, time_s: float, lag_s: float) -> None:
        self._clock.push_sample([time_s], time_s + lag_s + self._ahead_s())

    def listen(self, ended: threading.Event, spawn: Callable[[str, Callable[[], None]], threading.Thread]) -> None:
        listeners: dict[str, threading.Thread] = {}
        seen: dict[str, Any] = {}
        while not ended.wait(LOOK_EVERY_S):
            before = seen
            seen = {info.uid(): info for info in self._resolver.results()}
            for uid, info in seen.items():
                if uid not in listeners or not listeners[uid].is_alive():
                    listeners[uid] = spawn("LSL inlet", partial(self._follow, info, ended))
            for name in {info.name() for info in before.values()} - {info.name() for info in seen.values()}:
                self._tell(f"The LSL stream {name} is gone.")
        for listener in listeners.values():
            listener.join()

    def _follow(self, info: Any, ended: threading.Event) -> None:
        lsl = self._lsl
        name = info.name()
        # One that does not recover throws away the markers that it still holds when their sender exits. `as_numpy`
        # gives bytes, where pylsl would raise at any that are not UTF-8.
        inlet = lsl.StreamInlet(info, recover=True, as_numpy=True)
        try:
            inlet.open_stream(2)
            behind_s = inlet.time_correction(3)
            self._tell(f"Recording the LSL markers of {name}.")
            until = math.inf
            while time.perf_counter() < until:
                sample, stamp = inlet.pull_sample(LOOK_EVERY_S / 4)
                if sample is not None:
                    self._keep(info, sample, stamp, stamp + behind_s - self._ahead_s())
                if ended.is_set():  # what was sent before the end may still be queued
                    until = 0 if sample is None else min(until, time.perf_counter() + LOOK_EVERY_S)
                with suppress(lsl.util.TimeoutError):  # liblsl measures it again every few seconds
                    behind_s = inlet.time_correction(0)
        except lsl.util.TimeoutError:
            if info.uid() not in self._unreached:
                self._tell(f"The LSL stream {name} does not answer, so its markers are not recorded. Check firewalls.")
            self._unreached.add(info.uid())
        except lsl.util.LostError:  # it has no source id to be found again by
            ended.wait(1)

    def _keep(self, info: Any, sample: Any, stamp: float, host_s: float) -> None:
        """A stream that comes back has two inlets: the old one recovers, and to the resolver it is new."""
        words = (value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in sample)
        text = " ".join(words)[:MAX_CHARACTERS]
        with self._in_order, suppress(SessionError):  # it came as the session ended
            if self._first_heard.setdefault(hash((info.name(), stamp, text)), info) is info:
                self._mark(text, f"lsl:{info.name()}", host_s)

    def close(self) -> None:
        del self._events, self._clock, self._resolver
