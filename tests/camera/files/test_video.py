import wave
from fractions import Fraction

import av
import numpy as np
import pytest

from fleeting.camera.chunk import Losses, SourceError
from fleeting.camera.files.video import VideoFile

PIXELS = np.random.default_rng(0).integers(0, 256, (100, 50, 70), np.uint8)


def write(path, codec="ffv1", layout="gray", *, times_ms=None, prepare=None, options=None, frames=PIXELS):
    with av.open(str(path), "w", options=options or {}) as container:
        stream = container.add_stream(codec, 100)
        encoder = stream.codec_context
        encoder.height, encoder.width = frames.shape[1:]
        encoder.pix_fmt = layout
        if times_ms is not None:
            stream.codec_context.time_base = Fraction(1, 1000)
        if prepare:
            prepare(stream)
        for index, frame in enumerate(frames):
            image = av.VideoFrame.from_ndarray(frame, "gray")
            if times_ms is not None:
                image.pts = int(times_ms[index])
                image.time_base = Fraction(1, 1000)
            container.mux(stream.encode(image))
        container.mux(stream.encode())
    return path


def read(path, fps=None):
    with VideoFile(path, fps) as video:
        chunks = list(video.chunks())
    pixels = np.concatenate([chunk.upright() for chunk in chunks])
    times_s = np.concatenate([chunk.times_s for chunk in chunks])
    gaps = np.concatenate([chunk.gaps for chunk in chunks])
    return video, pixels, times_s, gaps


@pytest.mark.parametrize(
    ("name", "codec", "layout", "brightest"),
    [
        ("a.avi", "ffvhuff", "gray", 255),
        ("a.mkv", "ffv1", "yuv420p", 255),
        ("a.mkv", "ffv1", "yuv422p10le", 1023),
        ("a.mkv", "ffv1", "gray16le", 65535),
        ("a.avi", "rawvideo", "bgr24", 255),
        ("a.avi", "rawvideo", "yuyv422", 255),
        ("a.mov", "png", "rgb48be", 65535),
    ],
)
def test_any_pixel_format_gives_its_brightness(tmp_path, name, codec, layout, brightest):
    video, pixels, times, _ = read(write(tmp_path / name, codec, layout))
    assert np.corrcoef(pixels.ravel(), PIXELS.ravel())[0, 1] > 0.999
    assert 0.9 * brightest < pixels.max() <= brightest
    assert (video.fps, video.frames_expected, video.losses) == (100, 100, Losses())
    np.testing.assert_allclose(times, np.arange(100) / 100)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_rotation_and_mirroring_are_honoured(tmp_path, turns, mirrored):
    path = write(
        tmp_path / "a.mov", "png", prepare=lambda stream: stream.set_display_rotation(90 * turns, hflip=mirrored)
    )
    shown = np.rot90(PIXELS, turns, (1, 2))
    np.testing.assert_array_equal(read(path)[1], shown[..., ::-1] if mirrored else shown)


@pytest.mark.parametrize(
    ("name", "codec", "layout", "options"),
    [
        ("a.avi", "ffvhuff", "gray", None),
        ("a.mkv", "ffv1", "gray", None),
        ("a.mp4", "libx264", "yuv420p", {"movflags": "faststart"}),
    ],
)
def test_a_truncated_file_is_read_as_far_as_it_goes(tmp_path, name, codec, layout, options):
    path = write(tmp_path / name, codec, layout, options=options)
    whole, all_pixels, _, _ = read(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    video, pixels, _, _ = read(path)
    assert (whole.losses.truncated, video.losses.truncated) == (False, True)
    assert 45 < len(pixels) < 65
    np.testing.assert_array_equal(pixels[:40], all_pixels[:40])


def test_a_pause_is_a_gap_and_an_uneven_rate_is_not(tmp_path):
    steps = np.full(100, 10)
    steps[[0, 30, 70]] = 0, 20, 110
    video, _, times, gaps = read(write(tmp_path / "a.mkv", times_ms=steps.cumsum() + 500))
    np.testing.assert_allclose(times, steps.cumsum() / 1000)
    assert gaps.nonzero()[0].tolist() == [70]
    assert video.losses == Losses(frames_lost=10, gaps=1, uneven_intervals=1)


def test_a_frame_that_will_not_decode_is_counted(tmp_path):
    path = write(tmp_path / "a.avi", "png")
    parts = path.read_bytes().split(b"\x89PNG")
    path.write_bytes(b"\x89PNG".join(parts[:41]) + b"junk" + b"\x89PNG".join(parts[41:]))
    video, pixels, _, gaps = read(path)
    (gap,) = gaps.nonzero()[0]
    np.testing.assert_array_equal(pixels, np.delete(PIXELS, range(gap, gap + video.losses.frames_lost), axis=0))
    assert gap <= 40 < gap + video.losses.frames_lost


def test_b_frames_in_avi_get_rising_times(tmp_path):
    smooth = np.repeat(PIXELS[:1], 100, axis=0)
    video, _, times, _ = read(write(tmp_path / "a.avi", "libx264", "yuv420p", frames=smooth))
    np.testing.assert_allclose(times, np.arange(100) / 100)
    assert video.losses == Losses()


def test_a_given_rate_overrides_the_file(tmp_path):
    video, _, times, _ = read(write(tmp_path / "a.mkv"), fps=240)
    np.testing.assert_allclose(times, np.arange(100) / 240, atol=1e-8)
    assert (video.fps_from, video.losses) == ("given", Losses())


def test_slow_motion_that_states_its_capture_rate_is_read_at_that_rate(tmp_path):
    def tag(stream):
        stream.container.metadata["com.android.capture.fps"] = "240.000000"

    video, _, times, _ = read(write(tmp_path / "a.mov", "png", prepare=tag, options={"movflags": "use_metadata_tags"}))
    assert (video.fps, video.fps_from, times[24]) == (240, "com.android.capture.fps", 0.1)


def test_bad_files_name_their_cause(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "notes.mp4").write_text("not a video\n" * 500)
    (tmp_path / "notes.txt").write_text("not a video\n" * 5000)
    with wave.open(str(tmp_path / "sound.wav"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(8000))
    write(tmp_path / "photo.mkv", frames=PIXELS[:1])
    write(tmp_path / "sliver.mkv", frames=np.ascontiguousarray(PIXELS[:, :8]))
    causes = {
        "missing.mp4": "does not exist",
        "empty.mp4": "is empty",
        "notes.mp4": "not a video",
        "notes.txt": "no video",
        "sound.wav": "no video",
        "photo.mkv": "fewer than two",
        "sliver.mkv": "70x8",
        ".": "is a folder",
    }
    for name, cause in causes.items():
        with pytest.raises(SourceError, match=cause):
            VideoFile(tmp_path / name)


def test_a_lower_rate_is_no_gap_and_a_ramp_is_flagged(tmp_path):
    steps = np.array([0] + [5] * 39 + [40] * 30 + [5] * 30)
    video, _, times, gaps = read(write(tmp_path / "a.mkv", times_ms=steps.cumsum()))
    np.testing.assert_allclose(times, steps.cumsum() / 1000)
    assert not gaps.any()
    assert video.losses.frames_lost == 0
    assert "from 200 to 25 fps" in video.metadata["retimed"]


@pytest.mark.parametrize(
    ("name", "codec", "layout"),
    [
        ("a.mp4", "libx264", "yuv420p"),
        ("a.mkv", "libx265", "yuv420p"),
        ("a.avi", "ffvhuff", "gray"),
        ("a.ts", "libx264", "yuv420p"),
    ],
)
def test_frames_before_a_start_keep_their_numbers_and_times(tmp_path, name, codec, layout):
    def short_groups(stream):
        stream.codec_context.gop_size = 20

    frames = np.array([np.roll(PIXELS[0], shift, 1) for shift in range(200)])
    path = write(tmp_path / name, codec, layout, prepare=short_groups, frames=frames)
    whole, pixels, times, _ = read(path)
    with VideoFile(path) as video:
        chunks = list(video.chunks(1.5))
    np.testing.assert_array_equal(np.concatenate([chunk.pixels for chunk in chunks if chunk.pixels.size]), pixels[150:])
    np.testing.assert_array_equal(np.concatenate([chunk.times_s for chunk in chunks]), times)
    np.testing.assert_array_equal(video.columns()["video_s"], whole.columns()["video_s"])
    assert video.losses == Losses()
