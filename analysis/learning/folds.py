"""Who is trained on, and who is tested. A choice is made on inner folds, which hold none of a fold's test people."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.learning.corpus import CorpusError

Indices: TypeAlias = NDArray[np.intp]
People: TypeAlias = frozenset[str]
GROUPS = 4
MIN_PEOPLE = 3  # one to test, and two to choose between classifiers with


@dataclass(frozen=True)
class Fold:
    train: People
    test: People
    inner: tuple["Fold", ...] = ()


def _groups(people: Iterable[str]) -> list[People]:
    ordered = sorted(set(people))
    return [frozenset(ordered[k::GROUPS]) for k in range(min(GROUPS, len(ordered)))]


def _by_turns(groups: list[People]) -> tuple[Fold, ...]:
    return tuple(Fold(frozenset().union(*groups) - group, group) for group in groups)


def _enough(people: People, fewest: int) -> People:
    if len(people) < fewest:
        raise CorpusError(
            f"There are {len(people)} subjects with clips that can be used, and it takes {fewest}: choices are made, "
            "and scores are measured, on people who were not trained on."
        )
    return people


def leave_one_out(people: Iterable[str]) -> list[Fold]:
    """A fold chooses on the groups that its person is not in, so that folds share their inner fits."""
    everyone = _enough(frozenset(people), MIN_PEOPLE)
    groups = _groups(everyone)
    return [
        Fold(everyone - {person}, frozenset([person]), _by_turns([group for group in groups if person not in group]))
        for person in sorted(everyone)
    ]


def one_fold(train: Iterable[str], test: Iterable[str] = ()) -> Fold:
    trained, tested = _enough(frozenset(train), MIN_PEOPLE - 1), frozenset(test)
    if both := trained & tested:
        raise CorpusError(f"{min(both)} is in the training corpus and in the test corpus.")
    return Fold(trained, tested, _by_turns(_groups(trained)))


def among(people: Sequence[str], chosen: People) -> Indices:
    return np.flatnonzero([person in chosen for person in people])
