"""A face's landmarks, split into a head pose and a shape that does not depend on the pose.

A shape is an array of (u, v, depth) points, measured in eye distances from the point between the eyes. The u axis
points to the subject's left, v points down, and depth points away from the camera. A pose is the 2x4 matrix that maps
(u, v, depth, 1) to (x, y) in the frame's pixels.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleeting.arrays import DeviceArray, Float32Array, Float64Array
from fleeting.kernels.backends.cpu_compiler import kernel
from fleeting.kernels.backends.portable import arcsin, arctan2, clamp, sqrt

# Sides are the subject's own, so RIGHT is on the left of the image.
RIGHT = 0
LEFT = 1

# Each named landmark is the mean of these Face Mesh points: first for the right side, then for the left.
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
# Points over bone, which expressions move least.
RIGID_LANDMARKS = [
    10, 151, 67, 297,  # forehead
    21, 251, 162, 389,  # temples
    127, 356, 234, 454, 93, 323,  # sides of the face
    33, 133, 263, 362,  # corners of the eyes
    168, 6, 197, 195, 5, 4,  # nose
]  # fmt: skip
CHIN_LANDMARKS = [176, 152, 400]
_TOP_OF_FOREHEAD = 10
_BOTTOM_OF_CHIN = 152
_FACE_RADIUS = 1.5  # eye distances

# The six numbers of a head pose, and the indices of the last four.
HEAD_COLUMNS = ("head_x_px", "head_y_px", "eye_distance_px", "yaw_deg", "pitch_deg", "roll_deg")
EYE_PX = 2
YAW = 3
PITCH = 4
ROLL = 5

_DEGREES_PER_RADIAN = 180 / math.pi


def landmark_position(points: Float64Array, name: str, side: int) -> Float64Array:
    """Return the position of one of the `NAMED_LANDMARKS`, given all 468 mesh points in any axes."""
    return np.asarray(points[NAMED_LANDMARKS[name][side]].mean(0))


@dataclass(frozen=True)
class Face:
    """One face in one frame."""

    shape: Float64Array  # (468, 3), in eye distances
    pose: Float64Array  # (2, 4)

    @classmethod
    def from_landmarks(cls, points: Float64Array) -> "Face":
        """Split (468, 3) landmarks in pixels by the head's own axes: across the eyes, and from forehead to chin."""
        right_eye = landmark_position(points, "eye", RIGHT)
        left_eye = landmark_position(points, "eye", LEFT)
        scale = np.linalg.norm(left_eye - right_eye)
        across = (left_eye - right_eye) / scale
        down = points[_BOTTOM_OF_CHIN] - points[_TOP_OF_FOREHEAD]
        down = down - across * (down @ across)
        down /= np.linalg.norm(down)
        axes = np.stack([across, down, np.cross(across, down)], axis=1)
        origin = (left_eye + right_eye) / 2
        return cls._in_axes(points, axes, origin, float(scale))

    @classmethod
    def fit_to_shape(cls, points: Float64Array, shape: Float64Array) -> "Face":
        """Express (468, 3) landmarks in pixels in the axes of a known `shape`.

        The rotation, scale and shift are the least-squares fit to the rigid landmarks (Umeyama 1991).
        """
        observed = points[RIGID_LANDMARKS]
        known = shape[RIGID_LANDMARKS]
        known_centred = known - known.mean(0)
        covariance = (observed - observed.mean(0)).T @ known_centred
        left_vectors, singular_values, right_vectors = np.linalg.svd(covariance)
        axes = left_vectors @ right_vectors
        scale = singular_values.sum() / (known_centred**2).sum()
        origin = observed.mean(0) - scale * axes @ known.mean(0)
        return cls._in_axes(points, axes, origin, scale)

    @classmethod
    def _in_axes(cls, points: Float64Array, axes: Float64Array, origin: Float64Array, scale: float) -> "Face":
        shape = (points - origin) @ axes / scale
        pose = np.column_stack([scale * axes, origin])[:2]
        return cls(shape, pose)

    @property
    def points(self) -> Float64Array:
        """The (468, 2) landmarks, in the frame's pixels."""
        return self.shape @ self.pose[:, :3].T + self.pose[:, 3]

    @property
    def eye_px(self) -> float:
        """The distance between the eyes, in pixels, as it would be if the face looked at the camera."""
        return float(to_head_columns(self.pose)[EYE_PX])

    def covers(self, x: float, y: float) -> bool:
        """Return whether a point in the frame is on this face, which is taken to be a disc."""
        distance_px = np.linalg.norm(self.points.mean(0) - (x, y))
        return bool(distance_px < _FACE_RADIUS * self.eye_px)


def write_head_columns(out: DeviceArray, pose: DeviceArray) -> None:
    """Write the `HEAD_COLUMNS` of a pose, flattened to eight numbers, to `out`. Compiled kernels call this."""
    top_row_squares = pose[0] * pose[0] + pose[1] * pose[1] + pose[2] * pose[2]
    scale = sqrt((top_row_squares + pose[4] * pose[4] + pose[5] * pose[5] + pose[6] * pose[6]) / 2) + 1e-9
    out[0], out[1] = pose[3], pose[7]
    out[EYE_PX] = scale
    out[YAW] = _DEGREES_PER_RADIAN * arcsin(clamp(-pose[2] / scale, -1.0, 1.0))
    out[PITCH] = _DEGREES_PER_RADIAN * arcsin(clamp(pose[6] / scale, -1.0, 1.0))
    out[ROLL] = _DEGREES_PER_RADIAN * arctan2(pose[4] - pose[1], pose[0] + pose[5])


@kernel
def _read_poses(out: DeviceArray, poses: DeviceArray) -> None:
    for frame in range(len(out)):
        write_head_columns(out[frame], poses[frame])


def to_head_columns(poses: NDArray[Any]) -> Float64Array:
    """Convert (..., 2, 4) pose matrices to (..., 6) rows of `HEAD_COLUMNS`.

    Positive yaw is towards the image's right, positive pitch is up, and positive roll is clockwise.
    """
    out = np.empty((*poses.shape[:-2], len(HEAD_COLUMNS)))
    flat_poses = poses.astype(float, order="C").reshape(-1, 8)
    _read_poses(out.reshape(-1, len(HEAD_COLUMNS)), flat_poses)
    return out


@kernel
def _project(
    positions: DeviceArray, in_view: DeviceArray, points: DeviceArray, poses: DeviceArray, frame_size: DeviceArray
) -> None:
    for frame in range(len(poses)):
        for point in range(len(points)):
            in_view[frame, point] = True
            for axis in range(2):
                row = poses[frame, axis]
                u, v, depth = points[point]
                position = row[0] * u + row[1] * v + row[2] * depth + row[3]
                positions[frame, point, axis] = position
                in_view[frame, point] &= 0 <= position < frame_size[axis]


def project(
    points: Float64Array, poses: NDArray[Any], frame_size: NDArray[np.int_]
) -> tuple[Float32Array, NDArray[np.bool_]]:
    """Project (points, 3) positions on a shape into each frame, given the (frames, 2, 4) poses.

    Return the (frames, points, 2) positions in pixels, and whether each is inside a frame of this (width, height).
    """
    positions = np.empty((len(poses), len(points), 2), np.float32)
    in_view = np.empty((len(poses), len(points)), bool)
    _project(positions, in_view, points, poses, frame_size)
    return positions, in_view


def interpolate_scattered(
    u: NDArray[Any], v: NDArray[Any], points: Float64Array, values: Float64Array, softness: float
) -> NDArray[Any]:
    """Interpolate the `values` at scattered (points, 2) positions over a (u, v) grid, by inverse distance weighting.

    A point's weight falls with the sixth power of its distance, and levels off within about `softness` of the point.
    """
    positions = points.astype(np.float32)
    squared_distance = (u[..., None] - positions[:, 0]) ** 2 + (v[..., None] - positions[:, 1]) ** 2 + softness**2
    weights = 1 / (squared_distance * squared_distance * squared_distance)
    weights = weights / weights.sum(-1, keepdims=True)
    return np.asarray(weights @ values.astype(np.float32), np.float32)
