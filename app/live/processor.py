"""Analyses frames from the ring as they come. When behind it skips ahead, and so never holds up the recorder."""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import skimage.data

from fleeting.analysis.pipeline import Update
from fleeting.analysis.time_course import fit_time_course
from fleeting.app.engine import Engine
from fleeting.camera.chunk import FaceSelection, without_pixels
from fleeting.camera.files.recording import FRAME_RECORD, chunk_from_camera, frame_records
from fleeting.camera.interface import CameraSettings
from fleeting.camera.ring_buffer import RingBuffer
from fleeting.camera.timestamps import FrameMetadata

MAX_BEHIND = 0.5  # of the ring
MAX_FRAMES = 16  # in one push, when catching up


class Latencies:
    """A histogram with steps of 2%, so that an hour takes no more memory than a second."""

    def __init__(self) -> None:
        self._counts = np.zeros(1000, int)
        self.latest_ms = 0.0

    def add(self, seconds: float) -> None:
        self.latest_ms = 1000 * seconds
        self._counts[min(math.ceil(math.log(max(seconds, 1e-6) / 1e-6, 1.02)), len(self._counts) - 1)] += 1

    def figures(self) -> dict[str, float]:
        total = self._counts.cumsum()
        shares = {"latency_median_ms": 0.5, "latency_p99_ms": 0.99, "latency_most_ms": 1}
        return {name: round(1e-3 * 1.02 ** int(np.searchsorted(total, q * total[-1])), 2) for name, q in shares.items()}


def warm_up(engine: Engine, setup: CameraSettings) -> None:
    """Compiles or loads every kernel, which must not happen while frames are coming."""
    face = skimage.data.astronaut()[:256, 96:352, 1].astype(setup.dtype) << setup.bit_depth - 8
    stamps = np.zeros(12, FRAME_RECORD)
    stamps["time_s"] = np.arange(len(stamps)) / setup.fps
    pipeline = engine.with_settings(replace(engine.settings, min_eye_px=20, max_turn_deg=60)).pipeline(setup.fps)
    pipeline.push(chunk_from_camera(setup, 0, np.array([face] * len(stamps)), stamps))
    pipeline.finish()
    moments = np.linspace(0.2, 0.8, 4)
    fit_time_course(np.linspace(0, 1, 9), np.hanning(9), moments, moments)


class LiveProcessor:
    def __init__(
        self,
        engine: Engine,
        ring: RingBuffer,
        setup: CameraSettings,
        rotate: int,
        deliver: Callable[[Update], None],
        on_choice: Callable[[FaceSelection], None],
    ) -> None:
        self.faces: deque[tuple[float, float]] = deque()  # to follow, from the next frame
        self._on_choice = on_choice
        self._pipeline = engine.pipeline(setup.fps)
        self._ring = ring
        self._deliver = deliver
        self._setup = setup
        self._rotate = rotate
        self._staging = engine.backend.host_array((MAX_FRAMES, *setup.shape), setup.dtype)
        self.latencies = Latencies()
        self.frames = 0
        self.skipped = 0

    def run(self) -> None:
        waiting = list[FrameMetadata]()
        queue = self._ring.to_analysis
        more = True
        while more or waiting:
            while more and not (waiting and queue.empty()):
                stamp = queue.get()
                waiting += [stamp] if stamp else []
                more = stamp is not None
            if waiting:
                del waiting[: self._take(waiting)]
        self._deliver(self._pipeline.finish())

    def _take(self, waiting: list[FrameMetadata]) -> int:
        while self.faces:
            self._pipeline.choices.append(choice := FaceSelection(self.frames, *self.faces.popleft()))
            self._on_choice(choice)
        pixels = self._staging[: len(waiting)]
        if len(waiting) > MAX_BEHIND * len(self._ring.slots) or not self._ring.copy(self.frames, pixels):
            pixels = without_pixels(len(waiting))
            self.skipped += len(waiting)
        taken = waiting[: len(pixels)]
        stamps = frame_records(taken)
        self._deliver(self._pipeline.push(chunk_from_camera(self._setup, self._rotate, pixels, stamps)))
        now = time.perf_counter()
        for stamp in taken if pixels.size else ():
            self.latencies.add(now - stamp.host_s)
        self.frames += len(taken)
        return len(taken)
