"""Refits the default classifier's last layer to a corpus. What the corpus cannot teach stays as it was."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fleeting.analysis.action_units import ACTION_UNITS, BOTH_SIDES, LOWER_UNITS, UPPER_UNITS, format_without_sides
from fleeting.analysis.evaluation.corpus import NONE, UNSURE, Annotation, LabelledVideo
from fleeting.analysis.evaluation.cross_validation import CrossValidationResult, Fold, Prediction, among, label_table
from fleeting.analysis.evaluation.samples import FeatureArrays as Stored
from fleeting.analysis.evaluation.samples import Sample
from fleeting.analysis.face.regions import REGIONS
from fleeting.analysis.methods.window import outputs as out
from fleeting.analysis.methods.window.decoding import name_units, sigmoid
from fleeting.analysis.methods.window.examples import Example, targets
from fleeting.analysis.methods.window.features import NetworkInputs
from fleeting.analysis.methods.window.network import Network, Weights
from fleeting.analysis.methods.window.resampling import STEP_HZ, step_times
from fleeting.analysis.methods.window.spotter import WindowClassifier, WindowSpotter
from fleeting.analysis.simulation.script import Movement
from fleeting.analysis.spotter import TrainedModel
from fleeting.arrays import Float32Array, Float64Array

REFITTED = [out.ENDED, out.ENDED + 1, out.PEAKED, out.PEAKED + 1, *range(out.UNITS, out.AGES)]
REGULARIZATION = 10.0  # the cost, in ticks' losses, of moving an output by one logit on the usual tick
NEWTON_STEPS = 8
MAX_TICKS = 60_000  # of an output's negatives; more are thinned and weighted


def _states(network: Weights, features: Float32Array) -> Float32Array:
    """What the last layer sees, with a column of ones. It is read through last layers that only pass it on."""
    width = len(network.entry)
    passing = np.eye(-(-width // out.OUTPUTS) * out.OUTPUTS, width + 1, dtype=np.float32).reshape(
        -1, *network.exit.shape
    )
    states = np.hstack([Network(replace(network, exit=layer))(features) for layer in passing])
    return np.column_stack([states[:, :width], np.ones(len(states), np.float32)])


@dataclass(frozen=True)
class _Segment:
    video: LabelledVideo
    times_s: Float64Array
    states: Float32Array
    end_s: float

    @classmethod
    def of(cls, network: Weights, video: LabelledVideo, stored: Stored) -> "_Segment":
        """Held still at its end, as the spotter does."""
        ticks = np.pad(stored["ticks"], ((0, round(WindowSpotter.delay_s * STEP_HZ)), (0, 0)), "edge")
        times_s = stored["start_s"] + step_times(0, len(ticks))
        end_s = float(times_s[len(stored["ticks"]) - 1]) + 2 / STEP_HZ
        return cls(video, times_s, _states(network, NetworkInputs(float(stored["fps"]))(ticks)), end_s)

    def answer(self, mark: Annotation) -> Float32Array:
        """The mean state when the classifier is due to speak of `mark`. Empty if the segment does not hold it."""
        due = np.abs(self.times_s - min(mark.offset_s, self.end_s) - np.mean(out.ENDED_S)) < np.ptp(out.ENDED_S) / 2
        held = self.times_s[0] < np.mean(mark.boundaries_s) < self.end_s
        return self.states[due].mean(0) if held and due.any() else self.states[0, :0]

    def lesson(self, network: Weights) -> tuple[Float32Array, Float32Array]:
        """The REFITTED outputs' answers and weights. A mark with no known unit goes where the network has it."""
        start_s = self.times_s[0] - 0.5 / STEP_HZ
        script = []
        doubts = []
        for mark in (m for m in self.video.marks if m.kind != NONE and start_s < m.offset_s and m.onset_s < self.end_s):
            actions = tuple(a for a in mark.actions if a[0] in ACTION_UNITS)
            times = np.array(mark.boundaries_s) - start_s
            if mark.kind == UNSURE:
                doubts.append((mark, slice(None)))
                continue
            if mark.kind in ("micro", "macro") and not actions:
                lower = len(state := self.answer(mark)) and (network.exit[out.ENDED :][:2] @ state).argmax()
                actions = (((UPPER_UNITS, LOWER_UNITS)[lower][0], BOTH_SIDES),)
                doubts.append((mark, slice(REFITTED.index(out.UNITS), None)))
            onset, start, end, offset = np.maximum(times, 0) + 1e-3 * np.arange(1, 5)  # a clip may begin at its onset
            script.append(Movement(mark.kind, actions, 0.0, onset, start, end, offset))
        blank = np.zeros((len(self.times_s), len(REGIONS)), np.float32)
        wanted, weights = (part[:, REFITTED] for part in targets(Example(STEP_HZ, blank, script, blank)))
        for mark, columns in doubts:
            weights[(self.times_s > mark.onset_s) & (self.times_s < mark.offset_s + 2 * out.ENDED_S[1]), columns] = 0
        return wanted, weights


def _refit(layer: Float32Array, states: Float32Array, wanted: Float32Array, weights: Float32Array) -> Float32Array:
    """Logistic regression for each output, by Newton's method, held near the weights that it had."""
    refitted = layer.copy()
    usual = states[:: len(states) // MAX_TICKS + 1].astype(float)
    loyalty = REGULARIZATION * (usual.T @ usual / len(usual) + 1e-2 * np.eye(states.shape[1]) * usual.var(0).mean())
    for output, answers, counts in zip(REFITTED, wanted.T, weights.T, strict=True):
        step = np.count_nonzero(counts) // MAX_TICKS + 1
        counts = counts * np.where(answers > 0, 1, step * (np.arange(len(counts)) % step == 0))
        inputs = states[counts > 0]
        answers = answers[counts > 0]
        counts = counts[counts > 0]
        change = np.zeros(states.shape[1])
        for _ in range(NEWTON_STEPS):
            fitted = sigmoid(inputs @ (layer[output] + change).astype(np.float32))
            # The floor keeps a step short where the old answer is confidently wrong.
            curved = (
                inputs
                * np.sqrt(counts * np.maximum(fitted * (1 - fitted), 0.2 * np.abs(fitted - answers)), dtype=np.float32)[
                    :, None
                ]
            )
            slope = (counts * (fitted - answers)).astype(np.float32) @ inputs + loyalty @ change
            change -= np.linalg.solve(curved.T @ curved + loyalty, slope)
        refitted[output] += change
    return refitted.astype(np.float16).astype(np.float32)  # as it will be stored


def _judge(network: Weights, state: Float32Array) -> tuple[float, str]:
    logits = (network.exit @ state).astype(float)
    half = int(logits[out.ENDED :][:2].argmax())
    (slope, offset) = network.calibration
    units = name_units(sigmoid(logits[out.UNITS : out.AGES]), (half,))
    return float(sigmoid(slope * logits[out.ENDED + half] + offset)), format_without_sides(units)


def finetune_window(
    network: Weights,
    stored: list[tuple[LabelledVideo, Stored]],
    samples: list[Sample],
    folds: list[Fold],
    on_progress: Callable[[float], None],
) -> CrossValidationResult:
    segments = [_Segment.of(network, video, own) for video, own in stored]
    by_video: dict[tuple[str, str], list[_Segment]] = {}
    for segment in segments:
        by_video.setdefault((segment.video.corpus, segment.video.name), []).append(segment)
    answers = [max((s.answer(x.mark) for s in by_video[x.video.corpus, x.video.name]), key=len) for x in samples]
    lessons = [segment.lesson(network) for segment in segments]
    people = [sample.person for sample in samples]
    models = []
    predictions = []
    for done, fold in enumerate(folds, 1):
        train = [(segments[i].states, *lessons[i]) for i in among([s.video.person for s in segments], fold.train)]
        refitted = replace(network, exit=_refit(network.exit, *map(np.concatenate, zip(*train, strict=True))))
        judged = [_judge(refitted, state) if len(state) else (0.0, "") for state in answers]
        classed = [index for index in among(people, fold.train) if samples[index].positive]
        labels = label_table([judged[index][1] for index in classed], [samples[index].mark.label for index in classed])
        models.append(TrainedModel(WindowClassifier(refitted, labels)))
        for index in among(people, fold.test).tolist():
            predictions.append(Prediction(index, judged[index][0], labels.get(judged[index][1], ""), judged[index][1]))
        on_progress(done / len(folds))
    return CrossValidationResult(models.__getitem__, [{} for _ in folds], predictions)
