"""The interface that the CPU and CUDA backends have in common.

"Host" means the computer's main memory, and "device" the backend's own. On the CPU backend they are the same.
"""

import math
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fleeting.arrays import DeviceArray, Float32Array

Shape = tuple[int, ...]


class WorkQueue(Protocol):
    """Runs pieces of work in order, while the caller does something else."""

    def upload(self, frames: NDArray[Any], buffer: DeviceArray) -> DeviceArray:
        """Return contiguous `frames` as a device array that the next `start` may read.

        If they must be copied, they go to the start of `buffer`.
        """

    def start(self, work: Callable[[], None], frames: int, key: Hashable) -> None:
        """Queue `work`, which processes this many frames.

        `work` may only launch kernels and copy arrays. Work with the same `key` must do exactly the same, because the
        queue may replay a recording of it without calling it.
        """

    def wait(self) -> None:
        """Wait until all the work that was started is done."""

    def reset(self) -> None:
        """Wait for work and uploads, and forget every key. Call it before and after replacing arrays that work uses."""


class Backend(Protocol):
    """Holds arrays and runs kernels, on the CPU or on a GPU."""

    name: str  # "cpu" or "cuda"
    xp: Any  # the module that makes device arrays: numpy or cupy
    parallel_frames: int  # how many frames are worth stabilizing at once

    def versions(self) -> dict[str, str]:
        """Return the versions of the GPU's software, for run.json. The CPU has none."""

    def to_host(self, array: DeviceArray) -> NDArray[Any]:
        """Return a device array as a NumPy array. On the CPU this is not a copy."""

    def host_array(self, shape: Shape, dtype: str) -> NDArray[Any]:
        """Return an uninitialized host array in the memory that uploads are fastest from (pinned memory, on CUDA)."""

    def copy(self, to: DeviceArray, source: DeviceArray) -> None:
        """Copy between contiguous arrays of one size and type, on the host or the device, in order with launches."""

    def queue(self) -> WorkQueue:
        """Return a new work queue."""

    def translate_errors(self) -> AbstractContextManager[None]:
        """Return a context in which any failure of the device is raised as a one-line `BackendError`."""

    def spread(
        self, work: Callable[[int, int, int], None], items: int, min_per_part: int, max_parts: int = ...
    ) -> None:
        """Split `items` into consecutive parts, and call `work(part, start, stop)` for each.

        The CPU gives each part a thread. CUDA makes one part, since its launches are parallel already.
        """

    def run(self, function: Callable[..., None], items: int, *arguments: Any, warps: int = ...) -> None:
        """Compile and run a portable kernel (see `portable`) that has this many independent items.

        On CUDA each item gets a thread block of `warps` warps.
        """


class StagingBuffer:
    """Brings several float32 results from the device to the host in one copy."""

    def __init__(self, backend: Backend, *largest_shapes: Shape) -> None:
        self._backend = backend
        capacity = sum(map(math.prod, largest_shapes))
        self._on_device = backend.xp.empty(capacity, np.float32)
        self._on_host = backend.host_array((capacity,), "float32")

    def divide(self, *shapes: Shape) -> list[DeviceArray]:
        """Return device arrays of these shapes for kernels to fill. The same shapes always get the same addresses."""
        self._shapes = shapes
        self._size = sum(map(math.prod, shapes))
        return self._split(self._on_device)

    def send(self) -> None:
        """Start to copy the arrays of the last `divide` to the host."""
        self._backend.copy(self._on_host[: self._size], self._on_device[: self._size])

    def receive(self) -> list[Float32Array]:
        """Return copies of the arrays that were sent. Call it only after waiting for the queue."""
        return self._split(self._on_host[: self._size].copy())

    def _split(self, flat: DeviceArray) -> list[Any]:
        arrays = []
        start = 0
        for shape in self._shapes:
            stop = start + math.prod(shape)
            arrays.append(flat[start:stop].reshape(shape))
            start = stop
        return arrays
