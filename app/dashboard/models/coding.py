"""One coder's editing state for one results folder: which event is selected, and what each edit does to it."""

from collections.abc import Callable
from dataclasses import replace

from fleeting.analysis.coding import CodedEvent, ReviewStatus, merge_with_detections
from fleeting.errors import FleetingError
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.reviews import Review


class CodingModel:
    """Holds the events as one coder sees them, and stores each edit at once.

    With an empty `coder`, the detections can be looked at but not edited. A blind coder sees only their own events, and
    a review that began blind stays so. `current_frame` returns the number of the frame that is shown.

    A boundary is given by its index: 0 is the onset, 1 and 2 are the start and end of the apex, and 3 is the offset.
    An edit of the selected event does nothing if none is selected.
    """

    def __init__(self, results: ResultsFolder, coder: str, blind: bool, current_frame: Callable[[], int]) -> None:
        self._results = results
        self._clock = results.timebase
        self._current_frame = current_frame
        self.review = Review(results.folder, coder, blind) if coder.strip() else None
        self.blind = blind or (self.review is not None and self.review.blind)
        self.events: dict[str, CodedEvent] = {}  # by their keys
        self.selected_key = ""
        self._merge_events()

    @property
    def selected(self) -> CodedEvent | None:
        """The selected event, if there is one."""
        return self.events.get(self.selected_key)

    def accept(self) -> None:
        """Confirm the selected event."""
        if event := self.selected:
            self._store(event.accepted(self._clock))

    def reject(self) -> None:
        """Mark the selected event as false. It stays in the list."""
        if event := self.selected:
            self._store(replace(event, verdict=ReviewStatus.REJECTED))

    def add(self) -> None:
        """Add an event that starts at the current frame, and select it."""
        self._store(CodedEvent.create_at(self._current_frame(), self._clock))

    def relabel(self, kind: str, aus: str, label: str) -> None:
        """Change the selected event's kind, action units and label."""
        if event := self.selected:
            self._store(event.relabelled(kind, aus, label, self._clock))

    def move_boundary(self, boundary: int, frame: int) -> None:
        """Move a boundary of the selected event to a frame."""
        if event := self.selected:
            self._store(event.moved(boundary, frame, self._clock))

    def span_boundary(self, boundary: int) -> None:
        """Make a boundary of the selected event a span, from its end that is farther away to the current frame."""
        event = self.selected
        if event is None:
            return
        centre = event.moments[boundary]
        half_width = event.spans[boundary] / 2
        frame = self._current_frame()
        far_end = round(centre - half_width if frame > centre else centre + half_width)
        self._store(event.moved(boundary, (far_end + frame) / 2, self._clock, abs(far_end - frame)))

    def undo(self) -> None:
        """Take back the last edit, and select the event that it changed."""
        self._show_change(self._require_review().undo())

    def redo(self) -> None:
        """Repeat the edit that was last taken back, and select the event that it changes."""
        self._show_change(self._require_review().redo())

    def _require_review(self) -> Review:
        if self.review is None:
            raise FleetingError("Type your name in Coder, at the top right, and your edits will be saved under it.")
        return self.review

    def _store(self, event: CodedEvent) -> None:
        self._require_review().put(event)
        self._show_change(event.key)

    def _show_change(self, key: str | None) -> None:
        if key:
            self.selected_key = key
        self._merge_events()

    def _merge_events(self) -> None:
        detections = [] if self.blind else self._results.detections
        edits = self.review.events if self.review else []
        self.events = {event.key: event for event in merge_with_detections(detections, edits)}
