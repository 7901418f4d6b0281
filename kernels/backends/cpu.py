"""The CPU backend, which compiles kernels with Numba and runs them on threads."""

import math
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from fleeting.arrays import DeviceArray
from fleeting.kernels.backends.cpu_compiler import compile_once

CACHE_LINE = 16  # floats
MIN_BACKGROUND_FRAMES = 8  # fewer frames take less time than handing them to another thread does


def read_only(array: DeviceArray) -> DeviceArray:
    """Return a read-only view of an array.

    Numba compiles a kernel once for writeable arrays and again for read-only ones, so pixels always go in read-only.
    """
    view = array.view()
    view.flags.writeable = False
    return view


def aligned_zeros(*shape: int) -> DeviceArray:
    """Return float32 zeros that start on a cache line."""
    size = math.prod(shape)
    padded = np.zeros(size + CACHE_LINE, np.float32)
    start = -padded.ctypes.data // padded.itemsize % CACHE_LINE
    return padded[start : start + size].reshape(shape)


class CpuQueue:
    """A work queue with one background thread. Small pieces of work run at once, on the caller's thread."""

    def __init__(self, threaded: bool) -> None:
        self._executor = ThreadPoolExecutor(1, "kernels") if threaded else None
        self._pending: list[Future[None]] = []

    def upload(self, frames: NDArray[Any], buffer: DeviceArray) -> DeviceArray:
        return read_only(frames)

    def start(self, work: Callable[[], None], frames: int, key: Hashable) -> None:
        # Even a small piece must take its turn behind those that are pending.
        if self._executor and (frames >= MIN_BACKGROUND_FRAMES or self._pending):
            self._pending.append(self._executor.submit(work))
        else:
            work()

    def wait(self) -> None:
        pending = self._pending
        self._pending = []
        for future in pending:
            future.result()

    def reset(self) -> None:
        self.wait()


class CpuBackend:
    """The `Backend` for the CPU. It uses as many threads as NUMBA_NUM_THREADS allows."""

    name = "cpu"
    xp: Any = np

    def __init__(self) -> None:
        self.parallel_frames: int = numba.config.NUMBA_NUM_THREADS

    def versions(self) -> dict[str, str]:
        return {}

    def to_host(self, array: DeviceArray) -> NDArray[Any]:
        return np.asarray(array)

    def host_array(self, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
        return np.empty(shape, dtype)

    def copy(self, to: DeviceArray, source: DeviceArray) -> None:
        to[...] = source

    def queue(self) -> CpuQueue:
        return CpuQueue(threaded=self.parallel_frames > 1)

    def translate_errors(self) -> AbstractContextManager[None]:
        return nullcontext()

    def spread(
        self, work: Callable[[int, int, int], None], items: int, min_per_part: int, max_parts: int = 1024
    ) -> None:
        parts = min(self.parallel_frames, items // min_per_part, max_parts)
        if parts < 2:
            work(0, 0, items)
            return
        edges = [items * part // parts for part in range(parts + 1)]
        with ThreadPoolExecutor(parts - 1, "kernels") as pool:
            others = [pool.submit(work, part, edges[part], edges[part + 1]) for part in range(1, parts)]
            work(0, 0, edges[1])
            for future in others:
                future.result()

    def run(self, function: Callable[..., None], items: int, *arguments: Any, warps: int = 8) -> None:
        compile_once(function)(*arguments)
