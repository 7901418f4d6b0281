"""Helpers for decoding with FFmpeg, through PyAV, where what it reports of a file needs careful reading."""

from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import Type as SideData
from av.video.stream import VideoStream
from numpy.typing import NDArray

from fleeting.camera.chunk import UNEVEN_FRAMES, Orientation, SourceError, check_file

# One thread decodes frames of up to this many pixels and compressed bytes as fast as they are analyzed, with 30% less
# work than several threads. On two cores, that finishes sooner.
MAX_LIGHT_PIXELS = 400_000
MAX_LIGHT_BYTES = 6000
RATE_TOLERANCE = 0.05  # the header's frame rate is believed if the timestamps agree with it to within this fraction


def open_container(path: Path) -> InputContainer:
    """Open a video file, or raise `SourceError`."""
    if path.is_dir():
        raise SourceError(f"{path} is a folder, not a video file.")
    check_file(path)
    options = {"protocol_whitelist": "file"}  # a playlist that is disguised as a video must not reach the network
    try:
        return av.open(str(path.resolve()), container_options=options, metadata_errors="replace")
    except av.FFmpegError as error:
        raise SourceError(f"{path} is not a video, or is too damaged to open ({error.strerror}).") from error


def choose_thread_count(stream: VideoStream, bits_per_second: int) -> int:
    """Return how many threads should decode a stream. 0 lets FFmpeg choose.

    A process that is one of several workers uses only the cores that it was given, which OpenCV's setting holds.
    """
    cores = cv2.getNumThreads()
    frame_pixels = stream.codec_context.width * stream.codec_context.height
    frame_bytes = bits_per_second / 8 / float(stream.guessed_rate or 1)
    if cores <= 2 and frame_pixels <= MAX_LIGHT_PIXELS and 0 < frame_bytes <= MAX_LIGHT_BYTES:
        return 1
    return 0 if cores >= cv2.getNumberOfCPUs() else cores


def decode_packet(packet: "av.Packet[Any]") -> list[Any]:
    """Return a packet's frames, or none if it is damaged."""
    try:
        return list(packet.decode())
    except av.FFmpegError:
        return []


def estimate_rate(stream: VideoStream, timestamps_s: list[float]) -> float | None:
    """Return the frame rate that a stream's first timestamps show, or None if they show none.

    Timestamps are rounded, so the header's rate is preferred where the two agree.
    """
    steps_s = np.diff(timestamps_s)
    steps_s = steps_s[steps_s > 0]
    if len(steps_s) == 0:
        return None
    even_steps_s = steps_s[steps_s < UNEVEN_FRAMES * np.median(steps_s)]
    measured_fps = 1 / float(even_steps_s.mean())
    header_fps = float(stream.guessed_rate or 0)
    return header_fps if abs(header_fps / measured_fps - 1) < RATE_TOLERANCE else measured_fps


def is_number(text: str) -> bool:
    """Return whether a tag's text is a plain, unsigned decimal number."""
    return text.replace(".", "", 1).isdecimal()


def read_end_s(container: InputContainer, stream: VideoStream) -> float:
    """Return the timestamp at which the header says that the video ends, or 0 if it does not say."""
    if container.format.name == "avi" and stream.frames and stream.average_rate:
        # FFmpeg shortens the duration of a truncated AVI, but not its frame count.
        return float(stream.frames / stream.average_rate)
    if stream.duration and stream.time_base:
        return float(((stream.start_time or 0) + stream.duration) * stream.time_base)
    parts = stream.metadata.get("DURATION", "").split(":")  # Matroska's tag
    if len(parts) == 3 and all(map(is_number, parts)):
        hours, minutes, seconds = map(float, parts)
        return 3600 * hours + 60 * minutes + seconds
    if len(container.streams) == 1:  # another stream could be the longer one
        return (container.duration or 0) / av.time_base
    return 0.0


def read_orientation(frame: av.VideoFrame) -> Orientation:
    """Return the rotation and mirroring that a frame's display matrix asks for."""
    matrix = frame.side_data.get(SideData.DISPLAYMATRIX)
    if matrix is None:
        return Orientation()
    # A stored pixel (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = map(int, np.frombuffer(bytes(matrix), np.int32)[:5])
    if abs(b) > abs(a):
        return Orientation(transposed=True, flip_x=c < 0, flip_y=b < 0)
    return Orientation(flip_x=a < 0, flip_y=d < 0)


def luma(frame: av.VideoFrame) -> tuple[NDArray[Any], int]:
    """Return a frame's brightness, (height, width), and its bit depth.

    Where the frame's first plane is brightness already, the array is a view of it and nothing is copied.
    """
    pixel_format = frame.format
    bit_depth = pixel_format.components[0].bits
    starts_with_luma = pixel_format.name.startswith(("yuv", "gray", "nv"))
    is_float = "f" in pixel_format.name
    if not starts_with_luma or is_float or pixel_format.is_big_endian or bit_depth > 16:
        bit_depth = 16 if bit_depth > 8 else 8
        frame = frame.reformat(format="gray16le" if bit_depth > 8 else "gray")
    plane = frame.planes[0]
    dtype = np.uint16 if bit_depth > 8 else np.uint8
    padded_rows = np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1).view(dtype)
    if plane.line_size < 0:  # the rows are stored from the bottom up
        padded_rows = padded_rows[::-1]
    return padded_rows[:, : plane.width], bit_depth
