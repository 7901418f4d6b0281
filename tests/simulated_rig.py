"""A simulated camera with a clock, frame ids and input lines, which no vendor's simulator has, and with faults."""

import threading
import time

import numpy as np

from fleeting.camera.interface import CameraError, CameraSettings, DeviceInfo, GrabResult
from tests.acts import FPS

PROBE_FRAMES = 20
CLOCK_START_S = 50  # what the device clock reads when the camera is powered


class SimulatedRig:
    """A `Camera` whose nth exposure is `images[n]`, whether or not anyone grabs it.

    Its first stream serves the probe. The exposures start with the session's own stream. A test sets the attributes
    to cause faults.
    """

    device_info = DeviceInfo("sim:1", "Simulated")

    def __init__(self, images):
        self.images = images
        self.count = len(images)  # of exposures; the images loop
        self.pixel_format = "Mono8"
        self.speed = 3  # times real time; only tests of the host's clock need 1
        self.alter = lambda n, grab: grab  # changes the nth grab, or returns None to lose it in transport
        self.unplugged = range(0)  # the exposures during which the camera is gone
        self.hangs = False  # whether a grab from the unplugged camera blocks until `hung` is set
        self.hung = threading.Event()
        self.requests = []
        self.open_now = 0  # handles that are open
        self.started = None  # the host clock at exposure 0
        self._streams = 0

    @property
    def now(self):
        """The number of the current exposure."""
        if self.started is None:
            return 0
        return int((time.perf_counter() - self.started) * FPS * self.speed)

    def open(self, _):
        if self.now in self.unplugged:
            raise CameraError("No such camera.")
        self.open_now += 1
        return self

    def configure(self, request):
        self.requests.append(request)
        _, height, width = self.images.shape
        return CameraSettings(
            fps=FPS,
            region=(0, 0, width, height),
            pixel_format=self.pixel_format,
            exposure_ms=2.0,
            gain_db=1.0,
            trigger=request.trigger,
        )

    def frames(self):
        self._streams += 1
        if self._streams == 1 and not self.requests[0].trigger:  # a triggered camera is not probed
            for n in range(PROBE_FRAMES):
                yield GrabResult(self.images[0], n, CLOCK_START_S + n / FPS)
            return
        first = self.now
        if self.started is None:
            self.started = time.perf_counter()
        for n in range(first, self.count):
            due_s = self.started + n / FPS / self.speed
            time.sleep(max(0, due_s - time.perf_counter()))
            if n in self.unplugged:
                if self.hangs:
                    self.hung.wait()
                    yield GrabResult(np.zeros_like(self.images[0]), n, 0.5)  # too late, so it must be ignored
                raise CameraError("The camera was unplugged.")
            frame_id = n - first  # a camera that lost its power counts from 0 again
            pixels = self.images[n % len(self.images)]
            grab = self.alter(n, GrabResult(pixels, frame_id, CLOCK_START_S + frame_id / FPS, lines=n % 4))
            if grab:
                yield grab

    def close(self):
        self.open_now -= 1
