import pytest

from fleeting.kernels.params import BackendError
from fleeting.kernels.selection import choose_backend
from tests.kernels.host_cuda import HostCuda


@pytest.fixture(params=["cpu", "cuda on host threads", "cuda"])
def backend(request):
    """Run a test on the CPU, on the stand-in for CUDA, and on a real GPU if there is one."""
    if request.param == "cuda on host threads":
        return HostCuda()
    try:
        return choose_backend(request.param)[0]
    except BackendError:
        pytest.skip("no GPU")
