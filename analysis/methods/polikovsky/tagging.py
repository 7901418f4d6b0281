"""Gives each region of each frame its true tag and phase, from a video's annotations.

Frames near a boundary between phases also get the transition tags of Polikovsky et al. 2013, section 4.3.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.action_units import BLINK, BOTH_SIDES, UPPER_UNITS, Action
from fleeting.analysis.evaluation.corpus import NONE, Annotation
from fleeting.analysis.events import Phase
from fleeting.analysis.face.regions import REGIONS
from fleeting.analysis.methods.polikovsky.features import GROUP_UNITS, GROUPS, MOTION, REGION_GROUPS, REGION_SIDES
from fleeting.arrays import Float64Array

UNKNOWN = "?"  # the tag of a region that is neither trained on nor scored in this frame
MOVED_FRACTION = 0.7  # a region moved if it had this fraction of the motion of the one that moved most
STEPS_PER_PHASE = 7  # along an event, for figure 14

# The regions that a unit of each half of the face may pull on. The nose and the place between the eyes are in both.
_NEAR_UPPER_FACE = GROUPS.index("nose") >= REGION_GROUPS
_NEAR_LOWER_FACE = GROUPS.index("between_eyes") <= REGION_GROUPS


@dataclass(frozen=True)
class FrameTags:
    """The truth about a clip. Each array is (frames, regions)."""

    tags: NDArray[np.object_]  # empty in a neutral frame
    phases: NDArray[np.intp]
    other_phases: NDArray[np.intp]  # in a transition, the phase across the boundary; elsewhere the same as `phases`
    event_tags: NDArray[np.object_]  # as `tags`, but a neutral frame in an event's transition has that event's tag
    steps: NDArray[np.intp]  # the place along an event, from 0 just before it to 22 just after it; elsewhere -1


def _units_moving(region: int, actions: tuple[Action, ...]) -> list[int]:
    """Return those of the action units that move a region."""
    group_units = GROUP_UNITS[GROUPS[REGION_GROUPS[region]]]
    side = REGION_SIDES[region]
    on_midline = side not in BOTH_SIDES
    return [unit for unit, sides in actions if unit in group_units and (on_midline or side in sides)]


def region_tags(annotation: Annotation, times_s: Float64Array, descriptors: Float64Array) -> list[str]:
    """Return the tag that an annotation gives each region, which is empty where the region stays neutral.

    An action unit tags the regions that it moves. It pulls on the skin near those too, so their tag is UNKNOWN.
    """
    if annotation.kind not in ("micro", "blink"):
        return [UNKNOWN] * len(REGIONS)
    actions = ((BLINK, BOTH_SIDES),) if annotation.kind == "blink" else annotation.actions
    units_by_region = [_units_moving(region, actions) for region in range(len(REGIONS))]

    if not any(units_by_region):  # nothing says where the movement was, so tag the regions that moved most
        during = descriptors[(times_s >= annotation.onset_s) & (times_s <= annotation.offset_s)]
        motions = np.linalg.norm(during[..., MOTION], axis=-1).sum(0)
        tag = str(actions[0][0]) if actions else f"class {annotation.label}"
        return [tag if motion > MOVED_FRACTION * motions.max() else UNKNOWN for motion in motions]

    pulled = np.zeros(len(REGIONS), bool)
    for unit, _ in actions:
        pulled |= _NEAR_UPPER_FACE if unit in (*UPPER_UNITS, BLINK) else _NEAR_LOWER_FACE
    tags = []
    for units, is_pulled in zip(units_by_region, pulled, strict=True):
        if len(units) == 1:
            tags.append(str(units[0]))
        elif is_pulled:
            tags.append(UNKNOWN)
        else:
            tags.append("")
    return tags


def _apply_annotation(truth: FrameTags, annotation: Annotation, times_s: Float64Array, tags: list[str]) -> None:
    """Write one annotation into all of `truth` but its `tags`. Where two annotations overlap, the tag is UNKNOWN."""
    boundaries_s = np.array(annotation.boundaries_s)
    half_widths_s = np.array(annotation.transitions_s) / 2
    # Each count is 0 before the event and 4 after it. Both of those are neutral, so the phase is the count modulo 4.
    boundaries_passed = np.searchsorted(boundaries_s, times_s, "right")
    transitions_ended = np.searchsorted(np.maximum.accumulate(boundaries_s + half_widths_s), times_s)
    transitions_begun = np.searchsorted(np.maximum.accumulate(boundaries_s - half_widths_s), times_s)
    other_side = np.where(transitions_ended != boundaries_passed, transitions_ended, transitions_begun)
    during = (transitions_begun > 0) & (transitions_ended < 4)
    steps = np.interp(times_s, boundaries_s, 1 + STEPS_PER_PHASE * np.arange(4), left=0).astype(int)
    for region, tag in enumerate(tags):
        if not tag:
            continue
        overlapping = during & (truth.event_tags[:, region] != "")
        truth.event_tags[during, region] = tag
        truth.event_tags[overlapping, region] = UNKNOWN
        truth.steps[during, region] = steps[during]
        truth.phases[during, region] = boundaries_passed[during] % 4
        truth.other_phases[during, region] = other_side[during] % 4


def tag_frames(annotations: tuple[Annotation, ...], times_s: Float64Array, descriptors: Float64Array) -> FrameTags:
    """Return the truth about a clip, from its video's annotations and its (frames, regions, 32) descriptors."""
    shape = descriptors.shape[:2]
    truth = FrameTags(
        tags=np.full(shape, "", object),
        phases=np.zeros(shape, int),
        other_phases=np.zeros(shape, int),
        event_tags=np.full(shape, "", object),
        steps=np.full(shape, -1),
    )
    for annotation in annotations:
        if annotation.kind != NONE and annotation.onset_s <= times_s[-1] and annotation.offset_s >= times_s[0]:
            _apply_annotation(truth, annotation, times_s, region_tags(annotation, times_s, descriptors))
    tagged = (truth.phases != Phase.NEUTRAL) | (truth.event_tags == UNKNOWN)
    truth.tags[tagged] = truth.event_tags[tagged]
    return truth
