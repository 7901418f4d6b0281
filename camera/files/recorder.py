"""Writes a recording. Each frame goes to the system as it comes, and no file needs a footer."""

import json
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from fractions import Fraction
from pathlib import Path
from typing import Any, cast

import av
from av.video.stream import VideoStream
from numpy.typing import NDArray

from fleeting.camera.chunk import FaceSelection
from fleeting.camera.files.csv_log import CsvAppender
from fleeting.camera.files.recording import (
    CHOICES,
    FORMAT_VERSION,
    FRAME_RECORD,
    HEADER,
    LOSSES,
    TIMES,
    VIDEO,
    VIDEO_TICK,
    Loss,
    frame_records,
    pts,
    whole_rows,
)
from fleeting.camera.files.video_writer import LOSSLESS
from fleeting.camera.interface import CameraSettings
from fleeting.camera.ring_buffer import RingBuffer
from fleeting.camera.timestamps import DISK, FrameMetadata

FILE_S = 180.0
ATTEMPTS = 3  # files in which to try one frame


class VideoPart:
    """One file of a recording."""

    def __init__(self, path: Path, setup: CameraSettings, start_s: float) -> None:
        self.start_s = start_s
        self._container = av.open(f"file:{path.absolute()}", "w", "nut", container_options={"flush_packets": "1"})
        rate = Fraction(setup.fps).limit_denominator(1001)
        self._stream = stream = cast(VideoStream, self._container.add_stream(LOSSLESS.name, rate))
        codec = stream.codec_context
        self._format = "gray" if setup.bit_depth == 8 else "gray16le"
        (codec.height, codec.width) = setup.shape
        codec.pix_fmt = self._format
        stream.time_base = codec.time_base = VIDEO_TICK
        codec.thread_count = 1  # more would hold frames back

    def encode(self, pixels: NDArray[Any], time_s: float) -> "av.Packet[Any]":
        picture = av.VideoFrame.from_numpy_buffer(pixels, self._format)
        picture.pts = int(pts(time_s, self.start_s))
        picture.time_base = VIDEO_TICK
        (packet,) = self._stream.encode(picture)
        return packet

    def write(self, pixels: NDArray[Any], time_s: float) -> int:
        packet = self.encode(pixels, time_s)
        size = packet.size
        self._container.mux(packet)
        return size

    def close(self) -> None:
        with suppress(av.FFmpegError, OSError):  # all that this adds is an index, which no reader needs
            self._container.close()


def recording_cost(setup: CameraSettings, picture: NDArray[Any]) -> tuple[int, float]:
    """The bytes and the seconds that recording a picture like this takes."""
    part = VideoPart(Path("unwritten"), setup, 0)
    times = []
    for n in range(4):
        start = time.perf_counter()
        size = part.encode(picture, n).size
        times.append(time.perf_counter() - start)
    part.close()
    return size, min(times)


class Recorder:
    """A frame's stamp is written after its picture, so the stamps never promise a picture that is not there."""

    def __init__(self, folder: Path, setup: CameraSettings, about: dict[str, Any], tell: Callable[[str], None]) -> None:
        self._folder = folder
        self._setup = setup
        self._tell = tell
        self._with_video = about["video"]
        self.frames = self.bytes = self.unwritten = 0
        self.part: VideoPart | None = None
        self._connection = 0
        self._time_s = 0.0
        header = {"format_version": FORMAT_VERSION, **about, "setup": asdict(setup)}
        (folder / HEADER).write_text(json.dumps(header, indent=2) + "\n")
        self._losses = CsvAppender(folder / LOSSES, Loss._fields)
        self.choices = CsvAppender(folder / CHOICES, FaceSelection._fields)
        self._logged: Counter[str] = Counter()
        (folder / TIMES).touch()
        if self._with_video:
            (folder / VIDEO).mkdir()

    def run(self, ring: RingBuffer) -> None:
        try:
            with (self._folder / TIMES).open("ab") as times:
                while stamp := ring.to_recorder.get():
                    if self._with_video:
                        self._write_picture(ring.slot(self.frames), stamp)
                    self._write_losses(stamp.lost, stamp.time_s)
                    times.write(frame_records([stamp]).tobytes())
                    times.flush()
                    ring.recorded = self.frames = self.frames + 1
                    self._time_s = stamp.time_s
        finally:
            self._end_part()

    def settle(self, ring: RingBuffer, lost: dict[str, int]) -> None:
        """Once the ring is closed and `run` has ended. `lost` is all that the ledger counted, by cause."""
        self.frames = len(whole_rows(self._folder / TIMES, FRAME_RECORD))
        self.unwritten = ring.published - self.frames
        rest = Counter(lost | {DISK: self.unwritten}) - self._logged
        self._write_losses(rest, self._time_s + 1 / self._setup.fps)

    def close(self) -> None:
        self._losses.close()
        self.choices.close()

    def _write_losses(self, lost: dict[str, int], time_s: float) -> None:
        for cause, frames in lost.items():
            self._losses.add(Loss(self.frames, round(time_s, 6), cause, frames))
            self._logged[cause] += frames

    def _write_picture(self, pixels: NDArray[Any], stamp: FrameMetadata) -> None:
        if self.part and (stamp.time_s - self.part.start_s >= FILE_S or stamp.connection != self._connection):
            self._end_part()
        self._connection = stamp.connection
        for attempts_left in reversed(range(ATTEMPTS)):
            try:
                self.part = self.part or VideoPart(
                    self._folder / VIDEO / f"{self.frames:09}.nut", self._setup, stamp.time_s
                )
                self.bytes += self.part.write(pixels, stamp.time_s)
                return
            except (av.FFmpegError, OSError) as error:
                self._end_part()
                if not attempts_left:
                    raise
                if attempts_left == ATTEMPTS - 1:
                    self._tell(f"Frame {self.frames} could not be written ({error.strerror}). Trying a new file.")

    def _end_part(self) -> None:
        part = self.part
        self.part = None
        if part:
            part.close()
