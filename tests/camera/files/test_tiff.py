import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from fleeting.camera.chunk import Losses, SourceError
from fleeting.camera.files.frame_reader import FrameReader
from fleeting.camera.files.inputs import open_input
from tests.camera.files.reading import PIXELS_12_BIT, read


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">"},
        {"compression": "lzw"},
        {"bigtiff": True},
        {"bitspersample": 12},
        {"imagej": True, "truncate": True},
    ],
    ids=str,
)
def test_a_tiff_stack_keeps_its_bits(tmp_path, options):
    path = tmp_path / "é a.TIF"
    tifffile.imwrite(path, PIXELS_12_BIT, photometric="minisblack", metadata={"axes": "TYX"}, **options)
    source, pixels, *_ = read(path, 100)
    np.testing.assert_array_equal(pixels, PIXELS_12_BIT)
    assert (source.bit_depth, source.losses) == (12, Losses())
    reader = FrameReader(path, np.empty(0))
    np.testing.assert_array_equal(reader.read_frame(41), PIXELS_12_BIT[41] >> 4)
    reader.close()


@pytest.mark.parametrize("code", range(1, 9))
def test_a_tiffs_orientation_is_honoured(tmp_path, code):
    frames = (PIXELS_12_BIT[:2] >> 4).astype(np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", frames, photometric="minisblack", extratags=[(274, "H", 1, code, False)])
    image = Image.fromarray(frames[0])
    image.getexif()[274] = code
    np.testing.assert_array_equal(read(tmp_path / "a.tif", 100).pixels[0], ImageOps.exif_transpose(image))


def test_a_tiff_gives_its_interval_of_capture_and_never_its_rate_of_play(tmp_path):
    tifffile.imwrite(
        tmp_path / "a.tif", PIXELS_12_BIT, imagej=True, metadata={"axes": "TYX", "finterval": 0.004, "fps": 30}
    )
    tifffile.imwrite(
        tmp_path / "b.ome.tif", PIXELS_12_BIT, metadata={"axes": "TYX", "TimeIncrement": 5, "TimeIncrementUnit": "ms"}
    )
    tifffile.imwrite(tmp_path / "c.tif", PIXELS_12_BIT, imagej=True, metadata={"axes": "TYX", "fps": 30})
    tifffile.imwrite(tmp_path / "d.tif", PIXELS_12_BIT.reshape(35, 2, 40, 50), imagej=True, metadata={"axes": "TCYX"})
    assert [read(tmp_path / name).source.fps for name in ("a.tif", "b.ome.tif")] == [250, 200]
    for name, cause in ("c.tif", "--fps"), ("d.tif", "channels"):
        with pytest.raises(SourceError, match=cause):
            open_input(tmp_path / name)


def test_a_truncated_tiff_says_so(tmp_path):
    path = tmp_path / "a.tif"
    with tifffile.TiffWriter(path) as stack:
        for frame in PIXELS_12_BIT:
            stack.write(frame, contiguous=False, metadata=None)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 900])
    source, pixels, *_ = read(path, 100)
    np.testing.assert_array_equal(pixels, PIXELS_12_BIT[: len(pixels)])
    assert (source.losses.truncated, len(pixels)) == (True, 35)
