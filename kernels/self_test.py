"""Tests a GPU by running every kernel on it and on the CPU, and comparing the results.

`run_in_child` runs the test in a process of its own, so that a crash or a hang of the GPU cannot harm the caller. That
process runs this module, and prints its outcome as one line.
"""

import faulthandler
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleeting.kernels.backends.base import Backend
from fleeting.kernels.backends.cuda import CudaBackend
from fleeting.kernels.backends.cuda_device import GpuBusyError, summarize
from fleeting.kernels.backends.factory import open_cpu
from fleeting.kernels.batch import BatchProcessor
from fleeting.kernels.hog3d.descriptor import describe_frames
from fleeting.kernels.lbp_top import count_patterns
from fleeting.kernels.pairwise import compare_histograms
from fleeting.kernels.params import CELL, GAIN, TERMS, DescriptorParams, HeadModel, Mask
from fleeting.kernels.tim import mix_frames, tim_matrix
from fleeting.kernels.warp import remap

TIME_LIMIT_S = 300.0  # nearly all of the test's time goes on compiling the kernels, for the GPU and for the CPU
KILL_WAIT_S = 5.0
CHILD_ARGUMENTS = ("-m", "fleeting.kernels.self_test")
OUTCOME_PREFIX = "self-test outcome: "

# The largest difference from the CPU that passes, as a fraction of the result's Euclidean norm. The backends round
# differently, and a gradient on the edge between two bins may fall in either. Counts must be equal. For scale, rounding
# alone puts the CPU's poses 7e-8 from those of the float64 reference, its histograms 2e-4 and its pooled sums 6e-5.
TOLERANCES = {
    "hog3d": 3e-3,
    "lbp_top": 0.0,
    "tim": 1e-5,
    "remap": 1e-3,
    "pairwise": 1e-5,
    "poses": 1e-5,
    "gains": 1e-4,
    "histograms": 3e-3,
    "pooled sums": 2e-3,
}

# The synthetic face has the sizes of a real one.
PATCH_SHAPE = (176, 128)
REGION_COUNT = 12
FLOW_POINT_COUNT = 60
FRAME_COUNT = 20
BATCH_FRAMES = 9  # the rest go one at a time, as in a live session

Results = dict[tuple[str, str], NDArray[Any]]  # by the quantity, which is a key of TOLERANCES, and the test case


class Outcome(NamedTuple):
    """How a self-test ended."""

    passed: bool
    failure: str = ""  # one line
    temporary: bool = False  # whether another try might pass, as when the GPU was full

    def to_json(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def from_json(cls, text: str) -> "Outcome":
        """Read what `to_json` wrote. Raise ValueError for anything else."""
        match json.loads(text):
            case {"passed": bool(passed), "failure": str(failure), "temporary": bool(temporary)}:
                return cls(passed, failure, temporary)
        raise ValueError("not the outcome of a self-test")


class Comparison(NamedTuple):
    """How far one result is from the CPU's, as a fraction of its size."""

    name: str
    error: float
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance  # false for NaN


def run_in_child() -> Outcome:
    """Run the self-test in a child process, and return its outcome within the time limit, whatever the child does."""
    try:
        with tempfile.TemporaryFile() as output:
            exit_code = _run_child(output)
            output.seek(0)
            lines = output.read().decode(errors="replace").strip().splitlines()
    except subprocess.TimeoutExpired:
        return Outcome(False, f"it did not finish in {TIME_LIMIT_S:g} s", temporary=True)
    except OSError as error:
        return Outcome(False, f"it could not be started ({summarize(error)})", temporary=True)
    return _read_outcome(exit_code, lines)


def _run_child(output: IO[bytes]) -> int:
    """Run the child to its end and return its exit code, or kill it and raise `TimeoutExpired`."""
    # The child must import the same fleeting as this process. -P keeps the working folder off its path.
    child = subprocess.Popen(
        [sys.executable, "-P", *CHILD_ARGUMENTS],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=subprocess.STDOUT,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
    try:
        return child.wait(TIME_LIMIT_S)
    finally:
        child.kill()
        with suppress(subprocess.TimeoutExpired):  # a process that is stuck inside the driver may never end
            child.wait(KILL_WAIT_S)


def _read_outcome(exit_code: int, lines: list[str]) -> Outcome:
    """Return the outcome that the child printed. A pass counts only if the child also ended cleanly."""
    for line in lines:
        _, prefix, text = line.partition(OUTCOME_PREFIX)
        if prefix:
            with suppress(ValueError):
                outcome = Outcome.from_json(text)
                if exit_code == 0 or not outcome.passed:
                    return outcome
    if _is_crash(exit_code):
        return Outcome(False, f"it crashed (exit code {exit_code})")
    failure = f"it ended early (exit code {exit_code})"
    if lines and OUTCOME_PREFIX not in lines[-1]:
        failure += f": {lines[-1].strip()[:200]}"
    return Outcome(False, failure, temporary=True)


def _is_crash(exit_code: int) -> bool:
    """Return whether a process died of its own fault, and was not stopped by the user or for lack of memory."""
    if sys.platform == "win32":
        access_violation, illegal_instruction, abort = 0xC0000005, 0xC000001D, 0xC0000409
        return exit_code in (access_violation, illegal_instruction, abort)
    return -exit_code in (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT)


def run_here() -> Outcome:
    """Run the self-test in this process. Every exception becomes a failure."""
    try:
        cuda = CudaBackend()
        with cuda.translate_errors():
            results = compute_results(cuda)
        comparisons = compare_results(results, compute_results(open_cpu()))
    except Exception as error:
        # A full disk or a full host memory says nothing about the GPU.
        causes = (error, error.__cause__)
        temporary = any(isinstance(cause, GpuBusyError | MemoryError | OSError) for cause in causes)
        return Outcome(False, summarize(error), temporary)
    for comparison in comparisons:
        if not comparison.passed:
            difference = f"{comparison.error:.1e}, where {comparison.tolerance:g} is allowed"
            return Outcome(False, f"{comparison.name} differed from the CPU's by {difference}")
    return Outcome(True)


def compare_results(results: Results, expected: Results) -> list[Comparison]:
    """Compare each of a backend's results with the CPU's."""
    comparisons = []
    for (quantity, case), want in expected.items():
        got = results[quantity, case]
        if got.shape == want.shape:
            error = float(np.linalg.norm(got.astype(float) - want) / np.linalg.norm(want))
        else:
            error = np.inf
        comparisons.append(Comparison(f"{quantity} ({case})", error, TOLERANCES[quantity]))
    return comparisons


def compute_results(backend: Backend) -> Results:
    """Run every kernel on fixed synthetic inputs, and return the results in host memory."""
    results = _run_single_kernels(backend)
    for case, halvings, dtype in ("8-bit face", 0, np.uint8), ("large 16-bit face", 2, np.uint16):
        fits, histograms, sums = measure_synthetic_face(backend, halvings, dtype)
        results["poses", case] = fits[:, :GAIN]
        results["gains", case] = fits[:, GAIN]
        results["histograms", case] = histograms
        for term in range(TERMS):  # one by one, since their sizes differ by orders of magnitude
            results["pooled sums", f"{case}, term {term}"] = sums[..., term]
    return results


def _run_single_kernels(backend: Backend) -> Results:
    """Run the kernels that are called outside a batch, on small inputs of awkward sizes."""
    rng = np.random.default_rng(1)
    upload = backend.xp.asarray
    pixels = rng.integers(0, 256, (11, 67, 45), np.uint8)
    floats = rng.random((7, 33, 50), np.float32)
    clips = np.stack([pixels, pixels[::-1]])
    wide_filters = DescriptorParams((2, 4, 0.5), threshold=0.001, no_change_deg=12)
    interpolation = tim_matrix(7, 10).astype(np.float32)
    coordinates = 60 * floats[:2] - 5  # some lie outside the image
    on_device = {
        ("hog3d", "8-bit"): describe_frames(backend, pixels, DescriptorParams()),
        ("hog3d", "16-bit, wide filters"): describe_frames(backend, pixels.astype(np.uint16) * 257, wide_filters),
        ("lbp_top", "two clips"): count_patterns(backend, upload(clips), (3, 2, 2), 3),
        ("tim", "7 frames to 10"): mix_frames(backend, upload(floats), np.arange(7), interpolation),
        ("remap", "random map"): remap(backend, upload(floats), upload(coordinates)),
    }
    results = {key: backend.to_host(array) for key, array in on_device.items()}
    results["pairwise", "33 rows"] = compare_histograms(backend, upload(floats[0]), upload(floats[1]))
    return results


def measure_synthetic_face(backend: Backend, halvings: int, dtype: type[np.unsignedinteger[Any]]) -> list[NDArray[Any]]:
    """Pass a moving texture through a `BatchProcessor`, and return each frame's fit, histograms and pooled sums.

    The texture is so large that it must be halved `halvings` times.
    """
    rng = np.random.default_rng(0)
    zoom = 2**halvings
    height, width = PATCH_SHAPE
    frames = _render_texture(zoom, dtype)
    head = HeadModel(
        depth=rng.random(PATCH_SHAPE, np.float32) / 50,
        weights=np.pad(np.ones((height // 2 - 2, width // 2 - 2), np.float32), 1),
        origin=((width - 1) / 2, (height - 1) / 2),
        eye_px=64,
        halvings=halvings,
        key_period=3,
        tolerances=(0.6, 0.15),
    )
    pose = zoom * np.array([[70, 0, 0, 100], [0, 70, 0, 120]], np.float32)
    masks = [Mask(3 + 9 * k, 70 - 5 * k, rng.random((41, 50), np.float32) / 1000) for k in range(REGION_COUNT)]
    windows = rng.random((FLOW_POINT_COUNT, height // CELL, width // CELL), np.float32)
    windows *= windows > 0.98
    windows /= CELL**2 * windows.sum((1, 2), keepdims=True)

    processor = BatchProcessor(backend, head, pose, 1 / np.iinfo(dtype).max, frames[0])
    processor.set_layout(DescriptorParams(), masks, windows)
    results = []
    for batch in _split_into_batches(frames):
        processor.start(batch)
        result = processor.result()
        results.append((result.new_fits, result.bins, result.sums))
    processor.close()
    return [np.concatenate(parts) for parts in zip(*results, strict=True)]


def _render_texture(zoom: int, dtype: type[np.unsignedinteger[Any]]) -> NDArray[Any]:
    """Return frames of a wavy texture that drifts as a head does, and deforms so that stabilizing leaves motion."""
    t, rows, columns = np.ogrid[:FRAME_COUNT, : 240 * zoom, : 200 * zoom]
    y = rows / zoom + 0.1 * t
    x = columns / zoom - 0.2 * t
    level = 0.5 + 0.2 * np.sin(x / 3 + np.sin(y / 7 + t / 20)) + 0.2 * np.cos(y / 4 + np.sin(x / 9 - t / 20))
    return np.asarray(level * np.iinfo(dtype).max).astype(dtype)


def _split_into_batches(frames: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Yield one batch, then single frames, which CUDA replays as a graph, then the empty batch that ends a segment."""
    yield frames[:BATCH_FRAMES]
    for index in range(BATCH_FRAMES, len(frames)):
        yield frames[index : index + 1]
    yield frames[:0]


def main() -> None:
    """Run the self-test as the child process, and print its outcome."""
    faulthandler.dump_traceback_later(TIME_LIMIT_S + KILL_WAIT_S, exit=True)  # ends a hang even if the parent is gone
    print(OUTCOME_PREFIX + run_here().to_json(), flush=True)  # noqa: T201 (the parent process reads it)


if __name__ == "__main__":
    main()
