"""The action units of the Facial Action Coding System that fleeting names, and how they are written."""

import re
from collections.abc import Iterable

from fleeting.analysis.face.geometry import LEFT, RIGHT
from fleeting.errors import FleetingError

UPPER_UNITS = (1, 2, 4, 5, 6, 7, 43)
LOWER_UNITS = (9, 10, 12, 13, 14, 15, 17, 20, 24, 26)
ACTION_UNITS = UPPER_UNITS + LOWER_UNITS
BLINK = 45
BOTH_SIDES = (RIGHT, LEFT)
MAX_MICRO_S = 0.5  # the longest micro-expression

Action = tuple[int, tuple[int, ...]]  # a unit's number, and the sides of the face that it moves


def format_units(actions: Iterable[Action]) -> str:
    """Such as `4`, `L12` or `1+2`. L is the subject's left."""
    prefixes = {(RIGHT,): "R", (LEFT,): "L", BOTH_SIDES: ""}
    return "+".join(f"{prefixes[sides]}{unit}" for unit, sides in sorted(actions))


def parse_units(text: str) -> tuple[Action, ...]:
    """The units in a coder's note, such as `A1B+A2C` or `(R6 or R12) + R15`.

    Of alternatives the first is taken. Intensities, references (`ref(24)`), doubts and words are dropped.
    """
    sides: dict[int, set[int]] = {}
    for term in re.split(r"[+,;&]", re.sub(r"REF\s*\([^()]*\)", "", text.upper())):
        first = re.split(r"\bOR\b|/", term)[0].replace("AU", "")
        for prefix, unit in re.findall(r"(?<![A-Z0-9.])([LRATBU]?)0?([1-9][0-9]?)(?![0-9])", first):
            sides.setdefault(int(unit), set()).update({"L": (LEFT,), "R": (RIGHT,)}.get(prefix, BOTH_SIDES))
    return tuple((unit, tuple(sorted(sides[unit]))) for unit in sorted(sides))


def format_without_sides(actions: Iterable[Action]) -> str:
    return format_units((unit, BOTH_SIDES) for unit, _ in actions)


def normalize_facs_code(text: str) -> str:
    """Such as `au4 + l12b` to `4+L12B`. Any FACS number is taken, with its side and intensity."""
    units = []
    for word in filter(None, re.split(r"[+,;\s]+", text.upper().replace("AU", ""))):
        if not (parts := re.fullmatch(r"([LRTBU]?)([0-9]{1,2})([A-E]?)", word)):
            raise FleetingError(f"{text!r} is not a list of action units. Write them like 4, L12 or 1+2B.")
        units.append((int(parts[2]), parts[1], parts[3]))
    return "+".join(f"{side}{number}{intensity}" for number, side, intensity in sorted(set(units)))


UPPER_FACE, LOWER_FACE, EYELIDS = range(3)  # parts that move on their own
