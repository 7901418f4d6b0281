"""The descriptors of the regions."""

import numpy as np

from fleeting.analysis.action_units import BOTH_SIDES
from fleeting.analysis.face.regions import REGIONS, mirror_order
from fleeting.analysis.methods.polikovsky.features import REGION_SIDES, RegionDescriptors
from fleeting.kernels.hog3d.descriptor import hog3d


def test_a_mirrored_face_has_the_same_descriptors():
    cubes = np.random.default_rng(0).integers(0, 255, (12, 6, 16, 16), np.uint8)
    twins = mirror_order(REGIONS)

    def describe(face):
        return RegionDescriptors(200)(np.stack([hog3d(cube) for cube in face], 1))

    original = describe(cubes)
    mirrored = describe(cubes[twins, ..., ::-1])
    paired = np.isin(REGION_SIDES, BOTH_SIDES)
    np.testing.assert_allclose(mirrored[:, twins][:, paired], original[:, paired], atol=1e-3)
