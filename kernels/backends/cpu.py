"""The CPU backend."""

import math
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from fleeting.arrays import DeviceArray
from fleeting.kernels.backends.cpu_compiler import kernel
from fleeting.kernels.hog3d import cpu
from fleeting.kernels.hog3d.binning import HEIGHT, WIDTH
from fleeting.kernels.hog3d.cpu_histogram import QUEUE

FRAMES_APART = 8  # fewer than this are done before another thread has paid for itself
_compiled = cache(kernel)


def read_only(array: DeviceArray) -> DeviceArray:
    """Numba compiles once for writeable arrays and again for read-only ones, so pixels always go in as the latter."""
    view = array.view()
    view.flags.writeable = False
    return view


def aligned(*shape: int) -> DeviceArray:
    """Zeros that start on a cache line."""
    room = np.zeros(math.prod(shape) + cpu.LINE, np.float32)
    return room[-room.ctypes.data // 4 % cpu.LINE :][: math.prod(shape)].reshape(shape)


class CpuQueue:
    """A thread, which works while its caller does something else."""

    def __init__(self, threaded: bool) -> None:
        self._thread = ThreadPoolExecutor(1, "kernels") if threaded else None
        self._running: list[Future[None]] = []

    def upload(self, frames: NDArray[Any], buffer: DeviceArray) -> DeviceArray:
        return read_only(frames)

    def start(self, work: Callable[[], None], frames: int, key: Hashable) -> None:
        if self._thread and (frames >= FRAMES_APART or self._running):
            self._running.append(self._thread.submit(work))
        else:
            work()

    def wait(self) -> None:
        running = self._running
        self._running = []
        for work in running:
            work.result()

    reset = wait


class CpuBackend:
    name = "cpu"
    xp: Any = np
    tile_size = cpu.TILE

    def __init__(self) -> None:
        self.teams: int = numba.config.NUMBA_NUM_THREADS

    def versions(self) -> dict[str, str]:
        return {}

    def to_host(self, array: DeviceArray) -> NDArray[Any]:
        return np.asarray(array)

    def host_array(self, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
        return np.empty(shape, dtype)

    def copy(self, to: DeviceArray, source: DeviceArray) -> None:
        to[...] = source

    def queue(self) -> CpuQueue:
        return CpuQueue(self.teams > 1)

    def translate_errors(self) -> AbstractContextManager[None]:
        return nullcontext()

    def spread(
        self, work: Callable[[int, int, int], None], items: int, min_per_part: int, max_parts: int = 1024
    ) -> None:
        parts = min(self.teams, items // min_per_part, max_parts)
        if parts < 2:
            work(0, 0, items)
            return
        cuts = [items * k // parts for k in range(parts + 1)]
        with ThreadPoolExecutor(parts - 1, "kernels") as pool:
            others = pool.map(work, range(1, parts), cuts[1:], cuts[2:])
            work(0, 0, cuts[1])
            list(others)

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
    ) -> None:
        rows, columns = tiles.max(0)[[HEIGHT, WIDTH]].tolist()
        plane = (rows + len(taps[1]) + 1) * cpu.row_stride(columns, taps[2]) + 4 * cpu.LINE
        cpu.describe_tiles(
            read_only(cube.reshape(-1)),
            cube.shape,
            first,
            tiles,
            weights,
            taps,
            limits,
            histograms,
            cells,
            aligned(cpu.PLANES, plane),
            aligned(QUEUE),
            np.empty(max(map(len, taps)) + 2 * cpu.PAIRS, np.int64),
        )

    def run(self, function: Callable[..., None], items: int, *arguments: Any, warps: int = 8) -> None:
        _compiled(function)(*arguments)
