"""The default method: a small network over a sliding window."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import ClassVar

from fleeting.analysis.action_units import format_without_sides, parse_units
from fleeting.analysis.events import Event, Spotter, SpotterOutput
from fleeting.analysis.segment import Measurements
from fleeting.analysis.settings import Settings
from fleeting.analysis.spotting.network import Weights
from fleeting.analysis.spotting.window import WindowSpotter
from fleeting.kernels.backend import Backend


@dataclass(frozen=True)
class WindowClassifier:
    method: ClassVar[str] = "window"
    network: Weights
    labels: dict[str, str] = field(default_factory=dict)  # the class that each set of units stands for

    def spotter(
        self, backend: Backend, settings: Settings, fps: float, first: Measurements, numbers: Iterator[int]
    ) -> Spotter:
        spotter = WindowSpotter(self.network, settings, first, numbers)
        return _Labelling(spotter, self.labels) if self.labels else spotter


class _Labelling:
    def __init__(self, spotter: Spotter, labels: dict[str, str]) -> None:
        self._spotter, self._labels, self.delay_s = spotter, labels, spotter.delay_s

    def push(self, measured: Measurements) -> SpotterOutput:
        spotted = self._spotter.push(measured)
        return replace(spotted, events=list(map(self._labelled, spotted.events)))

    def finish(self) -> list[Event]:
        return list(map(self._labelled, self._spotter.finish()))

    def _labelled(self, event: Event) -> Event:
        label = self._labels.get(format_without_sides(parse_units(event.aus)), "")
        return replace(event, label=label) if event.kind == "micro" else event
