"""Every failure of CUDA reaches the caller as a one-line `BackendError`."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pytest

from fleeting.kernels.backends import cuda_device
from fleeting.kernels.backends.cuda import CudaBackend
from fleeting.kernels.backends.cuda_device import GpuBusyError, translate_cuda_errors
from fleeting.kernels.params import BackendError
from tests.kernels.host_cuda import HostCuda

LOG = "kernel.cu(3): warning: unused\nnvrtc: error: invalid value for --gpu-architecture (-arch)\n1 error detected."


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy", reason="CuPy has no wheel for this platform")


def translated(error):
    with pytest.raises(BackendError) as caught, translate_cuda_errors():
        raise error
    assert "\n" not in str(caught.value)
    return caught.value


def test_errors_of_the_runtime_and_the_compiler_are_one_line(cupy):
    assert "cudaErrorIllegalAddress" in str(translated(cupy.cuda.runtime.CUDARuntimeError(700)))
    compile_error = cupy.cuda.compiler.CompileException(LOG, "source", "kernel.cu", ())
    assert "invalid value for --gpu-architecture" in str(translated(compile_error))


def test_the_drivers_out_of_memory_is_a_full_gpu():
    error = translated(RuntimeError("CUDA_ERROR_OUT_OF_MEMORY: out of memory"))
    assert isinstance(error, GpuBusyError)
    assert "memory is full" in str(error)


def test_a_built_in_error_from_inside_cupy_is_translated():
    inside_cupy = {"__name__": "cupy._environment"}
    with pytest.raises(BackendError, match="no headers"), translate_cuda_errors():
        exec("raise RuntimeError('no headers')", inside_cupy)


@pytest.mark.parametrize("error", [RuntimeError("a bug"), IndexError("a bug"), OSError("a full disk")])
def test_other_errors_pass_through(error):
    with pytest.raises(type(error)), translate_cuda_errors():
        raise error


def _fill(out):
    out[0] = 1


def test_a_kernel_that_does_not_compile_is_one_line(cupy, monkeypatch):
    def fail(**_):
        raise cupy.cuda.compiler.CompileException(LOG, "source", "kernel.cu", ())

    monkeypatch.setattr(cupy.cuda.runtime, "getDevice", lambda: 0)
    monkeypatch.setattr(cupy._core.core, "compile_with_cache", fail)
    with pytest.raises(BackendError, match=r"^CUDA cannot compile .*\(-arch\)\. Use the cpu backend\.$"):
        CudaBackend.launch(HostCuda(), _fill, (1,), 1, np.zeros(1, np.float32))


def test_the_drivers_release_is_read_where_its_library_is_installed(monkeypatch):
    def write_release(text, size):
        text.value = b"580.65.06"
        return 0

    def load_nothing(name):
        raise OSError(name)

    read_release = cuda_device._read_driver_release.__wrapped__
    library = SimpleNamespace(nvmlInit_v2=lambda: 0, nvmlSystemGetDriverVersion=write_release, nvmlShutdown=lambda: 0)
    monkeypatch.setattr(ctypes, "CDLL", lambda name: library)
    assert read_release() == "580.65.06"
    monkeypatch.setattr(ctypes, "CDLL", load_nothing)
    assert read_release() == "unknown"
