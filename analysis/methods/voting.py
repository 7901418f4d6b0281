"""From each frame's tags to sections, and each section's unit and phases (Polikovsky et al. 2013, 3.4 and 5.4)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.events import Phase
from fleeting.analysis.face.geometry import Float64Array

PHASE_WEIGHTS = np.array([0, 2, 1, 2])  # by Phase
# A tag's share is how many regions carry it, over how many do in training.
OPENS, GOES_ON = 0.5, 0.35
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
        best, choices = sums[:, 0], []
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
        self._reach, self._votes, self._active = reach, np.zeros(len(reach)), 0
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
        self._frames, self._peaked, self._falling = [], False, False
        self._votes[:] = 0

    def _section(self) -> Section:
        times_s, tags, phases = map(np.array, zip(*self._frames[: self._active], strict=True))
        return Section(times_s, tags, phases, self._reach)
