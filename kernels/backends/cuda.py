"""The CUDA backend, which runs kernels on an NVIDIA GPU through CuPy.

Importing this module does not import CuPy, so it costs nothing on a machine that has no GPU.
"""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.arrays import DeviceArray
from fleeting.kernels.backends import cuda_compiler
from fleeting.kernels.backends.base import WorkQueue
from fleeting.kernels.backends.cuda_device import find_gpu, import_cupy, open_gpu, translate_cuda_errors


class CudaQueue:
    """A work queue made of two CUDA streams, one for kernels and one for uploads.

    Uploads therefore overlap with kernels, and the queues of several videos run side by side. Launching takes most of
    the time that a single frame needs, so work on one frame is recorded as a CUDA graph and replayed.
    """

    def __init__(self, backend: "CudaBackend") -> None:
        self._backend = backend
        self._cuda = backend.xp.cuda
        self._work_stream = self._cuda.Stream(non_blocking=True)
        self._upload_stream = self._cuda.Stream(non_blocking=True)
        self._ordering_event = self._cuda.Event(disable_timing=True)
        # A thread sleeps while it waits for this event. Waiting for the stream would spin, and take a whole core.
        self._finished_event = self._cuda.Event(block=True, disable_timing=True)
        self._graphs: dict[Hashable, Any] = {}  # None for a key that has been seen only once

    def upload(self, frames: NDArray[Any], buffer: DeviceArray) -> DeviceArray:
        uploaded = buffer[: len(frames)]
        self._backend.copy(uploaded, frames, self._upload_stream)
        return uploaded

    def start(self, work: Callable[[], None], frames: int, key: Hashable) -> None:
        for earlier_stream in self._cuda.get_current_stream(), self._upload_stream:
            self._work_stream.wait_event(earlier_stream.record(self._ordering_event))
        with self._work_stream:
            if frames != 1:
                work()
            elif key not in self._graphs:
                # The first run may compile kernels, which is not allowed while a graph is being recorded.
                self._graphs[key] = None
                work()
            else:
                if self._graphs[key] is None:
                    self._graphs[key] = self._record_graph(work)
                self._graphs[key].launch(self._work_stream)

    def _record_graph(self, work: Callable[[], None]) -> Any:
        """Return the launches and copies that `work` makes as a CUDA graph, without running them."""
        self._work_stream.begin_capture()
        try:
            work()
        finally:
            graph = self._work_stream.end_capture()
        return graph

    def wait(self) -> None:
        self._work_stream.record(self._finished_event).synchronize()

    def reset(self) -> None:
        for stream in self._cuda.get_current_stream(), self._upload_stream, self._work_stream:
            stream.synchronize()
        self._graphs.clear()


class CudaBackend:
    """The `Backend` for CuPy's current GPU. Creating one raises `BackendError` if there is none that can be used."""

    name = "cuda"
    parallel_frames = 32
    warp_size = cuda_compiler.WARP
    max_grid_y = 65535  # CUDA's limit on thread blocks along a grid's second axis

    def __init__(self) -> None:
        self._gpu = find_gpu()
        open_gpu()
        self.device_name = self._gpu.name
        self.xp: Any = import_cupy()

    def versions(self) -> dict[str, str]:
        return {"cupy": self._gpu.cupy, "cuda": self._gpu.cuda, "nvidia_driver": self._gpu.driver}

    def to_host(self, array: DeviceArray) -> NDArray[Any]:
        with self.translate_errors():
            return np.asarray(array.get())

    def host_array(self, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
        import cupyx

        with self.translate_errors():
            return np.asarray(cupyx.empty_pinned(shape, dtype))

    def copy(self, to: DeviceArray, source: DeviceArray, stream: Any = None) -> None:
        if to.nbytes == 0:
            return
        if stream is None:
            stream = self.xp.cuda.get_current_stream()
        runtime = self.xp.cuda.runtime
        runtime.memcpyAsync(_address(to), _address(source), to.nbytes, runtime.memcpyDefault, stream.ptr)

    def queue(self) -> WorkQueue:
        return CudaQueue(self)

    def translate_errors(self) -> AbstractContextManager[None]:
        return translate_cuda_errors()

    def spread(self, work: Callable[[int, int, int], None], items: int, min_per_part: int, max_parts: int = 1) -> None:
        work(0, 0, items)

    def run(self, function: Callable[..., None], items: int, *arguments: Any, warps: int = 8) -> None:
        self.launch(function, (max(items, 1),), warps, *arguments)

    def launch(
        self, function: Callable[..., None], grid: tuple[int, ...], warps: int, *arguments: Any, **constants: Any
    ) -> None:
        """Run a kernel on a `grid` of thread blocks, each of `warps` warps. It is compiled on first use.

        `constants` replace the kernel's globals of the same names: see `cuda_compiler.generate_source`.
        """
        with self.translate_errors():
            compiled = cuda_compiler.compile_kernel(function, warps, arguments, constants)
            compiled(grid, (self.warp_size, warps), arguments)


def _address(array: DeviceArray) -> int:
    """Return the memory address of a NumPy or CuPy array."""
    if isinstance(array, np.ndarray):
        return int(array.ctypes.data)
    return int(array.data.ptr)
