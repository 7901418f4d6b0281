"""TO BE DESCRIBED."""

from importlib.util import find_spec
from typing import Literal, get_args

from fleeting.errors import FleetingError
from fleeting.kernels.backends.base import Backend
from fleeting.kernels.params import BackendError

BackendName = Literal["auto", "cpu", "cuda"]


def choose_backend(name: str) -> tuple[Backend, str]:
    """The backend called `name`, and why it was chosen."""
    if name not in get_args(BackendName):
        raise FleetingError(f"backend must be auto, cpu or cuda, not {name!r}")
    reason = "as asked"
    if name != "cpu":
        try:
            if find_spec("cupy") is None:
                raise BackendError("CuPy is not installed")
            from fleeting.kernels.backends.cuda import CudaBackend

            cuda = CudaBackend()
            return cuda, f"found {cuda.device_name}"
        except BackendError as error:
            if name == "cuda":
                cure = "It needs a free NVIDIA GPU, its driver and the cuda12 or cuda13 extra; or use the cpu backend."
                raise BackendError(f"CUDA cannot run here: {error}. {cure}") from error
            reason = str(error)
    from fleeting.kernels.backends.cpu import CpuBackend

    return CpuBackend(), reason
