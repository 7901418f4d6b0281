"""CUDA's streams and graphs with no GPU. The CPU does the work, but only when something waits for it.

So a missing wait, a buffer that is reused too soon, or a graph that is replayed where it does not fit changes results.
"""

from collections import deque
from functools import partial
from types import SimpleNamespace

import numpy as np

from fleeting.kernels.backends.cpu import CpuBackend
from fleeting.kernels.backends.cuda import CudaQueue


class Stream:
    """Stands in for `cupy.cuda.Stream`. It keeps a list of steps, and runs them only when it is synchronized."""

    def __init__(self, backend, non_blocking=False):
        self._backend = backend
        self._waiting = deque()
        self._recording = None
        self._enqueued = 0
        self._done = 0

    def __enter__(self):
        self._backend.current.append(self)

    def __exit__(self, *_):
        self._backend.current.pop()

    def enqueue(self, step):
        if self._recording is not None:
            self._recording.append(step)
        else:
            self._waiting.append(step)
            self._enqueued += 1

    def synchronize(self, until=np.inf):
        while self._waiting and self._done < until:
            self._done += 1
            self._waiting.popleft()()

    def record(self, event):
        return SimpleNamespace(synchronize=partial(self.synchronize, self._enqueued))

    def wait_event(self, event):
        self.enqueue(event.synchronize)

    def begin_capture(self):
        self._recording = []

    def end_capture(self):
        steps = self._recording
        self._recording = None

        def launch(stream):
            self._backend.replays += 1
            for step in steps:
                stream.enqueue(step)

        return SimpleNamespace(launch=launch)


class LazyStreams(CpuBackend):
    """The CPU backend behind CUDA's work queue. `replays` counts the graphs that were launched."""

    def __init__(self):
        self.parallel_frames = 1
        self.replays = 0
        self.current = [Stream(self)]  # the default stream, and then those that have been entered
        self.xp = SimpleNamespace(**vars(np))
        self.xp.cuda = SimpleNamespace(
            Stream=partial(Stream, self),
            Event=lambda disable_timing, block=False: None,
            get_current_stream=lambda: self.current[-1],
        )

    def queue(self):
        return CudaQueue(self)

    def to_host(self, array):
        self.current[-1].synchronize()
        return array

    def copy(self, to, source, stream=None):
        (stream or self.current[-1]).enqueue(partial(super().copy, to, source))

    def run(self, *arguments, warps=8):
        self.current[-1].enqueue(partial(super().run, *arguments))
