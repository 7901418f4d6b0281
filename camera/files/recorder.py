"""Writes the recording of a live session. `recording.py` describes the files.

Each frame is handed to the operating system as it comes, and no file needs a footer, so a recording survives a crash.
"""

import json
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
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
    BACKEND_CHANGES,
    CHOICES,
    FORMAT_VERSION,
    FRAME_RECORD,
    HEADER,
    LOSSES,
    TIMES,
    VIDEO,
    VIDEO_TIME_BASE,
    BackendChange,
    Loss,
    map_whole_rows,
    pts,
    to_frame_records,
)
from fleeting.camera.files.video_writer import LOSSLESS
from fleeting.camera.interface import CameraSettings
from fleeting.camera.ring_buffer import RingBuffer
from fleeting.camera.timestamps import DISK, FrameMetadata

FILE_S = 180.0  # a new video file is started after this long
MAX_ATTEMPTS = 3  # to write one frame, each in a new file
TIMING_RUNS = 4  # encodings of one frame that `measure_recording_cost` times


class VideoPart:
    """One video file of a recording. Its timestamps count from the capture time `start_s`."""

    def __init__(self, path: Path, settings: CameraSettings, start_s: float) -> None:
        self.start_s = start_s
        self._pixel_format = "gray" if settings.bit_depth == 8 else "gray16le"
        self._container = av.open(f"file:{path.absolute()}", "w", "nut", container_options={"flush_packets": "1"})
        rate = Fraction(settings.fps).limit_denominator(1001)
        self._stream = cast(VideoStream, self._container.add_stream(LOSSLESS.name, rate))
        self._stream.time_base = VIDEO_TIME_BASE
        encoder = self._stream.codec_context
        encoder.height, encoder.width = settings.shape
        encoder.pix_fmt = self._pixel_format
        encoder.time_base = VIDEO_TIME_BASE
        encoder.thread_count = 1  # more threads would hold frames back

    def encode(self, pixels: NDArray[Any], time_s: float) -> "av.Packet[Any]":
        """Compress one frame, (height, width), without writing it."""
        frame = av.VideoFrame.from_numpy_buffer(pixels, self._pixel_format)
        frame.pts = int(pts(time_s, self.start_s))
        frame.time_base = VIDEO_TIME_BASE
        (packet,) = self._stream.encode(frame)
        return packet

    def write(self, pixels: NDArray[Any], time_s: float) -> int:
        """Compress and write one frame, and return its size in bytes."""
        packet = self.encode(pixels, time_s)
        size = packet.size
        self._container.mux(packet)
        return size

    def close(self) -> None:
        """Close the file. Errors are ignored, since closing only adds an index, which no reader needs."""
        with suppress(av.FFmpegError, OSError):
            self._container.close()


def measure_recording_cost(settings: CameraSettings, pixels: NDArray[Any]) -> tuple[int, float]:
    """Measure the bytes and the seconds that it takes to record a frame like this one. No file is written."""
    part = VideoPart(Path("unwritten"), settings, 0)
    durations_s = []
    for run in range(TIMING_RUNS):
        start_s = time.perf_counter()
        size = part.encode(pixels, run).size
        durations_s.append(time.perf_counter() - start_s)
    part.close()
    return size, min(durations_s)


class Recorder:
    """Writes the frames of a ring buffer to a recording's folder.

    A frame's row in `times.bin` is written after its pixels, so that file never lists a frame that was not stored.
    `metadata` goes into `recording.json`, and its "video" key says whether to store pixels at all. `notify` is called
    with messages for the user.
    """

    def __init__(
        self, folder: Path, settings: CameraSettings, metadata: dict[str, Any], notify: Callable[[str], None]
    ) -> None:
        self.frames = 0  # written so far
        self.bytes = 0  # of video written so far
        self.unwritten = 0  # frames that reached the ring buffer but not the disk; set by `log_final_losses`
        self.part: VideoPart | None = None
        self._folder = folder
        self._settings = settings
        self._notify = notify
        self._with_video = metadata["video"]
        self._connection = 0
        self._last_time_s = 0.0
        self._logged_losses: Counter[str] = Counter()

        header = {"format_version": FORMAT_VERSION, **metadata, "setup": asdict(settings)}
        (folder / HEADER).write_text(json.dumps(header, indent=2) + "\n")
        self._losses = CsvAppender(folder / LOSSES, Loss._fields)
        self.face_selections = CsvAppender(folder / CHOICES, FaceSelection._fields)
        (folder / TIMES).touch()
        if self._with_video:
            (folder / VIDEO).mkdir()

    def run(self, ring: RingBuffer) -> None:
        """Write each frame as it is published, until the ring buffer is closed."""
        try:
            with (self._folder / TIMES).open("ab") as times_file:
                while metadata := ring.to_recorder.get():
                    if self._with_video:
                        self._write_pixels(ring.slot(self.frames), metadata)
                    self._write_losses(metadata.lost, metadata.time_s)
                    times_file.write(to_frame_records([metadata]).tobytes())
                    times_file.flush()
                    self.frames += 1
                    ring.recorded = self.frames
                    self._last_time_s = metadata.time_s
        finally:
            self._close_part()

    def log_backend_change(self, change: BackendChange) -> None:
        """Store the frame from which the analysis ran on another backend. A session changes it at most once."""
        with closing(CsvAppender(self._folder / BACKEND_CHANGES, BackendChange._fields)) as table:
            table.add(change)

    def log_final_losses(self, ring: RingBuffer, lost: dict[str, int]) -> None:
        """Log the losses that came after the last frame written, including frames that never reached the disk.

        Call this once the ring buffer is closed and `run` has ended. `lost` is the frame clock's total by cause.
        """
        self.frames = len(map_whole_rows(self._folder / TIMES, FRAME_RECORD))
        self.unwritten = ring.published - self.frames
        not_yet_logged = Counter(lost | {DISK: self.unwritten}) - self._logged_losses
        self._write_losses(not_yet_logged, self._last_time_s + 1 / self._settings.fps)

    def close(self) -> None:
        """Close the CSV files."""
        self._losses.close()
        self.face_selections.close()

    def _write_losses(self, lost: dict[str, int], time_s: float) -> None:
        for cause, frames in lost.items():
            self._losses.add(Loss(self.frames, round(time_s, 6), cause, frames))
            self._logged_losses[cause] += frames

    def _write_pixels(self, pixels: NDArray[Any], metadata: FrameMetadata) -> None:
        """Write one frame. Start a new file after `FILE_S`, after a reconnection, or after an error."""
        if self.part is not None:
            is_full = metadata.time_s - self.part.start_s >= FILE_S
            if is_full or metadata.connection != self._connection:
                self._close_part()
        self._connection = metadata.connection
        for attempt in range(1, MAX_ATTEMPTS + 1):
            try:
                if self.part is None:
                    path = self._folder / VIDEO / f"{self.frames:09}.nut"
                    self.part = VideoPart(path, self._settings, metadata.time_s)
                self.bytes += self.part.write(pixels, metadata.time_s)
                return
            except (av.FFmpegError, OSError) as error:
                self._close_part()
                if attempt == MAX_ATTEMPTS:
                    raise
                if attempt == 1:
                    self._notify(f"Frame {self.frames} could not be written ({error.strerror}). Trying a new file.")

    def _close_part(self) -> None:
        part = self.part
        self.part = None
        if part is not None:
            part.close()
