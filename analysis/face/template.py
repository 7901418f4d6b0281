"""Where on a face things are measured. Lengths are in eye distances, and `out` points away from the midline."""

from dataclasses import dataclass

from fleeting.analysis.face.geometry import LEFT, RIGHT

MIDDLE = 2
_SUFFIX = {RIGHT: "_right", LEFT: "_left", MIDDLE: ""}


@dataclass(frozen=True)
class Spot:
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


def _spots(paired: list[Spot], single: list[Spot]) -> tuple[Spot, ...]:
    """Those on the right, then their twins on the left, then those on the midline."""
    twins = [
        Spot(**{**vars(s), "name": s.name + _SUFFIX[side], "side": side}) for side in (RIGHT, LEFT) for s in paired
    ]
    return (*twins, *single)


def mirror_order(spots: tuple[Spot, ...]) -> list[int]:
    """The index of each spot's twin."""
    pairs = sum(spot.side == RIGHT for spot in spots)
    return [*range(pairs, 2 * pairs), *range(pairs), *range(2 * pairs, len(spots))]


# The eight groups of Polikovsky et al. 2013, section 5.1, with the forehead split in two.
REGIONS = _spots(
    [
        Spot("forehead", "mid_brow", -0.15, -0.31, 0.36, 0.17),
        Spot("brow", "mid_brow", -0.02, 0.01, 0.38, 0.15),
        Spot("eye", "eye", 0.0, 0.02, 0.32, 0.18),
        Spot("mouth_corner", "corner", 0.06, -0.02, 0.21, 0.27),
    ],
    [
        Spot("between_eyes", "glabella", 0, 0.13, 0.15, 0.25),
        Spot("nose", "nose_tip", 0, 0.06, 0.42, 0.2),
        Spot("mouth", "lip_line", 0, 0.01, 0.3, 0.22),
        Spot("chin", "chin_middle", 0, -0.02, 0.38, 0.2),
    ],
)

# Displacement is solved over Gaussian windows, whose sigmas are the two sizes here.
SITES = _spots(
    [
        Spot("forehead_inner", "inner_brow", 0.05, -0.3, 0.11, 0.08, region="forehead", firmness=0.4),
        Spot("forehead_outer", "mid_brow", 0.08, -0.25, 0.11, 0.08, region="forehead", firmness=0.4),
        Spot("inner_brow", "inner_brow", 0.02, 0, 0.08, 0.07, region="brow", firmness=0.2),
        Spot("mid_brow", "mid_brow", -0.02, 0, 0.08, 0.06, region="brow", firmness=0.2),
        Spot("outer_brow", "outer_brow", 0, 0, 0.07, 0.07, region="brow", firmness=0.2),
        Spot("temple", "eye_outer", 0.14, 0.02, 0.05, 0.1, firmness=1),
        Spot("upper_lid", "eye", 0, -0.15, 0.12, 0.03, region="eye"),
        Spot("eye", "eye", 0, -0.025, 0.12, 0.04, region="eye"),
        Spot("lower_lid_inner", "lower_lid", -0.13, 0.02, 0.05, 0.035, region="eye"),
        Spot("lower_lid", "lower_lid", 0, 0.03, 0.07, 0.03, region="eye"),
        Spot("lower_lid_outer", "lower_lid", 0.14, 0, 0.05, 0.035, region="eye"),
        Spot("under_eye", "lower_lid", 0, 0.13, 0.12, 0.04, firmness=0.3),
        Spot("canthus", "eye_inner", -0.07, 0, 0.04, 0.07, firmness=1),
        Spot("cheekbone", "eye_outer", 0.03, 0.33, 0.09, 0.1, firmness=0.7),
        Spot("nose_side", "nose_side", 0, -0.02, 0.06, 0.08, firmness=0.8),
        Spot("nose_wing", "nose_wing", -0.04, 0.03, 0.07, 0.07, region="nose", firmness=0.5),
        Spot("cheek", "cheek", -0.08, 0.03, 0.1, 0.1, firmness=0.3),
        Spot("fold", "corner", 0.06, -0.25, 0.08, 0.08, region="mouth_corner", firmness=0.2),
        Spot("corner", "corner", 0, 0, 0.07, 0.07, region="mouth_corner", firmness=0.1),
        Spot("beside_corner", "corner", 0.2, -0.03, 0.07, 0.11, region="mouth_corner", firmness=0.2),
        Spot("under_corner", "corner", 0, 0.2, 0.09, 0.08, firmness=0.2),
        Spot("over_lip", "upper_lip", 0.02, -0.15, 0.08, 0.05, firmness=0.2),
        Spot("upper_lip", "upper_lip", 0, -0.03, 0.08, 0.04, region="mouth", firmness=0.1),
        Spot("lower_lip", "lower_lip", 0, 0.05, 0.08, 0.04, region="mouth", firmness=0.1),
        Spot("chin", "chin", 0.05, 0, 0.09, 0.1, region="chin", firmness=0.2),
        Spot("jaw", "jaw", -0.1, -0.06, 0.08, 0.09, firmness=0.3),
    ],
    [
        Spot("forehead", "glabella", 0, -0.3, 0.11, 0.09, firmness=0.4),
        Spot("glabella", "glabella", 0, 0.04, 0.07, 0.08, region="between_eyes", firmness=0.3),
        Spot("bridge", "bridge", 0, 0.03, 0.08, 0.11, firmness=1),
        Spot("nose_tip", "nose_tip", 0, 0.04, 0.1, 0.09, region="nose", firmness=1),
        Spot("lip_top", "lip_top", 0, -0.02, 0.08, 0.05, region="mouth", firmness=0.1),
        Spot("lip_bottom", "lip_bottom", 0, -0.01, 0.09, 0.05, region="mouth", firmness=0.1),
        Spot("chin_crease", "lip_bottom", 0, 0.14, 0.11, 0.06, region="chin", firmness=0.2),
        Spot("chin_tip", "chin_middle", 0, 0.1, 0.12, 0.08, region="chin", firmness=0.2),
    ],
)

REGION_NAMES = tuple(region.name for region in REGIONS)


def region_of(site: Spot) -> int | None:
    """The index of the region that a site counts towards."""
    names = (site.region, site.region + _SUFFIX[site.side])
    return next((REGION_NAMES.index(name) for name in names if name in REGION_NAMES), None)
