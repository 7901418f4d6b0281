"""Calibrates the network's confidence, and measures its false alarms, on people whom training never saw.

After calibration, an event's confidence is the fraction of such events that were real.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from fleeting.analysis.events import EventState, match_by_overlap
from fleeting.analysis.methods.window.decoding import sigmoid
from fleeting.analysis.methods.window.examples import SimulatedClip
from fleeting.analysis.methods.window.network import Weights
from fleeting.analysis.methods.window.spotter import WindowSpotter
from fleeting.analysis.settings import Settings

CALIBRATION_SENSITIVITY = 0.9  # high, so that the fit also sees events of low confidence
UNCALIBRATED = (1.0, 0.0)  # the slope and the offset that leave a logit as it is
MIN_CONFIDENCE = 5e-4  # keeps the logits finite
NEWTON_STEPS = 50
NEWTON_DAMPING = 0.5


class _Detection(NamedTuple):
    """A micro-expression that the network found, and whether the script holds an expression there."""

    confidence: float
    is_real: bool


def calibrate(weights: Weights, clips: Iterable[SimulatedClip]) -> Weights:
    """Return the weights with a new calibration, fitted to these clips by Platt scaling.

    That is a logistic regression of whether each detection was real on the logit of its confidence. It is solved by
    Newton's method, with a weak prior on leaving the confidence as it is.
    """
    uncalibrated = replace(weights, calibration=UNCALIBRATED)
    detections = []
    for clip in clips:
        detections += _detect(uncalibrated, clip, CALIBRATION_SENSITIVITY)
    is_real = np.array([detection.is_real for detection in detections], float)
    confidences = np.array([detection.confidence for detection in detections], float)
    confidences = confidences.clip(MIN_CONFIDENCE, 1 - MIN_CONFIDENCE)
    logits = np.log(confidences / (1 - confidences))
    inputs = np.column_stack([logits, np.ones_like(logits)])

    prior = np.array(UNCALIBRATED)
    coefficients = prior
    for _ in range(NEWTON_STEPS):
        probabilities = sigmoid(inputs @ coefficients)
        gradient = inputs.T @ (probabilities - is_real) + coefficients - prior
        hessian = inputs.T @ (inputs * (probabilities * (1 - probabilities))[:, None]) + np.eye(2)
        coefficients = coefficients - NEWTON_DAMPING * np.linalg.solve(hessian, gradient)
    slope, offset = coefficients.tolist()
    return replace(weights, calibration=(round(slope, 3), round(offset, 3)))


def false_alarms_per_minute(weights: Weights, clips: Iterable[SimulatedClip]) -> float:
    """Return the rate of micro-expressions that are found at the default sensitivity, but are not in the scripts."""
    false_alarms = 0
    minutes = 0.0
    for clip in clips:
        detections = _detect(weights, clip, Settings.sensitivity)
        false_alarms += sum(not detection.is_real for detection in detections)
        minutes += len(clip.measured.times_s) / clip.fps / 60
    return round(false_alarms / minutes, 2)


def _detect(weights: Weights, clip: SimulatedClip, sensitivity: float) -> list[_Detection]:
    """Find the complete micro-expressions in a clip, and check each against its script."""
    spotter = WindowSpotter(weights, Settings(sensitivity), clip.fps, clip.measured, count())
    events = [*spotter.push(clip.measured).events, *spotter.finish()]
    found = [event for event in events if event.kind == "micro" and event.state is EventState.FINAL and not event.cut]
    expressions = [movement for movement in clip.script if movement.actions and movement.kind]
    matched = set(match_by_overlap(expressions, found).values())
    return [_Detection(event.confidence, index in matched) for index, event in enumerate(found)]
