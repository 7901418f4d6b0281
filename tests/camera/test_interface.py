import json
from dataclasses import asdict

import numpy as np
import pytest

from fleeting.camera.interface import CameraError, CameraRequest, parse_region


def test_a_request_takes_numpy_scalars_and_can_be_stored():
    request = CameraRequest(
        fps=np.int64(200), exposure_ms=np.float32(2), region=np.array([0, 0, 64, 48]), rotate=np.int16(90)
    )
    plain = CameraRequest(fps=200, exposure_ms=2.0, region=(0, 0, 64, 48), rotate=90)
    assert json.dumps(asdict(request)) == json.dumps(asdict(plain))


@pytest.mark.parametrize("wrong", [{"fps": "fast"}, {"gain_db": [1]}, {"region": (0, 0, "64", 48)}])
def test_a_request_refuses_what_is_not_a_number(wrong):
    with pytest.raises(CameraError, match="must be a number"):
        CameraRequest(**wrong)


@pytest.mark.parametrize("text", ["1,2,3", "1,2,3,-4", "1,2,3," + "9" * 5000], ids=["three", "negative", "huge"])
def test_a_region_that_is_not_four_pixel_counts_is_refused(text):
    with pytest.raises(CameraError, match="four pixel counts"):
        parse_region(text)
