"""Lab Streaming Layer: events and the capture clock go out, and every marker stream on the network comes in."""

import json
import math
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any

from fleeting.analysis.events import Event
from fleeting.app.live.crew import SessionError
from fleeting.camera.drivers.interface import sdk
from fleeting.storage.markers import MOST_CHARACTERS

EVENTS, CLOCK = "fleeting events", "fleeting clock"
LOOK_EVERY_S = 0.2


class Lsl:
    def __init__(self, mark: Callable[[str, str, float], None], tell: Callable[[str], None]) -> None:
        self._lsl = lsl = sdk("pylsl", "lsl")
        self._mark, self._tell, source = mark, tell, uuid.uuid4().hex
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
        while not ended.wait(LOOK_EVERY_S):
            for info in self._resolver.results():
                if info.uid() not in listeners or not listeners[info.uid()].is_alive():
                    listeners[info.uid()] = spawn("LSL inlet", partial(self._follow, info, ended))
        for listener in listeners.values():
            listener.join()

    def _follow(self, info: Any, ended: threading.Event) -> None:
        lsl, name, heard = self._lsl, info.name(), False
        # A stream that comes back is a new one to the resolver. To recover it too would record it twice.
        inlet = lsl.StreamInlet(info, recover=False)
        try:
            inlet.open_stream(2)
            behind_s = inlet.time_correction(3)
            self._tell(f"Recording the LSL markers of {name}.")
            heard = True
            while not ended.is_set():
                sample, stamp = inlet.pull_sample(LOOK_EVERY_S)
                if sample is not None:
                    text = " ".join(map(str, sample))[:MOST_CHARACTERS]
                    with suppress(SessionError):  # it came as the session ended
                        self._mark(text, f"lsl:{name}", stamp + behind_s - self._ahead_s())
                behind_s = inlet.time_correction(3)  # liblsl measures it again every few seconds
        except (lsl.util.LostError, lsl.util.TimeoutError):
            if heard:
                self._tell(f"The LSL stream {name} is gone.")
            ended.wait(1)

    def close(self) -> None:
        del self._events, self._clock, self._resolver
