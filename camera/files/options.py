"""How one input is to be read: at what rate, which part, which way up, and whose face."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, ConfigDict, PlainValidator
from pydantic.dataclasses import dataclass

from fleeting.camera.chunk import MAX_STORED_FPS, MIN_FPS, ROTATIONS, Chunk, Source, SourceError, without_pixels
from fleeting.errors import FleetingError
from fleeting.validation import as_number, number_between, one_line_errors

MAX_SECONDS = 1e7
FACE_CHOICES = "largest, left, right, a number from 1 (counted from the picture's left), or a point X,Y"
_COORDINATE = r"[0-9]{1,5}(\.[0-9]+)?"
_FACE_PATTERN = rf"largest|left|right|[1-9][0-9]?|{_COORDINATE},{_COORDINATE}"


def _validate_rotation(value: object) -> int:
    """Return a rotation as 0, 90, 180 or 270 degrees, so that -90 becomes 270."""
    degrees = as_number(value)
    if degrees is None or degrees % 360 not in ROTATIONS:
        raise FleetingError(f"rotate must be 0, 90, 180 or 270, not {value!r}.")
    return int(degrees % 360)


def _validate_face(value: object) -> str:
    """Return a choice of face in lower case, with one comma between the coordinates of a point."""
    face = re.sub(r"\s*[,;]\s*|\s+", ",", str(value).strip().casefold())
    if not re.fullmatch(_FACE_PATTERN, face):
        raise FleetingError(f"face must be {FACE_CHOICES}; not {value!r}.")
    return face


_Rate = Annotated[float, number_between(MIN_FPS, MAX_STORED_FPS), AfterValidator(float)]
_Seconds = Annotated[float, number_between(0, MAX_SECONDS), AfterValidator(float)]


@one_line_errors
@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class InputOptions:
    """The options that belong to one input. A bad value raises a `FleetingError`."""

    fps: _Rate | None = None  # in place of the input's own rate
    start: _Seconds = 0.0  # in capture time
    end: _Seconds | None = None
    rotate: Annotated[int, PlainValidator(_validate_rotation)] = 0  # degrees clockwise, after the file's own rotation
    face: Annotated[str, PlainValidator(_validate_face)] = "largest"

    def __post_init__(self) -> None:
        if self.end is not None and self.end <= self.start:
            raise FleetingError(f"end ({self.end:g} s) must come after start ({self.start:g} s).")

    def chunks(self, source: Source) -> Iterator[Chunk]:
        """Yield the source's frames up to `end`.

        Frames before `start` come without pixels, so that the later frames keep their numbers.
        """
        end_s = math.inf if self.end is None else self.end
        last_read_s = 0.0
        frames_in_range = 0
        for chunk in source.chunks(self.start):
            first, stop = np.searchsorted(chunk.times_s, (self.start, end_s)).tolist()
            if first:
                yield replace(chunk.part(slice(first)), pixels=without_pixels(first))
            if stop > first:
                yield chunk.part(slice(first, stop))
            last_read_s = chunk.times_s[-1]
            frames_in_range += stop - first
            if stop < len(chunk.ids):
                break
        if not frames_in_range:
            raise SourceError(
                f"{source.name} has no frame between start and end. It was read as far as {last_read_s:.2f} s."
            )
