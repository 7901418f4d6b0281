"""How a study meets GPU faults and bugs. The GPU is a stand-in."""

import json
import shutil
from contextlib import nullcontext
from types import SimpleNamespace

import pandas as pd
import pytest

import fleeting
from fleeting.app import engine as engine_module
from fleeting.app.study import run, tables, tasks
from fleeting.camera.files.recording import HEADER
from fleeting.camera.files.video_writer import write_video
from fleeting.kernels.backends.cpu import CpuBackend
from fleeting.kernels.params import BackendError
from tests.acts import FPS
from tests.app.cli.test_cli import call
from tests.app.test_dask_pool import dask_cluster

pytestmark = pytest.mark.usefixtures("engine")
NAMES = "a", "b", "c"


@pytest.fixture(scope="module")
def videos(frames, tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    for name in NAMES:
        write_video(folder / f"{name}.avi", frames[:60], FPS)
    return folder


def read_runs(out, names=NAMES):
    return [json.loads((out / name / "run.json").read_text()) for name in names]


@pytest.fixture
def chosen_here(monkeypatch):
    """Make "auto" give a reason that only this process knows."""

    def choose(name, notify=None):
        return CpuBackend(), "chosen here" if name == "auto" else "as asked"

    monkeypatch.setattr(engine_module, "choose_backend", choose)
    monkeypatch.setattr(run, "choose_backend", choose)


@pytest.mark.usefixtures("chosen_here")
@pytest.mark.parametrize("jobs", [1, 2])
def test_every_local_worker_gets_the_backend_that_the_command_chose(videos, tmp_path, jobs):
    done = call("analyze", videos, "--out", tmp_path, "--jobs", jobs)
    assert (done.exit_code, done.stdout.count("Backend: ")) == (0, 1)
    assert {(info["backend"], info["backend_reason"]) for info in read_runs(tmp_path)} == {("cpu", "chosen here")}


@pytest.mark.usefixtures("chosen_here")
def test_a_cluster_chooses_the_backend_on_one_of_its_workers(videos, tmp_path):
    with dask_cluster(tmp_path, workers=1) as (address, _):
        done = call("analyze", videos, "--out", tmp_path / "out", "--scheduler", address)
    assert (done.exit_code, done.stdout.count("Cluster: 1 workers")) == (0, 1)
    (reason,) = {info["backend_reason"] for info in read_runs(tmp_path / "out")}
    assert reason not in ("chosen here", "as asked")


@pytest.mark.parametrize(
    ("earlier", "automatic", "asked", "expected"),
    [
        ("cpu", "cuda", "auto", "cpu"),
        ("cuda", "cuda", "auto", "cuda"),
        ("cuda", "cpu", "auto", "cpu"),
        ("cpu", "cuda", "cuda", "cuda"),
    ],
)
def test_a_resumed_study_keeps_its_backend_or_says_that_it_mixes_two(
    videos, tmp_path, monkeypatch, earlier, automatic, asked, expected
):
    def choose(name, notify=None):
        backend = CpuBackend()
        backend.name = automatic if name == "auto" else name
        return backend, "a stand-in"

    def analyze(*options):
        done = call("analyze", videos, "--out", tmp_path, "--jobs", 1, *options)
        assert done.exit_code == 0, done.output
        return done.output

    monkeypatch.setattr(engine_module, "choose_backend", choose)
    monkeypatch.setattr(tasks, "_engine_cache", SimpleNamespace())
    assert "mixes" not in analyze("--backend", earlier)
    shutil.rmtree(tmp_path / "c")
    output = analyze("--backend", asked)
    assert [info["backend"] for info in read_runs(tmp_path)] == [earlier, earlier, expected]
    assert output.count("Backend: ") == output.count(f"Backend: {expected}") == 1
    assert ("mixes" in output) == (earlier != expected)
    assert ("mixes" in analyze()) == (earlier != expected)  # with nothing left to do
    if earlier != expected:
        assert "mixes" not in analyze("--overwrite")
        assert {info["backend"] for info in read_runs(tmp_path)} == {automatic}


@pytest.mark.parametrize(("free_mb", "jobs"), [(80_000, 16), (3500, 4), (100, 1)])
def test_free_gpu_memory_bounds_the_default_number_of_jobs(monkeypatch, free_mb, jobs):
    monkeypatch.setattr(run, "usable_cores", lambda: 32)
    runtime = SimpleNamespace(memGetInfo=lambda: (free_mb * 10**6, 10**11))
    cupy = SimpleNamespace(cuda=SimpleNamespace(runtime=runtime))
    assert run.default_jobs(SimpleNamespace(name="cuda", xp=cupy, translate_errors=nullcontext)) == jobs
    assert run.default_jobs(CpuBackend()) == 16


def test_a_process_whose_gpu_has_failed_gets_no_more_inputs(videos, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise BackendError("CUDA stopped: for good.")

    monkeypatch.setattr(CpuBackend, "run", fail)  # in this process, but not in a fresh one
    done = call("analyze", videos, "--out", tmp_path, "--jobs", 1, "--backend", "cpu")
    assert (done.exit_code, done.stderr) == (1, "error: CUDA stopped: for good.\n")
    assert [info["complete"] for info in read_runs(tmp_path, ["b", "c"])] == [True, True]


@pytest.mark.parametrize(("owner", "function"), [(run, "check_free"), (tasks, "open_input"), (tables, "_Video")])
def test_a_bug_at_any_stage_shows_its_traceback_and_stops_no_other_input(
    videos, tmp_path, monkeypatch, owner, function
):
    original = getattr(owner, function)

    def fail_on_a(first, *others, **keywords):
        if getattr(first, "stem", first) == "a":
            raise ValueError("our bug")
        return original(first, *others, **keywords)

    monkeypatch.setattr(owner, function, fail_on_a)
    done = call("analyze", videos, "--out", tmp_path, "--jobs", 1)
    assert (done.exit_code, done.stderr.count("Traceback"), "in fail_on_a" in done.stderr) == (1, 1, True)
    assert "something went wrong in fleeting itself" in done.stderr.splitlines()[-1]
    assert pd.read_csv(tmp_path / "study_trials.csv").query("measured_s > 0").video.tolist() == ["b", "c"]


@pytest.mark.parametrize("file", ["events.csv", "frames.parquet", "run.json"])
def test_a_damaged_results_folder_is_a_note_in_the_tables(videos, tmp_path, file):
    assert call("analyze", videos, "--out", tmp_path, "--jobs", 1).exit_code == 0
    (tmp_path / "a" / file).write_bytes(b"\xff\x00 damaged")
    assert call("export", tmp_path, "--to", "tables").exit_code == 0
    assert pd.read_csv(tmp_path / "exports/study_trials.csv").note[0].startswith("Not analysed")


def test_a_damaged_session_stops_no_other_input_of_a_study_with_trials(videos, tmp_path):
    with fleeting.Session(videos / "a.avi", out=tmp_path / "sessions", seconds=0.3) as session:
        list(session)
    (session.folder / HEADER).write_text("{")
    (tmp_path / "trials.csv").write_text("trial,start,end\none,0,0.5")
    options = "--out", tmp_path / "out", "--trials", tmp_path / "trials.csv", "--jobs", 1
    done = call("analyze", session.folder, videos / "b.avi", *options)
    assert (done.exit_code, "1 of 2 inputs have results" in done.stdout) == (1, True)
