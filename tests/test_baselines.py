"""A ratio means nothing unless the baseline does the same job."""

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
    trace, rate = flow_spotter.traces(frames, FPS, engine.landmarker)
    tuning = flow_spotter.Tuning(0.02, False, True, 0.1, 0.25)
    found = flow_spotter.spot(flow_spotter.peaks(trace, rate, tuning.smoothing_s, tuning.by_noise), rate, tuning)
    assert match_by_overlap(SCRIPT[:2], found).keys() == {0, 1}
