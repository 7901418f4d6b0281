"""What differs between the CPU and CUDA, and the descriptor as it is driven on both."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from importlib.util import find_spec
from typing import Any, Literal, Protocol, get_args

import numpy as np
from numpy.typing import NDArray

from fleeting.kernels.pooling import add_tiles, pool_cells
from fleeting.kernels.spec import BINS, CELL, TERMS, BackendError, DescriptorParams, DeviceArray, Float32Array, Mask
from fleeting.kernels.tiles import tile

BackendName = Literal["auto", "cpu", "cuda"]
_FRAMES_A_THREAD = 12  # each thread smooths two frames more than it reports
_PIXELS_A_THREAD = 300_000  # less than this is done before a thread has paid for itself


class WorkQueue(Protocol):
    """Runs work beside its caller, one piece after another."""

    def upload(self, frames: NDArray[Any], room: DeviceArray) -> DeviceArray:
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

    def to_host(self, array: DeviceArray) -> NDArray[Any]: ...

    def host_array(self, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
        """Memory that frames go to the backend fastest from."""

    def copy(self, to: DeviceArray, source: DeviceArray) -> None:
        """Between contiguous arrays of one size and type, wherever they lie. It takes its turn, as a launch does."""

    def queue(self) -> WorkQueue: ...

    def translate_errors(self) -> AbstractContextManager[None]:
        """Within this, running out of the device's memory is a `BackendError`."""

    def spread(self, work: Callable[[int, int, int], None], items: int, least: int, most_parts: int = ...) -> None:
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


def choose_backend(name: str) -> tuple[Backend, str]:
    """The backend called `name`, and why it was chosen."""
    if name not in get_args(BackendName):
        raise ValueError(f"backend must be auto, cpu or cuda, not {name!r}")
    reason = "as asked"
    if name != "cpu":
        try:
            if find_spec("cupy") is None:
                raise BackendError("CuPy is not installed")
            from fleeting.kernels.cuda import CudaBackend

            cuda = CudaBackend()
            return cuda, f"found {cuda.device_name}"
        except BackendError as error:
            if name == "cuda":
                cure = "It needs a free NVIDIA GPU, its driver and the cuda12 or cuda13 extra; or use the cpu backend."
                raise BackendError(f"CUDA cannot run here: {error}. {cure}") from error
            reason = str(error)
    from fleeting.kernels.cpu import CpuBackend

    return CpuBackend(), reason


class RegionHistograms:
    """Histograms by region, and optionally cell sums, for frames of one size and type."""

    def __init__(
        self,
        backend: Backend,
        shape: tuple[int, int],
        dtype: np.dtype[Any],
        descriptor: DescriptorParams,
        masks: Sequence[Mask] | None = None,
        cells: bool = False,
    ) -> None:
        if cells and (shape[0] % CELL or shape[1] % CELL):
            raise ValueError(f"cell sums need a height and width that are multiples of {CELL}")
        tiling, put = tile(shape, masks, cells, backend.tile_size), backend.xp.asarray
        along_t, along_y, along_x = map(put, descriptor.taps(dtype))
        self._backend, self.regions = backend, len(tiling.starts) - 1
        self._plan = put(tiling.tiles), put(tiling.weights), (along_t, along_y, along_x), put(descriptor.limits())
        self._starts = put(tiling.starts)
        self._cells = (shape[0] // CELL, shape[1] // CELL) if cells else (1, 1)
        self._least = max(_FRAMES_A_THREAD, _PIXELS_A_THREAD // (shape[0] * shape[1]))

    def __call__(self, cube: DeviceArray, first: int, count: int) -> tuple[DeviceArray, DeviceArray]:
        """(count, regions, 32) and (count, terms, rows, columns), from frame `first`. The cube's ends are repeated."""
        regions, (histograms, cells) = self._backend.xp.empty((count, self.regions, BINS), np.float32), self.room(count)
        self.fill(regions, cube, first, histograms, cells)
        return regions, cells

    def room(self, count: int) -> tuple[DeviceArray, DeviceArray]:
        """For the tiles' histograms and the cells of this many frames."""
        empty = self._backend.xp.empty
        return empty((count, len(self._plan[0]), BINS), np.float32), empty((count, TERMS, *self._cells), np.float32)

    def fill(
        self, regions: DeviceArray, cube: DeviceArray, first: int, histograms: DeviceArray, cells: DeviceArray
    ) -> None:
        def describe(_: int, start: int, stop: int) -> None:
            self._backend.describe(cube, first + start, *self._plan, histograms[start:stop], cells[start:stop])
            self._backend.run(add_tiles, stop - start, regions[start:stop], histograms[start:stop], self._starts)

        self._backend.spread(describe, len(regions), self._least)


class CellPooler:
    """Sums cells into sites, by a (sites, rows, columns) array of weights that is mostly zeros."""

    def __init__(self, backend: Backend, weights: Float32Array) -> None:
        flat = weights.reshape(len(weights), -1)
        sites, members = np.nonzero(flat)
        starts = np.searchsorted(sites, np.arange(len(flat) + 1))
        self._backend, self.sites = backend, len(flat)
        self._matrix = [
            backend.xp.asarray(a) for a in (starts.astype(np.int32), members.astype(np.uint32), flat[flat != 0])
        ]

    def __call__(self, cells: DeviceArray) -> DeviceArray:
        self.fill(out := self._backend.xp.empty((len(cells), self.sites, TERMS), np.float32), cells)
        return out

    def fill(self, out: DeviceArray, cells: DeviceArray) -> None:
        self._backend.run(pool_cells, len(out), out, cells.reshape(len(cells), TERMS, -1), *self._matrix, warps=4)
