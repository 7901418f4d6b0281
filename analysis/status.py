"""Whether a frame was measured, and if not, why."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.face.geometry import EYE_PX, PITCH, YAW, Float64Array
from fleeting.analysis.settings import Settings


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
