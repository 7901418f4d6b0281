"""The definition of the network's forward pass, written for any array library.

Training runs `forward` on PyTorch tensors. `run_with_numpy` runs the same function on NumPy arrays, which is how the
fast Numba version in `network.py` is tested against it on machines that have no PyTorch.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fleeting.analysis.methods.window.network import TAPS, Weights
from fleeting.arrays import Float32Array, Float64Array

# A function from one (examples, steps, channels) array to another, in NumPy or in PyTorch.
Layer = Callable[[Any], Any]


@dataclass(frozen=True)
class Layers:
    """The network's linear layers, named as in `Weights`. Each residual block has a window, a mix and a dilation."""

    entry: Layer
    windows: Iterable[Layer]
    mixes: Iterable[Layer]
    exit: Layer
    dilations: Sequence[int]


@dataclass(frozen=True)
class Operations:
    """What the forward pass needs from an array library, besides slicing and addition."""

    pad_start: Callable[[Any, int], Any]  # puts this many steps of zeros before the first
    join_channels: Callable[[list[Any]], Any]
    relu: Layer


def forward(layers: Layers, operations: Operations, features: Any) -> Any:
    """Return the (examples, steps, outputs) logits for (examples, steps, FEATURES) inputs.

    Each residual block is a causal dilated convolution. It reads the state at the current step and at TAPS - 1 earlier
    ones, `dilation` steps apart. Before the first step, the state is zero.
    """
    step_count = features.shape[1]
    state = layers.entry(features)
    for window, mix, dilation in zip(layers.windows, layers.mixes, layers.dilations, strict=True):
        history = (TAPS - 1) * dilation
        padded = operations.pad_start(state, history)
        taps = []
        for tap in range(TAPS):  # the newest first
            start = history - tap * dilation
            taps.append(padded[:, start : start + step_count])
        hidden = operations.relu(window(operations.join_channels(taps)))
        state = state + mix(hidden)
    return layers.exit(state)


_NUMPY_OPERATIONS = Operations(
    pad_start=lambda state, count: np.pad(state, ((0, 0), (count, 0), (0, 0))),
    join_channels=lambda parts: np.concatenate(parts, axis=-1),
    relu=lambda values: np.maximum(values, 0),
)


def run_with_numpy(weights: Weights, features: Float32Array) -> Float64Array:
    """Return the (steps, OUTPUTS) logits for one segment's (steps, FEATURES) inputs, computed in double precision."""
    layers = Layers(
        entry=_numpy_layer(weights.entry),
        windows=[_numpy_layer(matrix) for matrix in weights.windows],
        mixes=[_numpy_layer(matrix) for matrix in weights.mixes],
        exit=_numpy_layer(weights.exit),
        dilations=weights.dilations,
    )
    return np.asarray(forward(layers, _NUMPY_OPERATIONS, features[None].astype(np.float64))[0])


def _numpy_layer(matrix: Float32Array) -> Layer:
    """Return the linear layer of an (outputs, inputs + 1) matrix whose last column is the bias."""
    return lambda values: values @ matrix[:, :-1].T + matrix[:, -1]
