"""The checks of focus, exposure, flicker and face size."""

import cv2
import numpy as np
import pytest

from fleeting.analysis.settings import Status
from fleeting.analysis.tracking.image_quality import check_image_quality


@pytest.mark.parametrize(
    ("fault", "failed_checks"),
    [
        (None, []),
        ("blur", ["Focus"]),
        ("dim", ["Exposure"]),
        ("glare", ["Exposure"]),
        ("lamp", ["Flicker"]),
        ("far", ["Face"]),
    ],
)
def test_the_checks_name_what_is_wrong(portrait, fault, failed_checks):
    eye_px = np.linalg.norm(portrait.pose[:, 0])
    scale = (60 if fault == "far" else 100) / eye_px
    head = scale * np.array([*portrait.pose[:, 2], eye_px])
    image = cv2.resize(portrait.image.astype(np.float32), None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    # The portrait is too small to be sharp at this scale, so dark lines two pixels high are drawn across it.
    eyes_y = round(head[1])
    for top in range(eyes_y - 20, eyes_y + 100, 30):
        image[top : top + 2] = 20
    levels = 100 + np.arange(40) / 10

    if fault == "blur":
        image = cv2.GaussianBlur(image, (0, 0), 3)
    elif fault == "dim":
        image /= 6
    elif fault == "glare":
        image *= 1.5
    elif fault == "lamp":
        levels += 3 * np.cos(np.pi * np.arange(40))

    checks = check_image_quality(image.clip(0, 255).astype(np.uint8), 8, Status.OK, head, levels)
    assert [check.topic for check in checks if not check.good] == failed_checks
