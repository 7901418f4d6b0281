"""Groups tagged frames into sections, and votes on each one's tag and phases (Polikovsky et al. 2013, 3.4 and 5.4).

A tag is an action unit or, for a corpus without units, a class. Each region of each frame has a tag and a phase. A
section is a run of frames that hold one movement. A tag's fraction in a frame is the number of regions that carry it,
divided by the number that usually did in training.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.events import Phase
from fleeting.arrays import Float64Array

PHASE_WEIGHTS = np.array([0, 2, 1, 2])  # of a frame's vote, by its Phase
START_FRACTION = 0.5  # a section, or a phase within it, starts when a tag reaches this fraction
CONTINUE_FRACTION = 0.35  # and the section goes on while its leading tag keeps this fraction
MAX_GAP_S = 0.08  # a section bridges a gap up to this long
MAX_SECTION_S = 1.5
FULL_RAMP_S = 0.03  # a section needs this much onset, and this much offset, to have full confidence


def vote(tags: NDArray[np.intp], phases: NDArray[np.intp], tag_count: int) -> Float64Array:
    """Return each tag's total vote (figure 9). A frame is weighted by its own phase, so there may be several apexes."""
    return np.asarray(np.bincount(tags.ravel(), PHASE_WEIGHTS[phases].ravel(), tag_count), float)


def tag_fractions(tags: NDArray[np.intp], phases: NDArray[np.intp], regions_per_tag: Float64Array) -> Float64Array:
    """Return (frames, tags, phases) fractions from (frames, regions) tags and phases. Neutral regions do not count."""
    counts = np.zeros((len(tags), len(regions_per_tag), len(Phase)))
    frames = np.arange(len(tags))[:, None]
    np.add.at(counts, (frames, tags, phases), phases != Phase.NEUTRAL)
    return counts / regions_per_tag[:, None]


@dataclass(frozen=True)
class Section:
    """A run of frames that hold one movement."""

    times_s: Float64Array
    tags: NDArray[np.intp]  # (frames, regions)
    phases: NDArray[np.intp]  # (frames, regions)
    regions_per_tag: Float64Array  # (tags,): how many regions usually carried each tag in training

    @property
    def winner(self) -> int:
        """The index of the tag with the most votes per region."""
        votes = vote(self.tags, self.phases, len(self.regions_per_tag))
        return int((votes / self.regions_per_tag).argmax())

    def _winner_fractions(self) -> Float64Array:
        """Return the winner's fractions, as (frames, phases)."""
        return tag_fractions(self.tags, self.phases, self.regions_per_tag)[:, self.winner]

    def confidence(self, fps: float, complete: bool = True) -> float:
        """Return how much of the section carries the winner, from 0 to 1.

        It is lowered if the section has too little onset or, once it is complete, too little offset.
        """
        fractions = self._winner_fractions()
        coverage = np.minimum(fractions.sum(1), 1).mean()
        ramps = [Phase.ONSET, Phase.OFFSET] if complete else [Phase.ONSET]
        ramps_s = np.minimum(fractions, 1).sum(0)[ramps] / fps
        return round(float(coverage * np.minimum(ramps_s / FULL_RAMP_S, 1).min()), 3)

    def boundaries_s(self, fps: float) -> Float64Array:
        """Return the four times that best divide the winner's frames into rest, onset, apex, offset and rest.

        Each frame scores its fraction for the phase that it is put in, and dynamic programming finds the best total.
        """
        fractions = self._winner_fractions()
        fractions[:, Phase.NEUTRAL] = CONTINUE_FRACTION
        cumulative = np.vstack([np.zeros(len(Phase)), fractions.cumsum(0)])
        best = cumulative[:, Phase.NEUTRAL]  # the best total up to each frame, with the phases so far
        start_gains = []  # for each later phase, how good each frame is as its start
        for phase in Phase.ONSET, Phase.APEX, Phase.OFFSET, Phase.NEUTRAL:
            gains = best - cumulative[:, phase]
            start_gains.append(gains)
            best = np.maximum.accumulate(gains) + cumulative[:, phase]

        starts: list[int] = []
        start = len(fractions)
        for gains in reversed(start_gains):
            start = int(gains[: start + 1].argmax())
            starts.insert(0, start)
        frame_edges_s = np.append(self.times_s - 0.5 / fps, self.times_s[-1] + 0.5 / fps)
        return frame_edges_s[starts]


class _TaggedFrame(NamedTuple):
    time_s: float
    tags: NDArray[np.intp]  # (regions,)
    phases: NDArray[np.intp]


class SectionFinder:
    """Finds sections in a stream of tagged frames, by hysteresis that bridges short gaps.

    An onset of any tag opens a section, and the tag that leads its vote keeps it open.
    """

    def __init__(self, regions_per_tag: Float64Array) -> None:
        self._regions_per_tag = regions_per_tag
        self._reset()

    def _reset(self) -> None:
        self._frames: list[_TaggedFrame] = []  # since the open section began
        self._length = 0  # how many of those are in the section. The rest are a gap that may yet be bridged.
        self._votes = np.zeros(len(self._regions_per_tag))
        self._peaked = False
        self._falling = False

    def push(
        self, times_s: Float64Array, tags: NDArray[np.intp], phases: NDArray[np.intp]
    ) -> Iterator[tuple[Section, bool]]:
        """Yield each section with whether it is complete: once when its apex begins, and again when it is over."""
        fractions = tag_fractions(tags, phases, self._regions_per_tag)
        can_open = fractions[..., Phase.ONSET].max(1) >= START_FRACTION
        for frame, time_s in enumerate(times_s.tolist()):
            if not self._frames and not can_open[frame]:
                continue
            self._frames.append(_TaggedFrame(time_s, tags[frame], phases[frame]))
            self._votes += fractions[frame] @ PHASE_WEIGHTS
            _, onset, apex, offset = fractions[frame, self._votes.argmax()].tolist()

            # What is left after an offset may look like an apex, so from there only an onset or more offset counts.
            if offset >= START_FRACTION:
                self._falling = True
            elif onset >= START_FRACTION:
                self._falling = False
            activity = onset + offset
            if not self._falling:
                activity += apex
            if activity >= CONTINUE_FRACTION or len(self._frames) == 1:
                self._length = len(self._frames)

            if not self._peaked and apex + offset >= START_FRACTION and onset < START_FRACTION:
                self._peaked = True
                yield self._section(), False
            gap_s = time_s - self._frames[self._length - 1].time_s
            if gap_s > MAX_GAP_S or time_s - self._frames[0].time_s > MAX_SECTION_S:
                yield from self.finish()

    def finish(self) -> Iterator[tuple[Section, bool]]:
        """Yield the open section, if there is one, as complete."""
        if self._frames:
            yield self._section(), True
        self._reset()

    def _section(self) -> Section:
        frames = self._frames[: self._length]
        return Section(
            times_s=np.array([frame.time_s for frame in frames]),
            tags=np.array([frame.tags for frame in frames]),
            phases=np.array([frame.phases for frame in frames]),
            regions_per_tag=self._regions_per_tag,
        )
