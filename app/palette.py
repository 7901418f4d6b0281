"""The colours, and the order of the regions, that the dashboard, reports and exported videos share."""

from fleeting.analysis.face.regions import REGION_NAMES

# The palette of Okabe and Ito, which colour-blind readers can tell apart.
ORANGE = "#E69F00"
SKY = "#56B4E9"
GREEN = "#009E73"
YELLOW = "#F0E442"
BLUE = "#0072B2"
VERMILION = "#D55E00"
PURPLE = "#CC79A7"
GREY = "#999999"

KIND_COLOURS = {"micro": ORANGE, "macro": SKY, "blink": GREY, "speech": GREEN, "head": PURPLE}

# How the regions' names start, from the top of the face to the bottom.
_PREFIXES_TOP_DOWN = ("forehead", "brow", "between", "eye", "nose", "mouth_corner", "mouth", "chin")


def _rank_from_top(region: int) -> int:
    name = REGION_NAMES[region]
    return next(rank for rank, prefix in enumerate(_PREFIXES_TOP_DOWN) if name.startswith(prefix))


TOP_DOWN = sorted(range(len(REGION_NAMES)), key=_rank_from_top)  # the regions' indices, from forehead to chin
