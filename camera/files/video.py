"""Video files, with their true timestamps."""

import heapq
import math
from array import array
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, dropwhile, islice, pairwise
from pathlib import Path
from typing import Any, Self, cast

import av
import numpy as np
from av.stream import Disposition
from numpy.typing import NDArray

from fleeting.camera.chunk import (
    GAP_FRAMES,
    MAX_STORED_FPS,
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
    declared_end_s,
    decoding_threads,
    is_number,
    luma,
    nominal_rate,
    open_container,
    orientation_of,
)
from fleeting.camera.files.fingerprint import fingerprint
from fleeting.camera.files.retiming import CAPTURE_TAG, Ramp, phone_copy

PROBE_FRAMES = 12  # read ahead to learn the rate
REORDER_FRAMES = 4  # AVI hands out the timestamps of B-frames in decoding order
REORDER_PACKETS = 32
INDEXED = "mov", "matroska"  # containers with a timestamp on each frame's own packet
TEXT_CODECS = {"ansi", "bintext", "idf", "xbin"}  # FFmpeg will draw a text file as video


@dataclass(frozen=True)
class _Frame:
    picture: av.VideoFrame | None  # None if it was passed over
    time_s: float | None
    lost_before: int  # packets that would not decode


class VideoFile:
    """With `fps`, frames are taken as evenly spaced at that rate, whatever the file says."""

    def __init__(self, path: Path, fps: float | None = None, rotate: int = 0) -> None:
        self.name = str(path)
        self.losses = Losses()
        self._stamps = array("d")
        self._container = open_container(path)
        self.about: dict[str, Any] = fingerprint(path)
        try:
            self._start(fps, rotate)
        except BaseException:
            self._container.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._frames: Iterator[_Frame] = iter(())  # whose pictures would otherwise wait for the garbage collector
        self._container.close()

    def _start(self, fps: float | None, rotate: int) -> None:
        streams = [s for s in self._container.streams.video if not s.disposition & Disposition.attached_pic]
        if not streams or not streams[0].codec_context or streams[0].codec_context.name in TEXT_CODECS:
            raise SourceError(f"{self.name} holds no video that FFmpeg can decode.")
        self._stream = stream = streams[0]
        decoder = stream.codec_context
        if decoder.width:  # 0 where the header is damaged
            check_size(self.name, decoder.height, decoder.width)
        decoder.thread_type = "AUTO"
        decoder.thread_count = decoding_threads(stream, self._container.bit_rate or 0)
        frames = _in_order(self._decode())
        first = list(islice(frames, PROBE_FRAMES))
        if len(first) < 2:
            raise SourceError(f"{self.name} is not a video, or is damaged: fewer than two frames could be decoded.")
        self._frames = chain(first, frames)
        self._orientation = orientation_of(_picture(first[0])).turned(rotate)
        self._origin_s = first[0].time_s or 0.0
        self._file_fps = nominal_rate(stream, [frame.time_s for frame in first if frame.time_s is not None])
        if fps is None and self._file_fps is None:
            raise SourceError(f"{self.name} has no timestamps. Give its capture rate as --fps.")
        self.fps_from = "timestamps" if fps is None else "given"
        tag = self._container.metadata.get(CAPTURE_TAG, "")
        if fps is None and is_number(tag) and float(tag) > 1.5 * (self._file_fps or 0):
            fps = float(tag)
            self.fps_from = CAPTURE_TAG
        self.fps = check_rate(self.name, fps if fps is not None else self._file_fps or 0, MAX_STORED_FPS)
        tags = self._container.metadata | stream.metadata
        self.about |= {"retimed": "", "from_phone": phone_copy(tags, self.fps, self.fps_from)}
        self._length_s = max(0.0, declared_end_s(self._container, stream) - self._origin_s)
        self.frames_expected = round(self._length_s * (self._file_fps or 0)) or None

    def _decode(self) -> Iterator[_Frame]:
        lost = 0
        whole = True
        try:
            for packet in self._container.demux(self._stream):
                whole = not packet.is_corrupt if packet.size else whole
                if packet.is_corrupt:
                    lost += 1  # it might decode, but only to part of a picture
                    continue
                try:
                    pictures = self._stream.decode(packet)
                except av.FFmpegError:
                    lost = lost + 1
                    pictures = []
                for picture in pictures:
                    yield _Frame(picture, self._time_s(picture.pts), lost)
                    lost = 0
        except av.FFmpegError:
            whole = False
        self.losses.frames_lost += lost
        self.losses.truncated = not whole or lost > 0

    def _time_s(self, pts: int | None) -> float | None:
        tick = self._stream.time_base
        return None if pts is None or not tick else pts * tick.numerator / tick.denominator

    def _skipping(self, from_s: float) -> Iterator[_Frame]:
        """Every frame. Those well before `from_s` are only counted, where the container lets that be done safely."""
        indexed = self._container.format.name.startswith(INDEXED) or self._stream.codec_context.codec.intra_only
        passed_s = -math.inf
        margin_s = PROBE_FRAMES / min(self.fps, 30)
        if from_s > 0 and indexed and self._file_fps and self.stamps_every_frame:
            with open_container(Path(self.name)) as again, suppress(av.FFmpegError):
                packets = (p for p in again.demux(again.streams[self._stream.index]) if p.size and not p.is_discard)
                listed = _in_order((_Frame(None, self._time_s(p.pts), 0) for p in packets), REORDER_PACKETS)
                for frame in listed:
                    if frame.time_s is None or frame.time_s <= passed_s or self._reached_s + margin_s > from_s:
                        break
                    if frame.time_s >= self._origin_s:
                        yield frame
                        passed_s = frame.time_s
        if passed_s > -math.inf:
            self._frames = dropwhile(lambda frame: (frame.time_s or 0) <= passed_s, self._seek(passed_s))
        yield from self._frames

    def _timed(self, from_s: float) -> Iterator[tuple[av.VideoFrame | None, float, int, bool]]:
        """Each picture with its time, its id, and whether a gap comes before it."""
        period = 1 / (self._file_fps or self.fps)
        stamp = self._origin_s - period
        time_s = -period
        number = -1
        before = period
        ramp = Ramp(period)
        self._reached_s = 0.0
        for frame, following in pairwise(chain(self._skipping(from_s), [_Frame(None, None, 0)])):
            step = period if frame.time_s is None else frame.time_s - stamp
            backwards = step < -GAP_FRAMES * period  # as where two files were joined
            stamp += step
            step = step if step > 0 else period
            after = (following.time_s or stamp) - stamp
            # A decoding error can take the frames just before it too, so the timestamps have the last word.
            hole = frame.lost_before > 0 or is_gap(before, step, after, period)
            lost = max(frame.lost_before, round(step / period) - 1) if hole else 0
            time_s = time_s + step
            number = number + 1 + lost
            before = step
            damaged = frame.picture is not None and frame.picture.is_corrupt
            gap = lost > 0 or backwards or damaged
            self._stamps.append(math.nan if frame.time_s is None else frame.time_s)
            self.losses.frames_lost += lost
            self.losses.gaps += gap
            self.losses.damaged_frames += damaged
            self.losses.uneven_intervals += not gap and step > 1.5 * period
            if words := ramp.step(step, time_s):
                self.about["retimed"] = words
            self._reached_s = round(time_s if self.fps_from == "timestamps" else number / self.fps, 9)
            yield frame.picture, self._reached_s, number, gap
        self.losses.truncated |= (
            self._file_fps is not None and time_s + GAP_FRAMES * max(period, before) < self._length_s
        )

    @property
    def stamps_every_frame(self) -> bool:
        """MPEG-PS stamps only some, and FFmpeg's guesses at the rest depend on where it began to read."""
        return self._container.format.name != "mpeg"

    def columns(self) -> dict[str, NDArray[Any]]:
        return {"video_s": np.array(self._stamps)}

    def pictures(self, from_s: float | None) -> Iterator[tuple[float, NDArray[Any], int]]:
        """Upright, each with its timestamp and bit depth: all of them, or from a key frame at or before `from_s`."""
        for frame in self._frames if from_s is None else self._seek(from_s):
            pixels, depth = luma(_picture(frame))
            yield frame.time_s or 0.0, self._orientation.upright(pixels[None])[0], depth

    def _seek(self, time_s: float) -> Iterator[_Frame]:
        """Some containers land after the moment that is asked for, or between key frames, so this backs off."""
        early_s = 0.0
        while time_s - early_s > self._origin_s:
            with suppress(av.FFmpegError):
                self._container.seek(round((time_s - early_s) / (self._stream.time_base or 1)), stream=self._stream)
                frames = _in_order(dropwhile(lambda frame: not _picture(frame).key_frame, self._decode()))
                if (first := next(frames, None)) and first.time_s is not None and first.time_s <= time_s:
                    yield from chain([first], frames)
                    return
            early_s = 2 * early_s or 0.1
        with VideoFile(Path(self.name), self.fps) as from_start:
            yield from from_start._frames

    def chunks(self, from_s: float = 0.0) -> Iterator[Chunk]:
        """A frame is copied once, upright, from the decoder's buffer into its chunk."""
        pixels = without_pixels(0)
        depth = 8
        kind = None
        marks: list[tuple[float, int, bool]] = []
        for picture, time_s, number, gap in self._timed(from_s):
            grey, bits = (None, 8) if picture is None or time_s < from_s else luma(picture)
            changed = kind != (kind := (None if grey is None else grey.shape, bits))
            if changed or len(marks) == len(pixels):
                if marks:
                    yield _chunk(pixels, marks, depth)
                gap |= changed and bool(marks)
                pixels = self._room(grey)
                depth = bits
                marks = []
            if grey is not None:
                self._orientation.put(grey, pixels[len(marks)])
            marks.append((time_s, number, gap))
        yield _chunk(pixels, marks, depth)

    def _room(self, grey: NDArray[Any] | None) -> NDArray[Any]:
        if grey is None:
            return without_pixels(1024)
        shape = grey.shape[::-1] if self._orientation.transposed else grey.shape
        return np.empty((frames_per_chunk(self.name, grey), *shape), grey.dtype)


def _chunk(pixels: NDArray[Any], marks: list[tuple[float, int, bool]], depth: int) -> Chunk:
    times, ids, gaps = map(np.array, zip(*marks, strict=True))
    return Chunk(pixels[: len(marks)], times, ids, gaps, depth)


def _picture(frame: _Frame) -> av.VideoFrame:
    return cast(av.VideoFrame, frame.picture)


def _in_order(frames: Iterator[_Frame], depth: int = REORDER_FRAMES) -> Iterator[_Frame]:
    """Pictures come in display order; give them their timestamps in rising order too."""
    waiting: deque[_Frame] = deque()
    stamps: list[float] = []

    def release() -> _Frame:
        frame = waiting.popleft()
        return _Frame(frame.picture, None if frame.time_s is None else heapq.heappop(stamps), frame.lost_before)

    for frame in frames:
        if stamps and frame.time_s is not None and frame.time_s < stamps[0] - 0.5:  # the clock was reset
            while waiting:
                yield release()
        waiting.append(frame)
        if frame.time_s is not None:
            heapq.heappush(stamps, frame.time_s)
        if len(waiting) > depth:
            yield release()
    while waiting:
        yield release()
