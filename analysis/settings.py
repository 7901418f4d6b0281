"""The settings of an analysis, and the status that says whether a frame could be measured under them."""

from enum import IntEnum
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, PlainValidator
from pydantic.dataclasses import dataclass

from fleeting.analysis.face.geometry import EYE_PX, PITCH, YAW
from fleeting.analysis.face.regions import RegionAdjustments, validate_regions
from fleeting.arrays import Float64Array
from fleeting.validation import number_between, one_line_errors


@one_line_errors
@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Settings:
    """The settings of an analysis. They are immutable: use `dataclasses.replace` to change one.

    Parameters
    ----------
    sensitivity : float, default 0.5
        From 0.05 to 0.95. An event is reported when its confidence is at least ``1 - sensitivity``.
    sigma_ms : float, default 5
        Smoothing in time, in milliseconds, from 0 to 20.
    sigma_eyes : float, default 1/64
        Smoothing in space, in eye distances, from 0 to 0.06.
    vote_threshold : float, default 2
        The weakest gradient that votes in a histogram, in multiples of the measured noise, from 0 to 50.
    no_change_deg : float, default 5
        A gradient within this many degrees of the image plane counts as no change over time. From 0 to 45, as it
        would be at 200 fps with 64 px between the eyes.
    min_eye_px : float, default 40
        A face whose eyes are fewer pixels apart is too small to measure. From 20 to 1000.
    max_turn_deg : float, default 30
        A face whose yaw or pitch is more degrees than this is not measured. From 5 to 60.
    regions : sequence of (right, down, half_width, half_height), optional
        The shift and size of each of the 12 regions, in eye distances, in place of the default regions.

    Raises
    ------
    FleetingError
        If a value is not a number or is out of range.
    """

    sensitivity: Annotated[float, number_between(0.05, 0.95)] = 0.5
    sigma_ms: Annotated[float, number_between(0, 20)] = 5.0
    sigma_eyes: Annotated[float, number_between(0, 0.06)] = 1 / 64
    vote_threshold: Annotated[float, number_between(0, 50)] = 2.0
    no_change_deg: Annotated[float, number_between(0, 45)] = 5.0
    min_eye_px: Annotated[float, number_between(20, 1000)] = 40.0
    max_turn_deg: Annotated[float, number_between(5, 60)] = 30.0
    regions: Annotated[RegionAdjustments, PlainValidator(validate_regions)] | None = None


class Status(IntEnum):
    """Whether a frame was measured, and if not, why."""

    OK = 0
    NO_FACE = 1
    TOO_SMALL = 2
    TURNED_AWAY = 3
    OTHER_PERSON = 4
    SKIPPED = 5
    FROZEN = 6  # the file repeats one image

    @property
    def label(self) -> str:
        """The name that the stored files use."""
        return self.name.lower()


def pose_status(head: Float64Array, settings: Settings, slack: float = 1.0) -> NDArray[np.int_]:
    """Return the `Status` of each head pose in `head`, whose last axis is `HEAD_COLUMNS`.

    `slack` widens the limits by that factor. A face that is already being tracked gets some, so that its status does
    not flicker near a limit.
    """
    turn_deg = np.maximum(np.abs(head[..., YAW]), np.abs(head[..., PITCH]))
    turned = turn_deg > settings.max_turn_deg * slack
    small = head[..., EYE_PX] < settings.min_eye_px / slack
    return np.where(small, Status.TOO_SMALL, np.where(turned, Status.TURNED_AWAY, Status.OK))
