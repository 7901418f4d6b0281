"""Progress through work that has several named stages, such as training, simulation and the demo."""

from collections.abc import Callable
from typing import TypeAlias

# Takes the name of a stage, how many of its steps are done, and how many it has, or None if that is not known.
StageCallback: TypeAlias = Callable[[str, float, int | None], object]


def ignore_progress(stage: str, done: float, total: int | None) -> None:
    """Do nothing. This is the `StageCallback` of a caller who shows no progress."""


def begin_stage(on_progress: StageCallback, stage: str, total: int | None) -> Callable[[float], None]:
    """Report that a stage has begun, and return the function that reports how many of its steps are done."""

    def report(done: float) -> None:
        on_progress(stage, done, total)

    report(0)
    return report
