"""A camera with a clock, ids and input lines, which no vendor's simulator has, and with faults."""

import threading
import time

import numpy as np

from fleeting.camera.interface import CameraError, CameraSettings, DeviceInfo, GrabResult
from tests.acts import FPS


class SimulatedRig:
    """Exposure n is pictures[n], whether or not anyone takes it. It starts afresh for the session, after the probe."""

    listed = DeviceInfo("sim:1", "Simulated")

    def __init__(self, pictures):
        self.pictures = pictures
        self.count = len(pictures)
        self.pixel_format = "Mono8"
        self.speed = 3  # times real time; only tests of the host's clock need 1
        self.alter = lambda n, grab: grab  # None loses it in transport
        self.unplugged = range(0)
        self.hangs = False
        self.hung = threading.Event()
        self.requests = []
        self.open_now = 0
        self._streams = 0
        self.started = None

    @property
    def now(self):
        return int((time.perf_counter() - self.started) * FPS * self.speed) if self.started else 0

    def open(self, _):
        if self.now in self.unplugged:
            raise CameraError("No such camera.")
        self.open_now += 1
        return self

    def configure(self, request):
        self.requests.append(request)
        return CameraSettings(FPS, (0, 0, *self.pictures.shape[:0:-1]), self.pixel_format, 2.0, 1.0, request.trigger)

    def frames(self):
        self._streams += 1
        if self._streams == 1 and not self.requests[0].trigger:
            yield from (GrabResult(self.pictures[0], n, 50 + n / FPS) for n in range(20))
            return
        first = self.now
        self.started = self.started or time.perf_counter()
        for n in range(first, self.count):
            time.sleep(max(0, self.started + n / FPS / self.speed - time.perf_counter()))
            if n in self.unplugged:
                if self.hangs:
                    self.hung.wait()
                    yield GrabResult(np.zeros_like(self.pictures[0]), n, 0.5)  # too late to be believed
                raise CameraError("The camera was unplugged.")
            since = n - first  # a camera that lost its power counts from 0 again
            if grab := self.alter(n, GrabResult(self.pictures[n % len(self.pictures)], since, 50 + since / FPS, n % 4)):
                yield grab

    def close(self):
        self.open_now -= 1
