import numpy as np
import pytest

from fleeting.camera.chunk import to_8_bit
from fleeting.camera.files.frame_reader import FrameReader
from fleeting.camera.files.video import VideoFile
from fleeting.camera.files.video_writer import LOSSLESS, Codec, write_video

B_FRAMES = {"g": "12", "bf": "2"}
FORMATS = {
    "lossless.avi": LOSSLESS,
    "h264.mp4": Codec("libx264", "yuv420p", B_FRAMES),
    "h264.mkv": Codec("libx264", "yuv420p10le", B_FRAMES),
    "h264.avi": Codec("libx264", "yuv420p", B_FRAMES),
    "h264.ts": Codec("libx264", "yuv420p", B_FRAMES),
    "raw.h264": Codec("libx264", "yuv420p", B_FRAMES),
    "mpeg4.avi": Codec("mpeg4", "yuv420p", B_FRAMES),
    "mpeg2.mpg": Codec("mpeg2video", "yuv420p", B_FRAMES),
}


def check_seeks(path):
    with VideoFile(path, 50) as video:
        expected = [to_8_bit(frame, chunk.bit_depth) for chunk in video.chunks() for frame in chunk.upright()]
    rng = np.random.default_rng(0)
    timestamps_s = video.columns()["video_s"]
    for frame in [0, len(expected) - 1, *rng.integers(len(expected), size=14)]:
        reader = FrameReader(path, timestamps_s)  # a new one, whose cache is empty
        for near in frame, max(frame - 1, 0), min(frame + 2, len(expected) - 1):
            assert np.array_equal(reader.read_frame(near), expected[near]), near
        reader.close()


@pytest.mark.parametrize("name", FORMATS)
def test_a_seek_gives_the_frame_that_was_analysed(frames, tmp_path, name):
    write_video(tmp_path / name, frames[:90, :96, :128], 50, FORMATS[name])
    check_seeks(tmp_path / name)


def test_seeks_in_real_files(samples):
    names = "smile.mp4", "face_then_cartoon_vfr.mov", "talking_bbaf2n.mpg", "tiny_face.mkv"
    for path in [*(samples / "faces" / name for name in names), samples / "formats" / "header_says_60_is_30.avi"]:
        check_seeks(path)
