"""How one input is to be read: at what rate, which part, which way up, whose face, and its neutral face."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, Self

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

SIGNAL_OPTIONS = "neutral", "eye_distance_mm"  # these change only the signals, and never an event
RESTING_NEUTRAL = "auto"  # asks for the resting level, even where a session or a settings file names another
NEUTRAL_CHOICES = f"START-END in seconds, such as 0-2.5, the name of a session's marker, or {RESTING_NEUTRAL}"
MIN_NEUTRAL_S = 0.1  # the neutral face is sought in tenths of a second
MIN_EYE_DISTANCE_MM = 40
MAX_EYE_DISTANCE_MM = 80
_DASH = r"[-\u2010-\u2015\u2212]"
_TIME = r"([0-9]+(?:[.,][0-9]*)?|\.[0-9]+)\s*(?:s|secs?|seconds?)?"
_STRETCH_PATTERN = rf"{_TIME}\s*(?:{_DASH}{{1,2}}|to)\s*{_TIME}"
_THOUSANDS_PATTERN = r"[1-9][0-9]{0,2},[0-9]{3}"  # its comma could be either kind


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


def parse_stretch(text: str) -> tuple[float, float] | None:
    """Return the start and end, in seconds, of a text like "1-2.5" or "1 s to 2,5 s". Return None for any other."""
    match = re.fullmatch(_STRETCH_PATTERN, text, re.IGNORECASE)
    if match is None or any(re.fullmatch(_THOUSANDS_PATTERN, number) for number in match.groups()):
        return None
    start_s, end_s = (float(number.replace(",", ".")) for number in match.groups())
    return start_s, end_s


def validate_neutral(value: object) -> str | None:
    """Return a choice of neutral face as text: a stretch like "1-2.5", a marker's name, or `RESTING_NEUTRAL`."""
    if value is None:
        return None
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, tuple | list) and len(value) == 2:
        start_s, end_s = map(as_number, value)
        if start_s is not None and end_s is not None:
            return _format_stretch(start_s, end_s)
    elif isinstance(value, str):
        text = value.strip()
        if text.casefold() == RESTING_NEUTRAL:
            return RESTING_NEUTRAL
        if stretch := parse_stretch(text):
            return _format_stretch(*stretch)
        is_mistyped_stretch = re.search(_DASH, text) and re.fullmatch(rf"([0-9.,:s ]|{_DASH})+", text)
        if text and text.isprintable() and not is_mistyped_stretch:
            return text
    raise FleetingError(f"neutral must be {NEUTRAL_CHOICES}; not {value!r}.")


def _format_stretch(start_s: float, end_s: float) -> str:
    if not 0 <= start_s < end_s <= MAX_SECONDS or round(end_s - start_s, 6) < MIN_NEUTRAL_S:
        raise FleetingError(
            f"neutral must start at 0 s or later and end at least {MIN_NEUTRAL_S:g} s after that, within "
            f"{MAX_SECONDS:,.0f} s; not {start_s} to {end_s}."
        )
    return "-".join(np.format_float_positional(abs(float(time_s)), 6, trim="-") for time_s in (start_s, end_s))


_EyeDistance = Annotated[float, number_between(MIN_EYE_DISTANCE_MM, MAX_EYE_DISTANCE_MM), AfterValidator(float)]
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
    # For these two, None means what a recorded session ran with, or else the resting level and the adult mean.
    neutral: Annotated[str | None, PlainValidator(validate_neutral)] = None
    eye_distance_mm: _EyeDistance | None = None

    def __post_init__(self) -> None:
        if self.end is not None and self.end <= self.start:
            raise FleetingError(f"end ({self.end:g} s) must come after start ({self.start:g} s).")

    def for_recording(self, metadata: Mapping[str, Any]) -> Self:
        """Return a copy in which the `SIGNAL_OPTIONS` that were not given are those in a session's metadata."""
        recorded = metadata.get("options", {})
        if not isinstance(recorded, dict):
            raise SourceError("The options in this session's recording.json are damaged. Copy it again, whole.")
        inherited: dict[str, Any] = {name: recorded.get(name) for name in SIGNAL_OPTIONS if getattr(self, name) is None}
        return replace(self, **inherited)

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
