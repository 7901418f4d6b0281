"""Brings several results home from the backend in one copy."""

import math
from typing import Any

import numpy as np

from fleeting.kernels.backend import Backend
from fleeting.kernels.spec import DeviceArray, Float32Array

Shape = tuple[int, ...]


class StagingBuffer:
    def __init__(self, backend: Backend, *largest: Shape) -> None:
        self._backend, size = backend, sum(map(math.prod, largest))
        self._there, self._home = backend.xp.empty(size, np.float32), backend.host_array((size,), "float32")

    def divide(self, *shapes: Shape) -> list[DeviceArray]:
        """Room in the backend's memory. The same shapes always get the same places."""
        self._shapes, self._size = shapes, sum(map(math.prod, shapes))
        return self._parts(self._there)

    def send(self) -> None:
        self._backend.copy(self._home[: self._size], self._there[: self._size])

    def opened(self) -> list[Float32Array]:
        """Once it has arrived."""
        return self._parts(self._home[: self._size].copy())

    def _parts(self, flat: DeviceArray) -> list[Any]:
        end = 0
        return [flat[end : (end := end + math.prod(shape))].reshape(shape) for shape in self._shapes]
