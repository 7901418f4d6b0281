"""The sliding-window spotter: measurements to ticks, ticks to the network's outputs, and those to events."""

from collections import deque
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.events import Event, Spotted
from fleeting.analysis.face.geometry import Points
from fleeting.analysis.face.template import REGIONS
from fleeting.analysis.segment import Measurements
from fleeting.analysis.settings import Settings
from fleeting.analysis.spotting import outputs as out
from fleeting.analysis.spotting.brief import SETTLING, SMOOTHING, BriefWatcher
from fleeting.analysis.spotting.features import Features
from fleeting.analysis.spotting.history import History
from fleeting.analysis.spotting.lasting import HEAD_WINDOW_S, MacroWatcher, SpellWatcher
from fleeting.analysis.spotting.network import Model, Network
from fleeting.analysis.spotting.reading import Context, Reading, chance
from fleeting.analysis.spotting.ticks import HEAD_AT, TICK_HZ, Ticker, tick_times
from fleeting.kernels.spec import Floats

COVERED, UNCOVERED = 0.85, 0.4  # the chances at which a region changes state


class WindowSpotter:
    delay_s = out.ENDED_S[1] + (SMOOTHING + SETTLING) / TICK_HZ

    def __init__(
        self, model: Model, settings: Settings, fps: float, first: Measurements, numbers: Iterator[int]
    ) -> None:
        self._ticker, self._features, self._network = Ticker(first), Features(fps), Network(model)
        self._context = context = Context(
            History(first.first_frame), self._ticker.start_s, 1 - settings.sensitivity, numbers
        )
        self._brief = BriefWatcher(context, model.calibration)
        self._lasting = (
            MacroWatcher(context, self._brief.last),
            SpellWatcher(context, "speech"),
            SpellWatcher(context, "head"),
        )
        self._heads: deque[Points] = deque(maxlen=round(HEAD_WINDOW_S * TICK_HZ) + 1)
        self._ticks, self._last_tick = 0, np.empty((0, 0), np.float32)
        nothing = np.zeros(out.OUTPUTS)
        self._now = Reading(context.start_s, nothing, nothing, np.zeros(len(REGIONS), bool), 0.0)

    def push(self, measured: Measurements) -> Spotted:
        self._context.history.add(measured)
        ticks, done = self._ticker(measured)
        completing_frames = np.searchsorted(done, np.arange(len(ticks)), side="right")
        readings, events = self._read(ticks, ~measured.in_view[completing_frames])
        scores = np.array([reading.chances[out.PEAKED : out.HELD].max() for reading in readings], np.float32)
        return Spotted(scores[done], np.array([reading.covered for reading in readings])[done], events)

    def finish(self) -> list[Event]:
        """The face is held still for as long as it takes to judge what it did last."""
        self._context.end_s = self._context.history.last_s
        still = self._last_tick.repeat(round(self.delay_s * TICK_HZ), axis=0)
        _, events = self._read(still, np.tile(self._now.covered, (len(still), 1)))
        events += self._brief.finish()
        for watcher in self._lasting:
            events += watcher.finish(self._now)
        return events

    def _read(self, ticks: Floats, out_of_view: NDArray[np.bool_]) -> tuple[list[Reading], list[Event]]:
        """The readings, after the one that stood before them, and the events that they settle."""
        readings, events = [self._now], list[Event]()
        if not len(ticks):
            return readings, events
        times = self._context.start_s + tick_times(self._ticks, len(ticks))
        self._ticks, self._last_tick = self._ticks + len(ticks), ticks[-1:]
        logits = self._network(self._features(ticks)).astype(float)
        for k, chances in enumerate(chance(logits)):
            self._heads.append(ticks[k, HEAD_AT:].astype(float))
            speed = float(np.linalg.norm(self._heads[-1] - self._heads[0])) / HEAD_WINDOW_S
            covered = chances[out.COVERED : out.UNITS] > np.where(self._now.covered, UNCOVERED, COVERED)
            self._now = Reading(float(times[k]), logits[k], chances, covered | out_of_view[k], speed)
            readings.append(self._now)
            for watcher in self._brief, *self._lasting:
                events += watcher.step(self._now)
        return readings, events
