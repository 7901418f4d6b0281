"""Where on a face things are measured. Lengths are in eye distances, and `out` points away from the midline.

A user's changes to the 12 regions.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fleeting.analysis.face.geometry import LEFT, RIGHT, Face, landmark_position
from fleeting.arrays import Float64Array
from fleeting.errors import FleetingError

MIDDLE = 2
_SUFFIX = {RIGHT: "_right", LEFT: "_left", MIDDLE: ""}


@dataclass(frozen=True)
class Ellipse:
    """An ellipse, placed from a named landmark."""

    name: str
    place: str
    out: float
    down: float
    half_width: float
    half_height: float
    side: int = MIDDLE
    region: str = ""  # for a site, the region whose displacement it counts towards
    firmness: float = 0.0  # for a site, its say in what counts as the head's own motion


def _spots(paired: list[Ellipse], single: list[Ellipse]) -> tuple[Ellipse, ...]:
    """Those on the right, then their twins on the left, then those on the midline."""
    twins = [
        Ellipse(**{**vars(s), "name": s.name + _SUFFIX[side], "side": side}) for side in (RIGHT, LEFT) for s in paired
    ]
    return (*twins, *single)


def mirror_order(spots: tuple[Ellipse, ...]) -> list[int]:
    """The index of each spot's twin."""
    pairs = sum(spot.side == RIGHT for spot in spots)
    return [*range(pairs, 2 * pairs), *range(pairs), *range(2 * pairs, len(spots))]


# The eight groups of Polikovsky et al. 2013, section 5.1, with the forehead split in two.
REGIONS = _spots(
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

# Displacement is solved over Gaussian windows, whose sigmas are the two sizes here.
FLOW_POINTS = _spots(
    [
        Ellipse("forehead_inner", "inner_brow", 0.05, -0.3, 0.11, 0.08, region="forehead", firmness=0.4),
        Ellipse("forehead_outer", "mid_brow", 0.08, -0.25, 0.11, 0.08, region="forehead", firmness=0.4),
        Ellipse("inner_brow", "inner_brow", 0.02, 0, 0.08, 0.07, region="brow", firmness=0.2),
        Ellipse("mid_brow", "mid_brow", -0.02, 0, 0.08, 0.06, region="brow", firmness=0.2),
        Ellipse("outer_brow", "outer_brow", 0, 0, 0.07, 0.07, region="brow", firmness=0.2),
        Ellipse("temple", "eye_outer", 0.14, 0.02, 0.05, 0.1, firmness=1),
        Ellipse("upper_lid", "eye", 0, -0.15, 0.12, 0.03, region="eye"),
        Ellipse("eye", "eye", 0, -0.025, 0.12, 0.04, region="eye"),
        Ellipse("lower_lid_inner", "lower_lid", -0.13, 0.02, 0.05, 0.035, region="eye"),
        Ellipse("lower_lid", "lower_lid", 0, 0.03, 0.07, 0.03, region="eye"),
        Ellipse("lower_lid_outer", "lower_lid", 0.14, 0, 0.05, 0.035, region="eye"),
        Ellipse("under_eye", "lower_lid", 0, 0.13, 0.12, 0.04, firmness=0.3),
        Ellipse("canthus", "eye_inner", -0.07, 0, 0.04, 0.07, firmness=1),
        Ellipse("cheekbone", "eye_outer", 0.03, 0.33, 0.09, 0.1, firmness=0.7),
        Ellipse("nose_side", "nose_side", 0, -0.02, 0.06, 0.08, firmness=0.8),
        Ellipse("nose_wing", "nose_wing", -0.04, 0.03, 0.07, 0.07, region="nose", firmness=0.5),
        Ellipse("cheek", "cheek", -0.08, 0.03, 0.1, 0.1, firmness=0.3),
        Ellipse("fold", "corner", 0.06, -0.25, 0.08, 0.08, region="mouth_corner", firmness=0.2),
        Ellipse("corner", "corner", 0, 0, 0.07, 0.07, region="mouth_corner", firmness=0.1),
        Ellipse("beside_corner", "corner", 0.2, -0.03, 0.07, 0.11, region="mouth_corner", firmness=0.2),
        Ellipse("under_corner", "corner", 0, 0.2, 0.09, 0.08, firmness=0.2),
        Ellipse("over_lip", "upper_lip", 0.02, -0.15, 0.08, 0.05, firmness=0.2),
        Ellipse("upper_lip", "upper_lip", 0, -0.03, 0.08, 0.04, region="mouth", firmness=0.1),
        Ellipse("lower_lip", "lower_lip", 0, 0.05, 0.08, 0.04, region="mouth", firmness=0.1),
        Ellipse("chin", "chin", 0.05, 0, 0.09, 0.1, region="chin", firmness=0.2),
        Ellipse("jaw", "jaw", -0.1, -0.06, 0.08, 0.09, firmness=0.3),
    ],
    [
        Ellipse("forehead", "glabella", 0, -0.3, 0.11, 0.09, firmness=0.4),
        Ellipse("glabella", "glabella", 0, 0.04, 0.07, 0.08, region="between_eyes", firmness=0.3),
        Ellipse("bridge", "bridge", 0, 0.03, 0.08, 0.11, firmness=1),
        Ellipse("nose_tip", "nose_tip", 0, 0.04, 0.1, 0.09, region="nose", firmness=1),
        Ellipse("lip_top", "lip_top", 0, -0.02, 0.08, 0.05, region="mouth", firmness=0.1),
        Ellipse("lip_bottom", "lip_bottom", 0, -0.01, 0.09, 0.05, region="mouth", firmness=0.1),
        Ellipse("chin_crease", "lip_bottom", 0, 0.14, 0.11, 0.06, region="chin", firmness=0.2),
        Ellipse("chin_tip", "chin_middle", 0, 0.1, 0.12, 0.08, region="chin", firmness=0.2),
    ],
)

REGION_NAMES = tuple(region.name for region in REGIONS)


def region_of(site: Ellipse) -> int | None:
    """The index of the region that a site counts towards."""
    names = (site.region, site.region + _SUFFIX[site.side])
    return next((REGION_NAMES.index(name) for name in names if name in REGION_NAMES), None)


MAX_SHIFT = 0.4
HALF_SIZES = 0.05, 0.6


class RegionAdjustment(NamedTuple):
    """A region's ellipse, in eye distances. It is shifted from its landmark, so it suits any face and follows it."""

    right: float  # towards the picture's right
    down: float
    half_width: float
    half_height: float

    def bounded(self) -> "RegionAdjustment":
        shifts = np.clip(self[:2], -MAX_SHIFT, MAX_SHIFT)
        sizes = np.clip(self[2:], *HALF_SIZES)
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
    wrong = FleetingError(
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
