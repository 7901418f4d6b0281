"""What every export starts from: one results folder's events, as a coder left them."""

import hashlib
from collections.abc import Iterable
from typing import TypeVar

from fleeting.analysis.coding import ReviewStatus
from fleeting.storage.results_reader import ResultsFolder

T = TypeVar("T")


class ReviewedEvents:
    def __init__(self, opened: ResultsFolder, coder: str | None) -> None:
        self.opened = opened
        self.name = opened.folder.name
        self.entries, self.coder = opened.reviewed(coder)
        self.standing = [(e, e.event(opened.clock)) for e in self.entries if e.verdict is not ReviewStatus.REJECTED]
        self.events = [event for _, event in self.standing]


def timeline_id(opened: ResultsFolder) -> str:
    """The same for two analyses only if they are of one video, at the same times and the same way up."""
    source = f"{opened.run.input_digest} {opened.run.started} {opened.run.options.rotate}"
    return hashlib.sha256(source.encode() + opened.clock.times_s.tobytes()).hexdigest()[:32]


def milliseconds(start_s: float, end_s: float) -> tuple[int, int]:
    """Coding tools keep no finer time, and no span of no length."""
    start = max(0, round(1000 * start_s))
    return start, max(start + 1, round(1000 * end_s))


def lanes(name: str, spans: Iterable[tuple[int, int, T]]) -> dict[str, list[tuple[int, int, T]]]:
    """`name`, `name 2` and so on, such that no two spans in one of them touch."""
    found: list[list[tuple[int, int, T]]] = [[]]
    for span in sorted(spans, key=lambda span: span[:2]):
        if (lane := next((lane for lane in found if not lane or lane[-1][1] < span[0]), None)) is None:
            found.append(lane := [])
        lane.append(span)
    return {f"{name} {number}" if number > 1 else name: lane for number, lane in enumerate(found, 1)}
