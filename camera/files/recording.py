"""Reads the recording of a live session, whether or not that session ended well.

A recording is a folder that holds:

- `recording.json`: the format version, the camera's settings and other metadata.
- `times.bin`: one `FRAME_RECORD` per frame.
- `losses.csv`: the frames that were lost, by cause.
- `choices.csv`: each change of the face to follow.
- `backend_changes.csv`: the frame from which the CPU took over. It exists only if the session's GPU failed.
- `video/*.nut`: the pixels, losslessly compressed. Each file is named for the number of its first frame.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple, Self, get_type_hints

import numpy as np
from numpy.typing import NDArray

from fleeting.camera.chunk import (
    ROTATIONS,
    SKIPPED_CHUNK_FRAMES,
    UNEVEN_FRAMES,
    Chunk,
    FaceSelection,
    Losses,
    SourceError,
    check_rate,
    check_size,
    frames_per_chunk,
    without_pixels,
)
from fleeting.camera.files.csv_log import read_csv_log
from fleeting.camera.interface import CameraSettings
from fleeting.camera.timestamps import CAUSES, FrameMetadata

FORMAT_VERSION = 1
HEADER = "recording.json"
TIMES = "times.bin"
LOSSES = "losses.csv"
CHOICES = "choices.csv"
BACKEND_CHANGES = "backend_changes.csv"
VIDEO = "video"
VIDEO_TIME_BASE = Fraction(1, 1_000_000)  # the unit of the video files' timestamps, in seconds

# A row of `times.bin`: the fields of `FrameMetadata`, apart from the last.
FRAME_RECORD = np.dtype(
    [
        ("time_s", "<f8"),
        ("device_id", "<i8"),
        ("device_s", "<f8"),
        ("host_s", "<f8"),
        ("capture_host_s", "<f8"),
        ("lines", "<i8"),
        ("connection", "<i4"),
        ("gap", "<i4"),
    ]
)


class Loss(NamedTuple):
    """A row of `losses.csv`: a run of frames that were lost to one cause."""

    before_frame: int
    time_s: float
    cause: str
    frames: int


class BackendChange(NamedTuple):
    """A row of `backend_changes.csv`: the live analysis started a new segment at `frame`, on another backend."""

    frame: int
    backend: str
    reason: str


def is_recording(path: Path) -> bool:
    """Return whether `path` is the folder of a recording."""
    return (path / HEADER).is_file()


def to_frame_records(metadata: list[FrameMetadata]) -> NDArray[Any]:
    """Convert frames' metadata to `FRAME_RECORD` rows. Their losses are left out, since `losses.csv` holds those."""
    return np.array([frame[:-1] for frame in metadata], FRAME_RECORD)


def pts(time_s: Any, start_s: float) -> Any:
    """Convert capture times to timestamps in the video file that starts at `start_s`, in `VIDEO_TIME_BASE` units."""
    return np.rint((time_s - start_s) * VIDEO_TIME_BASE.denominator)


def map_whole_rows(path: Path, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Memory-map the rows of an append-only binary file, leaving out a last row that a crash cut short."""
    count = path.stat().st_size // dtype.itemsize
    if count == 0:
        return np.empty(0, dtype)
    return np.memmap(path, dtype, "r", shape=count)


def read_losses(folder: Path) -> list[Loss]:
    """Read the `losses.csv` of a recording."""
    return [Loss(*row) for row in read_csv_log(folder / LOSSES, get_type_hints(Loss))]


def total_losses(losses: list[Loss]) -> dict[str, int]:
    """Return the number of frames lost to each cause."""
    return {cause: sum(loss.frames for loss in losses if loss.cause == cause) for cause in CAUSES}


def chunk_from_camera(settings: CameraSettings, rotate: int, pixels: NDArray[Any], records: NDArray[Any]) -> Chunk:
    """Make a chunk from a camera's pixels, (frames, height, width), and their `FRAME_RECORD` rows.

    Live and recorded frames both go through here, so that a replay is given the same input as its session.
    """
    return Chunk(
        pixels=pixels,
        times_s=np.ascontiguousarray(records["time_s"]),
        ids=records["device_id"],
        gaps=records["gap"] != 0,
        bit_depth=settings.bit_depth,
        orientation=ROTATIONS[rotate],
        mosaic=settings.mosaic,
    )


class Recording:
    """A recording, as a `Source` of frames.

    A frame whose pixels are gone keeps its number, and comes in a chunk with no pixels. Times and losses can be read
    from a recording that has no video, but a `with` statement refuses it.
    """

    fps_from = "camera"

    def __init__(self, folder: Path, fps: float | None = None, rotate: int = 0) -> None:
        if fps is not None:
            raise SourceError(f"{folder} is a recording, which has each frame's true time. Leave out --fps.")
        self.name = str(folder)
        self.folder = folder
        try:
            self.metadata = _read_header(folder)
            self.settings = CameraSettings(**self.metadata["setup"])
            self._orientation = ROTATIONS[self.metadata["rotate"]].turned(rotate)
            self.fps = check_rate(self.name, self.settings.fps)
            check_size(self.name, *self.settings.shape)
            self._blank_frame = np.zeros(self.settings.shape, self.settings.dtype)
            records = np.array(map_whole_rows(folder / TIMES, FRAME_RECORD))
            lost_by_cause = total_losses(read_losses(folder))
            self.face_selections = _read_face_selections(folder)
            self.backend_changes = _read_backend_changes(folder)
        except SourceError:
            raise
        except (OSError, ValueError, TypeError, LookupError) as error:
            raise SourceError(f"The recording in {folder} is damaged ({error!r}). Copy it again, whole.") from error

        self.records = _drop_damaged_tail(records)
        self.frames_expected: int | None = len(self.records)
        self.metadata["input_path"] = str(folder.resolve())
        self.metadata["frames_lost_by_cause"] = lost_by_cause
        gaps = self.records["gap"][1:] != 0
        uneven = (np.diff(self.records["time_s"]) > UNEVEN_FRAMES / self.fps) & ~gaps
        self.losses = Losses(
            frames_lost=sum(lost_by_cause.values()),
            gaps=int(gaps.sum()),
            uneven_intervals=int(uneven.sum()),
            truncated=len(self.records) < len(records),
        )
        self._video_files = _list_video_files(folder, len(self.records))

    def __enter__(self) -> Self:
        if self._video_files:
            return self
        if len(self.records) == 0:
            reason = "no frame came"
        elif self.metadata.get("video"):
            reason = "its video files are gone"
        else:
            reason = "it was run with --no-record"
        raise SourceError(f"{self.folder} holds no pictures: {reason}.")

    def __exit__(self, *_: object) -> None:
        """Do nothing, since a video file is open only while it is being read."""

    def columns(self) -> dict[str, NDArray[Any]]:
        """Return each frame's id, clock readings and input lines, for the table of frames."""
        return {name: self.records[name] for name in ("device_id", "device_s", "host_s", "capture_host_s", "lines")}

    def chunks(self, from_s: float = 0.0) -> Iterator[Chunk]:
        """Yield every frame, in chunks. Frames before `from_s` come without their pixels."""
        chunk_frames = frames_per_chunk(self.name, self._blank_frame)
        first = int(np.searchsorted(self.records["time_s"], from_s))
        for start in range(0, first, SKIPPED_CHUNK_FRAMES):
            yield self.make_chunk(start, without_pixels(min(SKIPPED_CHUNK_FRAMES, first - start)))
        for is_missing, run in groupby(self.read_frames(first), key=lambda frame: frame[1] is None):
            while batch := list(islice(run, chunk_frames)):
                numbers, images = zip(*batch, strict=True)
                if is_missing:
                    self.losses.missing_pictures += len(batch)
                    yield self.make_chunk(numbers[0], without_pixels(len(batch)))
                else:
                    yield self.make_chunk(numbers[0], np.array(images))

    def make_chunk(self, first: int, pixels: NDArray[Any]) -> Chunk:
        """Make a chunk of consecutive frames' pixels, starting at frame number `first`."""
        records = self.records[first : first + len(pixels)]
        chunk = chunk_from_camera(self.settings, 0, pixels, records)
        return replace(chunk, orientation=self._orientation)

    def read_frames(self, start: int = 0) -> Iterator[tuple[int, NDArray[Any] | None]]:
        """Yield each frame from `start` on: its number, and its pixels as the camera gave them (None if gone)."""
        frame_count = len(self.records)
        stops = [first for first, _ in self._video_files[1:]] + [frame_count]
        next_frame = start
        for (first, path), stop in zip(self._video_files, stops, strict=False):
            if next_frame >= stop:
                continue
            for frame, pixels in self._decode_file(path, first, next_frame, stop):
                for missing in range(next_frame, frame):
                    yield missing, None
                yield frame, pixels
                next_frame = frame + 1
        for missing in range(next_frame, frame_count):
            yield missing, None

    def _decode_file(self, path: Path, first: int, start: int, stop: int) -> Iterator[tuple[int, NDArray[Any]]]:
        """Yield the number and pixels of each sound frame from `start` on, in the file of frames `first` to `stop`.

        Frames are identified by their timestamps, so a damaged one cannot shift the numbers of those after it.
        """
        import av  # imported late, since only a recording's pixels need it

        from fleeting.camera.files.ffmpeg import decode_packet, luma

        times_s = self.records["time_s"][first:stop]
        timestamps = pts(times_s, times_s[0])
        next_index = max(start - first, 0)
        url = f"file:{path.absolute()}"
        with suppress(av.FFmpegError), av.open(url, "r", "nut", metadata_errors="replace") as container:
            if not container.streams.video:
                return
            stream = container.streams.video[0]
            stream.codec_context.thread_type = "AUTO"
            if next_index > 0:
                container.seek(int(timestamps[next_index]), stream=stream)
            for packet in container.demux(stream):
                if packet.is_corrupt:
                    continue
                for image in decode_packet(packet):
                    index = int(np.searchsorted(timestamps, image.pts or 0))
                    pixels, _ = luma(image)
                    fits = pixels.shape == self._blank_frame.shape and pixels.dtype == self._blank_frame.dtype
                    if fits and next_index <= index < len(timestamps) and timestamps[index] == image.pts:
                        yield first + index, pixels
                        next_index = index + 1


def _read_header(folder: Path) -> dict[str, Any]:
    """Read `recording.json`, check its format version, and return the rest."""
    header = dict(json.loads((folder / HEADER).read_bytes()))
    version = header.pop("format_version")
    if version > FORMAT_VERSION:
        raise SourceError(f"{folder} has format version {version}, which is too new. Upgrade fleeting.")
    return header


def _read_face_selections(folder: Path) -> list[FaceSelection]:
    return [FaceSelection(*row) for row in read_csv_log(folder / CHOICES, get_type_hints(FaceSelection))]


def _read_backend_changes(folder: Path) -> list[BackendChange]:
    """Read `backend_changes.csv`, if there is one. A crash just after it was made can leave it with no header."""
    path = folder / BACKEND_CHANGES
    if not path.exists() or b"\n" not in path.read_bytes():
        return []
    return [BackendChange(*row) for row in read_csv_log(path, get_type_hints(BackendChange))]


def _drop_damaged_tail(records: NDArray[Any]) -> NDArray[Any]:
    """Keep the rows for as long as their times rise. After a power cut, the file can end in zeros."""
    rising = np.diff(records["time_s"]) > 0
    if rising.all():
        return records
    return records[: np.argmin(rising) + 1]


def _list_video_files(folder: Path, frame_count: int) -> list[tuple[int, Path]]:
    """Return the first frame number and the path of each video file, in order."""
    by_first_frame = {int(path.stem): path for path in folder.glob(f"{VIDEO}/*.nut") if path.stem.isdecimal()}
    return sorted((first, path) for first, path in by_first_frame.items() if first < frame_count)
