"""Events as a coder left them, as a table."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from fleeting.analysis.coding import BOUNDARIES, NO_SPANS, CodedEvent, ReviewStatus, Timebase
from fleeting.analysis.events import Event
from fleeting.storage.files import write_csv
from fleeting.storage.tables import EVENT_COLUMNS, event_cells

REVIEWED_COLUMNS = EVENT_COLUMNS | {"review": str, "coder": str} | {f"{name}_span_ms": float for name in BOUNDARIES}


def reviewed_cells(
    event: Event, verdict: ReviewStatus = ReviewStatus.UNREVIEWED, coder: str = "", spans_ms: Iterable[float] = NO_SPANS
) -> tuple[Any, ...]:
    return *event_cells(event), verdict.value, coder * (verdict is not ReviewStatus.UNREVIEWED), *spans_ms


def reviewed_rows(entries: Iterable[CodedEvent], clock: Timebase, coder: str) -> Iterator[tuple[Any, ...]]:
    for entry in entries:
        if entry.verdict is not ReviewStatus.REJECTED:
            yield reviewed_cells(entry.event(clock), entry.verdict, coder, entry.spans_ms(clock))


def export_events(path: Path, entries: Iterable[CodedEvent], clock: Timebase, coder: str) -> None:
    write_csv(path, REVIEWED_COLUMNS, reviewed_rows(entries, clock, coder))
