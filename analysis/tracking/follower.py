"""Takes a batch on from its site sums to displacements and the classifier's inputs, without leaving the backend."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.face.regions import FLOW_POINTS, REGIONS
from fleeting.analysis.methods.window.features import FEATURES, NetworkInputs
from fleeting.analysis.methods.window.resampling import STEP_SIZE, Resampler, max_steps
from fleeting.analysis.tracking.flow import FLOW_CHANNELS, OpticalFlow
from fleeting.arrays import Float32Array, Float64Array
from fleeting.kernels.backends.base import Backend, Shape, StagingBuffer, WorkQueue
from fleeting.kernels.batch import DeviceBatch


class Ticked(NamedTuple):
    ticks: Float32Array  # those that these frames made whole
    features: Float32Array
    done: NDArray[np.intp]  # for each frame, how many of the ticks were whole by then
    go_on: NetworkInputs  # to more ticks, once the segment has ended


def _shapes(frames: int, ticks: int) -> tuple[Shape, ...]:
    return (
        (frames, len(FLOW_POINTS), FLOW_CHANNELS),
        (frames, len(REGIONS), 2),
        (ticks, STEP_SIZE),
        (ticks, FEATURES),
        (frames,),
    )


class Follower:
    """Call `lay_out`, then `start` and `result` in turn, with a wait for the queue between them."""

    def __init__(self, backend: Backend, queue: WorkQueue, fps: float) -> None:
        self._backend = backend
        self._queue = queue
        self._capacity = (0, 0)
        self._motion = OpticalFlow(backend, fps)
        self._ticker = Resampler(backend)
        self._features = NetworkInputs(backend, fps)
        states = self._motion.state, self._ticker.state, self._features.state
        self._saved = [(state, backend.xp.empty_like(state)) for state in states]
        self._start_s: float | None = None
        self._before_s = self._until_s = 0.0
        self.lay_out = self._motion.lay_out

    def _grow(self, frames: int, ticks: int) -> None:
        self._queue.reset()
        self._capacity = frames, ticks = max(2 * frames, self._capacity[0]), max(2 * ticks, self._capacity[1])
        self._parcel = StagingBuffer(self._backend, *_shapes(frames, ticks))
        self._times = self._backend.host_array((frames,), "float64")
        self._room = self._ticker.room(frames)

    def start(self, described: DeviceBatch, times_s: Float64Array) -> None:
        """For the first of those frames, which have these times."""
        if not (count := len(times_s)):
            return
        if self._start_s is None:
            self._start_s = float(times_s[0])
        self._before_s = self._until_s
        self._until_s = float(times_s[-1]) - self._start_s
        most = max_steps(self._until_s - self._before_s)
        if count > self._capacity[0] or most > self._capacity[1]:
            self._grow(count, most)
        np.subtract(times_s, self._start_s, out=self._times[:count])
        sites, displacements, ticks, inputs, done = self._parcel.divide(*_shapes(count, most))

        def work() -> None:
            for state, saved in self._saved:
                self._backend.copy(saved, state)
            times, heads = (array[:count] for array in self._room)
            self._backend.copy(times, self._times[:count])
            self._motion.fill(sites, displacements, described.sums)
            self._ticker.fill(ticks, done, times, described.fits, described.bins, sites, heads)
            self._features.fill(inputs, ticks, done[count - 1 :])
            self._parcel.send()

        self._queue.start(work, count, (described.key, most))

    def redo(self, described: DeviceBatch, times_s: Float64Array) -> None:
        """In place of the last `start`, which went on past the loss of the face."""
        for state, saved in self._saved:
            self._backend.copy(state, saved)
        self._queue.reset()
        self._until_s = self._before_s
        self.start(described, times_s)
        self._queue.wait()

    def result(self) -> tuple[Float32Array, Float32Array, Ticked]:
        """The sites' rows, the regions' displacements, and the ticks."""
        sites, displacements, ticks, features, done = self._parcel.opened()
        made = int(done[-1])
        return sites, displacements, Ticked(ticks[:made], features[:made], done.astype(np.intp), self._features)
