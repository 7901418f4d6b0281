"""Resamples per-frame measurements to time steps of 1/50 s, so that one network serves every frame rate.

A time step is one row of STEP_SIZE numbers, in three parts:

- the FLOW_CHANNELS of each flow point, with the point's position in place of its motion since the previous frame;
- REGION_SIZE sums of each region's histogram bins;
- HEAD_SIZE numbers for the head: its path right and down in eye distances, the log of its size, and its yaw, pitch
  and roll in radians.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.face.geometry import EYE_PX, write_head_columns
from fleeting.analysis.face.regions import FLOW_POINTS, REGIONS
from fleeting.analysis.tracking.flow import FLOW_CHANNELS, STEP_V
from fleeting.analysis.tracking.measurements import Measurements
from fleeting.arrays import Float32Array, Float64Array
from fleeting.kernels.backends.cpu_compiler import kernel
from fleeting.kernels.backends.portable import dot, log
from fleeting.kernels.params import BINS, DIRECTION_BINS

STEP_HZ = 50

# A region's sums, and the bins that each of them adds up.
EDGES, UPRIGHT_EDGES, DOWNWARD, UPWARD, RIGHTWARD, LEFTWARD = range(6)
_SUMMED_BINS = (range(8), (0, 4), *(DIRECTION_BINS[direction] for direction in ("down", "up", "right", "left")))
_BIN_SUMS = np.array([[k in members for k in range(BINS)] for members in _SUMMED_BINS], np.float32)
REGION_SIZE = len(_SUMMED_BINS)

HEAD_SIZE = 6
HEAD_ZOOM = 2  # the index of the head's size. Its path comes before, and its angles after

REGIONS_AT = len(FLOW_POINTS) * FLOW_CHANNELS
HEAD_AT = REGIONS_AT + len(REGIONS) * REGION_SIZE
STEP_SIZE = HEAD_AT + HEAD_SIZE

_RADIANS_PER_DEGREE = math.pi / 180
# The rows of a resampler's state: the previous frame and the current one, laid out as time steps; the part of the
# unfinished step that has been integrated; and the head's pose in the previous frame and in the current one.
_PREVIOUS, _CURRENT, _PARTIAL, _PREVIOUS_HEAD, _CURRENT_HEAD = range(5)


class Resampled(NamedTuple):
    """The time steps that some frames completed."""

    steps: Float32Array  # (steps, STEP_SIZE)
    completed: NDArray[np.intp]  # (frames,): how many of `steps` were complete once each frame had come


class Resampler:
    """Resamples one segment, in batches of any size.

    Step k spans k / STEP_HZ to (k + 1) / STEP_HZ seconds after the segment's first frame. Its value is the mean, over
    that span, of straight lines between the frames. It is complete at the first frame at or after its end.
    """

    def __init__(self) -> None:
        self._state = np.zeros((_CURRENT_HEAD + 1, STEP_SIZE))
        self._start_s: float | None = None
        self._reached_s = 0.0  # how far the frames so far reach, from the first one
        self._step_count = 0

    def push(self, measured: Measurements) -> Resampled:
        """Return the time steps that the segment's next frames complete."""
        if self._start_s is None:
            self._start_s = float(measured.times_s[0])
        times_s = measured.times_s - self._start_s
        reach_s = max(self._reached_s, float(times_s.max()))
        # These run past the last frame. They are divided here, because a kernel would multiply by 1 / STEP_HZ, and
        # that can round a step's end to just after the frame that falls on it.
        ends_s = np.arange(self._step_count + 1, int(reach_s * STEP_HZ) + 3) / STEP_HZ
        steps = np.empty((len(ends_s), STEP_SIZE), np.float32)
        completed = np.empty(len(times_s), np.intp)
        poses = measured.poses.reshape(len(times_s), -1)
        _resample(
            steps,
            completed,
            ends_s,
            self._reached_s,
            times_s,
            poses,
            measured.bins,
            measured.flow,
            _BIN_SUMS,
            self._state,
        )
        count = int(completed[-1])
        self._reached_s = reach_s
        self._step_count += count
        return Resampled(steps[:count], completed)


def split_steps(steps: Float32Array) -> tuple[Float32Array, Float32Array, Float32Array]:
    """Return views of (steps, flow points, FLOW_CHANNELS), (steps, regions, REGION_SIZE) and (steps, HEAD_SIZE)."""
    return (
        steps[:, :REGIONS_AT].reshape(len(steps), len(FLOW_POINTS), FLOW_CHANNELS),
        steps[:, REGIONS_AT:HEAD_AT].reshape(len(steps), len(REGIONS), REGION_SIZE),
        steps[:, HEAD_AT:],
    )


def step_times(first: int, count: int) -> Float64Array:
    """Return the middles of `count` time steps, in seconds after the segment's first frame."""
    return (np.arange(first, first + count) + 0.5) / STEP_HZ


def _read_regions(state: Float64Array, flow: Float32Array, bins: Float32Array, bin_sums: Float32Array) -> None:
    """Write one frame's flow points and regions to the state's current row."""
    current = state[_CURRENT]
    for point in range(len(flow)):
        for channel in range(FLOW_CHANNELS):
            k = point * FLOW_CHANNELS + channel
            current[k] = flow[point, channel]
            if channel <= STEP_V:
                current[k] += state[_PREVIOUS, k]
    for k in range(HEAD_AT - REGIONS_AT):
        current[REGIONS_AT + k] = dot(bin_sums[k % REGION_SIZE], bins[k // REGION_SIZE])


def _read_head(state: Float64Array, pose: Float32Array, is_first_frame: bool) -> None:
    """Write one frame's head pose to the state's current row."""
    current = state[_CURRENT]
    head = state[_CURRENT_HEAD]
    write_head_columns(head, pose)
    for axis in range(2):
        current[HEAD_AT + axis] = state[_PREVIOUS, HEAD_AT + axis]
        if not is_first_frame:
            current[HEAD_AT + axis] += (head[axis] - state[_PREVIOUS_HEAD, axis]) / head[EYE_PX]
        state[_PREVIOUS_HEAD, axis] = head[axis]
    current[HEAD_AT + HEAD_ZOOM] = log(head[EYE_PX])
    for angle in range(HEAD_ZOOM + 1, HEAD_SIZE):
        current[HEAD_AT + angle] = head[angle] * _RADIANS_PER_DEGREE


@kernel
def _resample(
    steps: Float32Array,
    completed: NDArray[np.intp],
    ends_s: Float64Array,
    reached_s: float,
    times_s: Float64Array,
    poses: Float32Array,
    bins: Float32Array,
    flow: Float32Array,
    bin_sums: Float32Array,
    state: Float64Array,
) -> None:
    """Integrate from `reached_s` to the last frame, and write a row of `steps` at each of `ends_s` on the way."""
    previous = state[_PREVIOUS]
    current = state[_CURRENT]
    partial = state[_PARTIAL]
    count = 0
    for t in range(len(times_s)):
        previous_s = reached_s
        frame_s = times_s[t]
        _read_regions(state, flow[t], bins[t], bin_sums)
        _read_head(state, poses[t], frame_s <= 0)
        while reached_s < frame_s:
            stop_s = min(ends_s[count], frame_s)
            # The mean of a straight line over a span is its value in the middle of the span.
            fraction = ((reached_s + stop_s) / 2 - previous_s) / (frame_s - previous_s)
            weight = (stop_s - reached_s) * STEP_HZ
            for k in range(STEP_SIZE):
                partial[k] += weight * (previous[k] + fraction * (current[k] - previous[k]))
            if stop_s == ends_s[count]:
                for k in range(STEP_SIZE):
                    steps[count, k] = partial[k]
                    partial[k] = 0
                count += 1
            reached_s = stop_s
        for k in range(STEP_SIZE):
            previous[k] = current[k]
        completed[t] = count
