"""Shows a faint movement to a person: the face held still, and its skin's motion multiplied."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.face.landmarks import warp_crop
from fleeting.arrays import Float64Array

SIZE = 208, 264  # width and height
EYE_PX = 92
BETWEEN_EYES = 104, 92
SMOOTHING_PX = 5


def close_up(picture: NDArray[Any], head: Float64Array) -> NDArray[np.uint8]:
    """An 8-bit picture's face, upright and at a fixed size."""
    x, y, eye_px, *_, roll_deg = head
    cos = np.cos(np.radians(roll_deg))
    sin = np.sin(np.radians(roll_deg))
    turn = eye_px / EYE_PX * np.array([[cos, -sin], [sin, cos]])
    return np.rint(warp_crop(picture, np.column_stack([turn, (x, y) - turn @ BETWEEN_EYES]), SIZE)).astype(np.uint8)


@dataclass(frozen=True)
class Magnifier:
    faces: list[NDArray[np.uint8]]
    flows: NDArray[np.float32]  # from each face back to the first

    @classmethod
    def of(cls, faces: list[NDArray[np.uint8]]) -> "Magnifier":
        solver: Any = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        solver.setFinestScale(1)
        flows = np.array([cv2.GaussianBlur(solver.calc(f, faces[0], None), (0, 0), SMOOTHING_PX) for f in faces])
        flows -= np.median(
            flows[:, 40:-40:4, 40:-40:4], axis=(1, 2), keepdims=True
        )  # what is left of the head's motion
        flows[1:-1] = (flows[:-2] + 2 * flows[1:-1] + flows[2:]) / 4
        rows, columns = np.indices(SIZE[::-1])
        radius = np.hypot((columns - SIZE[0] / 2) / (SIZE[0] / 2), (rows - SIZE[1] / 2) / (SIZE[1] / 2))
        return cls(faces, (flows * np.clip(5 * (1.05 - radius), 0, 1)[..., None]).astype(np.float32))

    def picture(self, index: int, gain: float) -> NDArray[Any]:
        grid = np.indices(SIZE[::-1], np.float32)[::-1].transpose(1, 2, 0) + np.float32(gain - 1) * self.flows[index]
        return cv2.remap(self.faces[index], grid[..., 0], grid[..., 1], cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
