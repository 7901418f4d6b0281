"""Lays the template on one person's face, in the pixels of the steadied patch."""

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

PATCH = (176, 128)  # height, width
PATCH_EYE_PX = 64
ORIGIN = (63.5, 52.0)  # the x and y of the point between the eyes
KEY_FRAME_S = 0.04


@cache
def _grid(step: int) -> tuple[Float64Array, Float64Array]:
    """u and v at the middle of each block of `step` patch pixels, as a row and a column."""
    rows, columns = (k * step + (step - 1) / 2 for k in np.indices((PATCH[0] // step, PATCH[1] // step), sparse=True))
    return (columns - ORIGIN[0]) / PATCH_EYE_PX, (rows - ORIGIN[1]) / PATCH_EYE_PX


def centre(shape: Float64Array, spot: Ellipse) -> Float64Array:
    offset = -spot.out if spot.side == RIGHT else spot.out, spot.down, 0
    return np.asarray(landmark_position(shape, spot.place, spot.side % 2) + offset)


def _shifted(spot: Ellipse, fit: RegionAdjustment) -> Ellipse:
    return replace(spot, out=spot.out + (-fit.right if spot.side == RIGHT else fit.right), down=spot.down + fit.down)


def _radius2(shape: Float64Array, spot: Ellipse, step: int) -> Float64Array:
    (u, v) = _grid(step)
    middle = centre(shape, spot)
    return np.asarray(((u - middle[0]) / spot.half_width) ** 2 + ((v - middle[1]) / spot.half_height) ** 2)


def _outline(shape: Float64Array, step: int, inset: float) -> Float32Array:
    """1 inside the face, drawn `inset` eye distances in from its edge."""
    hull = cv2.convexHull(np.rint((shape[:, :2] * PATCH_EYE_PX + ORIGIN) / step).astype(np.int32))
    inside = np.zeros((PATCH[0] // step, PATCH[1] // step), np.uint8)
    cv2.fillConvexPoly(inside, hull, 1)
    cv2.polylines(inside, [hull], True, 0, max(1, round(2 * inset * PATCH_EYE_PX / step)))
    return inside.astype(np.float32)


def _off_eyes(shape: Float64Array, step: int, margin: float) -> Float64Array:
    """0 in the openings of the eyes. The top is not taken from the upper lid, which may be mid-blink."""
    clear = np.ones((PATCH[0] // step, PATCH[1] // step))
    for side in RIGHT, LEFT:
        top = -0.11 - margin
        bottom = (
            landmark_position(shape, "lower_lid", side)[1] - landmark_position(shape, "eye", side)[1] - 0.01 + margin
        )
        opening = Ellipse("", "eye", 0, (top + bottom) / 2, 0.22 + margin, max(bottom - top, 0.05) / 2, side)
        clear *= np.clip(2 * (np.sqrt(_radius2(shape, opening, step)) - 0.85), 0, 1)
    return clear


def depth_map(shape: Float64Array) -> Float32Array:
    """The landmarks' depths, spread over the patch by inverse distance."""
    u, v = _grid(CELL)
    coarse = interpolate_scattered(u.astype(np.float32), v.astype(np.float32), shape[:, :2], shape[:, 2], 0.12)
    return np.asarray(cv2.resize(coarse, PATCH[::-1], interpolation=cv2.INTER_CUBIC), np.float32)


def head_model(face: Face, fps: float) -> HeadModel:
    """The alignment listens to skin: not to the eyes, and only a little to the mouth and jaw."""
    _, v = _grid(2)
    lips = np.clip(_radius2(face.shape, Ellipse("", "lip_line", 0, 0, 0.55, 0.25), 2) - 0.7, 0.1, 1)
    jaw = np.where(v > landmark_position(face.shape, "lip_line", RIGHT)[1], 0.5, 1)
    weights = np.pad((_outline(face.shape, 2, 0.08) * _off_eyes(face.shape, 2, 0.05) * lips * jaw)[1:-1, 1:-1], 1)
    halvings = max(0, math.floor(math.log2(face.eye_px / PATCH_EYE_PX)))
    tolerances = (0.6, 0.15) if fps >= 90 else (2.0, 0.6, 0.15, 0.15)  # slow video moves further between frames
    key_frames = min(32, max(1, round(KEY_FRAME_S * fps)))
    return HeadModel(
        depth_map(face.shape), weights.astype(np.float32), ORIGIN, PATCH_EYE_PX, halvings, key_frames, tolerances
    )


@dataclass(frozen=True)
class RegionLayout:
    masks: list[Mask]  # one a region; each sums to 1, so that a bin is a mean magnitude
    windows: Float32Array  # (sites, rows, columns) of cells; each makes cell sums into means a pixel
    sites: Float64Array  # (sites, 3)
    regions: Float64Array  # (regions, 3)

    @cached_property
    def places(self) -> Float64Array:
        """Each site's u, v and depth about their mean, and 1."""
        return np.column_stack([self.sites - self.sites.mean(0), np.ones(len(self.sites))])

    @classmethod
    def of(cls, shape: Float64Array, fits: RegionAdjustments = DEFAULT_REGIONS) -> "RegionLayout":
        """A site moves with its region, and keeps its size."""
        placed = [
            replace(_shifted(region, fit), half_width=fit.half_width, half_height=fit.half_height)
            for region, fit in zip(REGIONS, fits, strict=True)
        ]
        moved = [site if (index := region_of(site)) is None else _shifted(site, fits[index]) for site in FLOW_POINTS]
        face = _outline(shape, 1, 0.02) + 1e-4
        masks = []
        windows = []
        for region in placed:
            radius2 = _radius2(shape, region, 1)
            weights = np.clip(3 * (max(1, radius2.min() + 0.2) - radius2), 0, 1) * face
            left, top, width, height = cv2.boundingRect((weights > 0).astype(np.uint8))
            box = weights[top : top + height, left : left + width]
            masks.append(Mask(top, left, (box / box.sum()).astype(np.float32)))
        cells = _outline(shape, CELL, 0) + 1e-4
        skin = cells * (_off_eyes(shape, CELL, 0) + 1e-4)
        for site in moved:
            radius2 = _radius2(shape, site, CELL)
            near = np.exp((radius2.min() - radius2) / 2)
            window = near * (near > 0.1) * (cells if site.name in ("eye_right", "eye_left") else skin)
            windows.append(window / (window.sum() * CELL**2))
        sites, regions = (np.array([centre(shape, spot) for spot in spots]) for spots in (moved, placed))
        return cls(masks, np.array(windows, np.float32), sites, regions)
