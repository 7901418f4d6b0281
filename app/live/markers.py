"""Markers, which tie an experiment's events to the frames of a session.

- `MarkerRecorder` takes markers from any thread, and stores them with their capture times.
- `MarkerPort` receives them over TCP from other programs on this computer.
- `Lsl` receives them from Lab Streaming Layer, and sends the session's events, signals and clock there.

Throughout, `lag_s` is the host's clock (`time.perf_counter`) minus capture time.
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
from fleeting.analysis.signals.columns import GAZE_COLUMNS, OPENNESS_COLUMNS, SIGNAL_COLUMNS
from fleeting.app.live.threads import SessionError
from fleeting.arrays import Float32Array, Float64Array
from fleeting.camera.interface import import_sdk
from fleeting.errors import FleetingError
from fleeting.storage.tables import MAX_MARKER_CHARACTERS, Marker

# The longest marker in UTF-8, and enough more to tell that one is too long.
MAX_LINE_BYTES = 4 * MAX_MARKER_CHARACTERS + 8

EVENT_STREAM = "fleeting events"
CLOCK_STREAM = "fleeting clock"
SIGNAL_STREAM = "fleeting signals"
MAX_FILLED_GAP_S = 60  # a longer gap in the signals is left as a break, which readers of LSL recognize
MIN_FILLED_GAP_FRAMES = 1.75  # in frame periods; less than this is only jitter
STREAM_SEARCH_EVERY_S = 0.2
PULL_TIMEOUT_S = 0.05
OPEN_TIMEOUT_S = 2
TIME_CORRECTION_TIMEOUT_S = 3
MAX_DRAIN_S = 0.2  # how long queued LSL markers are still read after the session's end
LOST_STREAM_WAIT_S = 1
CLOCK_READINGS = 3  # of LSL's clock, of which the quickest is used


class MarkerRecorder:
    """Queues markers, and stores them once the first frame has tied the host's clock to capture time."""

    def __init__(self) -> None:
        self._queue: deque[Marker] = deque()
        self._lock = threading.Lock()
        self._is_open = True

    def mark(self, text: str, source: str, host_s: float | None = None) -> None:
        """Queue a marker at this time of the host's clock, which is the present by default."""
        if host_s is None:
            host_s = time.perf_counter()
        if len(text) > MAX_MARKER_CHARACTERS:
            raise FleetingError(f"A marker holds at most {MAX_MARKER_CHARACTERS} characters.")
        with self._lock:
            if not self._is_open:
                raise SessionError("The session, or its storing of markers, has ended. The marker was not stored.")
            self._queue.append(Marker(math.nan, text, source, round(host_s, 6)))

    def run(
        self, store: Callable[[Marker], None], get_lag_s: Callable[[], float], wait_for_end: Callable[[], bool]
    ) -> None:
        """Store markers until `wait_for_end`, which should block briefly, returns True. Refuse any that come later."""
        try:
            while not wait_for_end():
                if not math.isnan(get_lag_s()):
                    self._store_queued(store, get_lag_s)
        finally:
            with self._lock:
                self._is_open = False
        self._store_queued(store, get_lag_s)

    def _store_queued(self, store: Callable[[Marker], None], get_lag_s: Callable[[], float]) -> None:
        while self._queue:
            marker = self._queue.popleft()
            store(marker._replace(time_s=round(marker.host_s - get_lag_s(), 6)))


class MarkerPort(socketserver.ThreadingTCPServer):
    """A TCP server on the loopback address. Each line that it receives is a marker, and is answered with `ok`.

    It refuses connections until `server_activate` is called, so that no stimulus is shown before the recording starts.
    """

    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # there, it would let two sessions share the port

    def __init__(self, port: int, mark: Callable[[str], None]) -> None:
        self.mark = mark
        super().__init__(("127.0.0.1", port), _MarkerConnection, bind_and_activate=False)
        try:
            self.server_bind()
        except (OSError, OverflowError, TypeError) as error:  # the last two are for what is no port number
            self.server_close()
            raise FleetingError(f"Port {port} cannot take markers ({error}). Choose another --marker-port.") from error


class _MarkerConnection(socketserver.StreamRequestHandler):
    """Serves one program. A marker that is refused is answered with the reason, and ends the connection."""

    server: MarkerPort
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):
            while line := self.rfile.readline(MAX_LINE_BYTES):
                try:
                    self.server.mark(line.decode(errors="replace").strip())
                except (SessionError, FleetingError) as error:
                    self.wfile.write(f"error: {error}\n".encode())
                    return
                self.wfile.write(b"ok\n")


class _SignalOutlet:
    """A regular LSL stream with a channel for each of `SIGNAL_COLUMNS`.

    Readers of a regular stream fit a line to its time stamps, which missing samples would bend. So a frame that the
    camera lost is sent too, as NaN.
    """

    def __init__(self, pylsl: Any, fps: float, source_id: str) -> None:
        info = pylsl.StreamInfo(SIGNAL_STREAM, "Face", len(SIGNAL_COLUMNS), fps, "float32", source_id)
        channels = info.desc().append_child("channels")
        for name in SIGNAL_COLUMNS:
            kind, unit = _describe_channel(name)
            channel = channels.append_child("channel")
            channel.append_child_value("label", name)
            channel.append_child_value("unit", unit)
            channel.append_child_value("type", kind)
        self._outlet = pylsl.StreamOutlet(info)
        self._fps = fps
        self._previous_s = math.inf  # the capture time of the last frame that was sent

    def send(self, times_s: Float64Array, signals: Float32Array, offset_s: float) -> None:
        """Send the next frames. `offset_s` is LSL's clock minus capture time."""
        for time_s, values in zip(times_s.tolist(), signals.tolist(), strict=True):
            for lost_s in self._lost_times_s(time_s):
                self._outlet.push_sample([math.nan] * len(SIGNAL_COLUMNS), lost_s + offset_s)
            self._outlet.push_sample(values, time_s + offset_s)
            self._previous_s = time_s

    def _lost_times_s(self, time_s: float) -> list[float]:
        """Return the times at which frames were due, between the last one that was sent and this one."""
        gap_s = time_s - self._previous_s
        if not MIN_FILLED_GAP_FRAMES / self._fps < gap_s <= MAX_FILLED_GAP_S:
            return []
        periods = round(gap_s * self._fps)
        return [self._previous_s + gap_s * k / periods for k in range(1, periods)]


def _describe_channel(name: str) -> tuple[str, str]:
    """Return the type and the unit of a signal. Units are spelled out, as the XDF format asks."""
    if name in GAZE_COLUMNS:
        return "Gaze", "degrees"
    if name in OPENNESS_COLUMNS:
        return "EyeOpenness", "millimeters"
    if name == "speaking":
        return "Speech", "boolean"
    return "ActionUnit", "millimeters"


class Lsl:
    """A session's link to Lab Streaming Layer. Events, signals and the clock go out, and marker streams come in.

    `mark` is called with each marker's text, source and time on the host's clock, and `notify` with messages for the
    operator.
    """

    def __init__(self, mark: Callable[[str, str, float], None], notify: Callable[[str], None]) -> None:
        pylsl = import_sdk("pylsl", "lsl")
        self._pylsl = pylsl
        self._mark = mark
        self._notify = notify
        self._first_stream_by_marker: dict[int, Any] = {}  # by the marker's hash
        self._unreachable_uids: set[str] = set()
        self._lock = threading.Lock()  # keeps the markers of two inlets in order

        self._source_id = uuid.uuid4().hex
        events = pylsl.StreamInfo(EVENT_STREAM, "Markers", 1, 0, "string", f"{self._source_id}-events")
        clock = pylsl.StreamInfo(CLOCK_STREAM, "Clock", 1, 0, "double64", f"{self._source_id}-clock")
        self._event_outlet = pylsl.StreamOutlet(events)
        self._clock_outlet = pylsl.StreamOutlet(clock)
        self._signal_outlet: _SignalOutlet | None = None
        self._resolver = pylsl.ContinuousResolver(pred=f"type='Markers' and name!='{EVENT_STREAM}'")

    def open_signal_stream(self, fps: float) -> None:
        """Offer the stream of signals, once the camera's frame rate is known."""
        self._signal_outlet = _SignalOutlet(self._pylsl, fps, f"{self._source_id}-signals")

    def send_signals(self, times_s: Float64Array, signals: Float32Array, lag_s: float) -> None:
        """Send the (frames, SIGNAL_COLUMNS) signals of the next frames, each stamped with its capture time."""
        assert self._signal_outlet
        self._signal_outlet.send(times_s, signals, lag_s + self._clock_offset_s())

    def send_event(self, event: Event, lag_s: float) -> None:
        """Send an event as JSON, stamped with its onset. NaN becomes null."""
        fields = asdict(event)
        for name, value in fields.items():
            if isinstance(value, float) and math.isnan(value):
                fields[name] = None
        self._event_outlet.push_sample([json.dumps(fields)], event.onset_s + lag_s + self._clock_offset_s())

    def send_clock(self, time_s: float, lag_s: float) -> None:
        """Send a capture time, stamped with the same instant on LSL's clock."""
        self._clock_outlet.push_sample([time_s], time_s + lag_s + self._clock_offset_s())

    def listen(self, ended: threading.Event, spawn: Callable[[str, Callable[[], None]], threading.Thread]) -> None:
        """Record every marker stream that appears, each in a thread from `spawn`, until `ended` is set."""
        threads_by_uid: dict[str, threading.Thread] = {}
        earlier_names: set[str] = set()
        while not ended.wait(STREAM_SEARCH_EVERY_S):
            streams = self._resolver.results()
            for stream in streams:
                thread = threads_by_uid.get(stream.uid())
                if thread is None or not thread.is_alive():
                    threads_by_uid[stream.uid()] = spawn("LSL inlet", partial(self._record_stream, stream, ended))
            names = {stream.name() for stream in streams}
            for name in earlier_names - names:
                self._notify(f"The LSL stream {name} is gone.")
            earlier_names = names
        for thread in threads_by_uid.values():
            thread.join()

    def close(self) -> None:
        """Close the outlets and the resolver, which pylsl does when they are deleted."""
        del self._event_outlet, self._clock_outlet, self._signal_outlet, self._resolver

    def _clock_offset_s(self) -> float:
        """Return LSL's clock minus the host's. It is read anew each time, so that no drift builds up."""
        readings = []
        for _ in range(CLOCK_READINGS):
            before_s = time.perf_counter()
            lsl_s = self._pylsl.local_clock()
            after_s = time.perf_counter()
            readings.append((after_s - before_s, lsl_s - (before_s + after_s) / 2))
        _, offset_s = min(readings)
        return float(offset_s)

    def _record_stream(self, stream: Any, ended: threading.Event) -> None:
        # An inlet that does not recover throws away the markers that it still holds when their sender exits.
        # `as_numpy` gives bytes, where pylsl would raise an error at any that are not UTF-8.
        inlet = self._pylsl.StreamInlet(stream, recover=True, as_numpy=True)
        try:
            inlet.open_stream(OPEN_TIMEOUT_S)
            self._pull_markers(inlet, stream, ended)
        except self._pylsl.util.TimeoutError:
            if stream.uid() not in self._unreachable_uids:
                self._unreachable_uids.add(stream.uid())
                self._notify(
                    f"The LSL stream {stream.name()} does not answer, so its markers are not recorded. Check firewalls."
                )
        except self._pylsl.util.LostError:  # the stream has no source id by which to recover it
            ended.wait(LOST_STREAM_WAIT_S)

    def _pull_markers(self, inlet: Any, stream: Any, ended: threading.Event) -> None:
        """Record an open inlet's markers until the session ends, and then those that are still queued."""
        correction_s = inlet.time_correction(TIME_CORRECTION_TIMEOUT_S)  # this computer's LSL clock minus the sender's
        self._notify(f"Recording the LSL markers of {stream.name()}.")
        deadline_s = math.inf
        while time.perf_counter() < deadline_s:
            sample, sender_s = inlet.pull_sample(PULL_TIMEOUT_S)
            if sample is not None:
                self._record_marker(stream, sample, sender_s, sender_s + correction_s - self._clock_offset_s())
            if ended.is_set():
                if sample is None:
                    return
                deadline_s = min(deadline_s, time.perf_counter() + MAX_DRAIN_S)
            with suppress(self._pylsl.util.TimeoutError):  # liblsl measures it again every few seconds
                correction_s = inlet.time_correction(0)

    def _record_marker(self, stream: Any, sample: Any, sender_s: float, host_s: float) -> None:
        """Record a marker, unless another inlet has done so.

        A stream that comes back has two inlets: the old one recovers, and the resolver takes the stream for a new one.
        """
        channels = [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in sample]
        text = " ".join(channels)[:MAX_MARKER_CHARACTERS]
        key = hash((stream.name(), sender_s, text))
        with self._lock, suppress(SessionError):  # the marker came as the session ended
            first_stream = self._first_stream_by_marker.setdefault(key, stream)
            if first_stream is stream:
                self._mark(text, f"lsl:{stream.name()}", host_s)
