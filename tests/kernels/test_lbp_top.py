"""The kernels of Pfister et al. 2011, each against a plain statement of it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.feature import local_binary_pattern

import fleeting
from fleeting.kernels.lbp_top import circle, code, count_patterns
from fleeting.kernels.pairwise import compare_histograms
from fleeting.kernels.tim import mix_frames, tim_matrix
from fleeting.kernels.warp import remap

UNIFORM = [
    c for c in range(256) if sum(a != b for a, b in zip(f"{c:08b}", f"{c:08b}"[1:] + f"{c:08b}", strict=False)) <= 2
]


def noise(shape, dtype=np.uint8, seed=0):
    return np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def margins(plane, row, column, radius):
    """How far each of the eight bilinear samples is above the centre."""
    turns = np.arange(8) * np.pi / 4
    places = np.round([row - radius * np.sin(turns), column + radius * np.cos(turns)], 12)
    return ndimage.map_coordinates(plane.astype(float), places, order=1) - plane[row, column]


def literal(clip, blocks, radius):
    """The counts, and how many samples are too near a tie for fixed point to be held to."""
    counts = np.zeros((*blocks, 3, 59), int)
    doubtful = 0
    valid = [side - 2 * radius for side in clip.shape]
    for t, y, x in np.ndindex(*valid):
        block = [
            max(k for k in range(n) if k * side // n <= at)
            for at, side, n in zip((y, x, t), (*valid[1:], valid[0]), blocks, strict=True)
        ]
        t = t + radius
        y = y + radius
        x = x + radius
        for plane, view in enumerate([(clip[t], y, x), (clip[:, y], t, x), (clip[:, :, x], t, y)]):
            above = margins(*view, radius)
            pattern = int((above >= -1e-9) @ 2 ** np.arange(8))
            counts[*block, plane, UNIFORM.index(pattern) if pattern in UNIFORM else 58] += 1
            doubtful += (np.abs(above[1::2]) < 3e-5 * clip.max()).sum()
    return counts, doubtful


@pytest.mark.parametrize(
    ("shape", "dtype", "blocks", "radius"),
    [((10, 13, 17), np.uint8, (2, 3, 2), 3), ((5, 7, 6), np.uint16, (1, 2, 1), 1)],
)
def test_lbp_top_counts_as_a_literal_loop_does(backend, shape, dtype, blocks, radius):
    clips = noise((2, *shape), dtype)
    got = backend.to_host(count_patterns(backend, backend.xp.asarray(clips), blocks, radius))
    for clip, counts in zip(clips, got, strict=True):
        want, doubtful = literal(clip, blocks, radius)
        assert np.abs(counts - want).sum() <= 2 * doubtful < 6


@pytest.mark.parametrize("radius", [1, 2, 3, 4])
def test_codes_are_scikit_images_ties_aside(radius):
    plane = noise((24, 26))
    theirs = local_binary_pattern(plane, 8, radius)
    compared = 0
    for row, column in np.ndindex(24 - 2 * radius, 26 - 2 * radius):
        row = row + radius
        column = column + radius
        if np.abs(margins(plane, row, column, radius)).min() > 0.01:
            assert code(plane.ravel(), row * 26 + column, 1, 26, *circle(radius)) == theirs[row, column]
            compared += 1
    assert compared > 250


@given(
    valid=st.tuples(st.integers(2, 5), st.integers(5, 30), st.integers(5, 90)),
    blocks=st.tuples(st.integers(1, 5), st.integers(1, 5), st.integers(1, 2)),
    radius=st.integers(1, 4),
)
def test_blocks_share_out_the_whole_clip(valid, blocks, radius):
    clip = noise([side + 2 * radius for side in valid])
    shares = fleeting.lbp_top(clip, blocks, radius).reshape(*blocks, 3, 59)
    sizes = [np.diff(np.arange(n + 1) * side // n) for n, side in zip(blocks, (*valid[1:], valid[0]), strict=True)]
    whole = np.einsum("y,x,t,yxtpk->pk", *sizes, shares) / np.prod(valid)
    np.testing.assert_allclose(shares.sum(-1), 1, atol=1e-5)
    np.testing.assert_allclose(whole.ravel(), fleeting.lbp_top(clip, (1, 1, 1), radius), atol=1e-5)


def test_round_off_in_tim_leaves_a_still_clips_codes_alone():
    still = noise((1, 30, 30)).repeat(17, axis=0)
    features = fleeting.lbp_top(fleeting.tim(still, 10))
    assert features.shape == (11_328,)
    np.testing.assert_array_equal(features, fleeting.lbp_top(still[:10]))


def by_svd(clip, frames):
    """Pfister et al. 2011, eq. 5 to 9, step by step."""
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
    np.testing.assert_allclose(fleeting.tim(clip, frames), by_svd(clip, frames), atol=1e-8)


def test_mixing_remapping_and_comparing_match_numpy(backend):
    rng = np.random.default_rng(1)
    put = backend.xp.asarray
    store = rng.random((7, 3, 40), np.float32)
    slots = np.array([5, 6, 0, 1])
    matrix = tim_matrix(4, 9)
    mixed = backend.to_host(mix_frames(backend, put(store), slots, matrix.astype(np.float32)))
    np.testing.assert_allclose(mixed, np.tensordot(matrix, store[slots], 1), atol=1e-5)

    places = (rng.random((2, 9, 35)) * np.array([45, 4])[:, None, None] - 1).astype(np.float32)
    want = [255 * ndimage.map_coordinates(patch, places[::-1], order=1, mode="nearest") for patch in store[:2]]
    np.testing.assert_allclose(backend.to_host(remap(backend, put(store[:2]), put(places))), want, atol=0.8)

    a = rng.random((9, 1100), np.float32)
    b = rng.random((2, 1100), np.float32)
    np.testing.assert_allclose(
        compare_histograms(backend, put(a), put(b)), [a @ b.T, np.minimum(a[:, None], b).sum(-1)], rtol=1e-5
    )


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: fleeting.lbp_top(noise((6, 40, 40))), "needs 7 frames"),
        (lambda: fleeting.lbp_top(noise((40, 40))), "T, H, W"),
        (lambda: fleeting.lbp_top(noise((9, 40, 40)) / 255), "grey levels"),
        (lambda: fleeting.lbp_top(np.full((9, 40, 40), np.nan)), "grey levels"),
        (lambda: fleeting.lbp_top(noise((9, 40, 40)), (8, 8)), "blocks"),
        (lambda: fleeting.lbp_top(noise((9, 40, 40)), radius=0), "radius"),
        (lambda: fleeting.tim(noise((9, 40, 40)), 0), "frames"),
        (lambda: fleeting.tim(noise((9, 40))), "T, H, W"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
