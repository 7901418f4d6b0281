"""Every launch that the backend makes is turned into CUDA C++ by CuPy and built by NVRTC, which needs no GPU."""

from pathlib import Path

import numpy as np
import pytest

from fleeting.kernels.backends import cuda_compiler
from fleeting.kernels.hog3d.descriptor import CellPooler, RegionHistograms
from fleeting.kernels.lbp_top import count_patterns
from fleeting.kernels.pairwise import compare_histograms
from fleeting.kernels.params import DescriptorParams
from fleeting.kernels.tim import mix_frames
from fleeting.kernels.warp import remap
from tests.kernels.host_cuda import HostCuda
from tests.kernels.test_stabilize import POSE, make_head, stabilize

cupy = pytest.importorskip("cupy", reason="CuPy has no wheel for this platform")


class CompilingCuda(HostCuda):
    """Compiles each kernel that is launched, and runs none."""

    def __init__(self):
        super().__init__()
        self.binaries = {}

    def run(self, function, items, *arguments, warps=8):
        self.launch(function, (items,), warps, *arguments)

    def launch(self, function, grid, warps, *arguments, **constants):
        from cuda.bindings import nvrtc
        from cuda.pathfinder import find_nvidia_header_directory

        if function in self.binaries:
            return
        types = cuda_compiler.argument_types(arguments)
        source = cuda_compiler.generate_source(function, warps, types, tuple(constants.items()))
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
        self.binaries[function] = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, self.binaries[function])


@pytest.mark.parametrize(("dtype", "sigma"), [(np.uint8, (1, 1, 1)), (np.uint16, (0, 4, 4))])
def test_the_pipelines_kernels_build(dtype, sigma):
    backend = CompilingCuda()
    frames = np.zeros((1, 32, 32), dtype)
    _, cells = RegionHistograms(backend, (32, 32), frames.dtype, DescriptorParams(sigma), cells=True)(frames, 0, 1)
    CellPooler(backend, np.ones((1, 8, 8), np.float32))(cells)
    stabilize(backend, frames, make_head(), POSE)
    assert len(backend.binaries) == 4
    assert all(backend.binaries.values())


def test_the_other_kernels_build():
    backend = CompilingCuda()
    patches = np.zeros((7, 8, 8), np.float32)
    RegionHistograms(backend, (8, 8), patches.dtype, DescriptorParams())(patches, 0, 1)
    count_patterns(backend, patches[None].astype(np.uint8), (1, 1, 1), 3)
    mix_frames(backend, patches, np.arange(7), np.eye(7, dtype=np.float32))
    remap(backend, patches, patches[:2])
    compare_histograms(backend, patches[0], patches[1])
    assert len(backend.binaries) == 6
    assert all(backend.binaries.values())
