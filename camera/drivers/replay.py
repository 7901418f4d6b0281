"""A video or a recording, paced as a camera would deliver it."""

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
    crop,
    ignored,
)


class Replay:
    """A frame rate that is asked for is taken as the file's true capture rate."""

    def __init__(self, path: str) -> None:
        if not path:
            raise CameraError("Name the video to replay, as replay:FILE.")
        self._path = Path(path)
        self.listed = DeviceInfo(f"replay:{path}", "Replay")

    def configure(self, request: CameraRequest) -> CameraSettings:
        if request.trigger:
            raise CameraError("A replay cannot be triggered. Leave out --trigger.")
        with open_input(self._path, request.fps) as source:
            first = next(chunk for chunk in source.chunks() if chunk.pixels.size)
        _, height, width = first.upright().shape
        region, self._crop = crop(request.region, height, width)
        self._fps = request.fps
        depth = first.bit_depth + first.bit_depth % 2
        notes = ignored(request, "exposure_ms", "gain_db", "pixel_format", "features")
        return CameraSettings(check_rate(source.name, source.fps), region, f"Mono{max(depth, 8)}", notes=notes)

    def frames(self) -> Generator[GrabResult | None, None, None]:
        with open_input(self._path, self._fps) as source, closing(prefetch(source.chunks())) as chunks:
            start = None
            for chunk in (chunk for chunk in chunks if chunk.pixels.size):
                for pixels, time_s, number in zip(chunk.upright(), chunk.times_s, chunk.ids, strict=True):
                    start = start or time.perf_counter() - time_s
                    while (early_s := start + time_s - time.perf_counter()) > WAIT_S:
                        time.sleep(WAIT_S)
                        yield None
                    time.sleep(max(early_s, 0))
                    yield GrabResult(pixels[self._crop], int(number), float(time_s))

    def close(self) -> None:
        """The file is open only while it streams."""
