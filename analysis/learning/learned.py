"""What training a method on some folds gives."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

from fleeting.analysis.methods.trained import TrainedModel


class Prediction(NamedTuple):
    """For one stretch of a person who was left out."""

    sample: int
    score: float  # that it holds a micro-expression, from 0 to 1
    label: str  # its class, given that it does
    aus: str = ""


@dataclass(frozen=True)
class CrossValidationResult:
    model: Callable[[int], TrainedModel]  # a fold's, by its index
    choices: list[dict[str, Any]]  # what each fold chose
    predictions: list[Prediction]
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # the method's own


def label_table(found: Sequence[str], labels: Sequence[str]) -> dict[str, str]:
    """The class that each finding, such as a unit, is most typical of. Rare classes count as much as common ones."""
    sizes, pairs = Counter(labels), Counter(pair for pair in zip(found, labels, strict=True) if all(pair))
    return dict(sorted(pairs, key=lambda pair: (pairs[pair] / sizes[pair[1]], pair)))
