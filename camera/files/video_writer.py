"""Writes H.264 that any player opens, with each frame at its own time.

Writes grey frames as video.
"""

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
    name: str
    pixel_format: str
    options: dict[str, str] = field(default_factory=dict)


LOSSLESS = Codec("ffvhuff", "gray")


def write_video(
    path: Path,
    frames: Iterable[NDArray[Any]],
    fps: float,
    codec: Codec = LOSSLESS,
    on_progress: Callable[[int], None] = lambda _: None,
) -> None:
    with av.open(str(path.resolve()), "w") as container:
        rate = Fraction(fps).limit_denominator(1001)
        stream = cast(VideoStream, container.add_stream(codec.name, rate, dict(codec.options)))
        for index, frame in enumerate(frames):
            if index == 0:
                encoder = stream.codec_context
                encoder.height, encoder.width, encoder.pix_fmt = *frame.shape[:2], codec.pixel_format
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
            on_progress(index + 1)
        container.mux(stream.encode())


def round_trip(frames: Iterable[NDArray[Any]], codec: Codec) -> Iterator[NDArray[Any]]:
    """The frames as they come back from a lossy codec."""
    encoder = cast(VideoCodecContext, av.CodecContext.create(codec.name, "w"))
    decoder = cast(VideoCodecContext, av.CodecContext.create(encoder.codec.canonical_name, "r"))
    encoder.options = dict(codec.options)
    encoder.time_base = Fraction(1, 30)
    encoder.framerate = Fraction(30)
    encoder.thread_count = decoder.thread_count = 1  # threads change what an encoder makes

    def packets() -> Iterator[Any]:
        for index, frame in enumerate(frames):
            if index == 0:
                encoder.height, encoder.width, encoder.pix_fmt = *frame.shape[:2], codec.pixel_format
            picture = av.VideoFrame.from_ndarray(frame, "gray")
            picture.pts = index
            yield from encoder.encode(picture)
        yield from encoder.encode(None)

    for packet in chain(packets(), [None]):
        for picture in decoder.decode(packet):
            yield picture.to_ndarray(format="gray")


# No B-frames and frequent key frames, so that a coding tool steps and seeks exactly.
OPTIONS = {"crf": "20", "preset": "ultrafast", "bf": "0", "g": "25"}
_TO_VIDEO_RANGE = np.rint(16 + np.arange(256) * 219 / 255).astype(np.uint8)


def write_mp4(path: Path, frames: Iterable[tuple[float, NDArray[Any]]], fps: float, comment: str = "") -> None:
    """`frames` are seconds with 8-bit grey or RGB pictures. An odd side gets one more row or column."""
    tick = Fraction(1, 90_000 * math.ceil(fps / 2000))
    with av.open(str(path.resolve()), "w", "mp4", {"movflags": "faststart"}) as container:
        container.metadata["comment"] = comment
        stream = container.add_stream("libx264", Fraction(fps).limit_denominator(1001), dict(OPTIONS))
        stream.time_base = stream.codec_context.time_base = tick
        stream.codec_context.pix_fmt = "yuv420p"
        stream.codec_context.thread_type = "AUTO"
        last = -1
        for time_s, pixels in frames:
            picture = _picture(pixels)
            if last < 0:
                stream.codec_context.height = picture.height
                stream.codec_context.width = picture.width
            last = picture.pts = max(last + 1, round(time_s / tick))
            picture.time_base = tick
            picture.duration = max(1, round(1 / fps / tick))
            container.mux(stream.encode(picture))
        container.mux(stream.encode())


def read_comment(path: Path) -> str:
    try:
        with av.open(str(path.resolve()), "r", "mp4", metadata_errors="replace") as container:
            return str(container.metadata.get("comment", ""))
    except av.FFmpegError:
        return ""


def _picture(pixels: NDArray[Any]) -> av.VideoFrame:
    if pixels.shape[0] % 2 or pixels.shape[1] % 2:
        pixels = cv2.copyMakeBorder(pixels, 0, pixels.shape[0] % 2, 0, pixels.shape[1] % 2, cv2.BORDER_REPLICATE)
    if pixels.ndim == 3:
        return av.VideoFrame.from_numpy_buffer(
            np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2YUV_I420), np.uint8), "yuv420p"
        )
    planes = np.full((len(pixels) * 3 // 2, pixels.shape[1]), 128, np.uint8)
    cv2.LUT(pixels, _TO_VIDEO_RANGE, planes[: len(pixels)])
    return av.VideoFrame.from_numpy_buffer(planes, "yuv420p")
