import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fleeting
from fleeting.kernels.backends.cpu import CpuBackend
from fleeting.kernels.params import BackendError
from fleeting.kernels.selection import choose_backend
from fleeting.kernels.self_test import measure_synthetic_face
from tests.kernels.helpers import noise, relative_error
from tests.kernels.host_cuda import HostCuda
from tests.kernels.lazy_streams import LazyStreams

ROOT = Path(__file__).resolve().parents[3]


def test_streams_and_graphs_change_no_bit():
    lazy = LazyStreams()
    results = measure_synthetic_face(lazy, 0, np.uint8)
    expected = measure_synthetic_face(CpuBackend(), 0, np.uint8)
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_array_equal(got, want)
    assert lazy.replays > 0


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("cudaErrorInsufficientDriver: CUDA driver version is insufficient", "driver is missing"),
        ("cudaErrorMemoryAllocation: out of memory", "memory is full"),
        ("cudaErrorUnknown: unknown error", "cudaErrorUnknown"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_explained(monkeypatch, message, cause):
    def fail():
        raise RuntimeError(message)

    monkeypatch.setattr(pytest.importorskip("cupy").cuda.runtime, "getDevice", fail)
    backend, reason = choose_backend("auto")
    assert backend.name == "cpu"
    assert cause in reason
    with pytest.raises(BackendError, match=f"{cause}.*use the cpu backend"):
        choose_backend("cuda")


def test_a_gpu_that_fills_up_is_explained():
    full = pytest.importorskip("cupy").cuda.memory.OutOfMemoryError(1 << 20, 1 << 30)
    with pytest.raises(BackendError, match="memory is full"), HostCuda().translate_errors():
        raise full
    with pytest.raises(MemoryError, match="the host's"), HostCuda().translate_errors():
        raise MemoryError("the host's")


@pytest.mark.skipif(sys.platform != "linux", reason="the user's cache is moved by XDG_CACHE_HOME")
def test_a_read_only_package_caches_its_kernels_and_any_cpu_runs_them(tmp_path):
    """A file in the way of __pycache__ stops even root. The generic CPU has no wide vectors and no masked loads."""
    shutil.copytree(ROOT / "kernels", tmp_path / "fleeting" / "kernels", ignore=shutil.ignore_patterns("__pycache__"))
    for module in (ROOT / "fleeting").glob("*.py"):
        shutil.copy(module, tmp_path / "fleeting")
    for package in (tmp_path / "fleeting" / "kernels").rglob("__init__.py"):
        package.with_name("__pycache__").touch()
    cube = noise((9, 50, 75))
    np.save(tmp_path / "cube.npy", cube)
    script = (
        "import numpy as np, fleeting; np.save('bins.npy', fleeting.hog3d(np.load('cube.npy')));"
        "from fleeting.kernels.hog3d.cpu import describe_tiles;"
        "from fleeting.kernels.backends.cpu_compiler import compile_once;"
        "print(len(compile_once(describe_tiles).stats.cache_hits))"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment |= {"XDG_CACHE_HOME": str(tmp_path / "cache"), "NUMBA_CPU_NAME": "generic", "PYTHONPATH": str(tmp_path)}
    hits = [subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment) for _ in range(2)]
    assert list(map(int, hits)) == [0, 1]
    assert relative_error(np.load(tmp_path / "bins.npy"), fleeting.hog3d(cube)) < 1e-3
