"""Trains the network with PyTorch, which nothing else needs."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from fleeting.analysis.methods.window import outputs as out
from fleeting.analysis.methods.window.augment import EventInjector, augment_example
from fleeting.analysis.methods.window.examples import TAUGHT, Example, targets
from fleeting.analysis.methods.window.features import FEATURES, NetworkInputs
from fleeting.analysis.methods.window.network import TAPS, Weights
from fleeting.arrays import Float32Array, Float64Array
from fleeting.camera.chunk import prefetch

WIDTH = 128
DILATIONS = (1, 2, 4, 8, 1, 3, 16, 48)
BATCH = 8
TICKS = 600
LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.1
DROPOUT = 0.05


class TorchNetwork(nn.Module):
    """The twin of `spotting.network`, on (lessons, ticks, features)."""

    def __init__(self) -> None:
        super().__init__()
        self.entry = nn.Linear(FEATURES, WIDTH)
        self.exit = nn.Linear(WIDTH, TAUGHT)
        self.windows = nn.ModuleList(nn.Linear(TAPS * WIDTH, WIDTH) for _ in DILATIONS)
        self.mixes = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in DILATIONS)
        with torch.no_grad():
            self.exit.bias[: out.UNITS] = -3.5  # movements are rare
            self.exit.weight *= 0.1

    def forward(self, features: Tensor) -> Tensor:
        state = self.entry(features)
        ticks = features.shape[1]
        for dilation, window, mix in zip(DILATIONS, self.windows, self.mixes, strict=True):
            past = functional.pad(state, (0, 0, (TAPS - 1) * dilation, 0))
            taps = [past[:, (TAPS - 1 - tap) * dilation :][:, :ticks] for tap in range(TAPS)]
            state = state + mix(window(torch.cat(taps, -1)).relu())
        with torch.autocast("cpu", enabled=False):
            logits: Tensor = self.exit(state.float())
        return logits

    def model(self) -> Weights:
        def matrix(layer: nn.Module) -> Float32Array:
            weight, bias = layer.parameters()
            return np.asarray(torch.column_stack([weight, bias]).detach().half().float())  # as it will be stored

        windows, mixes = (np.stack([matrix(layer) for layer in layers]) for layers in (self.windows, self.mixes))
        return Weights(matrix(self.entry), windows, mixes, matrix(self.exit)[: out.OUTPUTS], DILATIONS)


def batch(rng: Generator, lessons: list[Example], graft: EventInjector) -> list[Tensor]:
    features = np.zeros((len(lessons), TICKS, FEATURES), np.float32)
    wanted, weights = np.zeros((2, len(lessons), TICKS, TAUGHT), np.float32)
    for index, lesson in enumerate(augment_example(rng, lesson, graft) for lesson in lessons):
        silenced = rng.random(FEATURES) < DROPOUT * rng.random() * 2
        parts = NetworkInputs(lesson.fps)(lesson.ticks[:TICKS]) * ~silenced, *targets(lesson)
        for array, part in zip((features, wanted, weights), parts, strict=True):
            array[index, : len(part)] = part[:TICKS]
    return [torch.from_numpy(array) for array in (features, wanted, weights)]


def losses(logits: Tensor, wanted: Tensor, weights: Tensor) -> Tensor:
    """The loss of each output."""
    cuts = [out.AGES, out.OUTPUTS]
    (odds, ages, pulls) = logits.tensor_split(cuts, -1)
    (facts, true_ages, true_pulls) = wanted.tensor_split(cuts, -1)
    parts = [
        functional.binary_cross_entropy_with_logits(odds, facts, reduction="none"),
        functional.smooth_l1_loss(ages, true_ages, reduction="none", beta=0.03),
        (pulls - true_pulls) ** 2,
    ]
    return (torch.cat(parts, -1) * weights).mean((0, 1))


def pretrain(
    lessons: list[Example],
    shapes: list[Float64Array],
    steps: int,
    seed: int,
    on_step: Callable[[int, TorchNetwork], None],
) -> Weights:
    torch.manual_seed(seed)
    torch.set_num_threads(1)  # batches are made in a second thread; more would also change the order of sums
    rng = np.random.default_rng(seed)
    net = TorchNetwork()
    graft = EventInjector(shapes)
    optimiser = torch.optim.AdamW(net.parameters(), LEARNING_RATE, (0.9, 0.98), weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, LEARNING_RATE, steps, pct_start=0.08, cycle_momentum=False
    )
    batches = (
        batch(rng, [lessons[index] for index in rng.integers(len(lessons), size=BATCH)], graft) for _ in range(steps)
    )
    for step, (features, wanted, weights) in enumerate(prefetch(batches), 1):
        with torch.autocast("cpu", torch.bfloat16):
            logits = net(features)
        loss = losses(logits, wanted, weights).sum()
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(net.parameters(), 0.5)
        optimiser.step()
        schedule.step()
        on_step(step, net)
    return net.model()
