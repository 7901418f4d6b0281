import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import fleeting
from fleeting.errors import FleetingError
from fleeting.kernels import reference
from fleeting.kernels.backends.cpu import CpuBackend
from fleeting.kernels.hog3d.descriptor import CellPooler, RegionHistograms, describe_frames
from fleeting.kernels.params import DescriptorParams, Mask
from tests.kernels.helpers import noise, relative_error


def definition(cube, sigma=(1, 1, 1), threshold=0.002, no_change_deg=5):
    """Return the descriptor as the manual defines it, in float64 and with none of the package's code."""
    smooth = ndimage.gaussian_filter(cube / np.iinfo(cube.dtype).max, sigma, mode="nearest", truncate=3)
    gt, gy, gx = (ndimage.correlate1d(smooth, [-0.5, 0, 0.5], axis, mode="nearest") for axis in range(3))
    arc = np.linspace(no_change_deg, 180 - no_change_deg, 7)

    def count(angle, magnitude, edges):
        votes = magnitude * (magnitude >= threshold)
        return np.array([np.histogram(a, edges, weights=v)[0] for a, v in zip(angle % 360, votes, strict=True)])

    parts = [count(np.degrees(np.arctan2(gy, gx)) + 22.5, np.hypot(gx, gy), np.arange(0, 361, 45))]
    for g in gy, gx:
        parts += [count(np.degrees(np.arctan2(gt, g)), np.hypot(g, gt), edges) for edges in (arc, arc + 180)]
    return np.hstack(parts)


CASES = [
    ((5, 37, 35), np.uint8, {}),
    ((3, 9, 41), np.uint16, {"sigma": (0.5, 1.7, 4), "no_change_deg": 12}),
    ((35, 5, 3), np.uint16, {"sigma": (2.5, 0, 0.6), "threshold": 0.02}),
    ((1, 7, 7), np.uint8, {}),
]


@pytest.mark.parametrize(("shape", "dtype", "settings"), CASES)
def test_every_path_matches_the_definition(backend, shape, dtype, settings):
    cube = noise(shape, dtype)
    got = backend.to_host(describe_frames(backend, cube, DescriptorParams(**settings)))
    assert relative_error(got, definition(cube, **settings)) < 1e-3


@pytest.mark.parametrize(("shape", "dtype", "settings"), CASES)
def test_the_reference_matches_the_definition(shape, dtype, settings):
    cube = noise(shape, dtype)
    assert (
        relative_error(reference.histograms(cube, DescriptorParams(**settings))[:, 0], definition(cube, **settings))
        < 1e-9
    )


@given(
    shape=st.tuples(st.integers(2, 9), st.integers(2, 110), st.integers(2, 700)),
    sigma=st.tuples(*[st.floats(0.5, 4)] * 3),
    dtype=st.sampled_from([np.uint8, np.uint16]),
    no_change_deg=st.floats(1, 40),
)
def test_any_size_and_setting_on_the_cpu(shape, sigma, dtype, no_change_deg):
    cube = noise(shape, dtype)
    assert (
        relative_error(fleeting.hog3d(cube, sigma, 0, no_change_deg), definition(cube, sigma, 0, no_change_deg)) < 1e-3
    )


def test_masks_cells_and_pooled_sums_match_the_reference(backend):
    rng = np.random.default_rng(2)
    descriptor = DescriptorParams((0.5, 1, 1), time_scale=0.3)
    cube = rng.random((4, 12, 40), np.float32)
    masks = [Mask(0, 1, rng.random((7, 35), np.float32)), Mask(5, 30, rng.random((7, 10), np.float32))]
    windows = rng.random((3, 3, 10), np.float32) * (rng.random((3, 3, 10)) < 0.3)
    describe = RegionHistograms(backend, (12, 40), cube.dtype, descriptor, masks=masks, cells=True)
    bins, cells = describe(backend.xp.asarray(cube), 1, 3)
    want_cells = reference.cell_sums(cube, descriptor)[1:]
    assert relative_error(backend.to_host(bins), reference.histograms(cube, descriptor, masks)[1:]) < 1e-3
    np.testing.assert_allclose(backend.to_host(cells), want_cells, rtol=1e-4, atol=1e-6)
    pooled = backend.to_host(CellPooler(backend, windows)(cells))
    np.testing.assert_allclose(pooled, np.einsum("syx,tkyx->tsk", windows, want_cells), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("speed", "bin_index"), [(-0.3, 20), (-1, 21), (-5, 22), (0.3, 31), (5, 29), (0.05, None)])
def test_a_moving_ramp_fills_the_bin_of_its_speed(speed, bin_index):
    t, _, x = np.indices((15, 8, 64))
    bins = fleeting.hog3d(0.01 * (x - speed * t), sigma=(1, 1, 0))[7]
    assert bins[:8].argmax() == 0
    if bin_index is None:
        assert bins[20:].sum() < 0.02 * bins[0]
    else:
        assert bins[bin_index] > 0.95 * bins[20:].sum() > 0


def test_upright_and_level_vectors_fall_in_the_bins_of_the_definition(backend):
    """Exact zeros, as in a still or saturated image, lie on the edges between quadrants."""
    for levels in np.arange(6), np.arange(6)[::-1]:
        for shape in (6, 1, 1), (1, 6, 1), (1, 1, 6):
            cube = np.broadcast_to(30 * levels.reshape(shape), (6, 6, 6)).astype(np.uint8)
            got = backend.to_host(describe_frames(backend, cube, DescriptorParams((0, 0, 0))))
            np.testing.assert_allclose(got, definition(cube, (0, 0, 0)), rtol=1e-5)


def test_threads_and_memory_layout_change_nothing():
    cube = noise((40, 480, 640))
    one_thread = CpuBackend()
    one_thread.parallel_frames = 1
    alone = describe_frames(one_thread, cube, DescriptorParams())
    np.testing.assert_array_equal(fleeting.hog3d(cube), alone)
    np.testing.assert_array_equal(fleeting.hog3d(np.asfortranarray(cube)), alone)


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.uint32])
def test_other_integers_that_use_their_range_are_scaled_by_it(dtype):
    cube = noise((5, 30, 30), dtype)
    assert relative_error(fleeting.hog3d(cube), definition(cube)) < 1e-3


@pytest.mark.parametrize("sigma", [[1, 2, 0.5], np.float32([1, 2, 0.5]), (np.uint8(1), np.int64(2), np.float16(0.5))])
def test_numpy_numbers_and_lists_are_accepted(sigma):
    cube = noise((5, 30, 30))
    got = fleeting.hog3d(cube, sigma, np.float32(0.0625), np.uint8(12))
    np.testing.assert_array_equal(got, fleeting.hog3d(cube, (1, 2, 0.5), 0.0625, 12))


@pytest.mark.parametrize(
    ("cube", "settings", "cause"),
    [
        (np.zeros((4, 4)), {}, "T, H, W"),
        (np.zeros((2, 4, 4, 3)), {}, "grey"),
        (np.full((2, 4, 4), np.nan), {}, "NaN"),
        (np.zeros((2, 4, 4)), {"sigma": (1, -1, 1)}, "sigma"),
        (np.zeros((2, 4, 4)), {"threshold": -1}, "threshold"),
        (np.zeros((2, 4, 4)), {"no_change_deg": 90}, "no_change_deg"),
        (np.zeros((2, 4, 4)), {"sigma": 1}, "sigma must be three numbers"),
        (np.zeros((2, 4, 4)), {"sigma": "1,1"}, "sigma must be three numbers"),
        (np.zeros((2, 4, 4)), {"sigma": [1, [1, 1], 1]}, "sigma must be three numbers"),
        (np.zeros((2, 4, 4)), {"sigma": (1, np.nan, 1)}, "sigma"),
        (np.zeros((2, 4, 4)), {"threshold": None}, "threshold must be a number"),
        (np.zeros((2, 4, 4)), {"threshold": np.zeros(2)}, "threshold must be a number"),
        (np.zeros((2, 4, 4)), {"no_change_deg": "5"}, "no_change_deg must be a number"),
        ([np.zeros((4, 4)), np.zeros((4, 5))], {}, "all of one size"),
        ("video.avi", {}, "T, H, W"),
        (noise((2, 4, 4)).astype(np.int64), {}, "int64.*Convert it to uint8 or uint16"),
        (noise((2, 4, 4)).astype(np.uint64), {}, "uint64.*Convert it to uint8 or uint16"),
        (noise((2, 4, 4), np.uint16).astype(np.int32), {}, "int32.*Convert it to uint8 or uint16"),
        (noise((2, 4, 4)).tolist(), {}, "Convert it to uint8 or uint16"),
    ],
)
def test_bad_input_names_its_cause(cube, settings, cause):
    with pytest.raises(FleetingError, match=cause):
        fleeting.hog3d(cube, **settings)
