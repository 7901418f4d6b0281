"""LBP-TOP, against a literal loop and against scikit-image."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.feature import local_binary_pattern

import fleeting
from fleeting.errors import FleetingError
from fleeting.kernels.backends.cpu import CpuBackend
from fleeting.kernels.lbp_top import count_patterns, lbp_code, make_circle
from tests.kernels.helpers import noise
from tests.kernels.host_cuda import HostCuda


def is_uniform(code):
    bits = f"{code:08b}"
    rotated = bits[1:] + bits[0]
    return sum(a != b for a, b in zip(bits, rotated, strict=True)) <= 2


UNIFORM = [code for code in range(256) if is_uniform(code)]


def margins(plane, row, column, radius):
    """Return how far each of the eight bilinear samples is above the centre."""
    turns = np.arange(8) * np.pi / 4
    coordinates = np.round([row - radius * np.sin(turns), column + radius * np.cos(turns)], 12)
    return ndimage.map_coordinates(plane.astype(float), coordinates, order=1) - plane[row, column]


def count_literally(clip, blocks, radius):
    """Return the counts, and how many samples are so near a tie that fixed-point arithmetic may differ."""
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
        want, doubtful = count_literally(clip, blocks, radius)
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
            assert lbp_code(plane.ravel(), row * 26 + column, 1, 26, *make_circle(radius)) == theirs[row, column]
            compared += 1
    assert compared > 250


@given(
    valid=st.tuples(st.integers(2, 5), st.integers(5, 30), st.integers(5, 90)),
    blocks=st.tuples(st.integers(1, 5), st.integers(1, 5), st.integers(1, 2)),
    radius=st.integers(1, 4),
)
def test_blocks_divide_the_whole_clip(valid, blocks, radius):
    clip = noise([side + 2 * radius for side in valid])
    features = fleeting.lbp_top(clip, blocks, radius).reshape(*blocks, 3, 59)
    sizes = [np.diff(np.arange(n + 1) * side // n) for n, side in zip(blocks, (*valid[1:], valid[0]), strict=True)]
    whole = np.einsum("y,x,t,yxtpk->pk", *sizes, features) / np.prod(valid)
    np.testing.assert_allclose(features.sum(-1), 1, atol=1e-5)
    np.testing.assert_allclose(whole.ravel(), fleeting.lbp_top(clip, (1, 1, 1), radius), atol=1e-5)


def test_round_off_in_tim_leaves_a_still_clips_codes_alone():
    still = noise((1, 30, 30)).repeat(17, axis=0)
    features = fleeting.lbp_top(fleeting.tim(still, 10))
    assert features.shape == (11_328,)
    np.testing.assert_array_equal(features, fleeting.lbp_top(still[:10]))


def test_more_blocks_than_a_cuda_grid_holds_take_several_launches():
    clips = noise((2, 5, 9, 8))
    cuda = HostCuda()
    cuda.max_grid_y = 4
    want = count_patterns(CpuBackend(), clips, (3, 2, 1), 1)
    np.testing.assert_array_equal(count_patterns(cuda, clips, (3, 2, 1), 1), want)


def test_no_grid_passes_cudas_limit():
    grids = []
    cuda = HostCuda()
    cuda.launch = lambda function, grid, *_, **__: grids.append(grid)
    count_patterns(cuda, noise((1, 3, 262, 262)), (260, 260, 1), 1)
    assert grids == [(1, 65535), (1, 260 * 260 - 65535)]


@pytest.mark.parametrize("blocks", [[2, 3, 1], np.uint8([2, 3, 1]), (np.int64(2), np.int16(3), 1)])
def test_numpy_integers_and_lists_are_accepted(blocks):
    clip = noise((9, 20, 300))
    np.testing.assert_array_equal(fleeting.lbp_top(clip, blocks, np.uint8(2)), fleeting.lbp_top(clip, (2, 3, 1), 2))


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64, np.float16, np.float64])
def test_grey_levels_of_any_type_give_the_same_features(dtype):
    clip = noise((9, 20, 20)) // 2
    np.testing.assert_array_equal(fleeting.lbp_top(clip.astype(dtype)), fleeting.lbp_top(clip))


@pytest.mark.parametrize(
    ("clip", "settings", "cause"),
    [
        (noise((6, 40, 40)), {}, "needs 7 frames"),
        (noise((40, 40)), {}, "T, H, W"),
        (noise((0, 9, 40, 40)), {}, "T, H, W"),
        ([noise((9, 40, 40)), noise((8, 40, 40))], {}, "all of one size"),
        (noise((9, 40, 40)) / 255, {}, "grey levels"),
        (np.full((9, 40, 40), np.nan), {}, "grey levels"),
        (noise((9, 40, 40)), {"blocks": (8, 8)}, "blocks"),
        (noise((9, 40, 40)), {"blocks": 8}, "blocks"),
        (noise((9, 40, 40)), {"blocks": (8, 8, 0)}, "blocks"),
        (noise((9, 40, 40)), {"blocks": (8, 8, 1.5)}, "blocks"),
        (noise((9, 40, 40)), {"radius": 0}, "radius"),
        (noise((9, 40, 40)), {"radius": None}, "radius"),
    ],
)
def test_bad_input_names_its_cause(clip, settings, cause):
    with pytest.raises(FleetingError, match=cause):
        fleeting.lbp_top(clip, **settings)
