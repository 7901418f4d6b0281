"""One coder at work on one results folder: which event is chosen, and what each edit does to it."""

from collections.abc import Callable
from dataclasses import replace

from fleeting.analysis.coding import CodedEvent, ReviewStatus, merge_with_detections
from fleeting.errors import FleetingError
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.reviews import Review


class CodingModel:
    """With no coder's name, the detections can be looked at but not edited."""

    def __init__(self, opened: ResultsFolder, coder: str, blind: bool, frame: Callable[[], int]) -> None:
        self._opened = opened
        self._clock = opened.clock
        self._frame = frame
        self.review = Review(opened.folder, coder, blind) if coder.strip() else None
        self.blind = blind or bool(self.review and self.review.blind)
        self.entries: dict[str, CodedEvent] = {}
        self.key = ""
        self._merge()

    @property
    def chosen(self) -> CodedEvent | None:
        return self.entries.get(self.key)

    def accept(self) -> None:
        self._edit(lambda entry: entry.accepted(self._clock))

    def reject(self) -> None:
        self._edit(lambda entry: replace(entry, verdict=ReviewStatus.REJECTED))

    def add(self) -> None:
        self._put(CodedEvent.added(self._frame(), self._clock))

    def relabel(self, kind: str, aus: str, label: str) -> None:
        self._edit(lambda entry: entry.relabelled(kind, aus, label, self._clock))

    def move_boundary(self, boundary: int, frame: int) -> None:
        self._edit(lambda entry: entry.moved(boundary, frame, self._clock))

    def span_boundary(self, boundary: int) -> None:
        """From the far end of where the boundary is, to the frame shown."""

        def spanned(entry: CodedEvent) -> CodedEvent:
            at = entry.moments[boundary]
            half = entry.spans[boundary] / 2
            here = self._frame()
            far = round(at - half if here > at else at + half)
            return entry.moved(boundary, (far + here) / 2, self._clock, abs(far - here))

        self._edit(spanned)

    def undo(self) -> None:
        self.key = self._named().undo() or self.key
        self._merge()

    def redo(self) -> None:
        self.key = self._named().redo() or self.key
        self._merge()

    def _named(self) -> Review:
        if self.review is None:
            raise FleetingError("Type your name in Coder, at the top right, and your edits will be saved under it.")
        return self.review

    def _edit(self, change: Callable[[CodedEvent], CodedEvent]) -> None:
        if self.chosen:
            self._put(change(self.chosen))

    def _put(self, entry: CodedEvent) -> None:
        self._named().put(entry)
        self.key = entry.key
        self._merge()

    def _merge(self) -> None:
        entries = merge_with_detections(
            [] if self.blind else self._opened.detections, self.review.entries if self.review else []
        )
        self.entries = {entry.key: entry for entry in entries}
