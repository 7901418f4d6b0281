"""What the review page says about events and about the run: table rows, timeline marks and sentences."""

import math
from typing import NamedTuple

from PySide6.QtWidgets import QLabel

from fleeting.analysis.coding import CodedEvent, ReviewStatus, Timebase
from fleeting.analysis.events import Event
from fleeting.app import messages
from fleeting.app.dashboard.widgets.coding import EventRow
from fleeting.app.dashboard.widgets.common import format_region, label
from fleeting.app.dashboard.widgets.timeline_items import EventMark, format_caption
from fleeting.storage.run_info import RunInfo

MAX_NAMED_REGIONS = 3


class EventDisplay(NamedTuple):
    """An event, with its row in the table and its mark on the timelines."""

    event: CodedEvent
    line: EventRow
    mark: EventMark


def display_event(event: CodedEvent, clock: Timebase) -> EventDisplay:
    """Build an event's table row and timeline mark."""
    boundaries_s = clock.seconds(event.moments)
    regions = event.detected.regions if event.detected else ""
    line = EventRow(
        onset_s=boundaries_s[0],
        kind=event.kind,
        aus=event.aus,
        length_ms=1000 * (boundaries_s[-1] - boundaries_s[0]),
        confidence=event.detected.confidence if event.detected else math.nan,
        status=event.verdict,
        key=event.key,
        search_text=f"{event.label} {regions}",
        label=event.label,
    )
    mark = EventMark(
        key=event.key,
        kind=event.kind,
        caption=format_caption(event.kind, event.aus, event.label),
        boundaries_s=boundaries_s,
        spans_ms=event.spans_ms(clock) if any(event.spans) else [],
        faded=event.verdict is ReviewStatus.REJECTED,
    )
    return EventDisplay(event, line, mark)


def describe_event(event: Event) -> str:
    """Return a few sentences on an event's phases and movement, leaving out what was not measured."""
    sentences = []
    phases_ms = {"onset": event.onset_phase_ms, "apex": event.apex_phase_ms, "offset": event.offset_phase_ms}
    if not any(math.isnan(length_ms) for length_ms in phases_ms.values()):
        phases = ", ".join(f"{name} {length_ms:.0f} ms" for name, length_ms in phases_ms.items())
        sentences.append(f"Phases: {phases}.")
    if not math.isnan(event.amplitude_px):
        regions = ", ".join(format_region(name) for name in event.regions.split("+")[:MAX_NAMED_REGIONS])
        sentences.append(f"Moved {event.amplitude_px:.2f} px: {regions}.")
    if event.cut:
        sentences.append("Cut short by a gap or an end.")
    return " ".join(sentences)


def make_run_summary(run: RunInfo) -> QLabel:
    """Return a label that says how much was measured, followed by any warnings."""
    warnings = [warning for warning in (messages.explain_no_face(run), *messages.list_warnings(run)) if warning]
    if not run.complete:
        warnings.append("The session did not end; this is all that it stored.")
    text = " ".join([f"{messages.describe_coverage(run)}.", *warnings])
    return label(text, "warning" if warnings else "faint", wrap=True)
