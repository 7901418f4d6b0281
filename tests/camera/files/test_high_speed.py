import numpy as np

from benchmarks import formats
from fleeting.camera.chunk import Losses
from fleeting.camera.files.video import VideoFile
from tests.camera.files.reading import PIXELS_12_BIT, read


def test_a_streampix_files_timestamps_show_its_dropped_frames(tmp_path):
    times_ms = 5 * np.delete(np.arange(80), range(30, 40))
    formats.save_seq(tmp_path / "a.seq", PIXELS_12_BIT, 1000, times_ms)
    source, pixels, _, times, _ = read(tmp_path / "a.seq")
    np.testing.assert_array_equal(pixels, PIXELS_12_BIT)
    np.testing.assert_allclose(times, times_ms / 1000, atol=1e-6)
    assert (round(source.fps), source.fps_from, source.losses) == (200, "timestamps", Losses(frames_lost=10, gaps=1))


def test_a_real_cine_is_the_same_way_up_as_ffmpeg_has_it(samples):
    with VideoFile(samples / "formats" / "phantom.cine") as video:
        theirs = next(video.chunks()).upright()
    np.testing.assert_array_equal(read(samples / "formats" / "phantom.cine").pixels, theirs >> 4)
