"""The thread that moves frames from a camera to the ring buffer, and the watchdog that replaces it if it hangs."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial

from fleeting.camera.interface import WAIT_S, Camera, CameraError, CameraSettings, GrabResult
from fleeting.camera.ring_buffer import RingBuffer
from fleeting.camera.timestamps import FrameClock

QUIET_S = 2.0  # a camera that sends no frame for this long counts as disconnected
OPENING_S = 30.0  # an attempt to open a camera is given up after this long
RETRY_S = 0.3  # between attempts to open it again


class Acquisition:
    """Grabs frames into the ring buffer, and reconnects to a camera that is lost.

    A call into a lost camera may never return, so the watchdog abandons that thread and starts another. Each thread
    has a generation number, and only the current generation may touch the ring buffer.

    `reopen` returns the camera, opened and configured again. `seconds` limits the capture time. `notify` is called with
    messages for the user. `spawn` starts a named thread.
    """

    def __init__(
        self,
        ring: RingBuffer,
        settings: CameraSettings,
        reopen: Callable[[], Camera],
        seconds: float | None,
        notify: Callable[[str], None],
        spawn: Callable[[str, Callable[[], None]], threading.Thread],
    ) -> None:
        self.frame_clock = FrameClock(settings.fps, triggered=bool(settings.trigger))
        self.ended = threading.Event()
        self.is_disconnected = False  # whether the camera is disconnected
        self._ring = ring
        self._settings = settings
        self._reopen = reopen
        self._notify = notify
        self._spawn = spawn
        # Half a frame early, so that jitter cannot change the number of frames.
        self._end_s = seconds - 0.5 / settings.fps if seconds else math.inf
        self._lock = threading.RLock()
        self._generation = 0
        self._timeout_s = OPENING_S  # what is left before the watchdog acts; the first frame may take long

    @property
    def now_s(self) -> float:
        """The present moment, in capture time."""
        return time.perf_counter() - self.frame_clock.lag_s

    def start(self, camera: Camera) -> None:
        """Start grabbing from a camera that is open and configured. The acquisition thread will close it."""
        self._thread = self._spawn("camera", partial(self._run, 0, camera))
        self._spawn("watchdog", self._watch)

    def stop(self) -> None:
        """Stop grabbing and close the ring buffer. Any thread may call this, more than once."""
        with self._lock:
            if not self.ended.is_set():
                self._generation += 1
                self.frame_clock.close(min(self.now_s, self._end_s))
                self._ring.close()
                self.ended.set()

    def wait_for_camera(self) -> None:
        """Wait for the camera to be closed, but no longer than `QUIET_S`, since it may have hung."""
        self._thread.join(QUIET_S)

    def _run(self, generation: int, camera: Camera | None) -> None:
        """Grab frames, reopening the camera after each fault, for as long as this generation is the current one."""
        while generation == self._generation:
            try:
                if camera is None:
                    camera = self._reopen()
                self._grab_frames(generation, camera)
            except CameraError as error:
                with self._lock:
                    if generation == self._generation:
                        self._mark_disconnected(str(error))
                camera = None
                self.ended.wait(RETRY_S)

    def _grab_frames(self, generation: int, camera: Camera) -> None:
        with closing(camera), closing(camera.frames()) as frames:
            for grab in frames:
                host_s = time.perf_counter()
                with self._lock:
                    if generation != self._generation:
                        return
                    self._handle_grab(grab, host_s)
            if generation == self._generation:  # the frames ran out, as those of a replay do
                self.stop()

    def _handle_grab(self, grab: GrabResult | None, host_s: float) -> None:
        """Publish a frame, or count it as lost."""
        if grab is None:
            if self._settings.trigger:  # the trigger pulses may pause, so any answer is a sign of life
                self._timeout_s = QUIET_S
            return
        self._timeout_s = QUIET_S
        if grab.pixels is None or grab.pixels.shape != self._settings.shape:
            self.frame_clock.count_failed_grab()
            return
        self.frame_clock.add_frame(grab, host_s)
        if self.is_disconnected:
            self.is_disconnected = False
            self._notify("The camera is back.")
        if self.frame_clock.time_s >= self._end_s:
            self.stop()
        elif self._ring.fill_fraction < 1:
            self._ring.publish(grab.pixels, self.frame_clock.keep())
        else:
            self.frame_clock.drop()

    def _mark_disconnected(self, reason: str) -> None:
        if not self.is_disconnected:
            self._notify(f"{reason} Frames are being lost. Check its cable: the session goes on when it is back.")
        self.is_disconnected = True
        self._timeout_s = OPENING_S
        self.frame_clock.mark_disconnected()

    def _watch(self) -> None:
        """Replace the acquisition thread if it goes quiet, and end a timed session to which no frames are coming.

        The timeout counts this loop's own rounds rather than clock time, so that a stall of the whole machine is not
        blamed on the camera.
        """
        while not self.ended.wait(WAIT_S):
            with self._lock:
                self._timeout_s -= WAIT_S
                may_send_no_more = self.is_disconnected or self._settings.trigger
                if may_send_no_more and self.now_s > self._end_s + QUIET_S:
                    self.stop()
                elif self._timeout_s < 0 and not self.ended.is_set():
                    self._mark_disconnected("The camera has gone quiet.")
                    self._generation += 1
                    self._thread = self._spawn("camera", partial(self._run, self._generation, None))
