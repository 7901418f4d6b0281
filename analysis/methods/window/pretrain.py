"""Trains the default network on simulated examples. This is the only module that needs PyTorch."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from fleeting.analysis.methods.window import architecture
from fleeting.analysis.methods.window import outputs as out
from fleeting.analysis.methods.window.augment import augment_example
from fleeting.analysis.methods.window.examples import TRAINING_OUTPUTS, Example, make_targets
from fleeting.analysis.methods.window.features import FEATURES, NetworkInputs
from fleeting.analysis.methods.window.injection import EventInjector
from fleeting.analysis.methods.window.network import TAPS, Weights
from fleeting.arrays import Float32Array, Float64Array
from fleeting.camera.chunk import prefetch

WIDTH = 128  # channels
DILATIONS = (1, 2, 4, 8, 1, 3, 16, 48)  # in time steps, one per residual block
INITIAL_EVENT_LOGIT = -3.5  # movements are rare

EXAMPLES_PER_BATCH = 8
STEPS_PER_EXAMPLE = 600  # a longer example is cut, and a shorter one is padded with steps of no weight
LEARNING_RATE = 3e-3
WARM_UP_FRACTION = 0.08
WEIGHT_DECAY = 0.1
MAX_GRADIENT_NORM = 0.5
MEAN_INPUT_DROPOUT = 0.05  # the mean fraction of the inputs that are zeroed throughout an example

_TORCH_OPERATIONS = architecture.Operations(
    pad_start=lambda state, count: functional.pad(state, (0, 0, count, 0)),
    join_channels=lambda parts: torch.cat(parts, -1),
    relu=torch.relu,
)


class TorchNetwork(nn.Module):
    """The network's trainable parameters. Its forward pass is the one in `architecture.py`."""

    def __init__(self) -> None:
        super().__init__()
        self.entry = nn.Linear(FEATURES, WIDTH)
        self.exit = nn.Linear(WIDTH, TRAINING_OUTPUTS)
        self.windows = nn.ModuleList(nn.Linear(TAPS * WIDTH, WIDTH) for _ in DILATIONS)
        self.mixes = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in DILATIONS)
        with torch.no_grad():
            self.exit.bias[: out.UNITS] = INITIAL_EVENT_LOGIT
            self.exit.weight *= 0.1

    def forward(self, features: Tensor) -> Tensor:
        """Return the (examples, steps, TRAINING_OUTPUTS) logits for (examples, steps, FEATURES) inputs."""
        layers = architecture.Layers(
            entry=self.entry,
            windows=self.windows,
            mixes=self.mixes,
            exit=self._exit_in_float32,
            dilations=DILATIONS,
        )
        logits: Tensor = architecture.forward(layers, _TORCH_OPERATIONS, features)
        return logits

    def export_weights(self) -> Weights:
        """Return the weights for inference, without the outputs that only training uses."""
        return Weights(
            entry=_export_layer(self.entry),
            windows=np.stack([_export_layer(layer) for layer in self.windows]),
            mixes=np.stack([_export_layer(layer) for layer in self.mixes]),
            exit=_export_layer(self.exit)[: out.OUTPUTS],
            dilations=DILATIONS,
        )

    def _exit_in_float32(self, state: Tensor) -> Tensor:
        """Apply the last layer at full precision, even while the others train in bfloat16."""
        with torch.autocast("cpu", enabled=False):
            logits: Tensor = self.exit(state.float())
        return logits


def _export_layer(layer: nn.Module) -> Float32Array:
    """Return a linear layer as one matrix with the bias last, rounded to half precision as the model file stores it."""
    weight, bias = layer.parameters()
    return np.asarray(torch.column_stack([weight, bias]).detach().half().float())


class Batch(NamedTuple):
    """The augmented examples of one optimizer step."""

    features: Tensor  # (examples, steps, FEATURES)
    wanted: Tensor  # (examples, steps, TRAINING_OUTPUTS)
    weights: Tensor  # of each wanted value in the loss


def make_batch(rng: Generator, examples: list[Example], injector: EventInjector) -> Batch:
    """Augment examples, and stack their inputs and their targets."""
    features = np.zeros((len(examples), STEPS_PER_EXAMPLE, FEATURES), np.float32)
    wanted = np.zeros((len(examples), STEPS_PER_EXAMPLE, TRAINING_OUTPUTS), np.float32)
    weights = np.zeros_like(wanted)
    for index, original in enumerate(examples):
        example = augment_example(rng, original, injector)
        length = min(len(example.steps), STEPS_PER_EXAMPLE)
        is_kept = rng.random(FEATURES) >= MEAN_INPUT_DROPOUT * rng.random() * 2
        features[index, :length] = NetworkInputs(example.fps)(example.steps[:length]) * is_kept
        example_wanted, example_weights = make_targets(example)
        wanted[index, :length] = example_wanted[:length]
        weights[index, :length] = example_weights[:length]
    return Batch(torch.from_numpy(features), torch.from_numpy(wanted), torch.from_numpy(weights))


def compute_loss(logits: Tensor, batch: Batch) -> Tensor:
    """Return the weighted loss: cross-entropy for the yes-or-no outputs, and regression for the ages and the pulls."""
    splits = [out.AGES, out.OUTPUTS]
    flags, ages, pulls = logits.tensor_split(splits, -1)
    wanted_flags, wanted_ages, wanted_pulls = batch.wanted.tensor_split(splits, -1)
    losses = [
        functional.binary_cross_entropy_with_logits(flags, wanted_flags, reduction="none"),
        functional.smooth_l1_loss(ages, wanted_ages, reduction="none", beta=0.03),
        (pulls - wanted_pulls) ** 2,
    ]
    loss_per_output = (torch.cat(losses, -1) * batch.weights).mean((0, 1))
    return loss_per_output.sum()


def pretrain(
    examples: list[Example],
    shapes: list[Float64Array],
    steps: int,
    seed: int,
    on_step: Callable[[int, TorchNetwork], None],
) -> Weights:
    """Train a new network for this many optimizer steps, and return its uncalibrated weights.

    `shapes` are the faces whose anatomy injected movements have. `on_step` is called after each step, with the number
    of steps so far. The same examples and seed give the same weights.
    """
    torch.manual_seed(seed)
    torch.set_num_threads(1)  # batches are made in a second thread, and more threads would change the order of sums
    network = TorchNetwork()
    optimizer = torch.optim.AdamW(
        network.parameters(), lr=LEARNING_RATE, betas=(0.9, 0.98), weight_decay=WEIGHT_DECAY, fused=True
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, max_lr=LEARNING_RATE, total_steps=steps, pct_start=WARM_UP_FRACTION, cycle_momentum=False
    )
    batches = _draw_batches(np.random.default_rng(seed), examples, EventInjector(shapes), steps)
    for step, batch in enumerate(prefetch(batches), 1):
        with torch.autocast("cpu", torch.bfloat16):
            logits = network(batch.features)
        loss = compute_loss(logits, batch)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM)
        optimizer.step()
        schedule.step()
        on_step(step, network)
    return network.export_weights()


def _draw_batches(rng: Generator, examples: list[Example], injector: EventInjector, count: int) -> Iterator[Batch]:
    for _ in range(count):
        indices = rng.integers(len(examples), size=EXAMPLES_PER_BATCH)
        yield make_batch(rng, [examples[index] for index in indices], injector)
