"""Shows work that has several stages as one progress bar after another."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from fleeting.app.cli.terminal import progress
from fleeting.app.stages import StageCallback


@contextmanager
def stage_bars() -> Iterator[StageCallback]:
    """Yield a callback that draws a bar for the current stage. The bar goes when its stage ends or another begins."""
    current_stage = None
    update_bar: Callable[[float], None]
    with ExitStack() as bar:

        def show(stage: str, done: float, total: int | None) -> None:
            nonlocal current_stage, update_bar
            if stage != current_stage:
                bar.close()
                update_bar = bar.enter_context(progress(stage, total))
                current_stage = stage
            update_bar(done)
            if done == total:
                bar.close()

        yield show
