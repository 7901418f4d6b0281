"""How one input is to be read: at what rate, which part, which way up, and whose face."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fleeting.camera.chunk import MAX_STORED_FPS, MIN_FPS, ROTATIONS, Chunk, Source, SourceError, without_pixels
from fleeting.errors import FleetingError

FACES = "largest, left, right, a number from 1 (counted from the picture's left), or a point X,Y"


@dataclass(frozen=True)
class InputOptions:
    fps: float | None = None  # in place of the input's own
    start: float = 0.0  # seconds of capture time
    end: float | None = None
    rotate: int = 0  # clockwise, after whatever the file asks for
    face: str = "largest"

    def __post_init__(self) -> None:
        for name, low, high in ("fps", MIN_FPS, MAX_STORED_FPS), ("start", 0, 1e7), ("end", 0, 1e7):
            value = getattr(self, name)
            if value is None and name != "start":
                continue
            if isinstance(value, bool) or not isinstance(value, int | float | np.number) or not low <= value <= high:
                raise FleetingError(f"{name} must be a number from {low} to {high:,.0f}, not {value!r}.")
            object.__setattr__(self, name, float(value))
        if self.end is not None and self.end <= self.start:
            raise FleetingError(f"end ({self.end:g} s) must come after start ({self.start:g} s).")
        if (
            isinstance(self.rotate, bool)
            or not isinstance(self.rotate, int | float)
            or self.rotate % 360 not in ROTATIONS
        ):
            raise FleetingError(f"rotate must be 0, 90, 180 or 270, not {self.rotate!r}.")
        face = re.sub(r"\s*[,;]\s*|\s+", ",", str(self.face).strip().casefold())
        if not re.fullmatch(r"largest|left|right|[1-9][0-9]?|[0-9]{1,5}(\.[0-9]+)?,[0-9]{1,5}(\.[0-9]+)?", face):
            raise FleetingError(f"face must be {FACES}; not {self.face!r}.")
        object.__setattr__(self, "rotate", int(self.rotate % 360))
        object.__setattr__(self, "face", face)

    def chunks(self, source: Source) -> Iterator[Chunk]:
        """Frames before the start come without pixels, so that they keep their numbers. Those after the end do not."""
        end = self.end or math.inf
        last_s = 0.0
        taken = 0
        for chunk in source.chunks(self.start):
            first, stop = np.searchsorted(chunk.times_s, (self.start, end)).tolist()
            if first:
                yield replace(chunk.part(slice(first)), pixels=without_pixels(first))
            if stop > first:
                yield chunk.part(slice(first, stop))
            last_s = chunk.times_s[-1]
            taken = taken + stop - first
            if stop < len(chunk.ids):
                break
        if not taken:
            raise SourceError(
                f"{source.name} has no frame between start and end. It was read as far as {last_s:.2f} s."
            )
