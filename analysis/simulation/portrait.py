"""A photograph of a face for the simulator to animate.

If the person was also photographed smiling, the portrait holds how their skin really moved between the two.
"""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.face.geometry import RIGID_LANDMARKS, Face, interpolate_scattered
from fleeting.analysis.face.landmarks import FaceLandmarker, warp_crop
from fleeting.arrays import Float32Array, Float64Array
from fleeting.errors import FleetingError

# The grid on which a smile's optical flow is measured.
FLOW_EYE_PX = 64
FLOW_SIZE = (192, 224)  # width and height
FLOW_CORNER = (-1.5, -1.1)  # u and v at the top left


@dataclass(frozen=True)
class Smile:
    """A second photograph of the same person, smiling."""

    image: NDArray[Any]
    pose: Float64Array  # (2, 3), from the neutral face's u and v to this photograph's pixels
    flow: Float32Array  # (height, width, 2) over the smiling face: how far its skin has come, in eye distances


@dataclass(frozen=True)
class Portrait:
    """A greyscale photograph of a face at rest, with its landmarks."""

    name: str
    image: NDArray[Any]
    pose: Float64Array  # (2, 3), from u and v to the photograph's pixels
    shape: Float64Array  # (468, 3): u and v as the photograph shows them, and depth
    smile: Smile | None = None

    @classmethod
    def from_images(
        cls, name: str, landmarker: FaceLandmarker, neutral: NDArray[Any], smiling: NDArray[Any] | None = None
    ) -> "Portrait":
        """Find the face in one or two photographs. Raise FleetingError if either holds none."""
        pose, shape = flatten_face(_find_largest_face(name, landmarker, neutral))
        if smiling is None:
            return cls(name, neutral, pose, shape)

        smile_points = _find_largest_face(name, landmarker, smiling).points
        rigid_uv1 = np.column_stack([shape[RIGID_LANDMARKS, :2], np.ones(len(RIGID_LANDMARKS))])
        smile_pose = np.linalg.lstsq(rigid_uv1, smile_points[RIGID_LANDMARKS])[0].T
        flow = _measure_smile_flow(
            neutral=_crop_to_flow_grid(neutral, pose),
            smiling=_crop_to_flow_grid(smiling, smile_pose),
            neutral_uv=shape[:, :2],
            smiling_uv=_pixels_to_uv(smile_points, smile_pose),
        )
        return cls(name, neutral, pose, shape, smile=Smile(smiling, smile_pose, flow))


def flatten_face(face: Face) -> tuple[Float64Array, Float64Array]:
    """Describe a face as the image shows it, with its yaw and pitch left in the shape.

    Return the (2, 3) similarity transform from axes in which the eyes are level and one unit apart to the image's
    pixels, and the (468, 3) landmarks in those axes, with their depths.
    """
    across = face.pose[:, 0]
    down = (-across[1], across[0])
    pose = np.column_stack([across, down, face.pose[:, 3]])
    shape = np.column_stack([_pixels_to_uv(face.points, pose), face.shape[:, 2]])
    return pose, shape


def grid_to_image(pose: Float64Array, corner: tuple[float, float], eye_px: float) -> Float64Array:
    """Return the (2, 3) map from a grid to a photograph, for `warp_crop`.

    The grid's first pixel is at the (u, v) `corner`, and it has `eye_px` pixels per eye distance.
    """
    return np.column_stack([pose[:, :2] / eye_px, pose @ (*corner, 1)])


def _pixels_to_uv(points: Float64Array, pose: Float64Array) -> Float64Array:
    return np.asarray((points - pose[:, 2]) @ np.linalg.inv(pose[:, :2]).T)


def _find_largest_face(name: str, landmarker: FaceLandmarker, image: NDArray[Any]) -> Face:
    for faces in landmarker.search(image):
        if faces:
            return max(faces, key=lambda face: face.eye_px)
    raise FleetingError(f"No face was found in the portrait {name}. Remove it, or crop it closer.")


def _crop_to_flow_grid(image: NDArray[Any], pose: Float64Array) -> NDArray[np.uint8]:
    return warp_crop(image, grid_to_image(pose, FLOW_CORNER, FLOW_EYE_PX), FLOW_SIZE).astype(np.uint8)


def _measure_smile_flow(
    neutral: NDArray[np.uint8], smiling: NDArray[np.uint8], neutral_uv: Float64Array, smiling_uv: Float64Array
) -> Float32Array:
    """Measure `Smile.flow` from both images on the flow grid, and their (468, 2) landmarks.

    The landmarks give most of the displacement, and optical flow adds what the skin did between them.
    """
    rows, columns = np.indices(FLOW_SIZE[::-1], np.float32)
    u = columns / FLOW_EYE_PX + FLOW_CORNER[0]
    v = rows / FLOW_EYE_PX + FLOW_CORNER[1]
    coarse = interpolate_scattered(u[1::3, 1::3], v[1::3, 1::3], smiling_uv, smiling_uv - neutral_uv, softness=0.08)
    landmark_flow_px = FLOW_EYE_PX * cv2.resize(coarse, FLOW_SIZE)

    source_x = columns - landmark_flow_px[..., 0]
    source_y = rows - landmark_flow_px[..., 1]
    nearly_smiling = cv2.remap(neutral, source_x, source_y, cv2.INTER_LINEAR)
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    residual_px = solver.calc(smiling, nearly_smiling, np.zeros_like(landmark_flow_px))
    flow_px = landmark_flow_px - cv2.GaussianBlur(residual_px, (0, 0), 3)

    on_face = np.clip(3 * (1.15 - (u / 1.15) ** 2 - ((v - 0.9) / 1.35) ** 2), 0, 1)  # an oval with a soft edge
    return np.asarray(flow_px * on_face[..., None] / FLOW_EYE_PX, np.float32)
