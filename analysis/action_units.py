"""The action units of the Facial Action Coding System that fleeting names, and how they are written."""

from collections.abc import Iterable

from fleeting.analysis.face.geometry import LEFT, RIGHT

UPPER = (1, 2, 4, 5, 6, 7, 43)
LOWER = (9, 10, 12, 13, 14, 15, 17, 20, 24, 26)
ACTION_UNITS = UPPER + LOWER
BOTH = (RIGHT, LEFT)
MICRO_S = 0.5  # the longest micro-expression

Action = tuple[int, tuple[int, ...]]  # a unit's number, and the sides of the face that it moves


def spell(actions: Iterable[Action]) -> str:
    """Such as `4`, `L12` or `1+2`. L is the subject's left."""
    prefixes = {(RIGHT,): "R", (LEFT,): "L", BOTH: ""}
    return "+".join(f"{prefixes[sides]}{unit}" for unit, sides in sorted(actions))
