"""What FFmpeg says of a file, a stream or a picture, where its word needs reading with care."""

from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import Type as SideData
from av.video.stream import VideoStream
from numpy.typing import NDArray

from fleeting.camera.chunk import Orientation, SourceError, check_file

# One thread decodes such frames as fast as they are analysed, with 30% less work than several. With two cores that is
# the sooner way.
LIGHT_PIXELS = 400_000
LIGHT_BYTES = 6000


def decoding_threads(stream: VideoStream, bits_a_second: int) -> int:
    """0 is FFmpeg's own choice. A process that is one of several takes only its share of the cores."""
    cores = cv2.getNumThreads()
    frame_bytes = bits_a_second / 8 / float(stream.guessed_rate or 1)
    if (
        cores <= 2
        and stream.codec_context.width * stream.codec_context.height <= LIGHT_PIXELS
        and 0 < frame_bytes <= LIGHT_BYTES
    ):
        return 1
    return 0 if cores >= cv2.getNumberOfCPUs() else cores


def open_container(path: Path) -> InputContainer:
    if path.is_dir():
        raise SourceError(f"{path} is a folder, not a video file.")
    check_file(path)
    try:
        # A playlist dressed as a video must not reach the network.
        options = {"protocol_whitelist": "file"}
        return av.open(str(path.resolve()), container_options=options, metadata_errors="replace")
    except av.FFmpegError as error:
        raise SourceError(f"{path} is not a video, or is too damaged to open ({error.strerror}).") from error


def decode_packet(packet: "av.Packet[Any]") -> list[Any]:
    try:
        return list(packet.decode())
    except av.FFmpegError:
        return []


def nominal_rate(stream: VideoStream, stamps: list[float]) -> float | None:
    """The header's rate if the first timestamps bear it out, since theirs is rounded; else theirs."""
    steps = np.diff(stamps)
    if not (steps > 0).any():
        return None
    measured = 1 / float(steps[(steps > 0) & (steps < 1.5 * np.median(steps[steps > 0]))].mean())
    stated = float(stream.guessed_rate or 0)
    return stated if abs(stated / measured - 1) < 0.05 else measured


def is_number(text: str) -> bool:
    return text.replace(".", "", 1).isdecimal()


def declared_end_s(container: InputContainer, stream: VideoStream) -> float:
    """When the header says that the pictures end, or 0."""
    if container.format.name == "avi" and stream.frames and stream.average_rate:
        return float(stream.frames / stream.average_rate)  # FFmpeg shortens a cut AVI's duration, but not its count
    if stream.duration and stream.time_base:
        return float(((stream.start_time or 0) + stream.duration) * stream.time_base)
    clock = stream.metadata.get("DURATION", "").split(":")  # Matroska's, as hours:minutes:seconds
    if len(clock) == 3 and all(map(is_number, clock)):
        return 3600 * float(clock[0]) + 60 * float(clock[1]) + float(clock[2])
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0.0


def orientation_of(picture: av.VideoFrame) -> Orientation:
    matrix = picture.side_data.get(SideData.DISPLAYMATRIX)
    if matrix is None:
        return Orientation()
    a, b, _, c, d = map(int, np.frombuffer(bytes(matrix), np.int32)[:5])  # shown x = ax + cy, and y = bx + dy
    return Orientation(True, c < 0, b < 0) if abs(b) > abs(a) else Orientation(False, a < 0, d < 0)


def luma(picture: av.VideoFrame) -> tuple[NDArray[Any], int]:
    """The picture's brightness and its bit depth: a view of the first plane wherever that is brightness already."""
    layout = picture.format
    bits = layout.components[0].bits
    if not layout.name.startswith(("yuv", "gray", "nv")) or layout.is_big_endian or bits > 16 or "f" in layout.name:
        bits = 16 if bits > 8 else 8
        picture = picture.reformat(format="gray16le" if bits > 8 else "gray")
    plane = picture.planes[0]
    rows = (
        np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1).view(np.uint16 if bits > 8 else np.uint8)
    )
    return rows[:: -1 if plane.line_size < 0 else 1, : plane.width], bits
