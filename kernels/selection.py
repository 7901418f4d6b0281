"""Chooses between the CPU and CUDA.

`auto` never trusts an untested GPU. It picks CUDA only once the card has passed the self-test (see `self_test`). The
outcome is kept in the user's cache folder, so the test runs again only when the card, its driver, CuPy or fleeting's
kernels change.
"""

import hashlib
import json
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from fleeting.errors import FleetingError
from fleeting.kernels.backends.base import Backend
from fleeting.kernels.backends.cuda import CudaBackend
from fleeting.kernels.backends.cuda_device import GpuInfo, find_gpu
from fleeting.kernels.backends.factory import open_cpu, open_cuda
from fleeting.kernels.params import BackendError

if TYPE_CHECKING:
    from fleeting.kernels.self_test import Outcome

BackendName = Literal["auto", "cpu", "cuda"]
Notify = Callable[[str], None]

log = logging.getLogger(__name__)


def choose_backend(name: str, notify: Notify = log.info) -> tuple[Backend, str]:
    """Return the backend called `name`, and one line that says why it was chosen.

    "cuda" skips the self-test, and raises `BackendError` if there is no usable GPU. "auto" falls back to the CPU
    whatever is wrong with the GPU. It calls `notify` with a message before it starts a self-test, which takes a while.
    """
    if name not in get_args(BackendName):
        raise FleetingError(f"backend must be auto, cpu or cuda, not {name!r}")
    if name == "cpu":
        return open_cpu(), "as asked"
    if name == "cuda":
        cuda = open_cuda()
        return cuda, f"found {cuda.device_name}"
    try:
        return _open_tested_gpu(notify)
    except BackendError as error:
        return open_cpu(), str(error)


def run_gpu_self_test(notify: Notify = log.info) -> tuple[bool, str]:
    """Test the GPU afresh, and return whether it passed and a one-line message. With no GPU, the message says why.

    The outcome replaces the cached one, so `auto` follows it.
    """
    try:
        gpu = find_gpu()
    except BackendError as error:
        return False, str(error)
    outcome = _test_and_cache(gpu, notify)
    return outcome.passed, _describe_outcome(gpu, outcome)


def _open_tested_gpu(notify: Notify) -> tuple[Backend, str]:
    """Return the CUDA backend and the reason for choosing it, or raise a `BackendError` with the reason not to."""
    gpu = find_gpu()
    outcome = _read_cache(gpu)
    if outcome is None:
        outcome = _test_and_cache(gpu, notify)
    elif not outcome.passed:
        raise BackendError(f"{_describe_outcome(gpu, outcome)}; `fleeting doctor` tests it again")
    if not outcome.passed:
        raise BackendError(_describe_outcome(gpu, outcome))
    # This process opens the GPU only after the test, since some GPUs admit one process at a time.
    return CudaBackend(), _describe_outcome(gpu, outcome)


def _describe_outcome(gpu: GpuInfo, outcome: "Outcome") -> str:
    if outcome.passed:
        return f"found {gpu.name}, which passed its self-test"
    return f"{gpu.name} did not pass its self-test: {outcome.failure}"


def _test_and_cache(gpu: GpuInfo, notify: Notify) -> "Outcome":
    """Run the self-test, and cache its outcome unless another try might end differently."""
    from fleeting.kernels.self_test import run_in_child

    notify(f"Testing {gpu.name} against the CPU. This may take a minute or two.")
    outcome = run_in_child()
    if not outcome.temporary:
        _write_cache(gpu, outcome)
    return outcome


def _cache_file(gpu: GpuInfo) -> Path:
    """Return the file for this card, driver and CuPy, and for this version of the kernels."""
    from platformdirs import user_cache_path

    from fleeting.kernels.backends.cpu_compiler import source_digest

    key = json.dumps([*gpu, source_digest("kernels")])
    digest = hashlib.sha256(key.encode()).hexdigest()[:16]
    return user_cache_path("fleeting", appauthor=False) / "gpu_self_test" / f"{digest}.json"


def _read_cache(gpu: GpuInfo) -> "Outcome | None":
    """Return the cached outcome, or None if it is missing, unreadable or damaged."""
    from fleeting.kernels.self_test import Outcome

    try:
        return Outcome.from_json(_cache_file(gpu).read_text(encoding="utf-8"))
    except (OSError, ValueError, RuntimeError):  # the last where the user has no home folder
        return None


def _write_cache(gpu: GpuInfo, outcome: "Outcome") -> None:
    """Cache an outcome if possible. Where the folder is unwritable, the test simply runs again next time."""
    with suppress(OSError, RuntimeError):
        file = _cache_file(gpu)
        file.parent.mkdir(parents=True, exist_ok=True)
        unfinished = file.with_suffix(f".{os.getpid()}.tmp")
        try:
            unfinished.write_text(outcome.to_json(), encoding="utf-8")
            unfinished.replace(file)
        finally:
            unfinished.unlink(missing_ok=True)
