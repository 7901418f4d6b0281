"""Fine-tunes the default network on a corpus, by refitting its last layer.

The outputs that a corpus cannot teach keep their weights. A state is what the last layer sees at one time step.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from fleeting.analysis.action_units import (
    ACTION_UNITS,
    BOTH_SIDES,
    LOWER_FACE,
    LOWER_UNITS,
    UPPER_UNITS,
    Action,
    format_without_sides,
)
from fleeting.analysis.evaluation.corpus import NONE, UNSURE, Annotation, LabelledVideo
from fleeting.analysis.evaluation.cross_validation import (
    CrossValidationResult,
    Fold,
    Prediction,
    ProgressCallback,
    TrainingData,
    indices_of,
    typical_labels,
)
from fleeting.analysis.evaluation.samples import FeatureArrays, Sample
from fleeting.analysis.face.regions import REGIONS
from fleeting.analysis.methods.window import outputs as out
from fleeting.analysis.methods.window.decoding import name_units, sigmoid
from fleeting.analysis.methods.window.examples import Example, make_targets
from fleeting.analysis.methods.window.features import NetworkInputs
from fleeting.analysis.methods.window.network import Network, Weights
from fleeting.analysis.methods.window.resampling import STEP_HZ, step_times
from fleeting.analysis.methods.window.spotter import WindowClassifier, WindowSpotter
from fleeting.analysis.simulation.script import Movement
from fleeting.analysis.spotter import TrainedModel
from fleeting.arrays import Float32Array, Float64Array

# The outputs that are refitted: that a movement of either half of the face ended or peaked, its units, and its sides.
REFITTED = [out.ENDED, out.ENDED + 1, out.PEAKED, out.PEAKED + 1, *range(out.UNITS, out.AGES)]
_UNIT_COLUMNS = slice(REFITTED.index(out.UNITS), None)  # the units and sides among those
REGULARIZATION = 10.0  # the cost of moving an output by one logit on a typical time step, in time steps' losses
RIDGE = 1e-2  # the fraction of the states' mean variance that is added to every direction of that cost
NEWTON_ITERATIONS = 8
MIN_CURVATURE = 0.2  # times the error. It keeps a Newton step short where the old answer is confidently wrong.
MAX_TIME_STEPS = 60_000  # of an output's negatives. Any more are thinned, and those that are left weigh more.


def _last_layer_states(weights: Weights, inputs: Float32Array) -> Float32Array:
    """Return the (steps, width + 1) states for these inputs. The last column is ones, for the bias.

    The network gives only its outputs, so it is run with last layers that each pass on one slice of the state.
    """
    width = len(weights.entry)
    passes = -(-width // out.OUTPUTS)
    identity = np.eye(passes * out.OUTPUTS, width + 1, dtype=np.float32)
    layers = identity.reshape(passes, *weights.exit.shape)
    states = np.hstack([Network(replace(weights, exit=layer))(inputs) for layer in layers])
    return np.column_stack([states[:, :width], np.ones(len(states), np.float32)])


@dataclass(frozen=True)
class _Segment:
    """The states of one unbroken run of a video's frames."""

    video: LabelledVideo
    times_s: Float64Array
    states: Float32Array
    end_s: float  # where the frames end. The time steps after it hold the face still, as the spotter does.

    @classmethod
    def from_features(cls, weights: Weights, video: LabelledVideo, features: FeatureArrays) -> "_Segment":
        """Run the network over what `SegmentCollector` kept of a segment."""
        measured_steps = features["ticks"]
        still_steps = round(WindowSpotter.delay_s * STEP_HZ)
        steps = np.pad(measured_steps, ((0, still_steps), (0, 0)), "edge")
        times_s = features["start_s"] + step_times(0, len(steps))
        end_s = float(times_s[len(measured_steps) - 1]) + 2 / STEP_HZ
        inputs = NetworkInputs(float(features["fps"]))(steps)
        return cls(video, times_s, _last_layer_states(weights, inputs), end_s)

    def deciding_state(self, annotation: Annotation) -> Float32Array | None:
        """Return the mean state while the network should report that an annotated movement ended.

        Return None if this segment does not hold the movement.
        """
        since_offset_s = self.times_s - min(annotation.offset_s, self.end_s)
        due = np.abs(since_offset_s - np.mean(out.ENDED_S)) < np.ptp(out.ENDED_S) / 2
        in_segment = self.times_s[0] < np.mean(annotation.boundaries_s) < self.end_s
        if not in_segment or not due.any():
            return None
        return np.asarray(self.states[due].mean(0))

    def _stand_in_action(self, weights: Weights, annotation: Annotation) -> Action:
        """Return a unit for an expression that has none, in the half of the face where the network sees it."""
        state = self.deciding_state(annotation)
        if state is not None and (weights.exit[out.ENDED : out.ENDED + 2] @ state).argmax() == LOWER_FACE:
            return LOWER_UNITS[0], BOTH_SIDES
        return UPPER_UNITS[0], BOTH_SIDES

    def training_targets(self, weights: Weights) -> tuple[Float32Array, Float32Array]:
        """Return the (steps, REFITTED) targets, and the weight of each in the loss.

        Nothing is learnt around an UNSURE annotation, and no unit around an expression whose units are not known.
        """
        start_s = self.times_s[0] - 0.5 / STEP_HZ
        script = []
        ignored = []  # annotations, each with the columns that have no weight around it
        for annotation in self.video.annotations:
            if annotation.kind == NONE or annotation.offset_s <= start_s or annotation.onset_s >= self.end_s:
                continue
            if annotation.kind == UNSURE:
                ignored.append((annotation, slice(None)))
                continue
            actions = tuple((unit, sides) for unit, sides in annotation.actions if unit in ACTION_UNITS)
            if annotation.kind in ("micro", "macro") and not actions:
                actions = (self._stand_in_action(weights, annotation),)
                ignored.append((annotation, _UNIT_COLUMNS))
            # A clip may begin at its onset, so a few milliseconds keep the boundaries positive and in order.
            boundaries_s = np.maximum(np.array(annotation.boundaries_s) - start_s, 0) + 1e-3 * np.arange(1, 5)
            script.append(Movement(annotation.kind, actions, 0.0, *boundaries_s))

        blank = np.zeros((len(self.times_s), len(REGIONS)), np.float32)
        all_targets, all_loss_weights = make_targets(Example(STEP_HZ, blank, script, blank))
        loss_weights = all_loss_weights[:, REFITTED]
        for annotation, columns in ignored:
            around = (self.times_s > annotation.onset_s) & (self.times_s < annotation.offset_s + 2 * out.ENDED_S[1])
            loss_weights[around, columns] = 0
        return all_targets[:, REFITTED], loss_weights


def _penalty_matrix(states: Float32Array) -> Float64Array:
    """Return the matrix of the quadratic cost of changing one output's weights."""
    typical = states[:: len(states) // MAX_TIME_STEPS + 1].astype(float)
    second_moments = typical.T @ typical / len(typical)
    ridge = RIDGE * np.eye(states.shape[1]) * typical.var(0).mean()
    return np.asarray(REGULARIZATION * (second_moments + ridge))


def _thin_negatives(wanted: Float32Array, loss_weights: Float32Array) -> Float64Array:
    """Return one output's loss weights, with those of its negatives gathered onto at most MAX_TIME_STEPS of them."""
    stride = np.count_nonzero(loss_weights) // MAX_TIME_STEPS + 1
    kept = np.arange(len(loss_weights)) % stride == 0
    return np.asarray(loss_weights * np.where(wanted > 0, 1, stride * kept))


def _fit_change(
    row: Float32Array, *, states: Float32Array, wanted: Float32Array, loss_weights: Float64Array, penalty: Float64Array
) -> Float64Array:
    """Return the change to one output's row of weights, from penalized logistic regression by Newton's method."""
    change = np.zeros(states.shape[1])
    for _ in range(NEWTON_ITERATIONS):
        probabilities = sigmoid(states @ (row + change).astype(np.float32))
        errors = probabilities - wanted
        curvatures = np.maximum(probabilities * (1 - probabilities), MIN_CURVATURE * np.abs(errors))
        scaled_states = states * np.sqrt(loss_weights * curvatures, dtype=np.float32)[:, None]
        hessian = scaled_states.T @ scaled_states + penalty
        gradient = (loss_weights * errors).astype(np.float32) @ states + penalty @ change
        change -= np.linalg.solve(hessian, gradient)
    return change


def _refit_layer(
    layer: Float32Array, states: Float32Array, wanted: Float32Array, loss_weights: Float32Array
) -> Float32Array:
    """Return the last layer with each REFITTED output fitted to its targets, and held near the weights that it had."""
    refitted = layer.copy()
    penalty = _penalty_matrix(states)
    for column, output in enumerate(REFITTED):
        thinned = _thin_negatives(wanted[:, column], loss_weights[:, column])
        used = thinned > 0
        refitted[output] += _fit_change(
            layer[output], states=states[used], wanted=wanted[used, column], loss_weights=thinned[used], penalty=penalty
        )
    return refitted.astype(np.float16).astype(np.float32)  # rounded as a model file will round it


def _deciding_states(segments: list[_Segment], samples: list[Sample]) -> list[Float32Array | None]:
    """Return each sample's deciding state, from the first segment of its video that holds it."""
    segments_by_video = defaultdict(list)
    for segment in segments:
        segments_by_video[segment.video.corpus, segment.video.name].append(segment)
    states = []
    for sample in samples:
        state = None
        for segment in segments_by_video[sample.video.corpus, sample.video.name]:
            state = segment.deciding_state(sample.annotation)
            if state is not None:
                break
        states.append(state)
    return states


def _classify(weights: Weights, state: Float32Array | None) -> tuple[float, str]:
    """Return the confidence that a micro-expression ended, and its action units, from a sample's deciding state."""
    if state is None:
        return 0.0, ""
    logits = (weights.exit @ state).astype(float)
    half = int(logits[out.ENDED : out.ENDED + 2].argmax())
    slope, offset = weights.calibration
    confidence = float(sigmoid(slope * logits[out.ENDED + half] + offset))
    actions = name_units(sigmoid(logits[out.UNITS : out.AGES]), (half,))
    return confidence, format_without_sides(actions)


def finetune_window(data: TrainingData, folds: list[Fold], on_progress: ProgressCallback) -> CrossValidationResult:
    """Fine-tune the default network for each fold, and predict the clips of that fold's test people."""
    default = data.default_model.classifier
    assert isinstance(default, WindowClassifier)
    weights = default.network
    segments = [
        _Segment.from_features(weights, video, features)
        for video, by_segment in data.video_features
        for features in by_segment.values()
    ]
    segment_people = [segment.video.person for segment in segments]
    wanted, loss_weights = zip(*(segment.training_targets(weights) for segment in segments), strict=True)
    samples = data.samples
    sample_people = [sample.person for sample in samples]
    deciding_states = _deciding_states(segments, samples)

    models = []
    predictions = []
    for done, fold in enumerate(folds, 1):
        train = indices_of(segment_people, fold.train)
        last_layer = _refit_layer(
            weights.exit,
            states=np.concatenate([segments[index].states for index in train]),
            wanted=np.concatenate([wanted[index] for index in train]),
            loss_weights=np.concatenate([loss_weights[index] for index in train]),
        )
        refitted = replace(weights, exit=last_layer)
        confidences, units = zip(*(_classify(refitted, state) for state in deciding_states), strict=True)

        positives = [index for index in indices_of(sample_people, fold.train) if samples[index].positive]
        labels = typical_labels([units[i] for i in positives], [samples[i].annotation.label for i in positives])
        for index in indices_of(sample_people, fold.test).tolist():
            predictions.append(Prediction(index, confidences[index], labels.get(units[index], ""), units[index]))
        if data.classes_are_units:  # an event names its units already, and needs no label beside them
            labels = {}
        models.append(TrainedModel(WindowClassifier(refitted, labels)))
        on_progress(done / len(folds))
    return CrossValidationResult(model=models.__getitem__, choices=[{} for _ in folds], predictions=predictions)
