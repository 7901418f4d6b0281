"""A user's changes to the 12 regions."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fleeting.analysis.face.geometry import LEFT, RIGHT, Face, Float64Array, landmark_position
from fleeting.analysis.face.template import MIDDLE, REGIONS

MAX_SHIFT = 0.4
HALF_SIZES = 0.05, 0.6


class RegionAdjustment(NamedTuple):
    """A region's ellipse, in eye distances. It is shifted from its landmark, so it suits any face and follows it."""

    right: float  # towards the picture's right
    down: float
    half_width: float
    half_height: float

    def bounded(self) -> "RegionAdjustment":
        shifts, sizes = np.clip(self[:2], -MAX_SHIFT, MAX_SHIFT), np.clip(self[2:], *HALF_SIZES)
        return RegionAdjustment(*np.concatenate([shifts, sizes]).round(4).tolist())


RegionAdjustments = tuple[RegionAdjustment, ...]
DEFAULT_REGIONS: RegionAdjustments = tuple(
    RegionAdjustment(0, 0, region.half_width, region.half_height) for region in REGIONS
)

# Polikovsky et al. 2013 only picture their 12 points. These are the ones that fix the regions, on each side in turn.
MANUAL_POINTS = {
    "outer_brow": "outer end of the brow",
    "inner_brow": "inner end of the brow",
    "eye_outer": "outer corner of the eye",
    "eye_inner": "inner corner of the eye",
    "nose_wing": "wing of the nose",
    "corner": "corner of the mouth",
}
_ANCHORS = {  # by a region's own landmark
    "mid_brow": ("outer_brow", "inner_brow"),
    "eye": ("eye_outer", "eye_inner"),
    "corner": ("corner",),
    "glabella": ("inner_brow", "eye_inner"),
    "nose_tip": ("nose_wing",),
    "lip_line": ("corner",),
    "chin_middle": ("corner",),
}


def validate_regions(fits: Iterable[Iterable[float]]) -> RegionAdjustments:
    wrong = ValueError(
        f"regions must be {len(REGIONS)} of (right, down, half_width, half_height), with shifts within {MAX_SHIFT} "
        f"and half sizes from {HALF_SIZES[0]} to {HALF_SIZES[1]} eye distances."
    )
    try:
        result = tuple(RegionAdjustment(*map(float, fit)) for fit in fits)
    except (TypeError, ValueError):
        raise wrong from None
    if len(result) != len(REGIONS) or not np.allclose(result, [fit.bounded() for fit in result], atol=1e-4):
        raise wrong
    return result


def regions_from_manual_points(face: Face, points: Float64Array) -> RegionAdjustments:
    """Section 3.1: centres from the (12, 2) points in the frame, and sizes from the mean width of the eyes."""
    names = [(name, side) for side in (RIGHT, LEFT) for name in MANUAL_POINTS]
    found = np.array([landmark_position(face.points, name, side) for name, side in names])
    errors = dict(zip(names, (points - found) @ np.linalg.inv(face.pose[:, :2]).T, strict=True))
    outer, inner = ([names.index((name, side)) for side in (RIGHT, LEFT)] for name in ("eye_outer", "eye_inner"))
    by_hand, by_mesh = (np.linalg.norm(at[outer] - at[inner], axis=1).mean() for at in (points, found))
    fits = []
    for region in REGIONS:
        sides = (RIGHT, LEFT) if region.side == MIDDLE else (region.side,)
        right, down = np.mean([errors[name, side] for name in _ANCHORS[region.place] for side in sides], axis=0)
        scale = by_hand / by_mesh
        fits.append(RegionAdjustment(right, down, scale * region.half_width, scale * region.half_height).bounded())
    return tuple(fits)
