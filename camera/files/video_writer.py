"""Writes video through PyAV: grey frames at an even rate in any codec, or timed frames as an MP4 for any player."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any, cast

import av
import cv2
import numpy as np
from av.video.codeccontext import VideoCodecContext
from av.video.stream import VideoStream
from numpy.typing import NDArray


@dataclass(frozen=True)
class Codec:
    """An FFmpeg encoder, with its pixel format and options."""

    name: str
    pixel_format: str
    options: dict[str, str] = field(default_factory=dict)


LOSSLESS = Codec("ffvhuff", "gray")

# No B-frames and frequent key frames, so that a coding tool can step and seek exactly.
MP4_OPTIONS = {"crf": "20", "preset": "ultrafast", "bf": "0", "g": "25"}
_TO_VIDEO_RANGE = np.rint(16 + np.arange(256) * 219 / 255).astype(np.uint8)  # from 0..255 to 16..235
_NEUTRAL_CHROMA = 128


def write_video(
    path: Path,
    frames: Iterable[NDArray[Any]],
    fps: float,
    codec: Codec = LOSSLESS,
    on_progress: Callable[[int], None] = lambda _: None,
) -> None:
    """Write 8-bit grey frames, each (height, width). `on_progress` is given the number written so far."""
    with av.open(str(path.resolve()), "w") as container:
        stream = cast(VideoStream, container.add_stream(codec.name, _to_rate(fps), dict(codec.options)))
        for index, frame in enumerate(frames):
            if index == 0:
                _set_frame_format(stream.codec_context, frame, codec)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
            on_progress(index + 1)
        container.mux(stream.encode())


def round_trip(frames: Iterable[NDArray[Any]], codec: Codec) -> Iterator[NDArray[Any]]:
    """Encode and decode 8-bit grey frames in memory, to give them the artefacts of a lossy codec."""
    encoder = cast(VideoCodecContext, av.CodecContext.create(codec.name, "w"))
    decoder = cast(VideoCodecContext, av.CodecContext.create(encoder.codec.canonical_name, "r"))
    encoder.options = dict(codec.options)
    encoder.time_base = Fraction(1, 30)
    encoder.framerate = Fraction(30)
    encoder.thread_count = 1  # the number of threads changes an encoder's output
    decoder.thread_count = 1

    def encode_packets() -> Iterator[Any]:
        for index, pixels in enumerate(frames):
            if index == 0:
                _set_frame_format(encoder, pixels, codec)
            frame = av.VideoFrame.from_ndarray(pixels, "gray")
            frame.pts = index
            yield from encoder.encode(frame)
        yield from encoder.encode(None)

    for packet in chain(encode_packets(), [None]):  # None flushes the decoder
        for frame in decoder.decode(packet):
            yield frame.to_ndarray(format="gray")


def write_mp4(path: Path, frames: Iterable[tuple[float, NDArray[Any]]], fps: float, comment: str = "") -> None:
    """Write H.264 that any player opens, with each frame at its own time.

    `frames` are pairs of a time in seconds and an 8-bit grey or RGB image. An odd side gets one more row or column.
    """
    time_base = Fraction(1, 90_000 * math.ceil(fps / 2000))  # MPEG's usual 90 kHz, or finer for very fast video
    with av.open(str(path.resolve()), "w", "mp4", {"movflags": "faststart"}) as container:
        container.metadata["comment"] = comment
        stream = container.add_stream("libx264", _to_rate(fps), dict(MP4_OPTIONS))
        stream.time_base = time_base
        encoder = stream.codec_context
        encoder.time_base = time_base
        encoder.pix_fmt = "yuv420p"
        encoder.thread_type = "AUTO"
        pts = -1
        for index, (time_s, pixels) in enumerate(frames):
            frame = _to_yuv420(pixels)
            if index == 0:
                encoder.height = frame.height
                encoder.width = frame.width
            pts = max(pts + 1, round(time_s / time_base))  # timestamps must rise
            frame.pts = pts
            frame.time_base = time_base
            frame.duration = max(1, round(1 / fps / time_base))
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def read_comment(path: Path) -> str:
    """Return the comment that `write_mp4` stored, or "" if the file has none or cannot be read."""
    try:
        with av.open(str(path.resolve()), "r", "mp4", metadata_errors="replace") as container:
            return str(container.metadata.get("comment", ""))
    except av.FFmpegError:
        return ""


def _to_rate(fps: float) -> Fraction:
    """Return a frame rate as a fraction, fine enough for NTSC rates such as 30000/1001."""
    return Fraction(float(fps)).limit_denominator(1001)


def _set_frame_format(encoder: VideoCodecContext, frame: NDArray[Any], codec: Codec) -> None:
    encoder.height, encoder.width = frame.shape[:2]
    encoder.pix_fmt = codec.pixel_format


def _to_yuv420(pixels: NDArray[Any]) -> av.VideoFrame:
    """Convert a grey or RGB image to a frame of YUV 4:2:0, whose sides must be even."""
    extra_rows = pixels.shape[0] % 2
    extra_columns = pixels.shape[1] % 2
    if extra_rows or extra_columns:
        pixels = cv2.copyMakeBorder(
            pixels, top=0, bottom=extra_rows, left=0, right=extra_columns, borderType=cv2.BORDER_REPLICATE
        )
    if pixels.ndim == 3:
        planes = np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2YUV_I420), np.uint8)
    else:
        height, width = pixels.shape
        planes = np.full((height * 3 // 2, width), _NEUTRAL_CHROMA, np.uint8)
        cv2.LUT(pixels, _TO_VIDEO_RANGE, planes[:height])
    return av.VideoFrame.from_numpy_buffer(planes, "yuv420p")
