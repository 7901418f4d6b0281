"""A still face to animate, with the way its skin really moved if it was also photographed smiling."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.face.geometry import RIGID_LANDMARKS, Face, interpolate_scattered
from fleeting.analysis.face.landmarks import FaceLandmarker, warp_crop
from fleeting.arrays import Float32Array, Float64Array
from fleeting.errors import FleetingError

FLOW_EYE_PX = 64
FLOW_SIZE = (192, 224)  # width, height
FLOW_CORNER = (-1.5, -1.1)  # u and v at the top left


@dataclass(frozen=True)
class Smile:
    picture: NDArray[Any]
    pose: Float64Array  # (2, 3), from the neutral face's u and v into `picture`
    flow: Float32Array  # on the FLOW grid over the smiling face: how far its skin came, in eye distances


@dataclass(frozen=True)
class Portrait:
    name: str
    picture: NDArray[Any]
    pose: Float64Array  # (2, 3), from u and v into `picture`
    shape: Float64Array  # (468, 3): u and v as the picture shows them, and depth
    smile: Smile | None = None

    @classmethod
    def of(
        cls, name: str, landmarker: FaceLandmarker, picture: NDArray[Any], smiling: NDArray[Any] | None = None
    ) -> "Portrait":
        face = _largest(name, landmarker, picture)
        pose, shape = flatten(face)
        if smiling is None:
            return cls(name, picture, pose, shape)
        points = _largest(name, landmarker, smiling).points
        smile_pose = np.linalg.lstsq(
            np.column_stack([shape[RIGID_LANDMARKS, :2], np.ones(len(RIGID_LANDMARKS))]), points[RIGID_LANDMARKS]
        )[0].T
        moved = (points - smile_pose[:, 2]) @ np.linalg.inv(smile_pose[:, :2]).T
        flow = _smile_flow(_squared(picture, pose), _squared(smiling, smile_pose), shape[:, :2], moved)
        return cls(name, picture, pose, shape, Smile(smiling, smile_pose, flow))


def flatten(face: Face) -> tuple[Float64Array, Float64Array]:
    """A similarity from level, unit-spaced eyes into the picture, and the landmarks in those axes with their depth."""
    across = face.pose[:, 0]
    pose = np.column_stack([across, (-across[1], across[0]), face.pose[:, 3]])
    return pose, np.column_stack([(face.points - pose[:, 2]) @ np.linalg.inv(pose[:, :2]).T, face.shape[:, 2]])


def view(pose: Float64Array, corner: tuple[float, float], eye_px: float) -> Float64Array:
    """The map into a picture from a grid whose first pixel is at `corner` (u, v)."""
    return np.column_stack([pose[:, :2] / eye_px, pose @ (*corner, 1)])


def _largest(name: str, landmarker: FaceLandmarker, picture: NDArray[Any]) -> Face:
    for faces in landmarker.search(picture):
        if faces:
            return max(faces, key=lambda face: face.eye_px)
    raise FleetingError(f"No face was found in the portrait {name}. Remove it, or crop it closer.")


def _squared(picture: NDArray[Any], pose: Float64Array) -> NDArray[np.uint8]:
    return warp_crop(picture, view(pose, FLOW_CORNER, FLOW_EYE_PX), FLOW_SIZE).astype(np.uint8)


def _smile_flow(
    neutral: NDArray[np.uint8], smiling: NDArray[np.uint8], before: Float64Array, after: Float64Array
) -> Float32Array:
    """The landmarks give the bulk of it, and optical flow what the skin did between them."""
    rows, columns = np.indices(FLOW_SIZE[::-1], np.float32)
    u = columns / FLOW_EYE_PX + FLOW_CORNER[0]
    v = rows / FLOW_EYE_PX + FLOW_CORNER[1]
    rough = FLOW_EYE_PX * cv2.resize(
        interpolate_scattered(u[1::3, 1::3], v[1::3, 1::3], after, after - before, 0.08), FLOW_SIZE
    )
    nearly = cv2.remap(neutral, columns - rough[..., 0], rows - rough[..., 1], cv2.INTER_LINEAR)
    rest = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(smiling, nearly, 0 * rough)
    on_face = np.clip(3 * (1.15 - (u / 1.15) ** 2 - ((v - 0.9) / 1.35) ** 2), 0, 1)
    return np.asarray((rough - cv2.GaussianBlur(rest, (0, 0), 3)) * on_face[..., None] / FLOW_EYE_PX, np.float32)
