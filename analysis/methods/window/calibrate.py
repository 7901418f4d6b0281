"""Makes an event's confidence the share of such events that were real, on people whom training never saw."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import count

import numpy as np

from fleeting.analysis.events import EventState, match_by_overlap
from fleeting.analysis.methods.window.decoding import sigmoid
from fleeting.analysis.methods.window.examples import SimulatedClip
from fleeting.analysis.methods.window.network import Weights
from fleeting.analysis.methods.window.spotter import WindowSpotter
from fleeting.analysis.settings import Settings


def outcomes(model: Weights, clips: Iterable[SimulatedClip], sensitivity: float = 0.9) -> list[tuple[float, bool]]:
    """Each micro-expression that is found: its confidence, and whether it was there."""
    judged = []
    for clip in clips:
        spotter = WindowSpotter(model, Settings(sensitivity), clip.fps, clip.measured, count())
        events = [*spotter.push(clip.measured).events, *spotter.finish()]
        found = [
            event for event in events if event.kind == "micro" and event.state is EventState.FINAL and not event.cut
        ]
        real = match_by_overlap(
            [movement for movement in clip.script if movement.actions and movement.kind], found
        ).values()
        judged += [(event.confidence, index in real) for index, event in enumerate(found)]
    return judged


def false_alarms_per_minute(model: Weights, clips: Iterable[SimulatedClip]) -> float:
    false = 0
    minutes = 0.0
    for clip in clips:
        false += sum(not real for _, real in outcomes(model, [clip], Settings.sensitivity))
        minutes += len(clip.measured.times_s) / clip.fps / 60
    return round(false / minutes, 2)


def calibrate(model: Weights, clips: Iterable[SimulatedClip]) -> Weights:
    """Platt scaling, by Newton's method, with a weak prior on leaving it as it is."""
    confidences, real = np.array(outcomes(replace(model, calibration=(1.0, 0.0)), clips), float).reshape(-1, 2).T
    confidences = confidences.clip(5e-4, 1 - 5e-4)
    inputs = np.column_stack([np.log(confidences / (1 - confidences)), np.ones_like(real)])
    unchanged = np.array([1.0, 0.0])
    line = unchanged
    for _ in range(50):
        fitted = sigmoid(inputs @ line)
        curvature = inputs.T @ (inputs * (fitted * (1 - fitted))[:, None]) + np.eye(2)
        line = line - 0.5 * np.linalg.solve(curvature, inputs.T @ (fitted - real) + line - unchanged)
    return replace(model, calibration=(round(float(line[0]), 3), round(float(line[1]), 3)))
