"""Colours and orders that every picture of results shares."""

from fleeting.analysis.face.regions import REGION_NAMES

# The palette of Okabe and Ito, which colour-blind readers can tell apart.
ORANGE, SKY, GREEN, YELLOW = "#E69F00", "#56B4E9", "#009E73", "#F0E442"
BLUE, VERMILION, PURPLE, GREY = "#0072B2", "#D55E00", "#CC79A7", "#999999"
KIND_COLOURS = {"micro": ORANGE, "macro": SKY, "blink": GREY, "speech": GREEN, "head": PURPLE}

_LEVELS = ("forehead", "brow", "between", "eye", "nose", "mouth_corner", "mouth", "chin")
TOP_DOWN = sorted(
    range(len(REGION_NAMES)),
    key=lambda index: next(k for k, start in enumerate(_LEVELS) if REGION_NAMES[index].startswith(start)),
)
