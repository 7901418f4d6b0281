"""Plays a video or a recording as if it were a camera, at the pace of its capture times."""

import time
from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from fleeting.camera.chunk import check_rate, prefetch
from fleeting.camera.files.inputs import open_input
from fleeting.camera.interface import (
    WAIT_S,
    CameraError,
    CameraRequest,
    CameraSettings,
    DeviceInfo,
    GrabResult,
    note_unsupported,
    plan_crop,
)


class Replay:
    """A stored input, as a `Camera`. A requested frame rate is taken to be the file's true capture rate."""

    def __init__(self, path: str) -> None:
        if not path:
            raise CameraError("Name the video to replay, as replay:FILE.")
        self._path = Path(path)
        self.device_info = DeviceInfo(f"replay:{path}", "Replay")

    def configure(self, request: CameraRequest) -> CameraSettings:
        """Read the start of the file, to learn its frame rate, size and bit depth."""
        if request.trigger:
            raise CameraError("A replay cannot be triggered. Leave out --trigger.")
        with open_input(self._path, request.fps) as source:
            first = next((chunk for chunk in source.chunks() if chunk.pixels.size), None)
        if first is None:
            raise CameraError(f"{self._path} has no frame that can be read. Copy it again, whole.")
        _, height, width = first.upright().shape
        region, self._crop = plan_crop(request.region, height, width)
        self._fps = request.fps
        bit_depth = max(first.bit_depth + first.bit_depth % 2, 8)  # cameras have only even depths
        notes = note_unsupported(request, "exposure_ms", "gain_db", "pixel_format", "features")
        return CameraSettings(check_rate(source.name, source.fps), region, f"Mono{bit_depth}", notes=notes)

    def frames(self) -> Generator[GrabResult | None, None, None]:
        """Yield each frame when it is due. Times count from the first frame, so that delays do not add up."""
        with open_input(self._path, self._fps) as source, closing(prefetch(source.chunks())) as chunks:
            origin_s = None
            for chunk in chunks:
                if not chunk.pixels.size:
                    continue
                for pixels, time_s, frame_id in zip(chunk.upright(), chunk.times_s, chunk.ids, strict=True):
                    if origin_s is None:
                        origin_s = time.perf_counter() - time_s
                    yield from _wait_until(origin_s + time_s)
                    yield GrabResult(pixels[self._crop], int(frame_id), float(time_s))

    def close(self) -> None:
        """Do nothing, since the file is open only while it streams."""


def _wait_until(due_s: float) -> Generator[None, None, None]:
    """Sleep until the host clock reads `due_s`, yielding None every `WAIT_S` as a waiting driver must."""
    while (remaining_s := due_s - time.perf_counter()) > WAIT_S:
        time.sleep(WAIT_S)
        yield None
    time.sleep(max(remaining_s, 0))
