import numpy as np
from scipy import ndimage

from fleeting.kernels.warp import remap


def test_remapping_matches_scipy(backend):
    rng = np.random.default_rng(1)
    patches = rng.random((2, 3, 40), np.float32)
    coordinates = (rng.random((2, 9, 35)) * np.array([45, 4])[:, None, None] - 1).astype(np.float32)
    want = [255 * ndimage.map_coordinates(patch, coordinates[::-1], order=1, mode="nearest") for patch in patches]
    got = remap(backend, backend.xp.asarray(patches), backend.xp.asarray(coordinates))
    np.testing.assert_allclose(backend.to_host(got), want, atol=0.8)
