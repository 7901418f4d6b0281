"""Trials from paired markers."""

import math
import re
from collections import Counter

from fleeting.storage.markers import Marker
from fleeting.storage.study_file import Trial

STARTS, ENDS = ("start", "begin", "on", "onset"), ("end", "stop", "off", "offset")
_SEPARATORS = " \t_-:/."


def _parsed(text: str) -> tuple[bool, str] | None:
    """Whether it starts a trial, and the rest of its words. The first word is tried, then the last, then the others."""
    words = re.split(f"([{re.escape(_SEPARATORS)}]+)", text.strip())
    for at in (0, len(words) - 1, *range(2, len(words) - 1, 2)):
        word, inner = words[at].casefold(), 0 < at < len(words) - 1
        if word in STARTS + ENDS and not (inner and word in ("on", "off")):
            return word in STARTS, "".join(words[:at] + words[at + 2 :]).strip(_SEPARATORS)
    return None


def pair_trial_markers(markers: list[Marker]) -> tuple[list[Trial], list[str]]:
    """The trials, and the texts of the markers that lack their other half. A name that comes again is numbered."""
    begun: list[tuple[str, Marker]] = []
    spans, lone = [], []
    for marker in markers:
        if math.isnan(marker.time_s) or not (parsed := _parsed(marker.text)):
            continue
        starts, name = parsed
        if starts:
            lone += [old.text for known, old in begun if known.casefold() == name.casefold()]
            begun = [*((known, old) for known, old in begun if known.casefold() != name.casefold()), (name, marker)]
            continue
        # An end may give only the first words of the name, or none.
        same = [pair for pair in begun if pair[0].casefold() == name.casefold()]
        begins = [
            pair for pair in begun if re.match(rf"{re.escape(name)}(?![^\W_])" * bool(name), pair[0], re.IGNORECASE)
        ]
        if not (found := same or begins):
            lone.append(marker.text)
            continue
        begun.remove(found[-1])
        spans.append((found[-1][1].time_s, marker.time_s, found[-1][0] or "trial"))
    times, so_far, trials = Counter(name for _, _, name in spans), Counter[str](), []
    for start_s, end_s, name in sorted(spans):
        so_far[name] += 1
        trials.append(Trial(f"{name} {so_far[name]}" if times[name] > 1 else name, start_s, end_s))
    return trials, lone + [marker.text for _, marker in begun]
