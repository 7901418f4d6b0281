"""What the classifier should say at each tick of a lesson, and how much each answer counts."""

import numpy as np

from fleeting.analysis.action_units import ACTION_UNITS, BOTH_SIDES, LOWER_UNITS, MAX_MICRO_S, UPPER_UNITS
from fleeting.analysis.face.geometry import LEFT, RIGHT
from fleeting.analysis.simulation.script import Movement
from fleeting.analysis.spotting import outputs as out
from fleeting.analysis.spotting.features import RECENT
from fleeting.analysis.spotting.ticks import step_times
from fleeting.analysis.training.lessons import Example
from fleeting.kernels.spec import Float32Array

TOLERANCE_S = 0.07  # on either side of the ticks that should answer, any answer will do
EVENT_WEIGHT = 3.0
COVERED_WEIGHT = 0.1
UNIT_WEIGHT = 0.5
AGE_WEIGHT = 2.0
PULL_WEIGHT = 2.0
# Training also asks how hard each unit pulls, and to which side. That speeds it greatly.
TAUGHT = out.OUTPUTS + 2 * len(ACTION_UNITS)
LONG_SHARE = 0.2  # a long movement has many more ticks, so each counts for less


class _Sheet:
    def __init__(self, ticks: int) -> None:
        self.times = step_times(0, ticks)
        self.wanted = np.zeros((ticks, TAUGHT), np.float32)
        self.weights = np.zeros_like(self.wanted)

    def span(self, start_s: float, stop_s: float) -> slice:
        return slice(*np.searchsorted(self.times, (start_s, stop_s)))

    def expect(
        self, column: int, start_s: float, stop_s: float, before_s: float, after_s: float, sure: bool = True
    ) -> None:
        weight = self.weights[:, column].max()
        self.weights[self.span(start_s - before_s, stop_s + after_s), column] = 0
        if sure:
            self.wanted[self.span(start_s, stop_s), column] = 1
            self.weights[self.span(start_s, stop_s), column] = weight

    def ages(self, part: int, span: slice, boundaries_s: tuple[float, ...], share: float) -> None:
        for k, moment_s in enumerate(boundaries_s):
            self.wanted[span, out.AGES + 4 * part + k] = np.log(
                out.AGE_FLOOR_S + np.maximum(self.times[span] - moment_s, 0)
            )
            self.weights[span, out.AGES + 4 * part + k] = AGE_WEIGHT * share

    def brief(self, part: int, movement: Movement, sure: bool) -> None:
        start_s, stop_s = (movement.offset_s + delay for delay in out.ENDED_S)
        self.expect(out.ENDED + part, start_s, stop_s, TOLERANCE_S, TOLERANCE_S, sure)
        self.ages(part, self.span(start_s - TOLERANCE_S, stop_s + TOLERANCE_S), movement.times_s, 1)

    def long(self, column: int, part: int, movement: Movement, sure: bool) -> None:
        start_s = max(movement.onset_s + MAX_MICRO_S, movement.apex_start_s + 0.1)
        stop_s = movement.offset_s + out.LETS_GO_S - 0.1
        self.expect(column, start_s, stop_s, start_s - movement.onset_s - 0.2, 0.2, sure)
        if sure:
            self.ages(part, self.span(start_s - 0.15, min(stop_s, start_s + 0.5)), movement.times_s[:2], LONG_SHARE)

    def expression(self, part: int, movement: Movement) -> None:
        length_s, seen = movement.offset_s - movement.onset_s, movement.onset_s > 0
        if length_s > MAX_MICRO_S:
            self.long(out.HELD + part, part, movement, seen and length_s > out.BRIEF_S)
        if length_s < out.BRIEF_S + 0.15:
            self.brief(part, movement, seen and length_s <= out.BRIEF_S)
        if length_s <= MAX_MICRO_S:
            start_s, stop_s = (movement.apex_start_s + delay for delay in out.PEAKED_S)
            self.expect(out.PEAKED + part, start_s, stop_s, TOLERANCE_S, movement.offset_s - stop_s + 0.1, seen)
            self.ages(
                part,
                self.span(movement.apex_start_s + 0.02, movement.offset_s + 0.05),
                movement.times_s[:2],
                LONG_SHARE,
            )
        span = self.span(movement.apex_start_s + 0.04, movement.offset_s + out.ENDED_S[1] + TOLERANCE_S)
        actions = {unit: sides for unit, sides in movement.actions if unit in (UPPER_UNITS, LOWER_UNITS)[part]}
        answers = {out.UNITS + ACTION_UNITS.index(unit): unit in actions for unit in (UPPER_UNITS, LOWER_UNITS)[part]}
        answers |= {out.SIDES + 2 * part + side: (side,) in actions.values() for side in BOTH_SIDES}
        self.wanted[span, list(answers)] = list(answers.values())
        self.weights[span, list(answers)] = seen * UNIT_WEIGHT * (1 if length_s <= out.BRIEF_S else LONG_SHARE)
        self.weights[span, out.SIDES + 2 * part : out.SIDES + 2 * part + 2] *= 2

    def pulls(self, movement: Movement) -> None:
        """Like the inputs, the answer forgets a pull that is held."""
        levels = movement.levels(self.times - 0.02)
        recent = np.convolve(np.diff(levels, prepend=levels[0]), RECENT ** np.arange(100))[: len(levels)]
        pull = np.tanh(recent * movement.amplitude / 0.01)
        for unit, sides in movement.actions:
            column, leaning = out.OUTPUTS + 2 * ACTION_UNITS.index(unit), (LEFT in sides) - (RIGHT in sides)
            self.wanted[:, column] += pull
            self.wanted[:, column + 1] += pull * leaning


def targets(lesson: Example) -> tuple[Float32Array, Float32Array]:
    """(ticks, TAUGHT) answers, and their weights."""
    sheet = _Sheet(len(lesson.ticks))
    sheet.weights[:, out.ENDED : out.PEAKED] = EVENT_WEIGHT
    sheet.weights[:, out.PEAKED : out.HELD] = 1
    sheet.weights[:, out.HELD : out.COVERED] = 2 * LONG_SHARE
    sheet.wanted[:, out.COVERED : out.UNITS] = lesson.covered > 0.45
    sheet.weights[:, out.COVERED : out.UNITS] = COVERED_WEIGHT * (np.abs(lesson.covered - 0.45) > 0.2)
    sheet.weights[:, out.OUTPUTS :] = PULL_WEIGHT
    for movement in lesson.script:
        sheet.pulls(movement)
        if movement.kind == "blink":
            sheet.brief(out.EYELIDS, movement, movement.onset_s > 0)
        elif movement.kind == "speech":
            sheet.long(out.SPEAKING, out.LOWER_FACE, movement, True)
        elif movement.kind:
            for part in {int(unit in LOWER_UNITS) for unit, _ in movement.actions}:
                sheet.expression(part, movement)
    return sheet.wanted, sheet.weights
