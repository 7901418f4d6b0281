"""Reading a folder of portraits."""

import struct

import cv2
import numpy as np
import pytest

from fleeting.storage.corpora.portraits import read_portraits
from fleeting.storage.files import StorageError

BITMAP = cv2.imencode(".bmp", np.zeros((4, 4), np.uint8))[1].tobytes()
HUGE_BITMAP = BITMAP[:18] + struct.pack("<ii", 2_000_000, 4) + BITMAP[26:]  # its header states this width and height


@pytest.mark.parametrize("content", [b"", b"not an image", HUGE_BITMAP], ids=["empty", "text", "huge"])
def test_an_unreadable_image_is_named(tmp_path, content):
    (tmp_path / "ann.bmp").write_bytes(content)
    with pytest.raises(StorageError, match=r"ann\.bmp is not a picture"):
        read_portraits(tmp_path, landmarker=None)
