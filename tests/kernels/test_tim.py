import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fleeting
from fleeting.errors import FleetingError
from fleeting.kernels.tim import mix_frames, tim_matrix
from tests.kernels.helpers import noise


def tim_by_svd(clip, frames):
    """Follow Pfister et al. 2011, eq. 5 to 9, step by step."""
    n = len(clip)
    pixels = clip.reshape(len(clip), -1).T.astype(float)
    mean = pixels.mean(1, keepdims=True)
    k = np.arange(1, len(clip))[:, None]

    def curve(t):
        return np.sin(np.pi * k * t + np.pi * (n - k) / (2 * n))

    u, s, v = np.linalg.svd(pixels - mean, full_matrices=False)
    m = (s[:-1, None] * v[:-1]) @ np.linalg.pinv(curve(np.arange(1, n + 1) / n))
    return (u[:, :-1] @ m @ curve(np.linspace(1 / n, 1, frames)) + mean).T.reshape(frames, *clip.shape[1:])


@given(length=st.integers(2, 40), frames=st.integers(1, 30))
def test_tim_agrees_with_the_svd_route(length, frames):
    clip = noise((length, 9, 11))
    np.testing.assert_allclose(fleeting.tim(clip, frames), tim_by_svd(clip, frames), atol=1e-8)


def test_mixing_matches_numpy(backend):
    frames = np.random.default_rng(1).random((7, 3, 40), np.float32)
    indices = np.array([5, 6, 0, 1])
    matrix = tim_matrix(4, 9)
    mixed = mix_frames(backend, backend.xp.asarray(frames), indices, matrix.astype(np.float32))
    np.testing.assert_allclose(backend.to_host(mixed), np.tensordot(matrix, frames[indices], 1), atol=1e-5)


@pytest.mark.parametrize("frames", [np.uint8(12), np.int64(12), np.array(12)])
def test_numpy_integers_are_accepted(frames):
    clip = noise((9, 4, 5))
    np.testing.assert_array_equal(fleeting.tim(clip, frames), fleeting.tim(clip, 12))


@pytest.mark.parametrize(
    ("clip", "frames", "cause"),
    [
        (noise((9, 40, 40)), 0, "frames"),
        (noise((9, 40, 40)), 2.5, "frames must be a whole number"),
        (noise((9, 40, 40)), "10", "frames must be a whole number"),
        (noise((9, 40)), 10, "T, H, W"),
        (noise((0, 40, 40)), 10, "clip's length"),
        (None, 10, "T, H, W"),
    ],
)
def test_bad_input_names_its_cause(clip, frames, cause):
    with pytest.raises(FleetingError, match=cause):
        fleeting.tim(clip, frames)
