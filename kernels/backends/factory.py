"""Opens a backend that the caller has decided on. `kernels.selection` makes that decision for `auto`."""

from fleeting.arrays import DeviceArray
from fleeting.kernels.backends.base import Backend
from fleeting.kernels.backends.cuda import CudaBackend
from fleeting.kernels.params import BackendError


def open_cpu() -> Backend:
    """Return the CPU backend. It is imported only here, because importing Numba is slow."""
    from fleeting.kernels.backends.cpu import CpuBackend

    return CpuBackend()


def open_cuda() -> CudaBackend:
    """Return the CUDA backend, or raise a `BackendError` that says what it needs."""
    try:
        return CudaBackend()
    except BackendError as error:
        cure = "It needs a free NVIDIA GPU, its driver and the cuda12 or cuda13 extra; or use the cpu backend."
        raise BackendError(f"CUDA cannot run here: {error}. {cure}") from error


def backend_for(array: DeviceArray) -> Backend:
    """Return the backend in whose memory `array` lies."""
    if hasattr(array, "__cuda_array_interface__"):
        return open_cuda()
    return open_cpu()
