"""Every launch that the backend makes is turned into CUDA C++ by CuPy and built by NVRTC, which needs no GPU."""

from pathlib import Path

import numpy as np
import pytest

from fleeting.kernels import cuda_jit
from fleeting.kernels.backend import Describer, Pooler, Steadier
from fleeting.kernels.spec import Descriptor
from tests.kernels.host_cuda import HostCuda
from tests.kernels.test_steadying import POSE, make_head

cupy = pytest.importorskip("cupy", reason="CuPy has no wheel for this platform")


class CompilingCuda(HostCuda):
    def __init__(self):
        super().__init__()
        self.binaries = []

    def launch(self, function, grid, rows, *arguments):
        from cuda.bindings import nvrtc
        from cuda.pathfinder import find_nvidia_header_directory
        from cupyx.jit import _compile, _cuda_types

        types = [
            _cuda_types.CArray(a.dtype, a.ndim, a.flags.c_contiguous, True) if a.ndim else _cuda_types.Scalar(a.dtype)
            for a in arguments
        ]
        plain = cuda_jit.raw_kernel(function, rows)._func
        source = _compile.transpile(plain, ['extern "C"', "__global__"], "cuda", types, _cuda_types.void)
        headers = Path(cupy.__file__).parent / "_core" / "include"
        folders = [headers, *(headers / "cupy" / "_cccl" / name for name in ("cub", "thrust", "libcudacxx"))]
        folders.append(find_nvidia_header_directory("cudart"))
        options = [*source.options, *(f"-I{folder}" for folder in folders)]
        options += ["--std=c++17", "--gpu-architecture=sm_90", "--device-as-default-execution-space", "-ftz=true"]
        code = '#include "cupy/carray.cuh"\n' + source.code
        _, program = nvrtc.nvrtcCreateProgram(code.encode(), b"kernel.cu", 0, [], [])
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
        self.binaries.append(nvrtc.nvrtcGetCUBINSize(program)[1])


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_every_kernel_builds(dtype):
    backend, frames = CompilingCuda(), np.zeros((1, 32, 32), dtype)
    _, cells = Describer(backend, (32, 32), frames.dtype, Descriptor(), cells=True)(frames, 0, 1)
    Pooler(backend, np.ones((1, 8, 8), np.float32))(cells)
    Steadier(backend, make_head(), POSE, 1)(frames, np.empty((1, 48, 32), np.float32))
    assert len(backend.binaries) == 4
    assert min(backend.binaries) > 0
