"""A small causal convolutional network over a sliding window of ticks, run by Numba."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fleeting.analysis.methods.window.features import FEATURES
from fleeting.analysis.methods.window.outputs import OUTPUTS
from fleeting.arrays import DeviceArray, Float32Array
from fleeting.errors import FleetingError
from fleeting.kernels.backends.cpu import aligned
from fleeting.kernels.backends.cpu_compiler import kernel
from fleeting.kernels.backends.portable import f32, load
from fleeting.kernels.backends.simd import WIDTH, store_some

TAPS = 3
MAX_DILATION = 256
PANEL = 4 * WIDTH  # outputs that are summed together
AT_ONCE = 48  # ticks that go through a layer while its weights are in cache


@dataclass(frozen=True)
class Weights:
    """Each matrix is (outputs, inputs + 1), with the bias last. A block adds `mix` of relu(`window` of its taps)."""

    entry: Float32Array
    windows: Float32Array  # (blocks, width, TAPS * width + 1), the newest tap first
    mixes: Float32Array  # (blocks, width, width + 1)
    exit: Float32Array
    dilations: tuple[int, ...]
    calibration: tuple[float, float] = (1.0, 0.0)  # slope and offset, from a brief movement's logit to its confidence's

    def __post_init__(self) -> None:
        blocks = len(self.dilations)
        width = len(self.entry)
        shapes = (
            (width, FEATURES + 1),
            (blocks, width, TAPS * width + 1),
            (blocks, width, width + 1),
            (OUTPUTS, width + 1),
        )
        if tuple(matrix.shape for matrix in self.matrices) != shapes or len(self.calibration) != 2:
            raise FleetingError("its weights do not fit this release's classifier")
        finite = all(np.isfinite(array).all() for array in (*self.matrices, self.calibration))
        if not finite or not blocks or not all(1 <= dilation <= MAX_DILATION for dilation in self.dilations):
            raise FleetingError("its weights are damaged")

    @property
    def matrices(self) -> tuple[Float32Array, Float32Array, Float32Array, Float32Array]:
        return self.entry, self.windows, self.mixes, self.exit

    @cached_property
    def panels(self) -> tuple[Float32Array, ...]:
        """The matrices as (..., panels, inputs + 1, PANEL), which is the order that they are read in."""

        def packed(matrix: Float32Array) -> Float32Array:
            *lead, outputs, inputs = matrix.shape
            out = aligned(*lead, -(-outputs // PANEL), inputs, PANEL)
            for panel, start in enumerate(range(0, outputs, PANEL)):
                part = matrix[..., start : start + PANEL, :].swapaxes(-1, -2)
                out[..., panel, :, : part.shape[-1]] = part
            return np.asarray(out)

        return tuple(map(packed, self.matrices))


def _four(row: DeviceArray, at: int) -> DeviceArray:
    return load(row, at), load(row, at + WIDTH), load(row, at + 2 * WIDTH), load(row, at + 3 * WIDTH)


def _add(sums: DeviceArray, weights: DeviceArray, value: float) -> DeviceArray:
    a, b, c, d = weights
    return sums[0] + a * value, sums[1] + b * value, sums[2] + c * value, sums[3] + d * value


def _put(row: DeviceArray, at: int, sums: DeviceArray) -> None:
    for k in range(4):
        store_some(row, at + k * WIDTH, sums[k], len(row) - at - k * WIDTH)


def _apply(out: DeviceArray, panels: DeviceArray, values: DeviceArray) -> None:
    """Three ticks share each read of the weights. A last one or two are repeated, so all take the very same steps."""
    inputs = values.shape[1]
    last = len(values) - 1
    for index in range(len(panels)):
        panel = panels[index]
        for t in range(0, len(values), 3):
            second = min(t + 1, last)
            third = min(t + 2, last)
            x = values[t]
            y = values[second]
            z = values[third]
            a = b = c = _four(panel, inputs * PANEL)
            for k in range(inputs):
                weights = _four(panel, k * PANEL)
                a = _add(a, weights, x[k])
                b = _add(b, weights, y[k])
                c = _add(c, weights, z[k])
            _put(out[t], index * PANEL, a)
            _put(out[second], index * PANEL, b)
            _put(out[third], index * PANEL, c)


def _copy(out: DeviceArray, values: DeviceArray) -> None:
    for i in range(len(values)):
        out[i] = values[i]


@kernel
def _run(
    out: DeviceArray,
    features: DeviceArray,
    first: int,
    entry: DeviceArray,
    windows: DeviceArray,
    mixes: DeviceArray,
    exit: DeviceArray,
    dilations: DeviceArray,
    past: DeviceArray,
    scratch: DeviceArray,
    all_taps: DeviceArray,
) -> None:
    depth, width = past.shape[1:]
    for start in range(0, len(out), AT_ONCE):
        ticks = min(AT_ONCE, len(out) - start)
        state = scratch[0, :ticks]
        hidden = scratch[1, :ticks]
        change = scratch[2, :ticks]
        taps = all_taps[:ticks]
        _apply(state, entry, features[start : start + ticks])
        for block in range(len(dilations)):
            for t in range(ticks):
                _copy(past[block, (first + start + t) % depth], state[t])
                for tap in range(TAPS):
                    _copy(taps[t, tap * width :], past[block, (first + start + t - tap * dilations[block]) % depth])
            _apply(hidden, windows[block], taps)
            for t in range(ticks):
                for i in range(width):
                    hidden[t, i] = max(hidden[t, i], f32(0))
            _apply(change, mixes[block], hidden)
            for t in range(ticks):
                for i in range(width):
                    state[t, i] += change[t, i]
        _apply(out[start : start + ticks], exit, state)


class Network:
    """Each tick's sums run in the same order, so chunk sizes change nothing."""

    def __init__(self, model: Weights) -> None:
        width = len(model.entry)
        depth = (TAPS - 1) * max(model.dilations) + 1
        room = aligned(len(model.dilations), depth, width), aligned(3, AT_ONCE, width), aligned(AT_ONCE, TAPS * width)
        self._arguments = *model.panels, np.array(model.dilations, np.int64), *room
        self._ticks = 0

    def __call__(self, features: Float32Array) -> Float32Array:
        out = np.empty((len(features), OUTPUTS), np.float32)
        _run(out, features, self._ticks, *self._arguments)
        self._ticks += len(features)
        return out
