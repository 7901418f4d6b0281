import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleeting.camera.chunk import Chunk
from fleeting.camera.files.duplicates import DuplicateCounts, DuplicateDetector

RANDOM = np.random.default_rng(0)
SCENES = RANDOM.integers(30, 220, (2, 48, 64))
NOISY = (SCENES[0] + RANDOM.normal(0, 3, (200, 48, 64))).astype(np.uint8)


def sift(frames, fps=200, size=64):
    """The sieve, the frames that it lets through, those of them after a gap, and those that are frozen."""
    ids = np.arange(len(frames))
    whole = Chunk(frames, ids / fps, ids, ids < 0, 8)
    sieve = DuplicateDetector((whole.part(slice(at, at + size)) for at in ids[::size]), fps)
    parts = list(sieve)
    assert np.concatenate([part.times_s for part in parts]).tolist() == whole.times_s.tolist()
    fresh = [part.chunk for part in parts if not part.frozen]
    frozen = [number for part in parts if part.frozen for number in part.chunk.ids]
    return sieve, [n for chunk in fresh for n in chunk.ids], [n for c in fresh for n in c.ids[c.gaps]], frozen


def test_ordinary_video_goes_through_whole():
    sieve, fresh, gaps, _ = sift(NOISY)
    assert (fresh, gaps, sieve.found, sieve.fps) == (list(range(200)), [], DuplicateCounts(), 200)


@given(st.sampled_from([25, 30, 50, 60, 100, 120, 150]), st.integers(1, 70))
def test_a_raised_rate_is_brought_back_in_chunks_of_any_size(true_fps, size):
    origins = np.arange(200) * true_fps // 200
    sieve, fresh, gaps, frozen = sift(NOISY[origins], size=size)
    assert (origins[fresh].tolist(), gaps, frozen) == (sorted(set(origins)), [], [])
    assert sieve.fps == pytest.approx(true_fps, rel=0.04)


@given(st.integers(1, 70))
def test_a_freeze_is_unmeasured_and_a_single_repeat_is_held(size):
    origins = np.arange(200)
    origins[100:150] = 100
    origins[30] = 29
    _, fresh, gaps, frozen = sift(NOISY[origins], size=size)
    assert (fresh, gaps, frozen) == (sorted(set(origins)), [150], list(range(104, 150)))


def test_copies_in_video_with_no_noise_are_stillness_but_are_counted():
    sieve, fresh, _, _ = sift(NOISY[[0] * 100])
    assert (len(fresh), sieve.found) == (100, DuplicateCounts(frames_identical=99))


def test_a_cut_is_a_gap_and_a_step_in_the_light_is_not():
    frames = NOISY.copy()
    frames[60:] = frames[60:] * 0.6
    frames[120:] = frames[120:, ::-1]
    sieve, _, gaps, _ = sift(frames)
    assert (gaps, sieve.found.scene_cuts) == ([120], 1)


def test_a_very_high_rate_is_thinned():
    sieve, fresh, _, _ = sift(NOISY, 50_000, 7)
    assert (sieve.fps, fresh) == (1000, [0, 50, 100, 150])
