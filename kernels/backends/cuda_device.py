"""Finds the GPU, and turns the errors of CuPy and CUDA into one-line messages."""

import ctypes
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from fleeting.kernels.params import BackendError

FULL = "the GPU's memory is full"
IN_USE = "another program has the GPU to itself"
TIMED_OUT = "the GPU was too slow to answer"

# Text that CuPy's messages contain, and what it means in plain words.
_CAUSES = {
    "cudaErrorInsufficientDriver": "NVIDIA's driver is missing, or is too old for this CuPy",
    "cudaErrorNoDevice": "the driver sees no GPU",
    "cudaErrorMemoryAllocation": FULL,
    "CUDA_ERROR_OUT_OF_MEMORY": FULL,
    "Out of memory": FULL,
    "cudaErrorDevicesUnavailable": IN_USE,
    "CUDA_ERROR_DEVICE_UNAVAILABLE": IN_USE,
    "cudaErrorLaunchTimeout": TIMED_OUT,
    "CUDA_ERROR_LAUNCH_TIMEOUT": TIMED_OUT,
}
_CUDA_PACKAGES = ("cupy", "cupyx", "cupy_backends", "cuda")
_CUDA_MESSAGE_PREFIXES = ("cudaError", "CUDA_ERROR_")
MAX_CAUSE_LENGTH = 200  # characters


class GpuBusyError(BackendError):
    """The GPU is full or in use, so the same work may succeed later."""


class GpuInfo(NamedTuple):
    """A card, and the versions of the software that drives it."""

    name: str
    driver: str
    cupy: str
    cuda: str  # the release that CuPy was built for. Its builds for CUDA 12 and 13 have the same version number


def import_cupy() -> Any:
    """Return the `cupy` module. Raise `BackendError` if importing it fails in any way."""
    try:
        import cupy
    except Exception as error:  # for example OSError, where CuPy cannot make its cache folder
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            raise BackendError("CuPy is not installed") from error
        raise BackendError(f"CuPy cannot be imported ({summarize(error)})") from error
    return cupy


def find_gpu() -> GpuInfo:
    """Describe CuPy's current GPU, without taking any of its memory. Raise `BackendError` if there is none."""
    cupy = import_cupy()
    with _translate_startup_errors():
        runtime = cupy.cuda.runtime
        name = runtime.getDeviceProperties(runtime.getDevice())["name"].decode(errors="replace")
        newest_cuda = _format_cuda_version(runtime.driverGetVersion())
        return GpuInfo(
            name=name,
            driver=f"{_read_driver_release()} (CUDA {newest_cuda})",
            cupy=cupy.__version__,
            cuda=_format_cuda_version(runtime.runtimeGetVersion()),
        )


def open_gpu() -> None:
    """Allocate one byte on the current GPU, which shows that it can be used and has memory for a CUDA context."""
    cupy = import_cupy()
    with _translate_startup_errors():
        cupy.empty(1, "uint8")


def _format_cuda_version(number: int) -> str:
    """Turn CUDA's 12040 into "12.4"."""
    return f"{number // 1000}.{number % 1000 // 10}"


@cache
def _read_driver_release() -> str:
    """Return the release of NVIDIA's driver, such as "580.65.06", or "unknown".

    CUDA reports only the newest CUDA version that the driver supports, which many releases have in common. NVIDIA's
    management library, which is installed with the driver, knows the release.
    """
    success = 0
    text = ctypes.create_string_buffer(80)
    try:
        library = ctypes.CDLL("nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1")
        if library.nvmlInit_v2() != success:
            return "unknown"
        status = library.nvmlSystemGetDriverVersion(text, len(text))
        library.nvmlShutdown()
    except (OSError, AttributeError):
        return "unknown"
    return text.value.decode(errors="replace") if status == success else "unknown"


@contextmanager
def _translate_startup_errors() -> Iterator[None]:
    """Turn any error in reaching the GPU into a `BackendError` whose message is only the cause."""
    try:
        yield
    except Exception as error:
        cause = _known_cause(error)
        if cause is None:
            raise BackendError(f"no usable GPU ({summarize(error)})") from error
        if cause in (FULL, IN_USE, TIMED_OUT):
            raise GpuBusyError(cause) from error
        raise BackendError(cause) from error


@contextmanager
def translate_cuda_errors() -> Iterator[None]:
    """Turn any failure of CUDA into a one-line `BackendError`, and let other exceptions through."""
    try:
        yield
    except Exception as error:
        if not _is_cuda_failure(error):
            raise
        raise explain(error, "CUDA stopped") from error


def explain(error: Exception, headline: str) -> BackendError:
    """Return a `BackendError` that gives `headline`, the cause of `error` and the cure, in one line."""
    cause = _known_cause(error)
    if cause in (FULL, IN_USE, TIMED_OUT):
        return GpuBusyError(f"CUDA stopped: {cause}. End what else uses it, or use the cpu backend.")
    if cause is None:
        cause = summarize(error)
    return BackendError(f"{headline}: {cause}. Use the cpu backend.")


def summarize(error: BaseException) -> str:
    """Return one short line of an error's message: of a compiler's log, the first line that reports an error."""
    lines = str(error).strip().splitlines()
    if not lines:
        return type(error).__name__
    line = next((line for line in lines if "error" in line.lower()), lines[0])
    return line.strip().rstrip(".")[:MAX_CAUSE_LENGTH]


def _known_cause(error: Exception) -> str | None:
    first_line = str(error).strip().partition("\n")[0]
    for text, cause in _CAUSES.items():
        if text in first_line:
            return cause
    return None


def _is_cuda_failure(error: Exception) -> bool:
    """Return whether `error` is a failure of the GPU or its software, and not a bug of ours or a full host memory."""
    if _is_cuda_module(type(error).__module__):
        return True
    if isinstance(error, RuntimeError) and str(error).startswith(_CUDA_MESSAGE_PREFIXES):
        return True
    if isinstance(error, RuntimeError | OSError | ImportError):
        # CuPy reports missing headers and libraries, and an unwritable cache, with these built-in types.
        frames = traceback.walk_tb(error.__traceback__)
        return any(_is_cuda_module(frame.f_globals.get("__name__", "")) for frame, _ in frames)
    return False


def _is_cuda_module(name: str) -> bool:
    return name.partition(".")[0] in _CUDA_PACKAGES
