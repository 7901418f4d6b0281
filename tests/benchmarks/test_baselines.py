"""Checks that the benchmarks' baselines do the same job as fleeting, or else a ratio of speeds would mean nothing."""

import numpy as np
from scipy import ndimage

import fleeting
from benchmarks import composed, flow_spotter
from fleeting.analysis.events import match_by_overlap
from tests.acts import FPS, SCRIPT


def test_the_composed_descriptors_agree_with_ours(frames):
    ours = fleeting.hog3d(frames[:12])
    for theirs in composed.opencv_hog3d(frames[:12]), composed.ndimage_hog3d(frames[:12], np, ndimage):
        assert np.linalg.norm(theirs - ours) < 2e-3 * np.linalg.norm(ours)


def test_the_flow_spotter_finds_clear_movements(engine, frames):
    displacements, rate = flow_spotter.measure_displacements(frames, FPS, engine.landmarker)
    tuning = flow_spotter.Tuning(smoothing_s=0.02, by_noise=False, ignore_blinks=True, edge=0.1, threshold=0.25)
    peaks = flow_spotter.find_peaks(displacements, rate, tuning.smoothing_s, tuning.by_noise)
    detections = flow_spotter.spot(peaks, rate, tuning)
    assert match_by_overlap(SCRIPT[:2], detections).keys() == {0, 1}
