"""The tables and figures of Polikovsky et al. 2013, section 5.

The true tag of each frame of each region: a unit and a phase, with the transition tags of section 4.3.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fleeting.analysis.action_units import BLINK, BOTH_SIDES, UPPER_UNITS
from fleeting.analysis.evaluation.corpus import NONE, Annotation
from fleeting.analysis.evaluation.cross_validation import Indices
from fleeting.analysis.evaluation.metrics import confusion, rates, with_chance
from fleeting.analysis.evaluation.samples import Sample
from fleeting.analysis.events import Phase
from fleeting.analysis.methods.polikovsky.features import GROUP_OF, GROUP_UNITS, GROUPS, MOTION, SIDE_OF
from fleeting.analysis.methods.polikovsky.spotter import PolikovskyClassifier, Section, vote
from fleeting.arrays import Float64Array

UNKNOWN = "?"  # a frame that is neither learnt from nor scored
MOVED = 0.7  # of the most that any region moved
STEPS_A_PHASE = 7  # along an event, for figure 14
_HALVES = [[GROUPS[group] in half for group in GROUP_OF] for half in (GROUPS[3:], GROUPS[:5])]  # lower, upper


@dataclass(frozen=True)
class FrameTags:
    """Each is (frames, regions). A neutral frame's tag is empty."""

    tags: NDArray[np.object_]
    phases: Indices
    other_phases: Indices  # in a transition, the phase on its other side; else the same
    own_tags: NDArray[np.object_]  # also in a neutral frame beside an event, that event's tag
    steps: Indices  # from 0 just before an event to 22 just after it; else -1


def region_tags(mark: Annotation, times_s: Float64Array, descriptors: Float64Array) -> list[str]:
    """A unit tags the regions that it moves. The skin near those is tugged too, so its tag is unknown."""
    actions = ((BLINK, BOTH_SIDES),) if mark.kind == "blink" else mark.actions
    units = [
        [
            unit
            for unit, sides in actions
            if unit in GROUP_UNITS[GROUPS[group]] and (side in sides or side not in BOTH_SIDES)
        ]
        for group, side in zip(GROUP_OF, SIDE_OF, strict=True)
    ]
    if mark.kind not in ("micro", "blink"):
        return [UNKNOWN] * len(units)
    if not any(units):  # nothing says where it was, so it was where the face moved most
        during = descriptors[(times_s >= mark.onset_s) & (times_s <= mark.offset_s)]
        motion = np.linalg.norm(during[..., MOTION], axis=-1).sum(0)
        tag = str(actions[0][0]) if actions else f"class {mark.label}"
        return [tag if moved > MOVED * motion.max() else UNKNOWN for moved in motion]
    tugged = np.any([_HALVES[unit in (*UPPER_UNITS, BLINK)] for unit, _ in actions], axis=0)
    return [str(own[0]) if len(own) == 1 else UNKNOWN * int(near) for own, near in zip(units, tugged, strict=True)]


def tag_frames(marks: tuple[Annotation, ...], times_s: Float64Array, descriptors: Float64Array) -> FrameTags:
    shape = descriptors.shape[:2]
    blank = np.full(shape, "", object)
    zeros = np.zeros(shape, int)
    tagged = FrameTags(blank, zeros, zeros.copy(), blank.copy(), zeros - 1)
    for mark in (m for m in marks if m.kind != NONE and m.onset_s <= times_s[-1] and m.offset_s >= times_s[0]):
        edges = np.array(mark.boundaries_s)
        half = np.array(mark.spans_s) / 2
        stages = np.searchsorted(edges, times_s, "right")  # 0 before it and 4 after it
        before, after = (np.searchsorted(np.maximum.accumulate(edges + way * half), times_s) for way in (1, -1))
        others = np.where(before != stages, before, after)
        ours = (after > 0) & (before < 4)
        steps = np.interp(times_s, edges, 1 + STEPS_A_PHASE * np.arange(4), 0).astype(int)
        for region, tag in enumerate(region_tags(mark, times_s, descriptors)):
            if tag:
                clash = ours & (tagged.own_tags[:, region] != "")
                tagged.own_tags[ours, region], tagged.steps[ours, region] = tag, steps[ours]
                tagged.phases[ours, region], tagged.other_phases[ours, region] = stages[ours] % 4, others[ours] % 4
                tagged.own_tags[clash, region] = UNKNOWN
    tagged.tags[:] = np.where((tagged.phases > 0) | (tagged.own_tags == UNKNOWN), tagged.own_tags, "")
    return tagged


PHASES = np.array([phase.name.lower() for phase in Phase], object)
MISSED = "missed"


def _named(tag: str) -> str:
    return f"AU{tag}" if tag.isdecimal() else tag.removeprefix("class ") or "micro"


def _classes(tags: Any, phases: Indices) -> Any:
    names, own = np.unique(tags.astype(str), return_inverse=True)
    table = np.array([["neutral", *(f"{_named(tag)} {phase}" for phase in PHASES[1:])] for tag in names], object)
    return table.reshape(-1, len(Phase))[own, phases]


class TableBuilder:
    """Takes each test stretch's frames, and its section."""

    def __init__(self) -> None:
        self._frames: list[dict[str, Any]] = []
        self._votes: list[tuple[str, str, str, str]] = []
        self._timings: list[tuple[str, str, float]] = []

    def add(
        self,
        model: PolikovskyClassifier,
        sample: Sample,
        truth: FrameTags,
        tags: Indices,
        phases: Indices,
        section: Section | None,
    ) -> None:
        if not sample.positive:
            return
        scored = truth.tags != UNKNOWN
        self._frames.append({
            "subject": np.full(scored.sum(), sample.person, object),
            "group": np.array(GROUPS, object)[GROUP_OF[scored.nonzero()[1]]],
            "unit": np.array([_named(tag) if tag else "none" for tag in truth.tags[scored]], object),
            "phase": PHASES[truth.phases[scored]],
            "step": truth.steps[scored],
            "true": _classes(truth.tags[scored], truth.phases[scored]),
            "neighbour": _classes(truth.own_tags[scored], truth.other_phases[scored]),
            "predicted": _classes(np.array(model.tags)[tags[scored]], phases[scored]),
        })  # fmt: skip
        middle = truth.own_tags[np.abs(sample.features["times_s"] - np.mean(sample.mark.boundaries_s)).argmin()]
        cubes = {region: tag for region, tag in enumerate(middle) if tag not in ("", UNKNOWN)}
        for region, tag in cubes.items():
            totals = (
                vote(section.tags[:, region], section.phases[:, region], len(model.tags)) if section else np.zeros(1)
            )
            won = _named(model.tags[totals.argmax()]) if totals.any() else MISSED
            self._votes.append((sample.person, GROUPS[GROUP_OF[region]], _named(tag), won))
        if cubes:  # where several units were coded, any of them is right
            won = _named(model.tags[section.winner]) if section else MISSED
            right = sorted({*map(_named, cubes.values()), *(_named(str(unit)) for unit, _ in sample.mark.actions)})
            self._votes.append((sample.person, "face", won if won in right else right[0], won))
        if section:
            self._time(sample, section.boundaries_s(sample.fps))

    def _time(self, sample: Sample, boundaries_s: Float64Array) -> None:
        errors_ms = 1000 * np.abs(np.diff(boundaries_s) - np.diff(sample.mark.boundaries_s))
        self._timings += [(sample.person, phase, error) for phase, error in zip(PHASES[1:], errors_ms, strict=True)]

    def tables(self) -> dict[str, pd.DataFrame]:
        if not self._votes:
            return {}
        columns = {name: np.concatenate([part[name] for part in self._frames]) for name in self._frames[0]}
        frames = with_chance(pd.DataFrame(columns), ["group"])
        lenient = frames.assign(right=frames["right"] | (frames["predicted"] == frames["neighbour"]))
        both = pd.concat([frames.assign(scoring="strict"), lenient.assign(scoring="tolerant")])
        errors = frames[frames["step"] >= 0].assign(wrong=lambda f: ~f["right"], chance=lambda f: 1 - f["chance"])
        during = errors[errors["phase"] != "neutral"].assign(who=lambda f: f["subject"])
        votes = with_chance(pd.DataFrame(self._votes, columns=["subject", "cube", "true", "predicted"]), ["cube"])
        votes["level"] = np.where(votes["cube"] == "face", "face", "region")
        timings = pd.DataFrame(self._timings, columns=["subject", "phase", "error_ms"]).assign(chance=np.nan)
        return {
            "voting": rates(votes, ["level"]),
            "voting_by_unit": rates(votes.rename(columns={"true": "unit"}), ["level", "unit"]),
            "frames_by_phase": rates(both, ["phase", "scoring"]),
            "frames_by_unit": rates(both, ["group", "unit", "phase", "scoring"]),
            "frame_confusion": confusion(frames, ["group"]),
            "errors_by_subject": rates(during, ["who", "phase"], "wrong").rename(columns={"who": "subject"}),
            "errors_along_event": rates(errors, ["step"], "wrong"),
            "phase_timing_error_ms": rates(timings, ["phase"], "error_ms").assign(chance=np.nan),
        }
