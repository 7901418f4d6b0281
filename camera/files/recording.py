"""Reads a recording, whether or not its session ended well."""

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
VIDEO = "video"
VIDEO_TICK = Fraction(1, 1_000_000)
FRAME_RECORD = np.dtype([
    ("time_s", "<f8"), ("device_id", "<i8"), ("device_s", "<f8"), ("host_s", "<f8"), ("capture_host_s", "<f8"),
    ("lines", "<i8"), ("connection", "<i4"), ("gap", "<i4"),
])  # fmt: skip


class Loss(NamedTuple):
    before_frame: int
    time_s: float
    cause: str
    frames: int


def is_recording(path: Path) -> bool:
    return (path / HEADER).is_file()


def frame_records(stamps: list[FrameMetadata]) -> NDArray[Any]:
    """As they are stored, which is without their losses."""
    return np.array([stamp[:-1] for stamp in stamps], FRAME_RECORD)


def pts(time_s: Any, start_s: float) -> Any:
    """A frame's timestamp in the video file that starts at `start_s`."""
    return np.rint((time_s - start_s) * VIDEO_TICK.denominator)


def whole_rows(path: Path, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The binary rows of a file that is appended to, mapped, without one that a crash tore."""
    count = path.stat().st_size // dtype.itemsize
    return np.memmap(path, dtype, "r", shape=count) if count else np.empty(0, dtype)


def read_losses(folder: Path) -> list[Loss]:
    return list(map(Loss._make, read_csv_log(folder / LOSSES, get_type_hints(Loss))))


def total_losses(losses: list[Loss]) -> dict[str, int]:
    return {cause: sum(loss.frames for loss in losses if loss.cause == cause) for cause in CAUSES}


class Recording:
    """A frame whose picture is gone keeps its number, and comes in a chunk with no pixels."""

    fps_from = "camera"

    def __init__(self, folder: Path, fps: float | None = None, rotate: int = 0) -> None:
        if fps is not None:
            raise SourceError(f"{folder} is a recording, which has each frame's true time. Leave out --fps.")
        self.name = str(folder)
        self.folder = folder
        try:
            self.about: dict[str, Any] = dict(json.loads((folder / HEADER).read_bytes()))
            if (version := self.about.pop("format_version")) > FORMAT_VERSION:
                raise SourceError(f"{folder} has format version {version}, which is too new. Upgrade fleeting.")
            self.setup = CameraSettings(**self.about["setup"])
            self._orientation = ROTATIONS[self.about["rotate"]].turned(rotate)
            self.fps = check_rate(self.name, self.setup.fps)
            check_size(self.name, *self.setup.shape)
            self._blank = np.zeros(self.setup.shape, self.setup.dtype)
            self.stamps = np.array(whole_rows(folder / TIMES, FRAME_RECORD))
            lost = total_losses(read_losses(folder))
            self.choices = list(map(FaceSelection._make, read_csv_log(folder / CHOICES, get_type_hints(FaceSelection))))
        except SourceError:
            raise
        except (OSError, ValueError, TypeError, LookupError) as error:
            raise SourceError(f"The recording in {folder} is damaged ({error!r}). Copy it again, whole.") from error
        steps = np.diff(self.stamps["time_s"])
        if torn := not (steps > 0).all():  # after a power cut, a file can end in zeros
            self.stamps = self.stamps[: np.argmin(steps > 0) + 1]
        gaps = self.stamps["gap"][1:] != 0
        uneven = (np.diff(self.stamps["time_s"]) > 1.5 / self.fps) & ~gaps
        self.about |= {"input_path": str(folder.resolve()), "frames_lost_by_cause": lost}
        self.losses = Losses(sum(lost.values()), int(gaps.sum()), int(uneven.sum()), truncated=torn)
        self.frames_expected: int | None = len(self.stamps)
        numbered = {int(path.stem): path for path in folder.glob(f"{VIDEO}/*.nut") if path.stem.isdecimal()}
        self._files = sorted((first, path) for first, path in numbered.items() if first < len(self.stamps))

    def __enter__(self) -> Self:
        if not self._files:
            why = "its video files are gone" if self.about.get("video") else "it was run with --no-record"
            raise SourceError(f"{self.folder} holds no pictures: {why if len(self.stamps) else 'no frame came'}.")
        return self

    def __exit__(self, *_: object) -> None:
        """A file is open only while it is read."""

    def columns(self) -> dict[str, NDArray[Any]]:
        return {name: self.stamps[name] for name in ("device_id", "device_s", "host_s", "capture_host_s", "lines")}

    def pictures(self, start: int = 0) -> Iterator[tuple[int, NDArray[Any] | None]]:
        """Every frame from `start` on: its number, and its pixels as the camera gave them."""
        stops = [first for first, _ in self._files[1:]] + [len(self.stamps)]
        for (first, path), stop in zip(self._files, stops, strict=False):
            for frame, pixels in self._read(path, first, start, stop) if start < stop else ():
                yield from ((missing, None) for missing in range(start, frame))
                yield frame, pixels
                start = frame + 1
        yield from ((missing, None) for missing in range(start, len(self.stamps)))

    def _read(self, path: Path, first: int, start: int, stop: int) -> Iterator[tuple[int, NDArray[Any]]]:
        import av  # which nothing but a recording's pictures needs

        from fleeting.camera.files.ffmpeg import decoded, luma

        times = self.stamps["time_s"][first:stop]
        stamps = pts(times, times[0])
        at = max(start - first, 0)
        name = f"file:{path.absolute()}"
        with suppress(av.FFmpegError), av.open(name, "r", "nut", metadata_errors="replace") as container:
            for stream in container.streams.video[:1]:
                stream.codec_context.thread_type = "AUTO"
                if at:
                    container.seek(int(stamps[at]), stream=stream)
                for packet in container.demux(stream):
                    for picture in () if packet.is_corrupt else decoded(packet):
                        index = int(np.searchsorted(stamps, picture.pts or 0))
                        pixels, _ = luma(picture)
                        fits = (pixels.shape, pixels.dtype) == (self._blank.shape, self._blank.dtype)
                        if fits and at <= index < len(stamps) and stamps[index] == picture.pts:
                            yield first + index, pixels
                            at = index + 1

    def chunk(self, first: int, pixels: NDArray[Any]) -> Chunk:
        chunk = chunk_from_camera(self.setup, 0, pixels, self.stamps[first : first + len(pixels)])
        return replace(chunk, orientation=self._orientation)

    def chunks(self, from_s: float = 0.0) -> Iterator[Chunk]:
        size = frames_per_chunk(self.name, self._blank)
        first = int(np.searchsorted(self.stamps["time_s"], from_s))
        for start in range(0, first, 1024):
            yield self.chunk(start, without_pixels(min(1024, first - start)))
        for missing, run in groupby(self.pictures(first), lambda numbered: numbered[1] is None):
            while batch := list(islice(run, size)):
                self.losses.missing_pictures += missing * len(batch)
                pixels = without_pixels(len(batch)) if missing else np.array([pixels for _, pixels in batch])
                yield self.chunk(batch[0][0], pixels)


def chunk_from_camera(setup: CameraSettings, rotate: int, pixels: NDArray[Any], stamps: NDArray[Any]) -> Chunk:
    """The one way from a camera's frames to a chunk, live or recorded."""
    times_s = np.ascontiguousarray(stamps["time_s"])
    gaps = stamps["gap"] != 0
    return Chunk(pixels, times_s, stamps["device_id"], gaps, setup.bit_depth, ROTATIONS[rotate], setup.mosaic)
