import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleeting.camera.chunk import Chunk
from fleeting.camera.files.duplicates import DuplicateCounts, DuplicateDetector

RANDOM = np.random.default_rng(0)
SCENES = RANDOM.integers(30, 220, (2, 48, 64))
NOISY = (SCENES[0] + RANDOM.normal(0, 3, (200, 48, 64))).astype(np.uint8)


def detect(frames, fps=200, size=64):
    """Return the detector, and the ids of the frames that it keeps, of those after a gap, and of the frozen ones."""
    ids = np.arange(len(frames))
    whole = Chunk(frames, times_s=ids / fps, ids=ids, gaps=np.zeros(len(ids), bool), bit_depth=8)
    chunks = (whole.part(slice(start, start + size)) for start in ids[::size])
    detector = DuplicateDetector(chunks, fps)
    parts = list(detector)
    assert np.concatenate([part.times_s for part in parts]).tolist() == whole.times_s.tolist()
    fresh = []
    after_gaps = []
    frozen = []
    for part in parts:
        if part.is_frozen:
            frozen.extend(part.chunk.ids)
        else:
            fresh.extend(part.chunk.ids)
            after_gaps.extend(part.chunk.ids[part.chunk.gaps])
    return detector, fresh, after_gaps, frozen


def test_ordinary_video_goes_through_whole():
    detector, fresh, gaps, _ = detect(NOISY)
    assert (fresh, gaps, detector.counts, detector.fps) == (list(range(200)), [], DuplicateCounts(), 200)


@given(st.sampled_from([25, 30, 50, 60, 100, 120, 150]), st.integers(1, 70))
def test_a_raised_rate_is_brought_back_in_chunks_of_any_size(true_fps, size):
    origins = np.arange(200) * true_fps // 200
    detector, fresh, gaps, frozen = detect(NOISY[origins], size=size)
    assert (origins[fresh].tolist(), gaps, frozen) == (sorted(set(origins)), [], [])
    assert detector.fps == pytest.approx(true_fps, rel=0.04)


@given(st.integers(1, 70))
def test_a_freeze_is_unmeasured_and_a_single_duplicate_is_left_out(size):
    origins = np.arange(200)
    origins[100:150] = 100
    origins[30] = 29
    _, fresh, gaps, frozen = detect(NOISY[origins], size=size)
    assert (fresh, gaps, frozen) == (sorted(set(origins)), [150], list(range(104, 150)))


def test_copies_in_video_with_no_noise_are_stillness_but_are_counted():
    detector, fresh, _, _ = detect(NOISY[[0] * 100])
    assert (len(fresh), detector.counts) == (100, DuplicateCounts(frames_identical=99))


def test_a_cut_is_a_gap_and_a_step_in_the_light_is_not():
    frames = NOISY.copy()
    frames[60:] = frames[60:] * 0.6
    frames[120:] = frames[120:, ::-1]
    detector, _, gaps, _ = detect(frames)
    assert (gaps, detector.counts.scene_cuts) == ([120], 1)


def test_a_very_high_rate_is_thinned():
    detector, fresh, _, _ = detect(NOISY, 50_000, 7)
    assert (detector.fps, fresh) == (1000, [0, 50, 100, 150])
