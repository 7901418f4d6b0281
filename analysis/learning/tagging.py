"""The true tag of each frame of each region: a unit and a phase, with the transition tags of section 4.3."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.action_units import BLINK, BOTH_SIDES, UPPER_UNITS
from fleeting.analysis.face.geometry import Float64Array
from fleeting.analysis.learning.corpus import NONE, Annotation
from fleeting.analysis.learning.folds import Indices
from fleeting.analysis.methods.cubes import GROUP_OF, GROUP_UNITS, GROUPS, MOTION, SIDE_OF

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
    blank, zeros = np.full(shape, "", object), np.zeros(shape, int)
    tagged = FrameTags(blank, zeros, zeros.copy(), blank.copy(), zeros - 1)
    for mark in (m for m in marks if m.kind != NONE and m.onset_s <= times_s[-1] and m.offset_s >= times_s[0]):
        edges, half = np.array(mark.boundaries_s), np.array(mark.spans_s) / 2
        stages = np.searchsorted(edges, times_s, "right")  # 0 before it and 4 after it
        before, after = (np.searchsorted(np.maximum.accumulate(edges + way * half), times_s) for way in (1, -1))
        others, ours = np.where(before != stages, before, after), (after > 0) & (before < 4)
        steps = np.interp(times_s, edges, 1 + STEPS_A_PHASE * np.arange(4), 0).astype(int)
        for region, tag in enumerate(region_tags(mark, times_s, descriptors)):
            if tag:
                clash = ours & (tagged.own_tags[:, region] != "")
                tagged.own_tags[ours, region], tagged.steps[ours, region] = tag, steps[ours]
                tagged.phases[ours, region], tagged.other_phases[ours, region] = stages[ours] % 4, others[ours] % 4
                tagged.own_tags[clash, region] = UNKNOWN
    tagged.tags[:] = np.where((tagged.phases > 0) | (tagged.own_tags == UNKNOWN), tagged.own_tags, "")
    return tagged
