"""What a user may set.

Whether a frame was measured, and if not, why.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.face.geometry import EYE_PX, PITCH, YAW
from fleeting.analysis.face.regions import RegionAdjustments, validate_regions
from fleeting.arrays import Float64Array
from fleeting.errors import FleetingError

_RANGES = {
    "sensitivity": (0.05, 0.95),
    "sigma_ms": (0, 20),
    "sigma_eyes": (0, 0.06),
    "vote_threshold": (0, 50),
    "no_change_deg": (0, 45),
    "min_eye_px": (20, 1000),
    "max_turn_deg": (5, 60),
}


@dataclass(frozen=True)
class Settings:
    sensitivity: float = 0.5  # an event is reported when its confidence is at least 1 - sensitivity
    sigma_ms: float = 5.0  # smoothing in time
    sigma_eyes: float = 1 / 64  # smoothing in space, in eye distances
    vote_threshold: float = 2.0  # the least gradient that votes, in multiples of the measured noise
    no_change_deg: float = 5.0  # as it would be at 200 fps and 64 px between the eyes
    min_eye_px: float = 40.0  # a face with its eyes closer than this is too small
    max_turn_deg: float = 30.0  # of yaw or pitch
    regions: RegionAdjustments | None = None  # in place of the usual ones

    def __post_init__(self) -> None:
        if self.regions is not None:
            object.__setattr__(self, "regions", validate_regions(self.regions))
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
                raise FleetingError(f"{name} must be a number from {low} to {high}, not {value!r}.")


class Status(IntEnum):
    OK = 0
    NO_FACE = 1
    TOO_SMALL = 2
    TURNED_AWAY = 3
    OTHER_PERSON = 4
    SKIPPED = 5
    FROZEN = 6  # the file repeats one picture

    @property
    def label(self) -> str:
        return self.name.lower()


def pose_status(head: Float64Array, settings: Settings, slack: float = 1.0) -> NDArray[np.int_]:
    """The status of each row of head poses. A face that is being followed gets some `slack`, or it would flicker."""
    turned = np.maximum(np.abs(head[..., YAW]), np.abs(head[..., PITCH])) > settings.max_turn_deg * slack
    small = head[..., EYE_PX] < settings.min_eye_px / slack
    return np.where(small, Status.TOO_SMALL, np.where(turned, Status.TURNED_AWAY, Status.OK))
