"""The action units (AUs) of the Facial Action Coding System (FACS) that fleeting names, and their notation.

A FACS code joins units with plus signs, as in `1+2` or `4+L12B`. A letter before a unit's number says where it acts,
such as L for the subject's left. A letter after it, from A to E, is its intensity.

Codes come in from two places. `parse_annotation` takes what it can from a corpus's free-form annotations, and never
fails. `normalize_facs_code` checks what a coder types, and keeps every detail of it. Both read a unit by the same
pattern, and every code is written by the same formatter.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from fleeting.analysis.face.geometry import LEFT, RIGHT
from fleeting.errors import FleetingError

UPPER_UNITS = (1, 2, 4, 5, 6, 7, 43)
LOWER_UNITS = (9, 10, 12, 13, 14, 15, 17, 20, 24, 26)
ACTION_UNITS = UPPER_UNITS + LOWER_UNITS
BLINK = 45

# The parts of the face that move independently of one another.
UPPER_FACE = 0
LOWER_FACE = 1
EYELIDS = 2

BOTH_SIDES = (RIGHT, LEFT)
MAX_MICRO_S = 0.5  # the duration of the longest micro-expression

Action = tuple[int, tuple[int, ...]]  # a unit's number, and the sides of the face that it moves

_PREFIX_OF_SIDES: dict[tuple[int, ...], str] = {(RIGHT,): "R", (LEFT,): "L", BOTH_SIDES: ""}
_SIDES_OF_PREFIX = {prefix: sides for sides, prefix in _PREFIX_OF_SIDES.items()}

# One unit in upper-case text. It is not part of a longer word or number, and it does not follow a decimal point.
_UNIT = re.compile(r"(?<![A-Z0-9.])(?P<prefix>[LRATBU]?)(?P<number>0?[1-9][0-9]?|00?)(?![0-9])(?P<intensity>[A-E]?)")


class _Term(NamedTuple):
    """One unit as it is written. Terms sort in the order in which a code lists them."""

    number: int
    prefix: str = ""
    intensity: str = ""


def format_units(actions: Iterable[Action]) -> str:
    """Write actions as a FACS code, such as `4`, `L12` or `1+2`."""
    return _format_terms(_Term(unit, _PREFIX_OF_SIDES[sides]) for unit, sides in actions)


def format_without_sides(actions: Iterable[Action]) -> str:
    """Write actions as a FACS code with no sides, so that `L12` becomes `12`."""
    return _format_terms(_Term(unit) for unit, _ in actions)


def parse_annotation(text: str) -> tuple[Action, ...]:
    """Return the actions in a free-form annotation, such as `A1B+A2C` or `(R6 or R12) + R15`, in order of unit.

    Of several alternatives, the first is taken. Intensities, references such as `ref(24)`, question marks and other
    words are dropped.
    """
    without_references = re.sub(r"REF\s*\([^()]*\)", "", text.upper())
    sides: dict[int, set[int]] = {}
    for alternatives in re.split(r"[+,;&]", without_references):
        first_alternative = re.split(r"\bOR\b|/", alternatives)[0]
        for match in _UNIT.finditer(first_alternative.replace("AU", "")):
            term = _read_term(match)
            if term.number > 0:  # 0 is the code of a neutral face
                sides.setdefault(term.number, set()).update(_SIDES_OF_PREFIX.get(term.prefix, BOTH_SIDES))
    return tuple((unit, tuple(sorted(sides[unit]))) for unit in sorted(sides))


def normalize_facs_code(text: str) -> str:
    """Rewrite a code that a coder typed in the standard form, so that `au4 + l12b` becomes `4+L12B`.

    Any unit's number is accepted, with its prefix and intensity. Raise FleetingError if the text holds anything else.
    """
    terms = set()
    for word in re.findall(r"[^+,;\s]+", text.upper().replace("AU", "")):
        match = _UNIT.fullmatch(word)
        # The prefix A and a third digit are tolerated only in a corpus's annotations.
        if not match or match["prefix"] == "A" or len(match["number"]) > 2:
            raise FleetingError(f"{text!r} is not a list of action units. Write them like 4, L12 or 1+2B.")
        terms.add(_read_term(match))
    return _format_terms(terms)


def _read_term(match: re.Match[str]) -> _Term:
    return _Term(int(match["number"]), match["prefix"], match["intensity"])


def _format_terms(terms: Iterable[_Term]) -> str:
    return "+".join(f"{term.prefix}{term.number}{term.intensity}" for term in sorted(terms))
