"""Checks the CUDA backend against the CPU backend, which the tests check against the references.

`benchmarks.gpu` runs these. Each check yields its name, whether it passed (None if it could not run), and a detail.
"""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from fleeting.kernels.params import BackendError
from fleeting.kernels.selection import choose_backend, run_gpu_self_test
from fleeting.kernels.self_test import compare_results, compute_results

SANITIZERS = "memcheck", "racecheck", "synccheck", "initcheck"


def check_kernels(cuda):
    """Make the self-test's comparisons one by one, and check that a second run gives the same bits."""
    expected = compute_results(choose_backend("cpu")[0])
    results = compute_results(cuda)
    for comparison in compare_results(results, expected):
        yield comparison.name, comparison.passed, f"{comparison.error:.0e} from the CPU, of {comparison.tolerance:g}"
    second_run = compare_results(compute_results(cuda), results)
    changed = [comparison.name for comparison in second_run if comparison.error != 0]
    yield "a second run changes no bit", not changed, "; ".join(changed)
    passed, message = run_gpu_self_test()
    yield "the self-test, in its own process", passed, message


def check_pipeline(frames):
    """Check whole analyses on CUDA: against the CPU, in other chunk sizes, in threads, and on a full GPU."""
    # Imported here, so that the sanitizers, which run this module, load only the kernels.
    from benchmarks.harness import analyze_frames
    from fleeting.app.engine import Engine

    frames = frames.copy()
    frames[530:560] = 0  # the face is lost, and found again
    engine = Engine("cuda")
    got = analyze_frames(engine, frames)
    want = analyze_frames(Engine("cpu"), frames)

    if len(want.final) >= 3 and _event_labels(got) == _event_labels(want):
        frames_apart = np.abs(_event_boundaries(got) - _event_boundaries(want)).max()
    else:
        frames_apart = np.inf
    detail = f"{len(got.final)} events, at most {frames_apart} apart"
    yield "events are the CPU's, within a frame", frames_apart <= 1, detail
    yield "statuses are the CPU's", np.array_equal(got.rows[0]["status"], want.rows[0]["status"]), ""

    for size in 1, 7, 200:
        yield f"chunks of {size} change no bit", _are_identical(got, analyze_frames(engine, frames, size)), ""
    with ThreadPoolExecutor(3) as pool:
        concurrent = list(pool.map(lambda size: analyze_frames(Engine("cuda"), frames, size), (1, 64, 2048)))
    yield "three videos at once change no bit", all(_are_identical(got, other) for other in concurrent), ""

    memory = engine.backend.xp.get_default_memory_pool()
    memory.free_all_blocks()
    memory.set_limit(memory.total_bytes() + (1 << 20))
    try:
        analyze_frames(engine, frames)
        message = ""
    except BackendError as error:
        message = str(error)
    memory.set_limit(0)
    yield "a full GPU is named as the cause", "memory is full" in message, message


def _are_identical(a, b):
    return a.rows[0].tobytes() == b.rows[0].tobytes() and repr(a.events) == repr(b.events)


def _event_labels(update):
    return [(event.kind, event.aus) for event in update.final]


def _event_boundaries(update):
    return np.array([(event.onset_frame, event.apex_frame, event.offset_frame) for event in update.final])


def run_sanitizers():
    """Run this module under each of NVIDIA's sanitizers."""
    program = shutil.which("compute-sanitizer")
    if not program:
        yield "compute-sanitizer", None, "it is not on the PATH"
        return

    def run(tool):
        command = [program, "--tool", tool, "--error-exitcode", "1", sys.executable, "-m", __name__]
        process = subprocess.run(command, capture_output=True, text=True, timeout=600)
        name = f"compute-sanitizer {tool}"
        if process.returncode != 0:
            return name, False, process.stdout[:3000] + process.stderr[-1000:]
        return name, True, process.stdout.splitlines()[-1].strip("= ")

    with ThreadPoolExecutor() as pool:
        yield from pool.map(run, SANITIZERS)


def main():
    """Run every kernel for a sanitizer. CuPy's memory pool is off, or it would hide an access to a neighbour."""
    backend, _ = choose_backend("cuda")
    backend.xp.cuda.set_allocator(None)
    print(len(compute_results(backend)), "results")


if __name__ == "__main__":
    main()
