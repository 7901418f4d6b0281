"""Writes grey frames as video."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any, cast

import av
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
    encoder.options, encoder.time_base, encoder.framerate = dict(codec.options), Fraction(1, 30), Fraction(30)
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
