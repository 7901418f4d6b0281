import subprocess
import sys

import pytest

from fleeting.camera.chunk import SourceError
from fleeting.camera.files.inputs import open_input
from tests.camera.files.reading import read


@pytest.mark.parametrize("name", ["a.cine", "a.seq", "a.tif", "a.npy"])
def test_a_damaged_header_is_one_clear_error(tmp_path, name):
    (tmp_path / name).write_bytes(b"not a header " * 3000)
    with pytest.raises(SourceError, match=name):
        open_input(tmp_path / name, 100)


@pytest.mark.parametrize(
    ("name", "frames", "fps"),
    [
        ("phantom.cine", 15, 90_000),
        ("sample_norpix6.seq", 6, 30),
        ("beam.cihx", 4, 50_000),
        ("beam.mraw", 4, 50_000),
        ("sample_android_slow_motion.mp4", 7, 240),
        ("sample_sef_slow_motion.mp4", 63, 240),
        ("header_says_60_is_30.avi", 30, 30),
    ],
)
def test_real_camera_files_have_their_frames_and_rates(samples, name, frames, fps):
    source, pixels, *_ = read(samples / "formats" / name)
    assert (len(pixels), source.fps) == (frames, pytest.approx(fps, rel=0.02))


def test_no_readers_library_is_imported_before_it_is_needed():
    script = "import sys, fleeting.camera.files.inputs; print({'av', 'pims', 'tifffile'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
