"""Reads any video file that FFmpeg can decode, with each frame's true time and a count of the frames that are lost.

A frame's "timestamp" is what the file states. Its "capture time" counts from the first frame, and always rises.
"""

import heapq
import math
from array import array
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, dropwhile, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream
from numpy.typing import NDArray

from fleeting.camera.chunk import (
    GAP_FRAMES,
    MAX_STORED_FPS,
    SKIPPED_CHUNK_FRAMES,
    UNEVEN_FRAMES,
    Chunk,
    Losses,
    SourceError,
    check_rate,
    check_size,
    frames_per_chunk,
    is_gap,
    without_pixels,
)
from fleeting.camera.files.ffmpeg import (
    choose_thread_count,
    estimate_rate,
    is_number,
    luma,
    open_container,
    read_end_s,
    read_orientation,
)
from fleeting.camera.files.fingerprint import fingerprint
from fleeting.camera.files.retiming import CAPTURE_TAG, RampDetector, may_be_phone_slow_motion

PROBE_FRAMES = 12  # read ahead to learn the frame rate
REORDER_FRAMES = 4  # how far timestamps can be out of order: AVI gives those of B-frames in decoding order
REORDER_PACKETS = 32  # the same, for packets that are not decoded
CLOCK_RESET_S = 0.5  # a timestamp that is this far out of order shows that the file's clock was reset
FIRST_BACKOFF_S = 0.1  # how much earlier a seek aims after it has landed too late; doubled on each attempt
INDEXED_CONTAINERS = "mov", "matroska"  # these have a timestamp on each frame's own packet
TEXT_CODECS = {"ansi", "bintext", "idf", "xbin"}  # with which FFmpeg draws a text file as video


@dataclass(frozen=True)
class _Frame:
    """A frame as it comes from the file."""

    image: av.VideoFrame | None  # None if it was skipped without being decoded
    timestamp_s: float | None
    lost_before: int  # packets just before it that would not decode

    @property
    def decoded_image(self) -> av.VideoFrame:
        """The image of a frame that is known not to have been skipped."""
        return cast(av.VideoFrame, self.image)


class _Timing(NamedTuple):
    """A frame's entries in a `Chunk`, apart from its pixels."""

    time_s: float
    id: int
    gap: bool


class VideoFile:
    """A video file, as a `Source`. Its frames can be read only once.

    If `fps` is given, frames are taken to be evenly spaced at that rate, whatever the file says. `rotate` is in
    clockwise degrees, after any rotation that the file itself asks for.
    """

    def __init__(self, path: Path, fps: float | None = None, rotate: int = 0) -> None:
        self.name = str(path)
        self.losses = Losses()
        self._timestamps_s = array("d")  # of the frames delivered so far
        self._reached_s = 0.0  # the capture time of the last of those
        self._container = open_container(path)
        try:
            self.metadata: dict[str, Any] = fingerprint(path)
            self._stream = self._open_stream()
            self._probe(fps, rotate)
        except BaseException:
            self._container.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._frames: Iterator[_Frame] = iter(())  # or its images would wait for the garbage collector
        self._container.close()

    @property
    def has_timestamp_per_frame(self) -> bool:
        """False for MPEG-PS, which stamps only some frames. FFmpeg's guesses at the rest depend on where it began."""
        return self._container.format.name != "mpeg"

    def columns(self) -> dict[str, NDArray[Any]]:
        """Return the timestamp of each frame delivered, or NaN where it has none."""
        return {"video_s": np.array(self._timestamps_s)}

    def chunks(self, from_s: float = 0.0) -> Iterator[Chunk]:
        """Yield every frame, in chunks. Frames before `from_s` come without their pixels.

        Each frame is copied only once, upright, from the decoder's buffer into its chunk.
        """
        buffer = without_pixels(0)
        buffer_format = None
        bit_depth = 8
        timings: list[_Timing] = []
        for image, timing in self._time_frames(from_s):
            if image is None or timing.time_s < from_s:
                grey = None
                bits = 8
                frame_format = None
            else:
                grey, bits = luma(image)
                frame_format = (grey.shape, bits)
            format_changed = frame_format != buffer_format
            if format_changed or len(timings) == len(buffer):
                if timings:
                    yield _make_chunk(buffer, timings, bit_depth)
                    if format_changed:
                        timing = timing._replace(gap=True)
                buffer = self._allocate_buffer(grey)
                buffer_format = frame_format
                bit_depth = bits
                timings = []
            if grey is not None:
                self._orientation.copy_upright(grey, buffer[len(timings)])
            timings.append(timing)
        yield _make_chunk(buffer, timings, bit_depth)

    def read_frames(self, from_s: float | None) -> Iterator[tuple[float, NDArray[Any], int]]:
        """Yield each frame's timestamp, upright grey pixels and bit depth.

        Start at a key frame at or before the timestamp `from_s`, or at the first frame if that is None.
        """
        frames = self._frames if from_s is None else self._seek(from_s)
        for frame in frames:
            pixels, bit_depth = luma(frame.decoded_image)
            yield frame.timestamp_s or 0.0, self._orientation.upright(pixels[None])[0], bit_depth

    def _open_stream(self) -> VideoStream:
        """Return the first video stream that is not cover art, with its decoder set up."""
        streams = [
            stream for stream in self._container.streams.video if not stream.disposition & Disposition.attached_pic
        ]
        if not streams or not streams[0].codec_context or streams[0].codec_context.name in TEXT_CODECS:
            raise SourceError(f"{self.name} holds no video that FFmpeg can decode.")
        stream = streams[0]
        decoder = stream.codec_context
        if decoder.width:  # 0 where the header is damaged
            check_size(self.name, decoder.height, decoder.width)
        decoder.thread_type = "AUTO"
        decoder.thread_count = choose_thread_count(stream, self._container.bit_rate or 0)
        return stream

    def _probe(self, given_fps: float | None, rotate: int) -> None:
        """Decode the first frames, to learn the video's orientation, frame rate and length."""
        frames = _sort_timestamps(self._decode())
        probed = list(islice(frames, PROBE_FRAMES))
        if len(probed) < 2:
            raise SourceError(f"{self.name} is not a video, or is damaged: fewer than two frames could be decoded.")
        self._frames = chain(probed, frames)
        self._orientation = read_orientation(probed[0].decoded_image).turned(rotate)
        self._origin_s = probed[0].timestamp_s or 0.0

        timestamps_s = [frame.timestamp_s for frame in probed if frame.timestamp_s is not None]
        self._file_fps = estimate_rate(self._stream, timestamps_s)
        fps, self.fps_from = self._choose_rate(given_fps)
        self.fps = check_rate(self.name, fps, MAX_STORED_FPS)
        tags = self._container.metadata | self._stream.metadata
        self.metadata["retimed"] = ""
        self.metadata["from_phone"] = may_be_phone_slow_motion(tags, self.fps, self.fps_from)

        self._stated_length_s = max(0.0, read_end_s(self._container, self._stream) - self._origin_s)
        stated_frames = round(self._stated_length_s * (self._file_fps or 0))
        self.frames_expected = stated_frames if stated_frames > 0 else None

    def _choose_rate(self, given_fps: float | None) -> tuple[float, str]:
        """Return the capture rate, and where it came from."""
        if given_fps is not None:
            return given_fps, "given"
        if self._file_fps is None:
            raise SourceError(f"{self.name} has no timestamps. Give its capture rate as --fps.")
        tag = self._container.metadata.get(CAPTURE_TAG, "")
        if is_number(tag) and float(tag) > 1.5 * self._file_fps:  # it is slow motion
            return float(tag), CAPTURE_TAG
        return self._file_fps, "timestamps"

    def _decode(self) -> Iterator[_Frame]:
        """Yield the frames from the container's present position on, counting the packets that will not decode."""
        lost = 0
        ends_cleanly = True
        try:
            for packet in self._container.demux(self._stream):
                if packet.size:  # the last packet is empty, and only flushes the decoder
                    ends_cleanly = not packet.is_corrupt
                if packet.is_corrupt:  # it might decode, but only to part of an image
                    lost += 1
                    continue
                try:
                    images = self._stream.decode(packet)
                except av.FFmpegError:
                    lost += 1
                    continue
                for image in images:
                    yield _Frame(image, self._to_seconds(image.pts), lost)
                    lost = 0
        except av.FFmpegError:
            ends_cleanly = False
        self.losses.frames_lost += lost
        self.losses.truncated = not ends_cleanly or lost > 0

    def _to_seconds(self, pts: int | None) -> float | None:
        time_base = self._stream.time_base
        if pts is None or not time_base:
            return None
        return pts * time_base.numerator / time_base.denominator

    def _time_frames(self, from_s: float) -> Iterator[tuple[av.VideoFrame | None, _Timing]]:
        """Yield each frame's image and timing, and add what the timestamps show to `losses`."""
        period_s = 1 / (self._file_fps or self.fps)
        ramp_detector = RampDetector(period_s)
        # Start from an imaginary frame one period before the first.
        timestamp_s = self._origin_s - period_s
        elapsed_s = -period_s
        frame_id = -1
        previous_step_s = period_s
        self._reached_s = 0.0
        end_marker = _Frame(None, None, 0)
        for frame, following in pairwise(chain(self._skip_to(from_s), [end_marker])):
            step_s = period_s if frame.timestamp_s is None else frame.timestamp_s - timestamp_s
            timestamp_s += step_s
            jumped_back = step_s < -GAP_FRAMES * period_s  # as where two files were joined
            if step_s <= 0:
                step_s = period_s
            next_step_s = (following.timestamp_s or timestamp_s) - timestamp_s

            lost = 0
            if frame.lost_before > 0 or is_gap(previous_step_s, step_s, next_step_s, period_s):
                # A decoding error can take the frames just before it too, which only the timestamps show.
                lost = max(frame.lost_before, round(step_s / period_s) - 1)
            damaged = frame.image is not None and frame.image.is_corrupt
            gap = lost > 0 or jumped_back or damaged
            self.losses.frames_lost += lost
            if damaged:
                self.losses.damaged_frames += 1
            if gap:
                self.losses.gaps += 1
            elif step_s > UNEVEN_FRAMES * period_s:
                self.losses.uneven_intervals += 1

            elapsed_s += step_s
            frame_id += 1 + lost
            previous_step_s = step_s
            if ramp := ramp_detector.update(step_s, elapsed_s):
                self.metadata["retimed"] = ramp
            self._timestamps_s.append(math.nan if frame.timestamp_s is None else frame.timestamp_s)
            self._reached_s = round(elapsed_s if self.fps_from == "timestamps" else frame_id / self.fps, 9)
            yield frame.image, _Timing(self._reached_s, frame_id, gap)

        ends_early = elapsed_s + GAP_FRAMES * max(period_s, previous_step_s) < self._stated_length_s
        if self._file_fps is not None and ends_early:
            self.losses.truncated = True

    def _skip_to(self, from_s: float) -> Iterator[_Frame]:
        """Yield every frame. Those well before the capture time `from_s` are not decoded, where that is safe."""
        is_indexed = self._container.format.name.startswith(INDEXED_CONTAINERS)
        has_packet_per_frame = is_indexed or self._stream.codec_context.codec.intra_only
        skipped_to_s = -math.inf  # the timestamp of the last frame that was skipped
        margin_s = PROBE_FRAMES / min(self.fps, 30)
        if from_s > 0 and has_packet_per_frame and self._file_fps and self.has_timestamp_per_frame:
            with open_container(Path(self.name)) as container, suppress(av.FFmpegError):
                for frame in _sort_timestamps(self._list_packets(container), REORDER_PACKETS):
                    timestamp_s = frame.timestamp_s
                    if timestamp_s is None or timestamp_s <= skipped_to_s or self._reached_s + margin_s > from_s:
                        break
                    if timestamp_s >= self._origin_s:
                        yield frame
                        skipped_to_s = timestamp_s
        if skipped_to_s > -math.inf:
            self._frames = dropwhile(lambda frame: (frame.timestamp_s or 0) <= skipped_to_s, self._seek(skipped_to_s))
        yield from self._frames

    def _list_packets(self, container: InputContainer) -> Iterator[_Frame]:
        """Yield a frame with no image for each packet of the video, from a second container on the same file."""
        for packet in container.demux(container.streams[self._stream.index]):
            if packet.size and not packet.is_discard:
                yield _Frame(None, self._to_seconds(packet.pts), 0)

    def _seek(self, timestamp_s: float) -> Iterator[_Frame]:
        """Yield the frames from a key frame at or before `timestamp_s`.

        Some containers land after the time that is asked for, or between key frames. So this aims ever earlier, and
        in the end reads from the start of the file.
        """
        backoff_s = 0.0
        while timestamp_s - backoff_s > self._origin_s:
            with suppress(av.FFmpegError):
                pts = round((timestamp_s - backoff_s) / (self._stream.time_base or 1))
                self._container.seek(pts, stream=self._stream)
                from_key_frame = dropwhile(lambda frame: not frame.decoded_image.key_frame, self._decode())
                frames = _sort_timestamps(from_key_frame)
                first = next(frames, None)
                if first is not None and first.timestamp_s is not None and first.timestamp_s <= timestamp_s:
                    yield first
                    yield from frames
                    return
            backoff_s = max(2 * backoff_s, FIRST_BACKOFF_S)
        with VideoFile(Path(self.name), self.fps) as from_start:
            yield from from_start._frames

    def _allocate_buffer(self, grey: NDArray[Any] | None) -> NDArray[Any]:
        """Return the empty pixels of a chunk of frames like `grey`, once upright. None stands for skipped frames."""
        if grey is None:
            return without_pixels(SKIPPED_CHUNK_FRAMES)
        shape = grey.shape[::-1] if self._orientation.transposed else grey.shape
        return np.empty((frames_per_chunk(self.name, grey), *shape), grey.dtype)


def _make_chunk(buffer: NDArray[Any], timings: list[_Timing], bit_depth: int) -> Chunk:
    times_s, ids, gaps = zip(*timings, strict=True)
    return Chunk(
        pixels=buffer[: len(timings)],
        times_s=np.array(times_s),
        ids=np.array(ids),
        gaps=np.array(gaps),
        bit_depth=bit_depth,
    )


def _sort_timestamps(frames: Iterator[_Frame], depth: int = REORDER_FRAMES) -> Iterator[_Frame]:
    """Yield the frames in the same order, with their timestamps reassigned so that they rise.

    Images leave the decoder in display order, but their timestamps can be up to `depth` places out of it.
    """
    waiting: deque[_Frame] = deque()
    timestamps_s: list[float] = []  # of the waiting frames, as a heap

    def release_oldest() -> _Frame:
        frame = waiting.popleft()
        timestamp_s = None if frame.timestamp_s is None else heapq.heappop(timestamps_s)
        return _Frame(frame.image, timestamp_s, frame.lost_before)

    for frame in frames:
        if frame.timestamp_s is not None:
            if timestamps_s and frame.timestamp_s < timestamps_s[0] - CLOCK_RESET_S:
                while waiting:
                    yield release_oldest()
            heapq.heappush(timestamps_s, frame.timestamp_s)
        waiting.append(frame)
        if len(waiting) > depth:
            yield release_oldest()
    while waiting:
        yield release_oldest()
