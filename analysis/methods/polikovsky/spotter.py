"""Runs Polikovsky et al. 2013 on a stream.

Each region of each frame takes the tag and phase of its nearest cluster. Sections of those frames become events.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.action_units import (
    BLINK,
    BOTH_SIDES,
    EYELIDS,
    LOWER_FACE,
    LOWER_UNITS,
    UPPER_FACE,
    UPPER_UNITS,
    format_units,
)
from fleeting.analysis.events import Event, EventState, Phase
from fleeting.analysis.face.regions import FLOW_POINTS, REGIONS
from fleeting.analysis.methods.polikovsky.features import (
    DESCRIPTOR_SIZE,
    GROUPS,
    REGION_GROUPS,
    REGION_SIDES,
    RegionDescriptors,
)
from fleeting.analysis.methods.polikovsky.voting import MAX_GAP_S, PHASE_WEIGHTS, Section, SectionFinder, tag_fractions
from fleeting.analysis.settings import Settings
from fleeting.analysis.spotter import Spotter, SpotterOutput, check_arrays
from fleeting.analysis.timing import MotionHistory, fit_event, make_event, select_flow_points
from fleeting.analysis.tracking.measurements import Measurements
from fleeting.arrays import Float64Array
from fleeting.kernels.backends.base import Backend

MAX_TAGS = 200
MAX_CLUSTERS = len(Phase) * MAX_TAGS * len(GROUPS)
MIN_SIDE_FRACTION = 0.2  # a side of the face with less than this fraction of the other's votes did not move
# How far the curve fit may move each boundary. The frames' phases time the event, and the fit only measures its size.
BOUNDARY_SPREAD_S = np.full(4, 0.002)
GROUP, TAG, PHASE = range(3)  # the columns of `PolikovskyClassifier.clusters`


@dataclass(frozen=True)
class PolikovskyClassifier:
    """The trained clusters of each group of regions."""

    method: ClassVar[str] = "polikovsky"
    tags: tuple[str, ...]  # each is an action unit's number or, from a corpus without units, a class
    regions_per_tag: Float64Array  # (tags,): how many regions usually carried each tag in training
    clusters: NDArray[np.intp]  # (clusters, 3): the index of each one's group, tag and phase
    # (clusters, DESCRIPTOR_SIZE + 1): linear functions of a descriptor, bias last. The nearest cluster's is highest.
    planes: Float64Array
    labels: dict[str, str]  # the class that each tag stands for

    def __post_init__(self) -> None:
        check_arrays(self._is_consistent(), self.planes, self.regions_per_tag)

    def _is_consistent(self) -> bool:
        """Return whether the arrays fit one another, which those of a damaged file may not."""
        count = len(self.planes)
        return bool(
            0 < len(self.tags) <= MAX_TAGS
            and count <= MAX_CLUSTERS
            and self.regions_per_tag.shape == (len(self.tags),)
            and self.clusters.shape == (count, 3)
            and self.planes.shape == (count, DESCRIPTOR_SIZE + 1)
            and self.clusters.dtype.kind == "i"
            and set(self.clusters[:, GROUP]) == set(range(len(GROUPS)))
            and (self.clusters >= 0).all()
            and (self.clusters < (len(GROUPS), len(self.tags), len(Phase))).all()
            and self.regions_per_tag.min() >= 1
        )

    def classify(self, descriptors: Float64Array) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return the tag and the phase, each (frames, regions), of (frames, regions, 32) descriptors."""
        nearest = np.empty(descriptors.shape[:2], int)
        for group in range(len(GROUPS)):
            clusters = np.flatnonzero(self.clusters[:, GROUP] == group)
            regions = group == REGION_GROUPS
            slopes = self.planes[clusters, :-1]
            biases = self.planes[clusters, -1]
            nearness = np.einsum("trd,kd->trk", descriptors[:, regions], slopes) + biases
            nearest[:, regions] = clusters[nearness.argmax(-1)]
        return self.clusters[nearest, TAG], self.clusters[nearest, PHASE]

    def spotter(
        self, backend: Backend, settings: Settings, fps: float, first: Measurements, event_ids: Iterator[int]
    ) -> Spotter:
        """Return a spotter for the segment that begins with `first`."""
        return _PolikovskySpotter(self, settings=settings, fps=fps, first=first, event_ids=event_ids)


def _moved_sides(section: Section) -> tuple[int, ...]:
    """Return the sides of the face whose regions voted for the section's winner."""
    region_votes = (PHASE_WEIGHTS[section.phases] * (section.tags == section.winner)).sum(0)
    side_votes = {side: region_votes[side == REGION_SIDES].sum() for side in BOTH_SIDES}
    needed = MIN_SIDE_FRACTION * max(side_votes.values())
    return tuple(side for side, votes in side_votes.items() if votes >= needed)


def _flow_points_of(unit: int | None) -> NDArray[np.bool_]:
    """Return a mask of the flow points at which to measure an action unit. An unknown unit is measured at all."""
    if unit == BLINK:
        part = EYELIDS
    elif unit in UPPER_UNITS:
        part = UPPER_FACE
    elif unit in LOWER_UNITS:
        part = LOWER_FACE
    else:
        return np.ones(len(FLOW_POINTS), bool)
    none_covered = np.zeros(len(REGIONS), bool)
    return select_flow_points((part,), {unit}, none_covered)


class _PolikovskySpotter:
    """Finds the events of one segment."""

    delay_s = MAX_GAP_S

    def __init__(
        self,
        classifier: PolikovskyClassifier,
        *,
        settings: Settings,
        fps: float,
        first: Measurements,
        event_ids: Iterator[int],
    ) -> None:
        self._classifier = classifier
        self._fps = fps
        self._event_ids = event_ids
        self._threshold = 1 - settings.sensitivity
        self._descriptors = RegionDescriptors(fps)
        self._section_finder = SectionFinder(classifier.regions_per_tag)
        self._history = MotionHistory(first.first_frame)
        self._is_expression = np.array([tag != str(BLINK) for tag in classifier.tags])
        self._start_s = float(first.times_s[0])
        self._provisional: Event | None = None  # the event that was raised for the open section

    def push(self, measured: Measurements) -> SpotterOutput:
        self._history.add(measured)
        tags, phases = self._classifier.classify(self._descriptors(measured.bins))
        phases = phases * measured.in_view  # a region that is out of view is neutral
        fractions = tag_fractions(tags, phases, self._classifier.regions_per_tag).sum(2)
        scores = (fractions * self._is_expression).max(1).clip(0, 1)
        events = self._report(self._section_finder.push(measured.times_s, tags, phases))
        return SpotterOutput(scores.astype(np.float32), ~measured.in_view, events, phases)

    def finish(self) -> list[Event]:
        return self._report(self._section_finder.finish())

    def _report(self, sections: Iterable[tuple[Section, bool]]) -> list[Event]:
        """Return the provisional, final and withdrawn events of these sections. A blink is only ever final."""
        events = []
        for section, complete in sections:
            provisional = self._provisional
            self._provisional = None
            confidence = section.confidence(self._fps, complete)
            if confidence < self._threshold:
                if provisional:
                    events.append(replace(provisional, state=EventState.WITHDRAWN))
            elif complete or self._is_expression[section.winner]:
                event_id = provisional.id if provisional else next(self._event_ids)
                event = replace(self._describe(section, complete), id=event_id, confidence=confidence)
                events.append(event)
                if not complete:
                    self._provisional = event
        return events

    def _describe(self, section: Section, complete: bool) -> Event:
        """Return a section's event, without its id and confidence."""
        tag = self._classifier.tags[section.winner]
        unit = int(tag) if tag.isdecimal() else None
        event = self._time(section, unit, complete)
        if unit == BLINK:
            return replace(event, kind="blink", aus=tag)
        return replace(
            event,
            state=EventState.FINAL if complete else EventState.PROVISIONAL,
            aus=format_units([(unit, _moved_sides(section))]) if unit else "",
            label=self._classifier.labels.get(tag, ""),
        )

    def _time(self, section: Section, unit: int | None, complete: bool) -> Event:
        """Return an event with a section's times and, if the section is complete, the size of its movement."""
        span_s = (self._start_s, float(section.times_s[-1]))
        boundaries_s = section.boundaries_s(self._fps).clip(*span_s)
        event = make_event(self._history, -1, "micro", boundaries_s[0], boundaries_s[1:3].mean(), boundaries_s[3])
        if not complete:
            return event
        fitted = fit_event(self._history, span_s, boundaries_s, BOUNDARY_SPREAD_S, _flow_points_of(unit))
        if fitted is not None:
            event = fitted
        cut_off = section.times_s[0] <= self._start_s or section.phases[-1].max() == Phase.APEX
        return replace(event, cut=bool(cut_off))
