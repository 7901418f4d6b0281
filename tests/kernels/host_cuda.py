"""Runs the CUDA kernels' own code with no GPU: a host thread for each CUDA thread, and a barrier."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np

from fleeting.kernels.backends.cpu import CpuQueue
from fleeting.kernels.backends.cuda import CudaBackend
from fleeting.kernels.backends.cuda_compiler import WARP, block_names
from fleeting.kernels.backends.portable import rebind

LOCAL_ARRAY = {"local_array": partial(np.zeros, dtype=np.float32)}


class Block:
    """One thread block. It stands in for `cupyx.jit`, and so has its names."""

    def __init__(self, index, grid, threads):
        self.gridDim = SimpleNamespace(x=grid[0], y=grid[-1])
        self.blockIdx = SimpleNamespace(x=index[0], y=index[-1])
        self.threadIdx = threading.local()
        self.barrier = threading.Barrier(threads, timeout=120)
        self.shared = {}
        self.lock = threading.Lock()

    def range(self, *bounds, unroll=None):
        return range(*bounds)

    def syncthreads(self):
        self.barrier.wait()

    def shared_memory(self, dtype, size):
        """Give every thread's nth request the same array, filled with values that spoil a result if they are read."""
        self.threadIdx.allocations += 1
        poison = np.nan if np.dtype(dtype).kind == "f" else 77
        return self.shared.setdefault(self.threadIdx.allocations, np.full(size, poison, dtype))

    def atomic_add(self, array, index, value):
        with self.lock:
            array[index] += value

    def run(self, function, thread, arguments):
        """Run one thread, and return whether it got past every barrier."""
        self.threadIdx.y, self.threadIdx.x = divmod(thread, WARP)
        self.threadIdx.allocations = 0
        try:
            function(*arguments)
        except threading.BrokenBarrierError:
            return False
        except Exception:
            self.barrier.abort()
            raise
        return True


class HostCuda(CudaBackend):
    """The CUDA backend, with NumPy arrays for its memory and with Python threads for its kernels."""

    def __init__(self):
        self.xp = np

    def versions(self):
        return {"cupy": "none", "cuda": "none", "nvidia_driver": "none"}

    def to_host(self, array):
        return array

    def host_array(self, shape, dtype):
        return np.empty(shape, dtype)

    def copy(self, to, source):
        to[...] = source

    def queue(self):
        return CpuQueue(threaded=False)

    def run(self, function, items, *arguments, warps=8):
        # Host threads are slow, and a portable kernel works in a block of any size.
        super().run(function, items, *arguments, warps=min(warps, 3))

    def launch(self, function, grid, warps, *arguments, **constants):
        assert all(size <= self.max_grid_y for size in grid[1:]), "CUDA would refuse this grid"
        with ThreadPoolExecutor(warps * WARP) as pool:
            for index in np.ndindex(grid):
                block = Block(index, grid, warps * WARP)
                bound = rebind(function, lambda callee: callee, block_names(block, warps) | LOCAL_ARRAY | constants, {})
                threads = [pool.submit(block.run, bound, thread, arguments) for thread in range(warps * WARP)]
                finished = [thread.result() for thread in threads]
                assert all(finished), "some threads never reached a barrier"
