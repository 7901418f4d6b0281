"""Polikovsky et al. 2013 on a stream: each region's frames get the tag of their nearest cluster, and sections vote."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.action_units import BLINK, BOTH_SIDES, LOWER_UNITS, UPPER_UNITS, format_units
from fleeting.analysis.events import Event, EventState, Phase, Spotter, SpotterOutput
from fleeting.analysis.face.geometry import Float64Array
from fleeting.analysis.face.template import FLOW_POINTS
from fleeting.analysis.methods.cubes import GROUP_OF, GROUPS, SIDE_OF, SIZE, RegionDescriptors
from fleeting.analysis.methods.machines import check_arrays
from fleeting.analysis.methods.voting import BRIDGE_S, PHASE_WEIGHTS, Section, Sectioner, tag_fractions
from fleeting.analysis.segment import Measurements
from fleeting.analysis.settings import Settings
from fleeting.analysis.spotting.describe import fit_event, make_event, select_flow_points
from fleeting.analysis.spotting.history import MotionHistory
from fleeting.analysis.spotting.outputs import EYELIDS, LOWER_FACE, UPPER_FACE
from fleeting.kernels.backend import Backend

MAX_TAGS = 200
ONE_SIDED = 0.2  # a side with less than this share of the other's votes did not move
SPREAD_S = np.full(4, 0.002)  # the frames' tags time the event; the fit only measures its size


@dataclass(frozen=True)
class PolikovskyClassifier:
    method: ClassVar[str] = "polikovsky"
    tags: tuple[str, ...]  # a unit's number; or, from a corpus without units, a class
    reach: Float64Array  # how many regions carry each tag
    clusters: NDArray[np.intp]  # (clusters, 3): its group, tag and phase
    planes: Float64Array  # (clusters, SIZE + 1): the nearest cluster is the one whose plane gives the most
    labels: dict[str, str]  # the class that each tag stands for

    def __post_init__(self) -> None:
        count = len(self.planes)
        shapes = self.reach.shape, self.clusters.shape, self.planes.shape
        sound = shapes == ((len(self.tags),), (count, 3), (count, SIZE + 1)) and 0 < len(self.tags) <= MAX_TAGS
        sound = sound and self.clusters.dtype.kind == "i" and set(self.clusters[:, 0]) == set(range(len(GROUPS)))
        sound = sound and all(
            np.ravel((self.clusters >= 0) & (self.clusters < (len(GROUPS), len(self.tags), len(Phase))))
        )
        check_arrays(
            bool(sound and self.reach.min() >= 1 and count <= 4 * MAX_TAGS * len(GROUPS)), self.planes, self.reach
        )

    def classify(self, descriptors: Float64Array) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The tag and the phase of each (frame, region)."""
        nearest = np.empty(descriptors.shape[:2], int)
        for group in range(len(GROUPS)):
            ours, regions = np.flatnonzero(self.clusters[:, 0] == group), group == GROUP_OF
            heights = np.einsum("trd,kd->trk", descriptors[:, regions], self.planes[ours, :-1]) + self.planes[ours, -1]
            nearest[:, regions] = ours[heights.argmax(-1)]
        return self.clusters[nearest, 1], self.clusters[nearest, 2]

    def spotter(
        self, backend: Backend, settings: Settings, fps: float, first: Measurements, numbers: Iterator[int]
    ) -> Spotter:
        return _Spotter(self, settings, fps, first, numbers)


class _Spotter:
    delay_s = BRIDGE_S

    def __init__(
        self, model: PolikovskyClassifier, settings: Settings, fps: float, first: Measurements, numbers: Iterator[int]
    ) -> None:
        self._model, self._fps, self._numbers, self._threshold = model, fps, numbers, 1 - settings.sensitivity
        self._cubes, self._sectioner, self._history = (
            RegionDescriptors(fps),
            Sectioner(model.reach),
            MotionHistory(first.first_frame),
        )
        self._expressions = [tag != str(BLINK) for tag in model.tags]
        self._start_s = float(first.times_s[0])
        self._alert: Event | None = None

    def push(self, measured: Measurements) -> SpotterOutput:
        self._history.add(measured)
        tags, phases = self._model.classify(self._cubes(measured.bins))
        phases = phases * measured.in_view
        scores = (tag_fractions(tags, phases, self._model.reach).sum(2) * self._expressions).max(1).clip(0, 1)
        events = self._events(self._sectioner.push(measured.times_s, tags, phases))
        return SpotterOutput(scores.astype(np.float32), ~measured.in_view, events, phases)

    def finish(self) -> list[Event]:
        return self._events(self._sectioner.finish())

    def _events(self, sections: Iterable[tuple[Section, bool]]) -> list[Event]:
        events = []
        for section, whole in sections:
            alert, self._alert, confidence = self._alert, None, section.confidence(self._fps, whole)
            if confidence < self._threshold:
                events += [replace(alert, state=EventState.WITHDRAWN)] if alert else []
            elif whole or self._expressions[section.winner]:
                event = replace(self._event(section, whole), confidence=confidence)
                events.append(replace(event, id=alert.id if alert else next(self._numbers)))
                self._alert = None if whole else events[-1]
        return events

    def _event(self, section: Section, whole: bool) -> Event:
        tag, span_s = self._model.tags[section.winner], (self._start_s, float(section.times_s[-1]))
        unit, boundaries_s = int(tag) if tag.isdecimal() else 0, section.boundaries_s(self._fps).clip(*span_s)
        votes = (PHASE_WEIGHTS[section.phases] * (section.tags == section.winner)).sum(0)
        by_side = [votes[side == SIDE_OF].sum() for side in BOTH_SIDES]
        sides = tuple(side for side in BOTH_SIDES if by_side[side] >= ONE_SIDED * max(by_side))
        event = make_event(self._history, -1, "micro", boundaries_s[0], boundaries_s[1:3].mean(), boundaries_s[3])
        if whole:
            part = EYELIDS if unit == BLINK else UPPER_FACE if unit in UPPER_UNITS else LOWER_FACE
            known = unit in (*UPPER_UNITS, *LOWER_UNITS, BLINK)
            sites = (
                select_flow_points((part,), {unit}, np.zeros(len(SIDE_OF), bool))
                if known
                else np.ones(len(FLOW_POINTS), bool)
            )
            event = fit_event(self._history, span_s, boundaries_s, SPREAD_S, sites) or event
            event = replace(
                event, cut=bool(section.times_s[0] <= self._start_s or section.phases[-1].max() == Phase.APEX)
            )
        if unit == BLINK:
            return replace(event, kind="blink", aus=tag)
        state, label = EventState.FINAL if whole else EventState.PROVISIONAL, self._model.labels.get(tag, "")
        return replace(event, state=state, aus=format_units([(unit, sides)]) if unit else "", label=label)
