"""The CUDA backend."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.arrays import DeviceArray
from fleeting.kernels.backends import cuda_compiler
from fleeting.kernels.hog3d import cuda as cuda_descriptor
from fleeting.kernels.params import BackendError

BLOCKS = 512  # about as many of the descriptor's as a large GPU runs at once
LONGEST_SLAB = 128  # frames a block. Each also filters a few on both sides, which it does not report
MAX_SLABS = 65535
FULL = "the GPU's memory is full"
_CAUSES = {
    "cudaErrorInsufficientDriver": "NVIDIA's driver is missing, or is too old for this CuPy",
    "cudaErrorNoDevice": "the driver sees no GPU",
    "cudaErrorMemoryAllocation": FULL,
    "cudaErrorDevicesUnavailable": "another program has the GPU to itself",
    "Out of memory": FULL,
}


def cause(error: Exception) -> str:
    said = str(error).strip().partition("\n")[0]
    return next((plain for name, plain in _CAUSES.items() if name in said), f"no usable GPU ({said})")


@cache
def _opened(device: int) -> str:
    """Its name. Taking a byte of it shows that there is room for a context."""
    import cupy

    cupy.empty(1, np.uint8)
    return str(cupy.cuda.runtime.getDeviceProperties(device)["name"].decode())


class CudaQueue:
    """A stream for work and one for uploads, so that several videos, and copies and kernels, run side by side."""

    def __init__(self, cuda: "CudaBackend") -> None:
        self._cuda = cuda
        self._api = cuda.xp.cuda
        self._working, self._uploading = (self._api.Stream(non_blocking=True) for _ in range(2))
        self._event = self._api.Event(disable_timing=True)
        self._graphs: dict[Hashable, Any] = {}

    def upload(self, frames: NDArray[Any], room: DeviceArray) -> DeviceArray:
        self._cuda.copy(room := room[: len(frames)], frames, self._uploading)
        return room

    def start(self, work: Callable[[], None], frames: int, key: Hashable) -> None:
        for earlier in self._api.get_current_stream(), self._uploading:
            self._working.wait_event(earlier.record(self._event))
        with self._working:
            if frames == 1 and key in self._graphs:
                (self._graphs[key] or self._capture(work, key)).launch(self._working)
                return
            if frames == 1:
                self._graphs[key] = None  # it is recorded when it comes again, with nothing left to compile
            work()

    def _capture(self, work: Callable[[], None], key: Hashable) -> Any:
        self._working.begin_capture()
        try:
            work()
        finally:
            graph = self._working.end_capture()
        self._graphs[key] = graph
        return graph

    def wait(self) -> None:
        self._working.synchronize()

    def reset(self) -> None:
        for stream in self._api.get_current_stream(), self._uploading, self._working:
            stream.synchronize()
        self._graphs.clear()


class CudaBackend:
    name = "cuda"
    tile_size = cuda_descriptor.TILE
    teams = 32
    launch = staticmethod(cuda_compiler.launch)

    def __init__(self) -> None:
        try:
            import cupy

            self.device_name = _opened(cupy.cuda.runtime.getDevice())
        except (ImportError, RuntimeError, MemoryError) as error:
            raise BackendError(cause(error)) from error
        self.xp: Any = cupy

    def to_host(self, array: DeviceArray) -> NDArray[Any]:
        return np.asarray(array.get())

    def host_array(self, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
        import cupyx

        return np.asarray(cupyx.empty_pinned(shape, dtype))

    def copy(self, to: DeviceArray, source: DeviceArray, stream: Any = None) -> None:
        runtime = self.xp.cuda.runtime
        stream = stream or self.xp.cuda.get_current_stream()
        places = (a.ctypes.data if isinstance(a, np.ndarray) else a.data.ptr for a in (to, source))
        if to.nbytes:
            runtime.memcpyAsync(*places, to.nbytes, runtime.memcpyDefault, stream.ptr)

    def queue(self) -> Any:
        return CudaQueue(self)

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (MemoryError, RuntimeError) as error:
            if cause(error) != FULL:
                raise
            raise BackendError(f"CUDA stopped: {FULL}. End what else uses it, or use the cpu backend.") from error

    def spread(self, work: Callable[[int, int, int], None], items: int, least: int, most_parts: int = 1) -> None:
        work(0, 0, items)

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
        count = len(histograms)
        slab = max(min(-(-count * len(tiles) // BLOCKS), LONGEST_SLAB), -(-count // MAX_SLABS))
        sizes = map(np.int32, (*cube.shape[1:], first, slab))
        self.launch(
            cuda_descriptor.describe_tiles,
            (len(tiles), -(-count // slab)),
            cuda_descriptor.WARPS,
            cube.reshape(len(cube), -1),
            *sizes,
            tiles,
            weights,
            *taps,
            limits,
            histograms,
            cells,
            **cuda_descriptor.constants(taps, weighted=len(weights) > 1),
        )

    def run(self, function: Callable[..., None], items: int, *arguments: Any, warps: int = 8) -> None:
        self.launch(function, (max(items, 1),), warps, *arguments)
