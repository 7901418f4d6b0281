"""Makes trials from a session's markers, by pairing those like "start lake" with those like "end lake"."""

import math
import re
from collections import Counter
from typing import NamedTuple

from fleeting.storage.study import Trial
from fleeting.storage.tables import Marker

START_WORDS = ("start", "begin", "on", "onset")
END_WORDS = ("end", "stop", "off", "offset")
_ORDINARY_WORDS = ("on", "off")  # in the middle of a text, these mark nothing
_SEPARATORS = " \t_-:/."


class _Boundary(NamedTuple):
    """A marker that starts or ends a trial."""

    is_start: bool
    name: str  # the marker's text without its start or end word
    marker: Marker


def pair_trial_markers(markers: list[Marker]) -> tuple[list[Trial], list[str]]:
    """Return the trials, and the texts of the markers that lack their other half. A name that recurs is numbered."""
    open_starts: list[_Boundary] = []
    spans: list[tuple[float, float, str]] = []
    unpaired: list[str] = []
    for marker in markers:
        boundary = _parse_boundary(marker)
        if boundary is None:
            continue
        if boundary.is_start:
            for abandoned in _with_name(open_starts, boundary.name):
                open_starts.remove(abandoned)
                unpaired.append(abandoned.marker.text)
            open_starts.append(boundary)
        elif start := _find_start(open_starts, boundary.name):
            open_starts.remove(start)
            spans.append((start.marker.time_s, marker.time_s, start.name or "trial"))
        else:
            unpaired.append(marker.text)
    unpaired += [start.marker.text for start in open_starts]
    return _number_trials(spans), unpaired


def _parse_boundary(marker: Marker) -> _Boundary | None:
    """Look for a start or end word: as the first word, then as the last, then among the others."""
    if math.isnan(marker.time_s):
        return None
    pieces = re.split(f"([{re.escape(_SEPARATORS)}]+)", marker.text.strip())  # words, with separators between them
    last = len(pieces) - 1
    for index in (0, last, *range(2, last, 2)):
        word = pieces[index].casefold()
        if 0 < index < last and word in _ORDINARY_WORDS:
            continue
        if word in START_WORDS + END_WORDS:
            name = "".join(pieces[:index] + pieces[index + 2 :]).strip(_SEPARATORS)
            return _Boundary(word in START_WORDS, name, marker)
    return None


def _with_name(starts: list[_Boundary], name: str) -> list[_Boundary]:
    return [start for start in starts if start.name.casefold() == name.casefold()]


def _find_start(starts: list[_Boundary], name: str) -> _Boundary | None:
    """Return the latest start that an end of this name closes. An end may give only the first words, or none."""
    matches = _with_name(starts, name)
    if not matches:
        leading_words = rf"{re.escape(name)}(?![^\W_])" if name else ""
        matches = [start for start in starts if re.match(leading_words, start.name, re.IGNORECASE)]
    return matches[-1] if matches else None


def _number_trials(spans: list[tuple[float, float, str]]) -> list[Trial]:
    """Return (start, end, name) spans as trials in order of time, with a number after each name that recurs."""
    totals = Counter(name for _, _, name in spans)
    seen = Counter[str]()
    trials = []
    for start_s, end_s, name in sorted(spans):
        seen[name] += 1
        label = f"{name} {seen[name]}" if totals[name] > 1 else name
        trials.append(Trial(label, start_s, end_s))
    return trials
