"""A small causal convolutional network over a sliding window of ticks, run by Numba."""

from dataclasses import dataclass

import numpy as np

from fleeting.analysis.spotting.features import FEATURES
from fleeting.analysis.spotting.outputs import OUTPUTS
from fleeting.kernels.cpu_jit import kernel
from fleeting.kernels.spec import Array, Floats
from fleeting.kernels.team import f32, reorders

TAPS = 3
MOST_DILATION = 256


@dataclass(frozen=True)
class Model:
    """Each matrix is (outputs, inputs + 1), with the bias last. A block adds `mix` of relu(`window` of its taps)."""

    entry: Floats
    windows: Floats  # (blocks, width, TAPS * width + 1), the newest tap first
    mixes: Floats  # (blocks, width, width + 1)
    exit: Floats
    dilations: tuple[int, ...]
    calibration: tuple[float, float] = (1.0, 0.0)  # slope and offset, from a brief movement's logit to its confidence's

    def __post_init__(self) -> None:
        blocks, width = len(self.dilations), len(self.entry)
        shapes = (
            (width, FEATURES + 1),
            (blocks, width, TAPS * width + 1),
            (blocks, width, width + 1),
            (OUTPUTS, width + 1),
        )
        if tuple(matrix.shape for matrix in self.matrices) != shapes or len(self.calibration) != 2:
            raise ValueError("its weights do not fit this release's classifier")
        finite = all(np.isfinite(array).all() for array in (*self.matrices, self.calibration))
        if not finite or not blocks or not all(1 <= dilation <= MOST_DILATION for dilation in self.dilations):
            raise ValueError("its weights are damaged")

    @property
    def matrices(self) -> tuple[Floats, Floats, Floats, Floats]:
        return self.entry, self.windows, self.mixes, self.exit


def _apply(out: Array, matrix: Array, values: Array) -> None:
    for i in range(len(out)):
        row, total = matrix[i], f32(0)
        for k in range(len(values)):
            total += row[k] * values[k]
        out[i] = total + row[len(values)]


reorders(_apply)


@kernel
def _run(
    out: Array, features: Array, first: int, entry: Array, windows: Array, mixes: Array, exit: Array,
    dilations: Array, past: Array, scratch: Array,
) -> None:  # fmt: skip
    width, depth = len(entry), past.shape[1]
    state, hidden, change, taps = scratch[0, :width], scratch[1, :width], scratch[2, :width], scratch[3]
    for t in range(len(out)):
        _apply(state, entry, features[t])
        for block in range(len(dilations)):
            for i in range(width):
                past[block, (first + t) % depth, i] = state[i]
            for tap in range(TAPS):
                then = past[block, (first + t - tap * dilations[block]) % depth]
                for i in range(width):
                    taps[tap * width + i] = then[i]
            _apply(hidden, windows[block], taps)
            for i in range(width):
                hidden[i] = max(hidden[i], f32(0))
            _apply(change, mixes[block], hidden)
            for i in range(width):
                state[i] += change[i]
        _apply(out[t], exit, state)


class Network:
    """Sums run in a fixed order, one tick at a time, so chunk sizes change nothing."""

    def __init__(self, model: Model) -> None:
        width, depth = len(model.entry), (TAPS - 1) * max(model.dilations) + 1
        past, scratch = (
            np.zeros((len(model.dilations), depth, width), np.float32),
            np.zeros((4, TAPS * width), np.float32),
        )
        self._arguments = *model.matrices, np.array(model.dilations, np.int64), past, scratch
        self._ticks = 0

    def __call__(self, features: Floats) -> Floats:
        out = np.empty((len(features), OUTPUTS), np.float32)
        _run(out, features, self._ticks, *self._arguments)
        self._ticks += len(features)
        return out
