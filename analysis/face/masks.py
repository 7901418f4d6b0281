"""Pixel weights for one person's face: the regions' masks, the flow points' windows, and the stabilizer's head model.

All of them lie on the patch, which is the stabilized image of the face. Several functions take a `step`, and work on a
coarser grid in which one point stands for `step` x `step` pixels of the patch.
"""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property

import cv2
import numpy as np

from fleeting.analysis.face.geometry import LEFT, RIGHT, Face, interpolate_scattered, landmark_position
from fleeting.analysis.face.regions import (
    DEFAULT_REGIONS,
    FLOW_POINTS,
    REGIONS,
    Ellipse,
    RegionAdjustment,
    RegionAdjustments,
    region_of,
)
from fleeting.arrays import Float32Array, Float64Array
from fleeting.kernels.params import CELL, HeadModel, Mask

# The patch's geometry, in its own pixels.
PATCH_SHAPE = (176, 128)  # height and width
PATCH_EYE_PX = 64
ORIGIN = (63.5, 52.0)  # the x and y of the point between the eyes

KEY_FRAME_S = 0.04  # the time between the stabilizer's key frames
MAX_KEY_FRAME_INTERVAL = 32  # frames
_WEIGHT_FLOOR = 1e-4  # keeps the sum of a mask above zero even where all of it is off the face
_LIPS = Ellipse("lips", "lip_line", out=0, down=0, half_width=0.55, half_height=0.25)


@dataclass(frozen=True)
class RegionLayout:
    """The regions of interest and the flow points, placed on one face."""

    masks: list[Mask]  # one per region; each sums to 1, so that a histogram bin is a mean magnitude
    windows: Float32Array  # (flow points, rows, columns) of cells; each turns sums over cells into means per pixel
    flow_points: Float64Array  # (flow points, 3): each flow point's u, v and depth
    region_centres: Float64Array  # (regions, 3): the u, v and depth of each region's centre

    @classmethod
    def from_shape(cls, shape: Float64Array, adjustments: RegionAdjustments = DEFAULT_REGIONS) -> "RegionLayout":
        """Place the regions and the flow points on a (468, 3) shape.

        A flow point moves with its region's adjustment, but keeps its own size.
        """
        regions = []
        for region, adjustment in zip(REGIONS, adjustments, strict=True):
            shifted = _shift(region, adjustment)
            regions.append(replace(shifted, half_width=adjustment.half_width, half_height=adjustment.half_height))
        flow_points = []
        for point in FLOW_POINTS:
            index = region_of(point)
            flow_points.append(point if index is None else _shift(point, adjustments[index]))
        return cls(
            _region_masks(shape, regions),
            _flow_windows(shape, flow_points),
            np.array([ellipse_centre(shape, point) for point in flow_points]),
            np.array([ellipse_centre(shape, region) for region in regions]),
        )

    @cached_property
    def design_matrix(self) -> Float64Array:
        """The (flow points, 4) design matrix of the head-motion fit: u, v and depth about their means, and 1."""
        return np.column_stack([self.flow_points - self.flow_points.mean(0), np.ones(len(self.flow_points))])


def ellipse_centre(shape: Float64Array, ellipse: Ellipse) -> Float64Array:
    """Return the (u, v, depth) of an ellipse's centre on a shape."""
    landmark_side = LEFT if ellipse.side == LEFT else RIGHT  # a landmark on the midline is the same on both sides
    offset_u = -ellipse.out if ellipse.side == RIGHT else ellipse.out
    return np.asarray(landmark_position(shape, ellipse.landmark, landmark_side) + np.array([offset_u, ellipse.down, 0]))


def depth_map(shape: Float64Array) -> Float32Array:
    """Return the depth at each pixel of the patch, in eye distances, interpolated from the landmarks."""
    u, v = _grid(CELL)
    coarse = interpolate_scattered(u.astype(np.float32), v.astype(np.float32), shape[:, :2], shape[:, 2], softness=0.12)
    return np.asarray(cv2.resize(coarse, PATCH_SHAPE[::-1], interpolation=cv2.INTER_CUBIC), np.float32)


def make_head_model(face: Face, fps: float) -> HeadModel:
    """Build what the stabilizer needs to align this face at this frame rate."""
    depth = depth_map(face.shape)
    weights = _alignment_weights(face.shape)
    halvings = max(0, math.floor(math.log2(face.eye_px / PATCH_EYE_PX)))
    key_frame_interval = min(MAX_KEY_FRAME_INTERVAL, max(1, round(KEY_FRAME_S * fps)))
    # The head moves further between the frames of slow video, so its alignment takes more passes.
    tolerances = (0.6, 0.15) if fps >= 90 else (2.0, 0.6, 0.15, 0.15)
    return HeadModel(depth, weights, ORIGIN, PATCH_EYE_PX, halvings, key_frame_interval, tolerances)


def _alignment_weights(shape: Float64Array) -> Float32Array:
    """Return each point's weight in the alignment, at half the patch's resolution.

    The alignment follows the skin. It ignores the eyes, and gives little weight to the mouth and the jaw.
    """
    step = 2
    _, v = _grid(step)
    face = inside_face(shape, step, inset=0.08)
    eyes = outside_eyes(shape, step, margin=0.05)
    lips = np.clip(_squared_radius(shape, _LIPS, step) - 0.7, 0.1, 1)
    jaw = np.where(v > landmark_position(shape, "lip_line", RIGHT)[1], 0.5, 1)
    weights = face * eyes * lips * jaw
    return np.pad(weights[1:-1, 1:-1], 1).astype(np.float32)  # the outermost points get no weight


def _region_masks(shape: Float64Array, regions: list[Ellipse]) -> list[Mask]:
    """Return each region's soft-edged mask, cropped to its bounding box."""
    face = inside_face(shape, 1, inset=0.02) + _WEIGHT_FLOOR
    masks = []
    for region in regions:
        squared_radius = _squared_radius(shape, region, 1)
        edge = max(1, squared_radius.min() + 0.2)  # a region that is off the patch grows until it holds some pixels
        weights = np.clip(3 * (edge - squared_radius), 0, 1) * face
        left, top, width, height = cv2.boundingRect((weights > 0).astype(np.uint8))
        box = weights[top : top + height, left : left + width]
        masks.append(Mask(top, left, (box / box.sum()).astype(np.float32)))
    return masks


def _flow_windows(shape: Float64Array, flow_points: list[Ellipse]) -> Float32Array:
    """Return each flow point's truncated Gaussian window, over cells. Only the eyes' own windows include the eyes."""
    face = inside_face(shape, CELL, inset=0) + _WEIGHT_FLOOR
    skin = face * (outside_eyes(shape, CELL, margin=0) + _WEIGHT_FLOOR)
    windows = []
    for point in flow_points:
        squared_radius = _squared_radius(shape, point, CELL)
        gaussian = np.exp((squared_radius.min() - squared_radius) / 2)
        allowed = face if point.name in ("eye_right", "eye_left") else skin
        window = gaussian * (gaussian > 0.1) * allowed
        windows.append(window / (window.sum() * CELL**2))
    return np.array(windows, np.float32)


def _shift(ellipse: Ellipse, adjustment: RegionAdjustment) -> Ellipse:
    """Move an ellipse by an adjustment's shift."""
    outwards = -adjustment.right if ellipse.side == RIGHT else adjustment.right
    return replace(ellipse, out=ellipse.out + outwards, down=ellipse.down + adjustment.down)


def _grid_shape(step: int) -> tuple[int, int]:
    return PATCH_SHAPE[0] // step, PATCH_SHAPE[1] // step


@cache
def _grid(step: int) -> tuple[Float64Array, Float64Array]:
    """Return u as a row and v as a column, at the middle of each block of `step` x `step` pixels."""
    rows, columns = np.indices(_grid_shape(step), sparse=True)
    x = columns * step + (step - 1) / 2
    y = rows * step + (step - 1) / 2
    return (x - ORIGIN[0]) / PATCH_EYE_PX, (y - ORIGIN[1]) / PATCH_EYE_PX


def _squared_radius(shape: Float64Array, ellipse: Ellipse, step: int) -> Float64Array:
    """Return each grid point's squared distance from an ellipse's centre, scaled to be 1 on its edge."""
    u, v = _grid(step)
    centre_u, centre_v, _ = ellipse_centre(shape, ellipse)
    return np.asarray(((u - centre_u) / ellipse.half_width) ** 2 + ((v - centre_v) / ellipse.half_height) ** 2)


def inside_face(shape: Float64Array, step: int, inset: float) -> Float32Array:
    """Return 1 at grid points more than `inset` eye distances inside the face's outline, and 0 elsewhere."""
    landmarks = np.rint((shape[:, :2] * PATCH_EYE_PX + ORIGIN) / step).astype(np.int32)
    outline = cv2.convexHull(landmarks)
    inside = np.zeros(_grid_shape(step), np.uint8)
    cv2.fillConvexPoly(inside, outline, 1)
    thickness = max(1, round(2 * inset * PATCH_EYE_PX / step))
    cv2.polylines(inside, [outline], isClosed=True, color=0, thickness=thickness)
    return inside.astype(np.float32)


def outside_eyes(shape: Float64Array, step: int, margin: float) -> Float64Array:
    """Return 0 in the openings of the eyes, widened by `margin` eye distances, and 1 well away from them."""
    weights = np.ones(_grid_shape(step))
    for side in (RIGHT, LEFT):
        top = -0.11 - margin  # not taken from the upper lid, which may be in mid-blink
        lower_lid = landmark_position(shape, "lower_lid", side)[1] - landmark_position(shape, "eye", side)[1]
        bottom = lower_lid - 0.01 + margin
        opening = Ellipse(
            "eye_opening",
            "eye",
            out=0,
            down=(top + bottom) / 2,
            half_width=0.22 + margin,
            half_height=max(bottom - top, 0.05) / 2,
            side=side,
        )
        radius = np.sqrt(_squared_radius(shape, opening, step))
        weights *= np.clip(2 * (radius - 0.85), 0, 1)
    return weights
