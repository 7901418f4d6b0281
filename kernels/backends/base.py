"""What differs between the CPU and CUDA, and the descriptor as it is driven on both.

Brings several results home from the backend in one copy.
"""

import math
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fleeting.arrays import DeviceArray, Float32Array


class WorkQueue(Protocol):
    """Runs work beside its caller, one piece after another."""

    def upload(self, frames: NDArray[Any], buffer: DeviceArray) -> DeviceArray:
        """Contiguous `frames` as the next `start` will see them: at the head of `room`, if they must be copied."""

    def start(self, work: Callable[[], None], frames: int, key: Hashable) -> None:
        """`work` only launches and copies. With the same `key` it does the very same, and may be replayed."""

    def wait(self) -> None: ...

    def reset(self) -> None:
        """Wait for uploads too, and forget every key. Call it before and after changing the arrays that work uses."""


class Backend(Protocol):
    name: str
    xp: Any  # numpy or cupy
    tile_size: tuple[int, int]
    teams: int  # how many frames are worth steadying at once

    def versions(self) -> dict[str, str]:
        """Return the versions of the GPU's software, for run.json. The CPU has none."""

    def to_host(self, array: DeviceArray) -> NDArray[Any]: ...

    def host_array(self, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
        """Memory that frames go to the backend fastest from."""

    def copy(self, to: DeviceArray, source: DeviceArray) -> None:
        """Between contiguous arrays of one size and type, wherever they lie. It takes its turn, as a launch does."""

    def queue(self) -> WorkQueue: ...

    def translate_errors(self) -> AbstractContextManager[None]:
        """Within this, running out of the device's memory is a `BackendError`."""

    def spread(
        self, work: Callable[[int, int, int], None], items: int, min_per_part: int, max_parts: int = ...
    ) -> None:
        """Call work(part, start, stop): on a thread for each `least` items, or once if launches are parallel."""

    def describe(
        self,
        cube: DeviceArray,
        first: int,
        tiles: DeviceArray,
        weights: DeviceArray,
        taps: tuple[DeviceArray, DeviceArray, DeviceArray],
        limits: DeviceArray,
        histograms: DeviceArray,
        cells: DeviceArray,
    ) -> None: ...

    def run(self, function: Callable[..., None], items: int, *arguments: Any, warps: int = ...) -> None:
        """A function that is written for teams (see `team`), and has this many independent items."""


Shape = tuple[int, ...]


class StagingBuffer:
    def __init__(self, backend: Backend, *largest: Shape) -> None:
        self._backend = backend
        size = sum(map(math.prod, largest))
        self._there = backend.xp.empty(size, np.float32)
        self._home = backend.host_array((size,), "float32")

    def divide(self, *shapes: Shape) -> list[DeviceArray]:
        """Room in the backend's memory. The same shapes always get the same places."""
        self._shapes = shapes
        self._size = sum(map(math.prod, shapes))
        return self._parts(self._there)

    def send(self) -> None:
        self._backend.copy(self._home[: self._size], self._there[: self._size])

    def opened(self) -> list[Float32Array]:
        """Once it has arrived."""
        return self._parts(self._home[: self._size].copy())

    def _parts(self, flat: DeviceArray) -> list[Any]:
        end = 0
        return [flat[end : (end := end + math.prod(shape))].reshape(shape) for shape in self._shapes]
