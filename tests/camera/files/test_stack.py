import warnings

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from benchmarks import formats
from fleeting.camera.chunk import Losses, SourceError
from fleeting.camera.files.frame_reader import FrameReader
from fleeting.camera.files.inputs import open_input
from fleeting.camera.files.video import VideoFile
from tests.camera.files.test_images import read

DEEP = np.random.default_rng(0).integers(0, 4096, (70, 40, 50), np.uint16)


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
    tifffile.imwrite(path := tmp_path / "é a.TIF", DEEP, photometric="minisblack", metadata={"axes": "TYX"}, **options)
    source, pixels, *_ = read(path, 100)
    np.testing.assert_array_equal(pixels, DEEP)
    assert (source.bit_depth, source.losses) == (12, Losses())
    film = FrameReader(path, np.empty(0))
    np.testing.assert_array_equal(film.picture(41), DEEP[41] >> 4)
    film.close()


@pytest.mark.parametrize("code", range(1, 9))
def test_a_tiffs_orientation_is_honoured(tmp_path, code):
    frames = (DEEP[:2] >> 4).astype(np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", frames, photometric="minisblack", extratags=[(274, "H", 1, code, False)])
    (picture := Image.fromarray(frames[0])).getexif()[274] = code
    np.testing.assert_array_equal(read(tmp_path / "a.tif", 100)[1][0], ImageOps.exif_transpose(picture))


def test_a_tiff_gives_its_interval_of_capture_and_never_its_rate_of_play(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", DEEP, imagej=True, metadata={"axes": "TYX", "finterval": 0.004, "fps": 30})
    tifffile.imwrite(
        tmp_path / "b.ome.tif", DEEP, metadata={"axes": "TYX", "TimeIncrement": 5, "TimeIncrementUnit": "ms"}
    )
    tifffile.imwrite(tmp_path / "c.tif", DEEP, imagej=True, metadata={"axes": "TYX", "fps": 30})
    tifffile.imwrite(tmp_path / "d.tif", DEEP.reshape(35, 2, 40, 50), imagej=True, metadata={"axes": "TCYX"})
    assert [read(tmp_path / name)[0].fps for name in ("a.tif", "b.ome.tif")] == [250, 200]
    for name, cause in ("c.tif", "--fps"), ("d.tif", "channels"):
        with pytest.raises(SourceError, match=cause):
            open_input(tmp_path / name)


def test_a_truncated_tiff_says_so(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as stack:
        for frame in DEEP:
            stack.write(frame, contiguous=False, metadata=None)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 900])
    source, pixels, *_ = read(path, 100)
    np.testing.assert_array_equal(pixels, DEEP[: len(pixels)])
    assert (source.losses.truncated, len(pixels)) == (True, 35)


def test_an_npy_file_is_frames_and_never_objects(tmp_path):
    np.save(tmp_path / "a.npy", DEEP)
    np.save(tmp_path / "b.npy", np.array([{}, {}]))
    np.testing.assert_array_equal(read(tmp_path / "a.npy", 100, rotate=90)[1], np.rot90(DEEP, -1, (1, 2)))
    with pytest.raises(SourceError, match="cannot be read"):
        open_input(tmp_path / "b.npy", 100)


def test_packed_photron_pixels_are_read_as_pymraw_reads_them(tmp_path):
    from pyMRAW import load_images

    np.random.default_rng(0).integers(0, 256, 5 * 40 * 75, np.uint8).tofile(tmp_path / "a.mraw")
    with pytest.raises(SourceError, match="Copy both"):
        open_input(tmp_path / "a.mraw")
    stated = {"Record Rate(fps)": 500, "Total Frame": 6, "Image Width": 50, "Image Height": 40, "Color Bit": 12}
    (tmp_path / "a.cih").write_text("".join(f"{name} : {value}\n" for name, value in stated.items()))
    source, pixels, *_ = read(tmp_path / "a.cih")
    np.testing.assert_array_equal(pixels, load_images(tmp_path / "a.mraw", 40, 50, 5, 12, roll_axis=False))
    assert (source.fps, source.fps_from, source.losses.truncated) == (500, "header", True)


def test_a_streampix_files_timestamps_show_its_dropped_frames(tmp_path):
    times_ms = 5 * np.delete(np.arange(80), range(30, 40))
    formats.seq(tmp_path / "a.seq", DEEP, 1000, times_ms)
    source, pixels, _, times, _ = read(tmp_path / "a.seq")
    np.testing.assert_array_equal(pixels, DEEP)
    np.testing.assert_allclose(times, times_ms / 1000, atol=1e-6)
    assert (round(source.fps), source.fps_from, source.losses) == (200, "timestamps", Losses(frames_lost=10, gaps=1))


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


def test_a_real_cine_is_the_same_way_up_as_ffmpeg_has_it(samples):
    with VideoFile(samples / "formats" / "phantom.cine") as video:
        theirs = next(video.chunks()).upright()
    np.testing.assert_array_equal(read(samples / "formats" / "phantom.cine")[1], theirs >> 4)


@pytest.mark.parametrize("name", ["Phantom", "StreamPix", "TIFF, 10 bits packed"])
def test_a_stack_that_is_damaged_at_random_gives_frames_or_a_clear_error(tmp_path, name):
    form = formats.FORMS[name]
    random = np.random.default_rng(1)
    form.save(path := tmp_path / form.file, (DEEP[:8] >> 4).astype(np.uint8), 100)
    content = np.fromfile(path, np.uint8)
    opened = 0
    for _ in range(60):
        copy = content[: random.integers(len(content) // 2, 2 * len(content))].copy()
        copy[random.integers(min(len(copy), random.choice([90, 900, 10**6])), size=3)] = random.integers(256, size=3)
        copy.tofile(path)
        try:
            with warnings.catch_warnings(action="ignore"), open_input(path, 100) as source:
                opened += sum(len(chunk.ids) for chunk in source.chunks()) == source.frames_expected
        except SourceError as error:
            assert form.file in str(error)
    assert opened
