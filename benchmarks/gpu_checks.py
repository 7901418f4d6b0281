"""Holds the CUDA backend to the CPU's, which the tests hold to the references. `benchmarks.gpu` runs these."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from fleeting.analysis.face.masks import PATCH
from fleeting.analysis.face.regions import FLOW_POINTS, REGIONS
from fleeting.kernels.batch import BatchProcessor
from fleeting.kernels.hog3d.descriptor import describe_frames
from fleeting.kernels.lbp_top import count_patterns
from fleeting.kernels.pairwise import compare_histograms
from fleeting.kernels.params import BackendError, DescriptorParams, HeadModel, Mask
from fleeting.kernels.selection import choose_backend
from fleeting.kernels.tim import mix_frames, tim_matrix
from fleeting.kernels.warp import remap

MEASURED = "poses", "bins", "sums"
SANITIZERS = "memcheck", "racecheck", "synccheck", "initcheck"


def measured(backend, halvings, dtype):
    """A drifting texture through every launch of the pipeline: in a batch, then frame by frame as a graph."""
    rng = np.random.default_rng(0)
    zoom = 2**halvings
    t, y, x = np.ogrid[:20, : 240 * zoom, : 200 * zoom]
    y = y / zoom + 0.1 * t
    x = x / zoom - 0.2 * t
    level = 0.5 + 0.2 * np.sin(x / 3 + np.sin(y / 7)) + 0.2 * np.cos(y / 4 + np.sin(x / 9))
    frames = (level * np.iinfo(dtype).max).astype(dtype)
    weights = np.pad(np.ones((PATCH[0] // 2 - 2, PATCH[1] // 2 - 2), np.float32), 1)
    head = HeadModel(rng.random(PATCH, np.float32) / 50, weights, (63.5, 87.5), 64, halvings, 3, (0.6, 0.15))
    pose = zoom * np.float32([[70, 0, 0, 100], [0, 70, 0, 120]])
    measurer = BatchProcessor(backend, head, pose, 1 / np.iinfo(dtype).max, frames[0])
    windows = rng.random((len(FLOW_POINTS), PATCH[0] // 4, PATCH[1] // 4), np.float32)
    windows *= windows > 0.98
    masks = [Mask(3 + 9 * k, 70 - 5 * k, rng.random((41, 50), np.float32) / 1000) for k in range(len(REGIONS))]
    measurer.lay_out(DescriptorParams(), masks, windows / (16 * windows.sum((1, 2), keepdims=True)))
    batches = []
    for part in frames[:9], *frames[9:, None], frames[:0]:
        measurer.start(part)
        batch = measurer.result()
        batches.append((batch.new_fits, batch.bins, batch.sums))
    return [np.concatenate(parts) for parts in zip(*batches, strict=True)]


def kernel_results(backend):
    """Every kernel, on small inputs of awkward sizes."""
    rng = np.random.default_rng(1)
    put = backend.xp.asarray
    home = backend.to_host
    pixels = rng.integers(0, 256, (11, 67, 45), np.uint8)
    floats = rng.random((7, 33, 50), np.float32)
    wide = DescriptorParams((2, 4, 0.5), 0.001, 12)
    yield "hog3d", home(describe_frames(backend, pixels, DescriptorParams()))
    yield "hog3d, wide filters", home(describe_frames(backend, pixels.astype(np.uint16) * 257, wide))
    yield "lbp_top", home(count_patterns(backend, put(np.stack([pixels, pixels[::-1]])), (3, 2, 2), 3))
    yield "tim", home(mix_frames(backend, put(floats), np.arange(7), tim_matrix(7, 10).astype(np.float32)))
    yield "remap", home(remap(backend, put(floats), put(60 * floats[:2] - 5)))
    yield "compare", compare_histograms(backend, put(floats[0]), put(floats[1]))
    for halvings, dtype in (0, np.uint8), (2, np.uint16):
        for name, result in zip(MEASURED, measured(backend, halvings, dtype), strict=True):
            yield f"{name}, {halvings} halvings", result


def kernels(cuda):
    want = dict(kernel_results(choose_backend("cpu")[0]))
    again = dict(kernel_results(cuda))
    for name, got in kernel_results(cuda):
        error = np.linalg.norm(got.astype(float) - want[name]) / np.linalg.norm(want[name])
        yield f"{name}: as the CPU, and repeats", error < 1e-3 and np.array_equal(got, again[name]), f"{error:.0e}"


def pipeline(frames):
    from benchmarks.harness import analysed
    from fleeting.app.engine import Engine

    frames = frames.copy()
    engine = Engine("cuda")
    frames[530:560] = 0  # the face is lost, and found again

    def same(a, b):
        return a.rows[0].tobytes() == b.rows[0].tobytes() and repr(a.events) == repr(b.events)

    def moments(update):
        return np.array([(event.onset_frame, event.apex_frame, event.offset_frame) for event in update.final])

    got = analysed(engine, frames)
    want = analysed(Engine("cpu"), frames)
    alike = len(want.final) >= 3 and [(e.kind, e.aus) for e in got.final] == [(e.kind, e.aus) for e in want.final]
    apart = np.abs(moments(got) - moments(want)).max() if alike else np.inf
    yield "events are the CPU's, within a frame", apart <= 1, f"{len(got.final)} events, at most {apart} apart"
    yield "statuses are the CPU's", np.array_equal(got.rows[0]["status"], want.rows[0]["status"]), ""
    for size in 1, 7, 200:
        yield f"chunks of {size} change no bit", same(got, analysed(engine, frames, size)), ""
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(lambda size: analysed(Engine("cuda"), frames, size), (1, 64, 2048)))
    yield "three videos at once change no bit", all(same(got, other) for other in together), ""

    memory = engine.backend.xp.get_default_memory_pool()
    memory.free_all_blocks()
    memory.set_limit(memory.total_bytes() + (1 << 20))
    try:
        analysed(engine, frames)
        said = ""
    except BackendError as error:
        said = str(error)
    memory.set_limit(0)
    yield "a full GPU is named as the cause", "memory is full" in said, said


def sanitizers():
    """Each runs this module. CuPy's pool is off there, or it would hide an access that strays into a neighbour."""
    program = shutil.which("compute-sanitizer")
    if not program:
        yield "compute-sanitizer", None, "it is not on the PATH"
        return

    def run(tool):
        command = [program, "--tool", tool, "--error-exitcode", "1", sys.executable, "-m", __name__]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600)
        said = done.stdout[:3000] + done.stderr[-1000:] if done.returncode else done.stdout.splitlines()[-1].strip("= ")
        return f"compute-sanitizer {tool}", done.returncode == 0, said

    with ThreadPoolExecutor() as pool:
        yield from pool.map(run, SANITIZERS)


if __name__ == "__main__":
    backend = choose_backend("cuda")[0]
    backend.xp.cuda.set_allocator(None)
    print(len(list(kernel_results(backend))), "results")
