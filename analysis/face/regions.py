"""Where a face is measured: 12 regions of interest, 60 flow points, and a user's adjustments to the regions.

Each is an ellipse that is placed from a landmark, so it suits any face. All lengths are in eye distances. `masks.py`
turns the ellipses into pixel weights for one person.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fleeting.analysis.face.geometry import LEFT, RIGHT, Face, landmark_position
from fleeting.arrays import Float64Array
from fleeting.errors import FleetingError

MIDDLE = 2  # the side of an ellipse that lies on the midline, beside RIGHT and LEFT
_SUFFIXES = {RIGHT: "_right", LEFT: "_left", MIDDLE: ""}


@dataclass(frozen=True)
class Ellipse:
    """A region of interest or a flow point's window, placed at an offset from a landmark."""

    name: str
    landmark: str  # the landmark: a key of `NAMED_LANDMARKS`
    out: float  # the offset away from the midline
    down: float
    half_width: float
    half_height: float
    side: int = MIDDLE
    region: str = ""  # for a flow point, the region whose displacement it counts towards
    head_weight: float = 0.0  # for a flow point, its weight in the estimate of the head's own motion


def _with_both_sides(paired: list[Ellipse], midline: list[Ellipse]) -> tuple[Ellipse, ...]:
    """Return the `paired` ellipses on the right, then the same on the left, then those on the midline."""
    ellipses = []
    for side in (RIGHT, LEFT):
        for ellipse in paired:
            ellipses.append(replace(ellipse, name=ellipse.name + _SUFFIXES[side], side=side))
    return (*ellipses, *midline)


# The eight groups of Polikovsky et al. 2013, section 5.1, with the forehead split in two.
REGIONS = _with_both_sides(
    [
        Ellipse("forehead", "mid_brow", -0.15, -0.31, 0.36, 0.17),
        Ellipse("brow", "mid_brow", -0.02, 0.01, 0.38, 0.15),
        Ellipse("eye", "eye", 0.0, 0.02, 0.32, 0.18),
        Ellipse("mouth_corner", "corner", 0.06, -0.02, 0.21, 0.27),
    ],
    [
        Ellipse("between_eyes", "glabella", 0, 0.13, 0.15, 0.25),
        Ellipse("nose", "nose_tip", 0, 0.06, 0.42, 0.2),
        Ellipse("mouth", "lip_line", 0, 0.01, 0.3, 0.22),
        Ellipse("chin", "chin_middle", 0, -0.02, 0.38, 0.2),
    ],
)

# Optical flow is solved over a Gaussian window at each flow point. The two sizes are that window's sigmas.
FLOW_POINTS = _with_both_sides(
    [
        Ellipse("forehead_inner", "inner_brow", 0.05, -0.3, 0.11, 0.08, region="forehead", head_weight=0.4),
        Ellipse("forehead_outer", "mid_brow", 0.08, -0.25, 0.11, 0.08, region="forehead", head_weight=0.4),
        Ellipse("inner_brow", "inner_brow", 0.02, 0, 0.08, 0.07, region="brow", head_weight=0.2),
        Ellipse("mid_brow", "mid_brow", -0.02, 0, 0.08, 0.06, region="brow", head_weight=0.2),
        Ellipse("outer_brow", "outer_brow", 0, 0, 0.07, 0.07, region="brow", head_weight=0.2),
        Ellipse("temple", "eye_outer", 0.14, 0.02, 0.05, 0.1, head_weight=1),
        Ellipse("upper_lid", "eye", 0, -0.15, 0.12, 0.03, region="eye"),
        Ellipse("eye", "eye", 0, -0.025, 0.12, 0.04, region="eye"),
        Ellipse("lower_lid_inner", "lower_lid", -0.13, 0.02, 0.05, 0.035, region="eye"),
        Ellipse("lower_lid", "lower_lid", 0, 0.03, 0.07, 0.03, region="eye"),
        Ellipse("lower_lid_outer", "lower_lid", 0.14, 0, 0.05, 0.035, region="eye"),
        Ellipse("under_eye", "lower_lid", 0, 0.13, 0.12, 0.04, head_weight=0.3),
        Ellipse("canthus", "eye_inner", -0.07, 0, 0.04, 0.07, head_weight=1),
        Ellipse("cheekbone", "eye_outer", 0.03, 0.33, 0.09, 0.1, head_weight=0.7),
        Ellipse("nose_side", "nose_side", 0, -0.02, 0.06, 0.08, head_weight=0.8),
        Ellipse("nose_wing", "nose_wing", -0.04, 0.03, 0.07, 0.07, region="nose", head_weight=0.5),
        Ellipse("cheek", "cheek", -0.08, 0.03, 0.1, 0.1, head_weight=0.3),
        Ellipse("fold", "corner", 0.06, -0.25, 0.08, 0.08, region="mouth_corner", head_weight=0.2),
        Ellipse("corner", "corner", 0, 0, 0.07, 0.07, region="mouth_corner", head_weight=0.1),
        Ellipse("beside_corner", "corner", 0.2, -0.03, 0.07, 0.11, region="mouth_corner", head_weight=0.2),
        Ellipse("under_corner", "corner", 0, 0.2, 0.09, 0.08, head_weight=0.2),
        Ellipse("over_lip", "upper_lip", 0.02, -0.15, 0.08, 0.05, head_weight=0.2),
        Ellipse("upper_lip", "upper_lip", 0, -0.03, 0.08, 0.04, region="mouth", head_weight=0.1),
        Ellipse("lower_lip", "lower_lip", 0, 0.05, 0.08, 0.04, region="mouth", head_weight=0.1),
        Ellipse("chin", "chin", 0.05, 0, 0.09, 0.1, region="chin", head_weight=0.2),
        Ellipse("jaw", "jaw", -0.1, -0.06, 0.08, 0.09, head_weight=0.3),
    ],
    [
        Ellipse("forehead", "glabella", 0, -0.3, 0.11, 0.09, head_weight=0.4),
        Ellipse("glabella", "glabella", 0, 0.04, 0.07, 0.08, region="between_eyes", head_weight=0.3),
        Ellipse("bridge", "bridge", 0, 0.03, 0.08, 0.11, head_weight=1),
        Ellipse("nose_tip", "nose_tip", 0, 0.04, 0.1, 0.09, region="nose", head_weight=1),
        Ellipse("lip_top", "lip_top", 0, -0.02, 0.08, 0.05, region="mouth", head_weight=0.1),
        Ellipse("lip_bottom", "lip_bottom", 0, -0.01, 0.09, 0.05, region="mouth", head_weight=0.1),
        Ellipse("chin_crease", "lip_bottom", 0, 0.14, 0.11, 0.06, region="chin", head_weight=0.2),
        Ellipse("chin_tip", "chin_middle", 0, 0.1, 0.12, 0.08, region="chin", head_weight=0.2),
    ],
)

REGION_NAMES = tuple(region.name for region in REGIONS)


def mirror_order(ellipses: tuple[Ellipse, ...]) -> list[int]:
    """Return the index of each ellipse's mirror image, for `REGIONS` or `FLOW_POINTS`."""
    pairs = sum(ellipse.side == RIGHT for ellipse in ellipses)
    right = range(pairs)
    left = range(pairs, 2 * pairs)
    midline = range(2 * pairs, len(ellipses))
    return [*left, *right, *midline]


def region_of(point: Ellipse) -> int | None:
    """Return the index of the region that a flow point counts towards, or None if it counts towards none."""
    for name in (point.region, point.region + _SUFFIXES[point.side]):
        if name in REGION_NAMES:
            return REGION_NAMES.index(name)
    return None


# The limits of a user's adjustment.
MAX_SHIFT = 0.4
MIN_HALF_SIZE = 0.05
MAX_HALF_SIZE = 0.6


class RegionAdjustment(NamedTuple):
    """A user's change to one region: a shift from its default position, and a new size.

    The region is still placed from its landmark, so the change suits any face and follows it. The field names are
    the keys of a regions file.
    """

    right: float  # towards the image's right
    down: float
    half_width: float
    half_height: float

    def clip_to_limits(self) -> "RegionAdjustment":
        """Return this adjustment clipped to the limits, and rounded to four decimals."""
        shifts = np.clip((self.right, self.down), -MAX_SHIFT, MAX_SHIFT)
        sizes = np.clip((self.half_width, self.half_height), MIN_HALF_SIZE, MAX_HALF_SIZE)
        return RegionAdjustment(*np.concatenate([shifts, sizes]).round(4).tolist())


RegionAdjustments = tuple[RegionAdjustment, ...]  # one for each of `REGIONS`
DEFAULT_REGIONS: RegionAdjustments = tuple(
    RegionAdjustment(0, 0, region.half_width, region.half_height) for region in REGIONS
)

# The points that a user can mark by hand, on the right side and then on the left, with their descriptions.
# Polikovsky et al. 2013 show their 12 points only in a figure, so these are the ones that fix the regions.
MANUAL_POINTS = {
    "outer_brow": "outer end of the brow",
    "inner_brow": "inner end of the brow",
    "eye_outer": "outer corner of the eye",
    "eye_inner": "inner corner of the eye",
    "nose_wing": "wing of the nose",
    "corner": "corner of the mouth",
}
# For each landmark that a region is placed from, the manual points that move that region.
_MANUAL_ANCHORS = {
    "mid_brow": ("outer_brow", "inner_brow"),
    "eye": ("eye_outer", "eye_inner"),
    "corner": ("corner",),
    "glabella": ("inner_brow", "eye_inner"),
    "nose_tip": ("nose_wing",),
    "lip_line": ("corner",),
    "chin_middle": ("corner",),
}


def validate_regions(rows: Iterable[Iterable[float]]) -> RegionAdjustments:
    """Convert a user's rows of four numbers to adjustments. Raise FleetingError if they are not within the limits."""
    message = (
        f"regions must be {len(REGIONS)} of (right, down, half_width, half_height), with shifts within {MAX_SHIFT} "
        f"and half sizes from {MIN_HALF_SIZE} to {MAX_HALF_SIZE} eye distances."
    )
    try:
        adjustments = tuple(RegionAdjustment(*map(float, row)) for row in rows)
    except (TypeError, ValueError, OverflowError):
        raise FleetingError(message) from None
    bounded = [adjustment.clip_to_limits() for adjustment in adjustments]
    if len(adjustments) != len(REGIONS) or not np.allclose(adjustments, bounded, atol=1e-4):
        raise FleetingError(message)
    return adjustments


def regions_from_manual_points(face: Face, points: Float64Array) -> RegionAdjustments:
    """Adjust the regions to the (12, 2) `MANUAL_POINTS` that a user marked in the frame, in pixels.

    Each region moves by the mean offset of its points from the mesh's own, and all are scaled by the mean width of the
    eyes. Polikovsky et al. 2013, section 3.1.
    """
    names = [(name, side) for side in (RIGHT, LEFT) for name in MANUAL_POINTS]
    mesh_points = np.array([landmark_position(face.points, name, side) for name, side in names])
    pixels_to_shape = np.linalg.inv(face.pose[:, :2])
    offsets = dict(zip(names, (points - mesh_points) @ pixels_to_shape.T, strict=True))

    outer_corners = [names.index(("eye_outer", side)) for side in (RIGHT, LEFT)]
    inner_corners = [names.index(("eye_inner", side)) for side in (RIGHT, LEFT)]
    manual_eye_width = np.linalg.norm(points[outer_corners] - points[inner_corners], axis=1).mean()
    mesh_eye_width = np.linalg.norm(mesh_points[outer_corners] - mesh_points[inner_corners], axis=1).mean()
    scale = manual_eye_width / mesh_eye_width

    adjustments = []
    for region in REGIONS:
        sides = (RIGHT, LEFT) if region.side == MIDDLE else (region.side,)
        anchor_offsets = [offsets[name, side] for name in _MANUAL_ANCHORS[region.landmark] for side in sides]
        right, down = np.mean(anchor_offsets, axis=0)
        adjustment = RegionAdjustment(right, down, scale * region.half_width, scale * region.half_height)
        adjustments.append(adjustment.clip_to_limits())
    return tuple(adjustments)
