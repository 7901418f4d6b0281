"""`auto` uses a GPU only after its self-test. A stand-in plays CuPy here, and another plays the GPU in the child."""

import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from fleeting.kernels import selection, self_test
from fleeting.kernels.backends import cpu_compiler
from fleeting.kernels.params import BackendError
from fleeting.kernels.selection import choose_backend, run_gpu_self_test

CHILD = """
from fleeting.kernels import self_test
from fleeting.kernels.backends.cuda_device import translate_cuda_errors
from tests.kernels.lazy_streams import LazyStreams

class Gpu(LazyStreams):
    def translate_errors(self):
        return translate_cuda_errors()

    def run(self, function, items, *arguments, warps=8):
        super().run(function, items, *arguments)
        {after_each_launch}
        if len(self.current) == 1:  # NumPy's own arithmetic does not wait for the default stream, as CuPy's does
            self.current[0].synchronize()

self_test.CudaBackend = Gpu
self_test.main()
"""
PASS = self_test.OUTCOME_PREFIX + self_test.Outcome(True).to_json()
CRASH = "import faulthandler; faulthandler._sigsegv()"


class Machine:
    """A machine whose CuPy sees one card. It counts the self-tests that are announced."""

    def __init__(self, monkeypatch, cache):
        self._monkeypatch = monkeypatch
        self.cache = cache
        self.notices = []
        self.runtime = SimpleNamespace(
            getDevice=lambda: 0,
            getDeviceProperties=lambda device: {"name": b"Test Card"},
            driverGetVersion=lambda: 13010,
            runtimeGetVersion=lambda: 13000,
        )
        self.cupy = SimpleNamespace(
            __version__="14.3.0", cuda=SimpleNamespace(runtime=self.runtime), empty=lambda size, dtype: None
        )
        monkeypatch.setitem(sys.modules, "cupy", self.cupy)
        monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: self.cache)
        monkeypatch.setattr("fleeting.kernels.backends.cuda_device._read_driver_release", lambda: "580.1")
        self.child_runs(f"print({PASS!r})")

    def child_runs(self, script):
        self._monkeypatch.setattr(self_test, "CHILD_ARGUMENTS", ("-c", script))

    def child_tests_a_gpu(self, after_each_launch):
        self.child_runs(CHILD.format(after_each_launch=after_each_launch))

    def choose(self, name="auto"):
        backend, reason = choose_backend(name, self.notices.append)
        assert "\n" not in reason
        return backend.name, reason

    def cached_files(self):
        return list(self.cache.rglob("*.*"))


@pytest.fixture
def machine(monkeypatch, tmp_path):
    return Machine(monkeypatch, tmp_path / "cache")


@pytest.fixture
def no_child(monkeypatch):
    monkeypatch.setattr(self_test, "run_in_child", lambda: pytest.fail("a self-test was started"))


def raiser(error):
    def fail(*_):
        raise error

    return fail


def test_a_gpu_that_passes_is_chosen_and_is_tested_only_once(machine):
    machine.child_tests_a_gpu("pass")
    for _ in range(2):
        assert machine.choose() == ("cuda", "found Test Card, which passed its self-test")
    assert len(machine.notices) == 1
    assert "Testing Test Card" in machine.notices[0]


@pytest.mark.parametrize(
    ("fault", "cause", "cached"),
    [
        ("self.current[-1].enqueue(lambda: arguments[0].flags.writeable and arguments[0].fill(1))", "differed", True),
        ("raise RuntimeError('cudaErrorIllegalAddress: an illegal access')", "cudaErrorIllegalAddress", True),
        ("raise TypeError('a bug\\nof two lines')", "a bug", True),
        ("raise RuntimeError('CUDA_ERROR_OUT_OF_MEMORY: out of memory')", "memory is full", False),
        ("raise RuntimeError('cudaErrorDevicesUnavailable: busy')", "another program", False),
    ],
)
def test_a_faulty_gpu_means_the_cpu(machine, fault, cause, cached):
    machine.child_tests_a_gpu(fault)
    name, reason = machine.choose()
    assert name == "cpu"
    assert reason.startswith("Test Card did not pass its self-test: ")
    assert cause in reason
    assert bool(machine.cached_files()) == cached


@pytest.mark.parametrize(
    ("script", "cause", "cached"),
    [
        (CRASH, "crashed", True),
        (f"print({PASS!r}, flush=True); {CRASH}", "crashed", True),
        ("import os, signal; os.kill(os.getpid(), signal.SIGTERM)", "ended early", False),
        ("import no_such_module", "No module named 'no_such_module'", False),
        ("pass", "ended early", False),
    ],
)
def test_a_child_that_dies_means_the_cpu(machine, monkeypatch, tmp_path, script, cause, cached):
    monkeypatch.chdir(tmp_path)  # where any core dump goes
    machine.child_runs(script)
    name, reason = machine.choose()
    assert name == "cpu"
    assert cause in reason
    assert bool(machine.cached_files()) == cached


def test_a_child_that_hangs_is_killed_and_tried_again_next_time(machine, monkeypatch):
    children = []
    start_child = subprocess.Popen

    def start_and_remember(*arguments, **options):
        children.append(start_child(*arguments, **options))
        return children[-1]

    monkeypatch.setattr(subprocess, "Popen", start_and_remember)
    monkeypatch.setattr(self_test, "TIME_LIMIT_S", 0.5)
    machine.child_runs("import time; time.sleep(600)")
    start = time.monotonic()
    assert machine.choose() == ("cpu", "Test Card did not pass its self-test: it did not finish in 0.5 s")
    assert time.monotonic() - start < 30
    assert children[0].returncode is not None
    assert not machine.cached_files()


def test_a_child_that_cannot_start_means_the_cpu(machine, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "no python"))
    name, reason = machine.choose()
    assert name == "cpu"
    assert "could not be started" in reason


def test_the_real_child_reports_a_cupy_that_cannot_be_imported(tmp_path, monkeypatch):
    (tmp_path / "cupy.py").write_text("raise ImportError('a library is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    assert self_test.run_in_child() == self_test.Outcome(False, "CuPy cannot be imported (a library is missing)")


@pytest.mark.parametrize("error", ["OSError('read-only home')", "ImportError('no library')", "AttributeError('old')"])
def test_any_error_in_importing_cupy_means_the_cpu(no_child, monkeypatch, tmp_path, error):
    (tmp_path / "cupy.py").write_text(f"raise {error}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    backend, reason = choose_backend("auto")
    assert backend.name == "cpu"
    assert reason.startswith("CuPy cannot be imported")
    with pytest.raises(BackendError, match=r"CuPy cannot be imported.*use the cpu backend"):
        choose_backend("cuda")


def test_no_child_is_started_without_cupy(no_child, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert choose_backend("auto")[1] == "CuPy is not installed"
    assert run_gpu_self_test() == (False, "CuPy is not installed")


def test_no_child_is_started_without_a_gpu(machine, no_child):
    machine.runtime.getDevice = raiser(RuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected"))
    assert machine.choose() == ("cpu", "the driver sees no GPU")


def test_a_backend_that_is_named_skips_the_self_test(machine, no_child):
    assert machine.choose("cuda") == ("cuda", "found Test Card")
    assert machine.choose("cpu") == ("cpu", "as asked")


def test_a_gpu_that_passed_but_is_full_today_means_the_cpu(machine):
    machine.choose()
    machine.cupy.empty = raiser(RuntimeError("cudaErrorMemoryAllocation: out of memory"))
    assert machine.choose() == ("cpu", "the GPU's memory is full")


@pytest.mark.parametrize("changed", ["card", "driver", "cupy", "cuda", "kernels"])
def test_any_change_is_tested_again(machine, monkeypatch, changed):
    machine.choose()
    if changed == "card":
        machine.runtime.getDeviceProperties = lambda device: {"name": b"Other Card"}
    elif changed == "driver":
        monkeypatch.setattr("fleeting.kernels.backends.cuda_device._read_driver_release", lambda: "580.2")
    elif changed == "cupy":
        machine.cupy.__version__ = "14.4.0"
    elif changed == "cuda":
        machine.runtime.runtimeGetVersion = lambda: 12090
    else:
        monkeypatch.setattr(cpu_compiler, "source_digest", lambda *_: "edited")
    machine.choose()
    assert len(machine.notices) == 2


@pytest.mark.parametrize("damage", [b"", b"\xff\xfe", b"[]", b'{"passed": "no", "failure": "", "temporary": false}'])
def test_a_damaged_cache_is_replaced(machine, damage):
    machine.choose()
    (file,) = machine.cached_files()
    file.write_bytes(damage)
    for _ in range(2):
        assert machine.choose()[0] == "cuda"
    assert len(machine.notices) == 2


def test_an_unwritable_cache_is_no_error(machine):
    machine.cache.write_text("a file in the folder's place stops even root")
    for _ in range(2):
        assert machine.choose()[0] == "cuda"
    assert len(machine.notices) == 2


def test_a_fresh_test_replaces_a_cached_failure(machine):
    failure = self_test.OUTCOME_PREFIX + self_test.Outcome(False, "no headers").to_json()
    machine.child_runs(f"print({failure!r})")
    assert run_gpu_self_test() == (False, "Test Card did not pass its self-test: no headers")
    machine.child_runs(f"print({PASS!r})")
    name, reason = machine.choose()
    assert name == "cpu"
    assert reason.endswith("no headers; `fleeting doctor` tests it again")
    assert run_gpu_self_test() == (True, "found Test Card, which passed its self-test")
    assert machine.choose()[0] == "cuda"
    assert not machine.notices


def test_backends_give_their_versions(machine):
    assert choose_backend("cpu")[0].versions() == {}
    versions = choose_backend("cuda")[0].versions()
    assert versions == {"cupy": "14.3.0", "cuda": "13.0", "nvidia_driver": "580.1 (CUDA 13.1)"}


def test_the_self_test_is_imported_only_where_there_is_a_gpu():
    script = (
        "import sys, fleeting; fleeting.hog3d, fleeting.lbp_top, fleeting.tim;"
        f"assert {selection.__name__!r} not in sys.modules;"
        f"sys.modules['cupy'] = None; from {selection.__name__} import choose_backend; choose_backend('auto');"
        f"assert {self_test.__name__!r} not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
