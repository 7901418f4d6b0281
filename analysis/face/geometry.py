"""A face's landmarks, its pose, and its shape with the pose taken out.

Shapes are in eye distances from the point between the eyes: u towards the subject's left, v down, depth away from the
camera. A pose is the 2x4 matrix that takes (u, v, depth, 1) to a frame's (x, y).
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.arrays import DeviceArray, Float64Array
from fleeting.kernels.backends.cpu_compiler import kernel
from fleeting.kernels.backends.portable import arcsin, arctan2, clamp, sqrt

RIGHT, LEFT = 0, 1  # the subject's: their right is on the left of the picture

# Face Mesh points whose mean is each named place, on the right and on the left.
NAMED_LANDMARKS: dict[str, tuple[list[int], list[int]]] = {
    "eye": ([33, 133], [263, 362]),
    "eye_outer": ([33], [263]),
    "eye_inner": ([133], [362]),
    "upper_lid": ([159], [386]),
    "lower_lid": ([145], [374]),
    "inner_brow": ([107, 55], [336, 285]),
    "mid_brow": ([105, 52], [334, 282]),
    "outer_brow": ([70, 46, 63, 53], [300, 276, 293, 283]),
    "nose_side": ([217], [437]),
    "nose_wing": ([129], [358]),
    "cheek": ([50], [280]),
    "corner": ([61], [291]),
    "upper_lip": ([39, 81], [269, 311]),
    "lower_lip": ([181, 178], [405, 402]),
    "chin": ([208], [428]),
    "jaw": ([136], [365]),
    "glabella": ([9], [9]),
    "bridge": ([6], [6]),
    "nose_tip": ([4], [4]),
    "lip_top": ([0], [0]),
    "lip_line": ([13, 14], [13, 14]),
    "lip_bottom": ([17], [17]),
    "chin_middle": ([199], [199]),
}
# Points over bone, which expressions move least: forehead, temples, eye corners, nose and the sides of the face.
RIGID_LANDMARKS = [
    10,
    151,
    67,
    297,
    21,
    251,
    162,
    389,
    127,
    356,
    234,
    454,
    93,
    323,
    33,
    133,
    263,
    362,
    168,
    6,
    197,
    195,
    5,
    4,
]


def landmark_position(points: Float64Array, name: str, side: int) -> Float64Array:
    return np.asarray(points[NAMED_LANDMARKS[name][side]].mean(0))


@dataclass(frozen=True)
class Face:
    shape: Float64Array  # (468, 3)
    pose: Float64Array

    @classmethod
    def from_landmarks(cls, points: Float64Array) -> "Face":
        """Square the head up by its own axes: across the eyes, and from forehead to chin."""
        right = landmark_position(points, "eye", RIGHT)
        left = landmark_position(points, "eye", LEFT)
        scale = np.linalg.norm(left - right)
        across = (left - right) / scale
        down = points[152] - points[10]
        down = down - across * (down @ across)
        down /= np.linalg.norm(down)
        axes = np.stack([across, down, np.cross(across, down)], axis=1)
        origin = (left + right) / 2
        return cls((points - origin) @ axes / scale, np.column_stack([scale * axes, origin])[:2])

    @classmethod
    def fitted(cls, points: Float64Array, shape: Float64Array) -> "Face":
        """Landmarks in the axes of a known `shape`, by the best rotation, scale and shift (Umeyama 1991)."""
        seen = points[RIGID_LANDMARKS]
        known = shape[RIGID_LANDMARKS]
        centred = known - known.mean(0)
        u, spread, v = np.linalg.svd((seen - seen.mean(0)).T @ centred)
        axes = u @ v
        scale = spread.sum() / (centred**2).sum()
        origin = seen.mean(0) - scale * axes @ known.mean(0)
        return cls((points - origin) @ axes / scale, np.column_stack([scale * axes, origin])[:2])

    @property
    def points(self) -> Float64Array:
        """The landmarks' (x, y) in the frame."""
        return self.shape @ self.pose[:, :3].T + self.pose[:, 3]

    def covers(self, x: float, y: float) -> bool:
        return bool(np.linalg.norm(self.points.mean(0) - (x, y)) < 1.5 * self.eye_px)

    @property
    def eye_px(self) -> float:
        return float(head_pose(self.pose)[EYE_PX])


HEAD_COLUMNS = ("head_x_px", "head_y_px", "eye_distance_px", "yaw_deg", "pitch_deg", "roll_deg")
EYE_PX = 2
YAW = 3
PITCH = 4
ROLL = 5


_DEGREES = 180 / math.pi


def read_pose(out: DeviceArray, pose: DeviceArray) -> None:
    """A pose's eight numbers as `HEAD_COLUMNS`, on any backend."""
    squares = pose[0] * pose[0] + pose[1] * pose[1] + pose[2] * pose[2]
    scale = sqrt((squares + pose[4] * pose[4] + pose[5] * pose[5] + pose[6] * pose[6]) / 2) + 1e-9
    out[0], out[1], out[EYE_PX] = pose[3], pose[7], scale
    out[YAW] = _DEGREES * arcsin(clamp(-pose[2] / scale, -1.0, 1.0))
    out[PITCH] = _DEGREES * arcsin(clamp(pose[6] / scale, -1.0, 1.0))
    out[ROLL] = _DEGREES * arctan2(pose[4] - pose[1], pose[0] + pose[5])


@kernel
def _head_poses(out: DeviceArray, poses: DeviceArray) -> None:
    for t in range(len(out)):
        read_pose(out[t], poses[t])


def head_pose(poses: NDArray[Any]) -> Float64Array:
    """(..., 2, 4) poses as `HEAD_COLUMNS`. Yaw is towards the picture's right, pitch up, and roll clockwise."""
    out = np.empty((*poses.shape[:-2], len(HEAD_COLUMNS)))
    _head_poses(out.reshape(-1, len(HEAD_COLUMNS)), poses.astype(float, order="C").reshape(-1, 8))
    return out


@kernel
def _project(
    places: DeviceArray, inside: DeviceArray, points: DeviceArray, poses: DeviceArray, size: DeviceArray
) -> None:
    for t in range(len(poses)):
        for k in range(len(points)):
            inside[t, k] = True
            for axis in range(2):
                row = poses[t, axis]
                (u, v, depth) = points[k]
                places[t, k, axis] = at = row[0] * u + row[1] * v + row[2] * depth + row[3]
                inside[t, k] &= 0 <= at < size[axis]


def project(
    points: Float64Array, poses: NDArray[Any], size: NDArray[np.int_]
) -> tuple[Float64Array, NDArray[np.bool_]]:
    """Where each pose puts each of a shape's points, as float32, and whether that is in a frame of this (x, y) size."""
    places = np.empty((len(poses), len(points), 2), np.float32)
    inside = np.empty((len(poses), len(points)), bool)
    _project(places, inside, points, poses, size)
    return places, inside


def interpolate_scattered(
    u: NDArray[Any], v: NDArray[Any], points: Float64Array, values: Float64Array, softness: float
) -> NDArray[Any]:
    """`values` at scattered `points`, interpolated over a grid by inverse distance."""
    at = points.astype(np.float32)
    near = (u[..., None] - at[:, 0]) ** 2 + (v[..., None] - at[:, 1]) ** 2 + softness**2
    weights = 1 / (near * near * near)
    return np.asarray((weights / weights.sum(-1, keepdims=True)) @ values.astype(np.float32), np.float32)
