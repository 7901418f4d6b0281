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
from benchmarks.harness import FPS, LBP_CLIP_SHAPE, best_time_s, describe_difference, print_row, render_face_frames
from fleeting.analysis.methods.window.features import FEATURES
from fleeting.analysis.methods.window.network import Network
from fleeting.app.engine import Engine
from fleeting.kernels.tim import tim_matrix

ONE_CORE_ENVIRONMENT = {
    "NUMBA_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Without these, glibc may give each of the baselines' temporaries fresh pages, and make them three times slower.
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "MALLOC_MMAP_THRESHOLD_": str(1 << 25),
}


def report_baseline(name, ours, theirs, *, items, unit, note=""):
    """Print a baseline's rate, and ours against it. They take turns, so that other load on the machine hits both."""
    timings = [(best_time_s(ours, 1), best_time_s(theirs, 1)) for _ in range(4)]
    our_s, their_s = np.min(timings, 0)
    comparison = f"ours is {their_s / our_s:.1f}x"
    if note:
        comparison += f"; {note}"
    print_row(f"  {name}", f"{items / their_s:,.1f} {unit}/s", comparison)


def time_hog3d(floor, frames):
    for size, count in ((320, 240), 200), ((2040, 1088), 40), ((640, 480), 200):
        width, height = size
        cube = np.array([cv2.resize(frame, size) for frame in frames[:count]])
        ours = partial(fleeting.hog3d, cube)
        opencv = partial(composed.opencv_hog3d, cube)
        operations = width * height * (floors.SMOOTHING + floors.BINNING)
        floor.report(f"hog3d, {width}x{height}", ours, items=count, nbytes=width * height, operations=operations)
        report_baseline(
            "OpenCV + NumPy", ours, opencv, items=count, unit="frames", note=describe_difference(opencv(), ours())
        )
    few = frames[:24]
    scipy = partial(composed.ndimage_hog3d, few, np, ndimage)
    report_baseline("SciPy + NumPy", partial(fleeting.hog3d, few), scipy, items=len(few), unit="frames")


def time_lbp_top(floor, clip):
    def scikit_image():
        planes = (plane for axis in range(3) for plane in np.moveaxis(clip, axis, 0)[3:-3])
        return [local_binary_pattern(plane, 8, 3, "nri_uniform") for plane in planes]

    ours = partial(fleeting.lbp_top, clip)
    array_calls = partial(composed.array_lbp_top, clip[None], np)
    operations = np.prod(np.subtract(LBP_CLIP_SHAPE, 6)) * floors.LBP_CODING
    floor.report("lbp_top, 144x176x30", ours, items=1, unit="clips", nbytes=clip.size, operations=operations)
    report_baseline("scikit-image, the codes alone", ours, scikit_image, items=1, unit="clips")
    report_baseline(
        "NumPy array calls",
        ours,
        array_calls,
        items=1,
        unit="clips",
        note=describe_difference(array_calls()[0], ours()),
    )


def time_tim(floor, clip):
    ours = partial(fleeting.tim, clip)
    pixels = clip[0].size
    matrix_product = partial(np.tensordot, tim_matrix(len(clip), 10), clip, 1)
    floor.report("tim, 144x176x30 to 10", ours, items=1, unit="clips", nbytes=110 * pixels, operations=600 * pixels)
    report_baseline("a matrix product", ours, matrix_product, items=1, unit="clips")


def time_network(floor, engine):
    weights = engine.model.classifier.network
    network = Network(weights)
    steps = np.random.default_rng(0).normal(size=(30, FEATURES)).astype(np.float32)
    weight_count = sum(matrix.size for matrix in weights.matrices)
    floor.report(
        "the network",
        lambda: network(steps),
        items=len(steps),
        unit="time steps",
        nbytes=4 * weight_count / len(steps),
        operations=weight_count,
    )


def time_on_one_core(frames):
    cv2.setNumThreads(1)
    engine = Engine("cpu")
    floor = floors.Floors(engine.backend)
    length, height, width = LBP_CLIP_SHAPE
    clip = frames[:length, 150 : 150 + height, 250 : 250 + width].copy()
    face = next(engine.landmarker.search(frames[0]))[0]
    time_hog3d(floor, frames)
    time_lbp_top(floor, clip)
    time_tim(floor, clip)
    floor.report_pipeline_stages(frames[:120], face, FPS)
    time_network(floor, engine)


def main():
    frames = render_face_frames((640, 480), 112, 2)[:200]
    spawn = multiprocessing.get_context("spawn")
    with patch.dict(os.environ, ONE_CORE_ENVIRONMENT), ProcessPoolExecutor(1, spawn) as process:
        process.submit(time_on_one_core, frames).result()


if __name__ == "__main__":
    main()
