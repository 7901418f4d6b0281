"""A small causal convolutional network over time steps, run by Numba as the steps arrive.

A linear entry layer is followed by residual blocks and a linear exit layer. Each block looks at TAPS time steps, which
lie its dilation apart, and adds `mix(relu(window(taps)))` to the state. `pretrain` has the same network in PyTorch.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.methods.window.features import FEATURES
from fleeting.analysis.methods.window.outputs import OUTPUTS
from fleeting.arrays import Float32Array
from fleeting.errors import FleetingError
from fleeting.kernels.backends.cpu import aligned_zeros
from fleeting.kernels.backends.cpu_compiler import kernel
from fleeting.kernels.backends.portable import f32, load
from fleeting.kernels.backends.simd import WIDTH, store_partial

TAPS = 3
MAX_DILATION = 256
PANEL_WIDTH = 4 * WIDTH  # a layer's outputs are computed this many at a time, in four SIMD vectors
STEPS_PER_PASS = 48  # time steps that go through a layer while its weights are in the cache

_FourVectors: TypeAlias = tuple[Any, Any, Any, Any]


@dataclass(frozen=True)
class Weights:
    """The network's weights. Each matrix is (outputs, inputs + 1), with the bias in its last column.

    The checks raise errors whose messages complete a sentence about the model's file.
    """

    entry: Float32Array  # (width, FEATURES + 1)
    windows: Float32Array  # (blocks, width, TAPS * width + 1), with the newest tap first
    mixes: Float32Array  # (blocks, width, width + 1)
    exit: Float32Array  # (OUTPUTS, width + 1)
    dilations: tuple[int, ...]  # of each block, in time steps
    calibration: tuple[float, float] = (1.0, 0.0)  # slope and offset, from a brief movement's logit to its confidence's

    def __post_init__(self) -> None:
        blocks = len(self.dilations)
        width = len(self.entry)
        expected_shapes = (
            (width, FEATURES + 1),
            (blocks, width, TAPS * width + 1),
            (blocks, width, width + 1),
            (OUTPUTS, width + 1),
        )
        if tuple(matrix.shape for matrix in self.matrices) != expected_shapes or len(self.calibration) != 2:
            raise FleetingError("its weights do not fit this release's classifier")
        finite = all(np.isfinite(array).all() for array in (*self.matrices, self.calibration))
        if not finite or not blocks or not all(1 <= dilation <= MAX_DILATION for dilation in self.dilations):
            raise FleetingError("its weights are damaged")

    @property
    def matrices(self) -> tuple[Float32Array, Float32Array, Float32Array, Float32Array]:
        return self.entry, self.windows, self.mixes, self.exit

    @cached_property
    def panels(self) -> tuple[Float32Array, ...]:
        """The matrices, packed in the order in which the kernel reads them."""
        return tuple(_pack_panels(matrix) for matrix in self.matrices)


class Network:
    """Runs the network on the time steps of one segment, and remembers those that later steps will look back at.

    Each step's sums run in the same order wherever it falls in a batch, so the sizes of the batches change nothing.
    """

    def __init__(self, model: Weights) -> None:
        width = len(model.entry)
        reach = (TAPS - 1) * max(model.dilations) + 1
        self._panels = model.panels
        self._dilations = np.array(model.dilations, np.int64)
        self._past = aligned_zeros(len(model.dilations), reach, width)  # for each block, a ring buffer of its inputs
        self._scratch = aligned_zeros(3, STEPS_PER_PASS, width)
        self._taps = aligned_zeros(STEPS_PER_PASS, TAPS * width)
        self._step_count = 0

    def __call__(self, features: Float32Array) -> Float32Array:
        """Return (steps, OUTPUTS) for the next (steps, FEATURES) inputs."""
        outputs = np.empty((len(features), OUTPUTS), np.float32)
        entry, windows, mixes, exit_layer = self._panels
        _run_network(
            outputs,
            features,
            self._step_count,
            entry,
            windows,
            mixes,
            exit_layer,
            self._dilations,
            self._past,
            self._scratch,
            self._taps,
        )
        self._step_count += len(features)
        return outputs


def _pack_panels(matrix: Float32Array) -> Float32Array:
    """Return (..., outputs, columns) as (..., panels, columns, PANEL_WIDTH), with zeros to fill the last panel."""
    *leading, outputs, columns = matrix.shape
    panels = aligned_zeros(*leading, math.ceil(outputs / PANEL_WIDTH), columns, PANEL_WIDTH)
    for index, start in enumerate(range(0, outputs, PANEL_WIDTH)):
        part = matrix[..., start : start + PANEL_WIDTH, :].swapaxes(-1, -2)
        panels[..., index, :, : part.shape[-1]] = part
    return np.asarray(panels)


def _load_weights(panel: Float32Array, column: int) -> _FourVectors:
    """Return the weights from one input to each of a panel's outputs."""
    at = column * PANEL_WIDTH
    return load(panel, at), load(panel, at + WIDTH), load(panel, at + 2 * WIDTH), load(panel, at + 3 * WIDTH)


def _multiply_add(sums: _FourVectors, weights: _FourVectors, value: float) -> _FourVectors:
    return (
        sums[0] + weights[0] * value,
        sums[1] + weights[1] * value,
        sums[2] + weights[2] * value,
        sums[3] + weights[3] * value,
    )


def _store_sums(row: Float32Array, at: int, sums: _FourVectors) -> None:
    """Write a panel's outputs, as far as the row goes."""
    for k in range(4):
        store_partial(row, at + k * WIDTH, sums[k], len(row) - at - k * WIDTH)


def _apply_layer(outputs: Float32Array, panels: Float32Array, inputs: Float32Array) -> None:
    """Apply a linear layer to each row of `inputs`.

    Three rows share each read of the weights. At the end the last row is repeated to make three, so that every row
    goes through the very same arithmetic.
    """
    columns = inputs.shape[1]
    last = len(inputs) - 1
    for index in range(len(panels)):
        panel = panels[index]
        for first in range(0, len(inputs), 3):
            second = min(first + 1, last)
            third = min(first + 2, last)
            first_inputs = inputs[first]
            second_inputs = inputs[second]
            third_inputs = inputs[third]
            biases = _load_weights(panel, columns)
            first_sums = biases
            second_sums = biases
            third_sums = biases
            for k in range(columns):
                weights = _load_weights(panel, k)
                first_sums = _multiply_add(first_sums, weights, first_inputs[k])
                second_sums = _multiply_add(second_sums, weights, second_inputs[k])
                third_sums = _multiply_add(third_sums, weights, third_inputs[k])
            _store_sums(outputs[first], index * PANEL_WIDTH, first_sums)
            _store_sums(outputs[second], index * PANEL_WIDTH, second_sums)
            _store_sums(outputs[third], index * PANEL_WIDTH, third_sums)


def _copy(destination: Float32Array, source: Float32Array) -> None:
    for i in range(len(source)):
        destination[i] = source[i]


def _gather_taps(taps: Float32Array, past: Float32Array, state: Float32Array, first_step: int, dilation: int) -> None:
    """Add each row of `state` to the ring buffer `past`, and copy the rows that it looks at into `taps`."""
    reach, width = past.shape
    for t in range(len(state)):
        step = first_step + t
        _copy(past[step % reach], state[t])
        for tap in range(TAPS):
            _copy(taps[t, tap * width :], past[(step - tap * dilation) % reach])


@kernel
def _run_network(
    outputs: Float32Array,
    features: Float32Array,
    steps_before: int,
    entry: Float32Array,
    windows: Float32Array,
    mixes: Float32Array,
    exit_layer: Float32Array,
    dilations: NDArray[np.int64],
    past: Float32Array,
    scratch: Float32Array,
    taps_scratch: Float32Array,
) -> None:
    width = past.shape[2]
    for start in range(0, len(outputs), STEPS_PER_PASS):
        count = min(STEPS_PER_PASS, len(outputs) - start)
        state = scratch[0, :count]
        hidden = scratch[1, :count]
        change = scratch[2, :count]
        taps = taps_scratch[:count]
        _apply_layer(state, entry, features[start : start + count])
        for block in range(len(dilations)):
            _gather_taps(taps, past[block], state, steps_before + start, dilations[block])
            _apply_layer(hidden, windows[block], taps)
            for t in range(count):
                for i in range(width):
                    hidden[t, i] = max(hidden[t, i], f32(0))
            _apply_layer(change, mixes[block], hidden)
            for t in range(count):
                for i in range(width):
                    state[t, i] += change[t, i]
        _apply_layer(outputs[start : start + count], exit_layer, state)
