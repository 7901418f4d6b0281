"""Times each kernel on one core, beside its baselines and its floor: python -m benchmarks.kernels"""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from unittest.mock import patch

import cv2
import numpy as np
from scipy import ndimage
from skimage.feature import local_binary_pattern

import fleeting
from benchmarks import composed, floors
from benchmarks.harness import CLIP, FPS, apart, best_s, face_frames, row
from fleeting.analysis.methods.window.features import FEATURES
from fleeting.analysis.methods.window.network import Network
from fleeting.app.engine import Engine
from fleeting.kernels.tim import tim_matrix

# Without the last two, glibc may give each of the baselines' temporaries fresh pages, and make them three times slower.
ALONE = {
    **dict.fromkeys(("NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "MALLOC_MMAP_THRESHOLD_": str(1 << 25),
}


def beside(name, ours, theirs, items, unit, note=""):
    """The two take turns, so that whatever else the machine does falls on both."""
    fastest = np.min([[best_s(work, 1) for work in (ours, theirs)] for _ in range(4)], 0)
    row(
        f"  {name}",
        f"{items / fastest[1]:,.1f} {unit}/s",
        f"ours is {fastest[1] / fastest[0]:.1f}x; {note}".strip("; "),
    )


def hog3d(floor, frames):
    for size, count in ((320, 240), 200), ((2040, 1088), 40), ((640, 480), 200):
        cube = np.array([cv2.resize(frame, size) for frame in frames[:count]])
        pixels = size[0] * size[1]
        work = partial(fleeting.hog3d, cube)
        operations = pixels * (floors.SMOOTHING + floors.BINNING)
        floor.report(f"hog3d, {size[0]}x{size[1]}", work, count, "frames", pixels, operations)
        error = apart(composed.opencv_hog3d(cube), work())
        beside("OpenCV + NumPy", work, lambda cube=cube: composed.opencv_hog3d(cube), count, "frames", error)
    few = frames[:24]
    beside("SciPy + NumPy", lambda: fleeting.hog3d(few), lambda: composed.ndimage_hog3d(few, np, ndimage), 24, "frames")


def textures(floor, frames):
    clip = frames[: CLIP[0], 150 : 150 + CLIP[1], 250 : 250 + CLIP[2]].copy()

    def ours():
        return fleeting.lbp_top(clip)

    def by_planes():
        planes = (plane for axis in range(3) for plane in np.moveaxis(clip, axis, 0)[3:-3])
        return [local_binary_pattern(plane, 8, 3, "nri_uniform") for plane in planes]

    floor.report("lbp_top, 144x176x30", ours, 1, "clips", clip.size, np.prod(np.subtract(CLIP, 6)) * floors.PATTERNS)
    beside("scikit-image, the codes alone", ours, by_planes, 1, "clips")
    error = apart(composed.array_lbp_top(clip[None], np)[0], ours())
    beside("NumPy array calls", ours, lambda: composed.array_lbp_top(clip[None], np), 1, "clips", error)
    size = clip[0].size
    matrix = tim_matrix(len(clip), 10)
    floor.report("tim, 144x176x30 to 10", lambda: fleeting.tim(clip), 1, "clips", 110 * size, 600 * size)
    beside("a matrix product", lambda: fleeting.tim(clip), lambda: np.tensordot(matrix, clip, 1), 1, "clips")


def on_one_core(frames):
    cv2.setNumThreads(1)
    engine = Engine("cpu")
    floor = floors.Floors(engine.backend)
    hog3d(floor, frames)
    textures(floor, frames)
    floor.stages(frames[:120], next(engine.landmarker.search(frames[0]))[0], FPS)
    model = engine.model.classifier.network
    ticks = np.random.default_rng(0).normal(size=(30, FEATURES)).astype("f4")
    network = Network(model)
    weights = sum(matrix.size for matrix in model.matrices)
    floor.report("the network", lambda: network(ticks), len(ticks), "ticks", 4 * weights / len(ticks), weights)


def main():
    frames = face_frames((640, 480), 112, 2)[:200]
    with patch.dict(os.environ, ALONE), ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as alone:
        alone.submit(on_one_core, frames).result()


if __name__ == "__main__":
    main()
