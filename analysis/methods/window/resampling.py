"""Resamples measurements at the classifier's own rate, so that one model serves every camera."""

import math

import numpy as np

from fleeting.analysis.face.geometry import EYE_PX, read_pose
from fleeting.analysis.face.regions import FLOW_POINTS, REGIONS
from fleeting.analysis.tracking.flow import FLOW_CHANNELS
from fleeting.arrays import DeviceArray, Float32Array, Float64Array
from fleeting.kernels.backends.base import Backend
from fleeting.kernels.backends.cpu import CpuBackend
from fleeting.kernels.backends.portable import BLOCK_LANES, BLOCK_ROWS, Number, dot, i32, log, sync, thread_index, zero
from fleeting.kernels.params import BINS, DIRECTION_BINS

STEP_HZ = 50

# A tick holds each site's row (with its position in place of its step), these sums of each region's bins, and the head.
EDGES, UPRIGHT_EDGES, DOWNWARD, UPWARD, RIGHTWARD, LEFTWARD = range(6)
_BINS = range(8), (0, 4), *(DIRECTION_BINS[way] for way in ("down", "up", "right", "left"))
BIN_SUMS = np.array([[k in members for k in range(BINS)] for members in _BINS], np.float32)
REGION_SIZE = len(_BINS)
HEAD_SIZE = 6  # its path right and down in eye distances, the log of its size, and yaw, pitch and roll in radians
HEAD_ZOOM = 2
REGIONS_AT = len(FLOW_POINTS) * FLOW_CHANNELS
HEAD_AT = REGIONS_AT + len(REGIONS) * REGION_SIZE
STEP_SIZE = HEAD_AT + HEAD_SIZE
_RADIANS = math.pi / 180
# The state's rows: the last frame's channels, this one's, the tick so far, and the progress, which holds the head's
# last place in pixels and then these.
_LAST, _NOW, _TOTAL, _PROGRESS = range(4)
_CLOCK = 2
_TICKS = 3


def split(ticks: DeviceArray) -> tuple[DeviceArray, DeviceArray, DeviceArray]:
    """Views of (ticks, sites, FLOW_CHANNELS), (ticks, regions, REGION_SIZE) and (ticks, HEAD_SIZE)."""
    return (
        ticks[:, :REGIONS_AT].reshape(len(ticks), len(FLOW_POINTS), FLOW_CHANNELS),
        ticks[:, REGIONS_AT:HEAD_AT].reshape(len(ticks), len(REGIONS), REGION_SIZE),
        ticks[:, HEAD_AT:],
    )


def _channels(
    state: DeviceArray, sites: DeviceArray, bins: DeviceArray, head: DeviceArray, bin_sums: DeviceArray, time_s: Number
) -> None:
    now = state[_NOW]
    last = state[_LAST]
    place = state[_PROGRESS]
    for s in range(thread_index(), i32(sites.shape[0]), BLOCK_ROWS * BLOCK_LANES):
        for k in range(FLOW_CHANNELS):
            now[s * FLOW_CHANNELS + k] = sites[s, k] + last[s * FLOW_CHANNELS + k] * (k < 2)
    for k in range(thread_index(), HEAD_AT - REGIONS_AT, BLOCK_ROWS * BLOCK_LANES):
        now[REGIONS_AT + k] = dot(bin_sums[k % REGION_SIZE], bins[k // REGION_SIZE])
    for k in range(thread_index(), HEAD_SIZE, BLOCK_ROWS * BLOCK_LANES):
        if k < HEAD_ZOOM:
            now[HEAD_AT + k] = last[HEAD_AT + k] + (head[k] - place[k]) / head[EYE_PX] * (time_s > 0)
            place[k] = head[k]
        else:
            now[HEAD_AT + k] = log(head[k]) if k == HEAD_ZOOM else head[k] * _RADIANS
    sync()


def resample(
    ticks: DeviceArray,
    done: DeviceArray,
    times: DeviceArray,
    poses: DeviceArray,
    bins: DeviceArray,
    sites: DeviceArray,
    heads: DeviceArray,
    bin_sums: DeviceArray,
    state: DeviceArray,
) -> None:
    """A tick is the mean, over its span, of straight lines between the frames. One team of threads does them all."""
    last = state[_LAST]
    now = state[_NOW]
    total = state[_TOTAL]
    progress = state[_PROGRESS]
    at = progress[_CLOCK]
    earlier = progress[_TICKS]
    made = i32(zero())
    for t in range(thread_index(), i32(times.shape[0]), BLOCK_ROWS * BLOCK_LANES):
        read_pose(heads[t], poses[t])
    sync()
    for t in range(i32(times.shape[0])):
        start = at
        time_s = times[t]
        _channels(state, sites[t], bins[t], heads[t], bin_sums, time_s)
        while at < time_s:
            end = (earlier + made + 1) / STEP_HZ
            stop = min(end, time_s)
            share = ((at + stop) / 2 - start) / (time_s - start)
            span = (stop - at) * STEP_HZ
            for k in range(thread_index(), STEP_SIZE, BLOCK_ROWS * BLOCK_LANES):
                total[k] += span * (last[k] + share * (now[k] - last[k]))
            if stop == end:
                for k in range(thread_index(), STEP_SIZE, BLOCK_ROWS * BLOCK_LANES):
                    ticks[made, k] = total[k]
                    total[k] = 0
                made += 1
            at = stop
        for k in range(thread_index(), STEP_SIZE, BLOCK_ROWS * BLOCK_LANES):
            last[k] = now[k]
        if thread_index() == 0:
            progress[_CLOCK] = at
            progress[_TICKS] = earlier + made
            done[t] = made
        sync()


class Resampler:
    """Tick k spans k / STEP_HZ to (k + 1) / STEP_HZ seconds after the segment's first frame."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._bin_sums = backend.xp.asarray(BIN_SUMS)
        self.state = backend.xp.zeros((_PROGRESS + 1, STEP_SIZE))

    def room(self, frames: int) -> tuple[DeviceArray, DeviceArray]:
        """For their times, and their heads."""
        return self._backend.xp.empty(frames), self._backend.xp.empty((frames, HEAD_SIZE))

    def fill(
        self,
        ticks: DeviceArray,
        done: DeviceArray,
        times_s: DeviceArray,
        poses: DeviceArray,
        bins: DeviceArray,
        sites: DeviceArray,
        heads: DeviceArray,
    ) -> None:
        """The ticks that are now whole, and for each frame how many were by then. Times count from the first frame."""
        arguments = ticks, done, times_s, poses, bins, sites, heads, self._bin_sums, self.state
        self._backend.run(resample, 1, *arguments, warps=12)


def max_steps(seconds: float) -> int:
    """That can end within this time."""
    return int(seconds * STEP_HZ) + 2


def resample_segment(
    times_s: Float64Array, poses: Float32Array, bins: Float32Array, sites: Float32Array
) -> tuple[Float32Array, DeviceArray]:
    """What `Resampler.fill` gives, for a whole segment that is already on the host."""
    ticker = Resampler(CpuBackend())
    times_s = times_s - times_s[0]
    ticks = np.empty((max_steps(times_s[-1]), STEP_SIZE), np.float32)
    done = np.empty(len(times_s), np.float32)
    ticker.fill(ticks, done, times_s, poses.reshape(len(poses), -1), bins, sites, ticker.room(len(poses))[1])
    return ticks[: int(done[-1])], done.astype(np.intp)


def step_times(first: int, count: int) -> Float64Array:
    """The middles of ticks, in seconds after the segment's first frame."""
    return (np.arange(first, first + count) + 0.5) / STEP_HZ
