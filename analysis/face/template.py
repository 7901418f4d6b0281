"""Where on a face things are measured. Lengths are in eye distances, and `out` points away from the midline."""

from dataclasses import dataclass

from fleeting.analysis.face.geometry import LEFT, RIGHT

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
