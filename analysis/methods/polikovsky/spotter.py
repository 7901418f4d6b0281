"""Polikovsky et al. 2013 on a stream: each region's frames get the tag of their nearest cluster, and sections vote.

From each frame's tags to sections, and each section's unit and phases (Polikovsky et al. 2013, 3.4 and 5.4).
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
from fleeting.analysis.face.regions import FLOW_POINTS
from fleeting.analysis.methods.polikovsky.features import GROUP_OF, GROUPS, SIDE_OF, SIZE, RegionDescriptors
from fleeting.analysis.settings import Settings
from fleeting.analysis.spotter import Spotter, SpotterOutput, check_arrays
from fleeting.analysis.timing import MotionHistory, fit_event, make_event, select_flow_points
from fleeting.analysis.tracking.segment import Measurements
from fleeting.arrays import Float64Array
from fleeting.kernels.backends.base import Backend

PHASE_WEIGHTS = np.array([0, 2, 1, 2])  # by Phase
# A tag's share is how many regions carry it, over how many do in training.
OPENS = 0.5
GOES_ON = 0.35
BRIDGE_S = 0.08
LONGEST_S = 1.5
FULL_RAMP_S = 0.03  # of onset and of offset, for a section to have full confidence


def vote(tags: NDArray[np.intp], phases: NDArray[np.intp], count: int) -> Float64Array:
    """Each of `count` tags' total (figure 9). The weights go by each frame's own phase, so any number of apexes do."""
    return np.asarray(np.bincount(tags.ravel(), PHASE_WEIGHTS[phases].ravel(), count), float)


def tag_fractions(tags: NDArray[np.intp], phases: NDArray[np.intp], reach: Float64Array) -> Float64Array:
    """(frames, tags, phases), from (frames, regions). Neutral regions count for nothing."""
    counts = np.zeros((len(tags), len(reach), len(Phase)))
    np.add.at(counts, (np.arange(len(tags))[:, None], tags, phases), phases != Phase.NEUTRAL)
    return counts / reach[:, None]


@dataclass(frozen=True)
class Section:
    times_s: Float64Array
    tags: NDArray[np.intp]  # (frames, regions)
    phases: NDArray[np.intp]
    reach: Float64Array

    @property
    def winner(self) -> int:
        return int((vote(self.tags, self.phases, len(self.reach)) / self.reach).argmax())

    def _shares(self) -> Float64Array:
        return tag_fractions(self.tags, self.phases, self.reach)[:, self.winner]

    def confidence(self, fps: float, whole: bool = True) -> float:
        """How much of the section carries the winner; less if it lacks an onset or, once `whole`, an offset."""
        shares = self._shares()
        ramps_s = np.minimum(shares, 1).sum(0)[[Phase.ONSET, Phase.OFFSET][: 1 + whole]] / fps
        return round(float(np.minimum(shares.sum(1), 1).mean() * np.minimum(ramps_s / FULL_RAMP_S, 1).min()), 3)

    def boundaries_s(self, fps: float) -> Float64Array:
        """The rest, onset, apex, offset and rest again that agree best with the winner's frames."""
        shares = self._shares()
        shares[:, Phase.NEUTRAL] = GOES_ON
        sums = np.vstack([np.zeros(len(Phase)), shares.cumsum(0)])[:, [*Phase, Phase.NEUTRAL]]
        best = sums[:, 0]
        choices = []
        for column in sums.T[1:]:  # the best total if this phase lasts up to each frame
            choices.append(best - column)
            best = np.maximum.accumulate(choices[-1]) + column
        edges = [len(shares)]
        for gains in reversed(choices):
            edges.append(int(gains[: edges[-1] + 1].argmax()))
        between = np.append(self.times_s - 0.5 / fps, self.times_s[-1] + 0.5 / fps)
        return between[edges[:0:-1]]


class Sectioner:
    """Hysteresis with gap bridging: an onset opens a section, and the tag that leads its vote keeps it open."""

    def __init__(self, reach: Float64Array) -> None:
        self._reach = reach
        self._votes = np.zeros(len(reach))
        self._active = 0
        self._frames: list[tuple[float, NDArray[np.intp], NDArray[np.intp]]] = []
        self._peaked = self._falling = False

    def push(
        self, times_s: Float64Array, tags: NDArray[np.intp], phases: NDArray[np.intp]
    ) -> Iterator[tuple[Section, bool]]:
        """Each section when its apex begins, and again, with True, when it is over."""
        shares = tag_fractions(tags, phases, self._reach)
        opening = shares[..., Phase.ONSET].max(1) >= OPENS
        for t, time_s in enumerate(times_s.tolist()):
            if not (self._frames or opening[t]):
                continue
            self._frames.append((time_s, tags[t], phases[t]))
            self._votes += shares[t] @ PHASE_WEIGHTS
            _, rising, held, falling = shares[t, self._votes.argmax()].tolist()
            # What is left after an offset may look like an apex, so from there only an onset or more offset counts.
            self._falling = falling >= OPENS or (self._falling and rising < OPENS)
            if rising + falling + held * (not self._falling) >= GOES_ON or len(self._frames) == 1:
                self._active = len(self._frames)
            if not self._peaked and held + falling >= OPENS > rising:
                self._peaked = True
                yield self._section(), False
            if time_s - self._frames[self._active - 1][0] > BRIDGE_S or time_s - self._frames[0][0] > LONGEST_S:
                yield from self.finish()

    def finish(self) -> Iterator[tuple[Section, bool]]:
        if self._frames:
            yield self._section(), True
        self._frames = []
        self._peaked = False
        self._falling = False
        self._votes[:] = 0

    def _section(self) -> Section:
        times_s, tags, phases = map(np.array, zip(*self._frames[: self._active], strict=True))
        return Section(times_s, tags, phases, self._reach)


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
            ours = np.flatnonzero(self.clusters[:, 0] == group)
            regions = group == GROUP_OF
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
        self._model = model
        self._fps = fps
        self._numbers = numbers
        self._threshold = 1 - settings.sensitivity
        self._cubes = RegionDescriptors(fps)
        self._sectioner = Sectioner(model.reach)
        self._history = MotionHistory(first.first_frame)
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
            alert = self._alert
            self._alert = None
            confidence = section.confidence(self._fps, whole)
            if confidence < self._threshold:
                events += [replace(alert, state=EventState.WITHDRAWN)] if alert else []
            elif whole or self._expressions[section.winner]:
                event = replace(self._event(section, whole), confidence=confidence)
                events.append(replace(event, id=alert.id if alert else next(self._numbers)))
                self._alert = None if whole else events[-1]
        return events

    def _event(self, section: Section, whole: bool) -> Event:
        tag = self._model.tags[section.winner]
        span_s = (self._start_s, float(section.times_s[-1]))
        unit = int(tag) if tag.isdecimal() else 0
        boundaries_s = section.boundaries_s(self._fps).clip(*span_s)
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
        state = EventState.FINAL if whole else EventState.PROVISIONAL
        label = self._model.labels.get(tag, "")
        return replace(event, state=state, aus=format_units([(unit, sides)]) if unit else "", label=label)
