"""The thread that only grabs, and the watchdog that replaces it when the camera goes quiet."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial

from fleeting.camera.interface import WAIT_S, Camera, CameraError, CameraSettings, GrabResult
from fleeting.camera.ring_buffer import RingBuffer
from fleeting.camera.timestamps import FrameClock

QUIET_S = 2.0  # with no frame, a camera counts as gone
OPENING_S = 30.0  # with no answer, an attempt to open it is given up
RETRY_S = 0.3


class Acquisition:
    """A call into a lost camera may never return, so its thread is abandoned, and is no longer let near the ring."""

    def __init__(
        self,
        ring: RingBuffer,
        setup: CameraSettings,
        reopen: Callable[[], Camera],
        seconds: float | None,
        tell: Callable[[str], None],
        spawn: Callable[[str, Callable[[], None]], threading.Thread],
    ) -> None:
        self._ring = ring
        self._setup = setup
        self._reopen = reopen
        self._tell = tell
        self._spawn = spawn
        self._end_s = seconds - 0.5 / setup.fps if seconds else math.inf
        self.frame_clock = FrameClock(setup.fps, bool(setup.trigger))
        self.ended = threading.Event()
        self.away = False
        self._lock = threading.RLock()
        self._turn = 0  # of the one thread that may use the ring
        self._patience_s = OPENING_S  # the first frame may take long

    def start(self, camera: Camera) -> None:
        self._thread = self._spawn("camera", partial(self._run, 0, camera))
        self._spawn("watchdog", self._watch)

    def stop(self) -> None:
        with self._lock:
            if not self.ended.is_set():
                self._turn += 1
                self.frame_clock.close(min(self.now_s, self._end_s))
                self._ring.close()
                self.ended.set()

    def wait_for_camera(self) -> None:
        """Until it has been closed, if it lets itself be."""
        self._thread.join(QUIET_S)

    @property
    def now_s(self) -> float:
        return time.perf_counter() - self.frame_clock.lag_s

    def _run(self, turn: int, camera: Camera | None) -> None:
        while turn == self._turn:
            try:
                with closing(camera or self._reopen()) as open_camera, closing(open_camera.frames()) as frames:
                    for grab in frames:
                        host_s = time.perf_counter()
                        with self._lock:
                            if turn != self._turn:
                                return
                            self._take(grab, host_s)
                    if turn == self._turn:
                        self.stop()
            except CameraError as error:
                with self._lock:
                    if turn == self._turn:
                        self._gone(str(error))
                camera = None
                self.ended.wait(RETRY_S)

    def _take(self, grab: GrabResult | None, host_s: float) -> None:
        if grab is None:
            if self._setup.trigger:  # the pulses may pause
                self._patience_s = QUIET_S
            return
        self._patience_s = QUIET_S
        if grab.pixels is None or grab.pixels.shape != self._setup.shape:
            self.frame_clock.failed()
            return
        self.frame_clock.arrived(grab, host_s)
        if self.away:
            self.away = False
            self._tell("The camera is back.")
        if self.frame_clock.time_s >= self._end_s:
            self.stop()
        elif self._ring.fill < 1:
            self._ring.publish(grab.pixels, self.frame_clock.keep())
        else:
            self.frame_clock.drop()

    def _gone(self, why: str) -> None:
        if not self.away:
            self._tell(f"{why} Frames are being lost. Check its cable: the session goes on when it is back.")
        self.away = True
        self._patience_s = OPENING_S
        self.frame_clock.disconnected()

    def _watch(self) -> None:
        """Counts its own beats and not the clock's, so that a stall of the machine is not held against a camera."""
        while not self.ended.wait(WAIT_S):
            with self._lock:
                self._patience_s -= WAIT_S
                if (self.away or self._setup.trigger) and self.now_s > self._end_s + QUIET_S:
                    self.stop()
                elif self._patience_s < 0 and not self.ended.is_set():
                    self._gone("The camera has gone quiet.")
                    self._turn += 1
                    self._thread = self._spawn("camera", partial(self._run, self._turn, None))
