"""The 32-bin descriptor over whole frames."""

import numpy as np

from fleeting.kernels.backend import Backend, RegionHistograms, choose_backend
from fleeting.kernels.spec import BINS, DescriptorParams, DeviceArray

_NATIVE = (np.uint8, np.uint16, np.float32)


def hog3d(
    cube: DeviceArray, sigma: tuple[float, float, float] = (1, 1, 1), threshold: float = 0.002, no_change_deg: float = 5
) -> DeviceArray:
    """The 3D gradient histograms of Polikovsky et al. 2013: (T, H, W) pixels to (T, 32) float32.

    Bins 0-7 are the XY plane, 8-19 YT and 20-31 XT. Integer pixels are scaled to 0..1 by their type's largest value;
    floats are used as they are. `sigma` is (t, y, x). A CuPy array runs on the GPU and gives a CuPy array.
    """
    backend, _ = choose_backend("cuda" if hasattr(cube, "__cuda_array_interface__") else "cpu")
    with backend.translate_errors():
        return describe_frames(backend, cube, DescriptorParams(sigma, threshold, no_change_deg))


def describe_frames(backend: Backend, cube: DeviceArray, descriptor: DescriptorParams) -> DeviceArray:
    xp = backend.xp
    cube = xp.asarray(cube)
    if cube.ndim != 3 or 0 in cube.shape[1:] or cube.dtype.kind not in "iuf":
        raise ValueError(f"cube must be grey frames of shape (T, H, W), not {cube.dtype} of shape {cube.shape}")
    if len(cube) == 0:
        return xp.zeros((0, BINS), np.float32)
    describe = RegionHistograms(backend, cube.shape[1:], cube.dtype, descriptor)
    if cube.dtype.kind == "f" and not (xp.isfinite(cube.min()) and xp.isfinite(cube.max())):
        raise ValueError("cube holds NaN or infinite pixels")
    cube = xp.ascontiguousarray(cube, cube.dtype if cube.dtype in _NATIVE else np.float32)
    return describe(cube, 0, len(cube))[0][:, 0]
