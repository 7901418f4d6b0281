"""Motion magnification, which lets a reviewer see a faint movement.

The face is stabilized in a close-up, and the motion of its skin is multiplied by a gain.
"""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.face.landmarks import warp_crop
from fleeting.arrays import Float64Array

# The close-up's geometry, in its own pixels.
CLOSE_UP_SIZE = 208, 264  # width and height
EYE_PX = 92
BETWEEN_EYES = 104, 92  # x and y

FLOW_SIGMA_PX = 5
_MARGIN_PX = 40  # the border that is left out of the estimate of head motion


def crop_close_up(frame: NDArray[Any], head: Float64Array) -> NDArray[np.uint8]:
    """Crop the face from an 8-bit frame, upright and at a fixed size. `head` is a row of `HEAD_COLUMNS`."""
    x, y, eye_px, *_, roll_deg = head
    cos = np.cos(np.radians(roll_deg))
    sin = np.sin(np.radians(roll_deg))
    rotation = eye_px / EYE_PX * np.array([[cos, -sin], [sin, cos]])
    to_frame = np.column_stack([rotation, (x, y) - rotation @ BETWEEN_EYES])
    return np.rint(warp_crop(frame, to_frame, CLOSE_UP_SIZE)).astype(np.uint8)


@dataclass(frozen=True)
class Magnifier:
    """A run of close-ups with their optical flow, ready to be drawn at any gain."""

    faces: list[NDArray[np.uint8]]
    flows: NDArray[np.float32]  # (faces, height, width, 2), in pixels, from each face back to the first

    @classmethod
    def from_faces(cls, faces: list[NDArray[np.uint8]]) -> "Magnifier":
        """Measure the skin's motion in consecutive close-ups."""
        solver: Any = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        solver.setFinestScale(1)
        flows = np.array([cv2.GaussianBlur(solver.calc(face, faces[0], None), (0, 0), FLOW_SIGMA_PX) for face in faces])

        middle = slice(_MARGIN_PX, -_MARGIN_PX, 4)
        residual_head_motion = np.median(flows[:, middle, middle], axis=(1, 2), keepdims=True)
        flows -= residual_head_motion
        flows[1:-1] = (flows[:-2] + 2 * flows[1:-1] + flows[2:]) / 4  # smoothing in time
        return cls(faces, (flows * _oval_mask()[..., None]).astype(np.float32))

    def draw(self, index: int, gain: float) -> NDArray[Any]:
        """Draw one close-up with its motion multiplied by `gain`. A gain of 1 leaves it as it is."""
        rows, columns = np.indices(CLOSE_UP_SIZE[::-1], np.float32)
        extra = np.float32(gain - 1) * self.flows[index]
        source_x = columns + extra[..., 0]
        source_y = rows + extra[..., 1]
        return cv2.remap(self.faces[index], source_x, source_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _oval_mask() -> Float64Array:
    """Return weights that are 1 over the face, and fade to 0 at the edge of the close-up."""
    half_width = CLOSE_UP_SIZE[0] / 2
    half_height = CLOSE_UP_SIZE[1] / 2
    rows, columns = np.indices(CLOSE_UP_SIZE[::-1])
    radius = np.hypot((columns - half_width) / half_width, (rows - half_height) / half_height)
    return np.asarray(np.clip(5 * (1.05 - radius), 0, 1))
